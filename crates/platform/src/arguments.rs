//! The command line. Options end at the command: whatever follows it is the command's own.

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::path::PathBuf;

use cordon_rules::values::AccessQuery;
use lexopt::prelude::*;

const HELP: &str = "\
Runs a command that can touch only the files and hosts that its settings name.

Usage:
  cordon [OPTIONS] [--] COMMAND [ARGUMENTS...]
  cordon [OPTIONS] -c TEXT
  cordon check [OPTIONS] read|write|connect TARGET   say whether it is allowed, and by which rule
  cordon check [OPTIONS] program NAME [WORDS...]     the same for starting a program
  cordon learn [OPTIONS] COMMAND [ARGUMENTS...]      print the settings that a command would need
  cordon --changes|--diff|--undo [RUN]               review or take back a tracked run, by default the last
  cordon doctor [--json]                             try each guarantee on this host
  cordon schema                                      print the JSON Schema of settings files

Options:
      --preset NAME        start from `coding`, `default` or `strict`
  -s, --settings FILE      read this file rather than ~/.srt-settings.json; repeat it to layer files
      --allow-host HOST    allow a host, or a group such as npm, pypi, cargo or github; repeatable
      --allow-write PATH   allow writing to a path or a pattern; repeatable
      --deny-read PATH     hide a path or a pattern; repeatable
      --expose PORT        serve a port of the sandbox at the same port of the host's loopback, or with
                           HOST_PORT:PORT at another; repeatable
      --timeout TIME       end the command after so many seconds, or after 500ms, 10m or 2h; 0 for no limit
      --image NAME         run in a container of this image, through Podman or Docker
      --ask                ask on the terminal about hosts, writes and programs, while the command waits
  -c TEXT                  run TEXT in a shell, as a single COMMAND argument also is
      --track              record the command's changes, for --changes, --diff and --undo
      --dry-run            run, list the changes, and undo them. Only files are taken back:
                           what the command sends over the network is sent
      --changes            list what a tracked run changed
      --diff               show that as a patch
      --undo               take it back
      --force              have --undo also overwrite what somebody else has changed since
      --runs               list this folder's tracked runs
      --show-home          print where the lasting home of this project is, and run nothing
      --delete-home        delete that home, and run nothing
      --control-fd FD      read new settings from this descriptor, one JSON object a line
      --json               print JSON, for `check`, `doctor`, --changes, --undo and --runs
  -d, --debug              log each step and each refusal to standard error
      --completions SHELL  print a completion script for bash, zsh or fish
  -V, --version            print the version
  -h, --help               print this

With no settings a command has no network, and can write only to its temporary folder.
The exit status is the command's, or 1 for bad settings, or 125 if the sandbox could not start.

Examples:
  cordon --preset coding --allow-host npm -- npm install
  cordon --preset coding --expose 3000 -- npm run dev
  cordon -s team.json -s task.json -c 'git pull && make'
  cordon check -s task.json connect example.com:443
  cordon learn npm install > settings.json
  eval \"$(cordon --completions bash)\"";

/// The options before the command.
#[derive(Debug, Default)]
pub struct Options {
    pub settings: Vec<PathBuf>,
    pub preset: Option<String>,
    pub rules: Rules,
    pub exposed: Vec<ExposedPort>,
    /// The descriptor of `--control-fd`.
    pub control: Option<i32>,
    /// Set by `dist/cli.js`. The caller knows only that Node process, so the command must end when that does.
    pub ends_with_parent: bool,
    /// The files through which `bin/cordon` or `dist/cli.js` found the executable. No command may change them.
    pub own_files: Vec<PathBuf>,
    pub asks: bool,
    pub json: bool,
    pub is_dry_run: bool,
    pub force: bool,
    pub debug: bool,
}

/// The flags that make one more layer of settings, as they were written.
#[derive(Debug, Default, PartialEq)]
pub struct Rules {
    pub allowed_hosts: Vec<String>,
    pub writable: Vec<String>,
    pub hidden: Vec<String>,
    pub timeout: Option<String>,
    pub image: Option<String>,
    pub tracks_changes: bool,
}

