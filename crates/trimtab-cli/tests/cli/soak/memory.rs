//! Whether the memory of the processes that are never killed stays flat.

use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval};

use super::{site::Site, tally::say};

/// Samples in each quarter of the run.
const QUARTER: usize = 15;

fn median(samples: &[usize]) -> usize {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}

/// The first quarter warms up, and the second sets the level. The latest quarter may be a tenth above that, and
/// 2 MiB for what is first used late, such as a relist. Returns both levels if it is more.
fn growth(kib: &[usize]) -> Option<(usize, usize)> {
    let level = median(kib.get(QUARTER..2 * QUARTER)?);
    let latest = median(&kib[kib.len() - QUARTER..]);
    (latest > level + level / 10 + 2048).then_some((level, latest))
}

/// Never returns.
pub async fn follow(site: &Site, length: Duration) {
    let mut ticks = interval((length / u32::try_from(4 * QUARTER).unwrap()).max(Duration::from_secs(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut series = [(&*site.replicas.survivor, Vec::new()), (&site.agent, Vec::new())];
    loop {
        ticks.tick().await;
        for (replica, kib) in &mut series {
            kib.push(replica.memory());
            let what = format!("the {}'s memory", replica.name);
            if kib.len() % QUARTER == 0 {
                say(format_args!("{what}: {} KiB", median(&kib[kib.len() - QUARTER..])));
            }
            if let Some((from, to)) = growth(kib).filter(|_| !site.tally.has_breach(&what)) {
                site.tally.breach(format!("{what} grew from {from} to {to} KiB"));
            }
        }
    }
}

#[test]
fn a_steady_rise_is_growth_and_warming_up_or_a_spike_is_not() {
    let run = |kib: fn(usize) -> usize| growth(&(0..4 * QUARTER).map(kib).collect::<Vec<_>>());
    assert_eq!(run(|at| 10_000 + 150 * at), Some((13_300, 17_800)));
    assert_eq!(run(|at| 10_000 + 1000 * at.min(QUARTER)), None);
    assert_eq!(run(|at| if at == 55 { 90_000 } else { 10_000 }), None);
}
