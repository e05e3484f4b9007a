//! The agent's settings and its Seed, from a `GardenletConfiguration`.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};
use trimtab::{Election, Key, Quantity};

use super::{Mistake, Period, section};
use crate::api::{SeedSpec, names};

/// What an agent is told about its member, its credentials and its periods.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentConfig {
    api_version: String,
    kind: String,
    #[serde(deserialize_with = "section")]
    garden_client_connection: Connection,
    #[serde(deserialize_with = "section")]
    controllers: Controllers,
    #[serde(deserialize_with = "section")]
    resources: Resources,
    #[serde(deserialize_with = "section")]
    leader_election: LeaderElection,
    #[serde(deserialize_with = "section")]
    server: Servers,
    pub(crate) seed_config: Option<SeedTemplate>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Connection {
    kubeconfig: Option<PathBuf>,
    kubeconfig_secret: Option<SecretRef>,
    bootstrap_kubeconfig: Option<SecretRef>,
    #[serde(deserialize_with = "section")]
    kubeconfig_validity: Validity,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct SecretRef {
    name: String,
    namespace: Option<String>,
}

impl SecretRef {
    fn key_or(given: Option<&Self>, name: &str) -> Key {
        let namespace = given.and_then(|it| it.namespace.as_deref()).filter(|it| !it.is_empty());
        Key::new(namespace.unwrap_or(names::GARDEN), given.map_or(name, |it| &it.name))
    }
}

/// The lifetime to ask for, and the span of it, in percent, within which credentials are renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct Validity {
    #[serde(rename = "validity")]
    lifetime: Option<Period>,
    #[serde(rename = "autoRotationJitterPercentageMin")]
    pub(crate) earliest: u8,
    #[serde(rename = "autoRotationJitterPercentageMax")]
    pub(crate) latest: u8,
}

impl Default for Validity {
    fn default() -> Self {
        Self { lifetime: None, earliest: 70, latest: 90 }
    }
}

