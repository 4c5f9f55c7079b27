//! Vets changes to git folders, so that the host's git runs nothing that a command wrote.
//!
//! Git can be led to any folder, by a `.git` file, a link, a `commondir` or a remote's path, and a command can redirect
//! those at any time. So no pointer is followed here. Git takes its config and hooks only from a folder that has both
//! an `objects` and a `refs` entry, and in every such *git folder* this holds:
//!
//! - `config` changes only by a rename. The text is vetted, and a copy is put in place, which no descriptor or link
//!   that the command has kept can reach. The same goes for a `config.worktree` in any folder.
//! - No hook is created or changed. A hook is a file in `hooks` with no dot in its name.
//! - When a folder is about to get the second of the two entries, what it already holds is vetted and copied likewise.
//!
//! Each check holds a `flock` on the folder, which every sandbox's broker and file tools take.
//!
//! Git looks for the two entries and opens the config in separate steps. A command that swaps folders between those
//! steps is not stopped here.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_rules::case;
use cordon_rules::files::FileRules;
use rustix::fs::{self, AtFlags, Dir, FileType, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::allow_list::{first_refused_change, is_harmless, submodule_work_tree};
use crate::config::{self, MAX_CONFIG_BYTES, Setting};

/// Under this name a copy is made ready. No command may touch it.
const COPY: &str = "cordon-vetted.tmp";
/// `git status` and `git fetch` run these, and editors run those unasked. A relative `core.hooksPath` finds them in
/// any new worktree, so they are refused in every folder.
const BACKGROUND_HOOKS: [&str; 2] = ["post-index-change", "reference-transaction"];
/// A command can lock a folder too, so the wait is bounded.
const LOCK_ATTEMPTS: u32 = 2000;
const READ_FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

const NO_HOOKS: &str = "git.vetChanges, since the host's git would run this hook. Install hooks outside the sandbox";
const HALF_MADE: &str =
    "git.vetChanges, since this repository was left half made. Finish or remove it outside the sandbox";
/// The reason for refusing any change to a config that cannot be vetted.
pub const ONLY_WHOLE: &str =
    "git.vetChanges, under which git's config is only ever replaced whole, as `git config` does it";

/// Vets the changes of one command.
#[derive(Clone, Copy)]
pub struct Vetter<'a> {
    pub rules: &'a FileRules,
    /// The rules if every question gets a yes. Only what these let be written can be replaced by a copy.
    pub if_approved: &'a FileRules,
    /// False where the policy has opened git's config.
    pub vets_config: bool,
    /// False where the policy has opened git's hooks.
    pub vets_hooks: bool,
}

/// What is about to happen to a name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// An empty folder is made.
    NewFolder,
    /// A regular file is created, to be written through a descriptor.
    NewFile,
    /// Anything else is created there, or the file there is written in place or given another name.
    Write,
    /// Something is renamed to it.
    Rename,
    /// The file's mode changes.
    Mode,
}

/// Why a change may not happen.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The path, and the rule that forbids it.
    Denied(PathBuf, String),
    /// A system call failed.
    Failed(Errno),
}

/// Allows a change. Keep it until the change has been made, since it holds the folder's lock.
#[derive(Debug, Default)]
pub struct Permit {
    folder: Option<OwnedFd>,
    /// The change would give git a new config, so it must not be made as it is, but by [`Vetter::replace_config`].
    pub replaces_config: bool,
}

/// What git would make of a name, if it lay in a git folder.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Config,
    WorktreeConfig,
    HooksFolder,
    Hook,
    BackgroundHook,
    /// `objects` or `refs`.
    Marker,
    /// The folder with which `git refs migrate` starts.
    RefMigration,
    Copy,
}

type Result<T = ()> = std::result::Result<T, Refusal>;

