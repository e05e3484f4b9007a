//! Every component, in two replicas, under steady change and seeded faults. `docs/soak.md` describes it.
//!
//! ```text
//! load, flink ──▶ API server ◀── fault proxies ◀── replicas ◀── faults
//!                     └──▶ witness (books), keep ──▶ tally ◀── memory
//! ```
//!
//! The checks read the API server with kube's plain client, and share no code with what they judge.

pub mod api;
mod books;
mod drill;
mod faults;
mod flink;
mod gpus;
mod keep;
mod load;
mod memory;
mod moves;
mod resizes;
mod rest;
mod rollouts;
mod sent;
mod site;
mod tally;
mod witness;

use std::{env, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use self::site::Site;
use crate::replicas::PATIENCE;

/// The default length in seconds. Such a run is meant for a small CI machine, so its load has half the pace.
const SHORT: u64 = 120;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| {
        text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes minutes; see docs/soak.md"]
async fn limits_and_objects_hold_through_faults() {
    let (seed, length) = (setting("TRIMTAB_SOAK_SEED", 1), setting("TRIMTAB_SOAK_SECONDS", SHORT));
    println!("seed {seed}, for {length} s");
    let slowness = if length <= SHORT { 2 } else { 1 };
    let (mut seeds, length) = (Rng::with_seed(seed), Duration::from_secs(length));
    let site = Box::pin(Site::start(slowness)).await;

    let story = async {
        load::found_tenants(&site).await;
        gpus::found_teams(&site, site.gpu_nodes.names()).await;
        let [faults, tenants, upgrades] = [(); 3].map(|()| seeds.fork());
        let strike = async {
            let end = Instant::now() + length;
            faults::strike(&site, faults, end).await;
            site.until("the load to press on every limit", async || site.tally.lacks(&load::expected()))
                .await;
            site.wind_down();
        };
        tokio::select! {
            _ = async { tokio::join!(strike, load::run(&site, tenants), flink::upgrade(&site, upgrades)) } => {}
            () = memory::follow(&site, length) => {}
        }
        rest::converge(&site).await;
        rest::stay_quiet(&site, length).await;
        site.tally.conclude();
        drill::break_each_rule(&site).await;
    };
    tokio::select! {
        () = Box::pin(story) => {}
        () = witness::follow(&site) => {}
        () = gpus::follow_claims(&site) => {}
        () = site.keep.patrol(&site) => {}
    }
}
