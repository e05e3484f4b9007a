//! The autoscaler with a job whose load the test sets.

use flink_rig::{Origin, with};
use serde_json::{Value, json};
use trimtab_testkit::eventually;

use crate::site::{APP, Site, application, conf, quick_scaling, version};

#[tokio::test]
async fn the_autoscaler_rescales_in_place_and_its_overrides_survive_a_restart_until_they_are_reset() {
    let site = Site::new().await;
    let operator = site.setup.start().await;
    site.flink.set_load("app", 25.0);
    site.deploy(with(
        application("savepoint"),
        conf(json!({"job.autoscaler": quick_scaling(), "jobmanager.scheduler": "adaptive"})),
    ))
    .await;
    eventually("four tasks", || async { site.flink.runs("app")[0].parallelism == 4 }).await;
    assert!(site.until_event("app", "ScalingReport").await.ends_with("from 1 to 4"));
    site.until_event("app", "Scaling").await;
    let advice = site.until_event("app", "Configuration recommendation").await;
    assert!(advice.contains("could be tuned to") && advice.contains("process.size: 521m"), "{advice}");

    drop(operator);
    let operator = site.setup.start().await;
    eventually("a balanced window", || async {
        operator.probe("/metrics").await.1.contains("AutoScaler_balanced")
    })
    .await;
    site.assert_continued("app", "1", Origin::Empty);
    let metrics = operator.probe("/metrics").await.1;
    let name = "flink_k8soperator_namespace_resource_AutoScaler_jobVertexID_RECOMMENDED_PARALLELISM_Current{";
    let advised: Vec<_> =
        metrics.lines().filter_map(|it| it.strip_prefix(name)?.split_once("jobVertexID=")).collect();
    assert_eq!(advised.len(), 2, "{metrics}");
    assert_eq!(advised[1].1, r#""abcdefabcdefabcdefabcdefabcdefab"} 4.0"#);
    assert!(
        site.get("ConfigMap/autoscaler-app").await["data"]["parallelismOverrides"]
            .as_str()
            .unwrap()
            .ends_with(":4")
    );

    site.flink.set_load("app", 7.0);
    site.change(APP, json!({"job": {"autoscalerResetNonce": 1}})).await;
    site.until_state(APP, "STABLE").await;
    assert_eq!(site.assert_continued("app", "1", Origin::Savepoint).parallelism, 1);
}

/// The stand-in ignores overrides at a job's start, as Flink 2.2 does.
#[tokio::test]
async fn on_flink_2_overrides_are_repeated_after_a_start_or_else_the_job_is_restarted_only_once() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.flink.set_load("app", 25.0);
    let spec = with(application("savepoint"), conf(json!({"job.autoscaler": quick_scaling()})));
    site.create(APP, json!({"spec": with(spec, json!({"flinkVersion": "v2_2"}))})).await;
    site.until_told("app", "set jobmanager.scheduler to adaptive").await;
    site.change(
        APP,
        conf(json!({"jobmanager.scheduler": "adaptive", "job.autoscaler": {"scaling.enabled": false}})),
    )
    .await;
    eventually("four tasks", || async { site.flink.runs("app").last().unwrap().parallelism == 4 }).await;
    assert_eq!(site.assert_continued("app", "1", Origin::Savepoint).generations, 3);
}

#[tokio::test]
async fn tuned_memory_comes_with_a_scaling_and_gives_way_to_the_specs_at_an_upgrade() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.flink.set_load("app", 25.0);
    let tuning = with(quick_scaling(), json!({"memory.tuning.enabled": true}));
    let memory =
        json!({"resource": null, "resources": {"requests": {"memory": "2Gi"}, "limits": {"memory": "3Gi"}}});
    let keys = conf(json!({"job.autoscaler": tuning, "taskmanager.memory.managed.size": "100m"}));
    site.create(
        APP,
        json!({"spec": with(with(application("savepoint"), keys), json!({"taskManager": memory}))}),
    )
    .await;
    let file_has = async |lines: [&str; 2]| {
        let text = |map: &Value| map["data"]["flink-conf.yaml"].as_str().unwrap_or_default().to_owned();
        let has = |map: &Value| lines.iter().all(|line| text(map).lines().any(|it| it == *line));
        text(&site.until("ConfigMap/flink-config-app", &format!("to have {lines:?}"), has).await)
    };
    // 128 MiB each of heap and off-heap, 72 of metaspace, 1 of network, and a tenth of 2 GiB as overhead.
    let tuned =
        file_has(["taskmanager.memory.network.max: 1m", "taskmanager.memory.process.size: 559729868b"]).await;
    assert!(tuned.contains("memory.limit-factor: 1.5\n") && !tuned.contains("managed.size"), "{tuned}");

    site.until_state(APP, "STABLE").await;
    site.change(APP, with(version("2"), conf(json!({"job.autoscaler.scaling.enabled": false})))).await;
    file_has(["test.version: 2", "taskmanager.memory.process.size: 2147483648b"]).await;
    site.until_state(APP, "STABLE").await;
    site.assert_continued("app", "2", Origin::Savepoint);
}
