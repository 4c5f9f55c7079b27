//! The third step: asks the rules about the real paths of an operation. Nothing here changes a file.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_rules::cursor::Cursor;
use cordon_rules::files::{Access, Denial, FileRules};
use cordon_rules::moves::{FileKind, MoveDecision};
use cordon_rules::paths::PathSet;
use rustix::fs::{self, Dir, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::devices::Devices;
use super::inherited::InheritedFiles;
use super::operation::Operation;
use crate::linux::broker::call::{Change, NewFile, OpenHow};
use crate::linux::broker::caller::Caller;
use crate::linux::broker::resolve::{Entry, Inode, own_path};

/// A folder that is deeper than this is not searched before a move. It has to be copied instead.
const MAX_SEARCH_DEPTH: usize = 64;

/// Everything that decides about a command's file calls.
#[derive(Clone)]
pub struct FilePolicy {
    pub rules: FileRules,
    /// The folders in which any Unix socket may be connected to.
    pub socket_folders: PathSet,
    pub inherited: InheritedFiles,
    /// Set where there are no mounts, so that the host's own `/dev` and `/proc` are in sight.
    pub host_devices: Option<Devices>,
}

/// Why an operation is not performed.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// A rule forbids it. This is reported as a violation.
    Denied { access: Access, path: PathBuf, denial: Denial },
    /// It fails with this error, and there is nothing to report.
    Failed(Errno),
}

/// Judges operations for one thread.
pub struct Judge<'a> {
    policy: &'a FilePolicy,
    cursor: RefCell<Cursor<'a>>,
}

type Result<T = ()> = std::result::Result<T, Refusal>;

impl<'a> Judge<'a> {
    pub fn new(policy: &'a FilePolicy) -> Self {
        Self { policy, cursor: Cursor::new(&policy.rules).into() }
    }

    /// Whether the policy allows `operation`.
    pub fn check(&self, caller: &Caller, operation: &Operation<'_>) -> Result {
        match operation {
            Operation::Open { file, how } => self.check_open(caller, file, how),
            Operation::Create { entry, new: NewFile::Symlink { .. } } => self.check_new_symlink(entry),
            Operation::Create { entry, new: NewFile::Folder { .. } } if !self.is_unrestricted(&entry.path) => {
                self.policy.rules.check_new_folder(&entry.path).map_err(|denial| denied_creation(entry, denial))
            }
            Operation::OpenNew { entry, .. } | Operation::Create { entry, .. } | Operation::Bind { entry, .. } => {
                self.check_creation(entry)
            }
            Operation::Link { file, entry } => self.check_hard_link(file, entry),
            Operation::Rename { from, to, flags } => self.check_rename(from, to, *flags),
            Operation::Remove { entry, .. } => self.check_removal(entry),
            Operation::Change { file, change } => self.check_change(file, change),
            Operation::Execute { program: Some(file) } => self.check_readable(file),
            Operation::Execute { program: None } => Ok(()),
        }
    }

    /// Whether the policy lets the command see a file.
    pub fn check_readable(&self, file: &Inode) -> Result {
        self.check_file(Access::Read, file).map_err(|denial| denied_file(Access::Read, file, denial))
    }

    /// Whether a file that exists may be opened in this way.
    pub fn check_open(&self, caller: &Caller, file: &Inode, how: &OpenHow) -> Result {
        let FilePolicy { inherited, host_devices, .. } = self.policy;
        let is_in = |folder| file.path.as_ref().is_some_and(|path| path.starts_with(folder));
        let is_device = matches!(file.kind(), FileType::CharacterDevice | FileType::BlockDevice);
        let wanted = [
            (Access::Write, how.writes() && !inherited.is_writable(file)),
            (Access::Read, how.reads() && !inherited.is_readable(file)),
        ];
        for (access, _) in wanted.into_iter().filter(|(_, is_wanted)| *is_wanted) {
            let verdict = match (self.check_file(access, file), host_devices) {
                (Err(_), Some(_)) if access == Access::Write && is_own_thread_name(caller, file) => Ok(()),
                (Err(denial @ Denial::Rule(_)), _) => Err(denial),
                (_, Some(devices)) if is_device => devices.check(caller, file),
                // These two are the sandbox's own mounts, which need no entry in the policy.
                (Err(_), None) if is_in("/dev") || is_in("/proc") => Ok(()),
                (verdict, _) => verdict,
            };
            verdict.map_err(|denial| denied_file(access, file, denial))?;
        }
        Ok(())
    }

