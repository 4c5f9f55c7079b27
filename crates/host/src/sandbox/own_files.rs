//! Cordon's installed files, which often lie in a workspace's `node_modules` and which the next launch would load.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The names under which the main package gets installed, in the order in which `bin/cordon` tries them.
const PACKAGES: [&str; 2] = ["cordon-sandbox", "@anthropic-ai/sandbox-runtime"];
const COMMANDS: [&str; 2] = [".bin/cordon", ".bin/srt"];
/// The rest of a checkout stays writable, so that Cordon can be worked on inside Cordon.
const CHECKOUT_FILES: [&str; 6] = ["native", "lib", "bin", "dist", "index.js", "package.json"];

/// Every path to write-protect. `given` has those through which the caller found the executable: the main package, a
/// link to its script, a bundle, and each place in which it looked for the platform package.
pub fn all(executable: &Path, given: &[PathBuf]) -> Vec<PathBuf> {
    let folder = executable.parent().unwrap_or(executable);
    let installs: BTreeSet<&Path> =
        given.iter().map(PathBuf::as_path).chain([folder]).flat_map(installs_above).collect();
    let mut files: BTreeSet<PathBuf> =
        installs.into_iter().flat_map(entry_points).chain(given.iter().cloned()).collect();
    if folder.ends_with("native") {
        files.extend(folder.parent().filter(|root| root.join("lib/native.js").exists()).map(Path::to_owned));
    } else if installs_above(folder).next().is_some() {
        files.insert(folder.to_owned());
    }
    files
        .into_iter()
        .flat_map(parts_of)
        .chain([cordon_platform::command_line::library_of(executable), executable.to_owned()])
        .collect()
}

/// The commands and packages in one `node_modules`, with the absent packages that `bin/cordon` would try first.
fn entry_points(install: &Path) -> Vec<PathBuf> {
    // A command may have closed the folder. The plan then refuses to start another until it is opened.
    let may_exist = |path: &PathBuf| path.try_exists().unwrap_or(true);
    let mut found: Vec<PathBuf> = COMMANDS.iter().map(|name| install.join(name)).filter(may_exist).collect();
    let mut is_tried = found.iter().any(|command| command.is_symlink());
    for package in PACKAGES.map(|name| install.join(name)) {
        let exists = package.is_dir() || package.try_exists().is_err();
        found.extend((exists || is_tried).then_some(package));
        is_tried &= !exists;
    }
    found
}

/// Of a checkout, only the parts that are loaded.
fn parts_of(path: PathBuf) -> Vec<PathBuf> {
    if path.join("Cargo.toml").exists() { CHECKOUT_FILES.map(|name| path.join(name)).into() } else { vec![path] }
}

fn installs_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().filter(|folder| folder.ends_with("node_modules"))
}
