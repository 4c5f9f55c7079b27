//! Reads git's one-line files that name a path: `.git`, `commondir`, `gitdir` and `HEAD`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Git's own limit for a `.git` file.
pub const MAX_POINTER_BYTES: u64 = 1 << 20;

/// The path that `text` holds after `prefix`.
pub fn parse<'a>(text: &'a [u8], prefix: &str) -> Option<&'a Path> {
    let mut line = text.strip_prefix(prefix.as_bytes())?;
    // Git keeps spaces at the end, and stops at a NUL.
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    let path = line.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?;
    Some(OsStr::from_bytes(path).as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_ends_where_it_does_for_git() {
        for (text, expected) in [
            ("gitdir: ../a\r\n\n", Some("../a")),
            ("gitdir: a \n", Some("a ")),
            ("gitdir: a\0b", Some("a")),
            ("gitdir: \n", None),
            ("a\n", None),
        ] {
            assert_eq!(parse(text.as_bytes(), "gitdir: "), expected.map(Path::new), "{text:?}");
        }
    }
}
