//! Empty files and folders that stand where a protected name is absent, so that there is something to mount on.
//!
//! Removing one unprotects the name for every command that uses it, in any process. So each user holds a shared lock
//! for it, and only the last to leave removes it. Its mode marks it as a placeholder, so that one left by a kill is
//! adopted by the next command, and its size shows whether a person has written to it since.
//!
//! The locks are byte ranges of the folder that the placeholder is in, so one descriptor serves a whole folder. A
//! folder takes only shared locks, and so each name has two bytes. A user locks the first and then waits until the
//! second is free. A remover locks the second, and goes ahead only if nobody else has the first.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{DirEntry, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use cordon_protocol::plan::Placeholder as Shape;
use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::lookup::{is_absence, locate};

/// The sticky bit means nothing on a file, or on a folder that only its owner can write.
const FILE_MARK: u32 = 0o1600;
const FOLDER_MARK: u32 = 0o1700;
const DOT: &[u8] = b".\n";
/// How deep placeholders are looked for in one that is a folder.
const MAX_NESTING: u8 = 3;

/// How many times, a millisecond apart, a claim waits for a remover to finish.
const MAX_WAITS: usize = 2000;

/// The placeholders that one command uses.
#[derive(Default)]
pub struct Placeholders {
    /// By the path, device and inode of their folder. The host may replace a folder while the command runs.
    folders: BTreeMap<(PathBuf, u64, u64), Folder>,
}

struct Folder {
    locks: File,
    names: BTreeSet<OsString>,
}

/// What [`Placeholders::claim`] found.
pub enum Claim<'a> {
    /// Something real is there, or no command could create anything there either.
    Needless,
    /// This command had the placeholder already.
    Held,
    /// It has it now. The descriptor holds the locks of the placeholder's folder.
    New(BorrowedFd<'a>),
}

/// The two bytes of a name.
#[derive(Clone, Copy)]
enum Role {
    User = 0,
    Remover = 1,
}

impl Placeholders {
    /// For the host: takes over a copy of the launcher's claim.
    pub fn adopt(&mut self, path: &Path, locks: OwnedFd) {
        if let Some((parent, name)) = path.parent().zip(path.file_name())
            && let Ok(folder) = self.folder(parent, locks.into())
        {
            folder.names.insert(name.into());
        }
    }

    /// Makes a placeholder at `path`, or joins the users of the one that is there.
    pub fn claim(&mut self, path: &Path, shape: Shape) -> io::Result<Claim<'_>> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let handle = match locate(CWD, parent) {
            Err(error) if is_absence(&error) => return Ok(Claim::Needless),
            other => other?,
        };
        let has_real_entry = || match fs::statat(&handle, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(status) => Ok(!is_marked(status.st_mode)),
            Err(Errno::NOENT) => Ok(false),
            Err(Errno::NOTDIR) => Ok(true),
            Err(error) => Err(error),
        };
        let is_anothers = || fs::fstat(&handle).is_ok_and(|it| it.st_uid != rustix::process::geteuid().as_raw());
        if has_real_entry()? {
            return Ok(Claim::Needless);
        }
        let opened = match fs::openat(&handle, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::ACCESS)
                if is_anothers() && fs::accessat(&handle, ".", fs::Access::WRITE_OK, AtFlags::empty()).is_err() =>
            {
                return Ok(Claim::Needless);
            }
            opened => opened?,
        };
        let folder = self.folder(parent, opened.into())?;
        folder.join_users(name)?;
        match create(&folder.locks, name.as_ref(), shape) {
            Ok(()) => {}
            Err(Errno::EXIST) if !has_real_entry()? => {}
            Err(Errno::EXIST | Errno::ROFS) => return Ok(Claim::Needless),
            Err(Errno::ACCESS) if is_anothers() => return Ok(Claim::Needless),
            Err(error) => return Err(error.into()),
        }
        Ok(if folder.names.insert(name.into()) { Claim::New(folder.locks.as_fd()) } else { Claim::Held })
    }

    /// Where they are.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.folders.iter().flat_map(|((path, ..), folder)| folder.names.iter().map(|name| path.join(name))).collect()
    }

    /// Removes those that no other command uses. What stays behind is adopted and removed by a later command.
    pub fn release(self) {
        // A folder's own entries go before it does.
        for folder in self.folders.into_values().rev() {
            folder.unlock();
            for name in &folder.names {
                if folder.lock(name, Role::Remover).is_ok() && folder.is_locked(name, Role::User) == Ok(false) {
                    let _ = folder.remove(name);
                }
            }
            folder.unlock();
        }
    }

    fn folder(&mut self, path: &Path, opened: File) -> io::Result<&mut Folder> {
        let status = opened.metadata()?;
        let known = self.folders.entry((path.to_owned(), status.dev(), status.ino()));
        Ok(known.or_insert(Folder { locks: opened, names: BTreeSet::new() }))
    }
}

