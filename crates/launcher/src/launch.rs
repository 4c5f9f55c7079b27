//! The life of a launcher, from its first message to its host until it ends as the command did.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};

use cordon_platform::control;
use cordon_platform::log::say;
use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use cordon_protocol::messages::{Hello, InheritedDescriptor, Order, Report};
use cordon_protocol::outcome::{NOT_STARTED, Status, Termination};
use cordon_protocol::{Error, Result};
use cordon_sys as sys;
use rustix::process::{Pid, getpid};

use crate::backend::{Backend, Job, System, refusal};
use crate::caller::{Caller, relay};
use crate::process::{fork, reap, watch_parent};
use crate::signals::Signals;
use crate::streams::Streams;
use crate::supervise::{Supervised, Supervisor};
use crate::terminal::Terminal;

/// What the launcher's parent process is.
#[derive(Clone, Copy, PartialEq)]
pub enum Parent {
    /// The host, or a shell that the host started. The tree ends with it.
    Host,
    /// Whoever ran the command line. The command may outlive it, as under `nohup`.
    User,
    /// `dist/cli.js`, which the user ran in place of the command line. The tree ends with it.
    Wrapper,
}

/// Runs `cordon launch TICKET PROGRAM ARGUMENTS…`. The ticket has the address of the host's control socket, and a
/// sealed part that only the host can read.
pub fn launch<S: System>(ticket: &str, argv: Vec<OsString>) -> Result<Status> {
    let inherited = sys::take_inherited_descriptors().step("list the inherited descriptors")?;
    let (address, sealed) = ticket.split_once('.').ok_or_else(|| Error::Refused("the ticket is malformed".into()))?;
    let host = Link::new(control::connect(address)?);
    let describe = |descriptor: &OwnedFd| {
        let number = descriptor.as_raw_fd();
        InheritedDescriptor { number, file: sys::inheritable_file(number) }
    };
    let descriptors = inherited.iter().map(describe).collect();
    // A host that refuses may hang up before it has read this. Its answer says why.
    let _ = host.send(&Hello { descriptors, ..Hello::new(sealed, &argv, std::process::id()) }, &[]);
    run::<S>(host, argv, inherited, Parent::Host).or_else(|error| {
        // Only the command line has a separate exit status for bad settings. Here every failure gives the same one.
        say(error);
        Ok(Status::Exited(NOT_STARTED))
    })
}

/// Runs the command that `host` has been told of, and returns the status to exit with.
pub fn run<S: System>(
    mut host: Link,
    argv: Vec<OsString>,
    mut inherited: Vec<OwnedFd>,
    parent: Parent,
) -> Result<Status> {
    let (launch, namespaces) = match host.receive().step("hear from the host")? {
        (Order::Prepare(launch), namespaces) => (*launch, namespaces),
        (other, _) => return Err(refusal(other)),
    };
    inherited.retain(|descriptor| !launch.withheld_descriptors.contains(&descriptor.as_raw_fd()));
    let terminal = Terminal::find(parent == Parent::Wrapper);
    let (explains_limits, keeps_orphans) = (launch.explains_limits, launch.keeps_orphans);
    let job = Job { launch, argv, namespaces, inherited, shares_group: terminal.is_some(), launcher: getpid() };
    let direct = || Ok(Caller::Direct(if parent == Parent::User { None } else { watch_parent()? }));

    let caller = if keeps_orphans {
        S::hide_arguments();
        let (to_supervisor, to_relay) = Link::pair().step("make a socket pair")?;
        let signals = Signals::block(job.shares_group)?;
        if let Some(supervisor) = fork().step("start the supervisor")? {
            drop((host, to_relay, job.namespaces));
            Streams { extra: job.inherited }.release(false);
            return relay(supervisor, &to_supervisor, &signals, direct()?);
        }
        signals.undo_in_child()?;
        let _ = host.send(&Report::Supervisor(std::process::id()), &[]);
        Ok(Caller::Relayed(to_relay))
    } else {
        direct()
    };

    let (outcome, exiting) = match caller {
        #[cfg(target_os = "linux")]
        Ok(caller) if job.launch.outline.linux.in_container => {
            supervise::<crate::linux::Container>(&mut host, job, caller, terminal)
        }
        Ok(caller) => supervise::<S>(&mut host, job, caller, terminal),
        Err(error) => (Err(error), None),
    };
    if let Ok(Termination { limit: Some(limit), .. }) = &outcome
        && explains_limits
    {
        say(format_args!("the command was ended by {limit}"));
    }
    report_end(&host, &outcome);
    exiting.map(reap);
    outcome.map(|termination| termination.status)
}

/// Starts the command, and returns how its tree ended. With that comes init's id, if init has yet to be reaped.
fn supervise<B: Backend>(
    host: &mut Link,
    job: Job,
    caller: Caller,
    terminal: Option<Terminal>,
) -> (Result<Termination>, Option<Pid>) {
    match B::start(host, job) {
        Ok((backend, init)) => {
            let pid = init.pid;
            let Supervised { outcome, is_init_exiting } = Supervisor::new(host, backend, init, caller, terminal).run();
            (outcome, is_init_exiting.then_some(pid))
        }
        Err(error) => (Err(error), None),
    }
}

/// Waits for the host's answer, because the caller reads the violations as soon as this process has ended.
fn report_end(host: &Link, outcome: &Result<Termination>) {
    if let Err(error) = outcome {
        let _ = host.send(&Report::Failed(error.clone()), &[]);
    }
    let termination = *outcome.as_ref().unwrap_or(&Termination::of(Status::Exited(NOT_STARTED)));
    if host.send(&Report::Ended(termination), &[]).is_ok() {
        while host.receive().is_ok_and(|(order, _): (Order, _)| !matches!(order, Order::Done)) {}
    }
}
