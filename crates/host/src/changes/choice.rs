//! Which paths a restore puts back. Each is first judged by itself, and the rules here then keep those on which
//! something else depends.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use cordon_protocol::journal::{Kind, Status};

use super::history::{History, PathHistory, is_directory};
use super::tree;

/// The paths that a restore has to do with.
#[derive(Default)]
pub struct Choice<'a> {
    /// The paths to put back, with what is there now.
    pub pending: BTreeMap<&'a Path, (&'a PathHistory, Option<Status>)>,
    pub conflicts: BTreeSet<PathBuf>,
}

impl Choice<'_> {
    /// Leaves `path` as it is, and reports that.
    pub fn give_up(&mut self, path: &Path) {
        self.pending.remove(path);
        self.conflicts.insert(path.to_owned());
    }

    /// A file that was moved stays in its new place if its old one will not get it back. That may be its only copy.
    pub fn keep_what_cannot_move_back(&mut self, history: &History<'_>, force: bool) {
        let stays_away = |source: &&PathBuf| {
            // One with no history came from `changes.ignore`.
            let is_foreign = history.foreign_moves.contains(*source) || !history.paths.contains_key(*source);
            let is_blocked = |(it, present): &(&PathHistory, Option<Status>)| {
                let is_in_the_way = !force && is_directory(present) && !is_directory(&it.before);
                it.before.is_some() && (!self.has_folder(source) || is_in_the_way && !self.will_be_empty(source))
            };
            is_foreign && !force
                || self.conflicts.contains(*source)
                || self.pending.get(source.as_path()).is_some_and(is_blocked)
        };
        let mut sources: Vec<&PathBuf> = history.moves.keys().filter(stays_away).collect();
        let mut seen = HashSet::new();
        while let Some(source) = sources.pop() {
            for target in history.moves.get(source).into_iter().flatten().filter(|target| seen.insert(*target)) {
                if self.pending.get(target.as_path()).is_some_and(|(_, present)| present.is_some()) {
                    self.give_up(target);
                }
                sources.push(target);
            }
        }
    }

    fn will_be_empty(&self, folder: &Path) -> bool {
        let must_go = |path: &Path| self.pending.contains_key(path).then_some(true);
        tree::walk(folder, |path| must_go(path).ok_or(io::ErrorKind::DirectoryNotEmpty.into())).is_ok()
    }

    /// Whether the folder that holds `path` will be there.
    fn has_folder(&self, path: &Path) -> bool {
        for folder in path.ancestors().skip(1) {
            match self.pending.get(folder) {
                Some((history, _)) if is_directory(&history.before) => {}
                Some(_) => return false,
                None => return tree::status(folder).is_ok_and(|status| is_directory(&status)),
            }
        }
        true
    }

    /// Somebody else's commit, branch or index can name any object that the commands have added. So a repository that
    /// somebody else has used since keeps its new objects, and all its files if it is new itself.
    pub fn keep_git_objects_in_use(&mut self, history: &History<'_>) {
        let is_added = |path: &Path| history.paths.get(path).is_some_and(|it| it.before.is_none());
        let folders = self.pending.keys().filter(|path| is_added(path)).flat_map(|path| path.ancestors());
        let mut repositories: HashSet<&Path> =
            folders.filter(|folder| folder.ends_with("objects")).filter_map(Path::parent).collect();
        repositories.retain(|repository| matches!(tree::status(&repository.join("refs")), Ok(Some(_))));
        let used = repositories.iter().filter(|repository| self.was_used(repository, &repositories, history));
        let kept: HashSet<PathBuf> =
            used.map(|&folder| if is_added(folder) { folder.to_owned() } else { folder.join("objects") }).collect();
        self.pending.retain(|path, (it, _)| it.before.is_some() || !path.ancestors().any(|it| kept.contains(it)));
        self.conflicts.extend(kept);
    }

    /// Whether somebody else may have written to a git folder, other than to its objects or to one of `all` inside it.
    fn was_used(&self, repository: &Path, all: &HashSet<&Path>, history: &History<'_>) -> bool {
        let is_recent_file = |(status, changed): (Status, _)| status.kind == Kind::File && changed > history.started;
        let mut was_used = false;
        let walked = tree::walk(repository, |path| {
            was_used |= self.conflicts.contains(path)
                || !history.paths.contains_key(path) && tree::status_and_change_time(path)?.is_some_and(is_recent_file);
            Ok(!was_used && !path.ends_with("objects") && (path == repository || !all.contains(path)))
        });
        was_used || walked.is_err()
    }
}
