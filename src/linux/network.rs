//! Sets up a network namespace: loopback, and the listeners that are the only way out of it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use nix::sched::CloneFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::namespaces;
use super::processes::read_small;
use crate::error::Step;
use crate::plan::Network;
use crate::plan::environment::ProxyAddress;
use crate::proxy::dns::{self, NAME_SERVER, STAND_IN_MASK, StandIns};
use crate::wire::{AsyncLink, Door, Link, Report, borrowed};
use crate::{Error, Result, sys};

/// srt's, which programs may have written down.
pub const HTTP_PORT: u16 = 3128;
pub const SOCKS_PORT: u16 = 1080;
const COMMON_PORTS: [u16; 3] = [22, 80, 443];
const MAX_DIRECT_LISTENERS: usize = 64;

pub fn bring_up() -> Result<()> {
    let socket =
        socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None).step("make a socket")?;
    sys::configure_loopback(socket.as_fd(), NAME_SERVER, STAND_IN_MASK).step("bring up loopback")
}

/// Whether an earlier command has left nothing in this namespace: no socket that it passed out, and no port in use.
pub fn is_vacant() -> bool {
    // One of our own, so that a system that counts nothing does not pass.
    let own = socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    let is_empty = |counts: String| counts.starts_with("sockets: used 1\nTCP: inuse 0 ") && counts.contains(" tw 0 ");
    // Twice, since the kernel adds its count up processor by processor while others may change it.
    own.is_ok() && (0..2).all(|_| read_small("/proc/self/net/sockstat").is_ok_and(is_empty))
}

/// On every address, since a C library that finds no `resolv.conf` asks loopback.
fn name_server() -> io::Result<UdpSocket> {
    UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 53))
}

/// Binds the command's proxy ports. The host gets the listeners, and accepts with no relay between.
pub fn open_doors(
    for_host: &mut Vec<(Report, OwnedFd)>,
    network: &Network,
    is_shared: bool,
    has_broker: bool,
    password: Option<String>,
) -> Result<ProxyAddress> {
    let Network::Gated { host_ports, named_ports } = network else { return Ok(ProxyAddress::default()) };
    if !is_shared {
        for_host.push((Report::Listener(Door::Dns), name_server().step("open the name server")?.into()));
    }
    let mut open = |address: Ipv4Addr, port: u16, door: Door| {
        let listener = TcpListener::bind((address, port))?;
        rustix::net::listen(&listener, libc::SOMAXCONN)?;
        let port = listener.local_addr()?.port();
        for_host.push((Report::Listener(door), listener.into()));
        io::Result::Ok(port)
    };
    let unless_taken = |port: u16| if is_shared || host_ports.contains(&port) { 0 } else { port };
    let door = |open| if password.is_some() { Door::Guarded } else { open };
    let http_port =
        open(Ipv4Addr::LOCALHOST, unless_taken(HTTP_PORT), door(Door::Http)).step("open the HTTP proxy port")?;
    let socks_port =
        open(Ipv4Addr::LOCALHOST, unless_taken(SOCKS_PORT), door(Door::Socks)).step("open the SOCKS proxy port")?;
    if !is_shared && !has_broker {
        let mut ports = named_ports.clone();
        ports.extend(COMMON_PORTS);
        for port in ports.into_iter().filter(|port| ![http_port, socks_port].contains(port)).take(MAX_DIRECT_LISTENERS)
        {
            open(Ipv4Addr::UNSPECIFIED, port, Door::Direct(None)).step(format_args!("listen on port {port}"))?;
        }
    }
    Ok(ProxyAddress { http_port, socks_port, password, connector: None })
}

/// The namespaces that a sandbox's commands share. Descriptors keep them alive, so an idle sandbox has no process.
pub struct SharedNetwork {
    user: OwnedFd,
    network: OwnedFd,
    name_server: JoinHandle<()>,
}

/// Connects to ports inside a sandbox, through a helper that has joined its namespace.
pub struct Doorman(tokio::sync::Mutex<AsyncLink>);

impl SharedNetwork {
    pub fn create(executable: &Path, stand_ins: &Arc<StandIns>, runtime: &Handle) -> Result<Self> {
        let ((), descriptors) = crate::helper::ask(executable, "--network")?;
        let [user, network, names] =
            descriptors.try_into().map_err(|_| Error::Unsupported("the helper sent no namespaces".into()))?;
        let _in_runtime = runtime.enter();
        let names = UdpSocket::from(names);
        let names =
            names.set_nonblocking(true).and_then(|()| tokio::net::UdpSocket::from_std(names)).step("serve names")?;
        Ok(Self { user, network, name_server: runtime.spawn(dns::serve(names, stand_ins.clone())) })
    }

    pub fn namespaces(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.user.as_fd(), self.network.as_fd()]
    }

    /// Must be called inside the runtime.
    pub fn doorman(&self, executable: &Path) -> Result<Doorman> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            Link::new(ours.try_clone()?).send(&(), &self.namespaces())?;
            let mut child = Command::new(executable)
                .arg("--doorman")
                .env_clear()
                .stdin(OwnedFd::from(theirs))
                .stdout(Stdio::null())
                .spawn()?;
            std::thread::Builder::new().spawn(move || child.wait())?;
            AsyncLink::new(ours)
        };
        start().map(|link| Doorman(link.into())).step("start the helper that exposes a port")
    }
}

impl Drop for SharedNetwork {
    fn drop(&mut self) {
        self.name_server.abort();
    }
}

impl Doorman {
    pub async fn connect(&self, port: u16) -> io::Result<tokio::net::TcpStream> {
        let mut link = self.0.lock().await;
        link.send(&port, &[]).await?;
        let ((), mut connected) = link.receive().await?;
        let stream = TcpStream::from(connected.pop().ok_or(io::ErrorKind::ConnectionRefused)?);
        stream.set_nonblocking(true).and_then(|()| tokio::net::TcpStream::from_std(stream))
    }
}

/// The executable's side of the two helpers above. `None` if `flag` names neither.
pub fn run_helper(flag: &str, link: &Link) -> Option<Result<()>> {
    match flag {
        "--network" => Some(make_namespaces(link)),
        "--doorman" => Some(serve_connections(link)),
        _ => None,
    }
}

fn make_namespaces(link: &Link) -> Result<()> {
    namespaces::enter_user_namespace(CloneFlags::CLONE_NEWNET)?;
    bring_up()?;
    let mut made = namespaces::open_user_and_network()?;
    made.push(name_server().step("open the name server")?.into());
    link.send(&Ok::<(), String>(()), &borrowed(&made)).step("hand over the namespaces")
}

fn serve_connections(link: &Link) -> Result<()> {
    let ((), given) = link.receive().step("get the namespaces")?;
    let [user, network] = &given[..] else { return Err(Error::Closed) };
    namespaces::join(user, network)?;
    while let Ok((port, _)) = link.receive::<u16>() {
        let addresses = [SocketAddr::from((Ipv4Addr::LOCALHOST, port)), (std::net::Ipv6Addr::LOCALHOST, port).into()];
        let stream = addresses
            .iter()
            .find_map(|address| TcpStream::connect_timeout(address, std::time::Duration::from_secs(2)).ok());
        link.send(&(), stream.as_ref().map(AsFd::as_fd).as_slice()).step("hand over a connection")?;
    }
    Ok(())
}
