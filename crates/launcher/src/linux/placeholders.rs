//! Puts a placeholder under each mount whose path is absent.

use std::collections::HashSet;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use cordon_platform::linux::placeholders::{Claim, Placeholders};
use cordon_protocol::Result;
use cordon_protocol::error::Step;
use cordon_protocol::mounts::Mount;
use cordon_protocol::plan::Placeholder as Shape;

/// Git does not take a folder for a repository while both of these are empty files, whatever its `HEAD` says. So
/// placeholders with these names can be used in place of one for `HEAD`.
const INSTEAD_OF_HEAD: [&str; 2] = ["commondir", "refs"];

/// Is told of each new claim, with the descriptor that holds its lock.
type OnClaim<'a> = &'a dyn Fn(&Path, BorrowedFd<'_>) -> io::Result<()>;

/// Makes or adopts a placeholder for each mount that needs one.
pub fn provide(mounts: &mut Vec<Mount>, held: &mut Placeholders, on_claim: OnClaim<'_>) -> Result<()> {
    let mut mounted: HashSet<PathBuf> = mounts.iter().map(|mount| mount.path.clone()).collect();
    for index in 0..mounts.len() {
        let mount = mounts[index].clone();
        let (Some(shape), Some(top)) = (mount.placeholder, mounts.get(mount.parent)) else { continue };
        let top = top.path.clone();
        if shape == Shape::Head {
            let mut has_all = true;
            for name in INSTEAD_OF_HEAD {
                let path = mount.path.with_file_name(name);
                let is_held = claim(&path, Shape::File, held, on_claim)?;
                if is_held && mounted.insert(path.clone()) {
                    mounts.push(Mount { path, placeholder: Some(Shape::File), ..mount.clone() });
                }
                has_all &= is_held;
            }
            if has_all {
                continue;
            }
        }
        let mut way: Vec<&Path> = mount.path.ancestors().take_while(|folder| *folder != top).collect();
        while let Some(path) = way.pop() {
            claim(path, if way.is_empty() { shape } else { Shape::Folder }, held, on_claim)?;
        }
    }
    Ok(())
}

/// Returns whether a placeholder now stands at `path`, as opposed to something real or nothing.
fn claim(path: &Path, shape: Shape, held: &mut Placeholders, on_claim: OnClaim<'_>) -> Result<bool> {
    let step = format_args!("put a placeholder at {path:?}");
    match held.claim(path, shape).step(step)? {
        Claim::Needless => Ok(false),
        Claim::Held => Ok(true),
        Claim::New(locks) => on_claim(path, locks).step(step).map(|()| true),
    }
}
