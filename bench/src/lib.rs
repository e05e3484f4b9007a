//! The custom resources that the harness loads and the benchmark's controllers reconcile.
//! `go/controller/widget.go` and `go/operator/site.go` have the same fields.

#![expect(missing_docs, reason = "the fields are ballast")]

use std::{
    collections::BTreeMap,
    time::{SystemTime, UNIX_EPOCH},
};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab::conditions::Status;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
#[serde(rename_all = "camelCase")]
pub struct WidgetSpec {
    pub image: String,
    pub replicas: u32,
    pub hosts: Vec<String>,
    pub settings: BTreeMap<String, String>,
    /// When the harness sent the last change, by [`now_micros`].
    pub changed_at: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WidgetStatus {
    pub observed_generation: i64,
    pub summary: String,
}

impl Widget {
    /// The status that a controller of this `release` wants. A new release finds every status out of date.
    pub fn wanted_status(&self, release: &str) -> WidgetStatus {
        WidgetStatus {
            observed_generation: self.metadata.generation.unwrap_or_default(),
            summary: format!("{} of {} by {release}", self.spec.replicas, self.spec.image),
        }
    }
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.example.com", version = "v1", kind = "Site", namespaced, status = "Status")]
pub struct SiteSpec {
    pub image: String,
    pub replicas: u32,
    pub settings: BTreeMap<String, String>,
}

/// The wall clock, which is the one that processes in two languages share.
pub fn now_micros() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    elapsed.as_micros().try_into().unwrap_or(u64::MAX)
}
