//! Two teams share the devices of two nodes. One keeps them full with gangs, and the other's gang preempts for its guarantee.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use fastrand::Rng;
use futures::{StreamExt, future::join_all};
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::{
    ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde_json::{Value, json};

use super::{
    api::{Kind, Place, answer},
    load,
    site::Site,
};

pub const POOL: &str = "gpu";
pub const NODES: usize = 2;
/// A gang has a member for each device of a node.
const DEVICES: usize = 4;
const DRIVER: &str = "gpu.example.com";
pub const TEAMS: [&str; 2] = ["vision", "speech"];
pub const PREEMPTED: &str = "gangs with devices: preempted whole, and no more than needed";
pub const ALLOCATED: &str = "devices: allocations judged";
pub const GIVEN_TWICE: &str = "a device is given twice";

pub async fn found_teams(site: &Site, nodes: &[String]) {
    site.put(&Kind::DeviceClass.at("", "gpu"), json!({"spec": {}})).await;
    for node in nodes {
        let devices: Vec<_> = (0..DEVICES).map(|at| json!({"name": format!("gpu-{at}")})).collect();
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices});
        site.put(&Kind::ResourceSlice.at("", node), json!({"spec": spec})).await;
    }
    let guarantee =
        json!({"trimtab.dev/queue-guaranteed": format!("deviceclass.resource.kubernetes.io/gpu={DEVICES}")});
    for (team, terms) in TEAMS.into_iter().zip([guarantee, json!({})]) {
        site.put(&Kind::Namespace.at("", team), json!({})).await;
        let quota = json!({"metadata": {"annotations": terms}, "spec": {"hard": {"requests.cpu": "100"}}});
        site.put(&Kind::HierarchicalResourceQuota.at(team, "cap"), quota).await;
        site.put(&Kind::ResourceClaimTemplate.at(team, "gpu"), json!({"spec": claim()})).await;
    }
}

pub fn claim() -> Value {
    json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}})
}

/// Its members' places and uids.
struct Gang(Vec<(Place, String)>);

impl Gang {
    async fn submit(site: &Site, team: &str, name: &str) -> Self {
        let metadata = json!({
            "labels": {"kueue.x-k8s.io/pod-group-name": name},
            "annotations": {
                "kueue.x-k8s.io/pod-group-total-count": DEVICES.to_string(),
                "kueue.x-k8s.io/podset-required-topology": "kubernetes.io/hostname",
            },
        });
        let spec = json!({
            "tolerations": [{"key": POOL, "operator": "Exists"}],
            "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}],
        });
        let pod = flink_rig::with(load::pod(100), json!({"metadata": metadata, "spec": spec}));
        let member = async |at| {
            let place = Kind::Pod.at(team, &format!("{name}-{at}"));
            let uid = site.until(&place.name, async || site.api.apply(&place, &pod).await).await;
            (place, uid)
        };
        Self(join_all((0..DEVICES).map(member)).await)
    }

    /// Its pods that are not being deleted.
    async fn members(&self, site: &Site) -> Result<Vec<Value>, String> {
        let pods =
            site.api.list(Kind::Pod).await?.into_iter().filter(|it| it.metadata.deletion_timestamp.is_none());
        Ok(pods
            .filter(|pod| self.0.iter().any(|it| pod.uid().as_ref() == Some(&it.1)))
            .map(|it| json!(it))
            .collect())
    }

    /// Waits until all members run, and checks that they share one node, which has their devices.
    async fn await_start(&self, site: &Site) {
        let members = site
            .until(&format!("the gang of {}", self.0[0].0.name), async || {
                let members = self.members(site).await?;
                let running = members.iter().filter(|it| it["status"]["phase"] == "Running").count();
                let states: Vec<_> = members.iter().map(|it| &it["status"]["conditions"]).collect();
                if running == DEVICES { Ok(members.clone()) } else { Err(json!(states).to_string()) }
            })
            .await;
        for (pod, (place, _)) in members.iter().zip(&self.0) {
            let name = pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"].as_str().unwrap();
            let claim = Kind::ResourceClaim.at(&place.namespace, name);
            let claim = site.until("a member's claim", async || site.api.get(&claim).await).await;
            let nodes =
                [&claim["status"]["allocation"]["devices"]["results"][0]["pool"], &pod["spec"]["nodeName"]];
            if nodes != [&members[0]["spec"]["nodeName"]; 2] {
                site.tally.breach(format!(
                    "{} has its device and its node at {nodes:?}, apart from its gang",
                    place.name
                ));
            }
        }
        site.tally.count("gangs with devices: started");
    }

