//! Blue/green deployments. Both colors' jobs are named `app`, so the stand-in sees when two of them run at once.

use flink_rig::{Crashing, Origin, Run, with};
use serde_json::{Value, json};
use trimtab_testkit::{FaultProxy, Match, Verb, eventually};

use crate::site::{Site, application, conf, quick_scaling, version};

const PAIR: &str = "FlinkBlueGreenDeployment/app";
const BLUE: &str = "FlinkDeployment/app-blue";
const GREEN: &str = "FlinkDeployment/app-green";

fn template(spec: impl Into<Value>) -> Value {
    json!({"template": {"spec": spec.into()}})
}

fn keys(keys: &[(&str, &str)]) -> Value {
    let keys = keys.iter().map(|(key, value)| (format!("kubernetes.operator.bluegreen.{key}"), *value));
    json!({"configuration": keys.collect::<Value>()})
}

fn pair(mode: &str) -> Value {
    let spec = template(with(application(mode), conf(json!({"pipeline.name": "app"}))));
    let ingress = json!({"ingress": {"template": "{{name}}.example.com"}});
    with(with(spec, ingress), keys(&[("reconciliation.reschedule-interval", "200 ms")]))
}

impl Site {
    async fn deploy_pair(&self, spec: Value) {
        self.create(PAIR, json!({"spec": spec})).await;
        self.until_active("BLUE").await;
    }

    /// Waits until this color is active, and checks that it is the only one and has the Ingress.
    async fn until_active(&self, color: &str) {
        self.until_colors(PAIR, &format!("ACTIVE_{color}"), "RUNNING").await;
        let name = format!("app-{}", color.to_lowercase());
        let children = self.list("FlinkDeployment", "").await;
        let labels: Vec<_> =
            children.iter().map(|it| json!([it["metadata"]["name"], it["metadata"]["labels"]])).collect();
        assert_eq!(labels, [json!([name, {"flink/blue-green-deployment-type": color}])]);
        let rule = self.get("Ingress/app").await["spec"]["rules"][0].take();
        assert_eq!(
            json!([rule["host"], rule["http"]["paths"][0]["backend"]["service"]["name"]]),
            json!(["app.example.com", format!("{name}-rest")])
        );
    }

    fn running(&self) -> Vec<String> {
        let runs = [self.flink.runs("app"), self.flink.runs("app standby")].concat();
        runs.into_iter().filter(|it| !it.has_ended()).map(|it| it.version).collect()
    }
}

