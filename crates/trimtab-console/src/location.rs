//! The address of a replica's console, as recorded in its Leases.
//!
//! An elected leader's address is the start of its `holderIdentity`, so it changes with the holder and costs no
//! write. Without an election it is an annotation on the same Lease, written once at the start.

#[cfg(test)]
mod stored_tests;

use std::{env, fmt, net::SocketAddr, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use trimtab::{
    Cluster, Key,
    names::{is_dns_label, is_dns_subdomain},
};

const UNELECTED: &str = "trimtab.dev/unelected-leader";
const OPERATOR: &str = "operator";
/// Commands work without the record, so it must not delay the start for long.
const ATTEMPTS: usize = 3;
const PAUSE: Duration = Duration::from_millis(200);

/// Where a replica serves its console.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    /// The name of the pod, or outside a cluster that of the machine.
    pub host: String,
    /// The address that it listens on.
    pub console: SocketAddr,
    /// `None` outside a cluster.
    pub pod_namespace: Option<String>,
}

/// The annotation's value.
#[derive(PartialEq, Serialize, Deserialize)]
struct Unelected {
    at: Location,
    /// The Lease's `renewTime` when this was written. Any election since then has changed it.
    after: Option<Timestamp>,
}

impl Location {
    /// That of this process.
    pub fn here(cluster: &Cluster, console: SocketAddr) -> Self {
        let variable = |name| env::var(name).ok().filter(|value| is_dns_subdomain(value));
        // A pod may also work on another cluster than its own, as `up` does in a CI job.
        let own = variable("POD_NAMESPACE").filter(|namespace| *namespace == cluster.default_namespace());
        match variable("POD_NAME").zip(own) {
            Some((host, namespace)) => Self { host, console, pod_namespace: Some(namespace) },
            None => Self {
                host: variable("HOSTNAME").unwrap_or_else(|| "localhost".into()),
                console,
                pod_namespace: None,
            },
        }
    }

    /// For [`trimtab::ManagerBuilder::identity`], which adds `_` and a random number.
    pub fn identity(&self) -> String {
        format!("{}_{}_{}", self.host, self.console, self.pod_namespace.as_deref().unwrap_or_default())
    }

    /// The same for an operator that is not part of the `trimtab` binary.
    pub(crate) fn operator_identity(&self) -> String {
        format!("{}_{OPERATOR}", self.identity())
    }

    /// Whether a Lease's holder is such an operator.
    pub fn is_operator(holder: &str) -> bool {
        holder.split('_').nth(3) == Some(OPERATOR) && Self::of_holder(holder).is_some()
    }

    /// The location in a Lease's `holderIdentity`, if it has one.
    pub fn of_holder(holder: &str) -> Option<Self> {
        // A later release may add parts.
        let [host, console, namespace, _, ..] = holder.split('_').collect::<Vec<_>>()[..] else {
            return None;
        };
        let pod_namespace = Some(namespace.to_owned()).filter(|it| !it.is_empty());
        Self { host: host.into(), console: console.parse().ok()?, pod_namespace }.checked()
    }

    /// Whoever has run without an election since this Lease was last held.
    pub fn of_unelected(lease: &Lease) -> Option<Self> {
        let record: Unelected = serde_json::from_str(lease.annotations().get(UNELECTED)?).ok()?;
        (record.after == renewed(lease)).then_some(record.at)?.checked()
    }

    /// The names become parts of a URL.
    fn checked(self) -> Option<Self> {
        (is_dns_subdomain(&self.host) && self.pod_namespace.as_deref().is_none_or(is_dns_label))
            .then_some(self)
    }

    /// Records on a component's Lease that this replica runs it without an election.
    pub async fn record(&self, cluster: &Cluster, key: Key) {
        for attempt in 1..=ATTEMPTS {
            match self.write(cluster, &key).await {
                Ok(()) => return,
                Err(_) if attempt < ATTEMPTS => tokio::time::sleep(PAUSE).await,
                Err(error) => tracing::warn!(%error, "`trimtab why` and `status` will need --console"),
            }
        }
    }

    async fn write(&self, cluster: &Cluster, key: &Key) -> trimtab::Result<()> {
        let leases = cluster.writer_without_lease().of::<Lease>();
        match cluster.select::<Lease>().get(key).await? {
            Some(lease) if Self::of_unelected(&lease).as_ref() == Some(self) => Ok(()),
            Some(lease) => leases.replace(&self.noted_on(lease)).await.map(drop),
            None => leases
                .create(&self.noted_on(Lease { metadata: key.to_metadata(), spec: None }))
                .await
                .map(drop),
        }
    }

    /// The Lease with that record.
    pub fn noted_on(&self, mut lease: Lease) -> Lease {
        let record = serde_json::json!(Unelected { at: self.clone(), after: renewed(&lease) });
        lease.annotations_mut().insert(UNELECTED.into(), record.to_string());
        lease
    }
}

/// When a Lease was last renewed.
pub fn renewed(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pod_namespace {
            Some(namespace) => write!(f, "pod {namespace}/{}", self.host),
            None => write!(f, "the process at {} on {}", self.console, self.host),
        }
    }
}
