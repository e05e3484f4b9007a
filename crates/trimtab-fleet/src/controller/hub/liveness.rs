//! Detects members whose heartbeat has stopped, and releases deleted ones whose agent is gone.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};
use trimtab::{Action, Component, Context, Controller, Event, Failure, Informer, Key, Reconciler};

use super::{BACKOFF, Fleet};
use crate::{
    Error,
    api::{
        Condition, ControllerInstallation, Seed, Status,
        names::{self, AGENT_READY, BOOTSTRAPPED, LEASE_NAMESPACE},
    },
    controller::{set_on_installation, set_on_seed},
    plan::{
        is_deleting,
        liveness::{LastSeen, Renewal},
    },
};

pub(super) fn add(component: &Component, fleet: &Arc<Fleet>) -> Result<(), Error> {
    let leases =
        component.writer().cluster().select::<Lease>().namespace(LEASE_NAMESPACE).view().informer()?;
    let monitor = Monitor { fleet: fleet.clone(), leases, last_seen: Arc::default() };
    let listener = monitor.clone();
    component.spawn("fleet-heartbeats", move |context| listener.clone().listen(context));
    // The Leases' watch is not waited for: every verdict rests on a read from the server.
    let controller =
        Controller::new("fleet-liveness", monitor).reconciles(&fleet.seeds).reads(&fleet.installations);
    component.add(controller.backoff(BACKOFF.0, fleet.config.sync_period))?;
    Ok(())
}

#[derive(Deserialize)]
struct Heartbeat {
    spec: Option<LeaseSpec>,
}

impl Heartbeat {
    fn renewal(self) -> Renewal {
        Some(self.spec?.renew_time?.0)
    }
}

#[derive(Clone)]
struct Monitor {
    fleet: Arc<Fleet>,
    leases: Informer<Heartbeat>,
    last_seen: Arc<Mutex<LastSeen>>,
}

impl Monitor {
    /// Timestamps each renewal on arrival, and records hub outages.
    async fn listen(self, context: Context) -> Result<(), Failure> {
        self.last_seen.lock().note_outage(Instant::now());
        let mut events = self.leases.subscribe();
        let renewals = async {
            while let Some(event) = events.recv().await {
                if let Event::Added(lease) | Event::Updated { new: lease, .. } = event {
                    let renewal = lease.decode().ok().and_then(Heartbeat::renewal);
                    self.last_seen.lock().saw(lease.key().name(), renewal, Instant::now());
                }
            }
        };
        // Detects an outage that ends just before a deadline, which leaves agents no time to renew.
        let pause = self.fleet.config.monitor_period / 4;
        let outages = async {
            loop {
                sleep(pause).await;
                if !matches!(timeout(pause, read("any", &context)).await, Ok(Ok(_))) {
                    self.last_seen.lock().note_outage(Instant::now());
                }
            }
        };
        tokio::select! {
            () = renewals => Ok(()),
            () = outages => Ok(()),
        }
    }

    fn silence(&self, seed: &Key) -> Duration {
        self.last_seen.lock().silence(seed.name(), Instant::now())
    }

    async fn mark_lost(&self, seed: &Seed, silence: Duration, context: &Context) -> trimtab::Result<()> {
        let (config, writer) = (self.fleet.config, context.writer());
        let installations = self.fleet.installations_of(&Key::of(seed)).await?;
        if is_deleting(seed) && seed.annotations().get(names::FORCE_DELETION).is_some_and(|it| it == "true") {
            for installation in installations.iter().filter(|it| is_deleting(*it)) {
                writer
                    .of::<ControllerInstallation>()
                    .remove_finalizer(installation, names::INSTALLATION_FINALIZER)
                    .await?;
            }
            return writer.of::<Seed>().remove_finalizer(seed, names::SEED_FINALIZER).await;
        }
        // No agent has ever reported on it.
        if [AGENT_READY, BOOTSTRAPPED].iter().all(|type_| seed.condition(type_).is_none()) {
            return Ok(());
        }
        let message = format!("The agent has not renewed its Lease for {:?}.", config.monitor_period);
        if set_on_seed(writer, seed, Condition::new(AGENT_READY, Status::Unknown, "StatusUnknown", &message))
            .await?
        {
            tracing::warn!("a member is lost");
            context.recorder().warning(seed, "SeedLost", &message);
        }
        if silence >= config.stale_health_after {
            let unknown =
                Condition::new(names::HEALTHY, Status::Unknown, "StatusUnknown", "Its member is lost.");
            for installation in &installations {
                set_on_installation(writer, installation, None, [unknown.clone()]).await?;
            }
        }
        Ok(())
    }
}

async fn read(seed: &str, context: &Context) -> trimtab::Result<Renewal> {
    let lease = context.cluster().select::<Lease>().view().get(&Key::new(LEASE_NAMESPACE, seed)).await?;
    Ok(lease.and_then(Heartbeat::renewal))
}

impl Reconciler for Monitor {
    async fn reconcile(&self, key: Key, context: &Context) -> Result<Action, Failure> {
        let config = self.fleet.config;
        let Some(seed) = self.fleet.seeds.cached(&key).await? else {
            self.last_seen.lock().forget(key.name());
            return Ok(Action::Done);
        };
        let is_due = self.silence(&key) >= config.monitor_period;
        if is_due {
            let renewal = read(key.name(), context)
                .await
                .inspect_err(|_| self.last_seen.lock().note_outage(Instant::now()))?;
            self.last_seen.lock().saw(key.name(), renewal, Instant::now());
        }
        let silence = self.silence(&key);
        // The verdict follows a read, or else the next run.
        if silence < config.monitor_period || !is_due {
            return Ok(Action::RequeueAfter(
                config.monitor_period.saturating_sub(silence).min(config.sync_period),
            ));
        }
        self.mark_lost(&seed.decode()?, silence, context).await?;
        Ok(Action::RequeueAfter(config.sync_period))
    }
}
