//! Metrics under the Java operator's names. As there, each is a gauge, and a time is given by quantiles.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::Arc,
};

use parking_lot::Mutex;
use trimtab::{
    Diagnostics, Key, Leadership,
    prometheus_client::{
        collector::Collector,
        encoding::{DescriptorEncoder, EncodeMetric},
        metrics::{MetricType, gauge::ConstGauge},
    },
};

use crate::{
    api::{BlueGreen, JobState, Kind, Lifecycle, ManagerState, Stage, Workload, json_name},
    autoscaler::Gauges,
    config::{options, settings::Settings},
};

const HELP: &str = "As in the Flink Kubernetes Operator.";
/// The most times that one quantile is taken of.
const MAX_SAMPLES: u32 = 100_000;
const QUANTILES: [(&str, usize); 4] = [("0.5", 50), ("0.75", 75), ("0.95", 95), ("0.99", 99)];
const STATES: [Lifecycle; 9] = {
    use Lifecycle::{
        Created, Deleting, Deployed, Failed, RolledBack, RollingBack, Stable, Suspended, Upgrading,
    };
    [Created, Suspended, Upgrading, Deployed, Stable, RollingBack, RolledBack, Failed, Deleting]
};
const MANAGER_STATES: [ManagerState; 5] = [
    ManagerState::Missing,
    ManagerState::Deploying,
    ManagerState::DeployedNotReady,
    ManagerState::Ready,
    ManagerState::Error,
];
/// Each is timed from leaving its first state, or from entering it if that is `DEPLOYED`, to reaching its second.
const TRANSITIONS: [(&str, Lifecycle, Lifecycle); 5] = [
    ("Upgrade", Lifecycle::Stable, Lifecycle::Stable),
    ("Resume", Lifecycle::Suspended, Lifecycle::Stable),
    ("Suspend", Lifecycle::Stable, Lifecycle::Suspended),
    ("Stabilization", Lifecycle::Deployed, Lifecycle::Stable),
    ("Rollback", Lifecycle::Deployed, Lifecycle::RolledBack),
];

#[derive(Clone, Copy)]
pub enum Autoscaled {
    Scaling,
    Error,
    Balanced,
}

#[derive(Debug, Default)]
struct Resource {
    state: Option<(Lifecycle, i64)>,
    /// When the timing of transitions from each state began, since it was last stable, suspended or rolled back.
    marks: Vec<(Lifecycle, i64)>,
    manager: Option<ManagerState>,
    version: Option<String>,
    usage: [f64; 3],
    autoscaled: Option<[u32; 3]>,
    vertices: BTreeMap<String, Gauges>,
}

#[derive(Debug)]
struct Colors {
    stage: (Stage, i64),
    job: Option<JobState>,
    /// The state in which the present transition began, and when that was left.
    origin: Option<(Stage, i64)>,
}

#[derive(Debug, Default)]
struct Times {
    /// How many of the latest are kept for quantiles. With none, no time is reported.
    samples: usize,
    /// By the metric's name, kind and namespace: how many times there were, and the latest in seconds.
    all: BTreeMap<(String, Kind, String), (u32, VecDeque<f32>)>,
}

impl Times {
    fn record(&mut self, name: &str, kind: Kind, namespace: &str, millis: i64) {
        if self.samples > 0 {
            let name = format!("Lifecycle_{name}_TimeSeconds");
            let (count, latest) = self.all.entry((name, kind, namespace.into())).or_default();
            *count = count.saturating_add(1);
            latest.truncate(self.samples - 1);
            latest.push_front(jiff::SignedDuration::from_millis(millis).as_secs_f32());
        }
    }
}

#[derive(Debug, Default)]
struct Figures {
    resources: BTreeMap<(Kind, Key), Resource>,
    blue_greens: BTreeMap<Key, Colors>,
    /// By namespace: how often a blue/green deployment has begun to fail.
    failures: BTreeMap<String, u32>,
    times: Times,
    shows_lifecycle: bool,
}

#[derive(Clone, Debug)]
pub struct Statistics(Arc<Mutex<Figures>>);

impl Statistics {
    pub fn new(settings: &Settings) -> Self {
        let shows_lifecycle = settings.get(options::LIFECYCLE_METRICS);
        let has_times = shows_lifecycle && settings.get(options::TIME_METRICS);
        let samples =
            if has_times { settings.get(options::TIME_SAMPLES).min(MAX_SAMPLES) as usize } else { 0 };
        let times = Times { samples, ..Times::default() };
        Self(Arc::new(Figures { times, shows_lifecycle, ..Figures::default() }.into()))
    }

