//! Reads the small files of a repository. A command may have left anything in their place.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cordon_git::config::{self, MAX_CONFIG_BYTES, Setting};
use cordon_git::pointer::{self, MAX_POINTER_BYTES};

/// Whether this error says that nothing is there, as opposed to that nothing could be seen.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename)
        || error.raw_os_error() == Some(libc::ELOOP)
}

/// The contents of a regular file, or `None` if there is none. Links are followed, as git follows them.
pub fn read(path: &Path, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
    let read = || {
        // Merely opening a device can have an effect, and opening a FIFO waits for its writer.
        if !path.metadata()?.is_file() {
            return Ok(None);
        }
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
        let mut bytes = Vec::new();
        if file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
            return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it has more than {max_bytes} bytes")));
        }
        Ok(Some(bytes))
    };
    read().or_else(|error| if is_absence(&error) { Ok(None) } else { Err(error) })
}

/// The path that one of git's one-line files holds after `prefix`.
pub fn read_pointer(file: &Path, prefix: &str) -> io::Result<Option<PathBuf>> {
    let text = read(file, MAX_POINTER_BYTES)?.unwrap_or_default();
    Ok(pointer::parse(&text, prefix).map(Path::to_owned))
}

/// The settings of a config file, without any line that is malformed. Its owner may yet repair such a line.
pub fn read_config(file: &Path) -> io::Result<Vec<Setting>> {
    Ok(config::parse_leniently(&read(file, MAX_CONFIG_BYTES)?.unwrap_or_default()))
}
