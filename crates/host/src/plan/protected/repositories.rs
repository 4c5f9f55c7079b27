//! Follows git's pointers from each repository that was found, and protects the files that steer the host's git.
//!
//! A *git folder* holds a repository's data: a `.git` folder, a bare repository, a submodule's folder under `modules`,
//! or a linked worktree's under `worktrees`. A *work tree* is where files are checked out.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cordon_platform::links;
use cordon_policy::protected::{GIT_COMMONDIR, GIT_CONFIG, GIT_FILE, GIT_HOOKS};
use cordon_protocol::plan::Placeholder;
use cordon_rules::paths::PathRule;

use super::names::{Leeway, Protector, is_absent, source_of};
use crate::plan::created::CreatedEntries;
use crate::plan::git_files;

/// How deep a submodule's git folder may lie under `modules`.
const MAX_MODULE_DEPTH: u8 = 12;

/// The state of the walk. A pointer can lead to more, in a chain as long as a command likes, so it does not recurse.
pub struct Repositories<'a> {
    /// The writable roots and the policy's folder.
    projects: &'a [PathBuf],
    created: Option<&'a CreatedEntries>,
    /// Whether the broker vets changes to git folders, so that fewer paths need to be closed.
    is_vetted: bool,
    /// The values of `core.hooksPath` that are relative, in the user's own config.
    global_hooks_paths: Vec<PathBuf>,
    /// Git folders still to be visited, each with its work tree if that is known.
    pending: Vec<(PathBuf, Option<PathBuf>)>,
    visited: HashSet<(PathBuf, Option<PathBuf>)>,
    /// Work trees that were found by following a pointer or by going up, and whose names are yet to be protected.
    pub unlisted_work_trees: Vec<PathBuf>,
    /// Every work tree that was found, with its git folder.
    pub work_trees: Vec<(PathBuf, PathBuf)>,
}

impl<'a> Repositories<'a> {
    pub fn new(
        projects: &'a [PathBuf],
        created: Option<&'a CreatedEntries>,
        is_vetted: bool,
        global_hooks_paths: Vec<PathBuf>,
    ) -> Self {
        let (pending, visited, unlisted_work_trees, work_trees) = Default::default();
        Self { projects, created, is_vetted, global_hooks_paths, pending, visited, unlisted_work_trees, work_trees }
    }

    /// Whether this entry of `folder` is the sandbox's own. In a folder that holds a project, none is.
    pub fn is_created(&self, folder: &Path, entry: &str) -> bool {
        self.created.is_some_and(|created| !self.holds_project(folder) && created.contains(&folder.join(entry)))
    }

    /// Notes a git folder that has no `.git` entry leading to it.
    pub fn add_git_folder(&mut self, folder: PathBuf) {
        self.pending.push((folder, None));
    }

    /// Follows the `.git` entry of `top`. Returns the leeway of the protected names there.
    pub fn add_work_tree(&mut self, protector: &mut Protector<'_>, top: &Path) -> Leeway {
        let entry = links::resolve_from(top, Path::new(GIT_FILE));
        let (git_folder, leeway) = if entry.real.is_dir() && !entry.is_endless {
            let links = entry.links.iter().map(|link| PathRule::literal(link, source_of(GIT_FILE)));
            protector.planner.plan.rules.protected.extend(links);
            self.protect_from_fallback(protector, top);
            (Some(entry.real), Leeway::None)
        } else {
            let target = follow(protector, top, GIT_FILE, "gitdir: ");
            let is_linked_worktree = target.as_deref().is_some_and(is_under_worktrees);
            let leeway = if is_linked_worktree { self.leeway_of_worktree(protector, top) } else { Leeway::None };
            protector.protect_as(GIT_FILE, top, GIT_FILE, Placeholder::File, leeway);
            (target, leeway)
        };
        if let Some(git_folder) = git_folder {
            self.work_trees.push((top.to_owned(), git_folder.clone()));
            self.pending.push((git_folder, Some(top.to_owned())));
        }
        leeway
    }

    /// Keeps a command from making `folder` the top of a repository, or a bare one.
    pub fn protect_from_becoming_one(&mut self, protector: &mut Protector<'_>, folder: &Path) {
        if !protector.planner.plan.may_be_written(&folder.join(GIT_FILE)) {
            return;
        }
        protect_head(protector, folder);
        if has_repository(folder) {
            self.unlisted_work_trees.push(folder.to_owned());
        } else if !self.is_vetted {
            // A new repository that the broker vets runs nothing, so there `git init` can go ahead.
            protector.protect_as(GIT_FILE, folder, GIT_FILE, Placeholder::Folder, Leeway::None);
        }
    }

