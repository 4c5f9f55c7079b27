//! One running container, as the host holds it: a link to its shim.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use cordon_platform::loopback;
use cordon_protocol::Result;
use cordon_protocol::container::{Connection, Layout, Request, Spec, Started};
use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use cordon_protocol::messages::Endpoint;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;

use crate::helper;
use crate::remove_tree::remove_tree;

/// How long a container may take to start an init.
const RUN_TIMEOUT: Duration = Duration::from_secs(30);

/// A command, as its container sees it.
pub trait Tenant: Send + Sync {
    /// Hands a connection that it has made to its gate.
    fn adopt(&self, client: TcpStream, endpoint: Endpoint);
    /// Tells it why the container has been stopped under it.
    fn evict(&self, cause: &str);
}

type Tenants = Arc<Mutex<HashMap<u64, Weak<dyn Tenant>>>>;

/// The container stops when this is dropped.
pub struct Container {
    pub layout: Layout,
    pub started: Started,
    /// Its sender is dropped once the container and its placeholders are gone.
    pub gone: watch::Receiver<()>,
    shim: Mutex<Link>,
    tenants: Tenants,
}

impl Container {
    /// Returns once commands can run. It makes the spec's scaffold, which is removed after the container.
    pub fn start(executable: &Path, spec: Spec) -> Result<Self> {
        let step = "start the container's shim";
        let socket = std::fs::create_dir(&spec.scaffold).and_then(|()| helper::start(executable, "--container"));
        let socket = socket.step(step)?;
        let (shim, answers) = (Link::new(socket.try_clone().step(step)?), Link::new(socket));
        let answer = shim.send(&spec, &[]).and_then(|()| answers.receive::<Result<Started>>()).step(step);
        let started = answer.and_then(|(started, _)| started).inspect_err(|_| remove_tree(&spec.scaffold))?;

        let (tenants, (alive, gone)) = (Tenants::default(), watch::channel(()));
        let container = Self { layout: spec.layout, started, gone, shim: shim.into(), tenants: tenants.clone() };
        std::thread::Builder::new().spawn(move || hear_shim(&answers, &tenants, spec.scaffold, alive)).step(step)?;
        Ok(container)
    }

    /// A socket that leads to a new init. `None` if the container has stopped, or takes no more commands.
    pub fn run(&self, number: u64, tenant: Weak<dyn Tenant>, host_ports: BTreeSet<u16>) -> io::Result<Option<OwnedFd>> {
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(RUN_TIMEOUT))?;
        let is_sent = self.shim.lock().send(&Request::Run { command: number, host_ports }, &[theirs.as_fd()]).is_ok();
        drop(theirs);
        if !is_sent || ours.read_exact(&mut [0]).is_err() {
            return Ok(None);
        }
        let mut tenants = self.tenants.lock();
        tenants.retain(|_, tenant| tenant.strong_count() > 0);
        tenants.insert(number, tenant);
        ours.set_read_timeout(None).map(|()| Some(ours.into()))
    }

    /// Connects to a port of the container's loopback.
    pub async fn connect(&self, port: u16) -> io::Result<tokio::net::TcpStream> {
        let (ours, theirs) = loopback::pair()?;
        self.shim.lock().send(&Request::Connect(port), &[theirs.as_fd()])?;
        drop(theirs);
        let mut ours = ours.set_nonblocking(true).and_then(|()| tokio::net::TcpStream::from_std(ours))?;
        ours.read_u8().await.map(|_| ours)
    }

    /// Lets go of a container. If nothing else uses it, this resolves once it is gone.
    pub async fn release(self: Arc<Self>) {
        if let Some(mut gone) = Arc::into_inner(self).map(|container| container.gone.clone()) {
            let _ = gone.changed().await;
        }
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&*self.shim.lock(), rustix::net::Shutdown::Write);
    }
}

/// Returns once the shim has exited, which it does last.
fn hear_shim(shim: &Link, tenants: &Tenants, scaffold: PathBuf, _alive: watch::Sender<()>) {
    loop {
        match shim.receive::<Result<Connection>>() {
            Ok((Ok(Connection { command, endpoint }), mut attached)) => {
                let tenant = tenants.lock().get(&command).and_then(Weak::upgrade);
                tenant.zip(attached.pop()).into_iter().for_each(|(it, client)| it.adopt(client.into(), endpoint));
            }
            Ok((Err(cause), _)) => {
                let all: Vec<_> = tenants.lock().values().filter_map(Weak::upgrade).collect();
                all.iter().for_each(|tenant| tenant.evict(&cause.to_string()));
            }
            // With no descriptor to spare, only that connection is lost.
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {}
            Err(_) => return remove_tree(&scaffold),
        }
    }
}
