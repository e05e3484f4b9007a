//! Leader election between managers of one process, on a real Lease.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::api::{DeleteParams, Patch, PatchParams};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use trimtab::{Action, Cluster, Controller, Election, ErrorKind, Key, Leadership, Manager, ManagerBuilder};
use trimtab_testkit::{Fault, FaultProxy, Match, Verb, eventually};

use crate::{
    replica::{Replica, Site, soon},
    support::{Tally, config_map, put, synced, value_of, watches},
};

pub fn renewals() -> Match {
    Match::verb(Verb::Update).resource("leases")
}

/// Waits for a few more of these requests.
pub async fn several(proxy: &FaultProxy, requests: &Match) {
    let before = proxy.count(requests);
    eventually("more requests", || async { proxy.count(requests) >= before + 3 }).await;
}

impl Site {
    /// A manager that looks at the Lease often, and whose term outlasts any test.
    pub fn candidate(&self, cluster: &Cluster) -> ManagerBuilder {
        let minutes = Duration::from_mins;
        self.manager(cluster)
            .election(Election::new(minutes(10), minutes(5), Duration::from_millis(100)).unwrap())
    }

    pub async fn holder(&self) -> Option<String> {
        self.api::<Lease>().get(&self.name).await.unwrap().spec?.holder_identity
    }

    /// Gives the Lease to someone else for an hour, or with an empty name frees it.
    pub async fn hand_to(&self, holder: &str) {
        let spec = json!({ "holderIdentity": holder, "leaseDurationSeconds": 3600 });
        let lease = json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": self.name }, "spec": spec });
        let params = PatchParams::apply("other").force();
        self.api::<Lease>().patch(&self.name, &params, &Patch::Apply(lease)).await.unwrap();
    }
}

fn stand(manager: ManagerBuilder) -> (Leadership, Replica) {
    let manager = manager.build().unwrap();
    (manager.main_component().leadership().clone(), Replica::start(manager))
}

#[tokio::test]
async fn of_two_candidates_that_both_saw_a_free_lease_one_wins() {
    let site = Site::new("race").await;
    site.hand_to("").await;
    let (proxy, cluster) = site.proxied().await;
    let reads = Match::verb(Verb::Get).resource("leases");
    proxy.inject(&reads, Fault::delay(Duration::from_mins(1)));
    let candidates = [(); 2].map(|()| stand(site.candidate(&cluster)));
    let answered = reads.when(|read| read.status.is_some());
    eventually("both reads", || async { proxy.count(&answered) == 2 }).await;
    proxy.heal();
    let leaders = || candidates.iter().filter(|(leadership, _)| leadership.term().is_some()).count();
    let refused = renewals().when(|write| write.status == Some(409));
    eventually("a winner and a loser", || async { leaders() > 0 && proxy.count(&refused) == 1 }).await;
    several(&proxy, &renewals()).await;
    assert_eq!(leaders(), 1);
}

#[tokio::test]
async fn when_renewals_hang_the_term_ends_counted_from_when_the_last_good_one_was_sent() {
    let (site, deadline) = (Site::new("hang").await, Duration::from_secs(4));
    let (proxy, cluster) = site.proxied().await;
    let election = Election::new(deadline * 2, deadline, Duration::from_millis(100)).unwrap();
    let (leadership, _replica) = stand(site.manager(&cluster).election(election));
    let first = soon("the lead", leadership.acquired()).await;
    several(&proxy, &renewals()).await;
    let hangs = proxy.inject(&renewals(), Fault::hang().skip(1));
    proxy.inject(&renewals(), Fault::delay(deadline / 3));
    eventually("a renewal that hangs", || async { hangs.hits() > 0 }).await;
    let last_good = proxy.requests(&renewals().when(|it| it.status == Some(200))).pop().unwrap();
    tokio::time::sleep_until(last_good.time + deadline).await;
    assert_eq!(leadership.term(), None);

    proxy.heal();
    assert!(soon("the lead again", leadership.acquired()).await.number() > first.number());
}

