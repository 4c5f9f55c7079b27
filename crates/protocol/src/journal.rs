//! The journal of changes: what each path was before a command first touched it, and what the command left there.
//!
//! The broker and the host append to the same file, always ahead of the change. Later releases must read what this one
//! stored, so add to these types only at the end of an enum, and otherwise raise [`FORMAT_VERSION`].

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use cordon_rules::files::Denial;
use cordon_rules::paths::PathSet;
use serde::{Deserialize, Serialize};

/// The version of the journal and of the store around it.
pub const FORMAT_VERSION: u32 = 1;

/// For `enforcement.warnings`.
pub const WITHOUT_BROKER: &str = "with no broker, changes.track compares the writable folders before and after each \
    command, so whatever changes meanwhile counts as that command's, whoever did it";

/// A device number and an inode number.
pub type Inode = (u64, u64);

/// One entry of a journal, from which a command's changes are listed and undone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// The first record: whose changes these are.
    Start { command_id: String },
    /// What was at `path`, if anything. `contents` numbers the file in the store that has its bytes.
    Before { path: OsString, status: Option<Status>, contents: Option<u64> },
    /// What the command left at `path`, if anything.
    After { path: OsString, status: Option<Status> },
    /// How the command left a file that lost one of several hard links.
    InodeAfter(Status),
    /// The last record. A journal without it was cut short by a kill.
    End,
    /// What was at `from` is about to be renamed to `to`. Only `to` is sure to have records of its own.
    Moved { from: OsString, to: OsString },
}

/// What `lstat` and `readlink` say of a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub kind: Kind,
    /// The permission bits.
    pub mode: u32,
    pub owner: (u32, u32),
    pub inode: Inode,
    pub links: u64,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
}

/// The type of a file. A symbolic link carries its target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    Symlink(OsString),
    Fifo,
    /// A socket or a device, which cannot be made again.
    Special,
}

/// What is about to happen to a path, which decides how much of it has to be saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Intent {
    /// Its mode, owner or times change.
    SetAttributes,
    /// It is created, opened for writing, or given another hard link.
    Write,
    /// It goes on under another name.
    Move,
    /// It is unlinked, or something is renamed over it.
    Remove,
}

/// What a broker asks of the host before it makes a change. The answer is `Result<(), String>`, with the reason why
/// the change cannot be recorded.
#[derive(Debug, Serialize, Deserialize)]
pub enum SaveRequest {
    Path(OsString, Intent),
    /// Both names, and all that lies beneath the first.
    Rename {
        from: OsString,
        to: OsString,
    },
    /// The broker has appended this many bytes, and asks whether the store has room for more.
    Room(u64),
}

/// Which paths are recorded for one command.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tracking {
    /// The policy's writable paths, without the sandbox's own folders.
    pub writable: PathSet,
    /// The sandbox's own folders. A workspace may lie in one, as under `/tmp`.
    pub own: PathSet,
    pub ignored: PathSet,
}

impl Tracking {
    /// Whether a change to `path` is recorded.
    pub fn covers(&self, path: &Path) -> bool {
        !self.ignored.covers(path) && !self.is_own(path)
    }

    /// Whether `path` is the user's, and yet not recorded.
    pub fn ignores(&self, path: &Path) -> bool {
        self.ignored.covers(path) && !self.is_own(path)
    }

    fn is_own(&self, path: &Path) -> bool {
        let depth_in = |set: &PathSet| set.deepest(path).map(|hit| hit.depth);
        depth_in(&self.own).is_some_and(|own| depth_in(&self.writable) <= Some(own))
    }
}

impl Record {
    /// Appends with one write, so that the records of two processes do not mix. Returns the number of bytes.
    pub fn append_to(&self, mut journal: &File) -> io::Result<u64> {
        // The zero in front ends a record that a full disk cut short.
        let frame = [vec![0], postcard::to_stdvec_cobs(&(SystemTime::now(), self)).map_err(io::Error::other)?].concat();
        match journal.write(&frame)? {
            written if written == frame.len() => Ok(written as u64),
            _ => Err(io::ErrorKind::StorageFull.into()),
        }
    }

    /// The records in `bytes`, each with its time. One that was cut short is left out: its change was never made.
    pub fn read_all(bytes: &mut [u8]) -> impl Iterator<Item = (SystemTime, Self)> {
        bytes.split_mut(|&byte| byte == 0).filter_map(|frame| postcard::from_bytes_cobs(frame).ok())
    }
}

impl Status {
    /// Whether nobody has changed it between the two readings. A restored file has a new inode, and still counts.
    pub fn is_unchanged(&self, other: &Self) -> bool {
        let has_same_contents = self.kind != Kind::File || (self.size, self.modified) == (other.size, other.modified);
        self.kind == other.kind && self.mode == other.mode && has_same_contents
    }
}

/// Why a change is refused when it cannot be recorded.
pub fn unrecorded(cause: impl std::fmt::Display) -> Denial {
    Denial::Rule(format!("changes.track, since the change cannot be recorded: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};

    use super::*;

    #[test]
    fn a_record_that_was_cut_short_costs_no_other() {
        let mut journal = tempfile::tempfile().unwrap();
        let record = |name: &str| Record::Before { path: name.into(), status: None, contents: None };
        let length = record("first").append_to(&journal).unwrap() + record("second").append_to(&journal).unwrap();
        journal.set_len(length - 6).unwrap();
        journal.seek(io::SeekFrom::End(0)).unwrap();
        record("third").append_to(&journal).unwrap();

        let mut bytes = Vec::new();
        journal.rewind().and_then(|()| journal.read_to_end(&mut bytes)).unwrap();
        let read: Vec<_> = Record::read_all(&mut bytes).map(|(_, record)| record).collect();
        assert_eq!(read, [record("first"), record("third")]);
    }

    #[test]
    fn version_1_still_reads() {
        let status =
            Status { kind: Kind::File, mode: 0o644, owner: (1, 2), inode: (3, 4), links: 5, size: 6, modified: (7, 8) };
        let mut stored = [0, 4, 1, 2, 1, 5, 2, b'/', b'a', 1, 13, 0xa4, 3, 1, 2, 3, 4, 5, 6, 14, 16, 1, 9, 0];
        let expected = Record::Before { path: "/a".into(), status: Some(status), contents: Some(9) };
        assert_eq!(Record::read_all(&mut stored).next().map(|(_, record)| record), Some(expected));
    }
}
