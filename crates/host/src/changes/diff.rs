//! A history as a patch that `git apply` takes.

use std::fmt::Write;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use cordon_protocol::journal::{Kind, Status};
use ring::digest;
use rustix::fs::OFlags;
use similar::algorithms::{Capture, Replace, myers};
use similar::group_diff_ops;
use similar::udiff::UnifiedHunkHeader;

use super::history::History;
use super::opened_folders::OpenedFolders;
use super::tree::Entry;

/// Of all the files in one patch together, which has to fit in a JavaScript string.
const MAX_BYTES: u64 = 256 << 20;
/// After this, the rest of a file gets a longer patch rather than the shortest.
const TIME_FOR_A_FILE: Duration = Duration::from_secs(1);
const CONTEXT_LINES: usize = 3;
const NO_OBJECT: &str = "0000000000000000000000000000000000000000";
const SYMLINK_MODE: u32 = 0o120000;

/// A file or a link, as git sees it.
#[derive(PartialEq)]
struct Blob {
    mode: u32,
    bytes: Vec<u8>,
}

/// From the old version of each changed path beneath `base` to what is there now. `.git` is left out.
pub fn diff(history: &History<'_>, base: &Path) -> io::Result<String> {
    let (mut patch, mut room, mut opened) = (String::new(), MAX_BYTES, OpenedFolders::default());
    for (path, old, _) in history.changed() {
        let Some(name) =
            path.strip_prefix(base).ok().filter(|name| !name.iter().any(|it| it.eq_ignore_ascii_case(".git")))
        else {
            continue;
        };
        let present = opened.status(path)?;
        let size =
            [&old.before, &present].into_iter().flatten().filter(|it| it.kind == Kind::File).map(|it| it.size).sum();
        room = room.checked_sub(size).ok_or_else(|| io::Error::other("the changed files are over 256 MiB together"))?;
        let open_present = || Entry::at(path)?.open(present.as_ref().ok_or(io::ErrorKind::NotFound)?, OFlags::RDONLY);
        let before =
            read(&old.before, || old.contents.map_or_else(open_present, |number| history.versions.open(number)))?;
        match (before, read(&present, open_present)?) {
            (before, after) if before == after => {}
            // To git, a change between a file and a link is a deletion and a creation.
            (Some(before), Some(after)) if (before.mode == SYMLINK_MODE) != (after.mode == SYMLINK_MODE) => {
                patch += &file_patch(name, Some(&before), None);
                patch += &file_patch(name, None, Some(&after));
            }
            (before, after) => patch += &file_patch(name, before.as_ref(), after.as_ref()),
        }
    }
    Ok(patch)
}

fn read(status: &Option<Status>, open: impl FnOnce() -> io::Result<std::fs::File>) -> io::Result<Option<Blob>> {
    Ok(match status {
        Some(Status { kind: Kind::Symlink(target), .. }) => {
            Some(Blob { mode: SYMLINK_MODE, bytes: target.as_bytes().into() })
        }
        Some(Status { kind: Kind::File, mode, size, .. }) => {
            let mut bytes = Vec::new();
            open()?.take(*size).read_to_end(&mut bytes)?;
            Some(Blob { mode: if mode & 0o100 == 0 { 0o100644 } else { 0o100755 }, bytes })
        }
        _ => None,
    })
}

fn file_patch(name: &Path, before: Option<&Blob>, after: Option<&Blob>) -> String {
    let (old_name, new_name) = (quote("a/", name), quote("b/", name));
    let mut patch = format!("diff --git {old_name} {new_name}\n");
    patch += &match (before.map(|blob| blob.mode), after.map(|blob| blob.mode)) {
        (None, Some(mode)) => format!("new file mode {mode:o}\n"),
        (Some(mode), None) => format!("deleted file mode {mode:o}\n"),
        (Some(old), Some(new)) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
        _ => String::new(),
    };
    let [old, new] = [before, after].map(|blob| blob.map_or(&[][..], |blob| &blob.bytes));
    if old == new {
        return patch;
    }
    let [old_id, new_id] = [before, after].map(|blob| blob.map_or(NO_OBJECT.to_owned(), object_id));
    patch += &format!("index {old_id}..{new_id}\n");
    let Some((old_text, new_text)) = as_text(old).zip(as_text(new)) else {
        return format!("{patch}GIT binary patch\n{}{}", binary_hunk(new), binary_hunk(old));
    };
    let [old_name, new_name] =
        [(before, &old_name), (after, &new_name)].map(|(blob, name)| blob.map_or("/dev/null", |_| name));
    patch += &format!("--- {old_name}\n+++ {new_name}\n");
    patch + &text_hunks(old_text, new_text)
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// The lines are split here, because the library would also end one at a carriage return, and git does not.
fn text_hunks(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    // The library's own front end would bring in all its other algorithms, at a quarter of a megabyte.
    let (mut edits, deadline) = (Replace::new(Capture::new()), Instant::now() + TIME_FOR_A_FILE);
    let Ok(()) = myers::diff_deadline(&mut edits, &old, 0..old.len(), &new, 0..new.len(), Some(deadline));
    let mut hunks = String::new();
    for hunk in group_diff_ops(edits.into_inner().into_ops(), CONTEXT_LINES) {
        let _ = writeln!(hunks, "{}", UnifiedHunkHeader::new(&hunk));
        for change in hunk.iter().flat_map(|edit| edit.iter_changes(&old, &new)) {
            let ending = if change.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            let _ = write!(hunks, "{}{}{ending}", change.tag(), change.value());
        }
    }
    hunks
}

/// The whole file, deflated, in git's own form of Base85: each line starts with a letter for its length.
fn binary_hunk(bytes: &[u8]) -> String {
    const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut hunk = format!("literal {}\n", bytes.len());
    for line in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 6).chunks(52) {
        hunk.push(DIGITS[9 + line.len()].into());
        for group in line.chunks(4) {
            let value = u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            hunk.extend((0..5).rev().map(|place| char::from(DIGITS[(value / 85_u32.pow(place) % 85) as usize])));
        }
        hunk.push('\n');
    }
    hunk + "\n"
}

fn object_id(blob: &Blob) -> String {
    let mut hash = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
    hash.update(format!("blob {}\0", blob.bytes.len()).as_bytes());
    hash.update(&blob.bytes);
    hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// As in C, and only where the name needs it.
fn quote(prefix: &str, name: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let name: String = name.as_os_str().as_bytes().iter().map(escape).collect();
    if name.contains(['\\', ' ']) { format!("\"{prefix}{name}\"") } else { format!("{prefix}{name}") }
}
