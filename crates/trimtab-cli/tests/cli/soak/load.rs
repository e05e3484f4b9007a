//! The tenants: their trees, and the subnamespaces, ConfigMaps and pods that they keep making and deleting.

use std::collections::VecDeque;

use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};
use trimtab_testkit::Nodes;

use super::{
    api::{Kind, Place},
    books::{BLUE, NODES, RED, RED_A, TENANTS, Tenant},
    flink, gpus, keep, moves, resizes, rollouts,
    sent::Request,
    site::Site,
    witness,
};

/// Parents and children that stay for the whole run.
const LASTING: [(&str, &str); 5] =
    [("red", "red-a"), ("red", "red-b"), ("red-a", "red-a-x"), ("blue", "blue-a"), ("blue", "blue-b")];
const SUBNAMESPACES: &str = "subnamespaces deleted";

/// What must have happened for a run to prove anything.
pub fn expected() -> Vec<String> {
    let mut all = vec![format!("{}: exactly full", NODES[0])];
    all.extend(
        [witness::WAITED_FOR_NODE, witness::GANG_BOUND, keep::COPIES, SUBNAMESPACES].map(String::from),
    );
    all.extend([witness::MOVED_RUNNING, witness::MOVED_OVER, witness::FOLLOWED].map(String::from));
    all.extend(
        [resizes::UP, resizes::DOWN, gpus::PREEMPTED, gpus::ALLOCATED, rollouts::COMPLETED].map(String::from),
    );
    all.extend(moves::PARENTS.map(moves::moves_to));
    all.extend(flink::JOBS.map(flink::upgrades));
    for Tenant { name, queue, .. } in TENANTS {
        all.extend(["pods refused", "exactly full"].map(|it| format!("quota {name}: {it}")));
        if let Some((path, _)) = queue {
            all.extend(["pods that waited", "exactly full"].map(|it| format!("queue {path}: {it}")));
        }
    }
    all
}

pub async fn found_tenants(site: &Site) {
    let copied = json!({"spec": {"resources": [{"resource": "configmaps", "mode": "AllowPropagate"}]}});
    site.put(&Kind::HNCConfiguration.at("", "config"), copied).await;
    for root in [RED.name, BLUE.name, flink::NAMESPACE].into_iter().chain(moves::MOVERS) {
        site.put(&Kind::Namespace.at("", root), json!({})).await;
    }
    for (parent, child) in LASTING {
        site.put(&Kind::SubnamespaceAnchor.at(parent, child), json!({})).await;
    }
    for Tenant { name, hard, queue } in TENANTS.into_iter().chain([flink::TENANT]) {
        let (place, hard) =
            (Kind::HierarchicalResourceQuota.at(name, "cap"), json!({"requests.cpu": format!("{hard}m")}));
        let terms =
            queue.map_or(json!({}), |(_, max)| json!({"trimtab.dev/queue-max": format!("cpu={max}m")}));
        site.put(&place, json!({"metadata": {"annotations": terms}, "spec": {"hard": hard}})).await;
        site.until("the quota to hold", async || {
            let quota = site.api.get(&place).await?;
            if quota["status"]["hard"].is_object() { Ok(()) } else { Err(quota.to_string()) }
        })
        .await;
    }
}

/// Until the site winds down.
pub async fn run(site: &Site, mut seeds: Rng) {
    tokio::join!(
        subnamespaces(site, seeds.fork()),
        sources(site, seeds.fork()),
        pods(site, seeds.fork(), RED.name),
        pods(site, seeds.fork(), BLUE.name),
        top_up(site),
        join_all(moves::MOVERS.map(|mover| moves::keep_moving(site, seeds.fork(), mover))),
        resizes::keep_resizing(site, seeds.fork()),
        Box::pin(gpus::contend(site, seeds.fork())),
        Box::pin(rollouts::keep_rolling(site, seeds.fork())),
    );
}

async fn subnamespaces(site: &Site, mut rng: Rng) {
    let (mut live, mut serial) = (VecDeque::new(), 0);
    while site.goes_on_after(rng.u64(5_000..15_000)).await {
        serial += 1;
        let parent = rng.choice([RED.name, RED_A.name, BLUE.name]).unwrap();
        let anchor = Kind::SubnamespaceAnchor.at(parent, &format!("{parent}-{serial}"));
        site.put(&anchor, json!({})).await;
        site.put(&Kind::ConfigMap.at(&anchor.name, &format!("own-{serial}")), json!({})).await;
        live.push_back(anchor);
        if live.len() > 2 {
            site.remove(&live.pop_front().unwrap()).await;
            site.tally.count(SUBNAMESPACES);
        }
    }
}

pub fn source(edition: u64) -> Value {
    let everywhere = json!({"propagate.hnc.x-k8s.io/all": "true"});
    json!({"metadata": {"annotations": everywhere}, "data": {"edition": edition.to_string()}})
}

