//! Makes each command's plan from its policy and from what the sandbox adds: private folders, a CA, masked secrets.

use std::path::PathBuf;
use std::sync::Arc;

use cordon_platform::{backend, links};
use cordon_policy::Policy;
use cordon_protocol::error::Step;
use cordon_protocol::outcome::Backend;
use cordon_protocol::plan::{Placeholder, Plan};
use cordon_protocol::{Error, Result};
use cordon_proxy::inspect::secrets::Secrets;
use cordon_proxy::tasks;

use super::inspection::Inspection;
use super::program_shims::ProgramShims;
use super::resources::HostResources;
use super::scratch::Scratch;
use crate::changes::location;
use crate::container::engines;
use crate::home::{Homes, lasting};
use crate::plan::worktree::Worktree;
use crate::plan::{self, CreatedEntries, FilePlanner, Overrides, SandboxContext, Scanner, private_tmp};
use crate::state_folder;

/// What all of one sandbox's plans draw on.
pub struct Planner {
    /// The CA and the masks.
    pub inspection: Inspection,
    /// The protected names that the sandbox's commands have created.
    pub created: Arc<CreatedEntries>,
    host: Arc<HostResources>,
    pub program_shims: ProgramShims,
    scratch: Scratch,
    homes: Homes,
    scanner: Arc<Scanner>,
    worktree: Option<Worktree>,
    /// Whether there is only one command.
    plans_once: bool,
    /// Files that steer the next launch: Cordon's own, the settings and the audit log.
    own_files: Vec<PathBuf>,
}

impl Planner {
    /// Makes the sandbox's private folder. `settings_files` are protected along with Cordon's own.
    pub fn new(
        host: &Arc<HostResources>,
        policy: &Policy,
        settings_files: &[PathBuf],
        plans_once: bool,
    ) -> Result<Self> {
        let scratch = host.scratch_space.create(policy)?;
        let audit_log = policy.config.audit_log.as_deref().map(|path| policy.anchor(path));
        Ok(Self {
            program_shims: ProgramShims::new(scratch.folder().join("programs")),
            inspection: Inspection::new(scratch.folder(), policy)?,
            created: Arc::default(),
            host: host.clone(),
            scratch,
            homes: Homes::default(),
            plans_once,
            scanner: Scanner::new(plans_once).into(),
            worktree: policy.config.git.worktree.then(|| Worktree::find(&policy.cwd)).flatten(),
            own_files: host.own_files.iter().chain(settings_files).cloned().chain(audit_log).collect(),
        })
    }

