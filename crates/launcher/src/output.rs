//! Counts a command's output by standing between it and the caller. Used only under `maxOutputBytes`.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cordon_protocol::outcome::Limit;
use rustix::event::{PollFd, PollFlags};
use rustix::stdio::{dup2_stderr, dup2_stdout, stderr, stdout};

use crate::events::wait_for;

/// The pipes that the command writes to, and a thread for each that passes the bytes on.
pub struct Output {
    limit: u64,
    offered: Arc<AtomicU64>,
    /// Each pipe, and the caller's stream that it leads to.
    channels: Vec<(PipeReader, File)>,
    /// Reaches its end when every thread has passed on all that it will.
    finished: (PipeReader, Option<PipeWriter>),
    /// Closing the writer tells the threads that the command has ended and left orphans.
    command_end: (Arc<PipeReader>, Option<PipeWriter>),
}

impl Output {
    /// Replaces this process's standard output and error with pipes, for the command to inherit.
    pub fn interpose(limit: u64) -> io::Result<Self> {
        let identity = |stream| rustix::fs::fstat(stream).map(|status| (status.st_dev, status.st_ino));
        // Two pipes into one stream would lose the order of what is written.
        let are_one = identity(stdout())? == identity(stderr())?;
        let ((out, into_out), (err, into_err)) = (io::pipe()?, io::pipe()?);
        let mut channels =
            vec![(out, stdout().try_clone_to_owned()?.into()), (err, stderr().try_clone_to_owned()?.into())];
        channels.truncate(if are_one { 1 } else { 2 });
        dup2_stdout(&into_out)?;
        dup2_stderr(if are_one { &into_out } else { &into_err })?;
        let (done, running) = io::pipe()?;
        let (ended, alive) = io::pipe()?;
        let (finished, command_end) = ((done, Some(running)), (Arc::new(ended), Some(alive)));
        Ok(Self { limit, offered: Arc::default(), channels, finished, command_end })
    }

    /// How many threads [`Self::start`] will make.
    #[cfg(target_os = "linux")]
    pub fn threads(&self) -> u64 {
        self.channels.len() as u64
    }

    /// Starts the threads.
    pub fn start(&mut self) -> io::Result<()> {
        let running = Arc::new(self.finished.1.take());
        for (pipe, stream) in self.channels.drain(..) {
            let (offered, limit, running) = (self.offered.clone(), self.limit, running.clone());
            let command_end = self.command_end.0.clone();
            std::thread::Builder::new().spawn(move || {
                let stop = pump(&pipe, stream, &command_end, &offered, limit);
                drop(running);
                match stop {
                    Stop::Closed => {}
                    Stop::CommandEnded => _ = io::copy(&mut &pipe, &mut io::sink()),
                    // The pipe stays open, so that the command is ended by the limit and not by SIGPIPE.
                    Stop::PastLimit => loop {
                        std::thread::park();
                    },
                }
            })?;
        }
        Ok(())
    }

    /// How much the command has tried to write.
    pub fn offered(&self) -> u64 {
        self.offered.load(Ordering::Relaxed)
    }

    /// Can be read once all output has been passed on.
    pub fn finished(&self) -> BorrowedFd<'_> {
        self.finished.0.as_fd()
    }

    /// Passes on what the command wrote, and discards what its orphans write later. It does not wait, and returns
    /// whether that is done and was within the limit.
    pub fn flush_and_discard_the_rest(&mut self) -> bool {
        self.command_end.1 = None;
        wait_for([Some(self.finished())], Some(Instant::now())) == Ok([true]) && self.offered() <= self.limit
    }

    /// Once the tree is dead, waits for the caller to take the rest, unless the launcher says to stop.
    pub fn drain(&self, launcher: BorrowedFd<'_>, is_killed: bool, deadline: Option<Instant>) -> Option<Limit> {
        let shortly = Instant::now() + Duration::from_millis(100);
        let deadline = if is_killed { Some(shortly) } else { deadline.map(|deadline| deadline.max(shortly)) };
        let _ = wait_for([Some(self.finished.0.as_fd()), Some(launcher)], deadline);
        (self.offered() > self.limit).then_some(Limit::Output)
    }
}

/// Why a thread has stopped passing output on.
enum Stop {
    /// The command has closed the pipe, or the caller its stream.
    Closed,
    CommandEnded,
    PastLimit,
}

fn pump(mut pipe: &PipeReader, stream: File, command_end: &PipeReader, offered: &AtomicU64, limit: u64) -> Stop {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let has_ended = matches!(wait_for([Some(pipe.as_fd()), Some(command_end.as_fd())], None), Ok([_, true]));
        if has_ended {
            // One last read takes exactly what is in the pipe, since an orphan may never stop writing.
            buffer.resize(rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize, 0);
        }
        let length = if buffer.is_empty() { 0 } else { pipe.read(&mut buffer).unwrap_or(0) };
        let room = limit.saturating_sub(offered.fetch_add(length as u64, Ordering::Relaxed));
        let is_passed_on = write_all(&stream, &buffer[..room.min(length as u64) as usize]).is_ok();
        if is_passed_on && room < length as u64 {
            return Stop::PastLimit;
        } else if has_ended {
            return Stop::CommandEnded;
        } else if !is_passed_on || length == 0 {
            return Stop::Closed;
        }
    }
}

/// Like `Write::write_all`, but it also works on a stream that the caller has made non-blocking.
pub fn write_all(mut stream: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match stream.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                _ = rustix::event::poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None)
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
