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
    facts::{Object, PodFacts, Window},
    model::Input,
    time::Time,
};

/// A core whose every write succeeds.
pub struct Rehearsal(Core);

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
            "Pod" => Input::Pod(PodFacts::read(Object::deserialize(object)?).map(Box::new)),
            "Node" => Input::Node(Deserialize::deserialize(object)?),
            "Namespace" => Input::Namespace(Deserialize::deserialize(object)?),
            "OpportunisticResource" => Input::Window(Window::read(Object::deserialize(object)?)),
            other => return Err(serde::de::Error::custom(format!("the kind {other:?} cannot be rehearsed"))),
        };
        Ok(Self(Key::new(text("namespace"), text("name")), input))
    }
}

impl Rehearsal {
    /// Starts at time 0 with this queue file.
    pub fn new(queues: &str) -> Result<Self, Box<dyn Error + Send + Sync>> {
        Ok(Self(Core::new(Arc::new(Config::from_queue_text(queues)?), Time(0))))
    }

    /// Takes in an object.
    pub fn apply(&mut self, Change(key, input): Change) {
        self.0.apply(key, input);
    }

    /// Decides all that can be at this time, in milliseconds.
    pub fn decide(&mut self, now: i64) -> Vec<Binding> {
        self.0.advance(Time(now));
        while self.0.decide(1024) {}
        self.0.take_notices();
        let mut bindings = Vec::new();
        while let Some(action) = self.0.take_action() {
            if let Write::Bind { node, loan, .. } = &action.write {
                let loan = loan.as_ref().map(|loan| serde_json::json!(loan));
                bindings.push(Binding { pod: action.pod.key.clone(), node: node.clone(), loan });
            }
            self.0.done(action, &Outcome::Done);
        }
        bindings
    }

    /// Checks that every account equals the sum of its pods.
    pub fn audit(&self) -> Result<(), String> {
        self.0.state().audit()
    }
}
