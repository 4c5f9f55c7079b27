//! Recording what commands change, and taking it back.
//!
//! This is an undo log. Before the broker lets a command change a path for the first time, the old version is saved and
//! noted in a journal. The change then goes to the real tree, so the cost follows the change and not the tree's size.
//!
//! - A **run** is all that one sandbox recorded. It has a folder in the [`store`].
//! - A [`segment`] is one journal of a run: one command, one call of a file tool, or one restore. A checkpoint starts a
//!   new segment for each running command, so "since the checkpoint" is every segment from some number on.
//! - A [`history`] merges segments into the first and the last state of each path. Listing, [`diff`] and [`restore`]
//!   work from that.
//!
//! Commands control the tree, so every access to it goes through [`tree`], which follows no link.

mod choice;
pub mod diff;
pub mod history;
pub mod location;
mod opened_folders;
mod recording;
pub mod restore;
pub mod segment;
pub mod store;
pub mod tracker;
mod tree;
pub mod versions;
