//! The variables that a command starts with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};

use crate::quote::quote;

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

/// Values by name. Neither has to be UTF-8.
pub type Variables = BTreeMap<OsString, OsString>;

/// How a command's variables are derived from its launcher's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Environment {
    /// Which of the launcher's variables pass. `None` for all.
    pub kept: Option<Vec<String>>,
    /// Set where the command would otherwise not have them.
    pub defaults: BTreeMap<String, String>,
    /// Laid over those. `None` removes one.
    pub changes: BTreeMap<String, Option<String>>,
    /// The command's own, laid over everything.
    pub own: BTreeMap<String, String>,
    pub git_config: Vec<(String, String)>,
    /// Root with no capability.
    pub is_powerless_root: bool,
    /// Whether `CORDON_PATH` gets a copy of `PATH`, from which the private home's `.profile` restores it.
    pub saves_path: bool,
    /// Whether the policy lists `0.0.0.0`, which is then the host's and not the address of the command's own servers.
    pub proxies_wildcard_address: bool,
    /// A folder to put at the front of PATH, whatever else sets it.
    pub first_on_path: Option<OsString>,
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
    /// `proxy` is `None` on the host's own network.
    pub fn build(
        &self,
        inherited: impl Iterator<Item = (OsString, OsString)>,
        proxy: Option<&ProxyAddress>,
    ) -> Variables {
        let mut variables: Variables = inherited.filter(|(name, _)| self.keeps(name)).collect();
        for (name, value) in &self.defaults {
            variables.entry(name.into()).or_insert_with(|| value.into());
        }
        // At level 0, and with a socket for its input as Node gives, bash takes itself for sshd's and runs ~/.bashrc.
        if variables.get(OsStr::new("SHLVL")).is_none_or(|level| level == "0") {
            variables.insert("SHLVL".into(), "1".into());
        }
        variables.extend(
            proxy.into_iter().flat_map(ProxyAddress::variables).map(|(name, value)| (name.into(), value.into())),
        );
        if proxy.is_some() {
            let direct = if self.proxies_wildcard_address { LOOPBACK.into() } else { format!("{LOOPBACK},0.0.0.0") };
            variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), direct.as_str().into())));
        }
        for (name, value) in &self.changes {
            match value {
                Some(value) => variables.insert(name.into(), value.into()),
                None => variables.remove(OsStr::new(name)),
            };
        }
        variables.extend(self.own.iter().map(|(name, value)| (name.into(), value.into())));
        if let Some(folder) = &self.first_on_path {
            let path = variables.entry("PATH".into()).or_insert_with(|| "/usr/bin:/bin".into());
            *path = [folder.as_os_str(), path].join(OsStr::new(":"));
        }
        if let Some(path) = variables.get(OsStr::new("PATH")).filter(|_| self.saves_path).cloned() {
            variables.insert("CORDON_PATH".into(), path);
        }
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
