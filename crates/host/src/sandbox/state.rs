//! What a command needs of the sandbox that it runs in.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use cordon_policy::Policy;
use cordon_policy::host::{Destination, HostList};
use cordon_protocol::plan::Plan;
use cordon_protocol::{Error, Result};
use cordon_proxy::inspect::secrets::Secrets;
use parking_lot::Mutex;

use super::audit::AuditLog;
use super::changes::Changes;
use super::layers::Layers;
use super::mailbox::PendingAnswer;
use super::networks::Networks;
use super::planner::Planner;
use super::recent_plan::RecentPlan;
use super::reporter::Reporter;
use super::resources::HostResources;
use crate::container::Containers;
use crate::plan::Overrides;
use crate::shared_network::SharedNetwork;

/// Allow lists for single commands, by command id.
pub type CommandLists = Arc<Mutex<HashMap<String, HostList>>>;

/// How `createSandbox`, `SandboxManager` and the command line differ in their use of a sandbox.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether the owner answers questions about unlisted hosts.
    pub asks: bool,
    /// Whether the owner answers questions about writes and programs.
    pub approves: bool,
    /// Whether commands share one loopback, rather than each having its own.
    pub shares_network: bool,
    /// Whether refused files and Unix sockets become violations.
    pub reports_files: bool,
    /// Whether the owner hears of each command's start and exit.
    pub reports_commands: bool,
    /// Whether there is only one command, so that nothing need be remembered for the next.
    pub runs_one_command: bool,
    /// The files that the policy came from, which no command may write.
    pub settings_files: Vec<PathBuf>,
}

/// A sandbox's parts, without the list of its commands.
pub struct SandboxState {
    pub id: u64,
    pub host: Arc<HostResources>,
    pub options: Options,
    pub layers: Layers,
    pub planner: Planner,
    pub recent_plan: RecentPlan,
    pub networks: Networks,
    pub containers: Containers,
    pub reporter: Reporter,
    pub changes: Changes,
    /// The open questions to the owner, so that connections to one host share a question.
    pub questions: Mutex<HashMap<Destination, Weak<PendingAnswer>>>,
    pub command_lists: CommandLists,
    /// Held while a file tool makes a change.
    pub file_changes: Mutex<()>,
    is_closed: AtomicBool,
    is_offline: AtomicBool,
}

impl SandboxState {
    /// Makes the private folder, and opens the audit log.
    pub fn new(
        host: &Arc<HostResources>,
        policy: Arc<Policy>,
        options: Options,
        command_lists: CommandLists,
    ) -> Result<Self> {
        let id = host.next_id();
        let planner = Planner::new(host, &policy, &options.settings_files, options.runs_one_command)?;
        let audit = policy.config.audit_log.as_deref().map(|path| AuditLog::open(&policy.anchor(path))).transpose()?;
        let changes = Changes::default();
        // A store that cannot be used is reported now, and not by the first command.
        changes.tracker(&policy)?;
        let reports_commands = options.reports_commands;
        Ok(Self {
            id,
            host: host.clone(),
            options,
            layers: Layers::new(policy),
            planner,
            recent_plan: RecentPlan::default(),
            networks: Networks::default(),
            containers: Containers::default(),
            reporter: Reporter { sandbox: id, mailbox: host.mailbox.clone(), audit, reports_commands },
            changes,
            questions: Mutex::default(),
            command_lists,
            file_changes: Mutex::default(),
            is_closed: AtomicBool::new(false),
            is_offline: AtomicBool::new(false),
        })
    }

    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.layers.current()
    }

    /// The plan for one command under `policy`, and the secrets that its gate puts back.
    pub fn plan(&self, policy: &Policy, overrides: Overrides) -> Result<(Plan, Secrets)> {
        self.planner.plan(policy, &self.policy(), overrides)
    }

    /// The namespaces that the commands share, if they do. Only for the back end that has namespaces.
    pub fn shared_network(&self) -> Result<Option<Arc<SharedNetwork>>> {
        self.options.shares_network.then(|| self.networks.shared(&self.host, || self.ensure_open())).transpose()
    }

    /// Lets no more commands start.
    pub fn mark_closed(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    /// Fails once the sandbox has begun to close.
    pub fn ensure_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::SeqCst) { Err(Error::Closed) } else { Ok(()) }
    }

    /// Refuses every new connection. Commands go on, as they do after `SandboxManager.reset`.
    pub fn go_offline(&self) {
        self.is_offline.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::go_offline`] has been called.
    pub fn is_offline(&self) -> bool {
        self.is_offline.load(Ordering::Relaxed)
    }
}
