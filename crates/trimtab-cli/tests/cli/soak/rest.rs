//! After the load and the faults: everything comes right, and then nothing is written.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;
use tokio::time::sleep;
use trimtab_testkit::AuditEntry;

use super::{
    PATIENCE,
    api::Kind,
    books::{BLUE, RED, RED_A, TENANTS},
    flink, gpus,
    keep::INHERITED_FROM,
    load,
    moves::{self, MOVERS},
    site::{MEMBER, Site},
    tally::say,
    witness::millis,
};

pub const COUNTS_DIFFER: &str = "the counts differ";

pub async fn converge(site: &Site) {
    say("the load has ended");
    site.until("the load's pods to go", async || {
        // A creation that got no answer may have landed after its deletion.
        let pods = site.api.list(Kind::Pod).await?.into_iter();
        let mut left = pods.map(|it| Kind::Pod.at(&it.namespace().unwrap(), &it.name_any()));
        let Some(pod) = left.find(|it| it.namespace != flink::NAMESPACE) else { return Ok(()) };
        site.api.delete(&pod).await.and(Err(format!("{pod:?}")))
    })
    .await;
    // These fill the queue only if no room has leaked, and one of them waits through the rest.
    let fitting = RED.queue.unwrap().1 / 1000;
    for at in 0..=fitting {
        site.put(&Kind::Pod.at("red-b", &format!("final-{at}")), load::pod(1000)).await;
    }
    site.until("the queue to fill", async || {
        let pods =
            site.api.list(Kind::Pod).await?.into_iter().filter(|it| it.name_any().starts_with("final"));
        let states: Vec<_> = pods.map(|it| it.data["status"].clone()).collect();
        let running = states.iter().filter(|it| it["phase"] == "Running").count();
        if running as u64 == fitting { Ok(()) } else { Err(json!(states).to_string()) }
    })
    .await;
    for (mover, parent) in MOVERS.into_iter().zip([RED_A.name, BLUE.name]) {
        moves::move_to(site, mover, parent).await;
        site.put(&Kind::Pod.at(mover, &format!("last-{mover}")), load::unscheduled_pod(500)).await;
    }
    // With the mover's pod, these fill blue's quota only if no reservation has leaked.
    for (namespace, millis) in [("blue-a", BLUE.hard - 1000), ("blue-b", 500)] {
        site.put(&Kind::Pod.at(namespace, &format!("last-{namespace}")), load::unscheduled_pod(millis)).await;
    }
    site.until("the quotas' counts to equal Kubernetes' own", async || counts_agree(site).await).await;
    site.until("the trees", async || trees_are_right(site).await).await;
    site.until("the quota's status and the member's", async || {
        let quota = site.api.get(&Kind::HierarchicalResourceQuota.at(RED.name, "cap")).await?;
        let seed = site.api.get(&Kind::Seed.at("", MEMBER)).await?;
        let mut conditions = seed["status"]["conditions"].as_array().into_iter().flatten();
        let is_ready = conditions.any(|it| it["type"] == "GardenletReady" && it["status"] == "True");
        let is_counted =
            quota["status"]["used"]["requests.cpu"] == json!(format!("{}m", 1000 * (fitting + 1) + 500));
        if is_ready && is_counted { Ok(()) } else { Err(format!("{quota}\n{seed}")) }
    })
    .await;
    site.until("a last look at the tenants' objects", async || site.keep.inspect_all(site).await).await;
}

