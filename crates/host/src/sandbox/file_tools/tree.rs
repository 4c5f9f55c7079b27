//! `mkdir`, `rename` and `rm`.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cordon_git::vetting;
use cordon_protocol::error::Step;
use cordon_rules::files::Access;
use rustix::fs::{AtFlags, FileType, Mode, mkdirat, renameat, unlinkat};
use rustix::io::Errno;

use super::change::{Change, missing_parents};
use super::{FileTools, Result};
use crate::untrusted_tree::{descend, kind_in, list, open_parent};

impl FileTools {
    /// With `is_recursive`, also makes the folders on the way, and accepts a folder that exists.
    pub fn make_folder(&self, path: &str, is_recursive: bool) -> Result<()> {
        let real = if is_recursive { self.resolve(path) } else { self.resolve_name(path) };
        let exists = || descend(&real, |_| false).is_ok();
        if is_recursive && self.check(Access::Read, &real).is_ok() && self.as_user(|| Ok(exists()))? {
            return Ok(());
        }
        let mut changes = if is_recursive { missing_parents(&real) } else { Vec::new() };
        changes.push(Change::MakeFolder(real.clone()));
        let step = format!("make {path}");
        self.change(&changes, || {
            let parent = self.open_parent_for(&real, vetting::Change::NewFolder, &changes, &step)?;
            match mkdirat(&parent.folder, parent.name, Mode::from_raw_mode(0o777)) {
                Err(Errno::EXIST) if is_recursive && exists() => Ok(()),
                made => Ok(made.step(&step)?),
            }
        })
    }

    /// Moves a link itself, not its target. Replaces what is at `to`, as `rename(2)` does.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let (source, target) = (self.resolve_name(from), self.resolve_name(to));
        let step = format!("rename {from} to {to}");
        let to_move = |(from, kind): (PathBuf, FileType)| {
            let beneath = from.components().skip(source.components().count());
            Change::Move { to: target.components().chain(beneath).collect(), from, kind }
        };
        // Whether a hidden path exists is hidden too, so this comes before any look at it.
        if self.check(Access::Read, &source).is_err() {
            self.judge(&Change::Remove(source.clone(), FileType::Unknown))?;
        }
        // A move that is refused at the top needs no walk of the folder, and no question.
        for top in self.as_user(|| self.inventory(&source, false, &step))? {
            self.judge(&to_move(top))?;
        }
        let judged = self.as_user(|| self.inventory(&source, true, &step))?;
        let changes: Vec<_> = judged.iter().cloned().map(to_move).collect();
        self.change(&changes, || {
            // A command may have added to the folder since it was judged. Now the lock on moves keeps it still.
            let judged: HashSet<_> = judged.iter().map(|(path, kind)| (path, kind.as_raw_mode())).collect();
            for (path, kind) in self.inventory(&source, true, &step)? {
                if !judged.contains(&(&path, kind.as_raw_mode())) {
                    self.judge(&to_move((path, kind)))?;
                }
            }
            let (old_folder, old_name) = open_parent(&source, |_| false).step(&step)?;
            let new = self.open_parent_for(&target, vetting::Change::Rename, &[], &step)?;
            Ok(renameat(old_folder, old_name, &new.folder, new.name).step(&step)?)
        })
    }

    /// Removes a link itself, not its target. With `force`, it is no error that nothing is there.
    pub fn remove(&self, path: &str, is_recursive: bool, force: bool) -> Result<()> {
        let (real, step) = (self.resolve_name(path), format!("remove {path}"));
        // Whether a hidden path exists is hidden too, so this comes before any look at it.
        let may_look = self.check(Access::Read, &real).is_ok();
        if force && may_look && real.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(());
        }
        self.judge(&Change::Remove(real.clone(), FileType::Unknown))?;
        let doomed = self.as_user(|| self.inventory(&real, is_recursive, &step))?;
        if !is_recursive && doomed.iter().any(|(_, kind)| kind.is_dir()) {
            return Err(Errno::ISDIR).step(format_args!("{step} without `recursive`")).map_err(Into::into);
        }
        let changes: Vec<_> = doomed.iter().map(|(path, kind)| Change::Remove(path.clone(), *kind)).collect();
        self.change(&changes, || Ok(remove_each(&doomed).step(&step)?))
    }

    /// `top`, and with `is_recursive` all beneath it. A folder comes before its contents, which come together.
    fn inventory(&self, top: &Path, is_recursive: bool, step: &str) -> Result<Vec<(PathBuf, FileType)>> {
        let kind = open_parent(top, |_| false).and_then(|(folder, name)| kind_in(folder, name)).step(step)?;
        let mut found = vec![(top.to_owned(), kind)];
        let mut next = 0;
        while let Some((path, kind)) = found.get(next).filter(|_| is_recursive).cloned() {
            next += 1;
            // A hidden folder is refused in any case, so there is no need to look inside.
            if !kind.is_dir() || self.check(Access::Read, &path).is_err() {
                continue;
            }
            self.ensure_not_aborted()?;
            if path.as_os_str().len() >= libc::PATH_MAX as usize {
                return Err(Errno::NAMETOOLONG).step(step).map_err(Into::into);
            }
            let entries = descend(&path, |_| false).and_then(list).step(step)?;
            found.extend(entries.into_iter().map(|(name, kind)| (path.join(name), kind)));
        }
        Ok(found)
    }
}

/// Removes only what was listed, and so judged. What a command has added since keeps its folder from going.
fn remove_each(listed: &[(PathBuf, FileType)]) -> io::Result<()> {
    for siblings in listed.chunk_by(|(one, _), (other, _)| one.parent() == other.parent()).rev() {
        let (folder, _) = open_parent(&siblings[0].0, |_| false)?;
        for (path, kind) in siblings {
            let flags = if kind.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            match unlinkat(&folder, path.file_name().unwrap_or_default(), flags) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(())
}
