//! Init's view of its tree on macOS: finds the processes by their mark, and measures what they use.

use cordon_platform::macos::system::tree::{MEBIBYTE, Tree};
use cordon_protocol::outcome::Usage;
use cordon_rules::values::Limits;
use cordon_sys as sys;
use rustix::process::Pid;

use crate::limits::Reading;
use crate::reaper::ProcessTree;
use crate::tally::{Reaped, Share, Tally};

/// A tree, with its totals so far. A command with no limits is never measured.
pub struct Meter {
    tree: Tree,
    command: Pid,
    limits: Limits,
    peak_memory: u64,
    cpu: Tally,
}

impl Meter {
    pub fn new(tree: Tree, command: Pid, limits: Limits) -> Self {
        Self { tree, command, limits, peak_memory: 0, cpu: Tally::default() }
    }

    /// The command, for as long as it is init's child. On a system that hides marks, the tree may not find it.
    fn unreaped_command(&self) -> Option<i32> {
        let pid = self.command.as_raw_pid();
        sys::process_status(pid).is_ok_and(|status| status.pbi_ppid == std::process::id()).then_some(pid)
    }
}

impl ProcessTree for Meter {
    /// They go to launchd.
    fn adopts_orphans(&self) -> bool {
        false
    }

    fn living(&mut self) -> Vec<i32> {
        self.tree.members()
    }

    fn foreground(&mut self, command: Pid) -> Vec<i32> {
        let group = sys::process_status(command.as_raw_pid()).map(|status| status.e_tpgid).ok();
        let is_in_group = |pid: &i32| sys::process_status(*pid).is_ok_and(|status| Some(status.pbi_pgid) == group);
        self.tree.members().into_iter().filter(is_in_group).collect()
    }

    fn signal(&mut self, signal: i32) {
        if !self.tree.signal(signal) {
            self.unreaped_command().inspect(|command| _ = sys::kill(*command, signal));
        }
    }

    fn end(&mut self) {
        self.unreaped_command().inspect(|command| _ = sys::kill(*command, libc::SIGKILL));
        self.tree.end();
        crate::process::reap(self.command);
    }

    fn measure(&mut self) -> Reading {
        let members = if self.limits.concern_the_tree() { self.tree.members() } else { Vec::new() };
        let members: Vec<_> = members.into_iter().filter_map(sys::process_usage).collect();
        let shares = members.iter().map(|used| Share {
            process: (used.identity.0.cast_unsigned(), used.identity.1),
            own: used.own_cpu_ms,
            reaped: used.reaped_cpu_ms,
        });
        let memory: u64 = members.iter().map(|used| used.memory_bytes).sum();
        self.peak_memory = self.peak_memory.max(memory);
        Reading {
            cpu_seconds: self.cpu.update(Reaped::so_far().cpu_ms, shares) / 1000.0,
            memory_mb: memory as f64 / MEBIBYTE,
            // A plan with a limit on the disk is refused.
            disk_mb: 0.0,
            processes: members.iter().map(|used| u64::from(used.threads.unsigned_abs())).sum(),
        }
    }

    fn usage(&self) -> Usage {
        let reaped = Reaped::so_far();
        let peak_memory_mb = reaped.largest_resident_bytes.max(self.peak_memory) as f64 / MEBIBYTE;
        Usage { wall_ms: 0.0, cpu_ms: reaped.cpu_ms.max(self.cpu.total()), peak_memory_mb }
    }
}
