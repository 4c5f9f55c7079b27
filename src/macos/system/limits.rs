//! Measures a tree against its limits. A command with no limits is never measured.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::tree::{MEBIBYTE, Tree};
use crate::outcome::{Limit, Usage};
use crate::output::Output;
use crate::policy::config::Limits;
use crate::sys::{self, ProcessUsage};
use crate::wire::Report;

const INTERVAL: Duration = Duration::from_millis(25);
/// A reading is followed by this many times its own length of rest, up to `LONGEST_INTERVAL`.
const REST_FACTOR: u32 = 60;
const LONGEST_INTERVAL: Duration = Duration::from_millis(200);
const WARN_AT: f64 = 0.8;

pub struct Meter {
    limits: Limits,
    started: Instant,
    next: Option<Instant>,
    warned: BTreeSet<Limit>,
    peak_memory: u64,
    cpu_ms: f64,
    /// Each process's own time when it was last seen. An orphan's is added to no parent's in the tree.
    last_seen: HashMap<(i32, u64), f64>,
    departed_cpu_ms: f64,
}

impl Meter {
    pub fn new(limits: Limits) -> Self {
        let is_watched = Limits { max_file_descriptors: None, ..limits } != Limits::default();
        Self {
            limits,
            started: Instant::now(),
            next: is_watched.then(|| Instant::now() + INTERVAL),
            warned: BTreeSet::new(),
            peak_memory: 0,
            cpu_ms: 0.0,
            last_seen: HashMap::new(),
            departed_cpu_ms: 0.0,
        }
    }

    pub fn next_reading(&self) -> Option<Instant> {
        self.next
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.started.checked_add(Duration::try_from_secs_f64(self.limits.timeout_ms? / 1000.0).ok()?)
    }

    /// Returns the limit that has been passed, if one has.
    pub fn read_if_due(&mut self, tree: &Tree, output: Option<&Output>, warn: impl Fn(Report)) -> Option<Limit> {
        let began = Instant::now();
        self.next.filter(|due| *due <= began)?;
        let mut passed = None;
        for (limit, current, max) in self.read(tree, output) {
            if current >= WARN_AT * max && self.warned.insert(limit) {
                warn(Report::NearLimit { limit, current, max });
            }
            passed = passed.or((current > max).then_some(limit));
        }
        let rested = Instant::now() + (began.elapsed() * REST_FACTOR).clamp(INTERVAL, LONGEST_INTERVAL);
        self.next = self.deadline().into_iter().chain([rested]).min();
        passed
    }

    /// Once the command has been reaped.
    pub fn usage(&self) -> Usage {
        let (cpu_ms, largest) = getrusage(UsageWho::RUSAGE_CHILDREN).map_or((0.0, 0), |usage| {
            (
                (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1000.0,
                usage.max_rss().unsigned_abs(),
            )
        });
        Usage {
            wall_ms: self.started.elapsed().as_secs_f64() * 1000.0,
            cpu_ms: cpu_ms.max(self.cpu_ms),
            peak_memory_mb: largest.max(self.peak_memory) as f64 / MEBIBYTE,
        }
    }

    /// Each limit that is set, with its present value and its maximum.
    fn read(&mut self, tree: &Tree, output: Option<&Output>) -> Vec<(Limit, f64, f64)> {
        let limits = self.limits;
        let whole = |limit: Option<NonZeroU64>| limit.map(|limit| limit.get() as f64);
        let needs_tree = limits.max_cpu_seconds.or(limits.max_memory_mb).or(whole(limits.max_processes));
        let members = needs_tree.map(|_| tree.members()).unwrap_or_default();
        let members: Vec<ProcessUsage> = members.into_iter().filter_map(sys::process_usage).collect();
        self.count_cpu(&members);
        let memory: u64 = members.iter().map(|used| used.memory_bytes).sum();
        self.peak_memory = self.peak_memory.max(memory);
        let readings = [
            (Limit::Time, self.started.elapsed().as_secs_f64() * 1000.0, limits.timeout_ms),
            (Limit::Cpu, self.cpu_ms / 1000.0, limits.max_cpu_seconds),
            (Limit::Memory, memory as f64 / MEBIBYTE, limits.max_memory_mb),
            (Limit::Processes, members.iter().map(|used| f64::from(used.threads)).sum(), whole(limits.max_processes)),
            (Limit::Output, output.map_or(0, Output::offered) as f64, whole(limits.max_output_bytes)),
        ];
        readings.into_iter().filter_map(|(limit, current, max)| Some((limit, current, max?))).collect()
    }

    /// The kernel's count misses orphans, and this one's misses the short-lived. The larger holds.
    fn count_cpu(&mut self, members: &[ProcessUsage]) {
        let seen: HashMap<_, _> = members.iter().map(|used| (used.identity, used.own_cpu_ms)).collect();
        self.last_seen.retain(|identity, _| !seen.contains_key(identity));
        self.departed_cpu_ms += std::mem::replace(&mut self.last_seen, seen).values().sum::<f64>();
        let reaped: f64 = members.iter().map(|used| used.reaped_cpu_ms).sum();
        self.cpu_ms = self.cpu_ms.max(self.last_seen.values().sum::<f64>() + reaped.max(self.departed_cpu_ms));
    }
}
