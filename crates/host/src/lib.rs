//! The host: the side of Cordon that stays outside the sandbox, in Node or in a child of the command line.
//!
//! A [`sandbox::Sandbox`] holds one policy's live state. For each command, [`plan`] turns that policy into plain data,
//! and a session hands the plan to the command's launcher and follows it to its end. The host trusts its caller and
//! the policy, and nothing that lies in a folder which a command can write.

pub mod changes;
pub mod cli;
mod container;
mod helper;
mod home;
mod link;
pub mod macos;
pub mod monitor;
pub mod plan;
mod process_namespace;
mod remove_tree;
pub mod sandbox;
mod secret_text;
mod shared_network;
pub mod state_folder;
pub mod terminal;
mod untrusted_tree;
