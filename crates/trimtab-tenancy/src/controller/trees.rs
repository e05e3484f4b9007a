//! Writes namespaces, `hierarchy` objects, anchors and `config`.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::{Action, Context, Key};

use super::{Outcome, Shell, is_deleting_crd, only_at, patch, replacing};
use crate::api::names::{CONFIG, HIERARCHY, finalizer};
use crate::api::{HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor};
use crate::model::Model;
use crate::plan::anchor::{self, Step};
use crate::plan::{config, finalizers, hierarchy, namespace};

/// The longest that a new child stays off its parent's list while its siblings are being made.
const SIBLINGS_WAIT: Duration = Duration::from_secs(1);

impl Shell {
    pub(super) async fn namespace(&self, name: &str, context: &Context) -> Outcome {
        self.world.namespaces.cached(&Key::cluster_scoped(name)).await?;
        let (stored, edits) = self
            .world
            .read(|Model { forest, .. }| (forest.namespace(name).cloned(), namespace::plan(forest, name)));
        if let Some(stored) = stored.filter(|_| !edits.is_empty()) {
            patch::<Namespace>(context, &stored.metadata, json!({"metadata": edits})).await?;
        }
        Ok(Action::Done)
    }

    pub(super) async fn hierarchy(&self, name: &str, context: &Context) -> Outcome {
        let key = Key::new(name, HIERARCHY);
        self.world.hierarchies.cached(&key).await?;
        let planned = self.world.read(|Model { forest, .. }| {
            let wanted = hierarchy::plan(forest, name, Timestamp::now())?;
            let early = hierarchy::awaits_children(forest, name, &wanted);
            Some((wanted, forest.hierarchy(name).cloned(), early))
        });
        if planned.as_ref().is_some_and(|(_, _, early)| *early)
            && let Some(left) = self.awaited_children.left(&key, SIBLINGS_WAIT)
        {
            return Ok(Action::RequeueAfter(left));
        }
        self.awaited_children.end(&key);
        match planned {
            None => {}
            Some((wanted, Some(stored), _)) => {
                let body = json!({
                    "metadata": {"finalizers": wanted.metadata.finalizers},
                    "spec": replacing(&stored.spec, &wanted.spec),
                    "status": replacing(&stored.status, &wanted.status),
                });
                patch::<HierarchyConfiguration>(context, &stored.metadata, body).await?;
            }
            Some((wanted, None, _)) => {
                let mut object = HierarchyConfiguration {
                    status: wanted.status,
                    ..HierarchyConfiguration::new(name, wanted.spec)
                };
                object.metadata.finalizers = Some(wanted.metadata.finalizers);
                return created(context.write::<HierarchyConfiguration>().view().create(&object).await);
            }
        }
        Ok(Action::Done)
    }

    pub(super) async fn anchor(&self, parent: &str, child: &str, context: &Context) -> Outcome {
        let child_key = Key::cluster_scoped(child);
        self.world.anchors.cached(&Key::new(parent, child)).await?;
        self.world.namespaces.cached(&child_key).await?;
        let plan = |model: &Model| {
            let step = anchor::plan(model, parent, child)?;
            Some((step, model.forest.anchor(parent, child)?.clone(), model.forest.namespace(child).cloned()))
        };
        let mut planned = self.world.read(plan);
        // What follows cannot be undone, and the flag that allows a cascade may have been set a moment ago.
        if planned
            .as_ref()
            .is_some_and(|(_, anchor, namespace)| anchor.metadata.terminating && namespace.is_some())
        {
            self.world.catch_up_with(child).await?;
            planned = self.world.read(plan);
        }
        let Some((step, stored, namespace)) = planned else { return Ok(Action::Done) };
        let update = |body| patch::<SubnamespaceAnchor>(context, &stored.metadata, body);
        match step {
            Step::Update { finalizers, state } => {
                update(json!({"metadata": {"finalizers": finalizers}, "status": {"status": state}})).await?;
            }
            Step::CreateNamespace(it) => {
                let object =
                    json!({"metadata": {"name": child, "labels": it.labels, "annotations": it.annotations}});
                return created(context.write::<Namespace>().view().create(&object).await);
            }
            Step::DeleteNamespace if is_deleting_crd::<SubnamespaceAnchor>(context).await? => {
                let finalizers = finalizers(&stored.metadata, finalizer::ANCHOR, false);
                update(json!({"metadata": {"finalizers": finalizers}})).await?;
            }
            Step::DeleteNamespace => {
                let version = namespace.map_or(0, |namespace| namespace.metadata.version);
                context.write::<Namespace>().delete_params(only_at(version)).delete(&child_key).await?;
            }
        }
        Ok(Action::Done)
    }

    pub(super) async fn config(&self, context: &Context) -> Outcome {
        self.world.config.cached(&Key::cluster_scoped(CONFIG)).await?;
        match self.world.read(|model| Some((config::status(model, Timestamp::now())?, model.config.clone())))
        {
            None => {}
            Some((status, Some(stored))) => {
                patch::<HncConfiguration>(
                    context,
                    &stored.metadata,
                    json!({"status": replacing(&stored.status, &status)}),
                )
                .await?;
            }
            Some(_) if is_deleting_crd::<HncConfiguration>(context).await? => {}
            Some((status, None)) => {
                let object = HncConfiguration { status, ..HncConfiguration::new(Vec::new()) };
                return created(context.write::<HncConfiguration>().view().create(&object).await);
            }
        }
        Ok(Action::Done)
    }
}

/// If someone was quicker, their object's event brings the next run.
fn created(result: trimtab::Result<IgnoredAny>) -> Outcome {
    match result {
        Err(error) if !error.is_already_exists() => Err(error.into()),
        _ => Ok(Action::Done),
    }
}
