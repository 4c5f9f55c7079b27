//! Opens files in folders that a command can write, without following a link that it may have left there.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, chmodat, fchmod, mkdirat, openat, statat};
use rustix::io::Errno;

#[cfg(target_os = "linux")]
const TO_PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const TO_PASS_THROUGH: OFlags = OFlags::RDONLY;

/// Opens a regular file by a path that had no link in it when it was judged. If a command has put one there since,
/// this fails rather than follow it.
pub fn open_without_links(
    path: &Path,
    flags: OFlags,
    mode: u16,
    may_create: impl Fn(&Path) -> bool,
) -> io::Result<File> {
    let (folder, name) = open_parent(path, may_create)?;
    open_file_in(folder, name, flags, mode)
}

/// The folder that holds `path`, and its name there.
pub fn open_parent(path: &Path, may_create: impl Fn(&Path) -> bool) -> io::Result<(OwnedFd, &OsStr)> {
    let folder = descend(path.parent().unwrap_or(path), may_create)?;
    Ok((folder, path.file_name().unwrap_or(".".as_ref())))
}

/// Opens a folder one name at a time, and makes each missing one that `may_create` allows.
pub fn descend(folder: &Path, may_create: impl Fn(&Path) -> bool) -> io::Result<OwnedFd> {
    let flags = TO_PASS_THROUGH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut reached = PathBuf::from("/");
    let mut current = openat(CWD, "/", flags, Mode::empty())?;
    for name in folder.iter().skip(1) {
        reached.push(name);
        current = match openat(&current, name, flags, Mode::empty()) {
            Err(Errno::NOENT) if may_create(&reached) => {
                // Another writer may get there first. Any other failure shows when opening it.
                let made = mkdirat(&current, name, Mode::from_raw_mode(0o777));
                openat(&current, name, flags, Mode::empty()).map_err(|error| made.err().unwrap_or(error))?
            }
            other => other?,
        };
    }
    Ok(current)
}

/// Opens a regular file in `folder`, and refuses anything else.
pub fn open_file_in(folder: impl AsFd, name: &OsStr, flags: OFlags, mode: u16) -> io::Result<File> {
    // Without NONBLOCK, a FIFO would hold the caller for ever.
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, flags, Mode::from_raw_mode(mode.into()))?);
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file")),
    }
}

/// What `name` itself is, even if it is a link.
pub fn kind_in(folder: impl AsFd, name: &OsStr) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode))
}

/// The names in an open folder, each with what it is, in no order.
pub fn list(folder: impl AsFd) -> io::Result<Vec<(OsString, FileType)>> {
    let readable = openat(&folder, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut entries = Vec::new();
    for entry in Dir::new(readable)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        match entry.file_type() {
            _ if name == "." || name == ".." => {}
            // Some file systems give no types in a listing.
            FileType::Unknown => entries.push((name.to_owned(), kind_in(&folder, name)?)),
            kind => entries.push((name.to_owned(), kind)),
        }
    }
    Ok(entries)
}

/// Opens a folder that belongs to a sandbox, and gives its owner back any right that a command took away.
pub fn open_own_folder(parent: impl AsFd, name: &Path) -> rustix::io::Result<OwnedFd> {
    let parent = parent.as_fd();
    let open =
        |flags| openat(parent, name, flags | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    let folder = open(OFlags::RDONLY).or_else(|_| {
        // Linux's chmod follows a link, so there the folder is named by a descriptor.
        #[cfg(target_os = "linux")]
        {
            let handle = open(OFlags::PATH)?;
            let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&handle));
            chmodat(parent, path, Mode::RWXU, AtFlags::empty())?;
        }
        #[cfg(not(target_os = "linux"))]
        chmodat(parent, name, Mode::RWXU, AtFlags::SYMLINK_NOFOLLOW)?;
        open(OFlags::RDONLY)
    })?;
    let _ = fchmod(&folder, Mode::RWXU);
    Ok(folder)
}
