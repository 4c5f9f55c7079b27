//! Protects what git's config and hooks lead to: included files, linked hooks, and hooks in another folder.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use cordon_git::config::{MAX_INCLUDE_DEPTH, Setting};
use cordon_platform::links;
use cordon_policy::protected::GIT_HOOKS;
use cordon_protocol::plan::Placeholder;
use nix::unistd::User;

use super::names::{Leeway, Protector, source_of};
use crate::plan::git_files;

/// Where husky keeps the scripts that it writes anew at each `npm install`, inside the folder of the project's hooks.
const HUSKY_GENERATED: &str = "_";
/// The hooks that husky runs from there.
const HUSKY_HOOKS: &str = "applypatch-msg commit-msg post-applypatch post-checkout post-commit post-merge post-rewrite \
                           pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push pre-rebase prepare-commit-msg";
/// What husky writes there besides those.
const HUSKY_SCRIPTS: [&str; 2] = ["h", "husky.sh"];
/// The rest of git's hooks.
const OTHER_HOOKS: &str = "fsmonitor-watchman p4-changelist p4-post-changelist p4-pre-submit p4-prepare-changelist \
                           post-receive post-update pre-receive proc-receive push-to-checkout sendemail-validate update";

impl Protector<'_> {
    /// Protects each file that these config files include, whatever its condition, under the built-in `name`.
    /// Returns each value of `core.hooksPath` among them, which is relative to a work tree unless it is absolute.
    pub fn protect_includes(&mut self, name: &str, files: Vec<PathBuf>) -> Vec<PathBuf> {
        let mut pending: VecDeque<(PathBuf, usize)> = files.into_iter().map(|file| (file, 0)).collect();
        let (mut seen, mut hooks_paths) = (HashSet::new(), Vec::new());
        while let Some((file, depth)) = pending.pop_front() {
            let settings = git_files::read_config(&file).unwrap_or_else(|error| {
                self.planner.could_not_read(&file, &error, &source_of(name));
                Vec::new()
            });
            let hooks = settings.iter().filter(|setting| setting.is("core", "hookspath"));
            hooks_paths.extend(hooks.filter_map(|setting| self.path_of(setting, Path::new(""))));
            for setting in settings.iter().filter(|setting| setting.is_include() && depth < MAX_INCLUDE_DEPTH) {
                // Git starts at the folder by which it reached the file, even if the file itself is a link.
                let included = file.parent().and_then(|folder| self.path_of(setting, folder));
                let Some(included) = included.filter(|path| !path.is_dir()) else { continue };
                self.planner.pointers.push(file.clone());
                self.protect_as(name, Path::new("/"), &included, Placeholder::File, Leeway::None);
                let Some((folder, last)) = included.parent().zip(included.file_name()) else { continue };
                let included = links::resolve(folder).real.join(last);
                if seen.insert(included.clone()) {
                    pending.push_back((included, depth + 1));
                }
            }
        }
        hooks_paths
    }

    /// Protects a folder of hooks, and the script behind each hook that is a link.
    pub fn protect_hooks(&mut self, folder: &Path, hooks: &Path) {
        self.protect_as(GIT_HOOKS, folder, hooks, Placeholder::Folder, Leeway::None);
        let hooks = links::resolve_from(folder, hooks).real;
        match self.scanner.list(&hooks, "folders", |_| false) {
            Ok(listing) => {
                for hook in listing.links.iter().filter(|hook| !hooks.join(hook).is_dir()) {
                    self.protect_as(GIT_HOOKS, &hooks, hook, Placeholder::File, Leeway::None);
                }
            }
            Err(error) => self.planner.could_not_read(&hooks, &error, &source_of(GIT_HOOKS)),
        }
    }

    /// Protects the folder that `core.hooksPath` names, as seen from `work_tree`.
    pub fn protect_hooks_path(&mut self, work_tree: &Path, hooks_path: &Path) {
        let hooks = links::resolve_from(work_tree, hooks_path).real;
        if self.is_open(GIT_HOOKS) || hooks.starts_with("/dev") || self.planner.holds_writable_root(&hooks) {
            return;
        }
        // Husky 9 names the folder of its generated scripts, and earlier versions the folder above that.
        let husky = if hooks.ends_with(HUSKY_GENERATED) { hooks.parent() } else { Some(&*hooks) };
        match husky.filter(|folder| folder.ends_with(".husky") || folder.join(HUSKY_GENERATED).is_dir()) {
            Some(folder) if !self.planner.holds_writable_root(folder) => {
                for hook in HUSKY_HOOKS.split(' ') {
                    self.protect_as(GIT_HOOKS, folder, hook, Placeholder::File, Leeway::None);
                }
                if self.planner.plan.git_vetting.is_some() {
                    self.protect_husky_scripts(&folder.join(HUSKY_GENERATED), &hooks);
                }
            }
            Some(_) => {}
            None => self.protect_hooks(work_tree, hooks_path),
        }
    }

    /// Only the broker can keep the scripts in `generated` as they are, and yet let husky think that it has written them.
    fn protect_husky_scripts(&mut self, generated: &Path, hooks: &Path) {
        let root = Path::new("/");
        for name in HUSKY_HOOKS.split(' ').chain(HUSKY_SCRIPTS) {
            self.protect_as(GIT_HOOKS, root, generated.join(name), Placeholder::File, Leeway::Removal);
            self.planner.plan.husky_scripts.push(generated.join(name).into());
        }
        for name in OTHER_HOOKS.split(' ') {
            self.protect_as(GIT_HOOKS, root, hooks.join(name), Placeholder::File, Leeway::Removal);
        }
    }

    /// The setting's value as a path, where `~name` is that user's home.
    fn path_of(&self, setting: &Setting, folder: &Path) -> Option<PathBuf> {
        let path = setting.path(Path::new(""), &self.policy.origin.home)?;
        let mut parts = path.components();
        match parts.next()?.as_os_str().to_str().and_then(|first| first.strip_prefix('~')) {
            Some(user) => Some(User::from_name(user).ok()??.dir.join(parts)),
            None => Some(folder.join(path)),
        }
    }
}
