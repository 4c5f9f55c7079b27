//! Turns a policy into one command's plan: follows links, finds protected names and searches for patterns.

pub mod asking;
mod closed_folders;
mod context;
mod created;
pub mod credential_stores;
mod deep_search;
pub mod environment;
mod files;
mod folder;
mod git_files;
mod git_keys;
mod ordinary;
mod own_repository;
mod planner;
mod private_folders;
pub mod private_tmp;
mod protected;
mod readable;
mod replaceable;
mod scan;
mod stamp;
mod survey;
mod tracked;
mod volume_case;
pub mod worktree;

use cordon_platform::links;
use cordon_policy::Policy;
use cordon_policy::config::{NetworkMode, Stance};
use cordon_protocol::Result;
use cordon_protocol::plan::{FilePlan, LinuxOptions, MacOptions, Network, Outline, Plan};
use cordon_rules::paths::{PathRule, PathSet};

pub use self::context::{Overrides, SandboxContext};
pub use self::created::CreatedEntries;
pub use self::planner::FilePlanner;
pub use self::scan::Scanner;

/// The part of a plan that takes no search.
pub fn outline(policy: &Policy) -> Outline {
    let Policy { config, network, .. } = policy;
    Outline {
        network: match config.network.mode {
            NetworkMode::Open => Network::Host,
            _ => Network::Gated { host_ports: network.host_ports().clone(), named_ports: network.named_ports() },
        },
        limits: config.limits,
        process_scope: config.process_scope,
        run_as: config.run_as,
        linux: LinuxOptions {
            in_container: config.container.is_some(),
            absent_names: config.filesystem.absent_names,
            report_reads: config.filesystem.report_reads,
            denied_calls: config.deny_syscalls.clone(),
            allow_user_namespaces: config.allow_nested_user_namespaces,
            allow_host_proc: config.enable_weaker_nested_sandbox,
        },
    }
}

/// Fails if a folder that a rule leads through cannot be entered.
pub fn build(policy: &Policy, context: &SandboxContext, overrides: &Overrides, scanner: &Scanner) -> Result<Plan> {
    let config = &policy.config;
    let Outline { network, limits, process_scope, run_as, linux } = outline(policy);
    let files = FilePlanner::run(policy, context, scanner)?;
    let mut environment = environment::build(policy, context, overrides);
    if !files.stand_ins.is_empty() {
        // A stand-in has the size and time of the file that it hides, but not its inode.
        environment.git_config.push(("core.checkStat".to_owned(), "minimal".to_owned()));
    }
    Ok(Plan {
        programs: cordon_policy::programs::rules(&config.programs.deny, &config.programs.ask),
        network,
        unix_sockets: (!config.network.allow_all_unix_sockets).then(|| listed_sockets(policy, context, &files)),
        environment,
        cwd: overrides.cwd.as_deref().or(config.cwd.as_ref().map(|_| ".")).map(|cwd| policy.anchor(cwd).into()),
        temp: context.temp.clone().into(),
        move_lock: None,
        tracking: None,
        trust_bundle: context.trust_bundle.clone().map(Into::into),
        limits,
        process_scope,
        run_as,
        devices: config.filesystem.allow_devices.clone(),
        required: config.require.clone(),
        linux,
        macos: MacOptions {
            allow_by_default: config.default == Some(Stance::Allow),
            allow_local_binding: config.network.allow_local_binding,
            local_ports: config.network.allow_local_ports.iter().map(|port| port.get()).collect(),
            denied_host_ports: policy.network.denied_host_ports(),
            mach_services: config.network.allow_mach_lookup.clone(),
            allow_pty: config.allow_pty,
            allow_apple_events: config.allow_apple_events,
            allow_trust_service: config.enable_weaker_network_isolation,
            has_own_http_proxy: config.network.http_proxy_port.is_some(),
            has_own_socks_proxy: config.network.socks_proxy_port.is_some(),
        },
        files,
    })
}

fn listed_sockets(policy: &Policy, context: &SandboxContext, files: &FilePlan) -> PathSet {
    let listed =
        policy.config.network.allow_unix_sockets.iter().filter(|entry| !entry.is_empty()).filter_map(|entry| {
            let resolved = links::resolve(&policy.anchor(entry));
            let planted = resolved.links.iter().any(|link| files.rules.allow_write.covers(link));
            (!planted).then(|| PathRule::literal(resolved.real, format!("network.allowUnixSockets {entry:?}")))
        });
    let private = context.writable_folders();
    listed.chain(private.map(|folder| PathRule::literal(folder, "the sandbox's own folder"))).collect()
}
