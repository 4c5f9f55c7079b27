//! The two Linux back ends. Both put the command under an init of Cordon's, behind Landlock and seccomp. One adds
//! namespaces and mounts; the other, where those are withheld, leans on the broker instead.

mod bpf;
mod broker;
mod cgroup;
mod command;
pub mod control;
mod cures;
mod features;
mod filter;
mod init;
mod landlock;
mod launch;
mod layout;
mod meter;
mod mounts;
mod namespaces;
mod network;
mod placeholders;
mod processes;
mod strategy;
mod streams;
mod supervise;
mod watch;

use std::io;
use std::path::PathBuf;

pub use self::cures::cures;
pub use self::features::{Features, is_sure_to_work, probe};
pub use self::launch::run;
pub use self::network::{SharedNetwork, run_helper};
pub use self::placeholders::Placeholder;
pub use self::processes::usage_beneath;
pub use self::strategy::{assess, choose, enforcement};
use crate::policy::config::Identity;

/// Does file work with no more rights than `runAs` gives a command.
pub fn as_user<T: Send>(identity: Option<Identity>, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let Some(identity) = identity.filter(|_| rustix::process::geteuid().is_root()) else { return work() };
    // On Linux an identity belongs to a thread, and this one ends with the work.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .spawn_scoped(scope, || namespaces::become_user(identity).and_then(|()| work()))?;
        thread.join().unwrap_or_else(|_| Err(io::Error::other("the file operation panicked")))
    })
}

/// A path as the rules would spell it. On Linux there is only one way.
pub fn true_spelling(path: PathBuf) -> PathBuf {
    path
}
