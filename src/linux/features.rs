//! Finds out what this host offers by doing each step, since some hosts grant a namespace and refuse the next call.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, WaitOptions, getpid, pidfd_getfd, pidfd_open, waitpid};
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

use super::{bpf, mounts, namespaces, network};
use crate::error::Step;
use crate::launcher::reap;
use crate::wire::{Link, borrowed};
use crate::{Result, sys};

/// Each `Err` says which step failed, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Features {
    pub namespaces: Result<(), String>,
    pub fresh_proc: Result<(), String>,
    pub seccomp: Result<(), String>,
    /// A seccomp listener, which the broker needs.
    pub listener: Result<(), String>,
    /// Landlock's version, or 0.
    pub landlock: u32,
    pub takes_descriptors: bool,
    pub sets_affinity: bool,
    pub is_root: bool,
}

/// Also returns the user and network namespaces that it made, unused. Forks, so the caller must have one thread.
pub fn probe() -> Result<(Features, Vec<OwnedFd>)> {
    let (answers, theirs) = Link::pair().step("make a socket pair")?;
    let Some(child) = sys::fork().step("start the probe")? else {
        try_everything(&theirs);
        sys::exit_now(0)
    };
    drop(theirs);
    let mut made = Vec::new();
    let [seccomp, listener, descriptors, affinity, namespaces, fresh_proc] = std::array::from_fn(|_| {
        let (answer, attached) = answers.receive().unwrap_or_else(|_| (Err("the probe was killed".into()), Vec::new()));
        made.extend(attached);
        answer
    });
    // If it is still taking its namespaces down, it is reaped when this process ends.
    let _ = waitpid(Some(child), if namespaces.is_ok() { WaitOptions::NOHANG } else { WaitOptions::empty() });
    let features = Features {
        namespaces,
        fresh_proc,
        seccomp,
        listener,
        landlock: sys::landlock_version(),
        takes_descriptors: descriptors.is_ok(),
        sets_affinity: affinity.is_ok(),
        is_root: rustix::process::geteuid().is_root(),
    };
    Ok((features, made))
}

/// Each answer is sent as it is known, since a host's filter may kill the process that asks the next question.
fn try_everything(link: &Link) {
    let tell = |tried: Result<Vec<OwnedFd>>| {
        let attached = borrowed(tried.as_deref().unwrap_or_default());
        link.send(&tried.as_ref().map(drop).map_err(ToString::to_string), &attached).is_ok() && tried.is_ok()
    };
    let filter = |listens| {
        rustix::thread::set_no_new_privs(true)?;
        sys::install_filter(&bpf::allow_all(), listens).map(|_| Vec::new())
    };
    let with_listener = filter(true).step("install a seccomp listener");
    tell(if with_listener.is_ok() { Ok(Vec::new()) } else { filter(false).step("install a seccomp filter") });
    tell(with_listener);
    let own = pidfd_open(getpid(), PidfdFlags::empty());
    let taken = own.and_then(|own| pidfd_getfd(&own, link.as_fd().as_raw_fd(), PidfdGetfdFlags::empty()));
    tell(taken.map(|_| Vec::new()).step("take a descriptor"));
    tell(choose_processors().map(|()| Vec::new()));

    let entered = namespaces::enter(true, true).and_then(|()| network::bring_up());
    if tell(entered.and_then(|()| mounts::try_each_kind()).and_then(|()| namespaces::open_user_and_network())) {
        // Unmounting it is slow, so the answer goes first.
        match sys::spawn_in_place(0, &mut || {
            u8::from(tell(mounts::fresh_proc().map(std::mem::forget).map(|()| Vec::new())))
        }) {
            Ok(init) => drop(reap(init)),
            Err(error) => drop(tell(Err(error).step("start a process in a new namespace"))),
        }
    }
}

/// In a process of its own, so that a filter that kills for it does not cost the host its namespaces.
fn choose_processors() -> Result<()> {
    let mut choose =
        || u8::from(sched_getaffinity(None).and_then(|allowed| sched_setaffinity(None, &allowed)).is_err());
    let status = sys::spawn_in_place(0, &mut choose).ok().and_then(reap);
    if status == Some(0) { Ok(()) } else { Err(Errno::PERM).step("choose processors") }
}
