//! The error numbers that a caller gets.

use cordon_sys::procfs::is_shortage;
use rustix::io::{Errno, Result};

/// The error's own number, or `EIO` if it has none.
pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// For a lookup whose failure lets the kernel make the call, since it will fail in the same way. That does not hold
/// for the broker's own lack of descriptors or memory, which therefore stays an error.
pub fn unless_shortage<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if is_shortage(error) => Err(error),
        found => Ok(found.ok()),
    }
}
