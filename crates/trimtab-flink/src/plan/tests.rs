//! The table of stops, row by row, and what is left alone.

mod failover;
mod state;
mod stored;
mod tuning;
mod upkeep;

use serde_json::{Value, json};

use super::*;
use crate::{
    api::{LAST_STATE, UpgradeMode},
    autoscaler::Overrides,
    config::settings::Settings,
    diff::Change,
    objects::template::merge,
    rest::Operation,
};

const ID: &str = "0123456789abcdef0123456789abcdef";
const NOW: i64 = 1_800_000_000_000;

fn with(mut base: Value, change: &Value) -> Value {
    merge(&mut base, change, false);
    base
}

fn spec() -> Value {
    let size = json!({"resource": {"cpu": 1, "memory": "1g"}});
    json!({
        "flinkVersion": "v1_20", "serviceAccount": "flink", "jobManager": size, "taskManager": size,
        "flinkConfiguration": {
            "state": {"checkpoints.dir": "file:///c", "savepoints.dir": "file:///s"},
            "high-availability.type": "kubernetes", "web.refresh-interval": 0,
        },
        "job": {"jarURI": "local:///a.jar", "parallelism": 2, "upgradeMode": "savepoint"},
    })
}

/// A stable, running job with HA data, whose spec has just changed.
struct Case {
    object: Workload,
    seen: Observed,
    /// That of a session job.
    cluster: Option<Workload>,
}

impl Case {
    fn new(mode: &str) -> Self {
        let recorded = json!({"spec": spec()}).to_string();
        let status = json!({
            "jobManagerDeploymentStatus": "READY",
            "jobStatus": {"jobId": ID, "state": "RUNNING", "startTime": "1"},
            "reconciliationStatus": {"state": "DEPLOYED", "lastReconciledSpec": recorded, "lastStableSpec": recorded},
        });
        let wanted = with(spec(), &json!({"restartNonce": 1, "job": {"upgradeMode": mode}}));
        let object = json!({"metadata": {"name": "a", "namespace": "n", "generation": 2}, "spec": wanted, "status": status});
        let map =
            Child { kind: ChildKind::ConfigMap, name: format!("a-{ID}-config-map"), ..Child::default() };
        let seen = Observed {
            now: NOW,
            manager: Some(Pods {
                generation: Some(1),
                replicas: 1,
                is_available: true,
                was_available: true,
                ..Pods::default()
            }),
            live: Some(LiveObjects {
                ha: vec![HaMap { map, keys: vec!["checkpointID-1".into()] }],
                ..LiveObjects::default()
            }),
            ..Observed::default()
        };
        Self { object: serde_json::from_value(object).unwrap(), seen, cluster: None }.job_in("RUNNING")
    }

    fn job(mut self, state: &str, checkpoints: &Value) -> Self {
        let job =
            serde_json::from_value(json!({"jid": ID, "name": "a", "state": state, "start-time": 1})).unwrap();
        let checkpoints = serde_json::from_value(checkpoints.clone()).ok();
        self.seen.responses = Some(Responses { jobs: vec![job], checkpoints, ..Responses::default() });
        self.policy(1000, false)
    }

    /// With empty checkpoint statistics.
    fn job_in(self, state: &str) -> Self {
        self.job(state, &json!({}))
    }

    fn flink(&mut self) -> &mut Responses {
        self.seen.responses.as_mut().unwrap()
    }

    fn live(&mut self) -> &mut LiveObjects {
        self.seen.live.as_mut().unwrap()
    }

    fn policy(mut self, interval: i64, deletes_on_cancellation: bool) -> Self {
        let retention = json!({"enabled": true, "delete_on_cancellation": deletes_on_cancellation});
        let policy = serde_json::from_value(json!({"interval": interval, "externalization": retention}));
        self.flink().policy = Some(policy.unwrap());
        self
    }

