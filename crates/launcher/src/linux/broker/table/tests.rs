//! Decodes calls whose arguments are in this process's own memory.

use std::ffi::{CStr, CString};

use rustix::fs::{OFlags, ResolveFlags};

use super::*;
use crate::linux::broker::call::{OpenHow, PathAt};

const CWD: u64 = libc::AT_FDCWD as u64;

/// Decodes a call as if this process had made it.
fn decoded(call: Sysno, given: &[u64]) -> Result<Call> {
    let registers = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    decode(&Caller::new(std::process::id()), call.id(), registers)
}

fn text(text: &CStr) -> u64 {
    text.as_ptr() as u64
}

fn at(start: i32, path: &str) -> PathAt {
    PathAt { start, path: path.into() }
}

#[test]
fn no_call_is_listed_twice_and_others_are_unknown() {
    let numbers: std::collections::HashSet<i32> = rows().map(|row| row.0.id()).collect();
    assert_eq!(numbers.len(), rows().count());
    assert_eq!(decoded(read, &[]).unwrap_err(), Errno::NOSYS);
}

#[test]
fn the_filter_and_the_decoder_read_the_same_argument() {
    for Row(call, class, _) in rows() {
        let mut registers = [text(c"file"); 6];
        match *class {
            Class::Open { flags } => {
                registers[flags as usize] = 0xffff_ffff_0000_0000 | libc::O_RDWR as u64;
                let found = decoded(*call, &registers);
                assert!(matches!(found, Ok(Call::File(Open(_, how))) if how.flags == OFlags::RDWR), "{call}");
            }
            Class::Schedule { id } => {
                registers[id as usize] = 77;
                let found = decoded(*call, &registers);
                assert!(matches!(found, Ok(Call::Process(ProcessCall::Affect(77)) | Call::SetAffinity(77))));
            }
            _ => {}
        }
    }
}

#[test]
fn each_path_keeps_its_own_descriptor() {
    let Ok(Call::File(Rename { from, to, flags })) = decoded(renameat2, &[3, text(c"a"), 4, text(c"b"), 2]) else {
        panic!()
    };
    assert_eq!((from, to, flags), (at(3, "a"), at(4, "b"), RenameFlags::EXCHANGE));
    let Ok(Call::File(Create(name, new))) = decoded(symlinkat, &[text(c"target"), 5, text(c"name")]) else { panic!() };
    assert_eq!((name, new), (at(5, "name"), NewFile::Symlink { target: "target".into() }));
}

#[test]
fn flags_decide_which_file_is_meant() {
    let target = |path, flags: i32| match decoded(fchownat, &[3, text(path), 0, 0, flags as u64])? {
        Call::File(FileCall::Change(target, _)) => Ok(target),
        other => panic!("{other:?}"),
    };
    assert_eq!(target(c"a", 0), Ok(FileRef::Path { at: at(3, "a"), follow: true }));
    assert_eq!(target(c"a", libc::AT_SYMLINK_NOFOLLOW), Ok(FileRef::Path { at: at(3, "a"), follow: false }));
    assert_eq!(target(c"", AT_EMPTY_PATH), Ok(FileRef::Descriptor(3)));
    assert_eq!(target(c"", 0), Ok(FileRef::Path { at: at(3, ""), follow: true }));
    assert_eq!(target(c"a", AT_REMOVEDIR), Err(Errno::INVAL));
}

#[test]
fn open_how_is_checked_as_the_kernel_checks_it() {
    let how = |words: &[u64], size| match decoded(openat2, &[CWD, text(c"a"), words.as_ptr() as u64, size])? {
        Call::File(Open(_, how)) => Ok(how),
        other => panic!("{other:?}"),
    };
    let expected = OpenHow { flags: OFlags::WRONLY, mode: Mode::empty(), resolve: Some(ResolveFlags::BENEATH) };
    assert_eq!(how(&[1, 0, 8, 0], 32), Ok(expected));
    assert_eq!(how(&[1, 0, 8, 1], 32), Err(Errno::TOOBIG));
    assert_eq!(how(&[1, 0, 8], 16), Err(Errno::INVAL));
    assert_eq!(how(&[1, 0o644, 0], 24), Err(Errno::INVAL));
    assert_eq!(how(&[0; 513], 4096).map(|how| how.flags), Ok(OFlags::RDONLY));
    assert_eq!(how(&[0; 513], 4104), Err(Errno::TOOBIG));
    let create = libc::O_CREAT as u64;
    assert_eq!(how(&[create, 0o7777, 0], 24).map(|how| how.mode.bits()), Ok(0o7777));
    assert_eq!(how(&[create, 0o10_001, 0], 24), Err(Errno::INVAL));
    assert_eq!(how(&[1 << 40, 0, 0], 24), Err(Errno::INVAL));
}

