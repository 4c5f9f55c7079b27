//! The launcher's loop while the tree lives. It passes orders and signals to init and reports to the host, lets the
//! back end keep the confinement up, and has the tree ended when the host or the caller goes.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use cordon_platform::log::say;
use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use cordon_protocol::messages::{Order, Report};
use cordon_protocol::outcome::{Limit, Status, Termination};
use cordon_protocol::{Error, Result};
use cordon_sys as sys;

use crate::backend::{Backend, Init};
use crate::caller::Caller;
use crate::events::{earliest, is_due, wait_for};
use crate::init_messages::{FromInit, OUT_OF_DESCRIPTORS, Recipients, ToInit};
use crate::limits::Schedule;
use crate::process::reap;
use crate::terminal::Terminal;

/// How long init gets to end the tree when that is due, before it is killed itself.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
/// The same while the program is being loaded. Init reads no order then, and a file system may stall for ever.
const KILL_TIMEOUT_BEFORE_START: Duration = Duration::from_millis(200);

/// The launcher's state while the tree lives.
pub struct Supervisor<'a, B> {
    host: &'a Link,
    backend: B,
    init: Init,
    caller: Caller,
    terminal: Option<Terminal>,
    /// Init enforces the limits. This copy lets the launcher enforce the timeout if init hangs.
    schedule: Schedule,
    has_started: bool,
    is_host_gone: bool,
    /// Whether init has been asked if the command is stopped, and this process has had no SIGCONT since.
    is_confirming_stop: bool,
    /// When an order made the end of the tree due.
    kill_due: Option<Instant>,
}

/// How the supervision ended. The tree is dead in any case.
pub struct Supervised {
    pub outcome: Result<Termination>,
    /// Whether init is still on its way out. Reaping it can wait until the host has been told.
    pub is_init_exiting: bool,
}

impl<'a, B: Backend> Supervisor<'a, B> {
    pub fn new(host: &'a Link, backend: B, init: Init, caller: Caller, terminal: Option<Terminal>) -> Self {
        let schedule = Schedule::new(init.limits, false);
        Self {
            host,
            backend,
            init,
            caller,
            terminal,
            schedule,
            has_started: false,
            is_host_gone: false,
            is_confirming_stop: false,
            kill_due: None,
        }
    }

    /// Returns once the whole tree is dead.
    pub fn run(mut self) -> Supervised {
        let heard = self.follow();
        let is_init_exiting = matches!(heard, Ok(Some(_)));
        // Init ends the tree when this closes, if it has not already.
        drop(self.init.link);
        let init_status = if is_init_exiting { Some(Status::Exited(0)) } else { reap(self.init.pid) };
        if init_status != Some(Status::Exited(0)) {
            self.backend.end_tree();
        }
        // A host that orders a kill may be short of descriptors, and so may have lost what it needs to clean up.
        self.backend.finish(self.host, is_init_exiting && self.kill_due.is_none());
        self.terminal.inspect(|terminal| terminal.reclaim());
        let outcome = match init_status {
            Some(Status::Exited(OUT_OF_DESCRIPTORS)) => Err(Error::Refused(
                "the sandbox ran out of descriptors (see ulimit -Hn) or of memory, so the command was ended".into(),
            )),
            Some(Status::Exited(1..)) => {
                Err(Error::Refused("the sandbox's broker failed, so the command was ended".into()))
            }
            _ => heard.map(|termination| termination.unwrap_or_else(|| killed(&self.schedule))),
        };
        Supervised { outcome, is_init_exiting }
    }

    /// `None` if init went without a last message.
    fn follow(&mut self) -> Result<Option<Termination>> {
        loop {
            let ([first, second], upkeep_due) = self.backend.waits_for();
            let sources = [
                Some(self.init.link.as_fd()),
                (!self.is_host_gone).then(|| self.host.as_fd()),
                Some(self.init.signals.as_fd()),
                self.caller.source(),
                first,
                second,
            ];
            let [init, host, _, caller, first, second] =
                wait_for(sources, earliest([upkeep_due, self.kill_deadline()])).step("wait for the command")?;
            self.pass_signals_on();
            if caller {
                let order = self.caller.receive();
                self.tell(order);
            }
            if host {
                self.hear_host();
            }
            match init.then(|| self.init.link.receive()) {
                Some(Ok((FromInit::Ended(outcome), _))) => return outcome.map(Some),
                Some(Ok((message, _))) => self.hear_init(message),
                Some(Err(_)) => return Ok(None),
                None if is_due(self.kill_deadline()) => {
                    // The link will not close while a stalled child of init's has a copy, so it is not waited for.
                    let _ = sys::kill(self.init.pid.as_raw_pid(), libc::SIGKILL);
                    return Ok(None);
                }
                None => {}
            }
            self.backend.maintain(self.host, [first, second])?;
        }
    }

