//! Turns configuration into a [`Policy`], which answers "is this allowed, and why". Nothing here does I/O.
//!
//! A sandbox's configuration comes in layers: a preset, settings files, later updates, one command's own. Each goes
//! through three steps, in one direction:
//!
//! 1. **Read.** The JSON document becomes typed keys (`read`). [`config`] declares every key.
//! 2. **Check.** Values that have the right type and are still wrong are refused or warned of (`lint`), as the
//!    [`Strictness`] says. The result is a [`Layer`].
//! 3. **Merge.** Each key meets the earlier layers' value by its [rule](merge). `layering` then sees to it that one
//!    layer's switch does not switch off another's list.
//!
//! The merged [`config::Config`] is compiled into a [`Policy`]: file entries become absolute paths, and host lists and
//! request rules become the matchers of [`network`] and [`request_rules`]. A [`LayerStack`] holds the policy of a
//! sandbox whose layers come and go.
//!
//! # Adding a key
//!
//! Add a field to its section in [`config`], with a doc comment and a merge rule. Check its values in `lint`, and run
//! `npm run types`, which writes the JSON Schema, the TypeScript types and the manual's table.

pub mod address;
mod callback;
pub mod config;
mod entries;
mod error;
pub mod host;
pub mod host_groups;
pub mod inspection;
mod issue;
#[cfg(test)]
mod json_schema;
pub mod judgement;
mod layer;
mod layering;
mod lint;
pub mod merge;
pub mod network;
pub mod parent_proxy;
mod policy;
pub mod programs;
pub mod protected;
pub mod published_schema;
mod read;
pub mod request_rules;
pub mod settings;
pub mod srt_schema;
mod stack;
mod strict_json;
pub mod target;
#[cfg(test)]
mod tests;

pub use self::callback::{Callback, Callbacks};
pub use self::entries::{Entry, FileEntries};
pub use self::error::Result;
pub use self::issue::{Issue, IssueKind, KeyPath};
pub use self::layer::{Layer, Strictness};
pub use self::lint::is_allow_entry;
pub use self::policy::{Defaults, Origin, Policy};
pub use self::stack::LayerStack;
