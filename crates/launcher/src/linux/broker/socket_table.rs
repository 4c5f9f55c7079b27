//! Reads the kernel's tables of IP sockets, which is how the broker tells the sandbox's servers from the host's.

use std::net::{IpAddr, SocketAddr};

use rustix::io::{Errno, Result};

use super::errno::errno;

const TCP_LISTENING: &str = "0A";

/// A socket that has a port.
#[derive(Debug, PartialEq)]
pub struct BoundSocket {
    pub address: SocketAddr,
    pub inode: u64,
}

/// The TCP sockets that listen.
pub fn tcp_listeners() -> Result<Vec<BoundSocket>> {
    read("tcp", Some(TCP_LISTENING))
}

/// The UDP sockets that can receive.
pub fn udp_sockets() -> Result<Vec<BoundSocket>> {
    read("udp", None)
}

/// The inodes of the sockets on a port, at any address.
pub fn inodes_on(port: u16, sockets: &[BoundSocket]) -> Vec<u64> {
    sockets.iter().filter(|socket| socket.address.port() == port).map(|socket| socket.inode).collect()
}

fn read(protocol: &str, state: Option<&str>) -> Result<Vec<BoundSocket>> {
    let read = |version| std::fs::read_to_string(format!("/proc/net/{protocol}{version}")).map_err(errno);
    // A host may have IPv6 turned off.
    let ipv6 = read("6").or_else(|error| if error == Errno::NOENT { Ok(String::new()) } else { Err(error) });
    let tables = [read("")?, ipv6?];
    Ok(tables.iter().flat_map(|table| table.lines().skip(1)).filter_map(|row| parse(row, state)).collect())
}

fn parse(row: &str, state: Option<&str>) -> Option<BoundSocket> {
    let fields: Vec<&str> = row.split_whitespace().take(10).collect();
    let [_, local, _, found_state, .., inode] = fields[..] else { return None };
    let (ip, port) = local.split_once(':').filter(|_| state.is_none_or(|state| state == found_state))?;
    // The address is printed as 32-bit words, in the processor's byte order.
    let words = (0..ip.len()).step_by(8).map(|at| u32::from_str_radix(ip.get(at..at + 8)?, 16).ok());
    let bytes = words.map(|word| word.map(u32::to_ne_bytes)).collect::<Option<Vec<_>>>()?.concat();
    let ip = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from).or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    let address = SocketAddr::new(ip.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?);
    Some(BoundSocket { address, inode: inode.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use super::*;

    #[test]
    fn a_socket_is_found_with_its_address() {
        let (tcp, udp) = (TcpListener::bind("127.0.0.2:0").unwrap(), UdpSocket::bind("127.0.0.3:0").unwrap());
        let (tcp_inode, udp_inode) = (rustix::fs::fstat(&tcp).unwrap().st_ino, rustix::fs::fstat(&udp).unwrap().st_ino);
        assert!(
            tcp_listeners().unwrap().contains(&BoundSocket { address: tcp.local_addr().unwrap(), inode: tcp_inode })
        );
        assert!(udp_sockets().unwrap().contains(&BoundSocket { address: udp.local_addr().unwrap(), inode: udp_inode }));

        let row =
            " 7: 0000000000000000FFFF00000100007F:0050 00000000000000000000000000000000:0000 01 0:0 0:0 0 0 0 42 1";
        assert_eq!(parse(row, None), Some(BoundSocket { address: "127.0.0.1:80".parse().unwrap(), inode: 42 }));
        assert_eq!(parse(row, Some(TCP_LISTENING)), None);
    }
}
