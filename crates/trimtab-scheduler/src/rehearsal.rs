//! The core without a cluster, for this project's benchmarks. It is not part of the crate's interface, and may
//! change in any release.

use std::{error::Error, sync::Arc};

use serde::Deserialize;
use serde_json::Value;
use trimtab::Key;

use crate::{
    action::{Outcome, Write},
    config::Config,
    dialects::Core,
    facts::{Object, Window},
    model::{Input, queues::PastUse},
    names::SchedulerNames,
    time::Time,
};

/// A core whose every write succeeds.
pub struct Rehearsal {
    core: Core,
    evicted: Vec<Key>,
}

/// An object that has been read, and can be given to a rehearsal.
#[derive(Clone)]
pub struct Change(Key, Input);

/// A decision.
pub struct Binding {
    /// The pod.
    pub pod: Key,
    /// Its node.
    pub node: Arc<str>,
    /// What the pod's status would record of its loan, if it has one.
    pub loan: Option<Value>,
}

impl Change {
    /// Reads a `Pod`, `Node`, `Namespace` or `OpportunisticResource`.
    pub fn read(object: &Value) -> serde_json::Result<Self> {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let input = match object["kind"].as_str().unwrap_or_default() {
            "Pod" => Input::of_pod(Some(Object::deserialize(object)?), &SchedulerNames::default()),
            "Node" => Input::Node(Deserialize::deserialize(object)?),
            "Namespace" => Input::Namespace(Deserialize::deserialize(object)?),
            "OpportunisticResource" => Input::Window(Window::read(Object::deserialize(object)?)),
            other => return Err(serde::de::Error::custom(format!("the kind {other:?} cannot be rehearsed"))),
        };
        Ok(Self(Key::new(text("namespace"), text("name")), input))
    }

    /// The deletion of a pod.
    pub fn pod_gone(pod: Key) -> Self {
        Self(pod, Input::Pod(None))
    }
}

impl Rehearsal {
    /// Starts at time 0 with this queue file.
    pub fn new(queues: &str) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let core = Core::new(Arc::new(Config::from_queue_text(queues)?), PastUse::default(), Time(0));
        Ok(Self { core, evicted: Vec::new() })
    }

    /// Takes in an object.
    pub fn apply(&mut self, Change(key, input): Change) {
        self.core.apply(key, input);
    }

    /// Moves the clock, which is in milliseconds.
    pub fn advance(&mut self, now: i64) {
        self.core.advance(Time(now));
    }

    /// Decides all that can be at this time, in milliseconds.
    pub fn decide(&mut self, now: i64) -> Vec<Binding> {
        self.advance(now);
        while self.core.decide(1024) {}
        self.core.take_notices();
        let mut bindings = Vec::new();
        while let Some(action) = self.core.take_action() {
            if let Write::Bind { node, loan, .. } = &action.write {
                let loan = loan.as_ref().map(|loan| serde_json::json!(loan));
                bindings.push(Binding { pod: action.pod.key.clone(), node: node.clone(), loan });
            }
            self.evicted
                .extend(matches!(action.write, Write::Preempt { .. }).then(|| action.pod.key.clone()));
            self.core.done(action, &Outcome::Done);
        }
        bindings
    }

    /// The pods that have been evicted since the last call.
    pub fn take_evicted(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.evicted)
    }

    /// When there is next something to decide, if nothing changes.
    pub fn next_deadline(&self) -> Option<i64> {
        self.core.next_deadline().map(|it| it.0)
    }

    /// The pod's place in line, and its expected start, as its condition would show them.
    pub fn expected_start(&self, pod: &Key) -> Option<(usize, i64)> {
        let place = self.core.state().shown_place(pod)?;
        Some((place.place, place.expected_start?.as_millisecond()))
    }

    /// Checks that every account equals the sum of its pods.
    pub fn audit(&self) -> Result<(), String> {
        self.core.state().audit()
    }
}
