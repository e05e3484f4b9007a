//! The constraints of volumes and of resource claims. No controller runs, so the cases set every status.

use serde_json::{Value, json};

use super::case::{Case, HOST, POD_UID, ZONE, push, terminating};
use crate::{
    user::{name, object, with},
    volumes::SELECTED_NODE,
};

fn volume(case: &mut Case, more: Value) -> Value {
    let name = case.fresh("@@-volume");
    let spec = json!({
        "capacity": {"storage": "2Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "@@.example.com", "volumeHandle": name},
    });
    with(with(object("PersistentVolume", &name), json!({"spec": spec})), more)
}

fn claim(name: &str, more: Value) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}});
    with(with(object("PersistentVolumeClaim", &format!("@@/{name}")), json!({"spec": spec})), more)
}

/// Adds a volume, and gives a claim that is bound to it.
fn bound_claim(case: &mut Case, claim_name: &str, of_volume: Value) -> Value {
    let owner =
        json!({"spec": {"claimRef": {"namespace": "@@", "name": claim_name}}, "status": {"phase": "Bound"}});
    let volume = volume(case, with(owner, of_volume));
    let bound = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": name(&volume), "accessModes": volume["spec"]["accessModes"]},
        "status": {"phase": "Bound"},
    });
    case.before.push(volume);
    claim(claim_name, bound)
}

fn mount(claim: &str) -> Value {
    json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
}

/// Adds a claim, and has the new pod use it.
fn use_claim(case: &mut Case, claim: Value) {
    push(&mut case.pod["spec"]["volumes"], mount(name(&claim)));
    case.before.push(claim);
}

/// Adds a class that waits for the first consumer, and names it.
fn class(case: &mut Case, provisioner: &str, more: Value) -> String {
    let name = case.fresh("@@-class");
    let class = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
    case.before.push(with(with(object("StorageClass", &name), class), more));
    name
}

pub fn bound(case: &mut Case) {
    let name = case.fresh("claim");
    let affinity = if case.chance(70) {
        json!({"spec": {"nodeAffinity": {"required": case.node_selector()}}})
    } else {
        json!({})
    };
    let bound = bound_claim(case, &name, affinity);
    match case.rng.u8(..20) {
        0 => push(&mut case.pod["spec"]["volumes"], mount("absent")),
        1 => use_claim(case, terminating(bound)),
        2 => use_claim(case, with(bound, json!({"status": {"phase": "Lost"}}))),
        3 => use_claim(case, with(bound, json!({"spec": {"volumeName": "absent"}}))),
        4 => use_claim(case, with(bound, json!({"metadata": {"annotations": null}, "status": null}))),
        5 => {
            let class = class(case, "example.com/any", json!({"volumeBindingMode": "Immediate"}));
            let class = case.pick(&[&class, "", "absent"]);
            use_claim(case, claim(&name, json!({"spec": {"storageClassName": class}})));
        }
        _ => use_claim(case, bound),
    }
}

pub fn zones(case: &mut Case) {
    let key = |case: &mut Case, what: &str| {
        let domain = case.pick(&["topology", "topology", "topology", "failure-domain.beta"]);
        format!("{domain}.kubernetes.io/{what}")
    };
    let mut labels = json!({});
    for what in ["zone", "region"].into_iter().take(case.rng.usize(1..=2)) {
        labels[key(case, what)] = case.pick(&["a", "a", "b", "b__a"]).into();
        if case.chance(80) {
            let key = key(case, what);
            case.nodes[0]["metadata"]["labels"][key] = case.pick(&["a", "a", "b"]).into();
        }
    }
    let name = case.fresh("claim");
    let claim = bound_claim(case, &name, json!({"metadata": {"labels": labels}}));
    use_claim(case, claim);
}

pub fn one_pod(case: &mut Case) {
    let (name, mode) = (
        case.fresh("claim"),
        case.pick(&["ReadWriteOncePod", "ReadWriteOncePod", "ReadWriteOncePod", "ReadWriteOnce"]),
    );
    let claim = bound_claim(case, &name, json!({"spec": {"accessModes": [mode]}}));
    use_claim(case, claim);
    let user = json!({"spec": {"volumes": [mount(&name)]}});
    let user = match case.rng.u8(..7) {
        0 => with(user, json!({"status": {"phase": "Succeeded"}})),
        1 => with(user, json!({"metadata": {"namespace": "@@-other"}})),
        2 => terminating(user),
        _ => user,
    };
    let node = case.any_node();
    case.run(node, user);
}

