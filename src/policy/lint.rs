//! Finds values that have the right type and are still wrong.

use std::collections::HashSet;

use super::address::parse_range;
use super::config::{Config, PathEntry, Stance};
use super::glob::Glob;
use super::host::{Destination, Host, HostPattern, Hosts, split_port};
use super::inspection::{CredentialMode, RequestRule};
use super::parent_proxy::ParentProxy;
use super::parse::{Issue, IssueKind, KeyPath};

const HOST_FORMS: &str = "a name such as \"example.com\", a wildcard such as \"*.example.com\", \"localhost\" or an IP \
                          address (IPv6 in brackets); \"*\" and \"*.com\" are too broad";

#[derive(Default)]
struct Findings(Vec<Issue>);

impl Findings {
    fn expect(&mut self, holds: bool, at: &str, message: &str) {
        self.expect_at(holds, KeyPath::of(at), message);
    }

    fn expect_at(&mut self, holds: bool, at: KeyPath, message: &str) {
        if !holds {
            self.0.push(at.issue(IssueKind::Custom, message));
        }
    }

    fn each<T>(&mut self, items: &[T], at: &str, holds: impl Fn(&T) -> bool, message: &str) {
        self.each_at(items, &KeyPath::of(at), holds, message);
    }

    fn each_at<T>(&mut self, items: &[T], at: &KeyPath, holds: impl Fn(&T) -> bool, message: &str) {
        for (index, _) in items.iter().enumerate().filter(|(_, item)| !holds(item)) {
            self.expect_at(false, at.with(index), message);
        }
    }
}

/// Values that no sandbox can be built from, however lenient.
pub fn unusable(config: &Config) -> Vec<Issue> {
    let mut found = Findings::default();
    let (network, files, limits) = (&config.network, &config.filesystem, &config.limits);
    let is_range = |text: &String| parse_range(text).is_some();
    let ranges = "expected an IP address or a CIDR range";
    found.each(&network.denied_resolved_addresses, "network.deniedResolvedAddresses", is_range, ranges);
    for (key, entries) in path_lists(config) {
        found.each(entries, key, |entry| !entry.text().contains('\0'), "a path cannot hold a NUL character");
    }
    for (key, value) in [
        ("limits.timeoutMs", limits.timeout_ms),
        ("limits.maxCpuSeconds", limits.max_cpu_seconds),
        ("limits.maxMemoryMB", limits.max_memory_mb),
        ("limits.maxDiskMB", limits.max_disk_mb),
    ] {
        found.expect(value.is_none_or(|value| value > 0.0), key, "expected a number above 0");
    }
    for (name, value) in &config.env.set {
        let usable = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
        found.expect_at(usable, KeyPath::of("env.set").with(name.as_str()), "not a valid variable");
    }
    let is_device = |path: &String| path.starts_with("/dev/") && !path.contains("..");
    found.each(&files.allow_devices, "filesystem.allowDevices", is_device, "expected a path under /dev");
    #[cfg(target_os = "linux")]
    found.each(&config.deny_syscalls, "denySyscalls", |name| is_system_call(name), "no system call has this name");
    if let Some(tls) = &network.tls_terminate {
        let paired = tls.ca_cert_path.is_some() == tls.ca_key_path.is_some();
        found.expect(paired, "network.tlsTerminate", "caCertPath and caKeyPath go together");
    }
    found.0
}

/// Names from either architecture pass, so that one policy serves both.
#[cfg(target_os = "linux")]
fn is_system_call(name: &str) -> bool {
    name.parse::<syscalls::x86_64::Sysno>().is_ok() || name.parse::<syscalls::aarch64::Sysno>().is_ok()
}

/// Values that are probably mistakes, but that srt's manager runs with.
pub fn suspect(config: &Config) -> Vec<Issue> {
    let mut found = Findings::default();
    suspect_network(config, &mut found);
    suspect_request_rules(config, &mut found);
    for (key, entries) in path_lists(config) {
        found.each(entries, key, |entry| !entry.text().is_empty(), "a path cannot be empty");
        let is_marked = |entry: &PathEntry| !matches!(entry, PathEntry::Literal { literal: false, .. });
        found.each(entries, key, is_marked, "the object form needs \"literal\": true");
    }
    suspect_credentials(config, &mut found);
    let depth = config.mandatory_deny_search_depth;
    found.expect(depth.is_none_or(|depth| (1..=10).contains(&depth)), "mandatoryDenySearchDepth", "expected 1 to 10");
    let helpers = [&config.bwrap_path, &config.socat_path, &config.java_agent_jar_path];
    for (key, path) in ["bwrapPath", "socatPath", "javaAgentJarPath"].into_iter().zip(helpers) {
        found.expect(path.as_ref().is_none_or(|path| path.starts_with('/')), key, "expected an absolute path");
    }
    let is_protected = |name: &String| super::protected::is_name(name);
    found.each(&config.filesystem.unprotect, "filesystem.unprotect", is_protected, "not an always-protected name");
    found.0
}

