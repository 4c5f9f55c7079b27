//! Searches folders before a launch. A folder that has not changed since the last search is not read again.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, Hash, RandomState};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::Builder;
use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, Mode, OFlags, Stat};

use super::folder::for_each_entry;
use super::links::{self, Resolved};
use crate::Locked;
use crate::policy::glob::{Glob, Progress};

const MAX_REMEMBERED_FOLDERS: usize = 200_000;
/// A deeper folder counts as one that cannot be listed, since its children may be too long to name.
const MAX_FOLDER_PATH: usize = 3500;
const NEW_FOLDERS_FOR_A_THREAD: usize = 80;
const KNOWN_FOLDERS_FOR_A_THREAD: usize = 400;
const MAX_THREADS: usize = 4;
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];

/// A folder, and the hash of what was sought in it.
type Search = (OsString, u64);

#[derive(Debug, Default)]
pub struct Scanner {
    /// For a host that plans once, and would gain nothing by remembering.
    is_forgetful: bool,
    remembered: Mutex<HashMap<Search, (Stamp, Arc<Listing>)>>,
    /// Whether each device's file system keeps change times that can be relied on.
    reliable: Mutex<HashMap<u64, bool>>,
    hasher: RandomState,
}

#[derive(Debug, Default)]
pub struct Listing {
    pub folders: Vec<OsString>,
    pub links: Vec<OsString>,
    /// The entries of any kind that were sought.
    pub found: Vec<OsString>,
}

/// No process can set a change time, so a command cannot hide a change from it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Stamp {
    device: u64,
    inode: u64,
    changed: (i64, i64),
}

#[derive(Debug, Default)]
pub struct Matches {
    /// Real paths that a pattern matches.
    pub direct: Vec<PathBuf>,
    /// Matches that are links or lie behind one.
    pub linked: Vec<Resolved>,
    /// Folders that might hold a match.
    pub unlistable: Vec<PathBuf>,
}

impl Scanner {
    pub fn new(is_forgetful: bool) -> Self {
        Self { is_forgetful, ..Self::default() }
    }

