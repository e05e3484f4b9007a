//! Checks a pod, or the pod templates of any workload, by reading them as the scheduler reads a pod.

use serde::Deserialize;
use serde_json::json;
use trimtab_console::check::{
    Finding, Verdict,
    yaml::{Entry, Node},
};

use crate::{
    facts::{BindState, GangText, PodFacts, PodView, Role, UserInfo},
    names::{GANG_PARAMETERS, SCHEDULERS, SchedulerNames, TASK_GROUP, TASK_GROUPS, USER_INFO},
};

/// `None` if nothing in the object is for our scheduler.
pub(super) fn check(object: &Node, title: &str) -> Option<Vec<Finding>> {
    let mut pods = Vec::new();
    find_pods(object, &mut pods);
    pods.retain(|pod| {
        names_us(pod) || [TASK_GROUPS, TASK_GROUP].iter().any(|key| annotation(pod, key).is_some())
    });
    pods.first()?;
    if let Some(cause) = misnamed(object) {
        return Some(vec![Verdict::Mistake.on(object.line, format!("{title}: {cause}"))]);
    }
    let found = pods.into_iter().flat_map(|pod| check_pod(pod).unwrap_or_else(|mistake| vec![mistake]));
    let mut findings: Vec<_> =
        found.map(|it| Finding { text: format!("{title}: {}", it.text), ..it }).collect();
    if findings.iter().all(|it| it.verdict != Verdict::Mistake) {
        findings.push(
            Verdict::Valid.on(object.line, format!("{title}, in what the scheduler reads of its pods")),
        );
    }
    Some(findings)
}

/// A kind that we do not know may be anybody's, but not one that only looks like a built-in kind.
fn misnamed(object: &Node) -> Option<String> {
    const KINDS: [&str; 7] =
        ["Pod", "Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"];
    let kind = object.text_of("kind")?;
    if let Some(meant) = KINDS.into_iter().find(|it| it.eq_ignore_ascii_case(kind) && *it != kind) {
        return Some(format!("the kind must be written {meant}"));
    } else if !kind.chars().all(|it| it.is_ascii_alphanumeric() || it == '-') {
        return Some("a kind has only ASCII letters, digits and -".into());
    }
    let name = object.get("metadata").and_then(|it| it.text_of("name").or(it.text_of("generateName")));
    name.is_none().then(|| "metadata.name is missing".into())
}

/// Whatever has `spec.containers` is a pod or a template, so kinds that we do not know are covered too.
fn find_pods<'a>(node: &'a Node, pods: &mut Vec<&'a Node>) {
    if node.get("spec").is_some_and(|it| it.get("containers").is_some()) {
        return pods.push(node);
    }
    for child in node.entries().iter().map(|it| &it.value).chain(node.items()) {
        find_pods(child, pods);
    }
}

fn scheduler_name(pod: &Node) -> Option<&str> {
    pod.get("spec")?.text_of("schedulerName")
}

fn names_us(pod: &Node) -> bool {
    scheduler_name(pod).is_some_and(|it| SCHEDULERS.contains(&it))
}

fn metadata<'a>(pod: &'a Node, section: &str) -> &'a [Entry] {
    pod.get("metadata").and_then(|it| it.get(section)).map_or(&[], Node::entries)
}

fn annotation<'a>(pod: &'a Node, key: &str) -> Option<&'a Entry> {
    metadata(pod, "annotations").iter().find(|it| it.key == key)
}

/// The pod's warnings, or its first mistake.
fn check_pod(pod: &Node) -> Result<Vec<Finding>, Finding> {
    let mistake = |cause: String| Verdict::Mistake.on(pod.line, cause);
    let at = |verdict: Verdict, key: &str, cause: &str| {
        verdict.on(annotation(pod, key).map_or(pod.line, |it| it.line), format!("annotation {key}: {cause}"))
    };
    let mut entries = ["labels", "annotations"].into_iter().flat_map(|it| metadata(pod, it));
    if let Some(Entry { key, line, .. }) = entries.find(|it| it.value.text().is_none() && !it.value.is_null())
    {
        return Err(Verdict::Mistake.on(*line, format!("the value of {key} must be text; put it in quotes")));
    }
    let facts = read(pod).map_err(|error| mistake(format!("its pod cannot be read: {error}")))?;
    let Some(PodFacts { bind_state, submission: Some(submission), .. }) = facts else {
        return Ok(Vec::new());
    };
    if let BindState::Oversized(limit) = bind_state {
        return Err(mistake(format!("its pod has {limit}")));
    } else if let Some(cause) = submission.membership.and_then(|it| it.unsupported) {
        return Err(mistake(format!("its pod would wait, since {cause}")));
    } else if annotation(pod, USER_INFO)
        .and_then(|it| it.value.text())
        .is_some_and(|it| UserInfo::read(it).is_none())
    {
        return Err(at(
            Verdict::Mistake,
            USER_INFO,
            r#"it must be JSON such as {"user":"sue","groups":["dev"]}"#,
        ));
    }
    let mut warnings = Vec::new();
    if let Some(text) = &submission.gang {
        let gang = text.parse().map_err(|error| at(Verdict::Mistake, TASK_GROUPS, &error.to_string()))?;
        if let (Some(gang), Role::Member(own)) = (gang, &submission.role)
            && gang.groups.iter().all(|it| it.name != *own)
        {
            return Err(at(Verdict::Mistake, TASK_GROUP, &format!("{own:?} is none of the task groups")));
        }
        warnings.extend(ignored_parameter(text).map(|it| at(Verdict::Warning, GANG_PARAMETERS, &it)));
    }
    if !names_us(pod) {
        let cause = format!(
            "its task groups count only if its schedulerName is {}, or the scheduler takes it over",
            SCHEDULERS.join(" or ")
        );
        warnings.push(Verdict::Warning.on(pod.line, cause));
    }
    Ok(warnings)
}

/// As a new pod that is ours to place, whatever it says of its scheduler, its gates or its status.
fn read(pod: &Node) -> serde_json::Result<Option<PodFacts>> {
    let mut pod = pod.to_json();
    let spec = json!({ "schedulerName": SCHEDULERS[0], "nodeName": null, "schedulingGates": null });
    json_patch::merge(&mut pod, &json!({ "spec": spec, "status": null }));
    Ok(PodFacts::read(PodView::deserialize(pod)?, &SchedulerNames::default()))
}

/// Names the first parameter that is misspelled.
fn ignored_parameter(gang: &GangText) -> Option<String> {
    let has_effect = |word: &&str| match word.split_once('=') {
        Some(("gangSchedulingStyle", style)) => matches!(style, "Hard" | "Soft"),
        Some(("placeholderTimeoutInSeconds", seconds)) => seconds.parse::<u64>().is_ok(),
        _ => false,
    };
    let word = gang.parameters.split_whitespace().find(|it| !has_effect(it))?;
    Some(format!("{word:?} is not placeholderTimeoutInSeconds=NUMBER or gangSchedulingStyle=Hard or Soft"))
}
