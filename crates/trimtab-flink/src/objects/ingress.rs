//! The Ingress of a cluster's web interface.

use serde_json::{Value, json};
use trimtab::util::drop_nulls;

use crate::{
    api::Ingress,
    config::{effective::Effective, options},
};

/// An Ingress of this name that leads to the cluster of `conf`, unless the operator is not to manage one.
pub fn ingress(name: &str, ingress: &Ingress, conf: &Effective) -> Option<Value> {
    let template = ingress.template.as_ref().filter(|_| conf.get(options::MANAGE_INGRESS))?;
    let address = template.replace("{{name}}", name).replace("{{namespace}}", &conf.namespace);
    let address = address.split_once("://").map_or(address.as_str(), |(_, rest)| rest);
    let (host, path) = address.split_at(address.find('/').unwrap_or(address.len()));
    let backend = json!({"service": {"name": format!("{}-rest", conf.cluster), "port": {"number": conf.get(options::REST_PORT)}}});
    let [host, path] = [host, path].map(|part| Some(part).filter(|it| !it.is_empty()));
    let mut object = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name, "namespace": conf.namespace, "labels": ingress.labels, "annotations": ingress.annotations},
        "spec": {
            "ingressClassName": ingress.class_name,
            "tls": ingress.tls,
            "rules": [{"host": host, "http": {"paths": [{"path": path, "pathType": "ImplementationSpecific", "backend": backend}]}}],
        },
    });
    drop_nulls(&mut object);
    Some(object)
}
