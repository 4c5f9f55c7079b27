//! The rules for removing and moving a name, and for making a symbolic link.
//!
//! Moving a folder, or making a link, changes the path of everything beneath it in one step. These checks keep that
//! from taking a file out from under its rule, or from putting a prepared file in a guarded place.

use std::path::{Path, PathBuf};

use crate::files::{Denial, FileRules};
use crate::glob::Glob;
use crate::paths::{PathRule, PathSet};

/// What is being moved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    /// A directory.
    Folder,
    /// A symbolic link, wherever it leads.
    Symlink,
    /// Anything that has no paths beneath it.
    Other,
}

/// Whether a file may be moved.
#[derive(Debug, PartialEq)]
pub enum MoveDecision {
    /// It may.
    Allowed,
    /// Not in one step. `mv` answers `EXDEV` by copying, and then each file is judged by itself.
    CopyInstead,
    /// A rule keeps this path where it is.
    Refused(PathBuf, Denial),
}

impl FileRules {
    /// Whether the name `path` may be removed, moved away or replaced. A writable root stays, as a mount point would.
    pub fn check_removal(&self, path: &Path) -> Result<(), Denial> {
        self.check_write_to_remove(path).map_err(Denial::of_folder)?;
        match self.entry_naming(path) {
            Some(rule) if rule.glob.is_none() => Err(Denial::UnlistedFolder),
            _ => Ok(()),
        }
    }

    /// Whether a symbolic link may appear at `path`, given that `path` may be written.
    pub fn check_symlink(&self, path: &Path) -> Result<(), Denial> {
        match self.entry_naming(path) {
            // The next launch would take a link in an entry's own place for the host's, and follow it.
            Some(rule) => Err(Denial::Rule(format!("the rule that {} cannot become a link", rule.source))),
            None => self.check_arrival(path, path.parent()),
        }
    }

    /// Whether what lies beneath `from` may come to lie beneath `to`, given that both names may be removed.
    ///
    /// Where a pattern could match something inside a folder, `search` is asked to look for a path that the given set
    /// covers. It answers `Refused` with that path, or `CopyInstead` if it cannot tell.
    pub fn check_move(
        &self,
        kind: FileKind,
        from: &Path,
        to: &Path,
        search: impl FnOnce(&PathSet) -> MoveDecision,
    ) -> MoveDecision {
        // These first two checks ignore the kind, because another command could swap the file meanwhile.
        let mut anchored =
            self.denies().into_iter().chain(self.unmounted_denies()).flat_map(|set| set.anchored_beneath(from));
        if let Some(rule) = anchored.next().filter(|_| from != to) {
            let reason = format!("the rule that a folder stays in place while it leads to {}", rule.source);
            return MoveDecision::Refused(from.to_owned(), Denial::Rule(reason));
        }
        let leads_to_rule = self.write_denies().into_iter().any(|set| set.anchored_beneath(to).next().is_some());
        let judged_in = if kind == FileKind::Folder { Some(from) } else { to.parent() };
        if leads_to_rule || kind != FileKind::Other && self.check_arrival(to, judged_in).is_err() {
            return MoveDecision::CopyInstead;
        }
        match kind {
            FileKind::Other => MoveDecision::Allowed,
            FileKind::Symlink => match self.check_symlink(to) {
                Ok(()) => MoveDecision::Allowed,
                Err(denial) => MoveDecision::Refused(to.to_owned(), denial),
            },
            FileKind::Folder => {
                // Hidden files stay too: a command that is being launched hides them only where its plan found them.
                let patterns = self.denies().into_iter().flat_map(|set| set.patterns_reaching(from));
                let guarded: PathSet = patterns.filter(|rule| !rule.progress_inside(from).is_dead()).cloned().collect();
                if guarded.is_empty() { MoveDecision::Allowed } else { search(&guarded) }
            }
        }
    }

    /// The `allowWrite` entry that names `path` itself, in a folder that is not writable.
    fn entry_naming(&self, path: &Path) -> Option<&PathRule> {
        let rule = self.allow_write.deepest(path)?.rule;
        let is_named = rule.glob.as_ref().is_none_or(Glob::is_exact);
        (is_named && !path.parent().is_some_and(|parent| self.allow_write.covers(parent))).then_some(rule)
    }

