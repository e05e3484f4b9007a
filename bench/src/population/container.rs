//! A container's part of a pod template, and of a pod's status.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{text::Dice, timestamp};

#[derive(Clone)]
pub struct Container {
    name: String,
    repository: String,
    pub version: String,
    digest: String,
    resources: Value,
    mounts: Vec<Value>,
    /// The rest of its spec.
    details: Value,
}

impl Container {
    pub fn sidecar(dice: &mut Dice, name: &str, port: u16) -> Self {
        let variables = dice.0.usize(1..=4);
        Self::new(dice, name, port, variables)
    }

    pub fn application(dice: &mut Dice, name: &str, volumes: &[String]) -> Self {
        let variables = dice.0.usize(2..=10);
        let mut container = Self::new(dice, name, 8080, variables);
        container.mounts =
            volumes.iter().map(|it| json!({"name": it, "mountPath": format!("/srv/{it}")})).collect();
        for (probe, path) in [("readinessProbe", "/ready"), ("livenessProbe", "/live")] {
            let port = if dice.0.bool() { json!(8080) } else { json!("port-8080") };
            container.details[probe] = json!({"httpGet": {"port": port, "path": path}, "initialDelaySeconds": dice.pick(&[0, 10, 30])});
        }
        container
    }

    fn new(dice: &mut Dice, name: &str, port: u16, variables: usize) -> Self {
        let variables: BTreeSet<_> = (0..variables).map(|_| dice.setting_name()).collect();
        let mut details = json!({
            "ports": [{"containerPort": port, "name": format!("port-{port}")}],
            "env": variables.iter().map(|name| variable(dice, name)).collect::<Value>(),
            "args": (0..dice.0.u8(..4)).map(|_| format!("--{}={}", dice.name(), dice.0.u8(..))).collect::<Value>(),
        });
        if dice.0.bool() {
            details["securityContext"] = json!({"capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": true, "runAsNonRoot": true});
        }
        let memory = 32 << dice.0.u8(..5);
        Self {
            name: name.to_owned(),
            repository: format!("images.example/{}/{name}", dice.noun()),
            version: dice.version(),
            digest: dice.hex(64),
            resources: json!({
                "requests": {"memory": format!("{memory}Mi"), "cpu": format!("{}m", 25 * dice.0.u16(1..20))},
                "limits": {"memory": format!("{}Mi", memory * 3 / 2)},
            }),
            mounts: Vec::new(),
            details,
        }
    }

    /// Moves it to a new image.
    pub fn release(&mut self, dice: &mut Dice) {
        (self.version, self.digest) = (dice.version(), dice.hex(64));
    }

    /// The fields that its spec and its status both have.
    fn describe(&self, mut fields: Value, token_volume: &str) -> Value {
        let token = json!({
            "name": token_volume, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true,
        });
        fields["name"] = json!(self.name);
        fields["image"] = json!(format!("{}:{}", self.repository, self.version));
        fields["resources"] = self.resources.clone();
        fields["volumeMounts"] = self.mounts.iter().cloned().chain([token]).collect();
        fields
    }

    pub fn spec(&self, token_volume: &str) -> Value {
        self.describe(self.details.clone(), token_volume)
    }

    pub fn status(&self, dice: &mut Dice, token_volume: &str, since: i64) -> Value {
        let id = |dice: &mut Dice| format!("containerd://{}", dice.hex(64));
        let mut status = json!({
            "containerID": id(dice),
            "imageID": format!("{}@sha256:{}", self.repository, self.digest),
            "allocatedResources": self.resources["requests"],
            "state": {"running": {"startedAt": timestamp(since)}},
            "started": true, "ready": true, "restartCount": 0,
        });
        if dice.percent(8) {
            status["restartCount"] = dice.0.u8(1..12).into();
            status["lastState"] = json!({"terminated": {
                "containerID": id(dice), "reason": "OOMKilled", "exitCode": 137,
                "startedAt": timestamp(since - dice.0.i64(10..10_000)), "finishedAt": timestamp(since - 2),
            }});
        }
        self.describe(status, token_volume)
    }
}

fn variable(dice: &mut Dice, name: &str) -> Value {
    let source = match dice.0.u8(..20) {
        0..3 => json!({"secretKeyRef": {"name": dice.name(), "key": dice.noun()}}),
        3..5 => {
            json!({"fieldRef": {"fieldPath": dice.pick(&["spec.nodeName", "metadata.name", "status.hostIP"])}})
        }
        _ => return json!({"name": name, "value": dice.setting()}),
    };
    json!({"name": name, "valueFrom": source})
}
