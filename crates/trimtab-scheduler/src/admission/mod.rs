//! The webhooks' handlers, and the reads that their decisions need. [`hooks`] says when each is called.

mod edits;
mod hooks;
mod identity;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace},
    scheduling::v1::PriorityClass,
};
use kube::api::DynamicObject;
use serde::Deserialize;
use tokio::time::timeout;
use trimtab::{
    Component, Informer, Key, Kind, Manager,
    webhook::{Admission, Allowed, Refusal, Request},
};

use self::identity::{Additions, Environment, Submission, Template};
use crate::{
    config::{Config, MAPS},
    controller::{
        configuration::Configs,
        resizes::{Resizes, Verdict},
    },
    facts::{Labels, Object, PodFacts, PodView, Resize},
    names::{self, SchedulerNames, USER_INFO},
};

/// How long a request waits for each thing that it needs. It then goes on without, since an answer that came
/// after the API server's timeout would let the request through unchecked.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Options {
    pub schedulers: SchedulerNames,
    /// Whether pods that name another scheduler become ours.
    pub takeover: bool,
    /// Whether hierarchical quotas give the terms of queues.
    pub tenant_queues: bool,
    pub config_namespace: String,
    /// The user that we run as.
    pub identity: String,
    /// The last good configuration, once there is one.
    pub config: Configs,
    pub resizes: Resizes,
}

struct Handlers {
    options: Options,
    own_namespace: String,
    namespaces: Informer<Object>,
    priority_classes: Informer<Object>,
}

pub fn add(manager: &Manager, component: &Component, options: Options) -> Result<(), crate::Error> {
    let cluster = manager.cluster();
    let handlers = Arc::new(Handlers {
        options,
        own_namespace: manager.namespace().into(),
        namespaces: cluster.informer::<Namespace>()?.view(),
        priority_classes: cluster.informer::<PriorityClass>()?.view(),
    });
    let (hooks, pod_rules) = handlers.webhooks();
    manager.spawn("scheduler-pod-guard", hooks::guard_pods(pod_rules, handlers.options.config.clone()));
    let admission =
        Admission::new().mutating_configuration(names::WEBHOOKS).validating_configuration(names::WEBHOOKS);
    Ok(component.serve(hooks.into_iter().fold(admission, Admission::webhook))?)
}

fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(503, "ServiceUnavailable", cause)
}

impl Handlers {
    async fn identify(
        self: Arc<Self>,
        request: Request<DynamicObject>,
    ) -> Result<Option<DynamicObject>, Refusal> {
        let additions = self.decide(&request).await?;
        let Some(mut object) = request.object else { return Ok(None) };
        additions.apply(&request.kind.kind, &mut object);
        if request.kind.kind == "Pod" && request.old_object.is_none() {
            self.check_precedence(&object, request.namespace.as_deref().unwrap_or_default()).await?;
        }
        Ok(Some(object))
    }

    /// Refuses a gang's new member while an earlier gang waits for the same quota. Only the leader knows of that. What a
    /// standby lets through is deleted if it comes to a deadlock.
    async fn check_precedence(&self, pod: &DynamicObject, namespace: &str) -> Result<(), Refusal> {
        let core = &self.options.resizes.handle;
        if !core.is_quota_contended.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut pod = serde_json::to_value(pod).and_then(PodView::deserialize).map_err(Refusal::invalid)?;
        pod.metadata.namespace = namespace.into();
        let Some(pod) = PodFacts::read(pod, &self.options.schedulers) else { return Ok(()) };
        match timeout(LOOKUP_TIMEOUT, core.ask(move |core| core.quota_refusing(pod))).await {
            Ok(Ok(Some(quota))) => Err(Refusal::forbidden(format!(
                "quota {quota} is kept for an earlier gang that still has to create some of its pods; try again later"
            ))),
            _ => Ok(()),
        }
    }

