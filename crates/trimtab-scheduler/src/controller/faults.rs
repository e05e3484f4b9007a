//! Faults that an operator injects into this replica, to rehearse what follows from them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use trimtab::{Cluster, Failure, Pretend};

const MAX_FAULTS: usize = 16;
/// A watch has no calls to count, so each of these stands for one.
const TICK: Duration = Duration::from_secs(1);
const WATCHES: [(&str, &str); 3] =
    [("pod", "pods"), ("node", "nodes"), ("opportunistic", "opportunistic-resources.titus.netflix.com")];

/// A fault as it is posted and listed. Titus's `componentId` and `injectionId` may be there, and are not read.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    action_id: String,
    #[serde(default)]
    action_kind: String,
    properties: BTreeMap<String, String>,
}

struct Fault {
    description: Description,
    /// The resource whose watch it makes fail, if any.
    watch: Option<&'static str>,
    fails_creation: bool,
    percentage: u64,
    error_time: Duration,
    up_time: Duration,
    since: Instant,
    /// How many calls it has seen in error times: of the watch, and to create a pod.
    calls: [u64; 2],
    is_failing_watch: bool,
}

impl Fault {
    fn read(description: Description, since: Instant) -> Result<Self, String> {
        let mut properties = description.properties.clone();
        let mut take = |name: &str, default: &str| properties.remove(name).unwrap_or_else(|| default.into());
        let (kinds, watch, percentage) =
            (take("errorKinds", ""), take("type", "pod"), take("percentage", "50"));
        let [error_time, up_time] = ["errorTime", "upTime"].map(|name| {
            let text = take(name, "1m");
            trimtab::util::parse_duration(&text)
                .ok_or_else(|| format!("{name} must be a duration such as 30s, not {text:?}"))
        });
        if let Some(unknown) = properties.keys().next() {
            return Err(format!("there is no property {unknown:?}"));
        }
        let kinds: Vec<_> = kinds.split(',').map(str::trim).collect();
        if let Some(unknown) =
            kinds.iter().find(|it| !["INFORMER_NOT_SYNCED", "POD_CREATE_ERROR"].contains(it))
        {
            return Err(format!(
                "errorKinds takes INFORMER_NOT_SYNCED and POD_CREATE_ERROR, not {unknown:?}"
            ));
        }
        let (_, resource) = (WATCHES.iter().find(|it| it.0 == watch))
            .ok_or_else(|| format!("type must be pod, node or opportunistic, not {watch:?}"))?;
        Ok(Self {
            description,
            watch: kinds.contains(&"INFORMER_NOT_SYNCED").then_some(*resource),
            fails_creation: kinds.contains(&"POD_CREATE_ERROR"),
            percentage: (percentage.parse().ok().filter(|it| *it <= 100))
                .ok_or_else(|| format!("percentage must be a whole number up to 100, not {percentage:?}"))?,
            error_time: error_time?,
            up_time: up_time?,
            since,
            calls: [0; 2],
            is_failing_watch: false,
        })
    }

    /// The calls that it fails are evenly spread, beginning with the first, so that a rehearsal can be repeated.
    fn fails(&mut self, counter: usize, now: Instant) -> bool {
        let cycle = self.error_time.as_nanos() + self.up_time.as_nanos();
        let phase = now.duration_since(self.since).as_nanos().checked_rem(cycle);
        if phase.is_none_or(|it| it >= self.error_time.as_nanos()) {
            return false;
        }
        self.calls[counter] += 1;
        (self.calls[counter] - 1) % 100 * self.percentage % 100 < self.percentage
    }
}

#[derive(Clone)]
pub struct Faults {
    all: Arc<Mutex<BTreeMap<String, Fault>>>,
    cluster: Cluster,
}

impl Faults {
    pub fn new(cluster: &Cluster) -> Self {
        Self { all: Arc::default(), cluster: cluster.clone() }
    }

    pub fn list(&self) -> Vec<Description> {
        self.all.lock().values().map(|it| it.description.clone()).collect()
    }

    /// It replaces the fault of the same id.
    pub fn add(&self, description: Description) -> Result<(), String> {
        let (id, now) = (description.action_id.clone(), Instant::now());
        let (mut fault, mut all) = (Fault::read(description, now)?, self.all.lock());
        if id.is_empty() {
            return Err("actionId must not be empty".into());
        } else if all.len() == MAX_FAULTS && !all.contains_key(&id) {
            return Err(format!("there are {MAX_FAULTS} faults already; delete one"));
        }
        tracing::warn!(?id, "a fault is injected");
        fault.is_failing_watch = fault.fails(0, now);
        all.insert(id, fault);
        self.pretend(&all);
        Ok(())
    }

    /// Returns whether it was there.
    pub fn remove(&self, id: &str) -> bool {
        let mut all = self.all.lock();
        let was_there = all.remove(id).is_some();
        self.pretend(&all);
        was_there
    }

    /// Counts one attempt to create a pod, and says whether it is to fail.
    pub fn fails_creation(&self) -> bool {
        let (now, mut all) = (Instant::now(), self.all.lock());
        let failed = all.values_mut().filter(|it| it.fails_creation).map(|it| usize::from(it.fails(1, now)));
        failed.sum::<usize>() > 0
    }

    /// Makes the watches fail and recover as the faults' cycles say.
    pub async fn run(self) -> Result<(), Failure> {
        loop {
            tokio::time::sleep(TICK).await;
            let (now, mut all) = (Instant::now(), self.all.lock());
            for fault in all.values_mut() {
                fault.is_failing_watch = fault.fails(0, now);
            }
            if !all.is_empty() {
                self.pretend(&all);
            }
        }
    }

    fn pretend(&self, all: &BTreeMap<String, Fault>) {
        for (_, resource) in WATCHES {
            let is_failing = all.values().any(|it| it.is_failing_watch && it.watch == Some(resource));
            self.cluster.pretend(resource, is_failing.then_some(Pretend::Unsynced));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fault(properties: &Value) -> Result<Fault, String> {
        let description = serde_json::from_value(json!({ "actionId": "a", "properties": properties }));
        Fault::read(description.unwrap(), Instant::now())
    }

    #[test]
    fn a_fault_fails_its_share_of_calls_in_error_times_and_none_between() {
        for (percentage, share) in [("0", 0), ("30", 60), ("100", 200)] {
            let mut fault = fault(
                &json!({ "errorKinds": "POD_CREATE_ERROR", "percentage": percentage, "upTime": "10s" }),
            )
            .unwrap();
            let failed = [0, 59, 60, 69, 70].map(|seconds| {
                let now = fault.since + Duration::from_secs(seconds);
                (0..200).filter(|_| fault.fails(1, now)).count()
            });
            assert_eq!(failed, [share, share, 0, 0, share]);
        }
    }

    #[test]
    fn a_bad_property_is_named() {
        for (name, value) in
            [("errorKinds", "FIRE"), ("percentage", "101"), ("upTime", "soon"), ("type", "x"), ("other", "1")]
        {
            let mut properties = json!({ "errorKinds": "INFORMER_NOT_SYNCED" });
            properties[name] = value.into();
            assert!(fault(&properties).err().unwrap().contains(name), "{name}");
        }
    }
}
