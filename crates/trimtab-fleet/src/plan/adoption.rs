//! Release 0.1.0 applied a chart's objects itself. This recovers what it applied from the objects, so that they become a
//! Helm release with nothing rendered anew: a password that the chart made up stays, and no pod restarts.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::manifest::Entry;

/// The field manager that applied them.
pub(crate) const MANAGER: &str = "trimtab-fleet-agent";
/// The key of their list, in a ConfigMap of `garden` that is named as their namespace is.
pub(crate) const INVENTORY_KEY: &str = "objects.json";
/// On an installation, the hash of the deployment that its agent was told to apply.
pub(crate) const DEPLOYMENT_HASH: &str = "deployment-hash";

pub(crate) type Inventory = BTreeSet<Entry>;

/// The fields of `stored` that [`MANAGER`] owns, with what names the object.
pub(crate) fn applied(stored: &Value) -> Value {
    let metadata = &stored["metadata"];
    let mut entries = metadata["managedFields"].as_array().into_iter().flatten();
    let ours = entries.find(|it| it["manager"] == MANAGER && it["operation"] == "Apply");
    let mut fields = ours.map_or(json!({ ".": {} }), |it| it["fieldsV1"].clone());
    if let Some(plain) = fields.get("f:stringData").filter(|_| stored["kind"] == "Secret").cloned() {
        json_patch::merge(&mut fields, &json!({ "f:data": plain }));
    }
    let mut body = owned(stored, &fields);
    let identity = json!({ "name": metadata["name"], "namespace": metadata["namespace"] });
    let header = json!({ "apiVersion": stored["apiVersion"], "kind": stored["kind"], "metadata": identity });
    json_patch::merge(&mut body, &header);
    body
}

/// The part of `value` that a node of `fieldsV1` covers.
fn owned(value: &Value, fields: &Value) -> Value {
    let Some(fields) = fields.as_object().filter(|it| !it.is_empty()) else { return value.clone() };
    match value {
        Value::Object(all) => {
            let part = |(name, value): (&String, _)| {
                Some((name.clone(), owned(value, fields.get(&format!("f:{name}"))?)))
            };
            Value::Object(all.iter().filter_map(part).collect())
        }
        Value::Array(items) => {
            let keys: Vec<_> =
                fields.iter().filter_map(|(key, fields)| Some((item_key(key)?, fields))).collect();
            let part = |item| {
                keys.iter().find(|(key, _)| is_key_of(key, item)).map(|(_, fields)| owned(item, fields))
            };
            items.iter().filter_map(part).collect()
        }
        scalar => scalar.clone(),
    }
}

/// `k:` names an item by some of its fields, and `v:` by its value.
fn item_key(key: &str) -> Option<Value> {
    serde_json::from_str(key.strip_prefix("k:").or_else(|| key.strip_prefix("v:"))?).ok()
}

fn is_key_of(key: &Value, item: &Value) -> bool {
    key.as_object()
        .map_or(key == item, |key: &Map<_, _>| key.iter().all(|(field, value)| item[field] == *value))
}
