//! The command's seccomp filter: what is refused outright, and what goes to the broker.

use cordon_platform::linux::strategy::{BrokeredCalls, Strategy, UnixGuard};
use cordon_protocol::plan::{Network, Plan};
use cordon_rules::values::Limits;
use libc::{
    AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, EAFNOSUPPORT, ENOSYS, EOPNOTSUPP, EPERM, SOCK_DGRAM, SOCK_SEQPACKET,
    SOCK_STREAM,
};
use syscalls::Sysno::{self, *};

use super::bpf::Action::{Allow, Fail, Notify};
use super::bpf::{Argument, Rules, Test};
use super::broker::table::{self, Class, Row};

const FIRST: Argument = Argument(0);
const SECOND: Argument = Argument(1);
const THIRD: Argument = Argument(2);
const FOURTH: Argument = Argument(3);
const FIFTH: Argument = Argument(4);

/// The rest of a socket's type is flags.
const SOCKET_TYPE: i32 = 0xf;
const TIOCLINUX: i32 = 0x541c;
const FIOSETOWN: i32 = 0x8901;
const SIOCSPGRP: i32 = 0x8902;
const IOPRIO_WHO_PROCESS: i32 = 1;
/// With these, btrfs makes, copies and removes whole folders, and no rule sees a path. Only the type and number of each
/// request are compared.
const SUBVOLUME_IOCTLS: [i32; 7] = [0x9401, 0x940e, 0x940f, 0x9417, 0x9418, 0x941a, 0x943f];
/// The socket options that join a multicast or anycast group, each with its level.
const GROUP_OPTIONS: [(i32, i32); 8] = [
    (libc::IPPROTO_IP, libc::IP_ADD_MEMBERSHIP),
    (libc::IPPROTO_IP, libc::IP_ADD_SOURCE_MEMBERSHIP),
    (libc::IPPROTO_IP, libc::MCAST_JOIN_GROUP),
    (libc::IPPROTO_IP, libc::MCAST_JOIN_SOURCE_GROUP),
    (libc::IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP),
    (libc::IPPROTO_IPV6, libc::IPV6_JOIN_ANYCAST),
    (libc::IPPROTO_IPV6, libc::MCAST_JOIN_GROUP),
    (libc::IPPROTO_IPV6, libc::MCAST_JOIN_SOURCE_GROUP),
];
const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
/// What changes a file's attributes through a descriptor that is only open for reading: flags, version, project,
/// verity and encryption.
const ATTRIBUTE_IOCTLS: [u32; 6] = [0x4008_6602, 0x4008_7602, 0x4008_6604, 0x401c_5820, 0x4080_6685, 0x800c_6613];

/// What the filter depends on that is only known at launch.
#[derive(Clone, Copy)]
pub struct Options {
    /// Whether the command stays in the launcher's process group, for the sake of its terminal.
    pub shares_group: bool,
    /// Whether Landlock keeps the command from reading hidden paths, where there are no mounts.
    pub landlock_holds_reads: bool,
}

/// The filter for one command.
pub fn program(plan: &Plan, strategy: &Strategy, options: Options) -> Vec<libc::sock_filter> {
    let mut rules = Rules::default();
    refuse_escapes(&mut rules, plan.linux.allow_user_namespaces && strategy.has_namespaces);
    refuse_rare_sockets(&mut rules);
    refuse_sockets(&mut rules, plan, strategy);
    guard_processes(&mut rules, strategy, options.shares_group);
    if options.landlock_holds_reads {
        // Landlock would refuse the terminal that this opens. Programs then open it by name, which the broker judges.
        rules.add(ioctl, &[SECOND.is(libc::TIOCGPTPEER as i32)], Fail(ENOSYS));
    }
    refuse_uncounted_writes(&mut rules, &plan.limits);
    if strategy.has_broker {
        refuse_what_broker_cannot_see(&mut rules, strategy);
        // Last, since the first rule that matches decides.
        for Row(call, class, ..) in table::rows() {
            route(&mut rules, *call, *class, plan, strategy, options);
        }
    }
    rules.assemble()
}

/// The filter for `denySyscalls`. It is installed last, so that it may name calls that the set-up needs. Where the two
/// filters disagree, the kernel prefers a refusal to the broker.
pub fn denied_calls(names: &[String]) -> Option<Vec<libc::sock_filter>> {
    let mut rules = Rules::default();
    names.iter().filter_map(|name| name.parse().ok()).for_each(|call| rules.add(call, &[], Fail(EPERM)));
    (!names.is_empty()).then(|| rules.assemble())
}

