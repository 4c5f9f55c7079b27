//! Runs the compiled filter, as the kernel would, for each kind of host.

use std::sync::Arc;

use cordon_host::plan::{Overrides, SandboxContext, Scanner};
use cordon_policy::{Defaults, Origin, Policy};
use cordon_protocol::features::Features;
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter,
};
use serde_json::{Value, json};

use super::*;
use crate::linux::bpf::{ARCHITECTURE, Action};

const CWD: i64 = libc::AT_FDCWD as i64;
const POINTER: i64 = 0x7f00_0000_1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Host {
    Namespaces,
    /// No namespaces, no `pidfd_getfd`, and Landlock version 4.
    Container,
    /// Namespaces, with Landlock version 4 and no seccomp listener.
    NoBroker,
}

struct Filter(Vec<sock_filter>);

impl Filter {
    fn new(host: Host, document: Value) -> Self {
        Self::with(host, document, Options { shares_group: true, landlock_holds_reads: false })
    }

    fn with(host: Host, document: Value, options: Options) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let origin = Origin { cwd: root.clone(), home: root.join("home"), env: [].into() };
        let policy = Policy::new(document, Arc::new(origin), Defaults::Cordon).unwrap();
        let (scratch_root, temp) = (root.join("scratch"), root.join("scratch/1/tmp"));
        let context = SandboxContext { scratch_root, temp, ..SandboxContext::default() };
        let plan = cordon_host::plan::build(&policy, &context, &Overrides::default(), &Scanner::default()).unwrap();
        let withheld_on = |other| if host == other { Err(cordon_protocol::Error::Closed) } else { Ok(()) };
        let features = Features {
            namespaces: withheld_on(Host::Container),
            fresh_proc: withheld_on(Host::Container),
            seccomp: Ok(()),
            listener: withheld_on(Host::NoBroker),
            landlock: if host == Host::Namespaces { 9 } else { 4 },
            takes_descriptors: host != Host::Container,
            sets_affinity: true,
            is_root: false,
        };
        let mut strategy = Strategy::outline(&plan.outline(), &features).unwrap();
        strategy.fit(&plan, &features).unwrap();
        strategy.fit_streams(&plan, &[]);
        Self(program(&plan, &strategy, options))
    }

    fn decide(&self, call: Sysno, arguments: &[i64]) -> Action {
        self.run(ARCHITECTURE, call.id() as u32, arguments)
    }

    fn run(&self, architecture: u32, number: u32, arguments: &[i64]) -> Action {
        // This is `struct seccomp_data`, in 32-bit words.
        let mut data = vec![number, architecture, 0, 0];
        data.extend(arguments.iter().flat_map(|argument| [*argument as u32, (argument >> 32) as u32]));
        data.resize(16, 0);
        let (mut next, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = self.0[next];
            let skip = |holds| usize::from(if holds { jt } else { jf });
            next += 1;
            match u32::from(code) {
                code if code == BPF_LD | BPF_W | BPF_ABS => value = data[k as usize / 4],
                code if code == BPF_ALU | BPF_AND => value &= k,
                code if code == BPF_JMP | BPF_JA => next += k as usize,
                code if code == BPF_JMP | BPF_JEQ => next += skip(value == k),
                code if code == BPF_JMP | BPF_JGE => next += skip(value >= k),
                code if code == BPF_JMP | BPF_JGT => next += skip(value > k),
                BPF_RET if k == libc::SECCOMP_RET_ALLOW => return Allow,
                BPF_RET if k == libc::SECCOMP_RET_USER_NOTIF => return Notify,
                BPF_RET if k & !0xffff == libc::SECCOMP_RET_ERRNO => return Fail(k as i32 & 0xffff),
                code => panic!("unknown instruction {code:#x}"),
            }
        }
    }

    #[track_caller]
    fn expect(&self, cases: &[(Sysno, &[i64], Action)]) {
        for (call, arguments, action) in cases {
            assert_eq!(self.decide(*call, arguments), *action, "{call} {arguments:x?}");
        }
    }
}

fn on_each_host(check: impl Fn(Host, Filter)) {
    for host in [Host::Namespaces, Host::Container, Host::NoBroker] {
        check(host, Filter::new(host, json!({})));
    }
}

#[test]
fn other_call_tables_and_unreviewed_calls_do_not_exist() {
    const I386: u32 = 0x4000_0003;
    const X32: u32 = 0x4000_0000;
    on_each_host(|_, filter| {
        let number = getpid.id() as u32;
        assert_eq!(filter.run(ARCHITECTURE, number, &[]), Allow);
        for (architecture, number) in [(I386, number), (ARCHITECTURE, X32 | number), (ARCHITECTURE, 470)] {
            assert_eq!(filter.run(architecture, number, &[]), Fail(ENOSYS));
        }
    });
}

