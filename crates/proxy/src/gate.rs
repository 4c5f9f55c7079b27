//! The one place that decides a connection: by name, then by address, and only then dials.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use cordon_policy::Policy;
use cordon_policy::config::NetworkMode;
use cordon_policy::host::{Destination, Host, aliases};
use cordon_policy::judgement::Visibility;
use cordon_policy::network::{Listing, NOT_LISTED};
use cordon_policy::parent_proxy::{ParentProxy, Protocol};
use tokio::sync::{Semaphore, watch};

use crate::budget::{Budget, Shared};
use crate::callbacks::Exchange;
use crate::context::{CommandContext, Refused};
use crate::dial;
use crate::dns::StandIns;
use crate::failure::Failure;
use crate::stream::{Socket, Stream};
use crate::trust::Trust;

/// Name lookups hold a thread each.
const MAX_LOOKUPS: usize = 16;

/// Decides and makes the connections of one command, and owns the tasks that carry them.
pub struct Gate {
    pub command: Arc<dyn CommandContext>,
    pub shared: Arc<Shared>,
    pub stand_ins: Arc<StandIns>,
    pub password: String,
    pub budget: Budget,
    pub(super) trust: Trust,
    lookups: Semaphore,
    /// Each task holds a receiver, and ends at the next send.
    tasks: watch::Sender<()>,
}

/// Proof that a destination was allowed by name.
#[derive(Clone)]
pub struct Admitted {
    pub destination: Destination,
    pub policy: Arc<Policy>,
    /// Whether an entry or the owner allowed this very host, and not a wildcard or `monitor` mode. Only then may it be
    /// a loopback or metadata address.
    is_named: bool,
}

/// A proxy that traffic goes on to.
#[derive(Clone, PartialEq)]
pub enum Hop {
    Parent(ParentProxy),
    /// An HTTP proxy on this Unix socket.
    Unix(PathBuf),
}

impl Gate {
    /// `password` is what clients of an authenticated port have to show.
    pub fn new(
        command: Arc<dyn CommandContext>,
        shared: Arc<Shared>,
        stand_ins: Arc<StandIns>,
        password: String,
    ) -> Arc<Self> {
        Arc::new(Self {
            budget: Budget::new(shared.per_command),
            command,
            shared,
            stand_ins,
            password,
            trust: Trust::default(),
            lookups: Semaphore::new(MAX_LOOKUPS),
            tasks: watch::Sender::new(()),
        })
    }

    /// Runs a task until it ends or the gate drops its connections.
    pub fn spawn(&self, task: impl Future + Send + 'static) {
        self.spawn_holding((), task);
    }

    /// The same, and keeps `held` until then.
    pub fn spawn_holding(&self, held: impl Send + 'static, task: impl Future + Send + 'static) {
        // Otherwise all its kilobytes would be copied at each step on the way into the runtime.
        let (task, mut dropped) = (Box::pin(task), self.tasks.subscribe());
        crate::tasks::spawn(async move {
            tokio::select! {
                _ = task => {}
                _ = dropped.changed() => {}
            }
            drop(held);
        });
    }

    /// Resolves when every task has ended.
    pub async fn idle(&self) {
        self.tasks.closed().await;
    }

    /// Ends every task, and with it every connection.
    pub fn drop_connections(&self) {
        self.tasks.send_replace(());
    }

    /// Whether the lists alone refuse it. If so, that has been reported.
    pub(super) fn refuses_outright(&self, destination: &Destination) -> bool {
        self.consult_lists(&self.command.policy(), destination).is_err()
    }

