//! Canaries: resources that deploy nothing, and whose updates prove that reconciles still run.

use std::{sync::Arc, time::Duration};

use kube::api::Patch;
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::{Canary, Context, Failure, Manager, util::ignore_if};

use super::{Operator, writes};
use crate::{
    api::{CANARY, Kind, Workload},
    config::{
        options,
        settings::{SHORTEST_INTERVAL, Settings},
    },
};

/// Each kind has a controller of its own, which may be stuck alone.
const KINDS: [Kind; 2] = [Kind::Deployment, Kind::SessionJob];

pub struct Canaries {
    each: [Canary; 2],
    period: Duration,
}

impl Canaries {
    pub fn new(manager: &Manager, settings: &Settings) -> Self {
        let period = settings.get(options::CANARY_TIMEOUT).max(SHORTEST_INTERVAL);
        Self {
            each: KINDS.map(|kind| manager.canary(&format!("canary of {}", kind.plural()), period)),
            period,
        }
    }

    pub(super) fn seen(&self, canary: &Workload) {
        self.each[usize::from(canary.kind == Kind::SessionJob)]
            .seen(&canary.spec.restart_nonce.unwrap_or(0).to_string());
    }
}

/// Raises the nonce of every canary in each period, for as long as this replica leads.
pub async fn raise(operator: Arc<Operator>, context: Context) -> Result<(), Failure> {
    let labelled = format!("{CANARY} in (true, True, TRUE)").parse()?;
    loop {
        tokio::time::sleep(operator.canaries.period).await;
        for (kind, canary) in KINDS.into_iter().zip(&operator.canaries.each) {
            let listed = operator.workloads(kind).peek_all()?.matching(&labelled);
            let canaries: Vec<Workload> = listed
                .iter()
                .filter_map(|it| it.decode().ok())
                .filter(|it: &Workload| !it.has_finalizer())
                .collect();
            let Some(highest) = canaries.iter().map(|it| it.spec.restart_nonce.unwrap_or(0)).max() else {
                // The last canary may have been deleted before it was reconciled.
                canary.seen("");
                continue;
            };
            let nonce = highest.wrapping_add(1);
            for each in &canaries {
                let raised = writes::<IgnoredAny>(&context, kind)
                    .patch(&each.key(), &Patch::Merge(json!({"spec": {"restartNonce": nonce}})))
                    .await;
                ignore_if(raised, trimtab::Error::is_not_found)?;
            }
            canary.expect(&nonce.to_string());
        }
    }
}
