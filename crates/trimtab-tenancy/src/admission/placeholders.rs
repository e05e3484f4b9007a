//! Deletes a `hierarchy` or `config` that we made, when a client creates its own. The create then succeeds.

use std::time::Duration;

use kube::api::Patch;
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::{Key, Kind};

use super::refusal::Refusal;
use super::{Judge, Verdict};
use crate::api::names::{CONFIG, HIERARCHY, finalizer};
use crate::api::{HierarchyConfiguration, HncConfiguration};
use crate::controller::only_at;
use crate::model::facts::{Config, Hierarchy, Part, Stored};
use crate::model::{Model, Node};
use crate::plan::finalizers;

/// The leader may be writing the placeholder's status, and each such write costs an attempt.
const ATTEMPTS: usize = 100;
const PAUSE: Duration = Duration::from_millis(20);

impl Judge {
    pub(super) async fn make_room_for_hierarchy(&self, namespace: &str) -> Verdict {
        let is_placeholder = |stored: &Hierarchy| {
            let is_subnamespace =
                |model: &Model| model.forest.get(namespace).and_then(Node::subnamespace_of).is_some();
            stored.is_placeholder(self.world.read(is_subnamespace))
        };
        self.make_room::<HierarchyConfiguration, _, _>(Key::new(namespace, HIERARCHY), is_placeholder).await
    }

    pub(super) async fn make_room_for_config(&self) -> Verdict {
        self.make_room::<HncConfiguration, _, _>(Key::cluster_scoped(CONFIG), Config::is_placeholder).await
    }

    async fn make_room<K: Kind, Spec: Part, Status: Part>(
        &self,
        key: Key,
        is_placeholder: impl Fn(&Stored<Spec, Status>) -> bool,
    ) -> Verdict {
        let (cluster, arrivals) = (&self.world.cluster, &self.world.arrivals);
        let namespace = key.namespace().unwrap_or_default();
        let writes = || cluster.writer_without_lease().of::<K>().view::<IgnoredAny>();
        for _ in 0..ATTEMPTS {
            arrivals.expect(namespace);
            if arrivals.is_creating(namespace) {
                tokio::time::sleep(PAUSE).await;
                continue;
            }
            let stored = cluster.select::<K>().view::<serde_json::Value>().get(&key).await?;
            let Some(meta) =
                stored.as_ref().map(Stored::salvage).filter(&is_placeholder).map(|it| it.metadata)
            else {
                return Ok(());
            };
            // Deleted first, since the leader cannot put its finalizer back on a terminating object.
            let written = if meta.terminating {
                let finalizers = finalizers(&meta, finalizer::HAS_SUBNAMESPACE, false);
                let metadata = json!({"resourceVersion": meta.version.to_string(), "finalizers": finalizers});
                writes().patch(&key, &Patch::Merge(json!({"metadata": metadata}))).await.map(drop)
            } else {
                writes().delete_params(only_at(meta.version)).delete(&key).await
            };
            match written {
                Err(error) if !matches!(error.code(), Some(404 | 409)) => return Err(error.into()),
                _ => {}
            }
        }
        Err(Refusal::unavailable(format_args!("{key} keeps changing")))
    }
}
