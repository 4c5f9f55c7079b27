//! Puts each path of a history back as it was.
//!
//! A restore is recorded in a segment of its own, ahead of each step. So one that is killed can be run again: what it
//! left half done counts as the commands' own work.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_protocol::journal::{Inode, Intent, Kind, Status};
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, Uid};
use serde::{Deserialize, Serialize};

use super::choice::Choice;
use super::history::{History, PathHistory, is_directory};
use super::segment::Segment;
use super::tree::{self, Entry};

const OWNER_MAY_CHANGE_ENTRIES: u32 = 0o700;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct RestoreOptions {
    /// Only these real paths, and what lies beneath them.
    pub paths: Option<Vec<PathBuf>>,
    /// Also overwrite what somebody else has changed since.
    pub force: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Restored {
    pub restored: Vec<String>,
    /// Left alone, for the sake of somebody else's work or because the policy now denies them.
    pub conflicts: Vec<String>,
}

pub struct Restore<'a> {
    pub history: &'a History<'a>,
    pub options: &'a RestoreOptions,
    /// Whether the policy of the moment forbids writing a path.
    pub is_denied: &'a dyn Fn(&Path) -> bool,
    /// Whether what is overwritten can still be asked for, and so has to be saved.
    pub saves_contents: bool,
}

/// The state of one restore as it goes.
struct Progress<'a> {
    restore: &'a Restore<'a>,
    segment: &'a mut Segment,
    choice: Choice<'a>,
    /// The mode that each folder gets at the end. Until then its owner may change its entries.
    folder_modes: BTreeMap<PathBuf, u32>,
    /// A restored name of each file that had several.
    first_names: HashMap<Inode, &'a Path>,
}

impl Restore<'_> {
    pub fn run(&self, segment: &mut Segment) -> io::Result<Restored> {
        let (choice, folder_modes, first_names) = Default::default();
        let mut progress = Progress { restore: self, segment, choice, folder_modes, first_names };
        let done = progress.choose().and_then(|()| progress.remove()).and_then(|()| progress.create());
        progress.close_folders().and(done)?;
        Ok(progress.summary())
    }

    /// A folder on the way to a chosen path is needed only if it has to be made again.
    fn includes(&self, path: &Path, history: &PathHistory) -> bool {
        let concerns =
            |chosen: &PathBuf| path.starts_with(chosen) || chosen.starts_with(path) && is_missing_folder(path, history);
        self.options.paths.as_ref().is_none_or(|paths| paths.iter().any(concerns))
    }
}

impl<'a> Progress<'a> {
    fn choose(&mut self) -> io::Result<()> {
        let Restore { history: all, options, is_denied, .. } = self.restore;
        for (path, history) in &all.paths {
            let present = self.reach(path).map_err(naming(path))?;
            let status = present.as_ref().map(|(status, _)| status.clone());
            let is_own_work = history.is_own_work(present.as_ref());
            let is_due = self.restore.includes(path, history)
                && (!all.is_as_before(path, history, status.as_ref())
                    || is_own_work && differs_in_links_or_time(history, &status))
                && (is_own_work || all.was_changed(path, history));
            let may_restore = (is_own_work || options.force) && !is_denied(path);
            if let Some(folder) = status.as_ref().filter(|status| status.kind == Kind::Directory) {
                self.open_folder(path, folder).map_err(naming(path))?;
            }
            if is_due && may_restore {
                self.choice.pending.insert(path, (history, status));
            } else if is_due {
                self.choice.conflicts.insert(path.clone());
            }
        }
        if !options.force {
            self.choice.keep_git_objects_in_use(all);
        }
        self.choice.keep_what_cannot_move_back(all, options.force);
        Ok(())
    }

    /// Removes, deepest first, whatever cannot be turned into the old version where it is.
    fn remove(&mut self) -> io::Result<()> {
        for path in self.choice.pending.keys().rev().copied().collect::<Vec<_>>() {
            let Some((history, Some(present))) = self.choice.pending.get(path).cloned() else { continue };
            if history.before.as_ref().is_some_and(|before| can_stay(before, history.contents, &present)) {
                continue;
            }
            if self.remove_one(path, &present).map_err(naming(path))? {
                self.choice.pending.insert(path, (history, None));
            } else {
                self.choice.give_up(path);
            }
        }
        Ok(())
    }