/// The filter for a command in a container, on top of the engine's own.
pub fn in_container(limits: &Limits) -> Vec<libc::sock_filter> {
    let mut rules = Rules::default();
    refuse_escapes(&mut rules, false);
    refuse_rare_sockets(&mut rules);
    refuse_uncounted_writes(&mut rules, limits);
    refuse_starving_init(&mut rules, false);
    refuse_unblockable_io_signals(&mut rules);
    // This limit marks the command's processes.
    rules.add(setrlimit, &[FIRST.is(libc::RLIMIT_RSS as i32)], Fail(EPERM));
    rules.add(prlimit64, &[SECOND.is(libc::RLIMIT_RSS as i32)], Fail(EPERM));
    // Linux itself keeps signals from process 1, and gVisor does not.
    for call in [kill, tkill, tgkill, rt_sigqueueinfo, rt_tgsigqueueinfo, pidfd_open] {
        rules.add(call, &[FIRST.is(1)], Fail(EPERM));
    }
    rules.assemble()
}

fn refuse_uncounted_writes(rules: &mut Rules, limits: &Limits) {
    if limits.max_disk_mb.is_some() {
        // `fallocate` takes space without writing, so it would not be counted. The C library falls back to writing.
        rules.add(fallocate, &[SECOND.masked_is(libc::FALLOC_FL_PUNCH_HOLE, 0)], Fail(EOPNOTSUPP));
    }
}

fn refuse_escapes(rules: &mut Rules, allows_nesting: bool) {
    // io_uring does its work unseen by seccomp, and `clone3` hides its flags. Programs fall back when they are missing.
    rules.add_all(&[io_uring_setup, io_uring_enter, io_uring_register], Fail(ENOSYS));
    rules.add_all(&[add_key, request_key, keyctl, bpf, open_by_handle_at, syslog], Fail(EPERM));
    rules.add(ioctl, &[SECOND.is(libc::TIOCSTI as i32)], Fail(EPERM));
    rules.add(ioctl, &[SECOND.is(TIOCLINUX)], Fail(EPERM));
    SUBVOLUME_IOCTLS.iter().for_each(|request| rules.add(ioctl, &[SECOND.masked_is(0xffff, *request)], Fail(EPERM)));
    if !allows_nesting {
        rules.add(clone3, &[], Fail(ENOSYS));
        rules.add(clone, &[FIRST.has_any(libc::CLONE_NEWUSER)], Fail(EPERM));
        rules.add(unshare, &[FIRST.has_any(libc::CLONE_NEWUSER)], Fail(EPERM));
        rules.add(setns, &[], Fail(EPERM));
    }
}

fn refuse_rare_sockets(rules: &mut Rules) {
    for call in [socket, socketpair] {
        rules.add(
            call,
            &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|family| FIRST.is_not(family)),
            Fail(EAFNOSUPPORT),
        );
    }
    rules.add(socket, &[FIRST.is(AF_NETLINK), THIRD.is_not(libc::NETLINK_ROUTE)], Fail(EAFNOSUPPORT));
}

