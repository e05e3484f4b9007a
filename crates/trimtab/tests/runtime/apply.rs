//! Server-side apply, owned children and conditions.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ResourceQuota, Secret};
use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab::{Children, ErrorKind, Informer, Kind, Writer, conditions};
use trimtab_testkit::{Fault, Match, Verb};

use crate::support::{Rig, Widget, contents, object, shows, synced};

struct Family<K> {
    rig: Rig,
    owner: Widget,
    writer: Writer,
    informer: Informer<K>,
    children: Children<K>,
}

impl<K: Kind> Family<K> {
    async fn new() -> Self {
        let rig = Rig::new().await;
        rig.put_widget("owner", json!({"size": 1})).await;
        let informer = synced(
            rig.cluster.select().namespace(&rig.namespace).field_not("metadata.name", "kube-root-ca.crt"),
        )
        .await;
        let (owner, writer) = (rig.api().get("owner").await.unwrap(), rig.cluster.writer_without_lease());
        Self { rig, owner, writer, children: Children::new(&informer), informer }
    }

    /// Applies these children, and returns how many writes that took.
    async fn apply(&self, wanted: impl IntoIterator<Item = Value>) -> trimtab::Result<usize> {
        self.rig.proxy.clear_log();
        self.children.apply(&self.writer, &self.owner, wanted.into_iter().map(object)).await?;
        Ok(self.rig.proxy.count(&Match::writes()))
    }

    async fn stored(&self, name: &str) -> Value {
        self.informer.view().get(&self.rig.key(name)).await.unwrap().unwrap()
    }
}

fn child(name: &str, value: &str) -> Value {
    json!({"metadata": {"name": name}, "data": {"value": value}})
}

#[tokio::test]
async fn children_are_made_repaired_and_pruned_with_no_idle_write_even_after_a_restart() {
    let mut family = Family::<ConfigMap>::new().await;
    family.rig.put("stranger", "1").await;
    assert_eq!(family.apply([child("a", "1"), child("b", "1")]).await.unwrap(), 2);
    assert_eq!(
        family.stored("a").await["metadata"]["ownerReferences"][0]["uid"],
        *family.owner.uid().unwrap()
    );
    family.children = Children::new(&family.informer);
    assert_eq!(family.apply([child("a", "1"), child("b", "1")]).await.unwrap(), 0);

    family.rig.put("a", "drifted").await;
    shows(&family.informer, "a=drifted b=1 stranger=1").await;
    assert_eq!(family.apply([child("a", "1")]).await.unwrap(), 2);
    family.informer.settle().await.unwrap();
    assert_eq!(contents(&family.informer), "a=1 stranger=1");
}

#[tokio::test]
async fn a_field_dropped_from_the_intent_is_removed_though_the_cache_has_no_managed_fields() {
    let family = Family::<ConfigMap>::new().await;
    family.apply([json!({"metadata": {"name": "a"}, "data": {"value": "1", "extra": "1"}})]).await.unwrap();
    assert_eq!(family.apply([child("a", "1")]).await.unwrap(), 1);
    let stored = family.stored("a").await;
    assert_eq!((&stored["data"], stored["metadata"].get("managedFields")), (&json!({"value": "1"}), None));
}

#[tokio::test]
async fn values_that_the_server_respells_are_not_drift_whatever_the_version_does() {
    let quotas = Family::<ResourceQuota>::new().await;
    let quota = || [json!({"metadata": {"name": "a"}, "spec": {"hard": {"cpu": "1000m"}}})];
    assert_eq!(quotas.apply(quota()).await.unwrap(), 1);
    assert_eq!(quotas.stored("a").await["spec"]["hard"]["cpu"], "1");
    let bump = kube::api::Patch::Merge(json!({"metadata": {"labels": {"bumped": "yes"}}}));
    quotas.writer.of::<ResourceQuota>().patch(&quotas.rig.key("a"), &bump).await.unwrap();
    assert_eq!(quotas.apply(quota()).await.unwrap(), 0);

    let secrets = Family::<Secret>::new().await;
    let secret = |text: &str| [json!({"metadata": {"name": "a"}, "stringData": {"key": text}})];
    let writes = [
        secrets.apply(secret("x")).await,
        secrets.apply(secret("x")).await,
        secrets.apply(secret("y")).await,
    ];
    assert_eq!(writes.map(Result::unwrap), [1, 0, 1]);
}

#[tokio::test]
async fn a_child_of_another_owner_or_outside_the_owners_namespace_is_refused() {
    let mut family = Family::<ConfigMap>::new().await;
    let abroad =
        family.apply([json!({"metadata": {"name": "a", "namespace": "default"}})]).await.unwrap_err();
    assert!(
        abroad.to_string().ends_with("it is outside the namespace of its owner, Widget owner"),
        "{abroad}"
    );
    let namespaces = Children::new(&family.rig.cluster.informer::<Namespace>().unwrap());
    let unscoped =
        namespaces.apply(&family.writer, &family.owner, [object(json!({"metadata": {"name": "a"}}))]).await;
    assert!(matches!(unscoped.unwrap_err().kind(), ErrorKind::Invalid(_)));

    family.apply([child("a", "1")]).await.unwrap();
    family.rig.put_widget("rival", json!({"size": 1})).await;
    family.owner = family.rig.api().get("rival").await.unwrap();
    let taken = family.apply([child("a", "2")]).await.unwrap_err();
    assert!(taken.to_string().contains("controlled by another owner, Widget owner"), "{taken}");
}

