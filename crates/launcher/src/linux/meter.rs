//! Init's view of its tree on Linux: finds the processes, and measures what they use.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use cordon_platform::linux::processes::{ANY_KIND, MEBIBYTE, Tree};
use cordon_protocol::outcome::{Limit, Usage};
use cordon_rules::values::Limits;
use cordon_sys::procfs::{Stat, field_of, read_small};
use nix::sys::resource::{UsageWho, getrusage};
use rustix::process::{Pid, WaitOptions};

use super::broker;
use super::cgroup::Accounts;
use super::disk_growth::DiskGrowth;
use super::hidden_usage::{HiddenWrites, is_hidden};
use super::memory::{Memory, OwnFolders};
use crate::init_messages::OUT_OF_DESCRIPTORS;
use crate::limits::Reading;
use crate::reaper::ProcessTree;
use crate::tally::{Reaped, Share, Tally, cpu_ms_of};

/// A tree, with its totals so far. A command with no limits is never measured.
pub struct Meter {
    /// The command's cgroup, if it has one.
    pub accounts: Option<Accounts>,
    /// Init's own controlling terminal, where the command shares it and `/proc` may not tell of its foreground.
    pub terminal: Option<OwnedFd>,
    tree: Tree,
    limits: Limits,
    memory: Option<Memory>,
    /// Only where the kernel does not count writes.
    pub disk_growth: Option<DiskGrowth>,
    hidden_writes: Option<HiddenWrites>,
    peak_memory: u64,
    cpu: Tally,
    written_to_storage: Tally,
    written_anywhere: Tally,
}

impl Meter {
    /// `writable` has the folders that the tree can write.
    pub fn new(tree: Tree, limits: Limits, writable: &[PathBuf], own_folders: OwnFolders) -> Self {
        Self {
            accounts: None,
            terminal: None,
            disk_growth: None,
            tree,
            limits,
            memory: limits.max_memory_mb.map(|limit| Memory::new(writable, own_folders, limit * MEBIBYTE)),
            hidden_writes: limits.max_disk_mb.map(|_| HiddenWrites::new(writable.to_vec())),
            peak_memory: 0,
            cpu: Tally::default(),
            written_to_storage: Tally::default(),
            written_anywhere: Tally::default(),
        }
    }

    fn members(&mut self) -> Vec<Stat> {
        // The later steps of a reading need two free descriptors, and count a file that they cannot open as zero.
        // Holding a spare makes this search fail unless two are free. That reserves nothing, so one reading can still
        // come out too low, but a lasting shortage is noticed.
        let _spare = or_end_init(File::open("/proc"));
        or_end_init(self.tree.members())
    }

    /// The tree's processor time, with what init's other threads have spent on the command's calls and output.
    fn cpu_ms(&self, reaped_ms: f64) -> f64 {
        let of_tree = self.cpu.total().max(reaped_ms).max(self.accounts.as_ref().map_or(0.0, Accounts::cpu_ms));
        let used_by = |who| getrusage(who).map_or(0.0, |usage| cpu_ms_of(&usage));
        of_tree + (used_by(UsageWho::RUSAGE_SELF) - used_by(UsageWho::RUSAGE_THREAD)).max(0.0)
    }
}

impl ProcessTree for Meter {
    const WAIT_OPTIONS: WaitOptions = ANY_KIND;

    fn adopts_orphans(&self) -> bool {
        !self.tree.is_marked()
    }

    fn living(&mut self) -> Vec<i32> {
        self.members().iter().filter(|stat| !stat.is_zombie).map(|stat| stat.pid.cast_signed()).collect()
    }

    fn foreground(&mut self, command: Pid) -> Vec<i32> {
        let group = match &self.terminal {
            Some(terminal) => rustix::termios::tcgetpgrp(terminal).ok().map(|group| group.as_raw_pid().cast_unsigned()),
            None => Stat::of(command.as_raw_pid().cast_unsigned()).map(|stat| stat.foreground).ok(),
        };
        self.members().iter().filter(|stat| Some(stat.group) == group).map(|stat| stat.pid.cast_signed()).collect()
    }

