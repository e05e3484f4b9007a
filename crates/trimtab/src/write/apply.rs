//! Server-side apply, and taking over fields that were written some other way.

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::core::DynamicObject;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::verbs::{APPLY_PATCH, MERGE_PATCH, Request};
use crate::{ErrorKind, Key, Result, Writes};

impl<T: DeserializeOwned> Writes<T> {
    /// Makes `intent` all that our field manager wants of the object, creating it if need be.
    ///
    /// Nulls are left out, so an unset `Option` claims nothing. With `metadata.uid` set, a deleted
    /// object is not made again. An object that was read from the server is refused, since it would
    /// claim every field: build a fresh one.
    pub async fn apply(&self, intent: &(impl Serialize + Sync)) -> Result<T> {
        let (key, body) = self.intent(intent)?;
        self.apply_encoded(&key, &body).await
    }

    pub(super) fn intent(&self, intent: &impl Serialize) -> Result<(Key, Value)> {
        let (key, mut body) = self.encode("apply", intent)?;
        crate::util::drop_nulls(&mut body);
        if ["creationTimestamp", "managedFields"].iter().any(|field| !body["metadata"][field].is_null()) {
            let problem =
                "it was read from the server; apply a fresh object with only the fields that you own";
            return Err(self.error("apply", &key, ErrorKind::Invalid(problem.to_owned())));
        }
        Ok((key, body))
    }

    pub(super) async fn apply_encoded(&self, key: &Key, body: &Value) -> Result<T> {
        self.exchange(Request { verb: "apply", method: Method::PATCH, key, content_type: APPLY_PATCH, body })
            .await
    }

    /// Makes our next applies own, and so remove when they omit, the fields that these managers wrote by
    /// any means. Name our own manager to take over what it wrote by create or update.
    /// It reads the object from the server, and writes only if there is something to take over.
    pub async fn adopt_fields(&self, key: &Key, managers: &[&str]) -> Result<()> {
        const VERB: &str = "adopt the fields of";
        let selection = self.writer.cluster().select_dynamic(self.resource.clone());
        let found = selection.metadata_only().with_managed_fields().get(key).await?;
        let Some(DynamicObject { metadata, .. }) = found else { return Ok(()) };
        let entries = metadata.managed_fields.clone().unwrap_or_default();
        let Some(entries) = adopt(entries, managers, self.manager(), &self.resource.api().api_version) else {
            return Ok(());
        };
        let mut body = json!({ "metadata": self.version_guard(VERB, &metadata)? });
        json_patch::merge(&mut body, &json!({ "metadata": { "managedFields": entries } }));
        self.send(Request { verb: VERB, method: Method::PATCH, key, content_type: MERGE_PATCH, body: &body })
            .await
            .map(drop)
    }
}

/// The entries with those of `managers` folded into one apply by `us`, or `None` if there are none.
fn adopt(
    entries: Vec<ManagedFieldsEntry>,
    managers: &[&str],
    us: &str,
    api_version: &str,
) -> Option<Vec<ManagedFieldsEntry>> {
    let is_our_apply = |entry: &ManagedFieldsEntry| {
        entry.manager.as_deref() == Some(us) && entry.operation.as_deref() == Some("Apply")
    };
    let (taken, mut kept): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
        // Paths of another version or a subresource mean something else.
        entry.subresource.as_deref().unwrap_or_default().is_empty()
            && (is_our_apply(entry)
                || entry.api_version.as_deref() == Some(api_version)
                    && managers.contains(&entry.manager.as_deref().unwrap_or_default()))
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