fn suspect_network(config: &Config, found: &mut Findings) {
    let network = &config.network;
    let expected = format!("expected {HOST_FORMS}");
    found.expect(network.default != Some(Stance::Allow), "network.default", "expected \"deny\"");
    found.each(&network.allowed_domains, "network.allowedDomains", |text| is_allow_entry(text), &expected);
    found.each(&network.denied_domains, "network.deniedDomains", |text| is_deny_entry(text), &expected);
    for (entry, reason) in &network.denied_domain_reasons {
        let at = KeyPath::of("network.deniedDomainReasons").with(entry.as_str());
        found.expect_at(!reason.is_empty(), at, "a reason cannot be empty");
    }
    let is_service = |name: &String| !name.strip_suffix('*').unwrap_or(name).contains('*');
    found.each(&network.allow_mach_lookup, "network.allowMachLookup", is_service, "\"*\" may only come last");
    found.each(&network.strip_response_headers, "network.stripResponseHeaders", |name| !name.is_empty(), "empty name");
    for (key, url) in [("http", &network.parent_proxy.http), ("https", &network.parent_proxy.https)] {
        let usable = url.as_ref().is_none_or(|url| url.contains("://") && ParentProxy::parse(url).is_some());
        found.expect(usable, &format!("network.parentProxy.{key}"), "expected an http, https, socks5 or socks5h URL");
    }
    if let Some(mitm) = &network.mitm_proxy {
        found.expect(!mitm.socket_path.is_empty(), "network.mitmProxy.socketPath", "a path cannot be empty");
        found.expect(!mitm.domains.is_empty(), "network.mitmProxy.domains", "expected at least one host");
        found.each(&mitm.domains, "network.mitmProxy.domains", |text| is_domain(text), &expected);
    }
    if let Some(tls) = &network.tls_terminate {
        let at = |key: &str| format!("network.tlsTerminate.{key}");
        found.each(&tls.exclude_domains, &at("excludeDomains"), |text| is_domain(text), &expected);
        found.each(&tls.extra_ca_cert_paths, &at("extraCaCertPaths"), |path| !path.is_empty(), "empty path");
        let (tunnels, timeout) = (tls.max_tunnels.unwrap_or(1), tls.handshake_timeout_ms.unwrap_or(100));
        found.expect((1..=65_536).contains(&tunnels), &at("maxTunnels"), "expected 1 to 65536");
        found.expect((100..=600_000).contains(&timeout), &at("handshakeTimeoutMs"), "expected 100 to 600000");
    }
}

fn suspect_request_rules(config: &Config, found: &mut Findings) {
    fn hosts_hold(rule: &RequestRule, holds: fn(&str) -> bool) -> bool {
        rule.paths().iter().all(|path| holds(path.split('/').next().unwrap_or(path)))
    }
    fn is_exception(rule: &RequestRule) -> bool {
        hosts_hold(rule, is_allow_entry)
            && !matches!(rule, RequestRule::Detailed(it) if !it.unless.is_empty() || it.reason.is_some() || it.yes_lasts.is_some())
    }
    fn is_restricted_host(text: &str) -> bool {
        let is_glob = |host: &str| host.contains('*') && Host::parse(&host.replace('*', "x")).is_some();
        is_deny_entry(text) || split_port(text).is_some_and(|(host, _)| is_glob(host))
    }
    let is_grant = |rule: &RequestRule| !rule.paths().is_empty() && is_exception(rule);
    let is_restriction = |rule: &RequestRule| {
        !rule.paths().is_empty()
            && hosts_hold(rule, is_restricted_host)
            && !matches!(rule, RequestRule::Detailed(it) if !it.unless.iter().all(is_exception) || it.reason.as_deref() == Some(""))
    };
    let network = &config.network;
    let expected = "expected a host as in allowedDomains, then an optional path, such as \"github.com/me/**\"";
    found.each(&network.allow_read, "network.allowRead", is_grant, expected);
    found.each(&network.allow_write, "network.allowWrite", is_grant, expected);
    found.each(&network.ask_read, "network.askRead", is_restriction, expected);
    found.each(&network.ask_write, "network.askWrite", is_restriction, expected);
    found.each(&network.deny_read, "network.denyRead", is_restriction, expected);
    found.each(&network.deny_write, "network.denyWrite", is_restriction, expected);
}

