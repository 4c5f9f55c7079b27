//! The launcher's set-up, as one straight list of steps. Any failure stops the command before it exists.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use cordon_platform::macos::system::tree::Tree;
use cordon_platform::macos::system::true_spelling;
use cordon_protocol::Result;
use cordon_protocol::environment::ProxyAddress;
use cordon_protocol::error::Step;
use cordon_protocol::features::{Features, ProfileSyntax};
use cordon_protocol::link::Link;
use cordon_protocol::messages::{Endpoint, Launch, Report};
use cordon_protocol::plan::{MacOptions, Network, Plan};
use rustix::stdio::{stderr, stdin, stdout};

use super::init::{self, Setup};
use super::inside::Program;
use super::paths::exists;
use crate::backend::{Backend, Init, Job, System, receive_plan};
use crate::init_messages::ToInit;
use crate::macos::profile::LaunchDetails;
use crate::macos::{environment, profile};
use crate::process::fork;
use crate::signals::Signals;
use crate::streams::Streams;

/// Gives descriptors to the host, and keeps them open: macOS may close one in transit that its sender has let go of.
struct Lender<'a> {
    host: &'a Link,
    lent: Vec<OwnedFd>,
}

/// What the launcher holds on macOS while the tree lives.
pub struct Seatbelt {
    tree: Tree,
    _lent: Vec<OwnedFd>,
}

impl System for Seatbelt {
    fn probe() -> Result<(Features, Vec<OwnedFd>)> {
        super::probe::probe()
    }
}

impl Backend for Seatbelt {
    fn start(host: &mut Link, job: Job) -> Result<(Self, Init)> {
        start(host, job)
    }

    fn end_tree(&mut self) {
        self.tree.end();
    }
}

fn start(host: &mut Link, job: Job) -> Result<(Seatbelt, Init)> {
    let Job { launch: Launch { password, features, keeps_orphans, .. }, argv, inherited, shares_group, .. } = job;
    let plan = receive_plan(host)?.0;
    let signals = Signals::block(shares_group)?;
    let tree = Tree::of_launcher(job.launcher.as_raw_pid()).step("identify the launcher")?;
    let mut lender = Lender { host, lent: Vec::new() };
    let executable = std::env::current_exe().and_then(std::fs::canonicalize).step("find Cordon's own executable")?;
    let executable = true_spelling(executable);
    let is_gated = plan.network != Network::Host;
    let proxy = is_gated
        .then(|| open_endpoints(&mut lender, &plan.macos, password, &executable))
        .transpose()
        .step("listen on loopback")?;
    let profile = profile_for(&plan, &tree, &executable, proxy.as_ref(), features.syntax)?;
    let program = Program {
        argv,
        variables: environment::build(&plan, std::env::vars_os(), proxy.as_ref()),
        max_descriptors: plan.limits.max_file_descriptors.map(Into::into),
    };

    let (to_init, to_launcher) = Link::pair().step("make a socket pair")?;
    // Only init keeps the writing end, so the other one can be read once init has ended.
    let (exit, alive) = io::pipe().step("make a pipe")?;
    let streams = Streams { extra: inherited };
    let Some(init) = fork().step("start init")? else {
        drop((to_init, exit, lender));
        // Init talks only to the launcher. Its copy of the host's link would keep the host from noticing a kill.
        *host = to_launcher;
        let signal_mask = signals.original_mask;
        let setup = Setup { plan, profile, executable, program, signal_mask, shares_group, keeps_orphans };
        init::run(&setup, &tree.mark, streams, host)
    };
    drop((to_launcher, alive));
    streams.release(false);
    // If this fails, init exits when its link closes, and has not started the command.
    lender.lend(&Report::Init(init.as_raw_pid().cast_unsigned()), exit.into()).step("tell the host of init")?;
    let _ = to_init.send(&ToInit::Start, &[]);
    Ok((Seatbelt { tree, _lent: lender.lent }, Init { pid: init, link: to_init, signals, limits: plan.limits }))
}

/// Every process on the machine can reach these ports, so the gate asks for a password. The user's own proxy does not.
fn open_endpoints(
    lender: &mut Lender<'_>,
    options: &MacOptions,
    password: String,
    executable: &Path,
) -> io::Result<ProxyAddress> {
    let endpoint = |is_own, handed_over| if is_own { handed_over } else { Endpoint::Authenticated };
    let (http, socks) =
        (endpoint(options.has_own_http_proxy, Endpoint::Http), endpoint(options.has_own_socks_proxy, Endpoint::Socks));
    let http_port = open_endpoint(lender, http)?;
    Ok(ProxyAddress {
        http_port,
        socks_port: if socks == http { http_port } else { open_endpoint(lender, socks)? },
        password: [http, socks].contains(&Endpoint::Authenticated).then_some(password),
        connector: Some(executable.display().to_string()),
    })
}

/// Listens on one port at both 127.0.0.1 and ::1. A Seatbelt rule for `localhost` covers both, so no other process may
/// have that port at either.
fn open_endpoint(lender: &mut Lender<'_>, endpoint: Endpoint) -> io::Result<u16> {
    for _ in 0..16 {
        let first = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = first.local_addr()?.port();
        let second = TcpListener::bind((Ipv6Addr::LOCALHOST, port));
        if !second.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse) {
            let mut listeners = [first].into_iter().chain(second);
            return listeners.try_for_each(|it| lender.lend(&Report::Listener(endpoint), it.into())).map(|()| port);
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

fn profile_for(
    plan: &Plan,
    tree: &Tree,
    executable: &Path,
    proxy: Option<&ProxyAddress>,
    syntax: ProfileSyntax,
) -> Result<String> {
    let mut proxy_ports: Vec<u16> = proxy.iter().flat_map(|proxy| [proxy.http_port, proxy.socks_port]).collect();
    proxy_ports.dedup();
    let terminals: Vec<PathBuf> =
        [stdin(), stdout(), stderr()].into_iter().filter_map(|stream| nix::unistd::ttyname(stream).ok()).collect();
    let launch = LaunchDetails {
        mark: &tree.mark,
        executable,
        proxy_ports: &proxy_ports,
        terminals: &terminals,
        exists: &exists,
        syntax,
    };
    profile::render(plan, &launch)
}

impl Lender<'_> {
    fn lend(&mut self, report: &Report, descriptor: OwnedFd) -> io::Result<()> {
        self.host.send(report, &[descriptor.as_fd()]).map(|()| self.lent.push(descriptor))
    }
}
