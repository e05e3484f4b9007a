//! Checks a manifest against the schema of one of our CRDs. It knows the keywords that those use.

use itertools::Itertools;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use regex::Regex;
use serde_json::{Value, json};

use super::{
    Finding, Verdict,
    yaml::{Content, Node},
};

/// The fields of `metadata` that people write or that the server adds, by their type.
const METADATA: [(&str, &str); 4] = [
    (
        "string",
        "name generateName namespace selfLink uid resourceVersion creationTimestamp deletionTimestamp",
    ),
    ("integer", "generation deletionGracePeriodSeconds"),
    ("array", "ownerReferences finalizers managedFields"),
    ("object", "labels annotations"),
];

pub(super) fn check(object: &Node, title: &str, crd: &CustomResourceDefinition) -> Vec<Finding> {
    let written = object.text_of("apiVersion").unwrap_or_default();
    let version =
        crd.spec.versions.iter().find(|it| written.split_once('/').is_some_and(|(_, name)| name == it.name));
    let Some(mut schema) = version.and_then(|it| it.schema.clone()?.open_api_v3_schema) else {
        let served = crd.spec.versions.iter().map(|it| format!("{}/{}", crd.spec.group, it.name));
        let cause = format!("{title}: the apiVersion must be {}", served.format(" or "));
        return vec![Verdict::Mistake.on(object.get("apiVersion").map(|it| it.line), cause)];
    };
    add_standard_fields(&mut schema);
    let mut mistakes = Vec::new();
    walk(object, &schema, "", &mut mistakes);
    if object.get("metadata").and_then(|it| it.text_of("name").or(it.text_of("generateName"))).is_none() {
        mistakes.push((object.line, "metadata.name is missing".into()));
    }
    if mistakes.is_empty() {
        return vec![
            Verdict::Valid
                .on(object.line, format!("{title} fits its schema; the webhooks' rules need a cluster")),
        ];
    }
    mistakes.into_iter().map(|(line, cause)| Verdict::Mistake.on(line, format!("{title}: {cause}"))).collect()
}

/// A CRD leaves these to the API server.
fn add_standard_fields(root: &mut JSONSchemaProps) {
    let typed = |name: &str| JSONSchemaProps { type_: Some(name.into()), ..JSONSchemaProps::default() };
    let fields = root.properties.get_or_insert_default();
    fields.extend(["apiVersion", "kind"].map(|name| (name.into(), typed("string"))));
    let metadata =
        fields.entry("metadata".into()).or_insert_with(|| typed("object")).properties.get_or_insert_default();
    for (kind, names) in METADATA {
        let values = (kind == "object").then(|| JSONSchemaPropsOrBool::Schema(typed("string").into()));
        let schema = JSONSchemaProps { additional_properties: values, ..typed(kind) };
        for name in names.split(' ') {
            metadata.entry(name.into()).or_insert_with(|| schema.clone());
        }
    }
}

/// Adds the line and cause of each place where `node`, which is at `path`, does not fit `schema`.
pub fn walk(node: &Node, schema: &JSONSchemaProps, path: &str, mistakes: &mut Vec<(usize, String)>) {
    // The API server drops a null.
    if node.is_null() {
        return;
    }
    if let Some(cause) = mismatch(node, schema) {
        return mistakes.push((node.line, format!("{path} {cause}")));
    }
    if let Some(JSONSchemaPropsOrArray::Schema(each)) = &schema.items {
        for (index, item) in node.items().iter().enumerate() {
            walk(item, each, &format!("{path}[{index}]"), mistakes);
        }
    }
    let within = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    for entry in node.entries() {
        match (schema.properties.as_ref().and_then(|it| it.get(&entry.key)), &schema.additional_properties) {
            (Some(field), _) => walk(&entry.value, field, &within(&entry.key), mistakes),
            (None, Some(JSONSchemaPropsOrBool::Schema(each))) => {
                walk(&entry.value, each, &within(&entry.key), mistakes);
            }
            (None, _) if schema.x_kubernetes_preserve_unknown_fields == Some(true) => {}
            (None, _) => {
                let known = schema.properties.iter().flatten().map(|(name, _)| name).join(", ");
                let hint = if known.is_empty() { known } else { format!("; there are {known}") };
                mistakes.push((entry.line, format!("{} is not a known field{hint}", within(&entry.key))));
            }
        }
    }
    for missing in schema.required.iter().flatten().filter(|key| node.get(key).is_none_or(Node::is_null)) {
        mistakes.push((node.line, format!("{} is missing", within(missing))));
    }
}

fn mismatch(node: &Node, schema: &JSONSchemaProps) -> Option<String> {
    let (found, value) = match &node.content {
        Content::Map(_) => ("object", &Value::Null),
        Content::List(_) => ("array", &Value::Null),
        Content::Scalar(value @ Value::Bool(_)) => ("boolean", value),
        Content::Scalar(value @ Value::Number(number)) => {
            (if number.is_f64() { "number" } else { "integer" }, value)
        }
        Content::Scalar(value) => ("string", value),
    };
    let wanted = match schema.type_.as_deref() {
        _ if schema.x_kubernetes_int_or_string == Some(true) => vec!["integer", "string"],
        Some("number") => vec!["number", "integer"],
        other => other.into_iter().collect(),
    };
    if !wanted.is_empty() && !wanted.contains(&found) {
        let remedy = if wanted.contains(&"string") && !value.is_null() { "; put it in quotes" } else { "" };
        return Some(format!("must be of type {}, not {found}{remedy}", wanted.join(" or ")));
    }
    if let Some(choices) = schema.enum_.as_ref().filter(|choices| choices.iter().all(|it| it.0 != *value)) {
        return Some(format!("is {value}, which is not one of {}", json!(choices)));
    }
    if let Some(least) = schema.minimum.filter(|least| value.as_f64().is_some_and(|it| it < *least)) {
        return Some(format!("is {value}, which is less than {least}"));
    }
    let (size, unit, least, most) = match value.as_str() {
        Some(text) => (text.chars().count(), "characters", schema.min_length, schema.max_length),
        None => (node.items().len(), "items", schema.min_items, schema.max_items),
    };
    let size = i64::try_from(size).unwrap_or(i64::MAX);
    if let Some(least) = least.filter(|least| size < *least) {
        return Some(format!("has {size} {unit}, and needs at least {least}"));
    }
    if let Some(most) = most.filter(|most| size > *most) {
        return Some(format!("has {size} {unit}, and may have at most {most}"));
    }
    let (pattern, text) = (schema.pattern.as_ref()?, value.as_str()?);
    (!Regex::new(pattern).ok()?.is_match(text)).then(|| format!("is {value}, which does not match {pattern}"))
}
