//! One running command, as its sandbox sees it.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use cordon_platform::backend;
use cordon_policy::host::Destination;
use cordon_policy::{Layer, Policy, Strictness};
use cordon_protocol::messages::Order;
use cordon_protocol::outcome::{Status, Termination, Usage};
use cordon_protocol::{Error, Result};
use cordon_proxy::inspect::secrets::Secrets;
use cordon_proxy::{Answer, CommandContext, Gate, Pending, Refused};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::approvals::Approvals;
use super::events::{Event, Kind, Violation, clean_reason, first_units};
use super::grants::host_grant;
use super::mailbox::{self, Question};
use super::state::SandboxState;
use super::ticket::RunOptions;
use crate::changes::history::Change;
use crate::changes::tracker::TrackedCommand;

/// A command is told of this many different refusals in a period. More are only counted.
const MAX_VIOLATIONS: usize = 200;
const PERIOD: Duration = Duration::from_secs(60);
/// srt names a command that has no id by the start of its text.
const KEY_LENGTH: usize = 100;
const MAX_SERVERS: usize = 4096;
const MAX_TEXT_IN_VIOLATION: usize = 4096;

pub struct Command {
    pub sandbox: Arc<SandboxState>,
    pub run: u64,
    pub id: String,
    pub text: String,
    pub options: RunOptions,
    pub gate: OnceLock<Weak<Gate>>,
    /// The launcher's id.
    pub pid: u32,
    /// The id of the process that does the launcher's work, if the launcher has forked.
    pub forked_supervisor: OnceLock<u32>,
    pub init: OnceLock<u32>,
    /// Whether the sandbox's other commands may signal its processes.
    pub shares_processes: AtomicBool,
    has_left_orphans: AtomicBool,
    pub secrets: OnceLock<Secrets>,
    /// Only with `changes.track`.
    pub tracked: OnceLock<Arc<TrackedCommand>>,
    pub approvals: Approvals,
    /// Set once its tree is dead, before that is reported. It stays in the sandbox's list a little longer, for `close`.
    pub has_ended: AtomicBool,
    started: Instant,
    orders: mpsc::UnboundedSender<Order>,
    /// The sandbox's policy when last looked at, and this command's policy over it.
    derived: Mutex<Option<(Arc<Policy>, Arc<Policy>)>>,
    violations: Mutex<Violations>,
    /// While a lasting shell runs something: that run's text, and its own violations.
    shell_run: Mutex<Option<(String, Violations)>>,
    /// The inodes of the latest sockets that it listened on, where loopback is the host's.
    servers: Mutex<VecDeque<u64>>,
    /// With the process that it reads beneath.
    usage_reader: Mutex<Option<(u32, backend::UsageReader)>>,
}

#[derive(Default)]
struct Violations {
    kept: Vec<Violation>,
    seen: HashSet<(Kind, String, String)>,
    since: Option<Instant>,
    /// How many went unreported, and the kind of the last.
    left_out: Option<(u64, Kind)>,
}

impl Command {
    pub fn new(
        sandbox: Arc<SandboxState>,
        run: u64,
        options: RunOptions,
        text: String,
        pid: u32,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Order>) {
        let (orders, inbox) = mpsc::unbounded_channel();
        let id = options.command_id.clone().unwrap_or_else(|| first_units(&text, KEY_LENGTH).to_owned());
        let command = Self {
            approvals: Approvals::new(&id),
            id,
            text: options.command_text.clone().unwrap_or(text),
            sandbox,
            run,
            options,
            gate: OnceLock::new(),
            secrets: OnceLock::new(),
            tracked: OnceLock::new(),
            pid,
            forked_supervisor: OnceLock::new(),
            init: OnceLock::new(),
            shares_processes: AtomicBool::new(false),
            has_left_orphans: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            started: Instant::now(),
            orders,
            derived: Mutex::default(),
            violations: Mutex::default(),
            shell_run: Mutex::default(),
            servers: Mutex::default(),
            usage_reader: Mutex::default(),
        };
        (Arc::new(command), inbox)
    }

    /// `base` with what this command brings of its own.
    pub fn policy_over(&self, base: &Arc<Policy>) -> Result<Arc<Policy>> {
        Ok(match &self.options.custom {
            Some((custom, cwd)) => Arc::new(base.overridden(&Layer::new(custom.clone(), Strictness::Manager)?, cwd)?.0),
            None if self.options.layers.is_empty() => base.clone(),
            None => Arc::new(base.layered(&Layer::strict(self.options.layers.clone())?)?),
        })
    }

    /// Whether one of its own layers has this top-level key.
    pub fn has_own_key(&self, key: &str) -> bool {
        self.options.layers.iter().any(|layer| layer.get(key).is_some())
    }

    pub fn order(&self, order: Order) {
        // It fails only when the command has already ended.
        let _ = self.orders.send(order);
    }

