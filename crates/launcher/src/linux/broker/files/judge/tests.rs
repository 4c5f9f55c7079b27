//! Resolves and judges calls on a real folder. Nothing is performed.

use std::fs::{File, create_dir_all, rename, write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;

use cordon_rules::glob::Glob;
use cordon_rules::paths::PathRule;

use self::Outcome::{Allowed, Failed, NoRead, NoWrite};
use super::*;
use crate::linux::broker::call::{FileCall, FileRef, PathAt};
use crate::linux::broker::resolve::{FolderCache, Resolver};

const FILES: &str = "outside/file work/file work/locked work/hidden work/plain/file work/app/deep/a.pem \
    work/repo/.git/config work/repo/.git/config.lock work/repo/.git/hooks/run work/repo/script work/trusted/file";

#[derive(Debug, PartialEq)]
enum Outcome {
    Allowed,
    /// Refused, and reported as a violation.
    NoRead,
    NoWrite,
    /// Refused with no report.
    Failed(Errno),
}

/// A folder in which `work` is writable, and the one name `outside/granted`.
struct Fixture {
    root: PathBuf,
    policy: FilePolicy,
    _folder: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for file in FILES.split(' ').map(|file| root.join(file)) {
            create_dir_all(file.parent().unwrap()).and_then(|()| write(file, "")).unwrap();
        }
        symlink("../outside/file", root.join("work/link")).unwrap();
        fs::mknodat(fs::CWD, root.join("work/socket"), FileType::Socket, Mode::RWXU, 0).unwrap();
        let rule = |path| PathRule::literal(root.join(path), path);
        let mut rules = FileRules::default();
        rules.allow_write.extend([rule("work"), PathRule::new(root.join("outside"), Glob::exactly("granted"), "")]);
        rules.deny_write.extend([rule("work/locked"), PathRule::new(root.join("work"), Glob::new("**/*.pem"), "")]);
        rules.deny_read.insert(rule("work/hidden"));
        rules.protected.insert(rule("work/repo/.git/hooks"));
        rules.vetted_configs.insert(rule("work/repo/.git/config"));
        rules.removable.insert(rule("work/repo/script"));
        let socket_folders = PathSet::from_iter([rule("work/trusted")]);
        let policy = FilePolicy { rules, socket_folders, inherited: InheritedFiles::default(), host_devices: None };
        Self { root, policy, _folder: folder }
    }

    fn at(&self, path: &str) -> PathAt {
        PathAt { start: libc::AT_FDCWD, path: self.root.join(path).into() }
    }

    fn file(&self, path: &str) -> FileRef {
        FileRef::Path { at: self.at(path), follow: false }
    }

    fn judge(&self, call: FileCall) -> Outcome {
        self.judge_for(std::process::id(), call)
    }

    fn judge_for(&self, thread: u32, call: FileCall) -> Outcome {
        let (resolver, caller, mut cache) = (Resolver::new(None).unwrap(), Caller::new(thread), FolderCache::default());
        let operation = Operation::resolve(&call, &mut resolver.walk(&caller, &mut cache)).unwrap();
        match Judge::new(&self.policy).check(&caller, &operation) {
            Ok(()) => Allowed,
            Err(Refusal::Denied { access: Access::Read, .. }) => NoRead,
            Err(Refusal::Denied { access: Access::Write, .. }) => NoWrite,
            Err(Refusal::Failed(error)) => Failed(error),
        }
    }

    fn open_call(&self, path: &str, flags: OFlags) -> FileCall {
        FileCall::Open(self.at(path), OpenHow { flags, mode: Mode::empty(), resolve: None })
    }

    fn open(&self, path: &str, flags: OFlags) -> Outcome {
        self.judge(self.open_call(path, flags))
    }

    fn change(&self, path: &str, change: Change) -> Outcome {
        self.judge(FileCall::Change(self.file(path), change))
    }

    fn rename(&self, from: &str, to: &str, flags: RenameFlags) -> Outcome {
        self.judge(FileCall::Rename { from: self.at(from), to: self.at(to), flags })
    }
}

#[test]
fn an_open_is_judged_by_its_real_path_and_by_all_that_it_could_do() {
    let fixture = Fixture::new();
    for (path, flags, expected) in [
        ("work/file", OFlags::RDWR, Allowed),
        ("work/new", OFlags::CREATE, Allowed),
        ("work/locked", OFlags::RDONLY, Allowed),
        ("work/locked", OFlags::WRONLY, NoWrite),
        ("work/locked", OFlags::RDONLY | OFlags::TRUNC, NoWrite),
        ("work/link", OFlags::RDONLY, Allowed),
        ("work/link", OFlags::RDWR, NoWrite),
        ("work/hidden", OFlags::RDONLY, NoRead),
        ("work/hidden", OFlags::WRONLY, NoWrite),
        ("work/plain/new.pem", OFlags::CREATE, NoWrite),
        ("work/repo/.git/config", OFlags::WRONLY, NoWrite),
        ("outside/granted", OFlags::CREATE, Allowed),
        ("outside/new", OFlags::CREATE, NoWrite),
    ] {
        assert_eq!(fixture.open(path, flags), expected, "{path} {flags:?}");
    }
    let run = |path| fixture.judge(FileCall::Execute { program: Some(fixture.file(path)), argv: 0 });
    assert_eq!([run("work/locked"), run("work/hidden")], [Allowed, NoRead]);
}

