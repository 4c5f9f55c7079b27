//! The values that a policy and a plan have in common.

use std::num::NonZeroU64;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Each counts for one command's whole tree. `null` lifts an earlier layer's limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Limits {
    /// Wall-clock time.
    pub timeout_ms: Option<f64>,
    /// A timeout or an abort sends SIGTERM, and SIGKILL this much later. The default is 0: SIGKILL at once.
    pub grace_ms: Option<f64>,
    /// Processor time, user and system.
    pub max_cpu_seconds: Option<f64>,
    /// Memory in use, with files in memory-backed folders.
    #[serde(rename = "maxMemoryMB")]
    pub max_memory_mb: Option<f64>,
    /// Bytes written to storage.
    #[serde(rename = "maxDiskMB")]
    pub max_disk_mb: Option<f64>,
    /// Processes and threads alive at once.
    pub max_processes: Option<NonZeroU64>,
    /// Open descriptors, for each process.
    pub max_file_descriptors: Option<NonZeroU64>,
    /// Standard output and standard error together.
    pub max_output_bytes: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum AbsentNames {
    #[default]
    Broker,
    Placeholders,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum Guarantee {
    Writes,
    Reads,
    ProtectedNames,
    Network,
    UnixSockets,
    ProcessIsolation,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(expecting = "an object")]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
}

/// Which processes a command can signal, and how long they last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum ProcessScope {
    #[default]
    Command,
    Sandbox,
}

/// A program that runs containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum Engine {
    Podman,
    Docker,
}

/// What `check` is asked about.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AccessQuery {
    Read(String),
    Write(String),
    Connect(String),
    /// A program with its arguments.
    Program(Vec<String>),
}

impl Limits {
    /// `timeoutMs`, unless it is unset or too long ever to come.
    pub fn timeout(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.timeout_ms? / 1000.0).ok()
    }

    /// `graceMs`, or its default.
    pub fn grace(&self) -> Duration {
        Duration::try_from_secs_f64(self.grace_ms.unwrap_or(0.0) / 1000.0).unwrap_or(Duration::MAX)
    }

    /// Whether a reading has to look at the tree's processes.
    pub fn concern_the_tree(&self) -> bool {
        self.max_cpu_seconds.or(self.max_memory_mb).or(self.max_disk_mb).is_some() || self.max_processes.is_some()
    }
}

impl Engine {
    /// In the order in which they are tried.
    pub const ALL: [Self; 2] = [Self::Podman, Self::Docker];

    /// Also the name of its program.
    pub fn name(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            Self::Docker => "docker",
        }
    }
}

impl Guarantee {
    pub const ALL: [Self; 6] =
        [Self::Writes, Self::Reads, Self::ProtectedNames, Self::Network, Self::UnixSockets, Self::ProcessIsolation];

    pub fn name(self) -> &'static str {
        match self {
            Self::Writes => "writes",
            Self::Reads => "reads",
            Self::ProtectedNames => "protectedNames",
            Self::Network => "network",
            Self::UnixSockets => "unixSockets",
            Self::ProcessIsolation => "processIsolation",
        }
    }
}
