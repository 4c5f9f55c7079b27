//! The one table of the system calls that can reach the broker.
//!
//! The seccomp filter is built from it and calls are decoded by it, so the filter cannot send a call that the broker
//! would not understand.

use libc::{AT_EMPTY_PATH, AT_REMOVEDIR, AT_SYMLINK_FOLLOW};
use rustix::fs::{Mode, RenameFlags};
use rustix::io::{Errno, Result};
use syscalls::Sysno::{self, *};

use super::call::FileCall::{Create, Execute, Link, Open, Remove, Rename};
use super::call::{Call, Change, FileCall, FileRef, LandlockCall, NewFile, ProcessCall, SocketCall};
use super::caller::Caller;
use super::decode::Arguments;
use super::errno::unless_shortage;

/// A class of calls that the filter treats alike. `filter::route` says when each class goes to the broker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// Opens a file, with its flags in the argument at this position.
    Open {
        flags: u32,
    },
    /// Changes a file that it names by path, or may do so.
    PathChange,
    /// Changes a file's metadata through a descriptor.
    DescriptorChange,
    /// `utimensat`, which takes a descriptor when its path is null.
    SetTimes,
    SetUmask,
    Execute,
    MakeSocket,
    MakeSocketPair,
    /// Gives a socket an address of its own, or a peer.
    Address,
    Listen,
    SendTo,
    Fork,
    /// `kill`, which can name a whole process group.
    Kill,
    /// Signals one process or thread.
    Signal,
    /// `fcntl`, which can name a process that will be sent signals.
    SetOwner,
    SetLimit,
    /// Changes how a thread is scheduled, with its id in the argument at this position.
    Schedule {
        id: u32,
    },
    Landlock,
}

