//! Finds out whether a deny lies on a volume that ignores case, where `.ENV` opens `.env`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_protocol::mounts::is_kernel_path;
use cordon_protocol::plan::FilePlan;
use cordon_rules::paths::{PathRule, PathSet};

use super::git_files::is_absence;

/// How many entries of a folder are tried for one that has a letter.
const MAX_TRIED: usize = 32;

/// Makes the denies match every spelling, if one of them, or one of `folders`, lies on a volume that ignores case.
pub fn match_denies<'a>(plan: &mut FilePlan, folders: impl Iterator<Item = &'a PathBuf>) {
    let rules = &plan.rules;
    let (mut hidden, mut read_only): (Vec<&Path>, Vec<&Path>) = Default::default();
    for path in plan.matched.iter().map(Path::new) {
        // Only the folder matters, and a pattern may have thousands of matches in one.
        if hidden.last().is_some_and(|last| last.parent() == path.parent()) {
            continue;
        }
        if rules.check_read(path).is_err() {
            hidden.push(path);
        } else if rules.check_write(path).is_err() {
            read_only.push(path);
        }
    }
    let hides = any_ignores_case(&[&rules.deny_read, &rules.secrets], hidden.into_iter().filter_map(Path::parent));
    let others = read_only.into_iter().filter_map(Path::parent).chain(folders.map(|folder| -> &Path { folder }));
    let ignores_case = hides || any_ignores_case(&[&rules.deny_write], others);
    plan.hidden_paths_ignore_case |= hides;
    if ignores_case && !std::mem::replace(&mut plan.ignores_case, true) {
        let rules = &mut plan.rules;
        [&mut rules.deny_write, &mut rules.deny_read, &mut rules.secrets].into_iter().for_each(PathSet::ignore_case);
    }
}

/// Tries `folders`, and each folder in which a name of one of these rules is looked up.
fn any_ignores_case<'a>(sets: &[&'a PathSet], folders: impl Iterator<Item = &'a Path>) -> bool {
    let patterns: Vec<&PathRule> = sets.iter().flat_map(|set| set.patterns()).collect();
    // With no table of mounts, a pattern may reach any kind of volume.
    let Ok(mounts) = (if patterns.is_empty() { Ok(Vec::new()) } else { mount_points() }) else { return true };
    let reached = mounts.iter().filter(|mount| patterns.iter().any(|rule| !rule.progress_inside(mount).is_dead()));
    let parents = sets.iter().flat_map(|set| set.literals()).filter_map(|rule| rule.base().parent());
    let given: BTreeSet<&Path> = folders.chain(parents).chain(patterns.iter().map(|rule| rule.base())).collect();
    let nearest = given.into_iter().chain(reached.map(PathBuf::as_path)).filter(|folder| !is_kernel_path(folder));
    let nearest: BTreeSet<&Path> = nearest.filter_map(|folder| folder.ancestors().find(|it| it.is_dir())).collect();
    nearest.into_iter().any(ignores_case)
}

/// Whether the entries of `folder` can be reached in another case. A volume that gives no way to tell counts as one
/// where they can.
fn ignores_case(folder: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|status| status.dev());
    let mut on_volume = folder.ancestors().take_while(|ancestor| device(ancestor) == device(folder));
    declared_by_file_system(folder).or_else(|| on_volume.find_map(try_other_case)).unwrap_or(true)
}

/// Looks up an entry of `folder` in the other case. `None` if it has none that could tell.
fn try_other_case(folder: &Path) -> Option<bool> {
    let try_entry = |entry: io::Result<DirEntry>| {
        let name = entry.ok()?.file_name();
        let other = [name.to_ascii_uppercase(), name.to_ascii_lowercase()].into_iter().find(|other| *other != name)?;
        // FUSE may give each spelling an inode number of its own.
        let changed = |name: &OsStr| folder.join(name).symlink_metadata().map(|it| (it.ctime(), it.ctime_nsec()));
        match (changed(&name).ok()?, changed(&other)) {
            (one, Ok(other)) => Some(one == other),
            (_, Err(error)) => is_absence(&error).then_some(false),
        }
    };
    fs::read_dir(folder).ok()?.take(MAX_TRIED).find_map(try_entry)
}

/// The usual Linux file systems mind case, except in a folder that has the casefold attribute.
#[cfg(target_os = "linux")]
fn declared_by_file_system(folder: &Path) -> Option<bool> {
    use nix::sys::statfs::{self, BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC};
    use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC};
    const FS_CASEFOLD_FL: u32 = 0x4000_0000;
    let usual = [EXT4_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC];
    usual.contains(&statfs::statfs(folder).ok()?.filesystem_type()).then(|| {
        let flags = fs::File::open(folder).and_then(|opened| Ok(rustix::fs::ioctl_getflags(opened)?));
        flags.is_ok_and(|flags| flags.bits() & FS_CASEFOLD_FL != 0)
    })
}

#[cfg(not(target_os = "linux"))]
fn declared_by_file_system(_: &Path) -> Option<bool> {
    None
}

/// Empty on macOS, where the matches of a pattern tell which volumes it reaches.
fn mount_points() -> io::Result<Vec<PathBuf>> {
    let table = if cfg!(target_os = "linux") { fs::read("/proc/self/mounts")? } else { Vec::new() };
    let unescape =
        |text: &str| text.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\");
    let table = String::from_utf8_lossy(&table);
    Ok(table.lines().filter_map(|line| line.split(' ').nth(1)).map(|it| unescape(it).into()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_judged_by_looking_up_an_entry_in_the_other_case() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("1"), "").unwrap();
        assert_eq!(try_other_case(folder.path()), None);
        fs::write(folder.path().join("name"), "").unwrap();
        assert_eq!(try_other_case(folder.path()), Some(folder.path().join("NAME").exists()));
        // A second link is what such a volume looks like from outside.
        let _ = fs::hard_link(folder.path().join("name"), folder.path().join("NAME"));
        assert_eq!(try_other_case(folder.path()), Some(true));
    }
}
