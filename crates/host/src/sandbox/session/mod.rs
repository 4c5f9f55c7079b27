//! The host's side of one launch: hands out the plan, then follows the command's tree to its end.

mod asking;
mod descriptors;
pub mod platform;
mod preparation;
mod reports;
mod watchdog;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cordon_policy::Policy;
use cordon_protocol::link::borrowed;
use cordon_protocol::messages::{Hello, Order, Report};
use cordon_protocol::outcome::{Limit, NOT_STARTED, Status, Termination};
use cordon_protocol::{Error, Result};
use cordon_proxy::tasks;
use cordon_proxy::{CommandContext, Gate};
use cordon_sys as sys;
use tokio::net::unix::pipe::Receiver;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use self::platform::{Placement, Platform, Shared};
use self::reports::SessionResources;
use self::watchdog::Watchdog;
use crate::changes::history::Change;
use crate::changes::tracker::{Next, TrackedCommand};
use crate::link::AsyncLink;
use crate::monitor::Listener;
use crate::sandbox::command::Command;
use crate::sandbox::commands::Commands;
use crate::sandbox::events::Event;
use crate::sandbox::ticket::Ticket;

/// How long what a command sent just before its end may take to be delivered.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long init gets to end its tree after the launcher has gone, before the host helps it.
const INIT_TIMEOUT: Duration = Duration::from_millis(200);

/// One launcher, and what the host holds for it.
struct Session {
    commands: Arc<Commands>,
    command: Arc<Command>,
    link: AsyncLink,
    orders: mpsc::UnboundedReceiver<Order>,
    watchdog: Watchdog,
    resources: SessionResources,
}

/// What the host holds for a launcher that has its plan.
struct Launched {
    platform: &'static dyn Platform,
    gate: Arc<Gate>,
    shared: Shared,
    /// Network namespaces that the next command can have when this one is done with them.
    spare: Vec<OwnedFd>,
    refusals: Option<Arc<Listener>>,
    placement: Option<Placement>,
}

/// Why a launcher was never given a plan.
enum NotLaunched {
    Failed(Error),
    /// By an order, or by this limit.
    Killed(Option<Limit>),
}

/// Serves one launcher, under `snapshot` if its ticket fixed the policy. `at_end` runs before the launcher may exit.
pub async fn serve(
    commands: Arc<Commands>,
    snapshot: Option<Arc<Policy>>,
    ticket: Ticket,
    link: AsyncLink,
    hello: Hello,
    at_end: impl FnOnce(),
) -> io::Result<()> {
    let withheld = descriptors::withheld(&hello.descriptors, ticket.options.descriptors.as_deref());
    let (command, orders) =
        Command::new(commands.sandbox.clone(), ticket.run, ticket.options, hello.command, hello.pid);
    let key = commands.insert(&command);
    let (watchdog, resources) = Default::default();
    let mut session = Session { commands, command, link, orders, watchdog, resources };

    let (termination, last_word) = match session.launch(snapshot, hello.cwd, withheld).await {
        Ok(launched) => (session.follow(launched).await, Order::Done),
        Err(NotLaunched::Killed(limit)) => (session.killed(limit), Order::Kill),
        Err(NotLaunched::Failed(error)) => {
            session.resources.failure = Some(error.clone());
            (Termination::of(Status::Exited(NOT_STARTED)), Order::Refuse(error))
        }
    };
    let Session { commands, command, mut link, resources, .. } = session;
    command.finish(termination, resources.failure, list_changes(&command, TrackedCommand::finish).await);
    commands.remove(key);
    at_end();
    link.send(&last_word, &[]).await?;
    if !resources.slow_to_close.is_empty() {
        // Closing the last descriptor of a mount namespace or of inotify is slow. The host waits for the launcher to
        // exit and closes them afterwards, so that the caller does not wait for it.
        let _ = timeout(DRAIN_TIMEOUT, link.receive::<Report>()).await;
        if !has_one_thread() {
            spawn_blocking(move || drop(resources.slow_to_close));
        }
    }
    Ok(())
}