    fn signal(&mut self, signal: i32) {
        or_end_init(self.tree.signal(signal));
    }

    fn end(&mut self) {
        or_end_init(self.tree.end());
    }

    fn detach_if_traced(&self, child: Pid) -> bool {
        nix::sys::ptrace::detach(nix::unistd::Pid::from_raw(child.as_raw_pid()), None).is_ok()
    }

    fn has_resumed(&self, child: Pid) -> bool {
        Stat::of(child.as_raw_pid().cast_unsigned()).is_ok_and(|stat| !stat.is_stopped)
    }

    fn measure(&mut self) -> Reading {
        let members = if self.limits.concern_the_tree() { self.members() } else { Vec::new() };
        let reaped = Reaped::so_far();
        self.cpu.update(reaped.cpu_ms, members.iter().map(|stat| share(stat, stat.own_cpu_ms, stat.reaped_cpu_ms)));
        if self.limits.max_disk_mb.is_some() {
            self.written_to_storage.update(reaped.written_bytes, io_shares(&members, "write_bytes"));
        }
        if self.disk_growth.is_some() || self.memory.as_ref().is_some_and(Memory::has_shared_folders) {
            self.written_anywhere.update(0.0, io_shares(&members, "wchar"));
        }
        let written = self.written_anywhere.total() as u64;
        let has_hidden = (self.memory.is_some() || self.hidden_writes.is_some()) && members.iter().any(is_hidden);
        let memory = self.memory.as_mut().map_or(0, |memory| memory.measure(&members, written, has_hidden));
        self.peak_memory = self.peak_memory.max(memory);
        let estimated = self.disk_growth.as_ref().map_or(0, |growth| growth.bytes(written));
        let known = self.written_to_storage.total() as u64 + broker::disk_bytes() + estimated;
        let disk = self.hidden_writes.as_mut().map_or(known, |hidden| hidden.total(known, has_hidden));
        Reading {
            cpu_seconds: self.cpu_ms(reaped.cpu_ms) / 1000.0,
            memory_mb: memory as f64 / MEBIBYTE,
            disk_mb: disk as f64 / MEBIBYTE,
            processes: members.iter().map(|stat| stat.threads).sum(),
        }
    }

    fn usage(&self) -> Usage {
        let reaped = Reaped::so_far();
        let peak_memory_mb = reaped.largest_resident_bytes.max(self.peak_memory) as f64 / MEBIBYTE;
        Usage { wall_ms: 0.0, cpu_ms: self.cpu_ms(reaped.cpu_ms), peak_memory_mb }
    }

    fn limit_hit_in_kernel(&self) -> Option<Limit> {
        self.accounts.as_ref()?.ran_out_of_memory().then_some(Limit::Memory)
    }
}

/// The broker's calls can use up init's descriptors, and init can then neither measure its tree nor end it. So it
/// exits, and the launcher, which has descriptors of its own, ends the tree.
pub fn or_end_init<T>(searched: io::Result<T>) -> T {
    searched.unwrap_or_else(|_| cordon_sys::exit_now(OUT_OF_DESCRIPTORS))
}

fn share(stat: &Stat, own: f64, reaped: f64) -> Share {
    Share { process: (stat.pid, stat.started), own, reaped }
}

/// Each process's part of a counter in `/proc/PID/io`. The process's file includes the children that it has reaped,
/// and its first thread's file does not.
fn io_shares(members: &[Stat], name: &str) -> impl Iterator<Item = Share> {
    let counter = move |path: String| Some(field_of(&read_small(&path).ok()?, name, 10)? as f64);
    members.iter().filter_map(move |stat| {
        let with_children = counter(format!("/proc/{}/io", stat.pid))?;
        let own = if with_children > 0.0 { counter(format!("/proc/{0}/task/{0}/io", stat.pid))? } else { 0.0 };
        Some(share(stat, own, (with_children - own).max(0.0)))
    })
}
