use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::case;
use crate::files::{Access, Denial, FileRules};
use crate::glob::Glob;
use crate::paths::{PathRule, PathSet};

/// One is a prefix of the others, and `-` sorts before `/`.
const NAMES: &[&str] = &["a", "ab", "a-"];

fn path(depth: usize) -> impl Strategy<Value = PathBuf> {
    vec(select(NAMES), 0..=depth).prop_map(|names| std::iter::once("/").chain(names).collect())
}

fn rules() -> impl Strategy<Value = Vec<PathRule>> {
    let pattern = proptest::option::weighted(0.3, select(&["*", "a?", "**/ab", "*/a"][..]));
    vec((path(3), pattern).prop_map(|(base, pattern)| PathRule::new(base, pattern.and_then(Glob::new), "a rule")), 0..4)
}

fn every_path() -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::from("/")];
    for at in 0..1 + 3 + 9 + 27 {
        let folder = paths[at].clone();
        paths.extend(NAMES.iter().map(|name| folder.join(name)));
    }
    paths
}

/// Whether a rule names this very path.
fn names(rules: &[PathRule], path: &Path) -> bool {
    rules.iter().any(|rule| match (&rule.glob, path.strip_prefix(rule.base())) {
        (Some(glob), Ok(rest)) => path != rule.base() && glob.matches(rest.to_str().unwrap()),
        _ => path == rule.base(),
    })
}

fn set(rules: &[PathRule]) -> PathSet {
    rules.iter().cloned().collect()
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn the_deepest_hit_is_the_nearest_named_ancestor(rules in rules()) {
        let set = set(&rules);
        for path in every_path() {
            let nearest = path.ancestors().find(|above| names(&rules, above)).map(|above| above.iter().count() - 1);
            prop_assert_eq!(set.deepest(&path).map(|hit| hit.depth), nearest, "{:?}", path);
        }
    }

    #[test]
    fn finds_the_rules_that_moving_a_folder_would_undo(rules in rules(), folder in path(2)) {
        let set = set(&rules);
        let found: Vec<_> = set.anchored_beneath(&folder).collect();
        for rule in &rules {
            let is_inside = rule.base().starts_with(&folder) && rule.base() != folder;
            let starts_here = rule.base() == folder && rule.glob.is_some();
            // The root cannot be moved, so a rule for the root itself may go either way.
            if is_inside || starts_here || rule.base() != Path::new("/") {
                prop_assert_eq!(found.contains(&rule), is_inside || starts_here, "{:?}", rule);
            }
        }
    }

    #[test]
    fn verdicts_agree_with_a_walk_from_the_root(lists in [rules(), rules(), rules(), rules()], by_default: bool) {
        let [allow_read, deny_read, allow_write, deny_write] = &lists;
        let rules = FileRules {
            readable_by_default: by_default,
            allow_read: set(allow_read),
            deny_read: set(deny_read),
            allow_write: set(allow_write),
            deny_write: set(deny_write),
            ..FileRules::default()
        };
        for path in every_path() {
            let mut readable = by_default;
            for above in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
                readable = names(allow_read, above) || !names(deny_read, above) && (readable || names(allow_write, above));
            }
            let covers = |list| path.ancestors().any(|above| names(list, above));
            prop_assert_eq!(rules.check_read(&path).is_ok(), readable, "read {:?}", path);
            let writable = readable && covers(allow_write) && !covers(deny_write);
            prop_assert_eq!(rules.check_write(&path).is_ok(), writable, "write {:?}", path);
        }
    }

    #[test]
    fn no_allow_reopens_a_secret(secrets in rules(), mut allowed in rules()) {
        allowed.push(PathRule::literal("/", "everything"));
        let (allow_read, allow_write) = (set(&allowed), set(&allowed));
        let rules = FileRules { secrets: set(&secrets), allow_read, allow_write, ..FileRules::default() };
        for path in every_path() {
            let is_secret = path.ancestors().any(|above| names(&secrets, above));
            prop_assert_eq!([rules.check_read(&path).is_err(), rules.check_write(&path).is_err()], [is_secret; 2]);
        }
    }
}

