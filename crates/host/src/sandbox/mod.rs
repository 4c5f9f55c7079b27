//! One policy's live state: its commands, their gates and what they were refused. Nothing here is global.
//!
//! Each of these files uses only those before it:
//!
//! | File | Holds |
//! |---|---|
//! | `resources` | What a host's sandboxes share: the runtime, the mailbox, the probe's findings. |
//! | `layers`, `planner`, `networks`, `reporter` | A sandbox's policy, plans, network namespaces and events. |
//! | `state` | Those four together, which is all that a command needs of its sandbox. |
//! | `command`, `commands` | One running command, and the list of them. |
//! | `session` | The talk with one launcher, from its plan to its end. |
//! | `children` | The launchers that the owner starts at once, and the policy of that moment. |
//! | `host_state` | The control socket, and the way from a ticket to its sandbox. |
//! | `handle`, `manager` | What callers hold: [`Sandbox`], and srt's `SandboxManager`. |
//! | `check`, `file_tools`, `recent_plan` | The host's own questions, reads and changes under the policy. |

mod approvals;
mod audit;
mod changes;
mod check;
mod children;
mod command;
mod commands;
pub mod events;
mod expose;
pub mod file_tools;
mod grants;
mod handle;
pub mod host_state;
mod inspection;
mod inspector;
mod layers;
pub mod mailbox;
pub mod manager;
mod masking;
mod missing_folders;
mod networks;
mod own_files;
mod planner;
mod program_shims;
mod recent_plan;
mod reporter;
pub mod resources;
mod scratch;
mod session;
mod shell_path;
mod shell_run;
mod state;
pub mod ticket;
mod trust_files;
mod undo;

pub use self::check::CheckResult;
pub use self::handle::Sandbox;
pub use self::missing_folders::make_missing_folders;
pub use self::shell_path::find_shell;
pub use self::shell_run::ShellRun;
pub use self::state::Options;
