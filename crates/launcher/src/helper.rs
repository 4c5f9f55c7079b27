//! The host has threads, so it cannot fork safely or enter a user namespace. For such steps it runs Cordon's executable
//! as a helper, whose standard input is a socket to the host.

use std::os::fd::AsFd;

use cordon_protocol::error::Step;
use cordon_protocol::link::{Link, borrowed};
use cordon_protocol::{Result, VERSION};

use crate::backend::System;

/// The arguments that start a helper.
pub const FLAGS: [&str; 5] = ["--probe", "--network", "--forward-ports", "--processes", "--container"];

/// Runs the helper that `flag` names, and sends its result or its error to the host.
pub fn answer<S: System>(flag: &str) -> Result<()> {
    let link = Link::new(std::io::stdin().as_fd().try_clone_to_owned().step("take standard input")?.into());
    let done = S::run_helper(flag, &link).unwrap_or_else(|| {
        let (features, namespaces) = S::probe()?;
        link.send(&Result::<_>::Ok((VERSION, features)), &borrowed(&namespaces)).step("answer the host")
    });
    done.or_else(|error| link.send(&Err::<(), _>(&error), &[]).map_err(|_| error))
}
