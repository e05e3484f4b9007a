//! The core against a small model of a cluster: by example, and by seeded histories that are checked throughout.

mod churn;
mod gangs;
mod largest;
mod lending;
mod limits;
mod nodes;
mod order;
mod preemption;
mod properties;
mod queues;
mod resizes;
mod stalls;
mod tenants;
mod things;
mod views;
mod world;

/// The seeds of a property test. `TRIMTAB_SCHEDULER_SEEDS` sets how many.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("TRIMTAB_SCHEDULER_SEEDS").map_or(usual, |it| it.parse().unwrap())
}
