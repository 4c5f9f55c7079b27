//! What the host and the launcher both need of macOS. All but `system` is also compiled and tested on Linux.

pub mod assess;
pub mod log_line;
#[cfg(target_os = "macos")]
pub mod system;

#[cfg(target_os = "macos")]
pub use self::assess::{assess, choose, cures, enforcement, has_broker};
#[cfg(target_os = "macos")]
pub use self::system::*;

/// How the path of every host's control socket starts.
pub const CONTROL_SOCKETS: &str = "/private/tmp/cordon-control-";
/// How every mark starts. A mark is the name of a Mach service that does not exist, and that only one command's profile
/// allows. It tells that command's processes, and its entries in the system log, from all others.
pub const MARKS: &str = "cordon.command.";
/// In a sandbox's folder of tools, the folder of programs that stand in for Apple's.
pub const TOOL_PROGRAMS: &str = "bin";
/// In a sandbox's folder of tools, the agent that gives Java the proxy and its password.
pub const JAVA_AGENT: &str = "proxy-agent.jar";

/// The folder of tools that the host gives a plan's command. It lies in the sandbox's private folder, and is read-only.
pub fn tools_folder(plan: &cordon_protocol::plan::Plan) -> std::path::PathBuf {
    plan.temp().with_file_name("tools")
}

/// Seatbelt guards a name that is absent, so there are no placeholders.
pub fn is_placeholder(_: &std::path::Path) -> bool {
    false
}
