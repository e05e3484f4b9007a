//! When the API server calls each webhook, and what it does if the call fails.
//!
//! The mutating webhooks fail open, so that the built-in controllers and others' workloads never wait for us. A
//! validating one that fails closed follows each, for the requests that would otherwise store a wrong identity.
//! Match conditions exclude other schedulers' workloads, so those requests never call us.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        admissionregistration::v1::RuleWithOperations,
        apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
        batch::v1::{CronJob, Job},
        core::v1::{ConfigMap, Pod, ReplicationController},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::api::DynamicObject;
use serde_json::json;
use trimtab::{
    Failure, ResourceType,
    webhook::{
        Operation::{Create, Update},
        Refusal, Request, Rules, Webhook, not_sent_by,
    },
};

use super::Handlers;
use crate::{
    config::MAPS,
    controller::configuration::Configs,
    facts::TenantTerms,
    names::{self, QUEUE_TERMS, SchedulerNames, USER_INFO},
};

/// The default `systemUsers`. They only copy an identity from an object that was checked.
const NOT_A_CONTROLLER: &str = "request.userInfo.username != 'system:kube-controller-manager' \
                                && !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')";

/// Where a kind has its pod, as CEL's optional selections.
#[derive(Clone, Copy)]
struct Template(&'static str);

const POD: Template = Template("");
const WORKLOAD: Template = Template(".?spec.?template");
const CRON_JOB: Template = Template(".?spec.?jobTemplate.?spec.?template");

// JSON's strings and lists are CEL's too.
impl Template {
    fn names_us(self, schedulers: &SchedulerNames) -> String {
        format!(
            "object{}.?spec.?schedulerName.orValue('') in {}",
            self.0,
            json!(schedulers.all().collect::<Vec<_>>())
        )
    }

    fn identity_in(self, object: &str) -> String {
        format!("{object}{}.?metadata.?annotations[?'{USER_INFO}'].orValue('')", self.0)
    }

    fn is_new_or_changes_identity(self) -> String {
        format!("oldObject == null || {} != {}", self.identity_in("object"), self.identity_in("oldObject"))
    }

    fn is_new_or_changed(self) -> String {
        format!("oldObject == null || object{0}.orValue({{}}) != oldObject{0}.orValue({{}})", self.0)
    }
}

fn name(stem: &str) -> String {
    format!("{stem}.scheduler.trimtab.dev")
}

fn on_workloads(hook: Webhook) -> Webhook {
    hook.on::<Deployment>([Create, Update])
        .on::<ReplicaSet>([Create, Update])
        .on::<ReplicationController>([Create, Update])
        .on::<StatefulSet>([Create, Update])
        .on::<DaemonSet>([Create, Update])
        .on::<Job>([Create, Update])
}

fn pod_rule() -> RuleWithOperations {
    Rules::rule(&ResourceType::of::<Pod>(), None, [Create, Update])
}

impl Handlers {
    /// All the webhooks, and the rules that [`guard_pods`] is to keep.
    pub(super) fn webhooks(self: &Arc<Self>) -> (Vec<Webhook>, Rules) {
        let pod_guard = self
            .for_pods(self.guard("podidentities"))
            .condition("ours", &POD.names_us(&self.options.schedulers));
        let pod_rules = pod_guard.rules();
        let mut hooks = vec![
            self.for_pods(self.mutator("pods", POD)).rule(pod_rule()),
            on_workloads(self.mutator("workloads", WORKLOAD)),
            self.mutator("cronjobs", CRON_JOB).on::<CronJob>([Create, Update]),
            pod_guard,
            on_workloads(self.workload_guard("workloadidentities", WORKLOAD)),
            self.workload_guard("cronjobidentities", CRON_JOB).on::<CronJob>([Create, Update]),
            self.resizes(),
            self.configuration(),
        ];
        hooks.extend(self.options.tenant_queues.then(quota_terms));
        (hooks, pod_rules)
    }

    /// With a takeover, whether the request is in a namespace that may be taken. Our own pods must be placed while we are down.
    fn may_take_over(&self) -> Option<String> {
        self.options.takeover.then(|| format!("request.namespace != {}", json!(self.own_namespace)))
    }

    fn mutator(self: &Arc<Self>, stem: &str, template: Template) -> Webhook {
        let (handlers, names_us) = (self.clone(), template.names_us(&self.options.schedulers));
        let is_ours =
            self.may_take_over().map_or_else(|| names_us.clone(), |may| format!("{may} || {names_us}"));
        Webhook::mutating(&name(stem), move |request| handlers.clone().identify(request))
            .condition("ours", &is_ours)
            .fail_open()
    }

    fn guard(self: &Arc<Self>, stem: &str) -> Webhook {
        let handlers = self.clone();
        Webhook::validating(&name(stem), move |request| handlers.clone().check_identity(request))
            .condition("not-a-controller", NOT_A_CONTROLLER)
    }

    /// A workload that is only taken over may be made while we are down, unless it states an identity.
    fn workload_guard(self: &Arc<Self>, stem: &str, template: Template) -> Webhook {
        let named =
            format!("{} && ({})", template.names_us(&self.options.schedulers), template.is_new_or_changed());
        let or_taken = |may| {
            let (stated, is_new) = (template.identity_in("object"), template.is_new_or_changes_identity());
            format!("{named} || {may} && {stated} != '' && ({is_new})")
        };
        self.guard(stem).condition("ours", &self.may_take_over().map_or_else(|| named.clone(), or_taken))
    }

    fn for_pods(&self, hook: Webhook) -> Webhook {
        // A placeholder carries the identity of its gang.
        let is_placeholder =
            format!("{} in object.metadata.?annotations.orValue({{}})", json!(names::PLACEHOLDER));
        hook.condition(
            "not-our-placeholder",
            &format!("{} || !({is_placeholder})", not_sent_by(&self.options.identity)),
        )
        .condition("new-or-changing-identity", &POD.is_new_or_changes_identity())
    }

    fn resizes(self: &Arc<Self>) -> Webhook {
        let handlers = self.clone();
        let is_bound = "object.spec.?nodeName.orValue('') != ''";
        Webhook::validating(&name("resizes"), move |request| handlers.clone().validate_resize(request))
            .rule(Rules::rule(&ResourceType::of::<Pod>(), Some("resize"), [Update]))
            .condition("ours", &POD.names_us(&self.options.schedulers))
            .condition("not-for-a-loan", &format!("{} || {is_bound}", not_sent_by(&self.options.identity)))
            .with_side_effects()
    }

    /// It fails open, so that no repair of the configuration waits for us.
    fn configuration(self: &Arc<Self>) -> Webhook {
        let (handlers, namespace) = (self.clone(), self.options.config_namespace.clone());
        Webhook::validating(&name("configuration"), move |request| handlers.clone().validate_edit(request))
            .on::<ConfigMap>([Create, Update])
            .namespace_selector(LabelSelector {
                match_labels: Some([("kubernetes.io/metadata.name".into(), namespace)].into()),
                match_expressions: None,
            })
            .condition("ours", &format!("request.?name.orValue('') in {}", json!(MAPS)))
            .fail_open()
    }
}

/// Enables the validating webhook for pods only while the configuration depends on identities. Otherwise pods need no
/// second call, and can be created while no replica runs.
pub(super) async fn guard_pods(rules: Rules, mut configs: Configs) -> Result<(), Failure> {
    loop {
        if let Some(config) = configs.borrow_and_update().clone() {
            let is_needed = !config.admission.bypass_auth && config.partition.depends_on_identity();
            rules.set(Vec::from_iter(is_needed.then(pod_rule)));
        }
        if configs.changed().await.is_err() {
            return Ok(());
        }
    }
}

/// Refuses a mistake in a queue's terms, but no other change to a quota that has one already.
fn quota_terms() -> Webhook {
    let validate = |request: Request<DynamicObject>| {
        let [new, old] = [request.object, request.old_object].map(|quota| {
            let annotations = quota.and_then(|it| it.metadata.annotations).unwrap_or_default();
            TenantTerms::annotated(annotations.iter().map(|(key, value)| (&**key, &**value))).problem
        });
        std::future::ready(
            new.filter(|it| Some(it) != old.as_ref()).map(Refusal::forbidden).map_or(Ok(()), Err),
        )
    };
    Webhook::validating(&name("quotas"), validate)
        .rule(Rules::rule(&crate::controller::hierarchical_quotas(), None, [Create, Update]))
        .condition(
            "ours",
            &format!("object.metadata.?annotations.orValue({{}}).exists(it, it.startsWith('{QUEUE_TERMS}'))"),
        )
        .fail_open()
}
