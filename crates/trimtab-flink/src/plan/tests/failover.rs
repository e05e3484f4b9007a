//! A JobManager that has restarted.

use serde_json::{Value, json};

use super::{Case, state::checkpointed};
use crate::{
    api::LAST_STATE,
    config::file,
    plan::{Child, ChildKind, Command, ConfFile, Next, Pods},
};

impl Case {
    fn with_file(mut self, name: &'static str, text: &str) -> Self {
        let map = Child { kind: ChildKind::ConfigMap, ..Child::default() };
        self.live().conf_file = Some(ConfFile { map, name, text: text.into() });
        self
    }

    /// Its job as a new JobManager has it.
    fn restarted(self, state: &str, checkpoints: &Value) -> Self {
        let mut case = self.job(state, checkpoints);
        case.flink().jobs[0].started = 2;
        case
    }

    fn rewritten(&self) -> Option<String> {
        match self.plan().next {
            Next::Act(Command::Rewrite(file)) => Some(file.text),
            _ => None,
        }
    }
}

fn exposed(mode: &str) -> Case {
    Case::new(mode).settled().without_ha_data().with_file(file::LINES, "a: 1\npipeline.max-parallelism: 12")
}

#[test]
fn only_a_stateful_job_that_has_begun_without_ha_is_sealed_and_only_once() {
    let sealed = exposed("savepoint").rewritten().unwrap();
    assert_eq!(sealed, "a: 1\npipeline.max-parallelism: no-restart-without-high-availability\n");
    let left_alone = [
        exposed("savepoint").with_file(file::LINES, &sealed).rewritten(),
        exposed("savepoint").with_file(file::YAML, "high-availability:\n  type: zookeeper").rewritten(),
        exposed("savepoint").job_in("CREATED").rewritten(),
        exposed("stateless").rewritten(),
        Case::new("savepoint").settled().with_file(file::LINES, "a: 1").rewritten(),
    ];
    assert_eq!(left_alone, [const { None }; 5]);
}

#[test]
fn paused_task_managers_start_only_after_the_seal_and_a_restart_after_that_is_held() {
    let paused = |mut case: Case| {
        case.seen.paused_task_managers = Some(Child::default());
        case
    };
    let starts = |case: Case| matches!(paused(case).plan().next, Next::Act(Command::Unpause(_)));
    let waiting = |mode| exposed(mode).job_in("CREATED");
    let sealed = paused(waiting("savepoint")).rewritten().unwrap();
    assert!(!starts(waiting("savepoint").silent()) && !starts(waiting("savepoint")));
    assert!(starts(waiting("savepoint").with_file(file::LINES, &sealed)) && starts(waiting("stateless")));

    let mut never_seen_running =
        exposed("savepoint").with_file(file::LINES, &sealed).restarted("RUNNING", &json!({}));
    never_seen_running.object.status.reconciliation_status.last_stable_spec = None;
    let status = never_seen_running.plan().status;
    assert_eq!(status.restore_path(), Some(LAST_STATE));
}

#[test]
fn a_job_with_ha_and_no_checkpoints_is_sealed_and_then_loses_its_graph() {
    let mut case = Case::new("savepoint").settled().policy(i64::MAX, false).with_file(file::LINES, "a: 1");
    case.live().ha[0].keys.push("jobGraph-a".into());
    let sealed = case.rewritten().unwrap();
    let next = case.with_file(file::LINES, &sealed).plan().next;
    assert!(
        matches!(&next, Next::Act(Command::DropKeys { keys, .. }) if keys == &["jobGraph-a"]),
        "{next:?}"
    );
}

#[test]
fn a_job_that_is_run_again_from_old_state_is_removed_and_held() {
    let with_ha = || Case::new("savepoint").settled().restarted("RUNNING", &checkpointed());
    for case in [exposed("savepoint").restarted("CREATED", &json!({})), with_ha().policy(i64::MAX, false)] {
        let case = case.stepped();
        let next = case.plan().next;
        assert!(matches!(next, Next::Act(Command::Resize { replicas: 0, .. })), "{next:?}");
        assert_eq!(case.down(None).outcome(), "RestoreFailed");
    }

    let mut of_the_java_operator = exposed("savepoint").restarted("RUNNING", &json!({}));
    of_the_java_operator.seen.manager.as_mut().unwrap().created = 2;
    for case in [with_ha(), exposed("stateless").restarted("RUNNING", &json!({})), of_the_java_operator] {
        assert_eq!(case.outcome(), "nothing");
        assert_eq!(case.stepped().object.status.job_status.start_time.unwrap(), "2");
    }
}

#[test]
fn a_job_that_had_ended_keeps_its_restore_point_and_is_not_run_again() {
    let ended = || exposed("savepoint").job("FAILED", &checkpointed()).stepped();
    assert_eq!(ended().restarted("FAILED", &json!({})).stepped().object.status.restore_path(), Some("chk-7"));
    let plan = ended().restarted("RUNNING", &json!({})).plan();
    assert_eq!(plan.status.restore_path(), Some("chk-7"));
    assert!(matches!(plan.next, Next::Act(Command::Resize { replicas: 0, .. })));
}

#[test]
fn statistics_that_a_new_job_manager_lacks_are_missed_by_a_new_operator_too() {
    let stateful = json!({"spec": {"job": {"upgradeMode": "last-state"}}});
    let case = Case::session_job(Case::session_cluster()).change(&stateful).settled();
    let waiting = case.restarted("CREATED", &json!({})).stepped();
    assert_eq!(
        waiting.restarted("CANCELED", &json!({})).stepped().object.status.restore_path(),
        Some(LAST_STATE)
    );
}

#[test]
fn a_job_that_has_become_stateless_is_started_again_when_it_meets_the_seal() {
    let mut case = exposed("stateless").restarted("FAILED", &json!({}));
    case.flink().failure = exposed("savepoint").rewritten();
    assert_eq!(case.outcome(), "Stateless");
}

#[test]
fn a_job_manager_that_the_seal_ends_holds_a_stateful_job_and_restarts_a_stateless_one() {
    let sealed = exposed("savepoint").rewritten().unwrap();
    let crashing =
        |case: Case| case.down(Some(Pods { problem: Some("crash".into()), ..Pods::default() })).outcome();
    let outcomes = [
        crashing(exposed("savepoint").with_file(file::LINES, &sealed)),
        crashing(exposed("stateless").with_file(file::LINES, &sealed)),
        crashing(exposed("savepoint")),
    ];
    assert_eq!(outcomes, ["RestoreFailed", "Stateless", "Error"]);
}
