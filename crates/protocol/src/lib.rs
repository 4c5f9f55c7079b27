//! What a host and a launcher tell each other.
//!
//! They are different processes, joined by a Unix socket: a [`link::Link`]. The host sends a [`plan::Plan`], which is
//! one command's rules as plain data, and later orders such as "terminate". The launcher sends reports: listening
//! sockets, refusals, and at last the [`outcome`]. [`messages`] lists them all.

pub mod addresses;
pub mod approval;
pub mod container;
pub mod environment;
pub mod error;
pub mod features;
pub mod journal;
pub mod link;
pub mod messages;
pub mod mounts;
pub mod outcome;
pub mod plan;
mod private_mount;
pub mod quote;

pub use self::error::{Error, Result};

/// A host works only with an executable of its own version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
