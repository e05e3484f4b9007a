//! Nodes and pods as an API server would hold them, which takes the core's writes and tells it of each change.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use trimtab::Key;
use trimtab_api::outlook::Wait;

pub use super::things::*;
use crate::{
    action::{Action, GangWrite, Notice, Outcome, Write},
    config::Config,
    dialects::{Core, yunikorn::placeholders},
    facts::{Loan, Text},
    model::{Input, State, queues::PastUse},
    names,
    time::Time,
    wait_reason,
};

pub const GPU: &str = "example.com/gpu";
/// A queue file in which anybody may make any queue by asking for it.
pub const OPEN: &str = "partitions: [{name: default, placementrules: [{name: provided, create: true}], queues: [{name: root, submitacl: '*'}]}]";

/// A queue file with these queues below a root that is open to all.
pub fn queues(children: &str) -> String {
    format!("partitions: [{{name: default, queues: [{{name: root, submitacl: '*', queues: [{children}]}}]}}]")
}

/// Looks at the world just before a write lands.
pub type Watcher = fn(&World, &Action);

pub struct World {
    pub core: Core,
    pub now: i64,
    pub pods: BTreeMap<String, Thing>,
    pub nodes: BTreeMap<String, Thing>,
    pub others: BTreeMap<Key, Thing>,
    /// Every write that landed: what it did, and to which pod.
    pub log: Vec<(&'static str, String)>,
    pub warnings: Vec<&'static str>,
    pub watcher: Watcher,
    /// With this, writes land in any order or fail, and watches lag.
    pub chaos: Option<fastrand::Rng>,
    /// The scheduler is killed, and started again, once this many more writes have landed.
    pub kill_after: Option<usize>,
    /// As under a quota: no placeholder is made while there are this many pods.
    pub most_pods: usize,
    /// The writes that the API server refuses.
    pub refuses: fn(&Write) -> bool,
    pub restarts: usize,
    /// What a restart reads back.
    pub stored_use: PastUse,
    /// The pods that have been given a wait reason, which a restart reads back too.
    have_waited: BTreeSet<Key>,
    /// The same for `nominatedNodeName`. Only that which is written before evictions is sure to be stored.
    nominated: BTreeMap<Key, Text>,
    unseen: VecDeque<(Key, Input)>,
    serial: u64,
}

impl World {
    pub fn new(queues: &str, nodes: impl IntoIterator<Item = Thing>) -> Self {
        let mut world = Self {
            core: Core::new(Arc::new(Config::from_queue_text(queues).unwrap()), PastUse::default(), Time(0)),
            now: 0,
            pods: BTreeMap::new(),
            nodes: BTreeMap::new(),
            others: BTreeMap::new(),
            log: Vec::new(),
            warnings: Vec::new(),
            watcher: |_, _| (),
            chaos: None,
            kill_after: None,
            most_pods: usize::MAX,
            refuses: |_| false,
            restarts: 0,
            stored_use: PastUse::default(),
            have_waited: BTreeSet::new(),
            nominated: BTreeMap::new(),
            unseen: VecDeque::new(),
            serial: 0,
        };
        world.add([object("Namespace", "", NAMESPACE)]);
        world.add(nodes);
        world
    }

    pub fn state(&self) -> &State {
        self.core.state()
    }

    fn timestamp(&self) -> String {
        Timestamp::from_millisecond(self.now).unwrap().to_string()
    }

    /// Makes or changes an object, and lets the scheduler hear of it later.
    pub fn put(&mut self, mut thing: Thing) {
        if thing.text("/metadata/uid").is_empty() {
            self.serial += 1;
            // Each is a little younger than the last.
            self.now += 1;
            thing = thing
                .with(&["metadata", "uid"], self.serial.to_string())
                .with(&["metadata", "creationTimestamp"], self.timestamp());
        }
        if thing.text("/kind") == "Pod" && thing.text("/metadata/creationTimestamp").is_empty() {
            thing = thing.with(&["metadata", "creationTimestamp"], self.timestamp());
        } else if thing.text("/kind") == "ResourceClaim" {
            self.serial += 1;
            thing = thing.with(&["metadata", "resourceVersion"], self.serial.to_string());
        }
        self.unseen.push_back(thing.input(true));
        match thing.text("/kind") {
            "Pod" => self.pods.insert(thing.name().into(), thing),
            "Node" => self.nodes.insert(thing.name().into(), thing),
            _ => self.others.insert(thing.key(), thing),
        };
    }

