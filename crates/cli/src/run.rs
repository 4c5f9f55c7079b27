//! Runs one command. The process forks: the parent is the launcher, so that signals and the terminal need no relay,
//! and the child is its host.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use cordon_launcher::launch::{self, Parent};
use cordon_launcher::{Native, System as _, fork, reap};
use cordon_platform::arguments::Options;
use cordon_platform::backend;
use cordon_platform::command_line::own_executable;
use cordon_platform::command_line::take_control_descriptor;
use cordon_protocol::error::Step;
use cordon_protocol::link::{Link, borrowed};
use cordon_protocol::outcome::{Backend, Status};
use cordon_protocol::{Error, Result, VERSION};
use cordon_sys as sys;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};
use rustix::termios::isatty;

pub fn run(options: &Options, learns: bool) -> Result<Status> {
    let (to_host, to_launcher) = UnixStream::pair().step("make a socket pair")?;
    sys::restore_default_action(libc::SIGCHLD);
    let Some(host) = fork().step("start the host")? else {
        drop(to_host);
        // The library takes it over as one more inherited descriptor.
        fcntl_setfd(&to_launcher, FdFlags::empty()).step("pass the launcher's socket on")?;
        return Err(enter_library(to_launcher.as_raw_fd()));
    };
    drop(to_launcher);
    let to_host = Link::new(to_host);

    // The host reads the settings meanwhile.
    let (features, namespaces) = Native::probe()?;
    let _ = to_host.send(&(VERSION, &features), &borrowed(&namespaces));
    drop(namespaces);
    let mut inherited = sys::take_inherited_descriptors().step("list the inherited descriptors")?;
    let Ok((argv, mut terminal)) = to_host.receive() else {
        // It has said why.
        return match reap(host) {
            Some(status @ Status::Exited(1..)) => Ok(status),
            _ => Err(Error::Unsupported("the host was killed. If that lasts, reinstall cordon-sandbox".into())),
        };
    };
    options.control.map(|number| take_control_descriptor(number, &mut inherited)).transpose()?;
    if !terminal.is_empty() {
        inherited.retain(|descriptor| !isatty(descriptor));
    }
    terminal.pop().map(|terminal| replace_terminal(&terminal)).transpose().step("give the command its own terminal")?;
    if learns {
        // Standard output is for the settings.
        dup2_stdout(stderr()).step("redirect the command's output")?;
    }
    let parent = if options.ends_with_parent { Parent::Wrapper } else { Parent::User };
    let ended = launch::run::<Native>(to_host, argv, inherited, parent);
    // A host that is taking namespaces down is left to it. Otherwise it is reaped, for containers that have no init.
    if backend::enforcement(&features).backend != Backend::Namespaces {
        reap(host);
    }
    ended
}

/// Under `--ask` the host keeps the user's terminal, and the command gets this one in its place.
fn replace_terminal(terminal: &OwnedFd) -> rustix::io::Result<()> {
    isatty(stdin()).then(|| dup2_stdin(terminal)).transpose()?;
    isatty(stdout()).then(|| dup2_stdout(terminal)).transpose()?;
    isatty(stderr()).then(|| dup2_stderr(terminal)).transpose().map(drop)
}

/// Goes on in the library's `serve`. Returns only if the library cannot be loaded.
pub fn enter_library(launcher: i32) -> Error {
    let entered = own_executable()
        .map(|executable| sys::enter_library(&cordon_platform::command_line::library_of(&executable), launcher));
    entered.map_or_else(|error| error, |cause| Error::Unsupported(format!("{cause}. Reinstall cordon-sandbox")))
}
