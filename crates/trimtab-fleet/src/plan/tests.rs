//! The plans, on made-up objects and a made-up clock.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequestSpec};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    approval::{Verdict, judge},
    health::Findings,
    images::{ImageOverrides, Vector},
    liveness::LastSeen,
    manifest::Entry,
    permissions,
    placement::{Step, Wanted, steps, wanted},
    rollup,
};
use crate::api::{Condition, ControllerInstallation, ControllerRegistration, Seed, Status, names};

pub(super) fn typed<T: DeserializeOwned>(mut base: Value, more: Value) -> T {
    json_patch::merge(&mut base, &more);
    drop(more);
    serde_json::from_value(base).unwrap()
}

pub(crate) fn seed(more: Value) -> Seed {
    let spec = json!({ "provider": { "type": "metal", "region": "north" }, "dns": { "provider": { "type": "bind" } } });
    typed(json!({ "metadata": { "name": "a", "labels": { "tier": "gold" } }, "spec": spec }), more)
}

fn registration(name: &str, served: &Value, placement: Value) -> ControllerRegistration {
    let placement: Value =
        typed(json!({ "deploymentRefs": [{ "name": "chart" }, { "name": "unused" }] }), placement);
    let spec = json!({ "resources": served, "deployment": placement });
    typed(json!({ "metadata": { "name": name }, "spec": spec }), json!({}))
}

pub(crate) fn installation(name: &str, registration: &str, more: Value) -> ControllerInstallation {
    let spec = json!({ "registrationRef": { "name": registration }, "seedRef": { "name": "a" } });
    typed(json!({ "metadata": { "name": name }, "spec": spec }), more)
}

pub(super) fn deleting() -> Value {
    json!({ "metadata": { "deletionTimestamp": "2020-01-01T00:00:00Z" } })
}

#[test]
fn extensions_go_where_policy_selector_and_need_say() {
    let serving = |kind: &str, type_: &str| json!([{ "kind": kind, "type": type_ }]);
    let automatic = |type_: &str| json!([{ "kind": "Extension", "type": type_, "autoEnable": ["seed"] }]);
    let always_on =
        |tier: &str| json!({ "policy": "Always", "seedSelector": { "matchLabels": { "tier": tier } } });
    let all = [
        registration("always", &json!([]), always_on("gold")),
        registration("asked", &serving("Extension", "asked"), json!({})),
        registration(
            "assists",
            &json!([{ "kind": "Extension", "type": "unserved", "primary": false }]),
            json!({}),
        ),
        registration("automatic", &automatic("automatic"), json!({})),
        registration("dns", &serving("DNSRecord", "bind"), json!({})),
        registration("worker", &serving("Worker", "metal"), json!({})),
        registration("not-declined", &automatic("declined"), json!({})),
        registration("not-needed", &serving("Worker", "aws"), json!({})),
        registration("not-selected", &json!([]), always_on("tin")),
        registration(
            "not-without-shoots",
            &serving("Worker", "metal"),
            json!({ "policy": "AlwaysExceptNoShoots" }),
        ),
        registration("unreadable", &json!([]), always_on("no spaces")),
    ];
    let extensions =
        json!([{ "type": "asked" }, { "type": "unserved" }, { "type": "declined", "disabled": true }]);
    let found = wanted(&seed(json!({ "spec": { "extensions": extensions } })), &all.each_ref());
    assert_eq!(
        found.deployments.keys().collect::<Vec<_>>(),
        ["always", "asked", "assists", "automatic", "dns", "worker"]
    );
    assert!(found.deployments.values().all(|name| name == "chart"));
    assert_eq!(
        (found.undecided.into_keys().collect::<Vec<_>>(), found.unserved),
        (vec!["unreadable".into()], vec!["unserved".into()])
    );
    assert_eq!(wanted(&seed(deleting()), &all.each_ref()), Wanted::default());
}

