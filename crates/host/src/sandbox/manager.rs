//! srt's `SandboxManager`: one default sandbox that can be reset and set up again.

use std::sync::Arc;

use cordon_platform::{backend, random};
use cordon_policy::config::{NetworkMode, PathEntry};
use cordon_policy::host::HostList;
use cordon_policy::{Defaults, Entry, Layer, Origin, Policy, Strictness, is_allow_entry};
use cordon_protocol::error::Step;
use cordon_protocol::messages::Endpoint;
use cordon_protocol::outcome::Backend;
use cordon_protocol::{Error, Result};
use cordon_proxy as proxy;
use cordon_proxy::Gate;
use cordon_proxy::tasks;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::command::Command;
use super::handle::Sandbox;
use super::host_state::HostState;
use super::missing_folders::make_missing_folders;
use super::shell_path::find_shell;
use super::state::{CommandLists, Options};
use super::ticket::{RunOptions, Ticket};
use crate::plan::Scanner;

/// An id is all that ties a list to a command, so it must be too long to guess.
const MIN_LIST_ID_LENGTH: usize = 22;

pub struct Manager {
    host: Arc<HostState>,
    sandbox: Option<Arc<Sandbox>>,
    /// False for the sandbox that serves commands wrapped before `initialize`.
    is_initialized: bool,
    /// As in srt, a command wrapped after `reset` has the last policy's file rules, and no network.
    last_policy: Option<Arc<Policy>>,
    command_lists: CommandLists,
    host_proxy: Option<HostProxy>,
}

/// A listener on the host's loopback, for programs that the host runs outside the sandbox.
struct HostProxy {
    port: u16,
    gate: Arc<Gate>,
    task: JoinHandle<()>,
}

#[derive(Debug, Default, Serialize)]
pub struct DependencyCheck {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Manager {
    pub fn new(host: Arc<HostState>) -> Self {
        Self {
            host,
            sandbox: None,
            is_initialized: false,
            last_policy: None,
            command_lists: Arc::default(),
            host_proxy: None,
        }
    }

    pub fn sandbox(&self) -> Option<&Arc<Sandbox>> {
        self.sandbox.as_ref()
    }

    pub fn is_initialized(&self) -> bool {
        self.is_initialized
    }

    /// Returns warnings. A second call keeps the first policy.
    pub fn initialize(&mut self, config: Value, origin: Origin, asks: bool, monitors: bool) -> Result<Vec<String>> {
        let (policy, warnings) = read_policy(config, origin)?;
        if let Some(first) = self.sandbox.as_ref().filter(|_| self.is_initialized) {
            let differs = first.policy().config != policy.config;
            let warning = "SandboxManager.initialize was called again with another policy, and the first one stays. \
                           For a sandbox for each agent, use createSandbox";
            return Ok(differs.then(|| warning.to_owned()).into_iter().collect());
        }
        self.open(policy, Options { asks, reports_files: monitors, ..Options::default() })?.look_ahead();
        // The probe runs in the background, and is waited for only where it might find nothing.
        if !backend::is_sure_to_work()
            && let Some(reason) = self.check_dependencies().errors.pop()
        {
            self.sandbox.take().inspect(|sandbox| sandbox.retire());
            return Err(Error::Unsupported(reason));
        }
        self.is_initialized = true;
        Ok(warnings)
    }

    /// Network rules reach running commands. File rules reach those wrapped from now on.
    pub fn update(&mut self, config: Value, origin: Origin) -> Result<Vec<String>> {
        let (policy, mut warnings) = read_policy(config, origin)?;
        let Some(sandbox) = &self.sandbox else { return self.open(policy, Options::default()).map(|_| warnings) };
        sandbox.state.planner.inspection.trust.prepare(&policy)?;
        warnings.extend(sandbox.policy().unchangeable_in(&policy));
        let was_open = sandbox.policy().network.mode == NetworkMode::Open;
        if was_open && policy.network.mode != NetworkMode::Open && !sandbox.commands.all().is_empty() {
            warnings.push("commands that started with the host's network keep it until they end".to_owned());
        }
        sandbox.replace_policy(Arc::new(policy));
        Ok(warnings)
    }

    /// The command line that runs `text` in the sandbox, and warnings.
    pub fn wrap(
        &mut self,
        text: &str,
        shell: Option<&str>,
        options: RunOptions,
        origin: Option<Origin>,
    ) -> Result<(Vec<String>, Vec<String>)> {
        if text.contains('\0') {
            return Err(Error::Policy("a command cannot hold a NUL character".into()));
        }
        if let Some(origin) = origin.filter(|_| self.policy().is_none()) {
            self.open(Policy::new(json!({}), Arc::new(origin), Defaults::Srt)?, Options::default())?;
        }
        let snapshot = self.policy().ok_or(Error::Closed)?;
        let (mut policy, mut warnings) = (snapshot.clone(), Vec::new());
        if let Some((custom, cwd)) = &options.custom {
            let overridden;
            (overridden, warnings) = snapshot.overridden(&Layer::new(custom.clone(), Strictness::Manager)?, cwd)?;
            policy = Arc::new(overridden);
        }
        if let Some(sandbox) = &self.sandbox {
            sandbox.state.planner.inspection.note_wrap(&policy, &options.overrides)?;
        }
        let ticket = Ticket {
            sandbox: self.sandbox.as_ref().map_or(0, |sandbox| sandbox.id),
            snapshot: Some(self.host.snapshot(&snapshot)),
            run: 0,
            options,
        };
        let mut argv = self.host.launcher_for(&ticket)?;
        argv.extend([find_shell(&policy, shell)?, "-c".to_owned(), text.to_owned()]);
        Ok((argv, warnings))
    }

