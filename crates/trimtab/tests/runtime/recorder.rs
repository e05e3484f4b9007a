//! Events as the real API server stores them.

use k8s_openapi::api::{core::v1::Event, rbac::v1::ClusterRole};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
};
use serde_json::json;
use trimtab::{Cluster, Recorder};
use trimtab_testkit::{Fault, Match, eventually};

use crate::{
    replica::{Replica, Site},
    support::object,
};

const DROPPED: &str = "trimtab_events_dropped_total";

impl Site {
    fn recording(&self, cluster: &Cluster) -> (Recorder, Replica) {
        let manager = self.manager(cluster).build().unwrap();
        (manager.main_component().recorder().clone(), Replica::start(manager))
    }

    /// Waits until the Events here, in the order of their names, have these counts.
    async fn events(&self, counts: &[i32]) -> Vec<Event> {
        eventually(&format!("Events with the counts {counts:?}"), || async {
            let events = self.api::<Event>().list(&ListParams::default()).await.unwrap().items;
            let found: Vec<_> = events.iter().map(|event| event.count.unwrap()).collect();
            if found == counts { Ok(events) } else { Err(format!("{found:?}")) }
        })
        .await
    }
}

#[tokio::test]
async fn in_an_outage_a_thousand_wait_and_the_rest_are_dropped_and_counted() {
    let site = Site::new("buffer").await;
    let (proxy, cluster) = site.proxied().await;
    let (recorder, replica) = site.recording(&cluster);
    let hangs = proxy.inject(&Match::writes(), Fault::hang());
    recorder.warning(&site.map("a"), "Failed", "again");
    eventually("a write that hangs", || async { hangs.hits() > 0 }).await;
    (0..1500).for_each(|_| recorder.warning(&site.map("a"), "Failed", "again"));
    assert_eq!(replica.count(DROPPED).await, 500);
    proxy.heal();
    site.events(&[1001]).await;
}

#[tokio::test]
async fn a_thousand_repeats_are_one_event_with_a_series_that_kubectl_shows() {
    let site = Site::new("series").await;
    let (proxy, cluster) = site.proxied().await;
    let ((recorder, _replica), subject) = (site.recording(&cluster), site.create("a").await.unwrap());
    (0..1000).for_each(|_| recorder.warning(&subject, "Failed", "again"));
    let event = site.events(&[1000]).await.remove(0);
    assert_eq!(event.series.unwrap().count, Some(1000));
    assert!(proxy.count(&Match::writes()) <= 4);

    let mut kubectl = tokio::process::Command::from(site.plane.kubectl());
    let described = kubectl.args(["describe", "configmap", "a", "-n", &site.name]).output().await.unwrap();
    let described = String::from_utf8_lossy(&described.stdout);
    let line = described.lines().find(|line| line.contains("Warning")).expect(&described);
    assert!(["Failed", "x1000", &site.name, "again"].iter().all(|word| line.contains(word)), "{line}");
}

#[tokio::test]
async fn each_new_message_is_visible_until_one_object_floods() {
    let site = Site::new("flood").await;
    let (recorder, replica) = site.recording(&site.cluster());
    (0..30).for_each(|n| recorder.normal(&site.map("a"), "Step", &n.to_string()));
    recorder.normal(&site.map("b"), "Step", "another object");
    let events = site.events(&[1; 26]).await;
    let notes: Vec<_> = events.into_iter().map(|event| event.message.unwrap()).collect();
    assert_eq!(notes[..25], (0..25).map(|n| n.to_string()).collect::<Vec<_>>());
    assert_eq!(replica.count(DROPPED).await, 5);
}

#[tokio::test]
async fn a_series_whose_event_is_gone_creates_it_again() {
    let site = Site::new("expired").await;
    let (recorder, _replica) = site.recording(&site.cluster());
    recorder.normal(&site.map("a"), "Seen", "it");
    let name = site.events(&[1]).await[0].name_any();
    site.api::<Event>().delete(&name, &DeleteParams::default()).await.unwrap();
    recorder.normal(&site.map("a"), "Seen", "it");
    site.events(&[2]).await;
}

#[tokio::test]
async fn a_stop_writes_the_counts_that_were_waiting() {
    let site = Site::new("flush").await;
    let (recorder, replica) = site.recording(&site.cluster());
    recorder.normal(&site.map("a"), "Seen", "it");
    site.events(&[1]).await;
    recorder.normal(&site.map("a"), "Seen", "it");
    replica.stop().await.unwrap();
    site.events(&[2]).await;
}

#[tokio::test]
async fn a_long_note_is_cut_between_characters_and_any_name_makes_a_valid_event() {
    let site = Site::new("long").await;
    let (recorder, _replica) = site.recording(&site.cluster());
    for name in ["a".repeat(253), "system:A b".to_owned()] {
        recorder.normal(&site.map(&name), "Seen", &"€".repeat(400));
    }
    for event in site.events(&[1, 1]).await {
        assert!(event.name_any().starts_with("event."));
        assert_eq!(event.message, Some("€".repeat(341)));
    }
}

#[tokio::test]
async fn an_event_about_a_cluster_scoped_object_goes_to_default() {
    let site = Site::new("scoped").await;
    let (recorder, _replica) = site.recording(&site.cluster());
    recorder.normal(&object::<ClusterRole>(json!({ "metadata": { "name": site.name } })), "Seen", "it");
    let about = ListParams::default().fields(&format!("involvedObject.name={}", site.name));
    let everywhere = Api::<Event>::all(site.plane.client());
    let event =
        eventually("the Event", || async { everywhere.list(&about).await.unwrap().items.pop() }).await;
    assert_eq!(event.namespace().as_deref(), Some("default"));
}

#[tokio::test]
async fn a_standby_drops_its_events_unless_they_need_no_lease() {
    let site = Site::new("quiet").await;
    site.hand_to("other").await;
    let manager = site.candidate(&site.cluster()).build().unwrap();
    let recorder = manager.main_component().recorder();
    recorder.normal(&site.map("a"), "Leader", "only");
    recorder.with_writer(&manager.cluster().writer_without_lease()).normal(&site.map("a"), "Any", "replica");
    let replica = Replica::start(manager);
    assert_eq!(site.events(&[1]).await[0].reason.as_deref(), Some("Any"));
    assert_eq!(replica.count(DROPPED).await, 1);
}

#[tokio::test]
async fn a_program_that_waits_for_room_loses_no_event_in_an_outage() {
    let site = Site::new("room").await;
    let (proxy, cluster) = site.proxied().await;
    let (recorder, replica) = site.recording(&cluster);
    let (hangs, subject) = (proxy.inject(&Match::writes(), Fault::hang()), site.map("a"));
    let recording = tokio::spawn(async move {
        for _ in 0..1500 {
            recorder.room().await;
            recorder.warning(&subject, "Failed", "again");
        }
    });
    eventually("a write that hangs", || async { hangs.hits() > 0 }).await;
    assert!(!recording.is_finished());
    proxy.heal();
    site.events(&[1500]).await;
    assert_eq!(replica.count(DROPPED).await, 0);
}
