//! Notices when the host replaces or creates a path that has a mount, since a mount stays with the old file.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_protocol::mounts::Mount;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::layout::exceptions;

/// An inotify instance that watches the folders above those paths.
pub struct Watch {
    pub events: OwnedFd,
    /// Every name on the way to such a path. A change to any other is of no interest.
    names: HashSet<OsString>,
}

impl Watch {
    /// `None` if the user's limit on inotify instances or watches has been reached.
    pub fn start(mounts: &[Mount]) -> Option<Self> {
        let names = watched_paths(mounts).flat_map(|path| path.iter().map(OsString::from)).collect();
        let watch = Self { events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?, names };
        watch.extend(mounts).then_some(watch)
    }

    /// Watches the nearest folder that exists above each path. False if one cannot be watched.
    pub fn extend(&self, mounts: &[Mount]) -> bool {
        let folders: HashSet<&Path> = watched_paths(mounts).filter_map(Path::parent).collect();
        let changes = WatchFlags::CREATE
            | WatchFlags::MOVED_TO
            | WatchFlags::DELETE
            | WatchFlags::DELETE_SELF
            | WatchFlags::MOVE_SELF;
        folders.into_iter().all(|folder| {
            let mut tried = folder
                .ancestors()
                .map(|folder| inotify::add_watch(&self.events, folder, changes | WatchFlags::ONLYDIR));
            tried
                .find(|added| added.is_ok() || *added == Err(rustix::io::Errno::NOSPC))
                .is_none_or(|added| added.is_ok())
        })
    }

    /// Reads what has happened, and says whether any of it matters.
    pub fn has_news(&self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        let mut matters = false;
        while let Ok(event) = reader.next() {
            matters |= event.file_name().is_none_or(|name| self.names.contains(OsStr::from_bytes(name.to_bytes())));
            if reader.is_buffer_empty() {
                break;
            }
        }
        matters
    }
}

fn watched_paths(mounts: &[Mount]) -> impl Iterator<Item = &Path> {
    let restrictions = mounts.iter().filter(|mount| mount.is_restriction());
    restrictions.chain(exceptions(mounts).map(|index| &mounts[index])).map(|mount| mount.path.as_path())
}