    /// Makes or changes objects, and lets the scheduler do all that it will.
    pub fn add(&mut self, things: impl IntoIterator<Item = Thing>) {
        for thing in things {
            self.put(thing);
        }
        self.settle();
    }

    pub fn forget(&mut self, name: &str) {
        let gone = self.pods.remove(name).or_else(|| self.nodes.remove(name));
        let gone = gone.or_else(|| self.others.remove(&Key::new("default", name)));
        let gone = gone.or_else(|| self.others.remove(&Key::new("", name))).unwrap();
        self.unseen.push_back(gone.input(false));
    }

    pub fn remove(&mut self, name: &str) {
        self.forget(name);
        self.settle();
    }

    /// As [`remove`](Self::remove), for an object of any kind and namespace.
    pub fn delete(&mut self, thing: &Thing) {
        self.withdraw(thing);
        self.settle();
    }

    /// The same, and lets the scheduler hear of it later.
    pub fn withdraw(&mut self, thing: &Thing) {
        match thing.text("/kind") {
            "Pod" => self.pods.remove(thing.name()),
            "Node" => self.nodes.remove(thing.name()),
            _ => self.others.remove(&thing.key()),
        };
        self.unseen.push_back(thing.input(false));
    }

    /// The core's tables that are not empty, with their sizes.
    pub fn leftovers(&mut self) -> Vec<(&'static str, usize)> {
        let mut left = self.core.sizes();
        left.push(("gangs", usize::from(!self.core.dialect().is_empty())));
        left.retain(|it| it.1 > 0);
        left
    }

    /// Ends the grace period of every terminating pod, and returns them.
    pub fn reap(&mut self) -> Vec<Thing> {
        let ending: Vec<_> = self.pods.values().filter(|it| it.is_terminating()).cloned().collect();
        for pod in &ending {
            self.forget(pod.name());
        }
        self.settle();
        ending
    }

    pub fn configure(&mut self, queues: &str) {
        self.core.configure(Arc::new(Config::from_queue_text(queues).unwrap()));
        self.settle();
    }

    /// Lets time pass, stopping at each of the core's deadlines.
    pub fn pass(&mut self, seconds: i64) {
        let end = self.now + 1000 * seconds;
        while self.now < end {
            self.now = self.core.next_deadline().map_or(end, |it| it.0.clamp(self.now + 1, end));
            self.settle();
        }
    }

    pub fn restart(&mut self) {
        self.restarts += 1;
        for pod in self.pods.values_mut().filter(|it| self.have_waited.contains(&it.key())) {
            *pod = pod.clone().condition(wait_reason::CONDITION, "Unschedulable", "", "1970-01-01T00:00:00Z");
        }
        for pod in self.pods.values_mut().filter(|it| it.node().is_empty()) {
            let node = self.nominated.get(&pod.key()).map(|it| json!(it));
            *pod =
                node.into_iter().fold(pod.clone(), |pod, it| pod.with(&["status", "nominatedNodeName"], it));
        }
        self.core = Core::new(self.state().config.clone(), self.stored_use.clone(), Time(self.now));
        let mut pods: Vec<_> = self.pods.values().collect();
        pods.sort_by_key(|it| it.text("/metadata/creationTimestamp").parse::<Timestamp>().unwrap());
        self.unseen =
            self.others.values().chain(self.nodes.values()).chain(pods).map(|it| it.input(true)).collect();
        self.deliver(usize::MAX);
    }

    fn deliver(&mut self, most: usize) {
        // The watch of claims may lag behind the others, or lead them.
        let is_device = |(_, input): &(Key, Input)| matches!(input, Input::Device(_));
        if most < self.unseen.len() && self.unseen.iter().any(is_device) {
            let lags = self.roll(2) == Some(0);
            self.unseen.make_contiguous().sort_by_key(|it| is_device(it) == lags);
        }
        for (key, input) in self.unseen.drain(..most.min(self.unseen.len())) {
            self.core.apply(key, input);
        }
    }

