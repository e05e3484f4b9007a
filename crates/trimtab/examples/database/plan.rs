//! The children of a Database: a password and a Service, then the server, then a Job that prepares it.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, Service},
};
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Failure, Plan};

use super::api::{Database, DatabaseSpec};

pub fn plan(database: &Database, plan: &mut Plan<'_>) -> Result<(), Failure> {
    let (name, DatabaseSpec { version, storage, settings, init_sql }) = (database.name_any(), &database.spec);
    let (image, labels) = (format!("postgres:{version}"), json!({ "example.com/database": name }));
    let password = json!({ "secretKeyRef": { "name": name, "key": "password" } });

    plan.create_once::<Secret, _>(&name, |random| json!({ "stringData": { "password": random.password() } }));
    plan.apply::<Service>(&name, json!({ "spec": { "selector": labels, "ports": [{ "port": 5432 }] } }));

    plan.then();
    let digest = settings.as_ref().map(|map| plan.digest::<ConfigMap>(map)).transpose()?;
    let server = json!({
        "name": "postgres",
        "image": image,
        "env": [{ "name": "POSTGRES_PASSWORD", "valueFrom": password }, { "name": "PGDATA", "value": "/data/pg" }],
        "envFrom": settings.as_ref().map(|map| json!([{ "configMapRef": { "name": map } }])),
        "readinessProbe": { "tcpSocket": { "port": 5432 } },
        "volumeMounts": [{ "name": "data", "mountPath": "/data" }],
    });
    let volume =
        json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": storage } } });
    let spec = json!({
        "serviceName": name,
        "selector": { "matchLabels": labels },
        "template": {
            "metadata": { "labels": labels, "annotations": { "example.com/settings": digest.unwrap_or_default() } },
            "spec": { "containers": [server] },
        },
        "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": volume }],
    });
    plan.apply::<StatefulSet>(&name, json!({ "spec": spec }));

    plan.then();
    if let Some(sql) = init_sql {
        let client = json!({
            "name": "psql",
            "image": image,
            "env": [{ "name": "PGPASSWORD", "valueFrom": password }],
            // Kubernetes would turn `$$` into `$`, and expand `$(NAME)`.
            "args": ["psql", "--host", name, "--username", "postgres", "--command", sql.replace('$', "$$")],
        });
        let pod = json!({ "spec": { "restartPolicy": "Never", "containers": [client] } });
        plan.apply::<Job>(&format!("{name}-init"), json!({ "spec": { "template": pod } }))
            .replace_when_immutable();
    }
    Ok(())
}
