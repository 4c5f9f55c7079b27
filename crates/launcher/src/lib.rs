//! The launcher: confines one command, supervises it and measures it.
//!
//! It gets a plan from its host, and knows nothing of policies. It has no async runtime, and speaks neither HTTP nor
//! TLS: traffic goes to the host's gate. Any step of the set-up that fails stops the command before it exists.
//!
//! On every system there are three processes, each the parent of the next:
//!
//! - The **launcher** is what the caller started. It talks to the host, sets the sandbox up through a [`Backend`],
//!   and then runs the loop in `supervise`. It ends as the command did.
//! - **Init** starts the command and runs the loop in `reaper`: it holds the limits, and kills the whole tree when the
//!   command ends or its link to the launcher closes. On Linux it is confined too, and the broker runs in it.
//! - The **command**, with all that it starts, is the tree.
//!
//! So if either of the first two is killed, the other ends the tree. Where a tree may outlive its command, `caller`
//! puts a fourth process in front of these.
//!
//! A few more words recur:
//!
//! - The **host** is the program that uses Cordon. "The host's" files and processes are those outside the sandbox.
//! - The **plan** is the host's policy, worked out for one command: real paths, limits and variables.
//! - The **gate** is the host's proxy, which decides every connection that leaves the sandbox.
//! - The **broker** is a set of threads in init that serve the command's seccomp notifications.
//! - A **hidden** path may not be read, and a **protected** one may not be written or created.
//! - A **placeholder** is an empty file or folder at an absent protected path, made so that it can be mounted on.
//!
//! Read [`launch`] first, then `linux::launch`, `linux::init` and `linux::command`, which are the set-up in order.
//! The container level is apart from those, in `linux::container`.

mod backend;
mod caller;
mod events;
pub mod helper;
mod init_messages;
pub mod launch;
mod limits;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(target_os = "macos", test))]
mod macos;
mod output;
mod process;
mod reaper;
mod signals;
mod streams;
mod supervise;
mod tally;
mod terminal;

pub use self::backend::{Backend, System};
#[cfg(target_os = "linux")]
pub use self::linux::{Linux as Native, print_unread_input, run_guest};
#[cfg(target_os = "macos")]
pub use self::macos::{Seatbelt as Native, become_command, relay_log};
pub use self::process::{fork, reap};
