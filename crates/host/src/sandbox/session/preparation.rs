//! Works out what a launcher is told: first an outline, which it can start on, and then the plan.

use std::sync::Arc;

use cordon_platform::{backend, random};
use cordon_policy::Policy;
use cordon_protocol::Result;
use cordon_protocol::error::Step;
use cordon_protocol::messages::Launch;
use cordon_protocol::outcome::Backend;
use cordon_protocol::plan::{Network, Plan};
use cordon_proxy::CommandContext;
use cordon_rules::values::ProcessScope;

use super::platform::{self, Placement, Shared};
use crate::sandbox::command::Command;

/// The first step, which searches nothing. `snapshot` is the policy that the command's ticket fixed, if it did.
pub fn outline(
    command: &Command,
    snapshot: Option<Arc<Policy>>,
    withheld_descriptors: Vec<i32>,
) -> Result<(Arc<Policy>, Launch, Shared)> {
    let sandbox = &command.sandbox;
    sandbox.ensure_open()?;
    let policy = command.policy_over(&snapshot.unwrap_or_else(|| sandbox.policy()))?;
    let mut outline = crate::plan::outline(&policy);
    if command.is_offline() {
        outline.network = Network::Gated { host_ports: [].into(), named_ports: [].into() };
    }
    if command.is_offline() || sandbox.options.runs_one_command {
        // The sandbox ends with this command, so nothing can outlast it.
        outline.process_scope = ProcessScope::Command;
    }
    let features = sandbox.host.features()?;
    let shared = platform::of(&policy).share(sandbox, &outline, &features)?;
    let launch = Launch {
        outline,
        features,
        password: random::hex::<16>()?,
        has_own_network_rules: command.has_own_key("network") || command.has_own_key("credentials"),
        shares_network: shared.network.is_some(),
        explains_limits: sandbox.options.runs_one_command || !sandbox.options.reports_commands,
        keeps_orphans: shared.keeps_orphans,
        first_process: shared.processes.as_ref().map(|namespace| namespace.first_process),
        withheld_descriptors,
    };
    Ok((policy, launch, shared))
}

/// The second step, which searches the workspace. It also returns the back end that will enforce the plan, and the
/// command's container if it has one.
pub fn plan(command: &Arc<Command>, policy: &Policy, launch: Launch) -> Result<(Plan, Backend, Option<Placement>)> {
    let (sandbox, platform) = (&command.sandbox, platform::of(policy));
    let (mut plan, secrets) = sandbox.plan(policy, command.options.overrides.clone())?;
    command.secrets.get_or_init(|| secrets);
    (plan.network, plan.process_scope) = (launch.outline.network.clone(), launch.outline.process_scope);
    let backend = platform.assess(&plan, &launch.features, sandbox.options.shares_network)?.backend;
    plan.files.warnings.extend(crate::sandbox::inspection::unshown_files(&plan, backend));
    let has_broker = backend::has_broker(&plan.outline(), &launch.features);
    // Its placeholders are then there before the command's changes are recorded.
    let placement = platform.place(command, policy, &plan, &launch)?;
    if let Some((tracker, tracking)) = sandbox.changes.tracker(policy)?.zip(plan.tracking.clone()) {
        let tracked = tracker.track(&command.id, tracking, has_broker, command.options.is_shell);
        let _ = command.tracked.set(tracked.step("start to record the command's changes")?);
    }
    super::asking::fit(&mut plan, command, has_broker)?;
    Ok((plan, backend, placement))
}
