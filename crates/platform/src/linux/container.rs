//! The container level: which mounts a plan gets there, what they enforce, and what is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use cordon_protocol::container::{Layout, OWN_FOLDER};
use cordon_protocol::error::Step;
use cordon_protocol::mounts::{Mount, MountKind, is_kernel_path};
use cordon_protocol::outcome::{Backend, Enforcement};
use cordon_protocol::plan::{Network, Plan};
use cordon_protocol::{Error, Result};
use cordon_rules::files::FileRules;
use cordon_rules::paths::PathSet;
use cordon_rules::values::{Guarantee, ProcessScope};

use super::assess::{settle, warnings_without_broker};
use super::identity::own_ids;
use super::layout::{add_repetitions, by_rules, nest, opened_without_broker};
use crate::links;

/// Each mount is a word on the engine's command line, and takes it a few milliseconds.
const MAX_MOUNTS: usize = 2000;
const SOCKET_TABLE: &str = "/proc/net/unix";
/// The container's name for itself.
pub const HOST_NAME: &str = "cordon";
/// GnuTLS obeys no variable. On Debian, Ubuntu and Alpine it takes its roots from this file.
pub const SYSTEM_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

const WARNINGS: [&str; 4] = [
    "a container has no broker, so placeholders lie in the workspace for as long as it runs, refused reads and writes go \
     unreported, and a command's usage is known only when it ends",
    "a container cannot mount again. If you make, remove or replace a hidden or protected path, as `git config` does, \
     that path is unguarded until the container has stopped, and its running commands end with it",
    "of the host's Unix sockets, a container can reach those in its mounted folders, unless the runtime has a kernel of \
     its own. Only those that /proc/net/unix lists when a command starts are covered, and allowUnixSockets mounts none",
    "commands in one container share /dev/shm, and root's also share /dev. A command there that exceeds maxProcesses is \
     ended, where elsewhere its fork fails",
];

/// What a container enforces of `plan`. It is an error if a rule, or a guarantee that the plan requires, cannot be held.
pub fn assess(plan: &Plan) -> Result<Enforcement> {
    refuse_unsupported(plan)?;
    let layout = layout(plan)?;
    refuse_linked_denies(&layout, &plan.files.rules)?;
    let links = unguarded_links(&layout);
    let holds = |guarantee| match guarantee {
        Guarantee::Writes | Guarantee::Reads | Guarantee::Network | Guarantee::ProcessIsolation => true,
        Guarantee::ProtectedNames => links.is_empty(),
        Guarantee::UnixSockets => false,
    };
    let mut enforcement = Enforcement::holding(Backend::Container, holds, WARNINGS.map(String::from).into());
    enforcement.warnings.extend(links.into_iter().chain(warnings_without_broker(plan, true)));
    enforcement.warnings.push(String::from(match plan.process_scope {
        ProcessScope::Command => "commands in one container can see, signal and trace each other",
        ProcessScope::Sandbox => "commands in one container can trace each other",
    }));
    settle(enforcement, plan, false)
}

/// A warning for each protected path that is a symbolic link. An engine follows the link, and so cannot mount on it.
pub fn unguarded_links(layout: &Layout) -> Vec<String> {
    let warn = |link| format!("a container cannot keep the link {link:?} from being replaced, though it is protected");
    replaceable_links(layout).map(warn).collect()
}

fn replaceable_links(layout: &Layout) -> impl Iterator<Item = &PathBuf> {
    layout.mounts.iter().filter(|mount| mount.placeholder.is_some() && mount.path.is_symlink()).map(|mount| &mount.path)
}

/// Once a command has removed such a link, the next plan would no longer deny what it led to.
fn refuse_linked_denies(layout: &Layout, rules: &FileRules) -> Result<()> {
    for link in replaceable_links(layout) {
        let target = links::resolve(link).real;
        let denies = [&rules.deny_read, &rules.secrets, &rules.deny_write].into_iter();
        let mut near = denies
            .flat_map(|set| set.deepest(&target).map(|hit| hit.rule).into_iter().chain(set.anchored_beneath(&target)));
        // A link is protected in the name of the rule that leads through it.
        let source = rules.write_deny(link).map(|hit| &hit.rule.source);
        if let Some(rule) = near.find(|rule| Some(&rule.source) == source) {
            let cause =
                format_args!("it goes through the link {link:?}, which a container cannot keep from being removed");
            return Err(Error::unenforceable(&rule.source, cause, "name its target instead"));
        }
    }
    Ok(())
}

