//! A sandbox as its owner holds it.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cordon_policy::{Defaults, Layer, Origin, Policy};
use cordon_protocol::error::Step;
use cordon_protocol::messages::{Hello, Order};
use cordon_protocol::outcome::Enforcement;
use cordon_protocol::plan::Plan;
use cordon_protocol::{Error, Result};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinHandle;

use super::commands::Commands;
use super::host_state::HostState;
use super::missing_folders::make_missing_folders;
use super::session::platform::{self, Image};
use super::state::{CommandLists, Options, SandboxState};
use super::ticket::{RunOptions, Ticket};
use super::{inspection, session};
use crate::link::AsyncLink;
use crate::plan::{Overrides, SandboxContext, environment};

/// One policy, and the commands that run under it.
pub struct Sandbox {
    /// The number under which its events come.
    pub id: u64,
    pub(super) host: Arc<HostState>,
    pub(super) state: Arc<SandboxState>,
    pub(super) commands: Arc<Commands>,
    /// The tasks that forward exposed ports, by the host's port.
    pub(super) exposed: Mutex<HashMap<u16, JoinHandle<()>>>,
}

impl Sandbox {
    /// `createSandbox`: strict, and proven enforceable before it is returned.
    pub fn create(
        host: &Arc<HostState>,
        given: Vec<Value>,
        origin: Origin,
        asks: bool,
        approves: bool,
    ) -> Result<(Arc<Self>, Enforcement)> {
        let policy = Policy::of_layers(&Layer::strict(given)?, Arc::new(origin), Defaults::Cordon)?;
        let options = Options {
            asks,
            approves,
            shares_network: true,
            reports_files: true,
            reports_commands: true,
            ..Options::default()
        };
        let missing = make_missing_folders(&policy)?;
        let sandbox = Self::open(host, Arc::new(policy), options, Arc::default())?;
        let mut enforcement = sandbox.enforcement(&sandbox.policy())?;
        enforcement.warnings.extend(missing.into_iter().chain(host.start_monitor()));
        Ok((sandbox, enforcement))
    }

