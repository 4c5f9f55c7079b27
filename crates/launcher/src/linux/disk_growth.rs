//! Estimates what a tree has written to storage, where `/proc` does not say, as under gVisor.

use std::path::{Path, PathBuf};

/// Each writable path, with how full its file system was at the start.
pub struct DiskGrowth(Vec<(PathBuf, u64)>);

impl DiskGrowth {
    pub fn start(writable: &[PathBuf]) -> Self {
        Self(writable.iter().filter_map(|path| Some((path.clone(), used_bytes(path)?))).collect())
    }

    /// Counts from now in each file system that is emptier than at the start, so that freed space hides no writes.
    pub fn follow_falls(&mut self) {
        self.0.iter_mut().for_each(|(path, least)| *least = used_bytes(path).unwrap_or(*least).min(*least));
    }

    /// Others fill those file systems too, so the tree is charged no more than the bytes it has `written` anywhere.
    pub fn bytes(&self, written: u64) -> u64 {
        // A sum would count a file system once for each of its paths.
        self.0
            .iter()
            .filter_map(|(path, before)| used_bytes(path)?.checked_sub(*before))
            .max()
            .unwrap_or(0)
            .min(written)
    }
}

fn used_bytes(path: &Path) -> Option<u64> {
    let status = rustix::fs::statvfs(path).ok()?;
    Some(status.f_blocks.saturating_sub(status.f_bfree) * status.f_bsize)
}
