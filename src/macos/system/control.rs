//! The socket on which launchers find their host, and how each end knows that the other is no sandboxed command.
//!
//! Every profile also denies these sockets' paths.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use nix::sys::socket::{getsockopt, sockopt::LocalPeerPid};
use rustix::io::Errno;

use super::tree::identify;
use crate::error::Step;
use crate::macos::profile::CONTROL_SOCKETS;
use crate::{Error, Result, random, sys};

/// The address names this process.
pub fn listen() -> Result<(UnixListener, String)> {
    sweep();
    let address = format!("{}-{}", identify(own_pid()).step("identify this process")?, random::hex::<6>()?);
    let listener = UnixListener::bind(path_of(&address)).step("listen for launchers")?;
    fs::set_permissions(path_of(&address), Permissions::from_mode(0o600)).step("close the socket to other users")?;
    Ok((listener, address))
}

pub fn unlisten(address: &str) {
    let _ = fs::remove_file(path_of(address));
}

pub fn connect(address: &str) -> Result<UnixStream> {
    let gone = "reach the program that wrapped this command, which must still be running, outside any sandbox";
    let stream = connect_patiently(address).step(gone)?;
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

/// macOS refuses a connection while the listener's queue is full, where Linux would wait.
fn connect_patiently(address: &str) -> std::io::Result<UnixStream> {
    for _ in 0..200 {
        match UnixStream::connect(path_of(address)) {
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionRefused && !is_stale(address) => {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
    Err(Errno::CONNREFUSED.into())
}

fn check_peer(stream: &UnixStream, role: &str) -> Result<i32> {
    let step = format!("identify the {role}");
    let (user, _) = nix::unistd::getpeereid(stream).step(&step)?;
    let pid = getsockopt(stream, LocalPeerPid).step(&step)?;
    match user == nix::unistd::geteuid() && sys::is_sandboxed(pid) == sys::is_sandboxed(own_pid()) {
        true => Ok(pid),
        false => Err(Error::Refused(format!("the {role} belongs to another user, or to a sandbox"))),
    }
}

/// Removes the sockets of hosts that crashed.
fn sweep() {
    let Some((folder, start)) = CONTROL_SOCKETS.rsplit_once('/') else { return };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        name.to_str().and_then(|name| name.strip_prefix(start)).filter(|address| is_stale(address)).map(unlisten);
    }
}

fn is_stale(address: &str) -> bool {
    let pid = address.split('-').next().and_then(|pid| pid.parse().ok()).filter(|pid| *pid > 0);
    pid.is_some_and(|pid| sys::kill(pid, 0).is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH)))
}

fn own_pid() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

fn path_of(address: &str) -> String {
    format!("{CONTROL_SOCKETS}{address}")
}
