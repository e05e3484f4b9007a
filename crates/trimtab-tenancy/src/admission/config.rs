//! The webhook of `config`: its resources must exist, and a new mode must cause no conflict between objects.

use std::sync::Arc;

use kube::api::ApiResource;
use trimtab::ResourceType;

use super::handlers::decode;
use super::refusal::{Refusal, Subject};
use super::rules::{Write, check_conflicts_in_mode};
use super::{Judge, Request, Verdict};
use crate::api::Mode;
use crate::api::names::CONFIG;
use crate::model::facts::Config;
use crate::model::objects::{GroupResource, Objects};
use crate::plan::config::{Found, modes};
use crate::world;

const SUBJECT: Subject = Subject("hncconfigurations.hnc.x-k8s.io", CONFIG);

impl Judge {
    pub(super) async fn config(self: Arc<Self>, request: Request) -> Verdict {
        let write: Write<Config> = decode(&request)?;
        let Some(new) = write.after() else {
            return Err(SUBJECT.forbidden("it cannot be deleted; empty its list instead"));
        };
        if write.before().is_some_and(|old| old.spec == new.spec) {
            return Ok(());
        }
        let before = modes(write.before().map_or(&[], |old| &old.spec.resources)).0;
        let repeated = modes(&new.spec.resources).1;
        let (mut causes, mut widened) = (Vec::new(), Vec::new());
        for (position, entry) in new.spec.resources.iter().enumerate() {
            let (resource, mode) =
                (GroupResource::new(&entry.group, &entry.resource), entry.mode.unwrap_or_default());
            let usable = if GroupResource::always_propagated().contains(&resource) {
                Err("is always propagated".into())
            } else if repeated.contains(&position) {
                Err("is listed more than once".into())
            } else {
                match world::find(&self.world.cluster, &resource).await {
                    Found::Unknown(cause) => return Err(Refusal::unavailable(cause)),
                    // Its CRD may be later in the backup.
                    Found::Nothing if self.world.read(|model| model.forest.is_restoring()) => continue,
                    found => found.usable().map_err(|(_, why)| why),
                }
            };
            let was_copied = before.get(&resource).is_some_and(|&old| old == mode || old == Mode::Propagate);
            match usable {
                Err(why) => causes.push((
                    format!("spec.resources[{position}]"),
                    format!("Invalid value: {resource} {why}"),
                )),
                Ok(kind) if mode.copies() && !was_copied => widened.push((resource, kind, mode)),
                Ok(_) => {}
            }
        }
        Refusal::unless_valid("HNCConfiguration", CONFIG, causes)?;
        for (resource, kind, mode) in widened {
            let objects = self.list(&resource, kind, mode).await?;
            self.world
                .read(|model| check_conflicts_in_mode(&model.forest, &resource, &objects, mode, SUBJECT))?;
        }
        if write.before().is_none() && !request.dry_run {
            self.make_room_for_config().await?;
        }
        Ok(())
    }

    /// From the server: a resource that was ignored until now is in no cache.
    async fn list(
        &self,
        resource: &GroupResource,
        kind: ApiResource,
        mode: Mode,
    ) -> Result<Objects, Refusal> {
        let all = self.world.cluster.select_dynamic(ResourceType::new(kind.clone(), true));
        let listed = all.list().await.map_err(|error| match error.code() {
            Some(403) => {
                SUBJECT.forbidden(format!("permission denied: tenancy cannot read {resource}: {error}"))
            }
            _ => error.into(),
        })?;
        let mut objects = Objects::new(kind, mode);
        for object in listed {
            let (key, facts) = (object.key(), world::facts(&self.world.settings, resource, &object));
            objects.put(&key.namespace().unwrap_or_default().into(), &key.name().into(), Some(facts));
        }
        Ok(objects)
    }
}
