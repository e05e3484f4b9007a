//! A simulated pod's life: its next step, and the status that reports it. No I/O.

use std::{net::Ipv4Addr, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{Container, Pod, PodSpec},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::Nodes;

/// What a container that is ended by SIGTERM reports.
const TERMINATED: u8 = 143;

/// What to do next with a pod that is bound to one of our nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Idle,
    /// Its annotations make no sense, so it runs for ever.
    Warn(String),
    /// Report it as running, with the readiness that its gates allow.
    Run,
    Wait(Duration),
    /// Report it as ended, with an exit code for each container.
    Finish(Vec<u8>),
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Ending {
    after: Duration,
    code: u8,
}

pub(super) fn step(pod: &Pod, now: Timestamp) -> Step {
    let Some(spec) = &pod.spec else { return Step::Idle };
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    // A kubelet reports the end before it deletes, and the Job controller counts on that.
    match (matches!(phase, Some("Succeeded" | "Failed")), pod.metadata.deletion_timestamp.is_some()) {
        (true, true) if pod.metadata.deletion_grace_period_seconds != Some(0) => return Step::Delete,
        (true, _) => return Step::Idle,
        (false, true) => return Step::Finish(vec![TERMINATED; spec.containers.len()]),
        (false, false) => {}
    }
    let Some(started) = start_time(pod).filter(|_| phase == Some("Running")) else { return Step::Run };
    if holds(pod, "Ready") != readiness_gates_pass(pod) {
        return Step::Run;
    }
    let endings = match endings(pod, spec) {
        Ok(Some(endings)) => endings,
        Ok(None) => return Step::Idle,
        Err(problem) => return Step::Warn(problem),
    };
    let age = Duration::try_from(now.duration_since(started)).unwrap_or_default();
    match endings.iter().map(|ending| ending.after.saturating_sub(age)).max().unwrap_or_default() {
        Duration::ZERO => Step::Finish(endings.iter().map(|ending| ending.code).collect()),
        left => Step::Wait(left),
    }
}

/// How each container ends, or `None` if one never does or would be restarted.
fn endings(pod: &Pod, spec: &PodSpec) -> Result<Option<Vec<Ending>>, String> {
    let annotated = |key| pod.annotations().get(key);
    let after = annotated(Nodes::RUN_FOR).map(|text| {
        duration(text).ok_or_else(|| format!("{} is {text:?}, not a duration such as 90s", Nodes::RUN_FOR))
    });
    let code = annotated(Nodes::EXIT_CODE).map(|text| {
        text.parse().map_err(|_| format!("{} is {text:?}, not a number from 0 to 255", Nodes::EXIT_CODE))
    });
    let (after, code) = (after.transpose()?, code.transpose()?);
    let ending = |container| {
        let commanded = commanded(container);
        let after = after.or(commanded.map(|it| it.after))?;
        let code = code.or(commanded.map(|it| it.code)).unwrap_or(0);
        let stays_down = match spec.restart_policy.as_deref() {
            Some("Never") => true,
            Some("OnFailure") => code == 0,
            _ => false,
        };
        stays_down.then_some(Ending { after, code })
    };
    Ok(spec.containers.iter().map(ending).collect())
}

/// Follows a command, or a shell's script, that consists of `sleep`, `echo`, `true`, `false` and `exit`.
fn commanded(container: &Container) -> Option<Ending> {
    let words: Vec<_> =
        container.command.iter().chain(&container.args).flatten().map(String::as_str).collect();
    let script = match words[..] {
        [] => return None,
        [shell, "-c", script] if shell.ends_with("sh") => script.to_owned(),
        _ => words.join(" "),
    };
    let mut ending = Ending { after: Duration::ZERO, code: 0 };
    for command in script.split([';', '\n']).flat_map(|line| line.split("&&")) {
        let mut words = command.split_whitespace();
        let Some(program) = words.next().and_then(|path| path.rsplit('/').next()) else { continue };
        ending.code = match (program, words.next()) {
            ("sleep", Some(time)) => {
                ending.after = ending.after.saturating_add(duration(time)?);
                0
            }
            ("echo" | "true", _) => 0,
            ("false", _) => 1,
            ("exit", Some(code)) => return Some(Ending { code: code.parse().ok()?, ..ending }),
            _ => return None,
        };
    }
    Some(ending)
}

/// Seconds, or a number with units such as `1m30s`.
fn duration(text: &str) -> Option<Duration> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<SignedDuration>().ok()?.try_into().ok(),
    }
}

fn start_time(pod: &Pod) -> Option<Timestamp> {
    Some(pod.status.as_ref()?.start_time.as_ref()?.0)
}

fn holds(pod: &Pod, condition: &str) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| it.type_ == condition && it.status == "True")
}

fn readiness_gates_pass(pod: &Pod) -> bool {
    let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
    gates.all(|gate| holds(pod, &gate.condition_type))
}

