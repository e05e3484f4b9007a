//! States that the Java operator leaves, and races that a test with a server cannot arrange.

use serde_json::{Value, json};

use super::*;
use crate::{api::HANDING_OVER, objects::template::merge};

const NOW: i64 = 1_800_000_000_000;
const CLEARED: &str = "1970-01-01T00:00:00Z";

fn with(mut base: Value, change: &Value) -> Value {
    merge(&mut base, change, false);
    base
}

fn spec(image: &str) -> Value {
    let size = json!({"resource": {"cpu": 1, "memory": "1g"}});
    json!({
        "image": image, "flinkVersion": "v1_20", "serviceAccount": "flink", "jobManager": size, "taskManager": size,
        "flinkConfiguration": {"state": {"checkpoints.dir": "file:///c", "savepoints.dir": "file:///s"}},
        "job": {"jarURI": "local:///a.jar", "parallelism": 2, "upgradeMode": "savepoint"},
    })
}

/// As the Java operator records it, with nulls and defaults.
fn recorded(image: &str) -> String {
    let spec =
        with(spec(image), &json!({"job": {"state": "running", "args": []}, "jobManager": {"replicas": 1}}));
    json!({"spec": {"configuration": null, "ingress": null, "template": {"metadata": null, "spec": spec}}})
        .to_string()
}

fn starting(image: &str) -> Value {
    json!({"spec": spec(image), "status": {"observedGeneration": 1, "lifecycleState": "DEPLOYED"}})
}

fn running(image: &str) -> Value {
    let specs = json!({"lastStableSpec": json!({"spec": spec(image)}).to_string()});
    let status =
        json!({"lifecycleState": "STABLE", "jobStatus": {"state": "RUNNING"}, "reconciliationStatus": specs});
    with(starting(image), &json!({"status": status}))
}

fn suspended(image: &str) -> Value {
    let spec = with(spec(image), &json!({"job": {"state": "suspended"}}));
    let status = json!({
        "lifecycleState": "SUSPENDED", "jobStatus": {"state": "FINISHED", "upgradeSavepointPath": "file:/s/last"},
        "reconciliationStatus": {"lastReconciledSpec": json!({"spec": spec}).to_string()},
    });
    with(running(image), &json!({"spec": spec, "status": status}))
}

fn handing_over(image: &str) -> Value {
    with(suspended(image), &json!({"metadata": {"annotations": {HANDING_OVER: "true"}}}))
}

struct Case {
    object: BlueGreen,
    seen: Observed,
}

impl Case {
    /// The user wants the image `new`, and that is recorded.
    fn new(state: &str, mut children: [Option<Value>; 2]) -> Self {
        let status = json!({
            "blueGreenState": state, "lastReconciledSpec": recorded("new"), "jobStatus": {"state": "RECONCILING"},
            "abortTimestamp": iso_time(NOW + 1000), "deploymentReadyTimestamp": CLEARED,
        });
        let object: BlueGreen = serde_json::from_value(json!({
            "kind": "FlinkBlueGreenDeployment", "metadata": {"name": "a", "namespace": "n", "uid": "u"},
            "spec": {"template": {"spec": spec("new")}}, "status": status,
        }))
        .unwrap();
        let children = Color::BOTH.map(|color| {
            let made = child::new(&object, color, &Spec::default(), None);
            let made = with(json!(made), &json!({"metadata": {"generation": 1}}));
            Some(serde_json::from_value(with(made, &children[color as usize].take()?)).unwrap())
        });
        Self { object, seen: Observed { now: NOW, children, ..Observed::default() } }
    }

    fn change(mut self, change: &Value) -> Self {
        self.object = serde_json::from_value(with(json!(self.object), change)).unwrap();
        self
    }

    fn wanting(self, change: &Value) -> Self {
        self.change(&json!({"spec": {"template": {"spec": change}}}))
    }

    fn late(mut self) -> Self {
        self.seen.now += 2000;
        self
    }

