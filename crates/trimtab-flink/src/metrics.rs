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

use crate::api::{Kind, Lifecycle, ManagerState, Workload, json_name};

const HELP: &str = "As in the Flink Kubernetes Operator.";
/// Quantiles are of this many of the latest times.
const SAMPLES: usize = 1000;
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
}

#[derive(Debug, Default)]
struct Figures {
    resources: BTreeMap<(Kind, Key), Resource>,
    /// By the metric's name, kind and namespace: how many times there were, and the latest in seconds.
    times: BTreeMap<(String, Kind, String), (u32, VecDeque<f32>)>,
}

#[derive(Clone, Debug, Default)]
pub struct Statistics(Arc<Mutex<Figures>>);

impl Statistics {
    pub fn observe(&self, object: &Workload, now: i64) {
        let Figures { resources, times } = &mut *self.0.lock();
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
        let mut record = |name: String, since: i64| {
            let (count, latest) = times.entry((name, object.kind, object.namespace().into())).or_default();
            *count = count.saturating_add(1);
            latest.truncate(SAMPLES - 1);
            latest.push_front(jiff::SignedDuration::from_millis(now - since).as_secs_f32());
        };
        record(format!("Lifecycle_State_{}_TimeSeconds", json_name(before)), since);
        if resource.marks.iter().all(|it| it.0 != before) {
            resource.marks.push((before, if before == Lifecycle::Deployed { since } else { now }));
        }
        for (name, from, _) in TRANSITIONS.into_iter().filter(|it| it.2 == state) {
            if let Some((_, since)) = resource.marks.iter().find(|it| it.0 == from) {
                record(format!("Lifecycle_Transition_{name}_TimeSeconds"), *since);
            }
        }
        if matches!(state, Lifecycle::Stable | Lifecycle::Suspended | Lifecycle::RolledBack) {
            resource.marks.clear();
        }
    }

    pub fn count(&self, object: &Workload, what: Autoscaled) {
        let mut figures = self.0.lock();
        let resource = figures.resources.entry((object.kind, object.key())).or_default();
        let counts = resource.autoscaled.get_or_insert_default();
        counts[what as usize] = counts[what as usize].saturating_add(1);
    }

    pub fn retain(&self, keep: impl Fn(Kind, &Key) -> bool) {
        let Figures { resources, times } = &mut *self.0.lock();
        resources.retain(|(kind, key), _| keep(*kind, key));
        let namespaces: std::collections::BTreeSet<_> =
            resources.keys().filter_map(|(_, key)| key.namespace()).collect();
        times.retain(|(_, _, namespace), _| namespaces.contains(namespace.as_str()));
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
    let mut add =
        |name: String, kind: Kind, namespace: &str, more: Option<(&'static str, &str)>, value: f64| {
            let labels = [("resourcens", namespace), ("resourcetype", kind.name())].into_iter().chain(more);
            let labels = labels.map(|(key, value)| (key, value.to_owned())).collect();
            *all.entry(format!("flink_k8soperator_namespace_{name}"))
                .or_default()
                .entry(labels)
                .or_default() += value;
        };
    let states = STATES.map(|it| (it, format!("Lifecycle_State_{}_Count", json_name(it))));
    let manager_states = MANAGER_STATES.map(|it| (it, format!("JmDeploymentStatus_{}_Count", json_name(it))));
    for ((kind, key), resource) in &figures.resources {
        let mut add =
            |name: String, more, value| add(name, *kind, key.namespace().unwrap_or_default(), more, value);
        for (state, name) in &states {
            add(name.clone(), None, resource.state.is_some_and(|it| it.0 == *state).into());
        }
        for (name, count) in
            ["scalings", "errors", "balanced"].into_iter().zip(resource.autoscaled.into_iter().flatten())
        {
            add(format!("resource_AutoScaler_{name}"), Some(("resourcename", key.name())), count.into());
        }
        if *kind == Kind::Deployment {
            for (state, name) in &manager_states {
                add(name.clone(), None, (resource.manager.unwrap_or(ManagerState::Missing) == *state).into());
            }
            let version = resource.version.as_deref().unwrap_or("UNKNOWN");
            add(format!("FlinkVersion_{version}_Count"), None, 1.0);
            for (name, value) in ["Cpu", "Memory", "StateSize"].into_iter().zip(resource.usage) {
                add(format!("ResourceUsage_{name}"), None, value);
            }
        }
    }
    for ((name, kind, namespace), (count, latest)) in &figures.times {
        let mut sorted = Vec::from(latest.clone());
        sorted.sort_by(f32::total_cmp);
        add(format!("{name}_count"), *kind, namespace, None, (*count).into());
        for (quantile, percent) in QUANTILES {
            let value = sorted.get(sorted.len() * percent / 100).copied().unwrap_or_default();
            add(name.clone(), *kind, namespace, Some(("quantile", quantile)), value.into());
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
