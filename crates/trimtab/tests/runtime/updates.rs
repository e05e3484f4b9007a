//! `update` keeps the fields that a type lacks, and no write that cannot take effect reports success.

use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret},
    rbac::v1::{Role, RoleBinding},
};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{Action, Cleanup, Cluster, Context, Controller, Failure, ObjectReconciler};
use trimtab_testkit::{Match, Verb, eventually};

use crate::support::{Rig, Widget, WidgetStatus, object, quick, synced};

/// A Widget as an older program knows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Slim {
    metadata: ObjectMeta,
    pub spec: Parts,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Parts {
    pub parts: Vec<Part>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub size: u32,
}

fn parts(size: u32) -> Value {
    json!({"parts": [{"name": "a", "size": 1, "new": 1}, {"name": "b", "size": size, "new": 2}]})
}

async fn stored_spec(rig: &Rig) -> Value {
    rig.cluster.select::<Widget>().view::<Value>().get(&rig.key("a")).await.unwrap().unwrap()["spec"].take()
}

/// Grows a part twice in a row, and returns the stored spec.
async fn grow_twice(rig: &Rig, cluster: &Cluster) -> Value {
    let mut widget = rig.cluster.select::<Widget>().view::<Slim>().get(&rig.key("a")).await.unwrap().unwrap();
    let writes = cluster.writer_without_lease().of::<Widget>().view::<Slim>();
    for _ in 0..2 {
        widget = writes.update(&widget, |widget| widget.spec.parts[1].size += 1).await.unwrap();
    }
    stored_spec(rig).await
}

#[tokio::test]
async fn unknown_fields_of_list_items_are_kept_with_no_informer_and_with_one_that_is_behind() {
    let rig = Rig::new().await;
    rig.put_widget("a", parts(1)).await;
    assert_eq!(grow_twice(&rig, &rig.cluster).await, parts(3));

    let _widgets = rig.widgets().await;
    rig.open_watches().await.freeze();
    assert_eq!(grow_twice(&rig, &rig.cluster).await, parts(5));
}

#[tokio::test]
async fn they_are_kept_by_a_user_who_may_only_patch() {
    let rig = Rig::new().await;
    rig.put_widget("a", parts(1)).await;
    let (admin, metadata) =
        (rig.cluster.writer_without_lease(), json!({"namespace": rig.namespace, "name": "patcher"}));
    let rules = json!([{"apiGroups": ["test.trimtab.dev"], "resources": ["widgets"], "verbs": ["patch"]}]);
    admin.apply::<Role>(&object(json!({"metadata": metadata, "rules": rules}))).await.unwrap();
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "patcher"});
    let binding =
        json!({"metadata": metadata, "roleRef": role, "subjects": [{"kind": "User", "name": "patcher"}]});
    admin.apply::<RoleBinding>(&object(binding)).await.unwrap();
    let patcher = quick(rig.plane.config_for("patcher", &[])).build().unwrap();
    let (writes, nothing) =
        (patcher.writer_without_lease().of::<Widget>().view::<Value>(), kube::api::Patch::Merge(json!({})));
    eventually("the permission", || async { writes.patch(&rig.key("a"), &nothing).await }).await;
    assert_eq!(grow_twice(&rig, &patcher).await, parts(3));
}

#[tokio::test]
async fn a_list_of_a_superseded_version_is_a_conflict() {
    let rig = Rig::new().await;
    rig.put_widget("a", parts(1)).await;
    let stale = rig.cluster.select::<Widget>().view::<Slim>().get(&rig.key("a")).await.unwrap().unwrap();
    rig.put_widget("a", parts(7)).await;
    let writes = rig.cluster.writer_without_lease().of::<Widget>().view::<Slim>();
    assert!(writes.update(&stale, |it| it.spec.parts[0].size = 9).await.is_err_and(|it| it.is_conflict()));
    assert_eq!(stored_spec(&rig).await, parts(7));
}

struct Grower;

impl ObjectReconciler for Grower {
    type Object = Slim;
    const FINALIZER: Option<&str> = Some("example.com/ours");

    async fn reconcile(&self, widget: Slim, context: &Context) -> Result<Action, Failure> {
        context.write::<Widget>().view().update(&widget, |it: &mut Slim| it.spec.parts[1].size = 2).await?;
        Ok(Action::Done)
    }
}

#[tokio::test]
async fn they_are_kept_in_the_run_that_adds_the_finalizer() {
    let rig = Rig::new().await;
    rig.put_widget("a", parts(1)).await;
    let widgets = rig.widgets().await.view::<Slim>();
    rig.open_watches().await.freeze();
    let _running = rig.run(Controller::for_objects("grower", &widgets, Grower));
    eventually("the update", || async { stored_spec(&rig).await["parts"][1]["size"] == 2 }).await;
    assert_eq!(stored_spec(&rig).await, parts(2));
}

#[tokio::test]
async fn an_object_of_another_kind_is_no_target() {
    let rig = Rig::new().await;
    let writer = rig.cluster.writer_without_lease();
    let metadata = json!({"namespace": rig.namespace, "name": "a", "finalizers": ["example.com/hold"]});
    let secret = writer.of::<Secret>().create(&json!({"metadata": metadata})).await.unwrap();
    let secrets = synced(rig.cluster.select::<Secret>().namespace(&rig.namespace)).await;
    let cached = secrets.cached(&rig.key("a")).await.unwrap().unwrap();
    let dynamic = cached.view::<kube::core::DynamicObject>().decode().unwrap();
    let maps = writer.of::<ConfigMap>();
    for result in [
        maps.delete(&secret).await,
        maps.delete(&cached).await,
        maps.delete(&dynamic).await,
        maps.remove_finalizer(&secret, "example.com/hold").await,
        maps.add_finalizer(&secret, "example.com/more").await.map(drop),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.ends_with("/a in cluster local: the object given is a Secret"), "{error}");
    }
    assert_eq!(rig.proxy.count(&Match::verb(Verb::Delete)), 0);
}

#[tokio::test]
async fn an_update_of_only_what_the_endpoint_ignores_is_an_error() {
    let rig = Rig::new().await;
    rig.put_widget("a", json!({"size": 1})).await;
    let (widget, writes) =
        (rig.api().get("a").await.unwrap(), rig.cluster.writer_without_lease().of::<Widget>());
    let error = writes.update(&widget, |it| it.status = Some(WidgetStatus::default())).await.unwrap_err();
    assert!(error.to_string().ends_with("write it through `status()`"), "{error}");
    let error = writes.status().update(&widget, |it| it.spec.size = 2).await.unwrap_err();
    assert!(error.to_string().ends_with("write them without `status()`"), "{error}");
}

struct Forgetful;

impl ObjectReconciler for Forgetful {
    type Object = Widget;

    async fn reconcile(&self, _: Widget, _: &Context) -> Result<Action, Failure> {
        Ok(Action::Done)
    }

    async fn cleanup(&self, _: Widget, _: &Context) -> Result<Cleanup, Failure> {
        Ok(Cleanup::Done)
    }
}

#[tokio::test]
async fn a_cleanup_that_would_never_run_is_refused() {
    let rig = Rig::new().await;
    let controller = Controller::for_objects("forgetful", &rig.widgets().await, Forgetful);
    let error = rig.manager().build().unwrap().add(controller).unwrap_err();
    assert_eq!(
        error.to_string(),
        "invalid controller: forgetful: `cleanup` never runs without a `FINALIZER`"
    );
}
