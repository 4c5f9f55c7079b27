//! Finds, measures and signals the processes of one tree, through `/proc`.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::FileExt;
use std::{fs, io};

use cordon_protocol::outcome::Usage;
use cordon_sys as sys;
use cordon_sys::procfs::{Stat, field_of, list_processes, read_small};
use rustix::io::Errno;
use rustix::process::{self, WaitOptions};

/// `__WALL`: also children that were cloned to send no SIGCHLD.
pub const ANY_KIND: WaitOptions = WaitOptions::from_bits_retain(0x4000_0000);
/// The unit of the limits, in bytes.
pub const MEBIBYTE: f64 = (1 << 20) as f64;

/// Other commands make new processes too, so a marked tree counts as dead after this many searches that find none of it.
const MAX_EMPTY_SEARCHES: usize = 10;

/// The descendants of one process.
pub struct Tree {
    top: u32,
    /// Set where they are known by their `RLIMIT_RSS`, and not by their parents.
    mark: Option<u64>,
    is_whole_namespace: bool,
    /// Processes known to be somebody else's. No process joins a tree after its birth.
    outsiders: HashSet<(u32, u64)>,
}

impl Tree {
    /// The descendants of `top`, without `top` itself.
    pub fn beneath(top: u32) -> Self {
        Self { top, mark: None, is_whole_namespace: false, outsiders: HashSet::new() }
    }

    /// The descendants of this process.
    pub fn beneath_self() -> Self {
        Self::beneath(std::process::id())
    }

    /// The processes whose `RLIMIT_RSS` is `mark`, for gVisor, which has no subreapers and so loses track of orphans.
    /// The limit has no effect and is inherited. A seccomp filter has to keep them from changing it.
    pub fn marked(mark: u64) -> Self {
        Self { mark: Some(mark), ..Self::beneath_self() }
    }

    /// For init. In a process namespace of its own, one call signals every process with no race against forks.
    pub fn beneath_init(has_own_pids: bool) -> Self {
        Self { is_whole_namespace: has_own_pids && process::getpid().is_init(), ..Self::beneath_self() }
    }

    pub fn is_marked(&self) -> bool {
        self.mark.is_some()
    }

    /// Parents come before their children, unless the tree is marked. It fails rather than leave out a process that
    /// could not be looked at for lack of descriptors.
    pub fn members(&mut self) -> io::Result<Vec<Stat>> {
        if let Some(mark) = self.mark {
            return Ok(Stat::of_all()?.into_iter().filter(|stat| stat.resident_limit == mark).collect());
        }
        let listed = HashSet::from_iter(list_processes()?);
        self.outsiders.retain(|outsider| listed.contains(outsider));
        let mut children: HashMap<u32, Vec<(Stat, u64)>> = HashMap::new();
        for &(pid, inode) in listed.difference(&self.outsiders).filter(|(pid, _)| *pid != self.top) {
            if let Some(stat) = Stat::if_present(pid)? {
                children.entry(stat.parent).or_default().push((stat, inode));
            }
        }
        let members = take_descendants(&mut children, vec![self.top]);
        // One whose parent was not found may be a member that is just being orphaned, so it is looked at again.
        let known: Vec<u32> = self.outsiders.iter().map(|(pid, _)| *pid).chain([0]).collect();
        self.outsiders
            .extend(take_descendants(&mut children, known).into_iter().map(|(stat, inode)| (stat.pid, inode)));
        Ok(members.into_iter().map(|(stat, _)| stat).collect())
    }

    /// Whether a process or a thread is in the tree.
    pub fn holds(&self, pid: u32) -> bool {
        std::iter::successors(Stat::of(pid).ok(), |stat| Stat::of(stat.parent).ok())
            .take(4096)
            .any(|stat| stat.parent == self.top)
    }

    /// Signals every process. The tree must be beneath the calling process.
    pub fn signal(&mut self, signal: i32) -> io::Result<()> {
        let targets = match self.is_whole_namespace {
            true => vec![-1],
            false => self.members()?.iter().map(|member| member.pid.cast_signed()).collect(),
        };
        targets.into_iter().for_each(|target| _ = sys::kill(target, signal));
        Ok(())
    }

    /// Kills until no process is alive. Their parents have to reap them.
    pub fn kill_all(&mut self) {
        // A search misses a process that forks and exits in the middle of it, but the child then has a new id.
        let (mut before, mut retries) = (self.mark.map(|_| process_ids()), 0..MAX_EMPTY_SEARCHES);
        while self.kill_living()
            || before.as_ref().is_some_and(|before| !process_ids().is_subset(before) && retries.next().is_some())
        {
            std::thread::sleep(std::time::Duration::from_micros(200));
            before = before.map(|_| process_ids());
        }
    }

