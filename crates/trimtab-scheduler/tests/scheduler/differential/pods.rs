//! The constraints between a pod, nodes and other pods. Amounts are coarse, so that exact fits are common.

use serde_json::{Value, json};

use super::case::{Case, HOST, NAMESPACES, ZONE, push, terminating};
use crate::user::with;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const APPS: [&str; 2] = ["@@-web", "@@-db"];

fn container(case: &mut Case, resources: Value) -> Value {
    let mut container = json!({"name": case.fresh("c"), "image": "none"});
    container["resources"] = resources;
    container
}

fn cpu(case: &mut Case) -> Value {
    json!({"requests": {"cpu": case.pick(&["0", "500m", "1", "1", "2"])}})
}

fn sidecar(container: Value) -> Value {
    with(container, json!({"restartPolicy": "Always"}))
}

/// Adds containers of every sort to a pod's spec.
fn fill(case: &mut Case, spec: &mut Value) {
    for _ in 0..case.rng.u8(1..=2) {
        let resources = cpu(case);
        push(&mut spec["containers"], container(case, resources));
    }
    for _ in 0..case.rng.u8(..=3) {
        let (is_sidecar, small, large) = (case.chance(50), cpu(case), case.pick(&["1", "2", "3"]));
        let init = container(case, if is_sidecar { small } else { json!({"requests": {"cpu": large}}) });
        push(&mut spec["initContainers"], if is_sidecar { sidecar(init) } else { init });
    }
    if case.chance(40) {
        spec["overhead"] = json!({"cpu": case.pick(&["1m", "500m", "1"])});
    }
}

fn edit_new(case: &mut Case, edit: impl FnOnce(&mut Case, &mut Value)) {
    let mut spec = case.pod["spec"].take();
    edit(case, &mut spec);
    case.pod["spec"] = spec;
}

fn ask(case: &mut Case, resources: Value) {
    let container = container(case, resources);
    push(&mut case.pod["spec"]["containers"], container);
}

pub fn containers(case: &mut Case) {
    let is_shared = case.chance(50);
    if is_shared {
        let mut spec = json!({});
        fill(case, &mut spec);
        case.run(0, json!({"spec": spec}));
    }
    edit_new(case, fill);
    let room = case.rng.u32(4..=8) * if is_shared { 1000 } else { 500 };
    case.allocatable("cpu", &format!("{room}m"));
}

/// These are never less than what the containers of any constraint can add up to, which would be refused.
pub fn pod_level(case: &mut Case) {
    let level = |case: &mut Case, spec: &mut Value| {
        let (cpu, memory) = (case.pick(&["12", "13"]), case.pick(&["2Gi", "3Gi"]));
        let requests = case.pick(&[
            json!({"cpu": cpu}),
            json!({"memory": memory}),
            json!({"cpu": cpu, "memory": memory}),
        ]);
        spec["resources"] = json!({"requests": requests});
        push(&mut spec["containers"], container(case, json!({"requests": {"cpu": "1", "memory": "1Gi"}})));
        if case.chance(40) {
            spec["overhead"] = json!({"cpu": "1", "memory": "1Gi"});
        }
    };
    let mut spec = json!({});
    level(case, &mut spec);
    case.run(0, json!({"spec": spec}));
    edit_new(case, level);
    let (cpu, memory) = (case.pick(&["14", "25", "26", "28"]), case.pick(&["4Gi", "5Gi", "6Gi", "8Gi"]));
    case.allocatable("cpu", cpu);
    case.allocatable("memory", memory);
}

pub fn other_resources(case: &mut Case) {
    let (resource, unit) = case.pick(&[
        ("ephemeral-storage", "Gi"),
        ("example.com/gpu", ""),
        ("hugepages-2Mi", "Gi"),
        ("pods", ""),
    ]);
    let resources = |case: &mut Case| match resource {
        "pods" => json!({}),
        _ => json!({"limits": {resource: format!("{}{unit}", case.rng.u8(..=2)), "memory": "1Mi"}}),
    };
    for _ in 0..case.rng.u8(1..=2) {
        let resources = resources(case);
        let container = container(case, resources);
        case.run(0, json!({"spec": {"containers": [container]}}));
    }
    let asked = resources(case);
    ask(case, asked);
    if resource == "pods" || case.chance(85) {
        let room = case.rng.u8(1..=4);
        case.allocatable(resource, &format!("{room}{unit}"));
    }
}

