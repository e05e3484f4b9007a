//! Windows of idle CPUs, the pods that may borrow from them, and the record of a loan.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use trimtab::util::parse_duration;
use trimtab_api::resources::running_and_starting;

use super::{Container, Object, PodStatus, PodView, Text, request};
use crate::{
    amounts::{Amount, Resource, saturate},
    api::{self, OpportunisticResource},
    names,
    time::Time,
};

/// The longest `activeDeadlineSeconds` that caps a prediction or stands in for one.
const SHORT_DEADLINE: Duration = Duration::from_mins(5);
const CPU: Amount = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub uid: Text,
    pub node: Text,
    pub node_uid: Option<Text>,
    pub cpus: i64,
    pub start: Time,
    pub end: Time,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WindowSpec {
    capacity: api::Capacity,
    window: api::Window,
}

impl Window {
    /// `None` if it is malformed.
    pub fn read(Object { metadata, spec, .. }: Object<WindowSpec>) -> Option<Self> {
        let api::Window { start, end } = spec.window;
        (spec.capacity.cpu >= 0 && start < end).then_some(Self {
            uid: metadata.uid,
            node: metadata.labels.get(OpportunisticResource::NODE_NAME)?.clone(),
            node_uid: metadata.labels.get(OpportunisticResource::NODE_UID).cloned(),
            cpus: spec.capacity.cpu,
            start: Time(start),
            end: Time(end),
        })
    }
}

/// What lets a pod borrow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Borrowing {
    pub runtime: Duration,
    /// The CPU request of each container that has one.
    requests: BTreeMap<Text, Amount>,
    /// How far the pod's request can fall before its init containers decide it.
    slack: Amount,
    /// What each container must keep. A pod that asks for nothing at all would change its quality of service.
    least: Amount,
}

impl Borrowing {
    pub(super) fn read(Object { metadata, spec, status }: &PodView) -> Option<Self> {
        let predicted = metadata.annotations.given(names::RUNTIME).and_then(parse_duration);
        let deadline =
            spec.active_deadline_seconds.map(Duration::from_secs).filter(|it| *it <= SHORT_DEADLINE);
        let runtime = predicted.filter(|it| !it.is_zero()).into_iter().chain(deadline).min()?;
        // The API server does not resize these.
        if &*status.qos_class == "Guaranteed" || spec.resources.is_some() {
            return None;
        }
        let requests: BTreeMap<_, _> = (spec.containers.iter())
            .filter_map(|it| {
                Some((it.name.clone(), it.resources.requests.get(&Resource::Cpu).filter(|cpu| *cpu > 0)?))
            })
            .collect();
        let [running, starting] = running_and_starting(request::containers(spec, Container::requested));
        let least = Amount::from(running.memory == 0);
        let slack = requests.values().map(|cpu| cpu - least).sum::<Amount>().min(running.cpu - starting.cpu);
        Some(Self { runtime, requests, slack, least }).filter(|it| it.cut_for(1).is_some())
    }

    /// The numbers of CPUs to try for a pod with this CPU request, most first, and what each takes off it.
    pub fn steps(&self, request: Amount) -> impl Iterator<Item = (i64, Amount)> {
        let halves = std::iter::successors(i64::try_from(request / CPU).ok(), |cpus| Some(cpus / 2));
        halves.take_while(|cpus| *cpus > 0).filter_map(|cpus| Some((cpus, self.cut_for(cpus)?)))
    }

    fn cut_for(&self, cpus: i64) -> Option<Amount> {
        let (wanted, kept) =
            (Amount::from(cpus) * CPU, self.requests.values().map(|_| self.least).sum::<Amount>());
        (wanted <= self.slack + kept).then_some(wanted.min(self.slack))
    }

    pub fn loan(&self, cpus: i64, mut cut: Amount, window: &Window) -> Loan {
        let mut containers = BTreeMap::new();
        for (name, request) in &self.requests {
            let share = cut.min(request - self.least);
            cut -= share;
            if share > 0 {
                let lowered = Lowered { from: saturate(*request), to: saturate(request - share) };
                containers.insert(name.clone(), lowered);
            }
        }
        Loan { cpus, window: window.uid.clone(), containers }
    }
}

/// The message of a condition in the pod's status, where no tenant can write. It is stored, so keep its form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loan {
    pub cpus: i64,
    /// The window's uid.
    pub window: Text,
    pub containers: BTreeMap<Text, Lowered>,
}

/// A CPU request, in thousandths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lowered {
    pub from: i64,
    pub to: i64,
}

impl Loan {
    pub fn recorded(status: &PodStatus) -> Option<Self> {
        let condition = status.condition(names::LOAN_CONDITION).filter(|it| it.status == "True")?;
        serde_json::from_str::<Self>(&condition.message)
            .ok()
            .filter(|loan| (0..=i32::MAX.into()).contains(&loan.cpus))
    }
}