    fn roll(&mut self, sides: usize) -> Option<usize> {
        self.chaos.as_mut().map(|it| it.usize(..sides))
    }

    /// Runs the scheduler until it has nothing to do at this time.
    pub fn settle(&mut self) {
        self.core.advance(Time(self.now));
        self.deliver(usize::MAX);
        let mut underway = Vec::new();
        for _ in 0..100_000 {
            let batch = self.roll(4).map_or(1000, |it| it + 1);
            let has_more = self.core.decide(batch);
            underway.extend(std::iter::from_fn(|| self.core.take_action()));
            for notice in self.core.take_notices() {
                match notice {
                    Notice::Warning { reason, .. } => self.warnings.push(reason),
                    Notice::Waiting(key) => {
                        self.have_waited.extend(self.core.state().wait_reason(&key).map(|_| key));
                    }
                }
            }
            if !has_more && underway.is_empty() && self.unseen.is_empty() {
                return self.state().audit().unwrap();
            }
            if !underway.is_empty() {
                let action = underway.remove(self.roll(underway.len()).unwrap_or(0));
                let outcome = self.attempt(&action);
                if self.kill_after.take_if(|left| *left == 0).is_some() {
                    underway.clear();
                    self.restart();
                    continue;
                }
                let early = self.roll(3).unwrap_or(0);
                self.deliver(early);
                self.core.done(action, &outcome);
            }
            let late = self.roll(3).unwrap_or(usize::MAX);
            self.deliver(late);
        }
        panic!("the scheduler does not come to rest");
    }

    fn attempt(&mut self, action: &Action) -> Outcome {
        if matches!(action.write, Write::Gang(GangWrite::CreatePlaceholder(_)))
            && self.pods.len() >= self.most_pods
        {
            return Outcome::Refused("exceeded quota".into());
        }
        if (self.refuses)(&action.write) {
            return Outcome::Refused("denied".into());
        }
        let is_open = self.pods.get(action.pod.key.name()).is_some_and(Thing::is_waiting);
        match self.roll(12) {
            Some(0) if matches!(action.write, Write::PreBind { .. }) => {
                Outcome::StepRefused(0, "refused".into())
            }
            Some(0) if is_open => Outcome::Refused("refused".into()),
            Some(1) => Outcome::Unclear("lost on the way there".into()),
            roll => {
                let outcome = match (&action.write, self.subject(action)) {
                    (Write::PreBind { steps, .. }, Some(pod)) => {
                        (self.watcher)(self, action);
                        self.take_steps(&pod, steps)
                    }
                    (_, Some(pod)) => {
                        self.land(action, pod);
                        Outcome::Done
                    }
                    (_, None) => Outcome::Done,
                };
                if roll == Some(2) { Outcome::Unclear("lost on the way back".into()) } else { outcome }
            }
        }
    }

    fn subject(&self, action: &Action) -> Option<Thing> {
        self.pods
            .get(action.pod.key.name())
            .filter(|it| it.text("/metadata/uid") == &*action.pod.uid)
            .cloned()
    }