pub fn resize(case: &mut Case) {
    let amount = |case: &mut Case| json!({"cpu": case.pick(&["1", "2", "3"])});
    let requests = amount(case);
    let resized = container(case, json!({"requests": requests}));
    let mut status =
        json!({"name": resized["name"], "image": "none", "imageID": "", "ready": true, "restartCount": 0});
    if case.chance(85) {
        status["allocatedResources"] = amount(case);
    }
    if case.chance(85) {
        status["resources"] = json!({"requests": amount(case)});
    } else {
        // Allocated resources alone count for kube-scheduler 1.37 and for us, and not for 1.34.
        status["allocatedResources"].take();
    }
    let mut pod = if case.chance(30) {
        json!({"spec": {"initContainers": [sidecar(resized)]}, "status": {"initContainerStatuses": [status]}})
    } else {
        json!({"spec": {"containers": [resized]}, "status": {"containerStatuses": [status]}})
    };
    if case.chance(60) {
        let reason = case.pick(&["Infeasible", "Infeasible", "Deferred"]);
        pod["status"]["conditions"] =
            json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
    }
    case.run(0, pod);
    ask(case, json!({"requests": {"cpu": "1"}}));
    let room = case.pick(&["2", "3", "3", "4"]);
    case.allocatable("cpu", room);
}

/// Perhaps has the pod finish, or start to terminate.
fn age(case: &mut Case, pod: Value, percent: u8) -> Value {
    match case.chance(percent).then(|| case.pick(&["Succeeded", "Failed", "", ""])) {
        None => pod,
        Some("") => terminating(pod),
        Some(phase) => with(pod, json!({"status": {"phase": phase}})),
    }
}

pub fn endings(case: &mut Case) {
    for _ in 0..2 {
        let container = container(case, json!({"requests": {"cpu": "1"}}));
        let pod = age(case, json!({"spec": {"containers": [container]}}), 90);
        case.run(0, pod);
    }
    ask(case, json!({"requests": {"cpu": "1"}}));
    let room = case.pick(&["1", "2"]);
    case.allocatable("cpu", room);
}

pub fn gates(case: &mut Case) {
    case.pod["spec"]["schedulingGates"] = json!(case.some(0, 1, |_| json!({"name": "example.com/gate"})));
}

pub fn taints(case: &mut Case) {
    const CORDON: &str = "node.kubernetes.io/unschedulable";
    const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
    let mut present = Vec::new();
    for key in ["one", "two"].into_iter().take(case.rng.usize(..=2)) {
        present.push(json!({"key": key, "value": case.pick(&["", "x"]), "effect": case.pick(&EFFECTS)}));
    }
    case.nodes[0]["spec"]["taints"] = json!(present);
    if present.is_empty() || case.chance(20) {
        case.nodes[0]["spec"]["unschedulable"] = true.into();
        present.push(json!({"key": CORDON, "effect": "NoSchedule"}));
    }
    for taint in present {
        let change = match case.rng.u8(..8) {
            0 => continue,
            1 => json!({"value": "y"}),
            2 => json!({"effect": case.pick(&EFFECTS)}),
            3 => json!({"effect": null}),
            4 => json!({"operator": "Exists", "value": null}),
            5 => {
                json!({"operator": "Exists", "value": null, "key": null, "effect": case.pick(&["", "NoSchedule"])})
            }
            6 => json!({"key": "three"}),
            _ => json!({}),
        };
        push(&mut case.pod["spec"]["tolerations"], with(taint, change));
    }
}

pub fn node_affinity(case: &mut Case) {
    if case.chance(30) {
        case.pod["spec"]["nodeSelector"]["disk"] = case.pick(&["ssd", "hdd"]).into();
    }
    if case.chance(90) {
        case.pod["spec"]["affinity"]["nodeAffinity"][REQUIRED] = case.node_selector();
    }
}

fn labels(case: &mut Case) -> Value {
    json!({"app": case.pick(&[APPS[0], APPS[0], APPS[1]]), "version": case.pick(&["1", "1", "2"])})
}

fn selector(case: &mut Case) -> Value {
    let expression = |operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]});
    match case.rng.u8(..12) {
        0 => Value::Null,
        1 => json!({}),
        2 => expression("In", &APPS),
        3 => expression("NotIn", &APPS[1..]),
        4 => expression("Exists", &[]),
        5 => json!({"matchLabels": labels(case)}),
        _ => json!({"matchLabels": {"app": APPS[0]}}),
    }
}

/// The API server refuses a key that is both in the selector and beside it.
fn takes_label_keys(selector: &Value) -> bool {
    selector.is_object() && selector["matchLabels"]["version"].is_null()
}

