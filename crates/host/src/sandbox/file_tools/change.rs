//! The one way by which a file tool changes anything.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cordon_protocol::error::Step;
use cordon_protocol::journal::{self, Intent, Tracking};
use cordon_rules::files::{Access, Denial, FileRules};
use cordon_rules::moves::{FileKind, MoveDecision};
use rustix::fs::FileType;

use super::{FileError, FileTools, Result};
use crate::changes::segment::Segment;

/// One step of what a tool is about to do. Its paths are resolved: there is no link on the way to them.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// A file is created, replaced by a new one, or written in place.
    Write(PathBuf),
    MakeFolder(PathBuf),
    /// A missing folder is made on the way to what the tool was asked for.
    MakeParent(PathBuf),
    /// When a folder is removed, all that it holds is listed too.
    Remove(PathBuf, FileType),
    /// When a folder is moved, all that it holds is listed too. Whatever is at `to` is replaced.
    Move {
        from: PathBuf,
        to: PathBuf,
        kind: FileType,
    },
}

impl Change {
    /// The path that it changes, and for a move the new one too.
    fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Write(path) | Self::MakeFolder(path) | Self::MakeParent(path) | Self::Remove(path, _) => vec![path],
            Self::Move { from, to, .. } => vec![from, to],
        }
    }

    /// Saves what it would destroy.
    fn record(&self, segment: &mut Segment, tracking: &Tracking) -> io::Result<()> {
        let (path, intent) = match self {
            Self::Write(path) | Self::MakeFolder(path) | Self::MakeParent(path) => (path, Intent::Write),
            Self::Remove(path, _) => (path, Intent::Remove),
            Self::Move { from, to, .. } => return segment.record_move(from, to, tracking),
        };
        if tracking.covers(path) { segment.record(path, intent) } else { Ok(()) }
    }
}

impl FileTools {
    /// Judges every one of `changes`, and only then has `perform` make them. A refusal therefore changes nothing.
    pub(super) fn change<T: Send>(&self, changes: &[Change], perform: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let paths = changes.iter().flat_map(Change::paths);
        let plan = self.sandbox.plan_for_changing(&self.policy, self.plan.clone(), paths)?;
        let up_to_date = Self { plan, if_approved: Default::default(), ..self.clone() };
        changes.iter().try_for_each(|change| up_to_date.judge(change))?;
        // Agents call tools in parallel, and two edits of one file must not both start from its old text.
        let _one_at_a_time = self.sandbox.state.file_changes.lock();
        let _move_lock = self.lock_moves(changes.iter().any(|change| matches!(change, Change::Move { .. })))?;
        self.ensure_not_aborted()?;
        let Some((tracker, tracking)) =
            self.sandbox.state.changes.tracker(&self.policy)?.zip(self.plan.tracking.as_ref())
        else {
            return self.as_user(perform);
        };
        let recorded = tracker.record_own(|segment| {
            for change in changes {
                let unrecorded = |cause| self.refusal(Access::Write, change.paths()[0], journal::unrecorded(cause));
                change.record(segment, tracking).map_err(unrecorded)?;
            }
            self.as_user(perform)
        });
        recorded.step("record the change")?
    }

    /// Applies the rules that the broker applies to the same change by a command, and asks where it would ask.
    pub(super) fn judge(&self, change: &Change) -> Result<()> {
        self.judge_without_asking(change).or_else(|refusal| self.ask_about(change, refusal))
    }

    fn judge_without_asking(&self, change: &Change) -> Result<()> {
        let rules = &self.plan.files.rules;
        let refuse = |path: &Path, denial| self.refusal(Access::Write, path, denial);
        match change {
            Change::Write(path) | Change::MakeFolder(path) => {
                self.check(Access::Write, path).map_err(|denial| refuse(path, denial))
            }
            Change::MakeParent(path) => match self.check(Access::Write, path) {
                // An entry of allowWrite is of no use unless the folders on the way to it can be made.
                Err(Denial::Unlisted(_))
                    if self.plan.files.rules.allow_write.anchored_beneath(path).next().is_some()
                        || self.plan.files.rules.check_new_folder(path).is_ok() =>
                {
                    Ok(())
                }
                checked => checked.map_err(|denial| refuse(path, denial)),
            },
            Change::Remove(path, _) => self.check_removal(rules, path).map_err(|denial| refuse(path, denial)),
            Change::Move { from, to, kind } => self.judge_move(rules, from, to, *kind),
        }
    }

    fn check_removal(&self, rules: &FileRules, path: &Path) -> Result<(), Denial> {
        self.check_by(rules, Access::Write, path).map_err(Denial::of_folder)?;
        rules.check_removal(path)
    }

    pub(super) fn judge_move(
        &self,
        rules: &FileRules,
        from: &Path,
        to: &Path,
        kind: FileType,
    ) -> Result<(), FileError> {
        let refuse = |path: &Path, denial| self.refusal(Access::Write, path, denial);
        let by_rule = |path, rule: &str| refuse(path, Denial::Rule(format!("the rule that {rule}")));
        self.check_removal(rules, from).map_err(|denial| refuse(from, denial))?;
        self.check_removal(rules, to).map_err(|denial| refuse(to, denial))?;
        let kind = match kind {
            // Commands may connect to any socket in some folders, so one of the host's must not be taken there.
            FileType::Socket => return Err(by_rule(from, "file tools do not move sockets")),
            FileType::Directory => FileKind::Folder,
            FileType::Symlink => FileKind::Symlink,
            _ => FileKind::Other,
        };
        // There is no need to search a folder, since all that it holds is judged too.
        match rules.check_move(kind, from, to, |_| MoveDecision::Allowed) {
            MoveDecision::Allowed => Ok(()),
            MoveDecision::Refused(path, denial) => Err(refuse(&path, denial)),
            MoveDecision::CopyInstead => {
                Err(by_rule(to, "a folder with guarded names in it is filled one file at a time"))
            }
        }
    }

    /// Takes the lock by which a sandbox's brokers keep names from changing between a check and its call.
    fn lock_moves(&self, is_exclusive: bool) -> Result<Option<File>> {
        let Some(path) = &self.plan.move_lock else { return Ok(None) };
        let locked = File::open(path)
            .and_then(|file| if is_exclusive { file.lock() } else { file.lock_shared() }.map(|()| file));
        Ok(Some(locked.step("take the sandbox's lock on moves")?))
    }
}

/// A [`Change::MakeParent`] for each folder above `path` that does not exist, outermost first.
pub(super) fn missing_parents(path: &Path) -> Vec<Change> {
    let is_missing = |folder: &&Path| folder.symlink_metadata().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
    let mut missing: Vec<_> = path.ancestors().skip(1).take_while(is_missing).map(Path::to_owned).collect();
    missing.reverse();
    missing.into_iter().map(Change::MakeParent).collect()
}

/// Whether `changes` include making this folder on the way.
pub(super) fn makes_parent(changes: &[Change], folder: &Path) -> bool {
    changes.iter().any(|change| matches!(change, Change::MakeParent(path) if path == folder))
}
