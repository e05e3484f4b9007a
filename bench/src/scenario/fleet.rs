//! The `trimtab` binary, as a hub with its default periods, follows the heartbeats of many simulated members, and rolls
//! an extension out to them.
//!
//! Nothing sets a simulated member back to ready, so every alarm is still there to be counted at the end of a phase.

use std::{cell::Cell, collections::BTreeSet, fmt::Write, time::Duration};

use anyhow::{Result, ensure};
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Bench, binary::wait, rollout::FIRST_WAVE};
use crate::{
    contestant::{Contestant, Entrant},
    server::each,
};

const HUB: Entrant = Entrant {
    name: "Trimtab",
    program: "trimtab",
    arguments: &[
        "run",
        "--components=fleet-hub",
        "--leader-elect=false",
        "--log-level=error",
        "--probe-address=127.0.0.1:0",
        "--console-address=127.0.0.1:0",
    ],
    environment: &[],
};
const SEEDS: &str = "/apis/core.gardener.cloud/v1beta1/seeds";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/gardener-system-seed-lease/leases";
/// An agent's default is 2 s. This leaves an API server on two shared cores room for 1,000 members.
const PERIOD: Duration = Duration::from_secs(10);
/// Longer than the 40 s after which the hub raises an alarm.
const PHASE: Duration = Duration::from_mins(1);
/// How many members fall silent, to show that the hub would have noticed.
const LOST: usize = 10;

fn name(index: usize) -> String {
    format!("member-{index}")
}

/// What the members have sent, and how many of the first have stopped.
#[derive(Default)]
struct Pulse {
    sent: Cell<u32>,
    silenced: Cell<usize>,
}

