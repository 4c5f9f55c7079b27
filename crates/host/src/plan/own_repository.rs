//! Finds the repository that the policy's folder belongs to, for `git.openRepository` and `git.worktree`.

use std::path::{Path, PathBuf};

use cordon_platform::{backend, links};

use super::git_files::{read_config, read_pointer};

/// The repository around a folder.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnRepository {
    /// The top of the work tree.
    pub top: PathBuf,
    /// Has the work tree's HEAD and index.
    pub git_folder: PathBuf,
    /// Has the objects, the refs and the config. It differs from `git_folder` in a linked worktree.
    pub common_folder: PathBuf,
}

impl OwnRepository {
    /// A command may have written a `.git` file or link, and must not be able to pick a repository with it. So a link
    /// is never followed, and a file only to a git folder that points back. What cannot be read is not opened.
    pub fn find(cwd: &Path) -> Option<Self> {
        let cwd = links::resolve(cwd).real;
        let is_real = |entry: &Path| entry.exists() && !backend::is_placeholder(entry);
        let top = cwd.ancestors().find(|folder| is_real(&folder.join(".git")))?;
        let entry = top.join(".git");
        let follow = |folder: &Path, name: &str, prefix: &str| {
            Some(links::resolve_from(folder, &read_pointer(&folder.join(name), prefix).ok()??).real)
        };
        let (git_folder, common_folder) = if entry.symlink_metadata().ok()?.is_dir() {
            (entry.clone(), entry)
        } else {
            let git_folder = follow(top, ".git", "gitdir: ")?;
            let common_folder = follow(&git_folder, "commondir", "").unwrap_or_else(|| git_folder.clone());
            let points_back = if common_folder == git_folder {
                work_tree_of_submodule(&git_folder)? == top
            } else {
                git_folder.parent()? == common_folder.join("worktrees") && follow(&git_folder, "gitdir", "")? == entry
            };
            points_back.then_some((git_folder, common_folder))?
        };
        // Otherwise a workspace in a folder called `worktrees` could name the folder above as its repository.
        let is_repository = ["HEAD", "objects", "refs"].iter().all(|name| common_folder.join(name).exists());
        is_repository.then(|| Self { top: top.to_owned(), git_folder, common_folder })
    }
}

fn work_tree_of_submodule(git_folder: &Path) -> Option<PathBuf> {
    let settings = read_config(&git_folder.join("config")).ok()?;
    let setting = settings.iter().rfind(|setting| setting.is("core", "worktree"))?;
    Some(links::resolve(&setting.path(git_folder, git_folder)?).real)
}