#[test]
fn bad_pointers_and_lengths_fail() {
    let path_of = |length| CString::new("x".repeat(length)).unwrap();
    assert!(decoded(mkdirat, &[CWD, text(&path_of(4095))]).is_ok());
    assert_eq!(decoded(mkdirat, &[CWD, text(&path_of(4096))]).unwrap_err(), Errno::NAMETOOLONG);
    assert_eq!(decoded(mkdirat, &[CWD, 1]).unwrap_err(), Errno::FAULT);
    assert_eq!(decoded(connect, &[3, text(c"a"), 129]).unwrap_err(), Errno::INVAL);
    assert_eq!(decoded(setxattr, &[text(c"a"), text(c"b"), 1, 1 << 20]).unwrap_err(), Errno::TOOBIG);
}

fn change_of(call: Sysno, given: &[u64]) -> Result<(FileRef, Change)> {
    match decoded(call, given)? {
        Call::File(FileCall::Change(target, change)) => Ok((target, change)),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_call_on_a_descriptor_never_means_the_working_directory() {
    assert_eq!(change_of(fchmod, &[0]).unwrap().0, FileRef::Descriptor(0));
    assert_eq!(change_of(fchmod, &[CWD]).unwrap_err(), Errno::BADF);
}

#[test]
fn times_are_read_in_the_unit_of_each_call() {
    let times_of = |call, given: &[u64]| match change_of(call, given).unwrap().1 {
        Change::Times(both) => [both.last_access, both.last_modification].map(|it| (it.tv_sec, it.tv_nsec)),
        other => panic!("{other:?}"),
    };
    let words = [1_u64, 2, 3, 4];
    let (address, now) = (words.as_ptr() as u64, [(0, rustix::fs::UTIME_NOW); 2]);
    assert_eq!(times_of(utimensat, &[3, 0, address]), [(1, 2), (3, 4)]);
    assert_eq!(times_of(utimensat, &[3, 0, 0]), now);
    #[cfg(target_arch = "x86_64")]
    {
        assert_eq!(times_of(utimes, &[text(c"a"), address]), [(1, 2000), (3, 4000)]);
        assert_eq!(times_of(utime, &[text(c"a"), address]), [(1, 0), (2, 0)]);
        assert_eq!(times_of(utime, &[text(c"a"), 0]), now);
    }
}

#[test]
fn buffers_are_copied_up_to_the_kernels_limits() {
    let bytes = vec![7; 1 << 17];
    let address = bytes.as_ptr() as u64;
    let attribute = change_of(setxattr, &[text(c"a"), text(c"user.b"), address, 1 << 16]).unwrap().1;
    assert!(matches!(attribute, Change::SetAttribute { value, .. } if value == bytes[..1 << 16]));
    let Ok(Call::Socket(SocketCall::SendTo { address: to, payload, .. })) =
        decoded(sendto, &[3, address, 1 << 17, 0, address, 128])
    else {
        panic!()
    };
    assert_eq!((&to[..], &payload[..]), (&bytes[..128], &bytes[..1 << 16]));
}

#[test]
fn a_rulesets_fields_count_only_within_its_size() {
    let fields = [1_u64, 2, 3];
    for (size, [files, network, scopes]) in [(0, [0, 0, 0]), (8, [1, 0, 0]), (16, [1, 2, 0]), (24, fields)] {
        let found = decoded(landlock_create_ruleset, &[fields.as_ptr() as u64, size]);
        let expected = LandlockCall::CreateRuleset { files, network, scopes };
        assert!(matches!(found, Ok(Call::Landlock(call)) if call == expected), "{size}");
    }
}
