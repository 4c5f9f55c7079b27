//! A sandbox's containers. One serves all its commands for as long as they need the same mounts.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::handle::Container;

/// It costs nothing until a container is started.
#[derive(Default)]
pub struct Containers {
    /// The one that is kept for the next command. The lock is held while a container starts.
    shared: Mutex<Option<Arc<Container>>>,
    /// Every container that is not yet gone, oldest first. The others last as long as their commands.
    all: Mutex<Vec<(Weak<Container>, watch::Receiver<()>)>>,
}

impl Containers {
    /// Takes the right to use or replace the shared container.
    pub fn shared(&self) -> MutexGuard<'_, Option<Arc<Container>>> {
        self.shared.lock()
    }

    /// Lists a container that has just started.
    pub fn add(&self, container: Container) -> Arc<Container> {
        let container = Arc::new(container);
        let mut all = self.all.lock();
        all.retain(|(_, gone)| gone.has_changed().is_ok());
        all.push((Arc::downgrade(&container), container.gone.clone()));
        container
    }

    /// Those that are in use, newest first.
    pub fn running(&self) -> Vec<Arc<Container>> {
        self.all.lock().iter().rev().filter_map(|(container, _)| container.upgrade()).collect()
    }

    /// Lets the shared container end with its last command.
    pub fn release(&self) {
        self.shared().take();
    }

    /// Resolves once every container is gone. No command may be left.
    pub async fn close(&self) {
        self.release();
        let all = std::mem::take(&mut *self.all.lock());
        for (_, mut gone) in all {
            let _ = gone.changed().await;
        }
    }
}