/// ConfigMaps that are copied down the trees.
async fn sources(site: &Site, mut rng: Rng) {
    let (mut live, mut edition) = (VecDeque::new(), 0);
    while site.goes_on_after(rng.u64(2_000..6_000)).await {
        edition += 1;
        if live.is_empty() || rng.bool() {
            let top = rng.choice([RED.name, RED_A.name, BLUE.name]).unwrap();
            live.push_back(Kind::ConfigMap.at(top, &format!("source-{edition}")));
            site.put(live.back().unwrap(), source(edition)).await;
        } else {
            site.put(&live[rng.usize(..live.len())], source(edition)).await;
        }
        site.tally.count("sources made or changed");
        if live.len() > 4 {
            site.remove(&live.pop_front().unwrap()).await;
        }
    }
}

pub fn pod(millis: u64) -> Value {
    let main =
        json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": format!("{millis}m")}}});
    json!({"spec": {"schedulerName": "trimtab", "restartPolicy": "Never", "containers": [main]}})
}

/// A pod that only quotas count, since no scheduler takes it.
pub fn unscheduled_pod(millis: u64) -> Value {
    flink_rig::with(pod(millis), json!({"spec": {"schedulerName": "nobody"}}))
}

/// One gang, or two pods for any of the namespaces.
fn batch(rng: &mut Rng, namespaces: &[String], id: &str) -> Vec<(Place, Value)> {
    if rng.u8(..5) > 0 {
        let single = |at| {
            let place = Kind::Pod.at(rng.choice(namespaces).unwrap(), &format!("pod-{id}-{at}"));
            (place, pod(500 * rng.u64(1..=2)))
        };
        return (0..2).map(single).collect();
    }
    let (namespace, size) = (rng.choice(namespaces).unwrap(), rng.u8(2..=3));
    let groups = json!([{"name": "all", "minMember": size, "minResource": {"cpu": "500m"}}]);
    let annotations = json!({
        "yunikorn.apache.org/app-id": format!("gang-{id}"),
        "yunikorn.apache.org/task-group-name": "all",
        "yunikorn.apache.org/task-groups": groups.to_string(),
        // A quota often refuses some of the members.
        "yunikorn.apache.org/schedulingPolicyParameters": "placeholderTimeoutInSeconds=5",
    });
    let member = flink_rig::with(pod(500), json!({"metadata": {"annotations": annotations}}));
    (0..size).map(|at| (Kind::Pod.at(namespace, &format!("gang-{id}-{at}")), member.clone())).collect()
}

/// Asks for about half as much again as a tree's quota allows. Pods finish, or are deleted, while others are created.
async fn pods(site: &Site, mut rng: Rng, root: &str) {
    let (mut made, mut turn) = (Vec::<(u64, Place)>::new(), 0);
    let (lives, seconds, spec) = match root {
        "red" => (5..12, 10, json!({})),
        _ => (4..8, 5, json!({"nodeSelector": {"kubernetes.io/hostname": NODES[0]}})),
    };
    let annotations = json!({Nodes::RUN_FOR: format!("{}s", seconds * site.slowness)});
    let extras = json!({"metadata": {"annotations": annotations}, "spec": spec});
    while site.goes_on_after(rng.u64(1_000..2_000)).await {
        turn += 1;
        // A subnamespace is used from the moment that it is asked for.
        let anchors = site.keep.places(Kind::SubnamespaceAnchor).into_iter().map(|it| it.name);
        let namespaces: Vec<_> = anchors.filter(|it| it.starts_with(root)).chain([root.into()]).collect();
        let batch = batch(&mut rng, &namespaces, &format!("{root}-{turn}"));
        let submit = async |(place, pod)| submit(site, place, flink_rig::with(pod, extras.clone())).await;
        let due: Vec<_> = made.extract_if(.., |it| it.0 <= turn).collect();
        let deletions = join_all(due.iter().map(|it| site.remove(&it.1)));
        for place in tokio::join!(join_all(batch.into_iter().map(submit)), deletions).0 {
            let end = turn + rng.u64(lives.clone());
            made.extend(place.map(|it| (end, it)));
        }
    }
    join_all(made.iter().map(|it| site.remove(&it.1))).await;
}

/// Fills the largest quota now and then. Pods finish by the clock, so on a slow machine [`pods`] alone seldom does.
async fn top_up(site: &Site) {
    let mut serial = 0..;
    while site.goes_on_after(10_000).await {
        let mut made = Vec::new();
        for at in serial.by_ref().take(16) {
            let place = Kind::Pod.at(RED.name, &format!("top-up-{at}"));
            let Some(place) = submit(site, place, unscheduled_pod(500)).await else { break };
            made.push(place);
        }
        join_all(made.iter().map(|it| site.remove(it))).await;
    }
}

/// Tries once. Returns the place unless the pod is certainly not there.
pub async fn submit(site: &Site, place: Place, pod: Value) -> Option<Place> {
    site.sent.note(&place.name, Request::Create);
    let refusal = match site.api.apply(&place, &pod).await {
        Ok(uid) => {
            site.keep.hold(&place, uid);
            site.tally.count("pods admitted");
            return Some(place);
        }
        Err(refusal) => refusal,
    };
    let by =
        TENANTS.iter().find(|it| refusal.contains(&format!("hierarchical quota in namespace {:?}", it.name)));
    site.tally.count(match by {
        Some(tenant) => format!("quota {}: pods refused", tenant.name),
        None if refusal.contains("exceeded quota") => "pods refused by their namespace's own count".into(),
        None => "pods that met a fault, or a namespace that was not ready".into(),
    });
    (!refusal.starts_with("40")).then_some(place)
}
