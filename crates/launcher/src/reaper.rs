//! Init's loop while the command runs. It reaps, delivers signals, holds the limits, and ends the tree.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use cordon_protocol::outcome::{Limit, Status, Termination, Usage};
use cordon_protocol::{Error, Result};
use cordon_sys as sys;
use nix::sys::signal::Signal;
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions};

use crate::events::{SignalReader, earliest, is_due, wait_for};
use crate::init_messages::{FromInit, Recipients, ToInit};
use crate::limits::{Reading, Schedule};
use crate::output::Output;
use crate::process::status_of;

/// How often orphans are looked for where init is not told of their end: after SIGTERM, and otherwise.
const POLL_WHILE_TERMINATING: Duration = Duration::from_millis(20);
const POLL_WHILE_LASTING: Duration = Duration::from_millis(500);

/// How init finds and measures a command's processes on one operating system.
pub trait ProcessTree {
    /// Further options for `wait`.
    const WAIT_OPTIONS: WaitOptions = WaitOptions::empty();

    /// Whether orphans become init's children. If so, the tree is empty when init has no child.
    fn adopts_orphans(&self) -> bool;
    /// The ids of the processes that have not ended.
    fn living(&mut self) -> Vec<i32>;
    /// Those of them that are in the foreground of the terminal of `command`.
    fn foreground(&mut self, command: Pid) -> Vec<i32>;
    /// Sends a signal to every process.
    fn signal(&mut self, signal: i32);
    /// Kills every process, and waits until all are gone.
    fn end(&mut self);
    /// Lets a stopped child go on if it had asked init to trace it, and says whether it had.
    fn detach_if_traced(&self, _child: Pid) -> bool {
        false
    }
    /// Whether a child is known not to be stopped, although `wait` has not said so.
    fn has_resumed(&self, _child: Pid) -> bool {
        false
    }
    /// Measures the tree against its limits.
    fn measure(&mut self) -> Reading;
    /// What to report as the tree's usage, apart from the wall-clock time.
    fn usage(&self) -> Usage;
    /// The limit for which the kernel itself has ended the tree.
    fn limit_hit_in_kernel(&self) -> Option<Limit> {
        None
    }
}

/// A command that has been started.
pub struct Running<T> {
    pub command: Pid,
    /// The id by which `kill` reaches the command's process group.
    pub group: i32,
    pub tree: T,
    pub schedule: Schedule,
    pub output: Option<Output>,
    /// Whether what the command leaves behind goes on running.
    pub keeps_orphans: bool,
    /// Why its program could not be run.
    pub failure: Option<Error>,
}

/// How far the tree has got towards its end.
#[derive(Default)]
struct Progress {
    /// Set once the command's own process has ended.
    status: Option<Status>,
    /// The signal that has stopped it, until it is resumed.
    stopped_by: Option<i32>,
    /// The first limit that was passed.
    limit: Option<Limit>,
    /// Whether the tree has had SIGTERM. Every process then has until the SIGKILL, even if the command ends first.
    is_terminating: bool,
    kill_at: Option<Instant>,
    /// Whether the launcher asked for SIGKILL, and so will not wait for output.
    is_killed: bool,
    /// Whether the command's end has been reported while its orphans go on.
    has_reported_exit: bool,
}

impl<T: ProcessTree> Running<T> {
    /// Returns once the whole tree is dead. All signals must be blocked.
    pub fn follow(mut self, launcher: &Link) -> Result<Termination> {
        tell(launcher, self.failure.take().map_or(FromInit::Started, FromInit::CannotRun));
        let mut progress = Progress::default();
        let is_empty = self.wait_until_over(launcher, &mut progress)?;
        let orphans = if is_empty { 0 } else { self.count_orphans() };
        if !is_empty {
            self.tree.end();
        }
        let mut limit = progress.limit.or(self.tree.limit_hit_in_kernel());
        if let Some(output) = &self.output {
            limit = limit.or(output.drain(launcher.as_fd(), progress.is_killed, self.schedule.deadline()));
        }
        let status = match (progress.status, limit) {
            (Some(status), None) => status,
            // A command that handles SIGTERM and exits with 0 has still timed out.
            (Some(_), Some(Limit::Time)) if progress.is_terminating => Status::Signalled(libc::SIGTERM),
            _ => Status::Signalled(libc::SIGKILL),
        };
        Ok(Termination { status, limit, usage: self.usage(), orphans })
    }

