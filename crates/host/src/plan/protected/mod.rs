//! Finds where the protected names apply.
//!
//! In the home, in each writable root and at the top of each repository they are protected whether they exist or not.
//! Further down, those that exist are.

mod git_config;
mod home;
mod names;
mod repositories;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cordon_platform::links;
use cordon_policy::Policy;
use cordon_policy::protected::GIT_FILE;
use cordon_protocol::plan::Placeholder;
use cordon_rules::paths::PathRule;

use self::names::{Leeway, Protector, has_entry, is_absent};
use self::repositories::{Repositories, has_repository, is_git_folder};
use super::context::SandboxContext;
use super::planner::FilePlanner;
use super::scan::Scanner;
use super::survey::Finding;
use super::tracked::matched_beneath;

const DEFAULT_SEARCH_DEPTH: u8 = 3;
/// With fewer ordinary repositories than this, each is planned in full, and so gets mounts as well as the broker.
const MIN_REPEATED: usize = 32;

struct Search<'a> {
    protector: Protector<'a>,
    repositories: Repositories<'a>,
    /// The entries that a folder must have for a protected name to be present in it.
    sought: Vec<String>,
    /// The folders whose names are protected present or absent, so that nothing is left to do there.
    done: HashSet<PathBuf>,
    /// The work trees of ordinary repositories, each with its sought entries. They are visited last.
    ordinary: Vec<(PathBuf, Vec<OsString>)>,
    may_repeat_rules: bool,
}

/// Protects the names in the writable `roots`. Returns the work trees that it found, each with its git folder.
pub fn protect_names(
    planner: &mut FilePlanner,
    policy: &Policy,
    context: &SandboxContext,
    roots: &[PathBuf],
    scanner: &Scanner,
) -> Vec<(PathBuf, PathBuf)> {
    let cwd = links::resolve(&policy.cwd).real;
    let mut projects = roots.to_vec();
    // The policy's folder may lie deeper in a writable root than the search goes.
    projects.extend((!roots.contains(&cwd) && roots.iter().any(|root| cwd.starts_with(root))).then(|| cwd.clone()));

    let is_vetted = planner.plan.git_vetting.is_some();
    let mut protector = Protector::new(planner, policy, scanner);
    let mut sought: Vec<String> = protector.names.iter().map(|name| name.first_part().to_owned()).collect();
    sought.push(GIT_FILE.to_owned());
    sought.dedup();
    protector.planner.plan.reported_names = context.created.iter().flat_map(|_| sought.clone()).collect();
    let global_hooks_paths = protect_user_settings(&mut protector);
    // Only the launcher on Linux enforces repeated rules, and a hooks folder makes each work tree differ.
    let may_repeat_rules = cfg!(target_os = "linux") && global_hooks_paths.is_empty();
    let repositories = Repositories::new(&projects, context.created.as_deref(), is_vetted, global_hooks_paths);

    let mut search =
        Search { protector, repositories, sought, done: HashSet::new(), ordinary: Vec::new(), may_repeat_rules };
    search.survey(&projects);
    search.visit_repository_around(&cwd);
    search.follow_pointers();
    search.visit_ordinary();
    search.repositories.work_trees
}

/// Returns the relative values of `core.hooksPath` in the user's own git config.
fn protect_user_settings(protector: &mut Protector<'_>) -> Vec<PathBuf> {
    const NAME: &str = ".gitconfig";
    protector.protect_home();
    let configs = protector.global_git_configs();
    // The first two are among the names of the home.
    for config in configs.iter().skip(2) {
        protector.protect_as(NAME, Path::new("/"), config, Placeholder::File, Leeway::None);
    }
    let (absolute, relative): (Vec<_>, _) =
        protector.protect_includes(NAME, configs).into_iter().partition(|path| path.is_absolute());
    absolute.iter().for_each(|hooks| protector.protect_hooks_path(Path::new("/"), hooks));
    relative
}

