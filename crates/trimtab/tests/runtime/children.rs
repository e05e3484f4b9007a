//! Owned children: which objects a set writes, takes over and deletes.

use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace, Pod, ReplicationController, ResourceQuota, Secret, Service},
    networking::v1::NetworkPolicy,
};
use kube::{
    ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};
use trimtab::{Children, ErrorKind, Informer, Kind, Writer};
use trimtab_testkit::{Fault, Match, eventually};

use crate::support::{Rig, Widget, contents, object, quick, shows, synced};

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

    /// Patches a child as another manager. Later reads wait until the cache shows that.
    async fn edit(&self, name: &str, patch: Patch<Value>) {
        let writes = self.writer.of::<K>().field_manager("other");
        writes.patch(&self.rig.key(name), &patch).await.unwrap();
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
async fn what_another_manager_adds_to_an_atomic_field_is_removed() {
    let services = Family::<Service>::new().await;
    let service =
        || [json!({"metadata": {"name": "a"}, "spec": {"selector": {"app": "a"}, "ports": [{"port": 80}]}})];
    services.apply(service()).await.unwrap();
    services.edit("a", Patch::Merge(json!({"spec": {"selector": {"extra": "1"}}}))).await;
    assert_eq!(services.apply(service()).await.unwrap(), 1);
    assert_eq!(services.stored("a").await["spec"]["selector"], json!({"app": "a"}));

    let policies = Family::<NetworkPolicy>::new().await;
    let policy = || [json!({"metadata": {"name": "a"}, "spec": {"podSelector": {}}})];
    policies.apply(policy()).await.unwrap();
    policies.edit("a", Patch::Merge(json!({"spec": {"podSelector": {"matchLabels": {"no": "pod"}}}}))).await;
    assert_eq!(policies.apply(policy()).await.unwrap(), 1);
    assert_eq!(policies.stored("a").await["spec"]["podSelector"], json!({}));
}

fn pod_template(restart: &str) -> Value {
    let containers = json!([{"name": "ours", "image": "ours", "args": ["right"]}]);
    json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": containers, "restartPolicy": restart}})
}

#[tokio::test]
async fn our_container_is_repaired_behind_a_sidecar_that_stays() {
    let family = Family::<Deployment>::new().await;
    let spec =
        json!({"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": pod_template("Always")});
    let wanted = || [json!({"metadata": {"name": "a"}, "spec": spec})];
    let patch = |operation| Patch::Json(object(json!([operation])));
    family.apply(wanted()).await.unwrap();
    let (list, sidecar) = ("/spec/template/spec/containers", json!({"name": "sidecar", "image": "theirs"}));
    family.edit("a", patch(json!({"op": "add", "path": format!("{list}/0"), "value": sidecar}))).await;
    let idle = family.apply(wanted()).await.unwrap();
    family
        .edit("a", patch(json!({"op": "replace", "path": format!("{list}/1/args/0"), "value": "wrong"})))
        .await;
    let repairs = family.apply(wanted()).await.unwrap();
    let containers = family.stored("a").await.pointer(list).unwrap().clone();
    assert_eq!((&containers[0]["name"], &containers[1]["args"]), (&json!("sidecar"), &json!(["right"])));
    assert_eq!((idle, repairs), (0, 1));
}

#[tokio::test]
async fn a_users_object_with_a_childs_name_is_refused_whether_or_not_the_cache_shows_it() {
    for labels in ["", "ours"] {
        let mut family = Family::<Secret>::new().await;
        let theirs = json!({"metadata": {"namespace": family.rig.namespace, "name": "a"}, "stringData": {"key": "theirs"}});
        let theirs = family.writer.of::<Secret>().field_manager("user").create(&theirs).await.unwrap();
        family.informer =
            synced(family.rig.cluster.select().namespace(&family.rig.namespace).labels(labels)).await;
        family.children = Children::new(&family.informer);
        let wanted =
            json!({"metadata": {"name": "a", "labels": {"ours": "yes"}}, "stringData": {"key": "ours"}});

        let error = family.apply([wanted.clone()]).await.unwrap_err().to_string();
        assert!(
            error.contains("/a in cluster local: it exists and is not a child of Widget owner"),
            "{error}"
        );
        family.apply([]).await.unwrap();
        assert_eq!(
            family.rig.api::<Secret>().get("a").await.unwrap().resource_version(),
            theirs.resource_version()
        );

        family.children = family.children.adopting();
        family.apply([wanted]).await.unwrap();
        assert_eq!(family.stored("a").await["data"], json!({"key": "b3Vycw=="}));
    }
}

#[tokio::test]
async fn a_users_object_that_replaced_a_child_unseen_is_refused() {
    let family = Family::<ConfigMap>::new().await;
    family.apply([child("a", "1")]).await.unwrap();
    family.informer.settle().await.unwrap();
    family.rig.open_watches().await.freeze();
    family.rig.delete("a").await;
    let theirs = family.rig.put("a", "theirs").await;
    let error = family.apply([child("a", "2")]).await.unwrap_err().to_string();
    assert!(error.contains("is not a child of"), "{error}");
    assert_eq!(family.rig.api::<ConfigMap>().get("a").await.unwrap(), theirs);
}

#[tokio::test]
async fn a_child_that_lost_its_owner_reference_or_left_the_selector_is_repaired() {
    let mut family = Family::<ConfigMap>::new().await;
    family.informer = synced(family.rig.maps()).await;
    family.children = Children::new(&family.informer);
    let wanted = || [json!({"metadata": {"name": "a", "labels": {"test": "yes"}}})];
    family.apply(wanted()).await.unwrap();
    family.informer.settle().await.unwrap();
    for field in ["ownerReferences", "labels"] {
        family.edit("a", Patch::Merge(json!({"metadata": {field: null}}))).await;
        family.apply(wanted()).await.unwrap();
        assert!(!family.stored("a").await["metadata"][field].is_null(), "{field}");
    }
}

#[tokio::test]
async fn the_pods_of_a_pruned_job_or_a_deleted_replication_controller_go_with_it() {
    let family = Family::<Job>::new().await;
    let (rig, controllers) = (&family.rig, family.writer.of::<ReplicationController>());
    let pods = async |count| {
        let pods = async || rig.api::<Pod>().list(&ListParams::default()).await.unwrap().items.len();
        eventually(&format!("{count} pods"), || async { pods().await == count }).await;
    };
    family
        .apply([json!({"metadata": {"name": "a"}, "spec": {"template": pod_template("Never")}})])
        .await
        .unwrap();
    let metadata = json!({"namespace": rig.namespace, "name": "b"});
    controllers
        .create(&json!({"metadata": metadata, "spec": {"template": pod_template("Always")}}))
        .await
        .unwrap();
    pods(2).await;
    family.apply([]).await.unwrap();
    controllers.delete(&rig.key("b")).await.unwrap();
    pods(0).await;
}

#[tokio::test]
async fn two_sets_of_one_kind_and_owner_keep_their_own_children_in_any_order_and_after_a_restart() {
    let Family::<ConfigMap> { rig, owner, writer, informer, .. } = Family::new().await;
    let pass = async |sets: &[Children<ConfigMap>; 2], wanted: [&str; 2]| {
        rig.proxy.clear_log();
        for (set, names) in sets.iter().zip(wanted) {
            set.apply(&writer, &owner, names.split(' ').map(|name| object(child(name, "1")))).await.unwrap();
        }
        informer.settle().await.unwrap();
        (rig.proxy.count(&Match::writes()), contents(&informer).replace("=1", ""))
    };
    let start = || [Children::new(&informer), Children::new(&informer)];
    let sets = start();
    assert_eq!(pass(&sets, ["a b c", "x y"]).await, (5, "a b c x y".to_owned()));
    assert_eq!(pass(&sets, ["a b c", "x y"]).await, (0, "a b c x y".to_owned()));
    assert_eq!(pass(&sets, ["a b", "x y"]).await, (1, "a b x y".to_owned()));
    drop(sets);
    assert_eq!(pass(&start(), ["x y", "a b"]).await, (0, "a b x y".to_owned()));
    assert_eq!(pass(&start(), ["a", "x"]).await, (2, "a x".to_owned()));
}

impl Family<ConfigMap> {
    /// Applies children from a new process that has this field manager.
    async fn apply_as(&self, manager: &str, wanted: impl IntoIterator<Item = Value>) {
        let cluster = quick(self.rig.proxy.config()).field_manager(manager).build().unwrap();
        let maps = cluster.select::<ConfigMap>().namespace(&self.rig.namespace).informer().unwrap();
        let wanted = wanted.into_iter().map(object);
        Children::new(&maps).apply(&cluster.writer_without_lease(), &self.owner, wanted).await.unwrap();
    }

    async fn live(&self) -> Value {
        let all = self.rig.api::<ConfigMap>().list(&ListParams::default()).await.unwrap();
        let owned = all.into_iter().filter(|map| !map.owner_references().is_empty());
        owned.map(|map| (map.name_any(), json!(map.data))).collect()
    }
}

#[tokio::test]
async fn two_programs_keep_their_own_children_of_one_owner() {
    let family = Family::<ConfigMap>::new().await;
    family.apply_as("first", [child("a", "1")]).await;
    family.apply_as("second", [child("b", "2")]).await;
    assert_eq!(family.live().await, json!({"a": {"value": "1"}, "b": {"value": "2"}}));
}

#[tokio::test]
async fn a_new_field_manager_takes_over_the_fields_and_children_of_the_earlier_one() {
    let family = Family::<ConfigMap>::new().await;
    let both = json!({"metadata": {"name": "a"}, "data": {"value": "1", "dropped": "1"}});
    family.apply_as("earlier", [both, child("b", "1")]).await;
    family.edit("a", Patch::Merge(json!({"data": {"theirs": "1"}}))).await;
    family.apply_as("later", [child("a", "1")]).await;
    assert_eq!(family.live().await, json!({"a": {"value": "1", "theirs": "1"}}));
    family.rig.proxy.assert_no_writes(&Match::any(), family.apply_as("later", [child("a", "1")])).await;
}

#[tokio::test]
async fn children_as_release_0_1_stored_them_are_taken_over_and_pruned() {
    let family = Family::<ConfigMap>::new().await;
    let (writes, uid) = (family.writer.of::<ConfigMap>().field_manager("old-executable"), family.owner.uid());
    let owner = json!({"apiVersion": "test.trimtab.dev/v1", "kind": "Widget", "name": "owner", "uid": uid, "controller": true});
    let annotations = json!({"trimtab.dev/applied-shape": "d0b0108bc86f8339"});
    for name in ["a", "b"] {
        let metadata = json!({"namespace": family.rig.namespace, "name": name, "ownerReferences": [owner], "annotations": annotations});
        writes.apply(&json!({"metadata": metadata, "data": {"value": "1", "dropped": "1"}})).await.unwrap();
    }
    family.apply([child("a", "1")]).await.unwrap();
    assert_eq!(family.live().await, json!({"a": {"value": "1"}}));
    assert_eq!(family.apply([child("a", "1")]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_named_set_prunes_its_own_after_a_restart_though_another_is_never_applied() {
    let mut family = Family::<ConfigMap>::new().await;
    for (name, wanted) in [("first", &["a", "b"][..]), ("second", &["x"]), ("first", &["a"])] {
        let _idle = Children::new(&family.informer);
        family.children = Children::new(&family.informer).named(name);
        family.apply(wanted.iter().map(|name| child(name, "1"))).await.unwrap();
    }
    shows(&family.informer, "a=1 x=1").await;
}

#[tokio::test]
async fn an_object_that_was_given_the_owner_by_hand_is_pruned_only_when_adopting() {
    let mut family = Family::<ConfigMap>::new().await;
    let mut map = family.rig.map("by-hand", "1");
    map.owner_references_mut().extend(kube::Resource::controller_owner_ref(&family.owner, &()));
    family.writer.of::<ConfigMap>().create(&map).await.unwrap();
    assert_eq!(family.apply([]).await.unwrap(), 0);
    family.children = family.children.adopting();
    assert_eq!(family.apply([]).await.unwrap(), 1);
}

#[tokio::test]
async fn a_custom_resource_is_repaired_and_then_left_alone() {
    let mut family = Family::<Widget>::new().await;
    let wanted = || [json!({"metadata": {"name": "a"}, "spec": {"size": 1}, "status": {"note": "ignored"}})];
    family.apply(wanted()).await.unwrap();
    for (edit, writes) in [(json!({"theirs": 1}), 0), (json!({"size": 2}), 1)] {
        family.edit("a", Patch::Merge(json!({"spec": edit}))).await;
        family.children = Children::new(&family.informer);
        assert_eq!(family.apply(wanted()).await.unwrap(), writes);
    }
    assert_eq!(family.stored("a").await["spec"], json!({"size": 1, "theirs": 1}));
}

#[tokio::test]
async fn a_value_that_the_server_replaces_is_applied_once_in_each_process() {
    let mut family = Family::<Service>::new().await;
    let wanted = || [json!({"metadata": {"name": "a"}, "spec": {"type": "", "ports": [{"port": 80}]}})];
    for _ in 0..2 {
        family.children = Children::new(&family.informer);
        assert_eq!([family.apply(wanted()).await.unwrap(), family.apply(wanted()).await.unwrap()], [1, 0]);
    }
}
