//! Finds out what this host offers by doing each step, since some hosts grant a namespace and refuse the next call.

use std::os::fd::AsFd;

use rustix::process::{PidfdFlags, PidfdGetfdFlags, WaitOptions, getpid, pidfd_getfd, pidfd_open, waitpid};
use serde::{Deserialize, Serialize};

use super::{bpf, mounts, namespaces, network};
use crate::error::Step;
use crate::wire::Link;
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
    pub is_root: bool,
}

/// Forks, so the caller must have one thread.
pub fn probe() -> Result<Features> {
    let (answers, theirs) = Link::pair().step("make a socket pair")?;
    let Some(child) = sys::fork().step("start the probe")? else {
        try_everything(&theirs);
        sys::exit_now(0)
    };
    drop(theirs);
    let next = || answers.receive().map_or_else(|_| Err("the probe was killed".to_owned()), |(answer, _)| answer);
    let (seccomp, listener, descriptors, namespaces, fresh_proc) = (next(), next(), next(), next(), next());
    // If it is still taking its namespaces down, it is reaped when this process ends.
    let _ = waitpid(Some(child), if namespaces.is_ok() { WaitOptions::NOHANG } else { WaitOptions::empty() });
    Ok(Features {
        namespaces,
        fresh_proc,
        seccomp,
        listener,
        landlock: sys::landlock_version(),
        takes_descriptors: descriptors.is_ok(),
        is_root: rustix::process::geteuid().is_root(),
    })
}

fn try_everything(link: &Link) {
    let tell =
        |tried: Result<()>| link.send(&tried.as_ref().map_err(ToString::to_string), &[]).is_ok() && tried.is_ok();
    let filter = |listens| {
        rustix::thread::set_no_new_privs(true)
            .map_err(Into::into)
            .and_then(|()| sys::install_filter(&bpf::allow_all(), listens))
    };
    let with_listener = filter(true).map(drop).step("install a seccomp listener");
    tell(if with_listener.is_ok() { Ok(()) } else { filter(false).map(drop).step("install a seccomp filter") });
    tell(with_listener);
    let own = pidfd_open(getpid(), PidfdFlags::empty());
    tell(
        own.and_then(|own| pidfd_getfd(&own, std::os::fd::AsRawFd::as_raw_fd(&link.as_fd()), PidfdGetfdFlags::empty()))
            .map(drop)
            .step("take a descriptor"),
    );

    let entered =
        namespaces::enter(true, true).and_then(|()| network::bring_up()).and_then(|()| mounts::try_each_kind());
    if tell(entered) {
        match sys::fork() {
            // Unmounting it is slow, so the answer goes first.
            Ok(None) => drop(tell(mounts::fresh_proc().map(std::mem::forget))),
            Ok(Some(init)) => drop(waitpid(Some(init), WaitOptions::empty())),
            Err(error) => drop(tell(Err(error).step("start a process in a new namespace"))),
        }
    }
}