/// One `--expose`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExposedPort {
    pub inside: NonZeroU16,
    pub on_host: NonZeroU16,
}

/// What the command line asks for.
#[derive(Debug)]
pub enum Action {
    Run(Command),
    Learn(Command),
    Check(AccessQuery),
    /// With the id of a run, unless the last one is meant.
    Review(Review, Option<String>),
    Doctor,
    ShowHome,
    DeleteHome,
    Schema,
    Print(&'static str),
}

/// What to do with the record of earlier runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Review {
    Changes,
    Diff,
    Undo,
    Runs,
}

/// What to run: text for a shell, or a program with its arguments.
#[derive(Debug)]
pub enum Command {
    Text(OsString),
    Program(Vec<OsString>),
}

/// Reads the words after the program's name.
pub fn parse(words: Vec<OsString>) -> Result<(Options, Action), lexopt::Error> {
    let mut parser = lexopt::Parser::from_args(words);
    let (mut options, mut subcommand, mut text, mut rest) = (Options::default(), None, None, Vec::new());
    let mut about_home = None;
    let mut reviews = Vec::new();
    loop {
        // After `--`, even `check` is a program's name.
        let is_quoted = parser.try_raw_args().is_some_and(|raw| raw.peek().is_some_and(|word| word == "--"));
        let is_check = subcommand.as_deref() == Some("check");
        match parser.next()? {
            None => break,
            Some(Short('s') | Long("settings")) => options.settings.push(parser.value()?.into()),
            Some(Long("preset")) => options.preset = Some(parser.value()?.string()?),
            Some(Long("allow-host")) => options.rules.allowed_hosts.push(parser.value()?.string()?),
            Some(Long("allow-write")) => options.rules.writable.push(path(parser.value()?, "--allow-write")?),
            Some(Long("deny-read")) => options.rules.hidden.push(path(parser.value()?, "--deny-read")?),
            Some(Long("timeout")) => options.rules.timeout = Some(parser.value()?.string()?),
            Some(Long("image")) => options.rules.image = Some(parser.value()?.string()?),
            Some(Long("expose")) => {
                let port = exposed_port(&parser.value()?.string()?)?;
                options.exposed.extend(Some(port).filter(|port| !options.exposed.contains(port)));
            }
            Some(Short('c')) => text = Some(parser.value()?),
            Some(Long("control-fd")) => {
                let number = parser.value()?.parse().ok().filter(|number| *number >= 3);
                options.control = Some(number.ok_or("--control-fd needs the number of a descriptor, 3 or above")?);
            }
            Some(Long("ends-with-parent")) => options.ends_with_parent = true,
            Some(Long("own-file")) => options.own_files.push(parser.value()?.into()),
            Some(Long("show-home")) => about_home = Some(Action::ShowHome),
            Some(Long("delete-home")) => about_home = Some(Action::DeleteHome),
            Some(Long("track")) => options.rules.tracks_changes = true,
            Some(Long("dry-run")) => (options.rules.tracks_changes, options.is_dry_run) = (true, true),
            Some(Long("changes")) => reviews.push((Review::Changes, parser.optional_value())),
            Some(Long("diff")) => reviews.push((Review::Diff, parser.optional_value())),
            Some(Long("undo")) => reviews.push((Review::Undo, parser.optional_value())),
            Some(Long("runs")) => reviews.push((Review::Runs, None)),
            Some(Long("force")) => options.force = true,
            Some(Value(word)) if !reviews.is_empty() => rest.push(word),
            Some(Long("ask")) => options.asks = true,
            Some(Long("json")) => options.json = true,
            Some(Short('d') | Long("debug")) => options.debug = true,
            Some(Short('V') | Long("version")) => return Ok((options, Action::Print(cordon_protocol::VERSION))),
            Some(Short('h') | Long("help")) => return Ok((options, Action::Print(HELP))),
            Some(Long("completions")) => {
                let script = crate::completions::script(&parser.value()?.string()?, HELP);
                return Ok((options, Action::Print(script.ok_or("--completions needs bash, zsh or fish")?.leak())));
            }
            Some(Long(kind @ ("read" | "write" | "connect"))) if is_check => rest.push(kind.into()),
            Some(Value(word)) if is_check && rest.is_empty() && word == "program" => {
                let words: Result<_, _> = parser.raw_args()?.map(ValueExt::string).collect();
                return Ok((options, Action::Check(AccessQuery::Program(words?))));
            }
            Some(Value(word)) if is_check => rest.push(word),
            Some(Value(word))
                if subcommand.is_none()
                    && !is_quoted
                    && ["check", "learn", "doctor", "schema"].iter().any(|it| word == *it) =>
            {
                subcommand = Some(word.string()?);
            }
            Some(Value(word)) => rest = std::iter::once(word).chain(parser.raw_args()?).collect(),
            Some(other) => return Err(other.unexpected()),
        }
        if is_check && rest.len() == 1 {
            rest.push(parser.value()?);
        }
    }
    if let Some(action) = about_home {
        let has_command = subcommand.is_some() || text.is_some() || !rest.is_empty();
        return if has_command {
            Err("--show-home and --delete-home take no command".into())
        } else {
            Ok((options, action))
        };
    }
    let action = match subcommand.as_deref() {
        _ if options.force && !matches!(reviews[..], [(Review::Undo, _)]) => return Err("--force is for --undo".into()),
        None if !reviews.is_empty() && text.is_none() && !options.is_dry_run => review(reviews, rest)?,
        _ if !reviews.is_empty() => return Err("--changes, --diff, --undo and --runs run no command".into()),
        Some("check") => Action::Check(question(rest)?),
        Some("learn") => Action::Learn(command(text, rest)?),
        Some(name) if text.is_some() || !rest.is_empty() => return Err(format!("{name} takes no command").into()),
        Some("doctor") => Action::Doctor,
        Some(_) => Action::Schema,
        None => Action::Run(command(text, rest)?),
    };
    Ok((options, action))
}

