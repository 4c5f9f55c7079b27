//! Process 1 of a container. It forks an init for each command, and carries connections between the container's
//! loopback and the shim. It exits when its input ends, and the kernel then kills all else.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use cordon_platform::linux::processes::{ANY_KIND, Tree};
use cordon_protocol::Result;
use cordon_protocol::container::{Connection, Request, Started};
use cordon_protocol::environment::ProxyAddress;
use cordon_protocol::error::Step;
use cordon_protocol::messages::Endpoint;
use cordon_sys as sys;
use cordon_sys::procfs::Stat;
use nix::sys::signal::{SigSet, Signal};
use rustix::process::{self, Pid, Resource, WaitOptions};
use rustix::stdio::{stdin, stdout};

use super::init::{self, find_bash};
use super::kernel::is_real_linux;
use super::messages::Purpose;
use super::multiplexer::Multiplexer;
use super::own_files;
use crate::events::{SignalReader, is_due};
use crate::linux::command::set_limit;
use crate::linux::namespaces;
use crate::process::fork;
use crate::streams::Streams;

/// The byte that grants a request.
const GRANTED: &[u8] = &[1];
/// A connection on loopback waits only while the server's queue is full, and every channel waits with it.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(100);
const CHECK_EVERY: Duration = Duration::from_millis(250);

struct Guest {
    shim: Multiplexer,
    children: SignalReader,
    /// When to look for stopped inits, under a kernel that does not always tell of one.
    next_check: Option<Instant>,
    /// By the host's number for them, which grows.
    commands: BTreeMap<u64, Command>,
    /// The loopback ports that lead to the host's. All commands here have the same rules, so the oldest one's gate serves.
    host_ports: BTreeMap<u16, TcpListener>,
}

struct Command {
    init: Pid,
    proxies: [(TcpListener, Endpoint); 2],
    /// A copy of init's socket, so that the client hears of the end only once the whole tree is dead.
    _socket: UnixStream,
}

/// The guest's main function.
pub fn run() -> Result<()> {
    // Commands run as the same user, and must not trace this process or an init.
    namespaces::set_private(true)?;
    let mut guest = Guest::new().step("set the guest up")?;
    let has_bash = find_bash(&std::env::var_os("PATH").unwrap_or_default()).is_some();
    guest.shim.open(Purpose::Started(Started { has_bash, is_real_linux: is_real_linux() }), None);
    while let Ok(requests) = guest.turn() {
        for (number, purpose) in requests {
            let socket = match purpose {
                Purpose::Request(Request::Connect(port)) => connect(port),
                Purpose::Request(Request::Run { command, host_ports }) => {
                    guest.listen_on(&host_ports);
                    match guest.fork_init(command) {
                        Ok(Forked::Guest(socket)) => Some(socket),
                        Ok(Forked::Init(socket, proxy)) => {
                            drop(guest);
                            init::run(socket, &proxy, mark_of(command))
                        }
                        Err(_) => None,
                    }
                }
                _ => None,
            };
            guest.shim.accept(number, socket, GRANTED);
        }
    }
    Ok(())
}

/// Each process's end of the socket between them.
enum Forked {
    Guest(OwnedFd),
    Init(UnixStream, ProxyAddress),
}

impl Guest {
    fn new() -> io::Result<Self> {
        SigSet::all().thread_block()?;
        // If this fails, there can be fewer connections.
        let _ = set_limit(Resource::Nofile, 1 << 20);
        let shim = Multiplexer::new(stdin().try_clone_to_owned()?, stdout().try_clone_to_owned()?, true)?;
        Streams::default().release(false);
        let children = SignalReader::new(&Signal::SIGCHLD.into())?;
        let next_check = (!is_real_linux()).then(Instant::now);
        Ok(Self { shim, children, next_check, commands: BTreeMap::new(), host_ports: BTreeMap::new() })
    }

