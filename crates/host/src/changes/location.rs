//! Where a policy's store is, and which paths it tracks.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cordon_platform::links;
use cordon_policy::{Entry, Policy};
use cordon_protocol::Result;
use cordon_protocol::error::Step;
use cordon_protocol::journal::Tracking;
use cordon_protocol::mounts::KERNEL_FOLDERS;
use cordon_protocol::plan::FilePlan;
use cordon_rules::files::{Denial, FileRules};
use cordon_rules::paths::{PathRule, PathSet};

use super::store::Store;
use crate::plan::{FilePlanner, SandboxContext, Scanner};
use crate::state_folder;
use crate::untrusted_tree::descend;

/// The folder that `changes.store` names, which need not exist.
pub fn named_store(policy: &Policy) -> Option<PathBuf> {
    policy.config.changes.store.as_deref().map(|store| policy.anchor(store))
}

/// Opens the store, and makes its folder if need be.
pub fn open_store(policy: &Policy) -> Result<Store> {
    let Some(folder) = named_store(policy) else {
        return Ok(Store::at(&state_folder::create(policy)?.join("changes")));
    };
    make_private(&folder, policy).step(format_args!("use changes.store {folder:?}")).map(|real| Store::at(&real))
}

/// A command that could choose the store could forge a journal, and have the host write anywhere.
fn make_private(folder: &Path, policy: &Policy) -> io::Result<PathBuf> {
    let resolved = links::resolve(folder);
    let roots: PathSet = policy.writable_rules().iter().map(real).collect();
    if let Some(link) = resolved.links.iter().find(|link| roots.covers(link)) {
        return Err(io::Error::other(format!("a command could have made the link {link:?}. Name its target instead")));
    }
    if roots.iter().any(|root| root.base().starts_with(&resolved.real)) {
        return Err(io::Error::other("it holds a writable folder. Name a folder of its own"));
    }
    descend(&resolved.real, |_| true)?;
    if resolved.real.metadata()?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    fs::set_permissions(&resolved.real, Permissions::from_mode(0o700)).map(|()| resolved.real)
}

/// What is recorded of a command with this plan. `own_folders` are the sandbox's, such as its temporary one.
pub fn tracking<'a>(policy: &Policy, files: &FilePlan, own_folders: impl Iterator<Item = &'a PathBuf>) -> Tracking {
    let (rules, mounts) = (&files.rules, files.private_mounts.iter().map(|mount| PathBuf::from(&mount.path)));
    let listed: PathSet = policy.entries.allow_write.iter().flat_map(Entry::rules).map(real).collect();
    let home = policy.config.home.as_deref().map(|home| links::resolve(&policy.anchor(home)).real);
    let home = home.filter(|home| !listed.covers(home));
    let own: PathSet =
        own_folders.cloned().chain(home).chain(mounts).map(|folder| PathRule::literal(folder, "")).collect();
    let is_own = |rule: &&PathRule| own.iter().any(|folder| folder.base() == rule.base());

    let mut ignored: PathSet = policy.entries.untracked.iter().flat_map(Entry::rules).map(real).collect();
    ignored.extend(KERNEL_FOLDERS.map(|folder| PathRule::literal(folder, "")));
    // Where whole trees are saved, that must not take in the store itself, or what commands may not read.
    ignored.extend(rules.secrets.iter().cloned());
    Tracking { writable: rules.allow_write.iter().filter(|rule| !is_own(rule)).cloned().collect(), own, ignored }
}

/// Says of a path whether a restore must leave it. That follows the policy's own denies and not the protected names:
/// one of those is in a journal only if a command was allowed to change it.
pub fn denies(policy: &Policy) -> Result<impl Fn(&Path) -> bool + use<>> {
    let rules = |entries: &[Entry]| entries.iter().flat_map(Entry::rules).map(real).collect();
    let entries = &policy.entries;
    let rules = FileRules {
        allow_read: rules(&entries.allow_read),
        deny_read: rules(&entries.deny_read),
        secrets: rules(&entries.secrets),
        allow_write: rules(&entries.allow_write),
        deny_write: rules(&entries.deny_write),
        ..FileRules::default()
    };
    // A named store is hidden only under policies that name it. Where another run could have forged a journal in it,
    // a restore writes no more than a command can.
    let may_be_forged = named_store(policy).is_some_and(|store| rules.allow_write.covers(&links::resolve(&store).real));
    let plan = || FilePlanner::run(policy, &SandboxContext::default(), &Scanner::new(true));
    let rules = if may_be_forged { plan()?.rules } else { rules };
    Ok(move |path: &Path| {
        rules.check_write(path).is_err_and(|denial| may_be_forged || matches!(denial, Denial::Rule(_)))
    })
}

fn real(rule: &PathRule) -> PathRule {
    rule.moved_to(links::resolve(rule.base()).real)
}
