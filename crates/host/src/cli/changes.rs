//! `--changes`, `--diff`, `--undo` and `--runs`, and the end of a `--dry-run`.

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_platform::arguments::{Options, Review};
use cordon_platform::command_line::{print, printed};
use cordon_platform::links;
use cordon_platform::log::say;
use cordon_protocol::error::Step;
use cordon_protocol::outcome::Status;
use cordon_protocol::{Error, Result};
use serde_json::json;

use super::settings;
use crate::changes::history::{Change, ChangeKind};
use crate::changes::restore::RestoreOptions;
use crate::changes::store::{RunDescription, Store};
use crate::changes::tracker::{Span, Tracker};
use crate::changes::{diff, location};
use crate::sandbox::Sandbox;

/// The host of a run that has just ended takes a moment to let go of it.
const WAIT_FOR_HOST: Duration = Duration::from_secs(2);
const WHOLE_RUN: Span = Span::Since(0);

/// Shows or takes back the run with this id, or the last one in this project.
pub fn review(options: &Options, review: Review, id: Option<&str>) -> Result<Status> {
    let (policy, _) = settings::load(options)?;
    let (store, project) = (location::open_store(&policy)?, links::resolve(&policy.cwd).real);
    let mut runs = store.runs();
    runs.retain(|run| run.project == project.display().to_string());
    if review == Review::Runs {
        return Ok(list_runs(&runs, options.json));
    }
    let missing = || match id {
        Some(id) => format!("there is no run {id:?} in this folder. `cordon --runs` lists them"),
        None => "no run in this folder has been recorded. Run a command with --track".to_owned(),
    };
    let run = runs.into_iter().find(|run| id.is_none_or(|id| run.id == id)).ok_or_else(|| Error::Policy(missing()))?;
    let tracker = open(&store, &run)?;

    if review == Review::Diff {
        let patch = tracker.inspect(WHOLE_RUN, |history| diff::diff(history, &project)).step("make the diff")?;
        let is_coloured = std::io::stdout().is_terminal() && !policy.origin.env.contains_key("NO_COLOR");
        let patch = if std::io::stdout().is_terminal() { for_terminal(&patch, is_coloured) } else { patch };
        let _ = std::io::stdout().write_all(patch.as_bytes());
    } else if review == Review::Changes {
        let changes = tracker.inspect(WHOLE_RUN, |history| Ok(history.changes())).step("list the changes")?;
        show(options.json.then(|| json!(changes)), changes.iter().map(|change| describe(change, &project)));
    } else {
        let restore = RestoreOptions { paths: None, force: options.force };
        let done = tracker.restore(WHOLE_RUN, &restore, &location::denies(&policy)?).step("undo the run")?;
        let restored = done.restored.iter().map(|path| line("restored", path, &project));
        let conflicts = done.conflicts.iter().map(|path| line("conflict", path, &project));
        show(options.json.then(|| json!(done)), restored.chain(conflicts));
        if !done.conflicts.is_empty() {
            say("the conflicts were changed by somebody else since, and are left alone. --force overwrites them");
            return Ok(Status::Exited(1));
        }
    }
    Ok(Status::Exited(0))
}

/// Lists what the sandbox's one command has changed, and takes it back.
pub fn end_dry_run(sandbox: &Sandbox) -> Result<()> {
    let (changes, project) = (sandbox.changes(WHOLE_RUN)?, links::resolve(&sandbox.policy().cwd).real);
    let conflicts = sandbox.restore(WHOLE_RUN, None, false)?.conflicts;
    say(if changes.is_empty() {
        "the dry run changed no file"
    } else {
        "the dry run made these changes, and took them back:"
    });
    changes.iter().for_each(|change| say(describe(change, &project)));
    conflicts.iter().for_each(|path| say(line("conflict", path, &project)));
    if conflicts.is_empty() {
        // Otherwise it would be the last run, and `--undo` would find nothing to do.
        sandbox.tracker()?.run().discard();
    }
    Ok(())
}

fn open(store: &Store, run: &RunDescription) -> Result<Arc<Tracker>> {
    let deadline = Instant::now() + WAIT_FOR_HOST;
    loop {
        match store.open_run(run.clone()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(Error::Policy(format!("run {} has not ended yet", run.id)));
            }
            opened => return opened.map(Tracker::new).step(format_args!("open run {}", run.id)),
        }
    }
}

fn list_runs(runs: &[RunDescription], as_json: bool) -> Status {
    let started = |run: &RunDescription| humantime::format_rfc3339_seconds(run.started).to_string();
    if as_json {
        return printed(json!(
            runs.iter().map(|run| json!({ "id": run.id, "started": started(run) })).collect::<Vec<_>>()
        ));
    }
    runs.iter().for_each(|run| print(format_args!("{}  {}", run.id, started(run))));
    Status::Exited(0)
}

fn show(json: Option<serde_json::Value>, lines: impl Iterator<Item = String>) {
    match json {
        Some(json) => print(json),
        None => lines.for_each(print),
    }
}

fn describe(change: &Change, project: &Path) -> String {
    let word = match change.kind {
        ChangeKind::Added => "added",
        ChangeKind::Modified => "modified",
        ChangeKind::Deleted => "deleted",
    };
    line(word, &change.path, project) + if change.is_directory { "/" } else { "" }
}

fn line(word: &str, path: &str, project: &Path) -> String {
    let inside = Path::new(path).strip_prefix(project).ok().and_then(Path::to_str).filter(|it| !it.is_empty());
    format!("{word:<10}{}", escape_controls(inside.unwrap_or(path)))
}

/// A command chose this text, and must not be able to move the cursor with it.
fn escape_controls(text: &str) -> String {
    text.chars()
        .map(|each| if each.is_control() && each != '\t' { each.escape_debug().to_string() } else { each.into() })
        .collect()
}

fn for_terminal(patch: &str, is_coloured: bool) -> String {
    let mut is_in_hunk = false;
    let paint = |line: &str| {
        is_in_hunk = line.starts_with("@@") || is_in_hunk && !line.starts_with("diff ");
        let style = match line.bytes().next().filter(|_| is_in_hunk) {
            None => "1",
            Some(b'+') => "32",
            Some(b'-') => "31",
            Some(b'@') => "36",
            Some(_) => "0",
        };
        let line = escape_controls(line);
        if is_coloured { format!("\x1b[{style}m{line}\x1b[0m\n") } else { line + "\n" }
    };
    patch.split_terminator('\n').map(paint).collect()
}
