//! Notices when a name that a bind depends on is made, removed or replaced.
//!
//! An engine takes paths, and follows links. So a name that changes while it starts could make it mount something else.
//! And when the host later replaces a protected file, the kernel drops the mount on it, which nothing can make again.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_platform::links::is_own;
use cordon_protocol::mounts::{Mount, MountKind};
use cordon_protocol::plan::Placeholder;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{Access, access};
use rustix::io::Errno;

/// An inotify instance that watches every folder on the way to each mount.
pub struct BindWatch {
    pub events: OwnedFd,
    /// By the folder's watch and the name in it.
    names: HashMap<(i32, OsString), Change>,
    /// The worst change so far.
    pub change: Option<Change>,
}

/// A watched path that is no longer what it was.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub path: PathBuf,
    /// Whether a command could now read or write more. Otherwise it would only see an old file.
    pub is_unsafe: bool,
}

impl BindWatch {
    pub fn start(mounts: &[Mount]) -> io::Result<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        let mut names = HashMap::new();
        // Outer folders come first, so that none can be swapped unseen before the one in it is watched.
        for (path, is_unsafe) in watched_paths(mounts) {
            let Some((folder, name)) = path.parent().zip(path.file_name()) else { continue };
            match inotify::add_watch(&events, folder, changes) {
                Ok(watch) => _ = names.insert((watch, name.to_owned()), Change { path: path.clone(), is_unsafe }),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG) => {}
                // No command can change such a folder either.
                Err(Errno::ACCESS) if access(folder, Access::WRITE_OK).is_err() && !is_own(folder) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Self { events, names, change: None })
    }

    /// Reads what has happened since the last call.
    pub fn update(&mut self) {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        while let Ok(event) = reader.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned());
            let change = match event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                true => Some(Change { path: "a path that is not known".into(), is_unsafe: true }),
                false => name.and_then(|name| self.names.get(&(event.wd(), name)).cloned()),
            };
            if change.is_some() && !self.change.as_ref().is_some_and(|worst| worst.is_unsafe) {
                self.change = change;
            }
        }
    }
}

/// Each path on the way to a mount, and whether a change there lifts a restriction.
fn watched_paths(mounts: &[Mount]) -> BTreeMap<PathBuf, bool> {
    let mut paths = BTreeMap::new();
    let mut add = |path: &Path, is_unsafe: bool| {
        path.ancestors().for_each(|path| *paths.entry(path.to_owned()).or_default() |= is_unsafe);
    };
    for mount in mounts.iter().skip(1) {
        let around = &mounts[mount.parent];
        let lies_in_host_folder = matches!(around.kind, MountKind::ReadOnly | MountKind::Writable);
        // Other placeholders do the work of an absent `HEAD`, and a link is not guarded at all.
        let needs_no_watch = mount.placeholder == Some(Placeholder::Head) && !mount.path.exists()
            || mount.placeholder.is_some() && mount.path.is_symlink();
        if !needs_no_watch && (lies_in_host_folder || matches!(mount.kind, MountKind::ReadOnly | MountKind::Writable)) {
            add(&mount.path, lies_in_host_folder && mount.is_restriction());
        }
        if let MountKind::Private(folder) = &mount.kind {
            add(folder, false);
        }
        if let (MountKind::Private(folder), Ok(inside)) = (&around.kind, mount.path.strip_prefix(&around.path)) {
            add(&folder.join(inside), false);
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_name_on_the_way_to_a_mount_counts() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        ["work/a", "shown"].iter().for_each(|name| fs::create_dir_all(at(name)).unwrap());
        let mount = |path, kind, parent| Mount { path, kind, parent, placeholder: None, stand_ins: Vec::new() };
        let mounts = [
            mount("/".into(), MountKind::Hidden, 0),
            mount(at("shown"), MountKind::ReadOnly, 0),
            mount(at("work"), MountKind::Writable, 0),
            mount(at("work/a/secret"), MountKind::Hidden, 2),
        ];
        let mut watch = BindWatch::start(&mounts).unwrap();
        let mut after = |done: io::Result<()>| {
            done.unwrap();
            watch.update();
            watch.change.clone().map(|change| (change.path, change.is_unsafe))
        };
        assert_eq!(after(fs::write(at("work/secret"), "")), None);
        assert_eq!(after(fs::remove_dir(at("shown"))), Some((at("shown"), false)));
        // Swapping a folder and back leaves no other trace.
        let swap = fs::rename(at("work/a"), at("work/b")).and_then(|()| fs::rename(at("work/b"), at("work/a")));
        assert_eq!(after(swap), Some((at("work/a"), true)));
        assert_eq!(after(fs::create_dir(at("shown"))), Some((at("work/a"), true)));
    }
}
