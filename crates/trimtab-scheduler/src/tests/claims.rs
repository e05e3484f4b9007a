//! Devices and resource claims for the tests, and what the API server and the controller manager do with claims.

use serde_json::{Value, json};

use super::world::{NAMESPACE, Thing, World, node, object, pod};
use crate::{
    action::{Outcome, PreBindStep, Release},
    names,
};

pub const DRIVER: &str = "gpu.example.com";
/// What the class `gpu` serves.
pub const SERVED: &str = "example.com/gpu";

pub fn class() -> Thing {
    let selector = json!([{ "cel": { "expression": format!("device.driver == '{DRIVER}'") } }]);
    object("DeviceClass", "", "gpu").spec("selectors", selector).spec("extendedResourceName", SERVED)
}

/// A pool of one slice, whose devices `gpu-0` and on each have these fields and the attribute `index`.
pub fn slice(node: &str, count: usize, fields: &Value) -> Thing {
    let device = |at| {
        Thing(fields.clone()).with(&["name"], format!("gpu-{at}")).with(&["attributes", "index", "int"], at).0
    };
    let pool = json!({ "name": node, "generation": 1, "resourceSliceCount": 1 });
    let spec = json!({ "driver": DRIVER, "nodeName": node, "pool": pool, "devices": (0..count).map(device).collect::<Value>() });
    object("ResourceSlice", "", &format!("{node}-slice")).with(&["spec"], spec)
}

pub fn shared() -> Value {
    json!({ "allowMultipleAllocations": true, "capacity": { "memory": { "value": "80Gi" } } })
}

/// Nodes `n0` and on, each with that many devices, and their class.
pub fn cluster(queues: &str, nodes: usize, devices: usize, fields: &Value) -> World {
    let names = || (0..nodes).map(|at| format!("n{at}"));
    let mut world = World::new(queues, names().map(|it| node(&it, 64)));
    world.add(names().map(|it| slice(&it, devices, fields)).chain([class()]));
    world
}

/// A claim with one request of the class `gpu`, which has these fields besides.
pub fn claim(name: &str, fields: Value) -> Thing {
    let exactly = Thing(fields).with(&["deviceClassName"], "gpu").0;
    object("ResourceClaim", NAMESPACE, name)
        .spec("devices", json!({ "requests": [{ "name": "gpu", "exactly": exactly }] }))
}

impl Thing {
    pub fn naming(self, claim: &str) -> Self {
        self.spec("resourceClaims", json!([{ "name": "gpu", "resourceClaimName": claim }]))
    }

    /// The pod, and this claim as if it were made from a template for it. It is named `POD-claim`.
    pub fn with_claim(self, claim: Self) -> [Self; 2] {
        let (uid, name) = (self.name().to_owned(), format!("{}-claim", self.name()));
        let status = json!([{ "name": "gpu", "resourceClaimName": name }]);
        let pod = self
            .spec("resourceClaims", json!([{ "name": "gpu" }]))
            .with(&["status", "resourceClaimStatuses"], status);
        [claim.named(name).owned_by("Pod", &uid), pod.with(&["metadata", "uid"], uid)]
    }

