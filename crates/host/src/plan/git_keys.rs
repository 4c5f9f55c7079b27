//! Applies the keys that open more of daily work with git.

use cordon_platform::links;
use cordon_policy::Policy;
use cordon_policy::config::Stance;
use cordon_policy::protected::{GIT_CONFIG, GIT_HOOKS, is_opened_by};
use cordon_protocol::plan::{FilePlan, GitVetting};
use cordon_rules::files::{Denial, FileRules};
use cordon_rules::paths::PathRule;

use super::own_repository::OwnRepository;

const NO_VETTING: &str = "git.vetChanges needs the broker. Without it the config of an existing repository stays closed, \
                          and a repository that a command makes is not vetted";
const NO_REPORTS: &str = "filesystem.unprotectCreated needs the broker. Without it a protected name that one command \
                          creates is protected from the next";

/// Call this once the plan has its allows, and before the protected names are sought.
pub fn apply(plan: &mut FilePlan, policy: &Policy, has_broker: bool) {
    let (git, files) = (&policy.config.git, &policy.config.filesystem);
    if git.open_repository {
        open_repository(&mut plan.rules, policy);
    }
    if !has_broker {
        let shortfalls = [git.vet_changes.then_some(NO_VETTING), files.unprotect_created.then_some(NO_REPORTS)];
        plan.limitations.extend(shortfalls.into_iter().flatten().map(String::from));
    } else if git.vet_changes {
        let is_closed = |name| !files.unprotect.iter().any(|given| is_opened_by(name, given));
        let config = !files.allow_git_config && is_closed(GIT_CONFIG);
        plan.git_vetting = Some(GitVetting { config, hooks: is_closed(GIT_HOOKS) });
    }
}

/// Whether a container is given the whole work tree of the repository around `cwd`, for reading.
pub fn shows_work_tree(policy: &Policy) -> bool {
    let config = &policy.config;
    config.container.is_some() && config.git.open_repository && config.filesystem.read_default != Some(Stance::Deny)
}

fn open_repository(rules: &mut FileRules, policy: &Policy) {
    let Some(OwnRepository { top, common_folder, .. }) = OwnRepository::find(&policy.cwd) else { return };
    // A repository of the whole home keeps the user's settings, and is not the project's.
    let holds_home = links::resolve(&policy.origin.home).real.starts_with(&top);
    let is_hidden = matches!(rules.check_read(&common_folder), Err(Denial::Rule(_)));
    if !holds_home && !is_hidden && !rules.allow_write.covers(&common_folder) {
        rules.allow_write.insert(PathRule::literal(common_folder, "git.openRepository"));
        // To git, all of the work tree that a container did not show would seem deleted.
        if shows_work_tree(policy) && !rules.deny_read.covers(&top) {
            rules.allow_read.insert(PathRule::literal(top, "git.openRepository"));
        }
    }
}
