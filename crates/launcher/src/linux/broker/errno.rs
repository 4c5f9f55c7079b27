//! The error numbers that a caller gets.

use cordon_sys::procfs::is_shortage;
use rustix::io::{Errno, Result};

/// The error's own number, or `EIO` if it has none.
pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// Turns a failed lookup into `None`, for a call that is then left to the kernel, whose own lookup will fail too. The
/// broker's lack of descriptors or memory stays an error, since the kernel would not meet it.
pub fn unless_shortage<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if is_shortage(error) => Err(error),
        found => Ok(found.ok()),
    }
}