#[tokio::test]
async fn a_lost_reply_does_not_leave_a_child_behind() {
    let family = Family::<ConfigMap>::new().await;
    family.rig.proxy.inject(&Match::writes(), Fault::lose_reply().times(1));
    family.apply([child("a", "1")]).await.unwrap_err();
    shows(&family.informer, "a=1").await;
    assert_eq!(family.apply([]).await.unwrap(), 1);
    shows(&family.informer, "").await;
}

#[tokio::test]
async fn an_apply_with_a_uid_does_not_bring_back_a_deleted_object_and_a_fetched_one_is_refused() {
    let rig = Rig::new().await;
    let (fetched, writer) = (rig.put("a", "1").await, rig.cluster.writer_without_lease());
    let cached = synced(rig.maps()).await.get(&rig.key("a")).await.unwrap().unwrap();
    for read in [&fetched, &cached] {
        assert!(writer.apply(read).await.unwrap_err().to_string().contains("apply a fresh object"));
    }
    rig.delete("a").await;
    let mut update = rig.map("a", "2");
    update.metadata.uid = fetched.uid();
    assert!(writer.apply(&update).await.unwrap_err().is_conflict());
    assert_eq!(rig.api::<ConfigMap>().get_opt("a").await.unwrap(), None);
}

fn data(rig: &Rig, data: &Value) -> Value {
    json!({"metadata": {"namespace": rig.namespace, "name": "a"}, "data": data, "immutable": null})
}

#[tokio::test]
async fn each_manager_holds_one_whole_intent_which_claims_no_null() {
    let rig = Rig::new().await;
    let writes = rig.cluster.writer_without_lease().of::<ConfigMap>().view::<Value>();
    writes.apply(&data(&rig, &json!({"first": "1"}))).await.unwrap();
    writes.clone().field_manager("second").apply(&data(&rig, &json!({"second": "1"}))).await.unwrap();
    let stored = writes.apply(&data(&rig, &json!({"third": "1", "unset": null}))).await.unwrap();
    assert_eq!(stored["data"], json!({"second": "1", "third": "1"}));
    assert!(
        rig.proxy
            .requests(&Match::verb(Verb::Patch))
            .iter()
            .all(|sent| !String::from_utf8_lossy(&sent.body).contains("null"))
    );

    let contested = data(&rig, &json!({"second": "ours"}));
    assert!(writes.clone().without_force().apply(&contested).await.unwrap_err().is_conflict());
    assert_eq!(writes.apply(&contested).await.unwrap()["data"], json!({"second": "ours"}));
}

#[tokio::test]
async fn fields_written_another_way_are_removed_only_once_they_are_adopted() {
    let rig = Rig::new().await;
    let writes = rig.cluster.writer_without_lease().of::<ConfigMap>().view::<Value>();
    writes.create(&data(&rig, &json!({"created": "1"}))).await.unwrap();
    for manager in ["old-name", "stranger"] {
        writes.clone().field_manager(manager).apply(&data(&rig, &json!({manager: "1"}))).await.unwrap();
    }
    let intent = data(&rig, &json!({"new": "1"}));
    assert_eq!(writes.apply(&intent).await.unwrap()["data"].as_object().unwrap().len(), 4);

    let adopt = async || writes.adopt_fields(&rig.key("a"), &["test", "old-name"]).await.unwrap();
    adopt().await;
    assert_eq!(writes.apply(&intent).await.unwrap()["data"], json!({"new": "1", "stranger": "1"}));
    rig.proxy.assert_no_writes(&Match::any(), adopt()).await;
}

#[tokio::test]
async fn managers_keep_their_own_conditions_and_a_transition_time_moves_only_with_the_status() {
    let Family::<ConfigMap> { rig, owner, writer, .. } = Family::new().await;
    let (writes, mut widget) = (writer.of::<Widget>().status(), owner.clone());
    for kind in ["Ready", "Healthy"] {
        let mut condition = conditions::new(&owner, kind, true, "Fine", "first");
        condition.last_transition_time.0 = jiff::Timestamp::UNIX_EPOCH;
        let intent = json!({"metadata": {"namespace": rig.namespace, "name": "owner"}, "status": {"conditions": [condition]}});
        widget = writes.clone().field_manager(kind).apply(&intent).await.unwrap();
    }
    let stored = writes.update(&widget, |widget| {
        let all = &mut widget.status.as_mut().unwrap().conditions;
        assert!(conditions::set(all, conditions::new(&owner, "Ready", true, "Fine", "second")));
        assert!(conditions::set(all, conditions::new(&owner, "Healthy", None, "Silent", "second")));
        widget.spec.size = 99;
    });
    let stored = stored.await.unwrap();
    let all = &stored.status.as_ref().unwrap().conditions;
    let summary =
        all.iter().map(|it| (&*it.status, it.last_transition_time.0.as_second() > 0, it.observed_generation));
    assert_eq!(summary.collect::<Vec<_>>(), [("True", false, Some(1)), ("Unknown", true, Some(1))]);
    assert!(conditions::is_true(all, "Ready") && stored.spec.size == 1);
}
