//! The core without a cluster, for this project's benchmarks. It is not part of the crate's interface, and may
//! change in any release.

use std::{collections::HashMap, error::Error, sync::Arc};

use serde::Deserialize;
use serde_json::Value;
use trimtab::Key;

use crate::{
    action::{Outcome, PreBindStep, Write},
    config::Config,
    dialects::Core,
    facts::{Object, Window},
    model::{DeviceInput, Input, queues::PastUse},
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
    /// The claims that were allocated for it, each with its `status.allocation`.
    pub allocations: Vec<(Key, Value)>,
}

impl Change {
    /// Reads a `Pod`, `Node`, `Namespace`, `OpportunisticResource`, `DeviceClass`, `ResourceSlice` or `ResourceClaim`.
    pub fn read(object: &Value) -> serde_json::Result<Self> {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let input = match object["kind"].as_str().unwrap_or_default() {
            "Pod" => Input::of_pod(Some(Object::deserialize(object)?), &SchedulerNames::default()),
            "Node" => Input::Node(Deserialize::deserialize(object)?),
            "Namespace" => Input::Namespace(Deserialize::deserialize(object)?),
            "OpportunisticResource" => Input::Window(Window::read(Object::deserialize(object)?)),
            "DeviceClass" => Input::Device(DeviceInput::Class(Deserialize::deserialize(object)?).into()),
            "ResourceSlice" => {
                Input::Device(DeviceInput::Slice(Deserialize::deserialize(&object["spec"])?).into())
            }
            "ResourceClaim" => Input::Device(DeviceInput::Claim(Deserialize::deserialize(object)?).into()),
            other => return Err(serde::de::Error::custom(format!("the kind {other:?} cannot be rehearsed"))),
        };
        Ok(Self(Key::new(text("namespace"), text("name")), input))
    }

    /// The deletion of a pod.
    pub fn pod_gone(pod: Key) -> Self {
        Self(pod, Input::Pod(None))
    }

    /// The deletion of a resource claim.
    pub fn claim_gone(claim: Key) -> Self {
        Self(claim, Input::Device(DeviceInput::Claim(None).into()))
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
        let (mut bindings, mut allocations) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        while let Some(action) = self.core.take_action() {
            if let Write::PreBind { steps, .. } = &action.write {
                let allocated = steps.iter().filter_map(PreBindStep::claim);
                let allocated = allocated
                    .filter_map(|it| Some((it.claim.clone(), serde_json::json!(it.allocation.as_ref()?))));
                allocations.insert(action.pod.key.clone(), allocated.collect());
            } else if let Write::Bind { node, loan, .. } = &action.write {
                let loan = loan.as_ref().map(|loan| serde_json::json!(loan));
                let allocations = allocations.remove(&action.pod.key).unwrap_or_default();
                bindings.push(Binding { pod: action.pod.key.clone(), node: node.clone(), loan, allocations });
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
