//! What the shim and the guest tell each other, and what a client and its init do.

use std::ffi::OsString;
use std::io;
use std::os::fd::RawFd;
use std::path::PathBuf;

use cordon_protocol::container::{Connection, Request, Started};
use cordon_protocol::environment::Environment;
use cordon_protocol::link::Link;
use cordon_rules::values::Limits;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::init_messages::{FromInit, ToInit};

/// The most that is read from a stream at once.
pub const CHUNK: usize = 64 << 10;

/// What a new channel is for. The shim opens the first kind, and the guest the others.
#[derive(Debug, Serialize, Deserialize)]
pub enum Purpose {
    Request(Request),
    /// The guest's first word. The channel carries nothing.
    Started(Started),
    Connection(Connection),
}

/// A client's first message. It has only what init needs of the plan.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub argv: Vec<OsString>,
    pub environment: Environment,
    /// Those of the launcher's variables that the command is to get.
    pub inherited: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub umask: u32,
    pub limits: Limits,
    pub writable: Vec<PathBuf>,
    pub denied_calls: Vec<String>,
    pub keeps_orphans: bool,
    /// Later messages name a stream by its place here. A terminal comes first.
    pub streams: Vec<Stream>,
}

/// One thing that the caller has given the command to read or to write.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stream {
    /// The descriptors at which the command finds it.
    pub numbers: Vec<RawFd>,
    pub kind: StreamKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StreamKind {
    Input,
    Output,
    Socket,
    Terminal { echoes: bool, size: WindowSize },
}

/// Columns and rows.
pub type WindowSize = (u16, u16);

/// From a client, after [`Start`].
#[derive(Debug, Serialize, Deserialize)]
pub enum FromClient {
    Order(ToInit),
    /// No more is sent for this stream until `InputTaken`, so that a full stream never holds an order up.
    Input(usize, ByteBuf),
    InputEnded(usize),
    /// The caller no longer reads this stream.
    OutputClosed(usize),
    Resize(WindowSize),
}

/// From an init in a container, in the order in which the command did things.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToClient {
    Init(FromInit),
    Output(usize, ByteBuf),
    OutputEnded(usize),
    /// False if the command no longer reads this stream.
    InputTaken(usize, bool),
}

/// A link on which one thread receives and several send.
pub struct SharedLink {
    link: Link,
    sending: Mutex<()>,
}

impl SharedLink {
    pub fn new(link: Link) -> Self {
        Self { link, sending: Mutex::default() }
    }

    /// An error is ignored: if the peer has gone, the thread that receives finds that out.
    pub fn send(&self, message: &impl Serialize) {
        let _turn = self.sending.lock();
        let _ = self.link.send(message, &[]);
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.link.receive().map(|(message, _)| message)
    }
}

impl StreamKind {
    pub fn has_input(self) -> bool {
        self != Self::Output
    }

    pub fn has_output(self) -> bool {
        self != Self::Input
    }
}