impl Session {
    /// Sends the launcher its outline and its plan.
    async fn launch(
        &mut self,
        snapshot: Option<Arc<Policy>>,
        launched_in: String,
        withheld: Vec<i32>,
    ) -> Result<Launched, NotLaunched> {
        let (command, sandbox) = (self.command.clone(), self.command.sandbox.clone());
        let (policy, launch, shared) =
            self.unless_ended(move |command| preparation::outline(command, snapshot, withheld)).await?;
        self.watchdog = Watchdog::new(&launch.outline);
        let platform = platform::of(&policy);
        command.shares_processes.store(shared.keeps_orphans, Ordering::Relaxed);
        let stand_ins =
            if sandbox.options.shares_network { sandbox.networks.stand_ins.clone() } else { Arc::default() };
        let gate = Gate::new(command.clone(), sandbox.host.proxy.clone(), stand_ins, launch.password.clone());
        let _ = command.gate.set(Arc::downgrade(&gate));

        let can_use_spare = shared.network.is_none() && shared.processes.is_none() && launch.outline.run_as.is_none();
        let spare = if can_use_spare { sandbox.networks.take_spare(&sandbox.host) } else { Vec::new() };
        let mut namespaces = shared.network.as_ref().map_or_else(|| borrowed(&spare), |network| network.namespaces());
        namespaces.extend(shared.processes.iter().flat_map(|processes| processes.namespaces()));
        // The launcher enters its namespaces while the workspace is searched. If it has gone, `follow` hears of that.
        let _ = self.link.send(&Order::Prepare(Box::new(launch.clone())), &namespaces).await;
        drop(namespaces);

        let (mut plan, backend, mut placement) =
            self.unless_ended(move |command| preparation::plan(command, &policy, launch)).await?;
        plan.files.warnings.drain(..).for_each(|warning| command.warn(warning));
        let cwd = plan.cwd.as_ref().map_or(launched_in, |cwd| cwd.display().to_string());
        command.emit(&Event::Start { command_id: command.id.clone(), command: command.text.clone(), cwd, backend });
        sandbox.reporter.ensure_log_is_whole().map_err(NotLaunched::Failed)?;
        let refusals = platform.monitor(&command, &plan);
        let init = placement.as_mut().and_then(|placement| placement.init.take());
        let _ = self.link.send(&Order::Go(Box::new(plan)), &borrowed(init.as_slice())).await;
        Ok(Launched { platform, gate, shared, spare, refusals, placement })
    }

