//! A deployment as it was at one time, with its Secrets read, and the part of that which one member may see.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::Selector;

use super::references::{Lookup, Resolver};
use crate::api::{ChartRepository, ControllerDeployment, OciRepository};

/// The key of a revision, or a delivery, in its Secret. It is JSON in gzip.
pub(crate) const KEY: &str = "content.json.gz";
/// Shorter values, such as `true` or a port, would blank out parts of every message.
const SHORTEST_HIDDEN: usize = 5;

/// Which chart, and where it is installed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Source {
    /// Of the `rawChart`, which is stored apart so that members share it.
    pub(crate) chart_hash: Option<String>,
    pub(crate) oci_repository: Option<OciRepository>,
    pub(crate) repository: Option<ChartRepository>,
    pub(crate) namespace: Option<String>,
    pub(crate) release_name: Option<String>,
}

impl Source {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &String> {
        let oci = self.oci_repository.iter().flat_map(|it| [&it.pull_secret_ref, &it.ca_bundle_secret_ref]);
        let https = self.repository.iter().flat_map(|it| [&it.pull_secret_ref, &it.ca_bundle_secret_ref]);
        oci.chain(https).flatten().map(|it| &it.name)
    }
}

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Values {
    pub(crate) values: Value,
    /// The texts in them that came from Secrets.
    pub(crate) hidden: BTreeSet<String>,
}

impl Values {
    pub(crate) fn redact(&self, message: &str) -> String {
        let hidden = self.hidden.iter().filter(|it| it.len() >= SHORTEST_HIDDEN);
        let forms = hidden.flat_map(|it| {
            let escaped = json!(it).to_string();
            [BASE64_STANDARD.encode(it), escaped.trim_matches('"').into(), it.split_whitespace().join(" ")]
        });
        let longest_first = forms.filter(|it| !it.is_empty()).sorted_by_key(|it| std::cmp::Reverse(it.len()));
        longest_first.fold(message.into(), |text, form| text.replace(&form, "[hidden]"))
    }
}

/// Lays `top` over `base` as helm does its files of values: a null stays, to switch a chart's default off.
pub(crate) fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (key, value) in top {
                overlay(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, top) => *base = top,
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MemberValues {
    seeds: BTreeSet<String>,
    seed_selector: Option<LabelSelector>,
    values: Values,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Revision {
    pub(crate) source: Source,
    values: Values,
    overrides: Vec<MemberValues>,
    /// What release 0.1.0 labelled the installations of this deployment, if it would have used the same values.
    pub(crate) deployment_hash: Option<String>,
}

/// What a member's agent installs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Delivery {
    pub(crate) revision: String,
    pub(crate) hub_identity: String,
    pub(crate) source: Source,
    pub(crate) values: Values,
    pub(crate) deployment_hash: Option<String>,
}

/// A deployment without its `rawChart`, which is large and is hashed once.
pub(crate) struct Digested {
    deployment: ControllerDeployment,
    chart_hash: Option<String>,
    hash: String,
}

impl<'de> Deserialize<'de> for Digested {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut content = Value::Object(Deserialize::deserialize(deserializer)?);
        let mut deployment = ControllerDeployment::deserialize(&content).map_err(serde::de::Error::custom)?;
        let chart = deployment.helm.as_mut().and_then(|it| it.raw_chart.take()).filter(|it| !it.is_empty());
        content.as_object_mut().map(|it| it.remove("metadata"));
        Ok(Self {
            deployment,
            chart_hash: chart.map(|it| super::hash(it.into())),
            hash: super::hash(content),
        })
    }
}

impl Revision {
    pub(crate) fn of(digested: &Digested, lookup: &Lookup<'_>) -> Result<Self, String> {
        let Digested { deployment, chart_hash, hash } = digested;
        let helm = deployment.helm.clone().unwrap_or_default();
        let resolver = Resolver { resources: deployment.resources.as_deref().unwrap_or_default(), lookup };
        let values =
            resolver.values(&helm.values_from, helm.values.as_ref()).map_err(|it| format!("helm.{it}"))?;
        let mut overrides = Vec::new();
        for (at, given) in helm.overrides.into_iter().enumerate() {
            let mistake = |cause: String| format!("helm.overrides[{at}].{cause}");
            match given.seed_selector.clone().map(Selector::try_from) {
                Some(Err(error)) => return Err(mistake(format!("seedSelector: {error}"))),
                None if given.seeds.is_empty() => {
                    return Err(mistake("seeds or seedSelector is needed".into()));
                }
                _ => {}
            }
            overrides.push(MemberValues {
                values: resolver.values(&given.values_from, given.values.as_ref()).map_err(mistake)?,
                seeds: given.seeds.into_iter().collect(),
                seed_selector: given.seed_selector,
            });
        }
        let is_as_written = values.values == json!(helm.values.unwrap_or_default());
        let source = Source {
            chart_hash: chart_hash.clone(),
            oci_repository: helm.oci_repository,
            repository: helm.repository,
            namespace: helm.namespace,
            release_name: helm.release_name,
        };
        Ok(Self { source, values, overrides, deployment_hash: is_as_written.then(|| hash.clone()) })
    }

    /// Every member can read the hash, so `salt` prevents offline guessing of passwords.
    pub(crate) fn name(&self, salt: &str) -> String {
        super::hash(json!([salt, self]))[..10].into()
    }

    pub(crate) fn values_for(&self, seed: &str, labels: &BTreeMap<String, String>) -> Values {
        let applies = |it: &&MemberValues| {
            let selector = it.seed_selector.clone().and_then(|it| Selector::try_from(it).ok());
            it.seeds.contains(seed) || selector.is_some_and(|it| it.matches(labels))
        };
        let (mut all, mut hidden) = (self.values.values.clone(), self.values.hidden.clone());
        for more in self.overrides.iter().filter(applies) {
            overlay(&mut all, more.values.values.clone());
            hidden.extend(more.values.hidden.iter().cloned());
        }
        // A member must not learn a password that its override replaces.
        let text = all.to_string();
        hidden.retain(|it| text.contains(json!(it).to_string().trim_matches('"')));
        Values { values: all, hidden }
    }
}