fn term(case: &mut Case) -> Value {
    let mut term = json!({"topologyKey": case.pick(&[ZONE, ZONE, HOST]), "labelSelector": selector(case)});
    if case.chance(25) {
        term["namespaces"] = json!([case.pick(&NAMESPACES)]);
    }
    if case.chance(30) {
        let by_label = json!({"matchLabels": {"team": case.pick(&NAMESPACES)}});
        term["namespaceSelector"] = case.pick(&[json!({}), by_label]);
    }
    if takes_label_keys(&term["labelSelector"]) && case.chance(20) {
        term[case.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = json!(["version"]);
    }
    term
}

/// Labels the new pod, and runs labelled pods here and there.
fn neighbours(case: &mut Case, least: usize, most: usize, spec: fn(&mut Case) -> Value) {
    case.pod["metadata"]["labels"] = labels(case);
    case.some(least, most, |case| {
        let namespace = NAMESPACES[usize::from(case.chance(20))];
        let pod = json!({"metadata": {"namespace": namespace, "labels": labels(case)}, "spec": spec(case)});
        let (pod, node) = (age(case, pod, 20), if case.chance(35) { 0 } else { case.any_node() });
        case.run(node, pod);
    });
}

pub fn affinity(case: &mut Case) {
    neighbours(case, 0, 3, |_| json!({}));
    case.pod["spec"]["affinity"]["podAffinity"][REQUIRED] = json!(case.some(1, 2, term));
}

pub fn anti_affinity(case: &mut Case) {
    neighbours(case, 1, 3, |_| json!({}));
    case.pod["spec"]["affinity"]["podAntiAffinity"][REQUIRED] = json!(case.some(1, 2, term));
}

pub fn others_anti_affinity(case: &mut Case) {
    neighbours(
        case,
        1,
        3,
        |case| json!({"affinity": {"podAntiAffinity": {REQUIRED: case.some(1, 2, term)}}}),
    );
}

pub fn spread(case: &mut Case) {
    neighbours(case, 2, 7, |_| json!({}));
    let keys = case.pick(&[&[ZONE][..], &[HOST], &[ZONE, HOST]]);
    for key in keys {
        let mut constraint = json!({
            "topologyKey": key,
            "maxSkew": case.pick(&[1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": selector(case),
            "minDomains": case.chance(30).then(|| case.rng.u8(2..=4)),
            "nodeAffinityPolicy": case.pick(&[None, Some("Honor"), Some("Ignore")]),
            "nodeTaintsPolicy": case.pick(&[None, Some("Honor"), Some("Ignore")]),
        });
        if takes_label_keys(&constraint["labelSelector"]) && case.chance(30) {
            constraint["matchLabelKeys"] = json!(["version", "absent"]);
        }
        if constraint["minDomains"].is_null() && case.chance(10) {
            constraint["whenUnsatisfiable"] = "ScheduleAnyway".into();
        }
        push(&mut case.pod["spec"]["topologySpreadConstraints"], constraint);
    }
    // For the two policies to have something to decide.
    if case.chance(40) {
        case.pod["spec"]["nodeSelector"]["rank"] = case.nodes[0]["metadata"]["labels"]["rank"].clone();
    }
    for node in 1..case.nodes.len() {
        let effect = case.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]);
        match case.rng.u8(..6) {
            0 | 1 => case.nodes[node]["spec"] = json!({"taints": [{"key": "one", "effect": effect}]}),
            2 => case.nodes[node]["spec"] = json!({"unschedulable": true}),
            _ => {}
        }
    }
}

pub fn host_ports(case: &mut Case) {
    let listen = |case: &mut Case, spec: &mut Value| {
        let port = json!({
            "containerPort": 80,
            "hostPort": case.pick(&[80, 80, 80, 80, 80, 80, 81, 0]),
            "protocol": case.pick(&["TCP", "TCP", "TCP", "TCP", "TCP", "UDP"]),
            "hostIP": case.pick(&["", "0.0.0.0", "127.0.0.1", "127.0.0.2"]),
        });
        let container = with(container(case, json!({})), json!({"ports": [port]}));
        match case.rng.u8(..8) {
            0 => push(&mut spec["initContainers"], container),
            1 | 2 => push(&mut spec["initContainers"], sidecar(container)),
            _ => push(&mut spec["containers"], container),
        }
    };
    for node in [0, 0, 1] {
        let mut spec = json!({});
        listen(case, &mut spec);
        let pod = age(case, json!({"spec": spec}), 20);
        case.run(node, pod);
    }
    edit_new(case, listen);
}
