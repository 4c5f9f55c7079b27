//! Cordon confines the commands of coding agents. Data flows one way: configuration, policy, plan, back end.

pub mod cli;
pub mod error;
mod helper;
mod launcher;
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

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{Error, Result};
#[cfg(target_os = "linux")]
use linux as backend;
#[cfg(target_os = "macos")]
use macos as backend;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Locks a mutex even after a panic under it, so that one failed task does not fail every later one.
pub trait Locked<T> {
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
