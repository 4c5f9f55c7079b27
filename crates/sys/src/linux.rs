//! Mount attributes, seccomp, interfaces and raw socket addresses.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::null_mut;

use rustix::io::Errno;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use rustix::mount::MountAttrFlags;
use rustix::process::Pid;

use crate::result::checked;

const SECCOMP_IOCTL_NOTIF_RECV: libc::Ioctl = 0xc050_2100_u32 as _;
const SECCOMP_IOCTL_NOTIF_SEND: libc::Ioctl = 0xc018_2101_u32 as _;
const SECCOMP_IOCTL_NOTIF_ID_VALID: libc::Ioctl = 0x4008_2102;
const SECCOMP_IOCTL_NOTIF_ADDFD: libc::Ioctl = 0x4018_2103;
const SECCOMP_IOCTL_NOTIF_SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP: u64 = 1;
const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;

/// Whether a new process has its own table of descriptors.
#[derive(Clone, Copy, PartialEq)]
pub enum Descriptors {
    Copied,
    /// What it opens stays open for its parent.
    Shared,
}

/// Runs `start` in a new process on this one's memory, as `posix_spawn` does, which spares copying it. Returns once
/// that process has run a program, or has exited with what `start` returned.
///
/// `arguments` is how many it may pass to a program: the C library copies their list to the stack for a script.
pub fn spawn_in_place(
    descriptors: Descriptors,
    arguments: usize,
    mut start: &mut dyn FnMut() -> u8,
) -> io::Result<Pid> {
    extern "C" fn enter(start: *mut libc::c_void) -> libc::c_int {
        // SAFETY: this is the pointer given below, whose owner sleeps until this process has left its memory.
        unsafe { (*start.cast::<&mut dyn FnMut() -> u8>())() }.into()
    }
    let files = if descriptors == Descriptors::Shared { libc::CLONE_FILES } else { 0 };
    let guard = rustix::param::page_size();
    let length = guard + ((128 << 10) + arguments * size_of::<usize>()).next_multiple_of(guard);
    // SAFETY: the mapping is new, and is the new process's stack alone until `clone` returns. It has room for all that
    // `start` does, and a guard below. This thread is suspended meanwhile, so the new process stands in for it,
    // thread-local values and all.
    let pid = unsafe {
        let stack = mmap_anonymous(null_mut(), length, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)?;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | files | libc::SIGCHLD;
        let guarded = mprotect(stack, guard, MprotectFlags::empty()).map_err(io::Error::from);
        let pid =
            guarded.and_then(|()| checked(libc::clone(enter, stack.byte_add(length), flags, (&raw mut start).cast())));
        let _ = munmap(stack, length);
        pid?
    };
    Pid::from_raw(pid).ok_or_else(|| Errno::SRCH.into())
}

/// Sets attributes on a mount and on all beneath it.
pub fn restrict_mounts(tree: BorrowedFd<'_>, attributes: MountAttrFlags) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the path is a C string, and the kernel only reads `change`, whose size it is told.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    checked(result).map(drop)
}

/// 0 when the kernel has no Landlock, or it is switched off.
pub fn landlock_version() -> u32 {
    // SAFETY: with this flag the kernel reads no memory and opens nothing.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, LANDLOCK_CREATE_RULESET_VERSION) };
    version.try_into().unwrap_or(0)
}

/// Applies to the calling thread and all that it starts.
pub fn install_filter(program: &[libc::sock_filter], with_listener: bool) -> io::Result<Option<OwnedFd>> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let header = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // Without WAIT_KILLABLE_RECV, a call that a signal restarts would be carried out twice.
    let listening = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let flags = if with_listener { listening } else { 0 };
    // SAFETY: the kernel only reads `header` and the `len` instructions that it points to.
    let result =
        checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const header) })?;
    // SAFETY: when asked for a listener, the call returns a new descriptor that nothing else owns.
    Ok(with_listener.then(|| unsafe { OwnedFd::from_raw_fd(result as RawFd) }))
}

/// From now on, this signal makes a blocking system call fail with `EINTR`, and does nothing else.
pub fn interrupt_calls_on(signal: i32) {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: an all-zero `sigaction` has no flags and an empty mask, and the handler runs no code.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore as extern "C" fn(libc::c_int) as usize;
        libc::sigaction(signal, &raw const action, null_mut());
    }
}

/// The receiving end of a seccomp filter's notifications.
#[derive(Debug)]
pub struct Notifier(OwnedFd);

impl Notifier {
    /// Takes a seccomp filter's listener.
    pub fn new(listener: OwnedFd) -> Self {
        Self(listener)
    }