impl Validity {
    pub(crate) fn seconds(self) -> Option<u64> {
        self.lifetime.map(|period| period.0.as_secs())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Controllers {
    #[serde(deserialize_with = "section")]
    seed: Loop,
    #[serde(deserialize_with = "section")]
    controller_installation_care: Loop,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Loop {
    sync_period: Option<Period>,
    lease_resync_seconds: Option<u16>,
    lease_resync_miss_threshold: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Resources {
    #[serde(deserialize_with = "section")]
    capacity: BTreeMap<String, Quantity>,
    #[serde(deserialize_with = "section")]
    reserved: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaderElection {
    leader_elect: Option<bool>,
    lease_duration: Option<Period>,
    renew_deadline: Option<Period>,
    retry_period: Option<Period>,
    resource_namespace: Option<String>,
    resource_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Servers {
    health_probes: Option<Server>,
    metrics: Option<Server>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Server {
    bind_address: Option<String>,
    port: Option<u16>,
}

/// The Seed that the agent makes. Its spec is kept as written, since charts are handed all of it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct SeedTemplate {
    #[serde(deserialize_with = "section")]
    metadata: Metadata,
    spec: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    #[serde(deserialize_with = "texts")]
    labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "texts")]
    annotations: BTreeMap<String, String>,
}

/// A key with nothing after it has the empty text, as kubectl reads it.
fn texts<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let written: BTreeMap<String, Option<String>> = section(deserializer)?;
    Ok(written.into_iter().map(|(key, text)| (key, text.unwrap_or_default())).collect())
}

impl SeedTemplate {
    pub(crate) fn name(&self) -> &str {
        &self.metadata.name
    }

    fn check(&self) -> Result<(), String> {
        names::check_seed_name(self.name())?;
        SeedSpec::deserialize(&self.spec).map(drop).map_err(|error| format!("seedConfig.spec: {error}"))
    }

    pub(crate) fn object(&self) -> Value {
        let mut labels = self.metadata.labels.clone();
        labels.insert(names::ROLE.into(), "seed".into());
        self.object_with(&labels)
    }

    pub(crate) fn object_with(&self, labels: &BTreeMap<String, String>) -> Value {
        let Metadata { name, annotations, .. } = &self.metadata;
        json!({ "metadata": { "name": name, "labels": labels, "annotations": annotations }, "spec": self.spec })
    }
}

/// On the first line of `text` that begins with `key`.
fn mistake_at(text: &str, key: &str, cause: String) -> Mistake {
    let is_its = |line: &str| line.trim_start().trim_start_matches('"').starts_with(key);
    Mistake::at(text.lines().position(is_its).map(|index| index + 1), cause)
}

impl AgentConfig {
    pub(crate) const KIND: &str = "GardenletConfiguration";
    pub(crate) const DEFAULT_LEASE: &str = "gardenlet-leader-election";
    pub(crate) const API_VERSION: &str = "gardenlet.config.gardener.cloud/v1alpha1";

    /// Reads the file's text.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let config = Self::parse_base(text)?;
        if let Some(seed) = &config.seed_config {
            seed.check().map_err(|cause| mistake_at(text, "seedConfig", cause))?;
        }
        Ok(config)
    }

    /// Reads a file whose `seedConfig` may be partial, because joining completes it.
    pub(crate) fn parse_base(text: &str) -> Result<Self, Mistake> {
        let config: Self = super::read(text)?;
        super::expect_type((&config.api_version, &config.kind), Self::API_VERSION, Self::KIND)?;
        config.check().map_err(|(key, cause)| mistake_at(text, key, cause))?;
        Ok(config)
    }

    /// The error has the key to point at.
    fn check(&self) -> Result<(), (&'static str, String)> {
        let (validity, seed) = (self.validity(), &self.controllers.seed);
        let rules = [
            (
                "kubeconfigValidity",
                1 <= validity.earliest && validity.earliest <= validity.latest && validity.latest < 100,
                "needs percentages from 1 to 99, the minimum not above the maximum",
            ),
            ("validity", validity.seconds().is_none_or(|it| it >= 600), "must be at least 10m"),
            ("leaseResyncSeconds", seed.lease_resync_seconds != Some(0), "must be at least 1"),
            ("leaseResyncMissThreshold", seed.lease_resync_miss_threshold != Some(0), "must be at least 1"),
            (
                "bootstrapKubeconfig",
                self.stored_secret() != self.bootstrap_secret(),
                "must not be the kubeconfigSecret",
            ),
        ];
        if let Some((key, _, rule)) = rules.into_iter().find(|(_, holds, _)| !holds) {
            return Err((key, format!("{key} {rule}")));
        }
        let Resources { capacity, reserved } = &self.resources;
        if let Some((name, _)) =
            reserved.iter().find(|(name, it)| capacity.get(*name).is_none_or(|all| all < it))
        {
            return Err(("reserved", format!("more {name} is reserved than resources.capacity has")));
        }
        self.election().map_err(|error| ("leaderElection", error.to_string()))?;
        self.probe_addresses().map_err(|cause| ("server", cause))?;
        Ok(())
    }

    /// The name of its Seed, if it has a `seedConfig`.
    pub(crate) fn seed_name(&self) -> Option<&str> {
        self.seed_config.as_ref().map(SeedTemplate::name)
    }

    /// The timing of leader election, or `None` if the file turns it off.
    pub(crate) fn election(&self) -> Result<Option<Election>, trimtab::ConfigError> {
        let LeaderElection { leader_elect, lease_duration, renew_deadline, retry_period, .. } =
            self.leader_election;
        let [lease, deadline, retry] = [(lease_duration, 15), (renew_deadline, 10), (retry_period, 2)]
            .map(|(given, seconds)| Period::or_seconds(given, seconds));
        leader_elect.unwrap_or(true).then(|| Election::new(lease, deadline, retry)).transpose()
    }

    /// The Lease that replicas of the agent compete for, in the member.
    pub(crate) fn leader_lease(&self) -> Key {
        let LeaderElection { resource_namespace: namespace, resource_name: name, .. } = &self.leader_election;
        Key::new(
            namespace.as_deref().unwrap_or(names::GARDEN),
            name.as_deref().unwrap_or(Self::DEFAULT_LEASE),
        )
    }

    /// Where the file asks for probes and metrics.
    pub(crate) fn probe_addresses(&self) -> Result<Vec<SocketAddr>, String> {
        let mut addresses = Vec::new();
        for (server, usual) in [(&self.server.health_probes, 2728), (&self.server.metrics, 2729)] {
            let Some(Server { bind_address, port }) = server else { continue };
            let host = match bind_address.as_deref().unwrap_or_default() {
                "" => IpAddr::V4(Ipv4Addr::UNSPECIFIED),
                host => host.parse().map_err(|_| format!("the bindAddress {host:?} is not an IP address"))?,
            };
            addresses.push(SocketAddr::new(host, port.unwrap_or(usual)));
        }
        addresses.dedup();
        Ok(addresses)
    }

    /// The Secret in the member that holds the agent's credentials for the hub.
    pub fn stored_secret(&self) -> Key {
        SecretRef::key_or(self.garden_client_connection.kubeconfig_secret.as_ref(), "gardenlet-kubeconfig")
    }

    pub(crate) fn bootstrap_secret(&self) -> Key {
        SecretRef::key_or(
            self.garden_client_connection.bootstrap_kubeconfig.as_ref(),
            "gardenlet-kubeconfig-bootstrap",
        )
    }

    pub(crate) fn kubeconfig_file(&self) -> Option<&PathBuf> {
        self.garden_client_connection.kubeconfig.as_ref().filter(|path| !path.as_os_str().is_empty())
    }

    pub(crate) fn validity(&self) -> Validity {
        self.garden_client_connection.kubeconfig_validity
    }

    pub(crate) fn seed_period(&self) -> Duration {
        Period::or_seconds(self.controllers.seed.sync_period, 60)
    }

    pub(crate) fn care_period(&self) -> Duration {
        Period::or_seconds(self.controllers.controller_installation_care.sync_period, 30)
    }

    pub(crate) fn heartbeat(&self) -> Duration {
        Duration::from_secs(self.controllers.seed.lease_resync_seconds.unwrap_or(2).into())
    }

    /// How long the heartbeat may stall before liveness fails.
    pub(crate) fn heartbeat_patience(&self) -> Duration {
        self.heartbeat() * self.controllers.seed.lease_resync_miss_threshold.unwrap_or(10).into()
    }

    pub(crate) fn capacity(&self) -> &BTreeMap<String, Quantity> {
        &self.resources.capacity
    }

    pub(crate) fn allocatable(&self) -> BTreeMap<String, Quantity> {
        let left =
            |name, all: Quantity| self.resources.reserved.get(name).map_or(all, |reserved| all - *reserved);
        self.capacity().iter().map(|(name, all)| (name.clone(), left(name, *all))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_or_annotation_without_a_value_is_empty() {
        let seed = "seedConfig:\n  metadata:\n    labels:\n      a:\n    annotations:\n      b:\n";
        let head = format!("apiVersion: {}\nkind: {}", AgentConfig::API_VERSION, AgentConfig::KIND);
        let object =
            AgentConfig::parse_base(&format!("{head}\n{seed}")).unwrap().seed_config.unwrap().object();
        assert_eq!([&object["metadata"]["labels"]["a"], &object["metadata"]["annotations"]["b"]], [""; 2]);
    }

    fn parse(rest: &str) -> Result<AgentConfig, Mistake> {
        AgentConfig::parse(&format!(
            "apiVersion: {}\nkind: {}\n{rest}",
            AgentConfig::API_VERSION,
            AgentConfig::KIND
        ))
    }

    #[test]
    fn unused_and_empty_sections_leave_the_defaults() {
        let config =
            parse("logging: {enabled: true}\ngardenClientConnection:\ncontrollers:\n  seed:\n  shoot: {}\n")
                .unwrap();
        assert_eq!(
            [config.heartbeat(), config.heartbeat_patience(), config.seed_period()].map(|it| it.as_secs()),
            [2, 20, 60]
        );
        assert_eq!(config.leader_lease().to_string(), "garden/gardenlet-leader-election");
        assert_eq!((config.probe_addresses().unwrap(), config.seed_name()), (vec![], None));
    }

    #[test]
    fn what_is_reserved_is_not_allocatable() {
        let config =
            parse("resources: {capacity: {shoots: 200, memory: 2Gi}, reserved: {memory: 512Mi}}").unwrap();
        assert_eq!(json!(config.allocatable()), json!({ "shoots": "200", "memory": "1536Mi" }));
    }

    #[test]
    fn a_mistake_is_given_with_its_line() {
        for (rest, line, cause) in [
            ("controllers:\n  seed:\n    syncPeriod: soon", 5, "\"soon\" is not a time"),
            ("controllers:\n  seed:\n    leaseResyncSeconds: 0", 5, "at least 1"),
            ("resources:\n  reserved: {shoots: 1}", 4, "more shoots is reserved"),
            ("seedConfig:\n  metadata: {name: a.b}", 3, "is not a valid Seed name"),
            ("seedConfig:\n  metadata: {name: a}\n  spec: {}", 3, "missing field `provider`"),
            ("gardenClientConnection:\n  kubeconfigValidity:\n    validity: 1m", 5, "at least 10m"),
        ] {
            let mistake = parse(rest).unwrap_err();
            assert!(mistake.line == Some(line) && mistake.cause.contains(cause), "{rest}: {mistake}");
        }
    }
}
