//! The `cordon` and `srt` command line.
//!
//! The executable holds only the launcher, so that it starts and forks quickly. Whatever needs a policy is done by
//! [`serve`], in the library beside it, which is also Node's addon.

mod arguments;
mod check;
mod connect;
mod control;
mod doctor;
mod host;
mod learn;
mod run;
mod settings;

use std::ffi::OsString;
use std::io::Write;

use self::arguments::{Action, Options};
use crate::error::Step;
use crate::log::say;
use crate::outcome::{NOT_STARTED, Status};
use crate::{Error, Result, helper, launcher, sys};

/// The executable's entry.
pub fn main() -> ! {
    sys::start_up();
    end_with(dispatch(std::env::args_os().skip(1).collect()))
}

/// The library's entry. `launcher` is the descriptor that leads to the other half, when there is a command to run.
pub fn serve(launcher: i32) -> ! {
    end_with(read_command_line().and_then(|(options, action)| match action {
        Action::Schema => Ok(printed(include_str!("../../settings.schema.json").trim_end())),
        Action::Doctor => doctor::examine(options.json),
        Action::Check(question) => check::answer(&options, &question),
        Action::Run(command) => host::serve(&options, command, launcher, false),
        Action::Learn(command) => host::serve(&options, command, launcher, true),
        Action::Print(text) => Ok(printed(text)),
    }))
}

fn dispatch(words: Vec<OsString>) -> Result<Status> {
    let text: Vec<&str> = words.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    let done = |()| Status::Exited(0);
    // What Cordon itself starts. None of these is for people.
    match text[..] {
        ["launch", ticket, _, ..] if ticket.contains('.') => {
            crate::log::start(false);
            return launcher::launch(ticket, words[2..].to_vec()).map(|ending| ending.status);
        }
        [flag] if helper::FLAGS.contains(&flag) => return helper::answer(flag).map(done),
        ["--connect", host, port] => return connect::through_proxy(host, port).map(done),
        ["--try", ref attempts @ ..] => return Ok(printed(doctor::attempt(attempts))),
        #[cfg(target_os = "macos")]
        ["--inside", descriptor] => return crate::backend::become_command(descriptor),
        #[cfg(target_os = "macos")]
        ["--log"] => return crate::backend::relay_log().map(done),
        _ => {}
    }
    match read_command_line()? {
        (options, Action::Run(_)) => run::run(&options, false),
        (options, Action::Learn(_)) => run::run(&options, true),
        (_, Action::Print(text)) => Ok(printed(text)),
        _ => Err(enter_library(-1)),
    }
}

fn read_command_line() -> Result<(Options, Action)> {
    let parsed = arguments::parse(std::env::args_os().skip(1).collect());
    let (options, action) = parsed.map_err(|error| Error::Policy(format!("{error}. See `cordon --help`")))?;
    crate::log::start(options.debug);
    Ok((options, action))
}

/// Goes on in [`serve`]. Returns only if the library cannot be loaded.
fn enter_library(launcher: i32) -> Error {
    let entered = own_executable().map(|executable| sys::enter_library(&crate::library_of(&executable), launcher));
    entered.map_or_else(|error| error, |cause| Error::Unsupported(format!("{cause}. Reinstall cordon-sandbox")))
}

/// With its links followed, as macOS would not.
fn own_executable() -> Result<std::path::PathBuf> {
    let given = std::env::current_exe();
    if cfg!(target_os = "linux") { given } else { given.and_then(std::fs::canonicalize) }
        .step("find Cordon's own executable")
}

fn end_with(outcome: Result<Status>) -> ! {
    launcher::exit_as(outcome.unwrap_or_else(|error| {
        say(&error);
        Status::Exited(if matches!(error, Error::Policy(_)) { 1 } else { NOT_STARTED })
    }))
}

fn printed(text: impl std::fmt::Display) -> Status {
    print(text);
    Status::Exited(0)
}

/// Unlike `println!`, this does not panic when the reader has gone.
fn print(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
