//! A command's streams inside the container: pipes, sockets and a terminal, whose other ends are carried to the client.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{Builder, JoinHandle};
use std::time::Instant;

use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd, ioctl_fionbio, retry_on_intr};
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Signal, kill_process_group};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stdin};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios, Winsize};
use serde_bytes::ByteBuf;

use super::kernel::is_real_linux;
use super::messages::{CHUNK, FromClient, SharedLink, Stream, StreamKind, ToClient, WindowSize};
use crate::events::wait_for;
use crate::init_messages::{FromInit, ToInit};
use crate::output::write_all;
use crate::streams::Streams;

/// More reads than empty a pipe, so that an orphan that never stops writing cannot hold a command's end up.
const MAX_READS_TO_DRAIN: usize = 64;

/// Init's ends, in the order of the client's list. None of them blocks.
pub struct GuestStreams(Vec<(File, StreamKind)>);

/// An end that the command writes to.
struct Source {
    index: usize,
    end: Option<File>,
    is_terminal: bool,
    /// Set once the caller no longer reads it.
    is_unwanted: Arc<AtomicBool>,
}

impl GuestStreams {
    /// Puts the command's ends at their numbers in this process. Those from 3 up to `first_free` must be unused.
    pub fn open(streams: &[Stream], first_free: RawFd) -> io::Result<(Self, Streams)> {
        let mut pairs = Vec::new();
        for stream in streams {
            let (ours, theirs) = make_ends(stream.kind)?;
            pairs.push((fcntl_dupfd_cloexec(ours, first_free)?, fcntl_dupfd_cloexec(theirs, first_free)?));
        }
        let (mut ends, mut given) = (Vec::new(), Streams::default());
        for (stream, (ours, theirs)) in streams.iter().zip(pairs) {
            ioctl_fionbio(&ours, true)?;
            ends.push((ours.into(), stream.kind));
            for &number in &stream.numbers {
                match number {
                    0 => dup2_stdin(&theirs)?,
                    1 => dup2_stdout(&theirs)?,
                    2 => dup2_stderr(&theirs)?,
                    _ => given.extra.push(place(&theirs, number)?),
                }
            }
        }
        Ok((Self(ends), given))
    }

    /// Starts the threads. Returns the link on which init hears orders and reports, and the thread that ends once
    /// init's last message has been passed on.
    pub fn carry(self, client: Arc<SharedLink>) -> io::Result<(Link, JoinHandle<()>)> {
        let (inits, ours) = Link::pair()?;
        let (ours, mut sources, mut inputs, mut unwanted, mut terminal) =
            (Arc::new(ours), vec![], vec![], vec![], None);
        for (index, (end, kind)) in self.0.into_iter().enumerate() {
            let (is_terminal, is_unwanted) =
                (matches!(kind, StreamKind::Terminal { .. }), Arc::<AtomicBool>::default());
            terminal = terminal.or(is_terminal.then(|| end.try_clone()).transpose()?);
            unwanted.push(is_unwanted.clone());
            if kind.has_output() {
                sources.push(Source { index, end: Some(end.try_clone()?), is_terminal, is_unwanted });
            }
            let keys = (is_terminal && !is_real_linux()).then(|| stdin().try_clone_to_owned()).transpose()?;
            inputs.push(kind.has_input().then(|| start_writer(index, end, keys, client.clone())).transpose()?);
        }
        let (init, orders) = (ours.clone(), client.clone());
        Builder::new().spawn(move || {
            while let Ok(message) = orders.receive() {
                match message {
                    FromClient::Order(order) => _ = init.send(&order, &[]),
                    FromClient::Input(index, bytes) => _ = inputs[index].as_ref().map(|input| input.send(bytes)),
                    FromClient::InputEnded(index) => inputs[index] = None,
                    FromClient::OutputClosed(index) => unwanted[index].store(true, Ordering::Relaxed),
                    FromClient::Resize(size) => _ = terminal.as_ref().map(|terminal| resize(terminal, size)),
                }
            }
            let _ = init.send(&ToInit::Kill, &[]);
        })?;
        Ok((inits, Builder::new().spawn(move || pass_output_on(sources, &ours, &client))?))
    }
}

/// `cordon --unread-input`: prints the lines that were typed and that no program has read. A lasting shell asks for
/// them after a run, since the host cannot see into this terminal.
pub fn print_unread_input() -> cordon_protocol::Result<()> {
    let mut line = [0; 4096];
    while wait_for([Some(stdin())], Some(Instant::now())) == Ok([true])
        && let Ok(length @ 1..) = rustix::io::read(stdin(), &mut line)
    {
        io::stdout().write_all(&line[..length]).and_then(|()| io::stdout().flush()).step("print the input")?;
    }
    Ok(())
}