/// A system call, its class, and how to decode it.
pub struct Row(pub Sysno, pub Class, pub fn(&Arguments<'_>) -> Result<Call>);

/// Every call that can reach the broker on this architecture.
pub fn rows() -> impl Iterator<Item = &'static Row> {
    CALLS.iter().chain(LEGACY_CALLS)
}

/// Turns a call's number and registers into a typed call.
pub fn decode(caller: &Caller, number: i32, registers: [u64; 6]) -> Result<Call> {
    let Row(_, _, decode) = rows().find(|Row(call, ..)| call.id() == number).ok_or(Errno::NOSYS)?;
    decode(&Arguments { caller, registers })
}

/// The most frequent calls come first, since the table is searched in order.
const CALLS: &[Row] = &[
    Row(openat, Class::Open { flags: 2 }, |a| file(Open(a.path_at(0)?, a.open_with(a.int(2), 3)))),
    Row(unlinkat, Class::PathChange, |a| file(Remove { is_folder: a.flags(2, AT_REMOVEDIR)? != 0, at: a.path_at(0)? })),
    Row(utimensat, Class::SetTimes, |a| {
        change(if a.registers[1] == 0 { a.descriptor()? } else { a.file_at_with_flags(3)? }, a.times(2, 1)?)
    }),
    Row(fchmod, Class::DescriptorChange, |a| change(a.descriptor()?, Change::Mode(a.uint(1)))),
    Row(fchown, Class::DescriptorChange, |a| change(a.descriptor()?, Change::Owner(a.uint(1), a.uint(2)))),
    Row(mkdirat, Class::PathChange, |a| file(Create(a.path_at(0)?, NewFile::Folder { mode: a.uint(2) }))),
    Row(openat2, Class::PathChange, |a| a.open_how().and_then(|how| file(Open(a.path_at(0)?, how)))),
    Row(mknodat, Class::PathChange, |a| file(Create(a.path_at(0)?, node(a, 2)))),
    Row(symlinkat, Class::PathChange, |a| file(Create(a.path_at(1)?, NewFile::Symlink { target: a.text(0)? }))),
    Row(linkat, Class::PathChange, |a| {
        let flags = a.flags(4, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
        file(Link { from: a.file_at(flags & AT_SYMLINK_FOLLOW != 0, flags)?, to: a.path_at(2)? })
    }),
    Row(renameat, Class::PathChange, |a| {
        file(Rename { from: a.path_at(0)?, to: a.path_at(2)?, flags: RenameFlags::empty() })
    }),
    Row(renameat2, Class::PathChange, |a| {
        let (from, to) = (a.path_at(0)?, a.path_at(2)?);
        file(Rename { from, to, flags: RenameFlags::from_bits(a.uint(4)).ok_or(Errno::INVAL)? })
    }),
    Row(truncate, Class::PathChange, |a| change(a.file(true)?, Change::Length(a.registers[1] as i64))),
    Row(fchmodat, Class::PathChange, |a| change(a.file_at(true, 0)?, Change::Mode(a.uint(2)))),
    Row(fchmodat2, Class::PathChange, |a| change(a.file_at_with_flags(3)?, Change::Mode(a.uint(2)))),
    Row(fchownat, Class::PathChange, |a| change(a.file_at_with_flags(4)?, Change::Owner(a.uint(2), a.uint(3)))),
    Row(setxattr, Class::PathChange, |a| change(a.file(true)?, a.attribute()?)),
    Row(lsetxattr, Class::PathChange, |a| change(a.file(false)?, a.attribute()?)),
    Row(fsetxattr, Class::DescriptorChange, |a| change(a.descriptor()?, a.attribute()?)),
    Row(removexattr, Class::PathChange, |a| change(a.file(true)?, Change::RemoveAttribute(a.text(1)?))),
    Row(lremovexattr, Class::PathChange, |a| change(a.file(false)?, Change::RemoveAttribute(a.text(1)?))),
    Row(fremovexattr, Class::DescriptorChange, |a| change(a.descriptor()?, Change::RemoveAttribute(a.text(1)?))),
    Row(umask, Class::SetUmask, |a| Ok(Call::SetUmask(Mode::from_raw_mode(a.uint(0) & 0o777)))),
    Row(execve, Class::Execute, |a| file(Execute { program: unless_shortage(a.file(true))?, argv: a.registers[1] })),
    Row(execveat, Class::Execute, |a| {
        file(Execute { program: unless_shortage(a.file_at(true, AT_EMPTY_PATH))?, argv: a.registers[2] })
    }),
    // Sockets.
    Row(socket, Class::MakeSocket, |a| {
        Ok(Call::Socket(SocketCall::Make { family: a.int(0), kind: a.int(1), protocol: a.int(2) }))
    }),
    Row(socketpair, Class::MakeSocketPair, |a| {
        Ok(Call::Socket(SocketCall::MakePair { kind: a.int(1), address: a.registers[3] }))
    }),
    Row(bind, Class::Address, |a| Ok(Call::Socket(SocketCall::Bind(a.int(0), a.address(1)?)))),
    Row(connect, Class::Address, |a| Ok(Call::Socket(SocketCall::Connect(a.int(0), a.address(1)?)))),
    Row(listen, Class::Listen, |a| Ok(Call::Socket(SocketCall::Listen(a.int(0), a.int(1))))),
    Row(sendto, Class::SendTo, |a| {
        Ok(Call::Socket(SocketCall::SendTo { number: a.int(0), address: a.address(4)?, payload: a.payload()? }))
    }),
    // Processes.
    Row(clone, Class::Fork, |_| Ok(Call::Process(ProcessCall::Fork))),
    Row(kill, Class::Kill, |a| Ok(Call::Process(ProcessCall::Kill { target: a.int(0), signal: a.int(1) }))),
    Row(tkill, Class::Signal, signal),
    Row(tgkill, Class::Signal, signal),
    Row(rt_sigqueueinfo, Class::Signal, signal),
    Row(rt_tgsigqueueinfo, Class::Signal, signal),
    Row(pidfd_send_signal, Class::Signal, kill_by_descriptor),
    Row(fcntl, Class::SetOwner, affect::<2>),
    Row(prlimit64, Class::SetLimit, affect::<0>),
    Row(sched_setaffinity, Class::Schedule { id: 0 }, |a| Ok(Call::SetAffinity(a.int(0)))),
    Row(sched_setscheduler, Class::Schedule { id: 0 }, affect::<0>),
    Row(sched_setparam, Class::Schedule { id: 0 }, affect::<0>),
    Row(sched_setattr, Class::Schedule { id: 0 }, affect::<0>),
    Row(setpriority, Class::Schedule { id: 1 }, affect::<1>),
    Row(ioprio_set, Class::Schedule { id: 1 }, affect::<1>),
    // The command's own Landlock layers.
    Row(landlock_create_ruleset, Class::Landlock, |a| Ok(Call::Landlock(a.ruleset()))),
    Row(landlock_restrict_self, Class::Landlock, |_| Ok(Call::Landlock(LandlockCall::RestrictSelf))),
];

/// The calls that newer architectures have only in their `at` form.
#[cfg(target_arch = "x86_64")]
const LEGACY_CALLS: &[Row] = &[
    Row(open, Class::Open { flags: 1 }, |a| file(Open(a.path(0)?, a.open_with(a.int(1), 2)))),
    Row(creat, Class::PathChange, |a| {
        file(Open(a.path(0)?, a.open_with(libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, 1)))
    }),
    Row(mkdir, Class::PathChange, |a| file(Create(a.path(0)?, NewFile::Folder { mode: a.uint(1) }))),
    Row(mknod, Class::PathChange, |a| file(Create(a.path(0)?, node(a, 1)))),
    Row(symlink, Class::PathChange, |a| file(Create(a.path(1)?, NewFile::Symlink { target: a.text(0)? }))),
    Row(link, Class::PathChange, |a| file(Link { from: a.file(false)?, to: a.path(1)? })),
    Row(rename, Class::PathChange, |a| file(Rename { from: a.path(0)?, to: a.path(1)?, flags: RenameFlags::empty() })),
    Row(unlink, Class::PathChange, |a| file(Remove { at: a.path(0)?, is_folder: false })),
    Row(rmdir, Class::PathChange, |a| file(Remove { at: a.path(0)?, is_folder: true })),
    Row(chmod, Class::PathChange, |a| change(a.file(true)?, Change::Mode(a.uint(1)))),
    Row(chown, Class::PathChange, |a| change(a.file(true)?, Change::Owner(a.uint(1), a.uint(2)))),
    Row(lchown, Class::PathChange, |a| change(a.file(false)?, Change::Owner(a.uint(1), a.uint(2)))),
    Row(utime, Class::PathChange, |a| change(a.file(true)?, a.times_in_seconds(1)?)),
    Row(utimes, Class::PathChange, |a| change(a.file(true)?, a.times(1, 1000)?)),
    Row(futimesat, Class::PathChange, |a| {
        change(if a.registers[1] == 0 { a.descriptor()? } else { a.file_at(true, 0)? }, a.times(2, 1000)?)
    }),
    Row(fork, Class::Fork, |_| Ok(Call::Process(ProcessCall::Fork))),
    Row(vfork, Class::Fork, |_| Ok(Call::Process(ProcessCall::Fork))),
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_CALLS: &[Row] = &[];

fn file(call: FileCall) -> Result<Call> {
    Ok(Call::File(call))
}

fn change(target: FileRef, change: Change) -> Result<Call> {
    file(FileCall::Change(target, change))
}

fn node(arguments: &Arguments<'_>, index: usize) -> NewFile {
    NewFile::Node { mode: arguments.uint(index), device: arguments.uint(index + 1).into() }
}

fn signal(arguments: &Arguments<'_>) -> Result<Call> {
    Ok(Call::Process(ProcessCall::Signal(arguments.int(0))))
}

/// The broker sends the signal itself, so it can take neither a `siginfo` nor flags.
fn kill_by_descriptor(arguments: &Arguments<'_>) -> Result<Call> {
    if arguments.registers[2] != 0 || arguments.int(3) != 0 {
        return Err(rustix::io::Errno::INVAL);
    }
    Ok(Call::Process(ProcessCall::KillByDescriptor { descriptor: arguments.int(0), signal: arguments.int(1) }))
}

fn affect<const ID: usize>(arguments: &Arguments<'_>) -> Result<Call> {
    Ok(Call::Process(ProcessCall::Affect(arguments.int(ID))))
}

#[cfg(test)]
mod tests;
