//! Carries length-prefixed messages on a Unix socket, with descriptors.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recvmsg, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::messages::{Order, Report};

const MAX_MESSAGE: usize = 256 << 20;
const MAX_DESCRIPTORS: usize = 8;
/// The message's length, then how many descriptors came with it.
const HEADER: usize = 5;

#[cfg(target_os = "linux")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::NOSIGNAL, RecvFlags::CMSG_CLOEXEC);
#[cfg(not(target_os = "linux"))]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::empty(), RecvFlags::empty());

/// One end of a connection, for a process with no runtime.
#[derive(Debug)]
pub struct Link {
    socket: UnixStream,
}

/// The bytes and descriptors that have arrived and are not yet a whole message.
#[derive(Debug, Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    descriptors: VecDeque<OwnedFd>,
}

impl Link {
    /// Takes a socket that is already connected. No greeting is exchanged.
    pub fn new(socket: UnixStream) -> Self {
        Self { socket }
    }

    /// Two ends that are connected to each other, and closed on exec.
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self::new(one), Self::new(other)))
    }

    /// Sends one message. The peer gets copies of the descriptors, which stay open here.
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

/// Lends descriptors in the form that [`Link::send`] takes.
pub fn borrowed(descriptors: &[OwnedFd]) -> Vec<BorrowedFd<'_>> {
    descriptors.iter().map(AsFd::as_fd).collect()
}

/// Makes a frame: a header with the length and the number of descriptors, then the message in postcard's format.
pub fn encode(message: &impl Serialize, descriptors: usize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - HEADER).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame[4] = u8::try_from(descriptors).map_err(io::Error::other)?;
    Ok(frame)
}

/// Reads the first frame of a stream that carries no descriptors. Returns its message and the bytes after it, or
/// `None` until all of it has come.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], max_length: usize) -> io::Result<Option<(T, &[u8])>> {
    let length = bytes.first_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize);
    if length > max_length {
        return Err(io::Error::other("the message is too long"));
    }
    let Some((frame, rest)) = bytes.split_at_checked(HEADER + length) else { return Ok(None) };
    Ok(Some((postcard::from_bytes(&frame[HEADER..]).map_err(io::Error::other)?, rest)))
}

/// Sends once, and returns how many of the bytes went, which may not be all.
pub fn send_part(socket: BorrowedFd<'_>, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<usize> {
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

    /// Reads once, at most `ahead` bytes past what the current frame is known to need. A closed socket is an error.
    pub fn fill(&mut self, socket: BorrowedFd<'_>, ahead: usize) -> io::Result<()> {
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

    /// Removes the first message and its descriptors, or returns `None` until all of it has come.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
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
