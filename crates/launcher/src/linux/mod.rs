//! The two Linux back ends. Both run the command under an init of Cordon's, and confine it with Landlock and seccomp.
//! One adds namespaces and mounts. The other is for systems that forbid those, and gives their work to the broker.

mod bpf;
mod broker;
mod cgroup;
mod command;
mod confinement;
mod container;
mod disk_growth;
mod features;
mod filter;
mod hidden_usage;
mod init;
mod landlock;
mod launch;
mod layout;
mod memory;
mod meter;
mod mounts;
mod namespaces;
mod network;
mod network_helpers;
mod placeholders;
mod process_namespace;
mod stand_ins;
mod streams;
mod system_files;
#[cfg(test)]
mod tests;
mod watch;

pub use self::container::{Client as Container, print_unread_input, run_guest};
pub use self::launch::Linux;
