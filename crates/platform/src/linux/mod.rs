//! What the host and the launcher both need of Linux.

mod assess;
pub mod container;
pub mod control;
pub mod cures;
pub mod host_stream;
pub mod identity;
pub mod layout;
pub mod lookup;
mod mount_limit;
pub mod placeholders;
pub mod processes;
pub mod strategy;

use std::path::PathBuf;

use cordon_sys as sys;
use cordon_sys::procfs::{field_of, read_small};

pub use self::assess::{assess, enforcement};
pub use self::cures::cures;
pub use self::identity::as_user;
pub use self::placeholders::{Placeholders, is_placeholder};
pub use self::processes::UsageReader;
use self::strategy::LANDLOCK_FILES;
pub use self::strategy::{choose, has_broker};

/// Whether there is a back end whatever the probe finds: with no filter in the way, Landlock and the broker work.
pub fn is_sure_to_work() -> bool {
    let filters = read_small("/proc/self/status").ok().and_then(|status| field_of(&status, "Seccomp_filters", 10));
    filters == Some(0) && sys::landlock_version() >= LANDLOCK_FILES
}

/// A path as the rules would spell it. On Linux there is only one way.
pub fn true_spelling(path: PathBuf) -> PathBuf {
    path
}