/// The strategic patch that reports a pod as running, or as ended with `exits`.
pub(super) fn report(pod: &Pod, exits: Option<&[u8]>, [host, own]: [Ipv4Addr; 2], now: Timestamp) -> Value {
    let (running, started) = (exits.is_none(), Time(start_time(pod).unwrap_or(now)));
    let uid = pod.uid().unwrap_or_default();
    let container = |container: &Container, exit: Option<u8>, ended: Timestamp| {
        let state = match exit {
            None => json!({ "running": { "startedAt": started } }),
            Some(code) => json!({ "terminated": {
                "exitCode": code,
                "reason": if code == 0 { "Completed" } else { "Error" },
                "startedAt": started,
                "finishedAt": Time(ended),
            } }),
        };
        json!({
            "name": container.name, "image": container.image, "imageID": "", "restartCount": 0,
            "containerID": format!("simulated://{uid}-{}", container.name),
            "ready": running, "started": exit.is_none(), "state": state,
        })
    };
    let spec = pod.spec.clone().unwrap_or_default();
    let init = spec.init_containers.iter().flatten().map(|it| match it.restart_policy.as_deref() {
        Some("Always") => container(it, exits.map(|_| 0), now),
        _ => container(it, Some(0), started.0),
    });
    let main = spec.containers.iter().enumerate();
    let main = main.map(|(at, it)| container(it, exits.and_then(|codes| codes.get(at).copied()), now));
    let phase = match exits {
        None => "Running",
        Some(codes) if codes.iter().all(|&code| code == 0) => "Succeeded",
        Some(_) => "Failed",
    };
    let conditions = [
        ("PodScheduled", true),
        ("PodReadyToStartContainers", running),
        ("Initialized", true),
        ("ContainersReady", running),
        ("Ready", running && readiness_gates_pass(pod)),
    ];
    let is_first = start_time(pod).is_none();
    let changed =
        conditions.into_iter().filter(|&(name, wanted)| wanted != holds(pod, name) || is_first && !wanted);
    let conditions = changed.map(|(name, wanted)| {
        json!({ "type": name, "status": if wanted { "True" } else { "False" }, "lastTransitionTime": Time(now) })
    });
    let own = if spec.host_network == Some(true) { host } else { own };
    json!({
        "metadata": { "uid": uid },
        "status": {
            "phase": phase, "startTime": started, "conditions": conditions.collect::<Vec<_>>(),
            "hostIP": host, "hostIPs": [{ "ip": host }], "podIP": own, "podIPs": [{ "ip": own }],
            "initContainerStatuses": init.collect::<Vec<_>>(), "containerStatuses": main.collect::<Vec<_>>(),
        },
    })
}

/// Whether a pod is waiting for the default scheduler.
pub(super) fn is_unscheduled(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none()
        && pod.spec.as_ref().is_some_and(|spec| {
            spec.node_name.is_none()
                && spec.scheduler_name.as_deref() == Some("default-scheduler")
                && spec.scheduling_gates.as_ref().is_none_or(Vec::is_empty)
        })
}

/// The node that a daemon set has chosen for its pod.
pub(super) fn pinned_node(pod: &Pod) -> Option<&str> {
    let affinity = pod.spec.as_ref()?.affinity.as_ref()?.node_affinity.as_ref()?;
    let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
    let by_name = terms.first()?.match_fields.as_ref()?.iter().find(|field| field.operator == "In")?;
    by_name.values.as_ref()?.first().map(String::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The step of a pod that has been running for ten seconds.
    fn step_of(policy: &str, command: &[&str], annotations: &Value) -> Step {
        let pod = json!({
            "metadata": { "annotations": annotations },
            "spec": { "restartPolicy": policy, "containers": [{ "name": "main", "command": command }] },
            "status": {
                "phase": "Running",
                "startTime": "2030-01-01T00:00:00Z",
                "conditions": [{ "type": "Ready", "status": "True" }],
            },
        });
        step(&serde_json::from_value(pod).unwrap(), "2030-01-01T00:00:10Z".parse().unwrap())
    }

    #[test]
    fn commands_decide_when_and_how_a_pod_ends() {
        let wait = |seconds| Step::Wait(Duration::from_secs(seconds));
        let cases: [(&str, &[&str], Step); 11] = [
            ("Never", &["sleep", "30"], wait(20)),
            ("Never", &["/bin/sleep", "2m"], wait(110)),
            ("Never", &["sleep", "10"], Step::Finish(vec![0])),
            ("Never", &["sh", "-c", "echo hi; sleep 4 && sleep 5; exit 3"], Step::Finish(vec![3])),
            ("Never", &["false"], Step::Finish(vec![1])),
            ("Never", &["sleep", "infinity"], Step::Idle),
            ("Never", &["sh", "-c", "while true; do sleep 1; done"], Step::Idle),
            ("Never", &[], Step::Idle),
            ("OnFailure", &["true"], Step::Finish(vec![0])),
            ("OnFailure", &["false"], Step::Idle),
            ("Always", &["sleep", "1"], Step::Idle),
        ];
        for (policy, command, expected) in cases {
            assert_eq!(step_of(policy, command, &json!({})), expected, "{policy} {command:?}");
        }
    }

    #[test]
    fn annotations_override_the_command_and_bad_ones_are_named() {
        let annotations = json!({ Nodes::RUN_FOR: "5s", Nodes::EXIT_CODE: "7" });
        assert_eq!(step_of("Never", &["sleep", "99"], &annotations), Step::Finish(vec![7]));
        for (key, text) in [(Nodes::RUN_FOR, "soon"), (Nodes::RUN_FOR, "-1s"), (Nodes::EXIT_CODE, "256")] {
            let step = step_of("Never", &["true"], &json!({ key: text }));
            assert!(
                matches!(&step, Step::Warn(note) if note.contains(key) && note.contains(text)),
                "{step:?}"
            );
        }
    }
}
