//! The real path of a folder that lies deeper than `PATH_MAX`, which the kernel does not give.
//!
//! It is found by climbing through `..` and searching each parent for the folder's name. Tools go up and down such a
//! tree one level at a time, so the last answer is kept, and the climb ends there.

use std::ffi::{OsStr, OsString};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use super::proc::HANDLE;

/// How many levels past `PATH_MAX` are climbed. In a deeper folder, calls fail with `ENAMETOOLONG`.
const MAX_CLIMB: usize = 8192;
/// After this, the last answer is checked, in case the host has moved the tree.
const LIFETIME: Duration = Duration::from_secs(1);

/// Remembers the last folder whose path had to be found by climbing.
#[derive(Default)]
pub struct LongPaths(Mutex<Option<Known>>);

struct Known {
    /// Holding the folder open keeps its inode number from being reused.
    folder: OwnedFd,
    path: PathBuf,
    since: Instant,
}

impl LongPaths {
    /// Call this after a rename, which may have moved the folder.
    pub fn forget(&self) {
        *self.0.lock() = None;
    }

    /// `ask_kernel` gives the path of a folder, or fails with `ENAMETOOLONG`.
    pub fn path_of(
        &self,
        folder: BorrowedFd<'_>,
        ask_kernel: impl Fn(BorrowedFd<'_>) -> Result<PathBuf>,
    ) -> Result<PathBuf> {
        // The lock is held throughout, so that a path from before a rename cannot be stored after `forget`.
        let mut last = self.0.lock();
        let known = last.take().and_then(Known::if_current);
        let (mut names, mut above) = (Vec::new(), None::<Dir>);
        let (mut path, since) = loop {
            let here = above.as_ref().map_or(Ok(folder), Dir::fd)?;
            let status = fs::fstat(here)?;
            if let Some(found) = known.as_ref().and_then(|known| Some((known.path_if_near(&status)?, known.since))) {
                break found;
            }
            match ask_kernel(here) {
                Err(Errno::NAMETOOLONG) if names.len() < MAX_CLIMB => {}
                path => break (path?, Instant::now()),
            }
            let parent = fs::openat(here, "..", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
            let mut parent = Dir::new(parent.map_err(|_| Errno::NAMETOOLONG)?)?;
            names.push(name_in(&mut parent, &status)?);
            above = Some(parent);
        };
        path.extend(names.iter().rev());
        let folder = rustix::io::fcntl_dupfd_cloexec(folder, 0)?;
        *last = Some(Known { folder, path: path.clone(), since });
        Ok(path)
    }
}

impl Known {
    /// Walks down an old path to see whether it still leads to the folder. To climb again would take quadratic time,
    /// since Landlock looks at every ancestor of each folder that is opened for listing.
    fn if_current(self) -> Option<Self> {
        if self.since.elapsed() < LIFETIME {
            return Some(self);
        }
        let since = Instant::now();
        let enter = |folder, name| fs::openat(folder, name, HANDLE | OFlags::NOFOLLOW, Mode::empty());
        let found = self.path.iter().skip(1).try_fold(fs::open("/", HANDLE, Mode::empty()).ok()?, enter).ok()?;
        is_same(&fs::fstat(found).ok()?, &fs::fstat(&self.folder).ok()?).then_some(Self { since, ..self })
    }

    /// The path of the folder with this status, if it is the known one or its parent.
    fn path_if_near(&self, wanted: &Stat) -> Option<PathBuf> {
        let is_at = |name| fs::statat(&self.folder, name, AtFlags::EMPTY_PATH).is_ok_and(|it| is_same(&it, wanted));
        ["", ".."].into_iter().zip(self.path.ancestors()).find(|(name, _)| is_at(*name)).map(|(_, path)| path.into())
    }
}

fn name_in(folder: &mut Dir, wanted: &Stat) -> Result<OsString> {
    while let Some(entry) = folder.read().transpose()? {
        if fs::statat(folder.fd()?, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|it| is_same(&it, wanted)) {
            return Ok(OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
        }
    }
    Err(Errno::NOENT)
}

fn is_same(one: &Stat, other: &Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_path_is_kept_only_while_it_leads_to_the_folder_with_no_link() {
        let top = tempfile::tempdir().unwrap();
        let [path, moved] = ["a/b", "c"].map(|name| top.path().canonicalize().unwrap().join(name));
        let parent = path.parent().unwrap();
        std::fs::create_dir_all(&path).unwrap();
        let folder = fs::open(&path, HANDLE, Mode::empty()).unwrap();
        let is_kept = || {
            let old =
                Known { folder: folder.try_clone().unwrap(), path: path.clone(), since: Instant::now() - LIFETIME };
            old.if_current().is_some()
        };
        assert!(is_kept());
        std::fs::rename(parent, &moved).unwrap();
        assert!(!is_kept());
        std::os::unix::fs::symlink(&moved, parent).unwrap();
        assert!(!is_kept());
        std::fs::remove_file(parent).and_then(|()| std::fs::create_dir_all(&path)).unwrap();
        assert!(!is_kept());
    }
}
