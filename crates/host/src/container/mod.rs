//! The host's side of the container level. Each container belongs to a shim, a helper that `cordon_launcher` describes.
#![cfg_attr(target_os = "macos", expect(dead_code, reason = "containers are refused on macOS"))]

pub mod engines;
mod handle;
mod pool;

pub use self::handle::Container;
#[cfg(target_os = "linux")]
pub use self::handle::Tenant;
pub use self::pool::Containers;