impl Vetter<'_> {
    /// Whether changes to this path need vetting. It looks at the names alone, so it is cheap.
    pub fn concerns(&self, path: &Path) -> bool {
        self.role_of(path).is_some()
    }

    /// Vets a change to `path`, which is a real path. `folder` is its parent, and may be open with `O_PATH`.
    pub fn permit(&self, folder: BorrowedFd<'_>, path: &Path, change: Change) -> Result<Permit> {
        let denied = |reason: &str| Err(Refusal::Denied(path.to_owned(), reason.to_owned()));
        let Some(role) = self.role_of(path) else { return Ok(Permit::default()) };
        match (role, change) {
            (Role::Copy, _) => return denied(ONLY_WHOLE),
            // It would take `refs` away, which a protected repository cannot be given again.
            (Role::RefMigration, _) if self.rules.is_vetted_config(&path.with_file_name("config")) => {
                return denied("git.vetChanges. Migrate the format of refs outside the sandbox");
            }
            (Role::RefMigration, _) => return Ok(Permit::default()),
            (Role::Marker, Change::NewFolder) => {}
            (Role::Hook | Role::BackgroundHook, Change::Mode) => {}
            (_, Change::NewFolder | Change::Mode) => return Ok(Permit::default()),
            _ => {}
        }
        // This is a protected name, so the change has come this far only because the user has approved it.
        if self.rules.protected.covers(path) && role != Role::Marker {
            return Ok(Permit::default());
        }
        let folder = lock(folder, if role == Role::Hook { ".." } else { "." })?;
        let markers = [has(&folder, "objects")?, has(&folder, "refs")?];
        let is_git_folder = markers == [true, true];
        let is_config = role == Role::WorktreeConfig
            || role == Role::Config && (is_git_folder || self.rules.is_vetted_config(path));
        match role {
            _ if is_config && change == Change::Write => return denied(ONLY_WHOLE),
            Role::BackgroundHook => return denied(NO_HOOKS),
            Role::Hook if is_git_folder => return denied(NO_HOOKS),
            // `mv` answers this by copying, and then each file is judged by itself.
            Role::HooksFolder if is_git_folder && change == Change::Rename => return Err(Errno::XDEV.into()),
            Role::HooksFolder if is_git_folder => return denied(NO_HOOKS),
            Role::Marker if markers[0] != markers[1] && !has(&folder, path.file_name().unwrap_or_default())? => {
                self.vet_new_git_folder(&folder, path.parent().unwrap_or(path))?;
            }
            _ => {}
        }
        Ok(Permit { folder: Some(folder), replaces_config: is_config })
    }

    /// Whether the file at `path` could be written in place. Unlike [`Self::permit`], this never changes the folder.
    pub fn check_write(&self, folder: BorrowedFd<'_>, path: &Path) -> Result {
        if self.role_of(path) == Some(Role::Marker) {
            Ok(())
        } else {
            self.permit(folder, path, Change::Write).map(drop)
        }
    }

    /// Puts a copy of `new` in the place of the config at `path`, if all that it changes is allowed.
    pub fn replace_config(&self, permit: &Permit, path: &Path, new: File) -> Result {
        let (folder, name) = permit.folder.as_ref().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let old = match open_file(folder.as_fd(), name) {
            // Where git cannot read the old file either, none of its settings is in force.
            Ok(old) => config::parse(&read(&old)?).unwrap_or_default(),
            Err(Errno::NOENT) => Vec::new(),
            Err(error) => return Err(error.into()),
        };
        self.publish(folder, path, &old, &new)
    }

    fn role_of(&self, path: &Path) -> Option<Role> {
        let name = path.file_name()?;
        let is = |wanted: &str| case::is_same(name, wanted);
        let is_in_hooks = || path.parent().and_then(Path::file_name).is_some_and(|it| case::is_same(it, "hooks"));
        Some(match () {
            () if self.vets_hooks && BACKGROUND_HOOKS.into_iter().any(is) => Role::BackgroundHook,
            () if is(COPY) => Role::Copy,
            () if name.as_encoded_bytes().starts_with(b"ref_migration.") => Role::RefMigration,
            () if is("objects") || is("refs") => Role::Marker,
            () if self.vets_config && is("config") => Role::Config,
            () if self.vets_config && is("config.worktree") => Role::WorktreeConfig,
            () if self.vets_hooks && is("hooks") => Role::HooksFolder,
            () if self.vets_hooks && is_hook(name.as_encoded_bytes()) && is_in_hooks() => Role::Hook,
            () => return None,
        })
    }

    fn vet_new_git_folder(&self, folder: &OwnedFd, path: &Path) -> Result {
        let (config, hooks) = (path.join("config"), path.join("hooks"));
        for (is_vetted, name) in [(self.vets_config, "config"), (self.vets_hooks, "hooks")] {
            // An earlier command may have prepared it, and a protected path cannot be replaced by a copy.
            if is_vetted && self.if_approved.check_write(&path.join(name)).is_err() && has(folder, name)? {
                return Err(Refusal::Denied(path.join(name), HALF_MADE.to_owned()));
            }
        }
        if self.vets_config {
            match open_file(folder.as_fd(), "config") {
                Ok(file) => self.publish(folder, &config, &[], &file)?,
                Err(Errno::NOENT | Errno::ISDIR) => {}
                Err(Errno::LOOP | Errno::XDEV) => return Err(Refusal::Denied(config, ONLY_WHOLE.to_owned())),
                Err(error) => return Err(error.into()),
            }
        }
        if self.vets_hooks && has(folder, "hooks")? { renew_hooks(folder, &hooks) } else { Ok(()) }
    }

    fn publish(&self, folder: &OwnedFd, path: &Path, old: &[Setting], new: &File) -> Result {
        let (git_folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let denied = |why: String| Refusal::Denied(path.to_owned(), format!("git.vetChanges, since {why}"));
        let text = read(new)?;
        let settings = config::parse(&text).map_err(|error| denied(format!("line {} is malformed", error.line)))?;
        let is_allowed = |setting: &Setting| {
            is_harmless(setting)
                || submodule_work_tree(setting, git_folder).is_some_and(|top| self.rules.check_write(&top).is_ok())
        };
        if let Some(setting) = first_refused_change(old, &settings, is_allowed) {
            let key: String = setting.key().chars().take(200).collect();
            return Err(denied(match setting.is("core", "hookspath") {
                true => "core.hooksPath installs hooks. Install hooks outside the sandbox".to_owned(),
                false => format!(
                    "{} is not among the settings that are known to run no program. Set it outside the sandbox",
                    key.escape_debug()
                ),
            }));
        }
        let mode = Mode::from_raw_mode(fs::fstat(new)?.st_mode) & Mode::from_raw_mode(0o777);
        let _ = fs::unlinkat(folder, COPY, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut copy = File::from(fs::openat(folder, COPY, flags, Mode::RUSR)?);
        let written = copy.write_all(&text).map_err(errno).and_then(|()| fs::fchmod(&copy, mode));
        let published = written.and_then(|()| fs::renameat(folder, COPY, folder, name));
        Ok(published.inspect_err(|_| _ = fs::unlinkat(folder, COPY, AtFlags::empty()))?)
    }
}

/// Opens a regular file for reading, and follows no link. Any other kind of file gives `EISDIR` or `EXDEV`.
pub fn open_file(folder: BorrowedFd<'_>, name: impl AsRef<OsStr>) -> rustix::io::Result<File> {
    let ensure_regular = |status: fs::Stat| match FileType::from_raw_mode(status.st_mode) {
        FileType::RegularFile => Ok(()),
        FileType::Directory => Err(Errno::ISDIR),
        _ => Err(Errno::XDEV),
    };
    ensure_regular(fs::statat(folder, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW)?)?;
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = fs::openat(folder, name.as_ref(), flags, Mode::empty())?;
    ensure_regular(fs::fstat(&file)?).map(|()| file.into())
}

/// Refuses a `hooks` folder that has a hook, and otherwise moves its entries to a new one. A call that was judged while
/// the old folder had another name could still be about to create a hook in it.
fn renew_hooks(folder: &OwnedFd, path: &Path) -> Result {
    let denied = |path: PathBuf| Refusal::Denied(path, NO_HOOKS.to_owned());
    let old = match fs::openat(folder, "hooks", READ_FOLDER, Mode::empty()) {
        Err(Errno::LOOP | Errno::NOTDIR) => return Err(denied(path.to_owned())),
        opened => opened?,
    };
    let mut names: Vec<CString> = Vec::new();
    for entry in Dir::read_from(&old)? {
        let name = entry?.file_name().to_owned();
        if is_hook(name.as_bytes()) {
            return Err(denied(path.join(&*name.to_string_lossy())));
        }
        names.extend((!matches!(name.as_bytes(), b"." | b"..")).then_some(name));
    }
    let mode = Mode::from_raw_mode(fs::fstat(&old)?.st_mode);
    fs::renameat(folder, "hooks", folder, COPY)?;
    fs::mkdirat(folder, "hooks", Mode::RWXU)?;
    let new = fs::openat(folder, "hooks", READ_FOLDER, Mode::empty())?;
    fs::fchmod(&old, Mode::RWXU)?;
    names.iter().try_for_each(|name| fs::renameat(&old, name, &new, name))?;
    fs::fchmod(&new, mode)?;
    Ok(fs::unlinkat(folder, COPY, AtFlags::REMOVEDIR)?)
}

fn is_hook(name: &[u8]) -> bool {
    !name.contains(&b'.')
}

fn lock(start: BorrowedFd<'_>, name: &str) -> rustix::io::Result<OwnedFd> {
    let folder = fs::openat(start, name, READ_FOLDER, Mode::empty())?;
    for _ in 0..LOCK_ATTEMPTS {
        match fs::flock(&folder, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_millis(1)),
            locked => return locked.map(|()| folder),
        }
    }
    Err(Errno::BUSY)
}

fn has(folder: &OwnedFd, name: impl AsRef<OsStr>) -> rustix::io::Result<bool> {
    match fs::statat(folder, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(false),
        found => found.map(|_| true),
    }
}

fn read(file: &File) -> rustix::io::Result<Vec<u8>> {
    let mut text = Vec::new();
    let length = file.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut text).map_err(errno)?;
    if length as u64 > MAX_CONFIG_BYTES { Err(Errno::FBIG) } else { Ok(text) }
}

fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

impl From<Errno> for Refusal {
    fn from(error: Errno) -> Self {
        Self::Failed(error)
    }
}
