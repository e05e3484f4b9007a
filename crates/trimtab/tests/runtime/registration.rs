//! What a running replica does when others edit or delete its webhook configuration.

use std::time::Duration;

use k8s_openapi::{api::core::v1::Event, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    Api,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab::webhook::{Admission, Webhook};
use trimtab_testkit::{Match, eventually};

use crate::{
    replica::{Replica, Site},
    support::{object, quick},
    webhooks::loopback,
};

const DELAY: Duration = Duration::from_secs(2);

impl Site {
    /// Applies a JSON patch to the configuration.
    pub async fn edit(&self, operations: Value) {
        let patch = Patch::<()>::Json(object(operations));
        self.configurations().patch(&self.name, &PatchParams::default(), &patch).await.unwrap();
    }

    async fn delete_configuration(&self) {
        self.configurations().delete(&self.name, &DeleteParams::default()).await.unwrap();
    }

    async fn restore_events(&self) -> Vec<Event> {
        let ours = format!("reason=WebhooksRestored,involvedObject.name={}", self.name);
        let events = Api::<Event>::namespaced(self.plane.client(), "default");
        events.list(&ListParams::default().fields(&ours)).await.unwrap().items
    }

    /// Has a running replica repair a field, which shows that it has seen every earlier edit.
    async fn await_a_repair(&self) {
        self.edit(json!([{ "op": "replace", "path": "/webhooks/0/timeoutSeconds", "value": 1 }])).await;
        eventually("the repair", || async {
            self.configuration().await["webhooks"][0]["timeoutSeconds"] == 10
        })
        .await;
    }

    /// The guard, with one more namespace exempted.
    fn excluding(&self, namespace: &str) -> Webhook {
        let selector: LabelSelector = object(json!({
            "matchLabels": { "kubernetes.io/metadata.name": self.name },
            "matchExpressions": [not_in(namespace)],
        }));
        self.guard().namespace_selector(selector).condition(namespace, "true")
    }
}

fn not_in(namespace: &str) -> Value {
    json!({ "key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [namespace] })
}

#[tokio::test]
async fn a_deleted_configuration_or_webhook_is_restored_after_the_delay_with_an_event() {
    let site = Site::new("restore").await;
    let server = loopback().restore_delay(DELAY);
    let _replica = Replica::ready(site.serving(&site.cluster(), server, site.guard())).await;

    let began = Instant::now();
    site.delete_configuration().await;
    site.configuration().await;
    assert!(began.elapsed() >= DELAY);
    let event = eventually("the Event", || async { site.restore_events().await.pop() }).await;
    assert!(event.message.unwrap().contains("guard.example.com"));

    let began = Instant::now();
    site.edit(json!([{ "op": "remove", "path": "/webhooks/0" }])).await;
    eventually("the webhook", || async { site.configuration().await["webhooks"][0].is_object() }).await;
    assert!(began.elapsed() >= DELAY);
    site.verdict_is("not that name").await;
}

#[tokio::test]
async fn a_starting_replica_registers_at_once_and_repairs_go_on_during_the_delay() {
    let site = Site::new("starting").await;
    let start = || {
        let server = loopback().url("https://127.0.0.1:1").restore_delay(Duration::from_hours(1));
        let manager = site.serving(&site.cluster(), server, site.guard());
        manager.main_component().serve(Admission::new().webhook(site.by_name("other.example.com"))).unwrap();
        Replica::ready(manager)
    };
    let count = async || site.configuration().await["webhooks"].as_array().unwrap().len();
    let _first = start().await;
    site.edit(json!([{ "op": "remove", "path": "/webhooks/1" }])).await;
    site.await_a_repair().await;
    assert_eq!(count().await, 1);
    let _second = start().await;
    assert_eq!(count().await, 2);
}

#[tokio::test]
async fn a_stopping_replica_serves_for_its_shutdown_delay_and_restores_nothing() {
    let site = Site::new("stopping").await;
    let manager = site.manager(&site.cluster()).shutdown_delay(Duration::from_hours(1));
    let manager = manager.webhook_server(loopback().restore_delay(Duration::ZERO)).build().unwrap();
    manager.main_component().serve(Admission::new().webhook(site.guard())).unwrap();
    let replica = Replica::ready(manager).await;
    replica.begin_stop();
    replica.answers("/readyz", 503).await;
    site.verdict_is("not that name").await;

    site.delete_configuration().await;
    let objects = r#"trimtab_informer_objects{cluster="local",resource="validatingwebhookconfigurations"#;
    eventually("the deletion to be seen", || async {
        let (_, scrape) = replica.get("/metrics").await;
        scrape.lines().any(|line| line.starts_with(objects) && line.ends_with(" 0.0"))
    })
    .await;
    site.verdict_is("allowed").await;
    assert!(site.configurations().get_opt(&site.name).await.unwrap().is_none());
    replica.crash();
}

#[tokio::test]
async fn others_selectors_and_conditions_stay_while_our_own_are_replaced() {
    let site = Site::new("selectors").await;
    let (proxy, _) = site.proxied().await;
    let cluster = || quick(proxy.config()).build().unwrap();
    let start =
        |webhook| Replica::ready(site.serving(&cluster(), loopback().url("https://127.0.0.1:1"), webhook));
    let filters = async || {
        let webhook = &site.configuration().await["webhooks"][0];
        let expressions = &webhook["namespaceSelector"]["matchExpressions"];
        json!([expressions, webhook["objectSelector"]["matchLabels"], webhook["matchConditions"]])
    };
    let condition = |name: &str| json!({ "name": name, "expression": "true" });
    let labels = json!({ "test": "yes", "theirs": "yes" });

    let replica = start(site.excluding("first")).await;
    // Their expression has the key of ours.
    site.edit(json!([
        { "op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/0", "value": not_in("theirs") },
        { "op": "add", "path": "/webhooks/0/objectSelector/matchLabels/theirs", "value": "yes" },
        { "op": "add", "path": "/webhooks/0/matchConditions/0", "value": condition("theirs") },
    ]))
    .await;
    site.await_a_repair().await;
    let with =
        |ours| json!([[not_in("theirs"), not_in(ours)], labels, [condition("theirs"), condition(ours)]]);
    assert_eq!(filters().await, with("first"));
    replica.stop().await.unwrap();

    start(site.excluding("second")).await.stop().await.unwrap();
    assert_eq!(filters().await, with("second"));
    let restart = async { start(site.excluding("second")).await.stop().await.unwrap() };
    proxy.assert_no_writes(&Match::any(), restart).await;

    // A path without a token, and filters that the record does not name, are what the first release leaves.
    let url = format!("https://127.0.0.1:1/{}/validate/guard.example.com", site.name);
    site.edit(json!([{ "op": "replace", "path": "/webhooks/0/clientConfig/url", "value": url }])).await;
    start(site.excluding("third")).await.stop().await.unwrap();
    assert_eq!(filters().await, json!([[not_in("third")], { "test": "yes" }, [condition("third")]]));
}
