//! The mounts of the namespaces back end: those for the plan's file rules, and those that every command gets.

use std::collections::HashSet;
use std::path::Path;

use cordon_platform::links;
use cordon_platform::linux::layout::{by_rules, nest, opened_without_broker};
use cordon_platform::linux::strategy::Strategy;
use cordon_protocol::mounts::{Mount, MountKind, is_kernel_path};
use cordon_protocol::plan::{Network, Plan};
use cordon_rules::paths::PathRule;

use super::system_files::{self, RESOLVER_FOLDERS};

/// The mounts that enforce the plan's file rules.
pub fn lower(plan: &Plan, strategy: &Strategy) -> Vec<Mount> {
    let rules = &plan.files.rules;
    let opened_for_patterns = match strategy.has_broker {
        true => rules.allow_write.patterns().map(|rule| PathRule::literal(rule.base(), "")).collect(),
        false => opened_without_broker(&plan.files),
    };
    let mut wanted = by_rules(&plan.files, &opened_for_patterns);
    let processes = if strategy.has_fresh_proc { MountKind::Processes } else { MountKind::ReadOnly };
    for (path, kind) in [("/dev", MountKind::Devices), ("/proc", processes), ("/sys", MountKind::ReadOnly)] {
        wanted.entry(path.into()).or_insert(kind);
    }
    for (path, text) in system_files::replacements(plan, strategy) {
        let path = links::resolve(&path).real;
        // A masked file keeps its mask.
        if rules.check_read(&path).is_ok() && !matches!(wanted.get(&path), Some(MountKind::Shown(_))) {
            wanted.insert(path, MountKind::Shown(text));
        }
    }
    if plan.network != Network::Host {
        wanted.extend(
            RESOLVER_FOLDERS.into_iter().filter(|it| Path::new(it).is_dir()).map(|it| (it.into(), MountKind::Hidden)),
        );
    }
    nest(wanted, &plan.files)
}

/// The indexes of the mounts that show something of the host's inside a hidden folder, and have no mount in them.
/// These can be made again while a command runs, without uncovering anything.
pub fn exceptions(mounts: &[Mount]) -> impl Iterator<Item = usize> {
    let parents: HashSet<usize> = mounts.iter().map(|mount| mount.parent).collect();
    (1..mounts.len()).filter(move |index| {
        let Mount { path, kind, parent, .. } = &mounts[*index];
        matches!(kind, MountKind::ReadOnly | MountKind::Writable)
            && mounts[*parent].kind == MountKind::Hidden
            && !parents.contains(index)
            && !is_kernel_path(path)
    })
}
