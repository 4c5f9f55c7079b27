//! Applies `programs.deny` and `programs.ask` where a program starts.
//!
//! The kernel reads the path and the arguments again afterwards, so a hostile program can race this check.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use cordon_protocol::approval::{Action, Approval};
use cordon_protocol::messages::Report;
use cordon_protocol::plan::Plan;
use cordon_protocol::quote;
use cordon_rules::programs::{ProgramDecision, ProgramRules};
use cordon_sys::procfs::is_shortage;
use parking_lot::Mutex;
use rustix::io::{Errno, Result};

use super::approval::wait_for_approval;
use super::call::FileRef;
use super::caller::Caller;
use super::context::Context;
use super::files::FileWorker;
use super::resolve::Inode;

/// The notes on standard error are not counted by `maxOutputBytes`, so there are few, and each is short.
const MAX_NOTES: usize = 100;
const MAX_SHOWN: usize = 200;
/// How many refusals are remembered, so that a search of PATH which goes on gets one note.
const MAX_RECENT: usize = 16;

/// A device and an inode number.
type FileId = (u64, u64);

/// The rules for one command's programs.
pub struct ProgramGuard {
    rules: ProgramRules,
    search_path: Vec<PathBuf>,
    /// The files that the rules' names led to at launch.
    installed: Vec<(FileId, String)>,
    standard_error: Option<File>,
    notes: AtomicUsize,
    recent: Mutex<VecDeque<(u32, String)>>,
}

impl ProgramGuard {
    /// `None` if the plan has no such rules. `standard_error` is the command's.
    pub fn new(plan: &Plan, standard_error: Option<File>) -> Option<Self> {
        let rules = (!plan.programs.is_empty()).then(|| plan.programs.clone())?;
        let variables = plan.environment.build(std::env::vars_os(), None);
        let search_path: Vec<_> = variables.get(OsStr::new("PATH")).iter().flat_map(std::env::split_paths).collect();
        let installed = rules.iter().flat_map(|rule| find(&search_path, &rule.name).map(|id| (id, rule.name.clone())));
        let installed = installed.collect();
        Some(Self { rules, search_path, installed, standard_error, notes: 0.into(), recent: Mutex::default() })
    }

    /// Returns once the program may start. `argv` is the address of its arguments.
    pub fn check(
        &self,
        caller: &Caller,
        program: &FileRef,
        argv: u64,
        files: &mut FileWorker<'_>,
        context: &Context,
    ) -> Result<()> {
        let found = match files.find(caller, program) {
            Err(error) if is_shortage(error) => return Err(error),
            found => found,
        };
        let Some((id, real)) = identify(program, found) else { return Ok(()) };
        let given = match program {
            FileRef::Path { at, .. } => name_of(&at.path),
            FileRef::Descriptor(_) => "",
        };
        let is_concerned = |name: &&str| self.rules.iter().any(|rule| rule.concerns(name));
        let mut names: Vec<&str> = [given, name_of(&real)].into_iter().filter(is_concerned).collect();
        let aliases: Vec<&str> = self.installed.iter().filter(|(it, _)| *it == id).map(|(_, name)| &**name).collect();
        if names.is_empty() && aliases.is_empty() {
            return Ok(());
        }
        let argv = caller.texts(argv)?;
        let Some((claimed, arguments)) = argv.split_first() else { return Ok(()) };
        // One file can be many programs, as busybox is, and then goes by the name that it is started under.
        let claimed = name_of(claimed);
        let is_installed_as_claimed = find(&self.search_path, claimed).any(|it| it == id);
        names.extend(aliases.into_iter().filter(|name| !is_installed_as_claimed || *name == claimed));

        let reason = match self.rules.decide(&names, arguments) {
            None => return Ok(()),
            Some(decision @ ProgramDecision::Deny(_)) => decision.reason(),
            Some(decision @ ProgramDecision::Ask(rule)) => {
                let action = Action::Program {
                    argv: shown(&rule.name, &argv),
                    cwd: working_directory(caller),
                    thread: caller.thread,
                };
                match wait_for_approval(Approval { action, reason: decision.reason() }, context)? {
                    Ok(()) => return Ok(()),
                    Err(answer) => format!("{}, and not approved: {answer}", decision.reason()),
                }
            }
        };
        self.report(caller, &shown(names[0], &argv), reason, context);
        // Unlike `EACCES`, this ends a search of PATH.
        Err(Errno::PERM)
    }

    fn report(&self, caller: &Caller, argv: &[String], reason: String, context: &Context) {
        let line: String = quote::join(argv.iter().map(String::as_str)).chars().take(MAX_SHOWN).collect();
        let mut recent = self.recent.lock();
        if recent.contains(&(caller.thread, line.clone())) {
            return;
        }
        recent.truncate(MAX_RECENT - 1);
        recent.push_front((caller.thread, line.clone()));
        drop(recent);
        let note = format!("cordon: refused to run {line}: {reason}").replace(char::is_control, " ") + "\n";
        context.host.tell(&Report::Program { line, reason });
        if let Some(mut stream) = self.standard_error.as_ref()
            && self.notes.fetch_add(1, Ordering::Relaxed) < MAX_NOTES
        {
            let _ = stream.write_all(note.as_bytes());
        }
    }
}

/// The file that would run, and its real path. `None` if nothing can run, which the kernel will tell the caller.
fn identify(program: &FileRef, found: Result<Inode>) -> Option<(FileId, PathBuf)> {
    let (id, mode, real) = match (found, program) {
        (Ok(file), _) => (file.id(), file.status.st_mode, file.last_path()?.to_owned()),
        // The command's first process is closed to the broker until it runs its program, and is in init's folder.
        (Err(Errno::ACCESS), FileRef::Path { at, .. }) => {
            let status = std::fs::metadata(&at.path).ok()?;
            ((status.dev(), status.ino()), status.mode(), std::fs::canonicalize(&at.path).ok()?)
        }
        _ => return None,
    };
    (mode & libc::S_IFMT == libc::S_IFREG && mode & 0o111 != 0).then_some((id, real))
}

fn working_directory(caller: &Caller) -> String {
    let own = std::fs::read_link(format!("/proc/{}/cwd", caller.thread));
    own.or_else(|_| std::env::current_dir()).unwrap_or_default().display().to_string()
}

/// The arguments, with the program's true name in place of a false one.
fn shown(name: &str, argv: &[String]) -> Vec<String> {
    let mut argv = argv.to_vec();
    if let Some(claimed) = argv.first_mut().filter(|claimed| !name_of(claimed).starts_with(name)) {
        *claimed = name.to_owned();
    }
    argv
}

fn find(search_path: &[PathBuf], name: &str) -> impl Iterator<Item = FileId> {
    search_path.iter().filter_map(move |folder| folder.join(name).metadata().ok()).map(|it| (it.dev(), it.ino()))
}

fn name_of(path: &impl AsRef<Path>) -> &str {
    path.as_ref().file_name().and_then(OsStr::to_str).unwrap_or_default()
}
