//! Notices processes whose writes and descriptors `/proc` does not show to init.
//!
//! The kernel closes those files for a process that is not dumpable, as when its program may be run and not read, and
//! for one whose first thread has ended. While a tree has such a process, it counts as using at least what the whole
//! system has gained in that time.

use std::io::ErrorKind;
use std::path::PathBuf;

use cordon_sys::procfs::{Stat, read_small};

use super::disk_growth::DiskGrowth;
use super::memory::threads_of;

/// The least that a tree has written, judged by the growth of its file systems while it had a hidden process.
pub struct HiddenWrites {
    writable: Vec<PathBuf>,
    /// While it has one: what it had written when that appeared, and the growth since.
    since: Option<(u64, DiskGrowth)>,
    at_least: u64,
}

impl HiddenWrites {
    pub fn new(writable: Vec<PathBuf>) -> Self {
        Self { writable, since: None, at_least: 0 }
    }

    /// Call this at each reading, with the bytes that are `known` to have been written. Returns the bytes to charge.
    pub fn total(&mut self, known: u64, has_hidden_process: bool) -> u64 {
        if let Some((before, growth)) = &mut self.since {
            growth.follow_falls();
            self.at_least = self.at_least.max(*before + growth.bytes(u64::MAX));
        }
        let total = known.max(self.at_least);
        let since = self.since.take();
        self.since = has_hidden_process.then(|| since.unwrap_or_else(|| (total, DiskGrowth::start(&self.writable))));
        total
    }
}

/// Whether `/proc` hides what this process uses.
pub fn is_hidden(stat: &Stat) -> bool {
    let is_refused = || {
        read_small(&format!("/proc/{}/io", stat.pid)).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    // Every process is hidden while it exits, so only one with a thread that is not exiting counts.
    let has_running_thread = || {
        let mut threads = threads_of(stat.pid).filter_map(|thread| thread.file_name()?.to_str()?.parse().ok());
        threads.any(|thread| Stat::of(thread).is_ok_and(|thread| !thread.is_exiting))
    };
    // gVisor shows no process's arguments, so their absence alone proves nothing.
    !stat.is_zombie && stat.arguments == (0, 0) && (stat.is_exiting || is_refused()) && has_running_thread()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_known_counts_once_and_stays_when_the_process_that_wrote_it_is_hidden() {
        let mut writes = HiddenWrites::new(Vec::new());
        let readings = [(30, false), (30, true), (0, true), (50, true), (50, false)];
        assert_eq!(readings.map(|(known, is_hidden)| writes.total(known, is_hidden)), [30, 30, 30, 50, 50]);
    }
}