    pub fn observe(&self, object: &Workload, now: i64) {
        let Figures { resources, times, .. } = &mut *self.0.lock();
        let (resource, status) = (resources.entry((object.kind, object.key())).or_default(), &object.status);
        let info = |key: &str| status.cluster_info.as_ref()?.get(key);
        resource.manager = status.job_manager_deployment_status;
        // It becomes part of a metric's name, and comes from a tenant's JobManager.
        resource.version = info("flink-version")
            .map(|it| it.chars().take(20).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect());
        resource.usage = ["total-cpu", "total-memory", "state-size"]
            .map(|key| info(key).and_then(|it| it.parse().ok()).unwrap_or(0.0));

        let Some(state) =
            status.lifecycle_state.filter(|state| resource.state.is_none_or(|it| it.0 != *state))
        else {
            return;
        };
        let Some((before, since)) = resource.state.replace((state, now)) else { return };
        let mut record =
            |name: String, since: i64| times.record(&name, object.kind, object.namespace(), now - since);
        record(format!("State_{}", json_name(before)), since);
        if resource.marks.iter().all(|it| it.0 != before) {
            resource.marks.push((before, if before == Lifecycle::Deployed { since } else { now }));
        }
        for (name, from, _) in TRANSITIONS.into_iter().filter(|it| it.2 == state) {
            if let Some((_, since)) = resource.marks.iter().find(|it| it.0 == from) {
                record(format!("Transition_{name}"), *since);
            }
        }
        if matches!(state, Lifecycle::Stable | Lifecycle::Suspended | Lifecycle::RolledBack) {
            resource.marks.clear();
        }
    }

    pub fn observe_blue_green(&self, object: &BlueGreen, now: i64) {
        let Figures { blue_greens, failures, times, .. } = &mut *self.0.lock();
        let (stage, job) = (object.status.stage(), object.status.job_status.state);
        let colors =
            blue_greens.entry(object.key()).or_insert(Colors { stage: (stage, now), job, origin: None });
        let failures = failures.entry(object.namespace().into()).or_default();
        let is_failing = job == Some(JobState::Failing);
        *failures =
            failures.saturating_add((std::mem::replace(&mut colors.job, job) != job && is_failing).into());
        let (before, since) = colors.stage;
        if before == stage {
            return;
        }
        colors.stage = (stage, now);
        let mut record =
            |name: &str, since: i64| times.record(name, Kind::BlueGreen, object.namespace(), now - since);
        record(&format!("State_{}", json_name(before)), since);
        if before.incoming().is_none() {
            colors.origin = Some((before, now));
        }
        match (colors.origin, stage) {
            (Some((Stage::Initializing, since)), Stage::Active(_)) => {
                record("Transition_InitialDeployment", since);
            }
            (Some((Stage::Active(from), since)), Stage::Active(to)) if from != to => {
                record(["Transition_BlueToGreen", "Transition_GreenToBlue"][from as usize], since);
            }
            _ => {}
        }
    }

    /// Replaces the autoscaler's metrics of a job's vertices.
    pub fn set_vertices(&self, object: &Workload, vertices: BTreeMap<String, Gauges>) {
        if let Some(resource) = self.0.lock().resources.get_mut(&(object.kind, object.key())) {
            resource.vertices = vertices;
        }
    }

    pub fn count(&self, object: &Workload, what: Autoscaled) {
        let mut figures = self.0.lock();
        let resource = figures.resources.entry((object.kind, object.key())).or_default();
        let counts = resource.autoscaled.get_or_insert_default();
        counts[what as usize] = counts[what as usize].saturating_add(1);
    }

    pub fn retain(&self, keep: impl Fn(Kind, &Key) -> bool) {
        let Figures { resources, blue_greens, failures, times, .. } = &mut *self.0.lock();
        resources.retain(|(kind, key), _| keep(*kind, key));
        blue_greens.retain(|key, _| keep(Kind::BlueGreen, key));
        let keys = resources.keys().map(|(_, key)| key).chain(blue_greens.keys());
        let namespaces: std::collections::BTreeSet<_> = keys.filter_map(Key::namespace).collect();
        failures.retain(|namespace, _| namespaces.contains(namespace.as_str()));
        times.all.retain(|(_, _, namespace), _| namespaces.contains(namespace.as_str()));
    }
}