#[test]
fn a_terminating_installation_is_not_replaced_and_a_mistake_uninstalls_nothing() {
    let always = |name| registration(name, &json!([]), json!({ "policy": "Always" }));
    let mistaken =
        registration("mistaken", &json!([]), json!({ "seedSelector": { "matchLabels": { "a b": "c" } } }));
    let wanted = wanted(&seed(json!({})), &[&always("going"), &always("new"), &always("twice"), &mistaken]);
    let existing = [
        installation("going-1", "going", deleting()),
        installation("mistaken-1", "mistaken", json!({})),
        installation("twice-1", "twice", json!({})),
        installation("twice-2", "twice", json!({})),
        installation("unwanted-1", "unwanted", json!({})),
    ];
    let told = steps(&wanted, &existing).into_iter().map(|step| match step {
        Step::Create { registration, .. } => format!("create {registration}"),
        Step::Keep { installation, .. } => format!("keep {}", trimtab::Key::of(installation)),
        Step::Delete(installation) => format!("delete {}", trimtab::Key::of(installation)),
    });
    assert_eq!(
        told.collect::<Vec<_>>(),
        ["keep twice-1", "delete twice-2", "delete unwanted-1", "create new"]
    );
}

#[test]
fn dependents_are_deleted_before_the_older_installations_that_they_need() {
    let needs =
        |name, on: &str| installation(name, name, json!({ "spec": { "dependsOn": [{ "name": on }] } }));
    let (none, existing) = (Wanted::default(), [needs("a", "absent"), needs("b", "a"), needs("c", "b")]);
    let deleted = steps(&none, &existing).into_iter().map(|step| match step {
        Step::Delete(installation) => installation.spec.registration_ref.name.as_str(),
        other => panic!("{other:?}"),
    });
    assert_eq!(deleted.collect::<Vec<_>>(), ["c", "b", "a"]);
}

#[test]
fn the_worst_fault_decides_and_its_offenders_are_named_in_order() {
    // Valid, Installed, Healthy and Progressing.
    let with = |name: &str, statuses: &str| {
        let types = [names::VALID, names::INSTALLED, names::HEALTHY, names::PROGRESSING];
        let conditions = types
            .iter()
            .zip(statuses.split_whitespace())
            .map(|(type_, it)| json!({ "type": type_, "status": it, "message": "m" }));
        installation(name, "r", json!({ "status": { "conditions": conditions.collect::<Vec<_>>() } }))
    };
    let mut all = vec![];
    for (name, statuses, reason, message) in [
        ("g", "True True True False", "AllExtensionsReady", "Every extension is ready."),
        ("f", "True True True True", "SomeExtensionsProgressing", "Still rolling out: f (m)."),
        (
            "e",
            "True True True",
            "NotAllExtensionsHealthy",
            "Not healthy: e (some of its conditions are missing).",
        ),
        ("d", "True False", "NotAllExtensionsInstalled", "Not installed: d (m)."),
        ("c", "", "NotAllExtensionsInstalled", "Not installed: c (its agent has not reported on it); d (m)."),
        ("b", "Unknown True True False", "NotAllExtensionsValid", "Not valid: b (m)."),
    ] {
        all.push(with(name, statuses));
        let condition = rollup::extensions_ready(&all, &[].into(), &[]);
        assert_eq!(
            (&*condition.reason, &*condition.message, condition.status),
            (reason, message, (name == "g").into())
        );
    }
}

#[test]
fn a_threshold_holds_a_fall_at_progressing_for_its_duration() {
    use Status::{False, Progressing, True};
    let mut conditions = crate::api::Conditions::default();
    let seen = [(0, false), (1, true), (10, false), (69, false), (70, false), (71, false), (72, true)].map(
        |(second, holds)| {
            let (now, new) = (Timestamp::from_second(second).unwrap(), Condition::new("A", holds, "R", ""));
            let (new, _) =
                rollup::with_threshold(new, conditions.get("A"), Some(Duration::from_mins(1)), now);
            conditions.set(new, now);
            conditions.status("A").unwrap()
        },
    );
    assert_eq!(seen, [False, True, Progressing, Progressing, False, False, True]);
}

