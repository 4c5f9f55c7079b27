//! Stops a launch where denying a folder that cannot be listed is not enough.
//!
//! A command can close a folder with `chmod`, and the searches then deny it whole. But a link or an include in it can
//! name a file elsewhere, and an allow entry can reopen part of it. Opening it for the search would race with other
//! launches and with running commands.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_platform::links;
use cordon_protocol::plan::FilePlan;
use cordon_protocol::{Error, Result};
use cordon_rules::files::FileRules;
use parking_lot::Mutex;

use super::folder::MAX_REMEMBERED;

const OWNER_MAY_READ: u32 = 0o400;
const OWNER_MAY_ENTER: u32 = 0o100;

/// The links and the git configs with includes that a sandbox's plans have followed so far.
#[derive(Debug, Default)]
pub struct KnownPointers(Mutex<BTreeSet<PathBuf>>);

impl KnownPointers {
    pub fn remember(&self, pointers: Vec<PathBuf>) {
        let mut known = self.0.lock();
        let room = MAX_REMEMBERED.saturating_sub(known.len());
        known.extend(pointers.into_iter().take(room));
    }

    fn any_beneath(&self, folder: &Path) -> bool {
        self.0.lock().range(folder.to_owned()..).next().is_some_and(|pointer| pointer.starts_with(folder))
    }
}

/// Fails unless `plan` holds although `folder` could not be listed.
pub fn check(plan: &FilePlan, folder: &Path, pointers: &KnownPointers) -> Result<()> {
    // A test's fixture has neither right. With the second alone, the host's tools go on using what is in the folder.
    let is_in_use =
        || folder.metadata().is_ok_and(|it| it.mode() & (OWNER_MAY_READ | OWNER_MAY_ENTER) == OWNER_MAY_ENTER);
    if plan.may_be_written(folder) && links::is_own(folder) && (is_in_use() || pointers.any_beneath(folder)) {
        let cause = format_args!("{folder:?} cannot be listed");
        return Err(Error::unenforceable("the search for denied paths", cause, "restore its mode with chmod u+rx"));
    }
    ensure_not_reopened(&plan.rules, folder)
}

/// Linux hides only the matches that were found, so an allow inside the folder would show the others.
fn ensure_not_reopened(rules: &FileRules, folder: &Path) -> Result<()> {
    let has_allow_beneath =
        [&rules.allow_read, &rules.allow_write].iter().any(|set| set.anchored_beneath(folder).next().is_some());
    let is_reopened = rules.deny_read.has_base(folder) && (rules.allow_read.has_base(folder) || has_allow_beneath);
    let patterns = rules.deny_read.patterns_reaching(folder);
    match patterns.iter().find(|pattern| !pattern.progress_inside(folder).is_dead()) {
        Some(pattern) if is_reopened && cfg!(target_os = "linux") => {
            let cause = format_args!("{folder:?} cannot be listed, and an allowed path lies in it");
            let cure = "restore its mode with chmod u+rx, or start the pattern at the allowed path";
            Err(Error::unenforceable(&pattern.source, cause, cure))
        }
        _ => Ok(()),
    }
}
