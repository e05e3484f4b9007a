//! Pods as releases have marked them. Add samples, and never edit one.

use serde_json::{Value, json};

use super::{GangStage, Loan, Lowered, PodView, Role, Submission};

fn pod(stored: Value) -> PodView {
    serde_json::from_value(stored).unwrap()
}

#[test]
fn a_loan_is_read_whole() {
    let message = r#"{"containers":{"main":{"from":2500,"to":500}},"cpus":2,"window":"uid-1"}"#;
    let condition =
        json!({"type": "trimtab.dev/Borrowing", "status": "True", "reason": "Borrowed", "message": message});
    let containers = [("main".into(), Lowered { from: 2500, to: 500 })].into();
    assert_eq!(
        Loan::recorded(&pod(json!({"status": {"conditions": [condition]}})).status),
        Some(Loan { cpus: 2, window: "uid-1".into(), containers })
    );
}

#[test]
fn a_gang_is_as_far_as_its_condition_says() {
    for (reason, stage) in [("Gathered", GangStage::Gathered), ("TimedOut", GangStage::TimedOut)] {
        let condition = json!({"type": "trimtab.dev/Gang", "status": "True", "reason": reason});
        let first = pod(json!({"status": {"conditions": [condition]}}));
        assert_eq!(Submission::read(&first).gang_stage, Some(stage));
    }
}

#[test]
fn a_placeholder_still_tells_all_that_its_application_is_made_from() {
    let placeholder = Submission::read(&pod(json!({"metadata": {"annotations": {
        "internal.yunikorn.apache.org/placeholder": "true",
        "yunikorn.apache.org/app-id": "film",
        "yunikorn.apache.org/queue": "root.studio",
        "yunikorn.apache.org/schedulingPolicyParameters": "placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard",
        "yunikorn.apache.org/task-group-name": "workers",
        "yunikorn.apache.org/task-groups": r#"[{"name":"workers","minMember":3,"minResource":{"cpu":"1"}}]"#,
        "yunikorn.apache.org/user.info": r#"{"user":"sue","groups":["dev"]}"#,
    }}})));
    assert_eq!(placeholder.role, Role::Placeholder("workers".into()));
    assert_eq!(&*placeholder.application("team", "uid-1", false), "film");
    assert_eq!(placeholder.queue.as_deref(), Some("root.studio"));
    let identity = placeholder.identity();
    assert_eq!(json!([identity.user, identity.groups]), json!(["sue", ["dev"]]));
    let gang = placeholder.gang.unwrap().parse().unwrap().unwrap();
    assert_eq!((gang.groups[0].min_member, gang.timeout.as_secs(), gang.hard), (3, 60, true));
}

/// Placeholders carry these ids, and must stay in the application of the pod that they were made for.
#[test]
fn made_up_application_ids_never_change() {
    let id = |given: &str| {
        let named = pod(json!({"metadata": {"annotations": {"yunikorn.apache.org/app-id": given}}}));
        Submission::read(&named).application("team", "uid-1", false).to_string()
    };
    assert_eq!([id(""), id("team-uniqueautogen")], ["yunikorn-team-autogen", "team-uid-1"]);
    assert_eq!(id(&"a".repeat(400)), format!("{}-vhsexxlqim", "a".repeat(309)));
}
