//! Has each change recorded before it is made, so that it can be undone.
//!
//! The store is out of the broker's reach, so the host saves what exists. That a path was absent needs no saving, and
//! the broker writes that into the journal itself.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use cordon_protocol::journal::{self, Intent, Record, SaveRequest, Tracking};
use cordon_protocol::link::Link;
use cordon_protocol::messages::{Order, Report};
use cordon_rules::files::Access;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rustix::fs::{FileType, RenameFlags};
use rustix::io::Errno;

use super::judge::Refusal;
use super::operation::Operation;
use crate::linux::broker::call::Change;
use crate::linux::broker::errno::errno;
use crate::linux::broker::resolve::{Entry, Inode, own_path};

/// How much the broker appends before it asks whether the store still has room.
const BYTES_BETWEEN_CHECKS: u64 = 64 << 10;

pub struct Recorder {
    tracking: Tracking,
    /// Each change holds this for reading until it has been made, so a checkpoint never falls in the middle of one.
    journal: RwLock<File>,
    recorded: Mutex<Recorded>,
    requests: Mutex<Link>,
    pauses: Link,
}

/// What is in the present journal.
#[derive(Default)]
struct Recorded {
    /// For each path, the most that may be done to it without asking the host again.
    intents: HashMap<PathBuf, Intent>,
    unchecked_bytes: u64,
}

/// Keep this until the change has been made.
pub type Permit<'a> = Option<RwLockReadGuard<'a, File>>;

type Result<T = ()> = std::result::Result<T, Refusal>;

impl Recorder {
    /// Gets from the host the journal, a socket for requests, and one on which the host pauses the broker.
    pub fn connect(tracking: Tracking, host: &Link) -> rustix::io::Result<Self> {
        let (_, given) = host.send(&Report::Recorder, &[]).and_then(|()| host.receive::<Order>()).map_err(errno)?;
        let [journal, requests, pauses] = given.try_into().map_err(|_| Errno::PROTO)?;
        let (requests, pauses) = (Link::new(requests.into()).into(), Link::new(pauses.into()));
        Ok(Self { tracking, journal: RwLock::new(journal.into()), recorded: Mutex::default(), requests, pauses })
    }

    /// Runs on a thread of its own. For a checkpoint, the host holds all changes back and then sends a new journal.
    pub fn follow_host(&self) {
        let mut is_connected = self.pauses.receive::<()>().is_ok();
        let mut journal = self.journal.write();
        while is_connected {
            let next = self.pauses.send(&(), &[]).and_then(|()| self.pauses.receive::<()>());
            let Some(next) = next.ok().and_then(|((), mut given)| given.pop()) else { break };
            (*journal, self.recorded.lock().intents) = (next.into(), HashMap::new());
            is_connected =
                parking_lot::RwLockWriteGuard::unlocked(&mut journal, || self.pauses.receive::<()>().is_ok());
        }
        // With no host nothing can be saved, so no further change is made. The time tells a later undo until when
        // the command ran.
        let _ = journal.set_modified(std::time::SystemTime::now());
        std::mem::forget(journal);
    }

