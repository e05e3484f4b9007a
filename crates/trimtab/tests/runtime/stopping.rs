//! How a manager stops: the order, the deadline, and what is left.

use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use trimtab::{
    Action, Controller, ErrorKind, Key,
    webhook::{Admission, Operation, Request, Webhook},
};
use trimtab_testkit::{Match, eventually};

use crate::{
    leadership::{renewals, several},
    replica::{Replica, Site, soon},
    support::{Tally, config_map, synced},
    webhooks::loopback,
};

/// Something under way, which goes on until it is let go.
#[derive(Clone, Default)]
struct Held {
    begun: CancellationToken,
    go: CancellationToken,
    ended: CancellationToken,
}

impl Held {
    async fn wait(self) {
        let _ended = self.ended.drop_guard();
        self.begun.cancel();
        self.go.cancelled().await;
    }

    /// A controller whose one run is held, and then creates the ConfigMap `last`.
    fn controller(&self, site: &Site) -> Controller {
        let held = self.clone();
        let controller = Controller::from_fn("held", move |key: Key, context| {
            held.clone().wait().then(async move |()| {
                context.write::<ConfigMap>().create(&config_map(&key, "")).await?;
                Ok(Action::Done)
            })
        });
        controller.queue().add(Key::new(&site.name, "last"));
        controller
    }
}

#[tokio::test]
async fn the_work_ends_first_then_the_lease_the_webhooks_the_informers_and_the_probes() {
    let (site, run, review) = (Site::new("order").await, Held::default(), Held::default());
    let (proxy, cluster) = site.proxied().await;
    let maps = synced(cluster.select::<ConfigMap>().namespace(&site.name)).await;
    let (read, held) = (maps.clone(), review.clone());
    let slow = Webhook::validating("slow.example.com", move |request: Request<ConfigMap>| {
        let (read, held) = (read.clone(), held.clone());
        async move {
            if request.name == "slow" {
                held.wait().await;
            }
            Ok(read.list().await.map(drop)?)
        }
    });
    let slow = site.confine(slow.on::<ConfigMap>([Operation::Create]).timeout(Duration::from_secs(30)));
    let manager = site.candidate(&cluster).webhook_server(loopback()).build().unwrap();
    manager.main_component().serve(Admission::new().webhook(site.guard()).webhook(slow)).unwrap();
    manager.add(run.controller(&site)).unwrap();
    let replica = Replica::ready(manager).await;
    soon("the run", run.begun.cancelled()).await;

    replica.begin_stop();
    assert_eq!(replica.answers("/readyz", 503).await, "stopping\n");
    several(&proxy, &renewals()).await;
    site.verdict_is("not that name").await;
    assert!(site.holder().await.is_some());

    let (reviewed, ()) = tokio::join!(site.create("slow"), async {
        soon("the review", review.begun.cancelled()).await;
        run.go.cancel();
        let port = replica.webhooks.unwrap();
        eventually("the port to close", || async { TcpStream::connect(port).await.is_err() }).await;
        assert_eq!(replica.get("/healthz").await.0, 200);
        review.go.cancel();
    });
    reviewed.expect("a review under way can still read the cache");
    let probes = replica.probes;
    replica.ended().await.unwrap();
    assert_eq!(site.holder().await, None);
    site.api::<ConfigMap>().get("last").await.unwrap();
    assert_eq!(proxy.requests(&Match::writes()).pop().unwrap().resource, "leases");
    assert!(matches!(maps.list().await.err().unwrap().kind(), ErrorKind::Stopped));
    assert!(TcpStream::connect(probes).await.is_err());
}

#[tokio::test]
async fn work_that_outlasts_the_grace_period_is_cancelled_and_the_lease_is_not_released() {
    let (site, run) = (Site::new("deadline").await, Held::default());
    let manager = site.candidate(&site.cluster()).shutdown_grace(Duration::from_millis(300)).build().unwrap();
    let leadership = manager.main_component().leadership().clone();
    manager.add(run.controller(&site)).unwrap();
    let replica = Replica::start(manager);
    soon("the run", run.begun.cancelled()).await;
    let error = replica.stop().await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Timeout(_)), "{error}");
    assert_eq!(leadership.term(), None);
    soon("the run's end", run.ended.cancelled()).await;
    assert!(site.holder().await.is_some());
}

