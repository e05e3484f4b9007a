//! The webhooks: when the API server calls each, and the reads that their decisions need.
//!
//! All fail open, so that no pod and no repair of the configuration waits for us. What is not ours is left out
//! by conditions in the configuration, and costs its sender no call.

mod edits;
mod identity;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1::{ConfigMap, Namespace, Pod},
    scheduling::v1::PriorityClass,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::watch, time::timeout};
use trimtab::{
    Component, Informer, Key, Kind, Manager,
    webhook::{
        Admission, Allowed,
        Operation::{Create, Update},
        Refusal, Request, Rules, Webhook,
    },
};

use self::identity::{Submission, Surroundings, Template};
use crate::{
    config::{Config, MAPS},
    names::{self, QUEUE_TERMS, SCHEDULERS, USER_INFO},
};

/// How long a request waits for each thing that it needs. It then goes on without, since an answer that came
/// after the API server's timeout would let the request through unchecked.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Options {
    /// Whether pods that name another scheduler become ours.
    pub takeover: bool,
    /// Whether hierarchical quotas give the terms of queues.
    pub tenant_queues: bool,
    pub config_namespace: String,
    /// The user that we run as.
    pub identity: String,
    /// The last good configuration, once there is one.
    pub config: watch::Receiver<Option<Arc<Config>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotated {
    metadata: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    annotations: BTreeMap<String, String>,
}

struct Shell {
    options: Options,
    own_namespace: String,
    namespaces: Informer<Annotated>,
    priority_classes: Informer<Annotated>,
}

pub fn add(manager: &Manager, component: &Component, options: Options) -> Result<(), crate::Error> {
    let (cluster, namespace) = (manager.cluster(), options.config_namespace.clone());
    let quotas = options.tenant_queues.then(quota_terms);
    let shell = Arc::new(Shell {
        options,
        own_namespace: manager.namespace().into(),
        namespaces: cluster.informer::<Namespace>()?.view(),
        priority_classes: cluster.informer::<PriorityClass>()?.view(),
    });
    let identity = |name: &str, template: &str| {
        let handler = shell.clone();
        Webhook::mutating(&format!("{name}.scheduler.trimtab.dev"), move |request| {
            handler.clone().identify(request)
        })
        .condition("ours", &shell.is_ours(template))
    };
    let pods = identity("pods", "object")
        .on::<Pod>([Create, Update])
        // A placeholder carries the identity of its gang. A JSON string is a CEL string.
        .condition(
            "not-our-placeholder",
            &format!(
                "{} || !({} in object.metadata.?annotations.orValue({{}}))",
                trimtab::webhook::not_sent_by(&shell.options.identity),
                json!(names::PLACEHOLDER)
            ),
        )
        .condition("new-or-changing-identity", &format!("oldObject == null || {}", identity_differs()));
    let workloads = identity("workloads", "object.spec.template")
        .on::<Deployment>([Create, Update])
        .on::<ReplicaSet>([Create, Update])
        .on::<StatefulSet>([Create, Update])
        .on::<DaemonSet>([Create, Update])
        .on::<Job>([Create, Update]);
    let cron_jobs =
        identity("cronjobs", "object.spec.jobTemplate.spec.template").on::<CronJob>([Create, Update]);
    let configuration = Webhook::validating("configuration.scheduler.trimtab.dev", move |request| {
        shell.clone().judge_edit(request)
    })
    .on::<ConfigMap>([Create, Update])
    .namespace_selector(LabelSelector {
        match_labels: Some([("kubernetes.io/metadata.name".into(), namespace)].into()),
        match_expressions: None,
    })
    .condition("ours", &format!("request.?name.orValue('') in {}", json!(MAPS)));
    let admission =
        Admission::new().mutating_configuration(names::WEBHOOKS).validating_configuration(names::WEBHOOKS);
    let hooks = [pods, workloads, cron_jobs, configuration].into_iter().chain(quotas);
    Ok(component.serve(hooks.map(Webhook::fail_open).fold(admission, Admission::webhook))?)
}

