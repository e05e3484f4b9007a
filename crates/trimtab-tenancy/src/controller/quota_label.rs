//! Writes the label that puts a namespace under the quota webhooks. Every replica does.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;
use trimtab::{Action, ConfigError, Context, Controller, Manager, Reconciler};

use super::{Outcome, patch};
use crate::api::names::label::QUOTA_ENFORCED;
use crate::model::{Key, Model};
use crate::quota::label;
use crate::reservations::Reservations;
use crate::world::World;

struct Labeller {
    world: Arc<World>,
    reservations: Arc<Reservations>,
}

impl Reconciler<Key> for Labeller {
    async fn reconcile(&self, key: Key, context: &Context) -> Outcome {
        let Key::QuotaLabel(name) = &key else { return Ok(Action::Done) };
        self.world.loaded.wait().await;
        self.world.namespaces.cached(&trimtab::Key::cluster_scoped(name)).await?;
        let plan = |model: &Model| {
            let (forest, now) = (&model.forest, Timestamp::now());
            let held = label::awaited_move(forest, name, now);
            (label::plan(model, name, now), forest.namespace(name).cloned(), held)
        };
        let mut planned = self.world.read(plan);
        // Without the label no quota is enforced, so only a replica that has seen every limit and move removes it.
        if planned.0.labels.get(QUOTA_ENFORCED) == Some(&None) {
            self.reservations.catch_up().await?;
            planned = self.world.read(plan);
        }
        let (edits, stored, held) = planned;
        if let Some(stored) = stored.filter(|_| !edits.is_empty()) {
            match patch::<Namespace>(context, &stored.metadata, json!({"metadata": edits})).await {
                // The event of the other write brings the next run.
                Err(error) if error.is_conflict() => {}
                written => written?,
            }
        }
        Ok(held.map_or(Action::Done, Action::RequeueAfter))
    }
}

pub(super) fn add(
    manager: &Manager,
    world: &Arc<World>,
    reservations: &Arc<Reservations>,
) -> Result<(), ConfigError> {
    let labeller = Labeller { world: world.clone(), reservations: reservations.clone() };
    let controller = Controller::new("tenancy-quota-labels", labeller)
        .with_queue(&world.quota_labels())
        .workers(4)
        // A replica whose watches are behind puts back a label that another removes.
        .rate_limit(20, Duration::from_secs(20))
        .backoff(Duration::from_millis(20), Duration::from_secs(10));
    let controller = world.informers().iter().fold(controller, Controller::reads);
    manager.component_without_lease("tenancy-quota-labels")?.add(controller).map(drop)
}
