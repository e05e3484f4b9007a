//! `/healthz`, `/readyz` and `/metrics`.

use std::{fmt, sync::Arc};

use http::StatusCode;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{counter::ConstCounter, gauge::ConstGauge},
};
use tokio::net::TcpListener;

use super::Core;
use crate::{
    Leadership,
    observe::family,
    server::{self, Reply},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn serve(listener: TcpListener, core: Arc<Core>) {
    let stop = core.probes.stop.clone();
    server::serve(listener, stop, move |request| std::future::ready(answer(&core, request.uri().path())))
        .await;
}

/// What [`Manager::serve_probe`](super::Manager::serve_probe) serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Probe {
    /// 200 `OK` while both `/healthz` and `/readyz` pass, and else 500 `ERROR`.
    Health,
    /// What `/metrics` gives.
    Metrics,
    /// `/healthz`, `/readyz` and `/metrics`, each under its own path.
    All,
}

pub(super) async fn serve_one(listener: TcpListener, core: Arc<Core>, probe: Probe) {
    let stop = core.probes.stop.clone();
    server::serve(listener, stop, move |request| {
        std::future::ready(match probe {
            Probe::All => answer(&core, request.uri().path()),
            Probe::Metrics => answer(&core, "/metrics"),
            Probe::Health if core.liveness.run().and(core.check_ready()).is_ok() => {
                server::text(StatusCode::OK, "OK")
            }
            Probe::Health => server::text(StatusCode::INTERNAL_SERVER_ERROR, "ERROR"),
        })
    })
    .await;
}

fn answer(core: &Core, path: &str) -> Reply {
    let checked = match path {
        "/healthz" => core.liveness.run(),
        "/readyz" => core.check_ready(),
        "/metrics" => {
            let mut body = String::new();
            match prometheus_client::encoding::text::encode(&mut body, &core.registry.lock()) {
                Ok(()) => return server::reply(StatusCode::OK, OPEN_METRICS, body),
                Err(_) => Err("a metric could not be encoded\n".to_owned()),
            }
        }
        _ => return server::text(StatusCode::NOT_FOUND, "there are /healthz, /readyz and /metrics\n"),
    };
    match checked {
        Ok(()) => server::text(StatusCode::OK, "ok\n"),
        Err(failures) => server::text(StatusCode::SERVICE_UNAVAILABLE, failures),
    }
}

#[derive(Debug)]
pub(super) struct LeaseMetrics(pub(super) Arc<Mutex<Vec<(String, Leadership)>>>);

impl Collector for LeaseMetrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let all = self.0.lock();
        let leases = || {
            all.iter().filter(|(_, it)| it.is_elected()).map(|(name, it)| (vec![("name", name.clone())], it))
        };
        let leading = leases().map(|(labels, it)| (labels, ConstGauge::new(i64::from(it.term().is_some()))));
        family(&mut out, "leader_election_master_status", "1 while this replica leads.", leading)?;
        let slow = leases().map(|(labels, it)| (labels, ConstCounter::new(it.slow_renewals())));
        family(&mut out, "leader_election_slowpath", "Renewals that had to read the Lease again.", slow)?;
        let refused = leases().map(|(labels, it)| (labels, ConstCounter::new(it.refused_writes())));
        family(&mut out, "trimtab_writes_refused", "Writes not sent because the Lease was not held.", refused)
    }
}