#[test]
fn a_denial_tells_a_rule_from_a_missing_grant() {
    let mut rules = FileRules::default();
    rules.allow_write.insert(PathRule::literal("/work", "the workspace"));
    rules.protected.insert(PathRule::literal("/work/.bashrc", "the protection"));
    assert_eq!(rules.check_write(Path::new("/work/.bashrc.old")), Ok(()));
    assert_eq!(rules.check_write(Path::new("/work/.BashRC")), Err(Denial::Rule("the protection".into())));
    assert_eq!(rules.check_write(Path::new("/workshop")), Err(Denial::Unlisted(Access::Write)));
}

#[test]
fn a_name_that_is_not_utf8_still_meets_a_pattern() {
    use std::os::unix::ffi::OsStrExt;
    let keys = set(&[PathRule::new("/work", Glob::new("*.key"), "keys")]);
    assert!(keys.covers(std::ffi::OsStr::from_bytes(b"/work/\xff.key").as_ref()));
    assert!(!keys.covers(std::ffi::OsStr::from_bytes(b"/work/\xff.txt").as_ref()));
}

#[test]
fn a_set_that_ignores_case_knows_the_letters_that_fold_to_plain_ones() {
    let mut set = PathSet::ignoring_case();
    set.extend(["/straße/.vscode", "/straße/.profile", "/straße/key"].map(|path| PathRule::literal(path, "")));
    for path in ["/straße/.vſcode/é", "/straße/.proﬁle", "/straße/\u{212a}ey"] {
        assert!(set.covers(Path::new(path)), "{path}");
    }
    assert!(!set.covers(Path::new("/straße/.vscodé")));
}

#[test]
fn a_set_that_ignores_case_knows_accents_in_either_case_and_form() {
    let pattern = PathRule::new("/Été", crate::glob::Glob::new("**/Clé*"), "");
    let mut set = PathSet::from_iter([PathRule::literal("/Été/Ünder", ""), pattern]);
    let spellings = ["/éTÉ/üNDER/a", "/e\u{301}te\u{301}/u\u{308}nder", "/ÉTÉ/a/CLÉ.txt", "/été/cle\u{301}"];
    assert!(!spellings.iter().any(|path| set.covers(Path::new(path))));
    set.ignore_case();
    for path in spellings {
        assert!(set.covers(Path::new(path)), "{path}");
    }
    assert!(!set.covers(Path::new("/ete/under")) && !set.covers(Path::new("/été/cla")));
}

fn literals(paths: &[&str]) -> PathSet {
    paths.iter().map(|path| PathRule::literal(path, "a rule")).collect()
}

/// Which of the paths a check allows.
fn allowed<const N: usize>(paths: [&str; N], check: impl Fn(&Path) -> Result<(), Denial>) -> [bool; N] {
    paths.map(|path| check(Path::new(path)).is_ok())
}

#[test]
fn an_own_folder_lifts_only_a_secret_that_is_above_it() {
    let (secrets, own_folders) = (literals(&["/s", "/s/own/key", "/t"]), literals(&["/s/own", "/t"]));
    let rules = FileRules { secrets, own_folders, ..FileRules::default() };
    let paths = ["/s/own/file", "/s/other", "/s/own/key", "/t"];
    assert_eq!(allowed(paths, |path| rules.check(Access::Read, path)), [true, false, false, false]);
}

#[test]
fn a_barrier_stops_only_the_entries_that_are_above_it() {
    let (allow_write, write_barriers) = (literals(&["/w", "/w/a/open", "/w/b"]), literals(&["/w/a", "/w/b"]));
    let rules = FileRules { allow_write, write_barriers, ..FileRules::default() };
    let paths = ["/w/file", "/w/a/file", "/w/a/open/file", "/w/b/file"];
    assert_eq!(allowed(paths, |path| rules.check(Access::Write, path)), [true, false, true, true]);
}

