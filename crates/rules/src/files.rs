//! The one matcher that says whether a path may be read or written, and why not.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::glob::Glob;
use crate::paths::{Hit, PathRule, PathSet};

/// Rules over real paths: links were followed when the plan was made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileRules {
    /// Whether a path that no rule covers may be read.
    pub readable_by_default: bool,
    pub allow_read: PathSet,
    pub deny_read: PathSet,
    /// Hidden whatever `allow_read` says.
    pub secrets: PathSet,
    /// The sandbox's own folders. They lie in folders that are secrets, and are the only exception to those.
    pub own_folders: PathSet,
    pub allow_write: PathSet,
    /// An entry of `allow_write` that lies above one of these paths does not reach it.
    pub write_barriers: PathSet,
    pub deny_write: PathSet,
    /// The names that are always protected, and Cordon's own files.
    pub protected: PathSet,
    /// A repository's `modules` and `worktrees`. A new folder there would bring a config and hooks of its own.
    pub git_stores: PathSet,
    /// The folders that are in them already, which stay writable apart from their own protected names.
    pub git_stored: PathSet,
    /// Git's config files, which only the broker may replace, once it has vetted the change. No mount guards them.
    pub vetted_configs: PathSet,
    /// Protected names that may be removed: those of a linked worktree, and husky's scripts. No mount guards them.
    pub removable: PathSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Denial {
    /// No rule allows it, so a grant can.
    Unlisted(Access),
    /// Removing or replacing a name, or making it a link, takes an entry for its folder.
    UnlistedFolder,
    /// This rule forbids it.
    Rule(String),
}

impl Default for FileRules {
    fn default() -> Self {
        Self {
            readable_by_default: true,
            allow_read: PathSet::default(),
            deny_read: PathSet::default(),
            secrets: PathSet::default(),
            own_folders: PathSet::default(),
            allow_write: PathSet::default(),
            write_barriers: PathSet::default(),
            deny_write: PathSet::default(),
            protected: PathSet::ignoring_case(),
            git_stores: PathSet::ignoring_case(),
            git_stored: PathSet::default(),
            vetted_configs: PathSet::ignoring_case(),
            removable: PathSet::ignoring_case(),
        }
    }
}

impl FileRules {
    pub fn check(&self, access: Access, path: &Path) -> Result<(), Denial> {
        match access {
            Access::Read => self.check_read(path),
            Access::Write => self.check_write(path),
        }
    }

    /// The deepest rule wins. At equal depth `allowRead` beats `denyRead`, which beats `allowWrite`.
    pub fn check_read(&self, path: &Path) -> Result<(), Denial> {
        let is_lifted = |secret: &Hit<'_>| self.own_folders.deepest(path).is_some_and(|own| own.depth > secret.depth);
        if let Some(secret) = self.secrets.deepest(path).filter(|secret| !is_lifted(secret)) {
            return Err(secret.into());
        }
        let reopened_at = || self.allow_read.deepest(path).map(|hit| hit.depth);
        let writable_at = || self.writable_depth(path);
        match self.deny_read.deepest(path) {
            Some(deny) if reopened_at() >= Some(deny.depth) || writable_at() > Some(deny.depth) => Ok(()),
            Some(deny) => Err(deny.into()),
            None if self.readable_by_default || reopened_at().is_some() || writable_at().is_some() => Ok(()),
            None => Err(Denial::Unlisted(Access::Read)),
        }
    }

    /// A deny wins at any depth, and what is hidden cannot be written.
    pub fn check_write(&self, path: &Path) -> Result<(), Denial> {
        self.check_write_with(path, &[&self.vetted_configs, &self.removable])
    }

    /// Whether the name at `path` may be removed.
    pub fn check_write_to_remove(&self, path: &Path) -> Result<(), Denial> {
        self.check_write_with(path, &[&self.vetted_configs])
    }

    /// Whether `path` is itself one of the vetted configs, as opposed to lying beneath a folder of such a name.
    pub fn is_vetted_config(&self, path: &Path) -> bool {
        self.vetted_configs.covers(path) && !path.parent().is_some_and(|folder| self.vetted_configs.covers(folder))
    }

