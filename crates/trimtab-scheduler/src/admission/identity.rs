//! What to add to a pod, or to a workload's template of one, and who may state an identity themselves.

use std::collections::BTreeMap;

use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    config::{AdmissionSettings, Config, NamespaceFilter},
    facts::{self, Labels, UserInfo},
    names::{self, ALLOW_PREEMPTION, APP_ID, LEGACY_APP_ID, SCHEDULERS, SchedulerNames, USER_INFO},
};

type Map = BTreeMap<String, String>;

/// The kinds whose controllers copy a template, and with it the identity.
const WORKLOADS: [&str; 7] =
    ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "CronJob"];
/// Pods of these classes must not wait in a queue, and may preempt anywhere, so they stay with their own scheduler.
const SYSTEM_CLASSES: [&str; 2] = ["system-cluster-critical", "system-node-critical"];

/// A pod, or the template of one.
#[derive(Debug)]
pub(super) struct Template<'a> {
    metadata: Metadata,
    pub spec: Spec,
    /// As it was sent. A pod's lacks its metadata.
    whole: &'a Value,
    /// Whether the object that has it was made from another workload's template.
    is_copied: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Metadata {
    labels: Map,
    annotations: Map,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    scheduler_name: String,
    #[serde(rename = "nodeName")]
    node: String,
    pub priority_class_name: String,
}

fn template_path(kind: &str) -> &'static str {
    match kind {
        "Pod" => "",
        "CronJob" => "/spec/jobTemplate/spec/template",
        _ => "/spec/template",
    }
}

impl<'a> Template<'a> {
    pub fn of(kind: &str, object: &'a DynamicObject) -> Result<Self, serde_json::Error> {
        let whole = object.data.pointer(template_path(kind)).unwrap_or(&Value::Null);
        let metadata = if kind == "Pod" {
            Metadata { labels: object.labels().clone(), annotations: object.annotations().clone() }
        } else {
            Option::deserialize(&whole["metadata"])?.unwrap_or_default()
        };
        let mut controllers = object.owner_references().iter().filter(|it| it.controller == Some(true));
        let is_copied = controllers.any(|it| WORKLOADS.contains(&it.kind.as_str()));
        let spec = Option::deserialize(&whole["spec"])?.unwrap_or_default();
        Ok(Self { metadata, spec, whole, is_copied })
    }

    fn identity(&self) -> Option<&String> {
        self.metadata.annotations.get(USER_INFO).filter(|it| !it.is_empty())
    }

    fn has_app_id(&self) -> bool {
        let Metadata { labels, annotations } = &self.metadata;
        trimtab_api::pod::application(|key| labels.get(key), |key| annotations.get(key)).is_some()
    }
}

pub(super) struct Submission<'a> {
    pub kind: &'a str,
    pub user: &'a str,
    pub groups: &'a [String],
    pub template: &'a Template<'a>,
    /// Of an update.
    pub old: Option<&'a Template<'a>>,
}

impl Submission<'_> {
    /// Whether it changes a workload's template, and so the pods that are made from now on.
    fn changes_template(&self) -> bool {
        self.kind != "Pod" && self.old.is_some_and(|old| old.whole != self.template.whole)
    }
}

pub(super) struct Environment<'a> {
    pub schedulers: &'a SchedulerNames,
    pub takeover: bool,
    pub config: &'a Config,
    pub namespace: &'a str,
    pub namespace_annotations: &'a Labels,
    /// Those of the template's priority class.
    pub class_annotations: &'a Labels,
}

