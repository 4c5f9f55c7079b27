//! Socket calls. Unix sockets are judged here, TCP in `inet`, and UDP in `udp`.

use parking_lot::Mutex;
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use cordon_protocol::addresses::DNS_PORT;
use cordon_protocol::messages::Report;
use cordon_protocol::plan::{Network, Plan};
use cordon_rules::paths::PathSet;
use rustix::fs::{self, FileType};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, Protocol, SocketFlags, SocketType, sockopt};

use super::address::{Address, unix_address};
use super::call::{FileRef, PathAt, SocketCall};
use super::caller::Caller;
use super::context::Context;
use super::files::FileWorker;
use super::inet::{Inet, Route, local_address};
use super::reply::{NewDescriptor, OpenEffect, Reply};
use super::resolve::{Inode, own_path};
use super::socket_table::udp_sockets;
use super::udp;
use crate::linux::system_files::is_resolver_socket;
use cordon_platform::linux::strategy::{Strategy, UnixGuard};

/// How many socket files, and how many copies of unused sockets, are kept.
const MAX_KEPT: usize = 256;
/// The bits of `socket`'s second argument that are the type. The rest are flags.
const TYPE_MASK: u32 = 0xf;

/// Serves socket calls, on any thread.
pub struct SocketService {
    guard: UnixGuard,
    /// The host's sockets that the policy allows. `None` allows all that are not hidden.
    allowed: Option<PathSet>,
    /// Whether an abstract name can only be one of the sandbox's own.
    abstract_names_are_own: bool,
    /// The socket files that the command made. They are held open so that their inode numbers are not reused.
    own_files: Mutex<VecDeque<Inode>>,
    /// Where `pidfd_getfd` is refused, the broker makes every socket and keeps a copy, by inode number.
    copies: Option<Mutex<VecDeque<(u64, OwnedFd)>>>,
    inet: Inet,
}

impl SocketService {
    pub fn new(plan: &Plan, strategy: &Strategy) -> Self {
        Self {
            guard: strategy.unix_sockets,
            allowed: plan.unix_sockets.clone(),
            abstract_names_are_own: strategy.has_landlock_scopes
                || strategy.has_namespaces && plan.network != Network::Host,
            own_files: Mutex::default(),
            copies: (!strategy.takes_descriptors).then(Mutex::default),
            inet: Inet::new(plan, strategy),
        }
    }

    /// Serves one call. `files` resolves the path in an address, and creates a socket file.
    pub fn serve(
        &self,
        caller: &Caller,
        call: &SocketCall,
        files: &mut FileWorker<'_>,
        context: &Context,
    ) -> Result<Reply> {
        match *call {
            SocketCall::Make { family, kind, protocol } => self.make(family, kind, protocol),
            SocketCall::MakePair { kind, address } => {
                // A datagram socket could send to any path, so the caller gets a `SOCK_SEQPACKET` pair in its place.
                // That keeps message boundaries too.
                let flags = flags_of(kind)?;
                let ends = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?.into();
                Ok(Reply::Pair { ends, close_on_exec: flags.contains(SocketFlags::CLOEXEC), address })
            }
            // The command has added a Landlock layer, which applies only if the kernel makes the call. Placeholders
            // guard the protected names by then.
            SocketCall::Bind(..) if context.nested_landlock.restricts_files() => Ok(Reply::Continue),
            SocketCall::Bind(number, ref address) => {
                self.bind(caller, &self.socket(caller, number)?, address, files, context)
            }
            SocketCall::Connect(number, ref address) => {
                let socket = self.socket(caller, number)?;
                match self.is_confined_udp(&socket) {
                    true => self.connect_udp(number, &socket, address, context),
                    false => self.connect(caller, &socket, address, files, context),
                }
            }
            SocketCall::SendTo { number, ref address, ref payload } => {
                self.send_to(caller, number, address, payload, context)
            }
            SocketCall::Listen(number, backlog) => {
                let socket = match self.socket(caller, number) {
                    // A socket whose copy has been dropped is listening or connected already.
                    Err(Errno::ISCONN) => return Ok(Reply::Done),
                    other => other?,
                };
                self.inet.listen(&socket, backlog, &context.host)?;
                self.drop_copy(&socket);
                Ok(Reply::Done)
            }
        }
    }