#[test]
fn silence_is_counted_on_our_clock_and_only_while_we_could_hear() {
    let (start, mut last_seen) = (Instant::now(), LastSeen::default());
    let (at, renewal) =
        (|second| start + Duration::from_secs(second), |second| Timestamp::from_second(second).ok());
    assert_eq!(last_seen.silence("a", at(100)).as_secs(), 0);
    last_seen.saw("a", renewal(9000), at(110));
    last_seen.saw("a", renewal(9000), at(120));
    last_seen.saw("a", None, at(125));
    assert_eq!(last_seen.silence("a", at(130)).as_secs(), 20);
    // The agent's clock is set back.
    last_seen.saw("a", renewal(5), at(131));
    assert_eq!(last_seen.silence("a", at(140)).as_secs(), 9);
    last_seen.note_outage(at(200));
    assert_eq!(last_seen.silence("a", at(203)).as_secs(), 3);
}

#[test]
fn only_a_member_s_exact_request_for_its_own_name_is_approved() {
    let verdict = |change: &dyn Fn(&mut CertificateParams, &mut CertificateSigningRequestSpec)| {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, names::user("a"));
        params.distinguished_name.push(DnType::OrganizationName, names::AGENTS);
        let mut spec = CertificateSigningRequestSpec {
            signer_name: names::SIGNER.into(),
            usages: Some(names::USAGES.iter().rev().map(|it| (*it).into()).collect()),
            username: Some(names::user("a")),
            ..Default::default()
        };
        change(&mut params, &mut spec);
        spec.request = ByteString(
            params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap().into(),
        );
        judge(&spec)
    };
    let invited = |name: &'static str| {
        move |_: &mut CertificateParams, spec: &mut CertificateSigningRequestSpec| {
            (spec.username, spec.groups) =
                (None, Some(vec![names::INVITED.into(), format!("{}:{name}", names::INVITED)]));
        }
    };
    assert_eq!([verdict(&|_, _| ()), verdict(&invited("a"))], [Verdict::Approve, Verdict::Approve]);
    assert_eq!(verdict(&|it, _| it.distinguished_name.push(DnType::CommonName, "alice")), Verdict::NotOurs);
    for (denied, why) in [
        (verdict(&invited("b")), "nor invited"),
        (verdict(&|_, it| it.username = Some(names::user("b"))), "nor invited"),
        (
            verdict(&|it, _| it.distinguished_name.push(DnType::OrganizationName, "system:nodes")),
            "the subject",
        ),
        (verdict(&|it, _| it.distinguished_name.push(DnType::CountryName, "NL")), "the subject"),
        (
            verdict(&|it, _| it.subject_alt_names = vec![rcgen::SanType::IpAddress([127, 0, 0, 1].into())]),
            "alternative names",
        ),
        (verdict(&|_, it| it.usages.as_mut().unwrap().push("server auth".into())), "the usages"),
    ] {
        assert!(matches!(&denied, Verdict::Deny(text) if text.contains(why)), "{denied:?} for {why}");
    }
}

#[test]
fn a_member_without_installations_may_touch_none_rather_than_all() {
    let unnamed = permissions::cluster_rules("a", &[], false)
        .into_iter()
        .filter(|rule| rule.resource_names.as_ref().is_none_or(Vec::is_empty));
    let unnamed =
        unnamed.map(|rule| format!("{} {}", rule.verbs.join(","), rule.resources.unwrap().join(",")));
    assert_eq!(
        unnamed.collect::<Vec<_>>(),
        [
            "list,watch controllerinstallations",
            "create,patch events",
            "create,get certificatesigningrequests",
            "create certificatesigningrequests/seedclient"
        ]
    );
}

#[test]
fn an_invitation_lasts_until_its_end_and_without_one_for_ever() {
    let now = Timestamp::from_second(60).unwrap();
    let ends = [Some("1970-01-01T00:03:00Z"), Some("1970-01-01T00:00:59Z"), None];
    assert_eq!(
        ends.map(|end| permissions::time_left(end, now)),
        [Some(Duration::from_mins(2)), None, Some(Duration::MAX)]
    );
}