    /// Whether a git config at `path` may be replaced by one that has been vetted.
    pub fn check_vetted_change(&self, path: &Path) -> Result<(), Denial> {
        self.check_write_with(path, &[&self.removable])
    }

    /// Whether a folder may be made at `path`: where it may be written, and on the way to a missing `allowWrite` entry.
    pub fn check_new_folder(&self, path: &Path) -> Result<(), Denial> {
        let leads_through =
            |rule: &&PathRule| rule.glob.as_ref().is_some_and(Glob::is_exact) && !rule.progress_inside(path).is_dead();
        match self.check_write(path) {
            Err(Denial::Unlisted(_)) if self.allow_write.patterns_reaching(path).iter().any(leads_through) => Ok(()),
            decided => decided,
        }
    }

    fn check_write_with(&self, path: &Path, more_denies: &[&PathSet]) -> Result<(), Denial> {
        if let Some(deny) = self.write_deny(path).or_else(|| more_denies.iter().find_map(|set| set.deepest(path))) {
            return Err(deny.into());
        }
        match self.check_read(path) {
            Err(denial @ Denial::Rule(_)) => Err(denial),
            _ if self.writable_depth(path).is_some() => Ok(()),
            _ => Err(Denial::Unlisted(Access::Write)),
        }
    }

    /// The depth at which `allow_write` covers `path`.
    fn writable_depth(&self, path: &Path) -> Option<usize> {
        let depth = self.allow_write.deepest(path)?.depth;
        self.write_barriers.deepest(path).is_none_or(|barrier| barrier.depth <= depth).then_some(depth)
    }

    /// The rule of [`Self::denies`] that forbids writing `path`, apart from those that hide it.
    pub fn write_deny(&self, path: &Path) -> Option<Hit<'_>> {
        let is_unknown = |store: &Hit<'_>| self.git_stored.deepest(path).is_none_or(|known| known.depth <= store.depth);
        self.deny_write
            .deepest(path)
            .or_else(|| self.protected.deepest(path))
            .or_else(|| self.git_stores.deepest(path).filter(is_unknown))
    }

    pub fn has_patterns(&self) -> bool {
        self.denies()
            .into_iter()
            .chain([&self.allow_write, &self.allow_read])
            .any(|set| set.patterns().next().is_some())
    }

    /// Makes the write denies that are beneath `original` hold beneath each of `folders` too. See [`PathSet::repeat`].
    pub fn repeat_write_denies(&mut self, original: &Path, folders: &[PathBuf]) {
        let Self { deny_write, protected, git_stores, vetted_configs, removable, .. } = self;
        for set in [deny_write, protected, git_stores, vetted_configs, removable] {
            set.repeat(original, folders);
        }
    }

    /// Whether [`Self::repeat_write_denies`] has made rules, which have no mounts while the broker holds them.
    pub fn has_repetitions(&self) -> bool {
        self.denies().into_iter().chain(self.unmounted_denies()).any(PathSet::has_repetitions)
    }

    /// The denies that only the broker holds.
    pub fn unmounted_denies(&self) -> [&PathSet; 2] {
        [&self.vetted_configs, &self.removable]
    }

    /// The denies that every back end holds.
    pub fn denies(&self) -> [&PathSet; 5] {
        [&self.deny_write, &self.protected, &self.git_stores, &self.deny_read, &self.secrets]
    }
}

impl Denial {
    pub fn of_folder(self) -> Self {
        if self == Self::Unlisted(Access::Write) { Self::UnlistedFolder } else { self }
    }
}

impl From<Hit<'_>> for Denial {
    fn from(hit: Hit<'_>) -> Self {
        Self::Rule(hit.rule.source.to_string())
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlisted(Access::Read) => out.write_str("no entry of filesystem.allowRead covers it"),
            Self::Unlisted(Access::Write) => out.write_str("no entry of filesystem.allowWrite covers it"),
            Self::UnlistedFolder => out.write_str("no entry of filesystem.allowWrite covers its folder"),
            Self::Rule(source) => write!(out, "denied by {source}"),
        }
    }
}