    fn make(&self, family: i32, kind: i32, protocol: i32) -> Result<Reply> {
        let flags = flags_of(kind)?;
        let descriptor = net::socket_with(
            AddressFamily::from_raw(family as u16),
            SocketType::from_raw(kind as u32 & TYPE_MASK),
            flags | SocketFlags::CLOEXEC,
            std::num::NonZeroU32::new(protocol as u32).map(Protocol::from_raw),
        )?;
        if self.is_confined_udp(&descriptor) {
            udp::confine(&descriptor)?;
        }
        if let Some(mut copies) = self.copies.as_ref().map(Mutex::lock) {
            copies.truncate(MAX_KEPT - 1);
            copies.push_front((fs::fstat(&descriptor)?.st_ino, rustix::io::fcntl_dupfd_cloexec(&descriptor, 0)?));
        }
        let close_on_exec = flags.contains(SocketFlags::CLOEXEC);
        Ok(Reply::Descriptor(NewDescriptor { descriptor, close_on_exec, effect: OpenEffect::None }))
    }

    /// The caller's socket with this number.
    fn socket(&self, caller: &Caller, number: i32) -> Result<OwnedFd> {
        let Some(copies) = &self.copies else { return caller.take_descriptor(number) };
        let wanted = socket_inode(caller, number)?;
        let copies = copies.lock();
        let (_, socket) = copies.iter().find(|(inode, _)| *inode == wanted).ok_or(Errno::ISCONN)?;
        rustix::io::fcntl_dupfd_cloexec(socket, 0)
    }

    /// While the broker has a copy, closing the socket would not close the connection or free the port.
    fn drop_copy(&self, socket: &OwnedFd) {
        if let Some(copies) = &self.copies
            && let Ok(status) = fs::fstat(socket)
        {
            copies.lock().retain(|(inode, _)| *inode != status.st_ino);
        }
    }

    fn is_confined_udp(&self, socket: &OwnedFd) -> bool {
        self.inet.is_on_host_network() && udp::is_udp(socket)
    }

    fn bind_udp(&self, socket: &OwnedFd, address: SocketAddr, raw: &[u8], context: &Context) -> Result<()> {
        udp::bind(socket, address, &context.host, || self.inet.bind(socket, address, raw))
            .inspect(|()| self.drop_copy(socket))
    }

    fn connect_udp(&self, number: i32, socket: &OwnedFd, raw: &[u8], context: &Context) -> Result<Reply> {
        match Address::parse(raw, AddressFamily::INET) {
            Address::Ip(address) if address.port() == DNS_PORT => {
                self.drop_copy(socket);
                return Ok(Reply::Replace { number, socket: udp::connect_to_name_server(socket, &context.host)? });
            }
            Address::Ip(address) => _ = udp::on_loopback(address)?,
            _ => {}
        }
        // This sends nothing, and the socket cannot send later either.
        cordon_sys::connect_raw(socket.as_fd(), raw).map(|()| Reply::Done)
    }

    /// The kernel may make any other `sendto`: it ignores the address on TCP, and refuses to send on UDP.
    fn send_to(&self, caller: &Caller, number: i32, raw: &[u8], payload: &[u8], context: &Context) -> Result<Reply> {
        let Address::Ip(to) = Address::parse(raw, AddressFamily::INET) else { return Ok(Reply::Continue) };
        let (inode, sockets) = (socket_inode(caller, number)?, udp_sockets()?);
        let from = match sockets.iter().find(|socket| socket.inode == inode) {
            Some(bound) => bound.address,
            None => {
                let Some(socket) = self.socket(caller, number).ok().filter(udp::is_udp) else {
                    return Ok(Reply::Continue);
                };
                // A socket gets a port when it first sends.
                self.bind_udp(&socket, (Ipv4Addr::UNSPECIFIED, 0).into(), &[], context)?;
                udp::on_loopback(local_address(&socket)?)?
            }
        };
        udp::deliver(payload, from, to, &sockets, &context.host).map(|()| Reply::Sent(payload.len() as i32))
    }

    fn bind(
        &self,
        caller: &Caller,
        socket: &OwnedFd,
        raw: &[u8],
        files: &mut FileWorker<'_>,
        context: &Context,
    ) -> Result<Reply> {
        match Address::parse(raw, sockopt::socket_domain(socket)?) {
            Address::Path(path) => {
                let file = files.bind(caller, socket, path, raw)?;
                let mut own = self.own_files.lock();
                own.retain(|own| fs::fstat(&own.handle).is_ok_and(|status| status.st_nlink > 0));
                own.truncate(MAX_KEPT - 1);
                own.push_front(file);
            }
            Address::Ip(address) if self.is_confined_udp(socket) => self.bind_udp(socket, address, raw, context)?,
            Address::Ip(address) => self.inet.bind(socket, address, raw)?,
            Address::Abstract(_) | Address::Other => {
                self.inet.check_unparsed_address(socket)?;
                cordon_sys::bind_raw(socket.as_fd(), raw)?;
            }
        }
        Ok(Reply::Done)
    }