    fn land(&mut self, action: &Action, pod: Thing) {
        let (now, mut subject) = (self.timestamp(), pod.name().to_owned());
        let (verb, changed) = match &action.write {
            Write::Bind { .. } if !pod.is_waiting() => return,
            Write::Bind { node, loan, marks, .. } => {
                let pod = marks.annotations().fold(pod, |pod, (key, value)| pod.annotation(key, &value));
                let pod = loan.iter().fold(pod, |pod, loan| lowered(pod, loan, &now));
                if loan.is_some() {
                    self.put(pod.clone());
                    self.count_write();
                    if self.kill_after == Some(0) {
                        return;
                    }
                }
                ("bind", Some(pod.spec("nodeName", node).condition("PodScheduled", "Bound", "", &now)))
            }
            Write::Restore => {
                let Some(loan) = Loan::recorded(&Deserialize::deserialize(&pod.0["status"]).unwrap()) else {
                    return;
                };
                let pod = pod.request("cpu", &format!("{}m", loan.containers["main"].from));
                ("restore", Some(pod.condition(names::LOAN_CONDITION, "", "", &now)))
            }
            Write::Fail { reason, message, .. } => {
                let status = json!({ "phase": "Failed", "reason": reason, "message": message });
                ("fail", Some(pod.with(&["status"], status)))
            }
            Write::Nominate { node, .. } => return drop(self.nominated.insert(pod.key(), node.clone())),
            Write::Preempt { .. } if pod.is_terminating() => return,
            Write::Preempt { .. } if pod.node().is_empty() => ("evict", None),
            Write::Preempt { .. } => ("evict", Some(pod.with(&["metadata", "deletionTimestamp"], &now))),
            Write::Delete => ("retire", None),
            Write::Gang(GangWrite::CreatePlaceholder(it)) if self.pods.contains_key(it.key.name()) => return,
            Write::Gang(GangWrite::CreatePlaceholder(it)) => {
                let owner = serde_json::from_value(pod.with(&["apiVersion"], "v1").0).unwrap();
                let made = placeholders::pod::manifest(it, &owner, &self.state().config.settings.placeholder);
                subject = it.key.name().into();
                ("make", Some(Thing(made).with(&["kind"], "Pod")))
            }
            Write::Gang(GangWrite::Record(stage)) => {
                ("record", Some(pod.condition(names::GANG_CONDITION, stage.reason(), "", &now)))
            }
            Write::ReleaseClaim { claim, version, how } => return self.release(&pod, claim, version, *how),
            Write::PreBind { .. } => return,
        };
        (self.watcher)(self, action);
        match changed {
            Some(pod) => self.put(pod),
            None => self.forget(&subject),
        }
        self.log.push((verb, subject));
        self.count_write();
    }

    pub(super) fn count_write(&mut self) {
        self.kill_after = self.kill_after.map(|left| left.saturating_sub(1));
    }

    /// The pods that this has been done to, in order.
    pub fn did(&self, verb: &str) -> Vec<&str> {
        self.log.iter().filter(|it| it.0 == verb).map(|it| &*it.1).collect()
    }

    pub fn node_of(&self, pod: &str) -> &str {
        self.pods[pod].node()
    }

    pub fn bound(&self) -> impl Iterator<Item = &Thing> {
        self.pods.values().filter(|it| !it.node().is_empty() && it.0["status"]["phase"] != "Succeeded")
    }

    /// What the chosen bound pods request in all, in thousandths.
    pub fn used(&self, resource: &str, is_chosen: impl Fn(&Thing) -> bool) -> i64 {
        self.bound().filter(|it| is_chosen(it)).map(|it| it.amount(resource)).sum()
    }

    /// The reason and message of a waiting pod.
    pub fn why(&self, pod: &str) -> String {
        let reason = self.state().wait_reason(&self.pods[pod].key());
        let reason = reason.unwrap_or_else(|| panic!("{pod} has no reason to wait"));
        format!(
            "{}: {}",
            reason.condition_reason(),
            reason.sentence(self.state().shown_place(&self.pods[pod].key()))
        )
    }

    /// What the scheduler would store in the pod.
    pub fn wait(&self, pod: &Thing) -> Option<Wait> {
        let (state, key) = (self.state(), pod.key());
        let reason = (*state.wait_reason(&key)?).clone();
        Some(Wait { reason, line: state.shown_place(&key), outlook: state.outlook(&key).cloned() })
    }

    pub fn queue_of(&self, pod: &str) -> &str {
        let state = self.state();
        let pod = state.pods.find(&self.pods[pod].key()).unwrap();
        &state.queues.queue_of(state.pods[pod].app().unwrap()).path
    }

    /// Panics if binding this pod would put its node over what it has.
    pub fn assert_room(&self, action: &Action) {
        let Write::Bind { node, .. } = &action.write else { return };
        let pod = &self.pods[action.pod.key.name()];
        for resource in ["cpu", "memory", "pods", GPU].into_iter().filter(|it| pod.amount(it) > 0) {
            let used = self.used(resource, |it| it.node() == &**node) + pod.amount(resource);
            assert!(
                used <= self.nodes[&**node].amount(resource),
                "{} overfills {node}: {resource}",
                pod.name()
            );
        }
    }
}

fn lowered(pod: Thing, loan: &Loan, now: &str) -> Thing {
    let pod = pod.request("cpu", &format!("{}m", loan.containers["main"].to));
    pod.condition(names::LOAN_CONDITION, "Borrowed", &json!(loan).to_string(), now)
}
