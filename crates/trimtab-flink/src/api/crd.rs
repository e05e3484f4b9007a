//! The CRDs, generated from the types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceSubresourceScale, JSONSchemaProps, JSONSchemaPropsOrArray,
    JSONSchemaPropsOrBool,
};
use schemars::JsonSchema;
use trimtab::crd::{self, Definition};

use super::{BlueGreenSpec, BlueGreenStatus, Kind, SnapshotSpec, SnapshotStatus, Spec, Status};

const SESSION_JOB_SPEC: [&str; 4] = ["deploymentName", "job", "flinkConfiguration", "restartNonce"];
const CLUSTER_STATUS: [&str; 4] = ["clusterInfo", "taskManager", "jobManagerDeploymentStatus", "conditions"];
const JOB_COLUMNS: &[(&str, &str)] =
    &[("Job Status", ".status.jobStatus.state"), ("Lifecycle State", ".status.lifecycleState")];
const BLUE_GREEN_COLUMNS: &[(&str, &str)] =
    &[("Job Status", ".status.jobStatus.state"), ("State", ".status.blueGreenState")];
const SNAPSHOT_COLUMNS: &[(&str, &str)] = &[
    ("Path", ".status.path"),
    ("Result Timestamp", ".status.resultTimestamp"),
    ("Snapshot State", ".status.state"),
];

pub fn of(kind: Kind) -> CustomResourceDefinition {
    let of_cluster = || schema::<Spec>(|field| field != "deploymentName");
    let (spec, status) = match kind {
        Kind::Deployment => (of_cluster(), schema::<Status>(|_| true)),
        Kind::BlueGreen => {
            let mut spec = schema::<BlueGreenSpec>(|_| true);
            if let Some(template) = spec.properties.as_mut().and_then(|it| it.get_mut("template")) {
                template.properties.get_or_insert_default().insert("spec".into(), of_cluster());
            }
            (spec, schema::<BlueGreenStatus>(|_| true))
        }
        Kind::SessionJob => (
            schema::<Spec>(|field| SESSION_JOB_SPEC.contains(&field)),
            schema::<Status>(|field| !CLUSTER_STATUS.contains(&field)),
        ),
        Kind::Snapshot => (schema::<SnapshotSpec>(|_| true), schema::<SnapshotStatus>(|_| true)),
    };
    let mut definition = Definition::new(&kind.resource(), crd::object([("spec", spec), ("status", status)]));
    if kind == Kind::Deployment {
        definition = definition.scale_subresource(CustomResourceSubresourceScale {
            spec_replicas_path: ".spec.taskManager.replicas".into(),
            status_replicas_path: ".status.taskManager.replicas".into(),
            label_selector_path: Some(".status.taskManager.labelSelector".into()),
        });
    }
    let columns = match kind {
        Kind::Deployment | Kind::SessionJob => JOB_COLUMNS,
        Kind::Snapshot => SNAPSHOT_COLUMNS,
        Kind::BlueGreen => BLUE_GREEN_COLUMNS,
    };
    for (title, path) in columns {
        definition = definition.column(title, "string", path);
    }
    definition.short_name(kind.short_name()).status_subresource().build()
}

/// The schema of `T`, with only the fields that `keep` passes.
fn schema<T: JsonSchema>(keep: impl Fn(&str) -> bool) -> JSONSchemaProps {
    let mut schema = crd::schema::<T>();
    if let Some(fields) = &mut schema.properties {
        fields.retain(|field, _| keep(field));
    }
    make_plain(&mut schema);
    schema
}

/// Nothing is nullable, so the API server drops nulls; and nothing has a default, so it stores what was written.
fn make_plain(schema: &mut JSONSchemaProps) {
    (schema.nullable, schema.default, schema.format) = (None, None, None);
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    if let Some(fields) = &mut schema.properties {
        fields.values_mut().for_each(make_plain);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        make_plain(item);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        make_plain(value);
    }
}
