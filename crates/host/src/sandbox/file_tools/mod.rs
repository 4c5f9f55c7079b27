//! An agent's file tools: the host's own reads, searches and changes, under a sandbox's policy.
//!
//! No kernel mechanism confines the host, and commands may be rearranging the same folders meanwhile. So each tool
//! resolves its path to one with no symbolic link in it, asks the matcher about that path, and then opens it one name
//! at a time without following links. If a command swaps a link in between, the open fails.
//!
//! Every change goes through `FileTools::change`, which judges all of it before any of it is made.

mod asking;
mod change;
mod edit;
pub(super) mod git;
mod gitignore;
mod glob;
mod grep;
mod read;
mod tree;
mod walk;
mod write;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use cordon_platform::{backend, links};
use cordon_policy::Policy;
use cordon_protocol::error::Step;
use cordon_protocol::mounts::is_kernel_path;
use cordon_protocol::plan::Plan;
use cordon_rules::files::{Access, Denial, FileRules};
pub use rustix::fs::FileType;
use rustix::io::Errno;
use serde_json::Value;

pub use self::edit::Edit;
pub use self::glob::{Found, SearchOptions};
pub use self::grep::{GrepOptions, Match};
pub use self::read::{Contents, Entry, Range, Status};
pub use self::write::{WriteFlag, WriteOptions};
use super::Sandbox;
use super::approvals::Approvals;
use super::grants::file_grant;
use super::recent_plan;

/// The most that a tool holds in memory of one file.
pub const MAX_FILE_BYTES: u64 = 512 << 20;
/// Stands for the command in questions and in the audit log.
const COMMAND_ID: &str = "file tool";

type Result<T, E = FileError> = std::result::Result<T, E>;

/// Why a file tool failed.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The policy forbids it, and nothing has changed.
    #[error("cannot {} {}: {denial}", if *access == Access::Read { "read" } else { "write" }, path.display())]
    Refused {
        access: Access,
        path: PathBuf,
        denial: Denial,
        /// The narrowest layer that would allow it.
        grant: Option<Box<Value>>,
    },
    #[error("cannot edit {0}: the old text is not in the file")]
    NoMatch(String),
    #[error("cannot edit {0}: the old text is there more than once. Give more of the text around it, or set `all`")]
    AmbiguousMatch(String),
    /// The caller gave up, and nothing has changed.
    #[error("the operation was aborted")]
    Aborted,
    #[error(transparent)]
    Other(#[from] cordon_protocol::Error),
}

/// One call of a file tool, with the rules that were in force when it was made.
#[derive(Clone)]
pub struct FileTools {
    sandbox: Arc<Sandbox>,
    policy: Arc<Policy>,
    plan: Arc<Plan>,
    is_aborted: Arc<AtomicBool>,
    approvals: Arc<Approvals>,
    /// The rules if every question gets a yes. Only a change that is refused needs them.
    if_approved: OnceLock<Option<FileRules>>,
}

impl FileTools {
    /// Setting `is_aborted` ends a read or a search early, and stops a change that has not begun.
    pub fn new(sandbox: Arc<Sandbox>, policy: Arc<Policy>, is_aborted: Arc<AtomicBool>) -> Result<Self> {
        Ok(Self {
            plan: sandbox.file_plan(&policy)?,
            sandbox,
            policy,
            is_aborted,
            approvals: Arc::new(Approvals::new(COMMAND_ID)),
            if_approved: OnceLock::new(),
        })
    }

    /// Where `path` leads, with every link followed.
    fn resolve(&self, path: &str) -> PathBuf {
        recent_plan::resolve(&self.plan.files, &self.policy.anchor(path))
    }

    /// The same for a path that starts at `folder` if it is relative.
    fn resolve_in(&self, folder: &Path, path: &str) -> PathBuf {
        if Path::new(path).starts_with("~") {
            self.resolve(path)
        } else {
            recent_plan::resolve(&self.plan.files, &folder.join(path))
        }
    }

    /// Where the last name of `path` is. If that name is a link, this is the link and not its target.
    fn resolve_name(&self, path: &str) -> PathBuf {
        let anchored = self.plan.files.on_host(&self.policy.anchor(path));
        match anchored.parent().zip(anchored.file_name()) {
            Some((folder, name)) if anchored.is_symlink() => links::resolve(folder).real.join(name),
            _ => self.resolve(path),
        }
    }

    /// What the rules say of a resolved path.
    fn check(&self, access: Access, path: &Path) -> Result<(), Denial> {
        self.check_by(&self.plan.files.rules, access, path)
    }

    fn check_by(&self, rules: &FileRules, access: Access, path: &Path) -> Result<(), Denial> {
        // A command has its own /proc, /dev and /sys. The host's would give away its variables and its memory.
        if is_kernel_path(path) {
            return Err(Denial::Rule("the rule that file tools stay out of /proc, /dev and /sys".into()));
        }
        rules.check(access, path)
    }

    fn permit_read(&self, path: PathBuf) -> Result<PathBuf> {
        self.check(Access::Read, &path).map_err(|denial| self.refusal(Access::Read, &path, denial)).map(|()| path)
    }

    /// Whether a rule may open something beneath this hidden folder.
    fn may_hold_readable(&self, folder: &Path) -> bool {
        let rules = &self.plan.files.rules;
        let reaches_beneath = [&rules.allow_read, &rules.allow_write].into_iter().any(|allowed| {
            allowed.anchored_beneath(folder).next().is_some()
                || allowed.patterns_reaching(folder).iter().any(|rule| !rule.progress_inside(folder).is_dead())
        });
        reaches_beneath && !is_kernel_path(folder)
    }

    /// Whether a listing includes `path`.
    fn is_shown(&self, path: &Path) -> bool {
        self.check(Access::Read, path).is_ok() && !self.is_placeholder(path)
    }

    /// Only the few paths that could be one are looked at.
    fn is_placeholder(&self, path: &Path) -> bool {
        let is_hidden_name = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
        let is_in_top_folder = path.parent() == Some(&self.policy.cwd);
        (is_in_top_folder || path.iter().rev().take(2).any(is_hidden_name)) && backend::is_placeholder(path)
    }

    /// What commands see in place of a file whose secrets are masked.
    fn masked_text(&self, path: &Path) -> Option<&[u8]> {
        self.plan.files.masked.iter().find(|(masked, _)| masked == path).map(|(_, shown)| shown.as_slice())
    }

    fn refusal(&self, access: Access, path: &Path, denial: Denial) -> FileError {
        let grant = file_grant(path, &denial, &self.policy).map(Box::new);
        FileError::Refused { access, path: path.to_owned(), denial, grant }
    }

    /// Runs `work` with the permissions of the policy's `runAs`.
    fn as_user<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        backend::as_user(self.policy.config.run_as, || Ok(work())).step("become the user that runAs names")?
    }

    fn ensure_not_aborted(&self) -> Result<()> {
        if self.is_aborted.load(Ordering::Relaxed) { Err(FileError::Aborted) } else { Ok(()) }
    }
}

fn too_large() -> io::Error {
    Errno::FBIG.into()
}
