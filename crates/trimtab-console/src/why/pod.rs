//! What blocks a pod: its scheduling gates, the scheduler, or its containers.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodSpec, PodStatus};
use kube::ResourceExt;
use trimtab::Key;
use trimtab_api::{limit::Limit, outlook::Wait};

use super::{Hold, Waiting, created, reasoned};

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|it| it.phase.as_deref()).unwrap_or("Pending")
}

/// `None` if the pod is ready or has succeeded.
pub fn hold(pod: &Pod) -> Option<Hold> {
    let (spec, status) = (pod.spec.clone().unwrap_or_default(), pod.status.clone().unwrap_or_default());
    Hold::of_deletion("pod", &pod.metadata).or_else(|| match phase(pod) {
        "Succeeded" => None,
        "Failed" => Some(failed(pod, &status)),
        _ if spec.node_name.is_none() => Some(unscheduled(pod, &spec, &status)),
        _ => unready(pod, &status),
    })
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

fn failed(pod: &Pod, status: &PodStatus) -> Hold {
    let exit = containers(status).find_map(|it| {
        let end = it.state.as_ref()?.terminated.as_ref().filter(|end| end.exit_code != 0)?;
        Some(reasoned(
            Some(&format!("container {} exited with {}", it.name, end.exit_code)),
            end.reason.as_deref(),
        ))
    });
    let message = reasoned(status.reason.as_deref(), status.message.as_deref().or(exit.as_deref()));
    Hold::on("pod", &pod.metadata, "has failed, and will not be tried again").quoting(&message)
}

fn unscheduled(pod: &Pod, spec: &PodSpec, status: &PodStatus) -> Hold {
    let hold = |what: &str| Hold::on("pod", &pod.metadata, what).since(created(&pod.metadata));
    let gates: Vec<_> = spec.scheduling_gates.iter().flatten().map(|it| it.name.as_str()).collect();
    if !gates.is_empty() {
        return hold("is blocked by its scheduling gates")
            .quoting(&gates.join(", "))
            .remedy("whoever set a gate must remove it from spec.schedulingGates");
    }
    let Some(condition) = status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled") else {
        let scheduler = spec.scheduler_name.as_deref().unwrap_or_default();
        return hold(&format!("has not been processed by the scheduler {scheduler:?}"))
            .remedy("if this lasts, check that a scheduler of that name is running");
    };
    let message = condition.message.as_deref().unwrap_or_default();
    let Some(wait) = Wait::of(pod) else {
        return match (&status.nominated_node_name, condition.reason.as_deref()) {
            (Some(node), _) if !node.is_empty() => {
                hold(&format!("waits for preempted pods to leave node {node}"))
            }
            (_, Some("Unschedulable")) => hold("does not fit on any node")
                .remedy("add a suitable node, free resources on one, or lower the pod's requests"),
            _ => hold("waits to be scheduled"),
        }
        .quoting(message);
    };
    // The place in line is shown apart, and would keep alike pods from being told as one.
    let mut hold =
        hold("").quoting(&if wait.line.is_some() { wait.reason.to_string() } else { message.into() });
    hold.limits.extend(wait.reason.queue_limit().and_then(Limit::of_queue));
    let pod = Key::new(&pod.namespace().unwrap_or_default(), &pod.name_any());
    hold.waiting = Some(Waiting { pod, wait, room: None, own_usage: None });
    hold.describe_wait();
    hold
}

fn unready(pod: &Pod, status: &PodStatus) -> Option<Hold> {
    let ready = status.conditions.iter().flatten().find(|it| it.type_ == "Ready");
    if ready.is_some_and(|it| it.status == "True") {
        return None;
    }
    let since = ready.and_then(|it| it.last_transition_time.as_ref()).map(|it| it.0);
    let hold = |what: &str| Hold::on("pod", &pod.metadata, what).since(since.or(created(&pod.metadata)));
    let waiting = containers(status).find_map(|container| {
        let state = container.state.as_ref()?.waiting.as_ref()?;
        // These only wait for an init container.
        (state.reason.as_deref() != Some("PodInitializing")).then_some((container, state))
    });
    let Some((ContainerStatus { name, last_state, .. }, state)) = waiting else {
        let what = if phase(pod) == "Running" {
            "is running but not ready"
        } else {
            "is scheduled but has not started"
        };
        return Some(hold(what).quoting(ready.and_then(|it| it.message.as_deref()).unwrap_or_default()));
    };
    let message = reasoned(state.reason.as_deref(), state.message.as_deref());
    let Some(end) = last_state.as_ref().and_then(|it| it.terminated.as_ref()) else {
        return Some(hold(&format!("has not started its container {name}")).quoting(&message));
    };
    let exit = reasoned(end.reason.as_deref(), Some(&format!("exit code {}", end.exit_code)));
    let namespace = pod.namespace().unwrap_or_default();
    let remedy = format!("read `kubectl logs {} -n {namespace} -c {name} --previous`", pod.name_any());
    Some(hold(&format!("keeps restarting its container {name} ({exit})")).remedy(remedy).quoting(&message))
}
