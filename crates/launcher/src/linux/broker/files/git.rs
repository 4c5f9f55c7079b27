//! Applies `git.vetChanges` to operations. [`cordon_git::vetting`] has the rules, and the reasons for them.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cordon_git::vetting::{self, Change, Permit, Vetter, open_file};
use cordon_platform::linux::lookup::locate;
use cordon_rules::files::{Access, Denial};
use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, CWD, RenameFlags, inotify};
use rustix::io::Errno;

use super::judge::Refusal;
use super::operation::Operation;
use crate::linux::broker::call::{self, NewFile};
use crate::linux::broker::reply::Reply;
use crate::linux::broker::resolve::{Entry, Inode, own_path};

/// What a config that is being written in place is called until it has been vetted, and afterwards if it is refused.
const DRAFT_EXTENSION: &str = "unvetted";
/// Each draft takes an inotify instance, of which a user has 128.
const MAX_DRAFTS: usize = 16;

type Result<T = ()> = std::result::Result<T, Refusal>;

/// The config files that a command is creating in place, as `cp -r` and `tar` do with a repository.
///
/// The command writes to another name. Once it has closed the file, its next call renames that into place, which
/// vets it. Git's first act is to open `/dev/null` for writing, so git never misses the file.
#[derive(Default)]
pub struct Drafts {
    /// The length of the list, which spares every other call the lock.
    count: AtomicUsize,
    list: Mutex<Vec<Draft>>,
}

struct Draft {
    folder: OwnedFd,
    config: PathBuf,
    /// Becomes readable when the file is closed.
    events: OwnedFd,
}

/// Vets an operation that the rules allow. Keep the permit until the operation has been performed.
pub fn permit(vetter: Vetter<'_>, operation: &Operation<'_>) -> Result<Permit> {
    match operation {
        Operation::Open { file, how } if how.writes() => permit_for_file(vetter, file, Change::Write),
        Operation::Change { file, change: call::Change::Length(_) } => permit_for_file(vetter, file, Change::Write),
        Operation::Change { file, change: call::Change::Mode(_) } => permit_for_file(vetter, file, Change::Mode),
        Operation::OpenNew { entry, how } if how.writes() => permit_for_entry(vetter, entry, Change::NewFile),
        Operation::Create { entry, new: NewFile::Folder { .. } } => permit_for_entry(vetter, entry, Change::NewFolder),
        Operation::OpenNew { entry, .. } | Operation::Create { entry, .. } | Operation::Bind { entry, .. } => {
            permit_for_entry(vetter, entry, Change::Write)
        }
        Operation::Link { file, entry } => {
            // A second name would be a way to write the file. Tools answer this error by copying.
            permit_for_file(vetter, file, Change::Write).map_err(|_| Errno::XDEV)?;
            permit_for_entry(vetter, entry, Change::Write)
        }
        Operation::Rename { from, to, flags } if flags.contains(RenameFlags::EXCHANGE) => {
            // This is the error of a file system that cannot exchange, which callers are ready for.
            let is_vetted = vetter.concerns(&from.path) || vetter.concerns(&to.path);
            if is_vetted { Err(Errno::INVAL.into()) } else { Ok(Permit::default()) }
        }
        Operation::Rename { to, .. } => permit_for_entry(vetter, to, Change::Rename),
        _ => Ok(Permit::default()),
    }
}

/// Takes the place of an operation whose permit says that it would give git a new config.
pub fn change_config<'a>(
    vetter: Vetter<'_>,
    permit: &Permit,
    drafts: &Drafts,
    operation: Operation<'a>,
    perform: impl FnOnce(Operation<'a>) -> rustix::io::Result<Reply>,
) -> Result<Reply> {
    match operation {
        Operation::Rename { from, to, flags } => {
            rename_to_config(vetter, permit, &from, &to, flags).map(|()| Reply::Done)
        }
        Operation::OpenNew { entry, how } => {
            let draft = drafts.entry_for(vetter, &entry)?;
            let reply = perform(Operation::OpenNew { entry: draft.clone(), how })?;
            // An empty config stands there meanwhile, since libgit2 looks at the file as soon as it has created it.
            vetter.replace_config(permit, &entry.path, open_file(draft.folder.as_fd(), &draft.name)?)?;
            if let Reply::Descriptor(opened) = &reply {
                drafts.watch(&entry, &opened.descriptor)?;
            }
            Ok(reply)
        }
        _ => Err(Errno::ACCESS.into()),
    }
}

