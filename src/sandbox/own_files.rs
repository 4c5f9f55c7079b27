//! Cordon's installed files, which often lie in a workspace's `node_modules` and which the next launch would load.

use std::path::{Path, PathBuf};

/// The names under which the main package gets installed.
const PACKAGES: [&str; 2] = ["cordon-sandbox", "@anthropic-ai/sandbox-runtime"];
const COMMANDS: [&str; 2] = [".bin/cordon", ".bin/srt"];

/// The package that holds `executable`, and those that lead to it.
pub fn around(executable: &Path) -> Vec<PathBuf> {
    let installs = executable.ancestors().filter(|folder| folder.ends_with("node_modules"));
    let named = installs.flat_map(|folder| PACKAGES.iter().chain(&COMMANDS).map(|name| folder.join(name)));
    let own_package =
        executable.parent().filter(|folder| folder.ancestors().any(|above| above.ends_with("node_modules")));
    named.filter(|path| path.exists()).chain(own_package.map(Path::to_owned)).collect()
}
