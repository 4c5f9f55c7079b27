//! The container level: which container a command runs in.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cordon_platform::linux::container::{assess, layout, unguarded_links};
use cordon_policy::Policy;
use cordon_protocol::container::Layout;
use cordon_protocol::error::Step;
use cordon_protocol::features::Features;
use cordon_protocol::messages::{Endpoint, Launch};
use cordon_protocol::outcome::Enforcement;
use cordon_protocol::plan::{Network, Outline, Plan};
use cordon_protocol::{Error, Result};
use cordon_rules::values::ProcessScope;

use super::interface::{Image, Placement, Platform, Shared};
use crate::container::{Container, Tenant, engines};
use crate::sandbox::command::Command;
use crate::sandbox::state::SandboxState;

const MAX_ATTEMPTS: usize = 3;
const SEPARATE_CONTAINER: &str = "this command runs in another container than those that are still running, since it needs other \
                     mounts or has network rules of its own. It shares neither loopback nor processes with them";
const OPEN_STREAMS: &str = "under this runtime a hostile command may be able to open the container's own streams, and so \
                            keep an abort from arriving or fake its end. Its limits still hold, and close still ends it";
const UNCOUNTED_WRITES: &str = "this runtime's kernel does not count writes to storage, so limits.maxDiskMB is an \
                                estimate that misses what short-lived processes write";

pub struct InContainer;

impl Platform for InContainer {
    fn assess(&self, plan: &Plan, _: &Features, _: bool) -> Result<Enforcement> {
        assess(plan)
    }

    fn share(&self, _: &SandboxState, outline: &Outline, _: &Features) -> Result<Shared> {
        Ok(Shared { keeps_orphans: outline.process_scope == ProcessScope::Sandbox, ..Shared::default() })
    }

    fn start_container(&self, sandbox: &SandboxState, policy: &Policy, plan: &Plan) -> Result<Option<Image>> {
        let mut shared = sandbox.containers.shared();
        let started = shared.insert(start(sandbox, policy, layout(plan)?)?).started;
        let mut warnings = Vec::new();
        if !started.is_real_linux {
            warnings.push(OPEN_STREAMS.to_owned());
            warnings.extend(plan.limits.max_disk_mb.map(|_| UNCOUNTED_WRITES.to_owned()));
        }
        Ok(Some(Image { has_bash: started.has_bash, warnings }))
    }

    fn place(
        &self,
        command: &Arc<Command>,
        policy: &Policy,
        plan: &Plan,
        launch: &Launch,
    ) -> Result<Option<Placement>> {
        let (sandbox, layout) = (&command.sandbox, layout(plan)?);
        let join = |container: Arc<Container>| {
            // The sandbox's enforcement has said this of its own limit. The command line has no enforcement to show.
            let is_untold = sandbox.policy().config.limits.max_disk_mb.is_none() || sandbox.options.runs_one_command;
            if plan.limits.max_disk_mb.is_some() && !container.started.is_real_linux && is_untold {
                command.warn(UNCOUNTED_WRITES.to_owned());
            }
            let host_ports =
                if let Network::Gated { host_ports, .. } = &plan.network { host_ports.clone() } else { [].into() };
            let init = container.run(sandbox.host.next_id(), Arc::<Command>::downgrade(command), host_ports);
            init.map(|init| Some(Placement { init: Some(init?), container })).step("start an init in the container")
        };
        // Commands in one container can use each other's proxy ports, and read each other's variables.
        let may_share = !launch.has_own_network_rules && command.options.custom.is_none();
        let mut shared = sandbox.containers.shared();
        if let Some(container) = shared.clone().filter(|container| may_share && container.layout == layout) {
            match join(container)? {
                None => *shared = None,
                placed => return Ok(placed),
            }
        }

        let has_own_mounts = ["filesystem", "git", "home", "runAs"].iter().any(|key| command.has_own_key(key));
        let is_kept = may_share && !has_own_mounts && !sandbox.options.runs_one_command;
        let was_idle = shared.as_ref().is_some_and(|container| Arc::strong_count(container) == 1);
        if sandbox.containers.running().len() > usize::from(was_idle) {
            command.warn(SEPARATE_CONTAINER.to_owned());
        }
        // Other commands wait only for a container that they can use.
        let shared = is_kept.then_some(shared);
        let container = start(sandbox, policy, layout)?;
        unguarded_links(&container.layout).into_iter().for_each(|warning| command.warn(warning));
        if let Some(mut shared) = shared.filter(|_| !sandbox.is_offline()) {
            *shared = Some(container.clone());
        }
        join(container)?
            .ok_or_else(|| Error::Refused("the container stopped as soon as it had started".into()))
            .map(Some)
    }
}

fn start(sandbox: &SandboxState, policy: &Policy, layout: Layout) -> Result<Arc<Container>> {
    let attempt = || {
        sandbox.ensure_open()?;
        let scaffold = sandbox.planner.private_folder().join(format!("container-{}", sandbox.host.next_id()));
        Container::start(&sandbox.host.executable, engines::spec(policy, &sandbox.policy(), layout.clone(), scaffold)?)
    };
    // The shim refuses to go on if a mounted path changes while the engine starts.
    let settled = (1..MAX_ATTEMPTS).map(|_| attempt()).find(|started| !matches!(started, Err(Error::Refused(_))));
    Ok(sandbox.containers.add(settled.unwrap_or_else(attempt)?))
}

impl Tenant for Command {
    fn adopt(&self, client: TcpStream, endpoint: Endpoint) {
        let _in_runtime = self.sandbox.host.runtime.enter();
        let client = client.set_nonblocking(true).and_then(|()| tokio::net::TcpStream::from_std(client));
        if let Some((gate, client)) = self.gate.get().and_then(std::sync::Weak::upgrade).zip(client.ok()) {
            cordon_proxy::adopt(&gate, client, endpoint);
        }
    }

    fn evict(&self, cause: &str) {
        if !self.has_ended.load(Ordering::Relaxed) {
            self.warn(format!("the command was ended with its container: {cause}"));
        }
    }
}