/// What files and variables have in common.
struct Credential<'a> {
    at: KeyPath,
    mode: CredentialMode,
    extract: Option<&'a str>,
    decodes: bool,
    claims: Option<&'a [String]>,
    hosts: Option<&'a [String]>,
}

fn credentials(config: &Config) -> Vec<Credential<'_>> {
    macro_rules! list {
        ($key:literal, $entries:expr) => {
            $entries.iter().enumerate().map(|(index, entry)| Credential {
                at: KeyPath::of($key).with(index),
                mode: entry.mode,
                extract: entry.extract.as_deref(),
                decodes: entry.decode.is_some(),
                claims: entry.mask_claims.as_deref(),
                hosts: entry.inject_hosts.as_deref(),
            })
        };
    }
    let given = &config.credentials;
    list!("credentials.envVars", given.env_vars).chain(list!("credentials.files", given.files)).collect()
}

fn suspect_credentials(config: &Config, found: &mut Findings) {
    for (index, file) in config.credentials.files.iter().enumerate() {
        let at = KeyPath::of("credentials.files").with(index).with("path");
        found.expect_at(!file.path.is_empty(), at, "a path cannot be empty");
    }
    for (index, variable) in config.credentials.env_vars.iter().enumerate() {
        let name = variable.name.as_bytes();
        let valid = name.first().is_some_and(|first| !first.is_ascii_digit())
            && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        found.expect_at(valid, KeyPath::of("credentials.envVars").with(index).with("name"), "not a variable's name");
    }
    for Credential { at, extract, hosts, claims, .. } in credentials(config) {
        let captures = extract.is_none_or(super::inspection::has_capture_group);
        found.expect_at(captures, at.with("extract"), "expected a regular expression with a capturing group");
        found.each_at(claims.unwrap_or_default(), &at.with("maskClaims"), |claim| !claim.is_empty(), "empty name");
        let expected = format!("expected {HOST_FORMS}");
        found.each_at(hosts.unwrap_or_default(), &at.with("injectHosts"), |text| is_domain(text), &expected);
    }
}

/// Keys that are each valid and do not fit together. One layer alone cannot be judged for this.
pub fn inconsistent(config: &Config) -> Vec<Issue> {
    let mut found = Findings::default();
    if config.default == Some(Stance::Allow) {
        found.expect(
            config.network.default == Some(Stance::Deny),
            "default",
            "\"allow\" needs network.default \"deny\"",
        );
        found.expect(cfg!(target_os = "macos"), "default", "\"allow\" is for macOS only");
    }
    let denies = path_lists(config).into_iter().filter(|(key, _)| key.contains("deny"));
    for (key, entries) in denies.filter(|_| !config.filesystem.is_disabled()) {
        let holds = |entry: &PathEntry| !matches!(entry, PathEntry::Text(text) if is_slashed_pattern(text));
        found.each(entries, key, holds, "a pattern cannot end in \"/\"; drop it, or write \"/**\"");
    }
    inconsistent_masks(config, &mut found);
    inconsistent_aws_pairs(config, &mut found);
    found.0
}

