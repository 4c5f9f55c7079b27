//! The shortcuts of large sets give the same answers as asking each rule.

use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::glob::Glob;
use crate::paths::{PathRule, PathSet};

fn text(pieces: &'static [&str], most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 1..most).prop_map(|pieces| pieces.concat())
}

fn path(most: usize) -> impl Strategy<Value = PathBuf> {
    vec(text(&["a", "B", "é"], 3), 1..most).prop_map(|names| Path::new("/w").join(names.join("/")))
}

fn depth(set: &PathSet, path: &Path) -> Option<usize> {
    set.deepest(path).map(|hit| hit.depth)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: super::seeded().cases / 4, ..super::seeded() })]

    #[test]
    fn many_patterns_in_one_folder_match_as_each_does_alone(
        patterns in vec(text(&["a", "b", "B", "é", "/", "*", "?", "[aB]", "[aA]", "**/", "**"], 6), 10..30),
        paths in vec(path(4), 20),
        ignores_case: bool,
    ) {
        let set_of = |patterns: &[String]| {
            let mut set: PathSet = patterns.iter().map(|text| PathRule::new("/w", Glob::new(text), "")).collect();
            if ignores_case {
                set.ignore_case();
            }
            set
        };
        let (all, each): (_, Vec<_>) = (set_of(&patterns), patterns.chunks(1).map(set_of).collect());
        prop_assert_eq!(set_of(&[patterns.clone(), patterns].concat()).iter().count(), all.iter().count());
        for path in paths {
            let expected = each.iter().filter_map(|one| depth(one, &path)).max();
            prop_assert_eq!(all.covers(&path), expected.is_some(), "{:?}", path);
            prop_assert!(ignores_case || depth(&all, &path) == expected, "{:?}", path);
        }
    }

    #[test]
    fn repeated_rules_hold_as_if_they_were_spelt_out(
        names in vec(path(3), 1..4),
        folders in vec(path(3), 1..6),
        paths in vec(path(5), 60),
        ignores_case: bool,
    ) {
        let beneath = |folder: &Path, name: &Path| PathRule::literal(folder.join(name.strip_prefix("/w").unwrap()), "");
        let mut short = if ignores_case { PathSet::ignoring_case() } else { PathSet::default() };
        short.extend(names.iter().map(|name| beneath(Path::new("/first"), name)));
        let mut long = short.clone();
        long.extend(folders.iter().flat_map(|folder| names.iter().map(|name| beneath(folder, name))));
        short.repeat(Path::new("/first"), &folders);
        prop_assert!(short.repetitions().next().is_some());
        prop_assert!(short.repetitions().all(|(rule, _)| long.iter().any(|known| *known == rule)));
        for path in paths.iter().flat_map(|path| [path.clone(), path.to_string_lossy().to_uppercase().into()]) {
            for path in path.ancestors() {
                prop_assert_eq!(depth(&short, path), depth(&long, path), "{:?}", path);
                let leads = |set: &PathSet| set.anchored_beneath(path).next().is_some();
                prop_assert_eq!(leads(&short), leads(&long), "{:?}", path);
            }
        }
    }
}

#[test]
fn removing_rules_keeps_the_others_as_they_were() {
    let mut set = PathSet::ignoring_case();
    set.extend([PathRule::literal("/first/asked", "").asking(), PathRule::literal("/first/kept", "")]);
    set.repeat(Path::new("/first"), &["/next".into()]);
    assert!(set.remove_where(|rule| rule.asks));
    let covered = ["/first/asked", "/next/asked", "/first/KEPT", "/next/KEPT"].map(|path| set.covers(Path::new(path)));
    assert_eq!(covered, [false, false, true, true]);
}