    /// Carries bytes, accepts connections and reaps. Returns the channels that the shim has opened.
    fn turn(&mut self) -> io::Result<Vec<(u64, Purpose)>> {
        let mut listeners = Vec::new();
        for (&command, Command { proxies, .. }) in &self.commands {
            listeners.extend(proxies.iter().map(|(listener, endpoint)| (listener, command, *endpoint)));
        }
        if let Some(&oldest) = self.commands.keys().next() {
            let to_host = |port: u16| Endpoint::Direct(Some((Ipv4Addr::LOCALHOST, port).into()));
            listeners.extend(self.host_ports.iter().map(|(port, listener)| (listener, oldest, to_host(*port))));
        }
        if self.shim.is_busy() {
            // Further connections wait in the kernel.
            listeners.clear();
        }
        let sources: Vec<_> = listeners.iter().map(|it| it.0.as_fd()).chain([self.children.as_fd()]).collect();
        let turn =
            self.shim.turn(&sources, self.next_check.filter(|_| !self.commands.is_empty()).map(|_| CHECK_EVERY))?;
        for ((listener, command, endpoint), _) in listeners.into_iter().zip(&turn.ready).filter(|(_, ready)| **ready) {
            if let Ok((client, _)) = listener.accept() {
                self.shim.open(Purpose::Connection(Connection { command, endpoint }), Some(client.into()));
            }
        }
        if turn.ready.last() == Some(&true) {
            self.children.take();
            self.reap();
        }
        if is_due(self.next_check) {
            self.next_check = Some(Instant::now() + CHECK_EVERY);
            self.kill_stopped_inits();
        }
        Ok(turn.opened)
    }

    /// A port that cannot be had stays closed.
    fn listen_on(&mut self, host_ports: &BTreeSet<u16>) {
        self.host_ports.retain(|port, _| host_ports.contains(port));
        let missing: Vec<u16> = host_ports.iter().copied().filter(|port| !self.host_ports.contains_key(port)).collect();
        self.host_ports.extend(missing.into_iter().filter_map(|port| Some((port, listen(port).ok()?))));
    }

    fn fork_init(&mut self, command: u64) -> io::Result<Forked> {
        let (http, socks, (ours, inits)) = (listen(0)?, listen(0)?, UnixStream::pair()?);
        let (http_port, socks_port) = (http.local_addr()?.port(), socks.local_addr()?.port());
        let Some(init) = fork()? else {
            let connector = Some(own_files::SCRIPT.to_owned());
            return Ok(Forked::Init(inits, ProxyAddress { http_port, socks_port, password: None, connector }));
        };
        let proxies = [(http, Endpoint::Http), (socks, Endpoint::Socks)];
        self.commands.insert(command, Command { init, proxies, _socket: inits });
        Ok(Forked::Guest(ours.into()))
    }

    /// A command can kill or stop its init, and so be rid of its limits. Its tree then ends here.
    fn reap(&mut self) {
        while let Ok(Some((child, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | ANY_KIND) {
            let Some((&number, _)) = self.commands.iter().find(|(_, command)| command.init == child) else { continue };
            if status.stopped() {
                let _ = sys::kill(child.as_raw_pid(), libc::SIGKILL);
                continue;
            } else if status.exit_status() != Some(0) {
                Tree::marked(mark_of(number)).kill_all();
            }
            self.commands.remove(&number);
        }
    }

    fn kill_stopped_inits(&self) {
        let inits = self.commands.values().map(|command| command.init.as_raw_pid());
        let stopped = inits.filter(|init| Stat::of(init.cast_unsigned()).is_ok_and(|stat| stat.is_stopped));
        stopped.for_each(|init| _ = sys::kill(init, libc::SIGKILL));
    }
}

/// So large that no program takes it for a real limit.
fn mark_of(command: u64) -> u64 {
    (1 << 62) + command
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    rustix::net::listen(&listener, libc::SOMAXCONN)?;
    listener.set_nonblocking(true).map(|()| listener)
}

fn connect(port: u16) -> Option<OwnedFd> {
    let mut addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].into_iter();
    addresses
        .find_map(|address| TcpStream::connect_timeout(&(address, port).into(), CONNECT_TIMEOUT).ok())
        .map(Into::into)
}
