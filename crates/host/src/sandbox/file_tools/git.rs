//! Applies `git.vetChanges` to the file tools, which could otherwise build a git folder that no broker has seen.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use cordon_git::vetting::{self, Permit, Refusal, Vetter};
use cordon_protocol::error::Step;
use cordon_protocol::plan::FilePlan;
use cordon_rules::files::{Access, Denial};
use rustix::fs::{Mode, mkdirat};
use rustix::io::Errno;

use super::change::{Change, makes_parent};
use super::{FileTools, Result};
use crate::untrusted_tree::open_parent;

/// The folder in which a tool is about to change a name. Keep it until the change has been made.
pub struct VettedParent<'a> {
    pub folder: OwnedFd,
    pub name: &'a OsStr,
    _permit: Permit,
}

impl FileTools {
    /// Opens the folder that holds `path`, making those on the way that `changes` lists, and vets `change` there.
    pub(super) fn open_parent_for<'a>(
        &self,
        path: &'a Path,
        change: vetting::Change,
        changes: &[Change],
        step: &str,
    ) -> Result<VettedParent<'a>> {
        let vetter = vetter_of(&self.plan.files);
        let needs_vetting = |folder: &Path| vetter.is_some_and(|vetter| vetter.concerns(folder));
        if let Some(folder) = path.ancestors().skip(1).find(|it| needs_vetting(it) && makes_parent(changes, it)) {
            let parent = self.open_parent_for(folder, vetting::Change::NewFolder, changes, step)?;
            match mkdirat(&parent.folder, parent.name, Mode::from_raw_mode(0o777)) {
                Err(Errno::EXIST) => {}
                made => made.step(step)?,
            }
        }
        let (folder, name) = open_parent(path, |it| makes_parent(changes, it) && !needs_vetting(it)).step(step)?;
        let refuse = |path: &Path, rule: String| self.refusal(Access::Write, path, Denial::Rule(rule));
        match vetter.map_or(Ok(Permit::default()), |vetter| vetter.permit(folder.as_fd(), path, change)) {
            Ok(permit) if permit.replaces_config => Err(refuse(path, vetting::ONLY_WHOLE.to_owned())),
            Ok(permit) => Ok(VettedParent { folder, name, _permit: permit }),
            Err(Refusal::Denied(path, rule)) => Err(refuse(&path, rule)),
            Err(Refusal::Failed(error)) => Ok(Err(error).step(step)?),
        }
    }
}

/// Whether vetting lets the file at `path` be written in place just now. This changes nothing.
pub fn check_write(files: &FilePlan, path: &Path) -> std::result::Result<(), Denial> {
    let Some(vetter) = vetter_of(files).filter(|vetter| vetter.concerns(path)) else { return Ok(()) };
    match open_parent(path, |_| false).map(|(folder, _)| vetter.check_write(folder.as_fd(), path)) {
        Ok(Err(Refusal::Denied(_, rule))) => Err(Denial::Rule(rule)),
        _ => Ok(()),
    }
}

fn vetter_of(files: &FilePlan) -> Option<Vetter<'_>> {
    files.git_vetting.map(|parts| Vetter {
        rules: &files.rules,
        if_approved: &files.rules,
        vets_config: parts.config,
        vets_hooks: parts.hooks,
    })
}
