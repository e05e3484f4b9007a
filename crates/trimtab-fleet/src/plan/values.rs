//! The values that a chart is rendered with, and where the chart comes from.

use base64::{Engine, prelude::BASE64_STANDARD};
use semver::Version;
use serde::Deserialize;
use serde_json::{Value, json};

use super::images::{ImageOverrides, Vector};
use crate::api::{Helm, OciRepository};

/// What charts are told about the member that they are rendered for.
pub(crate) struct Member<'a> {
    /// As stored, since charts get all of its spec.
    pub(crate) seed: &'a Value,
    pub(crate) identity: &'a str,
    pub(crate) hub_identity: &'a str,
    pub(crate) version: &'a Version,
    pub(crate) images: &'a ImageOverrides,
}

/// The part of a Seed that reaches charts. kubectl's copy of the manifest changes with the rest, and is left out.
pub(crate) fn seen_by_charts(seed: &Value) -> Value {
    let mut visible = json!({
        "labels": seed["metadata"]["labels"], "annotations": seed["metadata"]["annotations"], "spec": seed["spec"],
    });
    if let Some(annotations) = visible["annotations"].as_object_mut() {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    visible
}

pub(crate) fn values(helm: &Helm, registration: &str, member: &Member<'_>) -> Result<Value, String> {
    let mut values = Value::from(helm.values.clone().unwrap_or_default().0);
    let own = Option::<Vector>::deserialize(&values["imageVector"])
        .map_err(|error| format!("values.imageVector: {error}"))?;
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let images = member.images.resolve(own.unwrap_or_default(), member.version, architecture)?;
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
    let garden = json!({ "clusterIdentity": member.hub_identity });
    let ours =
        json!({ "version": env!("CARGO_PKG_VERSION"), "garden": garden, "seed": seed, "images": images });
    json_patch::merge(&mut values, &json!({ "gardener": ours }));
    if let Some(overwrite) = member.images.of_component(registration) {
        values["imageVectorOverwrite"] = overwrite.into();
    }
    Ok(values)
}

pub(crate) enum Origin<'a> {
    Archive(Vec<u8>),
    Registry { url: String, access: &'a OciRepository },
}

pub(crate) fn origin(helm: &Helm) -> Result<Origin<'_>, String> {
    match (helm.raw_chart.as_deref().filter(|chart| !chart.is_empty()), &helm.oci_repository) {
        (Some(chart), None) => BASE64_STANDARD
            .decode(chart.split_whitespace().collect::<String>())
            .map(Origin::Archive)
            .map_err(|error| format!("helm.rawChart is not base64: {error}")),
        (None, Some(access)) => Ok(Origin::Registry { url: url(access)?, access }),
        _ => Err("it needs either helm.rawChart or helm.ociRepository".into()),
    }
}

fn url(source: &OciRepository) -> Result<String, String> {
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
