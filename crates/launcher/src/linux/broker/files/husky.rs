//! Lets husky's `prepare` script succeed without letting it, or anything else, change what the host's git runs.
//!
//! Husky writes the same scripts into `.husky/_` at each `npm install`, and fails the install if it cannot. So an `open`
//! that would write one gets a file in memory instead.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;

use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::io::Result;

use super::operation::Operation;
use crate::linux::broker::reply::{NewDescriptor, OpenEffect, Reply};

/// Husky removes this one first, and older hooks fail if it is missing. They work if it is empty.
const SOURCED_BY_HOOKS: &str = "husky.sh";

/// Their real paths.
pub struct HuskyScripts(HashSet<OsString>);

/// An `open` whose writes are to be discarded.
#[derive(Clone, Copy)]
pub struct Discarded {
    pub script: Script,
    close_on_exec: bool,
}

/// What is at the path.
#[derive(Clone, Copy, PartialEq)]
pub enum Script {
    Present,
    /// It stays absent, and that is reported as a refused hook.
    Absent,
    /// It is created, and stays empty.
    AbsentButNeeded,
}

impl HuskyScripts {
    pub fn new(paths: Vec<OsString>) -> Self {
        Self(paths.into_iter().collect())
    }

    /// `None` unless the operation opens one of them for writing.
    pub fn find(&self, operation: &Operation<'_>) -> Option<Discarded> {
        let (path, how, script): (&Path, _, _) = match operation {
            _ if self.0.is_empty() => return None,
            Operation::Open { file, how } => (file.path.as_deref()?, how, Script::Present),
            Operation::OpenNew { entry, how } if entry.name == SOURCED_BY_HOOKS => {
                (&entry.path, how, Script::AbsentButNeeded)
            }
            Operation::OpenNew { entry, how } => (&entry.path, how, Script::Absent),
            _ => return None,
        };
        let close_on_exec = how.flags.contains(OFlags::CLOEXEC);
        (how.writes() && self.0.contains(path.as_os_str())).then_some(Discarded { script, close_on_exec })
    }
}

impl Discarded {
    /// The answer to the `open`.
    pub fn reply(self) -> Result<Reply> {
        let (descriptor, close_on_exec) = (memfd_create("discarded", MemfdFlags::CLOEXEC)?, self.close_on_exec);
        Ok(Reply::Descriptor(NewDescriptor { descriptor, close_on_exec, effect: OpenEffect::None }))
    }
}
