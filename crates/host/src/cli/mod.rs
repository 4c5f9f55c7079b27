//! The half of the command line that needs a policy. The executable loads it as a library.

mod ask;
mod changes;
mod check;
mod control;
mod doctor;
mod doctor_engines;
mod doctor_macos;
mod explain;
mod flags;
mod home;
mod host;
mod learn;
mod settings;

use cordon_platform::arguments::Action;
use cordon_platform::command_line::{end_with, printed, read_command_line};
use cordon_policy::published_schema::SCHEMA;

/// The library's entry. `launcher` is the descriptor that leads to the other half, when there is a command to run.
pub fn serve(launcher: i32) -> ! {
    end_with(read_command_line().and_then(|(options, action)| match action {
        Action::Schema => Ok(printed(SCHEMA.trim_end())),
        Action::Doctor => doctor::examine(&options),
        Action::ShowHome => home::show(&options),
        Action::DeleteHome => home::delete(&options),
        Action::Check(question) => check::answer(&options, &question),
        Action::Review(review, run) => changes::review(&options, review, run.as_deref()),
        Action::Run(command) => host::serve(&options, command, launcher, false),
        Action::Learn(command) => host::serve(&options, command, launcher, true),
        Action::Print(text) => Ok(printed(text)),
    }))
}
