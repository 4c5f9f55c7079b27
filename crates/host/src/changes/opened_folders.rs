//! Gives the owner back, for a moment, folders that a command has closed with `chmod`.
//!
//! What such a folder holds still matters: a file in it may be open, and a link in it may lead to one that is protected.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Stat, statat};

use crate::untrusted_tree::{open_parent, set_mode_in};

const OWNER_MAY_SEARCH: u32 = 0o500;

/// The folders that have been opened, each as it was before. They get their modes back when this is dropped.
#[derive(Default)]
pub struct OpenedFolders(BTreeMap<PathBuf, Stat>);

impl OpenedFolders {
    /// Lets this user list and enter a folder, if it is this user's own. Returns whether that changed its mode.
    pub fn open(&mut self, folder: &Path) -> io::Result<bool> {
        let (parent, name) = open_parent(folder, |_| false)?;
        let status = statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let is_closed = FileType::from_raw_mode(status.st_mode).is_dir()
            && status.st_uid == rustix::process::geteuid().as_raw()
            && mode_of(&status) & OWNER_MAY_SEARCH != OWNER_MAY_SEARCH;
        if is_closed {
            set_mode_in(&parent, name, mode_of(&status) | OWNER_MAY_SEARCH)?;
            self.0.insert(folder.to_owned(), status);
        }
        Ok(is_closed)
    }

    /// The mode that `path` will get back, if it has been opened.
    pub fn true_mode(&self, path: &Path) -> Option<u32> {
        self.0.get(path).map(mode_of)
    }
}

impl Drop for OpenedFolders {
    fn drop(&mut self) {
        // Each folder goes before the one that holds it.
        self.0.iter().rev().for_each(|(folder, before)| _ = close(folder, before));
    }
}

/// A folder that has been moved or given another mode meanwhile stays as it is.
fn close(folder: &Path, before: &Stat) -> io::Result<()> {
    let (parent, name) = open_parent(folder, |_| false)?;
    let now = statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let is_as_left = (now.st_dev, now.st_ino) == (before.st_dev, before.st_ino)
        && mode_of(&now) == mode_of(before) | OWNER_MAY_SEARCH;
    if is_as_left { set_mode_in(&parent, name, mode_of(before)) } else { Ok(()) }
}

#[allow(clippy::unnecessary_cast, reason = "this type differs from system to system")]
fn mode_of(status: &Stat) -> u32 {
    status.st_mode as u32 & 0o7777
}
