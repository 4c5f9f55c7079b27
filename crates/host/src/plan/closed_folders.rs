//! Makes a plan complete although a command has closed a folder with `chmod`.
//!
//! Denying such a folder whole is not enough, since a link or an include in it can name a file elsewhere, and an allow
//! entry can reopen part of it. So it is opened for the moment, and the plan is made again.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cordon_platform::links;
use cordon_policy::Policy;
use cordon_protocol::plan::FilePlan;
use cordon_protocol::{Error, Result};

use super::context::SandboxContext;
use super::folder::MAX_FOLDER_PATH;
use super::planner::FilePlanner;
use super::scan::Scanner;
use crate::opened_folders::OpenedFolders;

/// Each level of closed folders takes one.
const MAX_ATTEMPTS: usize = 32;
/// How far the time in a file's status can lag behind the clock.
const CLOCK_LAG: Duration = Duration::from_millis(10);

impl FilePlanner {
    /// Plans one command's file rules. Fails if something that says what to protect cannot be read.
    pub fn run(policy: &Policy, context: &SandboxContext, scanner: &Scanner) -> Result<FilePlan> {
        let (mut opened, mut whole_denies) = (OpenedFolders::default(), Vec::new());
        for _ in 0..MAX_ATTEMPTS {
            let began = SystemTime::now();
            let mut planner = Self::attempt(policy, context, scanner);
            let unlistable = std::mem::take(&mut planner.unlistable);
            whole_denies.append(&mut planner.whole_denies);
            let mut plan = planner.finish()?;
            let mut is_final = true;
            for folder in
                unlistable.iter().filter(|it| plan.may_be_written(it) && it.as_os_str().len() <= MAX_FOLDER_PATH)
            {
                // A running command may have opened it again, just after the search.
                is_final &= !opened.open(folder).unwrap_or(false) && !is_own_and_changed_since(folder, began);
            }
            if is_final {
                ensure_none_is_reopened(&plan, &unlistable)?;
                // This also spares the launcher any mount inside a closed folder.
                whole_denies.into_iter().for_each(|(set, rule)| set(&mut plan.rules).insert(rule));
                return Ok(plan);
            }
        }
        let cause = "folders that cannot be listed are nested too deeply, or keep being closed";
        Err(Error::unenforceable("the search for denied paths", cause, "restore their modes with chmod -R u+rX"))
    }
}

fn is_own_and_changed_since(folder: &Path, time: SystemTime) -> bool {
    let changed = |status: std::fs::Metadata| {
        SystemTime::UNIX_EPOCH + Duration::new(status.ctime().unsigned_abs(), status.ctime_nsec() as u32)
    };
    links::is_own(folder) && folder.metadata().is_ok_and(|status| changed(status) + CLOCK_LAG > time)
}

/// Linux hides only the matches that were found, so an allow inside a folder that stays closed would show the others.
fn ensure_none_is_reopened(plan: &FilePlan, unlistable: &[PathBuf]) -> Result<()> {
    let rules = &plan.rules;
    for folder in unlistable.iter().filter(|folder| cfg!(target_os = "linux") && rules.deny_read.has_base(folder)) {
        let mut allows = [&rules.allow_read, &rules.allow_write].into_iter();
        let is_reopened =
            rules.allow_read.has_base(folder) || allows.any(|set| set.anchored_beneath(folder).next().is_some());
        let patterns = rules.deny_read.patterns_reaching(folder);
        if let Some(pattern) = patterns.iter().find(|it| is_reopened && !it.progress_inside(folder).is_dead()) {
            let cause = format_args!("{folder:?} cannot be listed, and an allowed path lies in it");
            return Err(Error::unenforceable(&pattern.source, cause, "start the pattern at that allowed path"));
        }
    }
    Ok(())
}
