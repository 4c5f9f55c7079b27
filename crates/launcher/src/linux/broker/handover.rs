//! Ends a call by giving its caller a descriptor that the broker has opened.
//!
//! The kernel can switch straight from the caller to the broker and back, on one processor. It never does so when a
//! descriptor is added to the caller (`SECCOMP_IOCTL_NOTIF_ADDFD`). Then each side wakes the other on an idle
//! processor, which costs more than all the rest of the call. So a caller that has the broker to itself is pinned to
//! the broker's processor for that moment. Several callers would only compete for it, so they are not pinned.

use parking_lot::{Condvar, Mutex};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cordon_sys::Notifier;
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::caller::Caller;
use super::pool::Pool;
use super::reply::{NewDescriptor, OpenEffect};

/// A close that takes longer, as on a slow volume, no longer holds up programs that are starting.
const MAX_WAIT_FOR_CLOSE: Duration = Duration::from_millis(200);

/// How long one of the broker's threads stays pinned. That spares a burst of opens three system calls each.
const PIN_DURATION: Duration = Duration::from_millis(4);

/// Hands descriptors to callers.
pub struct Handover {
    /// Whether callers may be pinned. It is locked while one is.
    may_pin: Mutex<bool>,
    last_caller: AtomicU32,
    /// How many descriptors the broker still has open though their callers may be running again.
    lingering: Mutex<usize>,
    all_closed: Condvar,
}

/// Whether one of the broker's own threads is pinned, and since when.
#[derive(Default)]
pub struct OwnPin(Option<(Pinned, Instant)>);

/// A thread that gets its processors back when this is dropped.
struct Pinned {
    /// `None` is the calling thread.
    thread: Option<Pid>,
    allowed: CpuSet,
}

impl Handover {
    pub fn new(may_pin: bool) -> Self {
        Self {
            may_pin: Mutex::new(may_pin),
            last_caller: AtomicU32::new(0),
            lingering: Mutex::new(0),
            all_closed: Condvar::new(),
        }
    }

    /// For a command whose threads set each other's affinity. Unpinning a thread would undo what another had set.
    pub fn stop_pinning(&self) {
        *self.may_pin.lock() = false;
    }

    /// Waits for the broker's copies of the descriptors that it has handed over to be closed. A program cannot be run
    /// while anyone has it open for writing.
    pub fn wait_until_closed(&self) {
        let mut lingering = self.lingering.lock();
        if *lingering > 0 {
            self.all_closed.wait_for(&mut lingering, MAX_WAIT_FOR_CLOSE);
        }
    }

    /// Answers the call with a copy of the descriptor, or with the reason why the caller cannot have one.
    pub fn give(
        &self,
        notifier: &Notifier,
        pool: &Pool,
        id: u64,
        caller: &Caller,
        new: NewDescriptor,
        own: &mut OwnPin,
    ) {
        let NewDescriptor { descriptor, close_on_exec, effect } = new;
        let is_alone =
            self.last_caller.swap(caller.thread, Ordering::Relaxed) == caller.thread && !pool.processes_overlap();
        let permit = is_alone.then(|| self.may_pin.try_lock()).flatten().filter(|may_pin| **may_pin);
        let pinned = permit.as_ref().and_then(|_| own.pin_with(caller, || notifier.is_waiting(id)));
        if pinned.is_none() {
            own.0 = None;
        }
        // A pinned caller is answered only after it is unpinned, so that it never runs with fewer processors.
        let ends_call = pinned.is_none() && !matches!(effect, OpenEffect::Truncates);
        *self.lingering.lock() += usize::from(ends_call);
        let given = notifier.give(id, descriptor.as_fd(), close_on_exec, ends_call);
        drop((pinned, permit));
        let answer = match (given, effect) {
            (Ok(number), OpenEffect::Truncates) => rustix::fs::ftruncate(&descriptor, 0).map(|()| number),
            (Err(Errno::MFILE), OpenEffect::Created(entry)) => {
                entry.undo_creation();
                given
            }
            _ => given,
        };
        drop(descriptor);
        if ends_call {
            let mut lingering = self.lingering.lock();
            *lingering -= 1;
            if *lingering == 0 {
                self.all_closed.notify_all();
            }
        }
        if !ends_call || answer.is_err() {
            notifier.answer(id, answer);
        }
    }
}

impl OwnPin {
    /// Call this before each call is served. It lets the scheduler move the thread again after `PIN_DURATION`.
    pub fn expire(&mut self) {
        self.0.take_if(|(_, since)| since.elapsed() > PIN_DURATION);
    }

    /// Pins the caller to this thread's processor, and this thread too unless it still is.
    fn pin_with(&mut self, caller: &Caller, is_waiting: impl FnOnce() -> bool) -> Option<Pinned> {
        self.expire();
        let processor = sched_getcpu();
        if self.0.is_none() {
            // The id of a caller that has died may be another thread's by now. No id is reused so soon after a check.
            let since = Instant::now();
            self.0 = Some((is_waiting().then(|| Pinned::to(processor, None))??, since));
        }
        Pinned::to(processor, Some(Pid::from_raw(caller.thread as i32)?))
    }
}

impl Pinned {
    fn to(processor: usize, thread: Option<Pid>) -> Option<Self> {
        // This fails on a machine with more processors than a set can name.
        let allowed = sched_getaffinity(thread).ok().filter(|allowed| allowed.is_set(processor))?;
        let mut only = CpuSet::new();
        only.set(processor);
        sched_setaffinity(thread, &only).ok().map(|()| Self { thread, allowed })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // This fails only if the thread has died.
        let _ = sched_setaffinity(self.thread, &self.allowed);
    }
}
