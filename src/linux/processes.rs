//! Finds, measures and signals the processes of one tree, through `/proc`.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{self, PidfdFlags, WaitOptions};

use crate::error::Step;
use crate::outcome::Usage;
use crate::{Error, Result, sys};

/// `__WALL`: also children that were cloned to send no SIGCHLD.
pub const ANY_KIND: WaitOptions = WaitOptions::from_bits_retain(0x4000_0000);
pub const MEBIBYTE: f64 = (1 << 20) as f64;

/// The fields of `/proc/PID/stat` that Cordon uses.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub terminal: u32,
    /// The group that has its terminal.
    pub foreground: u32,
    pub own_cpu_ms: f64,
    /// Of the children that it has waited for.
    pub reaped_cpu_ms: f64,
    pub threads: u64,
    pub started: u64,
    pub resident_bytes: u64,
}

/// The descendants of one process.
pub struct Tree {
    top: u32,
    is_whole_namespace: bool,
    /// Processes known to be somebody else's. No process joins a tree after its birth.
    strangers: HashSet<(u32, u64)>,
}

impl Stat {
    pub fn of(pid: u32) -> io::Result<Self> {
        Self::parse(pid, &read_small(&format!("/proc/{pid}/stat"))?).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn parse(pid: u32, text: &str) -> Option<Self> {
        // The name comes second, in brackets, and a process can put anything in it.
        let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
        let field =
            |number: usize| fields.get(number - 3)?.parse::<i64>().ok().map(|value| value.max(0).unsigned_abs());
        let milliseconds = |ticks: u64| ticks as f64 * 1000.0 / rustix::param::clock_ticks_per_second() as f64;
        Some(Self {
            pid,
            parent: field(4)? as u32,
            group: field(5)? as u32,
            terminal: field(7)? as u32,
            foreground: field(8)? as u32,
            own_cpu_ms: milliseconds(field(14)? + field(15)?),
            reaped_cpu_ms: milliseconds(field(16)? + field(17)?),
            threads: field(20)?,
            started: field(22)?,
            resident_bytes: field(24)? * rustix::param::page_size() as u64,
        })
    }
}

/// One read, with no `stat` before it: these files claim to be empty.
pub fn read_small(path: &str) -> io::Result<String> {
    let mut buffer = [0; 4096];
    let length = File::open(path)?.read(&mut buffer)?;
    Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

/// The number after `name` at the start of a line, as in `status` and `io`.
pub fn field_of(text: &str, name: &str, radix: u32) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    u64::from_str_radix(value.split_whitespace().next()?, radix).ok()
}

impl Tree {
    pub fn beneath(top: u32) -> Self {
        Self { top, is_whole_namespace: false, strangers: HashSet::new() }
    }

    pub fn beneath_self() -> Self {
        Self::beneath(std::process::id())
    }

    /// For init. In a process namespace of its own, one call signals every process with no race against forks.
    pub fn beneath_init(has_own_pids: bool) -> Self {
        Self { is_whole_namespace: has_own_pids && process::getpid().is_init(), ..Self::beneath_self() }
    }

    /// Parents come before their children.
    pub fn members(&mut self) -> Vec<Stat> {
        // A reused id gets a new inode.
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let listed: HashSet<(u32, u64)> = entries
            .filter_map(|entry| {
                Some((entry.file_name().to_str()?.parse().ok()?, std::os::unix::fs::DirEntryExt::ino(&entry)))
            })
            .collect();
        self.strangers.retain(|stranger| listed.contains(stranger));
        let mut children: HashMap<u32, Vec<(Stat, u64)>> = HashMap::new();
        for &(pid, inode) in listed.difference(&self.strangers).filter(|(pid, _)| *pid != self.top) {
            if let Ok(stat) = Stat::of(pid) {
                children.entry(stat.parent).or_default().push((stat, inode));
            }
        }
        let members = take_descendants(&mut children, vec![self.top]);
        // One whose parent was not found may be a member that is just being orphaned, so it is looked at again.
        let known: Vec<u32> = self.strangers.iter().map(|(pid, _)| *pid).chain([0]).collect();
        self.strangers
            .extend(take_descendants(&mut children, known).into_iter().map(|(stat, inode)| (stat.pid, inode)));
        members.into_iter().map(|(stat, _)| stat).collect()
    }

    /// Whether a process or a thread is in the tree.
    pub fn holds(&self, pid: u32) -> bool {
        std::iter::successors(Stat::of(pid).ok(), |stat| Stat::of(stat.parent).ok())
            .take(4096)
            .any(|stat| stat.parent == self.top)
    }

    /// Only for a tree beneath the caller.
    pub fn signal(&mut self, signal: i32) {
        if self.is_whole_namespace {
            return drop(sys::kill(-1, signal));
        }
        for member in self.members() {
            let _ = sys::kill(member.pid as i32, signal);
        }
    }

    /// For the launcher, which may have children from before it was started. The command's have one more filter.
    pub fn end_confined(&mut self) {
        let filters =
            |process: String| field_of(&read_small(&format!("/proc/{process}/status")).ok()?, "Seccomp_filters", 10);
        let own = filters("self".to_owned());
        loop {
            let confined: Vec<Stat> =
                self.members().into_iter().filter(|stat| filters(stat.pid.to_string()) > own).collect();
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
    pub fn end(&mut self) {
        loop {
            match process::wait(WaitOptions::NOHANG | ANY_KIND) {
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Err(_) => return,
                Ok(None) => {
                    self.signal(libc::SIGKILL);
                    std::thread::sleep(std::time::Duration::from_micros(200));
                }
            }
        }
    }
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

/// What the tree under a launcher has used so far, as the host sees it.
pub fn usage_beneath(launcher: u32) -> Usage {
    let members = Tree::beneath(launcher).members();
    let command = members.iter().filter(|stat| stat.parent != launcher);
    let peak = |stat: &Stat| field_of(&read_small(&format!("/proc/{}/status", stat.pid)).ok()?, "VmHWM", 10);
    let largest = command.clone().filter_map(peak).max().unwrap_or_default() << 10;
    Usage {
        wall_ms: 0.0,
        cpu_ms: members.iter().map(|stat| stat.own_cpu_ms + stat.reaped_cpu_ms).sum(),
        peak_memory_mb: command.map(|stat| stat.resident_bytes).sum::<u64>().max(largest) as f64 / MEBIBYTE,
    }
}

/// Becomes readable when the parent process ends. `PR_SET_PDEATHSIG` would follow only the thread that forked.
pub fn watch_parent() -> Result<Option<OwnedFd>> {
    let Some(parent) = process::getppid() else { return Ok(None) };
    let watch = process::pidfd_open(parent, PidfdFlags::empty()).step("watch the parent process")?;
    if process::getppid() == Some(parent) {
        Ok(Some(watch))
    } else {
        Err(Error::Refused("the parent process has ended".into()))
    }
}