    /// Visits the git folders that have been noted, and those that they lead to.
    pub fn visit_pending(&mut self, protector: &mut Protector<'_>) {
        while let Some(next) = self.pending.pop() {
            if self.visited.insert(next.clone()) {
                self.visit(protector, &next.0, next.1.as_deref());
            }
        }
    }

    /// A command can always damage a `.git` folder, say by emptying its HEAD. Git then tries the work tree as a bare
    /// repository, and then each folder above it.
    fn protect_from_fallback(&mut self, protector: &mut Protector<'_>, top: &Path) {
        if protector.planner.plan.may_be_written(&top.join(GIT_FILE)) {
            top.ancestors().for_each(|folder| self.protect_from_becoming_one(protector, folder));
        }
    }

    fn holds_project(&self, folder: &Path) -> bool {
        self.projects.iter().any(|project| project.starts_with(folder))
    }

    /// `git worktree remove` may take a worktree that is wholly the command's to delete, or that is gone already.
    fn leeway_of_worktree(&self, protector: &Protector<'_>, top: &Path) -> Leeway {
        let can_go = || protector.planner.plan.rules.allow_write.covers(top) || is_absent(top);
        if self.is_vetted && !self.holds_project(top) && can_go() { Leeway::Removal } else { Leeway::None }
    }

    fn visit(&mut self, protector: &mut Protector<'_>, folder: &Path, work_tree: Option<&Path>) {
        let common = follow(protector, folder, "commondir", "");
        let configs = ["config", "config.worktree"].map(|name| folder.join(name));
        let hooks_paths = protector.protect_includes(GIT_CONFIG, configs.into());
        if let Some(work_tree) = work_tree.filter(|_| self.is_vetted) {
            let hooks_paths = hooks_paths.iter().chain(&self.global_hooks_paths);
            hooks_paths.for_each(|path| protector.protect_hooks_path(work_tree, path));
        }
        self.pending.extend(common.map(|common| (common, work_tree.map(Path::to_owned))));
        // The rest is the same for every work tree that leads here.
        if work_tree.is_some() {
            return self.add_git_folder(folder.to_owned());
        }
        if !folder.is_dir() {
            return;
        }
        let is_linked = is_under_worktrees(folder);
        let leeway = if is_linked { self.find_linked_worktree(protector, folder) } else { Leeway::None };
        let vetted = if self.is_vetted && leeway == Leeway::None { Leeway::VettedChange } else { leeway };
        protector.protect_as(GIT_CONFIG, folder, "config.worktree", Placeholder::File, vetted);
        protector.protect_as(GIT_COMMONDIR, folder, "commondir", Placeholder::Dot, leeway);
        self.visit_store(protector, folder, "modules", MAX_MODULE_DEPTH);
        if !is_linked || !is_absent(&folder.join("config")) {
            // Until a folder has both of these, nothing vets what a command writes to its config.
            let is_whole = || ["objects", "refs"].iter().all(|name| folder.join(name).symlink_metadata().is_ok());
            let config_leeway = if self.is_vetted && is_whole() { vetted } else { Leeway::None };
            protector.protect_as(GIT_CONFIG, folder, "config", Placeholder::File, config_leeway);
            if !protector.is_open(GIT_HOOKS) {
                protector.protect_hooks(folder, Path::new("hooks"));
            }
            self.visit_store(protector, folder, "worktrees", 1);
        }
    }

    /// Notes the worktree that `folder` serves, which may lie deeper than the search goes. Returns its leeway.
    fn find_linked_worktree(&mut self, protector: &mut Protector<'_>, folder: &Path) -> Leeway {
        let file = follow(protector, folder, "gitdir", "").filter(|file| file.ends_with(GIT_FILE));
        let Some((file, top)) = file.as_deref().and_then(|file| Some((file, file.parent()?))) else {
            return Leeway::None;
        };
        let leeway = self.leeway_of_worktree(protector, top);
        if protector.planner.plan.may_be_written(file) && file.is_file() {
            protector.protect_as(GIT_FILE, folder, "gitdir", Placeholder::File, leeway);
            self.unlisted_work_trees.push(top.to_owned());
        }
        leeway
    }

    /// Visits the folder in which a repository keeps the git folders of its submodules or of its worktrees.
    fn visit_store(&mut self, protector: &mut Protector<'_>, folder: &Path, name: &str, depth: u8) {
        let store = folder.join(name);
        let is_folder = store.symlink_metadata().is_ok_and(|status| status.is_dir());
        // A new git folder in there would bring a config and hooks of its own, unless the broker vets them.
        if !is_folder && (!self.is_vetted || store.is_symlink()) {
            protector.protect_as(GIT_CONFIG, folder, name, Placeholder::Folder, Leeway::None);
        } else if !self.is_vetted && !protector.is_open(GIT_CONFIG) && protector.planner.plan.may_be_written(&store) {
            protector.planner.plan.rules.git_stores.insert(PathRule::literal(&store, source_of(GIT_CONFIG)));
            // It may be a placeholder now, and gone by the time that the plan is used.
            protector.planner.note_placeholder(&store, Placeholder::Folder);
        }
        self.add_git_folders_under(protector, &links::resolve_from(folder, Path::new(name)).real, depth);
    }

