//! Lets launchers in: listens on the control socket, and finds the sandbox that each one's ticket names.

use std::collections::HashMap;
use std::io;
use std::ops::Deref;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cordon_platform::control;
use cordon_policy::Policy;
use cordon_protocol::error::Step;
use cordon_protocol::messages::{Hello, Order};
use cordon_protocol::{Error, Result};
use cordon_proxy::tasks;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::children::Children;
use super::commands::Commands;
use super::mailbox::Mailbox;
use super::resources::HostResources;
use super::session;
use super::state::{CommandLists, Options, SandboxState};
use super::ticket::{Ticket, TicketKey};
use crate::link::AsyncLink;

const HELLO_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a host that is ending waits for its killed commands to be gone.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// One host: its resources, and the sandboxes that use them.
pub struct HostState {
    resources: Arc<HostResources>,
    key: TicketKey,
    address: Mutex<Option<String>>,
    sandboxes: Mutex<HashMap<u64, Weak<Commands>>>,
    /// The policies that `SandboxManager` has wrapped under. Its strings keep their file rules for the host's life.
    snapshots: Mutex<Vec<Arc<Policy>>>,
    /// The launchers that this host's own thread starts, by their run.
    pub children: Children,
}

impl Deref for HostState {
    type Target = HostResources;

    fn deref(&self) -> &HostResources {
        &self.resources
    }
}

impl HostState {
    /// `own_files` are those by which the caller loaded Cordon. No command may write them.
    pub fn new(runtime: Handle, executable: PathBuf, own_files: &[PathBuf], mailbox: Mailbox) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            resources: Arc::new(HostResources::new(runtime, executable, own_files, mailbox)),
            key: TicketKey::generate()?,
            address: Mutex::default(),
            sandboxes: Mutex::default(),
            snapshots: Mutex::default(),
            children: Children::default(),
        }))
    }

    /// Ends every command, and removes what would outlast the host. It blocks, and is for a thread that is about to end.
    pub fn retire_all(&self) {
        let sandboxes: Vec<_> = self.sandboxes.lock().values().filter_map(Weak::upgrade).collect();
        for commands in &sandboxes {
            commands.sandbox.mark_closed();
            commands.order_all(|| Order::Kill);
        }
        // Each session removes its command's placeholders, and a live command could refill the private folders.
        let all_gone = async {
            for commands in &sandboxes {
                commands.until_empty().await;
            }
        };
        let _ = self.runtime.block_on(async { timeout(SHUTDOWN_TIMEOUT, all_gone).await });
        sandboxes.iter().for_each(|sandbox| sandbox.retire());
        if let Some(address) = self.address.lock().take() {
            control::unlisten(&address);
        }
    }

    /// Makes a sandbox that tickets can name.
    pub(super) fn open(&self, policy: Arc<Policy>, options: Options, lists: CommandLists) -> Result<Arc<Commands>> {
        let commands = Arc::new(Commands::new(SandboxState::new(&self.resources, policy, options, lists)?));
        let mut sandboxes = self.sandboxes.lock();
        sandboxes.retain(|_, sandbox| sandbox.strong_count() > 0);
        sandboxes.insert(commands.sandbox.id, Arc::downgrade(&commands));
        Ok(commands)
    }

    pub(super) fn snapshot(&self, policy: &Arc<Policy>) -> usize {
        let mut snapshots = self.snapshots.lock();
        let is_same = |known: &Arc<Policy>| known.is_same_as(policy);
        snapshots.iter().rposition(|known| Arc::ptr_eq(known, policy) || is_same(known)).unwrap_or_else(|| {
            snapshots.push(policy.clone());
            snapshots.len() - 1
        })
    }

    /// The words that a wrapped command starts with.
    pub(super) fn launcher_for(self: &Arc<Self>, ticket: &Ticket) -> Result<Vec<String>> {
        let ticket = format!("{}.{}", self.address()?, self.key.seal(ticket)?);
        Ok(vec![self.executable.display().to_string(), "launch".to_owned(), ticket])
    }

    /// The sandbox that a ticket is for, and the policy that it was issued under if that is fixed.
    fn redeem(&self, ticket: &Ticket) -> Result<(Arc<Commands>, Option<Arc<Policy>>)> {
        let snapshot = ticket.snapshot.and_then(|index| self.snapshots.lock().get(index).cloned());
        let sandbox = self.sandboxes.lock().get(&ticket.sandbox).and_then(Weak::upgrade);
        match (sandbox.filter(|commands| !commands.sandbox.is_offline()), &snapshot) {
            (Some(commands), _) => Ok((commands, snapshot.or_else(|| self.children.policy_of(ticket.run)))),
            // As in srt, a command that outlives `SandboxManager.reset` still runs, with no network.
            (None, Some(policy)) => {
                let commands = self.open(policy.clone(), Options::default(), Arc::default())?;
                commands.sandbox.go_offline();
                Ok((commands, snapshot))
            }
            (None, None) => Err(Error::Closed),
        }
    }

    /// Serves a launcher that came by the control socket.
    async fn greet(self: Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let checked = control::check_launcher(&stream);
        let mut link = AsyncLink::new(stream)?;
        if let Err(error) = checked {
            return link.send(&Order::Refuse(error), &[]).await;
        }
        let (hello, _): (Hello, _) = timeout(HELLO_TIMEOUT, link.receive()).await??;
        match self.key.open(&hello.ticket).and_then(|ticket| Ok((self.redeem(&ticket)?, ticket))) {
            Ok(((commands, snapshot), ticket)) => session::serve(commands, snapshot, ticket, link, hello, || {}).await,
            Err(error) => link.send(&Order::Refuse(error), &[]).await,
        }
    }

    fn address(self: &Arc<Self>) -> Result<String> {
        let mut known = self.address.lock();
        if let Some(address) = &*known {
            return Ok(address.clone());
        }
        let (listener, address) = control::listen()?;
        let _in_runtime = self.runtime.enter();
        let listener = into_async(listener).step("listen for launchers")?;
        self.runtime.spawn(self.clone().accept(listener));
        Ok(known.insert(address).clone())
    }

    async fn accept(self: Arc<Self>, listener: tokio::net::UnixListener) {
        loop {
            match listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => {
                    let host = self.clone();
                    tasks::spawn(async move { drop(host.greet(stream).await) });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a launcher: {error}");
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
        }
    }
}

fn into_async(listener: UnixListener) -> std::io::Result<tokio::net::UnixListener> {
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}