    /// Opens a sandbox without checking that this host can enforce its policy. Each launch checks that anyway.
    pub fn open(
        host: &Arc<HostState>,
        policy: Arc<Policy>,
        options: Options,
        command_lists: CommandLists,
    ) -> Result<Arc<Self>> {
        let commands = host.open(policy, options, command_lists)?;
        let state = commands.sandbox.clone();
        if state.options.reports_files {
            // It takes a while to start, and the first command's refusals would be missed. Each command repeats the warning.
            host.start_monitor();
        }
        Ok(Arc::new(Self { id: state.id, host: host.clone(), state, commands, exposed: Mutex::default() }))
    }

    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.state.policy()
    }

    /// The folder that commands get as `TMPDIR`.
    pub fn temp_folder(&self) -> Result<PathBuf> {
        self.state.planner.temp_folder(&self.policy())
    }

    /// What this host enforces of `policy`. An error if it has a rule that cannot be enforced.
    pub fn enforcement(&self, policy: &Policy) -> Result<Enforcement> {
        let plan = self.plan(policy, &Overrides::default())?;
        let mut enforcement =
            platform::of(policy).assess(&plan, &self.host.features()?, self.state.options.shares_network)?;
        enforcement.warnings.extend(inspection::unshown_files(&plan, enforcement.backend));
        enforcement.warnings.extend(plan.files.warnings.into_iter().chain(plan.files.limitations));
        Ok(enforcement)
    }

    /// Starts the sandbox's container, if it has one, so that a missing engine or image is known before any command.
    pub fn start_container(&self) -> Result<Option<Image>> {
        let policy = self.policy();
        platform::of(&policy).start_container(&self.state, &policy, &self.plan(&policy, &Overrides::default())?)
    }

    /// Searches the workspace in the background, so that the first command finds it known.
    pub fn look_ahead(&self) {
        self.state.planner.look_ahead(&self.host, self.policy());
    }

    /// Lays one more layer over the policy. Returns its id, for [`Self::remove_layer`].
    pub fn add_layer(&self, layer: Value) -> Result<u64> {
        self.ensure_open()?;
        self.state.layers.add(layer, |policy| self.prepare(policy))
    }

    /// Takes back a layer that [`Self::add_layer`] added.
    pub fn remove_layer(&self, id: u64) -> Result<()> {
        self.state.layers.remove(id)
    }

    /// Replaces the whole policy, added layers included.
    pub fn replace_policy(&self, policy: Arc<Policy>) {
        self.state.layers.replace(policy);
    }

    /// The launcher's arguments up to the command, and the number under which its events will come.
    pub fn wrap(&self, options: RunOptions) -> Result<(Vec<String>, u64)> {
        self.ensure_open()?;
        let is_invalid =
            |(name, value): &(&String, &String)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0');
        if let Some((name, _)) = options.overrides.env.iter().find(is_invalid) {
            return Err(Error::Policy(format!("env.{}: not a valid variable", name.escape_debug())));
        }
        if !options.layers.is_empty() {
            self.prepare(&self.policy().layered(&Layer::strict(options.layers.clone())?)?)?;
        }
        let run = self.host.next_id();
        Ok((self.host.launcher_for(&Ticket { sandbox: self.id, snapshot: None, run, options })?, run))
    }

    /// Those of the host's variables that a command with these options would get.
    pub fn inheritable(&self, options: &RunOptions, mut names: Vec<String>) -> Result<Vec<String>> {
        let policy = self.policy().layered(&Layer::strict(options.layers.clone())?)?;
        let environment = environment::build(&policy, &SandboxContext::default(), &Overrides::default());
        let is_credential =
            |name: &String| policy.config.credentials.env_vars.iter().any(|variable| variable.name == *name);
        names.retain(|name| environment.passes(name) && !is_credential(name));
        Ok(names)
    }

    /// Serves a launcher that is already connected and needs no checking. `at_end` runs before it may exit.
    pub async fn serve_one(&self, launcher: UnixStream, hello: Hello, at_end: impl FnOnce()) -> Result<()> {
        let ticket = Ticket { sandbox: self.id, snapshot: None, run: 0, options: RunOptions::default() };
        let link = AsyncLink::new(launcher).step("serve the launcher")?;
        session::serve(self.commands.clone(), None, ticket, link, hello, at_end).await.step("serve the launcher")
    }

    /// Signals the job that has the command's terminal. A shell does this to end a line and not itself.
    pub fn interrupt(&self, run: u64, signal: i32) {
        self.commands.of_run(run).for_each(|command| command.order(Order::Interrupt(signal)));
    }

    /// Describes each command that is running.
    pub fn running(&self) -> Vec<Value> {
        self.commands.all().iter().filter(|it| !it.has_ended.load(Ordering::Relaxed)).map(|it| it.describe()).collect()
    }

    /// SIGTERM to every process, and SIGKILL after `grace`. Resolves when all are gone.
    pub async fn close(&self, grace: Duration) {
        self.state.mark_closed();
        self.commands.order_all(|| Order::Terminate);
        let _ = tokio::time::timeout(grace, self.commands.until_empty()).await;
        self.kill_all();
        self.commands.until_empty().await;
        let exposed: Vec<_> = self.exposed.lock().drain().map(|(_, task)| task).collect();
        for task in exposed {
            task.abort();
            let _ = task.await;
        }
        self.state.networks.close();
        self.state.containers.close().await;
    }

    /// Ends every command, and lets no other start.
    pub fn kill_all(&self) {
        self.state.mark_closed();
        self.commands.order_all(|| Order::Kill);
    }

    /// Ends one command. False if no such command is running.
    pub fn kill(&self, run: u64) -> bool {
        self.commands.of_run(run).map(|command| command.order(Order::Kill)).count() > 0
    }

    /// Sends a signal to all of one command's processes. False if no such command is running.
    pub fn signal(&self, run: u64, signal: i32) -> bool {
        self.commands.of_run(run).map(|command| command.order(Order::Signal(signal))).count() > 0
    }

    /// Ends one command as a timeout would, with its `limits.graceMs`. False if no such command is running.
    pub fn abort(&self, run: u64) -> bool {
        self.commands.of_run(run).map(|command| command.order(Order::Abort)).count() > 0
    }

    /// The same for all with this id, or only for the one that is `run`. Resolves when all their processes are gone.
    pub async fn kill_by_id(&self, id: &str, run: Option<u64>) -> bool {
        self.commands.abort_and_wait(|command| command.id == id && run.is_none_or(|run| command.run == run)).await
    }

    /// Takes the network from running commands, and removes the private folders.
    pub fn retire(&self) {
        self.commands.retire();
    }

    /// Fails once the sandbox has begun to close.
    pub fn ensure_open(&self) -> Result<()> {
        self.state.ensure_open()
    }

    pub(super) fn plan(&self, policy: &Policy, overrides: &Overrides) -> Result<Plan> {
        self.state.plan(policy, overrides.clone()).map(|(plan, _)| plan)
    }

    /// Makes the folders and the CA that a policy asks for.
    fn prepare(&self, policy: &Policy) -> Result<()> {
        make_missing_folders(policy)?;
        self.state.planner.inspection.trust.prepare(policy)
    }
}
