//! The two webhooks, as the API server calls them.

use serde_json::{Value, json};
use trimtab_scheduler::Scheduler;
use trimtab_testkit::eventually;

use crate::{
    harness::{HOME, Launch, Site, USER_INFO, config_map},
    user::{node_of, object, text, with},
};

pub const FORGED: &str = r#"{"user":"boss"}"#;

pub fn user_of(pod: &Value) -> Option<String> {
    let stated: Value = serde_json::from_str(pod["metadata"]["annotations"][USER_INFO].as_str()?).unwrap();
    Some(text(&stated["user"]).into())
}

pub fn stating(identity: &str) -> Value {
    json!({"metadata": {"annotations": {USER_INFO: identity}}})
}

pub fn not_ours(pod: Value) -> Value {
    with(pod, json!({"metadata": {"labels": null}, "spec": {"schedulerName": null}}))
}

#[tokio::test]
async fn a_pod_carries_its_sender_who_can_neither_state_nor_change_that() {
    let site = Site::new().await;
    site.create(config_map(json!({"admissionController.accessControl.externalGroups": "^gateways$"}))).await;
    let _replica = site.start().await;
    let sue = site.person("sue", "dev");
    let keep =
        json!({"value": 1, "metadata": {"annotations": {"yunikorn.apache.org/allow-preemption": "false"}}});
    site.create(with(object("PriorityClass", "kept"), keep)).await;

    let bare = json!({"metadata": {"labels": null}, "spec": {"schedulerName": "yunikorn", "priorityClassName": "kept"}});
    eventually("the priority class", || sue.rehearse(with(site.pod("one", "1"), bare.clone()))).await;
    let pod = sue.create(with(site.pod("one", "1"), bare)).await;
    let (labels, annotations) = (&pod["metadata"]["labels"], &pod["metadata"]["annotations"]);
    assert!(user_of(&pod).unwrap() == "sue" && text(&annotations[USER_INFO]).contains("\"dev\""), "{pod}");
    assert_eq!(labels["yunikorn.apache.org/app-id"], format!("yunikorn-{}-autogen", site.namespace));
    assert_eq!(annotations["yunikorn.apache.org/allow-preemption"], "false");
    for change in [stating(FORGED), json!({"metadata": {"annotations": null}})] {
        assert!(sue.patch(&pod, change).await.unwrap_err().contains("cannot be changed"));
    }
    sue.patch(&pod, json!({"metadata": {"annotations": {"other": "fine"}}})).await.unwrap();

    let forged = with(site.pod("two", "1"), stating(FORGED));
    let disguised = with(forged.clone(), json!({"metadata": {"labels": {"app": "yunikorn"}}}));
    for pod in [&forged, &disguised] {
        assert!(sue.rehearse(pod.clone()).await.unwrap_err().contains("may not set the annotation"));
    }
    assert_eq!(user_of(&site.person("livy", "gateways").create(forged).await).unwrap(), "boss");
    let other = sue.create(not_ours(site.pod("three", "1"))).await;
    assert_eq!((user_of(&other), text(&other["spec"]["schedulerName"])), (None, "default-scheduler"));
}

#[tokio::test]
async fn a_workload_s_pods_run_as_whoever_made_it() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "4").await;
    site.configure(json!({"queues": [{"name": "default", "submitacl": "sue"}]})).await;
    let _replica = site.start().await;
    let (sue, path) = (site.person("sue", "dev"), format!("{}/web", site.namespace));
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": site.pod("", "1")["spec"]});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    let deployment = sue.create(with(object("Deployment", &path), json!({"spec": spec}))).await;
    site.until(&deployment, "to be available", |it| (it["status"]["availableReplicas"] == 2).then_some(()))
        .await;
    for pod in site.list("Pod", &site.namespace).await {
        assert_eq!((user_of(&pod).as_deref(), node_of(&pod)), (Some("sue"), Some("node-0")));
    }

    let bob = site.person("bob", "dev");
    let dropped = json!({"spec": {"replicas": 3, "template": {"metadata": {"annotations": null}}}});
    assert_eq!(user_of(&bob.patch(&deployment, dropped).await.unwrap()["spec"]["template"]).unwrap(), "sue");
    bob.patch(&deployment, json!({"spec": {"template": stating(FORGED)}})).await.unwrap_err();
    site.until(&deployment, "to grow", |it| (it["status"]["availableReplicas"] == 3).then_some(())).await;
    assert_eq!(site.list("ReplicaSet", &site.namespace).await.len(), 1);

    let job = json!({"spec": {"template": with(template, json!({"spec": {"restartPolicy": "Never"}}))}});
    let made = sue.rehearse(with(object("Job", &path), job.clone())).await.unwrap();
    assert_eq!(user_of(&made["spec"]["template"]).unwrap(), "sue");
    let nightly = json!({"spec": {"schedule": "0 0 * * *", "jobTemplate": job}});
    let made = sue.rehearse(with(object("CronJob", &path), nightly)).await.unwrap();
    assert_eq!(user_of(&made["spec"]["jobTemplate"]["spec"]["template"]).unwrap(), "sue");
}