#[test]
fn an_inherited_file_can_be_used_only_as_it_was_given() {
    let mut fixture = Fixture::new();
    let [input, output] = ["work/hidden", "outside/file"].map(|path| File::open(fixture.root.join(path)).unwrap());
    fixture.policy.inherited = InheritedFiles::new([input.as_fd()].into_iter(), [output.as_fd()].into_iter());
    assert_eq!(fixture.open("work/hidden", OFlags::RDONLY), Allowed);
    assert_eq!(fixture.open("work/hidden", OFlags::RDWR), NoWrite);
    assert_eq!(fixture.open("outside/file", OFlags::WRONLY), Allowed);
    assert_eq!(fixture.change("outside/file", Change::Length(0)), Allowed);
    assert_eq!(fixture.change("outside/file", Change::Mode(0o777)), NoWrite);
    assert_eq!(fixture.change("work/hidden", Change::Length(0)), NoWrite);
}

#[test]
fn of_the_hosts_dev_and_proc_only_listed_devices_and_a_threads_own_name_are_writable() {
    let mut fixture = Fixture::new();
    let mut child = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let (id, other) = (child.id(), std::os::unix::process::parent_id());
    let write = |fixture: &Fixture, path: &str| fixture.judge_for(id, fixture.open_call(path, OFlags::WRONLY));
    assert_eq!([write(&fixture, "/dev/null"), write(&fixture, "/proc/self/oom_score_adj")], [Allowed, Allowed]);

    fixture.policy.host_devices = Some(Devices(Vec::new()));
    for path in ["/dev/null", "/proc/self/comm", "/proc/thread-self/comm"] {
        assert_eq!(write(&fixture, path), Allowed, "{path}");
    }
    for path in ["/proc/self/oom_score_adj", &format!("/proc/{other}/comm"), "outside/file"] {
        assert_eq!(write(&fixture, path), NoWrite, "{path}");
    }
    assert_eq!(write(&fixture, "work/file"), Allowed);
    fixture.policy.rules.deny_write.insert(PathRule::literal("/dev/null", ""));
    assert_eq!(write(&fixture, "/dev/null"), NoWrite);
    child.wait().unwrap();
}

#[test]
fn a_file_in_memory_needs_no_entry_but_an_unlinked_one_does() {
    let fixture = Fixture::new();
    let truncate =
        |file: &OwnedFd| fixture.judge(FileCall::Change(FileRef::Descriptor(file.as_raw_fd()), Change::Length(0)));
    let unlinked = File::open(fixture.root.join("outside/file")).unwrap().into();
    std::fs::remove_file(fixture.root.join("outside/file")).unwrap();
    assert_eq!(truncate(&fs::memfd_create("file", fs::MemfdFlags::CLOEXEC).unwrap()), Allowed);
    assert_eq!(truncate(&unlinked), NoWrite);
}

#[test]
fn a_vetted_config_can_change_its_mode_and_nothing_else() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.change("work/repo/.git/config", Change::Mode(0o600)), Allowed);
    assert_eq!(fixture.change("work/repo/.git/config", Change::Length(0)), NoWrite);
    assert_eq!(fixture.change("work/locked", Change::Mode(0o600)), NoWrite);
    fixture.policy.rules.deny_write.insert(PathRule::literal(fixture.root.join("work/repo"), ""));
    assert_eq!(fixture.change("work/repo/.git/config", Change::Mode(0o600)), NoWrite);
}

#[test]
fn making_what_exists_or_removing_what_does_not_is_no_violation() {
    let fixture = Fixture::new();
    let make = |path| fixture.judge(FileCall::Create(fixture.at(path), NewFile::Folder { mode: 0o755 }));
    assert_eq!([make("work/new"), make("outside/new"), make("outside/file")], [Allowed, NoWrite, Failed(Errno::EXIST)]);
    let remove = |path| fixture.judge(FileCall::Remove { at: fixture.at(path), is_folder: false });
    assert_eq!([remove("work/link"), remove("work/repo/script")], [Allowed, Allowed]);
    assert_eq!(
        [remove("work/locked"), remove("work"), remove("outside/new")],
        [NoWrite, NoWrite, Failed(Errno::NOENT)]
    );
}

#[test]
fn a_folder_can_be_made_on_the_way_to_a_missing_entry_and_a_file_cannot() {
    let mut fixture = Fixture::new();
    fixture.policy.rules.allow_write.insert(PathRule::new(fixture.root.join("outside"), Glob::exactly("a/b"), ""));
    assert_eq!(fixture.judge(FileCall::Create(fixture.at("outside/a"), NewFile::Folder { mode: 0o755 })), Allowed);
    assert_eq!(fixture.open("outside/a", OFlags::CREATE), NoWrite);
}

