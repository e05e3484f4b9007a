//! The kind that holds an extension's chart, which has no `spec`, and its older shape.

use k8s_openapi::{
    ClusterResourceScope, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{ResourceType, crd};

use super::{Opaque, Reference, names::GROUP};

/// The chart of an extension, and its values.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ControllerDeployment {
    /// Its name and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The chart.
    pub helm: Option<Helm>,
    /// Accepted, with no effect: extensions get no access to the hub.
    pub inject_garden_kubeconfig: Option<bool>,
    /// Secrets and ConfigMaps of `garden`, each as `name` and `resourceRef`, for `{{ .resources.NAME.data.KEY }}` in values.
    pub resources: Option<Vec<Opaque>>,
}

/// A chart and its values.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Helm {
    /// The chart as a gzipped tar archive, in base64.
    pub raw_chart: Option<String>,
    /// Where to pull the chart from, instead.
    pub oci_repository: Option<OciRepository>,
    /// The HTTPS repository to pull it from, instead.
    pub repository: Option<ChartRepository>,
    /// The release's namespace. Default: `extension-` and the registration's name.
    #[schemars(regex(pattern = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// The release's name. Default: the registration's.
    #[schemars(regex(pattern = r"^[a-z0-9]([-a-z0-9]{0,51}[a-z0-9])?$"))]
    pub release_name: Option<String>,
    /// Files of values. Later ones win.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values_from: Vec<ValuesSource>,
    /// Values, which win over those files.
    pub values: Option<Opaque>,
    /// Values for some members only. Later ones win.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override>,
}

/// A file of values in a Secret or ConfigMap of `garden` that has the role `resource-reference`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ValuesSource {
    /// `Secret` or `ConfigMap`.
    pub kind: SourceKind,
    /// The object's name.
    pub name: String,
    /// The file's key. Default: `values.yaml`.
    pub key: Option<String>,
}

/// What holds values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants would become alternatives in the schema")]
#[non_exhaustive]
pub enum SourceKind {
    Secret,
    ConfigMap,
}

/// Values for the members that `seeds` names or `seedSelector` selects. No other member can read them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Override {
    /// Members by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seeds: Vec<String>,
    /// Members by label.
    pub seed_selector: Option<LabelSelector>,
    /// Files of values. Later ones win.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values_from: Vec<ValuesSource>,
    /// Values, which win over those files.
    pub values: Option<Opaque>,
}

/// A chart in a repository that has an `index.yaml`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChartRepository {
    /// The repository's address, which starts with `https://`.
    pub url: String,
    /// The chart's name.
    pub chart: String,
    /// The chart's exact version.
    pub version: String,
    /// A Secret in `garden` with the role `helm-pull-secret` and the keys `username` and `password`.
    pub pull_secret_ref: Option<Reference>,
    /// A Secret in `garden` with the role `oci-ca-bundle` and the key `bundle.crt`.
    pub ca_bundle_secret_ref: Option<Reference>,
}

/// A chart in an OCI registry.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OciRepository {
    /// The whole reference, in place of the next three.
    #[serde(rename = "ref")]
    pub ref_: Option<String>,
    /// The registry and path.
    pub repository: Option<String>,
    /// The chart's version.
    pub tag: Option<String>,
    /// Such as `sha256:...`. It goes before the tag.
    pub digest: Option<String>,
    /// A Secret in `garden` with the role `helm-pull-secret` and the key `.dockerconfigjson`.
    pub pull_secret_ref: Option<Reference>,
    /// A Secret in `garden` with the role `oci-ca-bundle` and the key `bundle.crt`.
    pub ca_bundle_secret_ref: Option<Reference>,
}

impl k8s_openapi::Resource for ControllerDeployment {
    const API_VERSION: &str = "core.gardener.cloud/v1";
    const GROUP: &str = GROUP;
    const KIND: &str = "ControllerDeployment";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "controllerdeployments";
    type Scope = ClusterResourceScope;
}

impl k8s_openapi::Metadata for ControllerDeployment {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl ControllerDeployment {
    pub(crate) fn crd() -> CustomResourceDefinition {
        crd::Definition::new(&ResourceType::of::<Self>(), crd::schema::<Self>())
            .short_name("ctrldeploy")
            .build()
    }
}

/// Rewrites a `ControllerDeployment` of `v1beta1` as one of `v1`, and returns whether `object` was one.
pub fn import(object: &mut Value) -> Result<bool, String> {
    if object["apiVersion"] != format!("{GROUP}/v1beta1") || object["kind"] != "ControllerDeployment" {
        return Ok(false);
    }
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let refused = |cause: String| format!("ControllerDeployment {name:?} cannot be converted: {cause}");
    if object["type"] != "helm" {
        return Err(refused(format!("its type is {}, and only helm is supported", object["type"])));
    }
    let Some(mut helm) = object["providerConfig"].as_object().cloned() else {
        return Err(refused("it has no providerConfig".into()));
    };
    if let Some(other) = helm.keys().find(|key| !["chart", "values", "ociRepository"].contains(&key.as_str()))
    {
        return Err(refused(format!("providerConfig.{other} is not supported in v1")));
    }
    if let Some(chart) = helm.remove("chart") {
        helm.insert("rawChart".into(), chart);
    }
    let metadata = json!({ "resourceVersion": null, "uid": null, "creationTimestamp": null, "generation": null,
        "managedFields": null, "annotations": { "kubectl.kubernetes.io/last-applied-configuration": null } });
    let old = json!({ "apiVersion": format!("{GROUP}/v1"), "type": null, "providerConfig": null, "metadata": metadata });
    json_patch::merge(object, &old);
    // Not by the merge, which would drop the nulls that switch a chart's defaults off.
    object["helm"] = helm.into();
    Ok(true)
}
