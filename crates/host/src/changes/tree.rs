//! Reads and writes a tree that commands control. No link is followed, wherever on the path it is.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use cordon_protocol::journal::{Kind, Status};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::untrusted_tree::descend;

/// Without `NONBLOCK`, a FIFO that a command has just put in a file's place would hold the host for ever.
const ALWAYS: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// A name in an open folder. Nothing need be there.
pub struct Entry<'a> {
    pub folder: OwnedFd,
    pub name: &'a OsStr,
}

impl<'a> Entry<'a> {
    /// Opens the folder that holds `path`. The last name does not have to exist.
    pub fn at(path: &'a Path) -> io::Result<Self> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok(Self { folder: open_folder(folder)?, name })
    }

    /// What is there, and when it last changed in any way.
    pub fn status(&self) -> io::Result<Option<(Status, SystemTime)>> {
        let stat = match fs::statat(&self.folder, self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT | Errno::NAMETOOLONG) => return Ok(None),
            other => other?,
        };
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Directory,
            FileType::Symlink => {
                Kind::Symlink(OsString::from_vec(fs::readlinkat(&self.folder, self.name, Vec::new())?.into_bytes()))
            }
            FileType::Fifo => Kind::Fifo,
            _ => Kind::Special,
        };
        let changed = Duration::new(stat.st_ctime.unsigned_abs(), u32::try_from(stat.st_ctime_nsec).unwrap_or(0));
        Ok(Some((describe(&stat, kind), SystemTime::UNIX_EPOCH + changed)))
    }

    /// Opens the file or folder that `status` describes, and no other. If its mode keeps its owner out, that is lifted
    /// for the moment.
    pub fn open(&self, status: &Status, access: OFlags) -> io::Result<File> {
        let open = || fs::openat(&self.folder, self.name, access | ALWAYS, Mode::empty());
        let file = match open() {
            Err(Errno::ACCESS) => {
                self.set_mode(status.mode | 0o600)?;
                let opened = open();
                self.set_mode(status.mode)?;
                opened?
            }
            other => other?,
        };
        let is_same = describe(&fs::fstat(&file)?, Kind::File).inode == status.inode;
        if is_same { Ok(file.into()) } else { Err(io::Error::other("it was replaced meanwhile")) }
    }

    /// Fails if anything is there.
    pub fn create_file(&self) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | ALWAYS;
        Ok(fs::openat(&self.folder, self.name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Removes this name alone, so a folder must be empty.
    pub fn remove(&self, kind: &Kind) -> io::Result<()> {
        let flags = if *kind == Kind::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(fs::unlinkat(&self.folder, self.name, flags)?)
    }

    /// The names in the folder that `status` describes.
    pub fn list(&self, status: &Status) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.open(status, OFlags::DIRECTORY)?)? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// Goes by descriptor, since `fchmodat` would follow a link.
    #[cfg(target_os = "linux")]
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        let handle =
            fs::openat(&self.folder, self.name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        Ok(fs::chmod(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&handle)), Mode::from_raw_mode(mode))?)
    }

    /// Never changes the target of a symbolic link.
    #[cfg(not(target_os = "linux"))]
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        Ok(fs::chmodat(&self.folder, self.name, Mode::from_raw_mode(mode as u16), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// What is at `path`, and when it last changed. Nothing is, if the way there is missing or leads through a link.
pub fn status_and_change_time(path: &Path) -> io::Result<Option<(Status, SystemTime)>> {
    match Entry::at(path) {
        Err(error) if is_dead_end(&error) => Ok(None),
        entry => entry?.status(),
    }
}

/// What is at `path`.
pub fn status(path: &Path) -> io::Result<Option<Status>> {
    Ok(status_and_change_time(path)?.map(|(status, _)| status))
}

/// The folders above `path`, from the outermost one that cannot be entered downwards.
pub fn folders_in_the_way(path: &Path) -> Vec<&Path> {
    let unreachable = path.ancestors().take_while(|path| is_refused(&status(path)));
    let mut folders: Vec<&Path> = unreachable.filter_map(Path::parent).collect();
    folders.reverse();
    folders
}

/// Whether a lookup failed at a folder that cannot be entered.
pub fn is_refused<T>(found: &io::Result<T>) -> bool {
    found.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Calls `visit` for `top` and all beneath it, folders first. It enters a folder only if `visit` returns true.
pub fn walk(top: &Path, mut visit: impl FnMut(&Path) -> io::Result<bool>) -> io::Result<()> {
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        if visit(&path)?
            && let Some(folder) = status(&path)?.filter(|status| status.kind == Kind::Directory)
        {
            pending.extend(Entry::at(&path)?.list(&folder)?.iter().map(|name| path.join(name)));
        }
    }
    Ok(())
}

/// Whether the way to a path is missing, or leads through a file or a link.
pub fn is_dead_end(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

#[allow(clippy::unnecessary_cast, reason = "these types differ from system to system")]
fn describe(stat: &Stat, kind: Kind) -> Status {
    Status {
        kind,
        mode: stat.st_mode as u32 & 0o7777,
        owner: (stat.st_uid, stat.st_gid),
        inode: (stat.st_dev as u64, stat.st_ino),
        links: stat.st_nlink as u64,
        size: stat.st_size.unsigned_abs(),
        modified: (stat.st_mtime, stat.st_mtime_nsec as i64),
    }
}

fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match fs::openat2(fs::CWD, path, flags, Mode::empty(), fs::ResolveFlags::NO_SYMLINKS) {
            // A path longer than `PATH_MAX` can still be opened a name at a time.
            Err(Errno::NAMETOOLONG) => {}
            opened => return Ok(opened?),
        }
    }
    descend(path, |_| false)
}
