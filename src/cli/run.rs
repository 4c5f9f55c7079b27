//! Runs one command. The process forks: the parent is the launcher, so that signals and the terminal need no relay,
//! and the child is its host.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use nix::sys::signal::SigSet;
use rustix::process::{Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::arguments::{Command, Options};
use super::{control, learn, print, say, settings};
use crate::error::Step;
use crate::outcome::{Backend, NOT_STARTED, Status};
use crate::policy::Policy;
use crate::sandbox::hub::Hub;
use crate::sandbox::mailbox::Mailbox;
use crate::sandbox::{self, Question, Sandbox, find_shell};
use crate::wire::{Link, Order};
use crate::{Locked, Result, VERSION, backend, launcher, sys};

pub fn run(options: &Options, command: Command, learns: bool) -> Result<Status> {
    let mut inherited = sys::take_inherited_descriptors().step("list the inherited descriptors")?;
    let (mut policy, files) = settings::load(options)?;
    if learns {
        policy = policy.layered([&json!({ "network": { "mode": "monitor" } })])?;
    }
    sandbox::make_missing_folders(&policy)?;
    let argv = to_argv(command, &policy)?;
    let updates = options.control.map(|number| control::take(number, &mut inherited)).transpose()?;
    let (to_host, to_launcher) = UnixStream::pair().step("make a socket pair")?;

    let (features_in, features_out) = Link::pair().step("make a socket pair")?;

    let Some(host) = sys::fork().step("start the host")? else {
        drop((to_host, inherited, features_out));
        let refusal = to_launcher.try_clone().map(Link::new);
        if let (Err(error), Ok(launcher)) = (serve(policy, files, to_launcher, features_in, updates, learns), refusal) {
            let _ = launcher.send(&Order::Refuse(error.to_string()), &[]);
            sys::exit_now(NOT_STARTED)
        }
        sys::exit_now(0)
    };
    drop((to_launcher, updates, features_in));
    // The host plans meanwhile. If it has failed, that is heard next.
    let features = backend::probe()?;
    let _ = features_out.send(&(VERSION, &features), &[]);
    drop(features_out);
    if learns {
        // Standard output is for the settings.
        dup2_stdout(rustix::stdio::stderr()).step("redirect the command's output")?;
    }
    let ended = launcher::run(&Link::new(to_host), "", argv, inherited, options.ends_with_parent);
    // A host that is taking namespaces down is left to it. Otherwise it is reaped, for containers that have no init.
    if backend::enforcement(&features).backend != Backend::Namespaces {
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(host), WaitOptions::empty()));
    }
    ended.map(|ending| ending.status)
}

pub fn check(options: &Options, question: &Question) -> Result<Status> {
    let (mut policy, mut files) = settings::load(options)?;
    // Asking is not an event, and should not create the log.
    files.extend(policy.config.audit_log.take().map(|log| policy.anchor(&log)));
    let (_runtime, _, sandbox) = open(policy, files, Mailbox::new(|_| {}), false)?;
    let verdict = sandbox.check(question)?;
    match options.json {
        true => print(json!(verdict)),
        false => print(format_args!("{}: {}", if verdict.allowed { "allowed" } else { "denied" }, verdict.reason)),
    }
    Ok(Status::Exited(u8::from(!verdict.allowed)))
}

/// Words that name no program go to the shell, which has builtins and says "not found" in the usual way.
fn to_argv(command: Command, policy: &Policy) -> Result<Vec<OsString>> {
    let search_path = policy.config.env.set.get("PATH").or(policy.origin.env.get("PATH")).map_or("", String::as_str);
    let is_program = |name: &OsString| {
        name.as_encoded_bytes().contains(&b'/')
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

fn open(
    policy: Policy,
    settings_files: Vec<PathBuf>,
    mailbox: Mailbox,
    reports_files: bool,
) -> Result<(Runtime, Arc<Hub>, Arc<Sandbox>)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().step("start the runtime")?;
    let executable = std::env::current_exe().step("find Cordon's own executable")?;
    let hub = Hub::new(runtime.handle().clone(), executable.clone(), sandbox::own_files::around(&executable), mailbox)?;
    let reports_files = reports_files || policy.config.audit_log.is_some();
    let sandbox = Sandbox::open(
        &hub,
        Arc::new(policy),
        sandbox::Options { reports_files, settings_files, ..Default::default() },
        Arc::default(),
    )?;
    Ok((runtime, hub, sandbox))
}

fn serve(
    policy: Policy,
    files: Vec<PathBuf>,
    launcher: UnixStream,
    prober: Link,
    updates: Option<OwnedFd>,
    learns: bool,
) -> Result<()> {
    detach(learns).step("detach the host")?;
    let violations = Arc::new(Mutex::new(Vec::<Value>::new()));
    let collected = violations.clone();
    let mailbox = Mailbox::new(move |mailbox| {
        for event in mailbox.take().iter_mut().map(|letter| letter["event"].take()) {
            match event["message"].as_str() {
                Some(warning) => say(warning),
                None if learns => collected.locked().push(event),
                None => {}
            }
        }
    });
    let (runtime, hub, sandbox) = open(policy, files, mailbox, learns)?;
    hub.hear_features_from(prober);
    if let Some(updates) = updates {
        control::follow(updates.into(), sandbox.clone())?;
    }
    let finish = || {
        if learns {
            print(format_args!("{:#}", learn::settings_for(&violations.locked(), &sandbox.policy())));
        }
        sandbox.retire();
        // The caller may be waiting for the end of these.
        let _ = silence(&[dup2_stdout, dup2_stderr]);
    };
    let served = runtime.block_on(hub.serve_one(launcher, &sandbox, finish));
    sandbox.retire();
    runtime.shutdown_background();
    served
}

fn silence(streams: &[fn(File) -> rustix::io::Result<()>]) -> std::io::Result<()> {
    streams.iter().try_for_each(|replace| Ok(replace(File::options().read(true).write(true).open("/dev/null")?)?))
}

/// The host outlives its launcher just long enough to clean up, whatever was done to that.
fn detach(keeps_output: bool) -> std::io::Result<()> {
    rustix::process::setsid()?;
    SigSet::all().thread_block()?;
    sys::restore_default_action(libc::SIGCHLD);
    silence(if keeps_output { &[dup2_stdin] } else { &[dup2_stdin, dup2_stdout] })?;
    // The proxy's share of descriptors follows this limit. Where it cannot be raised, the share is smaller.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most.or(Some(10_240)), maximum: most });
    Ok(())
}
