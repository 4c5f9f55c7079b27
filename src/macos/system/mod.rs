//! The part of the back end that talks to macOS.
//!
//! The launcher stays outside the sandbox as the command's parent. Its child becomes `sandbox-exec`, then Cordon again,
//! now confined, and then the command.

mod absent;
pub mod control;
mod inside;
mod launch;
mod meter;
mod monitor;
mod probe;
mod spelling;
mod supervise;
mod tree;

pub use self::absent::{Placeholder, SharedNetwork, as_user, run_helper};
pub use self::inside::become_command;
pub use self::launch::run;
pub use self::monitor::{Listener, Monitor, relay_log};
pub use self::probe::{is_sure_to_work, probe};
pub use self::spelling::true_spelling;
pub use self::tree::usage_beneath;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

fn exists(path: &std::path::Path) -> bool {
    path.symlink_metadata().is_ok()
}
