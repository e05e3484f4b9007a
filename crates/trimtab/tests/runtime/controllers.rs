//! What wakes a controller, what holds it back, and how its runs are contained.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{api::Patch, core::ObjectMeta};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use trimtab::{Action, Controller, Key, Outcome, Pretend, Source, Startup, predicate};
use trimtab_testkit::{Fault, Match, eventually};

use crate::support::{Rig, Running, Tally, Widget, synced, value_of};

const HOUR: Duration = Duration::from_hours(1);

fn owned_by(owner: &ObjectMeta, api_version: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": "Widget", "name": owner.name, "uid": owner.uid, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

#[tokio::test]
async fn a_child_wakes_its_old_and_new_owner_at_any_version_and_when_it_vanishes_in_a_gap() {
    let (rig, runs) = (Rig::new().await, Tally::default());
    let (a, b) =
        (rig.put_widget("a", json!({"size": 1})).await, rig.put_widget("b", json!({"size": 1})).await);
    rig.put("child", "1").await;
    let running = rig.run(runs.controller().owns(&synced(rig.maps()).await).reconciles(&rig.widgets().await));
    tokio::join!(runs.reaches("a", 1), runs.reaches("b", 1));

    rig.merge::<ConfigMap>("child", owned_by(&a, "test.trimtab.dev/v1")).await;
    runs.reaches("a", 2).await;
    rig.merge::<ConfigMap>("child", owned_by(&b, "test.trimtab.dev/v1beta1")).await;
    tokio::join!(runs.reaches("a", 3), runs.reaches("b", 2));

    let open = rig.proxy.watches(&Match::any().resource("configmaps"));
    open.freeze();
    rig.delete("child").await;
    open.expire();
    runs.reaches("b", 3).await;
    running.holds(0).await;
    let last = running.diagnostics.key(&rig.key("b").to_string()).remove(0).runs.pop().unwrap();
    assert_eq!(last.causes[0].to_string(), format!("configmaps {} was deleted", rig.key("child")));
}

#[tokio::test]
async fn a_child_that_is_seen_before_its_parent_gives_the_same_result() {
    let (rig, runs) = (Rig::new().await, Tally::default());
    let (widgets, maps) = (rig.widgets().await, synced(rig.maps()).await);
    let (seen, parents, children) = (runs.clone(), widgets.clone(), maps.clone());
    let controller = Controller::from_fn("family", move |key: Key, _| {
        let (parent, children) = (parents.peek(&key).unwrap().is_some(), children.status().objects);
        seen.add(&format!("parent {parent}, children {children}"));
        std::future::ready(Ok(Action::Done))
    });
    let _running = rig.run(controller.reconciles(&widgets).owns(&maps));
    let parent_watch = || rig.proxy.watches(&Match::any().resource("widgets"));
    eventually("the parent's watch", || async { parent_watch().count() == 1 }).await;
    parent_watch().freeze();
    let parent = rig.put_widget("a", json!({"size": 1})).await;
    rig.put("child", "1").await;
    rig.merge::<ConfigMap>("child", owned_by(&parent, "test.trimtab.dev/v1")).await;
    runs.reaches("parent false, children 1", 1).await;
    parent_watch().thaw();
    runs.reaches("parent true, children 1", 1).await;
}

#[tokio::test]
async fn a_generation_filter_mutes_only_status_and_metadata() {
    let (rig, runs) = (Rig::new().await, Tally::default());
    rig.put_widget("a", json!({"size": 1})).await;
    let maps = synced(rig.maps()).await.changes().filter(predicate::generation_changed);
    let widgets = rig.widgets().await.changes().filter(predicate::generation_changed);
    let by_value =
        |map: &trimtab::Cached<ConfigMap>| [Key::cluster_scoped(&value_of(&map.decode().unwrap()))];
    let _running = rig.run(runs.controller().reconciles(widgets).watches(maps, by_value));
    runs.reaches("a", 1).await;

    rig.merge::<Widget>("a", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    rig.put_widget("marker", json!({"size": 1})).await;
    runs.reaches("marker", 1).await;
    assert_eq!(runs.of("a"), 1);
    rig.put_widget("a", json!({"size": 2})).await;
    runs.reaches("a", 2).await;
    rig.api::<Widget>().delete("a", &kube::api::DeleteParams::default()).await.unwrap();
    runs.reaches("a", 3).await;
    rig.merge::<Widget>("a", json!({"metadata": {"finalizers": null}})).await;
    runs.reaches("a", 4).await;

    // A ConfigMap has no generation, and both what it referred to and what it refers to are run.
    rig.put("map", "x").await;
    runs.reaches("x", 1).await;
    rig.put("map", "y").await;
    tokio::join!(runs.reaches("x", 2), runs.reaches("y", 1));
}

#[tokio::test]
async fn nothing_runs_until_every_informer_has_synced_and_the_failure_names_the_one_that_did_not() {
    for (startup, timeout) in [(Startup::Wait, Duration::from_secs(2)), (Startup::StopOnError, HOUR)] {
        let (rig, runs) = (Rig::new().await, Tally::default());
        rig.put("a", "1").await;
        rig.proxy.inject(&Match::any().resource("secrets"), Fault::status(403));
        let (maps, secrets) = (synced(rig.maps()).await, rig.cluster.informer::<Secret>().unwrap());
        let manager = rig.manager().startup(startup).sync_timeout(timeout).build().unwrap();
        manager.add(runs.controller().reconciles(&maps).reads(&secrets)).unwrap();
        let error = Running::start(manager).ended().await.unwrap_err().to_string();
        assert!(error.starts_with("sync secrets in cluster local") && error.contains("403"), "{error}");
        assert_eq!(runs.of("a"), 0);
    }
}

#[tokio::test]
async fn a_stale_or_unsynced_informer_pauses_decisions_until_it_recovers() {
    let (rig, runs) = (Rig::new().await, Tally::default());
    let (maps, widgets) = (synced(rig.maps()).await, rig.widgets().await);
    let running = rig.run(runs.controller().reconciles(&maps).reads(&widgets));
    rig.put("started", "1").await;
    runs.reaches("started", 1).await;
    for (name, fault) in [("a", Pretend::Stale), ("b", Pretend::Unsynced)] {
        rig.cluster.pretend("widgets.test.trimtab.dev", Some(fault));
        let status = widgets.status();
        assert_eq!((status.stale, status.synced, widgets.is_fresh()), (name == "a", name == "a", false));
        rig.put(name, "1").await;
        running.holds(1).await;
        assert_eq!(runs.of(name), 0);
        rig.cluster.pretend("widgets.test.trimtab.dev", None);
        runs.reaches(name, 1).await;
    }
}

#[tokio::test]
async fn writing_the_error_to_status_does_not_defeat_the_backoff_but_a_real_change_does() {
    let (rig, runs) = (Rig::new().await, Tally::default());
    rig.put_widget("a", json!({"size": 1})).await;
    let (widgets, counted) = (rig.widgets().await, runs.clone());
    let controller = Controller::from_fn("failing", move |key: Key, context| {
        let note = json!({"status": {"note": format!("failure {}", counted.add(key.name()))}});
        async move {
            context.write::<Widget>().status().patch(&key, &Patch::Merge(note)).await?;
            Err("it is broken".into())
        }
    });
    let running = rig.run(controller.reconciles(&widgets).workers(1).backoff(HOUR, HOUR));
    eventually("the failure", || async { running.outcomes(&rig.key("a")).len() == 1 }).await;
    // Its event comes before the marker's, and the one worker takes them in order.
    rig.put_widget("marker", json!({"size": 1})).await;
    runs.reaches("marker", 1).await;
    assert_eq!(runs.of("a"), 1);
    assert!(running.diagnostics.key(&rig.key("a").to_string())[0].next_run.unwrap() > HOUR / 2);

    rig.put_widget("a", json!({"size": 2})).await;
    runs.reaches("a", 2).await;
}

#[tokio::test]
async fn a_name_with_a_new_uid_starts_with_no_failures() {
    let (rig, runs) = (Rig::new().await, Tally::default());
    rig.put("a", "old").await;
    let maps = synced(rig.maps()).await;
    let (read, counted) = (maps.clone(), runs.clone());
    let controller = Controller::from_fn("failing", move |key: Key, context| {
        let value = read.peek(&key).unwrap().map(|map| value_of(&map.decode().unwrap())).unwrap_or_default();
        counted.add(&format!("{value} after {}", context.failures()));
        std::future::ready(Err("it is broken".into()))
    });
    let _running = rig.run(controller.reconciles(&maps).max_attempts(3));
    runs.reaches("old after 2", 1).await;
    let open = rig.open_watches().await;
    open.freeze();
    rig.delete("a").await;
    rig.put("a", "new").await;
    open.expire();
    runs.reaches("new after 0", 1).await;
    assert_eq!(runs.of("old after 3"), 0);
}

#[tokio::test]
async fn a_panic_or_a_timeout_is_retried_and_counted_while_other_keys_go_on() {
    let rig = Rig::new().await;
    let controller = Controller::from_fn("fragile", |key: String, context| async move {
        match (&*key, context.failures()) {
            ("panics", 0) => panic!("on purpose"),
            ("hangs", 0) => std::future::pending().await,
            _ => Ok(Action::RequeueAfter(Duration::MAX)),
        }
    });
    for key in ["hangs", "panics", "fine"] {
        controller.queue().add(key.to_owned());
    }
    let running = rig.run(controller.timeout(Duration::from_millis(200)));
    eventually("five runs", || async { running.diagnostics.controllers()[0].runs == 5 }).await;
    let done = Outcome::Requeued(Duration::MAX);
    let wanted = [vec![Outcome::TimedOut, done.clone()], vec![Outcome::Panicked, done.clone()], vec![done]];
    assert_eq!(["hangs", "panics", "fine"].map(|key| running.outcomes(&key)), wanted);
    assert_eq!(running.diagnostics.controllers()[0].failures, 2);
}

#[tokio::test]
async fn channels_timers_polls_and_resyncs_queue_keys_with_or_without_an_object() {
    let (rig, runs, polls) = (Rig::new().await, Tally::default(), Tally::default());
    rig.put("resynced", "1").await;
    let (often, key, (send, receive)) = (Duration::from_millis(20), Key::cluster_scoped, mpsc::channel(1));
    let counted = polls.clone();
    let poll = Source::poll("inventory", often, move || {
        std::future::ready(match counted.add("poll") {
            1 => Ok(HashMap::from([(key("same"), 1), (key("changes"), 1), (key("goes"), 1)])),
            2 => Err("the inventory is down".into()),
            _ => Ok(HashMap::from([(key("same"), 1), (key("changes"), 2)])),
        })
    });
    let controller = runs.controller().reconciles(&synced(rig.maps()).await).resync(often).source(poll);
    let _running = rig.run(controller.source(Source::channel("outside", receive)).source(Source::timer(
        "clock",
        often,
        key("tick"),
    )));
    send.send(key("sent")).await.unwrap();
    tokio::join!(
        runs.reaches("sent", 1),
        runs.reaches("tick", 3),
        runs.reaches("resynced", 3),
        polls.reaches("poll", 6)
    );
    assert_eq!(["same", "changes", "goes"].map(|name| runs.of(name)), [1, 2, 2]);
}

#[tokio::test]
async fn a_stop_finishes_running_keys_and_a_drain_also_those_that_are_due() {
    for drain in [false, true] {
        let (rig, runs, permits) = (Rig::new().await, Tally::default(), Arc::new(Semaphore::new(0)));
        let (counted, gate) = (runs.clone(), permits.clone());
        let controller = Controller::from_fn("slow", move |key: String, _| {
            let (runs, gate) = (counted.clone(), gate.clone());
            async move {
                runs.add("started");
                drop(gate.acquire().await?);
                runs.add(&key);
                if key == "failing" { Err("again".into()) } else { Ok(Action::RequeueAfter(Duration::ZERO)) }
            }
        });
        let queue = controller.queue();
        ["running", "due", "failing"].map(str::to_owned).into_iter().for_each(|key| queue.add(key));
        queue.add_after("delayed".to_owned(), HOUR);
        let running = rig.run(if drain { controller.drain_on_stop() } else { controller }.workers(1));
        runs.reaches("started", 1).await;
        let release = async {
            // On this one thread, the manager and then the controller see the stop within a few turns.
            for _ in 0..20 {
                tokio::task::yield_now().await;
            }
            permits.add_permits(1);
        };
        tokio::join!(running.stop(), release).0.unwrap();
        let due = usize::from(drain);
        assert_eq!(["running", "due", "failing", "delayed"].map(|key| runs.of(key)), [1, due, due, 0]);
    }
}

#[tokio::test]
async fn controllers_come_and_go_while_the_manager_runs_and_a_wrong_one_is_refused() {
    let (rig, runs) = (Rig::new().await, Tally::default());
    rig.put("a", "1").await;
    let manager = rig.manager().build().unwrap();
    let component = manager.main_component().clone();
    let _running = Running::start(manager);
    for times in 1..=2 {
        let handle = component.add(runs.controller().reconciles(&rig.maps().informer().unwrap())).unwrap();
        runs.reaches("a", times).await;
        assert_eq!(
            component.add(runs.controller()).unwrap_err().to_string(),
            "invalid controller: the name tally is taken"
        );
        handle.stop().await;
        eventually("its informer to stop", || async { rig.cluster.informer_statuses().is_empty() }).await;
    }
    let orphan = component.add(runs.controller().owns(&rig.maps().informer().unwrap())).unwrap_err();
    assert!(orphan.to_string().contains("`owns` needs `reconciles`"));
}
