//! The process that a wrapped command starts: it asks its host for a plan, has the back end run it, and ends as the
//! command did.

use std::ffi::OsString;
use std::os::fd::OwnedFd;

use nix::sys::signal::{SigSet, Signal};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::backend::{self, control};
use crate::error::Step;
use crate::outcome::{Ending, NOT_STARTED, Status, Usage};
use crate::wire::{Hello, Launch, Link, Order, Report};
use crate::{Error, Result, sys};

/// What a back end is given to run.
pub struct Job {
    pub launch: Launch,
    pub argv: Vec<OsString>,
    /// The sandbox's user and network namespaces, if it keeps any.
    #[cfg_attr(target_os = "macos", expect(dead_code, reason = "macOS has none"))]
    pub namespaces: Vec<OwnedFd>,
    /// What the caller passed beyond the three standard streams.
    pub inherited: Vec<OwnedFd>,
    /// Whether the tree ends with the launcher's parent, which is often a shell that stands between it and the host.
    pub ends_with_parent: bool,
}

/// `cordon launch TICKET PROGRAM ARGUMENTS…`
pub fn launch(ticket: &str, argv: Vec<OsString>) -> Result<Ending> {
    let inherited = sys::take_inherited_descriptors().step("list the inherited descriptors")?;
    let (address, sealed) = ticket.split_once('.').ok_or_else(|| Error::Refused("the ticket is malformed".into()))?;
    run(&Link::new(control::connect(address)?), sealed, argv, inherited, true)
}

pub fn run(
    host: &Link,
    ticket: &str,
    argv: Vec<OsString>,
    inherited: Vec<OwnedFd>,
    ends_with_parent: bool,
) -> Result<Ending> {
    let cwd = std::env::current_dir().unwrap_or_default().display().to_string();
    let hello = Hello { ticket: ticket.to_owned(), command: describe(&argv), cwd, pid: std::process::id() };
    // A host that refuses may hang up before it has read this. Its answer says why.
    let _ = host.send(&hello, &[]);
    let (launch, namespaces) = match host.receive().step("get the plan from the host")? {
        (Order::Go(launch), namespaces) => (*launch, namespaces),
        (Order::Refuse(reason), _) => return Err(Error::Refused(reason)),
        (other, _) => return Err(Error::Refused(format!("the host sent {other:?} in place of a plan"))),
    };
    let explains_limits = launch.explains_limits;
    let ended = backend::run(host, Job { launch, argv, namespaces, inherited, ends_with_parent });
    let ending = match &ended {
        Ok(ending) => *ending,
        Err(error) => {
            let _ = host.send(&Report::Failed(error.to_string()), &[]);
            Ending { status: Status::Exited(NOT_STARTED), limit: None, usage: Usage::default() }
        }
    };
    if let Some(limit) = ending.limit.filter(|_| explains_limits) {
        let _ = rustix::io::write(
            rustix::stdio::stderr(),
            format!("cordon: the command was ended by {limit}\n").as_bytes(),
        );
    }
    // The caller reads the violations as soon as this process ends, so the host must have them by then.
    if host.send(&Report::Ended(ending), &[]).is_ok() {
        while host.receive().is_ok_and(|(order, _): (Order, _)| !matches!(order, Order::Done)) {}
    }
    ended
}

/// A shell's text, or a program with its arguments.
fn describe(argv: &[OsString]) -> String {
    let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy()).collect();
    match &words[..] {
        [shell, flag, text] if flag == "-c" && shell.starts_with('/') && shell.ends_with("sh") => text.to_string(),
        _ => crate::quote::join(words.iter().map(|word| &**word)),
    }
}

/// Ends this process with the command's status, or by the signal that ended it.
pub fn exit_as(status: Status) -> ! {
    let signal = match status {
        Status::Exited(code) => sys::exit_now(code),
        Status::Signalled(signal) => signal,
    };
    // Each of these may fail, and then the shell's convention below serves.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    sys::restore_default_action(signal);
    let _ = Signal::try_from(signal).and_then(|signal| SigSet::from(signal).thread_unblock());
    let _ = sys::kill(rustix::process::getpid().as_raw_pid(), signal);
    sys::exit_now(u8::try_from(128 + signal).unwrap_or(u8::MAX))
}

/// Holds back the signals that a launcher passes on to its command.
pub struct Signals {
    pub held: SigSet,
    /// The mask that the command is to start with.
    pub original: SigSet,
}

impl Signals {
    /// On a terminal, Ctrl-Z must stop the launcher too, or the caller's shell would never hear of it.
    pub fn hold(on_terminal: bool) -> Result<Self> {
        let mut held = SigSet::all();
        if on_terminal {
            [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU].into_iter().for_each(|signal| held.remove(signal));
        }
        // Were it ignored, as a caller may have left it, the kernel would throw exit statuses away.
        sys::restore_default_action(libc::SIGCHLD);
        let original = held.thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_BLOCK).step("block signals")?;
        Ok(Self { held, original })
    }
}
