//! The variables that a command starts with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};

use super::{Overrides, Surroundings};
use crate::policy::config::{Inherit, NetworkMode};
use crate::policy::inspection::CredentialMode;
use crate::policy::{Defaults, Policy};
use crate::quote::quote;

const CORE: [&str; 10] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "LC_*"];

/// How Node tells a child about its IPC channel. They describe a descriptor, not the host.
const NODE_CHANNEL: [&str; 2] = ["NODE_CHANNEL_FD", "NODE_CHANNEL_SERIALIZATION_MODE"];

const HTTP_PROXY_NAMES: [&str; 10] = [
    "HTTP_PROXY",
    "http_proxy",
    "HTTPS_PROXY",
    "https_proxy",
    "ALL_PROXY",
    "all_proxy",
    "GRPC_PROXY",
    "grpc_proxy",
    "DOCKER_HTTP_PROXY",
    "DOCKER_HTTPS_PROXY",
];
const LOOPBACK: &str = "localhost,127.0.0.1,::1";

pub type Variables = BTreeMap<OsString, OsString>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Environment {
    /// Which of the launcher's variables pass. `None` for all.
    kept: Option<Vec<String>>,
    /// Laid over those. `None` removes one.
    changes: BTreeMap<String, Option<String>>,
    /// The command's own, laid over everything.
    own: BTreeMap<String, String>,
    git_config: Vec<(String, String)>,
    /// Root with no capability.
    is_powerless_root: bool,
}

/// How a command finds its gate.
#[derive(Clone, Debug, Default)]
pub struct ProxyAddress {
    pub http_port: u16,
    pub socks_port: u16,
    /// Where other processes can reach those ports too.
    pub password: Option<String>,
    /// Cordon's executable, where ssh cannot connect without a `ProxyCommand`.
    pub connector: Option<String>,
}

