//! Keeps the placeholders out of `git status` and `git add -A` inside a container, by adding them to each repository's
//! `info/exclude` as it is seen there.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use cordon_git::pointer;
use cordon_git::vetting::open_file;
use cordon_platform::links;
use cordon_platform::linux::container::mount_around;
use cordon_platform::linux::lookup::locate;
use cordon_protocol::mounts::{Mount, MountKind};
use rustix::fs::CWD;

use super::binds::Bind;

const MAX_BYTES: u64 = 1 << 20;

/// The binds of those files, whose texts are written to `scaffold`.
pub fn binds(placeholders: &[PathBuf], mounts: &[Mount], scaffold: &Path) -> io::Result<Vec<Bind>> {
    let mut lines: BTreeMap<PathBuf, String> = BTreeMap::new();
    let mut git_folders = BTreeMap::new();
    for path in placeholders {
        let found = path.ancestors().skip(1).find_map(|top| {
            Some((git_folders.entry(top).or_insert_with(|| common_folder(top)).clone()?, path.strip_prefix(top).ok()?))
        });
        if let Some((git_folder, name)) = found.and_then(|(git_folder, name)| Some((git_folder, name.to_str()?))) {
            let escaped: String =
                name.chars().flat_map(|it| "\\*?[ ".contains(it).then_some('\\').into_iter().chain([it])).collect();
            *lines.entry(git_folder).or_default() += &format!("\n/{escaped}");
        }
    }
    let mut binds = Vec::new();
    for (git_folder, lines) in lines {
        let (target, source) = (git_folder.join("info/exclude"), scaffold.join(format!("exclude-{}", binds.len())));
        let is_writable = mount_around(mounts, &target).is_some_and(|mount| mount.kind == MountKind::Writable);
        // A repository that has no such file, or a link in its place, just lists the placeholders.
        if let Some(own) = is_writable.then(|| read(&git_folder.join("info"), "exclude").ok()).flatten() {
            std::fs::write(&source, [own, lines.into_bytes(), b"\n".into()].concat())?;
            binds.push(Bind::read_only(source, target));
        }
    }
    Ok(binds)
}

/// The git folder whose `info/exclude` applies to the work tree at `top`, if that is one.
fn common_folder(top: &Path) -> Option<PathBuf> {
    if top.join(".git/HEAD").exists() {
        return Some(top.join(".git"));
    }
    let own = links::resolve(&top.join(pointer::parse(&read(top, ".git").ok()?, "gitdir: ")?)).real;
    Some(own.parent().filter(|it| it.ends_with("worktrees")).and_then(Path::parent).unwrap_or(&own).to_owned())
}

fn read(folder: &Path, name: &str) -> io::Result<Vec<u8>> {
    let (file, mut text): (File, _) = (open_file(locate(CWD, folder)?.as_fd(), name)?, Vec::new());
    file.take(MAX_BYTES).read_to_end(&mut text).map(|_| text)
}