    /// Sends SIGKILL to each process that has not ended, and says whether there was one.
    fn kill_living(&mut self) -> bool {
        let living = self.members().unwrap_or_default().into_iter().filter(|stat| !stat.is_zombie);
        living.map(|stat| sys::kill(stat.pid.cast_signed(), libc::SIGKILL)).filter(Result::is_ok).count() > 0
    }

    /// Kills the command's processes that the launcher has adopted. A launcher that replaced a shell may also have
    /// that shell's children, and spares them: only the command's have more seccomp filters than it has.
    pub fn end_confined(&mut self) {
        let filters =
            |process: String| field_of(&read_small(&format!("/proc/{process}/status")).ok()?, "Seccomp_filters", 10);
        let own = filters("self".to_owned());
        loop {
            let mut confined = self.members().unwrap_or_default();
            confined.retain(|stat| filters(stat.pid.to_string()) > own);
            if confined.is_empty() {
                return;
            }
            confined.iter().for_each(|stat| drop(sys::kill(stat.pid as i32, libc::SIGKILL)));
            std::thread::sleep(std::time::Duration::from_micros(200));
            confined.iter().for_each(|stat| {
                _ = process::waitpid(process::Pid::from_raw(stat.pid as i32), WaitOptions::NOHANG | ANY_KIND)
            });
        }
    }

    /// Kills and reaps until the caller, a subreaper, has no child left.
    pub fn end(&mut self) -> io::Result<()> {
        if self.mark.is_some() {
            self.kill_all();
        }
        loop {
            match process::wait(WaitOptions::NOHANG | ANY_KIND) {
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Err(_) => return Ok(()),
                Ok(None) => {
                    self.signal(libc::SIGKILL)?;
                    std::thread::sleep(std::time::Duration::from_micros(200));
                }
            }
        }
    }
}

fn process_ids() -> HashSet<u32> {
    list_processes().into_iter().flatten().map(|(pid, _)| pid).collect()
}

fn take_descendants(children: &mut HashMap<u32, Vec<(Stat, u64)>>, mut parents: Vec<u32>) -> Vec<(Stat, u64)> {
    let mut found = Vec::new();
    while let Some(parent) = parents.pop() {
        let direct = children.remove(&parent).unwrap_or_default();
        parents.extend(direct.iter().map(|(stat, _)| stat.pid));
        found.extend(direct);
    }
    found
}

/// Measures the tree under a launcher, as the host sees it. Each reading after the first is quicker.
pub struct UsageReader(Tree);

impl UsageReader {
    pub fn beneath(launcher: u32) -> Self {
        Self(Tree::beneath(launcher))
    }

    /// What the tree has used so far.
    pub fn read(&mut self) -> Usage {
        let members = self.0.members().unwrap_or_default();
        let command = members.iter().filter(|stat| stat.parent != self.0.top);
        let peak = |stat: &Stat| field_of(&read_small(&format!("/proc/{}/status", stat.pid)).ok()?, "VmHWM", 10);
        let largest = command.clone().filter_map(peak).max().unwrap_or_default() << 10;
        Usage {
            wall_ms: 0.0,
            cpu_ms: members.iter().map(|stat| stat.own_cpu_ms + stat.reaped_cpu_ms).sum(),
            peak_memory_mb: command.map(|stat| stat.resident_bytes).sum::<u64>().max(largest) as f64 / MEBIBYTE,
        }
    }
}

/// Frees an init that does not end although its launcher has gone, because a file system has stalled its launch.
pub fn end_stalled_launch(init: u32) {
    // Init can end once the child that it waits for is dead. With no child, it is stalled itself.
    if !Tree::beneath(init).kill_living() {
        let _ = sys::kill(init.cast_signed(), libc::SIGKILL);
    }
}

/// Overwrites this process's arguments after the first two, which are the executable and `launch`.
pub fn hide_own_arguments() -> io::Result<()> {
    let (start, end) = Stat::of_self()?.arguments;
    let start = start + std::env::args_os().take(2).map(|word| word.len() as u64 + 1).sum::<u64>();
    let blank = vec![0; end.saturating_sub(start) as usize];
    fs::File::options().write(true).open("/proc/self/mem")?.write_all_at(&blank, start)
}
