//! Stops the commands of a sandbox from creating, removing or renaming anything between the check of an operation and its execution.
//!
//! Most operations are judged by their paths alone, and run side by side. Three take the lock exclusively: a move
//! when the rules have a glob, which depends on what the moved folder holds; a move into or out of a folder whose
//! sockets may be connected to, which depends on the file's type; and `bind`, whose path the kernel resolves again.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::thread::ThreadId;

use rustix::fs::{FlockOperation, Mode, OFlags, flock};
use rustix::io::Result;

use crate::linux::broker::group_lock::{GroupGuard, GroupLock};
use crate::linux::broker::resolve::ProcFs;

/// The lock that one command's threads share.
pub struct NameLock {
    /// The group is `None` for shared holders, and its own thread for an exclusive one.
    threads: GroupLock<Option<ThreadId>>,
    /// The brokers of all the sandbox's commands also lock this file.
    file: Option<File>,
    has_patterns: bool,
}

/// What an operation needs of the lock.
#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    /// It creates or removes a plain entry. That matters to another command only under a pattern.
    Plain,
    /// It could make a path lead elsewhere: a rename, or a link of either kind.
    Redirecting,
    Exclusive,
}

/// One thread's way to take the lock.
pub struct NameLockHandle<'a> {
    shared: &'a NameLock,
    /// `flock` does not tell the users of one open file apart, so each thread opens it anew.
    file: Option<OwnedFd>,
}

/// Holds the lock until it is dropped.
pub struct NameGuard<'a> {
    _threads: GroupGuard<'a, Option<ThreadId>>,
    file: Option<&'a OwnedFd>,
}

impl NameLock {
    pub fn new(file: Option<File>, has_patterns: bool) -> Self {
        Self { threads: GroupLock::default(), file, has_patterns }
    }

    /// Whether the rules have a pattern, so that every move needs the lock to itself.
    pub fn guards_patterns(&self) -> bool {
        self.has_patterns
    }

    pub fn handle(&self) -> NameLockHandle<'_> {
        NameLockHandle { shared: self, file: None }
    }
}

impl NameLockHandle<'_> {
    /// Takes the lock.
    pub fn lock(&mut self, hold: Hold, proc: &ProcFs) -> Result<NameGuard<'_>> {
        let needs_file = hold != Hold::Plain || self.shared.has_patterns;
        if let (Some(shared), None, true) = (&self.shared.file, &self.file, needs_file) {
            self.file = Some(proc.reopen(shared, OFlags::RDONLY, Mode::empty())?);
        }
        let is_exclusive = hold == Hold::Exclusive;
        let threads = self.shared.threads.join(is_exclusive.then(|| std::thread::current().id()), || {});
        let file = self.file.as_ref().filter(|_| needs_file);
        let operation = if is_exclusive { FlockOperation::LockExclusive } else { FlockOperation::LockShared };
        file.map(|file| flock(file, operation)).transpose()?;
        Ok(NameGuard { _threads: threads, file })
    }
}

impl Drop for NameGuard<'_> {
    fn drop(&mut self) {
        let _ = self.file.map(|file| flock(file, FlockOperation::Unlock));
    }
}