#[tokio::test]
async fn a_takeover_spares_our_own_and_the_system_s_pods_and_nothing_waits_for_a_webhook_that_is_down() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "4").await;
    let opted_out = site.plane.namespace("out").await;
    let annotation =
        json!({"metadata": {"annotations": {"yunikorn.apache.org/namespace.enableYuniKorn": "false"}}});
    site.patch(&object("Namespace", &opted_out), annotation).await.unwrap();
    let _replica = site
        .serve(Launch { scheduler: Scheduler::new().takeover(true), ..site.launch(site.account()) })
        .await;
    let scheduler_in = async |namespace: &str| {
        let pod = with(not_ours(site.pod("plain", "1")), json!({"metadata": {"namespace": namespace}}));
        eventually("a service account", || site.rehearse(pod.clone())).await["spec"]["schedulerName"].take()
    };
    eventually("the takeover", || async { scheduler_in(&site.namespace).await == "trimtab" }).await;
    site.bound(&site.create(not_ours(site.pod("taken", "1"))).await).await;
    for namespace in [HOME, "kube-system", &opted_out] {
        assert_eq!(scheduler_in(namespace).await, "default-scheduler", "{namespace}");
    }
    for class in ["system-cluster-critical", "system-node-critical"] {
        let critical = with(not_ours(site.pod("dns", "1")), json!({"spec": {"priorityClassName": class}}));
        assert_eq!(site.rehearse(critical).await.unwrap()["spec"]["schedulerName"], "default-scheduler");
    }
    site.unplug();
    assert_eq!(scheduler_in(&site.namespace).await, "default-scheduler");
    let plain = with(
        site.workload("Deployment", "web"),
        json!({"spec": {"template": {"spec": {"schedulerName": null}}}}),
    );
    site.rehearse(plain.clone()).await.unwrap();
    site.rehearse(with(plain, json!({"spec": {"template": stating(FORGED)}}))).await.unwrap_err();
}

#[tokio::test]
async fn a_bad_edit_of_the_configuration_is_refused_with_its_line_and_other_config_maps_pass() {
    let site = Site::new().await;
    let _replica = site.start().await;
    let bad = config_map(json!({"queues.yaml": "partitions:\n- name: default\n  queues:\n  - name: a.b\n"}));
    let expected = "ConfigMap yunikorn-configs, key queues.yaml, line 4: the queue name";
    assert!(site.rehearse(bad.clone()).await.unwrap_err().contains(expected));
    let stored = site.create(config_map(json!({}))).await;
    assert!(site.patch(&stored, bad.clone()).await.unwrap_err().contains(expected));
    let named = |metadata: Value| site.rehearse(with(bad.clone(), json!({"metadata": metadata})));
    named(json!({"name": "other"})).await.unwrap();
    named(json!({"name": null, "generateName": "other-"})).await.unwrap();
    named(json!({"namespace": site.namespace})).await.unwrap();
    assert!(named(json!({"name": "yunikorn-defaults"})).await.unwrap_err().contains("yunikorn-defaults"));
}

#[tokio::test]
async fn a_pod_or_a_template_past_a_limit_is_refused() {
    let site = Site::new().await;
    let _replica = site.start().await;
    let large = json!({"spec": {"tolerations": vec![json!({"operator": "Exists"}); 513]}});
    let groups = json!([{"name": "g", "minMember": 10_001, "minResource": {}}]).to_string();
    let gang = json!({"metadata": {"annotations": {"yunikorn.apache.org/task-groups": groups}}});
    for (part, limit) in [(large, "more than 512 selector requirements"), (gang, "more than 10000 members")] {
        let job = with(site.workload("Job", "job"), json!({"spec": {"template": part}}));
        for object in [with(site.pod("pod", "1"), part), job] {
            let refusal = site.rehearse(object).await.map(drop).unwrap_err();
            assert!(refusal.contains(limit), "{refusal}");
        }
    }
}
