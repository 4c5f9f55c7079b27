//! The configuration as users write it. The JSON Schema and the TypeScript types are generated from this file, so
//! its doc comments are what editors show. After `=>`, each key names [how it merges](crate::merge).

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU64};

use serde::{Deserialize, Serialize};

use crate::callback::{Callback, Callbacks};
use crate::host_groups::HostGroup;
use crate::inspection::{CredentialsConfig, MitmProxyConfig, RequestRule, TargetHandling, TlsTerminateConfig};
use crate::merge::{Append, Chain, CustomKeepsOn, CustomReplaces, Fixed, Merging, Nested, Replace, Section, Stage};
use crate::merge::{choice, merge_rules, section};
use crate::programs::ProgramEntry;

pub use cordon_rules::values::{AbsentNames, Engine, Guarantee, Identity, Limits, ProcessScope};

section! {
    /// What a sandbox allows. Every key is optional.
    #[cfg_attr(test, schemars(rename = "Policy"))]
    pub struct Config {
        /// For editors: where the JSON Schema is.
        #[serde(rename = "$schema")]
        pub schema: Option<String> => Replace,
        /// Appears in events and in the audit log.
        pub name: Option<String> => Replace,
        /// Anchors the relative paths of every layer, and is where commands start.
        pub cwd: Option<String> => Fixed,
        /// macOS: `allow` permits every operation that no rule names.
        pub default: Option<Stance> => Replace,
        pub network: NetworkConfig => Nested,
        pub filesystem: FilesystemConfig => Nested,
        pub credentials: CredentialsConfig => CustomReplaces<Nested>,
        pub git: GitConfig => Nested,
        pub changes: ChangesConfig => Nested,
        pub programs: ProgramsConfig => Nested,
        /// Linux: run commands in an image, through a container engine.
        pub container: Option<ContainerConfig> => Fixed<Nested>,
        /// A writable HOME: a path, or `private` for one that goes with the sandbox.
        pub home: Option<String> => Replace,
        /// Keep the private home from run to run, one for each `cwd`, in the user's state folder.
        pub persist_home: bool => Replace,
        /// Give the private home the user's registry settings, without tokens, and the tools that they have installed.
        pub user_tools: bool => Replace,
        pub env: EnvConfig => Nested,
        pub limits: Limits => Nested,
        /// `sandbox`: its commands see and signal each other, and what one leaves running lasts until `close`. The
        /// default is `command`: each command has its processes to itself, and they end with it.
        pub process_scope: ProcessScope => Replace,
        /// For a host that is root: whom commands run as.
        pub run_as: Option<Identity> => Replace,
        /// Linux: more system calls to refuse, by name.
        pub deny_syscalls: Vec<String> => Append,
        /// Guarantees without which nothing may run.
        pub require: Vec<Guarantee> => Append,
        /// A JSON Lines file that gets every event and every allowed connection.
        pub audit_log: Option<String> => Fixed,
        /// From text in a command (`*` for all) to text in the violations that are not reported for it.
        pub ignore_violations: BTreeMap<String, Vec<String>> => CustomReplaces<Append>,
        /// How many levels beneath a writable folder are searched for protected names, from 1 to 10.
        pub mandatory_deny_search_depth: Option<u8> => Replace,
        /// Linux: use namespaces even where a fresh `/proc` cannot be mounted.
        pub enable_weaker_nested_sandbox: bool => Replace,
        /// Linux: let commands make user namespaces, as a sandbox inside the sandbox must.
        pub allow_nested_user_namespaces: bool => Replace,
        /// macOS: allow the system's certificate service, which Go programs need.
        pub enable_weaker_network_isolation: bool => Replace,
        /// macOS: allow Apple Events and opening applications.
        pub allow_apple_events: bool => Replace,
        /// macOS: allow pseudo-terminals.
        pub allow_pty: bool => Replace,
        /// Accepted and unused.
        pub ripgrep: Option<RipgrepConfig> => Replace,
        /// Accepted and unused.
        pub seccomp: Option<SeccompConfig> => Nested,
        /// Accepted and unused.
        pub bwrap_path: Option<String> => Replace,
        /// Accepted and unused.
        pub socat_path: Option<String> => Replace,
        /// Accepted and unused.
        pub java_agent_jar_path: Option<String> => Replace,
        /// Accepted and unused.
        pub windows: Option<WindowsConfig> => Nested,
    }

    pub struct NetworkConfig {
        /// `monitor` lets unlisted hosts through and reports them. `open` is the host's own network.
        pub mode: NetworkMode => Replace,
        /// Only `deny`. It must be said when the top-level `default` is `allow`.
        pub default: Option<Stance> => Replace,
        /// Names, `*.` wildcards and IP addresses, each with an optional `:port`.
        pub allowed_domains: Vec<String> => CustomReplaces<Append>,
        /// Named groups of hosts to allow, such as `npm`, `pypi` or `github`.
        pub allowed_groups: Vec<HostGroup> => CustomReplaces<Append>,
        /// Wins over every allow. `*` and `*:22` are valid here.
        pub denied_domains: Vec<String> => Append,
        /// From an entry of `deniedDomains` to what a refused command is told.
        pub denied_domain_reasons: BTreeMap<String, String> => Append,
        /// Refuse unlisted hosts without asking.
        pub strict_allowlist: bool => CustomKeepsOn,
        /// More addresses and CIDR ranges that an allowed name must not resolve to.
        pub denied_resolved_addresses: Vec<String> => Append,
        /// The host's Unix sockets, or folders of them, that commands may connect to.
        pub allow_unix_sockets: Vec<String> => CustomReplaces<Append>,
        /// Let commands connect to every Unix socket of the host.
        pub allow_all_unix_sockets: bool => Replace,
        /// macOS: let commands listen on, and connect to, any loopback port.
        pub allow_local_binding: bool => Replace,
        /// macOS: loopback ports that commands may connect to.
        pub allow_local_ports: Vec<NonZeroU16> => CustomReplaces<Append>,
        /// macOS: more Mach services, each with an optional trailing `*`.
        pub allow_mach_lookup: Vec<String> => CustomReplaces<Append>,
        /// Hand HTTP proxy traffic to your own proxy on this loopback port. It then does all the filtering.
        pub http_proxy_port: Option<NonZeroU16> => Replace,
        /// Hand SOCKS traffic to your own proxy on this loopback port. It then does all the filtering.
        pub socks_proxy_port: Option<NonZeroU16> => Replace,
        /// Where allowed traffic goes next. The default comes from the host's proxy variables.
        pub parent_proxy: ParentProxyConfig => CustomReplaces<Nested>,
        /// Where GET and HEAD requests may go: a host, then an optional path.
        pub allow_read: Vec<RequestRule> => CustomReplaces<Append>,
        /// Where any request may go.
        pub allow_write: Vec<RequestRule> => CustomReplaces<Append>,
        /// Where every request needs a yes from `ruleCallbacks.ask`.
        pub ask_read: Vec<RequestRule> => Append,
        /// Where requests other than GET and HEAD need a yes from `ruleCallbacks.ask`.
        pub ask_write: Vec<RequestRule> => Append,
        /// Where no request may go.
        pub deny_read: Vec<RequestRule> => Append,
        /// Where only GET and HEAD requests may go.
        pub deny_write: Vec<RequestRule> => Append,
        /// Answers the `when` conditions and the questions of request rules.
        pub rule_callbacks: Option<Callback> => Replace,
        /// Decides each request that the proxy can read.
        pub filter_request: Option<Callbacks> => Chain,
        /// Let `filterRequest` set headers on plain HTTP requests too.
        pub allow_plaintext_header_set: bool => Replace,
        /// Headers to take out of every response that the proxy can read.
        pub strip_response_headers: Vec<String> => Append,
        /// Refuse tunnels whose requests the proxy cannot read.
        pub refuse_opaque_tunnels: bool => CustomKeepsOn,
        /// Refuse a `Host` header or a TLS server name that differs from the host connected to.
        pub require_host_match: bool => CustomKeepsOn,
        /// What to do with a request target that servers could read in more than one way.
        pub ambiguous_request_target: Option<TargetHandling> => Replace,
        /// End TLS in the proxy, so that rules and masking apply to HTTPS.
        pub tls_terminate: Option<TlsTerminateConfig> => CustomReplaces<Nested>,
        /// Hand some hosts to your own proxy on a Unix socket.
        pub mitm_proxy: Option<MitmProxyConfig> => Append,
    }

    pub struct ParentProxyConfig {
        /// The proxy for plain HTTP: an `http:`, `https:`, `socks5:` or `socks5h:` URL.
        pub http: Option<String> => Replace,
        /// The proxy for tunnels. The default is `http`.
        pub https: Option<String> => Replace,
        /// Comma-separated names, suffixes and CIDR ranges that are reached directly.
        pub no_proxy: Option<String> => Replace,
    }

    pub struct FilesystemConfig {
        /// `allow` makes everything writable but `denyWrite`, with no protected names.
        pub default: Option<Stance> => Replace,
        /// Ignore every file rule.
        pub disabled: Option<bool> => Replace,
        /// Paths and patterns to hide.
        pub deny_read: Vec<PathEntry> => CustomReplaces<Append>,
        /// Paths and patterns to reopen inside hidden ones.
        pub allow_read: Vec<PathEntry> => CustomReplaces<Append>,
        /// Paths and patterns that may be written.
        pub allow_write: Vec<PathEntry> => CustomReplaces<Append>,
        /// Paths and patterns that may not be written, present or not. Wins over `allowWrite`.
        pub deny_write: Vec<PathEntry> => CustomReplaces<Append>,
        /// Paths and patterns where a write waits for `approve`. Wins over `allowWrite`, and `denyWrite` wins over it.
        pub ask_write: Vec<PathEntry> => Append,
        /// Let commands change a repository's config, and add worktrees. Hooks stay closed.
        pub allow_git_config: bool => Replace,
        /// `deny`: only `allowRead`, `allowWrite`, the system's folders and the toolchains on PATH can be read.
        pub read_default: Option<Stance> => Replace,
        /// Report refused reads too. On Linux that slows every `open` a little.
        pub report_reads: bool => Replace,
        /// How Linux guards protected names that do not exist yet.
        pub absent_names: AbsentNames => Replace,
        /// More names to protect as the always-protected ones are. One that ends in `/` is a folder.
        pub protect: Vec<String> => Append,
        /// Always-protected names to open, such as `.vscode`.
        pub unprotect: Vec<String> => CustomReplaces<Append>,
        /// Give commands a writable `/tmp` that is the sandbox's own. That takes namespaces: elsewhere there is a warning.
        pub private_tmp: bool => Replace,
        /// Leave the protected names that the sandbox's own commands created, such as those of a clone, writable.
        pub unprotect_created: bool => Replace,
        /// Devices to pass in, such as `/dev/kvm`.
        pub allow_devices: Vec<String> => CustomReplaces<Append>,
    }

    pub struct GitConfig {
        /// Repositories that git should trust whoever owns them.
        pub safe_directories: Vec<String> => Append,
        /// When `cwd` is a linked worktree, open the least of its repository that lets it commit.
        pub worktree: bool => Fixed,
        /// Make the git folder of the repository around `cwd` writable, apart from its protected names.
        pub open_repository: bool => Replace,
        /// Let commands change git settings that run no program, and keep programs out of the repositories that they make.
        pub vet_changes: bool => Replace,
    }

    pub struct ChangesConfig {
        /// Record what commands and file tools change, so that it can be listed and undone.
        pub track: bool => Fixed,
        /// The folder for old versions. The default is in the user's state folder.
        pub store: Option<String> => Fixed,
        /// How large the store may grow before changes are refused. The default is 10240.
        #[serde(rename = "maxMB")]
        pub max_mb: Option<f64> => Replace,
        /// Paths and patterns whose changes are not recorded.
        pub ignore: Vec<PathEntry> => Append,
    }

    pub struct ProgramsConfig {
        /// Programs that may not be started, such as `git push`. This stops mistakes, and is no boundary.
        pub deny: Vec<ProgramEntry> => Append,
        /// Programs that wait for `approve`. A deny wins.
        pub ask: Vec<ProgramEntry> => Append,
    }

    pub struct ContainerConfig {
        /// An image that the engine already has. Nothing is pulled.
        pub image: String => Replace,
        /// The default is the first of the two that works.
        pub engine: Option<Engine> => Replace,
        /// An OCI runtime that the engine knows, such as `runsc` for a kernel of its own.
        pub runtime: Option<String> => Replace,
    }

    pub struct EnvConfig {
        /// Which of the host's variables commands get. `core` is PATH, HOME, USER, SHELL, TERM, TZ and the locale.
        pub inherit: Option<Inherit> => Replace,
        /// More of the host's variables to pass on. A trailing `*` matches any ending.
        pub keep: Vec<String> => Append,
        /// Variables to set.
        pub set: BTreeMap<String, String> => Append,
    }

    pub struct SeccompConfig {
        pub apply_path: Option<String> => Replace,
        pub argv0: Option<String> => Replace,
    }

    pub struct WindowsConfig {
        pub backend: Option<String> => Replace,
        pub sandbox_user: Option<String> => Replace,
        pub sublayer_guid: Option<String> => Replace,
        pub wfp_sublayer_guid: Option<String> => Replace,
        pub proxy_port_range: Option<Vec<u16>> => Replace,
        pub srt_win: Option<SrtWinConfig> => Replace,
    }
}