    fn error(&self) -> String {
        self.object.status.error.clone().unwrap_or_default()
    }

    /// Executes its commands until it waits, and returns them and the state that it is then in.
    fn run(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        for _ in 0..32 {
            let plan = plan(&self.object, &Settings::default(), &self.seen);
            self.object.status = plan.status;
            let (verb, color, child) = match plan.next {
                Next::Again => continue,
                Next::Wait(_) => return [done, vec![self.object.status.stage().into()]].concat(),
                Next::Act(Command::Request(color, _)) => {
                    done.push(format!("savepoint {}", color.name()));
                    self.seen.savepoint = Some(Operation::Done("file:/s/trial".into()));
                    continue;
                }
                Next::Act(Command::Delete(color)) => ("delete", color, None),
                Next::Act(Command::Create(color, child)) => ("create", color, Some(*child)),
                Next::Act(Command::Update(color, child)) => ("update", color, Some(*child)),
            };
            let spec = child.as_ref().map(|it| &it.spec);
            let details = spec.into_iter().flat_map(|it| {
                let states = [it.is_standby().then_some("standby"), it.is_suspended().then_some("suspended")];
                [it.image.as_deref(), it.initial_path()].into_iter().chain(states).flatten()
            });
            done.push([verb, color.name()].into_iter().chain(details).collect::<Vec<_>>().join(" "));
            self.seen.children[color as usize] = child.map(|mut it| {
                it.metadata.generation = Some(2);
                it
            });
        }
        panic!("it does not come to rest: {done:?}");
    }
}

#[test]
fn a_transition_that_the_java_operator_began_is_finished() {
    let to_green = |blue, green| Case::new("TRANSITIONING_TO_GREEN", [blue, Some(green)]).run();
    assert_eq!(to_green(Some(running("old")), starting("new")), ["TRANSITIONING_TO_GREEN"]);
    assert_eq!(to_green(Some(running("old")), running("new")), ["delete blue", "ACTIVE_GREEN"]);
    assert_eq!(to_green(None, running("new")), ["ACTIVE_GREEN"]);
    // It has suspended green to give it up, and not saved that yet.
    assert_eq!(to_green(Some(running("old")), suspended("new")), ["ACTIVE_BLUE"]);
    // It changes green in place, beside a blue that it once gave up.
    let mut in_place =
        Case::new("TRANSITIONING_TO_GREEN", [Some(suspended("older")), Some(starting("new"))]).late();
    in_place.seen.children[1].as_mut().unwrap().status.reconciliation_status.last_stable_spec =
        Some("{}".into());
    assert_eq!(in_place.run(), ["ACTIVE_GREEN"]);

    // It records the spec only after the savepoint, and would reuse the green that it gave up.
    for state in ["SAVEPOINTING_BLUE", "ACTIVE_BLUE"] {
        let status = json!({"lastReconciledSpec": recorded("old"), "abortTimestamp": CLEARED, "savepointTriggerId": "1"});
        let mut case = Case::new(state, [Some(running("old")), Some(suspended("bad"))])
            .change(&json!({"status": status}));
        case.seen.savepoint = Some(Operation::Unknown);
        assert_eq!(
            case.run(),
            [
                "delete green",
                "savepoint blue",
                "create green new file:/s/trial standby",
                "TRANSITIONING_TO_GREEN"
            ]
        );
    }
}

#[test]
fn the_only_job_is_resumed_where_the_java_operator_would_start_blue_empty() {
    let failed =
        json!({"status": {"error": "Aborting deployment 'a-green'", "jobStatus": {"state": "FAILING"}}});
    let mut case = Case::new("INITIALIZING_BLUE", [None, Some(suspended("new"))]).change(&failed);
    assert_eq!(
        (case.run(), case.error()),
        (vec!["INITIALIZING_BLUE".into()], "Aborting deployment 'a-green'".into())
    );
    assert_eq!(
        case.wanting(&json!({"image": "newer"})).run(),
        ["update green newer", "TRANSITIONING_TO_GREEN"]
    );
}