    /// Says whether the kernel should wake each side on the other's processor. Before Linux 6.6 this does nothing.
    pub fn wake_synchronously(&self, is_wanted: bool) {
        let flags = if is_wanted { SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP } else { 0 };
        // SAFETY: this request takes its argument by value.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SET_FLAGS, flags) };
    }

    /// Waits for the next intercepted system call. Its caller stays blocked until it is answered or interrupted.
    pub fn receive(&self) -> Result<libc::seccomp_notif, Errno> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: this request fills one `seccomp_notif`.
        errno(unsafe { libc::ioctl(self.0.as_raw_fd(), SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) }).map(|_| call)
    }

    /// Whether the caller is still waiting, and so whether its process id still means it.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: this request reads one `u64`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0 }
    }

    /// Ends the call with this result.
    pub fn answer(&self, id: u64, result: Result<i32, Errno>) {
        let error = result.err().map_or(0, |error| -error.raw_os_error());
        self.send(libc::seccomp_notif_resp { id, val: result.unwrap_or(0).into(), error, flags: 0 });
    }

    /// Lets the kernel carry the call out, on arguments that the caller may have changed since they were read.
    pub fn pass(&self, id: u64) {
        self.send(libc::seccomp_notif_resp {
            id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        });
    }

    /// Gives the caller a copy of `descriptor`, and returns its number there. With `as_answer`, that ends the call.
    pub fn give(
        &self,
        id: u64,
        descriptor: BorrowedFd<'_>,
        close_on_exec: bool,
        as_answer: bool,
    ) -> Result<i32, Errno> {
        let request = libc::seccomp_notif_addfd {
            id,
            flags: if as_answer { libc::SECCOMP_ADDFD_FLAG_SEND as u32 } else { 0 },
            srcfd: descriptor.as_raw_fd().unsigned_abs(),
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC.unsigned_abs() } else { 0 },
        };
        self.add_descriptor(request)
    }

    /// Puts a copy of `descriptor` in the place of the caller's descriptor `number`. It is closed on `exec`.
    pub fn replace(&self, id: u64, descriptor: BorrowedFd<'_>, number: i32) -> Result<i32, Errno> {
        self.add_descriptor(libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
            srcfd: descriptor.as_raw_fd().unsigned_abs(),
            newfd: number.cast_unsigned(),
            newfd_flags: libc::O_CLOEXEC.unsigned_abs(),
        })
    }

    fn add_descriptor(&self, request: libc::seccomp_notif_addfd) -> Result<i32, Errno> {
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        errno(unsafe { libc::ioctl(self.0.as_raw_fd(), SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request) })
    }

    /// Fails only when the caller has died.
    fn send(&self, response: libc::seccomp_notif_resp) {
        // SAFETY: this request reads one `seccomp_notif_resp`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Binds to an address exactly as a command spelt it.
pub fn bind_raw(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel copies as many bytes as the slice has, and needs no alignment.
    errno(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as libc::socklen_t) })
        .map(drop)
}

/// Connects to an address exactly as a command spelt it.
pub fn connect_raw(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel copies as many bytes as the slice has, and needs no alignment.
    errno(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as libc::socklen_t) })
        .map(drop)
}

/// Brings loopback up, and makes a whole further network local to it.
pub fn configure_loopback(socket: BorrowedFd<'_>, address: Ipv4Addr, mask: Ipv4Addr) -> io::Result<()> {
    let as_sockaddr = |ip: Ipv4Addr| [&(libc::AF_INET as u16).to_ne_bytes()[..], &[0, 0], &ip.octets()].concat();
    let steps = [
        (libc::SIOCSIFFLAGS, &b"lo"[..], (libc::IFF_UP as u16).to_ne_bytes().to_vec()),
        (libc::SIOCSIFADDR, b"lo:gate", as_sockaddr(address)),
        (libc::SIOCSIFNETMASK, b"lo:gate", as_sockaddr(mask)),
    ];
    for (request, name, value) in steps {
        let mut ifreq = [0_u8; size_of::<libc::ifreq>()];
        ifreq[..name.len()].copy_from_slice(name);
        ifreq[libc::IFNAMSIZ..][..value.len()].copy_from_slice(&value);
        // SAFETY: each of these requests copies one `ifreq`, and follows no pointer in it.
        checked(unsafe { libc::ioctl(socket.as_raw_fd(), request as libc::Ioctl, ifreq.as_mut_ptr()) })?;
    }
    Ok(())
}

fn errno(result: libc::c_int) -> Result<libc::c_int, Errno> {
    checked(result).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
}
