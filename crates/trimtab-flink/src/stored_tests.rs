//! Recorded specs, the autoscaler's ConfigMap and marks as releases have stored them. Add samples, and never edit one.

use serde_json::{Value, json};

use crate::{
    api::{COLOR, GENERATION, HANDING_OVER, Kind, LAST_STATE, Recorded, STANDBY, Spec, Strings},
    autoscaler::{Overrides, State},
    config::Conf,
};

/// It has every field, since one that is not read back would look like a change and restart the job.
const RECORDED: &str = r#"{
    "spec": {
        "deploymentName": "session",
        "flinkConfiguration": {"state": {"savepoints.dir": "s3://b/s"}, "taskmanager.numberOfTaskSlots": 2},
        "flinkVersion": "v1_20",
        "image": "flink:1.20",
        "imagePullPolicy": "Always",
        "ingress": {
            "annotations": {"a": "1"}, "className": "nginx", "labels": {"b": "2"},
            "template": "{{name}}.example.com", "tls": [{"secretName": "tls"}]
        },
        "job": {
            "allowNonRestoredState": true, "args": ["--rate", "5"], "autoscalerResetNonce": 1,
            "checkpointTriggerNonce": 2, "entryClass": "a.Main", "initialSavepointPath": "s3://b/s/1",
            "jarURI": "local:///a.jar", "parallelism": 4, "savepointRedeployNonce": 3,
            "savepointTriggerNonce": 5, "state": "suspended", "upgradeMode": "last-state"
        },
        "jobManager": {"replicas": 2, "resource": {"cpu": 0.5, "ephemeralStorage": "1G", "memory": "1g"}},
        "logConfiguration": {"log4j-console.properties": "rootLogger.level = INFO"},
        "mode": "standalone",
        "podTemplate": {"metadata": {"labels": {"c": "3"}}},
        "restartNonce": 6,
        "serviceAccount": "flink",
        "taskManager": {
            "podTemplate": {"spec": {"priorityClassName": "high"}},
            "resources": {"claims": [{"name": "gpu"}], "limits": {"memory": "2Gi"}, "requests": {"cpu": 1}}
        }
    },
    "resource_metadata": {"apiVersion": "flink.apache.org/v1beta1", "firstDeployment": true}
}"#;

#[test]
fn a_recorded_spec_is_read_whole_and_written_alike() {
    let written = Recorded::parse(RECORDED).unwrap().write();
    assert_eq!(
        serde_json::from_str::<Value>(&written).unwrap(),
        serde_json::from_str::<Value>(RECORDED).unwrap()
    );
}

#[test]
fn the_autoscalers_state_is_read_whole_and_written_under_the_same_keys() {
    let data = [
        (
            "collectedMetrics",
            "H4sIAAAAAAAEA6tWMjIwMtc1MNQ1NA0xsLAyMACiKCWraqX0nPykxBzf1JKizORikIBfqG98iGOwd3ywj39IcHxo\
             sKuLkpWRnkGtjlJZalFJagWS2kSQBh9/R6AKAz3TWiAAAKiM9wxpAAAA",
        ),
        (
            "delayedScaleDown",
            r#"{"delayedVertices":{"a":{"firstTriggerTime":60.5,"recommendedParallelisms":[
                {"outsideUtilizationBound":true,"parallelism":1,"triggerTime":90.5}]}}}"#,
        ),
        ("parallelismOverrides", "a:2,b:4"),
        (
            "scalingHistory",
            "H4sIAAAAAAAEA6tWSlSyqlYyMjAy1zUw1DU0DTGwsDIwAKIokHhyaVFRal5JQGJRYk5Oak5mca6SlaGOUm5qSVFm\
             cjFIRUhQqGt8QJC/s2twsKefe3yQY4grSDyxLLUoMT1VycrSQM9UB2YQULeBgZ5Bba2OUl5qOYqxRrW1tQCJjhqG\
             jgAAAA==",
        ),
        (
            "scalingTracking",
            "H4sIAAAAAAAEA6tWKk5OzMnMSw9KTc4vSilWsqpWMjIwMtc1MNQ1NA0xsLAyMACiKJB4UWpxSWJRiUtpUWJJZn6e\
             kpWhkZ5pbW0tAIwdQDVEAAAA",
        ),
    ];
    let data: Strings = data.map(|(key, value)| (key.into(), value.into())).into();
    let state = State::read(&data).unwrap();

    let time = "2027-01-15T08:00:00Z";
    let sample =
        json!({"globalMetrics": {"NUM_TASK_SLOTS_USED": 2.0}, "vertexMetrics": {"a": {"LOAD": 0.5}}});
    let metrics = json!({"TRUE_PROCESSING_RATE": {"average": 90.5, "current": 100.0}});
    let scaling = json!({"currentParallelism": 1, "newParallelism": 2, "metrics": metrics});
    assert_eq!(json!(state.overrides.parallelism), json!({"a": "2", "b": "4"}));
    assert_eq!(json!(state.samples), json!({time: sample}));
    assert_eq!(json!(state.scalings), json!({"a": {time: scaling}}));
    assert_eq!(json!(state.tracking), json!({"scalingRecords": {time: {"restartDuration": 12.5}}}));
    assert_eq!(json!(state.delayed), serde_json::from_str::<Value>(&data["delayedScaleDown"]).unwrap());

    // The packed bytes are up to the compressor.
    let mut written = Strings::new();
    state.write(&mut written);
    assert!(written.keys().eq(data.keys()), "{written:?}");
    assert_eq!(State::read(&written).unwrap(), state);
}

#[test]
fn tuned_memory_still_applies_to_the_spec_that_it_was_stored_for() {
    let tuning =
        r#"{"overrides":{"job.autoscaler.memory.tuning.spec-digest":"8bec7fd2fc923a91"},"removals":[]}"#;
    let overrides = Overrides::read(&[("configOverrides".into(), tuning.into())].into()).unwrap();
    let applies = |image: &str| {
        overrides.is_tuned_for(&Spec { image: Some(image.into()), ..Spec::default() }, &Conf::default())
    };
    assert_eq!(["a", "b"].map(applies), [Some(true), Some(false)]);
}

#[test]
fn marks_and_finalizers_keep_their_names() {
    assert_eq!(
        [GENERATION, LAST_STATE],
        ["flinkdeployment.flink.apache.org/generation", "KUBERNETES_OPERATOR_LAST_STATE"]
    );
    assert_eq!(
        [COLOR, HANDING_OVER, STANDBY],
        [
            "flink/blue-green-deployment-type",
            "trimtab.dev/handing-over",
            "kubernetes.operator.bluegreen.standby"
        ]
    );
    assert_eq!(
        Kind::WITH_FINALIZERS.map(Kind::finalizer),
        [
            "flinkdeployments.flink.apache.org/finalizer",
            "flinksessionjobs.flink.apache.org/finalizer",
            "flinkstatesnapshots.flink.apache.org/finalizer",
        ]
    );
}
