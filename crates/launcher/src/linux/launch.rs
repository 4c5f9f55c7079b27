//! The launcher's set-up, as one straight list of steps. Any failure stops the command before it exists.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Instant;

use cordon_platform::links;
use cordon_platform::linux::identity::{become_user, own_ids};
use cordon_platform::linux::processes::{Tree, hide_own_arguments};
use cordon_platform::linux::strategy::Strategy;
use cordon_protocol::addresses::{HTTP_PORT, SOCKS_PORT};
use cordon_protocol::environment::ProxyAddress;
use cordon_protocol::error::Step;
use cordon_protocol::features::Features;
use cordon_protocol::link::Link;
use cordon_protocol::messages::{Launch, Report};
use cordon_protocol::plan::Network;
use cordon_protocol::{Error, Result};
use rustix::process::{getpid, set_child_subreaper};

use super::cgroup::Cgroup;
use super::command::Setup;
use super::confinement::Confinement;
use super::mounts::{Parts, Root};
use super::streams::Streams;
use super::{features, init, layout, namespaces, network, network_helpers, process_namespace};
use crate::backend::{Backend, Init, Job, System, receive_plan};
use crate::events::watch_exit;
use crate::init_messages::ToInit;
use crate::process::{fork, reap};
use crate::signals::Signals;

/// What the launcher holds on Linux while the tree lives.
pub struct Linux {
    /// `None` on the Landlock back end.
    confinement: Option<Confinement>,
    to_broker: Option<Link>,
    /// With a process namespace of its own, the kernel ends the tree when init goes.
    has_own_pids: bool,
    /// Process 1 of the sandbox's process namespace, which adopts the tree if init is killed there.
    first_process: Option<u32>,
    _cgroup: Option<Cgroup>,
}

impl System for Linux {
    fn probe() -> Result<(Features, Vec<OwnedFd>)> {
        features::probe()
    }

    fn run_helper(flag: &str, host: &Link) -> Option<Result<()>> {
        match flag {
            "--processes" => Some(process_namespace::hold(host)),
            "--container" => Some(super::container::shim::run(host)),
            _ => network_helpers::run_helper(flag, host),
        }
    }

    fn hide_arguments() {
        let _ = hide_own_arguments();
    }
}

impl Backend for Linux {
    fn start(host: &mut Link, job: Job) -> Result<(Self, Init)> {
        start(host, job)
    }

