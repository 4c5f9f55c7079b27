//! One command's rules as plain data: links followed, protected names found, patterns still patterns.

pub mod environment;
mod files;
mod folder;
pub mod links;
mod protected;
mod readable;
mod scan;
mod stamp;
mod survey;
pub mod worktree;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::environment::Environment;
pub use self::files::{FilePlan, Placeholder};
pub use self::readable::CREDENTIAL_STORES;
pub use self::scan::Scanner;
use self::worktree::Worktree;
use crate::policy::Policy;
use crate::policy::config::{AbsentNames, Guarantee, Identity, Limits, NetworkMode, Stance};
use crate::policy::paths::{PathRule, PathSet};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub files: FilePlan,
    pub network: Network,
    /// The host's Unix sockets that may be reached. `None` for all of them.
    pub unix_sockets: Option<PathSet>,
    pub environment: Environment,
    /// Where the command starts, if not where it was launched.
    pub cwd: Option<OsString>,
    /// The sandbox's private temporary folder.
    pub temp: OsString,
    /// A file that the sandbox's brokers lock, so that one command's rename cannot race another's check of a pattern.
    pub move_lock: Option<OsString>,
    pub limits: Limits,
    pub run_as: Option<Identity>,
    pub devices: Vec<String>,
    pub required: Vec<Guarantee>,
    pub linux: LinuxOptions,
    pub macos: MacOptions,
}

/// The part of a plan that takes no search, so that a launcher can start on it while the rest is made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    pub network: Network,
    pub limits: Limits,
    pub run_as: Option<Identity>,
    pub linux: LinuxOptions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Network {
    /// The host's own, unfiltered.
    Host,
    /// Only what the gate lets through.
    Gated {
        /// Loopback ports that lead to the host rather than to the command's own servers.
        host_ports: BTreeSet<u16>,
        /// Every port that the allow list names.
        named_ports: BTreeSet<u16>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinuxOptions {
    pub absent_names: AbsentNames,
    pub report_reads: bool,
    pub denied_calls: Vec<String>,
    pub allow_user_namespaces: bool,
    pub allow_host_proc: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MacOptions {
    pub allow_by_default: bool,
    pub allow_local_binding: bool,
    pub local_ports: Vec<u16>,
    /// No gate stands before the host's loopback, so the profile has to leave these out.
    pub denied_host_ports: BTreeSet<u16>,
    pub mach_services: Vec<String>,
    pub allow_pty: bool,
    pub allow_apple_events: bool,
    pub allow_trust_service: bool,
    pub has_own_http_proxy: bool,
    pub has_own_socks_proxy: bool,
}

/// What the sandbox adds to the policy.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// Holds the private folders of every sandbox of this user.
    pub scratch_root: PathBuf,
    pub temp: PathBuf,
    pub private_home: Option<PathBuf>,
    /// Files that steer the next launch: Cordon's own, the settings, the audit log.
    pub own_files: Vec<PathBuf>,
    /// Folders that the sandbox's other commands can write, where a link is no more trusted than in this one's.
    pub also_writable: Vec<PathRule>,
    pub worktree: Option<Worktree>,
    /// Files that commands must be able to read.
    pub public_files: Vec<PathBuf>,
    /// Files that commands must not be able to read.
    pub secret_files: Vec<PathBuf>,
    /// What commands see in place of these files.
    pub masked_files: Vec<(PathBuf, Vec<u8>)>,
    /// Variables that win over the policy's `env`. `None` withholds one.
    pub variables: BTreeMap<String, Option<String>>,
}

/// What one command adds to the policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
}

impl Outline {
    pub fn new(policy: &Policy) -> Self {
        let Policy { config, network, .. } = policy;
        Self {
            network: match config.network.mode {
                NetworkMode::Open => Network::Host,
                _ => Network::Gated { host_ports: network.host_ports().clone(), named_ports: network.named_ports() },
            },
            limits: config.limits,
            run_as: config.run_as,
            linux: LinuxOptions {
                absent_names: config.filesystem.absent_names,
                report_reads: config.filesystem.report_reads,
                denied_calls: config.deny_syscalls.clone(),
                allow_user_namespaces: config.allow_nested_user_namespaces,
                allow_host_proc: config.enable_weaker_nested_sandbox,
            },
        }
    }
}

impl Plan {
    pub fn new(policy: &Policy, surroundings: &Surroundings, overrides: &Overrides, scanner: &Scanner) -> Self {
        let config = &policy.config;
        let Outline { network, limits, run_as, linux } = Outline::new(policy);
        let files = FilePlan::new(policy, surroundings, scanner);
        Self {
            network,
            unix_sockets: (!config.network.allow_all_unix_sockets)
                .then(|| listed_sockets(policy, surroundings, &files)),
            environment: Environment::new(policy, surroundings, overrides),
            cwd: overrides.cwd.as_deref().or(config.cwd.as_ref().map(|_| ".")).map(|cwd| policy.anchor(cwd).into()),
            temp: surroundings.temp.clone().into(),
            move_lock: None,
            limits,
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
        }
    }

    pub fn outline(&self) -> Outline {
        Outline { network: self.network.clone(), limits: self.limits, run_as: self.run_as, linux: self.linux.clone() }
    }

    pub fn temp(&self) -> &Path {
        Path::new(&self.temp)
    }
}

fn listed_sockets(policy: &Policy, surroundings: &Surroundings, files: &FilePlan) -> PathSet {
    let listed =
        policy.config.network.allow_unix_sockets.iter().filter(|entry| !entry.is_empty()).filter_map(|entry| {
            let resolved = links::resolve(&policy.anchor(entry));
            let planted = resolved.links.iter().any(|link| files.rules.allow_write.covers(link));
            (!planted).then(|| PathRule::literal(resolved.real, format!("network.allowUnixSockets {entry:?}")))
        });
    let private = std::iter::once(&surroundings.temp).chain(&surroundings.private_home);
    listed.chain(private.map(|folder| PathRule::literal(folder, "the sandbox's own folder"))).collect()
}
