//! Makes Cordon's executable run in any image, by mounting the host's loader and libraries beside it.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cordon_protocol::container::OWN_FOLDER;

use super::binds::Bind;

/// The words that start the executable inside.
pub const START: [&str; 4] = ["/.cordon/loader", "--library-path", OWN_FOLDER, "/.cordon/executable"];
/// A script that says those words, for where a single one is needed.
pub const SCRIPT: &str = "/.cordon/cordon";

/// The mounts for [`OWN_FOLDER`]. `folder` is made to hold their mount points.
pub fn binds(folder: &Path) -> io::Result<Vec<Bind>> {
    let executable = std::env::current_exe()?;
    // With this variable the loader lists the libraries, as for `ldd`, and does not run the program.
    let listing = Command::new(&executable).env("LD_TRACE_LOADED_OBJECTS", "1").stdin(Stdio::null()).output()?.stdout;
    let mut files: Vec<(String, PathBuf)> = String::from_utf8_lossy(&listing).lines().filter_map(library).collect();
    files.push(("executable".into(), executable));

    fs::create_dir(folder)?;
    fs::write(folder.join("cordon"), format!("#!/bin/sh\nexec {} \"$@\"\n", START.join(" ")))?;
    fs::set_permissions(folder.join("cordon"), fs::Permissions::from_mode(0o755))?;
    let mut binds = vec![Bind::read_only(folder, OWN_FOLDER)];
    for (name, source) in files {
        fs::write(folder.join(&name), "")?;
        binds.push(Bind::read_only(source.canonicalize()?, Path::new(OWN_FOLDER).join(name)));
    }
    Ok(binds)
}

/// Reads `NAME => PATH (ADDRESS)`, or `PATH (ADDRESS)` for the loader itself.
fn library(line: &str) -> Option<(String, PathBuf)> {
    let (entry, _address) = line.trim_start().rsplit_once(" (")?;
    let (name, path) = entry.split_once(" => ").unwrap_or((entry, entry));
    let name = Path::new(name).file_name()?.to_str().filter(|_| path.starts_with('/'))?;
    Some((if name.starts_with("ld-") { "loader" } else { name }.to_owned(), path.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_listing_is_read() {
        let listing =
            "\tlinux-vdso.so.1 (0x1)\n\tlibc.so.6 => /lib/a (b)/libc.so.6 (0x2)\n\t/lib64/ld-linux-x86-64.so.2 (0x3)";
        let found: Vec<_> = listing.lines().filter_map(library).collect();
        let loader = ("loader".to_owned(), PathBuf::from("/lib64/ld-linux-x86-64.so.2"));
        assert_eq!(found, [("libc.so.6".to_owned(), "/lib/a (b)/libc.so.6".into()), loader]);
    }
}