    pub fn disconnect(&self) {
        self.gate.get().and_then(Weak::upgrade).inspect(|gate| gate.drop_connections());
    }

    pub fn note_server(&self, inode: u64) {
        let mut servers = self.servers.lock();
        servers.truncate(MAX_SERVERS - 1);
        servers.push_front(inode);
    }

    pub fn has_server(&self, inode: u64) -> bool {
        self.servers.lock().contains(&inode)
    }

    /// The id of the process that supervises its tree.
    pub fn supervisor(&self) -> u32 {
        self.forked_supervisor.get().copied().unwrap_or(self.pid)
    }

    /// Whether its own process has ended, and others were left running.
    pub fn has_left_orphans(&self) -> bool {
        self.has_left_orphans.load(Ordering::Relaxed)
    }

    /// What its tree has used so far, apart from the wall-clock time.
    pub fn usage(&self) -> Usage {
        // macOS finds a tree by a mark that is made from the launcher's id.
        let top = if cfg!(target_os = "macos") { self.pid } else { self.supervisor() };
        let mut reader = self.usage_reader.lock();
        reader.take_if(|(known, _)| *known != top);
        reader.get_or_insert_with(|| (top, backend::UsageReader::beneath(top))).1.read()
    }

    /// Its entry in `commands()`.
    pub fn describe(&self) -> Value {
        let exited = self.has_left_orphans();
        let mut usage = self.usage();
        let pid = if exited { self.supervisor() } else { self.pid };
        usage.wall_ms = self.started.elapsed().as_secs_f64() * 1000.0;
        json!({ "commandId": self.id, "command": self.text, "pid": pid, "exited": exited, "usage": usage })
    }

    pub fn emit(&self, event: &Event) {
        self.sandbox.reporter.emit(self.policy().config.name.as_deref(), self.run, event);
    }

    pub fn warn(&self, message: String) {
        tracing::warn!("{message}");
        self.emit(&Event::Warning { command_id: self.id.clone(), message });
    }

    pub fn record(&self, mut violation: Violation) {
        let (policy, line) = (self.policy(), violation.line());
        let is_file = matches!(violation.kind, Kind::Read | Kind::Write | Kind::UnixSocket);
        let is_wanted = !is_file || self.sandbox.options.reports_files || policy.config.filesystem.report_reads;
        let mut shell_run = self.shell_run.lock();
        let is_named = |text: &String| self.text.contains(text) || shell_run.iter().any(|(run, _)| run.contains(text));
        let ignored = policy.config.ignore_violations.iter().filter(|(text, _)| *text == "*" || is_named(text));
        tracing::debug!("{line}");
        if !is_wanted || ignored.flat_map(|(_, parts)| parts).any(|part| line.contains(part)) {
            return;
        }
        violation.command_id = self.id.clone();
        let is_new = match &mut *shell_run {
            Some((_, violations)) => violations.admit(&violation),
            None => self.violations.lock().admit(&violation),
        };
        if is_new {
            self.announce(violation);
        }
    }

    /// Counts violations afresh, as those of one run of a lasting shell.
    pub fn start_shell_run(&self, text: String) {
        *self.shell_run.lock() = Some((text, Violations::default()));
    }

    /// Returns that run's violations.
    pub fn end_shell_run(&self) -> Vec<Violation> {
        self.approvals.reset(&self.id);
        let ended = self.shell_run.lock().take();
        ended.map(|(_, violations)| self.with_summary(violations)).unwrap_or_default()
    }

    /// What `list` finds in the record of its changes, if they are tracked.
    pub fn list_changes(&self, list: impl FnOnce(&TrackedCommand) -> io::Result<Vec<Change>>) -> Option<Vec<Change>> {
        let listed = list(self.tracked.get()?);
        listed.inspect_err(|error| self.warn(format!("the command's changes cannot be listed: {error}"))).ok()
    }

    /// Reports the end of its own process. The rest of its tree goes on until [`Self::finish`].
    pub fn exit_leaving_orphans(&self, ending: Termination, changes: Option<Vec<Change>>) {
        self.has_left_orphans.store(true, Ordering::Relaxed);
        self.report_exit(ending, None, changes);
    }

    /// Reports the end of its whole tree.
    pub fn finish(&self, ending: Termination, failure: Option<Error>, changes: Option<Vec<Change>>) {
        self.has_ended.store(true, Ordering::Relaxed);
        self.approvals.reset(&self.id);
        if !self.has_left_orphans() {
            self.report_exit(ending, failure, changes);
        } else if let Some(cause) = ending.limit.map(|it| it.to_string()).or(failure.map(|it| it.to_string())) {
            self.warn(format!("what command {:?} left running has been ended: {cause}", self.id));
        }
    }

