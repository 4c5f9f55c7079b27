//! Makes a port inside a sandbox reachable on the host's loopback.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use cordon_policy::config::NetworkMode;
use cordon_protocol::Result;
use cordon_protocol::error::Step;
use cordon_protocol::outcome::Backend;
use cordon_proxy::tasks;
use cordon_proxy::{Socket, Stream, relay};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use super::handle::Sandbox;
use crate::container::Container;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// A client is accepted before the server inside is tried, so it cannot be refused, only cut off. Node 20's `fetch`
/// never settles if that happens at once. So a server that is still starting gets two seconds.
const MAX_RETRIES: usize = 40;

impl Sandbox {
    /// Serves `port` at `host_port`, or at any free port, and returns the host's port. That stays open until
    /// [`Self::unexpose`], or until the sandbox closes.
    pub fn expose(&self, port: u16, host_port: Option<u16>) -> Result<u16> {
        self.ensure_open()?;
        let in_container = self.policy().config.container.is_some();
        let is_on_host_network = self.is_on_host_network()?;
        let has_namespace = !in_container && !is_on_host_network;
        if is_on_host_network && host_port == Some(port) {
            // The server listens on the host's own loopback, and a listener here would take its port.
            return Ok(port);
        }
        let _in_runtime = self.host.runtime.enter();
        let network = if has_namespace { self.state.shared_network()? } else { None };
        let port_forwarder =
            Arc::new(network.map(|network| network.port_forwarder(&self.host.executable)).transpose()?);
        let wanted = host_port.unwrap_or(0);
        let (listener, host_port) = listen(wanted).step(format_args!("listen on port {wanted} of the host"))?;
        let state = self.state.clone();
        let connect = move || {
            let (port_forwarder, containers) = (port_forwarder.clone(), state.containers.running());
            async move {
                match &*port_forwarder {
                    Some(port_forwarder) => port_forwarder.connect(port).await,
                    None if in_container => connect_to_any(containers, port).await,
                    None => TcpStream::connect(&LOOPBACK.map(|address| SocketAddr::new(address, port))[..]).await,
                }
            }
        };
        self.exposed.lock().insert(host_port, tasks::spawn(forward(listener, connect)));
        Ok(host_port)
    }

    /// Fails if the sandbox's servers use the host's ports, and something already listens on `port`.
    pub fn ensure_port_is_free(&self, port: u16) -> Result<()> {
        let bound = self.is_on_host_network()?.then(|| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)));
        let taken = bound.and_then(io::Result::err).filter(|error| error.kind() == io::ErrorKind::AddrInUse);
        taken.map_or(Ok(()), Err).step(format_args!("use port {port} of the host"))
    }

    fn is_on_host_network(&self) -> Result<bool> {
        let policy = self.policy();
        Ok(policy.config.container.is_none()
            && (policy.network.mode == NetworkMode::Open || self.enforcement(&policy)?.backend != Backend::Namespaces))
    }

    /// Closes every exposed port, without waiting for that.
    pub fn stop_exposing(&self) {
        self.exposed.lock().drain().for_each(|(_, task)| task.abort());
    }

    /// Resolves once the listener and its connections are closed.
    pub async fn unexpose(&self, host_port: u16) {
        let forwarding = self.exposed.lock().remove(&host_port);
        if let Some(task) = forwarding {
            task.abort();
            let _ = task.await;
        }
    }
}

/// A server may have been started before the sandbox moved on to a new container.
async fn connect_to_any(containers: Vec<Arc<Container>>, port: u16) -> io::Result<TcpStream> {
    for container in containers {
        if let Ok(stream) = container.connect(port).await {
            return Ok(stream);
        }
    }
    Err(io::ErrorKind::ConnectionRefused.into())
}

/// Port 0 is any free one.
fn listen(port: u16) -> io::Result<(TcpListener, u16)> {
    let socket = TcpSocket::new_v4()?;
    // Without this, the closed connections of the last run would keep the port for a minute.
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let port = socket.local_addr()?.port();
    Ok((socket.listen(1024)?, port))
}

async fn forward<F: Future<Output = io::Result<TcpStream>> + Send + 'static>(
    listener: TcpListener,
    connect: impl Fn() -> F + Clone + Send + 'static,
) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY_AFTER).await;
            continue;
        };
        let connect = connect.clone();
        connections.spawn(async move {
            let mut retries = 0..MAX_RETRIES;
            let inside = loop {
                let attempt = connect();
                match attempt.await {
                    Err(_) if retries.next().is_some() => tokio::time::sleep(RETRY_AFTER).await,
                    outcome => break outcome?,
                }
            };
            relay(Socket::new(client), Stream::Tcp(Socket::new(inside))).await
        });
    }
}