#[tokio::test]
async fn a_job_goes_to_green_and_back_with_its_state_and_never_runs_twice_at_once() {
    let mut site = Site::new().await;
    let proxy = FaultProxy::start(site.setup.config.clone()).await.unwrap();
    site.setup.config = proxy.config();
    let operator = site.setup.start().await;
    site.deploy_pair(pair("last-state")).await;
    for (color, number) in [("GREEN", "2"), ("BLUE", "3")] {
        site.change(PAIR, template(version(number))).await;
        site.until_active(color).await;
        site.assert_continued("app", number, Origin::Savepoint);
    }
    let tried: Vec<_> =
        site.flink.runs("app standby").into_iter().map(|it| (it.version, it.origin)).collect();
    assert_eq!(tried, [("2".into(), Origin::Savepoint), ("3".into(), Origin::Savepoint)]);
    let labels = format!(r#"{{resourcens="{}",resourcetype="FlinkBlueGreenDeployment"}}"#, site.namespace);
    for (name, value) in [
        ("BlueGreenState_ACTIVE_BLUE_Count", 1),
        ("JobStatus_RUNNING_Count", 1),
        ("Failures", 0),
        ("Lifecycle_State_TRANSITIONING_TO_BLUE_TimeSeconds_count", 2),
        ("Lifecycle_Transition_InitialDeployment_TimeSeconds_count", 1),
        ("Lifecycle_Transition_BlueToGreen_TimeSeconds_count", 1),
        ("Lifecycle_Transition_GreenToBlue_TimeSeconds_count", 1),
    ] {
        operator.until_metric(&format!("flink_k8soperator_namespace_{name}{labels} {value}")).await;
    }

    // These are made in place.
    site.change(PAIR, template(json!({"job": {"state": "suspended"}}))).await;
    site.until_colors(PAIR, "ACTIVE_BLUE", "SUSPENDED").await;
    site.change(PAIR, template(with(version("4"), json!({"job": {"state": "running"}})))).await;
    site.until_active("BLUE").await;
    site.change(PAIR, template(json!({"job": {"savepointTriggerNonce": 1}}))).await;
    eventually("a savepoint", || async {
        site.list("FlinkStateSnapshot", "snapshot.trigger-type=MANUAL,snapshot.state=COMPLETED").await.len()
            == 1
    })
    .await;
    site.until_active("BLUE").await;
    site.assert_continued("app", "4", Origin::HaData);

    let requests = |it: Match| proxy.count(&it.resource("ingresses"));
    let (reads, writes) = (requests(Match::verb(Verb::Get)), requests(Match::writes()));
    eventually("three more passes", || async { requests(Match::verb(Verb::Get)) >= reads + 3 }).await;
    assert_eq!((writes, requests(Match::writes())), (3, 3), "one write for each color that it has led to");
    site.change(PAIR, json!({"ingress": null})).await;
    site.until_gone("Ingress/app").await;
}

#[tokio::test]
async fn a_green_that_does_not_come_up_is_given_up_and_the_next_try_starts_from_blues_newest_state() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy_pair(pair("savepoint")).await;

    // Its main method throws, which needs no waiting.
    site.change(PAIR, template(conf(json!({"pipeline.max-parallelism": "many"})))).await;
    site.until_error(PAIR, "app-green is given up and app-blue stays active, since its job failed").await;
    assert_eq!(
        site.get(GREEN).await["metadata"]["deletionTimestamp"],
        Value::Null,
        "its log can still be read"
    );
    let unplaceable = json!({"taskManager": {"podTemplate": {"spec": {"schedulerName": "none"}}}});
    let change = template(with(conf(json!({"pipeline.max-parallelism": null})), unplaceable));
    site.change(PAIR, with(change, keys(&[("abort.grace-period", "3 s")]))).await;
    site.until_error(PAIR, "did not become ready").await;
    site.until_gone(GREEN).await;
    site.until_colors(PAIR, "ACTIVE_BLUE", "FAILING").await;
    site.assert_continued("app", "1", Origin::Empty);

    // This one comes up as a standby, and only its tasks never run. Blue has been stopped by then, and is resumed.
    let hangs = json!({"flinkConfiguration": {"test.hangs": true, "test.version": "hangs"}, "taskManager": {"podTemplate": null}});
    site.change(PAIR, with(template(hangs), keys(&[("abort.grace-period", "10 min")]))).await;
    eventually("green to start", || async { site.flink.runs("app").len() == 2 }).await;
    let overdue = json!({"status": {"abortTimestamp": "2020-01-01T00:00:00Z"}});
    site.try_patch(PAIR, overdue).await.unwrap();
    site.change(PAIR, keys(&[("abort.grace-period", "0")])).await;
    site.until_colors(PAIR, "ACTIVE_BLUE", "FAILING").await;
    eventually("blue to run again", || async { site.running() == ["1"] }).await;
    site.until_state(BLUE, "STABLE").await;
    site.assert_continued("app", "1", Origin::Savepoint);

    let mended = template(conf(json!({"test.hangs": null, "test.version": "2"})));
    site.change(PAIR, with(mended, keys(&[("abort.grace-period", "10 min")]))).await;
    site.until_active("GREEN").await;
    assert_eq!(site.assert_continued("app", "2", Origin::Savepoint).generations, 3);
}

