//! `filesystem.privateTmp`: mounts a folder of the sandbox's own at `/tmp`.
//!
//! What the plan needs from the host's `/tmp`, such as a workspace, is mounted back in. That goes by the entries
//! directly in `/tmp`, each of which stays the host's as a whole, under the usual rules.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use cordon_platform::links;
use cordon_policy::Policy;
use cordon_protocol::plan::{FilePlan, Plan, PrivateMount};
use cordon_rules::files::Denial;
use cordon_rules::paths::PathRule;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, mkdirat, unlinkat};

use super::context::SandboxContext;
use crate::untrusted_tree::{kind_in, open_file_in, open_own_folder};

/// What holds where there can be no such mount.
pub const WARNING: &str = "filesystem.privateTmp needs namespaces, so /tmp is the host's, and commands cannot write there \
    unless allowWrite covers it. $TMPDIR is writable, is the sandbox's own, and lasts from command to command";

/// Adds the mount to `plan`, or says in its limitations why not. `can_keep_read_only` says whether the back end can keep
/// one of the host's entries in it read-only.
pub fn add(plan: &mut Plan, policy: &Policy, context: &SandboxContext, can_keep_read_only: bool) -> io::Result<()> {
    let Some(folder) = &context.private_tmp else { return Ok(()) };
    let (tmp, rules) = (links::resolve("/tmp".as_ref()).real, &plan.files.rules);
    let is_named = [&rules.allow_read, &rules.allow_write].iter().any(|set| set.iter().any(|rule| rule.base() == tmp));
    if is_named || !matches!(rules.check_write(&tmp), Err(Denial::Unlisted(_))) {
        plan.files.limitations.push("another file rule names /tmp, so it is the host's despite privateTmp".to_owned());
        return Ok(());
    }
    let entries = host_entries(plan, policy, context, &tmp);
    let host_entries = entries.iter().map(Into::into).collect();
    plan.files.private_mounts.insert(0, PrivateMount { path: (&tmp).into(), folder: folder.into(), host_entries });
    let read_only = plan.files.read_only_host_entries().next().map(Path::to_owned);
    if let Some(entry) = read_only.filter(|_| !can_keep_read_only) {
        plan.files.private_mounts.remove(0);
        let why = format!("with no broker, {} cannot stay read-only in a private /tmp", entry.display());
        plan.files.limitations.push(format!("{why}, so /tmp is the host's despite privateTmp"));
        return Ok(());
    }
    // A grant for /tmp would reach the host's sockets in those entries too.
    if entries.iter().all(|entry| plan.files.rules.secrets.covers(entry)) {
        let rule = PathRule::literal(&tmp, "the sandbox's own /tmp");
        plan.unix_sockets.iter_mut().for_each(|sockets| sockets.insert(rule.clone()));
    }
    entries.iter().try_for_each(|entry| make_mount_point(folder, entry))
}

/// The real path on the host of what a command finds at the absolute `path`, with every link followed.
pub fn resolve(files: &FilePlan, path: &Path) -> PathBuf {
    let real = links::resolve(&files.on_host(path)).real;
    // A link may lead into a private mount.
    let translated = files.on_host(&real);
    if translated == real { real } else { links::resolve(&translated).real }
}

fn host_entries(plan: &Plan, policy: &Policy, context: &SandboxContext, tmp: &Path) -> BTreeSet<PathBuf> {
    let rules = &plan.files.rules;
    let sets = [&rules.allow_read, &rules.allow_write, &rules.own_folders].into_iter().chain(&plan.unix_sockets);
    let allowed = sets.flat_map(|set| set.iter()).map(|rule| rule.base().to_owned());
    let search_path = policy.config.env.set.get("PATH").or(policy.origin.env.get("PATH"));
    let programs = search_path.into_iter().flat_map(std::env::split_paths);
    let folders = [&policy.cwd, &policy.origin.home].into_iter().chain(&context.own_files).cloned();
    let needed = folders.chain(programs).chain(plan.cwd.iter().map(PathBuf::from)).filter(|path| path.is_absolute());
    let needed = needed.map(|path| links::resolve(&path)).flat_map(|found| found.links.into_iter().chain([found.real]));
    let paths = allowed.chain(needed).chain(plan.files.links.iter().map(PathBuf::from));
    let entries = paths.filter_map(|path| Some(tmp.join(path.strip_prefix(tmp).ok()?.iter().next()?)));
    entries.collect::<BTreeSet<_>>().into_iter().filter(|entry| entry.symlink_metadata().is_ok()).collect()
}

/// Commands write `folder`, so whatever they have left under the entry's name may be of the wrong kind.
fn make_mount_point(folder: &Path, entry: &Path) -> io::Result<()> {
    let (folder, name) = (open_own_folder(CWD, folder)?, entry.file_name().unwrap_or_default());
    let wanted = if entry.symlink_metadata()?.is_dir() { FileType::Directory } else { FileType::RegularFile };
    match kind_in(&folder, name) {
        Ok(kind) if kind == wanted => return Ok(()),
        Ok(kind) => unlinkat(&folder, name, if kind.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() })?,
        Err(_) => {}
    }
    match wanted {
        FileType::Directory => match mkdirat(&folder, name, Mode::RWXU) {
            // Another command is being planned at the same time.
            Err(rustix::io::Errno::EXIST) => Ok(()),
            made => Ok(made?),
        },
        _ => open_file_in(&folder, name, OFlags::WRONLY | OFlags::CREATE, 0o600).map(drop),
    }
}
