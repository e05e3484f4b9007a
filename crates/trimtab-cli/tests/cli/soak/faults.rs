//! The faults, in rounds. Each round has every fault once, in an order and with pauses that the seed fixes.

use std::{ops::Range, time::Duration};

use fastrand::Rng;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ListParams, VersionMatch};
use tokio::time::{Instant, sleep};
use trimtab_testkit::{Match, Verb, Watches};

use super::{api::answer, site::Site, tally::say};
use crate::replicas::{Replica, program};

#[derive(Clone, Copy, Debug)]
enum Fault {
    RestartApiServer,
    RestartEtcd,
    Compact,
    Freeze,
    KillLeader,
}

/// The resources whose watches may freeze.
const FROZEN: [&str; 6] =
    ["all", "pods", "resourcequotas", "namespaces", "configmaps", "hierarchyconfigurations"];

/// At least one round, and then until `end`.
pub async fn strike(site: &Site, mut rng: Rng, end: Instant) {
    let mut faults =
        [Fault::RestartApiServer, Fault::RestartEtcd, Fault::Compact, Fault::Freeze, Fault::KillLeader];
    for round in 0.. {
        rng.shuffle(&mut faults);
        for fault in faults {
            if round > 0 && Instant::now() >= end {
                let relists = site.replicas.survivor.metric("trimtab_informer_relists_total");
                return site.tally.add("relists by the survivor", relists.iter().sum());
            }
            sleep(Duration::from_millis(rng.u64(6_000..14_000))).await;
            say(format_args!("{fault:?}"));
            let (victim, began) = (rng.choice(site.replicas.both()).unwrap(), Instant::now());
            match fault {
                Fault::RestartApiServer => site.plane.restart_apiserver().await,
                Fault::RestartEtcd => site.plane.restart_etcd().await,
                Fault::Compact => compact(site, victim).await,
                // Every fourth outlasts the 90 s after which a watch is stale.
                Fault::Freeze => freeze(site, &mut rng, if round % 4 == 2 { 100..110 } else { 5..15 }).await,
                Fault::KillLeader => kill_leader(site, &mut rng).await,
            }
            *site.faulty_for.lock() += began.elapsed();
            site.tally.count(format!("faults: {fault:?}"));
            for replica in site.replicas.both() {
                replica.proxy.clear_log();
            }
        }
    }
}

/// Waits until the replica has such watches open, and acts on them.
async fn on_watches(site: &Site, replica: &Replica, which: &Match, act: fn(&Watches)) {
    site.until("an open watch", async || {
        let watches = replica.proxy.watches(which);
        (watches.count() > 0).then(|| act(&watches)).ok_or_else(|| format!("the {} has none", replica.name))
    })
    .await;
}

/// Holds a replica's watches back until etcd has dropped the history that they need, and then tells it so.
/// The API server would go on serving them from its cache.
async fn compact(site: &Site, replica: &Replica) {
    let (namespaces, one) = (kube::Api::<Namespace>::all(site.api.0.clone()), ListParams::default().limit(1));
    on_watches(site, replica, &Match::any(), Watches::freeze).await;
    let list = site.until("a revision", async || answer(namespaces.list_metadata(&one)).await).await;
    let then = one.at(&list.metadata.resource_version.unwrap()).matching(VersionMatch::Exact);
    site.until("a compaction", async || match answer(namespaces.list_metadata(&then)).await {
        Err(refusal) if refusal.starts_with("410") => Ok(()),
        other => Err(other.err().unwrap_or("the revision is still there".into())),
    })
    .await;
    on_watches(site, replica, &Match::any(), Watches::expire).await;
}

/// On each replica, all watches or those of one resource stay silent, even if they are opened again.
async fn freeze(site: &Site, rng: &mut Rng, seconds: Range<u64>) {
    for replica in site.replicas.both() {
        let resource = rng.choice(FROZEN).unwrap();
        say(format_args!("  the {}'s watches of {resource}", replica.name));
        let which = Match::verb(Verb::Watch).when(move |it| resource == "all" || it.resource == resource);
        on_watches(site, replica, &which, Watches::freeze).await;
        replica.proxy.inject(&which, trimtab_testkit::Fault::hang());
    }
    sleep(Duration::from_secs(rng.u64(seconds))).await;
    for replica in site.replicas.both() {
        let ages = replica.metric("trimtab_informer_staleness_seconds");
        site.tally.add("watches that went stale", ages.iter().filter(|it| **it > 90).count());
        replica.proxy.heal();
    }
}

/// Cuts the survivor off until the other leads everything, lets that one work, and kills it.
async fn kill_leader(site: &Site, rng: &mut Rng) {
    let [survivor, mortal] = site.replicas.both();
    survivor.proxy.refuse_connections();
    site.until("the other replica to take over", async || match mortal.leads() {
        4 => Ok(()),
        leases => Err(format!("it leads {leases} of the four components")),
    })
    .await;
    survivor.proxy.heal();
    sleep(Duration::from_millis(rng.u64(3_000..8_000))).await;
    say("  the kill");
    mortal.kill();
    mortal.start(&program()).await;
}
