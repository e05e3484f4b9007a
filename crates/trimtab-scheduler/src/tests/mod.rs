//! The core against a small model of a cluster: by example, and by seeded histories that are checked throughout.

mod churn;
mod claims;
mod console;
mod device_cases;
mod device_features;
mod device_histories;
mod device_oracle;
mod devices;
mod dialects;
mod gang_histories;
mod gang_rules;
mod gangs;
mod gpus;
mod largest;
mod lending;
mod limits;
mod line;
mod metrics;
mod nodes;
mod order;
mod outlook;
mod past_use;
mod preemption;
mod properties;
mod queues;
mod remedies;
mod reports;
mod resizes;
mod stalls;
mod tenants;
mod things;
mod topology;
mod views;
mod what_if;
mod wholes;
mod world;

/// The seeds of a property test. `TRIMTAB_SCHEDULER_SEEDS` sets how many, and `TRIMTAB_SCHEDULER_FIRST` the first.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    let given = |name| std::env::var(name).ok().map(|it| it.parse().unwrap());
    let first = given("TRIMTAB_SCHEDULER_FIRST").unwrap_or(0);
    first..first + given("TRIMTAB_SCHEDULER_SEEDS").unwrap_or(usual)
}
