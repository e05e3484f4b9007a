//! Every object that it takes to run a manager in a cluster, derived from what the manager declares.

use std::fmt;

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::{CustomResourceExt, ResourceExt};
use serde_json::{Value, json};

use super::{Declared, Needs};
use crate::{ConfigError, Manager, util::drop_nulls};

/// On a CRD, the `NAMESPACE/NAME` of the Lease of the operator that reconciles it. `trimtab why` follows it.
pub const OPERATOR_ANNOTATION: &str = "trimtab.dev/operator";

/// The objects to apply, in order. They display as YAML for `kubectl apply`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Manifests {
    /// The namespace, CRDs, service account, roles, bindings, Services and Deployment. Change or add to them freely.
    pub objects: Vec<Value>,
}

impl fmt::Display for Manifests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects
            .iter()
            .try_for_each(|it| write!(f, "---\n{}", serde_saphyr::to_string(it).map_err(|_| fmt::Error)?))
    }
}

impl Manager {
    /// Adds the CRD of `K` to the [manifests](Self::manifests).
    pub fn define<K: CustomResourceExt>(&self) {
        self.cluster().declare(|it| it.crds.push(K::crd()));
    }

    /// Adds a rule to the roles in the [manifests](Self::manifests), in one namespace or for the whole cluster.
    /// It is for requests that nothing declares, such as a reconciler's own writes and uncached reads.
    pub fn grant(&self, namespace: Option<&str>, rule: PolicyRule) {
        self.cluster().declare(|it| it.granted.push((namespace.map(Into::into), rule)));
    }

    /// All that runs this program from the container image `image`, whose entry point must start the manager.
    /// The manager must have been built on [`Cluster::offline`](crate::Cluster::offline).
    ///
    /// The roles grant what its informers, children, finalizers, status, Events, Leases and webhooks need, and no more.
    pub fn manifests(&self, image: &str) -> Result<Manifests, ConfigError> {
        let invalid = |problem| ConfigError::new("manifests", problem);
        let declared =
            self.declared().ok_or_else(|| invalid("build the manager on `Cluster::offline()`"))??;
        let ports = [declared.probe_port, declared.webhooks.as_ref().map(|it| it.port)];
        if ports.contains(&Some(0)) {
            return Err(invalid("the probes and the webhooks need fixed ports, not 0"));
        } else if image.is_empty() || image.contains(char::is_whitespace) {
            return Err(ConfigError::new("image", format!("{image:?} is not the name of an image")));
        }
        Ok(Manifests { objects: objects(&declared, self.name(), self.namespace(), image) })
    }
}

fn objects(declared: &Declared, name: &str, namespace: &str, image: &str) -> Vec<Value> {
    let labels = json!({ "app.kubernetes.io/name": name });
    let object = |version: &str, kind: &str, name: &str, spec: Value| {
        let metadata = json!({ "name": name, "namespace": namespace, "labels": labels });
        json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec })
    };
    let mut all = Vec::new();
    // Deleting the manifests must not delete one of the cluster's own.
    if namespace != "default" && !namespace.starts_with("kube-") {
        all.push(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace } }));
    }
    for mut crd in declared.crds.iter().cloned() {
        let lease = declared.reconcilers.get(&crd.name_any()).and_then(|it| declared.leases.get(it));
        if let Some(lease) = lease {
            crd.annotations_mut().insert(OPERATOR_ANNOTATION.into(), lease.to_string());
        }
        all.push(json!(crd));
    }
    all.push(object("v1", "ServiceAccount", name, Value::Null));
    // The prefix keeps an operator named `admin` or `view` from replacing a built-in role.
    let role = format!("{namespace}:{name}");
    let roles = declared.rules().into_iter();
    let needs = roles.fold(Needs::new(), |needs, (at, rules)| needs.with_role(&role, at.as_deref(), rules));
    all.extend(needs.grants(namespace, name));
    let ports = json!([{ "name": "webhooks", "port": 443, "targetPort": "webhooks" }]);
    let service =
        |name: &String| object("v1", "Service", name, json!({ "selector": labels, "ports": ports }));
    all.extend(declared.services.iter().map(service));
    // Without an election, two replicas would both write.
    let is_elected = !declared.leases.is_empty();
    let deployment = json!({
        "replicas": if is_elected { 2 } else { 1 },
        "strategy": { "type": if is_elected { "RollingUpdate" } else { "Recreate" } },
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": pod(declared, name, image, &labels) },
    });
    all.push(object("apps/v1", "Deployment", name, deployment));
    all.iter_mut().for_each(drop_nulls);
    all
}

/// It meets the `restricted` Pod Security Standard.
fn pod(declared: &Declared, name: &str, image: &str, labels: &Value) -> Value {
    let webhooks = declared.webhooks.as_ref();
    let ports = [("probes", declared.probe_port), ("webhooks", webhooks.map(|it| it.port))];
    let ports =
        ports.into_iter().filter_map(|(name, port)| Some(json!({ "name": name, "containerPort": port? })));
    let probe = |path| declared.probe_port.map(|_| json!({ "httpGet": { "path": path, "port": "probes" } }));
    let variable = |name, path| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } });
    let mounted = webhooks.and_then(|it| it.mounted.as_ref()).map(|it| it.to_string_lossy());
    let volumes = json!([{ "name": "certificate", "secret": { "secretName": format!("{name}-webhook") } }]);
    let apart =
        json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": labels } });
    json!({
        "serviceAccountName": name,
        "securityContext": { "runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": { "type": "RuntimeDefault" } },
        "affinity": { "podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 100, "podAffinityTerm": apart }],
        } },
        "volumes": mounted.as_ref().map(|_| volumes),
        "containers": [{
            "name": "operator",
            "image": image,
            "env": [variable("POD_NAME", "metadata.name"), variable("POD_NAMESPACE", "metadata.namespace")],
            "ports": ports.collect::<Vec<_>>(),
            "livenessProbe": probe("/healthz"),
            "readinessProbe": probe("/readyz"),
            "resources": { "requests": { "cpu": "10m", "memory": "32Mi" } },
            "volumeMounts": mounted.map(|path| json!([{ "name": "certificate", "mountPath": path, "readOnly": true }])),
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            },
        }],
    })
}
