//! Follows symbolic links, and remembers which ones it followed.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

#[derive(Debug)]
pub struct Resolved {
    /// Has no link in it. From the first name that is missing, it is the path as written.
    pub real: PathBuf,
    /// Where each link on the way really is.
    pub links: Vec<PathBuf>,
}

pub fn resolve(path: &Path) -> Resolved {
    resolve_from(Path::new("/"), path)
}

/// `start` must be a real path already.
pub fn resolve_from(start: &Path, path: &Path) -> Resolved {
    let mut resolved = Resolved { real: start.to_owned(), links: Vec::new() };
    let mut pending: Vec<OsString> = path.iter().rev().map(OsString::from).collect();
    while let Some(name) = pending.pop() {
        if name == ".." {
            resolved.real.pop();
        } else if name != "." {
            resolved.real.push(name);
            if let Some(target) = fs::read_link(&resolved.real).ok().filter(|_| resolved.links.len() < MAX_LINKS) {
                resolved.links.push(resolved.real.clone());
                resolved.real.pop();
                pending.extend(target.iter().rev().map(OsString::from));
            }
        }
    }
    resolved
}