// `Limits` is declared in `cordon_rules`, because the launcher uses it too.
merge_rules! {
    Limits {
        timeout_ms: Option<f64> => Replace,
        grace_ms: Option<f64> => Replace,
        max_cpu_seconds: Option<f64> => Replace,
        #[serde(rename = "maxMemoryMB")]
        max_memory_mb: Option<f64> => Replace,
        #[serde(rename = "maxDiskMB")]
        max_disk_mb: Option<f64> => Replace,
        max_processes: Option<NonZeroU64> => Replace,
        max_file_descriptors: Option<NonZeroU64> => Replace,
        max_output_bytes: Option<NonZeroU64> => Replace,
    }
}

/// The keys that one layer gives.
pub type ConfigKeys = <Config as Section>::Keys;
/// The keys that one layer gives under `network`.
pub type NetworkKeys = <NetworkConfig as Section>::Keys;

choice! {
    pub enum Stance { Allow, Deny }

    #[derive(Default)]
    pub enum NetworkMode { #[default] Allowlist, Monitor, Open }

    pub enum Inherit { All, Core, None }

}

/// A path or a pattern. The object form is never a pattern.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, deny_unknown_fields, expecting = r#"expected a path, or { "path": "…", "literal": true }"#)]
pub enum PathEntry {
    Text(String),
    Literal {
        path: String,
        #[cfg_attr(test, schemars(extend("const" = true)))]
        literal: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(expecting = "an object")]
pub struct RipgrepConfig {
    pub command: String,
    pub args: Option<Vec<String>>,
    pub argv0: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(expecting = "an object")]
pub struct SrtWinConfig {
    pub path: String,
}

impl PathEntry {
    /// The path or pattern, as it was written.
    pub fn text(&self) -> &str {
        match self {
            Self::Text(path) | Self::Literal { path, .. } => path,
        }
    }
}

impl FilesystemConfig {
    /// Whether every file rule is to be ignored.
    pub fn is_disabled(&self) -> bool {
        self.disabled == Some(true)
    }

    /// Whether it withholds anything by name, or hides what it does not name.
    pub(crate) fn restricts(&self) -> bool {
        !self.deny_read.is_empty()
            || !self.deny_write.is_empty()
            || !self.ask_write.is_empty()
            || !self.protect.is_empty()
            || self.read_default == Some(Stance::Deny)
    }
}

impl NetworkConfig {
    /// The entries of `allowedDomains`, and the hosts of `allowedGroups`.
    pub fn allowed_hosts(&self) -> Vec<String> {
        let grouped = self.allowed_groups.iter().flat_map(|group| group.hosts());
        self.allowed_domains.iter().cloned().chain(grouped.map(str::to_owned)).collect()
    }

    /// The `filterRequest` of each layer that has one.
    pub fn filters(&self) -> &[Callback] {
        self.filter_request.as_ref().map_or(&[], |Callbacks(chain)| chain)
    }

    pub(crate) fn has_own_proxy(&self) -> bool {
        self.http_proxy_port.or(self.socks_proxy_port).is_some()
    }

    /// Whether a deny or an ask depends on what `ruleCallbacks.holds` answers.
    pub(crate) fn has_conditional_restriction(&self) -> bool {
        [&self.deny_read, &self.deny_write, &self.ask_read, &self.ask_write]
            .into_iter()
            .flatten()
            .any(RequestRule::has_condition)
    }

    /// The first key that refuses hosts or addresses.
    pub(crate) fn denying_key(&self) -> Option<&'static str> {
        first_given([
            ("deniedDomains", !self.denied_domains.is_empty()),
            ("deniedResolvedAddresses", !self.denied_resolved_addresses.is_empty()),
        ])
    }

    /// The first key that has the proxy look inside connections.
    fn inspecting_key(&self) -> Option<&'static str> {
        first_given([
            ("denyRead", !self.deny_read.is_empty()),
            ("denyWrite", !self.deny_write.is_empty()),
            ("allowRead", !self.allow_read.is_empty()),
            ("allowWrite", !self.allow_write.is_empty()),
            ("askRead", !self.ask_read.is_empty()),
            ("askWrite", !self.ask_write.is_empty()),
            ("filterRequest", self.filter_request.is_some()),
            ("refuseOpaqueTunnels", self.refuse_opaque_tunnels),
            ("requireHostMatch", self.require_host_match),
            ("stripResponseHeaders", !self.strip_response_headers.is_empty()),
            ("ambiguousRequestTarget", self.ambiguous_request_target.is_some()),
            ("tlsTerminate", self.tls_terminate.is_some()),
        ])
    }

    /// The first key that has no effect unless traffic passes the gate.
    pub(crate) fn narrowing_key(&self) -> Option<&'static str> {
        self.denying_key().or(self.inspecting_key()).or(self.mitm_proxy.as_ref().map(|_| "mitmProxy"))
    }
}

fn first_given<const N: usize>(keys: [(&'static str, bool); N]) -> Option<&'static str> {
    keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key))
}

impl From<&ConfigKeys> for Config {
    fn from(keys: &ConfigKeys) -> Self {
        let mut config = Self::default();
        config.merge(keys, &mut Merging::new(Stage::Creation));
        config
    }
}

impl Config {
    /// Whether anything looks inside connections.
    pub fn inspects_requests(&self) -> bool {
        self.network.inspecting_key().is_some() || self.credentials.allow_plaintext_inject
    }

    /// An explicit `disabled: false` asks for the usual rules, whatever `default` says.
    pub fn is_writable_by_default(&self) -> bool {
        let stance = self.filesystem.default.or(self.default.filter(|_| cfg!(target_os = "macos")));
        self.filesystem.disabled.unwrap_or(stance == Some(Stance::Allow))
    }
}