impl Folder {
    fn join_users(&self, name: &OsStr) -> io::Result<()> {
        self.lock(name, Role::User)?;
        for _ in 0..MAX_WAITS {
            if !self.is_locked(name, Role::Remover)? {
                return Ok(());
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        Err(Errno::BUSY.into())
    }

    fn lock(&self, name: &OsStr, role: Role) -> nix::Result<()> {
        fcntl(&self.locks, FcntlArg::F_OFD_SETLK(&range(libc::F_RDLCK, byte_of(name, role), 1))).map(drop)
    }

    /// Whether another command has this lock.
    fn is_locked(&self, name: &OsStr, role: Role) -> nix::Result<bool> {
        let mut asked = range(libc::F_WRLCK, byte_of(name, role), 1);
        fcntl(&self.locks, FcntlArg::F_OFD_GETLK(&mut asked))?;
        Ok(i32::from(asked.l_type) != libc::F_UNLCK)
    }

    fn unlock(&self) {
        // If this fails, the locks go when the descriptor is closed.
        let _ = fcntl(&self.locks, FcntlArg::F_OFD_SETLK(&range(libc::F_UNLCK, 0, 0)));
    }

    fn remove(&self, name: &OsStr) -> io::Result<()> {
        if !is_marked(fs::statat(&self.locks, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode) {
            return Ok(());
        }
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let placeholder = File::from(fs::openat(&self.locks, name, flags, Mode::empty())?);
        // The commands of release 0.1 lock the placeholder itself.
        placeholder.try_lock()?;
        let (status, mut text) = (placeholder.metadata()?, [0; 3]);
        let is_blank = status.len() == 0
            || name == "commondir" && placeholder.read_at(&mut text, 0).is_ok_and(|length| text[..length] == *DOT);
        let removed = match status.is_dir() {
            true => fs::unlinkat(&self.locks, name, AtFlags::REMOVEDIR),
            false if is_blank => fs::unlinkat(&self.locks, name, AtFlags::empty()),
            false => Err(Errno::NOTEMPTY),
        };
        if removed == Err(Errno::NOTEMPTY) && is_marked(status.mode()) {
            // Somebody has put it to use, so it is theirs now.
            fs::fchmod(&placeholder, Mode::from_raw_mode(status.mode() & 0o777))?;
        }
        Ok(())
    }
}

/// Every release must give a name the same bytes, so this is the FNV-1a hash and not the standard library's.
fn byte_of(name: &OsStr, role: Role) -> i64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0000_01b3);
    let hash = name.as_encoded_bytes().iter().fold(0xcbf2_9ce4_8422_2325, step);
    (hash >> 3).cast_signed() * 2 + role as i64
}

/// A `length` of zero reaches to the end.
fn range(kind: i32, start: i64, length: i64) -> libc::flock {
    libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start: start, l_len: length, l_pid: 0 }
}

/// Whether there is a placeholder at `path`, with nothing real in it. A command can give any folder the mark.
pub fn is_placeholder(path: &Path) -> bool {
    fn holds_nothing_real(path: &Path, levels: u8) -> bool {
        let Some(status) = path.symlink_metadata().ok().filter(|status| is_marked(status.mode())) else { return false };
        let is_blank = |entry: io::Result<DirEntry>| {
            levels > 0 && entry.is_ok_and(|it| holds_nothing_real(&it.path(), levels - 1))
        };
        match status.is_dir() {
            true => path.read_dir().is_ok_and(|mut entries| entries.all(is_blank)),
            false => status.len() == 0 || path.ends_with("commondir") && status.len() == DOT.len() as u64,
        }
    }
    holds_nothing_real(path, MAX_NESTING)
}

fn is_marked(mode: u32) -> bool {
    mode == libc::S_IFREG | FILE_MARK || mode & !libc::S_ISGID == libc::S_IFDIR | FOLDER_MARK
}

fn create(folder: &File, name: &Path, shape: Shape) -> rustix::io::Result<()> {
    let new_file = |name: &Path| {
        fs::openat(
            folder,
            name,
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::from_raw_mode(FILE_MARK),
        )
    };
    match shape {
        Shape::Folder => fs::mkdirat(folder, name, Mode::from_raw_mode(FOLDER_MARK)),
        Shape::File | Shape::Head => new_file(name).map(drop),
        Shape::Dot if fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok() => Err(Errno::EXIST),
        // Git must never see it empty, so it gets its name once it is whole.
        Shape::Dot => {
            let draft = name.with_extension(format!("{}.tmp", std::process::id()));
            let written = File::from(new_file(&draft)?).write_all(DOT).map_err(|_| Errno::NOSPC);
            let named = written.and_then(|()| {
                match fs::renameat_with(folder, &draft, folder, name, fs::RenameFlags::NOREPLACE) {
                    Err(Errno::INVAL) => fs::renameat(folder, &draft, folder, name),
                    other => other,
                }
            });
            named.inspect_err(|_| _ = fs::unlinkat(folder, &draft, AtFlags::empty()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marked_folder_is_a_placeholder_only_while_it_holds_nothing_else() {
        let top = tempfile::tempdir().unwrap();
        let (folder, mut held) = (top.path().join(".git"), Placeholders::default());
        held.claim(&folder, Shape::Folder).unwrap();
        held.claim(&folder.join("config"), Shape::File).unwrap();
        assert!(is_placeholder(&folder) && !is_placeholder(top.path()));
        std::fs::write(folder.join("config"), "[core]").unwrap();
        assert!(!is_placeholder(&folder));
    }

    #[test]
    fn a_marked_file_is_a_placeholder_only_with_the_text_that_it_was_given() {
        let top = tempfile::tempdir().unwrap();
        let ([commondir, config], mut held) =
            (["commondir", "config"].map(|name| top.path().join(name)), Placeholders::default());
        held.claim(&commondir, Shape::Dot).unwrap();
        held.claim(&config, Shape::File).unwrap();
        assert!(is_placeholder(&commondir) && is_placeholder(&config));
        std::fs::write(&config, "1\n").unwrap();
        assert!(!is_placeholder(&config));
    }
}
