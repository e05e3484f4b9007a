//! Acting as our service account, whoever's kubeconfig `run` was given.
//!
//! The webhooks do not check requests from the user that we act as, so that must not be a person.

use anyhow::Result;
use trimtab::Cluster;

use crate::{components::PROGRAM, connection::Connection, permissions::Permission};

/// `cluster`, or else a new connection that impersonates the service account.
///
/// An identity that was chosen for us stays: the pod's, one given with `--as`, a service account of our namespace, and
/// a user that may not impersonate ours, to whom the roles must then have been bound.
pub async fn act_as_service_account(
    connection: &Connection,
    cluster: Cluster,
    namespace: &str,
) -> Result<Cluster> {
    let mut config = cluster.config();
    let ours = format!("system:serviceaccount:{namespace}:");
    let impersonate = Permission::new("impersonate", "", "serviceaccounts", Some(PROGRAM), Some(namespace));
    if connection.is_in_cluster()?
        || config.auth_info.impersonate.is_some()
        || cluster.username().await?.starts_with(&ours)
        || !impersonate.is_granted(&cluster).await?
    {
        return Ok(cluster);
    }
    config.auth_info.impersonate = Some(ours + PROGRAM);
    connection.build(config, |builder| builder)
}