/// The mounts of a container that runs `plan`. The root counts as hidden, since the image takes the host's place there.
pub fn layout(plan: &Plan) -> Result<Layout> {
    let mut wanted = by_rules(&plan.files, &opened_without_broker(&plan.files));
    if wanted.get(Path::new("/")) != Some(&MountKind::Hidden) {
        let cause = "the root of a container is its image";
        return Err(Error::unenforceable("a file rule that opens /", cause, "name the folders that commands need"));
    }
    // Leaving out an allowed path that is absent makes the layout differ once it exists.
    let is_absent_allow = |path: &Path, kind: &MountKind| match kind {
        MountKind::ReadOnly | MountKind::Writable => plan.files.rules.write_deny(path).is_none() && !path.exists(),
        _ => false,
    };
    wanted.retain(|path, kind| !is_kernel_path(path) && !path.starts_with(OWN_FOLDER) && !is_absent_allow(path, kind));
    if wanted.get(Path::new("/etc")).is_none_or(|kind| *kind == MountKind::Hidden) {
        for (path, text) in system_files(plan)? {
            wanted.entry(path.into()).or_insert(MountKind::Shown(text));
        }
    }
    let mut mounts = nest(wanted, &plan.files);
    add_repetitions(&mut mounts, &plan.files);
    // Nothing can be mounted later, so a hidden path that a command could create needs a placeholder too.
    for index in 1..mounts.len() {
        if mounts[index].kind == MountKind::Hidden && mounts[mounts[index].parent].kind == MountKind::Writable {
            let shape = plan.files.placeholders.get(mounts[index].path.as_os_str()).copied();
            mounts[index].placeholder = Some(shape.unwrap_or_default());
        }
    }
    if mounts.len() > MAX_MOUNTS {
        return Err(Error::unenforceable(
            "the file rules in a container",
            format_args!("they take {} mounts, and the limit is {MAX_MOUNTS}", mounts.len()),
            "name folders rather than their files, or allow writing to fewer repositories",
        ));
    }
    let sockets = plan.unix_sockets.as_ref().map(|allowed| unlisted_sockets(allowed, &mounts, SOCKET_TABLE));
    Ok(Layout { sockets: sockets.transpose()?.unwrap_or_default(), mounts, run_as: plan.run_as })
}

/// The innermost mount that `path` lies in.
pub fn mount_around<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    mounts.iter().filter(|mount| path.starts_with(&mount.path)).max_by_key(|mount| mount.path.as_os_str().len())
}

fn refuse_unsupported(plan: &Plan) -> Result<()> {
    let refuse = |rule: &str, cause, cure| Err(Error::unenforceable(rule, cause, cure));
    let (files, no_broker) = (&plan.files, "it needs the broker, and a container has none");
    if let Some(rule) = files.rules.deny_write.patterns().find(|rule| files.may_be_written(rule.base())) {
        return refuse(&rule.source, "a pattern needs the broker, and a container has none", "name the paths");
    }
    let is_other_user = plan.run_as.is_some_and(|user| own_ids().0 != 0 && (user.uid, user.gid) != own_ids());
    match () {
        () if plan.network == Network::Host => {
            refuse("network.mode \"open\"", "a container has no network but the gate", "use \"monitor\"")
        }
        () if !plan.programs.is_empty() => refuse("programs", no_broker, "leave those programs out of the image"),
        () if !plan.devices.is_empty() => {
            refuse("filesystem.allowDevices", "a container gets no device of the host's", "drop one of the two keys")
        }
        () if plan.linux.allow_user_namespaces => {
            refuse("allowNestedUserNamespaces", "a container allows no namespaces in it", "drop one of the two keys")
        }
        () if is_other_user => refuse("runAs", "the host is not root", "run the host as root, or drop runAs"),
        () => Ok(()),
    }
}

/// An engine would copy the first two from the host.
fn system_files(plan: &Plan) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let hosts = format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n");
    let roots = plan.trust_bundle.as_ref().map(std::fs::read).transpose().step("read the trusted certificates")?;
    let fixed = [("/etc/hosts", hosts.into_bytes()), ("/etc/resolv.conf", Vec::new())];
    Ok(fixed.into_iter().chain(roots.map(|roots| (SYSTEM_BUNDLE, roots))).collect())
}

/// A read-only mount does not keep a command from connecting to a socket in it.
fn unlisted_sockets(allowed: &PathSet, mounts: &[Mount], table: &str) -> Result<BTreeMap<PathBuf, (u64, i64)>> {
    let table = cordon_sys::procfs::read_small(table).step(format_args!("list the host's Unix sockets in {table}"))?;
    let bound: BTreeSet<&str> = table.lines().filter_map(|line| line.get(line.find(" /")? + 1..)).collect();
    let is_shown = |path: &Path| {
        mount_around(mounts, path).is_some_and(|it| matches!(it.kind, MountKind::ReadOnly | MountKind::Writable))
    };
    let identify = |path: PathBuf| {
        let status = path.symlink_metadata().ok().filter(|status| status.file_type().is_socket())?;
        Some((path, (status.ino(), status.ctime_nsec())))
    };
    let real = bound.into_iter().map(|path| links::resolve(path.as_ref()).real);
    Ok(real.filter(|path| is_shown(path) && !allowed.covers(path)).filter_map(identify).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_of_sockets_that_cannot_be_read_is_not_taken_for_an_empty_one() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().canonicalize().unwrap().join("server");
        let _server = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        let root =
            Mount { path: "/".into(), kind: MountKind::ReadOnly, parent: 0, placeholder: None, stand_ins: vec![] };
        let find = |table| unlisted_sockets(&PathSet::default(), std::slice::from_ref(&root), table);
        assert!(find(SOCKET_TABLE).unwrap().contains_key(&socket));
        assert!(find("/proc/net/absent").unwrap_err().to_string().contains("cannot list the host's Unix sockets"));
    }
}