    pub fn reset(&mut self) {
        if let Some(HostProxy { gate, task, .. }) = self.host_proxy.take() {
            task.abort();
            gate.drop_connections();
        }
        self.last_policy = self.policy();
        self.sandbox.take().inspect(|sandbox| sandbox.retire());
        self.command_lists.lock().clear();
        self.is_initialized = false;
    }

    pub fn check_dependencies(&self) -> DependencyCheck {
        match self.host.enforcement() {
            found if found.backend == Backend::None => DependencyCheck { errors: found.warnings, warnings: Vec::new() },
            found => DependencyCheck { errors: Vec::new(), warnings: found.warnings },
        }
    }

    pub fn register_list(&self, command_id: &str, allowed: &[String]) -> Result<()> {
        if command_id.chars().filter(|&each| each != char::REPLACEMENT_CHARACTER).count() < MIN_LIST_ID_LENGTH {
            return Err(Error::Policy(format!(
                "commandId: expected a random string of at least {MIN_LIST_ID_LENGTH} characters"
            )));
        }
        if let Some(entry) = allowed.iter().find(|entry| !is_allow_entry(entry)) {
            return Err(Error::Policy(format!("allowedDomains: invalid entry {entry:?}")));
        }
        self.command_lists.lock().insert(command_id.to_owned(), HostList::new(allowed));
        Ok(())
    }

    pub fn unregister_list(&self, command_id: &str) {
        self.command_lists.lock().remove(command_id);
    }

    /// The port and password of a proxy on the host's loopback, opened on first use.
    pub fn host_proxy(&mut self) -> Result<Option<(u16, String)>> {
        if let Some(sandbox) = self.sandbox.as_ref().filter(|_| self.is_initialized && self.host_proxy.is_none()) {
            let _in_runtime = self.host.runtime.enter();
            let (listener, port) = proxy::listen_on_loopback().step("listen on loopback")?;
            let (command, _) = Command::new(sandbox.state.clone(), 0, RunOptions::default(), String::new(), 0);
            let gate = Gate::new(command, self.host.proxy.clone(), Arc::default(), random::hex::<16>()?);
            self.host_proxy = Some(HostProxy {
                port,
                task: tasks::spawn(proxy::accept(gate.clone(), listener, Endpoint::Authenticated)),
                gate,
            });
        }
        Ok(self.host_proxy.as_ref().map(|proxy| (proxy.port, proxy.gate.password.clone())))
    }

    /// The CA in use, as srt's getter gives it.
    pub fn authority(&self) -> Result<Value> {
        self.sandbox
            .as_ref()
            .map_or(Ok(Value::Null), |sandbox| sandbox.state.planner.inspection.trust.export(&sandbox.policy()))
    }

    /// The read lists as srt's getter gives them: plain entries as they were written, and patterns expanded.
    pub fn file_lists(&self) -> Result<Value> {
        let policy = self.policy().ok_or(Error::Closed)?;
        let scanner = Scanner::default();
        let expand = |given: &PathEntry, entry: &Entry| match (
            given,
            entry.pattern.as_ref().and_then(|rule| Some((rule.base(), rule.glob.as_ref()?))),
        ) {
            (PathEntry::Literal { .. }, _) => Vec::new(),
            (PathEntry::Text(text), None) => vec![text.strip_suffix("/**").unwrap_or(text).to_owned()],
            (_, Some((base, glob))) => {
                scanner.matches(base, &[glob], false).direct.iter().map(|path| path.display().to_string()).collect()
            }
        };
        let list = |given: &[PathEntry], entries: &[Entry]| -> Vec<String> {
            given
                .iter()
                .filter(|given| !given.text().is_empty())
                .zip(entries)
                .flat_map(|(given, entry)| expand(given, entry))
                .collect()
        };
        let (files, entries) = (&policy.config.filesystem, &policy.entries);
        let denied = list(&files.deny_read, &entries.deny_read);

        Ok(json!({ "denyRead": denied, "allowRead": list(&files.allow_read, &entries.allow_read) }))
    }

    fn policy(&self) -> Option<Arc<Policy>> {
        self.sandbox.as_ref().map(|sandbox| sandbox.policy()).or_else(|| self.last_policy.clone())
    }

    fn open(&mut self, policy: Policy, options: Options) -> Result<Arc<Sandbox>> {
        let sandbox = Sandbox::open(&self.host, Arc::new(policy), options, self.command_lists.clone())?;
        self.sandbox.replace(sandbox.clone()).inspect(|earlier| earlier.retire());
        Ok(sandbox)
    }
}

fn read_policy(config: Value, origin: Origin) -> Result<(Policy, Vec<String>)> {
    let (policy, mut warnings) = Policy::of_manager(Layer::new(config, Strictness::Manager)?, Arc::new(origin))?;
    make_missing_folders(&policy).err().into_iter().for_each(|error| warnings.push(error.to_string()));
    Ok((policy, warnings))
}
