//! UDP for a command on the host's own network, where no datagram may leave or reach a service of the host's.
//!
//! The destination of `sendmsg` is in memory, which the filter cannot see. So the broker makes every UDP socket, and
//! shuts it down for sending, which cannot be undone. The kernel then refuses to send from it by any call. It can still
//! be bound, receive, and list the interfaces. On top of that, the broker provides two things:
//!
//! - A socket that connects to a name server is replaced by a Unix socket that leads to Cordon's.
//! - A `sendto` to a socket of the same sandbox is delivered by the broker. Gradle's lock protocol needs that.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};

use cordon_protocol::messages::{Endpoint, Report};
use rustix::fs::{self, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

use super::errno::errno;
use super::host::HostLink;
use super::socket_table::{BoundSocket, inodes_on, udp_sockets};

/// Whether this is a UDP socket. The filter lets no other IP datagram socket be made.
pub fn is_udp(socket: &OwnedFd) -> bool {
    sockopt::socket_type(socket) == Ok(SocketType::DGRAM)
        && matches!(sockopt::socket_domain(socket), Ok(AddressFamily::INET | AddressFamily::INET6))
}

/// Makes a new socket unable to send, and unable to receive from any interface but loopback.
pub fn confine(socket: &OwnedFd) -> Result<()> {
    // Only a process with a capability can change this once it is set.
    let device = nix::sys::socket::setsockopt(socket, nix::sys::socket::sockopt::BindToDevice, &"lo".into());
    device.map_err(|error| errno(error.into()))?;
    match net::shutdown(socket, net::Shutdown::Write) {
        // The kernel says this of a socket with no peer, and shuts it down all the same.
        Ok(()) | Err(Errno::NOTCONN) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Runs `bind`, and tells the host that the socket is this sandbox's.
pub fn bind(socket: &OwnedFd, address: SocketAddr, host: &HostLink, bind: impl FnOnce() -> Result<()>) -> Result<()> {
    // Sharing a port would let the command take the datagrams of a host's program.
    sockopt::set_socket_reuseaddr(socket, false).and(sockopt::set_socket_reuseport(socket, false))?;
    // Another thread could set those options again, so a port that the host has is refused outright.
    let mut others = if address.port() == 0 { Vec::new() } else { udp_sockets()? };
    let ip = address.ip().to_canonical();
    others.retain(|other| other.address.ip() == ip || other.address.ip().is_unspecified() || ip.is_unspecified());
    let holders = inodes_on(address.port(), &others);
    if !holders.is_empty() && !host.ask(&Report::AreOwnServers(holders), &[]).map_err(errno)? {
        return Err(Errno::ADDRINUSE);
    }
    bind()?;
    // This lets `deliver` send from the same port.
    sockopt::set_socket_reuseaddr(socket, true)?;
    host.ask(&Report::Server(fs::fstat(socket)?.st_ino), &[]).map(drop).map_err(errno)
}

/// Returns the socket that is to take this one's place, and whose messages Cordon's name server answers.
pub fn connect_to_name_server(socket: &OwnedFd, host: &HostLink) -> Result<OwnedFd> {
    // This type keeps message boundaries, and ignores any address that is given with a message.
    let (near, far) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    fs::fcntl_setfl(&near, fs::fcntl_getfl(socket)? & OFlags::NONBLOCK)?;
    match host.ask(&Report::Connection(Endpoint::Dns), &[far.as_fd()]).map_err(errno)? {
        true => Ok(near),
        false => Err(Errno::CONNREFUSED),
    }
}

/// The loopback address that `address` means. Any other is unreachable, as it is in a network namespace.
pub fn on_loopback(address: SocketAddr) -> Result<SocketAddr> {
    let ip = match address.ip().to_canonical() {
        ip if ip.is_loopback() => ip,
        ip if ip.is_unspecified() && ip.is_ipv4() => Ipv4Addr::LOCALHOST.into(),
        ip if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
        _ => return Err(Errno::NETUNREACH),
    };
    Ok(SocketAddr::new(ip, address.port()))
}

/// Sends a datagram on a command's behalf, if only sockets of its sandbox have the port. Otherwise the datagram is lost
/// without an error, as one to a closed port is. `sockets` are all the UDP sockets there are.
pub fn deliver(
    payload: &[u8],
    from: SocketAddr,
    to: SocketAddr,
    sockets: &[BoundSocket],
    host: &HostLink,
) -> Result<()> {
    let to = on_loopback(to)?;
    let receivers = inodes_on(to.port(), sockets);
    if receivers.is_empty() || !host.ask(&Report::AreOwnServers(receivers), &[]).map_err(errno)? {
        return Ok(());
    }
    let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let sender = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&sender, true)?;
    // With the caller's own address, an answer finds its way back. If that cannot be shared, any port will do.
    let _ = net::bind(&sender, &from);
    // A socket that is connected to another port does not take a datagram that the caller sends to itself.
    net::connect(&sender, &SocketAddr::new(to.ip(), if to.port() == 1 { 2 } else { 1 }))?;
    net::sendto(&sender, payload, SendFlags::DONTWAIT, &to).map(drop)
}
