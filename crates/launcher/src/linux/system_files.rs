//! Files of the system's that would mislead a program inside, and what it is shown in their place.
//!
//! With namespaces each one is mounted over. Without them, the broker answers an `open` with the other text.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_platform::linux::container::SYSTEM_BUNDLE;
use cordon_platform::linux::strategy::Strategy;
use cordon_protocol::addresses::NAME_SERVER;
use cordon_protocol::plan::{Network, Plan};

/// Daemons here would look names up on a command's behalf.
pub const RESOLVER_FOLDERS: [&str; 3] = ["/run/nscd", "/run/systemd/resolve", "/run/avahi-daemon"];

/// Whether this is the socket of a daemon that looks names up for the C library.
pub fn is_resolver_socket(path: &Path) -> bool {
    RESOLVER_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Each path as programs name it, with the text that they are to find there.
pub fn replacements(plan: &Plan, strategy: &Strategy) -> Vec<(PathBuf, Vec<u8>)> {
    let mut files = Vec::new();
    if plan.network != Network::Host {
        // On the host's network, TCP is the way to the name server that works for the most resolvers.
        let options = if strategy.has_namespaces { "" } else { "options use-vc\n" };
        files.push(("/etc/resolv.conf".into(), format!("nameserver {NAME_SERVER}\n{options}").into_bytes()));
        files.push(("/etc/hosts".into(), loopback_hosts().into_bytes()));
    }
    if let Some(bundle) = plan.trust_bundle.as_ref().filter(|_| Path::new(SYSTEM_BUNDLE).is_file()) {
        files.extend(fs::read(bundle).map(|roots| (SYSTEM_BUNDLE.into(), roots)));
    }
    if strategy.has_namespaces {
        files.extend(ssh_includes());
    }
    files
}

/// A name listed with its real address would reach the gate as a bare address, which no rule names.
fn loopback_hosts() -> String {
    let own_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = fs::read_to_string("/etc/hosts").unwrap_or_default();
    let local: Vec<&str> = hosts.lines().filter(|line| line.starts_with("127.") || line.starts_with("::1")).collect();
    format!("{}\n127.0.0.1 {own_name}\n", local.join("\n"))
}

/// In a user namespace root's files seem to be nobody's, and ssh refuses to include such a file. A copy is the user's.
fn ssh_includes() -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
    let includes = fs::read_dir("/etc/ssh/ssh_config.d").into_iter().flatten().flatten().map(|entry| entry.path());
    let is_roots =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.uid() == 0 && it.mode() & 0o004 != 0);
    includes.filter(is_roots).filter_map(|path| fs::read(&path).ok().map(|text| (path, text)))
}