/// Mostly the new pod, as the controller of an object that is made after it.
fn owner(case: &mut Case) -> Value {
    let uid = if case.chance(80) { POD_UID } else { "another" };
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": "new", "uid": uid, "controller": case.chance(85)});
    json!({"metadata": {"ownerReferences": [owner]}})
}

pub fn ephemeral(case: &mut Case) {
    let template = json!({"spec": claim("", json!({}))["spec"]});
    push(
        &mut case.pod["spec"]["volumes"],
        json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}),
    );
    let host =
        json!({"key": HOST, "operator": "In", "values": [case.pick(&["@@-0", "@@-0", "@@-0", "@@-1"])]});
    let affinity = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [host]}]}}}});
    let claim = with(bound_claim(case, "new-scratch", affinity), owner(case));
    if case.chance(90) {
        case.after.push(claim);
    }
}

pub fn free_volumes(case: &mut Case) {
    let provisioner = if case.chance(15) { "example.com/any" } else { "kubernetes.io/no-provisioner" };
    let class = class(case, provisioner, json!({}));
    // No two sizes are equal, so that there is one right choice.
    let mut names = Vec::new();
    for size in ["3Gi", "2Gi"].into_iter().take(case.pick(&[1, 1, 2])) {
        let selector = case.chance(25).then(|| json!({"matchLabels": {"tier": "gold"}}));
        let spec = json!({"storageClassName": class, "resources": {"requests": {"storage": size}}, "selector": selector});
        let claim = claim(&case.fresh("claim"), json!({"spec": spec}));
        names.push(name(&claim).to_owned());
        use_claim(case, claim);
    }
    let mut sizes = ["1Gi", "2Gi", "3Gi", "4Gi", "5Gi"];
    case.rng.shuffle(&mut sizes);
    for (index, size) in sizes.into_iter().take(case.rng.usize(1..=5)).enumerate() {
        let free = json!({
            "metadata": {"labels": {"tier": case.pick(&["gold", "gold", "tin"])}},
            "spec": {"storageClassName": class, "capacity": {"storage": size}},
            "status": {"phase": "Available"},
        });
        let quirk = match case.rng.u8(..16) {
            0 => json!({"spec": {"storageClassName": "other"}}),
            1 => json!({"spec": {"accessModes": ["ReadOnlyMany"]}}),
            2 => json!({"spec": {"accessModes": ["ReadWriteMany", "ReadWriteOnce"]}}),
            3 => json!({"spec": {"volumeMode": "Block"}}),
            4 => json!({"status": {"phase": case.pick(&["Pending", "Released"])}}),
            5 => json!({"spec": {"claimRef": {"namespace": "@@", "name": "another"}}}),
            6 => terminating(json!({})),
            7 => json!({"spec": {"volumeAttributesClassName": "fast"}}),
            8..=10 => json!({"spec": {"nodeAffinity": {"required": case.node_selector()}}}),
            11 | 12 if index == 0 => json!({"spec": {"claimRef": {"namespace": "@@", "name": names[0]}}}),
            _ => json!({}),
        };
        let volume = volume(case, with(free, quirk));
        case.before.push(volume);
    }
}

pub fn provisioning(case: &mut Case) {
    const DRIVER: &str = "capacity.@@.example.com";
    let zones = case.pick(&[&["a", "b"][..], &["b", "c"], &["a", "b", "c"]]);
    let mut allowed = json!([{"matchLabelExpressions": [{"key": ZONE, "values": zones}]}]);
    if case.chance(30) {
        push(&mut allowed, json!({"matchLabelExpressions": [{"key": "disk", "values": ["ssd"]}]}));
    }
    let more = json!({"allowedTopologies": case.chance(50).then_some(allowed)});
    let class = class(case, DRIVER, more);
    if case.chance(70) {
        let spec = json!({"spec": {"storageCapacity": case.chance(80)}});
        case.before.push(with(object("CSIDriver", DRIVER), spec));
    }
    for _ in 0..case.rng.u8(1..=2) {
        let on = |node: &str| json!({"matchLabels": {HOST: node}});
        let capacity = json!({
            "storageClassName": if case.chance(90) { &class } else { "other" },
            "nodeTopology": case.pick(&[on("@@-0"), on("@@-0"), on("@@-1"), json!({}), Value::Null]),
            "capacity": case.pick(&[None, Some("1Gi"), Some("2Gi"), Some("9Gi"), Some("9Gi")]),
            "maximumVolumeSize": case.pick(&[None, None, Some("1Gi"), Some("2Gi")]),
        });
        let name = case.fresh("@@-other/capacity");
        case.before.push(with(object("CSIStorageCapacity", &name), capacity));
    }
    let elsewhere = case.chance(10).then_some("@@-1");
    let more =
        json!({"metadata": {"annotations": {SELECTED_NODE: elsewhere}}, "spec": {"storageClassName": class}});
    let claim = claim(&case.fresh("claim"), more);
    use_claim(case, claim);
}

