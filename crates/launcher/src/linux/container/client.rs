//! The launcher's half of the container level. Its child, the client, does nothing that could need confining: it passes
//! orders, signals and streams between the launcher and the command's init inside.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_platform::links;
use cordon_protocol::environment::Environment;
use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use cordon_protocol::messages::Report;
use cordon_protocol::plan::Plan;
use cordon_protocol::{Error, Result};
use cordon_sys as sys;
use nix::sys::signal::{SigSet, Signal};
use rustix::fs::Mode;
use rustix::process;

use super::client_streams::{ClientStreams, ClientTerminal, Ends};
use super::messages::{FromClient, SharedLink, Start, ToClient};
use crate::backend::{Backend, Init, Job, receive_plan};
use crate::events::{SignalReader, is_due, wait_for, watch_exit};
use crate::init_messages::{FromInit, Recipients, ToInit};
use crate::process::{fork, reap};
use crate::signals::Signals;
use crate::streams::Streams;

/// How long the client waits for the end after a kill. The report may be stuck behind output that nobody reads.
const KILL_TIMEOUT: Duration = Duration::from_millis(1500);
/// These say where things are on the host.
const HOST_ONLY_VARIABLES: [&str; 3] = ["PATH", "SHELL", "HOME"];

/// The container back end. It holds nothing, since the shim keeps the confinement up.
pub struct Client;

impl Backend for Client {
    fn start(host: &mut Link, job: Job) -> Result<(Self, Init)> {
        let (plan, mut sockets) = receive_plan(host)?;
        let init = sockets.pop().ok_or_else(|| Error::Refused("the host sent no way into the container".into()))?;
        let (signals, limits) = (Signals::block(job.shares_group)?, plan.limits);
        let (link, to_launcher) = Link::pair().step("make a socket pair")?;
        let Some(pid) = fork().step("start the client")? else {
            drop(link);
            // Its copy of the host's link would keep the host from noticing a kill.
            *host = to_launcher;
            if let Err(error) = run(host, Link::new(init.into()), plan, job) {
                let _ = host.send(&FromInit::Ended(Err(error)), &[]);
            }
            sys::exit_now(0)
        };
        Streams { extra: job.inherited }.release(false);
        let report = Report::Init(pid.as_raw_pid().cast_unsigned());
        if let Err(error) = watch_exit(pid).and_then(|exit| host.send(&report, &[exit.as_fd()])) {
            drop(link);
            reap(pid);
            return Err(error).step("tell the host of the client");
        }
        let _ = link.send(&ToInit::Start, &[]);
        Ok((Self, Init { pid, link, signals, limits }))
    }

    /// Init ends the tree when its client's socket closes.
    fn end_tree(&mut self) {}
}

/// The client's main function.
fn run(launcher: &Link, init: Link, plan: Plan, job: Job) -> Result<()> {
    if !matches!(launcher.receive(), Ok((ToInit::Start, _))) {
        return Err(Error::Closed);
    }
    if !job.shares_group {
        // A terminal that belongs to no session is taken, so that it tells of a new size.
        process::setsid().step("start a session")?;
        let _ = process::ioctl_tiocsctty(rustix::stdio::stdin());
    }
    let heard = SigSet::from_iter([Signal::SIGWINCH, Signal::SIGCONT, Signal::SIGINT, Signal::SIGQUIT]);
    let signals = SignalReader::new(&heard).step("receive signals")?;
    let (streams, described) = ClientStreams::take(job.inherited).step("take the command's streams")?;
    let init = Arc::new(SharedLink::new(init));
    init.send(&Start {
        argv: job.argv,
        inherited: passing_variables(&plan.environment),
        cwd: match &plan.cwd {
            Some(cwd) => links::resolve(cwd.as_ref()).real,
            None => std::env::current_dir().step("find the working directory")?,
        },
        umask: process::umask(Mode::empty()).as_raw_mode(),
        limits: plan.limits,
        writable: plan.files.writable_bases(),
        environment: plan.environment,
        denied_calls: plan.linux.denied_calls,
        keeps_orphans: job.launch.keeps_orphans,
        streams: described,
    });
    let (ends, terminal) = streams.carry_input(&init).step("carry the command's input")?;
    std::thread::scope(|scope| {
        let hearing = std::thread::Builder::new()
            .spawn_scoped(scope, || hear_init(&init, launcher, ends, &terminal, job.launch.keeps_orphans));
        hearing.step("carry the command's output")?;
        pass_orders_on(launcher, &init, &signals, &terminal)
    })
}

