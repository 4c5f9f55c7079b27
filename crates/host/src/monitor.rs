//! Reads Seatbelt's refusals from the system log, which is the only place where macOS reports them.
//!
//! One `log stream` serves all of a host's commands. Each entry carries the mark of the profile that refused.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use cordon_platform::macos::log_line::Refusal;
use cordon_protocol::messages::Report;
use cordon_protocol::outcome::Status;
use cordon_proxy::tasks;
use cordon_rules::files::FileRules;
use parking_lot::Mutex;

/// How long to wait for the first line of `log stream`, which shows that it is listening.
const START_TIMEOUT: Duration = Duration::from_millis(if cfg!(test) { 60_000 } else { 500 });
/// The log runs behind. A command that failed is likely to have been refused something, so its result waits this long.
const USUAL_DELAY: Duration = Duration::from_millis(100);
/// For this long after a command has ended, its refusals still become events.
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// A host's connection to the system log.
#[derive(Default)]
pub struct Monitor {
    /// The input of the process that relays the log, which ends when this closes.
    relay: Mutex<Option<ChildStdin>>,
    shared: Arc<Shared>,
}

/// What the monitor shares with the thread that reads the log.
#[derive(Default)]
struct Shared {
    /// By the mark of each one's command.
    listeners: Mutex<HashMap<String, Weak<Listener>>>,
    /// What the relay said when it ended.
    failure: Mutex<Option<String>>,
}

/// Receives one command's refusals for as long as it is kept.
pub struct Listener {
    rules: FileRules,
    on_report: Box<dyn Fn(Report) + Send + Sync>,
}

impl Monitor {
    /// Has Cordon's executable relay the log, unless it has been asked to already. The error is a warning for the user.
    pub fn start(&self, executable: &Path) -> Result<(), String> {
        self.start_with(Command::new(executable).arg("--log").env_clear())
    }

    fn start_with(&self, relay: &mut Command) -> Result<(), String> {
        let started = self.spawn_once(relay).map_err(|error| error.to_string());
        started.and_then(|()| self.shared.failure.lock().clone().map_or(Ok(()), Err)).map_err(|cause| {
            format!("refused files and sockets go unreported, because the system log cannot be read: {cause}")
        })
    }

    /// Passes on the refusals that carry `mark`. `rules` supply the reason for each.
    pub fn listen(
        &self,
        mark: String,
        rules: FileRules,
        on_report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Arc<Listener> {
        let listener = Arc::new(Listener { rules, on_report: Box::new(on_report) });
        let mut listeners = self.shared.listeners.lock();
        listeners.retain(|_, listener| listener.strong_count() > 0);
        listeners.insert(mark, Arc::downgrade(&listener));
        listener
    }

    fn spawn_once(&self, command: &mut Command) -> io::Result<()> {
        let mut relay = self.relay.lock();
        if relay.is_none() {
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            let (input, shared, (ready, is_ready)) = (child.stdin.take(), self.shared.clone(), mpsc::sync_channel(1));
            std::thread::Builder::new().spawn(move || shared.read_log(child, &ready))?;
            *relay = input;
            // This also returns when the thread ends, by which time it has recorded the failure.
            let _ = is_ready.recv_timeout(START_TIMEOUT);
        }
        Ok(())
    }
}

impl Shared {
    fn read_log(&self, mut relay: Child, ready: &mpsc::SyncSender<()>) {
        let lines = relay.stdout.take().into_iter().flat_map(|output| BufReader::new(output).split(b'\n'));
        for line in lines.map_while(io::Result::ok) {
            let _ = ready.try_send(());
            Refusal::parse(&line).inspect(|refusal| self.deliver(refusal));
        }
        let mut said = String::new();
        let _ = relay.stderr.take().map(|mut errors| errors.read_to_string(&mut said));
        let _ = relay.wait();
        *self.failure.lock() = Some(said.lines().next().unwrap_or("`log stream` has ended").to_owned());
    }

    fn deliver(&self, refusal: &Refusal) {
        let Some(listener) = self.listeners.lock().get(&refusal.mark).and_then(Weak::upgrade) else { return };
        match refusal.to_report(&listener.rules) {
            Some(report) => (listener.on_report)(report),
            None => tracing::debug!("Seatbelt refused {} {:?}", refusal.operation, refusal.target),
        }
    }
}

impl Listener {
    /// Gives the log time to catch up with a command that has ended.
    pub async fn finish(self: Arc<Self>, status: Status) {
        if matches!(status, Status::Exited(1..)) {
            tokio::time::sleep(USUAL_DELAY).await;
        }
        tasks::spawn(async move {
            tokio::time::sleep(LONGEST_DELAY).await;
            drop(self);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn relay(script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_log_that_cannot_be_read_gives_a_warning_each_time() {
        let monitor = Monitor::default();
        for _ in 0..2 {
            let warning = monitor.start_with(&mut relay("echo 'log: Must be admin' >&2; exit 77")).unwrap_err();
            assert!(warning.contains("go unreported") && warning.ends_with("log: Must be admin"), "{warning}");
        }
    }

    #[test]
    fn a_refusal_reaches_the_listener_with_its_mark() {
        let (monitor, (sender, reports)) = (Monitor::default(), mpsc::channel());
        let _listener = monitor.listen("mine".into(), FileRules::default(), move |report| drop(sender.send(report)));
        let entry = |path, mark| {
            format!(r#"'{{"processID":0,"eventMessage":"Sandbox: sh(9) deny(1) file-write-data {path}\n{mark}"}}'"#)
        };
        let script = format!(r"printf '%s\n' Filtering {} {}; cat", entry("/other", "theirs"), entry("/own", "mine"));
        assert_eq!(monitor.start_with(&mut relay(&script)), Ok(()));
        assert!(matches!(reports.recv(), Ok(Report::File { path, .. }) if path == "/own"));
    }
}
