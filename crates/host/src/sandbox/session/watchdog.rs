//! When the host gives up on a launcher.
//!
//! A launcher holds its command's timeout and obeys orders by itself. It cannot while a file system has stalled one of
//! its own calls, or while it is stopped. So the host keeps the time too, and kills a launcher that is overdue.

use std::time::Duration;

use cordon_protocol::messages::Order;
use cordon_protocol::outcome::Limit;
use cordon_protocol::plan::Outline;
use tokio::time::Instant;

/// A launch may take as long as the command's timeout, and at least this long, since a first search can be slow.
const SHORTEST_LAUNCH_TIMEOUT: Duration = Duration::from_secs(1);
/// The same where a container may have to start first.
const SHORTEST_CONTAINER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a launcher that is still setting up gets to obey an order to end.
const PATIENCE_DURING_SETUP: Duration = Duration::from_millis(500);
/// The same once it supervises. This is longer than its own patience with init, so that it acts first if it can.
const PATIENCE: Duration = Duration::from_secs(3);

/// The deadlines of one launcher.
#[derive(Default)]
pub struct Watchdog {
    timeout: Option<Duration>,
    grace: Duration,
    timeout_due: Option<Instant>,
    /// When the tree should be dead, going by the orders so far.
    kill_due: Option<Instant>,
    /// When it was first ordered to end, while it is still setting up.
    ordered_during_setup: Option<Instant>,
    has_init: bool,
}

impl Watchdog {
    /// Starts timing a launch.
    pub fn new(Outline { limits, linux, .. }: &Outline) -> Self {
        let shortest = if linux.in_container { SHORTEST_CONTAINER_TIMEOUT } else { SHORTEST_LAUNCH_TIMEOUT };
        let (timeout, grace) = (limits.timeout(), limits.grace());
        let timeout_due = timeout.and_then(|timeout| from_now(timeout.max(shortest)));
        Self { timeout, grace, timeout_due, ..Self::default() }
    }

    /// The set-up is done, and the command's own time starts.
    pub fn init_has_started(&mut self) {
        (self.has_init, self.ordered_during_setup) = (true, None);
        self.timeout_due = self.timeout.and_then(|timeout| from_now(timeout.saturating_add(self.grace)));
    }

    /// The timeout does not count for what the command has left running.
    pub fn command_has_exited(&mut self) {
        self.timeout_due = None;
    }

    /// Takes note of an order that is being sent.
    pub fn ordered(&mut self, order: &Order) {
        let due = match order {
            Order::Kill => from_now(Duration::ZERO),
            Order::Abort => from_now(self.grace),
            Order::Terminate => None,
            _ => return,
        };
        self.kill_due = self.kill_due.into_iter().chain(due).min();
        if !self.has_init {
            self.ordered_during_setup.get_or_insert_with(Instant::now);
        }
    }

    /// Resolves when the launcher is overdue, with the limit that made it so. It then never resolves again.
    pub async fn overdue(&mut self) -> Option<Limit> {
        let (by_timeout, by_order) = match self.has_init {
            true => (later(self.timeout_due, PATIENCE), later(self.kill_due, PATIENCE)),
            false => (self.timeout_due, later(self.ordered_during_setup, PATIENCE_DURING_SETUP)),
        };
        let Some(deadline) = by_timeout.into_iter().chain(by_order).min() else { return std::future::pending().await };
        tokio::time::sleep_until(deadline).await;
        *self = Self::default();
        (by_timeout == Some(deadline)).then_some(Limit::Time)
    }

    /// Whether a timeout is running.
    pub fn has_timeout(&self) -> bool {
        self.timeout_due.is_some()
    }
}

fn from_now(wait: Duration) -> Option<Instant> {
    later(Some(Instant::now()), wait)
}

/// `None` also for a time so far off that it never comes.
fn later(time: Option<Instant>, wait: Duration) -> Option<Instant> {
    time?.checked_add(wait).filter(|_| wait.as_secs() <= u32::MAX.into())
}