#[test]
fn escapes_are_refused_whatever_the_upper_half_of_a_register_holds() {
    let (new_user, type_in) = (i64::from(libc::CLONE_NEWUSER), libc::TIOCSTI as i64);
    on_each_host(|_, filter| {
        filter.expect(&[
            (io_uring_setup, &[], Fail(ENOSYS)),
            (clone3, &[], Fail(ENOSYS)),
            (clone, &[new_user | 17], Fail(EPERM)),
            (clone, &[17], Allow),
            (unshare, &[new_user], Fail(EPERM)),
            (keyctl, &[], Fail(EPERM)),
            (ioctl, &[0, type_in], Fail(EPERM)),
            (ioctl, &[0, 1 << 32 | type_in], Fail(EPERM)),
            (ioctl, &[0, libc::TCGETS as i64], Allow),
            (socket, &[libc::AF_VSOCK.into(), SOCK_STREAM.into()], Fail(EAFNOSUPPORT)),
            (socket, &[AF_NETLINK.into(), 3, libc::NETLINK_AUDIT.into()], Fail(EAFNOSUPPORT)),
        ]);
    });
}

#[test]
fn only_calls_of_the_table_reach_the_broker_and_none_where_there_is_no_broker() {
    on_each_host(|host, filter| {
        for number in 0..470 {
            let is_listed = host != Host::NoBroker && table::rows().any(|row| row.0.id() == number);
            for filler in [0, 1, 2, -1] {
                assert!(is_listed || filter.run(ARCHITECTURE, number as u32, &[filler; 6]) != Notify, "{number}");
            }
        }
    });
}

#[test]
fn every_change_to_a_path_reaches_the_broker() {
    for host in [Host::Namespaces, Host::Container] {
        let filter = Filter::new(host, json!({}));
        for call in [mkdirat, mknodat, symlinkat, linkat, renameat2, unlinkat, truncate, fchmodat2, setxattr, openat2] {
            assert_eq!(filter.decide(call, &[]), Notify, "{call}");
        }
        for flags in [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC] {
            assert_eq!(filter.decide(openat, &[3, POINTER, flags.into()]), Notify);
            assert_eq!(filter.decide(openat, &[3, POINTER, (flags | libc::O_PATH).into()]), Allow);
        }
        filter.expect(&[(utimensat, &[3, 1 << 32], Notify), (setxattrat, &[], Fail(ENOSYS))]);
    }
}

#[test]
fn reads_and_descriptor_changes_reach_the_broker_only_where_no_mount_decides() {
    let expect = |host, document, read_action, change_action| {
        Filter::new(host, document).expect(&[
            (openat, &[CWD, POINTER, 0], read_action),
            (fchmod, &[3], change_action),
            (utimensat, &[3, 0], change_action),
        ]);
    };
    expect(Host::Namespaces, json!({}), Allow, Allow);
    expect(Host::Namespaces, json!({ "filesystem": { "reportReads": true } }), Notify, Allow);
    expect(Host::Namespaces, json!({ "filesystem": { "allowWrite": ["."], "denyWrite": ["*.pem"] } }), Allow, Notify);
    expect(Host::Container, json!({}), Notify, Notify);
}

#[test]
fn where_landlock_holds_reads_only_a_file_relative_to_a_descriptor_is_left_to_it() {
    Filter::with(Host::Container, json!({}), Options { shares_group: false, landlock_holds_reads: true }).expect(&[
        (openat, &[3, POINTER, 0], Allow),
        (openat, &[CWD, POINTER, 0], Notify),
        (openat, &[3, POINTER, libc::O_DIRECTORY.into()], Notify),
        (openat, &[3, POINTER, libc::O_TRUNC.into()], Notify),
        (openat, &[3, POINTER, libc::O_RDWR.into()], Notify),
    ]);
}

#[test]
fn no_socket_can_send_without_the_broker_seeing_where() {
    let (unix, inet, stream, datagram) = (AF_UNIX.into(), AF_INET.into(), SOCK_STREAM.into(), SOCK_DGRAM.into());
    Filter::new(Host::Container, json!({})).expect(&[
        (socket, &[inet, stream | i64::from(libc::SOCK_CLOEXEC)], Notify),
        (socket, &[inet, stream, libc::IPPROTO_MPTCP.into()], Fail(libc::EPROTONOSUPPORT)),
        (socket, &[inet, datagram], Notify),
        (socket, &[inet, datagram, libc::IPPROTO_ICMP.into()], Fail(libc::EPROTONOSUPPORT)),
        (socket, &[inet, libc::SOCK_RAW.into()], Fail(EPERM)),
        (sendto, &[3, POINTER, 1, 0, POINTER], Notify),
        (sendto, &[3, POINTER, 1, 0, 0], Allow),
        (setsockopt, &[3, libc::IPPROTO_IP.into(), libc::IP_ADD_MEMBERSHIP.into()], Fail(libc::ENODEV)),
        (socket, &[unix, datagram], Fail(EPERM)),
        (socketpair, &[unix, datagram], Notify),
        (socketpair, &[unix, libc::SOCK_RAW.into()], Fail(EPERM)),
        (socketpair, &[unix, stream], Allow),
        (sendto, &[3, POINTER, 1, libc::MSG_FASTOPEN.into()], Fail(EOPNOTSUPP)),
        (connect, &[], Notify),
        (listen, &[], Notify),
    ]);
    Filter::new(Host::NoBroker, json!({})).expect(&[
        (socket, &[unix, stream], Fail(EPERM)),
        (socketpair, &[unix, datagram], Fail(EPERM)),
        (socketpair, &[unix, stream], Allow),
    ]);
}