#[test]
fn in_a_git_store_only_the_folders_that_were_there_are_writable() {
    let git_stores = literals(&["/w/modules", "/w/modules/old/modules", "/w/both"]);
    let git_stored = literals(&["/w/modules/old", "/w/both"]);
    let rules = FileRules { allow_write: literals(&["/w"]), git_stores, git_stored, ..FileRules::default() };
    let paths = ["/w/modules/old/index", "/w/modules/new", "/w/modules/old/modules/new", "/w/both/new"];
    assert_eq!(allowed(paths, |path| rules.check_write(path)), [true, false, false, false]);
}

#[test]
fn a_vetted_config_can_only_be_replaced_and_a_removable_name_only_removed() {
    let (vetted_configs, removable) = (literals(&["/w/config"]), literals(&["/w/script"]));
    let rules = FileRules { allow_write: literals(&["/w"]), vetted_configs, removable, ..FileRules::default() };
    let paths = ["/w/file", "/w/config", "/w/script", "/outside"];
    assert_eq!(allowed(paths, |path| rules.check_write(path)), [true, false, false, false]);
    assert_eq!(allowed(paths, |path| rules.check_vetted_change(path)), [true, true, false, false]);
    assert_eq!(allowed(paths, |path| rules.check_removal(path)), [true, false, true, false]);
    let is_vetted = ["/w/config", "/w/config/inner", "/w/file"].map(|path| rules.is_vetted_config(Path::new(path)));
    assert_eq!(is_vetted, [true, false, false]);
    assert_eq!(["/w", "/w/script"].map(|path| rules.guards_beneath(Path::new(path))), [true, false]);
}

#[test]
fn a_folder_can_be_made_on_the_way_to_a_named_entry_and_not_to_a_pattern() {
    let entries = [Glob::exactly("a/b/c"), Glob::exactly("denied/c"), Glob::new("p/*/c")];
    let allow_write = entries.into_iter().map(|glob| PathRule::new("/w", glob, "")).collect();
    let rules = FileRules { allow_write, deny_write: literals(&["/w/denied"]), ..FileRules::default() };
    let paths = ["/w/a", "/w/a/b", "/w/a/other", "/w/denied", "/w/p"];
    assert_eq!(allowed(paths, |path| rules.check_new_folder(path)), [true, true, false, false, false]);
}

#[test]
fn a_name_is_the_same_in_any_spelling() {
    let same =
        [".vscode", ".VSCode", ".vſcode", ".vscodé", ".vscod"].map(|entry| case::is_same(entry.as_ref(), ".vscode"));
    assert_eq!(same, [true, true, true, false, false]);
}

#[test]
fn write_denies_of_every_kind_are_repeated_and_read_denies_are_not() {
    let [deny_write, protected, git_stores, vetted_configs, removable, deny_read] =
        ["a", "b", "c", "d", "e", "hidden"].map(|name| literals(&[&format!("/w/first/{name}")]));
    let allow_write = literals(&["/w"]);
    let mut rules = FileRules {
        allow_write,
        deny_write,
        protected,
        git_stores,
        vetted_configs,
        removable,
        deny_read,
        ..FileRules::default()
    };
    assert!(!rules.has_repetitions());
    rules.repeat_write_denies(Path::new("/w/first"), &["/w/next".into()]);
    assert!(rules.has_repetitions());
    let paths = ["/w/next/a", "/w/next/b", "/w/next/c", "/w/next/d", "/w/next/e", "/w/next/hidden"];
    assert_eq!(allowed(paths, |path| rules.check_write(path)), [false, false, false, false, false, true]);
}

#[test]
fn one_pattern_among_the_allows_or_the_denies_is_noticed() {
    let pattern = || set(&[PathRule::new("/w", Glob::new("*.pem"), "")]);
    assert!(!FileRules { deny_write: literals(&["/w/a"]), ..FileRules::default() }.has_patterns());
    assert!(FileRules { deny_write: pattern(), ..FileRules::default() }.has_patterns());
    assert!(FileRules { allow_write: pattern(), ..FileRules::default() }.has_patterns());
}