    fn kill_deadline(&self) -> Option<Instant> {
        let grace = self.schedule.grace();
        let timeout_due = self.schedule.deadline().and_then(|deadline| deadline.checked_add(grace));
        match self.has_started {
            true => earliest([self.kill_due, timeout_due])?.checked_add(KILL_TIMEOUT),
            false => earliest([self.kill_due, self.schedule.deadline()])?.checked_add(KILL_TIMEOUT_BEFORE_START),
        }
    }

    fn pass_signals_on(&mut self) {
        for (signal, recipients) in self.init.signals.take() {
            self.is_confirming_stop &= signal != libc::SIGCONT;
            if let Some(order) = recipients.and_then(|recipients| self.caller.order_for(signal, recipients)) {
                self.tell(order);
            }
        }
    }

    fn hear_init(&mut self, message: FromInit) {
        match message {
            FromInit::Started => self.has_started = true,
            FromInit::CannotRun(error) => {
                say(&error);
                let _ = self.host.send(&Report::Failed(error), &[]);
            }
            FromInit::Report(report) => _ = self.host.send(&report, &[]),
            // Ctrl-Z stops this process together with the command, so this message may be read only after both have
            // been resumed. Init is therefore asked whether the command is still stopped.
            FromInit::Stopped if self.terminal.is_some() => {
                self.is_confirming_stop = true;
                self.tell(ToInit::ConfirmStop);
            }
            FromInit::StillStopped(signal) if self.is_confirming_stop => {
                self.terminal.inspect(|terminal| terminal.suspend(signal));
            }
            FromInit::Exited(termination) => self.release_caller(termination),
            FromInit::Stopped | FromInit::StillStopped(_) | FromInit::Ended(_) => {}
        }
    }

    /// The command has ended, and its orphans go on.
    fn release_caller(&mut self, termination: Termination) {
        self.schedule.lift_timeout();
        let _ = self.host.send(&Report::Exited(termination), &[]);
        // The caller reads the violations as soon as it has the status, so the host must have them by then.
        while !self.is_host_gone && !self.hear_host() {}
        self.terminal.take().inspect(|terminal| terminal.reclaim());
        self.caller.release(termination.status);
    }

    /// Obeys one order, and says whether it was `Done`.
    fn hear_host(&mut self) -> bool {
        let order = self.host.receive().map(|(order, _)| order);
        self.is_host_gone = order.is_err();
        match order {
            Ok(Order::Done) => return true,
            Ok(Order::Terminate) => self.tell(ToInit::Terminate),
            Ok(Order::Abort) => self.tell(ToInit::Abort),
            Ok(Order::Signal(signal)) => self.tell(ToInit::Signal(signal, Recipients::Tree)),
            Ok(Order::Interrupt(signal)) => self.tell(ToInit::Signal(signal, Recipients::Foreground)),
            _ => self.tell(ToInit::Kill),
        }
        false
    }

    fn tell(&mut self, order: ToInit) {
        let due = match order {
            ToInit::Kill => Some(Instant::now()),
            ToInit::Abort => Instant::now().checked_add(self.schedule.grace()),
            _ => None,
        };
        if due.is_some() {
            self.kill_due = earliest([self.kill_due, due]);
            // It may have been stopped from outside.
            let _ = sys::kill(self.init.pid.as_raw_pid(), libc::SIGCONT);
        }
        // If init is gone, the loop hears of that next.
        let _ = self.init.link.send(&order, &[]);
    }
}

/// The end of a tree whose init could not report it.
fn killed(schedule: &Schedule) -> Termination {
    let mut termination = Termination::of(Status::Signalled(libc::SIGKILL));
    termination.limit = is_due(schedule.deadline()).then_some(Limit::Time);
    termination.usage.wall_ms = schedule.elapsed_ms();
    termination
}