    /// The same after a step.
    fn stepped(mut self) -> Self {
        self.object.status = self.plan().status;
        self
    }

    fn change(mut self, change: &Value) -> Self {
        self.object = serde_json::from_value(with(json!(self.object), change)).unwrap();
        self
    }

    fn spec(self, change: &Value) -> Self {
        self.change(&json!({"spec": change}))
    }

    fn status(self, change: &Value) -> Self {
        self.change(&json!({"status": change}))
    }

    fn key(self, key: &str, value: &str) -> Self {
        self.spec(&json!({"flinkConfiguration": {format!("kubernetes.operator.{key}"): value}}))
    }

    fn without_ha(self) -> Self {
        self.spec(&json!({"flinkConfiguration": {"high-availability.type": "none"}}))
    }

    fn without_ha_data(mut self) -> Self {
        self.seen.live = Some(LiveObjects::default());
        self
    }

    fn down(mut self, manager: Option<Pods>) -> Self {
        (self.seen.manager, self.seen.responses) = (manager, None);
        self
    }

    fn basis(&self, overrides: Option<&Overrides>) -> Result<Basis, Problem> {
        let (settings, cluster) = (Settings::default(), self.cluster.as_ref());
        Basis::new(&self.object, Inputs { settings: &settings, cluster, overrides, refusal: None })
    }

    fn plan(&self) -> Plan {
        self.plan_with(&mut Memory::default())
    }

    fn plan_with(&self, memory: &mut Memory) -> Plan {
        plan(&self.object, &self.basis(None).unwrap(), &self.seen, memory)
    }

    /// What the plan comes to, in a word or two.
    fn outcome(&self) -> String {
        let Plan { status, .. } = self.plan();
        let recorded = status.recorded_spec().unwrap();
        match (&status.error, recorded.upgrade_mode()) {
            (Some(error), _) => {
                serde_json::from_str::<Value>(error).unwrap()["type"].as_str().unwrap().into()
            }
            _ if status.job_status.savepoint_info.trigger.id().is_some() => "savepoint".into(),
            _ if !recorded.is_suspended() => "nothing".into(),
            (_, mode) if status.job_is(JobState::Cancelling) => format!("cancel, {mode:?}"),
            (_, UpgradeMode::Savepoint) => format!("from {}", status.restore_path().unwrap()),
            (_, mode) => format!("{mode:?}"),
        }
    }
}

#[track_caller]
fn assert_outcomes(cases: Vec<(Case, &str)>) {
    let (outcomes, expected): (Vec<_>, Vec<_>) =
        cases.into_iter().map(|(case, it)| (case.outcome(), it)).unzip();
    assert_eq!(outcomes, expected);
}

