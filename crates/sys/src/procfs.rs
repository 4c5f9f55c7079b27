//! Reads the files of `/proc`.

use std::fs::{DirEntry, File};
use std::io::{self, Read};
use std::os::unix::fs::DirEntryExt;

use rustix::io::Errno;

/// The fields of `/proc/PID/stat` that Cordon uses.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub pid: u32,
    /// Whether all its threads have ended, and it only waits to be reaped.
    pub is_zombie: bool,
    pub is_stopped: bool,
    /// Whether this one thread has begun to end. For a process, that is its first thread.
    pub is_exiting: bool,
    /// False between `fork` and `execve`.
    pub has_run_program: bool,
    /// 0 if the parent is outside the process namespace.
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
    /// Its `RLIMIT_RSS`, which no kernel enforces.
    pub resident_limit: u64,
    /// The addresses at which its arguments start and end. Both are 0 for a process that may not be inspected.
    pub arguments: (u64, u64),
}

impl Stat {
    /// Of a process or of a thread.
    pub fn of(pid: u32) -> io::Result<Self> {
        Self::read(&format!("/proc/{pid}/stat"))
    }

    /// This also works where `/proc` belongs to another process namespace, and gives the ids of that one.
    pub fn of_self() -> io::Result<Self> {
        Self::read("/proc/self/stat")
    }

    /// `None` for a process that has gone, or that `/proc` hides.
    pub fn if_present(pid: u32) -> io::Result<Option<Self>> {
        absent_unless_shortage(Self::of(pid))
    }

    /// Of every process that `/proc` shows.
    pub fn of_all() -> io::Result<Vec<Self>> {
        list_processes()?.into_iter().filter_map(|(pid, _)| Self::if_present(pid).transpose()).collect()
    }

    fn read(path: &str) -> io::Result<Self> {
        Self::parse(&read_small(path)?).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn parse(text: &str) -> Option<Self> {
        const EXITING: u64 = 0x4;
        const FORKED_WITHOUT_EXEC: u64 = 0x40;
        // The name comes second, in brackets, and a process can put anything in it.
        let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
        let field =
            |number: usize| fields.get(number - 3)?.parse::<i64>().ok().map(|value| value.max(0).unsigned_abs());
        let milliseconds = |ticks: u64| ticks as f64 * 1000.0 / rustix::param::clock_ticks_per_second() as f64;
        Some(Self {
            // gVisor shows 0 for a process that has just been reaped, and to `kill` that is the caller's own group.
            pid: text.split_once(' ')?.0.parse().ok().filter(|pid| *pid != 0)?,
            is_zombie: *fields.first()? == "Z" && field(20)? <= 1,
            is_stopped: *fields.first()? == "T",
            is_exiting: field(9)? & EXITING != 0,
            has_run_program: field(9)? & FORKED_WITHOUT_EXEC == 0,
            parent: field(4)? as u32,
            group: field(5)? as u32,
            terminal: field(7)? as u32,
            foreground: field(8)? as u32,
            own_cpu_ms: milliseconds(field(14)? + field(15)?),
            reaped_cpu_ms: milliseconds(field(16)? + field(17)?),
            threads: field(20)?,
            started: field(22)?,
            resident_bytes: field(24)? * rustix::param::page_size() as u64,
            resident_limit: field(25).unwrap_or(u64::MAX),
            arguments: (field(48).unwrap_or(0), field(49).unwrap_or(0)),
        })
    }
}

/// The id of each process that `/proc` shows, with the inode of its folder. A reused id gets a new inode.
pub fn list_processes() -> io::Result<Vec<(u32, u64)>> {
    let identify = |entry: DirEntry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino()));
    let entries = std::fs::read_dir("/proc")?.map(|entry| Ok(absent_unless_shortage(entry)?.and_then(identify)));
    entries.filter_map(Result::transpose).collect()
}

fn absent_unless_shortage<T>(found: io::Result<T>) -> io::Result<Option<T>> {
    match found {
        Err(error) if Errno::from_io_error(&error).is_some_and(is_shortage) => Err(error),
        found => Ok(found.ok()),
    }
}

/// Whether a lookup failed for lack of descriptors or memory, and so says nothing about what it looked for.
pub fn is_shortage(error: Errno) -> bool {
    matches!(error, Errno::MFILE | Errno::NFILE | Errno::NOMEM)
}

/// Reads a whole file. These files claim to be empty, so `fs::read` would start with reads of a few bytes.
pub fn read_small(path: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// The number after `name` at the start of a line, as in `status` and `io`.
pub fn field_of(text: &str, name: &str, radix: u32) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    u64::from_str_radix(value.split_whitespace().next()?, radix).ok()
}