    /// False for a folder in which something has to stay.
    fn remove_one(&mut self, path: &Path, present: &Status) -> io::Result<bool> {
        let entry = Entry::at(path)?;
        let inside = if present.kind == Kind::Directory { entry.list(present)? } else { Vec::new() };
        let inside: Vec<PathBuf> = inside.iter().map(|name| path.join(name)).collect();
        if !inside.is_empty() && !self.restore.options.force {
            self.choice.conflicts.extend(inside);
            return Ok(false);
        }
        let mut doomed = Vec::new();
        tree::walk(path, |path| {
            doomed.push(path.to_owned());
            Ok(true)
        })?;
        if doomed.iter().any(|path| (self.restore.is_denied)(path)) || inside.is_empty() && doomed.len() > 1 {
            return Ok(false);
        }
        for path in doomed.iter().rev() {
            self.record(path, Intent::Remove)?;
            self.folder_modes.remove(path);
            tree::status(path)?.map_or(Ok(()), |status| Entry::at(path)?.remove(&status.kind))?;
        }
        Ok(true)
    }

    fn create(&mut self) -> io::Result<()> {
        // What is there comes first, so that a file is recorded before it is written through a name that was missing.
        let (there, missing): (Vec<_>, Vec<_>) =
            self.choice.pending.clone().into_iter().partition(|(_, (_, it))| it.is_some());
        for (path, (history, present)) in there.into_iter().chain(missing) {
            let Some(before) = &history.before else { continue };
            match self.create_one(path, before, history.contents, present.as_ref()) {
                Ok(()) => {}
                // Somebody has taken the name, or its folder.
                Err(error) if tree::is_dead_end(&error) || error.kind() == io::ErrorKind::AlreadyExists => {
                    self.choice.give_up(path)
                }
                Err(error) => return Err(naming(path)(error)),
            }
        }
        Ok(())
    }

