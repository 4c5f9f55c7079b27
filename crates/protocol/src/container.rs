//! What a host and the shim of one of its containers tell each other.
//!
//! The host sends a [`Spec`], and gets a `Result` of [`Started`]. It then sends [`Request`]s, and gets `Result`s of
//! [`Connection`]s, where an error says why the container was stopped. The shim exits once the link closes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use cordon_rules::values::{Engine, Identity};
use serde::{Deserialize, Serialize};

use crate::messages::Endpoint;
use crate::mounts::Mount;

/// Where a container has Cordon's own files.
pub const OWN_FOLDER: &str = "/.cordon";
/// No such file exists. As a command's program, it means the image's bash, or else its `sh`.
pub const DEFAULT_SHELL: &str = "/.cordon/sh";

/// All that is needed to start a container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The engines to try, in order, each with its program.
    pub engines: Vec<(Engine, PathBuf)>,
    /// The variables that an engine runs with. None of them reaches the container.
    pub variables: BTreeMap<String, String>,
    /// `None` for an empty root, which only Podman can have. That serves to try a runtime.
    pub image: Option<String>,
    pub runtime: Option<String>,
    pub layout: Layout,
    /// An empty folder, out of every command's sight, for the files that are mounted over hidden paths.
    pub scaffold: PathBuf,
}

/// What cannot be changed once a container has started. Commands can share one only if they agree on this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The first is the root, which is the image.
    pub mounts: Vec<Mount>,
    /// The host's Unix sockets that those would show, and that are covered. A new one at the same path has no cover,
    /// so each comes with its inode and the nanoseconds of its change time.
    pub sockets: BTreeMap<PathBuf, (u64, i64)>,
    pub run_as: Option<Identity>,
}

/// What was found out by starting a container.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Started {
    pub has_bash: bool,
    /// False for a kernel that only imitates Linux, such as gVisor's.
    pub is_real_linux: bool,
}

/// Comes with a socket. One byte on that says that the request was granted, and its end that it was not.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Joins the socket to a new init. `command` is the number under which its connections will come.
    Run { command: u64, host_ports: BTreeSet<u16> },
    /// Joins the socket to this port of the container's loopback.
    Connect(u16),
}

/// Comes with the far end of a connection that a command has made to its gate.
#[derive(Debug, Serialize, Deserialize)]
pub struct Connection {
    pub command: u64,
    pub endpoint: Endpoint,
}
