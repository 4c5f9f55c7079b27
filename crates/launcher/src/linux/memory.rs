//! Estimates the memory that a tree uses, from `/proc`. Each page should count once, whoever maps it or wrote it.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_sys::procfs::{Stat, field_of, read_small};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use syscalls::Sysno;

use crate::limits::WARN_AT;

/// Looking through every descriptor for memory files is slow, so only one reading in this many does.
const DESCRIPTOR_SCAN_EVERY: u64 = 8;
/// A smaller process is not worth the search for a child that borrows its memory.
const SMALLEST_LENDER_BYTES: u64 = 8 << 20;

/// What is remembered from one reading to the next.
pub struct Memory {
    limit_bytes: f64,
    readings: u64,
    /// Whether System V IPC is the sandbox's own, as it is wherever `/dev/shm` is.
    owns_system_v: bool,
    own_folders: OwnFolders,
    /// Writable folders on a tmpfs that others use too, with how full each was at the start.
    shared_folders: Vec<(PathBuf, u64)>,
    /// The size of each open `memfd_create` file, by inode.
    memory_files: HashMap<u64, u64>,
    system_v_bytes: u64,
    /// The least shared memory that the whole system has had since the start.
    system_baseline: u64,
    /// What the tree had in files at the last reading with no hidden process, and the least `Shmem` since then.
    before_hidden: (u64, u64),
}