    fn create_one(
        &mut self,
        path: &'a Path,
        before: &Status,
        contents: Option<u64>,
        present: Option<&Status>,
    ) -> io::Result<()> {
        let entry = Entry::at(path)?;
        self.record(path, if contents.is_some() { Intent::Write } else { Intent::SetAttributes })?;
        match (&before.kind, present) {
            (Kind::File, _) => return self.restore_file(path, &entry, before, contents, present),
            (Kind::Directory, None) => fs::mkdirat(&entry.folder, entry.name, Mode::RWXU)?,
            (Kind::Symlink(target), None) => fs::symlinkat(target, &entry.folder, entry.name)?,
            #[cfg(target_os = "linux")]
            (Kind::Fifo, None) => fs::mknodat(&entry.folder, entry.name, fs::FileType::Fifo, Mode::empty(), 0)?,
            // Only the program that served a socket can make it again.
            (_, None) => return Err(io::ErrorKind::AlreadyExists.into()),
            (_, Some(_)) => {}
        }
        if rustix::process::geteuid().is_root() {
            let (user, group) = owner_of(before);
            fs::chownat(&entry.folder, entry.name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        match before.kind {
            Kind::Directory => drop(self.folder_modes.insert(path.to_owned(), before.mode)),
            Kind::Symlink(_) => {}
            _ => entry.set_mode(before.mode)?,
        }
        Ok(())
    }

    fn restore_file(
        &mut self,
        path: &'a Path,
        entry: &Entry<'_>,
        before: &Status,
        contents: Option<u64>,
        present: Option<&Status>,
    ) -> io::Result<()> {
        let linked = if present.is_none() { self.link_again(entry, before)? } else { None };
        let mut file = match present.or(linked.as_ref()) {
            Some(status) if contents.is_some() => entry.open(status, OFlags::WRONLY)?,
            Some(status) => entry.open(status, OFlags::RDONLY)?,
            None if contents.is_some() => entry.create_file()?,
            None => return Err(io::ErrorKind::NotFound.into()),
        };
        if let Some(contents) = contents {
            let length = io::copy(&mut self.restore.history.versions.open(contents)?, &mut file)?;
            file.set_len(length)?;
        }
        self.first_names.entry(before.inode).or_insert(path);
        set_attributes(&file, before)
    }

    /// Makes `entry` a name of the file that it shared with other names, unless somebody else has changed that file.
    fn link_again(&self, entry: &Entry<'_>, before: &Status) -> io::Result<Option<Status>> {
        if before.links == 1 {
            return Ok(None);
        }
        let kept = self.restore.history.versions.run.inode_link(before.inode);
        let last = self.restore.history.inodes.get(&before.inode);
        let is_own_work =
            |status: &Status| status.is_unchanged(before) || last.is_some_and(|it| it.is_unchanged(status));
        let restored = self.first_names.get(&before.inode).copied();
        let Some(source) = restored.or(tree::status(&kept)?.filter(is_own_work).map(|_| kept.as_path())) else {
            return Ok(None);
        };
        let (source, expected) = (Entry::at(source)?, tree::status(source)?);
        fs::linkat(&source.folder, source.name, &entry.folder, entry.name, AtFlags::empty())?;
        // The store's own link would show in the file's count of links.
        std::fs::remove_file(&kept).ok();
        Ok(expected)
    }

    /// What is at `path`, and when it last changed. A folder above it may have been closed before this history began.
    fn reach(&mut self, path: &Path) -> io::Result<Option<(Status, SystemTime)>> {
        let present = tree::status_and_change_time(path);
        if !tree::is_refused(&present) {
            return present;
        }
        for folder in tree::folders_in_the_way(path) {
            if let Some(status) = tree::status(folder)?.filter(|status| status.kind == Kind::Directory) {
                self.open_folder(folder, &status)?;
            }
        }
        tree::status_and_change_time(path)
    }

    fn open_folder(&mut self, path: &Path, status: &Status) -> io::Result<()> {
        let is_own = status.owner.0 == rustix::process::geteuid().as_raw();
        if is_own && status.mode & OWNER_MAY_CHANGE_ENTRIES != OWNER_MAY_CHANGE_ENTRIES {
            self.segment.record(path, Intent::SetAttributes)?;
            self.folder_modes.insert(path.to_owned(), status.mode);
            Entry::at(path)?.set_mode(status.mode | OWNER_MAY_CHANGE_ENTRIES)?;
        }
        Ok(())
    }

    fn close_folders(&mut self) -> io::Result<()> {
        let mut deepest_first = self.folder_modes.iter().rev();
        deepest_first
            .try_for_each(|(path, mode)| Entry::at(path).and_then(|it| it.set_mode(*mode)).map_err(naming(path)))
    }

    fn record(&mut self, path: &Path, intent: Intent) -> io::Result<()> {
        // An earlier checkpoint may have to link this name to its file again.
        let has_other_names = || tree::status(path).is_ok_and(|status| status.is_some_and(|status| status.links > 1));
        let is_saved = self.restore.saves_contents || intent == Intent::Remove && has_other_names();
        self.segment.record(path, if is_saved { intent } else { Intent::SetAttributes })
    }

    /// As in a list of changes, a folder that came or went whole is one entry.
    fn summary(&self) -> Restored {
        let (mut restored, mut whole_folder) = (Vec::new(), None);
        for (&path, (history, present)) in &self.choice.pending {
            if whole_folder.is_none_or(|folder| !path.starts_with(folder)) {
                whole_folder = (!is_directory(&history.before) || present.is_none()).then_some(path);
                restored.push(path.display().to_string());
            }
        }
        Restored { restored, conflicts: self.choice.conflicts.iter().map(|path| path.display().to_string()).collect() }
    }
}

/// A file that is still the same inode is written where it is, for the sake of its other names and open descriptors.
/// So is one whose contents were never changed, since they have not been saved.
fn can_stay(before: &Status, contents: Option<u64>, present: &Status) -> bool {
    let is_same_file = before.inode == present.inode && (before.links > 1 || present.links == 1);
    before.kind == present.kind && (before.kind != Kind::File || is_same_file || contents.is_none())
}

/// Whether a file with the right contents is still wrong: it has another time, or no longer shares its inode with its
/// other names.
fn differs_in_links_or_time(history: &PathHistory, present: &Option<Status>) -> bool {
    history.before.as_ref().zip(present.as_ref()).is_some_and(|(before, present)| {
        let has_lost_a_link = before.inode != present.inode && (before.links > 1 || present.links > 1);
        before.kind == Kind::File && (has_lost_a_link || before.modified != present.modified)
    })
}

fn is_missing_folder(path: &Path, history: &PathHistory) -> bool {
    is_directory(&history.before) && !tree::status(path).is_ok_and(|status| is_directory(&status))
}

fn set_attributes(file: &File, before: &Status) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        let (user, group) = owner_of(before);
        fs::fchown(file, user, group)?;
    }
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(before.mode))?;
    let last_modification = Timespec { tv_sec: before.modified.0, tv_nsec: before.modified.1 };
    Ok(fs::futimens(file, &Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification })?)
}

fn owner_of(status: &Status) -> (Option<Uid>, Option<Gid>) {
    (Some(Uid::from_raw(status.owner.0)), Some(Gid::from_raw(status.owner.1)))
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
