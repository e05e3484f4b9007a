//! Server-side apply, and taking over fields that were written some other way.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::core::{DynamicObject, ObjectMeta};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::verbs::{APPLY_PATCH, MERGE_PATCH, Request};
use crate::{Key, Result, Writes};

impl<T: DeserializeOwned> Writes<T> {
    /// Server-side applies `intent`, creating the object if it does not exist.
    ///
    /// Nulls are left out, so an unset `Option` claims nothing. With `metadata.uid` set, a deleted
    /// object is not made again. An object that was read from the server is refused, since it would
    /// claim every field: build a fresh one.
    pub async fn apply(&self, intent: &(impl Serialize + Sync)) -> Result<T> {
        let (key, body) = self.intent(intent)?;
        match self.executable_name() {
            None => self.exchange(apply_request(&key, &body)).await,
            Some(executable) => {
                let writes = self.clone().view::<()>().with_managed_fields();
                let mut reply = Box::pin(writes.apply_in_place_of(executable, &key, &body)).await?;
                if !self.options.managed_fields {
                    trimtab_wire::drop_managed_fields(&mut reply);
                }
                self.decode_reply("apply", &key, &reply)
            }
        }
    }

    /// The executable's name, if this writes under the manager's name in its place.
    fn executable_name(&self) -> Option<&str> {
        let executable = self.writer.cluster().api().settings().field_manager.as_str();
        let is_default = self.options.field_manager.is_none() && !self.options.dry_run;
        (is_default && self.manager() != executable).then_some(executable)
    }

    pub(super) fn intent(&self, intent: &impl Serialize) -> Result<(Key, Value)> {
        let (key, mut body) = self.encode("apply", intent)?;
        crate::util::drop_nulls(&mut body);
        check_fresh(&body).map_err(|problem| self.invalid("apply", &key, problem))?;
        Ok((key, body))
    }

    /// Transfers the fields of these managers to our apply, which then removes those that it omits. Name our own
    /// manager to adopt what it wrote by create or update. It costs a get, and a patch if needed.
    pub async fn adopt_fields(&self, key: &Key, managers: &[&str]) -> Result<()> {
        let selection = self.writer.cluster().select_dynamic(self.resource.clone());
        let found = selection.metadata_only().with_managed_fields().get(key).await?;
        let Some(DynamicObject { metadata, .. }) = found else { return Ok(()) };
        // Paths of another version mean something else.
        let is_named = |entry: &ManagedFieldsEntry| {
            entry.api_version.as_ref() == Some(&self.resource.api().api_version)
                && managers.contains(&entry.manager.as_deref().unwrap_or_default())
        };
        self.take_over(&metadata, is_named).await
    }

    /// Folds the chosen entries of this version's `managedFields` into our apply.
    pub(super) async fn take_over(
        &self,
        metadata: &ObjectMeta,
        chosen: impl Fn(&ManagedFieldsEntry) -> bool + Send,
    ) -> Result<()> {
        const VERB: &str = "adopt the fields of";
        let (key, entries) =
            (&Key::from_metadata(metadata), metadata.managed_fields.clone().unwrap_or_default());
        let Some(entries) = adopt(entries, chosen, self.manager()) else { return Ok(()) };
        let mut body = self.version_guard(VERB, metadata)?;
        json_patch::merge(&mut body, &json!({ "metadata": { "managedFields": entries } }));
        self.send(Request::patch(VERB, key, MERGE_PATCH, &body)).await.map(drop)
    }
}

impl Writes<()> {
    /// Applies `body`, and removes what `earlier` had applied besides. Returns the last reply.
    async fn apply_in_place_of(&self, earlier: &str, key: &Key, body: &Value) -> Result<Vec<u8>> {
        let as_earlier = || self.clone().field_manager(earlier);
        let reply = match self.send(apply_request(key, body)).await {
            // The earlier manager's fields may be what conflicts with ours, or is invalid beside them.
            Err(error) if matches!(error.code(), Some(409 | 422)) => {
                as_earlier().send(apply_request(key, body)).await.map_err(|_| error)?;
                self.send(apply_request(key, body)).await?
            }
            reply => reply?,
        };
        if !str::from_utf8(&reply).is_ok_and(|text| text.contains(&json!(earlier).to_string())) {
            return Ok(reply);
        }
        let DynamicObject { metadata, .. } = self.decode_reply("apply", key, &reply)?;
        let is_earlier = |entry: &ManagedFieldsEntry| {
            is_apply_by(entry, earlier) && entry.subresource == self.options.subresource
        };
        if !metadata.managed_fields.iter().flatten().any(is_earlier) {
            return Ok(reply);
        }
        // An empty apply releases every field, even on a subresource, where `managedFields` cannot be patched.
        let identity = json!({ "name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid });
        let (_, nothing) = self.intent(&json!({ "metadata": identity }))?;
        as_earlier().send(apply_request(key, &nothing)).await
    }
}

/// Applying an object that was read from the server would claim every field.
pub(crate) fn check_fresh(intent: &Value) -> Result<(), &'static str> {
    if ["creationTimestamp", "managedFields"].iter().all(|field| intent["metadata"][field].is_null()) {
        return Ok(());
    }
    Err("it was read from the server; apply a fresh object with only the fields that you own")
}

pub(super) fn apply_request<'a>(key: &'a Key, body: &'a Value) -> Request<'a> {
    Request::patch("apply", key, APPLY_PATCH, body)
}

fn is_apply_by(entry: &ManagedFieldsEntry, manager: &str) -> bool {
    entry.manager.as_deref() == Some(manager) && entry.operation.as_deref() == Some("Apply")
}

/// The entries with the chosen ones folded into one apply by `us`, or `None` if none is chosen.
fn adopt(
    entries: Vec<ManagedFieldsEntry>,
    chosen: impl Fn(&ManagedFieldsEntry) -> bool,
    us: &str,
) -> Option<Vec<ManagedFieldsEntry>> {
    let is_our_apply = |entry: &ManagedFieldsEntry| is_apply_by(entry, us);
    let (taken, mut kept): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
        entry.subresource.as_deref().unwrap_or_default().is_empty() && (is_our_apply(entry) || chosen(entry))
    });
    let model = taken.iter().find(|entry| !is_our_apply(entry))?.clone();
    let mut fields = json!({});
    for FieldsV1(owned) in taken.iter().filter_map(|entry| entry.fields_v1.as_ref()) {
        json_patch::merge(&mut fields, owned);
    }
    let (manager, operation) = (Some(us.to_owned()), Some("Apply".to_owned()));
    kept.push(ManagedFieldsEntry { manager, operation, fields_v1: Some(FieldsV1(fields)), ..model });
    Some(kept)
}
