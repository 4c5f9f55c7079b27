//! What a sandbox may ask of a back end, and Seatbelt has no use for.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::policy::config::Identity;
use crate::proxy::dns::StandIns;
use crate::wire::Link;
use crate::{Error, Result};

/// There are no network namespaces, so this has no values.
pub enum SharedNetwork {}

/// Seatbelt denies absent paths itself, so no launcher reports one.
pub struct Placeholder;

impl SharedNetwork {
    pub fn create(_: &Path, _: &Arc<StandIns>, _: &tokio::runtime::Handle) -> Result<Self> {
        Err(Error::Unsupported("macOS has no loopback for each sandbox".into()))
    }

    pub fn namespaces(&self) -> Vec<BorrowedFd<'_>> {
        match *self {}
    }

    pub fn doorman(&self, _: &Path) -> Result<Self> {
        match *self {}
    }

    pub async fn connect(&self, _: u16) -> io::Result<tokio::net::TcpStream> {
        match *self {}
    }
}

impl Placeholder {
    pub fn adopt(_: PathBuf, _: OwnedFd) -> Self {
        Self
    }

    pub fn release(self) {}
}

pub fn run_helper(_: &str, _: &Link) -> Option<Result<()>> {
    None
}

/// Refuses file work under a `runAs` that names somebody else.
pub fn as_user<T>(identity: Option<Identity>, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    match identity.is_none_or(|it| (it.uid, it.gid) == super::probe::own_user()) {
        true => work(),
        false => Err(io::Error::new(io::ErrorKind::Unsupported, "the macOS back end cannot enforce runAs")),
    }
}