fn refuse_sockets(rules: &mut Rules, plan: &Plan, strategy: &Strategy) {
    let is_not = |kind| SECOND.masked_is(SOCKET_TYPE, kind).negated();
    for call in [socket, socketpair] {
        if matches!(strategy.unix_sockets, UnixGuard::Broker | UnixGuard::RefuseAll) {
            // A datagram socket can send to any path without connecting. For a pair, the broker makes a substitute.
            let mut tests = vec![FIRST.is(AF_UNIX), is_not(SOCK_STREAM), is_not(SOCK_SEQPACKET)];
            tests
                .extend((call == socketpair && strategy.unix_sockets == UnixGuard::Broker).then(|| is_not(SOCK_DGRAM)));
            rules.add(call, &tests, Fail(EPERM));
        }
    }
    if strategy.unix_sockets == UnixGuard::RefuseAll {
        rules.add(socket, &[FIRST.is(AF_UNIX)], Fail(EPERM));
    }
    if is_on_host_network(plan, strategy) || strategy.redirects_proxy_ports {
        // With Fast Open, a write makes a connection that the broker has not seen.
        for (call, flags) in [(sendto, FOURTH), (sendmsg, THIRD), (sendmmsg, FOURTH)] {
            rules.add(call, &[flags.has_any(libc::MSG_FASTOPEN)], Fail(EOPNOTSUPP));
        }
    }
    if is_on_host_network(plan, strategy) {
        // That leaves plain TCP, whose every packet follows a `connect` or a `listen`, and UDP sockets that the broker
        // has made unable to send.
        for family in [AF_INET, AF_INET6] {
            rules.add(socket, &[FIRST.is(family), is_not(SOCK_STREAM), is_not(SOCK_DGRAM)], Fail(EPERM));
            for (kind, protocol) in [(SOCK_STREAM, libc::IPPROTO_TCP), (SOCK_DGRAM, libc::IPPROTO_UDP)] {
                let tests = [FIRST.is(family), is_not(kind).negated(), THIRD.is_not(0), THIRD.is_not(protocol)];
                rules.add(socket, &tests, Fail(libc::EPROTONOSUPPORT));
            }
        }
        // The kernel would announce the group on the local network.
        for (level, option) in GROUP_OPTIONS {
            rules.add(setsockopt, &[SECOND.is(level), THIRD.is(option)], Fail(libc::ENODEV));
        }
        // A source route would send a loopback connection's packets elsewhere.
        rules.add(setsockopt, &[SECOND.is(libc::IPPROTO_IP), THIRD.is(libc::IP_OPTIONS)], Fail(EPERM));
        for option in [libc::IPV6_RTHDR, libc::IPV6_2292RTHDR, libc::IPV6_2292PKTOPTIONS] {
            rules.add(setsockopt, &[SECOND.is(libc::IPPROTO_IPV6), THIRD.is(option)], Fail(EPERM));
        }
    }
}

/// Whether only the broker stands between the command and the host's network.
fn is_on_host_network(plan: &Plan, strategy: &Strategy) -> bool {
    !strategy.has_namespaces && plan.network != Network::Host
}

fn guard_processes(rules: &mut Rules, strategy: &Strategy, shares_group: bool) {
    refuse_starving_init(rules, strategy.has_broker);
    if can_signal_host_group(strategy, shares_group) {
        if !strategy.has_broker {
            rules.add(kill, &[FIRST.is(0)], Fail(EPERM));
        }
        rules.add(pidfd_send_signal, &[FOURTH.is_not(0)], Fail(libc::EINVAL));
        rules.add(fcntl, &[SECOND.is(F_SETSIG)], Fail(EPERM));
    }
    if can_signal_host(strategy) {
        refuse_unblockable_io_signals(rules);
        // These name their target in ways that the broker cannot check.
        rules.add(fcntl, &[SECOND.is(F_SETOWN_EX)], Fail(EPERM));
        rules.add(ioctl, &[SECOND.is(FIOSETOWN)], Fail(EPERM));
        rules.add(ioctl, &[SECOND.is(SIOCSPGRP)], Fail(EPERM));
    }
}

fn refuse_starving_init(rules: &mut Rules, has_broker: bool) {
    // These calls can also name a process group or a user, which would include init and perhaps the host.
    rules.add(setpriority, &[FIRST.is_not(libc::PRIO_PROCESS as i32)], Fail(EPERM));
    rules.add(ioprio_set, &[FIRST.is_not(IOPRIO_WHO_PROCESS)], Fail(EPERM));
    // Setting another process's limits needs only the same user, and would let a command starve init.
    rules.add(prlimit64, &THIRD.is_null(), Allow);
    if !has_broker {
        rules.add(prlimit64, &[FIRST.is_not(0)], Fail(EPERM));
    }
}

fn refuse_unblockable_io_signals(rules: &mut Rules) {
    // A terminal sends this signal to its foreground group, which could be init's. Init blocks all but these, of
    // which the C library keeps the last two for itself.
    for signal in [libc::SIGKILL, libc::SIGSTOP, 32, 33] {
        rules.add(fcntl, &[SECOND.is(F_SETSIG), THIRD.is(signal)], Fail(EPERM));
    }
}

/// Whether the kernel would let the command signal a process of the host's, or an init, by its id.
fn can_signal_host(strategy: &Strategy) -> bool {
    !strategy.has_own_pids && !strategy.has_landlock_signals()
}

/// Whether a signal to the command's process group could reach the host. A group can span process namespaces.
fn can_signal_host_group(strategy: &Strategy, shares_group: bool) -> bool {
    shares_group && !strategy.has_landlock_signals()
}