#[test]
fn a_first_deployment_that_is_late_is_suspended_until_the_spec_changes() {
    let mut case = Case::new("TRANSITIONING_TO_BLUE", [Some(starting("new")), None]).late();
    assert_eq!(case.run(), ["update blue new suspended", "INITIALIZING_BLUE"]);
    assert!(case.error().contains("a-blue is suspended, since it did not become ready"), "{}", case.error());
    let mut case = case.wanting(&json!({"job": {"initialSavepointPath": "s3://users"}}));
    assert_eq!(case.run(), ["update blue new s3://users", "TRANSITIONING_TO_BLUE"]);
}

#[test]
fn the_old_job_is_not_resumed_once_the_new_one_may_have_committed_output() {
    let late = |incoming| {
        let mut case =
            Case::new("TRANSITIONING_TO_GREEN", [Some(handing_over("old")), Some(starting("new"))]).late();
        case.seen.incoming = incoming;
        case.run()
    };
    assert_eq!(late(Incoming::Unknown), ["delete green", "update blue old", "ACTIVE_BLUE"]);
    assert_eq!(late(Incoming::Running), ["TRANSITIONING_TO_GREEN"]);
    assert_eq!(late(Incoming::HasCheckpointed), ["delete blue", "ACTIVE_GREEN"]);
}

#[test]
fn a_change_during_a_transition_keeps_the_newest_state() {
    let from_last =
        with(starting("new"), &json!({"spec": {"job": {"initialSavepointPath": "file:/s/last"}}}));
    let standby =
        with(starting("new"), &json!({"spec": {"flinkConfiguration": {crate::api::STANDBY: "true"}}}));
    let run =
        |blue, green, change| Case::new("TRANSITIONING_TO_GREEN", [Some(blue), green]).wanting(&change).run();
    let (newer, suspend) = (json!({"image": "newer"}), json!({"job": {"state": "suspended"}}));
    let going_on = "TRANSITIONING_TO_GREEN";
    assert_eq!(
        run(running("old"), Some(standby.clone()), newer.clone()),
        ["delete green", "SAVEPOINTING_BLUE"]
    );
    assert_eq!(
        run(running("old"), Some(standby), suspend.clone()),
        ["delete green", "update blue new suspended", "TRANSITIONING_TO_BLUE"]
    );
    assert_eq!(run(handing_over("old"), None, newer.clone()), ["create green newer file:/s/last", going_on]);
    assert_eq!(run(handing_over("old"), None, suspend), ["create green new file:/s/last", going_on]);
    assert_eq!(
        run(handing_over("old"), Some(from_last), newer),
        ["update green newer file:/s/last", going_on]
    );
    // An invalid spec is reported, and the recorded one goes on.
    let invalid = json!({"job": {"parallelism": 0}, "image": "newer"});
    assert_eq!(run(handing_over("old"), None, invalid), ["create green new file:/s/last", going_on]);
}

#[test]
fn after_giving_up_a_small_change_tries_again_and_the_old_spec_clears_the_error() {
    let given_up = || {
        let mut case =
            Case::new("TRANSITIONING_TO_GREEN", [Some(running("old")), Some(starting("new"))]).late();
        assert_eq!(case.run(), ["delete green", "ACTIVE_BLUE"]);
        case
    };
    let quiet = json!({"job": {"allowNonRestoredState": true}});
    assert_eq!(given_up().wanting(&quiet).run(), ["SAVEPOINTING_BLUE"]);
    let mut reverted = given_up().wanting(&json!({"image": "old"}));
    assert_eq!(
        (reverted.run(), reverted.error()),
        (vec!["update blue old".into(), "TRANSITIONING_TO_BLUE".into()], String::new())
    );

    let mut invalid = given_up().wanting(&json!({"job": {"parallelism": 0}}));
    invalid.run();
    assert!(invalid.error().contains("spec.template.spec.job.parallelism must be"), "{}", invalid.error());
    let mut again = invalid.wanting(&json!({"job": {"parallelism": 2}}));
    assert_eq!(again.run(), ["ACTIVE_BLUE"]);
    assert!(again.error().contains("has been given up"), "{}", again.error());
}

