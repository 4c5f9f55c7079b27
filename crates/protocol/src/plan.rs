//! One command's rules as plain data: links followed, protected names found, patterns still patterns.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_rules::files::FileRules;
use cordon_rules::paths::PathSet;
use cordon_rules::programs::ProgramRules;
use cordon_rules::values::{AbsentNames, Guarantee, Identity, Limits, ProcessScope};
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::journal::Tracking;

/// What the host works out from a policy, and a launcher enforces for one command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub files: FilePlan,
    pub programs: ProgramRules,
    pub network: Network,
    /// The host's Unix sockets that may be reached. `None` for all of them.
    pub unix_sockets: Option<PathSet>,
    pub environment: Environment,
    /// Where the command starts, if not where it was launched.
    pub cwd: Option<OsString>,
    /// The sandbox's private temporary folder.
    pub temp: OsString,
    /// A file that the sandbox's brokers lock, so that one command's rename or link cannot race another's check.
    pub move_lock: Option<OsString>,
    /// With `changes.track`: which changes are recorded.
    pub tracking: Option<Tracking>,
    /// A PEM file of the roots that the command is to trust, where the proxy terminates TLS.
    pub trust_bundle: Option<OsString>,
    pub limits: Limits,
    pub process_scope: ProcessScope,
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
    pub process_scope: ProcessScope,
    pub run_as: Option<Identity>,
    pub linux: LinuxOptions,
}

/// Whether a command's connections go out directly or through the gate.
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

/// The settings that only the Linux back ends read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinuxOptions {
    pub in_container: bool,
    pub absent_names: AbsentNames,
    pub report_reads: bool,
    pub denied_calls: Vec<String>,
    pub allow_user_namespaces: bool,
    pub allow_host_proc: bool,
}

/// The settings that only the macOS back end reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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

/// The file rules, with what the host found on disk when it made the plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FilePlan {
    pub rules: FileRules,
    /// Where writes can wait for approval, the broker goes by these. `rules` then allows all that may be approved.
    pub rules_until_approved: Option<FileRules>,
    /// What the rules' patterns matched when the plan was made.
    pub matched: Vec<OsString>,
    /// What can stand in for a denied path while it is absent, where that is not an empty file.
    pub placeholders: BTreeMap<OsString, Placeholder>,
    /// The links on the way to allowed paths, which must be there even inside a hidden folder.
    pub links: Vec<OsString>,
    /// Folders to open whole where patterns cannot be enforced for files that do not exist yet.
    pub worktree_folders: Vec<OsString>,
    /// Real paths, and what commands see there instead.
    pub masked: Vec<(OsString, Vec<u8>)>,
    /// Hidden settings files that tools search for, and the text without secrets that a read gives on Linux.
    pub redacted: Vec<(OsString, Vec<u8>)>,
    pub private_mounts: Vec<PrivateMount>,
    /// What git should find in place of the hidden files that it tracks.
    pub stand_ins: Vec<StandIn>,
    /// Whether a writable folder or a denied path is on a volume that ignores case.
    pub ignores_case: bool,
    /// Whether a hidden path is on such a volume.
    pub hidden_paths_ignore_case: bool,
    /// What the broker vets in every git folder, if anything.
    pub git_vetting: Option<GitVetting>,
    /// The protected scripts that husky writes anew at each `npm install`. The broker discards those writes.
    pub husky_scripts: Vec<OsString>,
    /// When a command creates an entry with one of these names, the broker tells the host.
    pub reported_names: Vec<String>,
    pub warnings: Vec<String>,
    /// What this host lacks for the plan. It is told with the sandbox's enforcement, and not with each command.
    pub limitations: Vec<String>,
}

/// A folder of the sandbox's own that commands see at another path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrivateMount {
    /// Where commands see it.
    pub path: OsString,
    /// Where it is on the host.
    pub folder: OsString,
    /// The host's own entries directly in `path` that stay in sight, under the usual rules, such as a workspace.
    pub host_entries: Vec<OsString>,
}

/// What is put at an absent denied path, so that a command cannot create it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Placeholder {
    #[default]
    File,
    Folder,
    /// Git's `commondir`, which must name the folder that it is in: an empty one stops git.
    Dot,
    /// A `HEAD` that would make a work tree a bare repository. A file of that name would make `git log HEAD` ambiguous,
    /// so the launcher blocks the other names that such a repository needs, where it can.
    Head,
}

/// A hidden file as git's index describes it. It has no contents, and cannot be opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandIn {
    pub path: OsString,
    /// The file's type, and whether it is executable.
    pub mode: u32,
    pub size: u32,
    /// Since the Unix epoch.
    pub modified: Duration,
}

/// Which parts of a git folder are vetted. The policy may have opened either.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitVetting {
    pub config: bool,
    pub hooks: bool,
}

/// Tells one file from every other, even from a later one that gets its inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileIdentity {
    pub device: u64,
    pub inode: u64,
    /// Since the Unix epoch.
    pub born: Duration,
}

impl Plan {
    /// What is weaker about asking and about the rules for programs, where there is no broker.
    pub fn warnings_without_broker(&self) -> impl Iterator<Item = String> {
        let warnings = [
            (
                self.files.rules.deny_write.iter().any(|rule| rule.asks),
                "filesystem.askWrite refuses a command's writes without asking",
            ),
            (!self.programs.ask.is_empty(), "programs.ask refuses without asking"),
            (
                !self.programs.is_empty(),
                "the rules for programs catch only what is started by name through PATH, and report no violation",
            ),
        ];
        warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| format!("with no broker, {text}"))
    }

    /// A copy of the settings that do not depend on files or variables.
    pub fn outline(&self) -> Outline {
        Outline {
            network: self.network.clone(),
            limits: self.limits,
            process_scope: self.process_scope,
            run_as: self.run_as,
            linux: self.linux.clone(),
        }
    }

    /// The sandbox's private temporary folder, as a path.
    pub fn temp(&self) -> &Path {
        Path::new(&self.temp)
    }
}

impl FilePlan {
    /// The folder or file at which each entry of `allowWrite` starts.
    pub fn writable_bases(&self) -> Vec<PathBuf> {
        self.rules.allow_write.iter().map(|rule| rule.base().to_owned()).collect()
    }

    /// Whether `allowWrite` reaches `path`, or anything beneath it.
    pub fn may_be_written(&self, path: &Path) -> bool {
        let (allowed, asked) = (&self.rules.allow_write, &self.rules.deny_write);
        allowed.covers(path)
            || allowed.patterns_reaching(path).iter().any(|rule| !rule.progress_inside(path).is_dead())
            || allowed.anchored_beneath(path).next().is_some()
            || asked.deepest(path).is_some_and(|hit| hit.rule.asks)
            || asked.anchored_beneath(path).any(|rule| rule.asks)
            || asked.patterns_reaching(path).iter().any(|rule| rule.asks && !rule.progress_inside(path).is_dead())
    }
}
