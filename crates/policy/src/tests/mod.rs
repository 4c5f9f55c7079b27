//! Each matcher is compared with a slow and obvious model of it. Nothing here touches a file or a socket.

mod addresses;
mod hosts;
mod merging;
mod requests;
mod settings;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run. `PROPTEST_CASES` asks for more.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
