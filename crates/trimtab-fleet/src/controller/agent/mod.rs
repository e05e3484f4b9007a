//! The agent: one task that keeps its membership, and three controllers with a queue each.
//!
//! [`membership`] puts the hub in a cluster map for as long as this replica leads and is a member. The watches of
//! [`seed`] and [`extension`] follow that map, and [`heartbeat`] depends on no watch at all.

mod credentials;
mod extension;
mod heartbeat;
mod helm;
mod membership;
mod seed;
#[cfg(test)]
mod stored_tests;

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use trimtab::{Cluster, ClusterKey, Clusters, ErrorKind, Informers, Key, Manager, Probe, Queue};

use self::{credentials::CredentialStore, heartbeat::HeartbeatState, helm::Helm};
use crate::{
    Error, ImageOverrides,
    api::{ControllerInstallation, Seed, names},
    config::AgentConfig,
    kubeconfig::Credentials,
};

/// The hub's name in the cluster map, and so in errors and metrics.
const HUB: &str = "hub";
const SEED_FIELD: &str = "spec.seedRef.name";

/// Makes the manager's cluster a member: joins, sends the heartbeat, reports, and installs extensions.
#[derive(Clone, Debug)]
#[must_use]
pub struct Agent {
    config: Option<AgentConfig>,
    helm: Helm,
    images: ImageOverrides,
    leader_elect: bool,
    shares_process: bool,
}

impl Default for Agent {
    fn default() -> Self {
        let helm = Helm {
            program: "helm".into(),
            chart_timeout: Duration::from_secs(30),
            install_timeout: Duration::from_mins(10),
        };
        Self {
            config: None,
            helm,
            images: ImageOverrides::default(),
            leader_elect: true,
            shares_process: false,
        }
    }
}

impl Agent {
    /// An agent that waits for [`Invitation::accept`](crate::Invitation::accept) to configure it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses this configuration instead. If it has no `seedConfig`, that is still taken from the cluster.
    pub fn config(mut self, config: AgentConfig) -> Self {
        self.config = Some(config);
        self
    }

    /// The program that pulls and installs charts, of version 4 or later. Default: `helm`, on the `PATH`.
    pub fn helm(mut self, program: impl Into<PathBuf>) -> Self {
        self.helm.program = program.into();
        self
    }

    /// How long one pull or one rendering may take. Default: 30 s. A chart that hangs holds a worker for that long.
    pub fn chart_timeout(mut self, limit: Duration) -> Self {
        self.helm.chart_timeout = limit;
        self
    }

    /// How long one install, upgrade or uninstall may take, with its hooks. Default: 10 minutes. A hook that hangs
    /// holds a worker, and the extension's next revision, for that long.
    pub fn install_timeout(mut self, limit: Duration) -> Self {
        self.helm.install_timeout = limit;
        self
    }

    /// The member's own choice of images. Default: none.
    pub fn images(mut self, overrides: ImageOverrides) -> Self {
        self.images = overrides;
        self
    }

    /// Whether replicas elect a leader, as the configuration times it. Default: yes. Without, run only one.
    pub fn leader_elect(mut self, elect: bool) -> Self {
        self.leader_elect = elect;
        self
    }

    /// Whether other components run in the manager. Default: no. If so, the agent fails no probe and never stops the
    /// manager, since that would take their webhooks down over a fault elsewhere.
    pub fn shares_process(mut self, shares: bool) -> Self {
        self.shares_process = shares;
        self
    }

    /// Adds the component `fleet-agent`.
    pub async fn add_to(self, manager: &Manager) -> Result<(), Error> {
        let (member, settings) = (manager.cluster(), self.config.clone().unwrap_or_default());
        let lease = settings.leader_lease();
        let component = match settings.election()?.filter(|_| self.leader_elect) {
            Some(election) => {
                super::ensure_namespace(
                    &member.writer_without_lease(),
                    lease.namespace().unwrap_or_default(),
                )
                .await?;
                manager.component_with_lease("fleet-agent", &lease.to_string(), election)?
            }
            None => manager.component_without_lease("fleet-agent")?,
        };
        for address in settings.probe_addresses()? {
            manager.serve_probe(Probe::All, address)?;
        }
        let shared = Arc::new(Shared::new(self));
        manager.track(&shared.clusters);
        let watches = Watches::follow(&shared);
        component.add(seed::controller(&shared, &watches))?;
        component.add(heartbeat::controller(&shared, &watches))?;
        component.add(extension::controller(&shared, &watches))?;
        let keeper = shared.clone();
        component.spawn("fleet-membership", move |context| membership::keep(keeper.clone(), context));
        if !shared.options.shares_process {
            let (alive, ready) = (shared.clone(), shared.clone());
            manager.liveness_check("fleet-agent", move || alive.pulse.lock().liveness());
            manager.readiness_check("fleet-agent", move || ready.pulse.lock().readiness());
            manager.spawn("fleet-agent", async move { Err(shared.fatal.wait().await.as_str().into()) });
        }
        Ok(())
    }
}

struct Shared {
    options: Agent,
    clusters: Clusters,
    session: Arc<Mutex<Option<Arc<Session>>>>,
    seeds: Queue<ClusterKey>,
    heartbeats: Queue<Key>,
    pulse: Mutex<HeartbeatState>,
    /// The Seed was deleted, and only a new invitation or a restart may make it again.
    has_left: AtomicBool,
    /// Why the agent has stopped permanently.
    fatal: SetOnce<String>,
}

impl Shared {
    fn new(options: Agent) -> Self {
        Self {
            options,
            clusters: Clusters::new(),
            session: Arc::default(),
            seeds: Queue::new(),
            heartbeats: Queue::new(),
            pulse: Mutex::default(),
            has_left: AtomicBool::new(false),
            fatal: SetOnce::new(),
        }
    }

    fn session(&self) -> Option<Arc<Session>> {
        self.session.lock().clone().filter(|session| !session.ended.is_cancelled())
    }
}

/// One uninterrupted period of membership.
struct Session {
    name: String,
    /// That of the Seed.
    uid: String,
    identity: String,
    config: AgentConfig,
    hub: Cluster,
    store: CredentialStore,
    credentials: Mutex<Credentials>,
    /// Before Kubernetes 1.32 a hub may not, and then sends every member's installations.
    hub_selects_by_seed: bool,
    ended: CancellationToken,
}

impl Session {
    fn key(&self) -> Key {
        Key::cluster_scoped(&self.name)
    }
}

#[derive(Clone)]
struct Watches {
    seeds: Informers<Seed>,
    installations: Informers<ControllerInstallation>,
    deliveries: Informers<Secret>,
}

impl Watches {
    fn follow(shared: &Shared) -> Self {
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
async fn within<T>(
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
async fn kubernetes_version(member: &Cluster) -> Result<(String, semver::Version), String> {
    let client = member.client();
    let text = within(Duration::from_secs(30), "get the member's version", client.apiserver_version())
        .await?
        .git_version;
    let version = crate::plan::kubernetes_release(&text)
        .ok_or_else(|| format!("cannot parse the member's Kubernetes version {text:?}"))?;
    Ok((text, version))
}

fn is_refusal(error: &trimtab::Error) -> bool {
    matches!(error.code(), Some(401 | 403))
}
