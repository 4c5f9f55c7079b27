//! A command's init inside a container. The engine has confined it already, so it only starts the command and runs the
//! reaper's loop, with threads that carry its streams and orders to and from the client.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use cordon_platform::linux::processes::Tree;
use cordon_protocol::Result;
use cordon_protocol::container::DEFAULT_SHELL;
use cordon_protocol::environment::{Environment, ProxyAddress, Variables};
use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use cordon_protocol::outcome::NOT_STARTED;
use cordon_sys as sys;
use nix::sys::signal::SigSet;
use rustix::fs::Mode;
use rustix::process::{self, Resource, Rlimit};
use rustix::stdio::stdin;

use super::guest_streams::GuestStreams;
use super::kernel::is_real_linux;
use super::messages::{SharedLink, Start, ToClient};
use crate::init_messages::FromInit;
use crate::limits::Schedule;
use crate::linux::command::set_limit;
use crate::linux::disk_growth::DiskGrowth;
use crate::linux::filter;
use crate::linux::memory::OwnFolders;
use crate::linux::meter::{Meter, or_end_init};
use crate::output::Output;
use crate::process::exec;
use crate::reaper::Running;
use crate::streams::Streams;

/// For an image that sets none.
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Init's main function. `socket` must be its only descriptor beyond the standard three. `mark` is for
/// [`Tree::marked`].
pub fn run(socket: UnixStream, proxy: &ProxyAddress, mark: u64) -> ! {
    let link = Link::new(socket);
    let Ok((start, _)) = link.receive::<Start>() else { sys::exit_now(0) };
    let first_free = start.streams.iter().flat_map(|stream| &stream.numbers).fold(2, |most, it| most.max(*it)) + 1;
    let Ok(moved) = rustix::io::fcntl_dupfd_cloexec(link.as_fd(), first_free) else { sys::exit_now(0) };
    drop(link);
    let client = Arc::new(SharedLink::new(Link::new(moved.into())));

    let streams = GuestStreams::open(&start.streams, first_free);
    match streams.and_then(|(streams, given)| Ok((streams.carry(client.clone())?, given))).step("make the streams") {
        Ok(((link, carrying), given)) => {
            let is_subreaper = process::set_child_subreaper(Some(process::getpid())).is_ok();
            let tree = || if is_subreaper { Tree::beneath_self() } else { Tree::marked(mark) };
            let outcome = start_command(start, proxy, given, tree(), mark).and_then(|running| running.follow(&link));
            or_end_init(tree().end());
            let _ = link.send(&FromInit::Ended(outcome), &[]);
            let _ = carrying.join();
        }
        Err(error) => client.send(&ToClient::Init(FromInit::Ended(Err(error)))),
    }
    sys::exit_now(0)
}

/// The first bash on a search path.
pub fn find_bash(search_path: &OsStr) -> Option<PathBuf> {
    let folders = std::env::split_paths(search_path).chain(std::env::split_paths(USUAL_PATH));
    folders.map(|folder| folder.join("bash")).find(|path| path.is_absolute() && path.is_file())
}

fn start_command(
    start: Start,
    proxy: &ProxyAddress,
    streams: Streams,
    tree: Tree,
    mark: u64,
) -> Result<Running<Meter>> {
    // gVisor returns 0 from this call, which rustix's wrapper rules out.
    nix::unistd::setsid().step("start a session")?;
    let terminal = process::ioctl_tiocsctty(stdin()).ok().and_then(|()| stdin().try_clone_to_owned().ok());
    process::chdir(&start.cwd).step(format_args!("enter the working directory {:?}", start.cwd))?;
    process::umask(Mode::from_raw_mode(start.umask));
    let limits = start.limits;
    let mut output =
        limits.max_output_bytes.map(|limit| Output::interpose(limit.get())).transpose().step("make pipes")?;

    let is_uncounted = limits.max_disk_mb.is_some() && !is_real_linux();
    let disk_growth = is_uncounted.then(|| DiskGrowth::start(&start.writable));
    let own_folders = OwnFolders::of_container();
    let mut program = Command::new(program_of(&start.argv));
    program.args(start.argv.iter().skip(1)).env_clear().envs(variables(&start, proxy));
    let filters = [Some(filter::in_container(&limits)), filter::denied_calls(&start.denied_calls)];
    let confine = || {
        process::setrlimit(Resource::Rss, Rlimit { current: Some(mark), maximum: Some(mark) })
            .step("mark the command")?;
        process::setpgid(None, None).step("start a process group")?;
        terminal.as_ref().map(|terminal| rustix::termios::tcsetpgrp(terminal, process::getpid()));
        let descriptors = limits.max_file_descriptors.map(|limit| set_limit(Resource::Nofile, limit.get()));
        descriptors.transpose().step("apply limits.maxFileDescriptors")?;
        SigSet::empty().thread_set_mask().step("unblock signals")?;
        filters.iter().flatten().try_for_each(|it| sys::install_filter(it, false).map(drop)).step("install the filter")
    };
    let (mut confined, mut failure) = (Ok(()), None);
    let started = sys::spawn_in_place(sys::Descriptors::Copied, start.argv.len(), &mut || {
        confined = confine();
        if confined.is_ok() { failure.insert(exec(&mut program)).exit_status() } else { NOT_STARTED }
    });
    let command = started.step("start the command")?;
    confined?;
    streams.release(true);
    output.as_mut().map(Output::start).transpose().step("start counting output")?;

    let mut tree = Meter::new(tree, limits, &start.writable, own_folders);
    tree.terminal = terminal;
    tree.disk_growth = disk_growth;
    // Nothing here can make one command's `fork` fail, so too many processes end it.
    let (schedule, keeps_orphans) = (Schedule::new(limits, true), start.keeps_orphans);
    Ok(Running { command, group: -command.as_raw_pid(), tree, schedule, output, keeps_orphans, failure })
}

fn program_of(argv: &[OsString]) -> OsString {
    let default = || find_bash(&std::env::var_os("PATH").unwrap_or_default()).unwrap_or_else(|| "/bin/sh".into());
    argv.first().filter(|program| *program != DEFAULT_SHELL).cloned().unwrap_or_else(|| default().into())
}

/// The image's variables describe its own programs, so they win over the host's, and no policy withholds them.
fn variables(start: &Start, proxy: &ProxyAddress) -> Variables {
    let mut base = Variables::from([("PATH".into(), USUAL_PATH.into())]);
    base.extend(start.inherited.iter().cloned());
    let is_set_by_engine =
        |name: &OsStr| name == "TERM" || name.to_ascii_uppercase().as_encoded_bytes().ends_with(b"_PROXY");
    base.extend(std::env::vars_os().filter(|(name, _)| !is_set_by_engine(name)));
    let environment = Environment { kept: None, ..start.environment.clone() };
    environment.build(base.into_iter(), Some(proxy))
}