    /// Whether the verdict on a rename depends on the type of the file, which must then not be swapped meanwhile.
    pub fn depends_on_file_type(&self, from: &Entry, to: &Entry) -> bool {
        let folders = &self.policy.socket_folders;
        folders.covers(&from.path) != folders.covers(&to.path)
    }

    fn check_creation(&self, entry: &Entry) -> Result {
        if self.is_unrestricted(&entry.path) {
            return Ok(());
        }
        self.policy.rules.check_write(&entry.path).map_err(|denial| denied_creation(entry, denial))
    }

    fn check_new_symlink(&self, entry: &Entry) -> Result {
        let rules = &self.policy.rules;
        let verdict = rules.check_write(&entry.path).map_err(Denial::of_folder);
        verdict.and_then(|()| rules.check_symlink(&entry.path)).map_err(|denial| denied_creation(entry, denial))
    }

    fn check_removal(&self, entry: &Entry) -> Result {
        if self.is_unrestricted(&entry.path) {
            return Ok(());
        }
        self.policy.rules.check_removal(&entry.path).or_else(|denial| {
            // Removing what is not there is no violation. `rm -f` does it all the time.
            entry.kind()?;
            Err(denied_write(&entry.path, denial))
        })
    }

    fn check_hard_link(&self, file: &Inode, entry: &Entry) -> Result {
        self.check_creation(entry)?;
        // A second name would be a way to write the file. Tools answer this error by copying, as between mounts.
        self.check_file(Access::Write, file).map_err(|_| Errno::XDEV)?;
        self.keep_sockets_out(file.kind(), file.last_path(), &entry.path)?;
        if file.kind() == FileType::Symlink {
            self.policy.rules.check_symlink(&entry.path).map_err(|denial| denied_write(&entry.path, denial))?;
        }
        Ok(())
    }

    fn check_rename(&self, from: &Entry, to: &Entry, flags: RenameFlags) -> Result {
        let kind = from.kind()?;
        if [from, to].into_iter().any(|entry| has_left(&self.policy.socket_folders, entry)) {
            return Err(Errno::XDEV.into());
        }
        let is_plain = kind == FileType::RegularFile && !flags.contains(RenameFlags::EXCHANGE);
        if is_plain && self.is_unrestricted(&from.path) && self.is_unrestricted(&to.path) {
            return Ok(());
        }
        self.check_removal(from)?;
        let rules = &self.policy.rules;
        if flags.contains(RenameFlags::EXCHANGE) {
            // The name is not merely removed, but gets other contents.
            rules.check_write(&from.path).map_err(|denial| denied_write(&from.path, denial))?;
        } else if rules.is_vetted_config(&to.path) {
            // No rename will be made. The file's text is vetted next, and a copy of it takes the config's place.
            return rules.check_vetted_change(&to.path).map_err(|denial| denied_write(&to.path, denial));
        }
        if !self.is_unrestricted(&to.path) {
            // A grant for the new name alone is enough only if nothing has to be replaced.
            let verdict = self.policy.rules.check_write(&to.path);
            let verdict = verdict.map_err(|denial| if to.kind().is_ok() { denial.of_folder() } else { denial });
            let verdict = verdict.and_then(|()| self.policy.rules.check_removal(&to.path));
            verdict.map_err(|denial| denied_write(&to.path, denial))?;
        }
        self.check_move(kind, from, to)?;
        if flags.contains(RenameFlags::EXCHANGE) { self.check_move(to.kind()?, to, from) } else { Ok(()) }
    }

    fn check_move(&self, kind: FileType, from: &Entry, to: &Entry) -> Result {
        self.keep_sockets_out(kind, Some(&from.path), &to.path)?;
        let kind = match kind {
            FileType::Directory => FileKind::Folder,
            FileType::Symlink => FileKind::Symlink,
            _ => FileKind::Other,
        };
        let search = |guarded: &PathSet| find_guarded(guarded, from.folder.as_fd(), from.bare_name(), &from.path, 0);
        let search = |guarded: &PathSet| search(guarded).unwrap_or(MoveDecision::CopyInstead);
        match self.policy.rules.check_move(kind, &from.path, &to.path, search) {
            MoveDecision::Allowed => Ok(()),
            MoveDecision::CopyInstead => Err(Errno::XDEV.into()),
            MoveDecision::Refused(path, denial) => Err(denied_write(&path, denial)),
        }
    }

