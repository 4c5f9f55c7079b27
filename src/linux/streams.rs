//! What Landlock and the mounts must know about the descriptors that the caller passes.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::DupFlags;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};
use rustix::termios;

use crate::Result;
use crate::error::Step;
pub use crate::streams::{Streams, Terminal};

impl Streams {
    pub fn all(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [stdin(), stdout(), stderr()].into_iter().chain(self.extra.iter().map(AsFd::as_fd))
    }

    /// Those that the command may write to in any case, and so may open again, as `> /dev/stdout` does.
    pub fn writable(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.all()
            .filter(|stream| fs::fcntl_getfl(stream).is_ok_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR)))
    }

    pub fn readable(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.all().filter(|stream| {
            fs::fcntl_getfl(stream).is_ok_and(|flags| !flags.intersects(OFlags::WRONLY | OFlags::PATH))
        })
    }

    pub fn terminal_path(&self) -> Option<PathBuf> {
        self.all().take(3).find(|stream| termios::isatty(stream)).and_then(path_of)
    }

    /// The folders among them, which lead to the host's own mounts.
    pub fn folders(&self) -> Vec<(i32, PathBuf)> {
        let is_folder = |stream: &BorrowedFd<'_>| {
            fs::fstat(stream).is_ok_and(|status| FileType::from_raw_mode(status.st_mode).is_dir())
        };
        self.all().filter(is_folder).map(|stream| (stream.as_raw_fd(), path_of(stream).unwrap_or_default())).collect()
    }

    /// Puts the sandbox's view of each folder in its place, or `/dev/null` where there is none.
    pub fn reopen_folders(&mut self, folders: &[(i32, PathBuf)]) -> Result<()> {
        for (number, path) in folders {
            let flags = OFlags::RDONLY | OFlags::CLOEXEC;
            let inside = fs::open(path, flags | OFlags::DIRECTORY, Mode::empty())
                .or_else(|_| fs::open("/dev/null", flags, Mode::empty()));
            let replaced =
                inside.and_then(|inside| match self.extra.iter_mut().find(|stream| stream.as_raw_fd() == *number) {
                    Some(stream) => rustix::io::dup3(inside, stream, DupFlags::empty()),
                    None if *number == 0 => dup2_stdin(inside),
                    None if *number == 1 => dup2_stdout(inside),
                    None => dup2_stderr(inside),
                });
            replaced.step(format_args!("reopen descriptor {number} inside the sandbox"))?;
        }
        Ok(())
    }
}

pub fn path_of(descriptor: BorrowedFd<'_>) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd())).ok()
}
