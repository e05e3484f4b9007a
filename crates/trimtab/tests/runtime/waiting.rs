//! A process that does not get going says what it is waiting for.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use trimtab::{Controller, Election, Key, ManagerBuilder};
use trimtab_testkit::{ErrorReply, Fault, Match, eventually};

use crate::support::{Logs, Rig, Running, Tally};

fn impatient(rig: &Rig) -> ManagerBuilder {
    rig.manager().report_waits_after(Duration::from_millis(30))
}

/// Waits for a line of the log that has all of `parts`.
async fn logged(logs: &Logs, parts: &[&str]) {
    let what = format!("a line with {parts:?}");
    eventually(&what, || async { logs.text().lines().any(|line| parts.iter().all(|it| line.contains(it))) })
        .await;
}

async fn reported(logs: &Logs, subject: &str, cause: &str) {
    logged(logs, &["WARN", "still waiting", &format!("subject=\"{subject}\""), cause]).await;
}

#[tokio::test]
async fn the_causes_of_not_being_ready_are_logged() {
    let (logs, rig) = (Logs::capture(), Rig::new().await);
    rig.proxy
        .inject(&Match::any().resource("configmaps"), Fault::status(ErrorReply::new(403).message("no role")));
    rig.proxy.inject(&Match::any().resource("secrets"), Fault::hang());
    rig.proxy
        .inject(&Match::any().resource("leases"), Fault::status(ErrorReply::new(500).message("no etcd")));
    let (maps, secrets) =
        (rig.cluster.informer::<ConfigMap>().unwrap(), rig.cluster.informer::<Secret>().unwrap());
    let manager = impatient(&rig).election(Election::default()).build().unwrap();
    manager.add(Tally::default().controller().reconciles(&maps).reads(&secrets)).unwrap();
    manager.readiness_check("model", || Err("it is loading".to_owned()));
    reported(&logs, "readiness", "the program has not run the manager yet").await;

    let _running = Running::start(manager);
    reported(&logs, "readiness", "model: it is loading; informers: not synced yet").await;
    reported(&logs, "informer configmaps in cluster local", "no role").await;
    reported(&logs, "informer secrets in cluster local", "the initial list has not finished").await;
    reported(&logs, "lease of test", "no etcd").await;
}

#[tokio::test]
async fn so_is_what_holds_up_the_first_job_of_a_process_that_is_ready() {
    let (logs, rig) = (Logs::capture(), Rig::new().await);
    let manager = impatient(&rig).build().unwrap();
    let hanging = Controller::from_fn("hanging", |_: Key, _| std::future::pending());
    let failing = Controller::from_fn("failing", |_: Key, _| async { Err("it is broken".into()) });
    for controller in [hanging, failing] {
        controller.queue().add(rig.key("a"));
        manager.add(controller).unwrap();
    }
    let (done, waiting) =
        (manager.component("done").unwrap(), manager.main_component().waiting_for("a first step"));
    drop(done.waiting_for("nothing"));
    let ready = manager.ready();
    let _running = Running::start(manager);
    ready.await;
    reported(&logs, "controller hanging", "its first run has not ended").await;
    reported(&logs, "controller failing", "every run so far has failed").await;
    reported(&logs, "component test", "waiting for a first step").await;
    waiting.set("a second step");
    reported(&logs, "component test", "waiting for a second step").await;
    assert!(!logs.text().contains("component test-done"));
}

#[tokio::test]
async fn a_standby_names_the_holder_of_the_lease() {
    let (logs, rig) = (Logs::capture(), Rig::new().await);
    let start = |identity| {
        let manager = rig.manager().election(Election::default()).identity(identity).build().unwrap();
        (manager.main_component().leadership().clone(), Running::start(manager))
    };
    let (leadership, _leader) = start("first");
    crate::replica::soon("a leader", leadership.acquired()).await;
    let _standby = start("second");
    logged(&logs, &["waiting for the lease", "holder=\"first_"]).await;
}
