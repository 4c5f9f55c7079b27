//! Reads the entries of one folder.

use std::ffi::{CStr, OsStr};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_protocol::mounts::KERNEL_FOLDERS;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use super::stamp::{Stamp, StampSource};

/// How many folders a search keeps for the next one.
pub const MAX_REMEMBERED: usize = 200_000;
/// A deeper folder counts as one that cannot be listed, since its children may be too long to name.
pub const MAX_FOLDER_PATH: usize = 3500;

#[derive(Debug)]
pub struct Reader(Option<StampSource>);

impl Reader {
    /// A host that `plans_once` never reads a folder again, so it gets no stamps.
    pub fn new(plans_once: bool) -> Self {
        Self((!plans_once).then(StampSource::default))
    }

    pub fn plans_once(&self) -> bool {
        self.0.is_none()
    }

    /// A stamp for what is about to be read from `path`, if one can be had.
    pub fn stamp(&self, path: &Path) -> Option<Stamp> {
        self.0.as_ref()?.stamp_path(path)
    }

    /// A missing folder is empty. What `visit` was shown stays true for as long as the stamp is current.
    pub fn read(&self, folder: &Path, visit: impl FnMut(&OsStr, FileType)) -> io::Result<Option<Stamp>> {
        if folder.as_os_str().len() > MAX_FOLDER_PATH {
            return Err(ErrorKind::InvalidFilename.into());
        }
        if KERNEL_FOLDERS.iter().any(|kernel| folder.as_os_str() == *kernel) {
            return Ok(None);
        }
        let read = || {
            // The dot makes it fail for a folder that can be read and not entered.
            let opened = fs::open(folder.join("."), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
            let stamp = self.0.as_ref().and_then(|stamper| stamper.stamp(folder, &opened));
            for_each_entry(&opened, visit).map(|()| stamp)
        };
        match read() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            other => other,
        }
    }
}

fn for_each_entry(folder: &OwnedFd, mut visit: impl FnMut(&OsStr, FileType)) -> io::Result<()> {
    read_raw(folder, |name, kind| {
        let look = || fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map(|it| FileType::from_raw_mode(it.st_mode));
        // An entry of unknown type counts as a folder, so that the failure shows when it is read in turn.
        if name != c"." && name != c".." {
            visit(
                OsStr::from_bytes(name.to_bytes()),
                if kind == FileType::Unknown { look().unwrap_or(FileType::Directory) } else { kind },
            );
        }
    })
}

/// This allocates nothing, since a launch may read thousands of folders.
#[cfg(target_os = "linux")]
fn read_raw(folder: &OwnedFd, mut visit: impl FnMut(&CStr, FileType)) -> io::Result<()> {
    /// The offset that ext4 gives after its last entry. Stopping there saves one of the four system calls for a folder.
    const END: u64 = i64::MAX.unsigned_abs();
    let mut buffer = [std::mem::MaybeUninit::uninit(); 16 << 10];
    let mut entries = fs::RawDir::new(folder, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        visit(entry.file_name(), entry.file_type());
        if entry.next_entry_cookie() == END && entries.is_buffer_empty() {
            break;
        }
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn read_raw(folder: &OwnedFd, mut visit: impl FnMut(&CStr, FileType)) -> io::Result<()> {
    fs::Dir::read_from(folder)?.try_for_each(|entry| Ok(entry.map(|it| visit(it.file_name(), it.file_type()))?))
}
