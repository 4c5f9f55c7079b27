//! Reaches files in folders that a command has closed to their owner with `chmod`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cordon_protocol::journal::Status;

use super::tree::{self, Entry};

const OWNER_MAY_ENTER: u32 = 0o100;

/// The folders that have been opened, outermost first. Each gets its mode back when this is dropped.
#[derive(Default)]
pub struct OpenedFolders(Vec<(PathBuf, u32)>);

impl OpenedFolders {
    /// What is at `path`, after opening any closed folder above it.
    pub fn status(&mut self, path: &Path) -> io::Result<Option<Status>> {
        let is_refused =
            |status: &io::Result<_>| status.as_ref().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
        let status = tree::status(path);
        if !is_refused(&status) {
            return status;
        }
        let unreachable = path.ancestors().take_while(|path| is_refused(&tree::status(path)));
        let folders: Vec<&Path> = unreachable.filter_map(Path::parent).collect();
        for folder in folders.into_iter().rev() {
            if let Some(Status { mode, .. }) = tree::status(folder)?.filter(|it| it.mode & OWNER_MAY_ENTER == 0) {
                Entry::at(folder)?.set_mode(mode | OWNER_MAY_ENTER)?;
                self.0.push((folder.to_owned(), mode));
            }
        }
        tree::status(path)
    }
}

impl Drop for OpenedFolders {
    fn drop(&mut self) {
        for (folder, mode) in self.0.iter().rev() {
            let _ = Entry::at(folder).and_then(|entry| entry.set_mode(*mode));
        }
    }
}
