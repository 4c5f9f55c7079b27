//! The `cordon` and `srt` executable.

mod arguments;
mod connect;
mod control;
mod doctor;
mod learn;
mod run;
mod settings;

use std::ffi::OsString;
use std::io::Write;

use self::arguments::{Action, HELP};
use crate::outcome::{NOT_STARTED, Status};
use crate::policy::json_schema;
use crate::{Error, Result, VERSION, helper, launcher};

pub fn main() -> ! {
    let status = dispatch(std::env::args_os().skip(1).collect()).unwrap_or_else(|error| {
        say(&error);
        Status::Exited(if matches!(error, Error::Policy(_)) { 1 } else { NOT_STARTED })
    });
    launcher::exit_as(status)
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
    let (options, action) =
        arguments::parse(words).map_err(|error| Error::Policy(format!("{error}. See `cordon --help`")))?;
    crate::log::start(options.debug);
    match action {
        Action::Help => Ok(printed(HELP)),
        Action::Version => Ok(printed(VERSION)),
        Action::Schema => Ok(printed(format_args!("{:#}", json_schema::document()))),
        Action::Doctor => doctor::examine(options.json),
        Action::Check(question) => run::check(&options, &question),
        Action::Run(command) => run::run(&options, command, false),
        Action::Learn(command) => run::run(&options, command, true),
    }
}

fn printed(text: impl std::fmt::Display) -> Status {
    print(text);
    Status::Exited(0)
}

/// Unlike `println!`, these do not panic when the reader has gone.
fn print(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn say(text: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("cordon: {text}\n").as_bytes());
}
