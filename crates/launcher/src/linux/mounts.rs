//! Builds the command's root from a list of mounts.
//!
//! The new root is stacked on the old one, and only init moves into it. The launcher still sees the host's tree by
//! ordinary paths, which is where it takes binds from, now and whenever the host replaces a protected file.
//!
//! The *scaffold* is a tmpfs between the two roots. It holds the empty files and folders that are mounted over hidden
//! paths, and the mount points for whatever is shown inside a hidden folder.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use cordon_platform::linux::lookup::{is_absence, locate};
use cordon_protocol::Result;
use cordon_protocol::error::Step;
use cordon_protocol::mounts::{Mount, MountKind};
use cordon_protocol::plan::Plan;
use cordon_sys as sys;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};

use super::layout::exceptions;
use super::stand_ins;

pub const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

const NO_SETUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
const INERT: MountAttrFlags = NO_SETUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = INERT.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// Read-only, so that root cannot change the modes of the host's nodes. Writing to a device still works.
const NODE: MountAttrFlags = NO_SETUID.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// In the scaffold: a file that nobody may open, and a folder with nothing in it.
const BLANK_FILE: &str = "blank";
const BLANK_FOLDER: &str = "empty";

pub struct Root {
    pub mounts: Vec<Mount>,
    top: OwnedFd,
    /// A tmpfs under the new root, out of the command's sight. Entry `N` in it is what mount `N` shows.
    scaffold: OwnedFd,
    /// What goes into `/dev`, by name, until it has been put there.
    devices: RefCell<Vec<(PathBuf, OwnedFd)>>,
    aliases: usize,
}

/// The mounts that do not depend on the plan, and so can be made while the host is still planning.
pub struct Parts {
    scaffold: OwnedFd,
    devices: Vec<(PathBuf, OwnedFd)>,
}

impl Parts {
    pub fn gather(terminal: Option<PathBuf>) -> Result<Self> {
        let mut devices = copy_devices(DEVICES)?;
        // The caller's terminal is not in the new /dev/pts, and `ttyname` searches /dev for it.
        devices.extend(terminal.and_then(|path| Some(("console".into(), copy(CWD, path, NODE).ok()?))));
        let shm = new_file_system("tmpfs", &[("mode", "1777")], INERT).step("mount /dev/shm")?;
        let pts = new_file_system("devpts", &[("ptmxmode", "0666"), ("mode", "0620"), ("max", "256")], NO_SETUID);
        devices.extend([("shm".into(), shm), ("pts".into(), pts.step("mount /dev/pts")?)]);
        Ok(Self { scaffold: new_file_system("tmpfs", &[("mode", "755")], INERT).step("mount a tmpfs")?, devices })
    }
}

impl Root {
    /// Makes every mount but those of `/proc`, which only a process in the new process namespace can make.
    pub fn build(parts: Parts, mounts: Vec<Mount>, plan: &Plan, cwd: &Path) -> Result<Self> {
        // Propagation is stopped only now, so that what was automounted while the host planned is in this namespace
        // too.
        make_private()?;
        let Parts { scaffold, mut devices } = parts;
        devices.splice(..0, copy_devices(plan.devices.iter().map(String::as_str))?);
        let host = match mounts.first().map(|root| &root.kind) {
            Some(MountKind::Hidden) | None => None,
            Some(kind) => Some(copy(CWD, "/", attributes(kind)).step("copy the host's mounts")?),
        };
        let stack = || {
            attach(&scaffold, &locate(CWD, "/")?)?;
            make_entry(&scaffold, BLANK_FOLDER.as_ref(), true)?;
            fs::mknodat(&scaffold, BLANK_FILE, FileType::RegularFile, Mode::empty(), 0)?;
            let top = host.map_or_else(
                || make_entry(&scaffold, "0".as_ref(), true).and_then(|()| copy(&scaffold, "0", READ_ONLY)),
                Ok,
            )?;
            attach(&top, &scaffold).map(|()| top)
        };
        let top = stack().step("stack the new root")?;
        let root = Self { mounts, top, scaffold, devices: devices.into(), aliases: 0 };
        root.make_where(|mount| !mount.path.starts_with("/proc"))?;
        for link in plan.files.links.iter().map(Path::new) {
            root.copy_link(link).step(format_args!("keep the link {link:?}"))?;
        }
        // A command may start in a hidden folder, and finds it empty.
        if let Some(place) = root.place_if_hidden(cwd).filter(|_| cwd.is_dir()) {
            make_entry(&root.scaffold, &place, true).step("make the working directory")?;
        }
        Ok(root)
    }

