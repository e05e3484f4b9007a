//! The fleet's part of `trimtab why`: members and rollouts. Only this file reads from the cluster.

mod rollout;
mod seed;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use trimtab::Key;
use trimtab_console::{
    reader::Query,
    why::{Explanation, Finding, Inquiry, Kind, Subject},
};

use crate::api::{
    Seed,
    names::{GROUP, LEASE_NAMESPACE},
};

const SEED: Kind =
    Kind { group: GROUP, version: "v1beta1", name: "Seed", short_name: "seed", namespaced: false };
pub const KINDS: [Kind; 2] = [SEED, Kind { name: "ControllerRegistration", short_name: "ctrlreg", ..SEED }];

pub async fn explain(inquiry: &Inquiry<'_>) -> Result<Explanation> {
    let (finding, controllers) = match inquiry.target.kind() {
        kind if kind == SEED.name => {
            (explain_seed(inquiry).await?, vec!["fleet-liveness", "fleet-members", "fleet-extensions"])
        }
        _ => (rollout::explain(&inquiry.fetch().await?), vec!["fleet-rollouts"]),
    };
    Ok((finding, Some(Subject::Key { controllers, key: inquiry.target.key.to_string(), enqueued: None })))
}

async fn explain_seed(inquiry: &Inquiry<'_>) -> Result<Finding> {
    let Inquiry { reader, target, .. } = inquiry;
    let own: Seed = inquiry.fetch().await?;
    let its = Query::everywhere().fields(&format!("spec.seedRef.name={}", target.key.name()));
    let key = Key::new(LEASE_NAMESPACE, target.key.name());
    let (installations, heartbeat) = tokio::join!(reader.list(its), reader.get::<Lease>(&key));
    let last_heartbeat = heartbeat.found().and_then(|lease| Some(lease.spec?.renew_time?.0));
    Ok(seed::explain(&own, &installations, last_heartbeat, Timestamp::now()))
}
