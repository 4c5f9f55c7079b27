//! Says what a [`Strategy`] enforces, and words the warnings for what it holds less well.

use cordon_protocol::features::Features;
use cordon_protocol::journal::WITHOUT_BROKER;
use cordon_protocol::outcome::{Backend, Enforcement};
use cordon_protocol::plan::{Network, Plan};
use cordon_protocol::{Error, Result};
use cordon_rules::values::{Guarantee, ProcessScope};

use super::cures::{BROKER_CURE, NAMESPACE_CURE};
use super::mount_limit;
use super::strategy::{Strategy, UnixGuard, allow_pattern_without_mount, why_no_namespaces};

/// What this host enforces for an ordinary policy.
pub fn enforcement(features: &Features) -> Enforcement {
    match Strategy::for_host(features, false, false) {
        Ok(strategy) => of_host(&strategy, features),
        Err(error) => Enforcement::none(error.to_string()),
    }
}

/// What this host enforces of `plan`. It is an error if a rule, or a guarantee that the plan requires, cannot be held.
pub fn assess(plan: &Plan, features: &Features, shares_network: bool) -> Result<Enforcement> {
    let mut strategy = Strategy::outline(&plan.outline(), features)?;
    let mut enforcement = of_host(&strategy, features);
    strategy.fit(plan, features)?;
    if strategy.has_namespaces {
        mount_limit::check(&plan.files, strategy.uses_placeholders)?;
    }
    enforcement.warnings.extend(plan_warnings(&strategy, plan, shares_network));
    settle(enforcement, plan, strategy.has_broker)
}

/// Takes out the guarantees that the plan itself gives up, and fails if it requires one that does not hold.
pub(super) fn settle(mut enforcement: Enforcement, plan: &Plan, has_broker: bool) -> Result<Enforcement> {
    let ignores_case = plan.files.ignores_case && !has_broker;
    let given_up = [
        (Guarantee::Network, plan.network == Network::Host),
        (Guarantee::UnixSockets, plan.unix_sockets.is_none()),
        (Guarantee::Reads, ignores_case),
        (Guarantee::ProtectedNames, ignores_case),
    ];
    enforcement.guarantees.extend(given_up.into_iter().filter(|(_, is)| *is).map(|(guarantee, _)| (guarantee, false)));

    let Enforcement { guarantees, warnings, .. } = &enforcement;
    let Some(missing) = plan.required.iter().find(|it| guarantees.get(it) != Some(&true)) else {
        return Ok(enforcement);
    };
    let cause = if warnings.is_empty() { "the policy itself gives it up".to_owned() } else { warnings.join("; ") };
    Err(Error::unenforceable(format_args!("require {:?}", missing.name()), cause, "see `cordon doctor`"))
}

fn of_host(strategy: &Strategy, features: &Features) -> Enforcement {
    let holds = |guarantee| match guarantee {
        Guarantee::Reads | Guarantee::Network => true,
        Guarantee::Writes => strategy.has_landlock_files || strategy.has_broker || strategy.allows_nesting,
        Guarantee::ProtectedNames | Guarantee::UnixSockets => !strategy.allows_nesting,
        Guarantee::ProcessIsolation => strategy.has_fresh_proc,
    };
    let backend = if strategy.has_namespaces { Backend::Namespaces } else { Backend::Landlock };
    Enforcement::holding(backend, holds, host_warnings(strategy, features))
}

fn host_warnings(strategy: &Strategy, features: &Features) -> Vec<String> {
    let Strategy { has_broker, has_landlock_files, allows_nesting, .. } = *strategy;
    let mut warnings = Vec::new();
    if !strategy.has_fresh_proc {
        let cause = why_no_namespaces(features, strategy.has_namespaces);
        let ports = match strategy.has_namespaces {
            true => "",
            false => " and its loopback ports, which two sandboxes cannot both use",
        };
        let cause = cause.as_deref().unwrap_or("a fresh /proc is withheld");
        warnings.push(format!(
            "{cause}, so commands can see the host's processes and share its IPC{ports}. To mend it, {NAMESPACE_CURE}"
        ));
    }
    if allows_nesting {
        warnings.push(
            "allowNestedUserNamespaces leaves the host's Unix sockets reachable, and lets a command move protected \
             names and denied paths that lie in a writable folder"
                .into(),
        );
    } else if let Err(cause) = &features.listener {
        warnings.push(format!(
            "there is no broker ({cause}), so placeholders guard absent names and refused writes go unreported. To \
             mend it, {BROKER_CURE}"
        ));
    }
    let fixed = [
        (
            strategy.unix_sockets == UnixGuard::RefuseAll,
            "commands cannot use Unix sockets, even their own, unless network.allowAllUnixSockets",
        ),
        (
            !has_broker,
            "with no broker, a command can change the mode and times of a file that it was given as a descriptor",
        ),
        (
            !has_landlock_files && !has_broker,
            "with neither Landlock nor the broker, a command can write to the host's FIFOs and reopen a file that it \
             was given as a descriptor",
        ),
        (
            !has_landlock_files && has_broker,
            "the kernel has no Landlock, so the mounts and the broker have no second wall. To mend it, add landlock \
             to the lsm= boot option",
        ),
    ];
    warnings.extend(fixed.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()));
    warnings
}

fn plan_warnings(strategy: &Strategy, plan: &Plan, shares_network: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    if plan.process_scope == ProcessScope::Sandbox && !strategy.shares_processes {
        let missing = if strategy.has_broker { "Landlock" } else { "the broker" };
        warnings.push(format!(
            "processScope \"sandbox\" needs {missing}, so commands cannot signal each other, and what one leaves \
             running ends with it"
        ));
    }
    if !strategy.has_broker {
        warnings.extend(warnings_without_broker(plan, shares_network));
    }
    warnings
}

pub(super) fn warnings_without_broker(plan: &Plan, shares_network: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    if plan.files.ignores_case {
        warnings.push(String::from(
            "a denied path is on a volume that ignores case. With no broker, some such file systems let it be reached \
             in another case",
        ));
    }
    warnings.extend(plan.tracking.as_ref().map(|_| WITHOUT_BROKER.to_owned()));
    warnings.extend(plan.warnings_without_broker());
    if !plan.files.worktree_folders.is_empty() {
        warnings.push("with no broker, git.worktree cannot keep the repository's other branches closed".into());
    } else if let Some(rule) = allow_pattern_without_mount(plan) {
        warnings.push(format!("with no broker, {} opens only what exists when a command starts", rule.source));
    }
    if shares_network {
        warnings.push("with no broker, only programs that honour proxy variables reach the network".into());
    }
    warnings
}