#[test]
fn a_redeployment_takes_no_savepoint_for_the_new_job() {
    let redeploy = json!({"job": {"savepointRedeployNonce": 1, "initialSavepointPath": "s3://users"}});
    let mut case = Case::new("ACTIVE_BLUE", [Some(running("new")), None]).wanting(&redeploy);
    assert_eq!(case.run(), ["create green new s3://users standby", "TRANSITIONING_TO_GREEN"]);
    case.seen.incoming = Incoming::StandingBy;
    assert_eq!(case.run(), ["delete green", "update blue new suspended", "TRANSITIONING_TO_GREEN"]);
    case.seen.children[0].as_mut().unwrap().status =
        serde_json::from_value(suspended("new")["status"].take()).unwrap();
    case.seen.incoming = Incoming::Unknown;
    assert_eq!(case.run(), ["create green new s3://users", "TRANSITIONING_TO_GREEN"]);
}

#[test]
fn a_deployment_of_somebody_else_is_left_alone_and_one_from_a_backup_is_adopted() {
    let restored = |has_label| {
        let mut case = Case::new("INITIALIZING_BLUE", [None, Some(running("new"))]);
        let metadata = &mut case.seen.children[1].as_mut().unwrap().metadata;
        (metadata.owner_references, metadata.labels) = (None, metadata.labels.take().filter(|_| has_label));
        case.object.status = BlueGreenStatus::default();
        (case.run(), case.error())
    };
    assert_eq!(restored(true).0.last().unwrap(), "TRANSITIONING_TO_GREEN");
    let (done, error) = restored(false);
    assert!(
        done == ["INITIALIZING_BLUE"] && error.contains("does not belong to this resource"),
        "{done:?}: {error}"
    );
}

#[test]
fn a_new_deployment_that_cannot_be_created_does_not_keep_the_old_job_stopped() {
    let mut case = Case::new("TRANSITIONING_TO_GREEN", [Some(handing_over("old")), None]);
    case.seen.failure = Some("exceeded quota".into());
    assert_eq!(case.run(), ["TRANSITIONING_TO_GREEN"]);
    assert!(case.error().contains("exceeded quota"));
    let mut case = case.late();
    assert_eq!(case.run(), ["ACTIVE_BLUE"]);
    case.seen.failure = None;
    assert_eq!(case.run(), ["update blue old", "ACTIVE_BLUE"]);
    assert!(case.error().contains("it cannot be created: exceeded quota"), "{}", case.error());
}

#[test]
fn what_could_not_make_a_transition_is_refused() {
    let refusal = |change: Value| {
        let object = Case::new("ACTIVE_BLUE", [None, None]).change(&change).object;
        validate(&object, &Settings::default()).err().map(|it| it.to_string()).unwrap_or_default()
    };
    let template = |spec: Value| json!({"spec": {"template": {"spec": spec}}});
    let no_folder = json!({"job": {"upgradeMode": "last-state"}, "flinkConfiguration": {"state": {"savepoints.dir": ""}}});
    let cases = [
        (json!({"metadata": {"name": "a".repeat(40)}}), "at most 39 characters"),
        (
            template(no_folder),
            "spec.template.spec.job.upgradeMode needs execution.checkpointing.savepoint-dir",
        ),
        (template(json!({"job": {"savepointRedeployNonce": 1}})), "needs initialSavepointPath"),
        (
            json!({"spec": {"configuration": {options::ABORT_GRACE.key: "soon"}}}),
            "grace-period must be a time",
        ),
    ];
    for (change, cause) in cases {
        assert!(refusal(change.clone()).contains(cause), "{}", refusal(change));
    }
    assert_eq!(refusal(json!({"metadata": {"name": "a".repeat(39)}})), "");
}
