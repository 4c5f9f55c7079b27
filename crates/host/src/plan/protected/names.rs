//! The protected names of one policy, and the protection of those in one folder.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use cordon_platform::links::{self, Resolved};
use cordon_policy::Policy;
use cordon_policy::protected::{GIT_CONFIG, GIT_FILE, GIT_HOOKS, IN_EVERY_FOLDER, PARTS_OF_FOLDERS, is_opened_by};
use cordon_protocol::plan::Placeholder;
use cordon_rules::case;
use cordon_rules::paths::PathRule;

use crate::plan::git_files::is_absence;
use crate::plan::planner::FilePlanner;
use crate::plan::scan::Scanner;

/// A protected name, with the rule's wording for messages.
#[derive(Clone)]
pub struct Name {
    /// Relative to the folder in which it is protected.
    pub path: String,
    is_folder: bool,
    source: Arc<str>,
}

/// What a command may still do to a protected path.
#[derive(Clone, Copy, PartialEq)]
pub enum Leeway {
    None,
    /// Remove it, as with the linked worktree that it belongs to.
    Removal,
    /// Replace it with a config that the broker has vetted.
    VettedChange,
}

/// Adds the rules for protected names to a plan.
pub struct Protector<'a> {
    pub planner: &'a mut FilePlanner,
    pub policy: &'a Policy,
    pub scanner: &'a Scanner,
    /// The names that are protected in every folder.
    pub names: Vec<Name>,
}

impl Name {
    fn new(name: &str, source: String) -> Self {
        Self { path: name.trim_end_matches('/').into(), is_folder: name.ends_with('/'), source: source.into() }
    }

    /// The entry that a folder has if it has this name.
    pub fn first_part(&self) -> &str {
        self.path.split('/').next().unwrap_or_default()
    }

    /// The same rule, for a tool that has been told to keep the file at `path`.
    pub fn at(&self, path: &str) -> Self {
        Self { path: path.into(), ..self.clone() }
    }

    fn placeholder(&self) -> Placeholder {
        if self.is_folder { Placeholder::Folder } else { Placeholder::File }
    }
}

impl<'a> Protector<'a> {
    pub fn new(planner: &'a mut FilePlanner, policy: &'a Policy, scanner: &'a Scanner) -> Self {
        let mut protector = Self { planner, policy, scanner, names: Vec::new() };
        let added = policy.config.filesystem.protect.iter();
        protector.names = added.map(|name| Name::new(name, format!("filesystem.protect {name:?}"))).collect();
        protector.names.extend(protector.built_in(&IN_EVERY_FOLDER));
        protector
    }

    /// Those of Cordon's own names that the policy leaves protected.
    pub fn built_in(&self, names: &[&str]) -> Vec<Name> {
        names.iter().filter(|name| !self.is_open(name)).map(|name| Name::new(name, source_of(name))).collect()
    }

    /// Whether the policy opens this built-in name.
    pub fn is_open(&self, name: &str) -> bool {
        let files = &self.policy.config.filesystem;
        self.policy.config.is_writable_by_default()
            || name == GIT_CONFIG && files.allow_git_config
            || files.unprotect.iter().any(|given| is_opened_by(name, given))
    }

    /// Protects `name` in `folder`, present or absent. `entries` has every entry of the folder that starts a name.
    pub fn protect_name(&mut self, folder: &Path, entries: &[OsString], name: &Name, leeway: Leeway) {
        let resolved = if has_entry(entries, name.first_part()) {
            links::resolve_from(folder, Path::new(&name.path))
        } else {
            Resolved { real: folder.join(&name.path), links: Vec::new(), closed: None, is_endless: false }
        };
        let is_part = |part: &&str| part.strip_prefix(&name.path).is_some_and(|rest| rest.starts_with('/'));
        let parts: Vec<&str> = PARTS_OF_FOLDERS.into_iter().filter(is_part).collect();
        let is_added = self.policy.config.filesystem.protect.iter().any(|it| it.trim_end_matches('/') == name.path);
        let is_split = parts.iter().any(|part| self.is_open(part))
            || !parts.is_empty() && self.planner.holds_writable_root(&resolved.real);
        if is_split && !is_added {
            self.built_in(&parts).iter().for_each(|part| self.protect_name(folder, entries, part, leeway));
        } else {
            self.add_rule(&name.source, resolved, name.placeholder(), leeway);
        }
    }

    /// Protects `path`, which starts at the real path `folder`, unless the policy opens the built-in `name`.
    pub fn protect_as(
        &mut self,
        name: &str,
        folder: &Path,
        path: impl AsRef<Path>,
        shape: Placeholder,
        leeway: Leeway,
    ) {
        if !self.is_open(name) {
            self.add_rule(&source_of(name).into(), links::resolve_from(folder, path.as_ref()), shape, leeway);
        }
    }

    fn add_rule(&mut self, source: &Arc<str>, resolved: Resolved, placeholder: Placeholder, leeway: Leeway) {
        let rule = PathRule::literal(&resolved.real, source.clone()).asking();
        // What a link leads to is not part of the worktree or the repository, so it gets no leeway.
        let is_plain = resolved.links.is_empty() && resolved.closed.is_none();
        let plan = &mut self.planner.plan;
        match leeway {
            Leeway::Removal if is_plain && plan.may_be_written(rule.base()) => plan.rules.removable.insert(rule),
            Leeway::VettedChange if is_plain && plan.may_be_written(rule.base()) => {
                let source = "the rule that git's config is only ever replaced whole, as `git config` does it";
                plan.rules.vetted_configs.insert(PathRule::literal(resolved.real, source));
            }
            _ => self.planner.protect(&rule, resolved, placeholder),
        }
    }
}

/// Whether `name` is among `entries`, in any case.
pub fn has_entry(entries: &[OsString], name: &str) -> bool {
    entries.iter().any(|entry| case::is_same(entry, name))
}

/// False if it could not be looked for, since it may then be there.
pub fn is_absent(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| is_absence(&error))
}

/// How messages name the rule for a built-in name.
pub fn source_of(name: &str) -> String {
    let name = name.trim_end_matches('/');
    let opener = format_args!("filesystem.unprotect [{name:?}] opens");
    match name {
        GIT_CONFIG => "the protection of git's config, which filesystem.allowGitConfig opens".to_owned(),
        GIT_HOOKS => format!("the protection of git's hooks, which {opener}. Install hooks outside the sandbox"),
        GIT_FILE => format!("the protection of how git finds an existing repository, which {opener}"),
        _ => format!("the protected name {name}, which {opener}"),
    }
}
