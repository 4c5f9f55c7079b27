//! The helper that owns one container. It outlives its host just long enough to remove that and the placeholders.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use cordon_platform::linux::placeholders::Placeholders;
use cordon_platform::loopback;
use cordon_protocol::container::{Connection, Request, Spec, Started};
use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use cordon_protocol::{Error, Result};
use cordon_sys as sys;
use nix::sys::signal::SigSet;
use rustix::fs::Mode;
use rustix::process::{self, Resource};

use super::bind_watch::BindWatch;
use super::binds::{self, Bind};
use super::engine::{EMPTY_ROOT, Program};
use super::messages::Purpose;
use super::multiplexer::Multiplexer;
use super::{git_excludes, own_files};
use crate::linux::command::set_limit;
use crate::linux::placeholders;

/// The first start of an image can copy all of it.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// How long the guest gets to exit by itself, before the engine is told to kill it.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// The same once a path may be unguarded.
const URGENT_EXIT_TIMEOUT: Duration = Duration::from_millis(100);

/// Starts the container that the host asks for, and returns once that is gone.
pub fn run(host: &Link) -> Result<()> {
    detach().step("detach from the host")?;
    let (spec, _): (Spec, _) = host.receive().step("hear from the host")?;
    let mut held = Placeholders::default();
    let outcome = prepare(&spec, &mut held).and_then(|(binds, watch)| run_first_engine(host, &spec, &binds, watch));
    held.release();
    outcome
}

/// Nothing that ends the host may end this process too.
fn detach() -> std::io::Result<()> {
    drop(sys::take_inherited_descriptors()?);
    process::setsid().and_then(|_| process::chdir("/"))?;
    process::umask(Mode::WGRP | Mode::WOTH);
    sys::restore_default_action(libc::SIGCHLD);
    // Each channel takes a descriptor. If this fails, there can be fewer.
    let _ = set_limit(Resource::Nofile, 1 << 20);
    Ok(SigSet::empty().thread_set_mask()?)
}

/// The watch starts before the paths are examined. So if the engine mounts anything else than what was examined, the
/// watch has an event for it.
fn prepare(spec: &Spec, held: &mut Placeholders) -> Result<(Vec<Bind>, BindWatch)> {
    let mut mounts = spec.layout.mounts.clone();
    placeholders::provide(&mut mounts, held, &|_, _| Ok(()))?;
    let watch = BindWatch::start(&mounts).step("watch the container's mounts with inotify")?;
    // One that was removed before the watch began is made again, and the watch sees that.
    placeholders::provide(&mut mounts, held, &|_, _| Ok(()))?;
    let mut binds = binds::make(&mounts, &Vec::from_iter(spec.layout.sockets.keys()), &spec.scaffold)?;
    binds.extend(git_excludes::binds(&held.paths(), &mounts, &spec.scaffold).step("hide the placeholders from git")?);
    binds.extend(own_files::binds(&spec.scaffold.join("own")).step("find the libraries that Cordon needs")?);
    spec.image
        .is_none()
        .then(|| std::fs::create_dir(spec.scaffold.join(EMPTY_ROOT)))
        .transpose()
        .step("make a root")?;
    Ok((binds, watch))
}

/// Asking an engine whether it works takes as long as starting a container, so that is done only after a failure.
fn run_first_engine(host: &Link, spec: &Spec, binds: &[Bind], mut watch: BindWatch) -> Result<()> {
    let mut broken = Vec::new();
    for (engine, path) in &spec.engines {
        let program = Program { engine: *engine, path, spec };
        let (run, output, input) = program.run(binds)?;
        let mut guest = Multiplexer::new(output, input, false).step("talk to the engine")?;
        let started = wait_for_guest(host, &mut guest, &mut watch);
        if let Ok(Some(started)) = started {
            let _ = host.send(&Result::<_>::Ok(started), &[]);
            serve(host, &mut guest, &mut watch).unwrap_or_else(|why| _ = host.send(&Err::<(), _>(why), &[]));
        }
        // The clients learn of the end when their sockets close, and by then their commands must be dead.
        let (has_ended, _sockets) =
            guest.hang_up(if watch.change.is_some() { URGENT_EXIT_TIMEOUT } else { EXIT_TIMEOUT });
        let complaint = run.finish(has_ended);
        if started?.is_some() {
            return Ok(());
        }
        match program.check() {
            Ok(()) => return Err(program.explain(&complaint)),
            Err(error) => broken.push(error.to_string()),
        }
    }
    Err(Error::Unsupported(broken.join(". ")))
}

/// `None` if the engine ended, or took too long, with no word from a guest.
fn wait_for_guest(host: &Link, guest: &mut Multiplexer, watch: &mut BindWatch) -> Result<Option<Started>> {
    let deadline = Instant::now() + START_TIMEOUT;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let turn = guest.turn(&[host.as_fd(), watch.events.as_fd()], Some(left));
        watch.update();
        if let Some(change) = &watch.change {
            return Err(Error::Refused(format!("{:?} changed while the container was starting", change.path)));
        }
        let Ok(mut turn) = turn else { break };
        if turn.ready[0] {
            return Err(Error::Closed);
        } else if let Some((number, Purpose::Started(started))) = turn.opened.pop() {
            guest.accept(number, None, &[]);
            return Ok(Some(started));
        }
    }
    Ok(None)
}

/// Returns when the host closes the link. An error says why the container has to stop before that.
fn serve(host: &Link, guest: &mut Multiplexer, watch: &mut BindWatch) -> Result<()> {
    loop {
        let turn = guest.turn(&[host.as_fd(), watch.events.as_fd()], None).step("hear from the container")?;
        if turn.ready.contains(&true) {
            watch.update();
        }
        if let Some(change) = watch.change.as_ref().filter(|change| change.is_unsafe) {
            let cause = format!("{:?} was made, removed or replaced outside, and cannot be guarded again", change.path);
            return Err(Error::Refused(cause));
        }
        for (number, purpose) in turn.opened {
            let socket = if let Purpose::Connection(connection) = purpose { to_gate(host, &connection) } else { None };
            guest.accept(number, socket, &[]);
        }
        if turn.ready[0] {
            match host.receive() {
                // Its socket closes, and the host starts another container.
                Ok((Request::Run { .. }, _)) if watch.change.is_some() => {}
                Ok((request, mut socket)) => guest.open(Purpose::Request(request), socket.pop()),
                Err(_) => return Ok(()),
            }
        }
    }
}

fn to_gate(host: &Link, connection: &Connection) -> Option<OwnedFd> {
    let (ours, hosts) = loopback::pair().ok()?;
    host.send(&Result::<_>::Ok(connection), &[hosts.as_fd()]).ok().map(|()| ours.into())
}
