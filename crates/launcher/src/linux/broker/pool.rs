//! Decides how many threads serve calls, and interrupts a thread whose caller no longer wants to wait.
//!
//! The kernel wakes every idle thread for each call, so one thread is fastest for a command that makes one call at a
//! time. A supervisor thread therefore starts another only when a call is queued behind others, and threads that are
//! no longer needed end. A call that waits simply blocks its own thread.
//!
//! With *synchronous wake-ups* the kernel runs the broker on its caller's processor, and the caller on the broker's.
//! That is fastest for one process, even if it has several threads. But it would gather the processes of a parallel
//! build on one processor, and leave the others idle. So they are off while the calls of several processes overlap.

use parking_lot::{Condvar, Mutex};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cordon_sys::Notifier;
use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};
use nix::sys::signal::{SigSet, Signal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::caller::Caller;

/// The most threads that serve one command, and so the most calls that can wait at once.
const MAX_THREADS: usize = 4096;
/// How often the supervisor looks while calls are being made. A queued call waits two ticks at most.
const TICK: Duration = Duration::from_millis(4);
/// A thread ends if it has not been needed for this many ticks.
const WINDOW: u64 = 16;
/// After checking the waiting callers for signals, the supervisor pauses this many times as long as the check took.
const REST_FACTOR: u32 = 20;
/// Makes a serving thread's system call fail with `EINTR`. Init has no other use for it.
const INTERRUPT: Signal = Signal::SIGURG;

/// The bookkeeping of the serving threads.
pub struct Pool {
    state: Mutex<State>,
    processes_overlap: AtomicBool,
    /// Wakes the supervisor.
    wake: Condvar,
}

#[derive(Default)]
struct State {
    threads: usize,
    /// The calls that have been received and are not yet being answered.
    calls: Vec<CallInProgress>,
    /// How many threads are answering a call. That can be slow too, since it may truncate or close a file.
    answering: usize,
    received: u64,
    /// How many of `calls` had lasted a whole tick when the supervisor last looked.
    slow: usize,
    /// The most quick calls that were served at once, in this window and in the last.
    peaks: [usize; 2],
    /// The last caller, and the last one that differed from it.
    last_callers: [u32; 2],
    supervisor_is_asleep: bool,
    needs_thread: bool,
}

#[derive(Clone, Copy)]
struct CallInProgress {
    id: u64,
    caller: u32,
    thread: Pthread,
    /// The value of `received` after this call.
    sequence: u64,
    was_interrupted: bool,
}

impl Pool {
    /// A pool whose first serving thread is the calling one.
    pub fn new() -> Self {
        cordon_sys::interrupt_calls_on(INTERRUPT as i32);
        // Init has blocked every signal.
        let _ = SigSet::from(INTERRUPT).thread_unblock();
        let state = Mutex::new(State { threads: 1, ..State::default() });
        Self { state, processes_overlap: AtomicBool::new(false), wake: Condvar::new() }
    }

    /// Whether several processes were making calls at once when the supervisor last looked.
    pub fn processes_overlap(&self) -> bool {
        self.processes_overlap.load(Relaxed)
    }

    /// Notes that the calling thread has received a call. Until [`Self::finish`], it may be interrupted.
    pub fn begin(&self, id: u64, caller: u32) {
        let mut state = self.state.lock();
        state.received += 1;
        let sequence = state.received;
        state.calls.push(CallInProgress { id, caller, thread: pthread_self(), sequence, was_interrupted: false });
        state.peaks[0] = state.peaks[0].max(state.calls.len().saturating_sub(state.slow));
        if state.last_callers[0] != caller {
            state.last_callers = [caller, state.last_callers[0]];
        }
        if std::mem::take(&mut state.supervisor_is_asleep) {
            self.wake.notify_one();
        }
    }

    /// For a call that is known to wait: has another thread started now, rather than after a tick. Returns false if
    /// there can be no other, in which case the call must fail instead.
    pub fn prepare_to_wait(&self) -> bool {
        let mut state = self.state.lock();
        if state.calls.len() >= state.threads {
            state.needs_thread = true;
            self.wake.notify_one();
        }
        state.calls.len() < MAX_THREADS
    }

    /// Ends a call with `answer`, which is not interrupted. Returns whether the calling thread should go on serving.
    pub fn finish(&self, id: u64, answer: impl FnOnce()) -> bool {
        let mut state = self.state.lock();
        let call = state.calls.iter().rposition(|call| call.id == id).map(|index| state.calls.swap_remove(index));
        state.answering += 1;
        drop(state);
        if call.is_some_and(|call| call.was_interrupted) {
            // A signal that is still pending is delivered as this returns, so it cannot interrupt the answer.
            std::thread::yield_now();
        }
        answer();
        let mut state = self.state.lock();
        state.answering -= 1;
        let idle = state.threads - state.calls.len() - state.answering;
        let is_needed = idle <= state.peaks[0].max(state.peaks[1]).max(1);
        state.threads -= usize::from(!is_needed);
        is_needed
    }

    /// Runs the supervisor. `start_thread` starts a serving thread, and returns whether it could.
    pub fn supervise(&self, notifier: &Notifier, start_thread: impl Fn() -> bool) -> ! {
        let processors = rustix::thread::sched_getaffinity(None).map_or(1, |allowed| allowed.count() as usize);
        // The serving threads that this one starts inherit its mask.
        let _ = SigSet::from(INTERRUPT).thread_unblock();
        notifier.wake_synchronously(true);
        let (mut ticks, mut received_before) = (0, 0);
        let (mut next_tick, mut next_signal_check) = (Instant::now() + TICK, Instant::now());
        loop {
            self.wake.wait_while_until(&mut self.state.lock(), |state| !state.needs_thread, next_tick);
            if std::mem::take(&mut self.state.lock().needs_thread) {
                self.grow(&start_thread);
            }
            if Instant::now() < next_tick {
                continue;
            }
            ticks += 1;
            let is_queued = has_queued_call(notifier);
            let mut state = self.state.lock();
            let slow: Vec<_> = state.calls.iter().filter(|call| call.sequence <= received_before).copied().collect();
            let is_stalled = std::mem::replace(&mut received_before, state.received) == state.received;
            let could_overlap = state.calls.len() >= state.threads && state.threads - slow.len() < processors;
            if is_queued && could_overlap {
                // The queued call counts too, or its new thread would end as soon as it had served it.
                state.peaks[0] = state.peaks[0].max(state.threads - slow.len() + 1);
            }
            state.slow = slow.len();
            if ticks % WINDOW == 0 {
                state.peaks = [0, state.peaks[0].min(processors)];
            }
            if is_stalled && !is_queued && state.calls.is_empty() && state.answering == 0 {
                // Whoever calls next is not competing with those before the pause.
                state.last_callers = [0; 2];
                state.supervisor_is_asleep = true;
                self.wake.wait_while(&mut state, |state| state.supervisor_is_asleep);
            }
            let (calls_overlap, last_callers) = (state.peaks[0].max(state.peaks[1]) > 1, state.last_callers);
            drop(state);
            let processes_overlap = calls_overlap && are_of_two_processes(last_callers);
            if self.processes_overlap.swap(processes_overlap, Relaxed) != processes_overlap {
                notifier.wake_synchronously(!processes_overlap);
            }
            if is_queued && (is_stalled || could_overlap) {
                self.grow(&start_thread);
            }
            let now = Instant::now();
            if !slow.is_empty() && next_signal_check <= now {
                slow.iter().filter(|call| is_abandoned(call, notifier)).for_each(|call| self.interrupt(call.id));
                next_signal_check = now + now.elapsed() * REST_FACTOR;
            }
            next_tick = Instant::now() + TICK;
        }
    }

    fn grow(&self, start_thread: impl Fn() -> bool) {
        let mut state = self.state.lock();
        if state.threads < MAX_THREADS {
            state.threads += 1;
            drop(state);
            if !start_thread() {
                self.state.lock().threads -= 1;
            }
        }
    }

    /// If the signal arrives just before the thread blocks, the next check sends another.
    fn interrupt(&self, id: u64) {
        if let Some(call) = self.state.lock().calls.iter_mut().find(|call| call.id == id) {
            call.was_interrupted = true;
            let _ = pthread_kill(call.thread, INTERRUPT);
        }
    }
}

fn has_queued_call(notifier: &Notifier) -> bool {
    let mut polled = [PollFd::from_borrowed_fd(notifier.as_fd(), PollFlags::IN)];
    poll(&mut polled, Some(&Timespec::default())).is_ok() && polled[0].revents().contains(PollFlags::IN)
}

/// False if one of the threads has ended.
fn are_of_two_processes(threads: [u32; 2]) -> bool {
    matches!(threads.map(|thread| Caller::new(thread).process()), [Ok(one), Ok(other)] if one != other)
}

/// Whether the caller has died, or has a signal to handle.
fn is_abandoned(call: &CallInProgress, notifier: &Notifier) -> bool {
    !notifier.is_waiting(call.id) || Caller::new(call.caller).interruption().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_of_one_process_and_ended_ones_do_not_count_as_two_processes() {
        let (process, thread) = (std::process::id(), rustix::thread::gettid().as_raw_pid().cast_unsigned());
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let while_alive = are_of_two_processes([thread, child.id()]);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(while_alive);
        assert!(!are_of_two_processes([thread, child.id()]));
        assert!(!are_of_two_processes([thread, process]));
    }
}
