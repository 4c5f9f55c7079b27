//! Resolves paths for a real child process, in a real folder.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::fs::{FileType, Mode, ResolveFlags};
use rustix::io::{Errno, Result};

use super::proc::HANDLE;
use super::{FolderCache, Found, Resolver};
use crate::linux::broker::call::{FileRef, PathAt};
use crate::linux::broker::caller::Caller;

/// A sleeping caller whose working directory is `root`, and whose standard output is `root/out`.
struct Fixture {
    root: PathBuf,
    child: Child,
    resolver: Resolver,
    cache: FolderCache,
    _folder: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        fs::write(root.join("a/file"), "").unwrap();
        for (name, target) in [("deep", "a/b"), ("alias", "a/file"), ("dangling", "a/new"), ("loop", "loop")] {
            symlink(target, root.join(name)).unwrap();
        }
        let out = fs::File::create(root.join("out")).unwrap();
        let child = Command::new("cat").current_dir(&root).stdin(Stdio::piped()).stdout(out).spawn().unwrap();
        let resolver = Resolver::new(Some(root.join("a/b"))).unwrap();
        Self { root, child, resolver, cache: FolderCache::default(), _folder: folder }
    }

    /// Where a path leads, relative to the root, with `?` after it if nothing is there.
    fn resolve(&mut self, path: &str, follow: bool) -> Result<String> {
        let caller = Caller::new(self.child.id());
        let mut walk = self.resolver.walk(&caller, &mut self.cache);
        let entry = walk.entry(&PathAt { start: libc::AT_FDCWD, path: path.into() })?;
        let (real, mark) = match walk.find(entry, follow)? {
            Found::Existing(inode) => (inode.last_path().unwrap().to_owned(), ""),
            Found::Missing(entry) => (entry.path, "?"),
        };
        Ok(format!("{}{mark}", real.strip_prefix(&self.root).unwrap().display()))
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        self.child.wait().unwrap();
    }
}

#[test]
fn a_path_resolves_to_its_real_place() {
    let mut fixture = Fixture::new();
    for (path, expected) in [
        ("a//./file", Ok("a/file")),
        ("deep/../file", Ok("a/file")),
        ("deep/..", Ok("a")),
        ("deep/new", Ok("a/b/new?")),
        ("alias", Ok("a/file")),
        ("dangling", Ok("a/new?")),
        ("/dev/shm/x", Ok("a/b/x?")),
        ("alias/", Err(Errno::NOTDIR)),
        ("loop", Err(Errno::LOOP)),
        ("missing/x", Err(Errno::NOENT)),
        ("", Err(Errno::NOENT)),
    ] {
        assert_eq!(fixture.resolve(path, true), expected.map(String::from), "{path}");
    }
}

#[test]
fn a_last_link_is_followed_only_on_request_or_before_a_slash() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.resolve("deep", false).unwrap(), "deep");
    assert_eq!(fixture.resolve("deep/", false).unwrap(), "a/b");
}

#[test]
fn proc_self_is_the_caller_and_the_broker_is_out_of_reach() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.resolve("/proc/self/cwd/alias", true).unwrap(), "a/file");
    assert_eq!(fixture.resolve("/proc/thread-self/fd/1", true).unwrap(), "out");
    for own in ["mem", "cwd/x", "fd/1"] {
        assert_eq!(fixture.resolve(&format!("/proc/{}/{own}", std::process::id()), true), Err(Errno::ACCESS), "{own}");
    }
}

#[test]
fn the_broker_is_out_of_reach_through_the_folder_of_a_thread_that_has_ended() {
    let fixture = Fixture::new();
    let open = |path: String| rustix::fs::open(path, HANDLE, Mode::empty()).unwrap();
    let (thread, handles) = std::thread::spawn(move || {
        let (thread, process) = (rustix::thread::gettid().as_raw_pid(), std::process::id());
        (thread, ["", "/environ", "/fd"].map(|name| open(format!("/proc/{thread}/task/{process}{name}"))))
    })
    .join()
    .unwrap();
    while fs::exists(format!("/proc/self/task/{thread}")).unwrap_or(false) {
        std::thread::yield_now();
    }
    for handle in handles {
        assert_eq!(fixture.resolver.proc.inode(handle).unwrap_err(), Errno::ACCESS);
    }
    assert!(fixture.resolver.proc.inode(open(format!("/proc/{0}/task/{0}/status", fixture.child.id()))).is_ok());
}

#[test]
fn a_socket_has_the_path_where_it_is_found_though_its_folder_has_just_moved() {
    let mut fixture = Fixture::new();
    let caller = Caller::new(fixture.child.id());
    let mut walk = fixture.resolver.walk(&caller, &mut fixture.cache);
    let entry = walk.entry(&PathAt { start: libc::AT_FDCWD, path: "a/b/socket".into() }).unwrap();
    let socket = fixture.root.join("moved/socket");
    fs::rename(fixture.root.join("a/b"), fixture.root.join("moved")).unwrap();
    rustix::fs::mknodat(rustix::fs::CWD, &socket, FileType::Socket, Mode::RWXU, 0).unwrap();
    assert!(matches!(walk.find(entry, true), Ok(Found::Existing(found)) if found.path == Some(socket)));
}