pub fn limits(case: &mut Case) {
    const DRIVER: &str = "limited.@@.example.com";
    let mut driver = json!({"name": DRIVER, "nodeID": "one"});
    if case.chance(90) {
        driver["allocatable"] = json!({"count": case.rng.u8(1..=3)});
    }
    case.before.push(with(object("CSINode", "@@-0"), json!({"spec": {"drivers": [driver]}})));
    let mut claims = Vec::new();
    for _ in 0..4 {
        let (name, driver) =
            (case.fresh("claim"), if case.chance(90) { DRIVER } else { "other.example.com" });
        let claim = bound_claim(case, &name, json!({"spec": {"csi": {"driver": driver}}}));
        if case.chance(30) {
            let (source, node) = (
                json!({"persistentVolumeName": claim["spec"]["volumeName"]}),
                case.pick(&["@@-0", "@@-0", "@@-1"]),
            );
            let attachment = object("VolumeAttachment", &case.fresh("@@-attachment"));
            case.before.push(with(
                attachment,
                json!({"spec": {"attacher": driver, "nodeName": node, "source": source}}),
            ));
        }
        case.before.push(claim);
        claims.push(name);
    }
    let waiting = class(case, DRIVER, json!({}));
    let unbound = |case: &mut Case| {
        let claim = claim(&case.fresh("claim"), json!({"spec": {"storageClassName": waiting}}));
        case.before.push(claim.clone());
        name(&claim).to_owned()
    };
    for _ in 0..case.rng.u8(1..=3) {
        let claim = if case.chance(15) { unbound(case) } else { case.pick(&claims) };
        let node = usize::from(case.chance(15));
        case.run(node, json!({"spec": {"volumes": [mount(&claim)]}}));
    }
    case.rng.shuffle(&mut claims);
    claims.truncate(case.rng.usize(1..=2));
    if case.chance(25) {
        claims[0] = unbound(case);
    }
    for claim in claims {
        push(&mut case.pod["spec"]["volumes"], mount(&claim));
    }
}

pub fn resource_claims(case: &mut Case) {
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu"}});
    let mut claim =
        with(object("ResourceClaim", "@@/device"), json!({"spec": {"devices": {"requests": [request]}}}));
    if case.chance(90) {
        let device = json!({"request": "gpu", "driver": "example.com", "pool": "@@", "device": "one"});
        let selector = case.chance(60).then(|| case.node_selector());
        let other =
            case.chance(30).then(|| json!([{"resource": "pods", "name": "another", "uid": "another"}]));
        // Without a time, kube-scheduler 1.37 tries to add one, which the API server refuses.
        let allocation = json!({"devices": {"results": [device]}, "nodeSelector": selector, "allocationTimestamp": "2026-01-01T00:00:00Z"});
        claim = with(claim, json!({"status": {"allocation": allocation, "reservedFor": other}}));
    }
    if case.chance(30) {
        case.pod["spec"]["resourceClaims"] =
            json!([{"name": "gpu", "resourceClaimTemplateName": "template"}]);
        // A status without a claim's name says that none is needed.
        let made = case.chance(80).then_some("device");
        case.pod["status"] = json!({"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": made}]});
        claim = with(claim, owner(case));
        let owner = &claim["metadata"]["ownerReferences"][0];
        case.is_held_in_silence = made.is_some() && (owner["uid"] != POD_UID || owner["controller"] == false);
    } else {
        let name = if case.chance(90) { "device" } else { "absent" };
        case.pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": name}]);
        case.is_held_in_silence = name == "absent";
        if case.chance(10) {
            (claim, case.is_held_in_silence) = (terminating(claim), true);
        }
    }
    case.after.push(claim);
}
