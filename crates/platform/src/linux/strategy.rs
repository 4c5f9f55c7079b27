//! Chooses which mechanism holds each rule of a plan on this host, and names the rules that none can.

use std::path::Path;

use cordon_protocol::features::Features;
use cordon_protocol::outcome::Backend;
use cordon_protocol::plan::{FilePlan, Outline, Plan};
use cordon_protocol::{Error, Result};
use cordon_rules::files::Denial;
use cordon_rules::paths::PathRule;
use cordon_rules::values::{AbsentNames, ProcessScope};

use super::cures::{BROKER_CURE, NAMESPACE_CURE};
use super::host_stream::HostStream;

/// Landlock's first version that lets a file move between folders.
pub const LANDLOCK_FILES: u32 = 2;
const LANDLOCK_SCOPES: u32 = 6;
const LANDLOCK_UNIX_SOCKETS: u32 = 9;

/// The mechanisms that confine one command.
#[derive(Clone, Debug)]
pub struct Strategy {
    /// Whether this is the namespaces back end, and not the Landlock one.
    pub has_namespaces: bool,
    /// Whether the command is in a new process namespace with its own `/proc`, and so cannot name a host process.
    pub has_fresh_proc: bool,
    /// Whether the tree has that namespace to itself, with init as process 1.
    pub has_own_pids: bool,
    /// Whether `processScope: "sandbox"` is in effect: orphans go on, and the broker judges signals.
    pub shares_processes: bool,
    /// Whether `allowNestedUserNamespaces` is in effect, which rules out the broker and Landlock's file rules.
    pub allows_nesting: bool,
    /// Whether a seccomp listener sends calls to the broker.
    pub has_broker: bool,
    /// Whether the broker can take a socket from its caller. If not, it has to make every socket itself.
    pub takes_descriptors: bool,
    /// Whether the broker may choose a thread's processors. A host's filter may kill one that tries.
    pub sets_affinity: bool,
    pub files: BrokeredCalls,
    /// Whether the broker also takes changes made through a descriptor, since not every one has a mount to judge it.
    pub guards_descriptors: bool,
    /// The same for `futimens`. It is separate because unpacking calls it for every file, and because the times of a
    /// stream that the command may write need no guard.
    pub guards_times: bool,
    /// Whether the broker vets git folders, which the kernel could never do in its place.
    pub vets_git: bool,
    /// Whether the broker opens files for reading although there are mounts, which another spelling could get past.
    pub opens_despite_mounts: bool,
    /// Whether absent protected names get a placeholder and a mount from the start.
    pub uses_placeholders: bool,
    pub unix_sockets: UnixGuard,
    /// Whether Landlock restricts access to files.
    pub has_landlock_files: bool,
    /// Whether Landlock can keep signals and abstract sockets inside a domain.
    pub has_landlock_scopes: bool,
    /// Whether the broker counts forks, because `RLIMIT_NPROC` would count the broker's own threads too.
    pub counts_forks: bool,
    /// Whether the broker keeps the command from the proxy ports of others on its loopback, by leading every such port
    /// to its own gate. The launcher sets it for a command that has network rules of its own.
    pub redirects_proxy_ports: bool,
}

/// Which file calls the broker carries out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BrokeredCalls {
    None,
    /// Those that take a path and change something. The mounts hold the rest.
    Paths,
    /// Every change, because some rule has no mount behind it or changes are recorded. The kernel can never take the
    /// calls over.
    Changes,
    /// Also reads, because there are no mounts at all.
    Everything,
}

/// What keeps a command from the host's Unix sockets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnixGuard {
    Nothing,
    Landlock,
    Broker,
    /// No Unix socket can be made, apart from connected pairs.
    RefuseAll,
}

/// The back end that a command with this outline would get.
pub fn choose(outline: &Outline, features: &Features) -> Result<Backend> {
    if outline.linux.in_container {
        return Ok(Backend::Container);
    }
    let has_namespaces = Strategy::outline(outline, features)?.has_namespaces;
    Ok(if has_namespaces { Backend::Namespaces } else { Backend::Landlock })
}

/// Whether a command with this outline would have a broker.
pub fn has_broker(outline: &Outline, features: &Features) -> bool {
    !outline.linux.in_container && Strategy::outline(outline, features).is_ok_and(|strategy| strategy.has_broker)
}

