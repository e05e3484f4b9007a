//! The operator's rules, without a cluster.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use crate::validate::Invalid;
use crate::{
    Error,
    api::{Kind, Snapshot, Version, Workload},
    config::{Conf, options, settings::Settings},
    files::Files,
    plan::Inputs,
    validate,
};

/// Checks manifests as an operator with a given configuration would.
#[derive(Default)]
pub struct Checker(Settings);

impl Checker {
    /// For an operator with no configuration of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// For an operator whose configuration is in these folders, as for [`Flink::folders`](crate::Flink::folders).
    pub async fn with_folders(folders: &[impl AsRef<Path>]) -> Result<Self, Error> {
        Ok(Self(Files::open(folders).await?.settings()?))
    }

    /// The keys of that configuration that have no effect.
    pub fn unhonoured(&self) -> Vec<String> {
        self.0.unhonoured()
    }

    /// Checks a manifest of one of the three kinds, and returns its warnings. The cluster of a session job is looked
    /// for among `others`; without it, the rules that need its configuration are left out.
    pub fn check(&self, manifest: &Value, others: &[Value]) -> Result<Vec<String>, Invalid> {
        if manifest["kind"] == Kind::Snapshot.name() {
            return validate::snapshot(&decode::<Snapshot>(manifest)?, None).map(|()| Vec::new());
        }
        let object: Workload = decode(manifest)?;
        let is_its_cluster = |other: &Workload| {
            other.kind == Kind::Deployment
                && other.namespace() == object.namespace()
                && Some(other.name()) == object.spec.deployment_name.as_deref()
        };
        let cluster = others.iter().filter_map(|it| decode(it).ok()).find(is_its_cluster);
        if !object.is_canary() {
            let recorded = object.status.recorded().ok().flatten();
            let given =
                Inputs { settings: &self.0, cluster: cluster.as_ref(), overrides: None, refusal: None };
            given.validate(&object, recorded.as_ref().map(|it| &it.spec))?;
        }
        Ok(warnings(&object))
    }
}

/// The CRD has checked the types before this, so the cause need not say much, and must not quote a value.
pub(crate) fn decode<T: DeserializeOwned>(object: &Value) -> Result<T, Invalid> {
    T::deserialize(object)
        .map_err(|_| Invalid { field: "spec".into(), cause: "does not fit its kind's schema".into() })
}

pub(crate) fn warnings(object: &Workload) -> Vec<String> {
    let keys = options::unhonoured(&Conf::flatten(&object.spec.flink_configuration), false);
    let old = object
        .spec
        .flink_version
        .filter(|it| *it < Version(1, 19))
        .map(|it| format!("spec.flinkVersion {it} is deprecated"));
    keys.iter().map(|key| format!("spec.flinkConfiguration.{key} has no effect")).chain(old).collect()
}
