//! The descriptors that the caller passes to the command.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::DupFlags;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};
use rustix::termios;

use crate::Result;
use crate::error::Step;

pub struct Streams {
    pub extra: Vec<OwnedFd>,
}

/// The launcher's controlling terminal, when the command was given it.
pub struct Terminal {
    descriptor: OwnedFd,
    was_in_foreground: bool,
}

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

    /// Lets go of them, so that the far end sees them close when the command closes them.
    pub fn release(self, standard_error_too: bool) {
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = dup2_stdin(&null).and_then(|()| dup2_stdout(&null));
            let _ = standard_error_too.then(|| dup2_stderr(&null));
        }
    }
}

impl Terminal {
    pub fn find() -> Option<Self> {
        let (stream, foreground) =
            [stdin(), stdout(), stderr()].into_iter().find_map(|it| Some((it, termios::tcgetpgrp(it).ok()?)))?;
        let is_controlling = termios::tcgetsid(stream).ok() == rustix::process::getsid(None).ok();
        let descriptor = stream.try_clone_to_owned().ok().filter(|_| is_controlling)?;
        Some(Self { descriptor, was_in_foreground: foreground == rustix::process::getpgrp() })
    }

    /// A shell inside may have given the terminal to a job, and cannot name the group to give it back to.
    pub fn reclaim(&self) {
        let is_abandoned = termios::tcgetpgrp(&self.descriptor)
            .map_or(true, |group| rustix::process::test_kill_process_group(group).is_err());
        if self.was_in_foreground && is_abandoned {
            let _ = nix::sys::signal::SigSet::from(nix::sys::signal::Signal::SIGTTOU).thread_block();
            let _ = termios::tcsetpgrp(&self.descriptor, rustix::process::getpgrp());
        }
    }
}

pub fn path_of(descriptor: BorrowedFd<'_>) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd())).ok()
}