#[test]
fn a_link_gives_no_new_way_to_a_guarded_file_or_place() {
    let fixture = Fixture::new();
    let symbolic = |path| fixture.judge(FileCall::Create(fixture.at(path), NewFile::Symlink { target: "x".into() }));
    assert_eq!(
        [symbolic("work/new"), symbolic("outside/new"), symbolic("outside/granted")],
        [Allowed, NoWrite, NoWrite]
    );
    for (from, to, expected) in [
        ("work/file", "work/new", Allowed),
        ("work/file", "outside/granted", Allowed),
        ("work/file", "outside/new", NoWrite),
        ("work/link", "outside/granted", NoWrite),
        ("work/locked", "work/new", Failed(Errno::XDEV)),
        ("work/hidden", "work/new", Failed(Errno::XDEV)),
        ("work/socket", "work/new", Allowed),
        ("work/socket", "work/trusted/new", Failed(Errno::XDEV)),
    ] {
        let call = FileCall::Link { from: fixture.file(from), to: fixture.at(to) };
        assert_eq!(fixture.judge(call), expected, "{from} {to}");
    }
}

#[test]
fn a_rename_takes_nothing_out_from_under_a_rule_and_puts_nothing_there() {
    let fixture = Fixture::new();
    for (from, to, expected) in [
        ("work/file", "work/new", Allowed),
        ("work/plain/file", "work/plain/new", Allowed),
        ("work/plain", "work/new", Allowed),
        ("work/file", "outside/granted", Allowed),
        ("work/link", "outside/granted", NoWrite),
        ("work/plain/file", "outside/new", NoWrite),
        ("outside/file", "work/plain/new", NoWrite),
        ("work/plain/file", "work/locked", NoWrite),
        ("work/locked", "work/plain/new", NoWrite),
        ("work/hidden", "work/new", NoWrite),
        ("work/repo", "work/new", NoWrite),
        ("work/app/deep", "work/plain/new", NoWrite),
        ("work/app", "work/new", NoWrite),
        ("work/plain", "work/repo", Failed(Errno::XDEV)),
        ("work/repo/script", "work/new", Allowed),
        ("work/file", "work/repo/script", NoWrite),
        ("work/repo/.git/config.lock", "work/repo/.git/config", Allowed),
        ("work/repo/.git/config", "work/new", NoWrite),
    ] {
        assert_eq!(fixture.rename(from, to, RenameFlags::empty()), expected, "{from} {to}");
    }
}

#[test]
fn an_exchange_is_judged_in_both_directions() {
    let fixture = Fixture::new();
    for (one, other, expected) in [
        ("work/file", "work/plain", Allowed),
        ("work/plain/file", "work/app/deep", NoWrite),
        ("work/file", "work/repo/script", NoWrite),
        ("work/repo/.git/config.lock", "work/repo/.git/config", NoWrite),
        ("work/socket", "work/trusted/file", Failed(Errno::XDEV)),
    ] {
        assert_eq!(fixture.rename(one, other, RenameFlags::EXCHANGE), expected, "{one} {other}");
        assert_eq!(fixture.rename(other, one, RenameFlags::EXCHANGE), expected, "{other} {one}");
    }
}

#[test]
fn no_socket_and_no_folder_moves_to_where_sockets_are_trusted() {
    let fixture = Fixture::new();
    create_dir_all(fixture.root.join("work/trusted/own")).unwrap();
    let outcomes = ["work/file", "work/trusted/own", "work/socket", "work/plain"]
        .map(|from| fixture.rename(from, "work/trusted/new", RenameFlags::empty()));
    assert_eq!(outcomes, [Allowed, Allowed, Failed(Errno::XDEV), Failed(Errno::XDEV)]);
}

#[test]
fn a_folder_that_is_too_deep_to_search_has_to_be_copied() {
    let fixture = Fixture::new();
    for (depth, expected) in [(MAX_SEARCH_DEPTH, Allowed), (MAX_SEARCH_DEPTH + 1, Failed(Errno::XDEV))] {
        create_dir_all(fixture.root.join("work/plain").join("a/".repeat(depth))).unwrap();
        assert_eq!(fixture.rename("work/plain", "work/new", RenameFlags::empty()), expected);
    }
}

#[test]
fn an_entry_has_left_a_folder_only_once_its_own_folder_is_outside() {
    let Fixture { root, policy, _folder } = Fixture::new();
    let trusted = root.join("work/trusted");
    create_dir_all(trusted.join("first")).unwrap();
    let folder = OwnedFd::from(File::open(trusted.join("first")).unwrap());
    let entry = Entry { folder: folder.into(), name: "socket".into(), path: trusted.join("first/socket") };
    rename(trusted.join("first"), trusted.join("second")).unwrap();
    assert!(!has_left(&policy.socket_folders, &entry));
    rename(trusted.join("second"), root.join("work/moved")).unwrap();
    assert!(has_left(&policy.socket_folders, &entry));
}
