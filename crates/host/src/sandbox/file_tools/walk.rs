//! Walks a tree in sorted order, past what the policy hides and what git ignores.
//!
//! ripgrep's own walker opens by path, and so would follow a link that a command swapped in for a folder.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_protocol::error::Step;
use cordon_rules::files::Access;
use rustix::fs::FileType;

use super::gitignore::IgnoreRules;
use super::{FileTools, Result};
use crate::untrusted_tree::{descend, kind_in, list, open_parent};

/// Each level holds a descriptor, and a command can make a tree of any depth.
const MAX_DEPTH: usize = 128;

/// Something that the policy lets commands see.
pub struct Visited {
    pub path: PathBuf,
    pub kind: FileType,
    /// The folder that holds it.
    pub folder: Arc<OwnedFd>,
}

/// An iterator over all beneath a folder. It follows no link.
pub struct Walk<'a, F> {
    tools: &'a FileTools,
    should_enter: F,
    includes_ignored: bool,
    levels: Vec<Level>,
    /// Whether a folder was left out for being too deep, or because the system failed to read it.
    pub is_incomplete: bool,
}

struct Level {
    path: PathBuf,
    folder: Arc<OwnedFd>,
    ignore_rules: IgnoreRules,
    entries: std::vec::IntoIter<(OsString, FileType)>,
}

impl<'a, F: Fn(&Path) -> bool> Walk<'a, F> {
    /// `top` is a resolved path. If it is a file, that is all there is to visit.
    pub fn new(tools: &'a FileTools, top: &Path, includes_ignored: bool, should_enter: F) -> Result<Self> {
        if !tools.may_hold_readable(top) {
            tools.permit_read(top.to_owned())?;
        }
        let mut walk = Self { tools, should_enter, includes_ignored, levels: Vec::new(), is_incomplete: false };
        walk.start(top).step(format_args!("search {}", top.display()))?;
        Ok(walk)
    }

    fn start(&mut self, top: &Path) -> io::Result<()> {
        let (parent, name) = open_parent(top, |_| false)?;
        let kind = kind_in(&parent, name)?;
        if kind.is_dir() {
            let inherited =
                if self.includes_ignored { Default::default() } else { IgnoreRules::above(self.tools, top) };
            return self.enter(top, &inherited);
        }
        self.levels.push(Level {
            path: top.parent().unwrap_or(top).to_owned(),
            folder: Arc::new(parent),
            ignore_rules: IgnoreRules::default(),
            entries: vec![(name.to_owned(), kind)].into_iter(),
        });
        Ok(())
    }

    fn enter(&mut self, path: &Path, inherited: &IgnoreRules) -> io::Result<()> {
        let folder = descend(path, |_| false)?;
        let mut entries = list(&folder)?;
        let has = |wanted: &str| !self.includes_ignored && entries.iter().any(|(name, _)| name == wanted);
        let ignore_rules = inherited.inside(self.tools, path, has(".git"), has(".gitignore"));
        entries.retain(|(name, _)| name != ".git");
        // With a slash after each folder's name, the whole paths come out sorted.
        entries.sort_by_cached_key(|(name, kind)| {
            [name.as_encoded_bytes(), if kind.is_dir() { b"/" } else { b"" }].concat()
        });
        let (path, folder, entries) = (path.to_owned(), Arc::new(folder), entries.into_iter());
        self.levels.push(Level { path, folder, ignore_rules, entries });
        Ok(())
    }
}

impl<F: Fn(&Path) -> bool> Iterator for Walk<'_, F> {
    type Item = Visited;

    /// Ends early when the call is aborted.
    fn next(&mut self) -> Option<Visited> {
        loop {
            self.tools.ensure_not_aborted().ok()?;
            let level = self.levels.last_mut()?;
            let Some((name, kind)) = level.entries.next() else {
                self.levels.pop();
                continue;
            };
            let visited = Visited { path: level.path.join(name), kind, folder: level.folder.clone() };
            let path = &visited.path;
            if level.ignore_rules.ignores(path, kind.is_dir()) {
                continue;
            }
            let is_readable = self.tools.check(Access::Read, path).is_ok();
            if kind.is_dir() && (is_readable || self.tools.may_hold_readable(path)) && (self.should_enter)(path) {
                let inherited = level.ignore_rules.clone();
                let is_too_deep = self.levels.len() >= MAX_DEPTH;
                self.is_incomplete |=
                    is_too_deep || self.enter(path, &inherited).is_err_and(|it| !is_out_of_reach(&it));
            }
            if is_readable && !self.tools.is_placeholder(path) {
                return Some(visited);
            }
        }
    }
}

/// Whether a command could not have read it either, or it is no longer what the listing said.
pub fn is_out_of_reach(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, IsADirectory, NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | PermissionDenied | NotADirectory | IsADirectory | InvalidInput)
        || error.raw_os_error() == Some(libc::ELOOP)
}
