//! The `cordon` and `srt` executable.
//!
//! It holds only the launcher, so that it starts and forks quickly. Whatever needs a policy is done by the library
//! beside it, which is also Node's addon: the process forks, the parent becomes the launcher, and the child loads the
//! library and is its host.

// Rust's own start-up reads /proc and maps signal stacks, at every launch, only to word a stack overflow.
#![no_main]

mod connect;
mod program;
mod run;
mod trial;

use std::ffi::OsString;

use cordon_launcher::Native;
use cordon_platform::arguments::Action;
use cordon_platform::command_line::{end_with, printed, read_command_line};
use cordon_protocol::Result;
use cordon_protocol::outcome::Status;
use cordon_sys as sys;

#[expect(unsafe_code, reason = "with no_main, no other symbol has this name")]
#[unsafe(no_mangle)]
extern "C" fn main() -> ! {
    sys::start_up();
    end_with(dispatch(std::env::args_os().skip(1).collect()))
}

fn dispatch(words: Vec<OsString>) -> Result<Status> {
    let text: Vec<&str> = words.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    let done = |()| Status::Exited(0);
    // What Cordon itself starts. None of these is for people.
    match text[..] {
        ["launch", ticket, _, ..] if ticket.contains('.') => {
            cordon_platform::log::start(false);
            return cordon_launcher::launch::launch::<Native>(ticket, words[2..].to_vec());
        }
        [flag] if cordon_launcher::helper::FLAGS.contains(&flag) => {
            return cordon_launcher::helper::answer::<Native>(flag).map(done);
        }
        ["--connect", host, port] => return connect::through_proxy(host, port).map(done),
        ["--program", ..] => return program::run(&words[1..]),
        ["--try", ref attempts @ ..] => return Ok(printed(trial::attempt(attempts))),
        #[cfg(target_os = "linux")]
        ["--guest"] => return cordon_launcher::run_guest().map(done),
        #[cfg(target_os = "linux")]
        ["--unread-input"] => return cordon_launcher::print_unread_input().map(done),
        #[cfg(target_os = "macos")]
        ["--inside", descriptor] => return cordon_launcher::become_command(descriptor),
        #[cfg(target_os = "macos")]
        ["--log"] => return cordon_launcher::relay_log().map(done),
        _ => {}
    }
    match read_command_line()? {
        (options, Action::Run(_)) => run::run(&options, false),
        (options, Action::Learn(_)) => run::run(&options, true),
        (_, Action::Print(text)) => Ok(printed(text)),
        _ => Err(run::enter_library(-1)),
    }
}
