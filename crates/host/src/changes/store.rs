//! Where old versions are kept, how much room they get, and when they are pruned.
//!
//! ```text
//! STORE/v1/RUN/run.json      the project and the time; locked while the run is in use
//!              size          how many bytes the run takes
//!              journals/N    one for each segment
//!              contents/N    old versions
//!              inodes/D-I    hard links to files that lost one of several names
//! ```

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use cordon_platform::random;
use cordon_protocol::journal::{FORMAT_VERSION, Inode};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A finished run is pruned once it is this old, or once its project has this many newer ones.
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_RUNS_IN_PROJECT: usize = 50;
/// Other runs learn of a run's growth at least this often.
const PUBLISH_EVERY_BYTES: u64 = 1 << 20;
const MEBIBYTE: f64 = (1 << 20) as f64;
const DESCRIPTION: &str = "run.json";

/// The folder that holds the saved runs of all projects. Several processes may use it at once.
#[derive(Clone)]
pub struct Store(PathBuf);

/// What is stored about a run as JSON, so that it can be listed without being opened.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunDescription {
    pub id: String,
    /// The policy's `cwd`, as text.
    pub project: String,
    pub started: SystemTime,
}

/// All that one sandbox recorded. It is not pruned while this value exists.
pub struct Run {
    pub description: RunDescription,
    store: Store,
    folder: PathBuf,
    _lock: File,
    next_journal: AtomicU64,
    next_contents: AtomicU64,
    usage: Mutex<Usage>,
}

struct Usage {
    own: u64,
    published: u64,
    others: u64,
    max_mb: f64,
}

impl Store {
    /// Touches nothing on disk. Each format version has a subfolder of its own.
    pub fn at(folder: &Path) -> Self {
        Self(folder.join(format!("v{FORMAT_VERSION}")))
    }

    /// Starts a run, and prunes the finished ones that are due.
    pub fn create_run(&self, project: &Path, max_mb: f64) -> io::Result<Run> {
        let id = random::hex::<4>().map_err(io::Error::other)?;
        let description = RunDescription { id, project: project.display().to_string(), started: SystemTime::now() };
        let folder = self.0.join(&description.id);
        for part in ["journals", "contents", "inodes"] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join(part))?;
        }
        // It is locked before it has any text, so no other process can take it for a finished run.
        let lock = File::create_new(folder.join(DESCRIPTION))?;
        lock.lock_shared()?;
        io::Write::write_all(&mut &lock, &serde_json::to_vec(&description)?)?;
        self.prune_old();
        self.load(description, lock, max_mb)
    }

    /// Opens a finished run. Fails with [`ErrorKind::WouldBlock`] while another process uses it.
    pub fn open_run(&self, description: RunDescription) -> io::Result<Run> {
        let lock = File::open(self.0.join(&description.id).join(DESCRIPTION))?;
        lock.try_lock()?;
        self.load(description, lock, f64::INFINITY)
    }

    /// Newest first.
    pub fn runs(&self) -> Vec<RunDescription> {
        let folders = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let read = |folder: fs::DirEntry| serde_json::from_slice(&fs::read(folder.path().join(DESCRIPTION)).ok()?).ok();
        let mut runs: Vec<RunDescription> = folders.filter_map(read).collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.started));
        runs
    }

    fn load(&self, description: RunDescription, lock: File, max_mb: f64) -> io::Result<Run> {
        let folder = self.0.join(&description.id);
        let next_number = |part| -> io::Result<AtomicU64> {
            let numbers = fs::read_dir(folder.join(part))?.flatten();
            let highest = numbers.filter_map(|entry| entry.file_name().to_str()?.parse::<u64>().ok()).max();
            Ok(highest.map_or(0, |number| number + 1).into())
        };
        let own = self.size_of(&description.id);
        Ok(Run {
            next_journal: next_number("journals")?,
            next_contents: next_number("contents")?,
            usage: Mutex::new(Usage { own, published: own, others: self.size_apart_from(&description.id), max_mb }),
            description,
            store: self.clone(),
            folder,
            _lock: lock,
        })
    }

    fn size_of(&self, id: &str) -> u64 {
        fs::read_to_string(self.0.join(id).join("size")).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
    }

    fn size_apart_from(&self, id: &str) -> u64 {
        let ids = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        ids.filter(|other| other != id).map(|other| self.size_of(&other.to_string_lossy())).sum()
    }

    fn prune_old(&self) {
        let mut newer = std::collections::HashMap::<String, usize>::new();
        for run in self.runs() {
            let count = newer.entry(run.project.clone()).or_default();
            *count += 1;
            if *count > MAX_RUNS_IN_PROJECT || run.started.elapsed().is_ok_and(|age| age > MAX_AGE) {
                self.prune(&run.id);
            }
        }
    }

    /// Removes a run unless it is in use, and returns the bytes that this frees.
    fn prune(&self, id: &str) -> u64 {
        let (folder, size) = (self.0.join(id), self.size_of(id));
        let Some(_lock) = File::open(folder.join(DESCRIPTION)).ok().filter(|lock| lock.try_lock().is_ok()) else {
            return 0;
        };
        remove_run(&folder).map_or(0, |()| size)
    }
}

