//! What Cordon knows of git.
//!
//! The host's git runs programs that a repository's config and hooks name, and an editor runs `git status` at any
//! moment. So Cordon reads git's files itself, and never runs git.
//!
//! - [`config`], [`index`] and [`pointer`](mod@pointer) read git's file formats.
//! - [`allow_list`] says which settings name no program.
//! - [`vetting`] keeps every git folder that a command can write to those settings, and free of hooks.

pub mod allow_list;
pub mod config;
pub mod index;
pub mod pointer;
pub mod vetting;