    /// Returns true once the tree is empty, or false once what is left of it is to be killed.
    fn wait_until_over(&mut self, launcher: &Link, progress: &mut Progress) -> Result<bool> {
        let children = SignalReader::new(&Signal::SIGCHLD.into()).step("receive signals")?;
        loop {
            let has_children = self.reap(launcher, progress);
            let mut next_poll = None;
            if let Some(status) = progress.status {
                if !has_children && (self.tree.adopts_orphans() || self.tree.living().is_empty()) {
                    return Ok(true);
                } else if !progress.is_terminating && !self.keeps_orphans {
                    return Ok(false);
                } else if !progress.is_terminating && !progress.has_reported_exit {
                    progress.has_reported_exit = self.report_exit(launcher, status);
                }
                let interval = if progress.is_terminating { POLL_WHILE_TERMINATING } else { POLL_WHILE_LASTING };
                next_poll = (!self.tree.adopts_orphans()).then(|| Instant::now() + interval);
            }
            let is_flushing = progress.status.is_some() && !progress.is_terminating && !progress.has_reported_exit;
            let flushed = self.output.as_ref().filter(|_| is_flushing).map(Output::finished);
            let deadline = earliest([self.schedule.next, progress.kill_at, next_poll]);
            let [has_order, ..] = wait_for([Some(launcher.as_fd()), Some(children.as_fd()), flushed], deadline)
                .step("wait for the command")?;
            children.take();
            if has_order {
                self.obey(launcher, launcher.receive().map_or(ToInit::Kill, |(order, _)| order), progress);
            }
            self.hold_limits(launcher, progress);
            if is_due(progress.kill_at) {
                return Ok(false);
            }
        }
    }

    /// Collects the children that have ended, stopped or been resumed. False when none is left.
    fn reap(&self, launcher: &Link, progress: &mut Progress) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED | T::WAIT_OPTIONS)
            {
                Ok(Some((child, waited))) if waited.stopped() && self.tree.detach_if_traced(child) => {}
                // An orphan may later get the id that the command had.
                Ok(Some((child, waited))) if child == self.command && progress.status.is_none() => {
                    progress.status = status_of(waited);
                    progress.stopped_by = waited.stopping_signal().inspect(|_| tell(launcher, FromInit::Stopped));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Lets the caller go on while the orphans run. False while the command's last output is still being passed on.
    fn report_exit(&mut self, launcher: &Link, status: Status) -> bool {
        if !self.output.as_mut().is_none_or(Output::flush_and_discard_the_rest) {
            return false;
        }
        self.schedule.lift_timeout();
        let orphans = self.count_orphans();
        tell(launcher, FromInit::Exited(Termination { status, limit: None, usage: self.usage(), orphans }));
        true
    }

    fn obey(&mut self, launcher: &Link, order: ToInit, progress: &mut Progress) {
        match order {
            ToInit::Signal(signal, Recipients::Tree) => self.tree.signal(signal),
            ToInit::Signal(..) if progress.status.is_some() => {}
            ToInit::Signal(signal, Recipients::Foreground) => {
                let job = self.tree.foreground(self.command);
                job.into_iter()
                    .filter(|pid| *pid != self.command.as_raw_pid())
                    .for_each(|pid| _ = sys::kill(pid, signal));
            }
            ToInit::Signal(signal, Recipients::Group) if sys::kill(self.group, signal).is_ok() => {}
            ToInit::Signal(signal, _) => _ = sys::kill(self.command.as_raw_pid(), signal),
            ToInit::ConfirmStop => {
                self.reap(launcher, progress);
                // While a process is exiting, `wait` reports neither that nor that it was resumed.
                let stopped_by = progress.stopped_by.filter(|_| !self.tree.has_resumed(self.command));
                stopped_by.inspect(|&signal| tell(launcher, FromInit::StillStopped(signal)));
            }
            ToInit::Terminate => self.terminate(progress),
            ToInit::Abort if !self.schedule.grace().is_zero() => self.terminate_then_kill(progress),
            ToInit::Abort | ToInit::Kill | ToInit::Start => {
                (progress.is_killed, progress.kill_at) = (true, Some(Instant::now()));
            }
        }
    }

    fn hold_limits(&mut self, launcher: &Link, progress: &mut Progress) {
        let output_bytes = self.output.as_ref().map_or(0, Output::offered);
        let warn = |report| tell(launcher, FromInit::Report(report));
        let Some(limit) = self.schedule.check(|| self.tree.measure(), output_bytes, warn) else { return };
        progress.limit.get_or_insert(limit);
        if limit == Limit::Time && !self.schedule.grace().is_zero() {
            self.schedule.lift_timeout();
            self.terminate_then_kill(progress);
        } else {
            progress.kill_at = Some(Instant::now());
        }
    }

    fn terminate(&mut self, progress: &mut Progress) {
        if !std::mem::replace(&mut progress.is_terminating, true) {
            self.tree.signal(libc::SIGTERM);
            // A stopped process would not act on it.
            self.tree.signal(libc::SIGCONT);
        }
    }

    fn terminate_then_kill(&mut self, progress: &mut Progress) {
        self.terminate(progress);
        progress.kill_at = earliest([progress.kill_at, Instant::now().checked_add(self.schedule.grace())]);
    }

    fn count_orphans(&mut self) -> u32 {
        self.tree.living().into_iter().filter(|pid| *pid != self.command.as_raw_pid()).count() as u32
    }

    fn usage(&self) -> Usage {
        Usage { wall_ms: self.schedule.elapsed_ms(), ..self.tree.usage() }
    }
}

/// An error is ignored: if the launcher has gone, the next turn of the loop finds its link closed.
fn tell(launcher: &Link, message: FromInit) {
    let _ = launcher.send(&message, &[]);
}
