//! Notices processes whose writes and descriptors `/proc` does not show to init.
//!
//! The kernel closes those files for a process that is not dumpable, as when its program may be run and not read, and
//! for one whose first thread has ended. While a tree has such a process, it is charged with what the whole system
//! gains.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::PathBuf;

use cordon_sys::procfs::{Stat, read_small};

use super::disk_growth::DiskGrowth;
use super::memory::threads_of;

/// Follows one tree from reading to reading.
pub struct HiddenUsage {
    writable: Vec<PathBuf>,
    /// The id and start time of each process that was closed at the last reading.
    closed: HashSet<(u32, u64)>,
    /// Counts from the last reading, if a process was closed then.
    growth: Option<DiskGrowth>,
    /// Whether some process has been closed at the last two readings. Any may be for a moment, as it exits.
    pub is_present: bool,
    /// How much the writable file systems have grown at such times.
    pub disk_bytes: u64,
}

impl HiddenUsage {
    pub fn new(writable: Vec<PathBuf>) -> Self {
        Self { writable, closed: HashSet::new(), growth: None, is_present: false, disk_bytes: 0 }
    }

    /// Call this at each reading.
    pub fn update(&mut self, members: &[Stat]) {
        let closed: HashSet<_> =
            members.iter().filter(|stat| is_closed(stat)).map(|stat| (stat.pid, stat.started)).collect();
        self.is_present = !closed.is_disjoint(&self.closed);
        let next = (!closed.is_empty()).then(|| DiskGrowth::start(&self.writable));
        if let Some(growth) = std::mem::replace(&mut self.growth, next).filter(|_| self.is_present) {
            self.disk_bytes += growth.bytes(u64::MAX);
        }
        self.closed = closed;
    }
}

fn is_closed(stat: &Stat) -> bool {
    let is_refused = || {
        read_small(&format!("/proc/{}/io", stat.pid)).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    // A large process looks the same for as long as it takes to free its memory.
    let goes_on = || {
        let mut threads = threads_of(stat.pid).filter_map(|thread| thread.file_name()?.to_str()?.parse().ok());
        threads.any(|thread| Stat::of(thread).is_ok_and(|thread| !thread.is_exiting))
    };
    // gVisor shows no process's arguments, so their absence alone proves nothing.
    !stat.is_zombie && stat.arguments == (0, 0) && (stat.is_exiting || is_refused()) && goes_on()
}
