//! The host of the one command that a command line runs.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::sync::Arc;

use cordon_platform::arguments::{Command, ExposedPort, Options};
use cordon_platform::command_line::take_control_descriptor;
use cordon_platform::command_line::{own_executable, print};
use cordon_platform::log::say;
use cordon_policy::{Layer, Policy};
use cordon_protocol::error::Step;
use cordon_protocol::link::Link;
use cordon_protocol::messages::Hello;
use cordon_protocol::outcome::Status;
use cordon_protocol::{Error, Result};
use cordon_sys as sys;
use nix::sys::signal::SigSet;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr};
use serde_json::json;
use tokio::runtime::Runtime;

use super::ask::{Prompter, Relay};
use super::{changes, control, explain, flags, learn, settings};
use crate::sandbox;
use crate::sandbox::events::{Event, Violation};
use crate::sandbox::host_state::HostState;
use crate::sandbox::mailbox::{Mailbox, Message};
use crate::sandbox::{Sandbox, find_shell};

/// Serves the launcher at the other end of the descriptor `launcher`, until its command has ended.
pub fn serve(options: &Options, command: Command, launcher: i32, learns: bool) -> Result<Status> {
    let mut inherited = sys::take_inherited_descriptors().step("list the inherited descriptors")?;
    let launcher = inherited.iter().position(|it| it.as_raw_fd() == launcher).ok_or(Error::Closed)?;
    let launcher = Link::new(inherited.swap_remove(launcher).into());
    rustix::io::fcntl_setfd(&launcher, rustix::io::FdFlags::CLOEXEC).step("keep the launcher's socket")?;
    let (mut policy, files) = settings::load(options)?;
    if learns {
        policy = policy.layered(&Layer::strict([json!({ "network": { "mode": "monitor" } })])?)?;
    }
    sandbox::make_missing_folders(&policy)?;
    let argv = to_argv(command, &policy)?;
    let updates = options.control.map(|number| take_control_descriptor(number, &mut inherited)).transpose()?;
    drop(inherited);
    let hello = Hello::new("", &argv, rustix::process::getppid().map_or(0, |pid| pid.as_raw_pid().unsigned_abs()));
    let relay = options.asks.then(Relay::open).transpose().step("open the terminal")?.flatten();
    let terminal = relay.as_ref().map(|relay| relay.inner.try_clone()).transpose().step("open the terminal")?;
    let prompter = relay.is_some().then(Arc::<Prompter>::default);
    // Only a terminal is kept, since a caller may be waiting for the end of a pipe.
    let own_terminal = Some(stderr()).filter(|it| relay.is_some() && rustix::termios::isatty(it));
    let own_terminal = own_terminal.map(|it| it.try_clone_to_owned()).transpose().step("keep standard error")?;
    detach(learns).step("detach the host")?;

    let violations = Arc::new(Mutex::new(Vec::new()));
    let explains = !learns && explain::is_wanted(options, &policy.config);
    let mailbox = mailbox(learns.then(|| violations.clone()), explains, prompter.clone());
    let (runtime, host, sandbox) = open(options, policy, files, mailbox, learns || explains, prompter.is_some())?;
    let stop_asking = || {
        if let Some(prompter) = &prompter {
            let _ = own_terminal.as_ref().map(dup2_stderr);
            prompter.finish(&sandbox.policy()).inspect(|settings| say(settings));
        }
    };
    let finish = || {
        stop_asking();
        if learns {
            print(format_args!("{:#}", learn::settings_for(&violations.lock(), &sandbox.policy())));
        }
        if options.is_dry_run {
            changes::end_dry_run(&sandbox).unwrap_or_else(say);
        }
        sandbox.stop_exposing();
        sandbox.retire();
        // The caller may be waiting for the end of these.
        let _ = silence(&[dup2_stdout, dup2_stderr]);
    };
    let served = (|| {
        host.accept_probe(launcher.receive().step("hear from the probe")?)?;
        expose(&options.exposed, &sandbox)?;
        if let Some(updates) = updates {
            control::follow(updates.into(), flags::layer(&options.rules, None)?, sandbox.clone())?;
        }
        if let Some((relay, prompter)) = relay.zip(prompter.as_ref()) {
            if own_terminal.is_some() {
                // Warnings then wait for their turn too, and look right on a raw terminal.
                dup2_stderr(&relay.inner).step("redirect standard error")?;
            }
            prompter.start(relay, host.mailbox.clone())?;
        }
        launcher.send(&argv, terminal.as_ref().map(AsFd::as_fd).as_slice()).step("answer the launcher")?;
        runtime.block_on(sandbox.serve_one(launcher.into(), hello, finish))
    })();
    if served.is_err() {
        stop_asking();
    }
    sandbox.retire();
    runtime.shutdown_background();
    served.map(|()| Status::Exited(0))
}

