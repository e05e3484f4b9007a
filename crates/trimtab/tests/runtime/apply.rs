//! Server-side apply and conditions.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab::conditions;
use trimtab_testkit::{Match, Verb};

use crate::support::{Rig, Widget, synced};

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
    let rig = Rig::new().await;
    rig.put_widget("owner", json!({"size": 1})).await;
    let owner = rig.api::<Widget>().get("owner").await.unwrap();
    let (writes, mut widget) = (rig.cluster.writer_without_lease().of::<Widget>().status(), owner.clone());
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
