//! Two TCP sockets that are connected to each other, for bytes that reach the gate by another way than the network.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

/// Unlike a pair of Unix sockets, these can tell a reset from an orderly end.
pub fn pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let one = TcpStream::connect(listener.local_addr()?)?;
    loop {
        // Another process may have connected first.
        let (other, peer) = listener.accept()?;
        if peer == one.local_addr()? {
            return Ok((one, other));
        }
    }
}
