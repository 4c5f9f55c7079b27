//! The container level. An engine confines, and Cordon carries commands in and connections out.
//!
//! ```text
//!  host ──► shim ──► engine ═══ standard input and output ═══► guest (process 1)
//!   │        ▲                                                  └─► init ──► the command
//!   └─► launcher ──► client ······· one channel on that ········► │
//! ```
//!
//! - The **shim** is a helper of the host's, one for each container. It makes the mounts' sources, runs the engine, and
//!   stops the container when the host goes or a mount no longer holds.
//! - The **guest** is Cordon's executable as process 1 inside, with the host's C library mounted beside it. It forks an
//!   init for each command, and listens on that command's proxy ports.
//! - The **client** stands where init would, as the launcher's child. It carries the command's streams and orders.
//!
//! The container's standard streams are the only way in that every engine and runtime has, so everything is multiplexed
//! on them. What comes out is not trusted: it can only be output, a connection for a gate to judge, or a command's end.
//!
//! Read `engine` and `binds` for what confines, then `shim`, `multiplexer` and `client` for what reads untrusted bytes.

mod bind_watch;
mod binds;
mod client;
mod client_streams;
mod engine;
mod git_excludes;
mod guest;
mod guest_streams;
mod init;
mod kernel;
mod messages;
mod multiplexer;
mod own_files;
pub mod shim;

pub use self::client::Client;
pub use self::guest::run as run_guest;
pub use self::guest_streams::print_unread_input;
