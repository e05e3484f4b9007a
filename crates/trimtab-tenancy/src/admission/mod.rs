//! The webhooks: when the API server calls each, and with which exemptions.
//!
//! Exemptions are here, in the configuration, because a check inside a webhook that is down exempts nobody.

mod config;
mod handlers;
pub(crate) mod limit;
mod placeholders;
mod quotas;
mod refusal;
pub(crate) mod rules;
mod subnamespaces;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::api::{ApiResource, DynamicObject};
use serde_json::json;
use tokio::sync::Semaphore;
use trimtab::webhook::Operation::{Create, Delete, Update};
use trimtab::webhook::{self, Admission, Allowed, Rules, Webhook};
use trimtab::{Component, ConfigError, Manager, ResourceType};

use crate::api::names::{self, label};
use crate::api::{HierarchicalResourceQuota, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor};
use crate::model::{Model, Settings};
use crate::reservations::Reservations;
use crate::world::World;
use refusal::Refusal;

pub(crate) const OBJECTS_WEBHOOK: &str = "objects.hnc.x-k8s.io";
/// How long a request waits for a replica that is still loading. It is within the shortest timeout.
const LOADING: Duration = Duration::from_millis(1500);
/// How many requests may wait for a quota to be counted. Each holds a seat in the API server; more are refused.
const MAX_WAITING: usize = 32;

type Request = webhook::Request<DynamicObject>;
type Verdict = Result<(), Refusal>;

struct Judge {
    world: Arc<World>,
    reservations: Arc<Reservations>,
    waiting: Semaphore,
}

impl Judge {
    async fn ready(&self) -> Verdict {
        match tokio::time::timeout(LOADING, self.world.loaded.wait()).await {
            Err(_) => Err(Refusal::unavailable("tenancy is still loading")),
            Ok(()) if !self.world.is_fresh() => {
                Err(Refusal::unavailable("tenancy's view of the cluster is stale"))
            }
            Ok(()) => Ok(()),
        }
    }

    fn webhook<F, A>(self: &Arc<Self>, name: &str, handle: fn(Arc<Self>, Request) -> F) -> Webhook
    where
        F: Future<Output = Result<A, Refusal>> + Send + 'static,
        A: Into<Allowed> + Send + 'static,
    {
        let judge = self.clone();
        Webhook::validating(&format!("{name}.{}", names::GROUP), move |request| {
            let judge = judge.clone();
            async move {
                judge.ready().await?;
                Ok(handle(judge, request).await?)
            }
        })
    }
}

pub(crate) fn add(
    manager: &Manager,
    component: &Component,
    world: &Arc<World>,
    reservations: &Arc<Reservations>,
    identity: &str,
) -> Result<(), ConfigError> {
    let settings = &world.settings;
    let judge = Arc::new(Judge {
        world: world.clone(),
        reservations: reservations.clone(),
        waiting: Semaphore::new(MAX_WAITING),
    });
    let not_us = trimtab::webhook::not_sent_by(identity);
    // These handlers write. A move labels each namespace that it brings under a quota, which for a large subtree
    // takes a while.
    let writing = |hook: Webhook| hook.with_side_effects().timeout(Duration::from_secs(30));

    let labeller = judge.clone();
    let label = Webhook::mutating("namespacelabel.hnc.x-k8s.io", move |request| {
        labeller.clone().label_namespace(request)
    });
    let preserver = judge.clone();
    let preserve =
        Webhook::mutating("preserve.hnc.x-k8s.io", move |request| preserver.clone().preserve(request))
            .path_segment("preserve")
            .on::<HierarchyConfiguration>([Create, Update])
            .on::<SubnamespaceAnchor>([Create, Update])
            .on::<HncConfiguration>([Create, Update])
            .on::<HierarchicalResourceQuota>([Create, Update]);
    let objects = judge.webhook("objects", Judge::object).timeout(Duration::from_secs(10));
    let object_rules = objects.rules();
    let mut checked = vec![
        label.on::<Namespace>([Create, Update]).fail_open().namespace_selector(managed(settings, None)),
        preserve.fail_open(),
        writing(judge.webhook("namespaces", Judge::namespace))
            .on::<Namespace>([Create, Update, Delete])
            .condition("managed-or-claiming-to-be", &is_managed_or_claims_to_be(settings)),
        writing(judge.webhook("hierarchyconfigurations", Judge::hierarchy))
            .on::<HierarchyConfiguration>([Create, Update, Delete]),
        writing(judge.webhook("subnamespaceanchors", Judge::anchor))
            .on::<SubnamespaceAnchor>([Create, Update, Delete]),
        writing(judge.webhook("hncconfigurations", Judge::config))
            .on::<HncConfiguration>([Create, Update, Delete]),
        objects.namespace_selector(managed(settings, Some(label::INCLUDED))),
    ];

    let mut admission = Admission::new()
        .validating_configuration(names::VALIDATING_WEBHOOKS)
        .mutating_configuration(names::MUTATING_WEBHOOKS);
    if settings.quotas {
        let limit = judge.webhook("hrq", Judge::limit).with_side_effects();
        checked.push(limit.on::<HierarchicalResourceQuota>([Create, Update]));
        admission = quotas::add(manager, &judge, admission);
    }
    let checked = checked.into_iter().map(|hook| hook.condition("not-ourselves", &not_us));
    component.serve(checked.fold(admission, Admission::webhook))?;
    manager.spawn("tenancy-webhook-rules", follow_model(world.clone(), object_rules));
    Ok(())
}

/// The namespaces that are not excluded by name, and that carry `label`.
fn managed(settings: &Settings, label: Option<&str>) -> LabelSelector {
    let not_excluded = LabelSelectorRequirement {
        key: "kubernetes.io/metadata.name".into(),
        operator: "NotIn".into(),
        values: Some(settings.excluded.iter().cloned().collect()),
    };
    LabelSelector {
        match_labels: label.map(|key| [(key.into(), "true".into())].into()),
        match_expressions: Some(vec![not_excluded]),
    }
}

/// Of an unmanaged namespace, the only thing to refuse is the label that would call it managed.
fn is_managed_or_claims_to_be(settings: &Settings) -> String {
    let name = "(object != null ? object : oldObject).metadata.name";
    let included = settings
        .included
        .as_ref()
        .map_or(String::new(), |only| format!(" && {name}.matches({})", json!(only.as_str())));
    let labelled = |object| {
        format!(
            "({object} != null && has({object}.metadata.labels) && '{}' in {object}.metadata.labels)",
            label::INCLUDED
        )
    };
    format!(
        "(!({name} in {}){included}) || ({} && !{})",
        json!(settings.excluded),
        labelled("object"),
        labelled("oldObject")
    )
}

/// Keeps the rules that depend on `config`. Until it has loaded, the stored ones stay.
async fn follow_model(world: Arc<World>, objects: Rules) -> Result<(), trimtab::Failure> {
    let rule = |kind: &ApiResource| RuleWithOperations {
        scope: Some("Namespaced".into()),
        ..Rules::rule(&ResourceType::new(kind.clone(), true), None, [Create, Update, Delete])
    };
    world.loaded.wait().await;
    let mut registered = None;
    loop {
        let basis = |model: &Model| Some(model.resources_changes);
        registered = world.read_until(Duration::from_hours(24), basis, |now| *now != registered).await;
        objects.set(world.read(|model| {
            let copied = model.resources.values().filter(|objects| objects.mode.copies());
            copied.map(|it| rule(&it.kind)).collect()
        }));
    }
}
