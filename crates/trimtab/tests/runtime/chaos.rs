//! Seeded schedules of faults, after which the cache and every subscriber must agree with the server.

use std::{collections::BTreeMap, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams};
use trimtab::{Event, Events, Key};
use trimtab_testkit::{Chaos, Match, eventually};

use crate::support::{Rig, value_of};

/// Each object's uid and version.
type World = BTreeMap<Key, (String, String)>;

/// Applies the waiting events, each of which must follow from the state so far.
fn replay(events: &mut Events<ConfigMap>, world: &mut World, seed: u64) {
    while let Some(event) = events.try_recv() {
        let identity =
            |map: &trimtab::Cached<ConfigMap>| (map.uid().to_owned(), map.resource_version().to_owned());
        let key = event.object().key().clone();
        let follows = match &event {
            Event::Added(new) => world.insert(key, identity(new)).is_none(),
            Event::Updated { old, new } => {
                let forward =
                    old.resource_version().parse::<u64>().unwrap() <= new.resource_version().parse().unwrap();
                world.insert(key, identity(new)) == Some(identity(old)) && old.uid() == new.uid() && forward
            }
            Event::Deleted(last) => world.remove(&key).is_some_and(|(uid, _)| uid == last.uid()),
            _ => false,
        };
        assert!(follows, "seed {seed}: {event:?} does not follow");
    }
}

/// Runs one schedule, and returns how many faults and relists it had.
async fn schedule(seed: u64) -> (usize, u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (streaming, protobuf) = (random.bool(), random.bool());
    let rig = Rig::with(|cluster| {
        let cluster = cluster.streaming_lists(streaming).protobuf(protobuf).page_size(2);
        cluster.request_timeout(Duration::from_secs(2)).stale_after(Duration::from_secs(3))
    })
    .await;
    rig.proxy.chaos(Chaos::new(seed).rate(0.3).pace(Duration::from_millis(80)));
    let maps = rig.maps().informer().unwrap();
    let by_value = maps.index(|map| [value_of(&map)]);
    let mut subscribers = [(maps.subscribe(), World::new()), (maps.subscribe(), World::new())];

    for _ in 0..40 {
        let (name, value) = (random.u8(0..8).to_string(), random.u8(0..3).to_string());
        match random.u8(0..8) {
            0 | 1 => drop(rig.api::<ConfigMap>().delete(&name, &DeleteParams::default()).await),
            // Our own writes go through the faults too, and may fail or lose their reply.
            2 => drop(rig.cluster.writer_without_lease().apply(&rig.map(&name, &value)).await),
            _ => drop(rig.put(&name, &value).await),
        }
        // One subscriber keeps up, and the other hardly ever looks.
        for (events, world) in &mut subscribers[..if random.u8(0..16) == 0 { 2 } else { 1 }] {
            replay(events, world, seed);
        }
        tokio::time::sleep(Duration::from_millis(random.u64(0..60))).await;
    }
    rig.proxy.heal();

    let stored = eventually(&format!("seed {seed}: the cache to equal the server"), || async {
        let mut stored =
            rig.api::<ConfigMap>().list(&ListParams::default().labels("test")).await.unwrap().items;
        for map in &mut stored {
            map.metadata.managed_fields = None;
        }
        (maps.list().await.ok()?.decode().unwrap() == stored).then_some(stored)
    })
    .await;
    let identity =
        |map: &ConfigMap| (map.metadata.uid.clone().unwrap(), map.metadata.resource_version.clone().unwrap());
    let truth: World = stored.iter().map(|map| (Key::of(map), identity(map))).collect();
    for (events, world) in &mut subscribers {
        replay(events, world, seed);
        assert_eq!(*world, truth, "seed {seed}");
    }
    for value in ["0", "1", "2"] {
        let filed: Vec<_> = stored.iter().filter(|map| value_of(map) == value).cloned().collect();
        assert_eq!(by_value.peek(value).decode().unwrap(), filed, "seed {seed}");
    }
    (rig.proxy.count(&Match::any().when(|request| !request.faults.is_empty())), maps.status().relists)
}

/// `TRIMTAB_FAULT_SCHEDULES` sets how many.
#[tokio::test]
async fn after_any_schedule_of_faults_the_cache_and_a_replay_of_its_events_equal_the_server() {
    let schedules: u64 = std::env::var("TRIMTAB_FAULT_SCHEDULES").map_or(20, |count| count.parse().unwrap());
    let results: Vec<_> =
        futures::stream::iter(0..schedules).map(schedule).buffer_unordered(5).collect().await;
    let (faults, relists) = results.iter().fold((0, 0), |sum, one| (sum.0 + one.0 as u64, sum.1 + one.1));
    println!("{schedules} schedules met {faults} faulty requests and made {relists} relists");
    assert!(faults >= schedules && relists >= schedules / 4, "the schedules were too gentle");
}