    /// For init: finishes the root and moves into it.
    pub fn enter(&self) -> Result<()> {
        self.make_where(|mount| mount.path.starts_with("/proc"))?;
        rustix::process::fchdir(&self.top).and_then(|()| rustix::process::chroot(".")).step("enter the new root")
    }

    /// Covers again each path that the host has replaced or created since it was last covered.
    pub fn refresh(&self) -> Result<()> {
        let is_covered = |path: &Path| {
            let status = locate(&self.top, relative(path))
                .and_then(|target| Ok(fs::statx(target, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?));
            status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        };
        self.make_where(|mount| mount.is_restriction() && !is_covered(&mount.path))?;
        for index in exceptions(&self.mounts) {
            // If this fails, the command sees the old file or none, and so no more than before.
            let _ = self.bind_again(index);
        }
        Ok(())
    }

    /// A bind mount stays with the file that it was made from. This moves one to what the host now has at its path.
    fn bind_again(&self, index: usize) -> io::Result<()> {
        let mount = &self.mounts[index];
        let identity = |entry: &OwnedFd| fs::fstat(entry).map(|status| (status.st_dev, status.st_ino));
        let on_host = locate(CWD, &mount.path)?;
        if FileType::from_raw_mode(fs::fstat(&on_host)?.st_mode).is_symlink() {
            return Ok(());
        }
        let Ok(shown) = locate(&self.top, relative(&mount.path)) else { return self.make(index, mount) };
        if identity(&shown)? == identity(&on_host)? {
            return Ok(());
        }
        // From Linux 6.5 the new mount can go beneath the old one, so that the path never leads to neither.
        let beneath = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH
            | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH
            | MoveMountFlags::MOVE_MOUNT_BENEATH;
        let is_in_place =
            mount::move_mount(copy(&on_host, "", attributes(&mount.kind))?, "", &shown, "", beneath).is_ok();
        let _ = mount::unmount(format!("/proc/self/fd/{}", shown.as_raw_fd()), UnmountFlags::DETACH);
        if is_in_place { Ok(()) } else { self.make(index, mount) }
    }

    /// Keeps the folders above each restricted path from being moved, which would take the path from under its rule.
    ///
    /// The kernel will not move what is a mount point anywhere in the namespace. So these mounts go in a copy of the
    /// tree that no command sees: in place, they would make renames across them fail.
    pub fn pin_ancestors(&mut self) -> Result<()> {
        let mut pins = BTreeSet::new();
        for mount in self.mounts.iter().filter(|mount| mount.is_restriction()) {
            let writable = self.mounts.get(mount.parent).filter(|parent| parent.kind == MountKind::Writable);
            let Some(top) = writable.map(|parent| &parent.path) else { continue };
            pins.extend(
                mount
                    .path
                    .ancestors()
                    .skip(1)
                    .take_while(|folder| folder != top)
                    .map(|folder| (top.clone(), folder.to_owned())),
            );
        }
        // Deepest first, since a pin covers what is beneath it.
        let pins: Vec<_> = pins.into_iter().rev().collect();
        for group in pins.chunk_by(|one, next| one.0 == next.0) {
            self.aliases += 1;
            self.pin(&group[0].0, group.iter().map(|(_, folder)| folder))
                .step(format_args!("pin the folders in {:?}", group[0].0))?;
        }
        Ok(())
    }

    /// Takes all the mounts down, so that placeholders can be removed from this namespace.
    pub fn dismantle(&self) {
        for tree in [&self.top, &self.scaffold] {
            let _ = mount::unmount(format!("/proc/self/fd/{}", tree.as_raw_fd()), UnmountFlags::DETACH);
        }
    }

    fn pin<'a>(&self, top: &Path, folders: impl Iterator<Item = &'a PathBuf>) -> io::Result<()> {
        let name = format!("alias-{}", self.aliases);
        make_entry(&self.scaffold, name.as_ref(), true)?;
        let alias = copy(locate(CWD, top)?, "", READ_ONLY)?;
        attach(&alias, &locate(&self.scaffold, &name)?)?;
        for folder in folders {
            match locate(&alias, folder.strip_prefix(top).unwrap_or(folder)) {
                Ok(target) => attach(
                    &copy(&self.scaffold, if is_folder(&target)? { BLANK_FOLDER } else { BLANK_FILE }, READ_ONLY)?,
                    &target,
                )?,
                Err(error) if is_absence(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn make_where(&self, is_wanted: impl Fn(&Mount) -> bool) -> Result<()> {
        for (index, mount) in self.mounts.iter().enumerate().skip(1).filter(|(_, mount)| is_wanted(mount)) {
            match self.make(index, mount) {
                Ok(()) => tracing::debug!("{mount}"),
                Err(error)
                    if is_absence(&error)
                        && !matches!(mount.kind, MountKind::Devices | MountKind::Processes | MountKind::Private(_)) => {
                }
                // What the launcher cannot reach, with its capabilities, no command can reach without them.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && self.is_out_of_reach(mount) => {}
                Err(error) => return Err(error).step(mount),
            }
        }
        Ok(())
    }

    fn is_out_of_reach(&self, mount: &Mount) -> bool {
        let blocking =
            mount.path.ancestors().find_map(|folder| folder.symlink_metadata().ok().map(|status| (folder, status)));
        blocking.is_some_and(|(folder, status)| {
            let could_be_opened = std::os::unix::fs::MetadataExt::uid(&status) == rustix::process::geteuid().as_raw()
                && self.mounts[mount.parent].kind == MountKind::Writable;
            folder != mount.path && !could_be_opened
        })
    }

    fn make(&self, index: usize, mount: &Mount) -> io::Result<()> {
        let own = PathBuf::from(index.to_string());
        let in_scaffold = self.place_in_scaffold(&mount.path, mount.parent);
        if mount.kind == MountKind::Hidden && in_scaffold.is_some() {
            return Ok(());
        }
        let target = || locate(&self.top, relative(&mount.path));
        let source = match &mount.kind {
            MountKind::ReadOnly | MountKind::Writable => copy(locate(CWD, &mount.path)?, "", attributes(&mount.kind))?,
            MountKind::Hidden if !is_folder(&target()?)? => {
                match mount.stand_ins.iter().find(|it| it.path == mount.path && stand_ins::is_regular(it)) {
                    Some(stand_in) => {
                        stand_ins::make(&self.scaffold, &own, stand_in)?;
                        copy(&self.scaffold, &own, READ_ONLY)?
                    }
                    None => copy(&self.scaffold, BLANK_FILE, READ_ONLY)?,
                }
            }
            MountKind::Hidden | MountKind::Devices => stand_ins::make_folder(&self.scaffold, &own, mount)
                .and_then(|()| copy(&self.scaffold, &own, READ_ONLY))?,
            MountKind::Private(folder) => copy(locate(CWD, folder)?, "", INERT)?,
            MountKind::Processes => fresh_proc().map_err(io::Error::other)?,
            MountKind::Shown(text) => {
                match fs::openat(
                    &self.scaffold,
                    &own,
                    OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                    Mode::RUSR,
                ) {
                    Err(Errno::EXIST) => {}
                    created => File::from(created?).write_all(text)?,
                }
                copy(&self.scaffold, &own, READ_ONLY)?
            }
        };
        if let Some(place) = in_scaffold {
            make_entry(&self.scaffold, &place, is_folder(&source)?)?;
        }
        attach(&source, &target()?)?;
        if mount.kind == MountKind::Devices { self.fill_devices(&own, &source) } else { Ok(()) }
    }

    /// Where in the scaffold `path` is, if the mount that it lies in is a hidden folder.
    fn place_in_scaffold(&self, path: &Path, within: usize) -> Option<PathBuf> {
        let hidden = self.mounts.get(within).filter(|mount| mount.kind == MountKind::Hidden)?;
        Some(Path::new(&within.to_string()).join(path.strip_prefix(&hidden.path).ok()?))
    }

    fn place_if_hidden(&self, path: &Path) -> Option<PathBuf> {
        self.place_in_scaffold(path, self.mounts.iter().rposition(|mount| path.starts_with(&mount.path))?)
    }

    fn copy_link(&self, link: &Path) -> io::Result<()> {
        let Some(place) = self.place_if_hidden(link) else { return Ok(()) };
        make_entry(&self.scaffold, place.parent().unwrap_or(&place), true)?;
        ignore_exists(fs::symlinkat(std::fs::read_link(link)?, &self.scaffold, &place))
    }

    fn fill_devices(&self, folder: &Path, dev: &OwnedFd) -> io::Result<()> {
        for (name, source) in self.devices.take() {
            make_entry(&self.scaffold, &folder.join(&name), is_folder(&source)?)?;
            attach(&source, &locate(dev, name)?)?;
        }
        DEVICE_LINKS
            .into_iter()
            .try_for_each(|(name, target)| ignore_exists(fs::symlinkat(target, &self.scaffold, folder.join(name))))
    }
}

/// Tries each kind of mount call that building a root needs, to find out whether the system allows them.
pub fn try_each_kind() -> Result<()> {
    make_private()?;
    let mount = || {
        let scaffold = new_file_system("tmpfs", &[], INERT)?;
        sys::restrict_mounts(scaffold.as_fd(), READ_ONLY)?;
        attach(&scaffold, &locate(CWD, "/")?)?;
        attach(&copy(&scaffold, "", READ_ONLY)?, &scaffold)
    };
    mount().step("mount in a new namespace")
}

/// Tries to mount a new `/proc`. It is attached because closing a detached mount waits for the kernel, whereas an
/// attached one is taken down later, with the namespace.
pub fn try_fresh_proc() -> Result<()> {
    let fresh = fresh_proc()?;
    locate(CWD, "/").and_then(|root| attach(&fresh, &root)).step("attach a fresh /proc")
}

/// A new `/proc`. It is read-only for root, who could otherwise change the kernel's settings with no capability at all.
fn fresh_proc() -> Result<OwnedFd> {
    let attributes = if rustix::process::geteuid().is_root() { READ_ONLY } else { INERT };
    new_file_system("proc", &[], attributes | MountAttrFlags::MOUNT_ATTR_NOEXEC).step("mount a fresh /proc")
}

fn copy_devices<'a>(paths: impl IntoIterator<Item = &'a str>) -> Result<Vec<(PathBuf, OwnedFd)>> {
    let copy = |path: &str| match copy(CWD, path, NODE) {
        Err(error) if is_absence(&error) => None,
        node => Some(
            node.map(|node| (relative(path.strip_prefix("/dev").unwrap_or(path).as_ref()).into(), node))
                .step(format_args!("pass {path} in")),
        ),
    };
    paths.into_iter().filter_map(copy).collect()
}

fn make_private() -> Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .step("make the mounts private")
}

fn attributes(kind: &MountKind) -> MountAttrFlags {
    if *kind == MountKind::Writable { INERT } else { READ_ONLY }
}

fn new_file_system(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options.iter().try_for_each(|(key, value)| mount::fsconfig_set_string(&context, *key, *value))?;
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

fn copy(from: impl AsFd, path: impl AsRef<Path>, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = mount::open_tree(from, path.as_ref(), flags)?;
    sys::restrict_mounts(tree.as_fd(), attributes).map(|()| tree)
}

fn attach(tree: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", target, "", by_descriptor)?)
}

fn make_entry(scaffold: &OwnedFd, path: &Path, as_folder: bool) -> io::Result<()> {
    let make = |scaffold: BorrowedFd<'_>| match as_folder {
        true => fs::mkdirat(scaffold, path, Mode::from_raw_mode(0o755)),
        false => fs::mknodat(scaffold, path, FileType::RegularFile, Mode::empty(), 0),
    };
    match (make(scaffold.as_fd()), path.parent()) {
        (Err(Errno::NOENT), Some(parent)) => {
            make_entry(scaffold, parent, true).and_then(|()| Ok(make(scaffold.as_fd())?))
        }
        (made, _) => ignore_exists(made),
    }
}

fn ignore_exists(made: rustix::io::Result<()>) -> io::Result<()> {
    if made == Err(Errno::EXIST) { Ok(()) } else { Ok(made?) }
}

fn is_folder(entry: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(entry)?.st_mode).is_dir())
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
