//! Each sandbox's private folders. They go when it does, or at the next start if its host crashed.
//!
//! They lie in a few fixed places rather than in `TMPDIR`. Every command has those places hidden from its start, so
//! it cannot read a sandbox that another host opens later, with other variables.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use cordon_platform::{links, random};
use cordon_policy::Policy;
use cordon_protocol::error::Step;
use cordon_protocol::{Error, Result};
use parking_lot::Mutex;

use crate::remove_tree::remove_tree;
use crate::state_folder;

const SYSTEM_BASES: [&str; 2] = ["/tmp", "/var/tmp"];
/// In a shared folder, another user may have taken a name first.
const SUFFIXES: [&str; 4] = ["", "-b", "-c", "-d"];
/// Programs put Unix sockets in their temporary folder, and a socket's path holds only about 104 bytes.
const MAX_BASE_LENGTH: usize = 50;
/// Others may pass through, for `runAs`, and may not list.
const PASSABLE: u32 = 0o711;
const MOVE_LOCK: &str = "moves";

/// Makes the private folders of one host's sandboxes.
#[derive(Debug, Default)]
pub struct ScratchSpace {
    swept: AtomicBool,
}

/// One sandbox's private folder.
#[derive(Debug)]
pub struct Scratch {
    root: PathBuf,
    folder: PathBuf,
    /// Set if other sandboxes do not hide `root`.
    warning: Option<String>,
    /// Held while the sandbox lives. A folder that nobody holds was left by a crash.
    lock: Mutex<Option<File>>,
}

impl ScratchSpace {
    /// Makes a folder in the first place that can be written.
    pub fn create(&self, policy: &Policy) -> Result<Scratch> {
        let real = |path: &Path| links::resolve(&policy.origin.cwd.join(path)).real;
        let is_fit = |base: &PathBuf| base.as_os_str().len() <= MAX_BASE_LENGTH && policy.config.run_as.is_none();
        let in_state = Some(real(&state_folder::path(&policy.origin))).filter(is_fit);
        let system = SYSTEM_BASES.map(|base| real(base.as_ref()));
        let (runs_programs, others): (Vec<_>, Vec<_>) = system.into_iter().partition(|base| allows_programs(base));
        let hidden = runs_programs.into_iter().chain(in_state.clone()).chain(others).map(|base| (base, true));
        let given = policy.origin.env.get("TMPDIR").filter(|path| !path.is_empty());

        let name = random::hex::<4>()?;
        let mut first_error = None;
        for (base, is_hidden) in hidden.chain(given.map(|path| (real(path.as_ref()), false))) {
            if in_state.as_ref() == Some(&base) && state_folder::create(policy).is_err() {
                continue;
            }
            match self.create_in(&base, &name, is_hidden) {
                Ok(scratch) => return Ok(scratch),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        Err(first_error.unwrap_or(ErrorKind::NotFound.into())).step("make a private folder in /tmp or TMPDIR")
    }

    fn create_in(&self, base: &Path, name: &str, is_hidden: bool) -> io::Result<Scratch> {
        let mut roots = roots_in(base).map(|root| claim_root(&root).map(|is_own| is_own.then_some(root)));
        let taken = || Err(io::Error::other("each name for it there belongs to another user"));
        let root = roots.find_map(Result::transpose).unwrap_or_else(taken)?;
        if !self.swept.swap(true, Ordering::Relaxed) {
            sweep(&root)?;
        }
        let folder = root.join(name);
        let lock = make_locked(&root, &folder)?;
        let warning = (!is_hidden).then(|| {
            format!(
                "the private folders lie in {}, where a sandbox with another TMPDIR can read them. To mend it, make \
                 /tmp or /var/tmp writable",
                root.display()
            )
        });
        Ok(Scratch { root, folder, warning, lock: Mutex::new(Some(lock)) })
    }
}

impl Scratch {
    /// Holds this folder, and those of the user's other sandboxes.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where this user's other hosts keep their sandboxes' folders, or would.
    pub fn usual_roots(&self) -> Vec<PathBuf> {
        let mut roots = Vec::new();
        for base in SYSTEM_BASES.map(|base| links::resolve(base.as_ref()).real) {
            // A later name is used only once the earlier ones are taken.
            let is_taken = |root: &PathBuf| root.symlink_metadata().is_ok_and(|status| !is_own_root(&status));
            roots.extend(roots_in(&base).find(|root| !is_taken(root)));
        }
        roots
    }

    /// Holds all else that is this sandbox's own.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Says so if other sandboxes can read this one's folders.
    pub fn warning(&self) -> Option<String> {
        self.warning.clone()
    }

    /// Makes the folder again if a cleaner of the temporary folder has deleted it.
    pub fn restore(&self) -> Result<()> {
        let mut lock = self.lock.lock();
        let held = lock.as_ref().ok_or(Error::Closed)?.metadata().step("check the private folder")?;
        if self.folder.symlink_metadata().is_ok_and(|found| (found.dev(), found.ino()) == (held.dev(), held.ino())) {
            return Ok(());
        }
        let remake = || match claim_root(&self.root)? {
            true => make_locked(&self.root, &self.folder),
            false => Err(io::Error::other("another user has taken its place")),
        };
        *lock = Some(remake().step(format_args!("make {} again", self.folder.display()))?);
        Ok(())
    }

    /// Makes the file that the sandbox's brokers lock around a rename, a link or a `bind`.
    pub fn move_lock(&self) -> Result<OsString> {
        let path = self.folder.join(MOVE_LOCK);
        let made = File::create(&path).and_then(|file| file.set_permissions(Permissions::from_mode(0o644)));
        made.step(format_args!("make {}", path.display())).map(|()| path.into())
    }

    /// A folder of this name for commands to write, made if need be.
    pub fn writable_folder(&self, name: &str, policy: &Policy) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        let made = make_folder(&folder, 0o700)
            .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) });
        let owner = policy.config.run_as.filter(|_| rustix::process::geteuid().is_root());
        let owned = made
            .and_then(|()| owner.map_or(Ok(()), |it| std::os::unix::fs::lchown(&folder, Some(it.uid), Some(it.gid))));
        owned.step(format_args!("make {}", folder.display())).map(|()| folder)
    }

    /// Removes the folder for good.
    pub fn remove(&self) {
        if let Some(_held) = self.lock.lock().take() {
            remove_tree(&self.folder);
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.remove();
    }
}

fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Hardened hosts mount `/tmp` with `noexec`, and builds run programs from their temporary folder.
fn allows_programs(base: &Path) -> bool {
    #[cfg(target_os = "linux")]
    return !rustix::fs::statvfs(base).is_ok_and(|it| it.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC));
    #[cfg(not(target_os = "linux"))]
    base.is_dir()
}

/// One folder holds all of a user's sandboxes, so that one rule hides them from each other.
fn roots_in(base: &Path) -> impl Iterator<Item = PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    SUFFIXES.into_iter().map(move |suffix| base.join(format!("cordon-{uid}{suffix}")))
}

/// Makes `root` if it is absent, and says whether it is this user's alone.
fn claim_root(root: &Path) -> io::Result<bool> {
    match make_folder(root, PASSABLE) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(root.symlink_metadata().is_ok_and(|status| is_own_root(&status))),
    }
}

fn is_own_root(status: &fs::Metadata) -> bool {
    status.is_dir() && status.uid() == rustix::process::geteuid().as_raw() && status.mode() & 0o066 == 0
}

/// Makes a sandbox's folder and locks it. The lock on `root` keeps a sweep from coming between the two steps.
fn make_locked(root: &Path, folder: &Path) -> io::Result<File> {
    let gate = File::open(root)?;
    gate.lock_shared()?;
    make_folder(folder, PASSABLE)?;
    let lock = File::open(folder)?;
    lock.lock_shared().map(|()| lock)
}

/// Removes the folders that crashed hosts left, unless another host is at work in `root` just now.
fn sweep(root: &Path) -> io::Result<()> {
    let gate = File::open(root)?;
    if gate.try_lock().is_err() {
        return Ok(());
    }
    let folders = fs::read_dir(root)?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let abandoned = folders.filter_map(|entry| {
        let lock = File::open(entry.path()).ok().filter(|folder| folder.try_lock().is_ok())?;
        Some((entry.path(), lock))
    });
    abandoned.for_each(|(path, _lock)| remove_tree(&path));
    Ok(())
}
