//! Lowers a plan's file rules to a list of mounts. The policy's own matcher says what each path should be, and a mount
//! is needed only where that differs from the folder above.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use cordon_protocol::mounts::{Mount, MountKind, is_kernel_path};
use cordon_protocol::plan::FilePlan;
use cordon_rules::files::Denial;
use cordon_rules::paths::{PathRule, PathSet};

/// What a command is to find at each of some paths.
pub type Wanted = BTreeMap<PathBuf, MountKind>;

/// The kind of the root, and of each path that the plan names. The folders in `opened` are writable although only
/// patterns allow writes there.
pub fn by_rules(files: &FilePlan, opened: &PathSet) -> Wanted {
    let rules = &files.rules;
    let kind_of = |path: &Path| match (rules.check_read(path), rules.check_write(path)) {
        (Err(_), _) => MountKind::Hidden,
        (_, Ok(())) => MountKind::Writable,
        (_, Err(Denial::Unlisted(_))) if opened.covers(path) => MountKind::Writable,
        _ => MountKind::ReadOnly,
    };

    let sets = [&rules.allow_read, &rules.allow_write, &rules.git_stored, opened].into_iter().chain(rules.denies());
    let named = sets.flat_map(PathSet::literals).map(PathRule::base).chain(files.matched.iter().map(Path::new));
    let mut wanted: Wanted = named.chain([Path::new("/")]).map(|path| (path.to_owned(), kind_of(path))).collect();
    // `/dev`, `/proc` and `/sys` get fixed mounts. A rule can hide a path in them, and nothing else.
    wanted.retain(|path, kind| *kind == MountKind::Hidden || !is_kernel_path(path));
    let masked = files.masked.iter().filter(|(path, _)| rules.check_read(path.as_ref()).is_ok());
    wanted.extend(masked.chain(&files.redacted).map(|(path, text)| (path.into(), MountKind::Shown(text.clone()))));
    for mount in &files.private_mounts {
        wanted.extend(mount.host_entries.iter().map(|entry| (entry.into(), kind_of(entry.as_ref()))));
        // Shown at its own path too, it could lie inside itself, which `find` reports as a loop.
        wanted.remove(Path::new(&mount.folder));
        wanted.insert((&mount.path).into(), MountKind::Private((&mount.folder).into()));
    }
    wanted
}

/// The folders that are opened whole where no broker can hold the patterns that allow writes in them.
pub fn opened_without_broker(files: &FilePlan) -> PathSet {
    files.worktree_folders.iter().map(|folder| PathRule::literal(folder, "")).collect()
}

/// The mounts that give each path its wanted kind.
pub fn nest(wanted: Wanted, files: &FilePlan) -> Vec<Mount> {
    let mut mounts: Vec<Mount> = Vec::new();
    for (path, kind) in wanted {
        let mut parent = mounts.len().saturating_sub(1);
        while parent > 0 && !path.starts_with(&mounts[parent].path) {
            parent = mounts[parent].parent;
        }
        let around = mounts.get(parent).map(|mount| &mount.kind);
        let is_denied = files.rules.write_deny(&path).is_some();
        let placeholder = files.placeholders.get(path.as_os_str()).copied().unwrap_or_default();
        let placeholder = (around == Some(&MountKind::Writable) && is_denied).then_some(placeholder);
        if around != Some(&kind) {
            mounts.push(Mount { path, kind, parent, placeholder, stand_ins: Vec::new() });
        }
    }
    for stand_in in &files.stand_ins {
        let position = |path: &Path| mounts.binary_search_by(|mount| mount.path.as_path().cmp(path)).ok();
        if let Some(nearest) = Path::new(&stand_in.path).ancestors().find_map(position) {
            mounts[nearest].stand_ins.push(stand_in.clone());
        }
    }
    mounts
}

/// Adds the mounts for the plan's repeated rules. There are so many that they are left to the broker for as long as
/// it judges the command's calls.
pub fn add_repetitions(mounts: &mut Vec<Mount>, files: &FilePlan) {
    let known: HashMap<PathBuf, usize> = mounts.iter().map(|mount| mount.path.clone()).zip(0..).collect();
    for (rule, original) in files.rules.denies().into_iter().flat_map(PathSet::repetitions) {
        let parent = rule.base().ancestors().find_map(|path| known.get(path).copied()).unwrap_or_default();
        if mounts[parent].kind == MountKind::Writable {
            let placeholder = Some(files.placeholders.get(original.base().as_os_str()).copied().unwrap_or_default());
            let path = rule.base().to_owned();
            mounts.push(Mount { path, kind: MountKind::ReadOnly, parent, placeholder, stand_ins: Vec::new() });
        }
    }
}