/// A variable that the policy withholds or masks must not enter the container at all, not even init's memory.
fn passing_variables(environment: &Environment) -> Vec<(OsString, OsString)> {
    let passes = |name: &str| {
        environment.passes(name) && !environment.changes.contains_key(name) && !HOST_ONLY_VARIABLES.contains(&name)
    };
    std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(passes)).collect()
}

fn pass_orders_on(launcher: &Link, init: &SharedLink, signals: &SignalReader, terminal: &ClientTerminal) -> ! {
    let mut give_up_at = None;
    while !is_due(give_up_at) {
        let sources = [give_up_at.is_none().then(|| launcher.as_fd()), Some(signals.as_fd())];
        let Ok([has_order, _]) = wait_for(sources, give_up_at) else { break };
        while let Some((signal, from_terminal)) = signals.take() {
            match signal {
                libc::SIGWINCH => terminal.pass_size_on(init),
                // These went to the launcher's whole group, which the command would be in if it ran outside.
                _ if signal == libc::SIGCONT || from_terminal == Some(true) => {
                    terminal.make_raw();
                    init.send(&FromClient::Order(ToInit::Signal(signal, Recipients::Group)));
                }
                _ => {}
            }
        }
        if has_order {
            let order = launcher.receive().map_or(ToInit::Kill, |(order, _)| order);
            give_up_at = (order == ToInit::Kill).then(|| Instant::now() + KILL_TIMEOUT);
            init.send(&FromClient::Order(order));
        }
    }
    terminal.restore();
    sys::exit_now(0)
}

fn hear_init(init: &SharedLink, launcher: &Link, mut ends: Ends, terminal: &ClientTerminal, keeps_orphans: bool) -> ! {
    while let Ok(message) = init.receive() {
        match message {
            ToClient::Output(index, bytes) if !ends.write(index, &bytes) => init.send(&FromClient::OutputClosed(index)),
            ToClient::Output(..) => {}
            ToClient::OutputEnded(index) => ends.end_output(index),
            ToClient::InputTaken(index, is_open) => ends.ask_for_input(index, is_open),
            ToClient::Init(message) if is_harmless(&message, keeps_orphans) => {
                if matches!(message, FromInit::Exited(_) | FromInit::Ended(_)) {
                    terminal.release();
                } else if matches!(message, FromInit::StillStopped(_)) {
                    terminal.restore();
                }
                let _ = launcher.send(&message, &[]);
                if matches!(message, FromInit::Ended(_)) {
                    break;
                }
            }
            ToClient::Init(_) => break,
        }
    }
    terminal.release();
    sys::exit_now(0)
}

/// The launcher and the host act on what init says, and this init is on the far side of the boundary.
fn is_harmless(message: &FromInit, keeps_orphans: bool) -> bool {
    match message {
        // Other reports name processes and paths of the host's.
        FromInit::Report(report) => matches!(report, Report::NearLimit { .. }),
        // The launcher sends this signal to its own job.
        FromInit::StillStopped(signal) => [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(signal),
        // This lifts the timeout.
        FromInit::Exited(_) => keeps_orphans,
        FromInit::Started | FromInit::CannotRun(_) | FromInit::Stopped | FromInit::Ended(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_cannot_have_the_host_signal_a_process() {
        let is_harmless = |message: &FromInit| is_harmless(message, false);
        assert!(is_harmless(&FromInit::StillStopped(libc::SIGTSTP)) && is_harmless(&FromInit::Started));
        assert!(!is_harmless(&FromInit::StillStopped(libc::SIGKILL)));
        assert!(!is_harmless(&FromInit::Report(Report::Supervisor(1))));
        assert!(!is_harmless(&FromInit::Report(Report::Init(1))));
    }
}