    /// Validates the object as it will be stored. If [`identify`](Self::identify) has seen it, nothing is left to add.
    async fn check_identity(self: Arc<Self>, request: Request<DynamicObject>) -> Result<(), Refusal> {
        if self.decide(&request).await?.annotations.contains_key(USER_INFO) {
            return Err(unavailable(format!(
                "the annotation {USER_INFO} was not added; try again, and if another webhook sets schedulerName, \
                 set it in the manifest instead"
            )));
        }
        Ok(())
    }

    async fn validate_resize(self: Arc<Self>, request: Request<DynamicObject>) -> Result<(), Refusal> {
        let [old, new] = [request.old_object, request.object]
            .map(|pod| serde_json::to_value(pod).and_then(PodView::deserialize).map_err(Refusal::invalid));
        let Some(resize) = Resize::between(&old?, &new?, request.dry_run) else { return Ok(()) };
        match self.options.resizes.review(&request.uid, resize).await {
            Verdict::Allowed => Ok(()),
            Verdict::Refused(cause) => Err(Refusal::forbidden(cause)),
            Verdict::Unavailable(cause) => Err(unavailable(cause)),
        }
    }

    async fn decide(&self, request: &Request<DynamicObject>) -> Result<Additions, Refusal> {
        let Some(object) = &request.object else { return Ok(Additions::default()) };
        let (kind, namespace) =
            (request.kind.kind.as_str(), request.namespace.as_deref().unwrap_or_default());
        let read = |object| Template::of(kind, object).map_err(Refusal::invalid);
        let (template, old) = (read(object)?, request.old_object.as_ref().map(read).transpose()?);
        let class = template.spec.priority_class_name.as_str();
        let (config, namespace_annotations, class_annotations) = tokio::join!(
            self.config(),
            annotations::<Namespace>(&self.namespaces, namespace),
            annotations::<PriorityClass>(&self.priority_classes, class),
        );
        let environment = Environment {
            schedulers: &self.options.schedulers,
            // Without a configuration we place nothing, so a pod that we took over would be stranded.
            takeover: self.options.takeover && config.is_some() && namespace != self.own_namespace,
            config: &config.unwrap_or_default(),
            namespace,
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
        identity::decide(&submission, &environment).map_err(Refusal::forbidden)
    }

    async fn config(&self) -> Option<Arc<Config>> {
        let mut config = self.options.config.clone();
        timeout(LOOKUP_TIMEOUT, config.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }

    async fn validate_edit(self: Arc<Self>, request: Request<ConfigMap>) -> Result<Allowed, Refusal> {
        let (Some(new), Some(edited)) = (request.object, MAPS.iter().position(|name| *name == request.name))
        else {
            return Ok(Allowed::default());
        };
        let key = Key::new(&self.options.config_namespace, MAPS[1 - edited]);
        // From the server, since the two are often applied together.
        let other = self.namespaces.cluster().select::<ConfigMap>().get(&key).await?;
        // A large file takes a while, and this thread may be the one that answers for pods.
        let validate = move || edits::validate(edited, &new, request.old_object.as_ref(), other.as_ref());
        let verdict = tokio::task::spawn_blocking(validate)
            .await
            .map_err(|it| Refusal::new(500, "InternalError", it))?;
        Ok(verdict.map_err(Refusal::forbidden)?.into_iter().fold(Allowed::default(), Allowed::warn))
    }
}

/// An object that was made a moment ago may not be in the cache yet, so a miss asks the server.
async fn annotations<K: Kind>(cache: &Informer<Object>, name: &str) -> Labels {
    if name.is_empty() {
        return Labels::default();
    }
    let key = Key::cluster_scoped(name);
    let found = if let Ok(Some(cached)) = cache.peek(&key) {
        cached.decode().ok()
    } else {
        let selection = cache.cluster().select::<K>().view::<Object>();
        timeout(LOOKUP_TIMEOUT, selection.get(&key)).await.ok().and_then(Result::ok).flatten()
    };
    found.unwrap_or_default().metadata.annotations
}