    /// Whether files that were judged as lying in `judged_in` may appear beneath `target`. They may unless a write rule
    /// could match there that could not match before.
    fn check_arrival(&self, target: &Path, judged_in: Option<&Path>) -> Result<(), Denial> {
        let is_closer = |rule: &&PathRule| {
            let before = judged_in.map(|folder| rule.progress_inside(folder)).unwrap_or_default();
            !before.covers(rule.progress_inside(target))
        };
        let guarding = self.write_denies().into_iter().find_map(|set| {
            set.anchored_beneath(target).next().or_else(|| set.patterns_reaching(target).into_iter().find(is_closer))
        });
        guarding.map_or(Ok(()), |rule| Err(Denial::Rule(rule.source.to_string())))
    }

    fn write_denies(&self) -> [&PathSet; 5] {
        [&self.deny_write, &self.protected, &self.git_stores, &self.vetted_configs, &self.removable]
    }
}

#[cfg(test)]
mod tests {
    use super::FileKind::{Folder, Other, Symlink};
    use super::*;

    fn rules() -> FileRules {
        let mut rules = FileRules::default();
        rules.allow_write.insert(PathRule::literal("/w", "workspace"));
        rules.allow_write.insert(PathRule::new("/out", Glob::exactly("report"), "one name"));
        rules.protected.insert(PathRule::literal("/w/repo/.git/hooks", "hooks"));
        rules.deny_write.insert(PathRule::new("/w", Glob::new("conf/*/run.sh"), "scripts"));
        rules.deny_read.insert(PathRule::literal("/w/keys/secret", "secret"));
        rules
    }

    /// Moves something that holds one file, `run.sh`, if it is a folder.
    fn verdict(kind: FileKind, from: &str, to: &str) -> &'static str {
        let inner = Path::new(from).join("run.sh");
        let search = |guarded: &PathSet| {
            guarded
                .deepest(&inner)
                .map_or(MoveDecision::Allowed, |hit| MoveDecision::Refused(inner.clone(), hit.into()))
        };
        match rules().check_move(kind, from.as_ref(), to.as_ref(), search) {
            MoveDecision::Allowed => "allowed",
            MoveDecision::CopyInstead => "copy",
            MoveDecision::Refused(..) => "refused",
        }
    }

    #[test]
    fn what_leads_to_a_denied_path_stays_whatever_it_is() {
        for kind in [Folder, Symlink, Other] {
            for from in ["/w/repo", "/w/repo/.GIT", "/w/keys"] {
                assert_eq!(verdict(kind, from, "/w/moved"), "refused", "{from}");
            }
            assert_eq!(verdict(kind, "/w/prepared", "/w/repo/.git"), "copy");
            assert_eq!(verdict(kind, "/w/repo/src", "/w/moved"), "allowed");
        }
    }

    #[test]
    fn a_folder_neither_enters_a_pattern_nor_takes_a_match_out_of_one() {
        assert_eq!(verdict(Folder, "/w/draft", "/w/conf/new"), "copy");
        assert_eq!(verdict(Symlink, "/w/draft", "/w/conf/new"), "copy");
        assert_eq!(verdict(Other, "/w/draft", "/w/conf/new"), "allowed");
        assert_eq!(verdict(Folder, "/w/conf/old", "/w/freed"), "refused");
        // What a link leads to was never judged under the pattern, wherever the link itself was.
        assert_eq!(verdict(Symlink, "/w/conf/old", "/w/conf/new"), "copy");
        assert_eq!(verdict(Folder, "/w/conf", "/w/freed"), "allowed");
    }

    #[test]
    fn a_root_stays_and_a_named_entry_never_becomes_a_link() {
        let rules = rules();
        assert_eq!(rules.check_removal("/w".as_ref()), Err(Denial::UnlistedFolder));
        assert_eq!(rules.check_removal("/w/file".as_ref()), Ok(()));
        assert_eq!(rules.check_removal("/out/report".as_ref()), Ok(()));
        assert!(rules.check_symlink("/out/report".as_ref()).is_err());
        assert!(rules.check_symlink("/w/repo".as_ref()).is_err());
        assert_eq!(rules.check_symlink("/w/link".as_ref()), Ok(()));
        assert_eq!(verdict(Symlink, "/w/link", "/out/report"), "refused");
    }
}
