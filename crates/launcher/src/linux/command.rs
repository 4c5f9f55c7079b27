//! Starts the command from init. All that can be is prepared first, since the new process borrows init's memory until
//! it runs its program.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Command;

use cordon_platform::linux::host_stream::HostStream;
use cordon_platform::linux::strategy::{BrokeredCalls, Strategy};
use cordon_protocol::environment::Variables;
use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use cordon_protocol::outcome::NOT_STARTED;
use cordon_protocol::plan::Plan;
use cordon_protocol::{Error, Result};
use cordon_sys as sys;
use nix::sys::signal::SigSet;
use rustix::process::{self, Pid, Resource, Rlimit};

use super::cgroup::Accounts;
use super::filter;
use super::landlock::{self, LandlockRuleset, ReadGrants};
use crate::output::Output;
use crate::process::exec;

/// All that init needs to start the command.
pub struct Setup {
    pub plan: Plan,
    pub strategy: Strategy,
    pub argv: Vec<OsString>,
    pub variables: Variables,
    pub cwd: PathBuf,
    pub host_streams: Vec<HostStream>,
    pub accounts: Option<Accounts>,
    pub signal_mask: SigSet,
    /// Whether the tree stays in the launcher's process group, because it was given the launcher's terminal.
    pub shares_group: bool,
    pub keeps_orphans: bool,
}

/// A command that is ready to be started.
pub struct Start {
    program: Command,
    rulesets: [LandlockRuleset; 2],
    /// For the broker, if Landlock holds reads.
    pub read_grants: Option<ReadGrants>,
    filter: Vec<libc::sock_filter>,
    denied_calls: Option<Vec<libc::sock_filter>>,
    limits: Vec<(Resource, u64, &'static str)>,
    signal_mask: SigSet,
    has_own_group: bool,
    has_program_rules: bool,
}

/// The command's process.
pub struct Started {
    pub pid: Pid,
    /// Why the program could not be run, though its process was confined.
    pub failure: Option<Error>,
}

impl Start {
    /// `ruleset` is init's own. The command enforces it again, so that its domain lies inside init's.
    pub fn prepare(setup: &Setup, ruleset: LandlockRuleset, output: Option<&Output>) -> Result<Self> {
        let Setup { plan, strategy, .. } = setup;
        let mut program = Command::new(setup.argv.first().cloned().unwrap_or_default());
        program.args(setup.argv.iter().skip(1)).env_clear().envs(&setup.variables);
        let (for_reads, read_grants) =
            if strategy.has_namespaces { Default::default() } else { landlock::for_reads(plan)? };
        let options = filter::Options { shares_group: setup.shares_group, landlock_holds_reads: read_grants.is_some() };
        // `RLIMIT_NPROC` counts a whole user namespace, so it must leave room for the launcher, init and init's
        // threads. Commands that share a process namespace share a user namespace too, so for them only the broker
        // counts.
        let processes = plan.limits.max_processes.filter(|_| strategy.has_namespaces && !strategy.shares_processes);
        // The broker may need a thread for each of the command's, and three more: an idle one, the supervisor and the
        // recorder's. So it counts forks itself, and this is a backstop.
        let brokers = processes.filter(|_| strategy.has_broker).map_or(0, |limit| limit.get().saturating_add(3));
        let ours = brokers.saturating_add(2 + output.map_or(0, Output::threads));
        let limits = [
            (Resource::Nproc, processes.map(|limit| limit.get().saturating_add(ours)), "apply limits.maxProcesses"),
            (Resource::Nofile, plan.limits.max_file_descriptors.map(Into::into), "apply limits.maxFileDescriptors"),
            // The kernel creates a core file with no call for the broker to judge.
            (
                Resource::Core,
                (strategy.files >= BrokeredCalls::Changes || plan.files.rules.has_repetitions()).then_some(0),
                "forbid core files",
            ),
        ];
        Ok(Self {
            program,
            rulesets: [ruleset, for_reads],
            read_grants,
            filter: filter::program(plan, strategy, options),
            denied_calls: filter::denied_calls(&plan.linux.denied_calls),
            limits: limits.into_iter().filter_map(|(resource, limit, step)| Some((resource, limit?, step))).collect(),
            signal_mask: setup.signal_mask,
            // Outside a process namespace, nothing shields init from a signal to its own group.
            has_own_group: !setup.shares_group && !strategy.has_own_pids,
            has_program_rules: !plan.programs.is_empty(),
        })
    }

    /// Starts the command. The broker must be running already, since the command's own `execve` can be sent to it.
    pub fn run(mut self, accounts: Option<&Accounts>, broker: Option<Link>) -> Result<Started> {
        let (mut confined, mut failure) = (Ok(()), None);
        let started = sys::spawn_in_place(sys::Descriptors::Copied, self.program.get_args().len(), &mut || {
            confined = self.confine(accounts, broker.as_ref());
            if confined.is_err() {
                return NOT_STARTED;
            }
            failure.insert(exec(&mut self.program)).exit_status()
        });
        let pid = started.step("start the command")?;
        // The broker has reported a program that its rules refuse, so that ends like any other refused command.
        failure.take_if(|error| self.has_program_rules && error.errno() == Some(nix::errno::Errno::EPERM));
        confined.map(|()| Started { pid, failure })
    }

    fn confine(&self, accounts: Option<&Accounts>, broker: Option<&Link>) -> Result<()> {
        accounts.inspect(|accounts| accounts.join());
        if self.has_own_group {
            process::setpgid(None, None).step("start a process group")?;
            let _ = rustix::termios::tcsetpgrp(rustix::stdio::stdin(), process::getpid());
        }
        self.rulesets.iter().try_for_each(LandlockRuleset::enforce)?;
        let listener = sys::install_filter(&self.filter, broker.is_some()).step("install the seccomp filter")?;
        if let Some((broker, listener)) = broker.zip(listener) {
            broker.send(&(), &[listener.as_fd()]).step("hand over the seccomp listener")?;
        }
        for &(resource, limit, step) in &self.limits {
            set_limit(resource, limit).step(step)?;
        }
        self.signal_mask.thread_set_mask().step("unblock signals")?;
        let denied = self.denied_calls.as_ref().map(|program| sys::install_filter(program, false));
        denied.transpose().map(drop).step("apply denySyscalls")
    }
}

/// Sets both the soft and the hard limit, but never above the present hard one.
pub fn set_limit(resource: Resource, limit: u64) -> rustix::io::Result<()> {
    let limit = Some(process::getrlimit(resource).maximum.map_or(limit, |present| present.min(limit)));
    process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
}
