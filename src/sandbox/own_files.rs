//! Cordon's installed files, which often lie in a workspace's `node_modules` and which the next launch would load.

use std::path::{Path, PathBuf};

/// The names under which the main package gets installed.
const PACKAGES: [&str; 2] = ["cordon-sandbox", "@anthropic-ai/sandbox-runtime"];
const COMMANDS: [&str; 2] = [".bin/cordon", ".bin/srt"];

/// The package that holds `executable`, those that lead to it, and the places where it is sought first.
pub fn around(executable: &Path) -> Vec<PathBuf> {
    let named = installs_above(executable)
        .flat_map(|folder| PACKAGES.iter().chain(&COMMANDS).map(move |name| folder.join(name)));
    let mut files: Vec<PathBuf> = named.filter(|path| path.exists()).collect();
    let Some(own_package) = executable.parent().filter(|folder| installs_above(folder).next().is_some()) else {
        return files;
    };
    let mains: Vec<PathBuf> =
        files.iter().filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_dir()).collect();
    for main in mains.iter().filter(|main| !own_package.starts_with(main)) {
        for place in installs_above(main).map(|folder| folder.join(own_package.file_name().unwrap_or_default())) {
            let is_there = place.exists();
            files.push(place);
            if is_there {
                break;
            }
        }
    }
    files.push(own_package.to_owned());
    files
}

fn installs_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().filter(|folder| folder.ends_with("node_modules"))
}