    /// Decides by name, and asks the owner where the policy says so. A refusal has been reported.
    pub(super) async fn admit(&self, destination: Destination, client: &Socket) -> Result<Admitted, Failure> {
        let policy = self.command.policy();
        let is_named = match self.consult_lists(&policy, &destination)? {
            Some(is_named) => is_named,
            None if policy.network.mode == NetworkMode::Monitor => {
                self.command.refused(&destination, NOT_LISTED, Refused::OnlyInReport);
                false
            }
            None => {
                let answer = tokio::select! {
                    answer = self.command.ask(&destination) => answer,
                    () = client.hung_up() => Err("the command stopped waiting for an answer".to_owned()),
                };
                answer.map_err(|reason| self.refuse(&destination, reason, Refused::Unlisted))?;
                // The lists may have changed while the question was open.
                self.consult_lists(&self.command.policy(), &destination)?;
                true
            }
        };
        if !policy.network.requests.is_empty() {
            let visibility =
                if policy.network.terminates(&destination) { Visibility::Read } else { Visibility::Unread };
            self.judge_connection(&policy, &destination, visibility, client).await?;
        }
        Ok(Admitted { destination, policy, is_named })
    }

    /// Lets the request rules refuse a connection, or ask about it. A refusal has been reported.
    pub(super) async fn judge_connection(
        &self,
        policy: &Policy,
        destination: &Destination,
        visibility: Visibility,
        client: &Socket,
    ) -> Result<(), Failure> {
        let rules = policy.network.requests.on(destination);
        let mut exchange = Exchange::new(&*self.command, client, &|| None);
        let judged =
            exchange.judge(policy, destination, &rules, None, |judge| judge.connection(visibility).map(drop)).await;
        judged.map_err(|reason| self.refuse(destination, reason, Refused::ByDeny))
    }

    /// The same destination under the present policy. Nobody is asked again.
    pub(super) fn readmit(&self, earlier: Admitted) -> Result<Admitted, Failure> {
        let policy = self.command.policy();
        if self.consult_lists(&policy, &earlier.destination)?.is_none() && earlier.was_listed() {
            return Err(self.refuse(&earlier.destination, NOT_LISTED.to_owned(), Refused::Unlisted));
        }
        Ok(Admitted { policy, ..earlier })
    }

    /// For an allowed host, whether it was allowed by its own name. `None` leaves it to the callback or `monitor` mode.
    fn consult_lists(&self, policy: &Policy, destination: &Destination) -> Result<Option<bool>, Failure> {
        if self.command.is_offline() {
            return Err(self.refuse(destination, "the sandbox was reset".to_owned(), Refused::ByDeny));
        }
        let rules = &policy.network;
        match rules.listing(destination) {
            Listing::Denied(reason) => Err(self.refuse(destination, reason, Refused::ByDeny)),
            Listing::Allowed(entry) => Ok(Some(!entry.starts_with('*'))),
            // `admit` goes on to ask.
            Listing::Unlisted if rules.requests.on(destination).asks_about_host() => Ok(Some(true)),
            Listing::Unlisted if !rules.strict && self.command.has_own_entry(destination) => Ok(Some(true)),
            Listing::Unlisted if rules.mode == NetworkMode::Monitor || !rules.strict && self.command.can_ask() => {
                Ok(None)
            }
            Listing::Unlisted => Err(self.refuse(destination, NOT_LISTED.to_owned(), Refused::Unlisted)),
        }
    }

    fn refuse(&self, destination: &Destination, reason: String, how: Refused) -> Failure {
        self.command.refused(destination, &reason, how);
        Failure::Name(reason)
    }

    /// The proxy that traffic for this destination goes on to.
    pub(super) fn next_hop(admitted: &Admitted, is_tunnel: bool) -> Option<Hop> {
        let Admitted { destination, policy, .. } = admitted;
        let network = &policy.config.network;
        if let Some(proxy) = network.mitm_proxy.as_ref().filter(|_| policy.network.is_for_mitm_proxy(destination)) {
            return Some(Hop::Unix(policy.anchor(&proxy.socket_path)));
        }
        let socks = network.socks_proxy_port.filter(|_| policy.network.inspects).map(|port| (Protocol::Socks, port));
        let callers_own = network.http_proxy_port.map(|port| (Protocol::Http, port)).or(socks);
        let callers_own = callers_own.filter(|_| !destination.host.is_local()).map(|(protocol, port)| ParentProxy {
            protocol,
            address: Destination { host: Host::Name("localhost".to_owned()), port: port.get() },
            login: None,
        });
        callers_own.or_else(|| policy.parent_proxies.route(destination, is_tunnel).cloned()).map(Hop::Parent)
    }