    fn report_exit(&self, ending: Termination, failure: Option<Error>, changes: Option<Vec<Change>>) {
        let violations = std::mem::take(&mut *self.violations.lock());
        let violations = self.with_summary(violations);
        let (exit_code, signal) = match ending.status {
            Status::Exited(code) => (Some(code), None),
            Status::Signalled(number) => {
                let name = nix::sys::signal::Signal::try_from(number).map(|signal| signal.as_str().to_owned());
                (None, Some(name.unwrap_or_else(|_| format!("SIG{number}"))))
            }
        };
        let usage = Usage { wall_ms: self.started.elapsed().as_secs_f64() * 1000.0, ..ending.usage };
        let (command_id, limit) = (self.id.clone(), ending.limit);
        let (failure, failure_code) = failure.map(|error| (error.to_string(), error.launch_code())).unzip();
        let orphans = ending.orphans;
        self.emit(&Event::Exit {
            command_id,
            exit_code,
            signal,
            limit,
            usage,
            orphans,
            violations,
            changes,
            failure,
            failure_code,
        });
    }

    /// The violations that were kept, and one more that says how many were left out.
    fn with_summary(&self, mut violations: Violations) -> Vec<Violation> {
        if let Some((count, kind)) = violations.left_out {
            let mut summary = Violation::new(kind, format!("{count} more"), "too many refusals to list", None);
            summary.command_id = self.id.clone();
            violations.kept.push(summary.clone());
            self.announce(summary);
        }
        violations.kept
    }

    fn announce(&self, violation: Violation) {
        self.emit(&Event::Violation { violation, command: first_units(&self.text, MAX_TEXT_IN_VIOLATION).to_owned() });
    }
}

impl Violations {
    /// Whether this is news. Repeats are folded, and a flood is cut off.
    fn admit(&mut self, violation: &Violation) -> bool {
        if self.since.is_none_or(|since| since.elapsed() > PERIOD) {
            self.seen.clear();
            self.since = Some(Instant::now());
        }
        let key = (violation.kind, violation.target.clone(), violation.reason.clone());
        if self.seen.contains(&key) {
            return false;
        }
        // Each kind has its own allowance, so that a flood of writes cannot hide a connection.
        if self.seen.iter().filter(|(kind, ..)| *kind == violation.kind).count() >= MAX_VIOLATIONS {
            self.left_out = Some((self.left_out.map_or(0, |(count, _)| count) + 1, violation.kind));
            return false;
        }
        if self.kept.len() < 4 * MAX_VIOLATIONS {
            self.kept.push(violation.clone());
        }
        self.seen.insert(key)
    }
}

impl CommandContext for Command {
    fn policy(&self) -> Arc<Policy> {
        let current = self.sandbox.policy();
        let mut derived = self.derived.lock();
        match &*derived {
            Some((base, policy)) if Arc::ptr_eq(base, &current) => policy.clone(),
            _ => {
                // Where its own layer no longer fits the sandbox's policy, the command has no network.
                let policy = self.policy_over(&current).unwrap_or_else(|_| Arc::new(current.emptied()));
                derived.insert((current, policy)).1.clone()
            }
        }
    }

    fn is_offline(&self) -> bool {
        self.sandbox.is_offline()
    }

    fn has_own_entry(&self, destination: &Destination) -> bool {
        let lists = self.sandbox.command_lists.lock();
        self.options.command_id.as_ref().and_then(|id| lists.get(id)?.find(destination)).is_some()
    }

    fn can_ask(&self) -> bool {
        self.sandbox.options.asks
    }

    fn ask(&self, destination: &Destination) -> Pending<'_, Answer> {
        let mut questions = self.sandbox.questions.lock();
        questions.retain(|_, call| call.strong_count() > 0);
        let open = questions.get(destination).and_then(Weak::upgrade).filter(|call| !call.is_answered());
        let call = open.unwrap_or_else(|| {
            let question = Question::Host { destination: destination.clone(), command_id: self.id.clone() };
            Arc::new(self.sandbox.host.mailbox.ask(self.sandbox.id, question))
        });
        questions.insert(destination.clone(), Arc::downgrade(&call));
        Box::pin(async move {
            let reason = match call.wait().await {
                mailbox::Answer::Boolean(true) => return Ok(()),
                mailbox::Answer::Reason(reason) => clean_reason(&reason),
                _ => String::new(),
            };
            Err(if reason.is_empty() { "user denied".into() } else { reason })
        })
    }

    fn refused(&self, destination: &Destination, reason: &str, how: Refused) {
        let grant = host_grant(destination).filter(|_| how != Refused::ByDeny);
        let violation = Violation::new(Kind::Connect, destination.to_string(), reason, grant);
        self.record(Violation { blocked: how != Refused::OnlyInReport, ..violation });
    }

    fn allowed(&self, destination: &Destination) {
        tracing::debug!("allow network-outbound {destination}");
        if self.sandbox.reporter.audit.is_some() {
            self.emit(&Event::Connection { command_id: self.id.clone(), target: destination.to_string() });
        }
    }
}
