//! A file call once its paths are resolved.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::fs::{FileType, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use crate::linux::broker::call::{Change, FileCall, NewFile, OpenHow, PathAt};
use crate::linux::broker::errno::unless_shortage;
use crate::linux::broker::resolve::{Entry, Found, Inode, Walk};

/// What a call would do, and to which descriptors and real paths. It is judged and performed as it stands.
pub enum Operation<'a> {
    /// Opens a file that exists, for reading or writing. With `O_TMPFILE` the file is the folder.
    Open {
        file: Inode,
        how: OpenHow,
    },
    /// Creates a regular file and opens it. It fails if the name has been taken meanwhile.
    OpenNew {
        entry: Entry,
        how: OpenHow,
    },
    Create {
        entry: Entry,
        new: &'a NewFile,
    },
    /// Creates a socket file, by binding `socket` to `address` with `cwd` as the working directory.
    Bind {
        entry: Entry,
        socket: &'a OwnedFd,
        cwd: Rc<OwnedFd>,
        address: Vec<u8>,
    },
    Link {
        file: Inode,
        entry: Entry,
    },
    Rename {
        from: Entry,
        to: Entry,
        flags: RenameFlags,
    },
    Remove {
        entry: Entry,
        is_folder: bool,
    },
    Change {
        file: Inode,
        change: &'a Change,
    },
    /// `None` if the program was not found, which the kernel will tell the caller.
    Execute {
        program: Option<Inode>,
    },
}

impl<'a> Operation<'a> {
    /// Fails as the kernel would for a path that leads nowhere, or to the wrong kind of file.
    pub fn resolve(call: &'a FileCall, walk: &mut Walk<'_>) -> Result<Self> {
        Ok(match call {
            FileCall::Open(at, how) => Self::resolve_open(at, *how, walk)?,
            FileCall::Create(at, new) => Self::Create { entry: walk.entry(at)?, new },
            FileCall::Link { from, to } => Self::Link { file: walk.existing(from)?, entry: walk.entry(to)? },
            FileCall::Rename { from, to, flags } => {
                Self::Rename { from: walk.entry(from)?, to: walk.entry(to)?, flags: *flags }
            }
            FileCall::Remove { at, is_folder } => Self::Remove { entry: walk.entry(at)?, is_folder: *is_folder },
            FileCall::Change(file, change) => Self::Change { file: walk.existing(file)?, change },
            FileCall::Execute { program: None, .. } => Self::Execute { program: None },
            FileCall::Execute { program: Some(program), .. } => {
                Self::Execute { program: unless_shortage(walk.existing(program))? }
            }
        })
    }

    fn resolve_open(at: &PathAt, how: OpenHow, walk: &mut Walk<'_>) -> Result<Self> {
        if how.flags.contains(OFlags::PATH) {
            // Only `openat2` brings this here. The kernel cannot hand such a descriptor over, and callers fall back.
            return Err(Errno::NOSYS);
        }
        if how.creates() && how.flags.contains(OFlags::DIRECTORY) {
            return Err(Errno::INVAL);
        }
        let follow = !how.is_exclusive() && !how.flags.contains(OFlags::NOFOLLOW);
        let found = match how.resolve.filter(|restrictions| !restrictions.is_empty()) {
            Some(restrictions) => walk.find_restricted(at, follow, restrictions)?,
            None => match walk.entry(at)? {
                entry if how.creates() && entry.ends_in_slash() => return entry.check_folder().and(Err(Errno::ISDIR)),
                entry if how.is_exclusive() => Found::Missing(entry),
                entry => walk.find(entry, follow)?,
            },
        };
        let file = match found {
            Found::Missing(entry) if how.creates() => return Ok(Self::OpenNew { entry, how }),
            Found::Missing(_) => return Err(Errno::NOENT),
            Found::Existing(_) if how.is_exclusive() => return Err(Errno::EXIST),
            Found::Existing(file) => file,
        };
        let needs_regular_file = (how.writes() || how.creates()) && !how.flags.contains(OFlags::TMPFILE);
        match file.kind() {
            FileType::Directory if needs_regular_file => Err(Errno::ISDIR),
            FileType::Directory => Ok(Self::Open { file, how }),
            _ if how.flags.contains(OFlags::DIRECTORY) => Err(Errno::NOTDIR),
            FileType::Symlink => Err(Errno::LOOP),
            _ => Ok(Self::Open { file, how }),
        }
    }

    /// Whether it adds, removes or moves a name.
    pub fn changes_names(&self) -> bool {
        !matches!(self, Self::Open { .. } | Self::Change { .. } | Self::Execute { .. })
    }

    /// Whether it makes a file whose mode the umask limits.
    pub fn uses_umask(&self) -> bool {
        match self {
            Self::Open { how, .. } => how.flags.contains(OFlags::TMPFILE),
            Self::Create { new, .. } => !matches!(new, NewFile::Symlink { .. }),
            Self::OpenNew { .. } | Self::Bind { .. } => true,
            _ => false,
        }
    }

    /// Whether it opens a FIFO in the way that waits for the other end.
    pub fn waits_for_peer(&self) -> bool {
        matches!(self, Self::Open { file, how } if file.kind() == FileType::Fifo
            && file.path.is_some()
            && !how.flags.intersects(OFlags::NONBLOCK | OFlags::RDWR))
    }
}
