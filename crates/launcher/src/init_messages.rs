//! What the launcher and init say to each other.

use cordon_protocol::Error;
use cordon_protocol::messages::Report;
use cordon_protocol::outcome::Termination;
use serde::{Deserialize, Serialize};

/// Init's exit status when it cannot search for its processes, and so leaves it to the launcher to end them.
pub const OUT_OF_DESCRIPTORS: u8 = 2;

/// From the launcher. If the link closes, init acts as on `Kill`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToInit {
    /// The first message, sent once the host has all that it needs to follow the command.
    Start,
    Signal(i32, Recipients),
    /// Answer with `StillStopped` if the command is stopped now.
    ConfirmStop,
    /// Send SIGTERM to the whole tree, and wait until it is empty.
    Terminate,
    /// The same, with SIGKILL after `limits.graceMs`.
    Abort,
    Kill,
}

/// Which of the tree's processes a signal is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recipients {
    Command,
    /// The command's process group.
    Group,
    /// The processes in the foreground of the command's terminal, apart from the command itself.
    Foreground,
    Tree,
}

/// From init.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromInit {
    /// The command's program has been loaded, and init now answers promptly.
    Started,
    /// The command's process is confined, but its program could not be run. `Ended` follows.
    CannotRun(Error),
    /// To be passed on to the host.
    Report(Report),
    /// The command has been stopped. It may have been resumed by the time that this is read.
    Stopped,
    /// Answers `ConfirmStop`, with the signal that stopped the command.
    StillStopped(i32),
    /// The command has ended, and what it left goes on running.
    Exited(Termination),
    /// The last message: the whole tree is dead. An error means that the sandbox could not be set up.
    Ended(Result<Termination, Error>),
}
