//! What the agent's controllers share: its options, the present membership, and the watches of the hub.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use trimtab::{Cluster, ClusterKey, Clusters, ErrorKind, Informers, Key, Queue};

use super::{credentials::CredentialStore, heartbeat::HeartbeatState, helm::Helm};
use crate::{
    ImageOverrides,
    api::{ControllerInstallation, Seed, names},
    config::AgentConfig,
    kubeconfig::Credentials,
};

/// The hub's name in the cluster map, and so in errors and metrics.
pub(super) const HUB: &str = "hub";
pub(super) const SEED_FIELD: &str = "spec.seedRef.name";

#[derive(Default)]
pub(super) struct Shared {
    pub(super) config: Option<AgentConfig>,
    pub(super) helm: Helm,
    pub(super) images: ImageOverrides,
    pub(super) clusters: Clusters,
    pub(super) session: Arc<Mutex<Option<Arc<Session>>>>,
    pub(super) seeds: Queue<ClusterKey>,
    pub(super) heartbeats: Queue<Key>,
    pub(super) probes: Mutex<HeartbeatState>,
    /// The Seed was deleted, and only a new invitation or a restart may make it again.
    pub(super) has_left: AtomicBool,
    /// Why the agent has stopped permanently.
    pub(super) fatal: SetOnce<String>,
}

impl Shared {
    pub(super) fn session(&self) -> Option<Arc<Session>> {
        self.session.lock().clone().filter(|session| !session.ended.is_cancelled())
    }
}

/// One uninterrupted period of membership.
pub(super) struct Session {
    pub(super) name: String,
    /// That of the Seed.
    pub(super) uid: String,
    pub(super) identity: String,
    pub(super) config: AgentConfig,
    pub(super) hub: Cluster,
    pub(super) store: CredentialStore,
    pub(super) credentials: Mutex<Credentials>,
    /// Before Kubernetes 1.32 a hub may not, and then sends every member's installations.
    pub(super) hub_selects_by_seed: bool,
    pub(super) ended: CancellationToken,
}

impl Session {
    pub(super) fn key(&self) -> Key {
        Key::cluster_scoped(&self.name)
    }
}

#[derive(Clone)]
pub(super) struct Watches {
    pub(super) seeds: Informers<Seed>,
    pub(super) installations: Informers<ControllerInstallation>,
    pub(super) deliveries: Informers<Secret>,
}

impl Watches {
    pub(super) fn follow(shared: &Shared) -> Self {
        // The session is stored before its hub enters the map.
        let slot = shared.session.clone();
        let member = move || {
            slot.lock().as_ref().map(|it| (it.name.clone(), it.hub_selects_by_seed)).unwrap_or_default()
        };
        let (seed, home) = (member.clone(), member.clone());
        Self {
            deliveries: shared.clusters.informers(move |hub| {
                hub.select().namespace(&names::seed_namespace(&home().0)).labels(names::EXTENSION).informer()
            }),
            seeds: shared
                .clusters
                .informers(move |hub| hub.select().field("metadata.name", &seed().0).informer()),
            installations: shared.clusters.informers(move |hub| match member() {
                (name, true) => hub.select().field(SEED_FIELD, &name).informer(),
                (_, false) => hub.informer(),
            }),
        }
    }
}

/// Gives a request of kube's own client the deadline that it lacks.
pub(super) async fn within<T>(
    limit: Duration,
    what: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, String> {
    match tokio::time::timeout(limit, request).await {
        Ok(answer) => answer.map_err(|error| format!("{what}: {error}")),
        Err(_) => Err(format!("{what}: {}", ErrorKind::Timeout(limit))),
    }
}

/// The member's release, as it spells it and as a version.
pub(super) async fn kubernetes_version(member: &Cluster) -> Result<(String, semver::Version), String> {
    let client = member.client();
    let text = within(Duration::from_secs(30), "get the member's version", client.apiserver_version())
        .await?
        .git_version;
    let version = crate::plan::kubernetes_release(&text)
        .ok_or_else(|| format!("cannot parse the member's Kubernetes version {text:?}"))?;
    Ok((text, version))
}

pub(super) fn is_refusal(error: &trimtab::Error) -> bool {
    matches!(error.code(), Some(401 | 403))
}
