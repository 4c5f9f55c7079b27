//! Carries many sockets' bytes over one pair of streams, on one thread. Each channel has a window, so that a socket
//! that is not read holds up no other, and a peer cannot make this side keep more than that for it.
//!
//! Written here because the libraries for this need an async runtime, which the launcher must not have.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use cordon_protocol::link::{decode, encode};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, read, retry_on_intr, write};
use rustix::net::{Shutdown, shutdown, sockopt};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::messages::{CHUNK, Purpose};
use crate::events::{is_due, wait_for};

/// How many bytes of one channel may be on their way.
const WINDOW: usize = 4 * CHUNK;
/// While there are this many channels, the peer can open no more.
const MAX_CHANNELS: usize = 1024;
const MAX_FRAME: usize = 4 * CHUNK;
/// No socket is read while this much waits to be sent.
const BACKLOG: usize = 1 << 20;
/// Only a peer that sends without reading can get past this.
const MAX_BACKLOG: usize = 16 << 20;

/// Each is sent with the number of its channel.
#[derive(Debug, Serialize, Deserialize)]
enum Frame {
    Open(Purpose),
    Data(ByteBuf),
    /// This many bytes have been passed on, so as many more may be sent.
    Passed(usize),
    /// No more data will come.
    End,
    /// The sender has forgotten the channel. After a failure, the far socket is reset.
    Close {
        has_failed: bool,
    },
}

/// One end. The shim's channels have even numbers and the guest's odd ones, and no number is used twice.
pub struct Multiplexer {
    input: OwnedFd,
    output: OwnedFd,
    received: Vec<u8>,
    unsent: Vec<u8>,
    channels: BTreeMap<u64, Channel>,
    next_number: u64,
    buffer: Vec<u8>,
}

#[derive(Default)]
struct Channel {
    /// `None` until a channel that the peer opened is accepted.
    socket: Option<OwnedFd>,
    /// What the peer has sent and the socket has not yet taken.
    unwritten: Vec<u8>,
    /// What has been sent and the peer has not yet passed on.
    in_flight: usize,
    has_peer_ended: bool,
    is_reading_done: bool,
    is_writing_done: bool,
    has_failed: bool,
}

/// What happened in one turn.
pub struct Turn {
    /// The channels that the peer has opened. Each has to be accepted or refused.
    pub opened: Vec<(u64, Purpose)>,
    /// Which of the caller's own descriptors can be read.
    pub ready: Vec<bool>,
}

impl Multiplexer {
    pub fn new(input: OwnedFd, output: OwnedFd, is_guest: bool) -> io::Result<Self> {
        ioctl_fionbio(&input, true).and_then(|()| ioctl_fionbio(&output, true))?;
        let (received, unsent, channels) = Default::default();
        Ok(Self { input, output, received, unsent, channels, next_number: is_guest.into(), buffer: vec![0; CHUNK] })
    }

    /// Whether the remaining channels should be kept for commands.
    pub fn is_busy(&self) -> bool {
        self.channels.len() >= MAX_CHANNELS / 2
    }

    /// Opens a channel. One with no socket only tells the peer of its purpose.
    pub fn open(&mut self, purpose: Purpose, socket: Option<OwnedFd>) {
        self.next_number += 2;
        send(&mut self.unsent, self.next_number, Frame::Open(purpose));
        self.channels.insert(self.next_number, Channel::default());
        self.accept(self.next_number, socket, &[]);
    }

    /// Joins a channel to its socket, and sends `greeting` on it first. With no socket, it refuses the channel.
    pub fn accept(&mut self, number: u64, socket: Option<OwnedFd>, greeting: &[u8]) {
        match (self.channels.get_mut(&number), socket.filter(|socket| ioctl_fionbio(socket, true).is_ok())) {
            (Some(channel), Some(socket)) => {
                // This fails for a Unix socket, which has no such delay.
                let _ = sockopt::set_tcp_nodelay(&socket, true);
                (channel.socket, channel.in_flight) = (Some(socket), greeting.len());
                send(&mut self.unsent, number, Frame::Data(ByteBuf::from(greeting)));
            }
            _ => {
                self.channels.remove(&number);
                send(&mut self.unsent, number, Frame::Close { has_failed: false });
            }
        }
    }

