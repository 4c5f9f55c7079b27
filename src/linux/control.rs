//! The socket on which launchers find their host, and how each end knows that the other is no sandboxed command.

use std::fs;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use super::processes::Stat;
use crate::error::Step;
use crate::{Error, Result, random};

/// An abstract socket: no file to leave behind, and no limit on a folder's length. The address names this process.
pub fn listen() -> Result<(UnixListener, String)> {
    let address = format!("{}-{}", identify(std::process::id()).step("read /proc/self")?, random::hex::<6>()?);
    let listener = abstract_name(&address).and_then(|name| UnixListener::bind_addr(&name));
    Ok((listener.step("listen for launchers")?, address))
}

pub fn unlisten(_address: &str) {}

pub fn connect(address: &str) -> Result<UnixStream> {
    let gone = "reach the program that wrapped this command, which must still be running, outside any sandbox";
    let stream = abstract_name(address).and_then(|name| UnixStream::connect_addr(&name)).step(gone)?;
    // Once the host is dead, anybody can take its socket's name.
    let host = check_peer(&stream, "host")?;
    match identify(host).is_ok_and(|identity| address.rsplit_once('-').is_some_and(|(named, _)| named == identity)) {
        true => Ok(stream),
        false => Err(Error::Refused("the process that answered did not issue this ticket".into())),
    }
}

pub fn check_launcher(stream: &UnixStream) -> Result<()> {
    check_peer(stream, "launcher").map(drop)
}

/// A command shares the host's user, but it is in another user namespace or under one more seccomp filter.
fn check_peer(stream: &UnixStream, role: &str) -> Result<u32> {
    let step = format!("identify the {role}");
    let peer = nix::sys::socket::getsockopt(stream, nix::sys::socket::sockopt::PeerCredentials).step(&step)?;
    let is_equal = peer.uid() == rustix::process::geteuid().as_raw()
        && standing(&peer.pid().to_string()).step(&step)? == standing("self").step(&step)?;
    match is_equal {
        true => Ok(peer.pid().unsigned_abs()),
        false => Err(Error::Refused(format!("the {role} has another user, user namespace or set of seccomp filters"))),
    }
}

/// The id map stands for the user namespace where the link to it may not be read, as with a setuid or setcap Node.
fn standing(process: &str) -> io::Result<(Vec<u8>, Vec<Vec<u8>>)> {
    let map = fs::read(format!("/proc/{process}/uid_map")).unwrap_or_default();
    let status = fs::read(format!("/proc/{process}/status"))?;
    let filters = status.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"Seccomp"));
    Ok((map, filters.map(<[u8]>::to_vec).collect()))
}

fn identify(pid: u32) -> io::Result<String> {
    Ok(format!("{pid}-{}", Stat::of(pid)?.started))
}

fn abstract_name(address: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("cordon-{address}"))
}
