//! A command's only way to the network.
//!
//! This crate runs in the host, and all that it reads from a client is untrusted. A command connects to its HTTP proxy
//! port, to its SOCKS port, or straight to an address that [`dns`] gave it for a name. Each way leads to the command's
//! [`Gate`], which alone decides and dials:
//!
//! 1. The host's name is judged by the policy of that moment. A name that is refused is never looked up.
//! 2. The name is resolved once, and each address is checked, so that an allowed name cannot lead to the host itself
//!    or to a cloud's metadata service.
//! 3. One of those very addresses is dialled, or the connection goes on to a parent proxy.
//!
//! Under most policies the bytes are then only relayed. Under one that has request rules or masked credentials,
//! [`inspect`] ends TLS, judges each request, and swaps stand-ins for real secrets and back.
//!
//! The host is known here only as a [`CommandContext`]. To audit the crate, read `gate`, then `listen`, `http`, `socks`
//! and `tunnel`, which lead to it, and then `inspect`.

pub mod authority;
mod budget;
pub mod callback_messages;
mod callbacks;
mod context;
mod dial;
pub mod dns;
mod expect;
mod failure;
mod forward;
mod gate;
mod held_body;
mod http;
pub mod inspect;
mod listen;
mod message;
mod relay;
pub mod secrets;
pub mod socks;
mod stream;
mod target;
pub mod tasks;
pub mod trust;
mod tunnel;
mod verifier;

pub use self::budget::{Budget, Shared};
pub use self::context::{Answer, CommandContext, Pending, Refused};
pub use self::gate::Gate;
pub use self::listen::{accept, adopt, listen_on_loopback};
pub use self::relay::relay;
pub use self::stream::{Socket, Stream};