impl Strategy {
    /// As much as can be settled before the file rules are known. [`Self::fit`] changes no namespace.
    pub fn outline(outline: &Outline, features: &Features) -> Result<Self> {
        let options = &outline.linux;
        let mut strategy = Self::for_host(features, options.allow_host_proc, options.allow_user_namespaces)?;
        let is_root = outline.run_as.map_or(features.is_root, |identity| identity.uid == 0);
        if options.allow_user_namespaces && strategy.has_namespaces && is_root {
            let cause = "as root, a nested sandbox could reach the kernel's settings in /proc";
            return Err(Error::unenforceable(
                "allowNestedUserNamespaces",
                cause,
                "add runAs, or run the host as another user",
            ));
        }
        if outline.run_as.is_some_and(|it| !features.is_root && (it.uid, it.gid) != super::identity::own_ids()) {
            return Err(Error::unenforceable("runAs", "the host is not root", "run the host as root, or drop runAs"));
        }
        strategy.counts_forks = outline.limits.max_processes.is_some() && strategy.has_broker;
        // Landlock keeps commands from tracing each other, and the broker keeps their signals from the inits.
        strategy.shares_processes =
            outline.process_scope == ProcessScope::Sandbox && strategy.has_broker && strategy.has_landlock_files;
        strategy.has_own_pids &= !strategy.shares_processes;
        Ok(strategy)
    }

    /// Whether Landlock keeps signals inside the tree. It cannot let those of a sandbox's other commands through.
    pub fn has_landlock_signals(&self) -> bool {
        self.has_landlock_scopes && !self.shares_processes
    }

    /// Settles the rest, once the plan is known.
    pub fn fit(&mut self, plan: &Plan, features: &Features) -> Result<()> {
        // With no mounts, the sockets in a hidden folder need a guard even when all others are allowed.
        if plan.unix_sockets.is_none() && self.has_namespaces {
            self.unix_sockets = UnixGuard::Nothing;
        }
        self.vets_git = plan.files.git_vetting.is_some();
        if self.vets_git && !self.has_broker {
            return Err(Error::unenforceable("git.vetChanges", "there is no broker", BROKER_CURE));
        }
        if !self.has_namespaces {
            return Ok(());
        }
        if self.has_broker || plan.limits.concern_the_tree() {
            self.ensure_init_sees_proc(&plan.files)?;
        }
        self.fit_files(plan, features)
    }

    /// A file that the caller passes in is not on the sandbox's mounts, so only the broker can keep its mode.
    pub fn fit_streams(&mut self, plan: &Plan, streams: &[HostStream]) {
        let rules = &plan.files.rules;
        for stream in streams.iter().filter(|stream| self.has_broker && !stream.can_be_reopened) {
            let is_past_landlock = rules.allow_write.covers(&stream.path) && rules.check_write(&stream.path).is_err();
            self.files = self.files.max(if is_past_landlock { BrokeredCalls::Changes } else { BrokeredCalls::Paths });
            self.guards_descriptors = true;
            self.guards_times |= !stream.is_writable();
        }
        self.guards_descriptors |= self.files >= BrokeredCalls::Changes;
        self.guards_times |= self.files >= BrokeredCalls::Changes;
    }

    /// What any policy gets here, given its two keys that weaken the sandbox.
    pub(super) fn for_host(features: &Features, allow_host_proc: bool, allow_nesting: bool) -> Result<Self> {
        if let Err(cause) = &features.seccomp {
            return Err(Error::unenforceable("any rule", cause, "use a kernel with seccomp filters (WSL2, not WSL1)"));
        }
        // Without a process namespace, only the broker keeps a command off the host's processes.
        let can_share_pids =
            allow_host_proc && features.listener.is_ok() && features.landlock >= LANDLOCK_FILES && !allow_nesting;
        let withheld = why_no_namespaces(features, can_share_pids);
        let has_namespaces = withheld.is_none();
        let nests = allow_nesting && has_namespaces;
        let has_broker = features.listener.is_ok() && !nests;
        let has_landlock_files = features.landlock >= LANDLOCK_FILES && !nests;
        if let Some(withheld) = withheld.as_ref().filter(|_| !has_broker || !has_landlock_files) {
            let fallback =
                features.listener.as_ref().err().map_or("the kernel has no Landlock".to_owned(), Error::to_string);
            let is_nested = std::env::var_os("SANDBOX_RUNTIME").is_some();
            let cure = if is_nested { "set allowNestedUserNamespaces on the outer sandbox" } else { NAMESPACE_CURE };
            return Err(Error::unenforceable("any rule", format_args!("{withheld}, and {fallback}"), cure));
        }

        let has_fresh_proc = has_namespaces && features.fresh_proc.is_ok();
        let unix_sockets = match () {
            () if nests => UnixGuard::Nothing,
            () if features.landlock >= LANDLOCK_UNIX_SOCKETS => UnixGuard::Landlock,
            () if has_broker => UnixGuard::Broker,
            () => UnixGuard::RefuseAll,
        };
        Ok(Self {
            has_namespaces,
            has_fresh_proc,
            has_own_pids: has_fresh_proc,
            shares_processes: false,
            allows_nesting: nests,
            has_broker,
            takes_descriptors: features.takes_descriptors,
            sets_affinity: features.sets_affinity,
            files: if has_namespaces { BrokeredCalls::None } else { BrokeredCalls::Everything },
            guards_descriptors: !has_namespaces,
            guards_times: !has_namespaces,
            vets_git: false,
            opens_despite_mounts: false,
            uses_placeholders: false,
            unix_sockets,
            has_landlock_files,
            has_landlock_scopes: features.landlock >= LANDLOCK_SCOPES,
            counts_forks: false,
            redirects_proxy_ports: false,
        })
    }

