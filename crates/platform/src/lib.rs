//! What the host and the launcher both need of the operating system.
//!
//! Above all that is the choice of mechanisms: the host makes it to say what will be enforced, and the launcher makes
//! it again, with the same code, to enforce it. The rest is what they share at run time: the control socket,
//! placeholders, and the command line.

pub mod arguments;
pub mod command_line;
mod completions;
pub mod control;
pub mod links;
#[cfg(target_os = "linux")]
pub mod linux;
pub mod log;
pub mod loopback;
pub mod macos;
pub mod random;

#[cfg(target_os = "linux")]
pub use self::linux as backend;
#[cfg(target_os = "macos")]
pub use self::macos as backend;
