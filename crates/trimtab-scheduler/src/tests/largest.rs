//! Seeded objects that are as large as the API server stores, or just within the scheduler's limits.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    limits::{list, numbered},
    tenants::{quota, within},
    world::{NAMESPACE, REQUIRED, Thing, node, object, pod},
};
use crate::names;

/// etcd's default limit on a request, and the API server's on an object's annotations.
const OBJECT_BYTES: usize = 3 << 19;
const ANNOTATION_BYTES: usize = 256 << 10;
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// A namespace under a hierarchical quota, where placeholders exist only in memory.
pub const TENANT: &str = "tenant";
/// The node that large pods are bound to.
const HOST: &str = "node-0";

/// One way for an object to be large: a count that is just within the limits, and the fields for any count.
pub struct Part {
    pub name: &'static str,
    within: usize,
    fields: fn(usize) -> Value,
}

const fn part(name: &'static str, within: usize, fields: fn(usize) -> Value) -> Part {
    Part { name, within, fields }
}

impl Part {
    fn filling(&self, bytes: usize) -> Value {
        // Numbers in names get longer, which the margin allows for.
        let per_thousand = (self.fields)(1000).to_string().len();
        (self.fields)(bytes * 800 / per_thousand)
    }

    fn sized(&self, is_past_limit: bool, bytes: usize) -> Value {
        if is_past_limit { self.filling(bytes) } else { (self.fields)(self.within) }
    }
}

fn texts(count: usize) -> Value {
    list(count, |at| json!(format!("v{at:06}")))
}

/// Requirements that hold for anything, so that none cuts the evaluation short.
fn requirements(count: usize) -> Value {
    list(count, |at| json!({ "key": format!("k{at}"), "operator": "DoesNotExist" }))
}

fn not_among(count: usize) -> Value {
    json!([{ "key": "host", "operator": "NotIn", "values": texts(count) }])
}

fn node_selector(expressions: &Value) -> Value {
    json!({ "nodeSelectorTerms": [{ "matchExpressions": expressions }] })
}

fn pod_term(at: usize, expressions: &Value) -> Value {
    let other = json!({ "matchExpressions": [{ "key": format!("k{at}"), "operator": "DoesNotExist" }] });
    json!({ "topologyKey": "host", "labelSelector": { "matchExpressions": expressions }, "namespaceSelector": other })
}

fn spec(field: &str, value: Value) -> Value {
    Value::from_iter([("spec", Value::from_iter([(field, value)]))])
}

fn affinity(kind: &str, when: &str, rules: &Value) -> Value {
    json!({ "spec": { "affinity": { kind: { when: rules } } } })
}

fn containers(count: usize) -> Value {
    list(
        count,
        |at| json!({ "name": format!("c{at}"), "resources": { "requests": { format!("a.io/r{at}"): "1" } } }),
    )
}

fn annotated(key: &str, text: &str) -> Value {
    json!({ "metadata": { "annotations": { key: text } } })
}