fn refuse_what_broker_cannot_see(rules: &mut Rules, strategy: &Strategy) {
    // The broker could not read the arguments of a process that made itself undumpable.
    rules.add(prctl, &[FIRST.is(libc::PR_SET_DUMPABLE), SECOND.is(0)], Fail(0));
    if strategy.files == BrokeredCalls::None {
        return;
    }
    rules.add_all(&[setxattrat, removexattrat, file_setattr], Fail(ENOSYS));
    if strategy.guards_descriptors {
        ATTRIBUTE_IOCTLS.iter().for_each(|request| rules.add(ioctl, &[SECOND.is(*request as i32)], Fail(EOPNOTSUPP)));
    }
}

/// Sends one of the broker's calls to it, in the cases that the kernel cannot decide by itself.
fn route(rules: &mut Rules, call: Sysno, class: Class, plan: &Plan, strategy: &Strategy, options: Options) {
    let brokers_files = strategy.files != BrokeredCalls::None;
    let mut notify_if = |applies: bool, tests: &[Test]| {
        if applies {
            rules.add(call, tests, Notify);
        }
    };
    match class {
        Class::Open { flags } => {
            // An `O_PATH` descriptor can neither read nor write.
            let is_real = Argument(flags).masked_is(libc::O_PATH, 0);
            let changes = Argument(flags).has_any(libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC);
            notify_if(brokers_files, &[is_real, changes]);
            if options.landlock_holds_reads && call == openat {
                // Landlock's rules leave out the folders above a hidden path, and what the host has put there since the
                // launch. The broker opens those. A file that is opened in a walk of a tree does not need to ask.
                notify_if(true, &[is_real, FIRST.is(libc::AT_FDCWD)]);
                notify_if(true, &[is_real, Argument(flags).has_any(libc::O_DIRECTORY)]);
            } else {
                let opens = strategy.files == BrokeredCalls::Everything || strategy.opens_despite_mounts;
                notify_if(opens || plan.linux.report_reads, &[is_real]);
            }
        }
        Class::PathChange | Class::SetUmask => notify_if(brokers_files, &[]),
        // Even with mounts, `execve` must wait for the broker to close a program that has just been written.
        Class::Execute => notify_if(brokers_files || !plan.programs.is_empty(), &[]),
        Class::DescriptorChange => notify_if(brokers_files && strategy.guards_descriptors, &[]),
        Class::SetTimes => {
            notify_if(brokers_files && strategy.guards_times, &[]);
            // With a null path this is `futimens`, which the descriptor's mount decides.
            SECOND.is_null().into_iter().for_each(|half| notify_if(brokers_files, &[half.negated()]));
        }
        Class::MakeSocket => {
            notify_if(!strategy.takes_descriptors, &[]);
            for family in [AF_INET, AF_INET6] {
                notify_if(
                    is_on_host_network(plan, strategy),
                    &[FIRST.is(family), SECOND.masked_is(SOCKET_TYPE, SOCK_DGRAM)],
                );
            }
        }
        Class::SendTo => FIFTH
            .is_null()
            .into_iter()
            .for_each(|half| notify_if(is_on_host_network(plan, strategy), &[half.negated()])),
        Class::MakeSocketPair => notify_if(
            strategy.unix_sockets == UnixGuard::Broker,
            &[FIRST.is(AF_UNIX), SECOND.masked_is(SOCKET_TYPE, SOCK_DGRAM)],
        ),
        Class::Address | Class::Landlock => notify_if(true, &[]),
        Class::Listen => notify_if(!strategy.takes_descriptors || !strategy.has_namespaces, &[]),
        Class::Fork => notify_if(strategy.counts_forks, &[]),
        Class::Kill => {
            notify_if(can_signal_host(strategy), &[]);
            notify_if(can_signal_host_group(strategy, options.shares_group), &[FIRST.is(0)]);
        }
        Class::Signal => notify_if(can_signal_host(strategy), &[]),
        Class::SetOwner => notify_if(can_signal_host(strategy), &[SECOND.is(libc::F_SETOWN), THIRD.is_not(0)]),
        // An id of zero is the caller itself.
        Class::SetLimit => notify_if(true, &[FIRST.is_not(0)]),
        Class::Schedule { id } => notify_if(true, &[Argument(id).is_not(0)]),
    }
}

#[cfg(test)]
mod tests;