impl Environment<'_> {
    fn is_within(&self, filter: &NamespaceFilter, unless_annotated: &str) -> bool {
        let overruled =
            self.namespace_annotations.get(unless_annotated).and_then(|it| it.to_lowercase().parse().ok());
        overruled.unwrap_or_else(|| filter.includes(self.namespace))
    }

    fn is_processed(&self) -> bool {
        self.is_within(&self.config.admission.processed, names::ENABLE_NAMESPACE)
    }

    fn is_named_by(&self, template: &Template<'_>) -> bool {
        self.schedulers.contains(&template.spec.scheduler_name)
    }

    /// Whether we are to place such a pod. One that has its node needs no scheduler.
    fn is_ours(&self, template: &Template<'_>) -> bool {
        let is_exempt = template.metadata.labels.get("app").is_some_and(|app| app == "yunikorn")
            || SYSTEM_CLASSES.contains(&template.spec.priority_class_name.as_str());
        self.is_named_by(template)
            || (self.takeover && self.is_processed() && !is_exempt && template.spec.node.is_empty())
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Additions {
    pub take_over: bool,
    pub labels: Map,
    pub annotations: Map,
}

impl Additions {
    pub fn apply(self, kind: &str, object: &mut DynamicObject) {
        if kind == "Pod" {
            if !self.labels.is_empty() {
                object.labels_mut().extend(self.labels);
            }
            if !self.annotations.is_empty() {
                object.annotations_mut().extend(self.annotations);
            }
            if let (true, Some(Value::Object(spec))) = (self.take_over, object.data.get_mut("spec")) {
                spec.insert("schedulerName".into(), SCHEDULERS[0].into());
            }
        } else if let Some(template) = object.data.pointer_mut(template_path(kind))
            && !self.annotations.is_empty()
        {
            json_patch::merge(template, &json!({"metadata": {"annotations": self.annotations}}));
        }
    }
}

/// An error is the reason to refuse the request.
pub(super) fn decide(
    submission: &Submission<'_>,
    environment: &Environment<'_>,
) -> Result<Additions, String> {
    let (template, mut additions) = (submission.template, Additions::default());
    if !environment.is_ours(template) {
        return Ok(additions);
    }
    // A stated identity is checked even where nothing is added, since the scheduler will trust it.
    let identity = identity_to_add(submission, environment)?;
    if submission.old.is_none() || submission.changes_template() {
        let annotations = (&template.metadata.annotations).into();
        facts::check_template(&template.whole["spec"], &annotations, environment.config.settings.gangs)?;
    }
    if !environment.is_processed() {
        return Ok(additions);
    }
    additions.annotations.extend(identity.map(|identity| (USER_INFO.into(), identity)));
    if submission.kind != "Pod" || submission.old.is_some() {
        return Ok(additions);
    }
    additions.take_over = !environment.is_named_by(template);
    if !template.has_app_id()
        && environment.is_within(&environment.config.admission.labelled, names::GENERATE_APP_ID)
    {
        let id = names::generated_app_id(environment.namespace, environment.config.settings.unique_app_ids);
        additions.labels.extend([APP_ID, LEGACY_APP_ID].map(|label| (label.into(), id.clone())));
    }
    if !template.metadata.annotations.contains_key(ALLOW_PREEMPTION) {
        let of_class = environment.class_annotations.get(ALLOW_PREEMPTION);
        additions.annotations.extend(of_class.map(|value| (ALLOW_PREEMPTION.into(), value.to_string())));
    }
    Ok(additions)
}

fn identity_to_add(
    submission: &Submission<'_>,
    environment: &Environment<'_>,
) -> Result<Option<String>, String> {
    let (Submission { kind, user, groups, template, old }, settings) =
        (submission, &environment.config.admission);
    let is_system = settings.system_users.match_any(user);
    // A Deployment whose ReplicaSet differs from its template makes another, without end.
    if settings.bypass_auth || (*kind == "ReplicaSet" && is_system) {
        return Ok(None);
    }
    let own = format!(r#"{{"user":{},"groups":{}}}"#, json!(user), json!(groups));
    // What a template said while it was not ours was never checked.
    match (template.identity(), old.filter(|old| environment.is_ours(old)).map(Template::identity)) {
        // It was made before the webhooks, and its pods are replaced now anyway. A Job's template is changed by operators.
        (None, Some(None)) if submission.changes_template() && !is_system && *kind != "Job" => Ok(Some(own)),
        (new, Some(old)) if new == old => Ok(None),
        (_, Some(_)) if *kind == "Pod" => {
            Err(format!("the annotation {USER_INFO} of a pod cannot be changed"))
        }
        // This is what the validating webhook sees after the mutating one.
        (Some(stated), _) if *stated == own => Ok(None),
        (Some(stated), _) => check_stated(stated, user, groups, settings).map(|()| None),
        // Replacing a workload with its original manifest neither changes its owner nor restarts its pods.
        (None, Some(old)) => Ok(old.cloned()),
        // Its workload has no identity, and the controller's own would lend it that account's permissions.
        (None, None) if is_system && template.is_copied => Ok(None),
        (None, None) => Ok(Some(own)),
    }
}

fn check_stated(
    stated: &str,
    user: &str,
    groups: &[String],
    settings: &AdmissionSettings,
) -> Result<(), String> {
    if settings.trust_controllers && settings.system_users.match_any(user) {
        return Ok(());
    }
    if !settings.external_users.match_any(user)
        && !groups.iter().any(|it| settings.external_groups.match_any(it))
    {
        return Err(format!(
            "user {user:?} may not set the annotation {USER_INFO}; remove it, or have the user listed in \
             admissionController.accessControl.externalUsers"
        ));
    }
    let malformed =
        || format!(r#"the annotation {USER_INFO} must be JSON such as {{"user":"sue","groups":["dev"]}}"#);
    UserInfo::read(stated).map(drop).ok_or_else(malformed)
}
