//! Keeps the mounts and the placeholders in place while the tree lives, whatever the host does to the files.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use cordon_platform::linux::layout;
use cordon_platform::linux::placeholders::Placeholders;
use cordon_protocol::Result;
use cordon_protocol::link::Link;
use cordon_protocol::messages::Report;
use cordon_protocol::plan::FilePlan;

use super::mounts::Root;
use super::placeholders;
use super::watch::Watch;
use crate::events::is_due;

/// Inotify is slow to set up and to close, so a command that ends sooner than this goes without.
const WATCH_AFTER: Duration = Duration::from_millis(10);
/// How often the mounts are checked where inotify cannot be had.
const POLL_EVERY: Duration = Duration::from_millis(100);

/// A command's root on the namespaces back end, as the launcher holds it.
pub struct Confinement {
    root: Root,
    /// `None` while the broker guards the absent names.
    placeholders: Option<Placeholders>,
    /// The plan, if it has repeated rules that have no mounts yet.
    unmounted: Option<FilePlan>,
    watch: Option<Watch>,
    next_check: Option<Instant>,
}

impl Confinement {
    pub fn new(root: Root, files: &FilePlan) -> Self {
        let unmounted = files.rules.has_repetitions().then(|| files.clone());
        Self { root, unmounted, placeholders: None, watch: None, next_check: Some(Instant::now() + WATCH_AFTER) }
    }

    /// For init: moves into the root, and closes its copies of what the launcher goes on holding.
    pub fn enter(mut self) -> Result<()> {
        self.placeholders = None;
        self.root.enter()
    }

    /// Mounts a placeholder at each absent protected path, so that the mounts protect it without the broker.
    pub fn use_placeholders(&mut self, host: &Link) -> Result<()> {
        if let Some(files) = self.unmounted.take() {
            layout::add_repetitions(&mut self.root.mounts, &files);
        }
        self.placeholders.get_or_insert_default();
        self.refresh(host)?;
        self.root.pin_ancestors()
    }

    /// The descriptor that tells of changes to the files, and when [`Self::maintain`] is due without one.
    pub fn waits_for(&self) -> (Option<BorrowedFd<'_>>, Option<Instant>) {
        (self.watch.as_ref().map(|watch| watch.events.as_fd()), self.next_check)
    }

    /// Mounts again whatever the host has replaced.
    pub fn maintain(&mut self, host: &Link, has_events: bool) -> Result<()> {
        if is_due(self.next_check) || has_events && self.watch.as_ref().is_some_and(Watch::has_news) {
            if self.watch.is_none() {
                self.watch = Watch::start(&self.root.mounts);
            }
            self.refresh(host)?;
            self.next_check = self.watch.is_none().then(|| Instant::now() + POLL_EVERY);
        }
        Ok(())
    }

    /// Call this once the tree is dead. With `host_cleans_up` the placeholders are left for the host to remove, which
    /// has a copy of each one's lock.
    pub fn finish(mut self, host: &Link, host_cleans_up: bool) {
        if let Some(watch) = self.watch.take() {
            let _ = host.send(&Report::Discard, &[watch.events.as_fd()]);
        }
        if host_cleans_up {
            self.placeholders = None;
        }
    }

    fn refresh(&mut self, host: &Link) -> Result<()> {
        if let Some(held) = &mut self.placeholders {
            // The host gets a copy of each lock, so that it can clean up if the launcher is killed.
            placeholders::provide(&mut self.root.mounts, held, &|path, locks| {
                host.send(&Report::Placeholder(path.into()), &[locks])
            })?;
        }
        self.watch.take_if(|watch| !watch.extend(&self.root.mounts));
        self.root.refresh()
    }
}

/// Removes the placeholders that the host will not, such as those of a launch that failed part-way.
impl Drop for Confinement {
    fn drop(&mut self) {
        if let Some(held) = self.placeholders.take() {
            self.root.dismantle();
            held.release();
        }
    }
}