impl Search<'_> {
    fn survey(&mut self, projects: &[PathBuf]) {
        let depth = self.protector.policy.config.mandatory_deny_search_depth.unwrap_or(DEFAULT_SEARCH_DEPTH);
        for root in projects {
            if !root.is_dir() {
                self.visit_file_root(root);
                continue;
            }
            // It is searched even then, since a command can make any folder look like a git folder.
            if is_git_folder(root) {
                self.repositories.add_git_folder(root.clone());
            }
            let findings = self.protector.scanner.survey(root, depth.clamp(1, 10), &self.sought);
            let has_many = self.may_repeat_rules && findings.len() > MIN_REPEATED;
            for Finding { folder, found } in findings {
                match found {
                    Some(entries) if has_many && self.is_ordinary(&folder, &entries) => {
                        self.ordinary.push((folder, entries))
                    }
                    Some(entries) => self.visit(&folder, &entries, folder == *root),
                    // Its owner could open it again, and it may hold anything.
                    None => {
                        let source = "the protection of a folder that could not be searched for protected names";
                        self.protector.planner.plan.rules.protected.insert(PathRule::literal(&folder, source));
                        self.protector.planner.unlistable.push(folder);
                    }
                }
            }
        }
    }

    /// Whether `top` has an ordinary repository, and the policy treats it like any other folder.
    fn is_ordinary(&self, top: &Path, entries: &[OsString]) -> bool {
        let Protector { planner, scanner, .. } = &self.protector;
        let (rules, git) = (&planner.plan.rules, top.join(GIT_FILE));
        // A mount that is made later for a repeated rule must not cover one that hides something.
        let has_rules_in_git = || {
            matched_beneath(&planner.plan, &git).next().is_some()
                || rules.denies().iter().any(|set| set.anchored_beneath(&git).next().is_some())
        };
        entries.iter().any(|entry| entry == GIT_FILE)
            && rules.allow_write.covers(top)
            && !planner.holds_writable_root(top)
            && !has_rules_in_git()
            && !self.repositories.is_created(top, GIT_FILE)
            && scanner.has_ordinary_repository(top)
    }

    /// Plans one of the ordinary repositories in full, and repeats its rules for the others.
    fn visit_ordinary(&mut self) {
        let mut others = std::mem::take(&mut self.ordinary);
        others.retain(|(top, _)| !self.done.contains(top));
        let rules = &self.protector.planner.plan.rules;
        // The original must have no rules of its own, or the others would get them too.
        let is_typical = |(top, entries): &(PathBuf, Vec<OsString>)| {
            let mut denies = rules.denies().into_iter().chain(rules.unmounted_denies());
            entries.len() == 1 && denies.all(|set| set.anchored_beneath(top).next().is_none())
        };
        let Some(typical) = others.iter().position(is_typical).filter(|_| others.len() >= MIN_REPEATED) else {
            others.iter().for_each(|(top, entries)| self.visit(top, entries, false));
            return self.follow_pointers();
        };
        let (original, entries) = others.swap_remove(typical);
        self.visit(&original, &entries, false);
        self.repositories.visit_pending(&mut self.protector);
        let tops: Vec<PathBuf> = others.iter().map(|(top, _)| top.clone()).collect();
        self.protector.planner.plan.rules.repeat_write_denies(&original, &tops);

        let names = self.protector.names.clone();
        for (top, entries) in others.iter().filter(|(_, entries)| entries.len() > 1) {
            // A name that is present may be a link, which the original's rules do not follow.
            for name in names.iter().filter(|name| has_entry(entries, name.first_part())) {
                self.protector.protect_name(top, entries, name, Leeway::None);
            }
        }
        let above: HashSet<&Path> = tops.iter().filter_map(|top| top.parent()).collect();
        for folder in above.into_iter().flat_map(Path::ancestors).collect::<HashSet<_>>() {
            self.repositories.protect_from_becoming_one(&mut self.protector, folder);
        }
        self.repositories.work_trees.extend(tops.iter().map(|top| (top.clone(), top.join(GIT_FILE))));
        self.follow_pointers();
    }

    /// A root that is a file, or is missing, may itself be a protected name, or lie in one.
    fn visit_file_root(&mut self, root: &Path) {
        // It may only be out of sight, in a folder that a command has closed and could open again.
        let source = "the protection of the names in a writable folder";
        self.protector.planner.protect_links(&PathRule::literal(root, source), &links::resolve(root));
        if let Some(parent) = root.ancestors().find(|folder| folder.is_dir()).filter(|_| is_absent(root)) {
            self.visit_unlisted(parent, true);
        }
    }

    /// Finds the repository that holds the policy's folder, whose top may be read-only or out of the search's reach.
    fn visit_repository_around(&mut self, cwd: &Path) {
        let Some(top) = cwd.ancestors().find(|folder| has_repository(folder)) else { return };
        self.visit_unlisted(top, true);
        // A repository of the whole home keeps the user's settings, and new projects are started inside it.
        if !links::resolve(&self.protector.policy.origin.home).real.starts_with(top) {
            for folder in cwd.ancestors().take_while(|folder| *folder != top) {
                self.repositories.protect_from_becoming_one(&mut self.protector, folder);
            }
        }
    }

    fn follow_pointers(&mut self) {
        self.repositories.visit_pending(&mut self.protector);
        while let Some(top) = self.repositories.unlisted_work_trees.pop() {
            self.visit_unlisted(&top, false);
            self.repositories.visit_pending(&mut self.protector);
        }
    }

    /// Visits a folder that the survey may not have listed, by looking up every name.
    fn visit_unlisted(&mut self, folder: &Path, is_root: bool) {
        if !self.done.contains(folder) {
            let entries: Vec<OsString> = self.sought.iter().map(OsString::from).collect();
            self.visit(folder, &entries, is_root);
        }
    }

    fn visit(&mut self, folder: &Path, entries: &[OsString], is_root: bool) {
        let Self { protector, repositories, done, .. } = self;
        let is_work_tree =
            has_entry(entries, GIT_FILE) && has_repository(folder) && !repositories.is_created(folder, GIT_FILE);
        let absent_too = is_root || is_work_tree;
        if absent_too && !done.insert(folder.to_owned()) {
            return;
        }
        let leeway = if is_work_tree { repositories.add_work_tree(protector, folder) } else { Leeway::None };
        for name in protector.names.clone() {
            let is_users = || {
                has_entry(entries, name.first_part())
                    && !is_absent(&folder.join(&name.path))
                    && !repositories.is_created(folder, name.first_part())
            };
            if absent_too || is_users() {
                protector.protect_name(folder, entries, &name, leeway);
            }
        }
    }
}