/// Does what renaming `from` to a config would, but with a vetted copy.
fn rename_to_config(vetter: Vetter<'_>, permit: &Permit, from: &Entry, to: &Entry, flags: RenameFlags) -> Result {
    if flags.contains(RenameFlags::NOREPLACE) && to.kind().is_ok() {
        return Err(Errno::EXIST.into());
    }
    let new = open_file(from.folder.as_fd(), &from.name)?;
    if from.path != to.path {
        vetter.replace_config(permit, &to.path, new)?;
        fs::unlinkat(&from.folder, &from.name, AtFlags::empty())?;
    }
    Ok(())
}

impl Drafts {
    /// Where to create the file that the command means to create as `config`.
    fn entry_for(&self, vetter: Vetter<'_>, config: &Entry) -> Result<Entry> {
        if config.kind().is_ok() {
            return Err(Errno::EXIST.into());
        }
        if self.count.load(Ordering::Acquire) >= MAX_DRAFTS {
            return Err(Errno::MFILE.into());
        }
        let path = config.path.with_added_extension(DRAFT_EXTENSION);
        let name = path.file_name().ok_or(Errno::INVAL)?.to_owned();
        vetter.if_approved.check_write(&path).map_err(|_| Errno::ACCESS)?;
        // An earlier draft may have been refused, and left there.
        let _ = fs::unlinkat(&config.folder, &name, AtFlags::empty());
        Ok(Entry { folder: Rc::clone(&config.folder), name, path })
    }

    /// Starts to wait for `file`, which was created at [`Self::entry_for`], to be closed.
    fn watch(&self, config: &Entry, file: &OwnedFd) -> rustix::io::Result<()> {
        let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
        inotify::add_watch(&events, own_path(file), inotify::WatchFlags::CLOSE_WRITE)?;
        let folder = rustix::io::fcntl_dupfd_cloexec(&config.folder, 0)?;
        let mut list = self.list.lock();
        list.push(Draft { folder, config: config.path.clone(), events });
        self.count.store(list.len(), Ordering::Release);
        Ok(())
    }

    /// Vets each draft that has been closed, and puts it in place. Returns the refusals.
    ///
    /// Once the tree has ended, every draft counts as closed: the thread that opened one may not have dropped its copy.
    pub fn publish_closed(&self, vetter: Vetter<'_>, has_tree_ended: bool) -> Vec<Refusal> {
        if self.count.load(Ordering::Acquire) == 0 {
            return Vec::new();
        }
        let mut list = self.list.lock();
        let closed = list.extract_if(.., |draft| has_tree_ended || rustix::io::ioctl_fionread(&draft.events) != Ok(0));
        let refusals = closed.filter_map(|draft| draft.publish(vetter).err()).collect();
        self.count.store(list.len(), Ordering::Release);
        refusals
    }
}

impl Draft {
    fn publish(&self, vetter: Vetter<'_>) -> Result {
        let draft = self.config.with_added_extension(DRAFT_EXTENSION);
        let name = draft.file_name().ok_or(Errno::INVAL)?;
        let permit = vetter.permit(self.folder.as_fd(), &self.config, Change::Rename)?;
        let file = open_file(self.folder.as_fd(), name)?;
        // An empty draft has nothing to add, and the config may have been given settings since.
        if fs::fstat(&file)?.st_size > 0 {
            vetter.replace_config(&permit, &self.config, file)?;
        }
        Ok(fs::unlinkat(&self.folder, name, AtFlags::empty())?)
    }
}

fn permit_for_entry(vetter: Vetter<'_>, entry: &Entry, change: Change) -> Result<Permit> {
    match vetter.permit(entry.folder.as_fd(), &entry.path, change) {
        // Creating what is already there is no violation.
        Err(_) if change != Change::Rename && entry.kind().is_ok() => Err(Errno::EXIST.into()),
        permit => Ok(permit?),
    }
}

/// No lock has to be kept for a file that exists. If it later comes to be a config, a copy takes its place.
fn permit_for_file(vetter: Vetter<'_>, file: &Inode, change: Change) -> Result<Permit> {
    let path = file.last_path().filter(|path| file.status.st_nlink > 0 && vetter.concerns(path));
    if let Some((path, name)) = path.zip(path.and_then(Path::file_name)) {
        let folder = locate(CWD, path.parent().unwrap_or(path)).map_err(|_| Errno::AGAIN)?;
        let _permit = vetter.permit(folder.as_fd(), path, change)?;
        // The folder was found by its path, which may have come to mean another one.
        let named = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if (named.st_dev, named.st_ino) != file.id() {
            return Err(Errno::AGAIN.into());
        }
    }
    Ok(Permit::default())
}

impl From<vetting::Refusal> for Refusal {
    fn from(refusal: vetting::Refusal) -> Self {
        match refusal {
            vetting::Refusal::Denied(path, rule) => {
                Self::Denied { access: Access::Write, path, denial: Denial::Rule(rule) }
            }
            vetting::Refusal::Failed(error) => Self::Failed(error),
        }
    }
}
