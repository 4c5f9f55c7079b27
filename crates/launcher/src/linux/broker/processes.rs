//! Keeps signals inside their scope and scheduling calls inside the tree, and counts forks against `maxProcesses`.

use std::time::{Duration, Instant};

use cordon_platform::linux::processes::Tree;
use cordon_platform::linux::strategy::Strategy;
use cordon_protocol::plan::Plan;
use cordon_sys as sys;
use cordon_sys::procfs::{Stat, field_of, read_small};
use rustix::io::{Errno, Result};

use super::call::ProcessCall;
use super::caller::Caller;
use super::errno::errno;
use super::host::HostLink;
use super::reply::Reply;
use super::signal_scope::SignalScope;

/// A fork that was allowed this recently may not show in `/proc` yet.
const FORK_TIME: Duration = Duration::from_millis(1);

/// Serves the calls that make processes or act on them.
pub struct ProcessService {
    tree: Tree,
    scope: SignalScope,
    limit: u64,
    /// An upper bound on the number of live threads. They are counted only when it reaches the limit.
    at_most: u64,
    last_fork: Instant,
}

impl ProcessService {
    pub fn new(plan: &Plan, strategy: &Strategy) -> Self {
        let limit = plan.limits.max_processes.map_or(u64::MAX, |limit| limit.get());
        Self {
            tree: Tree::beneath_self(),
            scope: SignalScope::of(strategy),
            limit,
            at_most: 1,
            last_fork: Instant::now(),
        }
    }

    /// An id is in a register, where the caller cannot change it, so the kernel may go ahead once it is checked.
    pub fn serve(&mut self, caller: &Caller, call: &ProcessCall, host: &HostLink) -> Result<Reply> {
        let scope = self.scope;
        let in_scope = |stat: &Stat| scope.includes(stat, host);
        match *call {
            ProcessCall::Fork => self.fork(),
            ProcessCall::Affect(id) => permit(id, |stat| self.tree.holds(stat.pid)),
            ProcessCall::Kill { target: id @ 1.., .. } | ProcessCall::Signal(id) => permit(id, in_scope),
            ProcessCall::Kill { target, signal } => signal_group(caller, target, signal, in_scope),
            ProcessCall::KillByDescriptor { descriptor, signal } => {
                // Another thread could replace the descriptor after the check, so the kernel must not go ahead.
                let id = process_of(caller, descriptor)?;
                permit(id, in_scope).and_then(|_| sys::kill(id, signal).map_err(errno)).map(|()| Reply::Done)
            }
        }
    }

    fn fork(&mut self) -> Result<Reply> {
        if self.at_most >= self.limit {
            std::thread::sleep(FORK_TIME.saturating_sub(self.last_fork.elapsed()));
            self.at_most = self.tree.members().map_err(errno)?.iter().map(|stat| stat.threads).sum();
        }
        if self.at_most >= self.limit {
            return Err(Errno::AGAIN);
        }
        (self.at_most, self.last_fork) = (self.at_most + 1, Instant::now());
        Ok(Reply::Continue)
    }
}

fn permit(id: i32, is_allowed: impl Fn(&Stat) -> bool) -> Result<Reply> {
    let id = u32::try_from(id).ok().filter(|id| *id > 0).ok_or(Errno::PERM)?;
    if is_allowed(&Stat::of(id).map_err(|_| Errno::SRCH)?) { Ok(Reply::Continue) } else { Err(Errno::PERM) }
}

/// The id of the process that one of the caller's pidfds refers to.
fn process_of(caller: &Caller, descriptor: i32) -> Result<i32> {
    let details = read_small(&format!("/proc/{}/fdinfo/{descriptor}", caller.thread)).map_err(|_| Errno::BADF)?;
    // The field is -1 once the process has been reaped.
    let missing = if details.contains("\nPid:") { Errno::SRCH } else { Errno::BADF };
    field_of(&details, "Pid", 10).and_then(|id| id.try_into().ok()).ok_or(missing)
}

/// A group may have members outside the scope, so those inside are signalled one by one.
fn signal_group(caller: &Caller, target: i32, signal: i32, in_scope: impl Fn(&Stat) -> bool) -> Result<Reply> {
    let (own_group, own_process) = (Stat::of(caller.thread).map_err(errno)?.group, caller.process()?);
    let is_meant = |stat: &Stat| match target {
        0 => stat.group == own_group,
        -1 => stat.pid != own_process,
        group => stat.group == group.unsigned_abs(),
    };
    // All are judged before any is signalled, because a process's ancestors cannot be traced while one of them is
    // dying.
    let members: Vec<Stat> = Stat::of_all().map_err(errno)?.into_iter().filter(is_meant).filter(in_scope).collect();
    let sent = members.iter().map(|stat| sys::kill(stat.pid.cast_signed(), signal));
    sent.reduce(std::io::Result::or).ok_or(Errno::SRCH)?.map(|()| Reply::Done).map_err(errno)
}