impl Environment {
    pub fn new(policy: &Policy, surroundings: &Surroundings, overrides: &Overrides) -> Self {
        let (config, host) = (&policy.config, &policy.origin.env);
        let default = if policy.defaults == Defaults::Srt { Inherit::All } else { Inherit::Core };
        let kept = match config.env.inherit.unwrap_or(default) {
            Inherit::All => None,
            Inherit::Core => Some(CORE.map(String::from).into_iter().chain(config.env.keep.clone()).collect()),
            Inherit::None => Some(config.env.keep.clone()),
        };

        let mut chosen_temp = ["CLAUDE_CODE_TMPDIR", "CLAUDE_TMPDIR"].into_iter().filter_map(|name| host.get(name));
        let chosen_temp = chosen_temp.find(|path| policy.defaults == Defaults::Srt && !path.is_empty()).cloned();
        let home = surroundings.private_home.clone().or_else(|| config.home.as_deref().map(|home| policy.anchor(home)));
        let temp = chosen_temp.unwrap_or_else(|| surroundings.temp.display().to_string());
        let mut changes = BTreeMap::from([
            ("SANDBOX_RUNTIME".to_owned(), Some("1".to_owned())),
            // zsh ignores TMPDIR, and would put its here-documents in /tmp.
            ("TMPPREFIX".to_owned(), Some(format!("{temp}/zsh"))),
            ("TMPDIR".to_owned(), Some(temp)),
        ]);
        if config.network.allow_unix_sockets.is_empty() && !config.network.allow_all_unix_sockets {
            // The host's is read-only and its sockets are closed. Without one, pnpm and others fall back to /tmp.
            changes.insert("XDG_RUNTIME_DIR".to_owned(), Some(surroundings.temp.display().to_string()));
        }
        if let Some(home) = home {
            changes.insert("HOME".to_owned(), Some(home.display().to_string()));
            // These would lead tools back to the host's home; rustup needs to be led there.
            changes.extend(["CACHE", "CONFIG", "DATA", "STATE"].map(|kind| (format!("XDG_{kind}_HOME"), None)));
            let rustup = host.get("RUSTUP_HOME").map_or_else(|| policy.origin.home.join(".rustup"), Into::into);
            changes.extend(rustup.is_dir().then(|| ("RUSTUP_HOME".to_owned(), Some(rustup.display().to_string()))));
        }
        changes.extend(config.env.set.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
        let denied = config.credentials.env_vars.iter().filter(|variable| variable.mode == CredentialMode::Deny);
        changes.extend(denied.map(|variable| (variable.name.clone(), None)));
        changes.extend(surroundings.variables.clone());

        // `env: { ...process.env }` is a habit, not a wish for the host's TMPDIR, proxy and credentials.
        let is_gated = config.network.mode != NetworkMode::Open;
        let is_ours = |name: &str| changes.contains_key(name) || is_gated && name.to_uppercase().ends_with("_PROXY");
        let mut own = overrides.env.clone();
        own.retain(|name, value| !is_ours(name) || host.get(name) != Some(value));

        let safe = config.git.safe_directories.iter().map(|folder| folder.trim_end_matches('/'));
        let safe = safe.flat_map(|folder| [folder.to_owned(), format!("{folder}/*")]);
        let git_config = safe.map(|folder| ("safe.directory".to_owned(), folder)).collect();
        let is_root = config.run_as.map_or(rustix::process::geteuid().is_root(), |user| user.uid == 0);
        Self { kept, changes, own, git_config, is_powerless_root: is_root && cfg!(target_os = "linux") }
    }

    /// `proxy` is `None` on the host's own network.
    pub fn build(
        &self,
        inherited: impl Iterator<Item = (OsString, OsString)>,
        proxy: Option<&ProxyAddress>,
    ) -> Variables {
        let mut variables: Variables = inherited.filter(|(name, _)| self.keeps(name)).collect();
        // At level 0, and with a socket for its input as Node gives, bash takes itself for sshd's and runs ~/.bashrc.
        if variables.get(OsStr::new("SHLVL")).is_none_or(|level| level == "0") {
            variables.insert("SHLVL".into(), "1".into());
        }
        variables.extend(
            proxy.into_iter().flat_map(ProxyAddress::variables).map(|(name, value)| (name.into(), value.into())),
        );
        for (name, value) in &self.changes {
            match value {
                Some(value) => variables.insert(name.into(), value.into()),
                None => variables.remove(OsStr::new(name)),
            };
        }
        variables.extend(self.own.iter().map(|(name, value)| (name.into(), value.into())));
        if self.is_powerless_root {
            // tar would try to give each file to its owner in the archive, and fail.
            let options = variables.entry("TAR_OPTIONS".into()).or_default();
            *options = [OsStr::new("--no-same-owner"), options].join(OsStr::new(" "));
        }
        for (key, value) in &self.git_config {
            add_git_config(&mut variables, key, value);
        }
        if proxy.is_some_and(|proxy| proxy.password.is_some()) {
            add_git_config(&mut variables, "http.proxyAuthMethod", "basic");
        }
        if let Some(connector) = proxy.and_then(|proxy| proxy.connector.as_deref()) {
            let through_gate = quote(&format!("ProxyCommand={} --connect %h %p", quote(connector).replace('%', "%%")));
            let ssh = variables.entry("GIT_SSH_COMMAND".into()).or_insert_with(|| "ssh".into());
            ssh.push(format!(" -o ControlMaster=no -o ControlPath=none -o {through_gate}"));
        }
        variables
    }

    /// Whether the launcher would hand this variable of its own on as it is.
    pub fn passes(&self, name: &str) -> bool {
        self.keeps(name.as_ref()) && self.changes.get(name) != Some(&None)
    }

    fn keeps(&self, name: &OsStr) -> bool {
        let matches = |kept: &String| match kept.strip_suffix('*') {
            Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
            None => name == kept.as_str(),
        };
        self.kept.as_ref().is_none_or(|kept| kept.iter().any(matches)) || NODE_CHANNEL.iter().any(|it| name == *it)
    }
}

impl ProxyAddress {
    fn variables(&self) -> Vec<(&'static str, String)> {
        let Self { http_port, socks_port, .. } = self;
        let login = self.password.as_ref().map(|password| format!("srt:{password}@")).unwrap_or_default();
        let mut variables: Vec<_> =
            HTTP_PROXY_NAMES.map(|name| (name, format!("http://{login}localhost:{http_port}"))).into();
        variables
            .extend(["FTP_PROXY", "ftp_proxy"].map(|name| (name, format!("socks5h://{login}localhost:{socks_port}"))));
        variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name, LOOPBACK.to_owned())));
        variables.extend([
            ("RSYNC_PROXY", format!("{login}localhost:{socks_port}")),
            ("CLOUDSDK_PROXY_TYPE", "http".to_owned()),
            ("CLOUDSDK_PROXY_ADDRESS", "localhost".to_owned()),
            ("CLOUDSDK_PROXY_PORT", http_port.to_string()),
        ]);
        if let Some(password) = &self.password {
            variables
                .extend([("CLOUDSDK_PROXY_USERNAME", "srt".to_owned()), ("CLOUDSDK_PROXY_PASSWORD", password.clone())]);
        }
        variables
    }
}

/// Appends to the settings that the caller already passes to git by variables.
fn add_git_config(variables: &mut Variables, key: &str, value: &str) {
    let count = variables.get(OsStr::new("GIT_CONFIG_COUNT")).and_then(|count| count.to_str()?.parse::<u16>().ok());
    let index = u32::from(count.unwrap_or(0));
    variables.insert(format!("GIT_CONFIG_KEY_{index}").into(), key.into());
    variables.insert(format!("GIT_CONFIG_VALUE_{index}").into(), value.into());
    variables.insert("GIT_CONFIG_COUNT".into(), (index + 1).to_string().into());
}
