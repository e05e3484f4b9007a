//! Memory that the Java operator has tuned.

use serde_json::{Value, json};

use super::{Case, with};
use crate::{
    api::Strings,
    autoscaler::{Overrides, State},
};

fn stored(parallelism: &str) -> Strings {
    let tuning = "overrides:\n  taskmanager.memory.process.size: 700m\n  taskmanager.memory.network.max: 1m";
    [("parallelismOverrides".into(), parallelism.into()), ("configOverrides".into(), tuning.into())].into()
}

#[test]
fn tuned_memory_applies_only_while_its_key_is_on_and_the_job_is_unchanged() {
    let on = json!({"flinkConfiguration": {"job.autoscaler.enabled": true, "job.autoscaler.memory.tuning.enabled": true}});
    let is_tuned = |parallelism: &str, change: Value| {
        let mut case = Case::new("savepoint").settled().spec(&on);
        let own = case.object.spec.clone();
        let target = case.basis(None).unwrap().target;
        case.object.spec = Overrides::read(&stored("a:2")).unwrap().merged_into(&target.spec, &target.conf);
        let mut case = case.settled();
        case.object.spec = serde_json::from_value(with(json!(own), &change)).unwrap();
        case.object.status.observed_generation = Some(if change == json!({}) { 2 } else { 1 });

        let conf = case.basis(Some(&Overrides::read(&stored(parallelism)).unwrap())).unwrap().target.conf;
        assert_eq!(conf.text("pipeline.jobvertex-parallelism-overrides"), Some(parallelism));
        let is_tuned = conf.text("taskmanager.memory.network.max").is_some();
        assert_eq!(conf.text("taskmanager.memory.process.size") == Some("734003200b"), is_tuned);
        is_tuned
    };
    assert!(is_tuned("a:2", json!({})));
    assert!(is_tuned("a:2", json!({"job": {"savepointTriggerNonce": 1}})));
    assert!(is_tuned("a:2", json!({"flinkConfiguration": {"job.autoscaler.restart.time": "1 min"}})));
    assert!(!is_tuned("a:8", json!({})));
    assert!(!is_tuned("a:2", json!({"flinkConfiguration": {"job.autoscaler.memory.tuning.enabled": false}})));
    assert!(!is_tuned("a:2", json!({"job": {"parallelism": 8}})));
    assert!(!is_tuned("a:2", json!({"taskManager": {"resource": {"memory": "4g"}}})));
}

#[test]
fn a_scaling_removes_the_stored_tuning() {
    let (mut data, conf) = (stored("a:2"), crate::config::Conf::default());
    let mut state = State::read(&data).unwrap();
    state.write(&mut data);
    assert!(data.contains_key("configOverrides"));
    let (graph, verdict) = Default::default();
    state.apply(&conf, &graph, &verdict, jiff::Timestamp::UNIX_EPOCH);
    state.write(&mut data);
    assert!(!data.contains_key("configOverrides"));
}