/// Folders in memory that only the sandbox can fill, with how full each was before the command. All growth is charged.
pub struct OwnFolders(Vec<(&'static str, u64)>);

impl OwnFolders {
    /// With namespaces, each command gets a new `/dev/shm`.
    pub fn of_command(has_namespaces: bool) -> Self {
        Self(Vec::from_iter(has_namespaces.then_some(("/dev/shm", 0))))
    }

    /// A container's commands share these, and its root can write to `/dev`. Call this before the command starts.
    pub fn of_container() -> Self {
        Self(["/dev", "/dev/shm"].map(|folder| (folder, tmpfs_bytes(folder.as_ref()).unwrap_or(0))).into())
    }

    fn growth(&self) -> u64 {
        self.0.iter().filter_map(|(folder, before)| tmpfs_bytes(folder.as_ref())?.checked_sub(*before)).sum()
    }
}

impl Memory {
    pub fn new(writable: &[PathBuf], own_folders: OwnFolders, limit_bytes: f64) -> Self {
        let mut devices = BTreeSet::new();
        let one_per_device =
            writable.iter().filter(|path| path.metadata().is_ok_and(|status| devices.insert(status.dev())));
        let system_baseline = system_shared_bytes();
        Self {
            limit_bytes,
            readings: 0,
            owns_system_v: !own_folders.0.is_empty(),
            own_folders,
            shared_folders: one_per_device.filter_map(|path| Some((path.to_owned(), tmpfs_bytes(path)?))).collect(),
            memory_files: HashMap::new(),
            system_v_bytes: 0,
            system_baseline,
            before_hidden: (0, system_baseline),
        }
    }

    /// Whether [`Self::measure`] needs to know how much the tree has written.
    pub fn has_shared_folders(&self) -> bool {
        !self.shared_folders.is_empty()
    }

    /// The bytes that `members` use. `written` is all that they have written, to whatever kind of file.
    /// `has_hidden_files` says that the descriptors of some of them cannot be listed.
    pub fn measure(&mut self, members: &[Stat], written: u64, has_hidden_files: bool) -> u64 {
        if self.readings.is_multiple_of(DESCRIPTOR_SCAN_EVERY) {
            self.memory_files = memory_files(members);
            self.system_v_bytes = if self.owns_system_v { system_v_bytes() } else { 0 };
        }
        self.readings += 1;
        let system = system_shared_bytes();
        self.system_baseline = self.system_baseline.min(system);
        let system_growth = system - self.system_baseline;
        let known = self.bytes_in_files(written);
        if !has_hidden_files {
            self.before_hidden = (known, system);
        }
        self.before_hidden.1 = self.before_hidden.1.min(system);
        let in_files = known.max(self.before_hidden.0 + (system - self.before_hidden.1));

        // Resident sizes are quick to read, but count a shared page once for each process that maps it.
        let owners = without_vfork_children(members);
        let rough = in_files + owners.iter().map(|stat| stat.resident_bytes).sum::<u64>();
        // A process whose first thread has ended shows no size of its own.
        let is_size_missing = owners.iter().any(|stat| stat.resident_bytes == 0 && stat.threads > 1);
        if ((rough + system_growth) as f64) < WARN_AT * self.limit_bytes && !is_size_missing {
            return rough;
        }
        let used = self.measure_closely(&owners, in_files, system_growth);
        if used as f64 <= self.limit_bytes {
            return used;
        }
        // The processes are read one by one, so a page counts twice if one of them forks or runs a program meanwhile.
        let again: Vec<Stat> = members.iter().filter_map(|stat| Stat::of(stat.pid).ok()).collect();
        used.min(self.measure_closely(&without_vfork_children(&again), in_files, system_growth))
    }

    fn bytes_in_files(&self, written: u64) -> u64 {
        let growth = |(path, before): &(PathBuf, u64)| tmpfs_bytes(path)?.checked_sub(*before);
        // Others fill those folders too, so the tree is charged no more than it has written.
        let in_shared_folders = self.shared_folders.iter().filter_map(growth).sum::<u64>().min(written);
        in_shared_folders + self.own_folders.growth() + self.memory_files.values().sum::<u64>() + self.system_v_bytes
    }

    fn measure_closely(&self, owners: &[Stat], in_files: u64, system_growth: u64) -> u64 {
        let shares = owners.iter().map(proportional_sizes);
        let (private, resident_shared) = shares.fold((0, 0), |sum, share| (sum.0 + share.0, sum.1 + share.1));
        // A shared page whose writer has ended is in nobody's resident size. There can be no more such pages than
        // the tree maps, and no more than the system has gained.
        let with_unseen = match system_growth > resident_shared.max(in_files) {
            true => system_growth.min(in_files + self.mapped_shared_bytes(owners)),
            false => 0,
        };
        private + resident_shared.max(in_files).max(with_unseen)
    }

    /// The size of the shared memory that the processes map, apart from what [`Self::bytes_in_files`] counts.
    fn mapped_shared_bytes(&self, owners: &[Stat]) -> u64 {
        let mut sizes: HashMap<u64, u64> = HashMap::new();
        for maps in owners.iter().filter_map(|stat| read_from_live_thread(stat.pid, "maps")) {
            for mapping in maps.lines().filter_map(SharedMapping::parse) {
                let is_counted = match mapping.is_system_v {
                    true => self.owns_system_v,
                    false => self.memory_files.contains_key(&mapping.inode),
                };
                if !is_counted {
                    sizes.entry(mapping.inode).and_modify(|size| *size = mapping.end.max(*size)).or_insert(mapping.end);
                }
            }
        }
        sizes.values().sum()
    }
}

/// A line of `/proc/PID/maps` that shows shared memory with no name in any folder.
#[derive(Debug, PartialEq)]
struct SharedMapping {
    inode: u64,
    /// The offset in that memory at which the mapping ends.
    end: u64,
    is_system_v: bool,
}

impl SharedMapping {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_whitespace();
        let [range, modes, offset, _device, inode, name] = std::array::from_fn(|_| fields.next().unwrap_or_default());
        let is_unnamed = ["/dev/zero", "/memfd:", "/SYSV", "[anon_shmem:"].iter().any(|start| name.starts_with(start));
        let (start, end) = range.split_once('-').filter(|_| is_unnamed && modes.ends_with('s'))?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let end = hex(offset)?.checked_add(hex(end)?.checked_sub(hex(start)?)?)?;
        Some(Self { inode: inode.parse().ok()?, end, is_system_v: name.starts_with("/SYSV") })
    }
}

/// Leaves out each child that runs on its parent's memory, as one does between `vfork` and `execve`.
///
/// `kcmp` could say so directly, but containers refuse it. Instead, for each thread of a parent that waits in `vfork`,
/// one child of the parent's size is left out.
fn without_vfork_children(members: &[Stat]) -> Vec<Stat> {
    let sizes: HashMap<u32, u64> = members.iter().map(|stat| (stat.pid, stat.resident_bytes)).collect();
    let mut unmatched_vforks: HashMap<u32, usize> = HashMap::new();
    let mut borrows_memory = |child: &Stat| {
        let is_alike = |parent: &u64| parent.abs_diff(child.resident_bytes) <= parent / 16;
        let is_candidate = !child.has_run_program && child.resident_bytes >= SMALLEST_LENDER_BYTES;
        if !is_candidate || !sizes.get(&child.parent).is_some_and(is_alike) {
            return false;
        }
        let left = unmatched_vforks.entry(child.parent).or_insert_with(|| threads_in_vfork(child.parent));
        std::mem::replace(left, left.saturating_sub(1)) > 0
    };
    members.iter().filter(|stat| !borrows_memory(stat)).copied().collect()
}

fn threads_in_vfork(pid: u32) -> usize {
    let calls = threads_of(pid).filter_map(|thread| fs::read_to_string(thread.join("syscall")).ok());
    calls.filter(|call| is_vfork(call) == Some(true)).count()
}

/// `call` is the text of `/proc/PID/syscall`: the number of the call that the thread waits in, and its arguments.
fn is_vfork(call: &str) -> Option<bool> {
    let mut words = call.split(' ');
    let call = Sysno::new(words.next()?.parse().ok()?)?;
    let flags = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()? as i32;
    let wanted = libc::CLONE_VM | libc::CLONE_VFORK;
    let ruled_out = libc::CLONE_THREAD | libc::CLONE_PARENT;
    Some(call.name() == "vfork" || call == Sysno::clone && flags & (wanted | ruled_out) == wanted)
}

/// A process's share of private memory, swapped or not, and of the shared memory that it has touched.
fn proportional_sizes(stat: &Stat) -> (u64, u64) {
    let sizes = read_from_live_thread(stat.pid, "smaps_rollup").and_then(|text| {
        let bytes = |name| Some(field_of(&text, name, 10)? << 10);
        Some((bytes("Pss_Anon")? + bytes("SwapPss")?, bytes("Pss_Shmem")?))
    });
    sizes.unwrap_or((stat.resident_bytes, 0))
}

/// Reads a file about a process's memory. The first thread's copy is empty once that thread has ended.
fn read_from_live_thread(pid: u32, name: &str) -> Option<String> {
    let mut texts = threads_of(pid).take(4).filter_map(|thread| read_small(thread.join(name).to_str()?).ok());
    texts.find(|text| !text.is_empty())
}

/// The folder in `/proc` of each thread of a process.
pub fn threads_of(pid: u32) -> impl Iterator<Item = PathBuf> {
    entries_of(format!("/proc/{pid}/task"))
}

fn entries_of(folder: String) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// What `memfd_create` has made, which is in no process's resident size unless it is mapped.
fn memory_files(members: &[Stat]) -> HashMap<u64, u64> {
    let descriptors = members.iter().flat_map(|stat| entries_of(format!("/proc/{}/fd", stat.pid)));
    let in_memory = descriptors.filter(|path| {
        path.read_link().is_ok_and(|target| target.as_os_str().as_encoded_bytes().starts_with(b"/memfd:"))
    });
    in_memory.filter_map(|path| path.metadata().ok()).map(|status| (status.ino(), status.blocks() * 512)).collect()
}

fn system_v_bytes() -> u64 {
    const RESIDENT_COLUMN: usize = 14;
    let table = read_small("/proc/sysvipc/shm").unwrap_or_default();
    table.lines().filter_map(|line| line.split_whitespace().nth(RESIDENT_COLUMN)?.parse::<u64>().ok()).sum()
}

fn system_shared_bytes() -> u64 {
    read_small("/proc/meminfo").ok().and_then(|text| field_of(&text, "Shmem", 10)).unwrap_or(0) << 10
}

fn tmpfs_bytes(path: &Path) -> Option<u64> {
    let status = statfs(path).ok().filter(|status| status.filesystem_type() == TMPFS_MAGIC)?;
    Some(status.blocks().saturating_sub(status.blocks_free()) * status.block_size().unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_shared_memory_with_no_name_is_a_shared_mapping() {
        let parse = |modes, name| SharedMapping::parse(&format!("7f00-9f00 {modes} 00001000 00:01 42    {name}"));
        let mapping = |is_system_v| Some(SharedMapping { inode: 42, end: 0x3000, is_system_v });
        assert_eq!(parse("rw-s", "/dev/zero (deleted)"), mapping(false));
        assert_eq!(parse("---s", "/SYSV00000000 (deleted)"), mapping(true));
        assert_eq!([parse("rw-p", "/dev/zero"), parse("rw-s", "/work/data.db"), parse("rw-p", "")], [None, None, None]);
    }

    #[test]
    fn only_a_clone_that_lends_its_memory_to_a_child_is_a_vfork() {
        let clone = |flags: i32| is_vfork(&format!("{} {flags:#x} 0x0", Sysno::clone.id()));
        let lending = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        assert_eq!(clone(lending), Some(true));
        assert_eq!([clone(libc::CLONE_VFORK), clone(lending | libc::CLONE_THREAD)], [Some(false); 2]);
        assert_eq!(is_vfork("running\n"), None);
    }
}
