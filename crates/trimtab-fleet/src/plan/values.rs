//! The values that a chart is installed with on one member, and where the chart comes from.

use semver::Version;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    archive,
    images::{ImageOverrides, Vector},
    revision::{Delivery, Source},
};
use crate::api::{ChartRepository, OciRepository};

/// What charts are told about the member that they are rendered for.
pub(crate) struct Member<'a> {
    /// As stored, since charts get all of its spec.
    pub(crate) seed: &'a Value,
    pub(crate) identity: &'a str,
    pub(crate) version: &'a Version,
    pub(crate) images: &'a ImageOverrides,
}

/// The part of a Seed that reaches charts. kubectl's copy of the manifest changes with the rest, and is left out.
fn seen_by_charts(seed: &Value) -> Value {
    let mut visible = json!({
        "labels": seed["metadata"]["labels"], "annotations": seed["metadata"]["annotations"], "spec": seed["spec"],
    });
    if let Some(annotations) = visible["annotations"].as_object_mut() {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    visible
}

/// All that decides what helm installs. It has no `Debug`, so that it cannot reach a log.
pub(crate) struct Inputs {
    /// Where the chart comes from.
    origin: Value,
    /// The revision's values for this member.
    values: Value,
    /// What goes under `gardener`.
    facts: Value,
}

impl Inputs {
    pub(crate) fn new(delivery: &Delivery, registration: &str, member: &Member<'_>) -> Result<Self, String> {
        let mut values = delivery.values.values.clone();
        if let Some(overwrite) = member.images.of_component(registration) {
            json_patch::merge(&mut values, &json!({ "imageVectorOverwrite": overwrite }));
        }
        let Source { chart_hash, oci_repository, repository, .. } = &delivery.source;
        let origin = json!([
            chart_hash,
            oci_repository.as_ref().map(|it| oci_url(it).ok()),
            repository.as_ref().map(|it| [&it.url, &it.chart, &it.version]),
        ]);
        Ok(Self { facts: facts(&values, &delivery.hub_identity, member)?, origin, values })
    }

    /// The description of a Helm revision, which identifies its inputs. A manual upgrade or rollback replaces it.
    pub(crate) fn description(&self, takes_facts: bool) -> String {
        let chart = [&self.origin, &self.values];
        format!("Trimtab {}", super::hash(json!([chart, takes_facts.then_some(&self.facts)])))
    }

    pub(crate) fn are_described_by(&self, description: &str) -> bool {
        [false, true].into_iter().any(|takes_facts| self.description(takes_facts) == description)
    }

    /// Whether the deployment's own values use Gardener's, as through a chart's `tpl`.
    pub(crate) fn mention_facts(&self) -> bool {
        !self.values["gardener"].is_null() || archive::reads_values_gardener(&self.values.to_string())
    }

    /// The agent's version is no part of the description, so a new agent upgrades no release.
    pub(crate) fn values(&self, takes_facts: bool) -> Value {
        let mut values = self.values.clone();
        if takes_facts {
            json_patch::merge(&mut values, &json!({ "gardener": self.facts }));
            json_patch::merge(&mut values, &json!({ "gardener": { "version": env!("CARGO_PKG_VERSION") } }));
        }
        values
    }
}

fn facts(values: &Value, hub_identity: &str, member: &Member<'_>) -> Result<Value, String> {
    let own = Option::<Vector>::deserialize(&values["imageVector"])
        .map_err(|error| format!("values.imageVector: {error}"))?;
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let images = own.unwrap_or_default().overridden(member.images).resolve(member.version, architecture)?;
    let spec = &member.seed["spec"];
    let mut taints = spec["taints"].as_array().into_iter().flatten();
    let mut seed = json!({
        "name": member.seed["metadata"]["name"],
        "clusterIdentity": member.identity,
        "provider": spec["provider"]["type"],
        "region": spec["provider"]["region"],
        "taints": spec["taints"],
        "networks": spec["networks"],
        "blockCIDRs": spec["networks"]["blockCIDRs"],
        "protected": taints.any(|taint| taint["key"] == "seed.gardener.cloud/protected"),
        "visible": spec["settings"]["scheduling"]["visible"] != false,
        "ingressDomain": spec["ingress"]["domain"],
        "volumeProvider": spec["volume"]["providers"][0]["name"],
        "volumeProviders": spec["volume"]["providers"],
    });
    json_patch::merge(&mut seed, &seen_by_charts(member.seed));
    Ok(json!({ "garden": { "clusterIdentity": hub_identity }, "seed": seed, "images": images }))
}

pub(crate) enum Origin<'a> {
    /// The hub has it.
    Archive,
    Registry {
        url: String,
        access: &'a OciRepository,
    },
    Repository(&'a ChartRepository),
}

pub(crate) fn origin(source: &Source) -> Result<Origin<'_>, String> {
    match (&source.chart_hash, &source.oci_repository, &source.repository) {
        (Some(_), None, None) => Ok(Origin::Archive),
        (None, Some(access), None) => Ok(Origin::Registry { url: oci_url(access)?, access }),
        (None, None, Some(repository)) => check(repository).map(|()| Origin::Repository(repository)),
        _ => Err("it needs one of helm.rawChart, helm.ociRepository and helm.repository".into()),
    }
}

fn check(ChartRepository { url, chart, version, .. }: &ChartRepository) -> Result<(), String> {
    let address = url.parse::<http::Uri>().ok().filter(|it| it.scheme_str() == Some("https"));
    if address
        .is_none_or(|it| it.query().is_some() || it.authority().is_some_and(|it| it.as_str().contains('@')))
    {
        return Err("helm.repository.url must be an https address, with no password or query".into());
    }
    if chart.is_empty() || !chart.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it)) {
        return Err(format!("helm.repository.chart {chart:.100?} is not the name of a chart"));
    }
    // With a range, members would install different charts as one revision.
    Version::parse(version.trim_start_matches('v'))
        .map(drop)
        .map_err(|_| format!("helm.repository.version {version:.100?} is not an exact version such as 1.2.3"))
}

fn oci_url(source: &OciRepository) -> Result<String, String> {
    let reference = match source {
        OciRepository { ref_: Some(whole), .. } => whole.clone(),
        OciRepository { repository: Some(path), digest: Some(digest), .. } => format!("{path}@{digest}"),
        OciRepository { repository: Some(path), tag: Some(tag), .. } => format!("{path}:{tag}"),
        _ => return Err("helm.ociRepository needs a ref, or a repository with a tag or a digest".into()),
    };
    let reference = reference.trim_start_matches("oci://");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+/:@[]".contains(c);
    if reference.len() > 1024 || !reference.contains('/') || !reference.chars().all(is_plain) {
        return Err(format!("{reference:.200?} is not an OCI reference"));
    }
    Ok(format!("oci://{reference}"))
}
