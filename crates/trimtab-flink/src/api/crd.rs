//! The CRDs, generated from the types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{GROUP, Kind, SnapshotSpec, SnapshotStatus, Spec, Status};

const SESSION_JOB_SPEC: [&str; 4] = ["deploymentName", "job", "flinkConfiguration", "restartNonce"];
const CLUSTER_STATUS: [&str; 4] = ["clusterInfo", "taskManager", "jobManagerDeploymentStatus", "conditions"];

pub fn of(kind: Kind) -> serde_json::Result<CustomResourceDefinition> {
    let column = |name, path| json!({"name": name, "type": "string", "jsonPath": path});
    let mut columns = vec![
        column("Job Status", ".status.jobStatus.state"),
        column("Lifecycle State", ".status.lifecycleState"),
    ];
    let mut subresources = json!({"status": {}});
    let (short_name, spec, status) = match kind {
        Kind::Deployment => {
            subresources["scale"] = json!({
                "specReplicasPath": ".spec.taskManager.replicas",
                "statusReplicasPath": ".status.taskManager.replicas",
                "labelSelectorPath": ".status.taskManager.labelSelector",
            });
            ("flinkdep", schema::<Spec>(|field| field != "deploymentName"), schema::<Status>(|_| true))
        }
        Kind::SessionJob => (
            "sessionjob",
            schema::<Spec>(|field| SESSION_JOB_SPEC.contains(&field)),
            schema::<Status>(|field| !CLUSTER_STATUS.contains(&field)),
        ),
        Kind::Snapshot => {
            columns = vec![
                column("Path", ".status.path"),
                column("Result Timestamp", ".status.resultTimestamp"),
                column("Snapshot State", ".status.state"),
            ];
            ("flinksnp", schema::<SnapshotSpec>(|_| true), schema::<SnapshotStatus>(|_| true))
        }
    };
    serde_json::from_value(json!({
        "metadata": {"name": format!("{}.{GROUP}", kind.plural())},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind.name(),
                "plural": kind.plural(),
                "singular": kind.name().to_lowercase(),
                "shortNames": [short_name],
            },
            "versions": [{
                "name": "v1beta1",
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns,
                "subresources": subresources,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
            }],
        },
    }))
}

/// The schema of `T`, with only the fields that `keep` passes.
fn schema<T: JsonSchema>(keep: impl Fn(&str) -> bool) -> Value {
    let settings = SchemaSettings::draft07().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    if let Some(fields) = schema["properties"].as_object_mut() {
        fields.retain(|field, _| keep(field));
    }
    make_structural(&mut schema);
    schema
}

/// Nothing is nullable, so the API server drops nulls; and nothing has a default, so it stores what was written.
fn make_structural(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, _| !matches!(keyword.as_str(), "default" | "title" | "format"));
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("type", kinds @ Value::Array(_)) => *kinds = kinds[0].take(),
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", inner) => make_structural(inner),
            _ => {}
        }
    }
}
