//! Makes the files that git finds in place of the hidden ones that it tracks.
//!
//! Each has the size and time that git's index records, and none of the contents. Without them, git would take the
//! hidden files for deleted.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use cordon_protocol::mounts::Mount;
use cordon_protocol::plan::StandIn;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

/// Git can look up each file that it knows of, and nothing can list the folder. Commands get it on a read-only mount.
const UNLISTABLE: Mode = Mode::from_raw_mode(0o311);
const MAX_LINK_BYTES: usize = 4095;

/// Whether this is a regular file, and so can be mounted on one.
pub fn is_regular(stand_in: &StandIn) -> bool {
    FileType::from_raw_mode(stand_in.mode).is_file()
}

/// Makes `stand_in` at `path` in `scaffold`, with the folders on the way, unless it is there already.
pub fn make(scaffold: &OwnedFd, path: &Path, stand_in: &StandIn) -> io::Result<()> {
    match create(scaffold, path, stand_in) {
        Err(Errno::NOENT) => {
            let folders: Vec<&Path> = path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty()).collect();
            let made =
                folders.into_iter().rev().try_for_each(|folder| match fs::mkdirat(scaffold, folder, UNLISTABLE) {
                    Err(Errno::EXIST) => Ok(()),
                    made => made,
                });
            ignore_conflict(made.and_then(|()| create(scaffold, path, stand_in)))
        }
        created => ignore_conflict(created),
    }
}

/// Makes the folder at `path` that `mount` will show. It is empty but for the mount's stand-ins.
pub fn make_folder(scaffold: &OwnedFd, path: &Path, mount: &Mount) -> io::Result<()> {
    let has_stand_ins = mount.stand_ins.iter().any(|it| it.path != mount.path);
    ignore_conflict(fs::mkdirat(scaffold, path, if has_stand_ins { UNLISTABLE } else { Mode::from_raw_mode(0o755) }))?;
    mount.stand_ins.iter().filter(|_| has_stand_ins).try_for_each(|stand_in| {
        let inside = Path::new(&stand_in.path).strip_prefix(&mount.path).map_err(io::Error::other)?;
        make(scaffold, &path.join(inside), stand_in)
    })
}

fn create(scaffold: &OwnedFd, path: &Path, stand_in: &StandIn) -> rustix::io::Result<()> {
    match FileType::from_raw_mode(stand_in.mode) {
        FileType::RegularFile => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = fs::openat(scaffold, path, flags, Mode::from_raw_mode(stand_in.mode) & Mode::XUSR)?;
            fs::ftruncate(file, stand_in.size.into())?;
        }
        // The target is the link's contents, so only its length is kept. It leads nowhere.
        FileType::Symlink => {
            fs::symlinkat("?".repeat((stand_in.size as usize).clamp(1, MAX_LINK_BYTES)), scaffold, path)?
        }
        // An empty folder is a submodule that has not been checked out.
        _ => fs::mkdirat(scaffold, path, Mode::from_raw_mode(0o555))?,
    }
    let time = Timespec::try_from(stand_in.modified).map_err(|_| Errno::INVAL)?;
    fs::utimensat(scaffold, path, &Timestamps { last_access: time, last_modification: time }, AtFlags::SYMLINK_NOFOLLOW)
}

/// A command may have written the index, so its entries can clash with each other or be too long to make.
fn ignore_conflict(made: rustix::io::Result<()>) -> io::Result<()> {
    match made {
        Err(Errno::EXIST | Errno::NOTDIR | Errno::NOENT | Errno::LOOP | Errno::NAMETOOLONG) => Ok(()),
        made => Ok(made?),
    }
}
