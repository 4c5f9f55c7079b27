//! Reads the entries of one folder.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, FileType};

pub fn for_each_entry(folder: &OwnedFd, mut visit: impl FnMut(&OsStr, FileType)) -> io::Result<()> {
    read(folder, |name, kind| {
        let look = || fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map(|it| FileType::from_raw_mode(it.st_mode));
        if name != c"." && name != c".." {
            visit(
                OsStr::from_bytes(name.to_bytes()),
                if kind == FileType::Unknown { look().unwrap_or(kind) } else { kind },
            );
        }
    })
}

/// With no allocation, since a launch may read thousands of folders.
#[cfg(target_os = "linux")]
fn read(folder: &OwnedFd, mut visit: impl FnMut(&CStr, FileType)) -> io::Result<()> {
    /// Where ext4 says that the entry after its last one is. To ask for it would be one call in four.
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
fn read(folder: &OwnedFd, mut visit: impl FnMut(&CStr, FileType)) -> io::Result<()> {
    fs::Dir::read_from(folder)?.try_for_each(|entry| Ok(entry.map(|it| visit(it.file_name(), it.file_type()))?))
}
