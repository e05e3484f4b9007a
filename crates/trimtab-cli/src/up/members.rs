//! The members of `up --members`: a control plane and an agent each, joined as any cluster would be.

use std::{future::pending, sync::Arc};

use anyhow::{Result, ensure};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all, try_join_all},
};
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use parking_lot::Mutex;
use trimtab::{Cluster, Key, Manager};
use trimtab_console::{Registration, registration::Process};
use trimtab_fleet::{
    AgentRegistration, Invite,
    api::{Seed, Status, names},
    config::AgentConfig,
};
use trimtab_testkit::{ControlPlane, Nodes};

use super::{NODE_GRACE, Up, connect_as_service_account, with_log_tail};
use crate::{
    components::PROGRAM,
    connection::cluster_builder,
    install,
    manifest::settle,
    terminal::{progress::Steps, text::shell_word},
};

/// Runs until a member's process or agent fails.
type Running = LocalBoxFuture<'static, Result<()>>;

#[derive(Default)]
pub struct Members(Mutex<Vec<Arc<ControlPlane>>>);

impl Members {
    /// Returns once each member is ready on the hub.
    pub async fn start(
        &self,
        up: &Up,
        agent: &AgentRegistration,
        hub: &ControlPlane,
        admin: &Cluster,
        steps: &Steps,
    ) -> Result<Running> {
        let (mut members, mut running) = (Vec::new(), vec![pending().boxed_local()]);
        for number in 1..=up.members {
            let name = format!("member-{number}");
            steps.begin(&format!("starting {name}"));
            let builder = ControlPlane::builder()
                .dir(hub.dir().join("members").join(&name))
                .binaries(hub.binaries().clone());
            let plane =
                Arc::new(builder.controller_manager_arg(NODE_GRACE).start().await.map_err(with_log_tail)?);
            self.0.lock().push(plane.clone());
            join(up, agent, &name, &plane, hub, admin).await?;
            running.push(start_agent(up, agent, plane).await?);
            members.push(name);
        }
        let mut running = try_join_all(running).map(|ended| ended.map(drop)).boxed_local();
        let started = Timestamp::now();
        let joined = async {
            for name in &members {
                steps.begin(&format!("waiting for {name} to join"));
                settle(&format!("{name} to join"), async || is_ready(admin, name, started).await).await?;
            }
            anyhow::Ok(())
        };
        tokio::select! {
            ended = &mut running => ended?,
            joined = joined => joined?,
        }
        Ok(running)
    }

    pub fn tour(&self) -> Vec<String> {
        let Some(first) = self.0.lock().first().cloned() else { return Vec::new() };
        let kubeconfig = shell_word(&first.kubeconfig().to_string_lossy());
        vec![
            String::new(),
            "The fleet as this cluster, its hub, sees it, and the first member itself:".into(),
            "  trimtab fleet list".into(),
            format!("  kubectl --kubeconfig {kubeconfig} get namespaces"),
        ]
    }

    pub async fn stop(&self) {
        let planes = std::mem::take(&mut *self.0.lock());
        join_all(planes.iter().map(|plane| plane.stop())).await;
    }
}

/// Repeated at each start, since the hub may have had to take another port.
async fn join(
    up: &Up,
    agent: &AgentRegistration,
    name: &str,
    plane: &ControlPlane,
    hub: &ControlPlane,
    admin: &Cluster,
) -> Result<()> {
    let member = cluster_builder(plane.config()).build()?;
    install::apply(&member, &install::manifests(&[agent], &up.home.namespace)?, |_| ()).await?;
    member.writer_without_lease().of::<Secret>().delete(&AgentConfig::default().stored_secret()).await?;
    let invitation = Invite::new(name, &hub.config()).issue(admin).await?;
    let configuration = invitation.configure(None, (Some("local"), Some("loopback")), &[].into())?;
    Ok(invitation.accept(&member, &configuration).await?)
}

async fn start_agent(up: &Up, agent: &AgentRegistration, plane: Arc<ControlPlane>) -> Result<Running> {
    let nodes = Nodes::builder(1).place_pods(true).start(plane.config()).await?;
    let cluster = connect_as_service_account(&plane, &[agent], &up.home.namespace).await?;
    let manager = Manager::builder(PROGRAM, &cluster).election(None).build()?;
    agent
        .start(&manager, &Process { components: vec![agent.descriptor().name], leader_elect: false })
        .await?;
    let running = async move {
        let _nodes = nodes;
        tokio::select! {
            biased;
            error = plane.failed() => Err(with_log_tail(error)),
            ended = manager.run_until(pending()) => Ok(ended?),
        }
    };
    Ok(running.boxed_local())
}

/// A Seed from an earlier run is still `Ready`, so the heartbeat must be of this one.
async fn is_ready(hub: &Cluster, name: &str, since: Timestamp) -> Result<()> {
    let lease = hub.select::<Lease>().get(&Key::new(names::LEASE_NAMESPACE, name)).await?;
    ensure!(
        lease.and_then(|it| it.spec?.renew_time).is_some_and(|it| it.0 > since),
        "it sends no heartbeat; see trimtab.log"
    );
    let seed = hub.select::<Seed>().get(&Key::cluster_scoped(name)).await?;
    let status = seed.and_then(|it| it.status).unwrap_or_default();
    let has_reported = status.conditions.status(names::AGENT_READY) == Some(Status::True)
        && status.kubernetes_version.is_some();
    ensure!(has_reported, "its agent has not reported; see trimtab.log");
    Ok(())
}
