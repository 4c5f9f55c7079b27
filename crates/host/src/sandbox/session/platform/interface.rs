//! The trait that each back end implements for a session.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use cordon_policy::Policy;
use cordon_protocol::Result;
use cordon_protocol::features::Features;
use cordon_protocol::messages::Launch;
use cordon_protocol::outcome::Enforcement;
use cordon_protocol::plan::{Outline, Plan};

use crate::container::Container;
use crate::monitor::Listener;
use crate::process_namespace::ProcessNamespace;
use crate::sandbox::command::Command;
use crate::sandbox::state::SandboxState;
use crate::shared_network::SharedNetwork;

/// The host's half of a back end.
pub trait Platform: Sync {
    /// What is enforced of `plan`. It is an error if a rule cannot be.
    fn assess(&self, plan: &Plan, features: &Features, shares_network: bool) -> Result<Enforcement>;

    /// What a command with this outline shares with the sandbox's other commands. It is made on first use.
    fn share(&self, sandbox: &SandboxState, outline: &Outline, features: &Features) -> Result<Shared>;

    /// Listens for the command's refusals, where they do not come from its launcher.
    fn monitor(&self, _command: &Arc<Command>, _plan: &Plan) -> Option<Arc<Listener>> {
        None
    }

    /// Starts the sandbox's container ahead of its first command, if it has one.
    fn start_container(&self, _sandbox: &SandboxState, _policy: &Policy, _plan: &Plan) -> Result<Option<Image>> {
        Ok(None)
    }

    /// Gives the command an init in a container, if it is to run in one.
    fn place(&self, _: &Arc<Command>, _: &Policy, _: &Plan, _: &Launch) -> Result<Option<Placement>> {
        Ok(None)
    }

    /// Frees an init that does not end although its launcher has gone, because its launch has stalled.
    fn end_stalled_launch(&self, _init: u32) {}

    /// Kills what a command has left behind if its launcher and its init were both killed.
    fn end_unsupervised(&self, _shared: &Shared) {}
}

/// What a command has in common with the other commands of its sandbox.
#[derive(Clone, Default)]
pub struct Shared {
    pub network: Option<Arc<SharedNetwork>>,
    pub processes: Option<Arc<ProcessNamespace>>,
    /// Whether what it leaves behind goes on running.
    pub keeps_orphans: bool,
}

/// What is known of an image and its runtime only once a container runs.
pub struct Image {
    pub has_bash: bool,
    pub warnings: Vec<String>,
}

/// A command's place in a container.
pub struct Placement {
    pub container: Arc<Container>,
    /// The socket that leads to its init, until the launcher has it.
    pub init: Option<OwnedFd>,
}
