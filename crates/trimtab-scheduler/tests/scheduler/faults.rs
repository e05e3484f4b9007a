//! Kills, lost replies, stale watches and second replicas: nothing is overfilled, and nothing is left unused.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};
use trimtab::{Election, Pretend};
use trimtab_testkit::{ErrorReply, Fault, FaultProxy, Match, Nodes, eventually};

use crate::{
    harness::{Launch, Replica, Site, open_to_all},
    user::{name, node_of, text, why_waiting, with},
};

/// Gives a replica time to do what it must not. It is longer than the pause before a rejection.
pub async fn rest(replica: &Replica) {
    eventually("its watches to start", || async {
        replica.cluster.informer_statuses().iter().any(|it| it.synced)
    })
    .await;
    tokio::time::sleep(Duration::from_secs(2)).await;
}

/// More pods of one CPU than there is room for: five for a queue of three, and six for two nodes of two.
struct Crowd {
    site: Site,
    proxy: FaultProxy,
    _nodes: [Nodes; 2],
}

const FULL: [(&str, usize); 3] = [("large-0", 3), ("small-0", 2), ("small-1", 2)];

impl Crowd {
    async fn new() -> Self {
        let site = Site::new().await;
        let nodes = [site.nodes("large", 1, "16").await, site.nodes("small", 2, "2").await];
        let queues = json!([{"name": "large", "resources": {"max": {"vcore": 3}}}, {"name": "small"}]);
        site.configure(open_to_all(queues)).await;
        Self { proxy: FaultProxy::start(site.account()).await.unwrap(), site, _nodes: nodes }
    }

    fn place(pod: Value, pool: &str) -> Value {
        with(
            pod,
            json!({"metadata": {"labels": {"queue": pool}}, "spec": {"nodeSelector": {Nodes::POOL: pool}}}),
        )
    }

    /// The later the prefix comes in the alphabet, the later its pods are tried.
    async fn arrive(&self, prefix: &str) {
        let pods = [("large", 5), ("small", 6)].into_iter().flat_map(|(pool, count)| {
            (0..count)
                .map(move |index| Self::place(self.site.pod(&format!("{prefix}-{pool}-{index}"), "1"), pool))
        });
        join_all(pods.map(|pod| self.site.create(pod))).await;
    }

    fn launch(&self) -> Launch {
        self.site.launch(self.proxy.config())
    }

    /// Waits until every pod is bound or says why not, and all room is used. Overfilling fails at once.
    async fn filled(&self) -> Vec<Value> {
        eventually("the room to be filled", || async {
            let (pods, mut counts) = (self.site.list("Pod", &self.site.namespace).await, BTreeMap::new());
            for node in pods.iter().filter_map(node_of) {
                *counts.entry(node).or_insert(0) += 1;
            }
            assert!(
                FULL.iter().all(|(node, most)| counts.get(node).is_none_or(|it| it <= most)),
                "{counts:?}"
            );
            let silent = pods.iter().find(|pod| node_of(pod).is_none() && why_waiting(pod).is_none());
            let state = format!("{counts:?}, and without a word {:?}", silent.map(name));
            if counts == FULL.into() && silent.is_none() { Ok(pods) } else { Err(state) }
        })
        .await
    }

    /// Shows that the accounts are exact: one pod more gets no room, and one pod less makes room for one.
    async fn assert_exact(&self) {
        let pods = self.filled().await;
        for (pool, reason) in [("large", "SchedulingSkipped"), ("small", "Unschedulable")] {
            let extra = self.site.create(Self::place(self.site.pod(&format!("z-{pool}"), "1"), pool)).await;
            self.site.waits(&extra, reason, &[]).await;
            let leaver = pods.iter().find(|pod| node_of(pod).is_some_and(|node| node.starts_with(pool)));
            self.site.delete(leaver.unwrap(), 0).await;
        }
        self.filled().await;
    }
}

fn bindings() -> Match {
    Match::writes().subresource("binding")
}

#[tokio::test]
async fn killed_after_each_write_in_turn_it_restarts_with_the_same_accounts() {
    let crowd = Crowd::new().await;
    let counted = Match::writes().resource("pods");
    // Seven bindings, and four pods that say why they wait.
    for writes in 1..=11 {
        crowd.site.delete_all("Pod").await;
        crowd.arrive("m").await;
        let stopped = crowd.proxy.stop_after_writes(writes, &counted);
        let doomed = crowd.launch().start().await;
        tokio::time::timeout(Duration::from_mins(1), stopped).await.expect("it made fewer writes");
        drop(doomed);
        crowd.proxy.heal();
        // These change what the next replica would choose, so repeating the same choices is not enough.
        let urgent = |pool| Crowd::place(crowd.site.pod(&format!("a-{pool}"), "1"), pool);
        join_all(["large", "small"].map(|pool| crowd.site.create(urgent(pool)))).await;
        let _replica = crowd.launch().start().await;
        crowd.assert_exact().await;
    }
}

#[tokio::test]
async fn killed_at_each_step_of_a_volume_s_binding_it_takes_one_volume() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 2, "4").await;
    site.storage_class("kubernetes.io/no-provisioner", json!({})).await;
    let proxy = FaultProxy::start(site.account()).await.unwrap();
    for index in 0..4 {
        site.create(site.volume(&index.to_string(), "2Gi", &format!("node-{}", index % 2))).await;
    }
    for (round, last) in [Match::writes().resource("persistentvolumes"), bindings()].iter().enumerate() {
        let pod = site.create(site.claim(&format!("data-{round}")).await.1).await;
        let stopped = proxy.stop_after_writes(1, last);
        let doomed = site.launch(proxy.config()).start().await;
        tokio::time::timeout(Duration::from_mins(1), stopped).await.expect("it made no such write");
        drop(doomed);
        proxy.heal();
        let _replica = site.start().await;
        let node = site.bound(&pod).await;
        let mut taken = site.list("PersistentVolume", "").await;
        let is_its =
            |owner: &Value| owner["namespace"] == site.namespace && text(&owner["name"]) == name(&pod);
        taken.retain(|volume| is_its(&volume["spec"]["claimRef"]));
        assert!(
            taken.len() == 1 && taken[0]["spec"]["nodeAffinity"].to_string().contains(&node),
            "{taken:?}"
        );
    }
}