/// Opens the one sandbox. With `reports`, the mailbox hears of refused files and of the command's end.
pub fn open(
    options: &Options,
    policy: Policy,
    settings_files: Vec<PathBuf>,
    mailbox: Mailbox,
    reports: bool,
    asks: bool,
) -> Result<(Runtime, Arc<HostState>, Arc<Sandbox>)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().step("start the runtime")?;
    let own_files: Vec<_> = options.own_files.iter().map(|file| policy.origin.cwd.join(file)).collect();
    let host = HostState::new(runtime.handle().clone(), own_executable()?, &own_files, mailbox)?;
    let options = sandbox::Options {
        reports_files: reports || policy.config.audit_log.is_some(),
        reports_commands: reports,
        asks,
        approves: asks,
        // The host can only reach into a network namespace that it holds.
        shares_network: !options.exposed.is_empty(),
        runs_one_command: true,
        settings_files,
    };
    let sandbox = Sandbox::open(&host, Arc::new(policy), options, Arc::default())?;
    Ok((runtime, host, sandbox))
}

fn expose(ports: &[ExposedPort], sandbox: &Sandbox) -> Result<()> {
    if cfg!(target_os = "macos") && !ports.is_empty() && !sandbox.policy().config.network.allow_local_binding {
        return Err(Error::Policy("--expose: on macOS a command needs network.allowLocalBinding to listen".into()));
    }
    // The command has not started, so a server at one of its ports would be somebody else's.
    ports.iter().try_for_each(|port| sandbox.ensure_port_is_free(port.inside.get()))?;
    ports.iter().try_for_each(|port| sandbox.expose(port.inside.get(), Some(port.on_host.get())).map(drop))
}

/// Prints warnings, keeps violations if there is a place for them, and `explains` those of a command that failed.
/// Questions go to `prompter`.
fn mailbox(violations: Option<Arc<Mutex<Vec<Violation>>>>, explains: bool, prompter: Option<Arc<Prompter>>) -> Mailbox {
    Mailbox::new(move |mailbox| {
        for message in mailbox.take() {
            let event = match (message, &prompter) {
                (Message::Event { event, .. }, _) => event,
                (Message::Question { id, question, .. }, Some(prompter)) => {
                    prompter.push(id, question);
                    continue;
                }
                (Message::Cancellation { id }, Some(prompter)) => {
                    prompter.withdraw(id);
                    continue;
                }
                _ => continue,
            };
            match (event, &violations) {
                (Event::Warning { message, .. }, _) => say(message),
                (Event::Violation { violation, .. }, Some(violations)) => violations.lock().push(violation),
                (Event::Exit { exit_code: Some(1..), violations, .. }, _) if explains => {
                    explain::refusals(&violations).into_iter().for_each(say);
                }
                _ => {}
            }
        }
    })
}

/// Words that name no program go to the shell, which has builtins and says "not found" in the usual way.
fn to_argv(command: Command, policy: &Policy) -> Result<Vec<OsString>> {
    let search_path = policy.config.env.set.get("PATH").or(policy.origin.env.get("PATH")).map_or("", String::as_str);
    let is_program = |name: &OsString| {
        // An image has its own programs, and may have no shell.
        name.as_encoded_bytes().contains(&b'/')
            || policy.config.container.is_some()
            || std::env::split_paths(search_path).any(|folder| folder.join(name).is_file())
    };
    let shell = || find_shell(policy, None).map(OsString::from);
    Ok(match command {
        Command::Text(text) => vec![shell()?, "-c".into(), text],
        Command::Program(words) if words.first().is_some_and(is_program) => words,
        Command::Program(words) => {
            [shell()?, "-c".into(), "\"$@\"".into(), "cordon".into()].into_iter().chain(words).collect()
        }
    })
}

fn silence(streams: &[fn(File) -> rustix::io::Result<()>]) -> std::io::Result<()> {
    streams.iter().try_for_each(|replace| Ok(replace(File::options().read(true).write(true).open("/dev/null")?)?))
}

/// The host outlives its launcher just long enough to clean up, whatever was done to that.
fn detach(keeps_output: bool) -> std::io::Result<()> {
    rustix::process::setsid()?;
    SigSet::all().thread_block()?;
    silence(if keeps_output { &[dup2_stdin] } else { &[dup2_stdin, dup2_stdout] })?;
    // The proxy's share of descriptors follows this limit. Where it cannot be raised, the share is smaller.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most.or(Some(10_240)), maximum: most });
    Ok(())
}
