//! What the launcher asks of an operating system: find out what it offers, and confine a command with it.

use std::ffi::OsString;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Instant;

use cordon_protocol::error::Step;
use cordon_protocol::features::Features;
use cordon_protocol::link::Link;
use cordon_protocol::messages::{Launch, Order};
use cordon_protocol::plan::Plan;
use cordon_protocol::{Error, Result};
use cordon_rules::values::Limits;
use cordon_sys as sys;
use rustix::process::{Pid, getpid};

use crate::signals::Signals;

/// An operating system's own back end, with what else it does for a host.
pub trait System: Backend {
    /// Finds out what the system offers, by trying each mechanism. It also returns the namespaces that it made, which a
    /// command can use. The calling process must have one thread.
    fn probe() -> Result<(Features, Vec<OwnedFd>)>;

    /// Runs the helper that `flag` names, if this back end has one.
    fn run_helper(_flag: &str, _host: &Link) -> Option<Result<()>> {
        None
    }

    /// Removes the command's text from what `ps` shows for Cordon's own processes, so that `pgrep -f` in another
    /// command does not take them for the command.
    fn hide_arguments() {}
}

/// One way to confine a command. A value is what the launcher must keep up while that command's tree lives.
pub trait Backend: Sized {
    /// Gets the plan from the host, sets the sandbox up and forks init, which starts the command.
    fn start(host: &mut Link, job: Job) -> Result<(Self, Init)>;

    /// The descriptors on which [`Self::maintain`] waits, and when it is due in any case.
    fn waits_for(&self) -> ([Option<BorrowedFd<'_>>; 2], Option<Instant>) {
        ([None, None], None)
    }

    /// Called at each turn of the supervise loop, with which of those descriptors can be read. An error ends the tree.
    fn maintain(&mut self, _host: &Link, _ready: [bool; 2]) -> Result<()> {
        Ok(())
    }

    /// Kills what is left of the tree, after init has gone without doing so.
    fn end_tree(&mut self);

    /// Called once the tree is dead. Unless `host_cleans_up`, the back end removes what it put on the disk itself.
    fn finish(self, _host: &Link, _host_cleans_up: bool) {}
}

/// What a back end is given to run.
pub struct Job {
    pub launch: Launch,
    pub argv: Vec<OsString>,
    /// The namespaces that came with `launch`.
    pub namespaces: Vec<OwnedFd>,
    /// What the caller passed beyond the three standard streams.
    pub inherited: Vec<OwnedFd>,
    /// Whether the command stays in the launcher's process group, because it is given the launcher's terminal.
    pub shares_group: bool,
    /// The process that the caller started, by which the host knows the command.
    pub launcher: Pid,
}

/// The launcher's child, which is the parent of the command.
pub struct Init {
    pub pid: Pid,
    pub link: Link,
    /// The launcher's signals, which have been blocked since just before init was forked.
    pub signals: Signals,
    pub limits: Limits,
}

/// Waits for the host to finish planning. Returns the plan, and the descriptors that came with it.
pub fn receive_plan(host: &Link) -> Result<(Plan, Vec<OwnedFd>)> {
    match host.receive().step("get the plan from the host")? {
        (Order::Go(plan), descriptors) => Ok((*plan, descriptors)),
        (other, _) => Err(refusal(other)),
    }
}

/// Obeys an order that came in place of the next part of the launch.
pub fn refusal(order: Order) -> Error {
    match order {
        Order::Refuse(error) => error,
        Order::Kill => {
            // The caller sees the same end as if the command had started.
            let _ = sys::kill(getpid().as_raw_pid(), libc::SIGKILL);
            Error::Closed
        }
        _ => Error::Refused("the host spoke out of turn".into()),
    }
}
