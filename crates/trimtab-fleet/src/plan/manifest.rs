//! The objects in a release's manifest, and which of them must outlive it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::Key;

use super::release::Location;
use crate::config;

pub(crate) const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// One object of a release as helm applies it, before it is known whether its kind has namespaces.
#[derive(Clone)]
pub(crate) struct Manifest {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) body: Value,
}

/// The metadata by which helm knows an object as a release's.
pub(crate) fn ownership(release: &Location) -> Value {
    json!({
        "labels": { "app.kubernetes.io/managed-by": "Helm" },
        "annotations": { RELEASE_NAME: release.name, RELEASE_NAMESPACE: release.namespace },
    })
}

pub(crate) fn is_foreign(stored: &Value, release: &Location) -> bool {
    let differs = |annotation, own: &str| {
        stored["metadata"]["annotations"][annotation].as_str().is_some_and(|it| it != own)
    };
    differs(RELEASE_NAME, &release.name) || differs(RELEASE_NAMESPACE, &release.namespace)
}

/// Leaves out an object with a `generateName`, which cannot be found again.
pub(crate) fn parse(text: &str, release: &Location) -> Result<Vec<Manifest>, String> {
    let documents =
        config::manifests(text).map_err(|mistake| format!("its manifest is not YAML: {mistake}"))?;
    let manifest = |mut body: Value| {
        let text = |path| Some(body.pointer(path)?.as_str().filter(|it| !it.is_empty())?.to_owned());
        let (api_version, kind, name) = (text("/apiVersion")?, text("/kind")?, text("/metadata/name")?);
        let dropped = json!({ "creationTimestamp": null, "managedFields": null });
        json_patch::merge(&mut body, &json!({ "metadata": dropped, "status": null }));
        json_patch::merge(&mut body, &json!({ "metadata": ownership(release) }));
        // The server stores `stringData` as `data`, where drift would not be seen.
        if kind == "Secret" {
            trimtab::util::encode_string_data(&mut body);
        }
        trimtab::util::drop_nulls(&mut body);
        Some(Manifest { api_version, kind, name, body })
    };
    Ok(documents.into_iter().filter_map(manifest).collect())
}

/// The text of a manifest with these objects.
pub(crate) fn join<'a>(bodies: impl IntoIterator<Item = &'a Value>) -> String {
    bodies.into_iter().flat_map(|body| ["---\n".into(), body.to_string(), "\n".into()]).collect()
}

/// Which object. It has no version, which can change between revisions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) group: String,
    pub(crate) resource: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Entry {
    pub(crate) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub(crate) fn is_definition(&self) -> bool {
        (&*self.group, &*self.resource) == ("apiextensions.k8s.io", "customresourcedefinitions")
    }

    /// Whether deleting it would delete users' data.
    pub(crate) fn holds_data(&self) -> bool {
        const CORE: [&str; 3] = ["namespaces", "persistentvolumeclaims", "persistentvolumes"];
        self.is_definition() || (self.group.is_empty() && CORE.contains(&&*self.resource))
    }

    /// Whether making it again would repeat its work.
    pub(crate) fn runs_once(&self) -> bool {
        matches!((&*self.group, &*self.resource), ("batch", "jobs") | ("", "pods"))
    }

    /// Whether the object stays when it leaves the chart, or the chart leaves the member.
    pub(crate) fn is_kept(&self, object: &Value) -> bool {
        let annotations = &object["metadata"]["annotations"];
        self.holds_data()
            || annotations[RESOURCE_POLICY].as_str().is_some_and(|it| it.trim().eq_ignore_ascii_case("keep"))
            || annotations["resources.gardener.cloud/keep-object"] == "true"
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{} {}", self.resource, self.group, self.key())
    }
}

pub(crate) fn is_ignored(object: &Value) -> bool {
    object["metadata"]["annotations"]["resources.gardener.cloud/ignore"] == "true"
}
