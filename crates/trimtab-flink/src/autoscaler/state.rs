//! The autoscaler's state, in the Java operator's ConfigMap format so that either can take over.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Overrides;
use crate::{api::Strings, config::file::yaml, rest::Number};

const MAX_STORED: usize = 1_000_000;
const MAX_UNPACKED: u64 = 16 << 20;

/// Metrics, by the Java operator's names.
pub type Figures = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub overrides: Overrides,
    pub samples: BTreeMap<Timestamp, Sample>,
    pub scalings: BTreeMap<String, BTreeMap<Timestamp, Scaling>>,
    pub tracking: Tracking,
    pub delayed: Delayed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sample {
    #[serde(deserialize_with = "by_vertex")]
    pub vertex_metrics: BTreeMap<String, Figures>,
    #[serde(deserialize_with = "figures")]
    pub global_metrics: Figures,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scaling {
    pub current_parallelism: u32,
    pub new_parallelism: u32,
    /// Each has a `current` and an `average`.
    #[serde(deserialize_with = "by_vertex")]
    pub metrics: BTreeMap<String, Figures>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tracking {
    pub scaling_records: BTreeMap<Timestamp, Restart>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Restart {
    /// In seconds.
    pub restart_duration: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Delayed {
    pub delayed_vertices: BTreeMap<String, Waiting>,
}

/// A delayed scale-down of one vertex. Times are seconds since the epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Waiting {
    pub first_trigger_time: f64,
    /// Each is lower and later than the one before.
    pub recommended_parallelisms: Vec<Advice>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Advice {
    pub trigger_time: f64,
    pub parallelism: u32,
    pub outside_utilization_bound: bool,
}

fn known(figures: BTreeMap<String, Number>) -> Figures {
    figures.into_iter().filter_map(|(name, number)| Some((name, number.0?))).collect()
}

fn figures<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Figures, D::Error> {
    BTreeMap::deserialize(input).map(known)
}

fn by_vertex<'de, D: serde::Deserializer<'de>>(input: D) -> Result<BTreeMap<String, Figures>, D::Error> {
    Ok(BTreeMap::<String, _>::deserialize(input)?.into_iter().map(|(name, it)| (name, known(it))).collect())
}

impl Scaling {
    pub fn average(&self, metric: &str) -> Option<f64> {
        self.metrics.get(metric)?.get("average").copied()
    }
}

impl Sample {
    pub fn get(&self, vertex: &str, metric: &str) -> Option<f64> {
        self.vertex_metrics.get(vertex)?.get(metric).copied()
    }
}

pub(super) fn plain<T: DeserializeOwned>(text: &str) -> Option<T> {
    // What we wrote is JSON, which is YAML too and many times quicker to read.
    serde_json::from_str(text).ok().or_else(|| serde_json::from_value(yaml(text).ok()?).ok())
}

fn unpack<T: DeserializeOwned>(text: &str) -> Option<T> {
    let mut unpacked = String::new();
    let Ok(packed) = BASE64_STANDARD.decode(text) else { return plain(text) };
    GzDecoder::new(packed.as_slice()).take(MAX_UNPACKED).read_to_string(&mut unpacked).ok()?;
    plain(&unpacked)
}

fn pack(value: &impl Serialize) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let packed =
        encoder.write_all(serde_json::json!(value).to_string().as_bytes()).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(packed.unwrap_or_default())
}

impl State {
    /// A history that cannot be read begins again.
    pub fn read(data: &Strings) -> Result<Self, String> {
        Ok(Self {
            overrides: Overrides::read(data)?,
            samples: data.get("collectedMetrics").and_then(|it| unpack(it)).unwrap_or_default(),
            scalings: data.get("scalingHistory").and_then(|it| unpack(it)).unwrap_or_default(),
            tracking: data.get("scalingTracking").and_then(|it| unpack(it)).unwrap_or_default(),
            delayed: data.get("delayedScaleDown").and_then(|it| plain(it)).unwrap_or_default(),
        })
    }

    /// Sets our keys in `data`. If that is too large, samples between the oldest and the newest are left out.
    pub fn write(&self, data: &mut Strings) {
        self.overrides.write(data);
        data.insert("scalingHistory".into(), pack(&self.scalings));
        data.insert("scalingTracking".into(), pack(&self.tracking));
        data.insert("delayedScaleDown".into(), serde_json::json!(self.delayed).to_string());
        let last = self.samples.len().saturating_sub(1);
        for stride in (0..8).map(|power| 1 << power) {
            let kept = self.samples.iter().enumerate().filter(|(at, _)| at % stride == 0 || *at == last);
            data.insert("collectedMetrics".into(), pack(&kept.map(|(_, it)| it).collect::<BTreeMap<_, _>>()));
            if data.values().map(String::len).sum::<usize>() < MAX_STORED {
                return;
            }
        }
        data.remove("collectedMetrics");
    }
}
