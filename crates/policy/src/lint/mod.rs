//! Finds values that have the right type and are still wrong, in three grades.

mod credentials;
mod files;
mod findings;
mod hosts;
mod network;
mod unused;

use self::findings::Findings;
pub use self::hosts::{is_allow_entry, is_within};
use crate::config::{Config, Stance};
use crate::issue::{Issue, KeyPath};

/// Linux's `MAX_ARG_STRLEN`.
const MAX_VARIABLE_BYTES: usize = 128 << 10;

/// Values that are probably mistakes, but that srt's manager runs with.
pub struct Suspect {
    /// These do not do what they say.
    pub ineffective: Vec<Issue>,
    /// These are obeyed as written, or are not used, so `SandboxManager` has nothing to warn of.
    pub harmless: Vec<Issue>,
}

impl Suspect {
    pub fn into_all(self) -> Vec<Issue> {
        [self.ineffective, self.harmless].concat()
    }
}

/// Values that no sandbox can be built from, however lenient.
pub fn unusable(config: &Config) -> Vec<Issue> {
    let mut found = Findings::default();
    network::unusable(&config.network, &mut found);
    files::unusable(&config.filesystem, &mut found);
    for (key, entries) in [("programs.deny", &config.programs.deny), ("programs.ask", &config.programs.ask)] {
        for (index, problem) in entries.iter().enumerate().filter_map(|(at, entry)| Some((at, entry.parse().err()?))) {
            found.expect_at(false, KeyPath::of(key).with(index), problem);
        }
    }
    if let Some(container) = &config.container {
        let is_image = container.image.is_empty() || is_name(&container.image, "._-/:@");
        found.expect(is_image, "container.image", "expected the name of an image, such as localhost/tools:1");
        let is_runtime = container.runtime.as_deref().is_none_or(|name| is_name(name.trim_start_matches('/'), "._-/"));
        found.expect(is_runtime, "container.runtime", "expected the name or the path of a runtime, such as runsc");
    }
    let limits = &config.limits;
    for (key, value) in [
        ("limits.timeoutMs", limits.timeout_ms),
        ("limits.maxCpuSeconds", limits.max_cpu_seconds),
        ("limits.maxMemoryMB", limits.max_memory_mb),
        ("limits.maxDiskMB", limits.max_disk_mb),
        ("changes.maxMB", config.changes.max_mb),
    ] {
        found.expect(value.is_none_or(|value| value > 0.0), key, "expected a number above 0");
    }
    found.expect(limits.grace_ms.is_none_or(|value| value >= 0.0), "limits.graceMs", "expected a number, 0 or above");
    for (name, value) in &config.env.set {
        let usable = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
        found.expect_at(usable, KeyPath::of("env.set").with(name.as_str()), "not a valid variable");
        let fits = !cfg!(target_os = "linux") || name.len() + value.len() + "=\0".len() <= MAX_VARIABLE_BYTES;
        found.expect_at(fits, KeyPath::of("env.set").with(name.as_str()), "Linux takes 128 KiB for one variable");
    }
    #[cfg(target_os = "linux")]
    found.each(&config.deny_syscalls, "denySyscalls", |name| is_system_call(name), "no system call has this name");
    found.0
}

pub fn suspect(config: &Config) -> Suspect {
    let (mut found, mut harmless) = (Findings::default(), Findings::default());
    network::suspect(&config.network, &mut found, &mut harmless);
    files::suspect(config, &mut found, &mut harmless);
    credentials::suspect(config, &mut found);
    unused::suspect(config, &mut harmless);
    Suspect { ineffective: found.0, harmless: harmless.0 }
}

/// Keys that are each valid and do not fit together. Only the merged layers can be judged for this.
pub fn inconsistent(config: &Config) -> Vec<Issue> {
    inconsistent_after(config, config)
}

/// The same, where only the file entries of `added` have not been checked before.
pub fn inconsistent_after(config: &Config, added: &Config) -> Vec<Issue> {
    let mut found = Findings::default();
    if config.default == Some(Stance::Allow) {
        found.expect(
            config.network.default == Some(Stance::Deny),
            "default",
            "\"allow\" needs network.default \"deny\"",
        );
        found.expect(cfg!(target_os = "macos"), "default", "\"allow\" is for macOS only");
    }
    if !config.filesystem.is_disabled() {
        files::inconsistent(&added.filesystem, &mut found);
    }
    let has_image = config.container.as_ref().is_none_or(|container| !container.image.is_empty());
    found.expect(has_image, "container.image", "a container needs an image");
    credentials::inconsistent(config, &mut found);
    found.0
}

/// Whether `text` starts with a letter or a digit, and goes on with those and with `marks`.
fn is_name(text: &str, marks: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
}

/// Names from either architecture pass, so that one policy serves both.
#[cfg(target_os = "linux")]
fn is_system_call(name: &str) -> bool {
    name.parse::<syscalls::x86_64::Sysno>().is_ok() || name.parse::<syscalls::aarch64::Sysno>().is_ok()
}
