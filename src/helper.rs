//! Steps that a process with threads cannot take are left to the executable, which answers on its standard input.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;

use crate::error::Step;
use crate::wire::{Link, borrowed};
use crate::{Error, Result, VERSION, backend};

pub const FLAGS: [&str; 3] = ["--probe", "--network", "--doorman"];

/// Runs a helper, and returns its one message.
pub fn ask<T: DeserializeOwned>(executable: &Path, flag: &str) -> Result<(T, Vec<OwnedFd>)> {
    let step = format!("run {}", executable.display());
    let (ours, theirs) = UnixStream::pair().step(&step)?;
    let started = Command::new(executable)
        .arg(flag)
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    let mut child = started.step(&step)?;
    let answer = Link::new(ours).receive::<Result<T, String>>();
    let _ = child.wait();
    let (answer, descriptors) = answer.step(&step)?;
    Ok((answer.map_err(Error::Unsupported)?, descriptors))
}

/// The helper's side.
pub fn answer(flag: &str) -> Result<()> {
    let link = Link::new(std::io::stdin().as_fd().try_clone_to_owned().step("take standard input")?.into());
    let done = backend::run_helper(flag, &link).unwrap_or_else(|| {
        let (features, namespaces) = backend::probe()?;
        link.send(&Ok::<_, String>((VERSION, features)), &borrowed(&namespaces)).step("answer the host")
    });
    done.or_else(|error| link.send(&Err::<(), _>(error.to_string()), &[]).map_err(|_| error))
}
