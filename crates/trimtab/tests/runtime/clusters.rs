//! A map of clusters whose members come, go and change credentials.

use k8s_openapi::api::core::v1::ConfigMap;
use trimtab::{Action, ClusterKey, Clusters, Controller, ErrorKind, Key};
use trimtab_testkit::{ControlPlane, FaultProxy, eventually};

use crate::support::{Rig, Running, Tally, config_map, grant, put, quick, shows, synced, value_of, watches};

#[tokio::test]
async fn one_controller_follows_every_member_and_writes_to_the_hub() {
    let (hub, runs, members) = (Rig::new().await, Tally::default(), Clusters::new());
    let far = ControlPlane::builder().controller_manager(false).start().await.unwrap();
    let maps = members.informers(|cluster| {
        cluster.select::<ConfigMap>().labels("test").field("metadata.name", "report").informer()
    });
    let (read, counted, home) = (maps.clone(), runs.clone(), hub.namespace.clone());
    let controller = Controller::from_fn("mirror", move |key: ClusterKey, context| {
        let (maps, copy) = (read.clone(), Key::new(&home, key.cluster()));
        counted.add(key.cluster());
        async move {
            let report = maps.of(key.cluster())?.get(key.key()).await?;
            context
                .writer()
                .apply(&config_map(&copy, &report.as_ref().map_or("deleted".to_owned(), value_of)))
                .await?;
            Ok(Action::Done)
        }
    });
    let (queue, manager, copies) =
        (controller.queue(), hub.manager().build().unwrap(), synced(hub.maps()).await);
    manager.track(&members);
    manager.add(controller.reconciles(&maps)).unwrap();
    let running = Running::start(manager);

    let (report, near) =
        (Key::new("default", "report"), FaultProxy::start(hub.plane.config()).await.unwrap());
    put(&far, &report, "far 1").await;
    put(hub.plane, &report, "near 1").await;
    near.refuse_connections();
    members.insert(quick(near.config()).name("near").build().unwrap());
    members.insert(quick(far.config()).name("far").build().unwrap());
    shows(&copies, "far=far 1").await;
    near.heal();
    shows(&copies, "far=far 1 near=near 1").await;
    assert_eq!(
        running.diagnostics.informers().iter().map(|it| &it.cluster).collect::<Vec<_>>(),
        ["far", "local", "near"]
    );

    members.remove("near");
    eventually("its watch to close", || async { near.watches(&watches()).count() == 0 }).await;
    assert!(matches!(maps.of("near").unwrap_err().kind(), ErrorKind::OutOfScope));
    queue.add(ClusterKey::new("near", report.clone()));
    put(&far, &report, "far 2").await;
    shows(&copies, "far=far 2 near=near 1").await;
    running.holds(0).await;
    assert_eq!(runs.of("near"), 1);
}

#[tokio::test]
async fn new_credentials_take_over_with_the_cache_kept() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    grant(rig.plane, "first", &rig.namespace).await;
    let cluster = quick(rig.plane.config_for("first", &[])).build().unwrap();
    let maps = synced(cluster.select::<ConfigMap>().namespace(&rig.namespace).labels("test")).await;

    cluster.reconfigure(rig.plane.config_for("second", &[])).unwrap();
    let refusal = eventually("the watch to use them", || async { maps.status().error }).await;
    assert!(refusal.to_string().contains(r#"User "second""#), "{refusal}");
    rig.put("a", "2").await;
    grant(rig.plane, "second", &rig.namespace).await;
    shows(&maps, "a=2").await;
    assert_eq!((maps.status().relists, cluster.username().await.ok()), (0, Some("second".to_owned())));
}