#[tokio::test]
async fn losing_the_lease_cancels_the_work_at_once_and_winning_it_back_starts_it_again() {
    let site = Site::new("depose").await;
    let (proxy, cluster) = site.proxied().await;
    let manager = site.candidate(&cluster).shutdown_grace(Duration::from_hours(1)).build().unwrap();
    let (component, begun) = (manager.main_component().clone(), Arc::<Mutex<Vec<_>>>::default());
    let endless = {
        let begun = begun.clone();
        move || {
            let dropped = CancellationToken::new();
            begun.lock().push(dropped.clone());
            async move {
                let _guard = dropped.drop_guard();
                std::future::pending::<()>().await;
            }
        }
    };
    let (run, task) = (endless.clone(), endless);
    let controller =
        Controller::from_fn("endless", move |_, _| futures::FutureExt::map(run(), |()| Ok(Action::Done)));
    controller.queue().add(Key::cluster_scoped("a"));
    component.add(controller).unwrap();
    component.spawn("endless", move |_| futures::FutureExt::map(task(), Ok));
    let replica = Replica::start(manager);
    eventually("a run and a task", || async { begun.lock().len() == 2 }).await;
    let first = component.leadership().term().unwrap();
    assert_eq!(replica.count("leader_election_master_status").await, 1);

    site.hand_to("other").await;
    eventually("both to be cancelled", || async { begun.lock().iter().all(CancellationToken::is_cancelled) })
        .await;
    let refused = component.writer().of::<ConfigMap>().create(&site.map("late")).await.unwrap_err();
    assert!(matches!(refused.kind(), ErrorKind::NotLeader), "{refused}");
    assert_eq!(proxy.count(&Match::writes().except("leases")), 0);
    assert_eq!(replica.count("trimtab_writes_refused_total").await, 1);
    assert_eq!(replica.count("leader_election_slowpath_total").await, 1);
    assert_eq!(replica.count("leader_election_master_status").await, 0);

    site.hand_to("").await;
    eventually("both to start again", || async { begun.lock().len() == 4 }).await;
    assert!(component.leadership().term().unwrap().number() > first.number());
}

#[tokio::test]
async fn a_lost_reply_or_a_deleted_lease_does_not_end_the_term() {
    let site = Site::new("steady").await;
    let (proxy, cluster) = site.proxied().await;
    let (leadership, _replica) = stand(site.candidate(&cluster));
    let term = soon("the lead", leadership.acquired()).await;
    proxy.inject(&renewals(), Fault::lose_reply().times(1));
    several(&proxy, &renewals()).await;
    site.api::<Lease>().delete(&site.name, &DeleteParams::default()).await.unwrap();
    several(&proxy, &renewals()).await;
    assert_eq!(leadership.term(), Some(term));
    assert!(site.holder().await.is_some());
}

#[tokio::test]
async fn a_release_leaves_another_holder_alone() {
    let site = Site::new("release").await;
    let hours = Duration::from_hours;
    let election = Election::new(hours(3), hours(2), hours(1)).unwrap();
    let (leadership, replica) = stand(site.manager(&site.cluster()).election(election));
    soon("the lead", leadership.acquired()).await;
    site.hand_to("other").await;
    assert!(leadership.term().is_some(), "it should not know yet");
    replica.stop().await.unwrap();
    assert_eq!(site.holder().await.as_deref(), Some("other"));
}

#[tokio::test]
async fn a_release_that_meets_a_conflict_is_tried_again() {
    let site = Site::new("conflict").await;
    let (proxy, cluster) = site.proxied().await;
    let (leadership, replica) = stand(site.candidate(&cluster));
    soon("the lead", leadership.acquired()).await;
    let releases = renewals().when(|it| !String::from_utf8_lossy(&it.body).contains("\"holderIdentity\":"));
    let conflict = proxy.inject(&releases, Fault::status(409).times(1));
    replica.stop().await.unwrap();
    assert_eq!((conflict.hits(), site.holder().await), (1, None));
}

#[tokio::test]
async fn a_restart_under_the_same_name_does_not_take_its_forerunners_lease() {
    let site = Site::new("rename").await;
    let (first, crashed) = stand(site.candidate(&site.cluster()).identity("pod-0"));
    let term = soon("the lead", first.acquired()).await;
    let holder = site.holder().await.unwrap();
    assert!(holder.starts_with("pod-0_"), "{holder}");
    crashed.crash();
    soon("the end of the term", first.lost(term)).await;

    let (proxy, cluster) = site.proxied().await;
    let (second, _replica) = stand(site.candidate(&cluster).identity("pod-0"));
    several(&proxy, &Match::any().resource("leases")).await;
    assert_eq!((second.term(), site.holder().await), (None, Some(holder)));
}