/// The series of each namespace.
#[derive(Debug)]
pub struct Metrics {
    pub statistics: Statistics,
    pub leadership: Leadership,
}

type Series = BTreeMap<String, BTreeMap<Vec<(&'static str, String)>, f64>>;

fn series(figures: &Figures) -> Series {
    let mut all = Series::new();
    let mut add = |name: String, kind: Kind, namespace: &str, more: &[(&'static str, &str)], value: f64| {
        let labels = [("resourcens", namespace), ("resourcetype", kind.name())]
            .into_iter()
            .chain(more.iter().copied());
        let labels = labels.map(|(key, value)| (key, value.to_owned())).collect();
        *all.entry(format!("flink_k8soperator_namespace_{name}")).or_default().entry(labels).or_default() +=
            value;
    };
    let states = STATES.map(|it| (it, format!("Lifecycle_State_{}_Count", json_name(it))));
    let manager_states = MANAGER_STATES.map(|it| (it, format!("JmDeploymentStatus_{}_Count", json_name(it))));
    for ((kind, key), resource) in &figures.resources {
        let mut add = |name: String, more: &[(&'static str, &str)], value| {
            add(name, *kind, key.namespace().unwrap_or_default(), more, value);
        };
        for (state, name) in states.iter().filter(|_| figures.shows_lifecycle) {
            add(name.clone(), &[], resource.state.is_some_and(|it| it.0 == *state).into());
        }
        for (name, count) in
            ["scalings", "errors", "balanced"].into_iter().zip(resource.autoscaled.into_iter().flatten())
        {
            add(format!("resource_AutoScaler_{name}"), &[("resourcename", key.name())], count.into());
        }
        for (vertex, gauges) in &resource.vertices {
            for (name, value) in gauges {
                let labels = [("resourcename", key.name()), ("jobVertexID", vertex)];
                add(format!("resource_AutoScaler_jobVertexID_{name}"), &labels, *value);
            }
        }
        if *kind == Kind::Deployment {
            for (state, name) in &manager_states {
                add(name.clone(), &[], (resource.manager.unwrap_or(ManagerState::Missing) == *state).into());
            }
            let version = resource.version.as_deref().unwrap_or("UNKNOWN");
            add(format!("FlinkVersion_{version}_Count"), &[], 1.0);
            for (name, value) in ["Cpu", "Memory", "StateSize"].into_iter().zip(resource.usage) {
                add(format!("ResourceUsage_{name}"), &[], value);
            }
        }
    }
    for (key, colors) in &figures.blue_greens {
        let counts =
            Stage::ALL.map(|it| (format!("BlueGreenState_{}_", json_name(it)), it == colors.stage.0));
        let jobs = JobState::ALL.map(|it| (format!("JobStatus_{}_", json_name(it)), Some(it) == colors.job));
        for (prefix, is_in) in counts.into_iter().chain(jobs).chain([(String::new(), true)]) {
            add(
                format!("{prefix}Count"),
                Kind::BlueGreen,
                key.namespace().unwrap_or_default(),
                &[],
                is_in.into(),
            );
        }
    }
    for (namespace, count) in &figures.failures {
        add("Failures".into(), Kind::BlueGreen, namespace, &[], (*count).into());
    }
    for ((name, kind, namespace), (count, latest)) in &figures.times.all {
        let mut sorted = Vec::from(latest.clone());
        sorted.sort_by(f32::total_cmp);
        add(format!("{name}_count"), *kind, namespace, &[], (*count).into());
        for (quantile, percent) in QUANTILES {
            let value = sorted.get(sorted.len() * percent / 100).copied().unwrap_or_default();
            add(name.clone(), *kind, namespace, &[("quantile", quantile)], value.into());
        }
    }
    all
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        // A standby reports no resources, so that sums over replicas are right.
        let all = self.leadership.term().map(|_| series(&self.statistics.0.lock())).unwrap_or_default();
        for (name, family) in all {
            let mut encoder = out.encode_descriptor(&name, HELP, None, MetricType::Gauge)?;
            for (labels, value) in family {
                ConstGauge::new(value).encode(encoder.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

/// The requests that the process has sent to API servers.
#[derive(derive_more::Debug)]
pub struct RequestCount(#[debug(skip)] pub Diagnostics);

impl Collector for RequestCount {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let name = "flink_k8soperator_KubeClient_HttpRequest_Count";
        let encoder = out.encode_descriptor(name, HELP, None, MetricType::Gauge)?;
        ConstGauge::new(self.0.requests()).encode(encoder)
    }
}
