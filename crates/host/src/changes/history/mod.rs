//! Merges journals into the first and the last state of each path, and lists the net changes.

mod merge;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cordon_protocol::journal::{Inode, Kind, Record, Status};
use rustix::fs::OFlags;
use serde::Serialize;

use self::merge::Merge;
use super::opened_folders::OpenedFolders;
use super::tree::Entry;
use super::versions::Versions;

/// How long after a journal's last write its command may still have been writing, if it was killed.
const TIME_TO_DIE: Duration = Duration::from_millis(500);

/// What a set of journals says of each path, taken together.
pub struct History<'a> {
    pub versions: &'a Versions,
    /// Each folder comes before what is in it.
    pub paths: BTreeMap<PathBuf, PathHistory>,
    /// How commands last left each file that has several names, unless somebody else has changed it too.
    pub inodes: HashMap<Inode, Status>,
    /// From each path that was renamed to the paths that it was renamed to.
    pub moves: HashMap<PathBuf, Vec<PathBuf>>,
    /// Those among them that held somebody else's change when they were renamed.
    pub foreign_moves: HashSet<PathBuf>,
    /// The time of the first record.
    pub started: SystemTime,
}

/// One path, from the first of the segments to the last.
pub struct PathHistory {
    pub before: Option<Status>,
    /// The number of its old contents. A file has none if only its attributes were changed.
    pub contents: Option<u64>,
    last: LastState,
    /// Somebody else changed it between two of the segments, or during one.
    has_foreign_change: bool,
    /// The segments that have touched it and not yet said how they left it.
    open_in: HashSet<u64>,
}

enum LastState {
    Known(Option<Status>),
    /// Whatever was done to it until this time is taken to be the commands' work.
    Until(SystemTime),
}

/// The net effect on one path.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub path: String,
    pub kind: ChangeKind,
    pub is_directory: bool,
}

/// How a path differs between the start and the end, whatever happened in between.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

impl<'a> History<'a> {
    /// Reads the journals of `segments`, and merges their records by time. `others` were written meanwhile, and what
    /// they record counts as somebody else's work.
    pub fn load(versions: &'a Versions, segments: &[u64], others: &HashSet<u64>) -> io::Result<Self> {
        let mut records = Vec::new();
        for &number in segments.iter().chain(others) {
            let journal = versions.run.journal(number);
            let (mut bytes, last_write) = (fs::read(&journal)?, journal.metadata()?.modified()?);
            let mut time = SystemTime::UNIX_EPOCH;
            for (written, record) in Record::read_all(&mut bytes) {
                // A journal keeps its own order even if the clock was set back.
                time = time.max(written);
                records.push((time, number, last_write + TIME_TO_DIE, record));
            }
        }
        records.sort_by_key(|(time, ..)| *time);
        let first = records.iter().find(|(_, segment, ..)| !others.contains(segment));
        let (started, mut merge) = (first.map_or_else(SystemTime::now, |(time, ..)| *time), Merge::default());
        for (_, segment, end, record) in records {
            if others.contains(&segment) { merge.apply_foreign(record) } else { merge.apply(segment, end, record) }
        }
        let Merge { paths, inodes, moves, foreign_moves, .. } = merge.finish();
        Ok(Self { versions, paths, inodes, moves, foreign_moves, started })
    }

    /// The paths that the commands left other than they found them, each with how they left it.
    pub fn changed(&self) -> impl Iterator<Item = (&Path, &PathHistory, Option<Status>)> {
        let all = self.paths.iter().map(|(path, history)| (path.as_path(), history, history.after(path)));
        all.filter(|(path, history, after)| !self.is_as_before(path, history, after.as_ref()))
    }

    /// Whether the commands left `path` other than they found it.
    pub fn was_changed(&self, path: &Path, history: &PathHistory) -> bool {
        !self.is_as_before(path, history, history.after(path).as_ref())
    }

    /// Sorted by path. A folder that was added or deleted is one entry.
    pub fn changes(&self) -> Vec<Change> {
        let (mut changes, mut whole_folder) = (Vec::new(), None);
        for (path, history, after) in self.changed() {
            if whole_folder.is_some_and(|folder| path.starts_with(folder)) {
                continue;
            }
            let [was_directory, is_directory] = [&history.before, &after].map(is_directory);
            whole_folder = (was_directory != is_directory).then_some(path);
            let (kind, is_directory) = match (&history.before, &after) {
                (None, _) => (ChangeKind::Added, is_directory),
                (_, None) => (ChangeKind::Deleted, was_directory),
                _ => (ChangeKind::Modified, is_directory),
            };
            changes.push(Change { path: path.display().to_string(), kind, is_directory });
        }
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        changes
    }

    /// Whether `status`, which is or was that of `path`, has the type, the mode and the contents that it first had.
    pub fn is_as_before(&self, path: &Path, history: &PathHistory, status: Option<&Status>) -> bool {
        match (&history.before, status) {
            (Some(before), Some(status)) if (&before.kind, before.mode) == (&status.kind, status.mode) => {
                let Some(contents) = history.contents else { return true };
                // Equal times prove nothing, since a command can set them. Once the file has gone, they are all there is.
                before.size == status.size && self.has_contents(path, status, contents).unwrap_or(before == status)
            }
            (before, status) => before.is_none() && status.is_none(),
        }
    }

    /// Fails if the file is no longer as `status` says.
    fn has_contents(&self, path: &Path, status: &Status, contents: u64) -> io::Result<bool> {
        let mut opened = OpenedFolders::default();
        let present = opened.status(path)?.filter(|it| it.is_unchanged(status)).ok_or(io::ErrorKind::NotFound)?;
        have_same_bytes(Entry::at(path)?.open(&present, OFlags::RDONLY)?, self.versions.open(contents)?)
    }
}

impl PathHistory {
    /// Whether all that has happened to the path was done by the commands. `present` is its status and change time.
    pub fn is_own_work(&self, present: Option<&(Status, SystemTime)>) -> bool {
        !self.has_foreign_change && self.last.accounts_for(present.map(|(status, _)| status), present.map(|it| it.1))
    }

    fn after(&self, path: &Path) -> Option<Status> {
        match &self.last {
            LastState::Known(status) => status.clone(),
            LastState::Until(_) => OpenedFolders::default().status(path).unwrap_or_else(|_| self.before.clone()),
        }
    }
}

impl LastState {
    fn accounts_for(&self, status: Option<&Status>, changed: Option<SystemTime>) -> bool {
        match (self, status) {
            (Self::Known(Some(last)), Some(status)) => last.is_unchanged(status),
            (Self::Known(last), _) => last.is_none() && status.is_none(),
            // A folder's change time follows its entries, which are judged by themselves.
            (Self::Until(_), Some(Status { kind: Kind::Directory, .. })) => true,
            (Self::Until(end), _) => changed.is_none_or(|changed| changed <= *end),
        }
    }
}

/// False for an absent path, and for a link to a folder.
pub fn is_directory(status: &Option<Status>) -> bool {
    status.as_ref().is_some_and(|status| status.kind == Kind::Directory)
}

fn have_same_bytes(one: File, other: File) -> io::Result<bool> {
    let [mut one, mut other] = [one, other].map(|file| BufReader::with_capacity(64 << 10, file));
    loop {
        let (these, those) = (one.fill_buf()?, other.fill_buf()?);
        let length = these.len().min(those.len());
        if length == 0 || these[..length] != those[..length] {
            return Ok(these.is_empty() && those.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