/// The journals go first, so that a kill leaves none whose old versions are missing.
fn remove_run(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder.join("journals")).ok();
    fs::remove_dir_all(folder)
}

impl Run {
    /// The number that the next segment will get.
    pub fn next_segment(&self) -> u64 {
        self.next_journal.load(Ordering::SeqCst)
    }

    /// Takes the next segment's number, and opens a new file for appending and reading.
    pub fn create_journal(&self) -> io::Result<(u64, File)> {
        let number = self.next_journal.fetch_add(1, Ordering::SeqCst);
        Ok((number, File::options().read(true).append(true).create_new(true).open(self.journal(number))?))
    }

    /// Where a segment's journal is, whether or not it exists.
    pub fn journal(&self, number: u64) -> PathBuf {
        self.folder.join(format!("journals/{number}"))
    }

    /// Takes an unused number for a saved version. No file is made yet.
    pub fn new_contents(&self) -> u64 {
        self.next_contents.fetch_add(1, Ordering::Relaxed)
    }

    /// Where the saved version with this number is kept.
    pub fn contents(&self, number: u64) -> PathBuf {
        self.folder.join(format!("contents/{number}"))
    }

    /// Where the store keeps its own hard link to this file.
    pub fn inode_link(&self, (device, number): Inode) -> PathBuf {
        self.folder.join(format!("inodes/{device}-{number}"))
    }

    /// Applies from the next reservation on. Nothing is pruned now.
    pub fn set_max_mb(&self, max_mb: f64) {
        self.usage.lock().max_mb = max_mb;
    }

    /// Takes room in the store. Finished runs give up theirs, oldest first, but only if that makes enough.
    pub fn reserve(&self, bytes: u64) -> io::Result<()> {
        let mut usage = self.usage.lock();
        let fits = |usage: &Usage, others: u64| (usage.own + others + bytes) as f64 <= usage.max_mb * MEBIBYTE;
        if !fits(&usage, usage.others) && fits(&usage, 0) {
            usage.others = self.store.size_apart_from(&self.description.id);
            let mut runs = self.store.runs();
            while let Some(oldest) = runs.pop().filter(|_| !fits(&usage, usage.others)) {
                usage.others = usage.others.saturating_sub(self.store.prune(&oldest.id));
            }
        }
        if !fits(&usage, usage.others) {
            let reason = format!("the store of changes is full (changes.maxMB is {})", usage.max_mb);
            return Err(io::Error::new(ErrorKind::QuotaExceeded, reason));
        }
        drop(usage);
        self.count(bytes);
        Ok(())
    }

    /// Counts what has been stored whatever the limit, such as the end of a journal.
    pub fn count(&self, bytes: u64) {
        let mut usage = self.usage.lock();
        usage.own += bytes;
        if usage.own.abs_diff(usage.published) >= PUBLISH_EVERY_BYTES {
            usage.others = self.store.size_apart_from(&self.description.id);
            drop(usage);
            self.publish_size();
        }
    }

    /// Gives back room in the count. It removes no file.
    pub fn release(&self, bytes: u64) {
        let mut usage = self.usage.lock();
        usage.own = usage.own.saturating_sub(bytes);
    }

    /// Removes the run from the store, when nothing in it can be asked for any more.
    pub fn discard(&self) {
        remove_run(&self.folder).ok();
    }

    /// Tells other runs how large this one is.
    pub fn publish_size(&self) {
        let mut usage = self.usage.lock();
        // If this fails, the disk is full, which stops the next change by itself.
        fs::write(self.folder.join("size"), usage.own.to_string()).ok();
        usage.published = usage.own;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_finished_runs_give_up_their_room() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path());
        let run_of = |mebibytes: u64| {
            let run = store.create_run(Path::new("/project"), 10.0).unwrap();
            run.reserve(mebibytes << 20).map(|()| run)
        };
        let (finished, live) = (run_of(4).unwrap().description.id.clone(), run_of(4).unwrap());
        let ids = || store.runs().into_iter().map(|run| run.id).collect::<Vec<_>>();
        assert!(run_of(11).is_err() && ids().contains(&finished), "nothing is pruned in vain");
        let third = run_of(4).unwrap();
        assert!(!ids().contains(&finished) && ids().contains(&live.description.id));
        assert!(third.reserve(4 << 20).unwrap_err().to_string().contains("changes.maxMB"));
    }

    #[test]
    fn a_project_keeps_its_newest_runs() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path());
        let finish = |project: &str| store.create_run(Path::new(project), 1.0).unwrap().description.id.clone();
        let (other, first) = (finish("/other"), finish("/project"));
        (0..MAX_RUNS_IN_PROJECT).for_each(|_| drop(finish("/project")));
        let ids: Vec<_> = store.runs().into_iter().map(|run| run.id).collect();
        assert_eq!((ids.len(), ids.contains(&other), ids.contains(&first)), (MAX_RUNS_IN_PROJECT + 1, true, false));
    }
}