    /// Init has the same mounts as the command, and a mount hides each denied path that the plan names.
    fn ensure_init_sees_proc(&self, files: &FilePlan) -> Result<()> {
        for folder in std::iter::once("/proc").chain(self.has_own_pids.then_some("/proc/1")).map(Path::new) {
            let names_it = |rule: &PathRule| rule.base() == folder;
            let is_named = || {
                files.matched.iter().any(|path| path == folder)
                    || [&files.rules.deny_read, &files.rules.secrets].iter().any(|set| set.literals().any(names_it))
            };
            if let Err(Denial::Rule(rule)) = files.rules.check_read(folder)
                && is_named()
            {
                let cause = format_args!("the sandbox itself reads {} from inside", folder.display());
                return Err(Error::unenforceable(&rule, cause, "deny the files in it that you want hidden"));
            }
        }
        Ok(())
    }

    fn fit_files(&mut self, plan: &Plan, features: &Features) -> Result<()> {
        let rules = &plan.files.rules;
        let denying = rules.deny_write.patterns().find(|rule| plan.files.may_be_written(rule.base()));
        let allowing = allow_pattern_without_mount(plan);
        self.uses_placeholders = !self.has_broker || plan.linux.absent_names == AbsentNames::Placeholders;
        self.opens_despite_mounts = self.has_broker && plan.files.hidden_paths_ignore_case;
        self.files = match () {
            () if !self.has_broker => BrokeredCalls::None,
            () if plan.files.rules_until_approved.is_some() => BrokeredCalls::Changes,
            () if denying.or(allowing).is_some() || plan.files.ignores_case => BrokeredCalls::Changes,
            () if plan.files.read_only_host_entries().next().is_some() => BrokeredCalls::Changes,
            () if plan.tracking.is_some() => BrokeredCalls::Changes,
            // Only the broker can count new folders towards the disk limit.
            () if self.vets_git || !plan.files.reported_names.is_empty() => BrokeredCalls::Paths,
            () if self.uses_placeholders && self.has_landlock_files && plan.limits.max_disk_mb.is_none() => {
                BrokeredCalls::None
            }
            () => BrokeredCalls::Paths,
        };
        // Repeated rules get their mounts only along with placeholders.
        if rules.has_repetitions() && !self.uses_placeholders {
            (self.guards_descriptors, self.guards_times) = (true, true);
        }
        let Some(rule) = denying.filter(|_| !self.has_broker) else { return Ok(()) };
        Err(match &features.listener {
            Err(cause) => Error::unenforceable(
                &rule.source,
                format_args!("a pattern needs the broker ({cause})"),
                format_args!("name the paths, or {BROKER_CURE}"),
            ),
            Ok(()) => Error::unenforceable(
                &rule.source,
                "a pattern needs the broker, which allowNestedUserNamespaces gives up",
                "name the paths, or drop that key",
            ),
        })
    }
}

/// Why the namespaces back end cannot be used, or `None` if it can.
pub(super) fn why_no_namespaces(features: &Features, can_share_pids: bool) -> Option<String> {
    match (&features.namespaces, &features.fresh_proc) {
        (Err(cause), _) => Some(format!("namespaces are withheld ({cause})")),
        (_, Err(cause)) if !can_share_pids => Some(format!("a process namespace is withheld ({cause})")),
        _ => None,
    }
}

/// An `allowWrite` pattern whose folder is not writable as a whole, so that no mount can express it.
pub(super) fn allow_pattern_without_mount(plan: &Plan) -> Option<&PathRule> {
    let allowed = &plan.files.rules.allow_write;
    allowed.patterns().find(|rule| !allowed.covers(rule.base()))
}