    /// The plan for a command under `policy`, while the sandbox's other commands run under `sandbox_wide`.
    pub fn plan(&self, policy: &Policy, sandbox_wide: &Policy, mut overrides: Overrides) -> Result<(Plan, Secrets)> {
        self.scratch.restore()?;
        let config = &policy.config;
        let in_container = config.container.is_some();
        if in_container && cfg!(target_os = "macos") {
            let cause = "Cordon's executable has to run inside, and on macOS it is not a Linux program";
            return Err(Error::unenforceable("container", cause, "use a Linux host, or drop the key"));
        }
        // Only these keys need the probe's findings, which planning would otherwise not wait for.
        let needs_features = config.filesystem.private_tmp
            || config.user_tools
            || config.git.vet_changes
            || config.filesystem.unprotect_created;
        let features = needs_features.then(|| self.host.features()).transpose()?;
        let has_broker =
            features.as_ref().is_some_and(|features| backend::has_broker(&plan::outline(policy), features));
        let has_mounts = features.as_ref().is_some_and(|features| {
            backend::choose(&plan::outline(policy), features).is_ok_and(|chosen| chosen == Backend::Namespaces)
        });
        let has_private_tmp = config.filesystem.private_tmp && has_mounts || in_container;
        let mut warnings = Vec::from_iter(self.scratch.warning());
        let home =
            self.homes.set_up(policy, || self.scratch.writable_folder("home", policy), has_mounts, &mut warnings)?;
        let mut context = SandboxContext {
            scratch_root: self.scratch.root().to_owned(),
            other_roots: self
                .scratch
                .usual_roots()
                .into_iter()
                .chain(state_folder::paths_to_hide(&policy.origin))
                .collect(),
            temp: self.scratch.writable_folder("tmp", policy)?,
            private_tmp: has_private_tmp.then(|| self.scratch.writable_folder("root-tmp", policy)).transpose()?,
            own_files: self.own_files.clone(),
            also_writable: match std::ptr::eq(sandbox_wide, policy) {
                true => Vec::new(),
                false => sandbox_wide.writable_rules(),
            },
            worktree: self.worktree.clone(),
            created: (config.filesystem.unprotect_created && has_broker).then(|| self.created.clone()),
            has_broker,
            ..SandboxContext::default()
        };
        if config.persist_home && home.is_some() {
            context.created.as_ref().inspect(|created| created.keep_beside(&lasting::path(policy)));
        }
        home.as_ref().inspect(|home| home.provide(policy, &mut context));
        // Java keeps its statistics in /tmp, whatever it is told.
        context.java_options.extend((config.user_tools && !has_private_tmp).then(|| "-XX:-UsePerfData".to_owned()));
        let programs = &policy.config.programs;
        if !programs.deny.is_empty() || !programs.ask.is_empty() {
            context.public_files.push(self.program_shims.parent.clone());
        }
        let masked = self.inspection.provide(policy, &mut context, &mut overrides)?;
        context.secret_files.extend(location::named_store(policy));
        let engine_folders = if in_container { engines::folders(policy) } else { Vec::new() };
        context.secret_files.extend(in_container.then(|| engines::files(policy)).into_iter().flatten());
        context.secret_files.extend(engine_folders.iter().cloned());
        let mut plan = plan::build(policy, &context, &overrides, &self.scanner)?;
        let as_folder = |path: PathBuf| (links::resolve(&path).real.into(), Placeholder::Folder);
        plan.files.placeholders.extend(engine_folders.into_iter().map(as_folder));
        home.inspect(|home| home.complete(policy, &mut plan.files));
        private_tmp::add(&mut plan, policy, &context, has_broker || in_container)
            .step("prepare the sandbox's own /tmp")?;
        if config.filesystem.private_tmp && !has_private_tmp {
            plan.files.limitations.push(private_tmp::WARNING.to_owned());
        }
        if cfg!(target_os = "macos") {
            crate::macos::complete(&mut plan, policy)?;
        }
        // Where a command could make the state folder, it could fill it before there is anything to hide.
        if plan.files.rules.allow_write.covers(&links::resolve(&state_folder::path(&policy.origin)).real) {
            // If the host cannot make it, the host cannot use it either.
            let _ = state_folder::create(policy);
        }
        plan.move_lock = (!self.plans_once).then(|| self.scratch.move_lock()).transpose()?;
        let tracking = || location::tracking(policy, &plan.files, context.writable_folders());
        plan.tracking = policy.config.changes.track.then(tracking);
        plan.files.warnings.extend(masked.warnings.into_iter().chain(warnings));
        Ok((plan, masked.secrets))
    }

    /// Searches the workspace in the background, so that the first command finds it known.
    pub fn look_ahead(&self, host: &HostResources, policy: Arc<Policy>) {
        let scanner = self.scanner.clone();
        let search = move || drop(FilePlanner::run(&policy, &SandboxContext::default(), &scanner));
        tasks::spawn_blocking(&host.runtime, search);
    }

    /// The commands' temporary folder, which this makes if it is missing.
    pub fn temp_folder(&self, policy: &Policy) -> Result<PathBuf> {
        self.scratch.restore().and_then(|()| self.scratch.writable_folder("tmp", policy))
    }

    /// The folder that holds all that is the sandbox's own. Commands can see only parts of it.
    #[cfg(target_os = "linux")]
    pub fn private_folder(&self) -> &std::path::Path {
        self.scratch.folder()
    }

    /// Removes the sandbox's private folders.
    pub fn remove_folders(&self) {
        self.homes.release();
        self.scratch.remove();
    }
}