fn inconsistent_masks(config: &Config, found: &mut Findings) {
    let network = &config.network;
    let allowed = &network.allowed_domains;
    let excluded = network.tls_terminate.as_ref().map_or(&[][..], |tls| &tls.exclude_domains);
    let entries = credentials(config);
    for Credential { at, mode, decodes, claims, hosts, .. } in &entries {
        let (listed, hosts_at) = (hosts.unwrap_or_default(), at.with("injectHosts"));
        found.each_at(listed, &hosts_at, |host| is_within(host, allowed), "not covered by network.allowedDomains");
        if *mode == CredentialMode::Mask {
            found.each_at(listed, &hosts_at, |host| !is_within(host, excluded), "covered by excludeDomains");
            let all_excluded = !allowed.is_empty() && allowed.iter().all(|host| is_within(host, excluded));
            found.expect_at(hosts.is_some() || !all_excluded, at.clone(), "excludeDomains covers every allowed host");
            found.expect_at(*hosts != Some(&[]), at.clone(), "an empty injectHosts injects nowhere; use mode \"deny\"");
        }
        found.expect_at(claims.is_none() || *decodes, at.with("maskClaims"), "needs decode");
        found.expect_at(*claims != Some(&[]), at.with("maskClaims"), "an empty list would mask nothing");
    }
    for (index, file) in config.credentials.files.iter().enumerate() {
        let at = KeyPath::of("credentials.files").with(index).with("path");
        match file.mode {
            CredentialMode::Mask => found.expect_at(!file.path.ends_with('/'), at, "a folder cannot be masked"),
            CredentialMode::Deny => {
                let holds = config.filesystem.is_disabled() || !is_slashed_pattern(&file.path);
                found.expect_at(holds, at, "a pattern cannot end in \"/\"");
            }
        }
    }
    let masks = entries.iter().any(|entry| entry.mode == CredentialMode::Mask);
    let can_inject = network.tls_terminate.is_some() || config.credentials.allow_plaintext_inject;
    found.expect(!masks || can_inject, "credentials", "masking needs network.tlsTerminate or allowPlaintextInject");
}

fn inconsistent_aws_pairs(config: &Config, found: &mut Findings) {
    let mut seen = HashSet::new();
    for (index, pair) in config.credentials.aws_pairs.iter().enumerate() {
        let members =
            [Some(&pair.access_key_id_var), Some(&pair.secret_access_key_var), pair.session_token_var.as_ref()];
        for (key, name) in ["accessKeyIdVar", "secretAccessKeyVar", "sessionTokenVar"].into_iter().zip(members) {
            let Some(name) = name else { continue };
            let at = KeyPath::of("credentials.awsPairs").with(index).with(key);
            let entry = config.credentials.env_vars.iter().find(|entry| entry.name == *name);
            let whole =
                entry.is_some_and(|it| it.mode == CredentialMode::Mask && it.extract.is_none() && it.decode.is_none());
            found.expect_at(seen.insert(name), at.clone(), "this variable is already in a pair");
            found.expect_at(whole, at, "expected a variable that credentials.envVars masks as a whole");
        }
    }
}

fn path_lists(config: &Config) -> [(&'static str, &[PathEntry]); 4] {
    let files = &config.filesystem;
    [
        ("filesystem.denyRead", &files.deny_read),
        ("filesystem.allowRead", &files.allow_read),
        ("filesystem.allowWrite", &files.allow_write),
        ("filesystem.denyWrite", &files.deny_write),
    ]
}

fn is_slashed_pattern(text: &str) -> bool {
    text.starts_with(['/', '~']) && text.ends_with('/') && Glob::has_wildcard(text)
}

/// A host pattern that is not too broad, with no port.
fn is_domain(text: &str) -> bool {
    let narrow = |pattern: HostPattern| match pattern.hosts {
        Hosts::All => false,
        Hosts::Beneath(name) => name.contains('.'),
        Hosts::One(Host::Name(name)) => name.contains('.') || name == "localhost",
        Hosts::One(Host::Ip(_)) => text.contains(['.', ':']),
    };
    !text.ends_with('.') && HostPattern::parse(text).filter(|pattern| pattern.port.is_none()).is_some_and(narrow)
}

pub fn is_allow_entry(text: &str) -> bool {
    split_port(text).is_some_and(|(host, _)| is_domain(host) && (!host.contains(':') || host.starts_with('[')))
}

fn is_deny_entry(text: &str) -> bool {
    is_allow_entry(text) || split_port(text).is_some_and(|(host, _)| host == "*")
}

/// Whether every host that `pattern` matches is matched by an entry of `list`, ports aside.
fn is_within(pattern: &str, list: &[String]) -> bool {
    let sample = match HostPattern::parse(pattern).map(|pattern| pattern.hosts) {
        Some(Hosts::One(host)) => host,
        Some(Hosts::Beneath(name)) => Host::Name(format!("*.{name}")),
        _ => return false,
    };
    let mut entries = list.iter().filter_map(|entry| HostPattern::parse(entry));
    entries.any(|entry| entry.matches(&Destination { host: sample.clone(), port: entry.port.unwrap_or_default() }))
}
