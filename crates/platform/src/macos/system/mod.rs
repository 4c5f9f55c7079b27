//! The part that talks to macOS.

mod absent;
pub mod control;
mod spelling;
pub mod tree;
mod user;

pub use self::absent::{Placeholders, as_user};
pub use self::spelling::true_spelling;
pub use self::tree::UsageReader;
pub use self::user::own_user;

/// Only the trial shows whether Seatbelt works.
pub fn is_sure_to_work() -> bool {
    false
}