    /// Records what `operation` is about to destroy. If that cannot be done, the operation is refused.
    pub fn record(&self, operation: &Operation<'_>) -> Result<Permit<'_>> {
        let changes_nothing = match operation {
            Operation::Open { file, how } => !how.writes() || file.kind() != FileType::RegularFile,
            other => matches!(other, Operation::Execute { .. }),
        };
        if changes_nothing {
            return Ok(None);
        }
        let journal = self.journal.read();
        match operation {
            Operation::Open { file, .. } | Operation::Change { file, change: Change::Length(_) } => {
                self.existing(file, Intent::Write)
            }
            Operation::Change { file, .. } => self.existing(file, Intent::SetAttributes),
            Operation::OpenNew { entry, .. } | Operation::Create { entry, .. } | Operation::Bind { entry, .. } => {
                self.new_name(&journal, entry)
            }
            // The file could be changed through that name unrecorded. Tools answer this error by copying.
            Operation::Link { file, entry }
                if self.tracked_path(file).is_some() && !self.tracking.covers(&entry.path) =>
            {
                Err(Errno::XDEV.into())
            }
            Operation::Link { file, entry } => {
                self.existing(file, Intent::Write).and_then(|()| self.new_name(&journal, entry))
            }
            Operation::Remove { entry, .. } if entry.kind().is_ok() => self.save(&entry.path, Intent::Remove),
            Operation::Rename { from, to, flags } => self.rename(&journal, from, to, *flags),
            Operation::Remove { .. } | Operation::Execute { .. } => Ok(()),
        }?;
        Ok(Some(journal))
    }

    fn tracked_path<'a>(&self, file: &'a Inode) -> Option<&'a Path> {
        file.last_path().filter(|path| file.status.st_nlink > 0 && self.tracking.covers(path))
    }

    fn existing(&self, file: &Inode, intent: Intent) -> Result {
        let Some(path) = self.tracked_path(file) else { return Ok(()) };
        self.save(path, intent)?;
        // A file that was unlinked and still has a name may be the very one that the store keeps as an old version.
        let present = std::fs::read_link(own_path(&file.handle)).unwrap_or_default();
        let is_unlinked = present != path && present.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
        if is_unlinked && rustix::fs::fstat(&file.handle)?.st_nlink > 0 { Err(Errno::NOENT.into()) } else { Ok(()) }
    }

    fn new_name(&self, journal: &File, entry: &Entry) -> Result {
        let path = &entry.path;
        // If the name is taken, the operation is going to fail.
        if !self.tracking.covers(path)
            || self.recorded.lock().intents.contains_key(path)
            || entry.kind() != Err(Errno::NOENT)
        {
            return Ok(());
        }
        self.append(journal, path, &Record::Before { path: path.into(), status: None, contents: None })?;
        self.recorded.lock().intents.insert(path.clone(), Intent::Remove);
        Ok(())
    }

    /// `path` is what a refusal names.
    fn append(&self, journal: &File, path: &Path, record: &Record) -> Result {
        let appended = record.append_to(journal).map_err(|error| unrecorded(path, error))?;
        let mut recorded = self.recorded.lock();
        recorded.unchecked_bytes += appended;
        if recorded.unchecked_bytes >= BYTES_BETWEEN_CHECKS {
            self.ask(path, &SaveRequest::Room(recorded.unchecked_bytes))?;
            recorded.unchecked_bytes = 0;
        }
        Ok(())
    }

    fn rename(&self, journal: &File, from: &Entry, to: &Entry, flags: RenameFlags) -> Result {
        let rename = |from: &Entry, to: &Entry| {
            self.ask(&from.path, &SaveRequest::Rename { from: (&from.path).into(), to: (&to.path).into() })
        };
        let leaves_ignored = self.tracking.ignores(&from.path) && self.tracking.covers(&to.path);
        if flags.contains(RenameFlags::EXCHANGE) {
            self.save(&to.path, Intent::Move).and_then(|()| rename(from, to)).and_then(|()| rename(to, from))?;
        } else if from.kind()? == FileType::Directory || leaves_ignored {
            rename(from, to)?;
        } else {
            self.save(&from.path, Intent::Move)?;
            if to.kind().is_err() { self.new_name(journal, to) } else { self.save(&to.path, Intent::Remove) }?;
            if self.tracking.covers(&from.path) && self.tracking.covers(&to.path) {
                self.append(journal, &to.path, &Record::Moved { from: (&from.path).into(), to: (&to.path).into() })?;
            }
        }
        Ok(())
    }

    fn save(&self, path: &Path, intent: Intent) -> Result {
        if !self.tracking.covers(path) || self.recorded.lock().intents.get(path).is_some_and(|done| *done >= intent) {
            return Ok(());
        }
        self.ask(path, &SaveRequest::Path(path.into(), intent))?;
        // The host keeps a file that is being removed by a hard link. If the removal fails, it has to hear of the
        // next write, so a removal is not remembered.
        if intent <= Intent::Write {
            self.recorded.lock().intents.insert(path.to_owned(), intent);
        }
        Ok(())
    }

    fn ask(&self, path: &Path, request: &SaveRequest) -> Result {
        let host = self.requests.lock();
        let answer = host.send(request, &[]).and_then(|()| host.receive::<std::result::Result<(), String>>());
        answer.map_err(|error| unrecorded(path, error))?.0.map_err(|reason| unrecorded(path, reason))
    }
}

fn unrecorded(path: &Path, cause: impl std::fmt::Display) -> Refusal {
    Refusal::Denied { access: Access::Write, path: path.to_owned(), denial: journal::unrecorded(cause) }
}
