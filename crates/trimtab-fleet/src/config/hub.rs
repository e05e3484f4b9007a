//! The hub's periods, from a `ControllerManagerConfiguration`.

use std::time::Duration;

use serde::Deserialize;

use super::{Mistake, Period, section};
use crate::api::names::EXTENSIONS_READY;

/// The hub's poll periods and timeouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HubConfig {
    pub(crate) sync_period: Duration,
    /// How long a member's Lease may go without renewal before the member counts as lost.
    pub(crate) monitor_period: Duration,
    /// How long before the health of a lost member's extensions becomes unknown.
    pub(crate) stale_health_after: Duration,
    pub(crate) extensions_period: Duration,
    /// How long `ExtensionsReady` is `Progressing` on its way from `True` to `False`.
    pub(crate) extensions_threshold: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    api_version: String,
    kind: String,
    #[serde(deserialize_with = "section")]
    controllers: Controllers,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Controllers {
    #[serde(deserialize_with = "section")]
    seed: Lifecycle,
    #[serde(deserialize_with = "section")]
    seed_extensions_check: ExtensionsCheck,
}

#[derive(Default, Deserialize)]
struct Lifecycle {
    #[serde(rename = "syncPeriod")]
    sync: Option<Period>,
    #[serde(rename = "monitorPeriod")]
    monitor: Option<Period>,
    #[serde(rename = "shootMonitorPeriod")]
    shoot_monitor: Option<Period>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExtensionsCheck {
    sync_period: Option<Period>,
    #[serde(deserialize_with = "section")]
    condition_thresholds: Vec<Threshold>,
}

#[derive(Deserialize)]
struct Threshold {
    #[serde(rename = "type")]
    type_: String,
    duration: Period,
}

impl HubConfig {
    pub(crate) const KIND: &str = "ControllerManagerConfiguration";

    /// Reads the file's text.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let file: File = super::read(text)?;
        let version = "controllermanager.config.gardener.cloud/v1alpha1";
        super::expect_type((&file.api_version, &file.kind), version, Self::KIND)?;
        Ok(Self::of(&file.controllers))
    }

    fn of(Controllers { seed, seed_extensions_check: check }: &Controllers) -> Self {
        let monitor_period = Period::or_seconds(seed.monitor, 40);
        let threshold = check.condition_thresholds.iter().find(|it| it.type_ == EXTENSIONS_READY);
        Self {
            sync_period: Period::or_seconds(seed.sync, 10),
            monitor_period,
            stale_health_after: seed.shoot_monitor.map_or(5 * monitor_period, |period| period.0),
            extensions_period: Period::or_seconds(check.sync_period, 30),
            extensions_threshold: threshold.map(|it| it.duration.0),
        }
    }
}

impl Default for HubConfig {
    fn default() -> Self {
        Self::of(&Controllers::default())
    }
}
