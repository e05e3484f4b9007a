//! The webhooks' decisions, without a server.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{
    edits::validate,
    identity::{Additions, Environment, Submission, Template, decide},
};
use crate::{
    config::Config,
    names::{ALLOW_PREEMPTION, APP_ID, ENABLE_NAMESPACE, GENERATE_APP_ID, USER_INFO},
};

const SUE: &str = r#"{"user":"sue","groups":["dev"]}"#;
const BOB: &str = r#"{"user":"bob"}"#;
const CONTROLLER: &str = "system:serviceaccount:kube-system:job-controller";

fn pairs(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

fn map(data: &[(&str, &str)]) -> ConfigMap {
    ConfigMap { data: Some(pairs(data)), ..ConfigMap::default() }
}

fn template(scheduler: &str, identity: &str) -> Value {
    json!({"metadata": {"annotations": {USER_INFO: identity}}, "spec": {"schedulerName": scheduler}})
}

#[derive(Clone, Copy)]
struct Case<'a> {
    kind: &'a str,
    user: &'a str,
    namespace: &'a str,
    takeover: bool,
    /// A key under `admissionController.`, and its value.
    setting: (&'a str, &'a str),
    /// Of the namespace and of the priority class.
    annotations: &'a [(&'a str, &'a str)],
}

const POD: Case<'_> = Case {
    kind: "Pod",
    user: "sue",
    namespace: "team",
    takeover: false,
    setting: ("", ""),
    annotations: &[],
};

impl Case<'_> {
    fn decide(self, new: Value, old: Option<Value>) -> Result<Additions, String> {
        let settings = map(&[(&format!("admissionController.{}", self.setting.0), self.setting.1)]);
        let object = |template: Value| -> DynamicObject {
            let whole = if self.kind == "Pod" {
                template
            } else {
                json!({"metadata": {}, "spec": {"template": template}})
            };
            serde_json::from_value(whole).unwrap()
        };
        let (new, old, annotations) = (object(new), old.map(object), (&pairs(self.annotations)).into());
        let read = |object| Template::of(self.kind, object).unwrap();
        let (template, old, groups) = (read(&new), old.as_ref().map(read), ["dev".into()]);
        decide(
            &Submission {
                kind: self.kind,
                user: self.user,
                groups: &groups,
                template: &template,
                old: old.as_ref(),
            },
            &Environment {
                schedulers: &crate::names::SchedulerNames::default(),
                takeover: self.takeover,
                config: &Config::from_maps(None, Some(&settings)).unwrap(),
                namespace: self.namespace,
                namespace_annotations: &annotations,
                class_annotations: &annotations,
            },
        )
    }

    fn create(self, scheduler: &str, identity: &str) -> Result<Additions, String> {
        self.decide(template(scheduler, identity), None)
    }

    fn stamp(self, old: (&str, &str), identity: &str) -> Result<Option<String>, String> {
        let additions = self.decide(template("trimtab", identity), Some(template(old.0, old.1)));
        additions.map(|mut it| it.annotations.remove(USER_INFO))
    }
}

#[test]
fn a_pod_that_names_us_gets_its_sender_an_id_and_its_class_s_preemption() {
    let added = Case { annotations: &[(ALLOW_PREEMPTION, "false")], ..POD }.create("yunikorn", "").unwrap();
    let id = "yunikorn-team-autogen";
    let labels = pairs(&[(APP_ID, id), ("applicationId", id)]);
    let annotations = pairs(&[(USER_INFO, SUE), (ALLOW_PREEMPTION, "false")]);
    assert_eq!(added, Additions { take_over: false, labels, annotations });

    let id = |case: Case<'_>| case.create("trimtab", "").unwrap().labels.remove(APP_ID);
    assert_eq!(
        id(Case { setting: ("filtering.generateUniqueAppId", "true"), ..POD }).unwrap(),
        "team-uniqueautogen"
    );
    assert!(id(Case { namespace: &"n".repeat(53), ..POD }).unwrap().ends_with('n'));
    let unlabelled = Case { setting: ("filtering.noLabelNamespaces", "^x$, ^te"), ..POD };
    assert_eq!(id(unlabelled), None);
    assert!(id(Case { annotations: &[(GENERATE_APP_ID, "true")], ..unlabelled }).is_some());
    let spark =
        json!({"metadata": {"labels": {"spark-app-selector": "a"}}, "spec": {"schedulerName": "trimtab"}});
    assert_eq!(POD.decide(spark, None).unwrap().labels, pairs(&[]));
}