    /// Does work that may stall on another thread, and stops waiting for it at an order to end or at the timeout.
    async fn unless_ended<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Arc<Command>) -> Result<T> + Send + 'static,
    ) -> Result<T, NotLaunched> {
        let command = self.command.clone();
        if has_one_thread() && !self.watchdog.has_timeout() {
            // The command line's host gets no orders, and is quicker without a second thread.
            return work(&command).map_err(NotLaunched::Failed);
        }
        let mut task = spawn_blocking(move || work(&command));
        loop {
            tokio::select! {
                biased;
                done = &mut task => {
                    let done = done.unwrap_or_else(|_| Err(Error::Refused("planning it failed".into())));
                    return done.map_err(NotLaunched::Failed);
                }
                Some(order) = self.orders.recv() => match order {
                    Order::Terminate => return Err(NotLaunched::Failed(Error::Closed)),
                    Order::Abort | Order::Kill => return Err(NotLaunched::Killed(None)),
                    _ => {}
                },
                limit = self.watchdog.overdue() => return Err(NotLaunched::Killed(limit)),
            }
        }
    }

    /// Returns when the whole tree is dead, and all that it was refused has been heard.
    async fn follow(&mut self, mut launched: Launched) -> Termination {
        let mut overdue_by = None;
        let reported = loop {
            tokio::select! {
                biased;
                Some(order) = self.orders.recv() => {
                    self.watchdog.ordered(&order);
                    let _ = self.link.send(&order, &[]).await;
                }
                received = self.link.receive() => match received {
                    Ok((Report::Ended(termination), _)) => break Some(termination),
                    Ok((Report::Exited(termination), _)) => self.release_caller(termination, &launched).await,
                    Ok((report, mut attached)) => {
                        if matches!(report, Report::Init(_)) {
                            self.watchdog.init_has_started();
                        }
                        self.resources.take(&self.commands, &self.command, &launched.gate, report, attached.pop());
                    }
                    // What was lost may be the means to wait for the tree, so the launcher is heard to its end.
                    Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                        self.resources.give_up(&self.command, error);
                    }
                    Err(_) => break None,
                },
                limit = self.watchdog.overdue() => {
                    overdue_by = limit;
                    let _ = sys::kill(self.command.supervisor().cast_signed(), libc::SIGKILL);
                    break None;
                }
            }
        };
        if reported.is_some() {
            self.command.sandbox.networks.return_spare(&mut launched.spare);
        } else {
            let _ = self.link.send(&Order::Kill, &[]).await;
            self.wait_for_tree(launched.platform, launched.shared).await;
        }
        self.resources.release();
        let container_gone = launched.placement.as_ref().map(|placement| placement.container.gone.clone());
        if let Some(Placement { container, .. }) = launched.placement {
            container.release().await;
        }
        let termination = reported.unwrap_or_else(|| self.killed(overdue_by));
        if let Some(refusals) = launched.refusals {
            refusals.finish(termination.status).await;
        }
        tasks::spawn(async move {
            if let Some(mut gone) = container_gone {
                // This gate may carry another command's connection to a port of the host's.
                tokio::select! { () = launched.gate.idle() => {}, _ = gone.changed() => {} }
            }
            let _ = timeout(DRAIN_TIMEOUT, launched.gate.idle()).await;
            launched.gate.drop_connections();
        });
        termination
    }

    /// The command has ended, and its orphans go on.
    async fn release_caller(&mut self, termination: Termination, launched: &Launched) {
        self.watchdog.command_has_exited();
        if let Some(refusals) = launched.refusals.clone() {
            refusals.finish(termination.status).await;
        }
        let changes = list_changes(&self.command, |tracked| tracked.split(Next::Same)).await;
        self.command.exit_leaving_orphans(termination, changes);
        let _ = self.link.send(&Order::Done, &[]).await;
        if self.command.is_offline() {
            // Its sandbox was retired while it ran, and nobody would end them later.
            self.command.order(Order::Kill);
        }
    }

    /// For a launcher that went without reporting the end. Init then ends the tree.
    async fn wait_for_tree(&mut self, platform: &'static dyn Platform, shared: Shared) {
        // The descriptor need not be a pipe: it is only waited on, never read.
        if let Some((init, exit)) = self.resources.init.take()
            && let Ok(exit) = Receiver::from_owned_fd_unchecked(exit)
        {
            while timeout(INIT_TIMEOUT, exit.readable()).await.is_err() {
                platform.end_stalled_launch(init);
            }
        }
        let _ = spawn_blocking(move || platform.end_unsupervised(&shared)).await;
        if let Some(broker) = self.resources.broker.take() {
            let _ = broker.await;
        }
    }

    /// The end of a command whose launcher cannot report it.
    fn killed(&self, limit: Option<Limit>) -> Termination {
        if let Some(limit) = limit.filter(|_| !self.command.sandbox.options.reports_commands) {
            self.command.warn(format!("the command was ended by {limit}"));
        }
        Termination { limit, ..Termination::of(Status::Signalled(libc::SIGKILL)) }
    }
}

/// What a tracked command has changed. That takes a look at each file, so another thread does it.
async fn list_changes(
    command: &Arc<Command>,
    list: fn(&TrackedCommand) -> io::Result<Vec<Change>>,
) -> Option<Vec<Change>> {
    let command = command.tracked.get().map(|_| command.clone())?;
    spawn_blocking(move || command.list_changes(list)).await.ok()?
}

fn has_one_thread() -> bool {
    Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread
}