impl Bench<'_> {
    pub async fn fleet(&self) -> Result<String> {
        let (members, pulse) = (self.options.objects / 10, Pulse::default());
        let kubeconfig = self.install("fleet-hub").await?;
        let start = || Contestant::start(&HUB, &self.programs.path(HUB.program), &[], &kubeconfig);
        let mut text = format!(
            "## One hub, and {members} members that beat every {PERIOD:?}\n\n\
             | Phase | Time, s | Heartbeats | CPU, s | Of one core, % | Peak RSS, MiB | False alarms |\n\
             | --- | --- | --- | --- | --- | --- | --- |\n"
        );
        // A phase's row, from the time, CPU and heartbeats at its start.
        let mut row = async |phase: &str,
                             hub: &mut Contestant,
                             (began, cpu, sent): (Instant, Duration, u32)| {
            let (time, cpu) = (began.elapsed().as_secs_f64(), hub.cpu()?.saturating_sub(cpu).as_secs_f64());
            let (sent, memory) = (pulse.sent.get() - sent, hub.memory("VmHWM")?);
            let alarms = &self.lost().await? - &(0..pulse.silenced.get()).map(name).collect();
            ensure!(
                alarms.is_empty(),
                "{phase}: {} false alarms, the first for {:?}",
                alarms.len(),
                alarms.first()
            );
            let share = 100.0 * cpu / time;
            writeln!(
                text,
                "| {phase} | {time:.1} | {sent} | {cpu:.2} | {share:.1} | {memory:.1} | {} |",
                alarms.len()
            )?;
            anyhow::Ok((Instant::now(), hub.cpu()?, pulse.sent.get()))
        };

        let mut hub = start()?;
        let mark = (hub.started, Duration::ZERO, 0);
        self.admit(members).await?;
        row("Admitting them", &mut hub, mark).await?;
        let phases = async {
            // An agent says that it is ready only after a heartbeat. Before that, an alarm would be right.
            wait("a heartbeat of each", async || Ok(usize::try_from(pulse.sent.get())? > members)).await?;
            let ready = json!({"status": {"conditions": [{"type": "GardenletReady", "status": "True"}]}});
            each(0..members, async |index| {
                self.server.write(Method::PATCH, &format!("{SEEDS}/{}/status", name(index)), &ready).await
            })
            .await?;
            self.until_summed_up().await?;
            let mark = (Instant::now(), hub.cpu()?, pulse.sent.get());
            sleep(2 * PHASE).await;
            let mark = row("Following them", &mut hub, mark).await?;

            self.register_extension().await?;
            self.complete_rollout(members, &Value::Null).await?;
            let mark = row("Installing a chart", &mut hub, mark).await?;
            let bad = self.publish(2).await?;
            self.play_agents(&bad, |status, _| status["phase"] == "Halted").await?;
            row("Halting a bad version", &mut hub, mark).await?;

            hub.kill().await?;
            let mut hub = start()?;
            let mark = (hub.started, Duration::ZERO, pulse.sent.get());
            let halted = self.play_agents(&bad, |_, _| mark.0.elapsed() > PHASE).await?;
            ensure!(
                halted["phase"] == "Halted" && halted["updated"] == FIRST_WAVE,
                "after a restart: {halted}"
            );
            let mark = row("Restarting, still halted", &mut hub, mark).await?;
            self.publish(3).await?;
            self.complete_rollout(members, &bad).await?;
            let mark = row("Rolling a good version out", &mut hub, mark).await?;

            pulse.silenced.set(LOST);
            for member in (0..LOST).map(name) {
                wait("an alarm", async || Ok(is_lost(&self.read(&format!("{SEEDS}/{member}")).await?)))
                    .await?;
            }
            row(&format!("Losing {LOST}"), &mut hub, mark).await
        };
        tokio::select! {
            ended = self.beat(members, &pulse) => ended?,
            ended = phases => drop(ended?),
        }
        Ok(text)
    }

    /// Makes the Seeds and their Leases, and waits until each has its namespace and its rights.
    async fn admit(&self, members: usize) -> Result<()> {
        each(0..members, async |index| {
            let metadata = json!({"name": name(index), "labels": {"wave": if index < FIRST_WAVE { "first" } else { "rest" }}});
            let spec = json!({"provider": {"type": "metal", "region": "north"}});
            let seed = json!({"apiVersion": "core.gardener.cloud/v1beta1", "kind": "Seed", "metadata": metadata, "spec": spec});
            self.server.write(Method::POST, SEEDS, &seed).await?;
            self.server.write(Method::POST, LEASES, &json!({"metadata": metadata})).await
        })
        .await?;
        // The binding is the last thing that the hub makes for a member.
        for name in (0..members).map(name) {
            let path = format!(
                "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/gardener.cloud:system:seed:{name}"
            );
            wait(&path, async || Ok(self.read(&path).await.is_ok())).await?;
        }
        self.until_summed_up().await
    }

    async fn until_summed_up(&self) -> Result<()> {
        let is_summed_up = |seed: &Value| condition(seed, "ExtensionsReady").is_some();
        wait("every ExtensionsReady", async || Ok(self.seeds().await?.iter().all(is_summed_up))).await
    }

    /// The members take turns, evenly spread over the period. A server that falls behind delays them.
    async fn beat(&self, members: usize, pulse: &Pulse) -> Result<()> {
        let (start, gap) = (Instant::now(), PERIOD / u32::try_from(members)?);
        each((0_u32..).zip((0..members).cycle()), async |(turn, index)| {
            sleep_until(start + gap * turn).await;
            if index >= pulse.silenced.get() {
                let renewal = json!({"spec": {"renewTime": format!("{:.6}", Timestamp::now())}});
                self.server.write(Method::PATCH, &format!("{LEASES}/{}", name(index)), &renewal).await?;
                pulse.sent.update(|sent| sent + 1);
            }
            Ok(())
        })
        .await
    }

    async fn seeds(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.read(SEEDS).await?["items"].take())?)
    }

    async fn lost(&self) -> Result<BTreeSet<String>> {
        let lost = self.seeds().await?.into_iter().filter(is_lost);
        Ok(lost.filter_map(|seed| Some(seed["metadata"]["name"].as_str()?.to_owned())).collect())
    }
}

fn condition<'a>(seed: &'a Value, type_: &str) -> Option<&'a Value> {
    seed["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == type_)
}

fn is_lost(seed: &Value) -> bool {
    condition(seed, "GardenletReady").is_some_and(|it| it["status"] == "Unknown")
}