/// What a pod and a task group both have.
pub const CONSTRAINTS: [Part; 12] = [
    part("labels", 100, labels),
    part("resources", 29, |count| {
        spec("containers", json!([{ "name": "main", "resources": { "requests": numbered(count) } }]))
    }),
    part("node selector", 512, |count| json!({ "spec": { "nodeSelector": numbered(count) } })),
    part("tolerations", 512, |count| spec("tolerations", list(count, |at| json!({ "key": at.to_string() })))),
    part("node requirements", 512, |count| {
        affinity("nodeAffinity", REQUIRED, &node_selector(&requirements(count)))
    }),
    part("node values", 20_000, |count| {
        affinity("nodeAffinity", REQUIRED, &node_selector(&not_among(count)))
    }),
    part("preferred nodes", 512, |count| {
        let named = |at| json!([{ "key": "host", "operator": "In", "values": [format!("node-{at}")] }]);
        let term =
            |at: usize| json!({ "weight": 1 + at % 100, "preference": { "matchExpressions": named(at) } });
        affinity("nodeAffinity", PREFERRED, &list(count, term))
    }),
    part("affinity terms", 16, |count| {
        affinity("podAffinity", REQUIRED, &list(count, |at| pod_term(at, &requirements(1))))
    }),
    part("anti-affinity terms", 64, |count| {
        affinity("podAntiAffinity", REQUIRED, &list(count, |at| pod_term(at, &requirements(7))))
    }),
    part("anti-affinity requirements", 511, |count| {
        affinity("podAntiAffinity", REQUIRED, &json!([pod_term(0, &requirements(count))]))
    }),
    part("preferred pods", 64, |count| {
        let term = |at| json!({ "weight": 1, "podAffinityTerm": pod_term(at, &not_among(1)) });
        affinity("podAntiAffinity", PREFERRED, &list(count, term))
    }),
    part("spreads", 20, |count| {
        let spread = |at: usize| {
            let (key, selector) = (format!("zone{at}"), json!({ "matchExpressions": requirements(5) }));
            json!({ "maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector })
        };
        json!({ "spec": { "topologySpreadConstraints": list(count, spread) } })
    }),
];

/// What only a pod has.
pub const OF_PODS: [Part; 7] = [
    part("containers", 29, |count| {
        let status = |at| json!({ "name": format!("c{at}"), "resources": {} });
        json!({ "spec": { "containers": containers(count) }, "status": { "containerStatuses": list(count, status) } })
    }),
    part("init containers", 26, |count| {
        let mut all = containers(count);
        (0..count / 2).for_each(|at| all[at]["restartPolicy"] = "Always".into());
        json!({ "spec": { "initContainers": all } })
    }),
    part("host ports", 1024, |count| {
        let port = |at: usize| json!({ "hostPort": 80, "hostIP": format!("10.0.{}.{}", at / 256, at % 256) });
        json!({ "spec": { "containers": [{ "name": "main", "ports": list(count, port) }] } })
    }),
    part("volume claims", 128, |count| {
        spec(
            "volumes",
            list(count, |at| json!({ "persistentVolumeClaim": { "claimName": format!("claim-{at}") } })),
        )
    }),
    part("inline disks", 128, |count| {
        spec("volumes", list(count, |at| json!({ "gcePersistentDisk": { "pdName": at.to_string() } })))
    }),
    part("resource claims", 128, |count| {
        let entries = list(count, |at| json!({ "name": at.to_string() }));
        json!({ "spec": { "resourceClaims": entries }, "status": { "resourceClaimStatuses": entries } })
    }),
    part("identity", 1024, |count| {
        annotated(
            names::USER_INFO,
            &json!({ "user": "sue", "groups": texts(count.min(ANNOTATION_BYTES / 11)) }).to_string(),
        )
    }),
];

fn stored(kind: &str, namespace: &str, name: &str, fields: &Value) -> Thing {
    merged(object(kind, namespace, name), fields)
}

fn merged(mut thing: Thing, fields: &Value) -> Thing {
    json_patch::merge(&mut thing.0, fields);
    let bytes = thing.0.to_string().len();
    assert!(bytes <= OBJECT_BYTES, "the API server would not store {bytes} bytes");
    thing
}

/// One of the [`claims`]' volumes, or with no claim a free one.
fn volume(name: &str, claim: Option<&str>) -> Thing {
    let claim = claim.map(|name| json!({ "namespace": NAMESPACE, "name": name }));
    let spec = json!({ "storageClassName": "local", "claimRef": claim, "csi": { "driver": "csi", "volumeHandle": name } });
    stored("PersistentVolume", "", name, &json!({ "spec": spec, "status": { "phase": "Available" } }))
}

/// As many bound claims as a pod may have, with their volumes, and a class of volumes that wait for a pod.
pub fn claims() -> Vec<Thing> {
    let pair = |at| {
        let name = format!("claim-{at}");
        let claim =
            stored("PersistentVolumeClaim", NAMESPACE, &name, &json!({ "spec": { "volumeName": name } }));
        [volume(&name, Some(&name)), claim.annotation("pv.kubernetes.io/bind-completed", "yes")]
    };
    let class = stored("StorageClass", "", "local", &json!({ "volumeBindingMode": "WaitForFirstConsumer" }));
    (0..128).flat_map(pair).chain([class, volume("free", None)]).collect()
}

/// A pod with this part, which waits, runs or is nominated. Most that wait fit no node, so that every node is visited.
pub fn large_pod(part: &Part, is_past_limit: bool, random: &mut Rng) -> Vec<Thing> {
    let large = merged(pod("large", 100), &part.sized(is_past_limit, OBJECT_BYTES - 1000));
    let foreign = large.clone().spec("schedulerName", "other");
    let placed = match random.u8(..3) {
        0 => large.clone().spec("nodeName", HOST),
        1 => foreign.spec("nodeName", HOST),
        _ => foreign.with(&["status", "nominatedNodeName"], HOST),
    };
    let waiting = if random.u8(..4) == 0 { large } else { large.request("cpu", "1M") };
    vec![placed.named("placed"), waiting]
}

/// The first pod of a gang with this many members in all, whose task groups have this part.
pub fn large_gang(part: &Part, is_past_limit: bool, members: usize, random: &mut Rng) -> Thing {
    let fields = part.sized(is_past_limit, ANNOTATION_BYTES - 1000);
    let mut group = json!({ "minResource": { "cpu": "1m" }, "labels": fields["metadata"]["labels"] });
    json_patch::merge(
        &mut group,
        &json!({ "minResource": fields["spec"]["containers"][0]["resources"]["requests"].as_object().cloned().unwrap_or_default() }),
    );
    for field in ["nodeSelector", "tolerations", "affinity", "topologySpreadConstraints"] {
        group[field] = fields["spec"][field].clone();
    }
    let count = (ANNOTATION_BYTES / (group.to_string().len() + 50)).clamp(1, [1, 4, 100][random.usize(..3)]);
    let named = |at: usize| {
        let mut group = group.clone();
        (group["name"], group["minMember"]) = (json!(format!("g{at}")), json!(members / count));
        group
    };
    within(TENANT, pod("gang", 1)).annotation(names::TASK_GROUPS, &list(count, named).to_string())
}

fn user_of(claim: &str) -> Thing {
    pod("user", 1).spec("volumes", json!([{ "persistentVolumeClaim": { "claimName": claim } }]))
}

fn unbound_claim(class: &str, fields: &Value) -> Thing {
    stored("PersistentVolumeClaim", NAMESPACE, "large", fields).spec("storageClassName", class)
}

/// A large object, and then pods that make the scheduler look at it.
type Case = (&'static str, Vec<Thing>);

/// One for each part without a bound in the other kinds of object.
pub fn others(is_past_limit: bool) -> Vec<Case> {
    [nodes(is_past_limit), storage(is_past_limit), namespaced(is_past_limit)].concat()
}

fn sized(is_past_limit: bool, within: usize, fields: fn(usize) -> Value) -> Value {
    part("", within, fields).sized(is_past_limit, OBJECT_BYTES - 1000)
}

fn labels(count: usize) -> Value {
    json!({ "metadata": { "labels": numbered(count) } })
}

fn selector(count: usize) -> Value {
    json!({ "spec": { "selector": { "matchExpressions": requirements(count) } } })
}

fn nodes(is_past_limit: bool) -> Vec<Case> {
    let host = |within, fields| {
        let on_it = pod("user", 1).spec("nodeSelector", json!({ "host": "large" }));
        vec![merged(node("large", 64), &sized(is_past_limit, within, fields)), on_it]
    };
    let taints = |count| {
        let taint = |at: usize| json!({ "key": at.to_string(), "effect": "PreferNoSchedule" });
        json!({ "spec": { "taints": list(count, taint) } })
    };
    vec![
        ("node labels", host(100, labels)),
        ("node resources", host(253, |count| json!({ "status": { "allocatable": numbered(count) } }))),
        ("node taints", host(64, taints)),
    ]
}

fn storage(is_past_limit: bool) -> Vec<Case> {
    let fields = |within, fields| sized(is_past_limit, within, fields);
    let reach =
        fields(256, |count| spec("nodeAffinity", json!({ "required": node_selector(&requirements(count)) })));
    let modes = fields(1, |count| json!({ "spec": { "accessModes": vec!["ReadWriteOnce"; count] } }));
    let topologies = fields(256, |count| {
        let zone = |at| json!({ "matchLabelExpressions": [{ "key": "host", "values": [format!("v{at}")] }] });
        let zones = list(count, zone);
        json!({ "provisioner": "csi", "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": zones })
    });
    let allocation = fields(256, |count| {
        let term = |at| json!({ "matchExpressions": [{ "key": format!("k{at}"), "operator": "Exists" }] });
        json!({ "status": { "allocation": { "nodeSelector": { "nodeSelectorTerms": list(count, term) } } } })
    });
    let plain = |class| unbound_claim(class, &json!({}));
    let class = stored("StorageClass", "", "large", &topologies);
    let with_devices = pod("user", 1).spec("resourceClaims", json!([{ "resourceClaimName": "large" }]));
    vec![
        ("volume affinity", vec![merged(volume("free", None), &reach), plain("local"), user_of("large")]),
        ("claim selector", vec![unbound_claim("local", &fields(256, selector)), user_of("large")]),
        ("access modes", vec![unbound_claim("local", &modes), user_of("large")]),
        ("class topologies", vec![class, plain("large"), user_of("large")]),
        ("device allocation", vec![stored("ResourceClaim", NAMESPACE, "large", &allocation), with_devices]),
    ]
}

fn namespaced(is_past_limit: bool) -> Vec<Case> {
    let fields = |within, fields| sized(is_past_limit, within, fields);
    let terms = |count| annotated(names::NAMESPACE_QUOTA, &Value::from(numbered(count)).to_string());
    let terms = part("", 256, terms).sized(is_past_limit, ANNOTATION_BYTES);
    let hard = fields(256, |count| {
        let hard = numbered(count).into_iter().map(|(name, amount)| (format!("requests.{name}"), amount));
        json!({ "spec": { "hard": hard.collect::<Value>() } })
    });
    let groups = fields(29, |count| {
        spec("taskGroups", json!([{ "name": "g", "minMember": 100, "minResource": numbered(count) }]))
    });
    let budget = stored("PodDisruptionBudget", NAMESPACE, "large", &fields(256, selector));
    let preemptor = super::preemption::pinned_to(HOST, pod("user", 64_000)).spec("priority", 1);
    let namespace = |fields| vec![stored("Namespace", "", "large", fields), within("large", pod("user", 1))];
    let (tenant, many_labels) = (|| within(TENANT, pod("user", 1)), fields(100, labels));
    let queue = "q".repeat(if is_past_limit { ANNOTATION_BYTES - 1000 } else { 64 });
    vec![
        ("budget selector", vec![budget, preemptor]),
        ("namespace quota", namespace(&terms)),
        ("namespace labels", namespace(&many_labels)),
        ("quota", vec![merged(quota(TENANT).named("large"), &hard), tenant()]),
        ("application", vec![stored("Application", TENANT, "large", &groups), tenant().app("tenant-large")]),
        ("queue name", vec![pod("user", 1).queue("").annotation(names::QUEUE, &queue)]),
    ]
}