    /// A stream of bytes to the destination.
    pub(super) async fn dial(&self, admitted: &Admitted) -> Result<Stream, Failure> {
        self.dial_through(admitted, Self::next_hop(admitted, true).as_ref(), true).await
    }

    /// Without `as_tunnel`, an HTTP parent is left to be spoken to as a proxy.
    pub(super) async fn dial_through(
        &self,
        admitted: &Admitted,
        parent: Option<&Hop>,
        as_tunnel: bool,
    ) -> Result<Stream, Failure> {
        let Admitted { destination, policy, .. } = admitted;
        let stream = match parent {
            Some(parent) => {
                // The parent looks names up. An address can still be judged here.
                if matches!(destination.host, Host::Ip(_)) {
                    self.addresses(admitted).await?;
                }
                let target = as_tunnel.then_some(destination);
                match parent {
                    Hop::Parent(parent) => dial::through(parent, target, &self.trust, policy).await,
                    Hop::Unix(path) => dial::through_unix(path, target).await,
                }
            }
            None => dial::any(self.addresses(admitted).await?).await.map(|stream| Stream::Tcp(Socket::new(stream))),
        };
        self.command.allowed(destination);
        stream.map_err(Failure::Unreachable)
    }

    /// Resolves once, and returns only addresses that may be dialled.
    async fn addresses(&self, admitted: &Admitted) -> Result<Vec<SocketAddr>, Failure> {
        let Admitted { destination, policy, is_named } = admitted;
        let found = match &destination.host {
            Host::Ip(address) if *is_named => return Ok(vec![SocketAddr::new(*address, destination.port)]),
            host => {
                let _turn = self.lookups.acquire().await;
                dial::resolve(host, destination.port).await.map_err(Failure::Unreachable)?
            }
        };
        let own = self.shared.own_addresses().map_err(Failure::Unreachable)?;
        let judge = |address: &SocketAddr| match &destination.host {
            host if host.is_local() && !is_named => Err("a loopback address"),
            host => policy.network.check_resolved(host, *address, &own),
        };
        let usable: Vec<SocketAddr> = found.iter().copied().filter(|address| judge(address).is_ok()).collect();
        match found.iter().find_map(|address| judge(address).err()).filter(|_| usable.is_empty()) {
            Some(kind) => {
                let reason = format!("resolved to {kind}");
                self.command.refused(destination, &reason, Refused::ByDeny);
                Err(Failure::Address(reason))
            }
            None => Ok(usable),
        }
    }
}

impl Admitted {
    /// A direct connection to `localhost` arrives as an address, but the server and its certificate go by the name. So
    /// if the client has used another allowed spelling of the same place, that one is taken.
    pub fn prefer_alias(&mut self, named: impl IntoIterator<Item = Destination>) {
        let is_alias = |named: &Destination| {
            named.port == self.destination.port
                && aliases(&self.destination.host).contains(&named.host)
                && matches!(self.policy.network.listing(named), Listing::Allowed(_))
        };
        if let Some(alias) = named.into_iter().find(is_alias) {
            self.destination = alias;
        }
    }

    /// Whether the lists let it in, and not an answer of the owner's or `monitor` mode.
    fn was_listed(&self) -> bool {
        let rules = &self.policy.network;
        rules.mode != NetworkMode::Monitor && rules.listing(&self.destination) != Listing::Unlisted
    }
}

#[cfg(test)]
mod tests;
