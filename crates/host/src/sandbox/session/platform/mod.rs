//! What a session asks of a back end. The launcher's half of one is `cordon_launcher::Backend`.

#[cfg(target_os = "linux")]
mod container;
mod interface;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;

use cordon_policy::Policy;

pub use self::interface::{Image, Placement, Platform, Shared};

/// The platform that runs commands under `policy`.
#[cfg(target_os = "linux")]
pub fn of(policy: &Policy) -> &'static dyn Platform {
    if policy.config.container.is_some() { &container::InContainer } else { &linux::Linux }
}

/// The planner refuses a container here.
#[cfg(target_os = "macos")]
pub fn of(_: &Policy) -> &'static dyn Platform {
    &macos::MacOs
}
