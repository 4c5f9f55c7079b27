//! The first process inside. It confines itself, starts the broker and the command, and then runs the reaper's loop.

use cordon_platform::linux::processes::Tree;
use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use cordon_protocol::{Error, Result};
use cordon_sys as sys;
use nix::sys::signal::SigSet;
use rustix::process;

use super::broker::Links;
use super::command::{Setup, Start, Started};
use super::confinement::Confinement;
use super::landlock;
use super::memory::OwnFolders;
use super::meter::{Meter, or_end_init};
use super::streams::Streams;
use super::{bpf, broker, namespaces};
use crate::init_messages::{FromInit, ToInit};
use crate::limits::Schedule;
use crate::output::Output;
use crate::reaper::Running;

/// Init's main function: starts the command, follows it until the whole tree is dead, reports, and exits.
pub fn run(
    setup: Setup,
    confinement: Option<Confinement>,
    streams: Streams,
    launcher: &Link,
    broker: Option<Links>,
) -> ! {
    let mut tree = Tree::beneath_init(setup.strategy.has_own_pids);
    let outcome = start(setup, confinement, streams, launcher, broker).and_then(|running| running.follow(launcher));
    or_end_init(tree.end());
    broker::finish();
    let _ = launcher.send(&FromInit::Ended(outcome), &[]);
    sys::exit_now(0)
}

fn start(
    setup: Setup,
    confinement: Option<Confinement>,
    mut streams: Streams,
    launcher: &Link,
    broker: Option<Links>,
) -> Result<Running<Meter>> {
    let Setup { plan, strategy, .. } = &setup;
    // Init has to hold the limits whatever is typed at the terminal.
    SigSet::all().thread_block().step("block signals")?;
    process::set_child_subreaper(Some(process::getpid())).step("become a subreaper")?;
    let broker = broker
        .map(|links| broker::Broker::prepare(plan, strategy, &streams, links))
        .transpose()
        .step("prepare the broker")?;
    if let Some(confinement) = confinement {
        confinement.enter()?;
        streams.reopen(&setup.host_streams)?;
    }
    let mut output =
        plan.limits.max_output_bytes.map(|limit| Output::interpose(limit.get())).transpose().step("make pipes")?;
    // The old working directory is on the host's mounts.
    if strategy.has_namespaces || plan.cwd.is_some() {
        process::chdir(&setup.cwd).step(format_args!("enter the working directory {:?}", setup.cwd))?;
    }
    if !setup.shares_group {
        // This leaves the host's process group and terminal. A terminal that belongs to no session is then taken.
        process::setsid().step("start a session")?;
        let _ = process::ioctl_tiocsctty(rustix::stdio::stdin());
    }
    namespaces::drop_privileges()?;
    if !strategy.has_namespaces {
        // The host's control socket accepts only a peer with as many seccomp filters as the host has. The broker makes
        // the command's connections, so init needs one filter more, or the command could pose as a launcher.
        sys::install_filter(&bpf::allow_all(), false).step("mark init as confined")?;
    }
    let ruleset = landlock::for_writes(plan, strategy, &streams)?;
    ruleset.enforce()?;

    let mut start = Start::prepare(&setup, ruleset, output.as_ref())?;

    let Setup { plan, strategy, accounts, shares_group, keeps_orphans, .. } = setup;
    let mut meter = Meter::new(
        Tree::beneath_init(strategy.has_own_pids),
        plan.limits,
        &plan.files.writable_bases(),
        OwnFolders::of_command(strategy.has_namespaces),
    );
    // `RLIMIT_NPROC` does not bind root.
    let schedule = Schedule::new(plan.limits, !strategy.counts_forks && process::geteuid().is_root());
    let broker =
        broker.map(|broker| broker.spawn(plan, start.read_grants.take())).transpose().step("start the broker")?;
    if !matches!(launcher.receive(), Ok((ToInit::Start, _))) {
        return Err(Error::Closed);
    }
    // With no mounts the broker judges the `execve` that starts the command. It must read that call's arguments, which
    // are in init's memory, so init has to be open to inspection until then. Landlock keeps commands out meanwhile.
    namespaces::set_private(strategy.has_namespaces)?;
    let Started { pid: command, failure } = start.run(accounts.as_ref(), broker)?;
    namespaces::set_private(true)?;
    meter.accounts = accounts;
    streams.release(true);
    output.as_mut().map(Output::start).transpose().step("start counting output")?;
    // To `kill`, 0 means the caller's own process group.
    let group = if shares_group || !strategy.has_own_pids { -command.as_raw_pid() } else { 0 };
    Ok(Running { command, group, tree: meter, schedule, output, keeps_orphans, failure })
}
