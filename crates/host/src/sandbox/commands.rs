//! The commands that are running in one sandbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cordon_protocol::messages::Order;
use tokio::sync::watch;

use super::command::Command;
use super::state::SandboxState;

/// A sandbox, with the list of its commands.
pub struct Commands {
    pub sandbox: Arc<SandboxState>,
    running: watch::Sender<BTreeMap<u64, Arc<Command>>>,
}

impl Commands {
    /// Starts with no command.
    pub fn new(sandbox: SandboxState) -> Self {
        Self { sandbox: Arc::new(sandbox), running: watch::Sender::default() }
    }

    /// Lists a command. Returns the key for [`Self::remove`].
    pub fn insert(&self, command: &Arc<Command>) -> u64 {
        let key = self.sandbox.host.next_id();
        self.running.send_modify(|running| drop(running.insert(key, command.clone())));
        key
    }

    /// Takes a command that has ended off the list.
    pub fn remove(&self, key: u64) {
        self.running.send_modify(|running| drop(running.remove(&key)));
    }

    /// Every command, oldest first.
    pub fn all(&self) -> Vec<Arc<Command>> {
        self.running.borrow().values().cloned().collect()
    }

    /// The commands that were started from one wrapped string, which may be run more than once.
    pub fn of_run(&self, run: u64) -> impl Iterator<Item = Arc<Command>> {
        self.all().into_iter().filter(move |command| command.run == run)
    }

    /// Sends an order to every command's launcher.
    pub fn order_all(&self, order: impl Fn() -> Order) {
        self.all().iter().for_each(|command| command.order(order()));
    }

    /// Resolves when no command is left.
    pub async fn until_empty(&self) {
        // It fails only when the sender is gone, and `self` holds that.
        let _ = self.running.subscribe().wait_for(BTreeMap::is_empty).await;
    }

    /// Whether `command` may connect to the listening socket with this inode, where loopback is the host's.
    pub fn may_reach_server(&self, command: &Command, inode: u64) -> bool {
        command.has_server(inode)
            || self.sandbox.options.shares_network && self.all().iter().any(|other| other.has_server(inode))
    }

    /// Whether one of these processes is the init of a command whose processes the others may signal.
    pub fn has_shared_init_among(&self, pids: &[u32]) -> bool {
        let mut sharing = self.all().into_iter().filter(|command| command.shares_processes.load(Ordering::Relaxed));
        sharing.any(|command| command.init.get().is_some_and(|init| pids.contains(init)))
    }

    /// Ends the commands that `is_meant` picks, and what they left running. Resolves when they are gone, to whether there were any.
    pub async fn abort_and_wait(&self, is_meant: impl Fn(&Command) -> bool) -> bool {
        let mut found = self.running.borrow().clone();
        found.retain(|_, command| is_meant(command));
        found.values().for_each(|command| command.order(Order::Abort));
        let _ = self.running.subscribe().wait_for(|running| found.keys().all(|key| !running.contains_key(key))).await;
        !found.is_empty()
    }

    /// Takes the network from running commands, ends what finished ones left running, and removes the private folders.
    pub fn retire(&self) {
        self.sandbox.go_offline();
        self.all().iter().for_each(|command| command.disconnect());
        self.all().iter().filter(|command| command.has_left_orphans()).for_each(|command| command.order(Order::Kill));
        self.sandbox.networks.processes.release();
        self.sandbox.containers.release();
        self.sandbox.planner.remove_folders();
        self.sandbox.changes.close();
    }
}
