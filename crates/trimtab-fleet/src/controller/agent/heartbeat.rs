//! Renews the member's Lease on the hub for as long as the member's own API server is healthy.

use std::{fmt::Display, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use trimtab::{Action, Context, Controller, Failure, Key, Reconciler, Writer};

use super::state::{HUB, Session, Shared, Watches, is_refusal, within};
use crate::{
    api::{
        Condition, Seed,
        names::{AGENT_READY, LEASE_NAMESPACE},
    },
    controller::set_on_seed,
};

/// The state behind the probes. Only local faults fail liveness, since a restart does not help when the hub is down.
#[derive(Default)]
pub(super) struct HeartbeatState {
    /// When the last attempt ended, and the timeout of the next.
    attempted: Option<(Instant, Duration)>,
    member_fault: Option<String>,
    hub_fault: Option<String>,
    /// Whether the hub rejects our credentials, or has revoked our permissions.
    pub(super) is_refused: bool,
}

impl HeartbeatState {
    pub(super) fn expected_within(patience: Duration) -> Self {
        Self { attempted: Some((Instant::now(), patience)), ..Self::default() }
    }

    pub(super) fn hub_failed(&mut self, error: &impl Display) {
        self.hub_fault = Some(error.to_string());
    }

    pub(super) fn liveness(&self) -> Result<(), String> {
        let overdue = self.attempted.filter(|(last, patience)| last.elapsed() > *patience);
        let stuck = overdue.map(|(_, patience)| format!("the heartbeat has stalled for over {patience:?}"));
        self.member_fault.clone().or(stuck).map_or(Ok(()), Err)
    }

    pub(super) fn readiness(&self) -> Result<(), String> {
        self.hub_fault.clone().map_or(Ok(()), Err)
    }
}

pub(super) fn controller(shared: &Arc<Shared>, watches: &Watches) -> Controller {
    Controller::new("fleet-heartbeat", Heartbeat { shared: shared.clone(), watches: watches.clone() })
        .with_queue(&shared.heartbeats)
        .workers(1)
        .backoff(Duration::from_millis(1), Duration::from_secs(2))
}

struct Heartbeat {
    shared: Arc<Shared>,
    watches: Watches,
}

impl Reconciler for Heartbeat {
    async fn reconcile(&self, key: Key, context: &Context) -> Result<Action, Failure> {
        let Some(session) = self.shared.session().filter(|it| it.name == key.name()) else {
            return Ok(Action::Done);
        };
        let (period, hub) = (session.config.heartbeat(), context.writer().on(&session.hub));
        let (deadline, mut state) = (Instant::now() + period, HeartbeatState::default());

        let (member, health) = (context.cluster().client(), http::Request::get("/healthz").body(Vec::new())?);
        state.member_fault =
            within(period, "get the member's /healthz", member.request_text(health)).await.err();
        if state.member_fault.is_none() {
            match timeout_at(deadline, renew(&hub, &session)).await {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => {
                    (state.is_refused, state.hub_fault) = (is_refusal(&error), Some(error.to_string()));
                }
                Err(_) => state.hub_failed(&format!("the hub did not renew the Lease within {period:?}")),
            }
        }
        let fault = state.member_fault.clone().or_else(|| state.hub_fault.clone());
        state.attempted = Some((Instant::now(), session.config.heartbeat_patience() + period));
        if !session.ended.is_cancelled() {
            *self.shared.probes.lock() = state;
        }
        if let Some(fault) = fault {
            return Err(fault.into());
        }
        // The Lease is renewed, so this must not put off the next beat, which tries it again.
        if let Ok(Err(error)) = timeout_at(deadline, self.announce(&hub, &key)).await {
            tracing::debug!(%error, "the Seed's readiness is not written yet");
        }
        Ok(Action::RequeueAfter(deadline.saturating_duration_since(Instant::now())))
    }
}

impl Heartbeat {
    async fn announce(&self, hub: &Writer, key: &Key) -> trimtab::Result<()> {
        if let Some(seed) = self.watches.seeds.of(HUB)?.get(key).await? {
            let ready = Condition::new(AGENT_READY, true, AGENT_READY, "The agent renews its Lease.");
            set_on_seed(hub, &seed, ready).await?;
        }
        Ok(())
    }
}

async fn renew(hub: &Writer, session: &Session) -> trimtab::Result<IgnoredAny> {
    let Session { name, uid, config, .. } = session;
    let owner =
        json!({ "apiVersion": Seed::api_version(&()), "kind": Seed::kind(&()), "name": name, "uid": uid });
    let lease = json!({
        "metadata": { "name": name, "namespace": LEASE_NAMESPACE, "ownerReferences": [owner] },
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": config.heartbeat().as_secs(),
            "renewTime": MicroTime(Timestamp::now()),
        },
    });
    hub.of::<Lease>().view().apply(&lease).await
}
