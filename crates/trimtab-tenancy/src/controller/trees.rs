//! Writes namespaces, `hierarchy` objects, anchors and `config`.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::names::is_dns_label;
use trimtab::{Action, Context, Key, Kind};

use super::{Controllers, Outcome, deserves_event, is_deleting_crd, only_at, patch, replacing};
use crate::api::names::{CONFIG, HIERARCHY, annotation, reason};
use crate::api::{AnchorState, AnchorStatus, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor};
use crate::model::Model;
use crate::model::facts::Anchor;
use crate::plan::anchor::{self, Step};
use crate::plan::{config, hierarchy, namespace};

/// The longest that a new child stays off its parent's list while its siblings are being made.
const SIBLINGS_WAIT: Duration = Duration::from_secs(1);
/// The shortest time between two messages for one reason. Each write of one brings another attempt.
const MESSAGE_PAUSE: Duration = Duration::from_secs(30);
const MAX_MESSAGE_CHARS: usize = 1024;

impl Controllers {
    pub(super) async fn namespace(&self, name: &str, context: &Context) -> Outcome {
        self.world.namespaces.cached(&Key::cluster_scoped(name)).await?;
        let (stored, mut edits) = self
            .world
            .read(|Model { forest, .. }| (forest.namespace(name).cloned(), namespace::plan(forest, name)));
        let Some(stored) = stored else { return Ok(Action::Done) };
        let restore_left = stored.restore_time_left(Timestamp::now());
        if stored.is_restoring() && restore_left.is_none() {
            edits.annotations.insert(annotation::RESTORING.into(), None);
        }
        if !edits.is_empty()
            && let Err(error) =
                patch::<Namespace>(context, &stored.metadata, json!({"metadata": edits})).await
        {
            self.report_setup(name, &error, context).await;
            return Err(error.into());
        }
        Ok(restore_left.map_or(Action::Done, Action::RequeueAfter))
    }

    pub(super) async fn hierarchy(&self, name: &str, context: &Context) -> Outcome {
        let key = Key::new(name, HIERARCHY);
        self.world.hierarchies.cached(&key).await?;
        let planned = self.world.read(|model @ Model { forest, .. }| {
            let wanted = hierarchy::plan(model, name, Timestamp::now())?;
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
                return self.create_placeholder(object, context).await;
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
        // What follows cannot be undone. The flag that allows a cascade may have been set a moment ago, and another
        // replica may have made the namespace.
        if planned.as_ref().is_some_and(|(_, anchor, _)| anchor.metadata.terminating) && is_dns_label(child) {
            if !self.world.catch_up_with(child).await? {
                return Err(format!("the watch of namespace {child:?} is behind").into());
            }
            planned = self.world.read(plan);
        }
        let Some((step, stored, namespace)) = planned else { return Ok(Action::Done) };
        let update = |body| patch::<SubnamespaceAnchor>(context, &stored.metadata, body);
        match step {
            Step::Update { finalizers, status } => {
                self.awaited_messages.end(&Key::new(parent, child));
                let status = replacing(&stored.status, &status);
                update(json!({"metadata": {"finalizers": finalizers}, "status": status})).await?;
            }
            Step::CreateNamespace(it) => {
                let made = context.write::<Namespace>().view().create(&it.manifest(child)).await;
                if let Err(error) = &made {
                    self.report(&stored, reason::CREATION_REFUSED, error, context).await;
                }
                return created(made);
            }
            Step::DeleteNamespace if is_deleting_crd::<SubnamespaceAnchor>(context).await? => {
                let finalizers = anchor::anchor_finalizers(&stored, false);
                update(json!({"metadata": {"finalizers": finalizers}})).await?;
            }
            Step::DeleteNamespace => {
                let version = namespace.map_or(0, |namespace| namespace.metadata.version);
                context.write::<Namespace>().delete_params(only_at(version)).delete(&child_key).await?;
            }
        }
        Ok(Action::Done)
    }

    /// Reports the first failed write into a subnamespace that is not ready on its anchor.
    pub(super) async fn report_setup(&self, namespace: &str, error: &trimtab::Error, context: &Context) {
        let anchor =
            self.world.read(|Model { forest, .. }| forest.anchor_of(forest.get(namespace)?).cloned());
        if let Some(anchor) = anchor.filter(|it| it.status == AnchorState::Missing.into()) {
            self.report(&anchor, reason::SETUP_REFUSED, error, context).await;
        }
    }

    async fn report(&self, anchor: &Anchor, reason: &str, error: &trimtab::Error, context: &Context) {
        let message: String = error.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        let status = AnchorStatus::from(AnchorState::Missing).because(reason, &message);
        let key = Key::new(&anchor.metadata.namespace, &anchor.metadata.name);
        if !deserves_event(error)
            || status == anchor.status
            || (anchor.status.reason == reason && self.awaited_messages.left(&key, MESSAGE_PAUSE).is_some())
        {
            return;
        }
        self.awaited_messages.end(&key);
        // The write that failed is retried, and this with it.
        if let Err(error) =
            patch::<SubnamespaceAnchor>(context, &anchor.metadata, json!({"status": status})).await
        {
            tracing::debug!(%error, "cannot write the reason to the anchor's status");
        }
    }

    pub(super) async fn config(&self, context: &Context) -> Outcome {
        self.world.config.cached(&Key::cluster_scoped(CONFIG)).await?;
        match self.world.read(|model| Some((config::status(model, Timestamp::now())?, model.config.clone())))
        {
            None => {}
            Some((status, Some(stored))) => {
                let status = replacing(&stored.status, &status);
                patch::<HncConfiguration>(context, &stored.metadata, json!({"status": status})).await?;
            }
            Some(_) if self.world.read(|model| model.forest.is_restoring()) => {}
            Some(_) if is_deleting_crd::<HncConfiguration>(context).await? => {}
            Some((status, None)) => {
                let object = HncConfiguration { status, ..HncConfiguration::new(Vec::new()) };
                return self.create_placeholder(object, context).await;
            }
        }
        Ok(Action::Done)
    }

    /// Creates a `hierarchy` or `config` of ours, unless a client's own is about to be stored.
    async fn create_placeholder<K: Kind>(&self, mut object: K, context: &Context) -> Outcome {
        let namespace = object.namespace().unwrap_or_default();
        object.annotations_mut().insert(annotation::PLACEHOLDER.into(), "true".into());
        let _creating = match self.world.arrivals.begin_create(&namespace) {
            Ok(creating) => creating,
            Err(wait) => return Ok(Action::RequeueAfter(wait)),
        };
        let made = context.write::<K>().view().create(&object).await;
        if let Err(error) = &made {
            self.report_setup(&namespace, error, context).await;
        }
        created(made)
    }
}

/// If another client created it first, that event triggers the next reconcile.
fn created(result: trimtab::Result<IgnoredAny>) -> Outcome {
    trimtab::util::ignore_if(result, trimtab::Error::is_already_exists)?;
    Ok(Action::Done)
}
