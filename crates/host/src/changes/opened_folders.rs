//! Reaches recorded files in folders that a command has since closed to their owner with `chmod`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use cordon_protocol::journal::{Kind, Status};

use super::tree::{self, Entry};

/// Where there is no `O_PATH`, passing through a folder takes both.
const OWNER_MAY_READ_AND_ENTER: u32 = 0o500;

/// The folders that have been opened, each as it was before. They get their modes back when this is dropped.
#[derive(Default)]
pub struct OpenedFolders(BTreeMap<PathBuf, Status>);

impl OpenedFolders {
    /// What is at `path`, after opening each closed folder above it. An opened folder is described with its true mode.
    pub fn status(&mut self, path: &Path) -> io::Result<Option<Status>> {
        let mut found = tree::status(path);
        if tree::is_refused(&found) {
            tree::folders_in_the_way(path).into_iter().try_for_each(|folder| self.open(folder))?;
            found = tree::status(path);
        }
        Ok(found?.map(|found| Status { mode: self.0.get(path).unwrap_or(&found).mode, ..found }))
    }

    fn open(&mut self, folder: &Path) -> io::Result<()> {
        let is_closed = |it: &Status| it.kind == Kind::Directory && it.mode | OWNER_MAY_READ_AND_ENTER != it.mode;
        if let Some(status) = tree::status(folder)?.filter(is_closed) {
            Entry::at(folder)?.set_mode(status.mode | OWNER_MAY_READ_AND_ENTER)?;
            self.0.insert(folder.to_owned(), status);
        }
        Ok(())
    }
}

impl Drop for OpenedFolders {
    fn drop(&mut self) {
        // Each folder goes before the one that holds it. One that has been moved or given another mode stays as it is.
        for (folder, before) in self.0.iter().rev() {
            let as_left = (before.inode, before.mode | OWNER_MAY_READ_AND_ENTER);
            if tree::status(folder).ok().flatten().is_some_and(|now| (now.inode, now.mode) == as_left) {
                let _ = Entry::at(folder).and_then(|entry| entry.set_mode(before.mode));
            }
        }
    }
}
