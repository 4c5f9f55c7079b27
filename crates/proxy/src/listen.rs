//! Takes a command's connections, and hands each to the protocol that it speaks.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use cordon_protocol::messages::Endpoint;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::gate::Gate;
use crate::relay::relay;
use crate::stream::{REQUEST_TIMEOUT, Socket, Stream};
use crate::tunnel::Tunnel;
use crate::{dns, http, socks};

/// Listens on a free port, and returns its number too. Must be called inside the runtime.
pub fn listen_on_loopback() -> std::io::Result<(TcpListener, u16)> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind((std::net::Ipv4Addr::LOCALHOST, 0).into())?;
    let port = socket.local_addr()?.port();
    Ok((socket.listen(1024)?, port))
}

/// Serves the connections that come to one of a command's listeners, until the task is aborted.
pub async fn accept(gate: Arc<Gate>, listener: TcpListener, endpoint: Endpoint) {
    loop {
        // Past its share, a command's connections wait in the kernel, where they cost the host nothing.
        let Some(own) = gate.budget.reserve().await else { return };
        match listener.accept().await {
            Ok((client, _)) => {
                let Some(shared) = gate.shared.budget.reserve().await else { return };
                gate.spawn_holding((own, shared), serve(gate.clone(), client, endpoint));
            }
            Err(error) => {
                tracing::debug!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

/// Takes a connection that the broker accepted. False if the command should see it refused.
pub fn adopt(gate: &Arc<Gate>, client: TcpStream, endpoint: Endpoint) -> bool {
    if let Endpoint::Direct(Some(address)) = endpoint
        && gate.refuses_outright(&gate.stand_ins.destination(address))
    {
        return false;
    }
    let reserved = gate.budget.try_reserve().zip(gate.shared.budget.try_reserve());
    reserved.map(|permits| gate.spawn_holding(permits, serve(gate.clone(), client, endpoint))).is_some()
}

async fn serve(gate: Arc<Gate>, client: TcpStream, endpoint: Endpoint) {
    let client = Socket::new(client);
    let policy = gate.command.policy();
    let config = &policy.config.network;
    let served = match (endpoint, config.http_proxy_port, config.socks_proxy_port) {
        (Endpoint::Dns, ..) => dns::serve_connection(client, &gate.stand_ins).await,
        (Endpoint::Direct(address), ..) => serve_direct(&gate, client, address).await,
        (Endpoint::Http, Some(port), _) | (Endpoint::Socks, _, Some(port)) if !policy.network.inspects => {
            hand_over(&gate, client, port.get()).await
        }
        _ => {
            let password = (endpoint == Endpoint::Authenticated).then(|| gate.password.clone());
            match &timeout(REQUEST_TIMEOUT, client.peek_start()).await.unwrap_or_default()[..] {
                [] => Ok(()),
                [socks::VERSION, ..] => socks::serve(&gate, client, password).await,
                start => http::serve(gate.clone(), client, password, start == b"CONNECT ").await,
            }
        }
    };
    if let Err(error) = served {
        tracing::debug!("a connection ended early: {error}");
    }
}

async fn serve_direct(gate: &Arc<Gate>, client: Socket, address: Option<SocketAddr>) -> std::io::Result<()> {
    let destination = gate.stand_ins.destination(address.map_or_else(|| client.local_addr(), Ok)?);
    match Tunnel::open(gate, destination, &client).await {
        Ok(tunnel) => tunnel.carry(client, Vec::new()).await,
        Err(_) => client.reset(),
    }
}

/// The caller's own proxy does the filtering. Under a policy that inspects, it is the next hop instead.
async fn hand_over(gate: &Gate, client: Socket, port: u16) -> std::io::Result<()> {
    if gate.command.is_offline() {
        return client.reset();
    }
    relay(client, Stream::Tcp(Socket::new(TcpStream::connect(("localhost", port)).await?))).await
}