#[test]
fn a_job_is_stopped_by_the_first_row_that_matches() {
    let at =
        |id: i64, path: &str| json!({"id": id, "external_path": path, "trigger_timestamp": NOW - 600_000});
    let latest = json!({"latest": {"completed": at(7, "chk-7"), "savepoint": at(8, "sp-8"), "restored": at(2, "sp-2")}});
    let in_memory = json!({"latest": {"completed": at(7, "<checkpoint-not-externally-addressable>"), "restored": at(2, "sp-2")}});
    let pending =
        with(latest.clone(), &json!({"history": [{"status": "IN_PROGRESS", "trigger_timestamp": NOW}]}));
    let crashing = |was_available| {
        Some(Pods { generation: Some(1), was_available, problem: Some("crash".into()), ..Pods::default() })
    };
    let unstable = json!({"status": {"jobStatus": {"upgradeSavepointPath": "sp-2"}, "reconciliationStatus": {"lastStableSpec": "{}"}}});
    let (newer, age) =
        (json!({"spec": {"flinkVersion": "v2_2"}}), "job.upgrade.last-state.max.allowed.checkpoint.age");
    let (savepoint, last_state) = (|| Case::new("savepoint"), || Case::new("last-state"));
    assert_outcomes(vec![
        (Case::new("stateless"), "cancel, Stateless"),
        (Case::new("stateless").down(None), "Stateless"),
        (savepoint().job("FINISHED", &latest), "from sp-8"),
        (last_state().job("FAILED", &in_memory).without_ha_data(), "UpgradeFailed"),
        (savepoint().job_in("FAILED"), "UpgradeFailed"),
        (savepoint().job("FAILED", &Value::Null), "Error"),
        (savepoint().job("CANCELLING", &latest), "UpgradePending"),
        (savepoint(), "savepoint"),
        (savepoint().job("RESTARTING", &latest), "LastState"),
        (savepoint().job("RESTARTING", &latest).without_ha_data(), "cancel, Savepoint"),
        (
            savepoint().job("RESTARTING", &latest).key("job.upgrade.last-state-fallback.enabled", "false"),
            "UpgradePending",
        ),
        (last_state().change(&newer).job("RUNNING", &latest), "savepoint"),
        (last_state().change(&newer).job("RESTARTING", &latest), "cancel, Savepoint"),
        (last_state().change(&newer).down(crashing(true)), "UpgradePending"),
        (last_state().job("RUNNING", &latest).key(age, "1 min"), "savepoint"),
        (last_state().job("RUNNING", &pending).key(age, "1 min"), "UpgradePending"),
        (last_state().job("RUNNING", &latest).key(age, "1 h"), "LastState"),
        (last_state().job("RUNNING", &latest).without_ha_data(), "cancel, Savepoint"),
        (
            last_state().job("RUNNING", &latest).key("job.upgrade.last-state.job-cancel.enabled", "true"),
            "cancel, Savepoint",
        ),
        (last_state().down(None), "LastState"),
        (savepoint().change(&unstable).without_ha_data().down(crashing(false)), "from sp-2"),
        (savepoint().change(&unstable).without_ha_data().down(crashing(true)), "UpgradeFailed"),
        (savepoint().without_ha_data().down(crashing(false)), "UpgradeFailed"),
        (savepoint().without_ha_data().down(None), "UpgradeFailed"),
    ]);
}

#[test]
fn nothing_is_stopped_without_a_live_read() {
    let mut case = Case::new("stateless");
    case.seen.live = None;
    assert_eq!(case.plan().next, Next::ReadLive);
}

#[test]
fn a_stop_whose_answer_was_lost_is_recovered_even_if_the_change_was_withdrawn() {
    let trigger = json!({"status": {"jobStatus": {"savepointInfo": {"triggerId": ID, "triggerType": "UPGRADE", "triggerTimestamp": NOW}}}});
    let failed = "StopWithSavepointStoppingException: A savepoint has been created at: sp-9, but the corresponding job failed";
    for (operation, expected) in [(Operation::Unknown, "from sp-8"), (Operation::failed(failed), "from sp-9")]
    {
        let latest = json!({"latest": {"savepoint": {"id": 8, "external_path": "sp-8"}}});
        let mut case = Case::new("savepoint").job("FINISHED", &latest).change(&trigger);
        case.object.spec.restart_nonce = None;
        case.flink().savepoint = Some(operation);
        assert_eq!(case.outcome(), expected);
    }
}

#[test]
fn an_ended_jobs_statistics_count_only_once_flinks_cache_has_expired() {
    let recorded =
        json!({"spec": with(spec(), &json!({"flinkConfiguration": {"web.refresh-interval": 3000}}))})
            .to_string();
    let mut case = Case::new("savepoint")
        .job("CANCELED", &json!({"latest": {"completed": {"id": 1, "external_path": "chk-1"}}}));
    case.object.status.reconciliation_status.last_reconciled_spec = Some(recorded);
    let mut memory = Memory::default();
    assert_eq!(case.plan_with(&mut memory).status.restore_path(), None);
    case.seen.now += 3500;
    assert_eq!(case.plan_with(&mut memory).status.restore_path(), Some("chk-1"));
}

