//! The host's record of a lasting shell. The shell is one process, but each of its runs counts as a command.

use std::sync::Arc;
use std::time::Instant;

use cordon_platform::backend;
use cordon_protocol::error::Step;
use cordon_protocol::outcome::{Limit, Usage};
use cordon_protocol::{Error, Result};
use cordon_proxy::CommandContext;
use serde_json::{Value, json};

use super::Sandbox;
use super::command::Command;
use super::events::Event;
use crate::changes::history::Change;
use crate::changes::tracker::Next;
use crate::plan;

/// The keys that take effect without a new launch: the gate reads them for each connection, or the shell applies them
/// to each run. A key that is not listed restarts the shell, which is the safe choice for a new one.
const LIVE_KEYS: &[&str] = &[
    "/changes/maxMB",
    "/name",
    "/ignoreViolations",
    "/limits/timeoutMs",
    "/limits/maxOutputBytes",
    "/network/allowedDomains",
    "/network/allowedGroups",
    "/network/deniedDomains",
    "/network/deniedDomainReasons",
    "/network/deniedResolvedAddresses",
    "/network/strictAllowlist",
    "/network/mode",
    "/network/parentProxy",
    "/network/mitmProxy",
    "/network/allowRead",
    "/network/allowWrite",
    "/network/askRead",
    "/network/askWrite",
    "/network/denyRead",
    "/network/denyWrite",
    "/network/ruleCallbacks",
    "/network/filterRequest",
    "/network/allowPlaintextHeaderSet",
    "/network/stripResponseHeaders",
    "/network/refuseOpaqueTunnels",
    "/network/requireHostMatch",
    "/network/ambiguousRequestTarget",
];

/// A run that has started. Its end is recorded by [`ShellRun::finish`].
pub struct ShellRun {
    shell: Arc<Command>,
    /// The number under which its start and exit come.
    run: u64,
    id: String,
    started: Instant,
    cpu_ms_before: f64,
}

impl Sandbox {
    /// The part of the policy that a process is given at its launch. A shell is replaced whenever this text changes.
    pub fn launch_rules(&self) -> String {
        let policy = self.policy();
        let mut document = policy.document();
        for (section, key) in LIVE_KEYS.iter().filter_map(|pointer| pointer.rsplit_once('/')) {
            document.pointer_mut(section).and_then(Value::as_object_mut).map(|section| section.shift_remove(key));
        }
        let has_host_network = plan::outline(&policy).network == cordon_protocol::plan::Network::Host;
        // On macOS no gate stands before the host's loopback. The profile opens the listed ports.
        let ports =
            cfg!(target_os = "macos").then(|| (policy.network.host_ports(), policy.network.denied_host_ports()));
        json!([document, has_host_network, ports]).to_string()
    }

    /// Records that the shell launched as `shell` is about to run `text`. Fails once the audit log has lost a line.
    pub fn start_shell_run(&self, shell: u64, id: String, text: String, cwd: String) -> Result<ShellRun> {
        self.ensure_open()?;
        let shell = self.commands.of_run(shell).next().ok_or(Error::Closed)?;
        let backend = backend::choose(&plan::outline(&self.policy()), &self.host.features()?)?;
        if let Some(tracked) = shell.tracked.get() {
            tracked.split(Next::Run(&id)).step("start to record the run's changes")?;
        }
        let cpu_ms_before = shell.usage().cpu_ms;
        let started = ShellRun { shell, run: self.host.next_id(), id, started: Instant::now(), cpu_ms_before };
        started.emit(&Event::Start { command_id: started.id.clone(), command: text.clone(), cwd, backend });
        started.shell.start_shell_run(text);
        started.shell.approvals.reset(&started.id);
        match self.state.reporter.ensure_log_is_whole() {
            Ok(()) => Ok(started),
            Err(error) => {
                started.record_end(None, None, Some(&error));
                Err(error)
            }
        }
    }
}

impl ShellRun {
    /// Records the run's end, and returns its changes if they are tracked. A run that was stopped has no exit code.
    pub fn finish(self, exit_code: Option<u8>, limit: Option<Limit>) -> Option<Vec<Change>> {
        self.record_end(exit_code, limit, None)
    }

    fn record_end(self, exit_code: Option<u8>, limit: Option<Limit>, failure: Option<&Error>) -> Option<Vec<Change>> {
        let changes = self.shell.list_changes(|tracked| tracked.split(Next::IdleShell(&self.shell.id)));
        let violations = self.shell.end_shell_run();
        let so_far = self.shell.usage();
        let wall_ms = self.started.elapsed().as_secs_f64() * 1000.0;
        let usage = Usage { wall_ms, cpu_ms: (so_far.cpu_ms - self.cpu_ms_before).max(0.0), ..so_far };
        let (failure, failure_code) = failure.map(|error| (error.to_string(), error.launch_code())).unzip();
        let command_id = self.id.clone();
        // The jobs that a run starts belong to the shell, and are not orphans.
        self.emit(&Event::Exit {
            command_id,
            exit_code,
            signal: None,
            limit,
            usage,
            orphans: 0,
            violations,
            changes: changes.clone(),
            failure,
            failure_code,
        });
        changes
    }

    fn emit(&self, event: &Event) {
        self.shell.sandbox.reporter.emit(self.shell.policy().config.name.as_deref(), self.run, event);
    }
}
