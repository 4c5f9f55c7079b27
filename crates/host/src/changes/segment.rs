//! Writes one journal: the old state of each path ahead of its first change, and the new state at the end.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_platform::backend;
use cordon_protocol::journal::{Inode, Intent, Kind, Record, Status, Tracking};
use rustix::fs::OFlags;

use super::opened_folders::OpenedFolders;
use super::tree::{self, Entry};
use super::versions::{CLOCK_TICK, Versions};

/// What a file takes on a disk at the least, so that a flood of small ones is bounded too.
const BLOCK_BYTES: u64 = 4096;

/// One journal that is being written, and what has been saved for it so far.
pub struct Segment {
    pub number: u64,
    pub journal: File,
    /// A restore must work when the store is full, so it is not held to the limit.
    pub ignores_limit: bool,
    /// Whether it began with all of [`Self::record_trees`]. Only then is a path with no record a new one.
    pub has_saved_trees: bool,
    versions: Arc<Versions>,
    /// Each recorded path, and whether no more has to be saved of it.
    recorded: HashMap<PathBuf, bool>,
    /// The files that lost a name.
    unlinked: HashSet<Inode>,
    /// How much of the journal has been searched for the broker's own records.
    bytes_read: u64,
}

impl Segment {
    /// Creates the run's next journal, whose first record names the command.
    pub fn start(versions: &Arc<Versions>, command_id: &str) -> io::Result<Self> {
        let (number, journal) = versions.run.create_journal()?;
        let (recorded, unlinked) = Default::default();
        let segment = Self {
            number,
            journal,
            ignores_limit: false,
            has_saved_trees: false,
            versions: versions.clone(),
            recorded,
            unlinked,
            bytes_read: 0,
        };
        segment.append(&Record::Start { command_id: command_id.to_owned() }).map(|()| segment)
    }

    /// Saves what `intent` would destroy at `path`. If this fails, the change must not be made.
    pub fn record(&mut self, path: &Path, intent: Intent) -> io::Result<()> {
        let entry = match Entry::at(path) {
            Err(error) if tree::is_dead_end(&error) => return self.record_absence(path),
            entry => entry?,
        };
        let Some((mut status, _)) = entry.status()? else { return self.record_absence(path) };
        let is_file = status.kind == Kind::File;
        if is_file && status.links > 1 {
            self.versions.detach(status.inode)?;
            status = entry.status()?.ok_or(io::ErrorKind::NotFound)?.0;
        }
        if is_file && intent >= Intent::Move {
            self.unlinked.insert(status.inode);
            if status.links > 1 {
                self.versions.keep_inode(&entry, &status);
            }
        }

        let saves_contents = is_file && intent > Intent::SetAttributes;
        if self.recorded.get(path).is_some_and(|is_complete| *is_complete || !saves_contents) {
            return Ok(());
        }
        self.reserve(if saves_contents { status.size.max(BLOCK_BYTES) } else { 0 })?;
        let contents = saves_contents.then(|| self.versions.save(&entry, &status, intent == Intent::Remove));
        self.record_before(path, Some(status), contents.transpose()?)
    }

    /// A renamed folder changes the path of all that is in it.
    pub fn record_rename(&mut self, from: &Path, to: &Path, tracking: &Tracking) -> io::Result<()> {
        self.read_brokers_records()?;
        tree::walk(from, |source| {
            let target: PathBuf = to.iter().chain(source.strip_prefix(from).unwrap_or(source)).collect();
            self.record_move(source, &target, tracking).map(|()| true)
        })
    }

    /// Records both names of one file or folder that is about to be moved.
    pub fn record_move(&mut self, from: &Path, to: &Path, tracking: &Tracking) -> io::Result<()> {
        for (path, intent) in [(from, Intent::Move), (to, Intent::Remove)] {
            if tracking.covers(path) {
                self.record(path, intent)?;
            }
        }
        // What a command has just built in an ignored folder is its own work.
        if tracking.covers(to) && (tracking.covers(from) || tracking.ignores(from) && !self.is_new(from)) {
            self.reserve(0)?;
            self.append(&Record::Moved { from: from.into(), to: to.into() })?;
        }
        Ok(())
    }

    /// Whether `path` was created after this segment began. False where the file system does not say.
    fn is_new(&self, path: &Path) -> bool {
        let [path, journal] = [path.symlink_metadata(), self.journal.metadata()].map(|it| it?.created());
        matches!((path, journal), (Ok(path), Ok(journal)) if path > journal)
    }

    /// With no broker to say what will change, all that can be written is saved.
    pub fn record_trees(&mut self, tracking: &Tracking) -> io::Result<()> {
        let saved = walk_tracked(tracking, |path| {
            let Some((status, changed)) = tree::status_and_change_time(path)? else { return Ok(()) };
            let save = || self.versions.save_unless_known(&Entry::at(path)?, &status, changed);
            let contents = (status.kind == Kind::File).then(save).transpose()?;
            self.record_before(path, Some(status), contents)
        });
        self.has_saved_trees = saved.is_ok();
        if saved.is_err() {
            // What happens to those paths from now on is not this segment's work.
            self.finish().ok();
            self.recorded.clear();
        }
        saved
    }