#[tokio::test]
async fn a_task_that_fails_or_panics_stops_the_manager_with_its_name() {
    let site = Site::new("fail").await;
    for (panics, cause) in [(false, "no luck"), (true, "it panicked")] {
        let manager = site.manager(&site.cluster()).build().unwrap();
        manager.spawn("finished", async { Ok(()) });
        manager.spawn("doomed", async move {
            assert!(!panics, "on purpose");
            Err("no luck".into())
        });
        let error = Replica::start(manager).ended().await.unwrap_err();
        assert_eq!(error.to_string(), format!("run the task doomed: {cause}"));
    }
}

#[tokio::test]
async fn a_task_that_reads_an_informer_on_a_standby_does_not_spoil_a_clean_stop() {
    let (site, tally) = (Site::new("reader").await, Tally::default());
    site.hand_to("other").await;
    let cluster = site.cluster();
    let maps = synced(cluster.select::<ConfigMap>().namespace(&site.name)).await;
    let manager = site.candidate(&cluster).webhook_server(loopback()).build().unwrap();
    manager.main_component().serve(Admission::new().webhook(site.guard())).unwrap();
    let reads = tally.clone();
    manager.spawn("reader", async move {
        let mut changes = maps.subscribe();
        loop {
            changes.recv().await;
            maps.list().await?;
            reads.add("read");
        }
    });
    let replica = Replica::ready(manager).await;
    site.create("a").await.unwrap();
    tally.reaches("read", 1).await;
    replica.stop().await.unwrap();
}

#[tokio::test]
async fn a_manager_that_stops_before_it_has_synced_was_never_ready() {
    let site = Site::new("unready").await;
    let cluster = site.cluster();
    cluster.pretend("configmaps", Some(trimtab::Pretend::Unsynced));
    let maps = cluster.select::<ConfigMap>().namespace(&site.name).informer().unwrap();
    let manager = site.manager(&cluster).build().unwrap();
    manager.add(Tally::default().controller().reconciles(&maps)).unwrap();
    let ready = manager.ready();
    Replica::start(manager).stop().await.unwrap();
    assert_eq!(ready.now_or_never(), None);
}

#[test]
fn no_task_is_left_after_a_stop_or_a_drop() {
    let runtime =
        || tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let (test, program) = (runtime(), runtime());
    let site = test.block_on(Site::new("leak"));
    for graceful in [true, false] {
        let tally = Tally::default();
        let replica = program.block_on(async {
            let cluster = site.cluster();
            let maps = cluster.select::<ConfigMap>().namespace(&site.name).labels("test").informer().unwrap();
            let manager = site.candidate(&cluster).webhook_server(loopback()).build().unwrap();
            manager.main_component().serve(Admission::new().webhook(site.guard())).unwrap();
            manager.add(tally.controller().reconciles(&maps)).unwrap();
            manager.main_component().spawn("endless", |_| std::future::pending());
            manager.spawn("endless", std::future::pending());
            Replica::ready(manager).await
        });
        test.block_on(async {
            site.verdict_is("not that name").await;
            site.create(&graceful.to_string()).await.unwrap();
            tally.reaches(&graceful.to_string(), 1).await;
            if graceful {
                replica.stop().await.unwrap();
            } else {
                replica.crash();
            }
            let left = || Some(program.metrics().num_alive_tasks()).filter(|tasks| *tasks > 0);
            eventually("no task to be left", || async { left().map_or(Ok(()), Err) }).await;
        });
    }
}

#[tokio::test]
async fn only_the_leader_runs_a_last_task_and_it_can_still_write() {
    let site = Site::new("last").await;
    let start = async |name: &'static str| {
        let (manager, key) =
            (site.candidate(&site.cluster()).identity(name).build().unwrap(), Key::new(&site.name, name));
        manager.main_component().before_stop("last", async move |context| {
            context.write::<ConfigMap>().create(&config_map(&key, "")).await?;
            Ok(())
        });
        let leadership = manager.main_component().leadership().clone();
        (Replica::ready(manager).await, leadership)
    };
    let (leader, leadership) = start("leader").await;
    soon("the Lease", leadership.acquired()).await;
    start("standby").await.0.stop().await.unwrap();
    let exists = async |name| site.api::<ConfigMap>().get_opt(name).await.unwrap().is_some();
    assert!(!exists("standby").await && !exists("leader").await);
    leader.stop().await.unwrap();
    assert!(exists("leader").await);
}