#[test]
fn other_pods_are_taken_over_only_when_asked_and_within_the_filters() {
    let taking = Case { takeover: true, ..POD };
    let is_taken = |case: Case<'_>| case.create("default-scheduler", "").unwrap().take_over;
    assert_eq!(POD.create("default-scheduler", BOB), Ok(Additions::default()));
    assert!(is_taken(taking));
    assert!(!is_taken(Case { namespace: "kube-system", ..taking }));
    assert!(is_taken(Case {
        namespace: "kube-system",
        setting: ("filtering.bypassNamespaces", ""),
        ..taking
    }));
    assert!(!is_taken(Case { setting: ("filtering.processNamespaces", "^spark-"), ..taking }));
    assert!(!is_taken(Case { annotations: &[(ENABLE_NAMESPACE, "false")], ..taking }));
    for exempt in [
        json!({"metadata": {"labels": {"app": "yunikorn"}}}),
        json!({"metadata": {}, "spec": {"nodeName": "one"}}),
    ] {
        assert_eq!(taking.decide(exempt, None), Ok(Additions::default()));
    }
}

#[test]
fn only_those_who_are_trusted_may_state_an_identity() {
    let may = |case: Case<'_>| case.create("trimtab", BOB).is_ok();
    assert!(!may(POD) && !may(Case { namespace: "kube-system", ..POD }) && !may(Case { kind: "Job", ..POD }));
    assert!(may(Case { user: CONTROLLER, ..POD }));
    assert!(!may(Case { user: CONTROLLER, setting: ("accessControl.trustControllers", "false"), ..POD }));
    assert!(may(Case { setting: ("accessControl.externalUsers", "^sue$"), ..POD }));
    let by_group = Case { setting: ("accessControl.externalGroups", "ops,dev"), ..POD };
    assert!(may(by_group) && by_group.create("trimtab", "bob").unwrap_err().contains("must be JSON"));
    let bypass = Case { setting: ("accessControl.bypassAuth", "true"), ..POD };
    assert!(may(bypass) && bypass.create("trimtab", "").unwrap().annotations.is_empty());
    let by_deployment = Case { kind: "ReplicaSet", user: CONTROLLER, ..POD };
    assert_eq!(by_deployment.create("trimtab", ""), Ok(Additions::default()));
}

#[test]
fn an_update_keeps_the_identity_unless_it_was_never_checked() {
    let (ours, workload) = (("trimtab", BOB), Case { kind: "Deployment", ..POD });
    assert!(Case { user: CONTROLLER, ..POD }.stamp(ours, SUE).is_err() && POD.stamp(ours, "").is_err());
    assert_eq!(workload.stamp(ours, BOB), Ok(None));
    assert_eq!(workload.stamp(ours, ""), Ok(Some(BOB.into())));
    assert_eq!(workload.stamp(("trimtab", ""), ""), Ok(None));
    assert!(workload.stamp(("trimtab", SUE), BOB).is_err());
    assert_eq!(workload.stamp(ours, SUE), Ok(None));
    assert!(workload.stamp(("default-scheduler", BOB), BOB).is_err());
    assert_eq!(workload.stamp(("default-scheduler", ""), ""), Ok(Some(SUE.into())));
}

#[test]
fn an_edit_is_validated_with_the_other_map_and_two_bad_maps_can_be_fixed() {
    let [good, bad] = ["5", "none"].map(|qps| map(&[("kubernetes.qps", qps)]));
    assert!(validate(1, &bad, Some(&good), None).is_err());
    assert_eq!(validate(1, &bad, Some(&bad), None), Ok(vec![]));
    assert_eq!(validate(0, &bad, None, Some(&good)), Ok(vec![]));
    let uncovered = validate(1, &map(&[]), Some(&good), Some(&bad)).unwrap_err();
    assert_eq!(uncovered.map, Some("yunikorn-defaults"));
    let also_bad = map(&[("kubernetes.burst", "none")]);
    assert!(validate(1, &good, Some(&bad), Some(&also_bad)).unwrap()[0].contains("kubernetes.burst"));
}
