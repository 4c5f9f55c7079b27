//! Finds a command's processes. macOS hands orphans to launchd, so they are known by their profile's mark instead,
//! which they inherit and cannot shed.

use std::ffi::CString;
use std::io;
use std::time::{Duration, Instant};

use cordon_protocol::outcome::Usage;
use cordon_sys as sys;
use rustix::process::{Pid, getsid};

use crate::macos::MARKS;

/// The bytes in one of the megabytes in which memory is reported.
pub const MEBIBYTE: f64 = (1 << 20) as f64;
/// How long to wait for a killed process that is stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// All the processes of one command.
pub struct Tree {
    pub mark: String,
    /// The command's own session, if it has one. Its members are found even on a system that hides marks.
    pub session: Option<Pid>,
}

impl Tree {
    /// The tree of the command that this launcher starts.
    pub fn of_launcher(pid: i32) -> io::Result<Self> {
        Ok(Self { mark: format!("{MARKS}{}", identify(pid)?), session: None })
    }

    /// The ids of the living processes.
    pub fn members(&self) -> Vec<i32> {
        let in_session =
            |pid| self.session.is_some() && Pid::from_raw(pid).and_then(|it| getsid(Some(it)).ok()) == self.session;
        let is_alive = |pid| sys::process_status(pid).is_ok_and(|status| status.pbi_status != libc::SZOMB);
        let mut pids = sys::processes_of_own_user();
        pids.retain(|&pid| (in_session(pid) || self.has_marked(pid)) && is_alive(pid));
        pids
    }

    /// Whether a process's profile allows this tree's mark. An unconfined process may look up every name, so a similar
    /// name must also be refused.
    pub fn has_marked(&self, pid: i32) -> bool {
        let may_look_up = |name: String| CString::new(name).ok().and_then(|name| sys::may_look_up(pid, &name));
        may_look_up(format!("{}.refused", self.mark)) == Some(false) && may_look_up(self.mark.clone()) == Some(true)
    }

    /// Signals every member. Returns false if there was none.
    pub fn signal(&self, signal: i32) -> bool {
        self.members().into_iter().filter(|&pid| sys::kill(pid, signal).is_ok()).count() > 0
    }

    /// Kills the members until none is left.
    pub fn end(&self) {
        let deadline = Instant::now() + KILL_TIMEOUT;
        while self.signal(libc::SIGKILL) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// A process's id and start time, which together are never used twice.
pub fn identify(pid: i32) -> io::Result<String> {
    sys::process_status(pid).map(|status| format!("{pid}-{}{:06}", status.pbi_start_tvsec, status.pbi_start_tvusec))
}

/// What the tree under a launcher has used so far, as the host sees it.
pub struct UsageReader(u32);

impl UsageReader {
    pub fn beneath(launcher: u32) -> Self {
        Self(launcher)
    }

    /// What the tree has used so far.
    pub fn read(&mut self) -> Usage {
        let members = Tree::of_launcher(self.0.cast_signed()).map(|tree| tree.members()).unwrap_or_default();
        members.into_iter().filter_map(sys::process_usage).fold(Usage::default(), |sum, used| Usage {
            cpu_ms: sum.cpu_ms + used.own_cpu_ms + used.reaped_cpu_ms,
            peak_memory_mb: sum.peak_memory_mb + used.memory_bytes as f64 / MEBIBYTE,
            ..sum
        })
    }
}