    fn connect(
        &self,
        caller: &Caller,
        socket: &OwnedFd,
        raw: &[u8],
        files: &mut FileWorker<'_>,
        context: &Context,
    ) -> Result<Reply> {
        // The caller can change the address after it was read, so the kernel gets the call only if any address is safe.
        let may_continue =
            self.guard != UnixGuard::Broker && context.strategy.has_namespaces && self.inet.is_contained();
        let mut socket_file = None;
        match Address::parse(raw, sockopt::socket_domain(socket)?) {
            // When the broker connects, the path has to be resolved as the caller's even if no rule is about it.
            Address::Path(path) if self.guard != UnixGuard::Nothing || !may_continue => {
                let at = PathAt { start: libc::AT_FDCWD, path: path.into() };
                let file = files.find(caller, &FileRef::Path { at, follow: true })?;
                self.check_socket_file(&file, context)?;
                files.check_visible(socket_file.insert(file))?;
            }
            Address::Abstract(name) if self.allowed.is_some() && !self.abstract_names_are_own => {
                return Err(refuse(Path::new(&format!("@{}", name.escape_ascii())), context));
            }
            Address::Ip(address) if !context.nested_landlock.restricts_sockets() => {
                if let Route::Gate(endpoint) = self.inet.route(socket, address, &context.host)? {
                    let connected = self.inet.connect_to_gate(socket, address, endpoint, &context.host);
                    self.drop_copy(socket);
                    return connected;
                }
            }
            // An address of family zero only disconnects.
            Address::Other if !raw.starts_with(&[0, 0]) => self.inet.check_unparsed_address(socket)?,
            _ => {}
        }
        let result = if may_continue {
            Ok(Reply::Continue)
        } else {
            // A socket file is reached through its descriptor, so that it is the very one that was judged.
            let by_descriptor = socket_file.as_ref().map(|file| unix_address(&own_path(&file.handle)));
            cordon_sys::connect_raw(socket.as_fd(), by_descriptor.as_deref().unwrap_or(raw)).map(|()| Reply::Done)
        };
        // An interrupted call may be restarted, and a datagram socket may be connected again.
        if !matches!(result, Err(Errno::INTR)) && sockopt::socket_type(socket) != Ok(SocketType::DGRAM) {
            self.drop_copy(socket);
        }
        result
    }

    fn check_socket_file(&self, file: &Inode, context: &Context) -> Result<()> {
        let is_own = || self.own_files.lock().iter().any(|own| own.id() == file.id());
        // Landlock knows the command's own sockets even when the broker has not seen them made.
        let is_left_to_landlock = self.guard == UnixGuard::Landlock && context.nested_landlock.restricts_files();
        match &file.path {
            _ if file.kind() != FileType::Socket => Err(Errno::CONNREFUSED),
            // The C library then asks a name server, which is Cordon's. A namespace hides these sockets instead.
            Some(path) if self.inet.is_on_host_network() && is_resolver_socket(path) => Err(Errno::NOENT),
            _ if self.allowed.is_none() || is_left_to_landlock || is_own() => Ok(()),
            Some(path) if self.allowed.as_ref().is_some_and(|allowed| allowed.covers(path)) => Ok(()),
            path => Err(refuse(path.as_deref().unwrap_or(Path::new("")), context)),
        }
    }
}

fn socket_inode(caller: &Caller, number: i32) -> Result<u64> {
    let status = fs::stat(format!("/proc/{}/fd/{number}", caller.thread)).map_err(|_| Errno::BADF)?;
    if FileType::from_raw_mode(status.st_mode) == FileType::Socket { Ok(status.st_ino) } else { Err(Errno::NOTSOCK) }
}

fn flags_of(kind: i32) -> Result<SocketFlags> {
    SocketFlags::from_bits(kind as u32 & !TYPE_MASK).ok_or(Errno::INVAL)
}

fn refuse(socket: &Path, context: &Context) -> Errno {
    context.host.tell(&Report::UnixSocket(socket.into()));
    Errno::ACCESS
}
