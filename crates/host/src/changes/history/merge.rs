//! Applies the records of several journals in the order of their times.
//!
//! A change through one hard link is a change of all the others. A file can have tens of thousands of those, so what
//! they share is kept once for the file, and all its names are visited only when somebody else has changed it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_protocol::journal::{Inode, Kind, Record, Status};

use super::{LastState, PathHistory};

/// The public fields become those of a [`super::History`].
#[derive(Default)]
pub struct Merge {
    pub paths: BTreeMap<PathBuf, PathHistory>,
    pub inodes: HashMap<Inode, Status>,
    pub moves: HashMap<PathBuf, Vec<PathBuf>>,
    pub foreign_moves: HashSet<PathBuf>,
    /// For each file with several names.
    names: HashMap<Inode, Names>,
    changed_by_others: HashSet<Inode>,
    /// For each segment that has not ended: the files that it has touched, by any name.
    in_use: HashMap<u64, HashSet<Inode>>,
}

/// The recorded names of one file.
#[derive(Default)]
struct Names {
    all: HashSet<PathBuf>,
    /// The first whose history starts with this file, and so has its oldest version.
    oldest: Option<PathBuf>,
    /// Those whose history starts with this file, and may have only its attributes.
    without_contents: Vec<PathBuf>,
}

impl Merge {
    pub fn apply(&mut self, segment: u64, end: SystemTime, record: Record) {
        match record {
            Record::Before { path, status, contents } => self.before(segment, end, path.into(), status, contents),
            Record::After { path, status } => self.after(segment, path.as_ref(), status),
            Record::InodeAfter(status) => self.share(&status),
            Record::Moved { from, to } => {
                if self.paths.get(Path::new(&from)).is_some_and(|history| history.has_foreign_change) {
                    self.foreign_moves.insert(PathBuf::from(&from));
                }
                self.moves.entry(from.into()).or_default().push(to.into());
            }
            Record::End => drop(self.in_use.remove(&segment)),
            Record::Start { .. } => {}
        }
    }

    /// A change between two segments shows in the path's status. One during a segment shows only in the other's record.
    pub fn apply_foreign(&mut self, record: Record) {
        if let Record::Before { path, .. } = record
            && let Some(history) = self.paths.get_mut(Path::new(&path))
        {
            history.has_foreign_change |= !history.open_in.is_empty();
        }
    }

    /// Call this after the last record.
    pub fn finish(mut self) -> Self {
        let names: Vec<PathBuf> = self.names.values().flat_map(|names| names.all.iter().cloned()).collect();
        names.iter().for_each(|name| self.catch_up(name));
        self.inodes.retain(|inode, _| !self.changed_by_others.contains(inode));
        self
    }

    fn before(&mut self, segment: u64, end: SystemTime, path: PathBuf, status: Option<Status>, contents: Option<u64>) {
        let inode = inode_of(&status);
        if let Some((inode, contents)) = inode.zip(contents) {
            self.add_contents(&path, inode, contents);
        }
        let oldest = inode.and_then(|inode| self.paths.get(self.names.get(&inode)?.oldest.as_ref()?));
        let (before, contents) = oldest.map_or((status.clone(), contents), |it| (it.before.clone(), it.contents));
        let linked = inode.filter(|_| before.as_ref().is_some_and(|before| before.links > 1));
        self.find_foreign_changes(&path, &status);
        self.in_use.entry(segment).or_default().extend(inode);

        let last = LastState::Until(end);
        let first = || PathHistory { before, contents, last, has_foreign_change: false, open_in: HashSet::new() };
        let history = self.paths.entry(path.clone()).or_insert_with(first);
        history.open_in.insert(segment);
        history.last = LastState::Until(end);
        if let Some(inode) = linked {
            self.add_name(inode, &path);
        }
    }

    fn after(&mut self, segment: u64, path: &Path, status: Option<Status>) {
        if let Some(status) = status.as_ref().filter(|status| status.kind == Kind::File && status.links > 1) {
            self.add_name(status.inode, path);
        }
        status.iter().for_each(|status| self.share(status));
        if let Some(history) = self.paths.get_mut(path) {
            history.open_in.remove(&segment);
            // After a forced restore, nobody else's work is left there.
            let is_back = history.before.as_ref().zip(status.as_ref()).is_some_and(|(a, b)| a.is_unchanged(b));
            history.has_foreign_change &= !is_back;
            history.last = LastState::Known(status);
        }
    }

    /// An earlier record of only the attributes gets the contents now.
    fn add_contents(&mut self, path: &Path, inode: Inode, contents: u64) {
        let others = self.names.get_mut(&inode).map(|names| std::mem::take(&mut names.without_contents));
        for name in others.iter().flatten().map(PathBuf::as_path).chain([path]) {
            if let Some(history) = self.paths.get_mut(name).filter(|history| inode_of(&history.before) == Some(inode)) {
                history.contents.get_or_insert(contents);
            }
        }
    }

    /// Marks the names that are not as commands left them, now that `path` is found to have `status`.
    fn find_foreign_changes(&mut self, path: &Path, status: &Option<Status>) {
        let inode = inode_of(status);
        // What a command has done to the file through another name is nobody else's change.
        let is_in_use = inode.is_some_and(|inode| self.in_use.values().any(|inodes| inodes.contains(&inode)));
        let last = inode.and_then(|inode| self.inodes.get(&inode));
        let is_as_left = last.zip(status.as_ref()).is_some_and(|(last, status)| last.is_unchanged(status));
        let others =
            inode.filter(|_| !is_in_use && !is_as_left).and_then(|inode| Some(self.names.get(&inode)?.all.clone()));
        for name in others.iter().flatten().map(PathBuf::as_path).chain([path]) {
            self.catch_up(name);
            let Some(history) = self.paths.get_mut(name).filter(|history| history.open_in.is_empty()) else { continue };
            let is_same_file = matches!(&history.last, LastState::Known(Some(last)) if Some(last.inode) == inode);
            let is_comparable = if is_same_file { !is_in_use } else { name == path };
            if is_comparable && !history.last.accounts_for(status.as_ref(), None) {
                history.has_foreign_change = true;
                self.changed_by_others.extend(inode);
            }
        }
    }

    fn add_name(&mut self, inode: Inode, path: &Path) {
        let names = self.names.entry(inode).or_default();
        let starts_with_file = self.paths.get(path).is_some_and(|history| inode_of(&history.before) == Some(inode));
        if names.all.insert(path.to_owned()) && starts_with_file {
            names.oldest.get_or_insert_with(|| path.to_owned());
            names.without_contents.push(path.to_owned());
        }
    }

    /// Notes how a file with several names has been left. Each name learns of that in [`Self::catch_up`].
    fn share(&mut self, status: &Status) {
        if self.names.contains_key(&status.inode) {
            self.inodes.insert(status.inode, status.clone());
        }
    }

    fn catch_up(&mut self, name: &Path) {
        if let Some(PathHistory { last: LastState::Known(Some(last)), .. }) = self.paths.get_mut(name)
            && self.names.get(&last.inode).is_some_and(|names| names.all.contains(name))
            && let Some(shared) = self.inodes.get(&last.inode)
        {
            *last = shared.clone();
        }
    }
}

/// The number of a removed link or folder is soon given to a file, so only files are compared.
fn inode_of(status: &Option<Status>) -> Option<Inode> {
    status.as_ref().filter(|status| status.kind == Kind::File).map(|status| status.inode)
}
