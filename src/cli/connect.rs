//! `cordon --connect HOST PORT`: ssh's `ProxyCommand`, for back ends where a plain connection cannot reach the gate.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::error::Step;
use crate::policy::host::{Destination, Host};
use crate::policy::parent_proxy::ParentProxy;
use crate::{Error, Result, proxy};

pub fn through_proxy(host: &str, port: &str) -> Result<()> {
    let target = Host::parse(host).zip(port.parse().ok()).map(|(host, port)| Destination { host, port });
    let target =
        target.ok_or_else(|| Error::Policy(format!("--connect: {host:?} {port:?} is not a host and a port")))?;
    let gate = std::env::var("HTTPS_PROXY").ok().and_then(|url| ParentProxy::parse(&url));
    let gate = gate.ok_or_else(|| Error::Policy("--connect: HTTPS_PROXY does not name the sandbox's proxy".into()))?;
    carry(&gate, &target).step(format_args!("connect to {target}"))
}

fn carry(gate: &ParentProxy, target: &Destination) -> io::Result<()> {
    let mut stream = TcpStream::connect(("127.0.0.1", gate.address.port))?;
    stream.write_all(proxy::connect_request(target, gate).as_bytes())?;
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    if !head.starts_with(b"HTTP/1.1 200") && !head.starts_with(b"HTTP/1.0 200") {
        return Err(io::Error::other(String::from_utf8_lossy(&head).lines().next().unwrap_or_default().to_owned()));
    }
    let upstream = stream.try_clone()?;
    std::thread::Builder::new()
        .spawn(move || copy(io::stdin(), &upstream).and_then(|()| upstream.shutdown(Shutdown::Write)))?;
    copy(&stream, io::stdout())
}

/// `io::copy` would leave standard output buffered.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length]).and_then(|()| to.flush())?,
        }
    }
}