#[tokio::test]
async fn a_warm_standby_catches_its_cache_up_and_then_runs_every_key() {
    let site = Site::new("standby").await;
    site.hand_to("other").await;
    let key = |name| Key::new(&site.name, name);
    for name in ["changed", "untouched"] {
        put(site.plane, &key(name), "old").await;
    }
    let (proxy, cluster) = site.proxied().await;
    let maps = synced(cluster.select::<ConfigMap>().namespace(&site.name).labels("test")).await;
    let (seen, changes) = (Arc::<Mutex<Vec<_>>>::default(), maps.changes());
    let log = seen.clone();
    let controller = Controller::from_fn("look", move |key: Key, _| {
        let value = value_of(&maps.peek(&key).unwrap().unwrap().decode().unwrap());
        log.lock().push(format!("{}={value}", key.name()));
        async { Ok(Action::Done) }
    });
    let manager = site.candidate(&cluster).build().unwrap();
    manager.add(controller.reconciles(changes)).unwrap();
    let _replica = Replica::ready(manager).await;

    eventually("an open watch", || async { proxy.watches(&watches()).count() > 0 }).await;
    proxy.watches(&watches()).freeze();
    put(site.plane, &key("changed"), "new").await;
    assert!(seen.lock().is_empty());
    site.hand_to("").await;
    eventually("both keys", || async {
        seen.lock().iter().any(|it| it == "untouched=old") && seen.lock().iter().any(|it| it == "changed=new")
    })
    .await;
    assert!(!seen.lock().contains(&"changed=old".to_owned()));
}

#[tokio::test]
async fn renewals_do_not_queue_behind_reconciles_that_fill_the_connections() {
    const RUNS: usize = 250;
    let site = Site::new("saturate").await;
    let (proxy, cluster) = site.proxied().await;
    let creates = Match::verb(Verb::Create).resource("configmaps");
    proxy.inject(&creates, Fault::hang());
    let controller = Controller::from_fn("flood", |key: Key, context| async move {
        context.write::<ConfigMap>().create(&config_map(&key, "")).await?;
        Ok(Action::Done)
    });
    (0..RUNS).for_each(|n| controller.queue().add(Key::new(&site.name, &n.to_string())));
    let manager = site.candidate(&cluster).build().unwrap();
    manager.add(controller.workers(RUNS)).unwrap();
    let _replica = Replica::start(manager);
    eventually("every run to hang", || async { proxy.count(&creates) >= RUNS }).await;
    several(&proxy, &renewals().when(|it| it.status == Some(200))).await;
    let lane = proxy.requests(&renewals()).pop().unwrap().connection;
    assert_eq!(proxy.count(&creates.when(move |it| it.connection == lane)), 0);
}

#[tokio::test]
async fn components_are_led_apart_and_one_without_a_lease_runs_everywhere() {
    let site = Site::new("parts").await;
    site.hand_to("other").await;
    let (manager, tally): (Manager, _) = (site.candidate(&site.cluster()).build().unwrap(), Tally::default());
    let parts = [
        ("main", manager.main_component().clone()),
        ("own", manager.component("own").unwrap()),
        ("free", manager.component_without_lease("free").unwrap()),
    ];
    assert!(manager.component("own").is_err() && manager.component("Not A Name").is_err());
    for (name, component) in parts {
        let tally = tally.clone();
        component.spawn(name, move |_| {
            tally.add(name);
            async { Ok(()) }
        });
    }
    let _replica = Replica::start(manager);
    tally.reaches("own", 1).await;
    tally.reaches("free", 1).await;
    assert_eq!(tally.of("main"), 0);
    site.api::<Lease>().get(&format!("{}-own", site.name)).await.unwrap();
}

#[tokio::test]
async fn a_leaders_task_is_started_again_after_a_failure_or_a_panic_but_not_after_success() {
    let site = Site::new("task").await;
    let (proxy, cluster) = site.proxied().await;
    let (manager, failures) = (site.candidate(&cluster).build().unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let log = failures.clone();
    manager.main_component().spawn("flaky", move |context| {
        log.lock().push(context.failures());
        assert_ne!(context.failures(), 1, "on purpose");
        async move { if context.failures() == 0 { Err("not yet".into()) } else { Ok(()) } }
    });
    let replica = Replica::start(manager);
    eventually("three attempts", || async { failures.lock().len() >= 3 }).await;
    several(&proxy, &renewals()).await;
    replica.stop().await.unwrap();
    assert_eq!(*failures.lock(), [0, 1, 2]);
}