#[tokio::test]
async fn with_the_operator_killed_after_each_write_one_job_is_left() {
    let site = Site::new().await;
    let crashing = Crashing::new(&site.setup, Some(&site.flink.server.url())).await;
    site.create(PAIR, json!({"spec": pair("savepoint")})).await;
    crashing.until(false, site.until_active("BLUE")).await;
    site.change(PAIR, template(version("2"))).await;
    assert!(crashing.until(false, site.until_active("GREEN")).await >= 20);
    site.assert_continued("app", "2", Origin::Savepoint);
    assert_eq!((site.running(), site.flink.savepoints().len()), (vec!["2".to_owned()], 2));
}

#[tokio::test]
async fn with_overlap_the_old_job_runs_until_the_new_one_has_for_the_delay() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy_pair(with(
        pair("savepoint"),
        keys(&[("overlap.enabled", "true"), ("deployment-deletion.delay", "1 h")]),
    ))
    .await;
    site.change(PAIR, template(version("2"))).await;
    site.until(PAIR, "to wait", |it| it["status"]["deploymentReadyTimestamp"].as_str() > Some("2")).await;
    assert_eq!(site.running(), ["1", "2"]);
    site.change(PAIR, keys(&[("deployment-deletion.delay", "0")])).await;
    site.until_active("GREEN").await;
    let runs: Vec<_> = site.flink.runs("app").iter().map(|it| (it.state, it.generations)).collect();
    assert_eq!(runs, [("CANCELED", 1), ("RUNNING", 2)]);
}

#[tokio::test]
async fn a_broken_job_is_mended_in_place_and_a_deleted_one_is_not_started_empty() {
    let site = Site::new().await;
    let operator = site.setup.start().await;
    site.deploy_pair(pair("savepoint")).await;
    site.flink.fail("app", "a bad record").await;
    site.until_colors(PAIR, "ACTIVE_BLUE", "FAILED").await;
    site.until_error(PAIR, "a bad record").await;
    site.change(PAIR, template(version("2"))).await;
    site.until_active("BLUE").await;
    site.assert_continued("app", "2", Origin::Checkpoint);

    site.change(PAIR, template(json!({"job": {"savepointTriggerNonce": 1}}))).await;
    let path = eventually("a savepoint", || async { site.flink.savepoints().pop() }).await;
    site.delete(BLUE).await;
    site.until_error(PAIR, "app-blue has been deleted").await;
    let restore = json!({"job": {"initialSavepointPath": path, "savepointRedeployNonce": 1}});
    site.change(PAIR, template(restore)).await;
    site.until_active("BLUE").await;
    site.assert_continued("app", "2", Origin::Savepoint);

    // As from a backup that has the resource alone.
    drop(operator);
    site.try_patch(BLUE, json!({"metadata": {"finalizers": null}})).await.unwrap();
    site.delete(BLUE).await;
    site.recreate(PAIR, true).await;
    let _operator = site.setup.start().await;
    site.until_error(PAIR, "the job has been started before").await;
    assert_eq!(site.list("FlinkDeployment", "").await, Vec::<Value>::new());
}

#[tokio::test]
async fn the_new_color_starts_at_the_parallelism_that_the_autoscaler_found_for_the_old() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.flink.set_load("app", 25.0);
    let adaptive = conf(json!({"job.autoscaler": quick_scaling(), "jobmanager.scheduler": "adaptive"}));
    site.deploy_pair(with(pair("stateless"), template(adaptive))).await;
    site.until_event("app-blue", "Scaling").await;
    site.change(
        PAIR,
        template(conf(json!({"test.version": "2", "job.autoscaler": {"scaling.enabled": false}}))),
    )
    .await;
    site.until_active("GREEN").await;
    let file = site.get("ConfigMap/flink-config-app-green").await.to_string();
    assert!(file.contains("abcdefabcdefabcdefabcdefabcdefab:4"), "{file}");
    assert!(
        site.flink.runs("app standby").is_empty()
            && site.flink.runs("app").first().is_some_and(Run::has_ended)
    );
}
