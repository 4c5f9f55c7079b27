//! The streams that a caller has given a command in a container. No descriptor goes in, only the bytes.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::net::{Shutdown, shutdown};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, Termios};
use serde_bytes::ByteBuf;

use super::messages::{CHUNK, FromClient, SharedLink, Stream, StreamKind, WindowSize};
use crate::events::wait_for;
use crate::init_messages::{Recipients, ToInit};
use crate::output::write_all;
use crate::streams::Streams;

const END_OF_FILE: u8 = 4;
/// A terminal holds no more lines than this.
const MAX_TYPED_LINES: usize = 4096;

/// In the order in which init is told of them.
pub struct ClientStreams(Vec<(File, StreamKind)>);

/// What init's messages act on. The numbers in those are not trusted.
pub struct Ends(Vec<End>);

struct End {
    output: Option<File>,
    is_socket: bool,
    /// Lets the thread that reads the stream go on. It closes the stream once this is dropped.
    input: Option<mpsc::SyncSender<()>>,
}

/// The caller's terminal, if the command has one. It is raw, since the terminal inside does the editing and signalling.
#[derive(Clone, Default)]
pub struct ClientTerminal(Arc<Mutex<Option<(File, Termios, WindowSize)>>>);

impl ClientStreams {
    /// Takes the three standard streams out of this process's own use, and describes them and `extra`.
    pub fn take(extra: Vec<OwnedFd>) -> io::Result<(Self, Vec<Stream>)> {
        let identity = |stream: BorrowedFd<'_>| fstat(stream).map(|status| (status.st_dev, status.st_ino)).ok();
        let terminal = termios::tcgetattr(stdin()).ok().filter(|_| identity(stdin()) == identity(stdout()));
        let mut streams = match terminal {
            Some(settings) => {
                let (echoes, size) = (settings.local_modes.contains(LocalModes::ECHO), size_of(stdin()));
                vec![(stdin(), vec![0, 1], StreamKind::Terminal { echoes, size })]
            }
            None => vec![(stdin(), vec![0], StreamKind::Input), (stdout(), vec![1], StreamKind::Output)],
        };
        match streams.last_mut() {
            // Two pipes into one stream would lose the order of what is written.
            Some((_, numbers, _)) if identity(stdout()) == identity(stderr()) => numbers.push(2),
            _ => streams.push((stderr(), vec![2], StreamKind::Output)),
        }
        for descriptor in &extra {
            let kind = match fcntl_getfl(descriptor)? & OFlags::ACCMODE {
                _ if FileType::from_raw_mode(fstat(descriptor)?.st_mode).is_socket() => StreamKind::Socket,
                OFlags::RDONLY => StreamKind::Input,
                _ => StreamKind::Output,
            };
            streams.push((descriptor.as_fd(), vec![descriptor.as_raw_fd()], kind));
        }
        let (mut files, mut described) = (Vec::new(), Vec::new());
        for (descriptor, numbers, kind) in streams {
            files.push((descriptor.try_clone_to_owned()?.into(), kind));
            described.push(Stream { numbers, kind });
        }
        Streams { extra }.release(true);
        Ok((Self(files), described))
    }

    /// Starts a thread for each stream that the command reads.
    pub fn carry_input(self, init: &Arc<SharedLink>) -> io::Result<(Ends, ClientTerminal)> {
        let (mut ends, terminal) = (Vec::new(), ClientTerminal::default());
        for (index, (file, kind)) in self.0.into_iter().enumerate() {
            let output = kind.has_output().then(|| file.try_clone()).transpose()?;
            let (is_taken, taken) = mpsc::sync_channel(1);
            ends.push(End { output, is_socket: kind == StreamKind::Socket, input: Some(is_taken) });
            let mut ending = FromClient::InputEnded(index);
            let mut typed = Vec::new();
            if let StreamKind::Terminal { size, .. } = kind {
                typed = typed_lines(&file);
                *terminal.0.lock() = Some((file.try_clone()?, termios::tcgetattr(&file)?, size));
                terminal.make_raw();
                ending = FromClient::Order(ToInit::Signal(libc::SIGHUP, Recipients::Group));
            }
            let (init, terminal) = (init.clone(), terminal.clone());
            let carry = move || {
                let mut buffer = vec![0; CHUNK];
                let later = std::iter::from_fn(|| next_chunk(&file, &mut buffer));
                for chunk in Some(typed).filter(|typed| !typed.is_empty()).into_iter().chain(later) {
                    // What is sent after a resize must find the new size.
                    terminal.pass_size_on(&init);
                    init.send(&FromClient::Input(index, ByteBuf::from(chunk)));
                    if taken.recv().is_err() {
                        return;
                    }
                }
                init.send(&ending);
            };
            kind.has_input().then(|| std::thread::Builder::new().spawn(carry)).transpose()?;
        }
        Ok((Ends(ends), terminal))
    }
}