    pub fn results(&self) -> &[Value] {
        self.0["status"]["allocation"]["devices"]["results"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn reserved_for(&self) -> Vec<Value> {
        self.0["status"]["reservedFor"].as_array().cloned().unwrap_or_default()
    }

    fn cleared(self) -> Self {
        self.with(&["status"], json!({}))
    }
}

/// A pod with a claim of its own.
pub fn claimant(name: &str, fields: Value) -> [Thing; 2] {
    pod(name, 100).with_claim(claim("", fields))
}

impl World {
    pub fn claims(&self) -> impl Iterator<Item = &Thing> {
        self.others.values().filter(|it| it.text("/kind") == "ResourceClaim")
    }

    pub fn claim(&self, name: &str) -> &Thing {
        self.claims().find(|it| it.name() == name).unwrap()
    }

    /// The devices of a pod's own claim, as `POOL/DEVICE`.
    pub fn devices_of(&self, pod: &str) -> Vec<String> {
        let name =
            |it: &Value| format!("{}/{}", it["pool"].as_str().unwrap(), it["device"].as_str().unwrap());
        self.claim(&format!("{pod}-claim")).results().iter().map(name).collect()
    }

    /// Does the controller manager's work for the pods that have gone. The scheduler hears of it later.
    pub fn collect_claims(&mut self) {
        for claim in self.claims().cloned().collect::<Vec<_>>() {
            let exists = |it: &Value| self.pods.values().any(|pod| pod.0["metadata"]["uid"] == it["uid"]);
            let (owner, mut users) = (&claim.0["metadata"]["ownerReferences"][0], claim.reserved_for());
            users.retain(exists);
            if !owner.is_null() && !exists(owner) {
                self.withdraw(&claim);
            } else if users.len() == claim.reserved_for().len() {
            } else if users.is_empty() && claim.0["metadata"]["finalizers"][0] == names::CLAIM_FINALIZER {
                self.put(claim.cleared().with(&["metadata", "finalizers"], json!([])));
            } else {
                self.put(claim.with(&["status", "reservedFor"], users));
            }
        }
    }

    /// Stops early if the scheduler is killed.
    pub(super) fn take_steps(&mut self, pod: &Thing, steps: &[PreBindStep]) -> Outcome {
        for (at, step) in steps.iter().enumerate() {
            if self.kill_after == Some(0) {
                break;
            } else if let Err(error) = self.take_step(pod, step) {
                return Outcome::StepRefused(at, error.into());
            }
        }
        Outcome::Done
    }

    fn take_step(&mut self, pod: &Thing, step: &PreBindStep) -> Result<(), &'static str> {
        if let PreBindStep::RecordClaim { claim, mappings } = step {
            let record = json!({ "resourceClaimName": claim.name(), "requestMappings": mappings });
            self.write(
                "record",
                self.pods[pod.name()].clone().with(&["status", "extendedResourceClaimStatus"], record),
            );
            return Ok(());
        }
        // A test plays the volumes' controller itself.
        let Some(step) = step.claim() else { return Ok(()) };
        if step.uid.is_none() && !self.others.contains_key(&step.claim) {
            let request = |it: &crate::facts::DeviceRequest| {
                let only = &it.alternatives[0];
                json!({ "name": it.name, "exactly": { "deviceClassName": only.device_class_name, "count": only.count() } })
            };
            let requests = json!({ "requests": step.spec.requests.iter().map(request).collect::<Value>() });
            let made = object("ResourceClaim", NAMESPACE, step.claim.name()).spec("devices", requests);
            self.write("create", made.owned_by("Pod", pod.text("/metadata/uid")));
        }
        let found = self
            .others
            .get(&step.claim)
            .filter(|it| step.uid.as_deref().is_none_or(|uid| it.text("/metadata/uid") == uid));
        let mut claim = found.cloned().ok_or("not found")?;
        match (&step.allocation, &claim.0["status"]["allocation"]) {
            (None, Value::Null) => return Err("reservedFor needs an allocation"),
            (Some(ours), Value::Null) => {
                claim = claim
                    .with(&["metadata", "finalizers"], [names::CLAIM_FINALIZER])
                    .with(&["status", "allocation"], ours);
            }
            (Some(ours), stored) if json!(ours) != *stored => return Err("the allocation is immutable"),
            _ => {}
        }
        let mut users = claim.reserved_for();
        users.retain(|it| it["uid"] != pod.text("/metadata/uid"));
        users.push(json!({ "name": pod.name(), "uid": pod.text("/metadata/uid") }));
        if self.kill_after != Some(0) {
            self.write("allocate", claim.with(&["status", "reservedFor"], users));
        }
        Ok(())
    }

    pub(super) fn release(&mut self, pod: &Thing, claim: &trimtab::Key, version: &str, how: Release) {
        let Some(claim) =
            self.others.get(claim).filter(|it| it.text("/metadata/resourceVersion") == version).cloned()
        else {
            return;
        };
        let mut users = claim.reserved_for();
        users.retain(|it| it["uid"] != pod.text("/metadata/uid"));
        match how {
            Release::Unreserve => self.write("unreserve", claim.with(&["status", "reservedFor"], users)),
            Release::Deallocate => self.write("deallocate", claim.cleared()),
            Release::Delete => self.withdraw(&claim),
        }
    }

    fn write(&mut self, verb: &'static str, thing: Thing) {
        self.log.push((verb, thing.name().into()));
        self.put(thing);
        self.count_write();
    }
}
