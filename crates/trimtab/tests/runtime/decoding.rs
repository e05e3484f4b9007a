//! Objects that do not fit a reader's type, and resources that the server does not serve.

use k8s_openapi::{
    api::core::v1::Secret, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{CustomResource, CustomResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{Action, Context, Controller, ErrorKind, Failure, Key, ObjectReconciler, Outcome};
use trimtab_testkit::eventually;

use crate::support::{DEADLINE, Logs, Rig, Tally, Widget, synced};
use crate::updates::Slim;

struct Count(Tally);

impl ObjectReconciler for Count {
    type Object = Widget;

    async fn reconcile(&self, widget: Widget, _: &Context) -> Result<Action, Failure> {
        self.0.add(&format!("{}={}", Key::of(&widget).name(), widget.spec.size));
        Ok(Action::Done)
    }
}

#[tokio::test]
async fn an_undecodable_object_is_reported_by_name_and_never_passed_off_as_absent() {
    let rig = Rig::new().await;
    rig.put_widget("bad", json!({"size": "huge"})).await;
    rig.put_widget("good", json!({"size": 1})).await;
    let widgets = rig.widgets().await;
    let by_size = widgets.index(|widget| [widget.spec.size.to_string()]);

    let error = widgets.get(&rig.key("bad")).await.unwrap_err().to_string();
    assert!(
        error.contains(&format!("widgets.test.trimtab.dev {}", rig.key("bad")))
            && error.contains("spec.size"),
        "{error}"
    );
    for listing in [widgets.list().await.unwrap(), by_size.get("1").await.unwrap()] {
        assert_eq!(listing.iter().map(|widget| widget.decode().is_ok()).collect::<Vec<_>>(), [false, true]);
        assert!(listing.decode().is_err());
    }
    assert_eq!(widgets.status().undecodable, [rig.key("bad")]);
    assert_eq!(widgets.view::<Value>().list().await.unwrap().decode().unwrap().len(), 2);
}

#[tokio::test]
async fn an_object_that_becomes_undecodable_is_set_aside_until_it_is_fixed() {
    let (rig, runs) = (Rig::new().await, Tally::default());
    rig.put_widget("a", json!({"size": 1})).await;
    let widgets = rig.widgets().await;
    let running = rig.run(Controller::for_objects("widgets", &widgets, Count(runs.clone())));
    runs.reaches("a=1", 1).await;

    let broken = rig.put_widget("a", json!({"size": -1})).await;
    rig.put_widget("b", json!({"size": 1})).await;
    runs.reaches("b=1", 1).await;
    eventually("a failed run", || async {
        matches!(running.outcomes(&rig.key("a"))[..], [_, Outcome::FailedForGood(_)])
    })
    .await;
    assert_eq!(
        Some(widgets.peek(&rig.key("a")).unwrap().unwrap().resource_version()),
        broken.resource_version.as_deref()
    );

    rig.put_widget("a", json!({"size": 2})).await;
    runs.reaches("a=2", 1).await;
    assert_eq!((runs.of("a=1"), widgets.status().undecodable), (1, vec![]));
}

#[tokio::test]
async fn an_object_nested_past_every_limit_does_not_stop_the_watch() {
    let rig = Rig::new().await;
    let deep = format!("{}1{}", "[".repeat(2000), "]".repeat(2000));
    let create = async |name: &str| {
        let body = format!(
            r#"{{"apiVersion":"test.trimtab.dev/v1","kind":"Widget","metadata":{{"name":"{name}"}},"spec":{{"size":1,"deep":{deep}}}}}"#
        );
        let request =
            http::Request::post(format!("/apis/test.trimtab.dev/v1/namespaces/{}/widgets", rig.namespace));
        rig.plane
            .client()
            .request_text(request.header("content-type", "application/json").body(body.into()).unwrap())
            .await
            .unwrap();
    };
    create("listed").await;
    let widgets = rig.widgets().await;
    create("watched").await;
    eventually("both objects", || async { widgets.status().objects == 2 }).await;
    assert!(widgets.view::<Value>().get(&rig.key("watched")).await.is_err());
    assert_eq!(widgets.status().relists, 0);
}

#[tokio::test]
async fn a_secret_that_cannot_be_decoded_reaches_no_log_and_no_error() {
    #[derive(Debug, Deserialize)]
    struct Numeric {
        #[serde(rename = "data")]
        _data: std::collections::BTreeMap<String, u32>,
    }

    for protobuf in [true, false] {
        let (rig, logs) = (Rig::with(|cluster| cluster.protobuf(protobuf)).await, Logs::capture());
        let secret =
            json!({"metadata": {"namespace": rig.namespace, "name": "a"}, "data": {"key": "aHVudGVyMg=="}});
        let written = rig
            .cluster
            .writer_without_lease()
            .of::<Secret>()
            .view::<Numeric>()
            .create(&secret)
            .await
            .unwrap_err();
        let secrets = || rig.cluster.select::<Secret>().namespace(&rig.namespace).view::<Numeric>();
        let cached = synced(secrets()).await.get(&rig.key("a")).await.unwrap_err();
        let live = secrets().get(&rig.key("a")).await.unwrap_err();
        let told = format!("{written} {written:?} {cached} {cached:?} {live} {live:?} {}", logs.text());
        assert!(
            told.contains("skipping an object that cannot be decoded")
                && !told.contains("aHVudGVy")
                && !told.contains("hunter2"),
            "{told}"
        );
    }
}

#[tokio::test]
async fn an_update_keeps_the_fields_that_our_type_lacks() {
    let rig = Rig::new().await;
    rig.put_widget("a", json!({"size": 1, "future": "kept"})).await;
    let widgets = rig.widgets().await;
    let widget = widgets.get(&rig.key("a")).await.unwrap().unwrap();
    rig.cluster
        .writer_without_lease()
        .of::<Widget>()
        .update(&widget, |widget| widget.spec.size = 2)
        .await
        .unwrap();
    let stored = widgets.view::<Value>().get(&rig.key("a")).await.unwrap().unwrap();
    assert_eq!(stored["spec"], json!({"size": 2, "future": "kept"}));
}

#[tokio::test]
async fn an_update_keeps_them_in_a_list_that_it_changes() {
    let rig = Rig::new().await;
    let parts =
        |size| json!({"parts": [{"name": "a", "size": 1, "new": 1}, {"name": "b", "size": size, "new": 2}]});
    rig.put_widget("a", parts(1)).await;
    let widgets = rig.widgets().await;
    let widget = widgets.view::<Slim>().get(&rig.key("a")).await.unwrap().unwrap();
    let writes = rig.cluster.writer_without_lease().of::<Widget>().view::<Slim>();
    writes.update(&widget, |widget| widget.spec.parts[1].size = 2).await.unwrap();
    assert_eq!(widgets.view::<Value>().get(&rig.key("a")).await.unwrap().unwrap()["spec"], parts(2));
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "optional.trimtab.dev", version = "v1", kind = "Extra", namespaced)]
struct ExtraSpec {}

#[tokio::test]
async fn an_informer_follows_its_crd_as_it_comes_and_goes() {
    let (rig, logs) = (Rig::with(|cluster| cluster.streaming_lists(true)).await, Logs::capture());
    let optional = synced(rig.cluster.select::<Extra>().optional()).await;
    let required = rig.cluster.informer::<Extra>().unwrap();
    let writer = rig.cluster.writer_without_lease();
    for _ in 0..2 {
        assert!(optional.status().absent && optional.is_fresh() && optional.list().await.unwrap().is_empty());
        let error = required.list().await.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::NotSynced(Some(cause)) if cause.is_not_found()), "{error}");
        assert!(error.to_string().contains("extras.optional.trimtab.dev") && !required.is_fresh());

        rig.plane.install_crd(Extra::crd()).await;
        let extra = json!({"metadata": {"namespace": rig.namespace, "name": "a"}, "spec": {}});
        writer.of::<Extra>().create(&extra).await.unwrap();
        assert_eq!(optional.list().await.unwrap().len(), 1);
        required.wait_synced(DEADLINE).await.unwrap();

        writer.of::<CustomResourceDefinition>().delete(&Extra::crd()).await.unwrap();
        eventually("the resource to be absent", || async { optional.status().absent }).await;
    }
    assert_eq!(logs.text().matches("the resource is not served").count(), 3);
}