impl Ends {
    /// Waits until the caller has taken the bytes. False if it no longer reads this stream.
    pub fn write(&mut self, index: usize, bytes: &[u8]) -> bool {
        self.0.get(index).and_then(|end| end.output.as_ref()).is_some_and(|output| write_all(output, bytes).is_ok())
    }

    pub fn end_output(&mut self, index: usize) {
        if let Some(End { output, is_socket, .. }) = self.0.get_mut(index) {
            output.take().filter(|_| *is_socket).map(|socket| shutdown(socket, Shutdown::Write));
        }
    }

    /// The last chunk has been written. Unless the command still has the stream open, the caller's next write fails.
    pub fn ask_for_input(&mut self, index: usize, is_open: bool) {
        if let Some(end) = self.0.get_mut(index) {
            end.input.take_if(|input| !is_open || input.try_send(()).is_err());
        }
    }
}

impl ClientTerminal {
    pub fn make_raw(&self) {
        self.set(Termios::make_raw);
    }

    /// Puts the caller's settings back while the command is stopped.
    pub fn restore(&self) {
        self.set(|_| ());
    }

    /// Puts them back for good.
    pub fn release(&self) {
        self.restore();
        self.0.lock().take();
    }

    /// Tells init of a new size.
    pub fn pass_size_on(&self, init: &SharedLink) {
        if let Some((file, _, known)) = &mut *self.0.lock()
            && std::mem::replace(known, size_of(file.as_fd())) != *known
        {
            init.send(&FromClient::Resize(*known));
        }
    }

    fn set(&self, change: impl FnOnce(&mut Termios)) {
        if let Some((file, original, _)) = &*self.0.lock() {
            let mut settings = original.clone();
            change(&mut settings);
            // It fails only if the terminal has hung up.
            let _ = termios::tcsetattr(file, OptionalActions::Now, &settings);
        }
    }
}

fn size_of(terminal: BorrowedFd<'_>) -> WindowSize {
    termios::tcgetwinsize(terminal).map_or((0, 0), |size| (size.ws_col, size.ws_row))
}

/// What was typed before the terminal became raw. An end of file among it would turn into a NUL then.
fn typed_lines(mut terminal: &File) -> Vec<u8> {
    let (mut typed, mut line) = (Vec::new(), [0; 4096]);
    for _ in 0..MAX_TYPED_LINES {
        let is_ready = wait_for([Some(terminal.as_fd())], Some(Instant::now())) == Ok([true]);
        let Some(length) = is_ready.then(|| terminal.read(&mut line).ok()).flatten() else { break };
        typed.extend(&line[..length]);
        let is_by_line = termios::tcgetattr(terminal).is_ok_and(|it| it.local_modes.contains(LocalModes::ICANON));
        typed.extend((is_by_line && !line[..length].ends_with(b"\n")).then_some(END_OF_FILE));
    }
    typed
}

/// `None` at the end. The caller may have made the stream non-blocking.
fn next_chunk(mut stream: &File, buffer: &mut [u8]) -> Option<Vec<u8>> {
    loop {
        wait_for([Some(stream.as_fd())], None).ok()?;
        match stream.read(buffer) {
            Ok(length @ 1..) => return Some(buffer[..length].to_vec()),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            _ => return None,
        }
    }
}
