//! What a launcher and its host say to each other: length-prefixed messages on a Unix socket, with descriptors.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recvmsg, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;

use crate::backend::Features;
use crate::outcome::{Ending, Limit};
use crate::plan::{Outline, Plan};
use crate::policy::files::{Access, Denial};

const MAX_MESSAGE: usize = 256 << 20;
const MAX_DESCRIPTORS: usize = 8;
/// Room for a burst of short messages.
const READ_AHEAD: usize = 512;
/// The message's length, then how many descriptors came with it.
const HEADER: usize = 5;

#[cfg(target_os = "linux")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::NOSIGNAL, RecvFlags::CMSG_CLOEXEC);
#[cfg(not(target_os = "linux"))]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::empty(), RecvFlags::empty());

/// A launcher's first message.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub ticket: String,
    /// A shell's text, or a program with its arguments.
    pub command: String,
    pub cwd: String,
    pub pid: u32,
}

/// From the host.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// With the user and network namespaces to join, if there are any.
    Prepare(Box<Launch>),
    Go(Box<Plan>),
    /// In place of either of those.
    Refuse(String),
    /// SIGTERM to the whole tree.
    Terminate,
    Kill,
    /// This signal to the processes that have the command's terminal, apart from the command itself.
    Interrupt(i32),
    /// Answers each of a broker's reports. It means something for `Connection` and the questions.
    Admit(bool),
    /// Answers `Ended`: every earlier report has been dealt with.
    Done,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub outline: Outline,
    pub features: Features,
    /// What a command must show at a `Door::Guarded`.
    pub password: String,
    /// Whether the command has network rules of its own, which others on its loopback must not borrow.
    pub has_own_network_rules: bool,
    /// Whether other commands use the namespaces that come with this.
    pub shares_network: bool,
    /// Whether to say on standard error which limit ended the command, since no event will.
    pub explains_limits: bool,
}

/// From a launcher or its broker. Those that say so come with one descriptor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// With a socket on which the command's traffic will arrive.
    Listener(Door),
    /// With the far end of a connection that the command made.
    Connection(Door),
    /// With no network namespace: the command listens on the socket with this inode.
    Server(u64),
    /// Asks whether commands of this sandbox own all these listening sockets.
    AreOwnServers(Vec<u64>),
    /// Asks whether an update has made this loopback port the host's.
    IsHostPort(u16),
    /// With a socket on which the broker will report.
    Broker,
    /// With a descriptor that becomes readable once the whole tree is dead.
    Tree,
    /// With the lock that counts this command among a placeholder's users.
    Placeholder(OsString),
    /// With a descriptor that is slow to close, so that the command's caller need not wait for that.
    Discard,
    File {
        access: Access,
        path: OsString,
        denial: Denial,
    },
    UnixSocket(OsString),
    Warning(String),
    NearLimit {
        limit: Limit,
        current: f64,
        max: f64,
    },
    /// The command could not be started.
    Failed(String),
    Ended(Ending),
}

/// A way in to the gate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Door {
    Http,
    Socks,
    /// HTTP or SOCKS, on a port that others can reach too.
    Guarded,
    /// For a program that ignores proxy variables. With no address, the socket's own says where it meant to go.
    Direct(Option<SocketAddr>),
    Dns,
}

/// One end of a connection, for a process with no runtime.
#[derive(Debug)]
pub struct Link {
    socket: UnixStream,
}

/// The host's end.
#[derive(Debug)]
pub struct AsyncLink {
    socket: tokio::net::UnixStream,
    inbox: Inbox,
}

#[derive(Debug, Default)]
struct Inbox {
    bytes: Vec<u8>,
    descriptors: VecDeque<OwnedFd>,
}

impl Hello {
    pub fn new(ticket: &str, argv: &[OsString], pid: u32) -> Self {
        let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy()).collect();
        let command = match &words[..] {
            [shell, flag, text] if flag == "-c" && shell.starts_with('/') && shell.ends_with("sh") => text.to_string(),
            _ => crate::quote::join(words.iter().map(|word| &**word)),
        };
        let cwd = std::env::current_dir().unwrap_or_default().display().to_string();
        Self { ticket: ticket.to_owned(), command, cwd, pid }
    }
}