#[tokio::test]
async fn a_bind_whose_outcome_is_unclear_or_refused_neither_overfills_nor_leaks_room() {
    let crowd = Crowd::new().await;
    let _replica = crowd.launch().start().await.ready().await;
    let faults = [
        Fault::lose_reply(),
        Fault::drop_request(),
        Fault::status(ErrorReply::new(500)),
        Fault::status(ErrorReply::new(403)),
    ];
    for fault in faults {
        let rule = crowd.proxy.inject(&bindings(), fault.times(5));
        crowd.arrive("m").await;
        crowd.assert_exact().await;
        assert!(rule.hits() >= 5);
        // Those that wait go first, or they would be bound while the others go.
        let mut pods = crowd.site.list("Pod", "").await;
        pods.sort_by_key(|pod| node_of(pod).is_some());
        for pod in &pods {
            crowd.site.delete(pod, 0).await;
        }
    }
}

#[tokio::test]
async fn room_stays_held_for_a_bind_that_landed_unseen() {
    let crowd = Crowd::new().await;
    let watches = Match::verb(trimtab_testkit::Verb::Watch).resource("pods");
    crowd.arrive("m").await;
    let held = Launch { prepare: |it| it.pretend("nodes", Some(Pretend::Stale)), ..crowd.launch() };
    let replica = held.start().await;
    let has_pods = || {
        replica.cluster.informer_statuses().iter().any(|it| it.resource.api().plural == "pods" && it.synced)
    };
    eventually("its watch of pods", || async { has_pods() && crowd.proxy.watches(&watches).count() > 0 })
        .await;
    // From here it learns nothing: replies are lost, and its watch is silent.
    crowd.proxy.watches(&watches).freeze();
    let lost = crowd.proxy.inject(&bindings(), Fault::lose_reply());
    replica.cluster.pretend("nodes", None);
    eventually("the binds", || async { lost.hits() >= 7 }).await;
    rest(&replica).await;
    crowd.proxy.heal();
    crowd.assert_exact().await;
}

#[tokio::test]
async fn nothing_is_placed_while_pods_or_nodes_are_unsynced_or_stale() {
    let crowd = Crowd::new().await;
    let (site, proxy) = (&crowd.site, &crowd.proxy);
    let small = |name: &str| site.create(site.pod_in("small", name, "0"));
    let early = small("early").await;
    let replica =
        Launch { prepare: |it| it.pretend("nodes", Some(Pretend::Unsynced)), ..crowd.launch() }.start().await;
    proxy.assert_no_writes(&Match::any().resource("pods"), rest(&replica)).await;
    assert!(!replica.has_been_ready());
    replica.cluster.pretend("nodes", None);
    site.bound(&early).await;

    let faults = [("pods", Pretend::Unsynced), ("pods", Pretend::Stale), ("nodes", Pretend::Stale)];
    for (index, (resource, fault)) in faults.into_iter().enumerate() {
        replica.cluster.pretend(resource, Some(fault));
        let pod = proxy
            .assert_no_writes(&bindings(), async {
                tokio::join!(small(&format!("pod-{index}")), rest(&replica)).0
            })
            .await;
        replica.cluster.pretend(resource, None);
        site.bound(&pod).await;
    }
}

#[tokio::test]
async fn a_restart_and_a_rest_write_nothing_but_the_lease() {
    let crowd = Crowd::new().await;
    crowd.arrive("m").await;
    let first = crowd.launch().start().await.ready().await;
    crowd.filled().await;
    // Events follow the bindings, and a reason may yet be sharpened.
    rest(&first).await;
    drop(first);
    let restart = async {
        let replica = Launch { election: Some(brisk()), ..crowd.launch() }.start().await.ready().await;
        let lease = Match::writes().resource("leases");
        eventually("it to lead", || async { crowd.proxy.count(&lease) > 0 }).await;
        rest(&replica).await;
        replica
    };
    let _replica = crowd.proxy.assert_no_writes(&Match::any().except("leases"), restart).await;
    crowd.assert_exact().await;
}

pub fn brisk() -> Election {
    Election::new(Duration::from_secs(5), Duration::from_secs(4), Duration::from_millis(500)).unwrap()
}

#[tokio::test]
async fn of_two_replicas_only_the_leader_writes_and_the_other_carries_on_from_it() {
    let crowd = Crowd::new().await;
    let site = &crowd.site;
    let leader = Launch { election: Some(brisk()), ..site.launch(site.account()) }.start().await;
    let first = site.create(site.pod_in("small", "first", "0")).await;
    site.bound(&first).await;
    site.delete(&first, 0).await;
    let leader = leader.ready().await;
    let _standby = Launch { election: Some(brisk()), ..crowd.launch() }.start().await.ready().await;
    let work = async {
        crowd.arrive("m").await;
        crowd.filled().await;
    };
    crowd.proxy.assert_no_writes(&Match::any(), work).await;
    drop(leader);
    crowd.assert_exact().await;
    assert_eq!(crowd.proxy.count(&bindings()), 2);
}
