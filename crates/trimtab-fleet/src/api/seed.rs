//! The kind that stands for one member cluster.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Conditions, Opaque, condition::bounded};

/// What a member says of itself.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "core.gardener.cloud",
    version = "v1beta1",
    kind = "Seed",
    status = "SeedStatus",
    doc = "A member of the fleet. It hosts no Shoots.",
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"GardenletReady\")].status"}"#,
    printcolumn = r#"{"name": "Last Operation", "type": "string", "jsonPath": ".status.lastOperation.state"}"#,
    printcolumn = r#"{"name": "Provider", "type": "string", "jsonPath": ".spec.provider.type"}"#,
    printcolumn = r#"{"name": "Region", "type": "string", "jsonPath": ".spec.provider.region"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".status.gardener.version"}"#,
    printcolumn = r#"{"name": "K8S Version", "type": "string", "jsonPath": ".status.kubernetesVersion"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SeedSpec {
    /// Where the cluster runs.
    pub provider: Provider,
    /// Its address ranges.
    pub networks: Option<Networks>,
    /// Marks for charts to read.
    pub taints: Option<Vec<Taint>>,
    /// Switches for charts to read.
    pub settings: Option<Settings>,
    /// How it is reached from outside.
    pub ingress: Option<Ingress>,
    /// Its kinds of volume.
    pub volume: Option<Volume>,
    /// The extensions that it asks for, or declines.
    pub extensions: Option<Vec<SeedExtension>>,
    /// Its DNS. Only the provider's type has an effect, on the choice of extensions.
    pub dns: Option<Dns>,
    /// Handed to charts.
    pub backup: Option<Backup>,
    /// Handed to charts.
    pub resources: Option<Vec<Opaque>>,
    /// Handed to charts.
    pub access_restrictions: Option<Vec<Opaque>>,
}

/// Where a cluster runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Provider {
    /// Such as `aws`.
    #[serde(rename = "type")]
    pub type_: String,
    /// The provider's name for the region.
    pub region: String,
    /// The zones that the cluster spans.
    pub zones: Option<Vec<String>>,
    /// Handed to charts.
    pub provider_config: Option<Opaque>,
}

/// A cluster's address ranges. The first four cannot change once set.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[non_exhaustive]
pub struct Networks {
    /// That of pods.
    pub pods: Option<String>,
    /// That of Services.
    pub services: Option<String>,
    /// That of nodes.
    pub nodes: Option<String>,
    /// `IPv4`, `IPv6` or both.
    #[schemars(length(max = 2), inner(length(max = 4)))]
    pub ip_families: Option<Vec<String>>,
    /// Ranges that workloads should not reach.
    #[serde(rename = "blockCIDRs")]
    pub block_cidrs: Option<Vec<String>>,
}

/// A mark on a Seed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Taint {
    /// Its name.
    pub key: String,
    /// Its value.
    pub value: Option<String>,
}

/// Switches for charts to read.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[non_exhaustive]
pub struct Settings {
    /// Whether the member takes work.
    pub scheduling: Option<Scheduling>,
}

/// Whether a member takes work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Scheduling {
    /// Charts get it as `gardener.seed.visible`.
    #[serde(default = "super::extension::yes")]
    pub visible: bool,
}

/// How a cluster is reached from outside.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ingress {
    /// The domain of its ingresses. It cannot change.
    pub domain: String,
    /// Handed to charts.
    pub controller: Option<Opaque>,
}

/// A cluster's kinds of volume.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Volume {
    /// The smallest that can be made.
    pub minimum_size: Option<Quantity>,
    /// Each has a `purpose` and a `name`.
    pub providers: Option<Vec<Opaque>>,
}

/// An extension that a Seed asks for, or declines.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SeedExtension {
    /// The type that a registration serves under the kind `Extension`.
    #[serde(rename = "type")]
    pub type_: String,
    /// Declines an extension that its registration enables for every Seed.
    pub disabled: Option<bool>,
    /// Handed to charts.
    pub provider_config: Option<Opaque>,
}

/// A cluster's DNS.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[non_exhaustive]
pub struct Dns {
    /// Who serves it.
    pub provider: Option<DnsProvider>,
}

/// Who serves a cluster's DNS.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[non_exhaustive]
pub struct DnsProvider {
    /// The type that a registration serves under the kind `DNSRecord`.
    #[serde(rename = "type")]
    pub type_: String,
}

/// Where backups would go. Neither field can change once set.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[non_exhaustive]
pub struct Backup {
    /// Such as `aws`.
    pub provider: String,
    /// The provider's name for the region.
    pub region: Option<String>,
}

/// What the agent and the hub have found.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SeedStatus {
    /// The agent that last reported.
    pub gardener: Option<AgentIdentity>,
    /// The member's release.
    pub kubernetes_version: Option<String>,
    /// What tells this cluster from any other. It cannot change.
    pub cluster_identity: Option<String>,
    /// As in the agent's configuration.
    pub capacity: Option<BTreeMap<String, Quantity>>,
    /// The capacity less what is reserved.
    pub allocatable: Option<BTreeMap<String, Quantity>>,
    /// When the agent's credentials end.
    pub client_certificate_expiration_timestamp: Option<Time>,
    /// The generation that the agent last acted on.
    pub observed_generation: Option<i64>,
    /// `GardenletReady`, `Bootstrapped` and `ExtensionsReady`.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// What helm or the API server said about each extension that fails, by registration. It may quote the member's
    /// values, so it is here and not on the installation, which every member can list.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extension_errors: BTreeMap<String, String>,
    /// How the agent's last pass went.
    pub last_operation: Option<LastOperation>,
}

/// An agent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentIdentity {
    /// Differs for each process.
    pub id: String,
    /// Its pod or host.
    pub name: String,
    /// Its release.
    pub version: String,
}

/// How a pass of the agent went.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LastOperation {
    /// What it set out to do.
    #[serde(rename = "type")]
    pub type_: Operation,
    /// How that stands.
    pub state: OperationState,
    /// In percent.
    pub progress: i32,
    /// For a person.
    pub description: String,
    /// When any of this last changed.
    pub last_update_time: Time,
}

/// What a pass sets out to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants would become alternatives in the schema")]
#[non_exhaustive]
pub enum Operation {
    Reconcile,
    Delete,
}

/// How a pass stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants would become alternatives in the schema")]
#[non_exhaustive]
pub enum OperationState {
    Processing,
    Succeeded,
    Error,
}

impl Seed {
    /// The condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.get(type_)
    }
}

impl SeedStatus {
    /// The time moves only if something else does, so a pass that finds nothing new writes nothing.
    pub(crate) fn set_operation(
        &mut self,
        type_: Operation,
        state: OperationState,
        text: &str,
        now: Timestamp,
    ) {
        let text = bounded(text);
        let last = self.last_operation.as_ref().map(|it| (it.type_, it.state, &*it.description));
        if last != Some((type_, state, text)) {
            self.last_operation = Some(LastOperation {
                type_,
                state,
                progress: if state == OperationState::Succeeded { 100 } else { 0 },
                description: text.into(),
                last_update_time: Time(now),
            });
        }
    }
}
