//! What a launcher and its host say to each other.

use std::ffi::OsString;
use std::net::SocketAddr;

use cordon_rules::files::{Access, Denial};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::approval::Approval;
use crate::features::Features;
use crate::outcome::{Limit, Termination};
use crate::plan::{FileIdentity, Outline, Plan};

/// A launcher's first message.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub ticket: String,
    /// A shell's text, or a program with its arguments.
    pub command: String,
    pub cwd: String,
    pub pid: u32,
    /// What the launcher was started with, beyond the three standard streams.
    pub descriptors: Vec<InheritedDescriptor>,
}

/// A descriptor that the launcher has, whether or not its caller meant to pass it.
#[derive(Debug, Serialize, Deserialize)]
pub struct InheritedDescriptor {
    pub number: i32,
    /// The device and inode that it leads to.
    pub file: Option<(u64, u64)>,
}

/// From the host.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// With the user and network namespaces to join, if there are any.
    Prepare(Box<Launch>),
    /// For a command in a container, with a socket that leads to its init there.
    Go(Box<Plan>),
    /// In place of either of those.
    Refuse(Error),
    /// SIGTERM to the whole tree.
    Terminate,
    /// SIGTERM to the whole tree, and SIGKILL after `limits.graceMs`.
    Abort,
    /// SIGKILL to the whole tree. In place of `Prepare` or `Go`, it ends the launcher.
    Kill,
    /// This signal to the whole tree. Unlike after `Terminate`, the command's end is reported as it always is.
    Signal(i32),
    /// This signal to the processes that have the command's terminal, apart from the command itself.
    Interrupt(i32),
    /// Answers each of a broker's reports. It means something for `Connection` and the questions.
    Admit(bool),
    /// Answers `Exited` and `Ended`: every earlier report has been dealt with.
    Done,
}

/// What a launcher can start on while the host plans.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub outline: Outline,
    pub features: Features,
    /// What a command must show at an `Endpoint::Authenticated`.
    pub password: String,
    /// Whether the command has network rules or credentials of its own, which sets it apart from others on its loopback.
    pub has_own_network_rules: bool,
    /// Whether other commands use the namespaces that come with this.
    pub shares_network: bool,
    /// Whether to say on standard error which limit ended the command, since no event will.
    pub explains_limits: bool,
    /// Whether the processes that the command leaves behind go on running.
    pub keeps_orphans: bool,
    /// The id of process 1, if the command is to join a process namespace. That comes last among the descriptors,
    /// after the user namespace that owns it.
    pub first_process: Option<u32>,
    /// The numbers of the inherited descriptors that the command must not get.
    pub withheld_descriptors: Vec<i32>,
}

/// From a launcher or its broker. Those that say so come with one descriptor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// With a socket on which the command's traffic will arrive.
    Listener(Endpoint),
    /// With the far end of a connection that the command made.
    Connection(Endpoint),
    /// With no network namespace: the command listens on the socket with this inode.
    Server(u64),
    /// The command has created an entry with one of the plan's reported names.
    Created(FileIdentity),
    /// Asks whether commands of this sandbox own all these listening sockets.
    AreOwnServers(Vec<u64>),
    /// Asks whether an update has made this loopback port the host's.
    IsHostPort(u16),
    /// Asks whether one of these processes is an init of this sandbox whose tree may be signalled by its other commands.
    IsAnyAnInit(Vec<u32>),
    /// Asks for the descriptors with which the broker records changes.
    Recorder,
    /// With a socket on which the broker will report.
    Broker,
    /// The launcher has forked, and the process with this id does its work from now on.
    Supervisor(u32),
    /// Init's id, with a descriptor that becomes readable once init, and so the whole tree, is dead.
    Init(u32),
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
    /// A program was not started.
    Program {
        line: String,
        reason: String,
    },
    /// With a socket on which the call waits for its `Decision`.
    Approval(Approval),
    Warning(String),
    NearLimit {
        limit: Limit,
        current: f64,
        max: f64,
    },
    /// The command could not be started.
    Failed(Error),
    /// The command has ended, and what it left goes on running until `Ended`.
    Exited(Termination),
    /// The whole tree is dead.
    Ended(Termination),
}

/// A way in to the gate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Endpoint {
    Http,
    Socks,
    /// HTTP or SOCKS, on a port that others can reach too.
    Authenticated,
    /// For a program that ignores proxy variables. With no address, the socket's own says where it meant to go.
    Direct(Option<SocketAddr>),
    Dns,
}

impl Hello {
    /// Describes this launch. For `/path/to/sh -c TEXT`, the command is shown as the text alone.
    pub fn new(ticket: &str, argv: &[OsString], pid: u32) -> Self {
        let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy()).collect();
        let command = match &words[..] {
            [shell, flag, text] if flag == "-c" && shell.starts_with('/') && shell.ends_with("sh") => text.to_string(),
            _ => crate::quote::join(words.iter().map(|word| &**word)),
        };
        let cwd = std::env::current_dir().unwrap_or_default().display().to_string();
        Self { ticket: ticket.to_owned(), command, cwd, pid, descriptors: Vec::new() }
    }
}