/// An empty word is usually an unset variable, and would otherwise name the working folder.
fn path(word: OsString, flag: &str) -> Result<String, lexopt::Error> {
    if word.is_empty() { Err(format!("{flag} needs a path").into()) } else { word.string() }
}

fn exposed_port(text: &str) -> Result<ExposedPort, lexopt::Error> {
    let (on_host, inside) = text.split_once(':').unwrap_or((text, text));
    match (on_host.parse(), inside.parse()) {
        (Ok(on_host), Ok(inside)) => Ok(ExposedPort { inside, on_host }),
        _ => Err(format!("--expose needs PORT or HOST_PORT:PORT, each from 1 to 65535, not {text:?}").into()),
    }
}

fn command(text: Option<OsString>, mut words: Vec<OsString>) -> Result<Command, lexopt::Error> {
    match (text, words.len()) {
        (Some(text), 0) => Ok(Command::Text(text)),
        (Some(_), _) => Err("give -c or a command, not both".into()),
        (None, 0) => Err("no command given".into()),
        (None, 1) => Ok(Command::Text(words.remove(0))),
        (None, _) => Ok(Command::Program(words)),
    }
}

fn review(mut reviews: Vec<(Review, Option<OsString>)>, mut words: Vec<OsString>) -> Result<Action, lexopt::Error> {
    let (review, id) =
        reviews.pop().filter(|_| reviews.is_empty()).ok_or("give one of --changes, --diff, --undo and --runs")?;
    words.extend(id);
    if words.len() > usize::from(review != Review::Runs) {
        return Err(
            "--changes, --diff and --undo take the id of one run, and no command. Record one with --track".into()
        );
    }
    Ok(Action::Review(review, words.pop().map(ValueExt::string).transpose()?))
}

fn question(words: Vec<OsString>) -> Result<AccessQuery, lexopt::Error> {
    let words: Vec<String> = words.into_iter().map(ValueExt::string).collect::<Result<_, _>>()?;
    match &words[..] {
        [kind, path] if kind == "read" => Ok(AccessQuery::Read(path.clone())),
        [kind, path] if kind == "write" => Ok(AccessQuery::Write(path.clone())),
        [kind, host] if kind == "connect" => Ok(AccessQuery::Connect(host.clone())),
        _ => Err("check needs read PATH, write PATH, connect HOST:PORT or program NAME".into()),
    }
}
