//! An in-place resize that grows a pod, and the resources that are reserved for it until the watch shows the outcome.

use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use trimtab::Key;

use super::{Container, PodFacts, PodView, Text, request};
use crate::{
    amounts::{Amount, Amounts},
    time::Time,
};

/// The API server gives up on a request after 34 s.
const HOLD: Duration = Duration::from_secs(40);

/// A standby stores it for the leader, which may be of another release, so keep its form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resize {
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    /// The pod's version before the resize.
    pub resource_version: Text,
    /// The whole pod's new requests, in thousandths and in bytes. No others can be resized.
    pub cpu: Amount,
    pub memory: Amount,
    pub dry_run: bool,
}

impl Resize {
    /// `None` unless the pod asks for more than it is counted with.
    pub fn between(old: &PodView, new: &PodView, dry_run: bool) -> Option<Self> {
        // The status still describes the previous resize. If that was infeasible, this one would not be counted.
        let (before, after) = (request::of(old), request::total(&new.spec, Container::requested));
        (after.cpu > before.cpu || after.memory > before.memory).then(|| Self {
            namespace: old.metadata.namespace.clone(),
            name: old.metadata.name.clone(),
            uid: old.metadata.uid.clone(),
            resource_version: old.metadata.resource_version.clone(),
            cpu: after.cpu,
            memory: after.memory,
            dry_run,
        })
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// `request`, raised to what this asks for.
    pub fn raise(&self, request: &Amounts) -> Amounts {
        let mut raised = request.clone();
        (raised.cpu, raised.memory) = (request.cpu.max(self.cpu), request.memory.max(self.memory));
        raised
    }
}

/// Resizes that were allowed and are not yet visible in the watch.
#[derive(Clone, Default)]
pub struct ResizeHolds(HashMap<Key, Hold>);

#[derive(Clone)]
struct Hold {
    resize: Resize,
    until: Time,
    /// The pod's request as the watch last showed it.
    seen: Option<Amounts>,
}

fn is_later(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse()), (Ok(version), Ok(than)) if version > than)
}

impl ResizeHolds {
    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 1] {
        [("resizes", self.0.len())]
    }

    /// `counted` is the pod's request at present, if it is known. Returns when the hold expires.
    pub fn hold(&mut self, mut resize: Resize, counted: Option<Amounts>, now: Time) -> Time {
        let (key, until, mut seen) = (resize.key(), now + HOLD, counted);
        if let Some(earlier) = self.0.remove(&key).filter(|it| it.resize.uid == resize.uid) {
            (resize.cpu, resize.memory) =
                (resize.cpu.max(earlier.resize.cpu), resize.memory.max(earlier.resize.memory));
            if is_later(&earlier.resize.resource_version, &resize.resource_version) {
                resize.resource_version = earlier.resize.resource_version;
            }
            seen = earlier.seen;
        }
        self.0.insert(key, Hold { resize, until, seen });
        until
    }

    /// Adds what is held to a pod from the watch. Any later version ends the hold: either it is the resize, or the
    /// resize conflicts with it and is judged again.
    pub fn apply_to(&mut self, pod: &mut PodFacts) {
        let Some(hold) = self.0.get_mut(&pod.key).filter(|it| it.resize.uid == pod.uid) else { return };
        if is_later(&pod.version, &hold.resize.resource_version) {
            self.0.remove(&pod.key);
        } else {
            let raised = hold.resize.raise(&pod.footprint.request);
            hold.seen = Some(std::mem::replace(&mut pod.footprint.request, raised));
        }
    }

    /// Ends a hold whose resize can no longer land. Returns the pod's uid, and the request to go back to.
    pub fn expire(&mut self, key: &Key, now: Time) -> Option<(Text, Amounts)> {
        self.0.get(key).filter(|it| it.until <= now)?;
        let hold = self.0.remove(key)?;
        Some((hold.resize.uid, hold.seen?))
    }
}
