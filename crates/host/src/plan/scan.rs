//! Searches folders before a launch. A folder that has not changed since the last search is not read again.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, Hash, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_platform::links;
use cordon_platform::links::Resolved;
use cordon_protocol::mounts::is_kernel_path;
use cordon_rules::glob::{Glob, Progress};
use cordon_rules::glob_index::GlobIndex;
use parking_lot::Mutex;
use rustix::fs::FileType;

use super::closed_folders::KnownPointers;
use super::deep_search;
use super::folder::{MAX_REMEMBERED, Reader};
use super::ordinary::OrdinaryRepositories;
use super::stamp::Stamp;
use super::survey::{Finding, Surveys};
use super::tracked::TrackedFiles;

/// A folder, and the hash of what was sought in it.
type Search = (OsString, u64);

/// Searches folders, and remembers what it found from one launch to the next.
#[derive(Debug)]
pub struct Scanner {
    reader: Reader,
    remembered: Mutex<HashMap<Search, (Stamp, Arc<Listing>)>>,
    surveys: Surveys,
    ordinary: OrdinaryRepositories,
    pub(super) tracked_files: TrackedFiles,
    pub(super) pointers: KnownPointers,
    hasher: RandomState,
}

/// The entries of one folder that a search has a use for.
#[derive(Debug, Default)]
pub struct Listing {
    pub folders: Vec<OsString>,
    pub links: Vec<OsString>,
    /// The entries of any kind that were sought.
    pub found: Vec<OsString>,
}

/// What some patterns match.
#[derive(Debug, Default)]
pub struct Matches {
    /// Real paths that a pattern matches.
    pub direct: Vec<PathBuf>,
    /// Matches that are links or lie behind one.
    pub linked: Vec<Resolved>,
    /// Folders that could not be read, and so might hold a match.
    pub unlistable: Vec<PathBuf>,
}

impl Default for Scanner {
    fn default() -> Self {
        Self::new(false)
    }
}

impl Scanner {
    /// A host that `plans_once` would gain nothing by remembering, and so does not.
    pub fn new(plans_once: bool) -> Self {
        let reader = Reader::new(plans_once);
        Self {
            reader,
            remembered: Mutex::default(),
            surveys: Surveys::default(),
            ordinary: OrdinaryRepositories::default(),
            tracked_files: TrackedFiles::default(),
            pointers: KnownPointers::default(),
            hasher: RandomState::new(),
        }
    }

    /// The folders that have one of the `sought` entries, in the first `depth` levels of `root`.
    pub fn survey(&self, root: &Path, depth: u8, sought: &[String]) -> Vec<Finding> {
        self.surveys.take(&self.reader, root, depth, sought)
    }

    /// Whether `top` is the work tree of a repository that points nowhere else.
    pub fn has_ordinary_repository(&self, top: &Path) -> bool {
        self.ordinary.contains(&self.reader, top)
    }

    /// Lists `folder`, which counts as empty if it is missing. The result is cached under `query`, so two calls with
    /// the same `query` must pass the same `is_sought`.
    pub fn list(
        &self,
        folder: &Path,
        query: impl Hash,
        is_sought: impl Fn(&OsStr) -> bool,
    ) -> io::Result<Arc<Listing>> {
        let search = (folder.into(), self.hasher.hash_one(query));
        let known = self.remembered.lock().get(&search).cloned();
        if let Some((_, listing)) = known.filter(|(stamp, _)| stamp.is_current(folder)) {
            return Ok(listing);
        }
        let mut listing = Listing::default();
        let stamp = self.reader.read(folder, |name, kind| {
            if kind == FileType::Symlink {
                listing.links.push(name.into());
            }
            if is_sought(name) {
                listing.found.push(name.into());
            } else if kind == FileType::Directory {
                listing.folders.push(name.into());
            }
        })?;
        listing.links.sort();
        let listing = Arc::new(listing);
        if let Some(stamp) = stamp {
            let mut remembered = self.remembered.lock();
            if remembered.len() >= MAX_REMEMBERED {
                remembered.clear();
            }
            remembered.insert(search, (stamp, listing.clone()));
        }
        Ok(listing)
    }

    /// What `patterns` match beneath `base` just now.
    pub fn matches(&self, base: &Path, patterns: &[&Glob], follow_links: bool) -> Matches {
        let mut matches = Matches::default();
        let globs_id = self.hasher.hash_one(patterns);
        let index: GlobIndex = patterns.iter().copied().map(Some).collect();
        // Many patterns differ only in their last name, so the walk has far fewer to follow.
        let mut seen = HashSet::new();
        let ways = patterns.iter().map(|glob| glob.with_any_last_name());
        let globs: &[Glob] = &ways.filter(|way| seen.insert(way.clone())).collect::<Vec<_>>();
        let start: Vec<(usize, Progress)> = globs.iter().map(Glob::start).enumerate().collect();
        // Each folder comes with its path from the base as the patterns read it, and the links on that path.
        let mut pending = vec![(base.to_owned(), String::new(), Vec::new(), start)];
        let mut followed = HashSet::new();
        while let Some((folder, way, links, live)) = pending.pop() {
            let is_sought = |name: &OsStr| {
                let path = way.clone() + &name.to_string_lossy();
                index.candidates(path.as_bytes()).into_iter().any(|id| patterns[id].matches(&path))
            };
            let way_into = |name: &OsStr| format!("{way}{}/", name.to_string_lossy());
            let inside = |name: &OsStr| -> Vec<(usize, Progress)> {
                let name = format!("{}/", name.to_string_lossy());
                let advanced = live.iter().map(|&(index, progress)| (index, globs[index].advance(progress, &name)));
                advanced.filter(|(_, progress)| !progress.is_dead()).collect()
            };
            let Ok(listing) = self.list(&folder, (globs_id, &live), is_sought) else {
                if !links.is_empty() || deep_search::may_hold_match(base, &folder, patterns) {
                    matches.unlistable.push(folder);
                }
                continue;
            };
            let follow = |name: &OsString| {
                let mut resolved = links::resolve_from(&folder, Path::new(name));
                resolved.links.extend(links.iter().cloned());
                resolved
            };
            for name in &listing.found {
                match follow_links && (!links.is_empty() || listing.links.binary_search(name).is_ok()) {
                    true => matches.linked.push(follow(name)),
                    false => matches.direct.push(folder.join(name)),
                }
            }
            let entered =
                listing.folders.iter().map(|name| (folder.join(name), way_into(name), links.clone(), inside(name)));
            pending.extend(entered.filter(|(.., live)| !live.is_empty()));
            for name in listing.links.iter().filter(|_| follow_links) {
                let live = inside(name);
                let Some(target) = (!live.is_empty()).then(|| follow(name)) else { continue };
                // A link to a folder above the base would turn the search on the whole disk.
                let leads_up = base.starts_with(&target.real) || is_kernel_path(&target.real);
                if !leads_up
                    && !is_searched_anyway(base, &target.real, globs, &live)
                    && followed.insert((target.real.clone(), live.clone()))
                {
                    pending.push((target.real, way_into(name), target.links, live));
                }
            }
        }
        matches
    }
}

fn is_searched_anyway(base: &Path, folder: &Path, globs: &[Glob], live: &[(usize, Progress)]) -> bool {
    folder.strip_prefix(base).is_ok_and(|rest| {
        let rest = format!("{}/", rest.to_string_lossy());
        live.iter().all(|&(index, progress)| globs[index].advance(globs[index].start(), &rest).covers(progress))
    })
}
