//! A plan's file rules as mounts.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::plan::{Placeholder, StandIn};

/// What a mount makes of its path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MountKind {
    Hidden,
    ReadOnly,
    Writable,
    /// A read-only file with these contents.
    Shown(Vec<u8>),
    /// This folder of the sandbox's own, writable.
    Private(PathBuf),
    /// A small `/dev`.
    Devices,
    Processes,
}

/// One entry of a list in which the root comes first, and each mount comes after the one that it lies in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub path: PathBuf,
    pub kind: MountKind,
    /// The mount that this one lies in. The root lies in itself.
    pub parent: usize,
    /// What must stand here if the path is absent and there is no broker to refuse its creation.
    pub placeholder: Option<Placeholder>,
    /// What git should find at or beneath a hidden path.
    pub stand_ins: Vec<StandIn>,
}

impl Mount {
    /// Whether the command could read or write more if this mount were gone.
    pub fn is_restriction(&self) -> bool {
        !is_kernel_path(&self.path)
            && (self.placeholder.is_some() || matches!(self.kind, MountKind::Hidden | MountKind::Shown(_)))
    }
}

/// The kernel's own file systems, of which a sandbox gets its own.
pub const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// Whether this lies in one of [`KERNEL_FOLDERS`].
pub fn is_kernel_path(path: &Path) -> bool {
    KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

impl fmt::Display for Mount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        match self.kind {
            MountKind::Hidden => write!(out, "hide {path:?}"),
            MountKind::ReadOnly => write!(out, "make {path:?} read-only"),
            MountKind::Writable => write!(out, "make {path:?} writable"),
            MountKind::Private(_) => write!(out, "mount the sandbox's own {path:?}"),
            MountKind::Shown(_) => write!(out, "replace {path:?}"),
            MountKind::Devices | MountKind::Processes => write!(out, "mount a fresh {path:?}"),
        }
    }
}