    /// Finishes a segment that began with [`Self::record_trees`]. Its journal keeps only the paths that have changed.
    pub fn compare_trees(&mut self, tracking: &Tracking) -> io::Result<()> {
        walk_tracked(tracking, |path| self.record_absence(path))?;
        let journal = self.versions.run.journal(self.number);
        let (mut bytes, draft) = (std::fs::read(&journal)?, journal.with_extension("draft"));
        self.journal = File::options().read(true).append(true).create(true).open(&draft)?;
        self.versions.run.release(bytes.len() as u64);
        for (saved, record) in Record::read_all(&mut bytes) {
            if let Record::Before { path, status: Some(before), .. } = &record
                && let Ok(Some((status, changed))) = tree::status_and_change_time(path.as_ref())
                && status == *before
                && changed + CLOCK_TICK < saved
            {
                self.recorded.remove(Path::new(path));
            } else {
                self.append(&record)?;
            }
        }
        self.finish()?;
        std::fs::rename(draft, journal)
    }

    /// Notes how each recorded path has been left. Returns those that could be files which the command has open.
    pub fn finish(&mut self) -> io::Result<Vec<PathBuf>> {
        self.read_brokers_records()?;
        let mut files = Vec::new();
        for &inode in &self.unlinked {
            self.versions.detach(inode)?;
            if let Some(status) = tree::status(&self.versions.run.inode_link(inode))? {
                self.append(&Record::InodeAfter(status))?;
            }
        }
        let mut opened = OpenedFolders::default();
        for (path, &is_saved) in &self.recorded {
            let status = opened.status(path);
            let may_be_file = status.as_ref().map_or(true, |it| it.as_ref().is_some_and(|it| it.kind == Kind::File));
            files.extend((is_saved && may_be_file).then(|| path.clone()));
            // A path that cannot be looked at gets no record, and is later judged by its change time.
            let Ok(status) = status else { continue };
            self.append(&Record::After { path: path.into(), status })?;
        }
        self.append(&Record::End)?;
        self.versions.run.publish_size();
        Ok(files)
    }

    /// Saves those of `files` that are still open for writing, since no call will announce their next change.
    pub fn record_open_files(&mut self, files: &[PathBuf]) -> io::Result<()> {
        let mut opened = OpenedFolders::default();
        // One failure must not leave the other files unrecorded.
        files.iter().map(|path| self.record_if_open(path, &mut opened)).fold(Ok(()), Result::and)
    }

    fn record_if_open(&mut self, path: &Path, opened: &mut OpenedFolders) -> io::Result<()> {
        let Some(status) = opened.status(path)?.filter(|it| it.kind == Kind::File) else {
            return Ok(());
        };
        let file = Entry::at(path).and_then(|entry| entry.open(&status, OFlags::RDONLY));
        let is_unused = file.is_ok_and(|file| !cordon_sys::may_have_writers(&file));
        if is_unused { Ok(()) } else { self.record(path, Intent::Write) }
    }

    fn record_absence(&mut self, path: &Path) -> io::Result<()> {
        if self.recorded.contains_key(path) { Ok(()) } else { self.record_before(path, None, None) }
    }

    fn record_before(&mut self, path: &Path, status: Option<Status>, contents: Option<u64>) -> io::Result<()> {
        let is_complete = contents.is_some() || status.as_ref().is_none_or(|status| status.kind != Kind::File);
        self.append(&Record::Before { path: path.into(), status, contents })?;
        self.recorded.insert(path.to_owned(), is_complete);
        Ok(())
    }

    /// The broker itself records that a path was absent, which spares it a question for each new file.
    fn read_brokers_records(&mut self) -> io::Result<()> {
        let mut bytes = vec![0; (self.journal.metadata()?.len() - self.bytes_read) as usize];
        self.journal.read_exact_at(&mut bytes, self.bytes_read)?;
        // The broker may be in the middle of a record, which is then read next time.
        bytes.truncate(bytes.iter().rposition(|&byte| byte == 0).map_or(0, |last| last + 1));
        self.bytes_read += bytes.len() as u64;
        for (_, record) in Record::read_all(&mut bytes) {
            if let Record::Before { path, status: None, .. } = record {
                self.recorded.entry(path.into()).or_insert(true);
            }
        }
        Ok(())
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        if self.ignores_limit {
            self.versions.run.count(bytes);
            return Ok(());
        }
        self.versions.run.reserve(bytes)
    }

    fn append(&self, record: &Record) -> io::Result<()> {
        record.append_to(&self.journal).map(|bytes| self.versions.run.count(bytes))
    }
}

/// Visits each path that commands can write and that is tracked, once. Cordon's placeholders are left out.
fn walk_tracked(tracking: &Tracking, mut visit: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    let mut seen = HashSet::new();
    tracking.writable.iter().try_for_each(|rule| {
        tree::walk(rule.base(), |path| {
            let is_writable = tracking.writable.covers(path);
            let leads_on = rule.glob.is_some() && !rule.progress_inside(path).is_dead();
            let is_due = is_writable && tracking.covers(path) && seen.insert(path.to_owned());
            (is_due && !backend::is_placeholder(path))
                .then(|| visit(path))
                .transpose()
                .map(|_| is_due || !is_writable && leads_on)
        })
    })
}
