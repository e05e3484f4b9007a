//! An extension's rollout over the simulated members of [`fleet`](super::fleet), whose agents this plays.

use std::time::Duration;

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Bench;
use crate::server::each;

const GROUP: &str = "/apis/core.gardener.cloud";
/// How many members have the label of the first wave.
pub(super) const FIRST_WAVE: usize = 10;
/// Between two looks of the agents at their installations.
const LOOK: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_mins(15);
/// That of a large chart, in base64. No agent unpacks it.
const CHART_BYTES: usize = 500_000;

fn helm(version: u8) -> Value {
    json!({"rawChart": version.to_string().repeat(CHART_BYTES), "values": {"version": version}})
}

impl Bench<'_> {
    pub(super) async fn register_extension(&self) -> Result<()> {
        let metadata = json!({"name": "dns"});
        let deployment = json!({"apiVersion": "core.gardener.cloud/v1", "kind": "ControllerDeployment", "metadata": metadata, "helm": helm(1)});
        self.server.write(Method::POST, &format!("{GROUP}/v1/controllerdeployments"), &deployment).await?;
        let first = json!({"name": "first", "seedSelector": {"matchLabels": {"wave": "first"}}, "maxConcurrent": "100%"});
        let spec = json!({"deployment": {"policy": "Always", "deploymentRefs": [metadata], "rollout": {"waves": [first]}}});
        let registration = json!({"apiVersion": "core.gardener.cloud/v1beta1", "kind": "ControllerRegistration", "metadata": metadata, "spec": spec});
        self.server
            .write(Method::POST, &format!("{GROUP}/v1beta1/controllerregistrations"), &registration)
            .await
    }

    /// Changes the chart, and gives its revision.
    pub(super) async fn publish(&self, version: u8) -> Result<Value> {
        let before = self.rollout().await?["latest"].take();
        self.server
            .write(
                Method::PATCH,
                &format!("{GROUP}/v1/controllerdeployments/dns"),
                &json!({"helm": helm(version)}),
            )
            .await?;
        Ok(self.play_agents(&Value::Null, |status, _| status["latest"] != before).await?["latest"].take())
    }

    async fn rollout(&self) -> Result<Value> {
        Ok(self.read(&format!("{GROUP}/v1beta1/controllerregistrations/dns")).await?["status"].take())
    }

    /// Reports on each revision that is assigned, until `is_over` holds of the rollout's status and the installations.
    /// The revision `bad` fails, and the run does if that gets past the first wave.
    pub(super) async fn play_agents(
        &self,
        bad: &Value,
        is_over: impl Fn(&Value, &[Value]) -> bool,
    ) -> Result<Value> {
        let (path, deadline) =
            (format!("{GROUP}/v1beta1/controllerinstallations"), Instant::now() + PATIENCE);
        loop {
            let (status, all) = (self.rollout().await?, self.read(&path).await?["items"].take());
            let all: Vec<Value> = serde_json::from_value(all)?;
            let reached = all.iter().filter(|it| !bad.is_null() && assigned(it) == bad).count();
            ensure!(reached <= FIRST_WAVE, "the bad version has reached {reached} members");
            if is_over(&status, &all) {
                return Ok(status);
            }
            ensure!(Instant::now() < deadline, "the rollout is stuck: {status}");
            each(all.iter().filter(|it| !is_reported(it)), async |installation| {
                let installed = if assigned(installation) == bad {
                    ["False", "InstallationFailed"]
                } else {
                    ["True", ""]
                };
                let conditions = [
                    ("Valid", ["True", ""]),
                    ("Installed", installed),
                    ("Healthy", ["True", ""]),
                    ("Progressing", ["False", ""]),
                ];
                let conditions = conditions.map(
                    |(type_, [status, reason])| json!({"type": type_, "status": status, "reason": reason}),
                );
                let report =
                    json!({"status": {"observedRevision": assigned(installation), "conditions": conditions}});
                let name = installation["metadata"]["name"].as_str().unwrap_or_default();
                self.server.write(Method::PATCH, &format!("{path}/{name}/status"), &report).await
            })
            .await?;
            sleep(LOOK).await;
        }
    }

    /// Plays the agents until every one of `members` runs the target.
    pub(super) async fn complete_rollout(&self, members: usize, bad: &Value) -> Result<()> {
        let is_complete = |status: &Value, all: &[Value]| {
            status["phase"] == "Complete"
                && all.iter().filter(|it| it["status"]["observedRevision"] == status["target"]).count()
                    == members
        };
        self.play_agents(bad, is_complete).await.map(drop)
    }
}

fn assigned(installation: &Value) -> &Value {
    &installation["spec"]["assignment"]["revision"]
}

fn is_reported(installation: &Value) -> bool {
    installation["status"]["observedRevision"] == *assigned(installation)
}