#[test]
fn an_unlinked_file_keeps_its_last_path() {
    let mut fixture = Fixture::new();
    fs::remove_file(fixture.root.join("out")).unwrap();
    assert_eq!(fixture.resolve("/proc/self/fd/1", true).unwrap(), "out");
    fs::write(fixture.root.join("out (deleted)"), "").unwrap();
    assert_eq!(fixture.resolve("out (deleted)", true).unwrap(), "out (deleted)");

    let caller = Caller::new(fixture.child.id());
    let mut walk = fixture.resolver.walk(&caller, &mut fixture.cache);
    assert_eq!(walk.existing(&FileRef::Descriptor(0)).unwrap().path, None);
    assert_eq!(walk.existing(&FileRef::Descriptor(999)).unwrap_err(), Errno::BADF);
}

#[test]
fn a_cached_folder_is_not_used_once_its_path_leads_elsewhere() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.resolve("a/b/x", true).unwrap(), "a/b/x?");
    fs::remove_dir(fixture.root.join("a/b")).unwrap();
    symlink("..", fixture.root.join("a/b")).unwrap();
    assert_eq!(fixture.resolve("a/b/x", true).unwrap(), "x?");
}

#[test]
fn a_folder_that_is_renamed_under_a_caller_gets_its_new_path() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.resolve("x", true).unwrap(), "x?");
    let old = fixture.root.clone();
    fixture.root.set_extension("moved");
    fs::rename(&old, &fixture.root).unwrap();
    fixture.resolver.note_rename();
    let resolved = fixture.resolve("x", true);
    fs::rename(&fixture.root, old).unwrap();
    assert_eq!(resolved.unwrap(), "x?");
}

#[test]
fn a_path_past_path_max_is_found_whole_and_anew_after_a_rename() {
    let fixture = Fixture::new();
    let (name, mut below) = ("n".repeat(250), PathBuf::new());
    let mut folders = vec![rustix::fs::open(fixture.root.join("a/b"), HANDLE, Mode::empty()).unwrap()];
    for _ in 0..20 {
        let parent = folders.last().unwrap();
        rustix::fs::mkdirat(parent, "sibling", Mode::RWXU).unwrap();
        rustix::fs::mkdirat(parent, &name, Mode::RWXU).unwrap();
        folders.push(rustix::fs::openat(parent, &name, HANDLE, Mode::empty()).unwrap());
        below.push(&name);
    }
    let path_of = |level: usize| fixture.resolver.proc.path_of(folders[level].as_fd()).unwrap();
    let deepest = fixture.root.join("a/b").join(&below);
    // The later answers start from the one before.
    assert_eq!([path_of(20), path_of(19), path_of(20)], [&deepest, deepest.parent().unwrap(), &deepest]);
    fs::rename(fixture.root.join("a/b"), fixture.root.join("moved")).unwrap();
    fixture.resolver.note_rename();
    assert_eq!(path_of(20), fixture.root.join("moved").join(below));
}

#[test]
fn the_restrictions_of_openat2_hold_from_the_callers_folder() {
    let mut fixture = Fixture::new();
    let (caller, root) = (Caller::new(fixture.child.id()), &fixture.root);
    let walk = fixture.resolver.walk(&caller, &mut fixture.cache);
    let own_output = format!("/proc/{}/fd/1", caller.thread);
    for (path, follow, restrictions, expected) in [
        ("alias", true, ResolveFlags::BENEATH, Ok("a/file")),
        ("alias", false, ResolveFlags::BENEATH, Ok("alias")),
        ("deep/new", true, ResolveFlags::BENEATH, Ok("a/b/new")),
        ("/../a/file", true, ResolveFlags::IN_ROOT, Ok("a/file")),
        ("alias", true, ResolveFlags::NO_SYMLINKS, Err(Errno::LOOP)),
        ("..", true, ResolveFlags::BENEATH, Err(Errno::XDEV)),
        ("", true, ResolveFlags::BENEATH, Err(Errno::NOENT)),
        (&own_output, true, ResolveFlags::empty(), Err(Errno::LOOP)),
    ] {
        let found = walk.find_restricted(&PathAt { start: libc::AT_FDCWD, path: path.into() }, follow, restrictions);
        let real = found.map(|found| match found {
            Found::Existing(file) => file.path.unwrap(),
            Found::Missing(entry) => entry.path,
        });
        assert_eq!(real, expected.map(|path| root.join(path)), "{path}");
    }
}