impl Link {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket }
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self::new(one), Self::new(other)))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_frames(&encode(message, descriptors.len())?, descriptors)
    }

    /// Sends reports that have one descriptor each, and wakes the host once for several.
    pub fn hand_over(&self, reports: Vec<(Report, OwnedFd)>) -> io::Result<()> {
        reports.chunks(MAX_DESCRIPTORS).try_for_each(|burst| {
            let frames = burst.iter().map(|(report, _)| encode(report, 1)).collect::<io::Result<Vec<_>>>()?;
            let descriptors: Vec<_> = burst.iter().map(|(_, descriptor)| descriptor.as_fd()).collect();
            self.send_frames(&frames.concat(), &descriptors)
        })
    }

    fn send_frames(&self, mut rest: &[u8], mut descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        while !rest.is_empty() {
            rest = &rest[send_part(self.socket.as_fd(), rest, std::mem::take(&mut descriptors))?..];
        }
        Ok(())
    }

    /// Never reads past the message, so that polling the socket tells whether another is waiting.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut inbox = Inbox::default();
        loop {
            if let Some(message) = inbox.take()? {
                return Ok(message);
            }
            inbox.fill(self.socket.as_fd(), 0)?;
        }
    }

    /// For a broker, whose every report is answered. So a refusal is on record before the command hears of it.
    pub fn ask(&self, report: &Report, descriptors: &[BorrowedFd<'_>]) -> io::Result<bool> {
        self.send(report, descriptors)?;
        Ok(matches!(self.receive()?, (Order::Admit(true), _)))
    }
}

impl From<Link> for UnixStream {
    fn from(link: Link) -> Self {
        link.socket
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsyncLink {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: tokio::net::UnixStream::from_std(socket)?, inbox: Inbox::default() })
    }

    pub async fn send(&self, message: &impl Serialize, mut descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let frame = encode(message, descriptors.len())?;
        let mut rest = frame.as_slice();
        while !rest.is_empty() {
            let sent = self.socket.async_io(Interest::WRITABLE, || send_part(self.socket.as_fd(), rest, descriptors));
            rest = &rest[sent.await?..];
            descriptors = &[];
        }
        Ok(())
    }

    /// Loses nothing when it is dropped part-way.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<OwnedFd>)> {
        loop {
            if let Some(message) = self.inbox.take()? {
                return Ok(message);
            }
            self.socket.async_io(Interest::READABLE, || self.inbox.fill(self.socket.as_fd(), READ_AHEAD)).await?;
        }
    }
}

pub fn borrowed(descriptors: &[OwnedFd]) -> Vec<BorrowedFd<'_>> {
    descriptors.iter().map(AsFd::as_fd).collect()
}

fn encode(message: &impl Serialize, descriptors: usize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - HEADER).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame[4] = u8::try_from(descriptors).map_err(io::Error::other)?;
    Ok(frame)
}

fn send_part(socket: BorrowedFd<'_>, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors in one message"));
    }
    Ok(rustix::io::retry_on_intr(|| sendmsg(socket, &[IoSlice::new(bytes)], &mut control, FLAGS.0))?)
}

impl Inbox {
    /// How long the frame being read is, as far as is known yet.
    fn wanted(&self) -> usize {
        HEADER + self.bytes.first_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize)
    }

    fn fill(&mut self, socket: BorrowedFd<'_>, ahead: usize) -> io::Result<()> {
        let (had, wanted) = (self.bytes.len(), self.wanted());
        if wanted > MAX_MESSAGE {
            return Err(io::Error::other("the message is too long"));
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        self.bytes.resize(wanted.min(had + (256 << 10)) + ahead, 0);
        let buffer = &mut [IoSliceMut::new(&mut self.bytes[had..])];
        let received = rustix::io::retry_on_intr(|| recvmsg(socket, buffer, &mut control, FLAGS.1));
        self.bytes.truncate(had + received.as_ref().map_or(0, |message| message.bytes));
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        #[cfg(not(target_os = "linux"))]
        for descriptor in &self.descriptors {
            rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC)?;
        }
        match received? {
            message if message.bytes == 0 => Err(ErrorKind::UnexpectedEof.into()),
            message if message.flags.contains(ReturnFlags::CTRUNC) => Err(rustix::io::Errno::MFILE.into()),
            _ => Ok(()),
        }
    }

    fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        if self.bytes.len() < self.wanted() {
            return Ok(None);
        }
        let later = self.bytes.split_off(self.wanted());
        let frame = std::mem::replace(&mut self.bytes, later);
        let message = postcard::from_bytes(&frame[HEADER..]).map_err(io::Error::other)?;
        let count = usize::from(frame[4]).min(self.descriptors.len());
        Ok(Some((message, self.descriptors.drain(..count).collect())))
    }
}
