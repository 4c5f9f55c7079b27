//! What Cordon reports: how a command ended, and what a host enforces.

use std::collections::BTreeMap;

use cordon_rules::values::Guarantee;
use serde::{Deserialize, Serialize};

/// The exit status of a command that Cordon would not or could not start.
pub const NOT_STARTED: u8 = 125;

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Termination {
    pub status: Status,
    /// The limit that ended the command.
    pub limit: Option<Limit>,
    pub usage: Usage,
    /// How many other processes of its tree were still running.
    pub orphans: u32,
}

impl Termination {
    /// For a command that was not measured.
    pub fn of(status: Status) -> Self {
        Self { status, limit: None, usage: Usage::default(), orphans: 0 }
    }
}

/// How a process ended: with an exit code, or by the signal of this number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Exited(u8),
    Signalled(i32),
}

/// The time and memory that a command took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub wall_ms: f64,
    pub cpu_ms: f64,
    #[serde(rename = "peakMemoryMB")]
    pub peak_memory_mb: f64,
}

/// Serialized as its key in `limits`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    #[serde(rename = "timeoutMs")]
    Time,
    #[serde(rename = "maxCpuSeconds")]
    Cpu,
    #[serde(rename = "maxMemoryMB")]
    Memory,
    #[serde(rename = "maxDiskMB")]
    Disk,
    #[serde(rename = "maxProcesses")]
    Processes,
    #[serde(rename = "maxFileDescriptors")]
    Descriptors,
    #[serde(rename = "maxOutputBytes")]
    Output,
}

impl std::fmt::Display for Limit {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "limits.")?;
        self.serialize(out)
    }
}

/// The mechanism that confines a command. With `None`, nothing does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Backend {
    Namespaces,
    Landlock,
    Seatbelt,
    Container,
    None,
}

/// Which guarantees hold for a command on this machine, and which do not.
#[derive(Clone, Debug, Serialize)]
pub struct Enforcement {
    pub backend: Backend,
    pub guarantees: BTreeMap<Guarantee, bool>,
    /// What is weaker here, why, and how to mend it.
    pub warnings: Vec<String>,
}

impl Enforcement {
    /// Asks `holds` about every guarantee, so that none is left out of the report.
    pub fn holding(backend: Backend, holds: impl Fn(Guarantee) -> bool, warnings: Vec<String>) -> Self {
        Self { backend, guarantees: Guarantee::ALL.map(|guarantee| (guarantee, holds(guarantee))).into(), warnings }
    }

    /// No guarantee holds, and `reason` is the only warning.
    pub fn none(reason: String) -> Self {
        Self::holding(Backend::None, |_| false, vec![reason])
    }
}
