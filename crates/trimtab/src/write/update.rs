//! Storing a change to an object through a type that may lack some of its fields.

use std::time::Duration;

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use trimtab_wire::Object;

use super::{
    diff,
    verbs::{MERGE_PATCH, Request},
};
use crate::{
    Key, Result, Writes,
    client::request::{ANY_JSON, Call, JSON},
};

const VERB: &str = "update";
/// How long a cache may take to show our last write before the server is asked instead.
const CACHE_WAIT: Duration = Duration::from_millis(250);

impl<T: DeserializeOwned> Writes<T> {
    /// Stores what `change` does to a copy of `current`, unless that is nothing. It fails with a conflict if the
    /// object is no longer at `current`'s version.
    ///
    /// Fields that `T` lacks are kept. Changing a list of objects costs a get, unless an informer has the object.
    pub async fn update(&self, current: &T, change: impl FnOnce(&mut T) + Send) -> Result<T>
    where
        T: Clone + Serialize + Send + Sync,
    {
        let mut changed = current.clone();
        change(&mut changed);
        let ((key, before), (_, after)) = (self.encode(VERB, current)?, self.encode(VERB, &changed)?);
        let Some(patch) = diff::merge_patch(&before, &after) else { return Ok(changed) };
        let reply = self.clone().view::<()>().send_change(&key, &before, &after, patch).await?;
        self.decode_reply(VERB, &key, &reply)
    }
}

impl Writes<()> {
    async fn send_change(
        &self,
        key: &Key,
        before: &Value,
        after: &Value,
        mut patch: Value,
    ) -> Result<Vec<u8>> {
        let metadata = ObjectMeta::deserialize(&before["metadata"]).unwrap_or_default();
        let guard = self.version_guard(VERB, &metadata)?;
        let version = metadata.resource_version.as_deref().unwrap_or_default();
        let problem = self.wrong_subresource(&patch);
        if diff::replaces_objects(before, &patch) {
            let whole = Box::pin(self.whole(key, version, &guard)).await?;
            // With any other version the guard fails, and the server's conflict is the answer.
            if whole["metadata"]["resourceVersion"] == version {
                let merged = diff::three_way(&whole, before, after);
                patch = diff::merge_patch(&whole, &merged).unwrap_or_default();
            }
        }
        json_patch::merge(&mut patch, &guard);
        let reply = self.send(Request::patch(VERB, key, MERGE_PATCH, &patch)).await?;
        let is_unchanged =
            || Object::new(&ANY_JSON, &reply).header().is_ok_and(|it| it.resource_version == version);
        match problem {
            Some(problem) if is_unchanged() => Err(self.invalid(VERB, key, problem)),
            _ => Ok(reply),
        }
    }

    /// What is wrong if the server stores nothing of `patch`: most kinds keep their status behind a subresource.
    fn wrong_subresource(&self, patch: &Value) -> Option<&'static str> {
        let (fields, has_status) = (patch.as_object()?.len(), patch.get("status").is_some());
        match self.options.subresource.as_deref() {
            _ if self.options.dry_run => None,
            None if has_status && fields == 1 => {
                Some("the server ignored the change of its status; write it through `status()`")
            }
            Some("status") if !has_status => {
                Some("the server ignored the changes outside its status; write them without `status()`")
            }
            _ => None,
        }
    }

    /// The object with all its fields, at `version` unless that is no longer the stored one.
    async fn whole(&self, key: &Key, version: &str, guard: &Value) -> Result<Value> {
        let (cluster, subresource) = (self.writer.cluster(), self.options.subresource.as_deref());
        if matches!(subresource, None | Some("status")) {
            for cache in cluster.informers().handles(self.resource.name()) {
                if let Some(whole) = cache.whole(&self.resource, key, version, CACHE_WAIT).await {
                    return Ok(whole);
                }
            }
        }
        // The status subresource serves the same object, but fewer roles may get it.
        let path: Vec<_> = [key.name()].into_iter().chain(subresource.filter(|it| *it != "status")).collect();
        let get =
            async { cluster.api().send(&Call::get(self.resource.path(key.namespace(), &path)?, JSON)).await };
        let reply = match get.await {
            Ok((_, reply)) => reply,
            // A dry run of an empty patch needs no permission that the update lacks.
            Err(error) if error.code() == Some(403) => {
                self.clone().dry_run().send(Request::patch(VERB, key, MERGE_PATCH, guard)).await?
            }
            Err(error) => return Err(self.error(VERB, key, error)),
        };
        self.decode_reply(VERB, key, &reply)
    }
}
