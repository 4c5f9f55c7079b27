//! Cordon confines the commands of coding agents. Data flows one way: configuration, policy, plan, back end.

pub mod cli;
mod control;
pub mod error;
mod helper;
mod launcher;
mod limits;
#[cfg(target_os = "linux")]
mod linux;
pub mod log;
#[cfg(any(target_os = "macos", test))]
mod macos;
pub mod outcome;
mod output;
pub mod plan;
pub mod policy;
pub mod proxy;
pub mod quote;
mod random;
pub mod sandbox;
mod streams;
mod sys;
pub mod terminal;
pub mod wire;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{Error, Result};
#[cfg(target_os = "linux")]
use linux as backend;
#[cfg(target_os = "macos")]
use macos as backend;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The library that lies beside the executable: Node's addon, and the command line's host.
fn library_of(executable: &Path) -> PathBuf {
    executable.with_file_name("cordon.node")
}

/// Locks a mutex even after a panic under it, so that one failed task does not fail every later one.
pub trait Locked<T> {
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