    /// `query` must tell apart every `is_sought` that could answer differently. A missing folder is empty.
    pub fn list(
        &self,
        folder: &Path,
        query: impl Hash,
        is_sought: impl Fn(&OsStr) -> bool,
    ) -> io::Result<Arc<Listing>> {
        if folder.as_os_str().len() > MAX_FOLDER_PATH {
            return Err(ErrorKind::InvalidFilename.into());
        }
        if KERNEL_FOLDERS.iter().any(|kernel| folder.as_os_str() == *kernel) {
            return Ok(Arc::default());
        }
        // The dot makes it fail for a folder that can be read and not entered.
        let inside = folder.join(".").into_os_string();
        let listing = match self.is_forgetful {
            true => open(&inside).and_then(|opened| read_folder(opened, is_sought)).map(Arc::new),
            false => self.recall_or_read((inside, self.hasher.hash_one(query)), is_sought),
        };
        match listing {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Arc::default()),
            other => other,
        }
    }

    /// Lists many folders, on several threads when there are enough to pay for them.
    pub fn list_all(
        &self,
        folders: &[PathBuf],
        query: &str,
        is_sought: impl Fn(&OsStr) -> bool + Sync,
    ) -> Vec<io::Result<Arc<Listing>>> {
        let list = |share: &[PathBuf]| share.iter().map(|it| self.list(it, query, &is_sought)).collect::<Vec<_>>();
        let are_known = self.remembered.locked().len() >= folders.len();
        let for_a_thread = if are_known { KNOWN_FOLDERS_FOR_A_THREAD } else { NEW_FOLDERS_FOR_A_THREAD };
        let threads = (folders.len() / for_a_thread).clamp(1, MAX_THREADS);
        let mut shares = folders.chunks(folders.len().div_ceil(threads).max(1));
        let own = shares.next().unwrap_or_default();
        std::thread::scope(|scope| {
            let helpers: Vec<_> = shares.map(|it| (it, Builder::new().spawn_scoped(scope, || list(it)))).collect();
            let mut listings = list(own);
            for (share, helper) in helpers {
                listings.extend(helper.ok().and_then(|helper| helper.join().ok()).unwrap_or_else(|| list(share)));
            }
            listings
        })
    }

    /// What `globs` match beneath `base` just now.
    pub fn matches(&self, base: &Path, globs: &[&Glob], follow_links: bool) -> Matches {
        let mut matches = Matches::default();
        let globs_id = self.hasher.hash_one(globs);
        let start: Vec<(usize, Progress)> = globs.iter().map(|glob| glob.start()).enumerate().collect();
        let mut pending = vec![(base.to_owned(), Vec::new(), start)];
        let mut followed = HashSet::new();
        while let Some((folder, links, live)) = pending.pop() {
            let is_sought = |name: &OsStr| {
                let name = name.to_string_lossy();
                live.iter().any(|&(index, progress)| globs[index].accepts(globs[index].advance(progress, &name)))
            };
            let inside = |name: &OsStr| -> Vec<(usize, Progress)> {
                let name = format!("{}/", name.to_string_lossy());
                let advanced = live.iter().map(|&(index, progress)| (index, globs[index].advance(progress, &name)));
                advanced.filter(|(_, progress)| !progress.is_dead()).collect()
            };
            let Ok(listing) = self.list(&folder, (globs_id, &live), is_sought) else {
                matches.unlistable.push(folder);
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
            let entered = listing.folders.iter().map(|name| (folder.join(name), links.clone(), inside(name)));
            pending.extend(entered.filter(|(.., live)| !live.is_empty()));
            for name in listing.links.iter().filter(|_| follow_links) {
                let live = inside(name);
                let Some(target) = (!live.is_empty()).then(|| follow(name)) else { continue };
                // A link to a folder above the base would turn the search on the whole disk.
                let leads_up =
                    base.starts_with(&target.real) || KERNEL_FOLDERS.iter().any(|it| target.real.starts_with(it));
                if !leads_up
                    && !is_searched_anyway(base, &target.real, globs, &live)
                    && followed.insert((target.real.clone(), live.clone()))
                {
                    pending.push((target.real, target.links, live));
                }
            }
        }
        matches
    }

    fn recall_or_read(&self, search: Search, is_sought: impl Fn(&OsStr) -> bool) -> io::Result<Arc<Listing>> {
        let known = self.remembered.locked().get(&search).cloned();
        if let Some((stamp, listing)) = known
            && rustix::fs::stat(&search.0).is_ok_and(|status| Stamp::of(&status) == stamp)
        {
            return Ok(listing);
        }
        let opened = open(&search.0)?;
        let stamp = Stamp::of(&rustix::fs::fstat(&opened)?);
        let is_settled = self.is_settled(search.0.as_ref(), stamp);
        let listing = Arc::new(read_folder(opened, is_sought)?);
        if is_settled {
            let mut remembered = self.remembered.locked();
            if remembered.len() >= MAX_REMEMBERED_FOLDERS {
                remembered.clear();
            }
            remembered.insert(search, (stamp, listing.clone()));
        }
        Ok(listing)
    }

    /// A second change within one tick of the file system's clock would leave the same stamp.
    fn is_settled(&self, folder: &Path, Stamp { device, changed: (seconds, nanoseconds), .. }: Stamp) -> bool {
        let tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 25 });
        let changed = Duration::new(seconds.unsigned_abs(), nanoseconds.try_into().unwrap_or_default());
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed.saturating_add(tick))
            && *self.reliable.locked().entry(device).or_insert_with(|| is_local(folder))
    }
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "these types differ from system to system")]
    fn of(status: &Stat) -> Self {
        Self {
            device: status.st_dev as u64,
            inode: status.st_ino,
            changed: (status.st_ctime, status.st_ctime_nsec as i64),
        }
    }
}

fn is_searched_anyway(base: &Path, folder: &Path, globs: &[&Glob], live: &[(usize, Progress)]) -> bool {
    folder.strip_prefix(base).is_ok_and(|rest| {
        let rest = format!("{}/", rest.to_string_lossy());
        live.iter().all(|&(index, progress)| globs[index].advance(globs[index].start(), &rest).covers(progress))
    })
}

fn open(folder: &OsStr) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

fn read_folder(folder: OwnedFd, is_sought: impl Fn(&OsStr) -> bool) -> io::Result<Listing> {
    let mut listing = Listing::default();
    for_each_entry(&folder, |name, kind| {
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
    Ok(listing)
}

/// Network and FUSE file systems may serve a stale change time, or keep none.
#[cfg(target_os = "linux")]
fn is_local(folder: &Path) -> bool {
    use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC};
    use nix::sys::statfs::{XFS_SUPER_MAGIC, statfs};
    let local =
        [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC];
    statfs(folder).is_ok_and(|status| local.contains(&status.filesystem_type()))
}

#[cfg(not(target_os = "linux"))]
fn is_local(folder: &Path) -> bool {
    nix::sys::statfs::statfs(folder).is_ok_and(|status| status.filesystem_type_name() == "apfs")
}
