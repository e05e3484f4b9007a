//! The operator's rules, without a cluster.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use crate::validate::FieldError;
use crate::{
    Error,
    api::{BlueGreen, Kind, Snapshot, Spec, Version, Workload},
    blue_green,
    config::{Conf, options, settings::Settings},
    files::Files,
    plan::Inputs,
    validate,
};

/// Checks manifests as an operator with a given configuration would. The default has no configuration.
#[derive(Default)]
pub struct Checker(Settings);

impl Checker {
    /// For an operator whose configuration is in these folders, as for [`Flink::folders`](crate::Flink::folders).
    pub async fn with_folders(folders: &[impl AsRef<Path>]) -> Result<Self, Error> {
        Ok(Self(Files::open(folders).await?.settings()?))
    }

    /// The keys of that configuration that have no effect.
    pub fn unsupported_keys(&self) -> Vec<String> {
        self.0.unsupported_keys()
    }

    /// Checks a manifest of one of the operator's kinds, and returns its warnings. The cluster of a session job is looked
    /// for among `others`; without it, the rules that need its configuration are left out.
    pub fn check(&self, manifest: &Value, others: &[Value]) -> Result<Vec<FieldError>, FieldError> {
        if manifest["kind"] == Kind::Snapshot.name() {
            return validate::snapshot(&decode::<Snapshot>(manifest)?, None).map(|()| Vec::new());
        }
        if manifest["kind"] == Kind::BlueGreen.name() {
            return blue_green(&decode(manifest)?, &self.0);
        }
        let object: Workload = decode(manifest)?;
        let is_its_cluster = |other: &Workload| {
            other.kind == Kind::Deployment
                && other.namespace() == object.namespace()
                && Some(other.name()) == object.spec.deployment_name.as_deref()
        };
        let cluster = others.iter().filter_map(|it| decode(it).ok()).find(is_its_cluster);
        workload(&object, &self.0, cluster.as_ref())
    }
}

/// The CRD has checked the types before this, so the cause need not say much, and must not quote a value.
pub(crate) fn decode<T: DeserializeOwned>(object: &Value) -> Result<T, FieldError> {
    T::deserialize(object).map_err(|_| FieldError::new("spec", "does not fit its kind's schema"))
}

/// Validates a FlinkDeployment or FlinkSessionJob, and returns its warnings.
pub(crate) fn workload(
    object: &Workload,
    settings: &Settings,
    cluster: Option<&Workload>,
) -> Result<Vec<FieldError>, FieldError> {
    if !object.is_canary() {
        Inputs::new(settings, cluster).validate(object, object.status.recorded_spec().as_ref())?;
    }
    Ok(warnings(&object.spec))
}

/// Validates a FlinkBlueGreenDeployment, and returns its warnings.
pub(crate) fn blue_green(object: &BlueGreen, settings: &Settings) -> Result<Vec<FieldError>, FieldError> {
    blue_green::validate(object, settings)?;
    let own = object.spec.configuration.iter().flatten().filter(|(key, _)| !options::is_blue_green_key(key));
    let own = own.map(|(key, _)| FieldError::new(format!("spec.configuration.{key}"), "has no effect"));
    Ok(own.chain(warnings(&object.spec.template.spec).into_iter().map(FieldError::in_template)).collect())
}

fn warnings(spec: &Spec) -> Vec<FieldError> {
    let keys = options::unsupported_keys(&Conf::flatten(&spec.flink_configuration), false);
    let unsupported = keys.iter().map(|key| FieldError::new(validate::key(key), "has no effect"));
    let old = spec.flink_version.filter(|it| *it < Version(1, 19));
    let deprecated = old.map(|it| FieldError::new("spec.flinkVersion", format!("{it} is deprecated")));
    unsupported.chain(deprecated).collect()
}