/// Refuses a mistake in a queue's terms, but no other change to a quota that has one already.
fn quota_terms() -> Webhook {
    let judge = |request: Request<DynamicObject>| {
        let [new, old] = [request.object, request.old_object].map(|quota| {
            let annotations = quota.and_then(|it| it.metadata.annotations).unwrap_or_default();
            crate::check::quota_annotations(annotations.iter().map(|(key, value)| (&**key, &**value)))
        });
        std::future::ready(if new == old { Ok(()) } else { new.map_err(Refusal::forbidden) })
    };
    Webhook::validating("quotas.scheduler.trimtab.dev", judge)
        .rule(Rules::rule(&crate::controller::hierarchical_quotas(), None, [Create, Update]))
        .condition(
            "ours",
            &format!("object.metadata.?annotations.orValue({{}}).exists(it, it.startsWith('{QUEUE_TERMS}'))"),
        )
}

fn identity_differs() -> String {
    let of = |object| format!("{object}.metadata.?annotations[?'{USER_INFO}'].orValue('')");
    format!("{} != {}", of("object"), of("oldObject"))
}

impl Shell {
    /// In CEL, of which JSON's strings and lists are a part. Our own pods must be placed while we are down.
    fn is_ours(&self, template: &str) -> String {
        let names_us = format!("{template}.spec.?schedulerName.orValue('') in {}", json!(SCHEDULERS));
        if self.options.takeover {
            format!("request.namespace != {} || {names_us}", json!(self.own_namespace))
        } else {
            names_us
        }
    }

    async fn identify(
        self: Arc<Self>,
        request: Request<DynamicObject>,
    ) -> Result<Option<DynamicObject>, Refusal> {
        let Some(mut object) = request.object else { return Ok(None) };
        let (kind, namespace) = (request.kind.kind.as_str(), request.namespace.unwrap_or_default());
        let read = |object: &DynamicObject| Template::of(kind, object).map_err(Refusal::invalid);
        let (template, old) = (read(&object)?, request.old_object.as_ref().map(read).transpose()?);
        let class = template.spec.priority_class_name.as_str();
        let (config, namespace_annotations, class_annotations) = tokio::join!(
            self.config(),
            annotations::<Namespace>(&self.namespaces, &namespace),
            annotations::<PriorityClass>(&self.priority_classes, class),
        );
        let surroundings = Surroundings {
            // Without a configuration we place nothing, so a pod that we took over would be stranded.
            takeover: self.options.takeover && config.is_some() && namespace != self.own_namespace,
            config: &config.unwrap_or_default(),
            namespace: &namespace,
            namespace_annotations: &namespace_annotations,
            class_annotations: &class_annotations,
        };
        let submission = Submission {
            kind,
            user: request.user_info.username.as_deref().unwrap_or_default(),
            groups: request.user_info.groups.as_deref().unwrap_or_default(),
            template: &template,
            old: old.as_ref(),
        };
        identity::decide(&submission, &surroundings).map_err(Refusal::forbidden)?.apply(kind, &mut object);
        Ok(Some(object))
    }

    async fn config(&self) -> Option<Arc<Config>> {
        let mut config = self.options.config.clone();
        timeout(PATIENCE, config.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }

    async fn judge_edit(self: Arc<Self>, request: Request<ConfigMap>) -> Result<Allowed, Refusal> {
        let (Some(new), Some(edited)) = (request.object, MAPS.iter().position(|name| *name == request.name))
        else {
            return Ok(Allowed::default());
        };
        let key = Key::new(&self.options.config_namespace, MAPS[1 - edited]);
        // From the server, since the two are often applied together.
        let other = self.namespaces.cluster().select::<ConfigMap>().get(&key).await?;
        // A large file takes a while, and this thread may be the one that answers for pods.
        let judge = move || edits::judge(edited, &new, request.old_object.as_ref(), other.as_ref());
        let verdict =
            tokio::task::spawn_blocking(judge).await.map_err(|it| Refusal::new(500, "InternalError", it))?;
        Ok(verdict.map_err(Refusal::forbidden)?.into_iter().fold(Allowed::default(), Allowed::warn))
    }
}

/// An object that was made a moment ago may not be in the cache yet, so a miss asks the server.
async fn annotations<K: Kind>(cache: &Informer<Annotated>, name: &str) -> BTreeMap<String, String> {
    if name.is_empty() {
        return BTreeMap::new();
    }
    let key = Key::cluster_scoped(name);
    let found = if let Ok(Some(cached)) = cache.peek(&key) {
        cached.decode().ok()
    } else {
        let selection = cache.cluster().select::<K>().view::<Annotated>();
        timeout(PATIENCE, selection.get(&key)).await.ok().and_then(Result::ok).flatten()
    };
    found.unwrap_or_default().metadata.annotations
}