    /// From now on no member may be evicted.
    fn hold(&self, site: &Site) {
        for (place, uid) in &self.0 {
            site.keep.hold(place, uid.clone());
        }
    }

    async fn remove(self, site: &Site) {
        join_all(self.0.iter().map(|it| site.remove(&it.0))).await;
    }
}

/// Until the site winds down.
pub async fn contend(site: &Site, mut rng: Rng) {
    let ([owed, hog], mut serial) = (TEAMS, 0);
    let mut submit = async |team: &str| {
        serial += 1;
        Gang::submit(site, team, &format!("{team}-{serial}")).await
    };
    let mut hogs = Vec::new();
    while site.goes_on_after(rng.u64(500..3_000)).await {
        while hogs.len() < NODES {
            let gang = submit(hog).await;
            gang.await_start(site).await;
            hogs.push(gang);
        }
        let preemptor = submit(owed).await;
        preemptor.hold(site);
        preemptor.await_start(site).await;
        let mut left = Vec::new();
        for gang in &hogs {
            left.push(site.until("a look at a gang", async || gang.members(site).await).await.len());
        }
        match left[..] {
            [0, DEVICES] | [DEVICES, 0] => site.tally.count(PREEMPTED),
            _ => site.tally.breach(format!(
                "a preemption left gangs of {left:?} members, where one whole gang had to go"
            )),
        }
        site.goes_on_after(rng.u64(1_000..5_000)).await;
        preemptor.remove(site).await;
        for (gang, left) in std::mem::take(&mut hogs).into_iter().zip(left) {
            if left == DEVICES && rng.bool() { hogs.push(gang) } else { gang.remove(site).await }
        }
    }
    join_all(hogs.into_iter().map(|it| it.remove(site))).await;
}

/// Judges every version of the claims, in etcd's order. Never returns.
pub async fn follow_claims(site: &Site) {
    loop {
        // It fails whenever the API server does. The drill shows that it has come back.
        let _ = list_and_watch(site).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn list_and_watch(site: &Site) -> Result<(), String> {
    let (claims, mut holders) = (kube::Api::<ResourceClaim>::all(site.api.0.clone()), BTreeMap::new());
    let mut enter = |claim: &ResourceClaim, is_gone: bool| {
        holders.retain(|_, holder| *holder != claim.uid());
        let allocation = claim.status.as_ref().and_then(|it| it.allocation.as_ref()).filter(|_| !is_gone);
        for given in allocation.and_then(|it| it.devices.as_ref()?.results.as_ref()).into_iter().flatten() {
            site.tally.count(ALLOCATED);
            if holders.insert((given.pool.clone(), given.device.clone()), claim.uid()).is_some() {
                site.tally.breach(format!(
                    "{GIVEN_TWICE}: {}/{}, to {}",
                    given.pool,
                    given.device,
                    claim.name_any()
                ));
            }
        }
    };
    let list = answer(claims.list(&ListParams::default())).await?;
    list.iter().for_each(|claim| enter(claim, false));
    let (params, revision) =
        (WatchParams::default().disable_bookmarks(), list.metadata.resource_version.unwrap());
    let mut events = pin!(answer(claims.watch(&params, &revision)).await?);
    loop {
        match events.next().await {
            Some(Ok(WatchEvent::Added(claim) | WatchEvent::Modified(claim))) => enter(&claim, false),
            Some(Ok(WatchEvent::Deleted(claim))) => enter(&claim, true),
            _ => return Ok(()),
        }
    }
}

/// For the drill.
pub async fn give_a_device_twice(site: &Site) {
    let given = json!({"request": "gpu", "driver": DRIVER, "pool": "drill", "device": "gpu-0"});
    let status =
        kube::api::Patch::Merge(json!({"status": {"allocation": {"devices": {"results": [given]}}}}));
    let (claims, params) = (
        kube::Api::<ResourceClaim>::namespaced(site.api.0.clone(), TEAMS[0]),
        kube::api::PatchParams::default(),
    );
    for name in ["drill-a", "drill-b"] {
        site.put(&Kind::ResourceClaim.at(TEAMS[0], name), claim()).await;
        site.until("an allocation", async || answer(claims.patch_status(name, &params, &status)).await).await;
    }
}