#[test]
fn calls_that_could_reach_a_host_process_are_checked() {
    Filter::new(Host::Container, json!({})).expect(&[
        (kill, &[77, 9], Notify),
        (tgkill, &[77, 77, 9], Notify),
        (pidfd_send_signal, &[], Notify),
        (fcntl, &[3, 10, libc::SIGSTOP.into()], Fail(EPERM)),
        (fcntl, &[3, libc::F_SETOWN.into(), 77], Notify),
        (fcntl, &[3, libc::F_GETFL.into(), 77], Allow),
        (prlimit64, &[77, 0, 1 << 32], Notify),
        (prlimit64, &[77, 0, 0], Allow),
        (prlimit64, &[0, 0, POINTER], Allow),
        (setpriority, &[0, 77], Notify),
        (setpriority, &[libc::PRIO_USER.into(), 0], Fail(EPERM)),
    ]);
    Filter::new(Host::NoBroker, json!({})).expect(&[
        (kill, &[0, 9], Fail(EPERM)),
        (kill, &[77, 9], Allow),
        (prlimit64, &[1, 0, POINTER], Fail(EPERM)),
    ]);
}

#[test]
fn with_namespaces_the_kernel_decides_about_sockets_and_signals() {
    let inet = AF_INET.into();
    Filter::new(Host::Namespaces, json!({})).expect(&[
        (socket, &[inet, SOCK_DGRAM.into()], Allow),
        (sendto, &[3, POINTER, 1, 0, POINTER], Allow),
        (listen, &[], Allow),
        (kill, &[77, 9], Allow),
        (kill, &[0, 9], Allow),
        (pidfd_send_signal, &[3, 9, 0, 1], Allow),
        (connect, &[], Notify),
    ]);
}

#[test]
fn a_program_starts_only_after_the_broker_has_seen_it_if_files_or_programs_have_rules_there() {
    let with_placeholders = |programs| {
        let document = json!({ "filesystem": { "absentNames": "placeholders" }, "programs": { "deny": programs } });
        Filter::new(Host::Namespaces, document).decide(execve, &[])
    };
    assert_eq!([with_placeholders(json!([])), with_placeholders(json!(["sudo"]))], [Allow, Notify]);
    assert_eq!(Filter::new(Host::Namespaces, json!({})).decide(execveat, &[]), Notify);
}

#[test]
fn under_a_disk_limit_fallocate_can_only_free_space() {
    let punch_hole = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE).into();
    on_each_host(|host, unlimited| {
        assert_eq!(unlimited.decide(fallocate, &[3, 0]), Allow);
        Filter::new(host, json!({ "limits": { "maxDiskMB": 1 } }))
            .expect(&[(fallocate, &[3, 0], Fail(EOPNOTSUPP)), (fallocate, &[3, punch_hole], Allow)]);
    });
}

#[test]
fn in_a_container_a_command_can_neither_reach_init_nor_lose_its_mark() {
    let (resident, files, set_signal) = (libc::RLIMIT_RSS.into(), libc::RLIMIT_NOFILE.into(), F_SETSIG.into());
    Filter(in_container(&Limits::default())).expect(&[
        (kill, &[1, 9], Fail(EPERM)),
        (kill, &[77, 9], Allow),
        (fcntl, &[3, set_signal, libc::SIGKILL.into()], Fail(EPERM)),
        (fcntl, &[3, set_signal, libc::SIGIO.into()], Allow),
        (setrlimit, &[resident], Fail(EPERM)),
        (prlimit64, &[0, resident, POINTER], Fail(EPERM)),
        (prlimit64, &[0, resident, 0], Allow),
        (prlimit64, &[0, files, POINTER], Allow),
        (prlimit64, &[1, files, POINTER], Fail(EPERM)),
        (unshare, &[libc::CLONE_NEWUSER.into()], Fail(EPERM)),
    ]);
}

#[test]
fn only_the_named_calls_are_denied() {
    assert!(denied_calls(&[]).is_none());
    Filter(denied_calls(&["mkdirat".into()]).unwrap()).expect(&[(mkdirat, &[], Fail(EPERM)), (unlinkat, &[], Allow)]);
}