    fn check_change(&self, file: &Inode, change: &Change) -> Result {
        // `git init` changes the config's mode, to find out whether the file system keeps modes.
        let rules = &self.policy.rules;
        let is_vetted = |path: &Path| rules.is_vetted_config(path) && rules.check_vetted_change(path).is_ok();
        if matches!(change, Change::Mode(_)) && file.last_path().is_some_and(is_vetted) {
            return Ok(());
        }
        // Writing to an inherited stream would change its length and times anyway.
        if matches!(change, Change::Length(_) | Change::Times(_)) && self.policy.inherited.is_writable(file) {
            return Ok(());
        }
        self.check_file(Access::Write, file).map_err(|denial| denied_file(Access::Write, file, denial))
    }

    /// A pipe or a file in memory has no path that a rule could name, and so is allowed.
    fn check_file(&self, access: Access, file: &Inode) -> std::result::Result<(), Denial> {
        match file.last_path().filter(|path| !self.is_unrestricted(path)) {
            None => Ok(()),
            Some(path) => match self.policy.rules.check(access, path) {
                Err(Denial::Unlisted(_)) if file.is_in_memory() => Ok(()),
                verdict => verdict,
            },
        }
    }

    /// A socket of the host's must not be brought into a folder where every socket may be connected to.
    fn keep_sockets_out(&self, kind: FileType, from: Option<&Path>, to: &Path) -> Result {
        let folders = &self.policy.socket_folders;
        let enters = || folders.covers(to) && !from.is_some_and(|from| folders.covers(from));
        if matches!(kind, FileType::Socket | FileType::Directory) && enters() {
            Err(Errno::XDEV.into())
        } else {
            Ok(())
        }
    }

    /// A shortcut for the usual case, in which no rule is near.
    fn is_unrestricted(&self, path: &Path) -> bool {
        self.cursor.borrow_mut().is_unrestricted(path)
    }
}

impl From<Errno> for Refusal {
    fn from(error: Errno) -> Self {
        Self::Failed(error)
    }
}

/// Whether an entry's folder has been moved out of `folders` since its path was read, which was before the name lock
/// was taken. It may then have been given a socket of the host's, which its old path would pass off as the sandbox's.
fn has_left(folders: &PathSet, entry: &Entry) -> bool {
    entry.path.parent().is_some_and(|folder| folders.covers(folder))
        && !std::fs::read_link(own_path(&entry.folder)).is_ok_and(|folder| folders.covers(&folder))
}

/// Whether this is `/proc/PID/comm` or `/proc/PID/task/TID/comm` of the caller's own process.
fn is_own_thread_name(caller: &Caller, file: &Inode) -> bool {
    let in_proc = file.path.as_deref().and_then(Path::to_str).and_then(|path| path.strip_prefix("/proc/"));
    match in_proc.unwrap_or_default().split('/').collect::<Vec<_>>()[..] {
        [process, "comm"] | [process, "task", _, "comm"] => {
            caller.process().is_ok_and(|own| process.parse() == Ok(own))
        }
        _ => false,
    }
}

fn denied_write(path: &Path, denial: Denial) -> Refusal {
    Refusal::Denied { access: Access::Write, path: path.to_owned(), denial }
}

fn denied_file(access: Access, file: &Inode, denial: Denial) -> Refusal {
    Refusal::Denied { access, path: file.last_path().map(Path::to_owned).unwrap_or_default(), denial }
}

/// Creating what is already there is no violation. `mkdir -p` does it all the time.
fn denied_creation(entry: &Entry, denial: Denial) -> Refusal {
    match entry.kind() {
        Ok(_) => Errno::EXIST.into(),
        Err(Errno::NOENT) => denied_write(&entry.path, denial),
        Err(error) => error.into(),
    }
}

/// Searches the folder `name` of `parent`, whose real path is `path`, for anything that `guarded` covers.
fn find_guarded(
    guarded: &PathSet,
    parent: BorrowedFd<'_>,
    name: &OsStr,
    path: &Path,
    depth: usize,
) -> rustix::io::Result<MoveDecision> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = match fs::openat(parent, name, flags, Mode::empty()) {
        Err(Errno::NOTDIR | Errno::LOOP) => return Ok(MoveDecision::Allowed),
        _ if depth > MAX_SEARCH_DEPTH => return Ok(MoveDecision::CopyInstead),
        opened => opened?,
    };
    for entry in Dir::read_from(&folder)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        let inner = path.join(name);
        if let Some(hit) = guarded.deepest(&inner) {
            return Ok(MoveDecision::Refused(inner.clone(), hit.into()));
        }
        if matches!(entry.file_type(), FileType::Directory | FileType::Unknown) {
            match find_guarded(guarded, folder.as_fd(), name, &inner, depth + 1)? {
                MoveDecision::Allowed => {}
                other => return Ok(other),
            }
        }
    }
    Ok(MoveDecision::Allowed)
}

#[cfg(test)]
mod tests;
