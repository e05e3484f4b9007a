//! Adding and removing one finalizer without disturbing the others.

use serde::de::DeserializeOwned;
use serde_json::json;

use super::verbs::{JSON_PATCH, MERGE_PATCH, Request};
use crate::{Error, Key, Result, Target, Writes, util::ignore_if};

impl<T: DeserializeOwned> Writes<T> {
    /// Adds a finalizer, and returns the stored object. It fails if the object has changed or is terminating, so
    /// external side effects are safe once it returns.
    pub async fn add_finalizer(&self, object: &impl Target, finalizer: &str) -> Result<T> {
        const VERB: &str = "add a finalizer to";
        let metadata = self.metadata_of(VERB, object)?;
        let key = Key::from_metadata(&metadata);
        if metadata.deletion_timestamp.is_some() {
            return Err(self.invalid(VERB, &key, "it is being deleted"));
        }
        let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
        if !finalizers.iter().any(|name| name == finalizer) {
            finalizers.push(finalizer.to_owned());
        }
        let mut body = self.version_guard(VERB, &metadata)?;
        json_patch::merge(&mut body, &json!({ "metadata": { "finalizers": finalizers } }));
        self.exchange(Request::patch(VERB, &key, MERGE_PATCH, &body)).await
    }

    /// Removes a finalizer, whoever added it and however. An object that is gone, or never had it, is
    /// success. It fails if the name now belongs to another object, or the finalizer has moved in the list.
    pub async fn remove_finalizer(&self, object: &impl Target, finalizer: &str) -> Result<()> {
        const VERB: &str = "remove a finalizer from";
        let metadata = self.metadata_of(VERB, object)?;
        let key = Key::from_metadata(&metadata);
        let problem = "metadata.uid is not set; read the object from the server first";
        let uid = metadata.uid.as_ref().ok_or_else(|| self.invalid(VERB, &key, problem))?;
        let mut operations = vec![json!({ "op": "test", "path": "/metadata/uid", "value": uid })];
        let held = metadata.finalizers.as_deref().unwrap_or_default().iter().enumerate();
        for (position, _) in held.rev().filter(|(_, name)| *name == finalizer) {
            let path = format!("/metadata/finalizers/{position}");
            operations.extend([
                json!({ "op": "test", "path": path, "value": finalizer }),
                json!({ "op": "remove", "path": path }),
            ]);
        }
        if operations.len() == 1 {
            return Ok(());
        }
        let body = operations.into();
        ignore_if(self.send(Request::patch(VERB, &key, JSON_PATCH, &body)).await, Error::is_not_found)
    }
}
