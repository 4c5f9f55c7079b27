//! The loop that each serving thread runs: receive a call, serve it, answer.

use parking_lot::Mutex;
use std::os::fd::AsFd;

use cordon_sys::Notifier;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};

use super::call::{Call, FileCall, ProcessCall};
use super::caller::Caller;
use super::context::Context;
use super::files::{FileService, FileWorker};
use super::handover::{Handover, OwnPin};
use super::processes::ProcessService;
use super::programs::ProgramGuard;
use super::reply::Reply;
use super::sockets::SocketService;
use super::table;

/// Everything that the serving threads share.
pub struct Server {
    pub notifier: Notifier,
    pub context: Context,
    pub files: FileService,
    pub sockets: SocketService,
    pub processes: Mutex<ProcessService>,
    pub programs: Option<ProgramGuard>,
    pub handover: Handover,
}

impl Server {
    /// Serves calls on this thread, until it is no longer needed or no process is left under the filter.
    pub fn run_worker(&self) -> Result<()> {
        let Self { notifier, context, .. } = self;
        let mut files = self.files.worker(context);
        let mut pin = OwnPin::default();
        loop {
            let notice = match notifier.receive() {
                Ok(notice) => notice,
                Err(Errno::NOENT) if self.has_no_callers() => return Ok(()),
                Err(Errno::NOENT | Errno::INTR) => continue,
                Err(error) => return Err(error),
            };
            pin.expire();
            let caller = Caller::new(notice.pid);
            context.pool.begin(notice.id, caller.thread);
            let call = table::decode(&caller, notice.data.nr, notice.data.args);
            let result = call.and_then(|call| self.serve_until_done(notice.id, &caller, &call, &mut files));
            if !context.pool.finish(notice.id, || self.answer(notice.id, &caller, result, &mut pin)) {
                return Ok(());
            }
        }
    }

    /// Tries a call again if it was interrupted for a signal that is no longer pending.
    fn serve_until_done(&self, id: u64, caller: &Caller, call: &Call, files: &mut FileWorker<'_>) -> Result<Reply> {
        // Outside a process namespace, the id of a caller that has died could be a host process's by now.
        let mut is_same_caller = self.context.strategy.has_own_pids || self.notifier.is_waiting(id);
        while is_same_caller {
            match self.serve(caller, call, files) {
                Err(Errno::INTR) => caller.interruption().map_or(Ok(()), Err)?,
                result => return result,
            }
            is_same_caller = self.notifier.is_waiting(id);
        }
        Err(Errno::SRCH)
    }

    fn serve(&self, caller: &Caller, call: &Call, files: &mut FileWorker<'_>) -> Result<Reply> {
        match call {
            Call::File(call @ FileCall::Execute { program, argv }) => {
                if let Some((guard, program)) = self.programs.as_ref().zip(program.as_ref()) {
                    guard.check(caller, program, *argv, files, &self.context)?;
                }
                self.handover.wait_until_closed();
                files.serve(caller, call)
            }
            Call::File(call) => files.serve(caller, call),
            Call::Socket(call) => self.sockets.serve(caller, call, files, &self.context),
            Call::Process(call) => self.processes.lock().serve(caller, call, &self.context.host),
            Call::Landlock(call) => self.context.nested_landlock.serve(call, &self.context.host),
            Call::SetUmask(umask) => {
                self.files.expect_umask(caller, *umask);
                Ok(Reply::Continue)
            }
            Call::SetAffinity(thread) => {
                self.handover.stop_pinning();
                self.processes.lock().serve(caller, &ProcessCall::Affect(*thread), &self.context.host)
            }
        }
    }

    fn answer(&self, id: u64, caller: &Caller, result: Result<Reply>, pin: &mut OwnPin) {
        let notifier = &self.notifier;
        match result {
            Ok(Reply::Done) => notifier.answer(id, Ok(0)),
            Ok(Reply::Sent(length)) => notifier.answer(id, Ok(length)),
            Ok(Reply::Replace { number, socket }) => {
                notifier.answer(id, notifier.replace(id, socket.as_fd(), number).map(|_| 0))
            }
            Ok(Reply::Continue) => notifier.pass(id),
            Ok(Reply::Descriptor(new)) => self.handover.give(notifier, &self.context.pool, id, caller, new, pin),
            Ok(Reply::Pair { ends, close_on_exec, address }) => {
                let given = ends.iter().map(|end| notifier.give(id, end.as_fd(), close_on_exec, false));
                let numbers: Result<Vec<_>> = given.map(|number| number.map(i32::to_ne_bytes)).collect();
                let stored = numbers.and_then(|numbers| caller.store(address, numbers.as_flattened()));
                notifier.answer(id, stored.map(|()| 0));
            }
            Err(error) => notifier.answer(id, Err(error)),
        }
    }

    fn has_no_callers(&self) -> bool {
        let mut polled = [PollFd::new(&self.notifier, PollFlags::IN)];
        poll(&mut polled, Some(&Timespec::default())).is_ok() && polled[0].revents().contains(PollFlags::HUP)
    }
}
