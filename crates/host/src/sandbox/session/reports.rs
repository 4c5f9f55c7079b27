//! Acts on what a launcher and its broker report while the tree lives.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use cordon_platform::backend;
use cordon_protocol::Error;
use cordon_protocol::link::borrowed;
use cordon_protocol::messages::{Endpoint, Order, Report};
use cordon_proxy as proxy;
use cordon_proxy::tasks;
use cordon_proxy::{CommandContext, Gate, dns};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinHandle;

use crate::link::AsyncLink;
use crate::sandbox::command::Command;
use crate::sandbox::commands::Commands;
use crate::sandbox::events::{Event, Kind, Violation};

/// What the launcher has handed over, and has to be undone or awaited when the tree ends.
#[derive(Default)]
pub struct SessionResources {
    listeners: Vec<JoinHandle<()>>,
    placeholders: backend::Placeholders,
    /// The task that answers the broker.
    pub broker: Option<JoinHandle<()>>,
    /// Init's id, and a descriptor that can be read once it has ended.
    pub init: Option<(u32, OwnedFd)>,
    pub slow_to_close: Vec<OwnedFd>,
    /// Why the command never started.
    pub failure: Option<Error>,
}

impl SessionResources {
    /// Acts on one report from the launcher. If that fails, the command is ended.
    pub fn take(
        &mut self,
        commands: &Arc<Commands>,
        command: &Arc<Command>,
        gate: &Arc<Gate>,
        report: Report,
        attached: Option<OwnedFd>,
    ) {
        if let Err(error) = self.try_to_take(commands, command, gate, report, attached) {
            self.give_up(command, error);
        }
    }

    /// Ends a command that the host cannot serve.
    pub fn give_up(&mut self, command: &Command, error: io::Error) {
        self.failure = Some(Error::System { step: "serve the command".into(), source: error.into() });
        command.order(Order::Kill);
    }

    /// Call it once the tree is dead.
    pub fn release(&mut self) {
        self.listeners.drain(..).for_each(|listener| listener.abort());
        std::mem::take(&mut self.placeholders).release();
    }

    fn try_to_take(
        &mut self,
        commands: &Arc<Commands>,
        command: &Arc<Command>,
        gate: &Arc<Gate>,
        report: Report,
        attached: Option<OwnedFd>,
    ) -> io::Result<()> {
        match (report, attached) {
            (Report::Listener(Endpoint::Dns), Some(socket)) => {
                let socket = UdpSocket::from_std(nonblocking(socket)?)?;
                self.listeners.push(tasks::spawn(dns::serve(socket, gate.stand_ins.clone())));
            }
            (Report::Listener(endpoint), Some(socket)) => {
                let listener = TcpListener::from_std(nonblocking(socket)?)?;
                self.listeners.push(tasks::spawn(proxy::accept(gate.clone(), listener, endpoint)));
            }
            (Report::Broker, Some(socket)) => {
                self.broker = Some(tasks::spawn(hear_broker(
                    commands.clone(),
                    command.clone(),
                    gate.clone(),
                    AsyncLink::new(socket.into())?,
                )));
            }
            (Report::Supervisor(pid), _) => _ = command.forked_supervisor.set(pid),
            (Report::Init(pid), exit) => {
                let _ = command.init.set(pid);
                self.init = exit.map(|exit| (pid, exit));
            }
            (Report::Placeholder(path), Some(lock)) => self.placeholders.adopt(path.as_ref(), lock),
            (Report::Discard, descriptor) => self.slow_to_close.extend(descriptor),
            (Report::Failed(reason), _) => self.failure = Some(reason),
            (report, _) => note(command, report),
        }
        Ok(())
    }
}

async fn hear_broker(commands: Arc<Commands>, command: Arc<Command>, gate: Arc<Gate>, mut link: AsyncLink) {
    loop {
        let mut given = Vec::new();
        let admitted = match link.receive().await {
            Ok((Report::Recorder, _)) => {
                given.extend(command.tracked.get().into_iter().flat_map(|tracked| tracked.take_broker_descriptors()));
                true
            }
            Ok((Report::Connection(endpoint), mut attached)) => {
                let client = attached.pop().and_then(|socket| TcpStream::from_std(nonblocking(socket).ok()?).ok());
                client.is_some_and(|client| proxy::adopt(&gate, client, endpoint))
            }
            Ok((Report::AreOwnServers(inodes), _)) => {
                inodes.iter().all(|inode| commands.may_reach_server(&command, *inode))
            }
            Ok((Report::IsAnyAnInit(ancestors), _)) => commands.has_shared_init_among(&ancestors),
            Ok((Report::Approval(approval), mut attached)) => attached
                .pop()
                .map(|socket| tasks::spawn(super::asking::answer(command.clone(), approval, socket)))
                .is_some(),
            Ok((Report::IsHostPort(port), _)) => command.policy().network.host_ports().contains(&port),
            Ok((report, _)) => {
                note(&command, report);
                true
            }
            Err(_) => return,
        };
        if link.send(&Order::Admit(admitted), &borrowed(&given)).await.is_err() {
            return;
        }
    }
}

/// Turns a report into a violation or an event.
pub fn note(command: &Command, report: Report) {
    match report {
        Report::File { access, path, denial } => {
            command.record(Violation::of_file(access, Path::new(&path), &denial, &command.policy()))
        }
        Report::UnixSocket(path) => {
            let grant = path
                .to_str()
                .filter(|path| path.starts_with('/'))
                .map(|path| json!({ "network": { "allowUnixSockets": [path] } }));
            let reason = "no entry of network.allowUnixSockets covers it";
            command.record(Violation::new(Kind::UnixSocket, path.display().to_string(), reason, grant));
        }
        Report::Created(entry) => command.sandbox.planner.created.insert(entry),
        Report::Program { line, reason } => command.record(Violation::new(Kind::Program, line, &reason, None)),
        Report::Server(inode) => command.note_server(inode),
        Report::Warning(message) => command.warn(message),
        Report::NearLimit { limit, current, max } => {
            command.emit(&Event::LimitWarning { command_id: command.id.clone(), limit, current, max });
        }
        other => tracing::debug!("unexpected report: {other:?}"),
    }
}

fn nonblocking<T: From<OwnedFd>>(socket: OwnedFd) -> io::Result<T> {
    rustix::io::ioctl_fionbio(socket.as_fd(), true)?;
    Ok(socket.into())
}