    /// Waits until bytes can be moved or one of `others` can be read, and moves them. It fails once the peer has gone.
    pub fn turn(&mut self, others: &[BorrowedFd<'_>], timeout: Option<Duration>) -> io::Result<Turn> {
        self.flush()?;
        let has_room = self.unsent.len() < BACKLOG;
        let mut polled: Vec<_> = others.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect();
        polled.push(PollFd::new(&self.input, PollFlags::IN));
        let mut numbers = Vec::new();
        for (number, channel) in &self.channels {
            let mut wanted = PollFlags::empty();
            wanted.set(PollFlags::IN, has_room && channel.can_read());
            wanted.set(PollFlags::OUT, !channel.unwritten.is_empty());
            if let Some(socket) = channel.socket.as_ref().filter(|_| !wanted.is_empty()) {
                polled.push(PollFd::new(socket, wanted));
                numbers.push(*number);
            }
        }
        polled.extend((!self.unsent.is_empty()).then(|| PollFd::new(&self.output, PollFlags::OUT)));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
        let mut ready: Vec<bool> = polled.iter().map(|it| !it.revents().is_empty()).collect();

        let own = ready.split_off(others.len());
        for (number, _) in numbers.into_iter().zip(&own[1..]).filter(|(_, is_ready)| has_room && **is_ready) {
            if let Some(frame) = self.channels.get_mut(&number).and_then(|channel| channel.read(&mut self.buffer)) {
                send(&mut self.unsent, number, frame);
            }
        }
        Ok(Turn { opened: if own[0] { self.receive()? } else { Vec::new() }, ready })
    }

    /// Ends the peer's input, discards what it still sends, and says whether its output ended within `patience`. The
    /// sockets stay open until the second value is dropped.
    pub fn hang_up(mut self, patience: Duration) -> (bool, impl Sized) {
        drop(self.output);
        let (deadline, mut has_ended) = (Some(Instant::now() + patience), false);
        while !has_ended && !is_due(deadline) {
            let _ = wait_for([Some(self.input.as_fd())], deadline);
            has_ended = read(&self.input, &mut self.buffer[..]) == Ok(0);
        }
        (has_ended, self.channels)
    }

    fn receive(&mut self) -> io::Result<Vec<(u64, Purpose)>> {
        match read(&self.input, &mut self.buffer[..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(Errno::AGAIN) => {}
            length => self.received.extend(&self.buffer[..length?]),
        }
        let (received, mut opened) = (std::mem::take(&mut self.received), Vec::new());
        let mut rest = &received[..];
        while let Some(((number, frame), after)) = decode::<(u64, Frame)>(rest, MAX_FRAME)? {
            rest = after;
            let is_peers = number % 2 != self.next_number % 2;
            let is_full = self.channels.len() >= MAX_CHANNELS;
            match (frame, self.channels.get_mut(&number)) {
                (Frame::Open(_), None) if is_full => send(&mut self.unsent, number, Frame::Close { has_failed: true }),
                (Frame::Open(purpose), None) if is_peers => {
                    self.channels.insert(number, Channel::default());
                    opened.push((number, purpose));
                }
                (frame, Some(channel)) => channel.take(frame)?,
                // This side has closed the channel meanwhile.
                (_, None) => {}
            }
        }
        self.received = rest.to_vec();
        Ok(opened)
    }

    /// Writes all that can be written without waiting, and forgets the channels that are done.
    fn flush(&mut self) -> io::Result<()> {
        self.channels.retain(|number, channel| {
            channel.write().inspect(|length| send(&mut self.unsent, *number, Frame::Passed(*length)));
            let is_done = channel.is_reading_done && channel.is_writing_done;
            if is_done {
                send(&mut self.unsent, *number, Frame::Close { has_failed: channel.has_failed });
            }
            !is_done
        });
        if !self.unsent.is_empty() {
            match write(&self.output, &self.unsent) {
                Err(Errno::AGAIN) => {}
                length => drop(self.unsent.drain(..length?)),
            }
        }
        if self.unsent.len() > MAX_BACKLOG { Err(io::Error::other("the peer does not read")) } else { Ok(()) }
    }
}

impl Channel {
    fn can_read(&self) -> bool {
        !self.is_reading_done && self.in_flight < WINDOW
    }

    /// What to tell the peer of the socket's next bytes, if it has any.
    fn read(&mut self, buffer: &mut [u8]) -> Option<Frame> {
        let socket = self.socket.as_ref().filter(|_| self.can_read())?;
        let buffer = &mut buffer[..CHUNK.min(WINDOW - self.in_flight)];
        match read(socket, &mut *buffer) {
            Err(Errno::AGAIN | Errno::INTR) => None,
            Ok(0) => {
                self.is_reading_done = true;
                Some(Frame::End)
            }
            Ok(length) => {
                self.in_flight += length;
                Some(Frame::Data(ByteBuf::from(&buffer[..length])))
            }
            Err(_) => {
                (self.is_reading_done, self.is_writing_done, self.has_failed) = (true, true, true);
                None
            }
        }
    }

    /// Gives the socket what it will take, and returns how much that was.
    fn write(&mut self) -> Option<usize> {
        let socket = self.socket.as_ref().filter(|_| !self.is_writing_done)?;
        let written = if self.unwritten.is_empty() { Ok(0) } else { write(socket, &self.unwritten) };
        let length = match written {
            Ok(length) => length,
            Err(Errno::AGAIN | Errno::INTR) => 0,
            // Nobody reads any more, but what they wrote before may still have to be carried.
            Err(_) => {
                (self.is_writing_done, self.unwritten) = (true, Vec::new());
                return None;
            }
        };
        self.unwritten.drain(..length);
        if self.has_peer_ended && self.unwritten.is_empty() {
            self.is_writing_done = true;
            // With no time to linger, closing a socket resets it. A download that broke off must not look complete.
            let _ = match self.has_failed {
                true => sockopt::set_socket_linger(socket, Some(Duration::ZERO)),
                false => shutdown(socket, Shutdown::Write),
            };
        }
        (length > 0).then_some(length)
    }

    fn take(&mut self, frame: Frame) -> io::Result<()> {
        match frame {
            Frame::Data(_) if self.is_writing_done => {}
            Frame::Data(bytes) if self.unwritten.len() + bytes.len() <= WINDOW => self.unwritten.extend(&bytes[..]),
            Frame::Passed(length) if length <= self.in_flight => self.in_flight -= length,
            Frame::End => self.has_peer_ended = true,
            Frame::Close { has_failed } => {
                (self.has_peer_ended, self.is_reading_done, self.has_failed) = (true, true, has_failed);
            }
            _ => return Err(io::Error::other("the peer has broken the rules of a channel")),
        }
        Ok(())
    }
}

fn send(unsent: &mut Vec<u8>, number: u64, frame: Frame) {
    // Encoding fails only for a message of 4 GiB.
    unsent.extend(encode(&(number, frame), 0).unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use cordon_protocol::container::Request;

    use super::*;

    fn end(socket: UnixStream, is_guest: bool) -> Multiplexer {
        Multiplexer::new(socket.try_clone().unwrap().into(), socket.into(), is_guest).unwrap()
    }

    fn open(multiplexer: &mut Multiplexer, port: u16) -> UnixStream {
        let (near, far) = UnixStream::pair().unwrap();
        multiplexer.open(Purpose::Request(Request::Connect(port)), Some(far.into()));
        near
    }

    /// What the shim's end makes of these frames.
    fn hear(frames: impl Iterator<Item = (u64, Frame)>) -> io::Result<usize> {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let (mut shim, mut opened) = (end(ours, false), 0);
        for frame in frames {
            theirs.write_all(&encode(&frame, 0).unwrap()).unwrap();
            for _ in 0..2 {
                opened += shim.turn(&[], Some(Duration::ZERO))?.opened.len();
            }
        }
        Ok(opened)
    }

    fn opening(number: u64) -> (u64, Frame) {
        (number, Frame::Open(Purpose::Request(Request::Connect(1))))
    }

    #[test]
    fn a_channel_that_is_not_read_holds_up_no_other() {
        let (one, other) = UnixStream::pair().unwrap();
        let (mut shim, mut guest) = (end(one, false), end(other, true));
        let [mut stalled, mut flowing] = [1, 2].map(|port| open(&mut shim, port));
        let sent: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
        let copy = sent.clone();
        std::thread::spawn(move || stalled.write_all(&vec![0; 20 << 20]));
        std::thread::spawn(move || flowing.write_all(&copy));
        let (mut unread, mut reader) = (None, None::<std::thread::JoinHandle<Vec<u8>>>);
        while !reader.as_ref().is_some_and(|reader| reader.is_finished()) {
            shim.turn(&[], Some(Duration::ZERO)).unwrap();
            for (number, purpose) in guest.turn(&[], Some(Duration::ZERO)).unwrap().opened {
                let (mut near, far) = UnixStream::pair().unwrap();
                guest.accept(number, Some(far.into()), &[]);
                if matches!(purpose, Purpose::Request(Request::Connect(1))) {
                    unread = Some(near);
                } else {
                    reader = Some(std::thread::spawn(move || {
                        let mut all = Vec::new();
                        near.read_to_end(&mut all).map(|_| all).unwrap()
                    }));
                }
            }
        }
        assert!(unread.is_some() && reader.unwrap().join().unwrap() == sent);
        assert!(guest.channels.values().all(|channel| channel.unwritten.len() <= WINDOW));
    }

    #[test]
    fn a_peer_cannot_send_past_the_window() {
        let data = |count| (0..count).map(|_| (1, Frame::Data(ByteBuf::from(vec![0; CHUNK]))));
        assert_eq!(hear([opening(1)].into_iter().chain(data(WINDOW / CHUNK))).unwrap(), 1);
        assert!(hear([opening(1)].into_iter().chain(data(WINDOW / CHUNK + 1))).is_err());
        assert!(hear([opening(1), (1, Frame::Passed(1))].into_iter()).is_err());
    }

    #[test]
    fn a_peer_opens_only_its_own_numbers_and_only_so_many() {
        assert_eq!(hear([opening(2), opening(3)].into_iter()).unwrap(), 1);
        assert!(hear([opening(3), opening(3)].into_iter()).is_err());
        assert_eq!(hear((0..2 * MAX_CHANNELS as u64).map(|index| opening(2 * index + 1))).unwrap(), MAX_CHANNELS);
    }
}