#[test]
fn a_restore_from_ha_data_keeps_the_id_and_cannot_start_empty() {
    let mut case = Case::new("last-state").down(None);
    case.live().ha[0].keys.push(format!("executionPlan-{ID}"));
    let mut commands = Vec::new();
    while commands.len() < 2 {
        let plan = case.plan();
        case.object.status = plan.status;
        if let Next::Act(command) = plan.next {
            commands.push(command);
            case.live().ha[0].keys.truncate(1);
        }
    }
    assert!(matches!(&commands[0], Command::DropKeys { keys, .. } if keys.len() == 1));
    let start = Start { job_id: Some(ID.into()), path: Some(LAST_STATE.into()), ..Start::default() };
    assert_eq!(commands[1], Command::Launch { stable: false, start });
}

#[test]
fn a_stateful_job_that_has_lost_its_status_is_not_started_over_its_predecessor() {
    let mut case = Case::new("last-state");
    case.object.status = Status::default();
    let plan = case.plan();
    assert!(matches!(plan.next, Next::Wait(_)) && plan.status.error.unwrap().contains("no status says how"));
}

#[test]
fn every_form_that_the_java_operator_records_is_the_same_spec() {
    let spelled_out = json!({
        "image": null, "mode": null, "podTemplate": {"apiVersion": "v1", "kind": "Pod", "metadata": {}},
        "jobManager": {"replicas": 1, "resource": {"cpu": 1.0}}, "job": {"args": [], "state": "running", "upgradeMode": "stateless"},
    });
    let mut java = with(spec(), &spelled_out);
    java["flinkConfiguration"] = json!({
        "execution.checkpointing.dir": "file:///c", "state.savepoints.dir": "file:///s",
        "high-availability": "kubernetes", "web.refresh-interval": "0",
    });
    let forms = [
        json!({"spec": java, "resource_metadata": {"apiVersion": "flink.apache.org/v1beta1", "firstDeployment": true}}),
        json!({"spec": java, "resource_metadata": {"metadata": {"generation": 2}}}),
        with(java, &json!({"apiVersion": "v1beta1"})),
    ];
    for form in forms {
        let ours: Spec = serde_json::from_value(spec()).unwrap();
        assert_eq!(
            diff::between(&Recorded::parse(&form.to_string()).unwrap().spec, &ours).change,
            Change::None,
            "{form}"
        );
    }
}

#[test]
fn each_change_disturbs_no_more_than_it_must() {
    let overrides =
        |text: &str| json!({"flinkConfiguration": {"pipeline.jobvertex-parallelism-overrides": text}});
    let cases = [
        ("native", overrides("b:2,a:1"), Change::None),
        ("native", json!({"job": {"savepointTriggerNonce": 4, "upgradeMode": "stateless"}}), Change::None),
        (
            "native",
            json!({"flinkConfiguration": {"job.autoscaler.enabled": true, "parallelism.default": 9}}),
            Change::Quiet,
        ),
        ("native", overrides("a:3,b:2"), Change::Scale),
        ("standalone", overrides("a:3,b:2"), Change::Upgrade),
        ("standalone", json!({"job": {"parallelism": 3}}), Change::Scale),
        ("native", json!({"job": {"parallelism": 3}}), Change::Upgrade),
        ("native", json!({"job": {"args": [""]}}), Change::Upgrade),
        ("native", json!({"restartNonce": 0}), Change::Upgrade),
    ];
    for (mode, change, expected) in cases {
        let old = with(with(spec(), &overrides("a:1,b:2")), &json!({"mode": mode}));
        let [old, new] =
            [old.clone(), with(old, &change)].map(|it| serde_json::from_value::<Spec>(it).unwrap());
        assert_eq!(diff::between(&old, &new).change, expected, "{change}");
    }
}
