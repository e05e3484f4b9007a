//! Tests of `trimtab-wire` through its public API.

#![expect(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod damage;
mod encode;
mod framing;
mod packing;
mod reading;
mod server;

/// Property tests run from a fixed seed, so a failure replays.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