/// Init's end, and the command's.
fn make_ends(kind: StreamKind) -> io::Result<(OwnedFd, OwnedFd)> {
    match kind {
        StreamKind::Input => io::pipe().map(|(reader, writer)| (writer.into(), reader.into())),
        StreamKind::Output => io::pipe().map(|(reader, writer)| (reader.into(), writer.into())),
        StreamKind::Socket => UnixStream::pair().map(|(one, other)| (one.into(), other.into())),
        StreamKind::Terminal { echoes, size } => {
            let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
            let master = rustix::fs::open("/dev/ptmx", flags, Mode::empty())?;
            rustix::pty::unlockpt(&master)?;
            let inner = rustix::fs::open(rustix::pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
            let mut settings = termios::tcgetattr(&inner)?;
            settings.local_modes.set(LocalModes::ECHO, echoes);
            termios::tcsetattr(&inner, OptionalActions::Now, &settings).and_then(|()| resize(&master, size))?;
            Ok((master, inner))
        }
    }
}

fn resize(master: impl AsFd, (columns, rows): WindowSize) -> rustix::io::Result<()> {
    termios::tcsetwinsize(master, Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 })
}

/// A copy at exactly this number, which the command inherits.
fn place(end: &OwnedFd, number: RawFd) -> io::Result<OwnedFd> {
    let copy = fcntl_dupfd_cloexec(end, number)?;
    fcntl_setfd(&copy, FdFlags::empty())?;
    if copy.as_raw_fd() == number { Ok(copy) } else { Err(io::Error::other(format!("descriptor {number} is in use"))) }
}

/// The stream ends when the sender is dropped. `keys` is the command's end of a terminal whose keys init must obey.
fn start_writer(
    index: usize,
    end: File,
    keys: Option<OwnedFd>,
    client: Arc<SharedLink>,
) -> io::Result<mpsc::Sender<ByteBuf>> {
    let (sender, chunks) = mpsc::channel::<ByteBuf>();
    Builder::new().spawn(move || {
        for mut bytes in chunks {
            keys.as_ref().inspect(|terminal| bytes.retain(|key| !signal_for_key(terminal, *key)));
            client.send(&ToClient::InputTaken(index, write_all(&end, &bytes).is_ok()));
        }
        // A socket has to be told, since it is still open for reading.
        let _ = shutdown(&end, Shutdown::Write);
    })?;
    Ok(sender)
}

/// Does what Ctrl-C and Ctrl-\ do on Linux, and not in every version of gVisor. Says whether `key` was one of them.
fn signal_for_key(terminal: &OwnedFd, key: u8) -> bool {
    let is_on = |settings: &Termios| settings.local_modes.contains(LocalModes::ISIG);
    let Some(settings) = key.is_ascii_control().then(|| termios::tcgetattr(terminal).ok()).flatten().filter(is_on)
    else {
        return false;
    };
    let signals = [(SpecialCodeIndex::VINTR, Signal::INT), (SpecialCodeIndex::VQUIT, Signal::QUIT)];
    let signal = signals.into_iter().find(|(code, _)| key != 0 && settings.special_codes[*code] == key);
    signal
        .zip(termios::tcgetpgrp(terminal).ok())
        .is_some_and(|((_, signal), job)| kill_process_group(job, signal).is_ok())
}

/// A caller expects to have a command's output when it hears of the end, and a shell's when that reports on a socket.
/// So what was written to the terminal is always sent first, and all streams are emptied before an end is reported.
fn pass_output_on(mut sources: Vec<Source>, init: &Link, client: &SharedLink) {
    let mut buffer = vec![0; CHUNK];
    loop {
        let ends = sources.iter().filter_map(|source| source.end.as_ref().map(AsFd::as_fd));
        let mut polled: Vec<_> =
            [init.as_fd()].into_iter().chain(ends).map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        let has_message = retry_on_intr(|| poll(&mut polled, None)).is_err() || !polled[0].revents().is_empty();
        let Ok(message) = has_message.then(|| init.receive().map(|(message, _)| message)).transpose() else { return };
        let is_end = matches!(message, Some(FromInit::Exited(_) | FromInit::Ended(_)));

        let mut news = Vec::new();
        for source in sources.iter_mut().rev() {
            let reads = if is_end || source.is_terminal { MAX_READS_TO_DRAIN } else { 1 };
            news.splice(..0, std::iter::from_fn(|| source.read(&mut buffer)).take(reads));
        }
        let is_last = matches!(message, Some(FromInit::Ended(_)));
        news.into_iter().chain(message.map(ToClient::Init)).for_each(|message| client.send(&message));
        if is_last {
            return;
        }
    }
}

impl Source {
    /// What there is to tell of this stream now.
    fn read(&mut self, buffer: &mut [u8]) -> Option<ToClient> {
        // Closing it makes the command's next write fail, as it would outside.
        self.end.take_if(|_| self.is_unwanted.load(Ordering::Relaxed)).map(|end| shutdown(end, Shutdown::Read));
        match self.end.as_ref()?.read(buffer) {
            Ok(length @ 1..) => Some(ToClient::Output(self.index, ByteBuf::from(&buffer[..length]))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            _ => self.end.take().map(|_| ToClient::OutputEnded(self.index)),
        }
    }
}
