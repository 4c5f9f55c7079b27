//! A file plan while it is being made, and the ways in which a path is write-protected in it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cordon_platform::links::{self, Resolved};
use cordon_protocol::plan::{FilePlan, Placeholder};
use cordon_protocol::{Error, Result};
use cordon_rules::paths::PathRule;

use super::closed_folders::{self, KnownPointers};

/// Builds a [`FilePlan`].
#[derive(Default)]
pub struct FilePlanner {
    pub(super) plan: FilePlan,
    /// Folders that kept a rule's links from being followed, each with that rule.
    unsearchable: Vec<(PathBuf, String)>,
    /// Folders whose entries the searches could not read.
    pub(super) unlistable: Vec<PathBuf>,
    /// The links that were followed, and the git configs whose includes were.
    pub(super) pointers: Vec<PathBuf>,
    /// The first failure to read something that says what else to protect.
    failure: Option<Error>,
}

impl FilePlanner {
    /// Write-protects a path, and each link on the way, since removing one would lead the next launch elsewhere.
    pub(super) fn protect(&mut self, rule: &PathRule, resolved: Resolved, placeholder: Placeholder) {
        self.protect_links(rule, &resolved);
        // A link that a command or a cloned repository pointed at a whole workspace would stop all work there.
        if let Some(link) = resolved.links.first().filter(|_| self.holds_writable_root(&resolved.real)) {
            let warning = format!("{link:?} leads to a whole writable folder, so only the link itself is protected");
            self.plan.warnings.push(warning);
        } else if self.plan.may_be_written(&resolved.real) {
            self.note_placeholder(&resolved.real, placeholder);
            self.plan.rules.protected.insert(rule.moved_to(resolved.real));
        }
    }

    /// Write-protects the links that were followed on the way to a path.
    pub(super) fn protect_links(&mut self, rule: &PathRule, resolved: &Resolved) {
        self.unsearchable.extend(resolved.closed.clone().map(|folder| (folder, rule.source.to_string())));
        self.pointers.extend(resolved.links.iter().cloned());
        let links = resolved.links.iter().map(|link| PathRule::literal(link, rule.source.clone()));
        self.plan.rules.deny_write.extend(links);
    }

    pub(super) fn holds_writable_root(&self, folder: &Path) -> bool {
        let allowed = &self.plan.rules.allow_write;
        allowed.anchored_beneath(folder).next().is_some() || allowed.has_base(folder)
    }

    pub(super) fn note_placeholder(&mut self, path: &Path, placeholder: Placeholder) {
        if placeholder != Placeholder::File {
            self.plan.placeholders.insert(path.into(), placeholder);
        }
    }

    /// Stops the launch, because `path` could not be read and may name something that `rule` should protect.
    ///
    /// What another user has closed only earns a warning. No command can open it again, the host's own tools cannot
    /// read it either, and otherwise any user could stop every launch whose policy has a shared folder.
    pub(super) fn could_not_read(&mut self, path: &Path, error: &io::Error, rule: &str) {
        let cause = format!("{path:?} cannot be read ({error})");
        let nearest = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok());
        let cure = match error.kind() {
            ErrorKind::PermissionDenied if !nearest.is_some_and(links::is_own) => {
                return self.plan.warnings.push(format!("{cause}, so what it names is not protected"));
            }
            ErrorKind::PermissionDenied => "restore its mode, or that of its folder, with chmod u+rX",
            _ => "repair or remove it outside the sandbox",
        };
        self.failure.get_or_insert_with(|| Error::unenforceable(rule, cause, cure));
    }

    /// Fails if the search was incomplete. A command may have closed a folder to make a rule miss what it names.
    pub(super) fn finish(self, known: &KnownPointers) -> Result<FilePlan> {
        known.remember(self.pointers);
        if let Some((folder, rule)) = self.unsearchable.iter().find(|(folder, _)| self.plan.may_be_written(folder)) {
            let cause = format_args!("{folder:?} cannot be entered");
            return Err(Error::unenforceable(rule, cause, "restore its mode with chmod u+rx"));
        }
        self.failure.map_or(Ok(()), Err)?;
        self.unlistable.iter().try_for_each(|folder| closed_folders::check(&self.plan, folder, known))?;
        Ok(self.plan)
    }
}
