//! Turns a layout into bind mounts, which are all that an engine is asked to make.
//!
//! What is mounted over a hidden path comes from the *scaffold*, a folder on the host. Its entry `N` is what mount `N`
//! shows, and holds the mount points for whatever is shown inside that.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cordon_platform::linux::container::mount_around;
use cordon_platform::linux::lookup::{is_absence, locate};
use cordon_protocol::Result;
use cordon_protocol::error::Step;
use cordon_protocol::mounts::{Mount, MountKind};
use rustix::fs::{CWD, FileType, fstat};

use crate::linux::stand_ins;

/// In the scaffold: a file that nobody may open.
const BLANK_FILE: &str = "blank";

/// Shows a path of the host's at a path of the container's.
#[derive(Debug, PartialEq)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_writable: bool,
}

impl Bind {
    pub fn read_only(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), target: target.into(), is_writable: false }
    }
}

/// The binds for `mounts`, and for covering `sockets`. The placeholders must be in place.
pub fn make(mounts: &[Mount], sockets: &[&PathBuf], scaffold: &Path) -> Result<Vec<Bind>> {
    let blank = scaffold.join(BLANK_FILE);
    File::options().write(true).create_new(true).mode(0o000).open(&blank).step("make an empty file")?;
    let mut binds = Vec::new();
    for (index, mount) in mounts.iter().enumerate().skip(1) {
        let Some(source) = source_of(mounts, index, scaffold).step(mount)? else { continue };
        let around = &mounts[mount.parent];
        if let Ok(inside) = mount.path.strip_prefix(&around.path)
            && (mount.parent != 0 && around.kind == MountKind::Hidden)
        {
            let point = scaffold.join(mount.parent.to_string()).join(inside);
            make_mount_point(&point, source.is_dir()).step(mount)?;
        }
        let is_writable = matches!(mount.kind, MountKind::Writable | MountKind::Private(_));
        binds.push(Bind { source, target: mount.path.clone(), is_writable });
    }
    binds.extend(pins(mounts).step("pin the folders above protected paths")?);
    binds.extend(mounts_in_read_only_folders(mounts).step("list the host's mounts")?);
    binds.extend(sockets.iter().filter(|socket| socket.exists()).map(|socket| Bind::read_only(&blank, socket)));
    // An engine takes one mount for each path. The last is the strictest.
    let mut targets = BTreeSet::new();
    let mut distinct: Vec<Bind> = binds.into_iter().rev().filter(|bind| targets.insert(bind.target.clone())).collect();
    distinct.sort_by(|one, other| one.target.cmp(&other.target));
    Ok(distinct)
}

/// What to show for this mount, or `None` if the host has nothing at its path that could be mounted on.
fn source_of(mounts: &[Mount], index: usize, scaffold: &Path) -> io::Result<Option<PathBuf>> {
    let (mount, name) = (&mounts[index], PathBuf::from(index.to_string()));
    let (around, own) = (&mounts[mount.parent].kind, scaffold.join(&name));
    let kind = match (kind_on_host(&mount.path), &mount.kind) {
        (_, MountKind::Shown(_)) if *around == MountKind::Hidden => FileType::RegularFile,
        // In a writable folder, a command could open the way again.
        (Err(error), _) if error.kind() == io::ErrorKind::PermissionDenied && *around != MountKind::Writable => {
            return Ok(None);
        }
        (found, _) => match found? {
            Some(kind) => kind,
            None => return Ok(None),
        },
    };
    let folder = || File::open(scaffold).map(OwnedFd::from);
    match &mount.kind {
        MountKind::ReadOnly | MountKind::Writable => return Ok(Some(mount.path.clone())),
        MountKind::Private(folder) => return Ok(kind_on_host(folder)?.map(|_| folder.clone())),
        MountKind::Devices | MountKind::Processes => return Ok(None),
        MountKind::Shown(text) => fs::write(&own, text)?,
        MountKind::Hidden if !kind.is_dir() => {
            match mount.stand_ins.iter().find(|it| it.path == mount.path && stand_ins::is_regular(it)) {
                Some(stand_in) => stand_ins::make(&folder()?, &name, stand_in)?,
                None => return Ok(Some(scaffold.join(BLANK_FILE))),
            }
        }
        MountKind::Hidden => stand_ins::make_folder(&folder()?, &name, mount)?,
    }
    Ok(Some(own))
}

