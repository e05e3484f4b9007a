//! From helm's output to the objects to apply, and the inventory by which they are removed again.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::Key;

use crate::{api::names::EXTENSION, config};

/// The most objects of one chart. Their inventory must fit a ConfigMap, twice over during an upgrade.
pub(crate) const MAX_OBJECTS: usize = 1000;

/// One object of a chart, before it is known whether its kind has namespaces.
#[derive(Clone, Debug)]
pub(crate) struct Manifest {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) body: Value,
}

impl Manifest {
    pub(crate) fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether other objects may need it to exist first.
    pub(crate) fn is_foundation(&self) -> bool {
        matches!(
            (self.group(), &*self.kind),
            ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition")
        )
    }

    fn pod_spec(&mut self) -> Option<&mut Value> {
        let path = match (self.group(), &*self.kind) {
            ("", "Pod") => "/spec",
            ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") | ("batch", "Job") => {
                "/spec/template/spec"
            }
            ("batch", "CronJob") => "/spec/jobTemplate/spec/template/spec",
            _ => return None,
        };
        self.body.pointer_mut(path)
    }

    fn tell_seed_name(&mut self, seed: &str) {
        let lists = self.pod_spec().and_then(Value::as_object_mut).into_iter().flatten();
        let lists = lists.filter(|(name, _)| matches!(name.as_str(), "containers" | "initContainers"));
        for container in
            lists.filter_map(|(_, list)| list.as_array_mut()).flatten().filter_map(Value::as_object_mut)
        {
            let mut variables = container.get("env").and_then(Value::as_array).cloned().unwrap_or_default();
            if variables.iter().all(|variable| variable["name"] != "SEED_NAME") {
                variables.push(json!({ "name": "SEED_NAME", "value": seed }));
                container.insert("env".into(), variables.into());
            }
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Rendered {
    /// In helm's order of installation.
    pub(crate) objects: Vec<Manifest>,
    pub(crate) hooks: usize,
}

pub(crate) fn parse(output: &str, registration: &str, seed: &str) -> Result<Rendered, String> {
    let documents =
        config::manifests(output).map_err(|mistake| format!("its output is not YAML: {mistake}"))?;
    if documents.len() > MAX_OBJECTS {
        return Err(format!("it has {} objects, and the limit is {MAX_OBJECTS}", documents.len()));
    }
    let mut rendered = Rendered::default();
    for (index, mut body) in documents.into_iter().enumerate() {
        if !body["metadata"]["annotations"]["helm.sh/hook"].is_null() {
            rendered.hooks += 1;
            continue;
        }
        let text = |path: &str| {
            let found = body.pointer(path).and_then(Value::as_str).filter(|it| (1..=253).contains(&it.len()));
            let field = path[1..].replace('/', ".");
            found
                .map(String::from)
                .ok_or_else(|| format!("its object number {} has no usable {field}", index + 1))
        };
        let (api_version, kind, name) = (text("/apiVersion")?, text("/kind")?, text("/metadata/name")?);
        let metadata = json!({ "annotations": { EXTENSION: registration }, "creationTimestamp": null });
        json_patch::merge(&mut body, &json!({ "metadata": metadata, "status": null }));
        let mut manifest = Manifest { api_version, kind, name, body };
        manifest.tell_seed_name(seed);
        rendered.objects.push(manifest);
    }
    Ok(rendered)
}

/// An object that an installation may have made. It has no version, which can change between releases of a chart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) group: String,
    pub(crate) resource: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

pub(crate) type Inventory = BTreeSet<Entry>;

impl Entry {
    pub(crate) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub(crate) fn is_definition(&self) -> bool {
        self.resource == "customresourcedefinitions"
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{} {}", self.resource, self.group, self.key())
    }
}

/// Why an object that exists is not this extension's to change or delete, if it is not.
/// One that is `recorded` stays ours when somebody removes the mark.
pub(crate) fn foreign(stored: &Value, registration: &str, recorded: bool) -> Option<String> {
    match stored["metadata"]["annotations"][EXTENSION].as_str() {
        Some(owner) if owner != registration => Some(format!("it belongs to the extension {owner}")),
        None if !recorded => {
            Some(format!("it exists already; to hand it over, annotate it {EXTENSION}={registration}"))
        }
        _ => None,
    }
}

/// Whether an object asks to outlive its chart.
pub(crate) fn is_kept(stored: &Value) -> bool {
    let annotations = &stored["metadata"]["annotations"];
    annotations["helm.sh/resource-policy"] == "keep"
        || annotations["resources.gardener.cloud/keep-object"] == "true"
}