#[test]
fn a_secret_is_copied_with_its_labels_and_annotations_unless_it_is_an_account_s_token() {
    let copy = |more: Value| {
        let metadata = json!({
            "name": "s", "namespace": "garden", "uid": "1",
            "labels": { names::ROLE: "default-domain", names::MEMBER: "b", "own": "label" },
            "annotations": { "own": "note", "kubectl.kubernetes.io/last-applied-configuration": "{}" },
        });
        permissions::copy_for("a", typed(json!({ "metadata": metadata }), more), false)
    };
    assert_eq!(
        json!(copy(json!({})).unwrap().metadata),
        json!({
            "name": "s", "namespace": "seed-a", "annotations": { "own": "note" },
            "labels": { names::ROLE: "default-domain", names::MEMBER: "a", "own": "label" },
        })
    );
    assert_eq!(copy(json!({ "type": "kubernetes.io/service-account-token" })), None);
    assert_eq!(copy(json!({ "metadata": { "labels": { names::ROLE: "kubeconfig" } } })), None);
}

#[test]
fn the_closest_image_wins_and_an_override_inherits_its_tag() {
    let own = json!({ "images": [
        { "name": "exact", "repository": "any" },
        { "name": "exact", "repository": "range", "targetVersion": ">= 1.30 < 1.40" },
        { "name": "exact", "repository": "exact", "targetVersion": "v1.34.3", "tag": "1" },
        { "name": "range", "repository": "old", "runtimeVersion": "1.34.2" },
        { "name": "range", "repository": "any" },
        { "name": "range", "repository": "range", "runtimeVersion": "< 1.20 || 1.34.x" },
        { "name": "unfit", "repository": "other", "architectures": ["s390x"] },
        { "name": "pinned", "repository": "origin", "tag": "sha256:abc" },
    ] });
    let overrides = ImageOverrides::default()
        .images("images: [{name: pinned, repository: mirror}, {name: new, ref: 'a:b'}]")
        .unwrap();
    let vector = typed::<Vector>(own, json!({})).overridden(&overrides);
    let resolved = vector.resolve(&super::kubernetes_release("v1.34.3-eks-1").unwrap(), "amd64").unwrap();
    assert_eq!(
        json!(resolved),
        json!({ "exact": "exact:1", "range": "range:v1.34.3", "pinned": "mirror@sha256:abc", "new": "a:b" })
    );
    let mistake =
        ImageOverrides::default().images("images:\n- {name: a, targetVersion: '>= soon'}").unwrap_err();
    assert!(mistake.cause.contains("not a version constraint"), "{mistake}");
}

#[test]
fn a_workload_can_be_healthy_while_it_rolls_out() {
    let available = json!([{ "type": "Available", "status": "True" }]);
    for (resource, status, expected) in [
        (
            "deployments",
            json!({ "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2, "conditions": available }),
            [true, false],
        ),
        (
            "deployments",
            json!({ "replicas": 3, "updatedReplicas": 2, "availableReplicas": 2, "conditions": available }),
            [true, true],
        ),
        ("deployments", json!({}), [false, true]),
        ("statefulsets", json!({ "readyReplicas": 2, "updatedReplicas": 1 }), [true, true]),
        ("statefulsets", json!({ "readyReplicas": 1, "updatedReplicas": 2 }), [false, false]),
        (
            "daemonsets",
            json!({ "desiredNumberScheduled": 3, "numberAvailable": 2, "updatedNumberScheduled": 3 }),
            [false, false],
        ),
    ] {
        let entry = Entry {
            group: "apps".into(),
            resource: resource.into(),
            namespace: "n".into(),
            name: "a".into(),
        };
        let mut findings = Findings::default();
        findings.add(&entry, Some(&json!({ "spec": { "replicas": 2 }, "status": status })));
        assert_eq!(
            findings.conditions().map(|it| it.status == Status::True),
            expected,
            "{resource} {status}"
        );
    }
}