/// `None` for what is absent, and for a link, which an engine would follow. A link on the way is an error.
fn kind_on_host(path: &Path) -> io::Result<Option<FileType>> {
    match locate(CWD, path) {
        Err(error) if is_absence(&error) => Ok(None),
        found => Ok(Some(FileType::from_raw_mode(fstat(found?)?.st_mode)).filter(|kind| !kind.is_symlink())),
    }
}

fn make_mount_point(point: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder {
        return fs::create_dir_all(point);
    }
    point.parent().map(fs::create_dir_all).transpose()?;
    if point.symlink_metadata().is_ok() { Ok(()) } else { fs::write(point, "") }
}

/// A mount point cannot be renamed. Making one of each folder above a restricted path keeps that path under its rule.
fn pins(mounts: &[Mount]) -> io::Result<Vec<Bind>> {
    let in_writable = mounts.iter().skip(1).filter(|mount| mounts[mount.parent].kind == MountKind::Writable);
    let above = in_writable
        .flat_map(|mount| mount.path.ancestors().skip(1).take_while(|folder| *folder != mounts[mount.parent].path));
    let mut pins = Vec::new();
    for folder in above.collect::<BTreeSet<_>>() {
        // The mount for a repeated rule may lie between the two.
        let is_writable = mount_around(mounts, folder).is_some_and(|mount| mount.kind == MountKind::Writable);
        if is_writable && kind_on_host(folder)?.is_some() {
            pins.push(Bind { source: folder.into(), target: folder.into(), is_writable });
        }
    }
    Ok(pins)
}

/// An engine binds a folder with the mounts that are in it, and makes only the top one read-only.
fn mounts_in_read_only_folders(mounts: &[Mount]) -> io::Result<Vec<Bind>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let points = table.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b' ').nth(4));
    let is_inside = |point: &PathBuf| {
        mount_around(mounts, point).is_some_and(|mount| mount.kind == MountKind::ReadOnly && mount.path != *point)
    };
    Ok(points.map(unescape).filter(|it| is_inside(it) && it.exists()).map(|it| Bind::read_only(&it, &it)).collect())
}

/// The kernel writes a space, a tab, a newline and a backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.extend(str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 8).ok()));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_restriction_is_bound_and_the_folders_above_it_are_pinned() {
        let (folder, scaffold) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let top = folder.path().canonicalize().unwrap();
        ["a/b/hooks", "secret/open"].iter().for_each(|name| fs::create_dir_all(top.join(name)).unwrap());
        std::os::unix::fs::symlink("/", top.join("link")).unwrap();
        let mount =
            |path: PathBuf, kind, parent| Mount { path, kind, parent, placeholder: None, stand_ins: Vec::new() };
        let mounts = [
            mount("/".into(), MountKind::Hidden, 0),
            mount(top.clone(), MountKind::Writable, 0),
            mount(top.join("a/b/hooks"), MountKind::ReadOnly, 1),
            mount(top.join("link"), MountKind::ReadOnly, 1),
            mount(top.join("secret"), MountKind::Hidden, 1),
            mount(top.join("secret/open"), MountKind::ReadOnly, 4),
        ];
        let own = |name: &str, is_writable| Bind { source: top.join(name), target: top.join(name), is_writable };
        let hidden = Bind::read_only(scaffold.path().join("4"), top.join("secret"));
        assert_eq!(
            make(&mounts, &[], scaffold.path()).unwrap(),
            [
                own("", true),
                own("a", true),
                own("a/b", true),
                own("a/b/hooks", false),
                hidden,
                own("secret/open", false)
            ]
        );
        assert!(scaffold.path().join("4/open").is_dir());
        assert!(kind_on_host(&top.join("link/tmp")).is_err());
    }

    #[test]
    fn a_mount_points_name_is_read_back() {
        assert_eq!(unescape(br"/a\040b/c\134d"), Path::new(r"/a b/c\d"));
    }
}