    fn add_git_folders_under(&mut self, protector: &mut Protector<'_>, parent: &Path, depth: u8) {
        let listing = match protector.scanner.list(parent, "folders", |_| false) {
            Ok(listing) => listing,
            Err(error) => return protect_unreadable(protector, parent, &error),
        };
        for folder in listing.folders.iter().map(|name| parent.join(name)) {
            // This goes by the protected files themselves, since a command can take the others away for a while.
            let marks = ["config", "commondir"].map(|mark| folder.join(mark).symlink_metadata());
            if marks.iter().flatten().any(|status| !status.is_dir()) {
                protector.planner.plan.rules.git_stored.insert(PathRule::literal(&folder, ""));
                if !self.is_created(&folder, "commondir") && !self.is_created(&folder, "objects") {
                    self.add_git_folder(folder);
                }
            } else if let Some(error) =
                marks.iter().filter_map(|it| it.as_ref().err()).find(|it| !git_files::is_absence(it))
            {
                protect_unreadable(protector, &folder, error);
            } else if depth > 1 {
                self.add_git_folders_under(protector, &folder, depth - 1);
            }
        }
    }
}

/// Whether `folder` has a `.git` entry that is not empty. Tools such as uv leave an empty file of that name in their
/// caches, and an empty folder is a placeholder.
pub fn has_repository(folder: &Path) -> bool {
    let entry = folder.join(GIT_FILE);
    match entry.symlink_metadata() {
        Ok(status) if status.is_dir() => !entry.read_dir().is_ok_and(|mut entries| entries.next().is_none()),
        Ok(status) => !status.is_file() || status.len() > 0,
        Err(error) => !git_files::is_absence(&error) && error.kind() != ErrorKind::PermissionDenied,
    }
}

/// Whether a writable root is itself a git folder. A command can move HEAD away for a while, but neither the protected
/// files nor the root.
pub fn is_git_folder(root: &Path) -> bool {
    let has = |name: &str| !is_absent(&root.join(name));
    let has_gits_config = || {
        let settings = git_files::read_config(&root.join("config"));
        settings.map_or(true, |settings| settings.iter().any(|it| it.is("core", "repositoryformatversion")))
    };
    root.as_os_str().as_encoded_bytes().ends_with(b".git") && !has(GIT_FILE)
        || root.join("commondir").symlink_metadata().is_ok_and(|status| status.len() > 0)
        || has("HEAD") && has("objects") && has("refs")
        || root.join("config").is_file() && (root.join("hooks").is_dir() || has_gits_config())
}

fn is_under_worktrees(git_folder: &Path) -> bool {
    git_folder.parent().is_some_and(|parent| parent.ends_with("worktrees"))
}

/// Git takes no folder for a bare repository unless it has a file called HEAD.
fn protect_head(protector: &mut Protector<'_>, folder: &Path) {
    let head = folder.join("HEAD");
    let is_bare_already = || ["HEAD", "objects", "refs"].iter().all(|name| folder.join(name).exists());
    if !protector.is_open(GIT_FILE) && !head.is_dir() && !is_bare_already() {
        // The other protected names match in any case, but `head` is an ordinary name.
        let rule = PathRule::literal(&head, source_of(GIT_FILE));
        protector.planner.plan.rules.deny_write.insert(rule);
        protector.planner.note_placeholder(&head, Placeholder::Head);
    }
}

fn protect_unreadable(protector: &mut Protector<'_>, folder: &Path, error: &std::io::Error) {
    let source = "the protection of submodules and worktrees";
    protector.planner.plan.rules.protected.insert(PathRule::literal(folder, source));
    protector.planner.could_not_read(folder, error, source);
}

/// Where the pointer file `name` in `folder` leads. The links on the way there are protected.
fn follow(protector: &mut Protector<'_>, folder: &Path, name: &str, prefix: &str) -> Option<PathBuf> {
    let file = folder.join(name);
    let pointer = git_files::read_pointer(&file, prefix)
        .inspect_err(|error| protector.planner.could_not_read(&file, error, &source_of(GIT_FILE)));
    let target = links::resolve_from(folder, &pointer.ok()??);
    protector.planner.protect_links(&PathRule::literal(folder, source_of(GIT_FILE)), &target);
    (!target.is_endless).then_some(target.real)
}
