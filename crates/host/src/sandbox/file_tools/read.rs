//! `readFile`, `readStream`, `stat` and `readdir`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};

use cordon_protocol::error::Step;
use rustix::fs::{AtFlags, FileType, OFlags, statat};

use super::{FileTools, MAX_FILE_BYTES, Result, too_large};
use crate::untrusted_tree;

/// How much is read between two looks at the abort flag.
const CHUNK_BYTES: u64 = 1 << 20;

/// The part of a file to read. Lines are counted within the range of bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Range {
    pub offset: u64,
    pub length: Option<u64>,
    pub lines_to_skip: u64,
    pub line_count: Option<u64>,
}

/// An open file, or what stands in for a masked one.
pub type Contents = Box<dyn Read + Send>;

/// What `stat` gives.
#[derive(Debug)]
pub struct Status {
    pub kind: FileType,
    pub size: u64,
    /// With the bits of the type, as in `stat(2)`.
    pub mode: u32,
    pub modified_ms: f64,
}

/// One name in a folder.
#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub kind: FileType,
}

impl FileTools {
    /// Opens a range of bytes for the caller to read at its own pace. Also gives their present number.
    pub fn open(&self, path: &str, offset: u64, length: Option<u64>) -> Result<(Contents, u64)> {
        let real = self.permit_read(self.resolve(path))?;
        let length = length.unwrap_or(u64::MAX);
        if let Some(shown) = self.masked_text(&real) {
            let shown = shown.get(usize::try_from(offset).unwrap_or(usize::MAX)..).unwrap_or_default();
            return Ok((Box::new(Cursor::new(shown.to_vec()).take(length)), length.min(shown.len() as u64)));
        }
        let open = || -> io::Result<(Contents, u64)> {
            let mut file: File = untrusted_tree::open_without_links(&real, OFlags::RDONLY, 0, |_| false)?;
            let size = file.metadata()?.len();
            file.seek(SeekFrom::Start(offset.min(size)))?;
            Ok((Box::new(file.take(length)), length.min(size.saturating_sub(offset))))
        };
        self.as_user(|| Ok(open().step(format_args!("read {path}"))?))
    }

    /// Reads up to [`MAX_FILE_BYTES`]. A range of a larger file can be read too.
    pub fn read_file(&self, path: &str, range: Range) -> Result<Vec<u8>> {
        let (contents, size) = self.open(path, range.offset, range.length)?;
        let is_by_lines = range.lines_to_skip > 0 || range.line_count.is_some();
        let step = format!("read {path}");
        if !is_by_lines && size > MAX_FILE_BYTES {
            return Err(too_large()).step(format_args!("{step} at once, which is over 512 MiB")).map_err(Into::into);
        }
        let mut bytes = Vec::with_capacity(if is_by_lines { 0 } else { size as usize });
        let mut reader = BufReader::new(contents);
        let end = range.line_count.map_or(u64::MAX, |count| range.lines_to_skip.saturating_add(count));
        let mut line = 0;
        while line < end {
            self.ensure_not_aborted()?;
            let (mut chunk, kept) = (reader.by_ref().take(CHUNK_BYTES), bytes.len());
            let read = if is_by_lines { chunk.read_until(b'\n', &mut bytes) } else { chunk.read_to_end(&mut bytes) };
            if read.step(&step)? == 0 {
                break;
            }
            let ends_line = is_by_lines && bytes.ends_with(b"\n");
            if line < range.lines_to_skip {
                bytes.truncate(kept);
            }
            line += u64::from(ends_line);
            if bytes.len() as u64 > MAX_FILE_BYTES {
                return Err(too_large()).step(&step).map_err(Into::into);
            }
        }
        Ok(bytes)
    }

    /// Describes a link itself, unless `follows_links`.
    pub fn stat(&self, path: &str, follows_links: bool) -> Result<Status> {
        let real = self.permit_read(if follows_links { self.resolve(path) } else { self.resolve_name(path) })?;
        let stat = || {
            let (folder, name) = untrusted_tree::open_parent(&real, |_| false)?;
            let status = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
            // Resolving leaves a link in place only where links form a loop.
            match FileType::from_raw_mode(status.st_mode) {
                FileType::Symlink if follows_links => Err(io::Error::from(rustix::io::Errno::LOOP)),
                kind => Ok((status, kind)),
            }
        };
        let (status, kind) = self.as_user(|| Ok(stat().step(format_args!("stat {path}"))?))?;
        #[allow(clippy::useless_conversion, reason = "the mode has 16 bits on macOS")]
        Ok(Status {
            kind,
            size: self.masked_text(&real).map_or(status.st_size.unsigned_abs(), |shown| shown.len() as u64),
            mode: status.st_mode.into(),
            modified_ms: status.st_mtime as f64 * 1e3 + status.st_mtime_nsec as f64 / 1e6,
        })
    }

    /// Sorted by name, and without placeholders and what the policy hides.
    pub fn read_folder(&self, path: &str) -> Result<Vec<Entry>> {
        let real = self.permit_read(self.resolve(path))?;
        let list = || untrusted_tree::descend(&real, |_| false).and_then(untrusted_tree::list);
        let mut entries = self.as_user(|| Ok(list().step(format_args!("list {path}"))?))?;
        entries.retain(|(name, _)| self.is_shown(&real.join(name)));
        entries.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        Ok(entries.into_iter().map(|(name, kind)| Entry { name: name.to_string_lossy().into_owned(), kind }).collect())
    }
}
