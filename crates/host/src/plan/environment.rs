//! Decides which variables a command starts with.

use std::collections::BTreeMap;

use cordon_policy::config::{Inherit, NetworkMode};
use cordon_policy::inspection::CredentialMode;
use cordon_policy::{Defaults, Policy};
use cordon_protocol::environment::Environment;

use super::context::{Overrides, SandboxContext};

const CORE: [&str; 10] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "LC_*"];

const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// srt sets `GIT_SSH_COMMAND`, and its commands add options to that. The variable overrides what git would run, so this
/// script finds that out again: from the arguments of the git that started it, whose id is `$0`, or else from git's
/// configuration. Git withholds its own `-c` and `GIT_DIR` from ssh, so those too are read from `/proc`.
const DEFER_TO_GIT_CONFIG: &str = concat!(
    r#"ssh=$(grep -zoiP "^(--config=)?core\.sshCommand=\K.*" /proc/$0/cmdline 2>/dev/null | tail -zn 1 | tr -d "\0"); "#,
    r#"[ -n "$ssh" ] || ssh=$({ grep -z ^GIT_ /proc/$0/environ; printf "%s\0" git config core.sshCommand; } 2>/dev/null "#,
    r#"| xargs -0 env 2>/dev/null); "#,
    r#"[ -n "$ssh" ] || exec "${GIT_SSH:-ssh}" "$@"; "#,
    r#"eval "$ssh \"\$@\"""#,
);

/// Which of the launcher's variables a command keeps, and what is laid over them.
pub fn build(policy: &Policy, context: &SandboxContext, overrides: &Overrides) -> Environment {
    let (config, host) = (&policy.config, &policy.origin.env);
    let default = if policy.defaults == Defaults::Srt { Inherit::All } else { Inherit::Core };
    let kept = match config.env.inherit.unwrap_or(default) {
        Inherit::All => None,
        Inherit::Core => Some(CORE.map(String::from).into_iter().chain(config.env.keep.clone()).collect()),
        Inherit::None => Some(config.env.keep.clone()),
    };

    let mut chosen_temp = ["CLAUDE_CODE_TMPDIR", "CLAUDE_TMPDIR"].into_iter().filter_map(|name| host.get(name));
    let chosen_temp = chosen_temp.find(|path| policy.defaults == Defaults::Srt && !path.is_empty()).cloned();
    let home = context.private_home.clone().or_else(|| config.home.as_deref().map(|home| policy.anchor(home)));
    let temp = chosen_temp.unwrap_or_else(|| context.temp.display().to_string());
    let mut changes = BTreeMap::from([
        ("SANDBOX_RUNTIME".to_owned(), Some("1".to_owned())),
        // zsh ignores TMPDIR, and would put its here-documents in /tmp.
        ("TMPPREFIX".to_owned(), Some(format!("{temp}/zsh"))),
        ("TMPDIR".to_owned(), Some(temp)),
    ]);
    let mut defaults = BTreeMap::new();
    if policy.defaults == Defaults::Srt && config.filesystem.is_disabled() {
        // The caller's own temporary folder is writable then, and srt leaves it.
        changes.retain(|name, _| !name.starts_with("TMP"));
    }
    if policy.defaults == Defaults::Srt && config.network.mode != NetworkMode::Open && cfg!(target_os = "linux") {
        defaults.insert("GIT_SSH_COMMAND".to_owned(), format!("sh -c '{DEFER_TO_GIT_CONFIG}' $PPID"));
    }
    if super::git_keys::shows_work_tree(policy) {
        // Under gVisor each mount is a file system of its own.
        defaults.insert("GIT_DISCOVERY_ACROSS_FILESYSTEM".to_owned(), "1".to_owned());
    }
    if config.network.allow_unix_sockets.is_empty() && !config.network.allow_all_unix_sockets {
        // The host's is read-only and its sockets are closed. Without one, pnpm and others fall back to /tmp.
        changes.insert("XDG_RUNTIME_DIR".to_owned(), Some(context.temp.display().to_string()));
    }
    if let Some(home) = home {
        changes.insert("HOME".to_owned(), Some(home.display().to_string()));
        // These would lead tools back to the host's home; rustup needs to be led there.
        changes.extend(["CACHE", "CONFIG", "DATA", "STATE"].map(|kind| (format!("XDG_{kind}_HOME"), None)));
        let rustup = host.get("RUSTUP_HOME").map_or_else(|| policy.origin.home.join(".rustup"), Into::into);
        let has_rustup = config.container.is_none() && rustup.is_dir();
        changes.extend(has_rustup.then(|| ("RUSTUP_HOME".to_owned(), Some(rustup.display().to_string()))));
    }
    let inherited = Environment { kept: kept.clone(), ..Environment::default() };
    let is_wanted = |name: &str| config.env.inherit != Some(Inherit::None) && !inherited.passes(name);
    let passed = context.passed_variables.iter().filter(|(name, _)| is_wanted(name));
    changes.extend(passed.chain(&context.home_variables).map(|(name, value)| (name.clone(), Some(value.clone()))));
    changes.extend(config.env.set.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
    let denied = config.credentials.env_vars.iter().filter(|variable| variable.mode == CredentialMode::Deny);
    changes.extend(denied.map(|variable| (variable.name.clone(), None)));
    changes.extend(context.variables.clone());
    if !context.java_options.is_empty() {
        let from_host = || host.get(JAVA_OPTIONS).filter(|_| inherited.passes(JAVA_OPTIONS)).cloned();
        let earlier = changes.remove(JAVA_OPTIONS).unwrap_or_else(from_host);
        let quote =
            |option: &String| if option.contains('"') { format!("'{option}'") } else { format!("\"{option}\"") };
        let options: Vec<String> = earlier.into_iter().chain(context.java_options.iter().map(quote)).collect();
        changes.insert(JAVA_OPTIONS.to_owned(), Some(options.join(" ")));
    }

    // `env: { ...process.env }` is a habit, not a wish for the host's TMPDIR, proxy and credentials.
    let is_gated = config.network.mode != NetworkMode::Open;
    let is_ours = |name: &str| {
        changes.contains_key(name)
            || is_gated && name.to_uppercase().ends_with("_PROXY")
            || config.container.is_some() && name == "PATH"
    };
    let mut own = overrides.env.clone();
    own.retain(|name, value| !is_ours(name) || host.get(name) != Some(value));

    let safe = config.git.safe_directories.iter().map(|folder| folder.trim_end_matches('/'));
    let safe = safe.flat_map(|folder| [folder.to_owned(), format!("{folder}/*")]);
    let git_config = safe.map(|folder| ("safe.directory".to_owned(), folder)).collect();
    let is_root = config.run_as.map_or(rustix::process::geteuid().is_root(), |user| user.uid == 0);
    Environment {
        saves_path: config.user_tools && context.private_home.is_some(),
        proxies_wildcard_address: config.network.allowed_domains.iter().any(|it| it.starts_with("0.0.0.0")),
        kept,
        defaults,
        changes,
        own,
        git_config,
        first_on_path: None,
        is_powerless_root: is_root && cfg!(target_os = "linux"),
    }
}