    fn waits_for(&self) -> ([Option<BorrowedFd<'_>>; 2], Option<Instant>) {
        let (files, due) = self.confinement.as_ref().map(Confinement::waits_for).unwrap_or_default();
        ([self.to_broker.as_ref().map(AsFd::as_fd), files], due)
    }

    fn maintain(&mut self, host: &Link, [from_broker, files]: [bool; 2]) -> Result<()> {
        // The broker sends at most one message. It asks for placeholders, because the command is adding a Landlock
        // layer.
        if let Some(broker) = self.to_broker.take_if(|_| from_broker)
            && broker.receive::<()>().is_ok()
        {
            self.confinement.as_mut().map(|confinement| confinement.use_placeholders(host)).transpose()?;
            let _ = broker.send(&(), &[]);
        }
        self.confinement.as_mut().map_or(Ok(()), |confinement| confinement.maintain(host, files))
    }

    fn end_tree(&mut self) {
        if let Some(first_process) = self.first_process {
            Tree::beneath(first_process).kill_all();
        } else if !self.has_own_pids {
            Tree::beneath_self().end_confined();
        }
    }

    fn finish(self, host: &Link, host_cleans_up: bool) {
        if let Some(confinement) = self.confinement {
            confinement.finish(host, host_cleans_up);
        }
    }
}

fn start(host: &mut Link, job: Job) -> Result<(Linux, Init)> {
    let Job { launch, argv, namespaces: ready, inherited, shares_group, .. } = job;
    let Launch { outline, features, .. } = &launch;
    let mut strategy = Strategy::outline(outline, features)?;
    strategy.redirects_proxy_ports = strategy.has_broker && launch.shares_network && launch.has_own_network_rules;
    let streams = Streams { extra: inherited };
    let host_streams = streams.on_host_mounts();
    let (cgroup, accounts) = outline.run_as.is_none().then(|| Cgroup::create(&outline.limits)).flatten().unzip();
    // The host needs none of these until the command runs, so it gets them together while init starts.
    let mut for_host = Vec::new();
    let proxy = enter_namespaces(&mut for_host, &launch, &strategy, ready);
    let parts = (proxy.is_ok() && strategy.has_namespaces).then(|| Parts::gather(streams.terminal_path()));
    // If both steps failed, the host's refusal is reported, since it is the more likely cause.
    let (mut plan, proxy) = (receive_plan(host)?.0, proxy?);
    let signals = Signals::block(shares_group)?;
    strategy.fit(&plan, features)?;
    strategy.fit_streams(&plan, &host_streams);
    let cwd = match &plan.cwd {
        Some(cwd) => links::resolve(cwd.as_ref()).real,
        None => std::env::current_dir().unwrap_or_else(|_| PathBuf::from("/")),
    };
    // No command may read this process's ticket or variables, or use its socket.
    namespaces::set_private(true)?;
    let mut confinement = None;
    if let Some(parts) = parts.transpose()? {
        // The last process to close a mount namespace waits for an RCU grace period. The host keeps a descriptor, so
        // that it does this waiting in the background.
        for_host.extend(File::open("/proc/self/ns/mnt").map(|mounts| (Report::Discard, mounts.into())));
        let mounts = layout::lower(&plan, &strategy);
        plan.files.open_private_mounts(host_streams.iter().map(|stream| stream.path.as_path()));
        let confinement = confinement.insert(Confinement::new(Root::build(parts, mounts, &plan, &cwd)?, &plan.files));
        if strategy.uses_placeholders {
            confinement.use_placeholders(host)?;
        }
    }

    let (to_init, to_launcher) = Link::pair().step("make a socket pair")?;
    let broker = strategy.has_broker.then(|| broker_links(&mut for_host)).transpose().step("connect the broker")?;
    let (to_broker, broker) = broker.unzip();
    // Should init be killed where there is no process namespace, its orphans come here to be ended.
    set_child_subreaper(Some(getpid())).step("become a subreaper")?;
    let Some(init) = fork().step("start init")? else {
        drop((to_init, to_broker, for_host));
        // Init talks only to the launcher. Its copy of the host's link would keep the host from noticing a kill.
        *host = to_launcher;
        let variables = plan.environment.build(std::env::vars_os(), proxy.as_ref());
        let (signal_mask, keeps_orphans) = (signals.original_mask, launch.keeps_orphans);
        let setup = Setup {
            plan,
            strategy,
            argv,
            variables,
            cwd,
            host_streams,
            accounts,
            signal_mask,
            shares_group,
            keeps_orphans,
        };
        init::run(setup, confinement, streams, host, broker)
    };
    drop((to_launcher, broker));
    streams.release(false);

    let handed = watch_exit(init).step("watch init").and_then(|exit| {
        for_host.push((Report::Init(init.as_raw_pid().cast_unsigned()), exit));
        host.hand_over(for_host).step("hand the command's sockets to the host")
    });
    if let Err(error) = handed {
        // Init exits when its link closes, and has not started the command.
        drop(to_init);
        reap(init);
        return Err(error);
    }
    let _ = to_init.send(&ToInit::Start, &[]);
    let backend = Linux {
        confinement,
        to_broker,
        has_own_pids: strategy.has_own_pids,
        first_process: launch.first_process,
        _cgroup: cgroup,
    };
    Ok((backend, Init { pid: init, link: to_init, signals, limits: plan.limits }))
}

/// Returns how the command finds its gate, unless it is on the host's network.
fn enter_namespaces(
    for_host: &mut Vec<(Report, OwnedFd)>,
    launch: &Launch,
    strategy: &Strategy,
    mut ready: Vec<OwnedFd>,
) -> Result<Option<ProxyAddress>> {
    let Launch { outline, shares_network, .. } = launch;
    let processes = launch.first_process.map(|_| ready.split_off(ready.len().saturating_sub(2)));
    let mut proxy = None;
    let has_joined = match &ready[..] {
        _ if !strategy.has_namespaces || outline.network == Network::Host => false,
        [user, network] if *shares_network => namespaces::join(user, network).map(|()| true)?,
        // If the spare namespace cannot be used, as after the host has changed its user, a new one is made below.
        [user, network] => namespaces::join(user, network).is_ok() && network::is_vacant(),
        _ => false,
    };
    if has_joined {
        proxy = Some(match shares_network {
            true => network::open_shared_endpoints(for_host, launch, strategy)?,
            false => network::open_endpoints(for_host, &outline.network, strategy.has_broker)?,
        });
    }
    if let Some(identity) = outline.run_as.filter(|identity| (identity.uid, identity.gid) != own_ids()) {
        become_user(identity).step("become the user of runAs")?;
        // Changing user made `/proc/self` root's, and the id maps are written there.
        namespaces::set_private(!strategy.has_namespaces)?;
    }
    let needs_network = outline.network != Network::Host && proxy.is_none();
    match processes.as_deref() {
        Some([user, processes]) => namespaces::enter_shared(user, processes, needs_network)?,
        None if strategy.has_fresh_proc == strategy.has_own_pids => {
            strategy.has_namespaces.then(|| namespaces::enter(strategy.has_own_pids, needs_network)).transpose()?;
        }
        _ => return Err(Error::Refused("the host sent no process namespace".into())),
    }
    if needs_network && strategy.has_namespaces {
        network::bring_up()?;
        proxy = Some(network::open_endpoints(for_host, &outline.network, strategy.has_broker)?);
    } else if needs_network {
        // Nothing listens on these ports: the broker turns a connection to them into one to the gate.
        proxy = Some(ProxyAddress { http_port: HTTP_PORT, socks_port: SOCKS_PORT, ..ProxyAddress::default() });
    }
    Ok(proxy)
}

/// Connects the broker to the host and to the launcher. Returns the launcher's end, and the broker's two ends.
fn broker_links(for_host: &mut Vec<(Report, OwnedFd)>) -> std::io::Result<(Link, super::broker::Links)> {
    let ((to_host, from_broker), (to_broker, to_launcher)) = (UnixStream::pair()?, Link::pair()?);
    for_host.push((Report::Broker, from_broker.into()));
    Ok((to_broker, super::broker::Links { host: Link::new(to_host), launcher: to_launcher }))
}