/// The `status.used` of each hierarchical quota is the sum of those of the ResourceQuotas in its subtree.
pub async fn counts_agree(site: &Site) -> Result<(), String> {
    let used = |quota: &DynamicObject| quota.data["status"]["used"]["requests.cpu"].as_str().map(millis);
    let (ours, theirs) =
        (site.api.list(Kind::HierarchicalResourceQuota).await?, site.api.list(Kind::ResourceQuota).await?);
    assert_eq!(
        ours.len(),
        TENANTS.len() + gpus::TEAMS.len() + 1,
        "each tenant should have its quota, and so should Flink's"
    );
    for quota in ours {
        let top = quota.namespace().unwrap();
        let below = theirs.iter().filter(|it| site.moves.path(&it.namespace().unwrap()).starts_with(&top));
        let sum: Option<u64> = below.map(used).sum();
        if sum.is_none() || sum != used(&quota) {
            return Err(format!("{COUNTS_DIFFER} in {top}: {:?} against Kubernetes' {sum:?}", used(&quota)));
        }
    }
    Ok(())
}

/// The subnamespaces are exactly those asked for, and each has exactly the sources above it, as they now are.
async fn trees_are_right(site: &Site) -> Result<(), String> {
    let namespaces = site.api.list(Kind::Namespace).await?.into_iter();
    let below = namespaces.filter(|it| it.annotations().contains_key("hnc.x-k8s.io/subnamespace-of"));
    let below: BTreeSet<_> = below.map(|it| it.name_any()).collect();
    let asked: BTreeSet<_> =
        site.keep.places(Kind::SubnamespaceAnchor).into_iter().map(|it| it.name).collect();
    if below != asked {
        return Err(format!("the subnamespaces are {below:?}, not {asked:?}"));
    }
    let (mut copies, mut wanted) = (BTreeSet::new(), BTreeSet::new());
    for map in site.api.list(Kind::ConfigMap).await?.iter().filter(|it| it.name_any().starts_with("source")) {
        let (namespace, content) =
            (map.namespace().unwrap(), format!("{} {}", map.name_any(), map.data["data"]));
        if map.labels().contains_key(INHERITED_FROM) {
            copies.insert((namespace, content));
        } else {
            let heirs = below.iter().map(String::as_str).chain(MOVERS);
            let heirs = heirs.filter(|it| site.moves.path(it).starts_with(&format!("{namespace}-")));
            wanted.extend(heirs.map(|it| (it.to_owned(), content.clone())));
        }
    }
    let wrong: Vec<_> = copies.symmetric_difference(&wanted).collect();
    if wrong.is_empty() { Ok(()) } else { Err(format!("these copies are missing or wrong: {wrong:?}")) }
}

/// The product's writes by the API server's own record: renewals of Leases, and all others.
pub fn writes(site: &Site, since: Timestamp) -> (Vec<AuditEntry>, Vec<AuditEntry>) {
    let is_ours = |user: &str| user.ends_with(":trimtab") || user.ends_with(&format!(":seed:{MEMBER}"));
    let ours = site.plane.audit().into_iter().filter(|it| it.received > since && is_ours(&it.user));
    ours.partition(|it| it.resource == "leases" && matches!(&*it.verb, "update" | "patch"))
}

/// A whole window must pass without a write. An Event's count is put off for up to five minutes, so it may begin late.
pub async fn stay_quiet(site: &Site, length: Duration) {
    let window = (length / 15).max(Duration::from_secs(20));
    let mut since = Timestamp::now();
    let settled = since + PATIENCE;
    say("it has converged");
    loop {
        sleep(Timestamp::now().duration_until(since + window).try_into().unwrap_or_default()).await;
        let (renewals, others) = writes(site, since);
        let Some(last) = others.iter().map(|it| it.received).max() else {
            let leases: BTreeSet<_> = renewals.iter().map(|it| &it.name).collect();
            assert_eq!(leases.len(), 6, "five components and the heartbeat should be alive: {leases:?}");
            return site
                .tally
                .add(format!("Lease renewals in {window:?} with no other write"), renewals.len());
        };
        for AuditEntry { received, verb, uri, code, .. } in &others {
            say(format_args!("  {received:.1} {verb} {uri}: {code}"));
        }
        site.tally.add("writes while settling", others.len());
        if last > settled {
            return site.tally.breach(format!("it still writes: {others:#?}"));
        }
        since = last;
    }
}
