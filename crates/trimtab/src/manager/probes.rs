//! `/healthz`, `/readyz` and `/metrics`.

use std::{fmt, sync::Arc};

use http::{HeaderMap, Request, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, text},
    metrics::gauge::ConstGauge,
};
use tokio::net::TcpListener;

use super::Core;
use crate::{
    Leadership,
    observe::family,
    server::{self, Peer, Reply},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Tells a scraper that it did not get everything.
const WITHHELD: &str = "# HELP trimtab_metrics_withheld Some series need a bearer token that may get /metrics.\n\
                        # TYPE trimtab_metrics_withheld gauge\n\
                        trimtab_metrics_withheld 1\n";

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

pub(super) async fn serve(listener: TcpListener, core: Arc<Core>, probe: Probe) {
    let stop = core.probes.stop.clone();
    server::serve(listener, stop, move |request, peer| answer(core.clone(), probe, request, peer)).await;
}

async fn answer(core: Arc<Core>, probe: Probe, request: Request<Incoming>, peer: Peer) -> Reply {
    let (request, _) = request.into_parts();
    let checked = match (probe, request.uri.path()) {
        (Probe::Health, _) if core.liveness.run().and(core.check_ready()).is_ok() => {
            return server::text(StatusCode::OK, "OK");
        }
        (Probe::Health, _) => return server::text(StatusCode::INTERNAL_SERVER_ERROR, "ERROR"),
        (Probe::Metrics, _) | (_, "/metrics") => match metrics(&core, &request.headers, peer).await {
            Ok(body) => return server::reply(StatusCode::OK, OPEN_METRICS, body),
            Err(fmt::Error) => Err("a metric could not be encoded\n".to_owned()),
        },
        (_, "/healthz") => core.liveness.run(),
        (_, "/readyz") => core.check_ready(),
        _ => return server::text(StatusCode::NOT_FOUND, "there are /healthz, /readyz and /metrics\n"),
    };
    match checked {
        Ok(()) => server::text(StatusCode::OK, "ok\n"),
        Err(failures) => server::text(StatusCode::SERVICE_UNAVAILABLE, failures),
    }
}

/// A refused token still gets the open series, which the alerts need most while the API server cannot check it.
async fn metrics(core: &Core, headers: &HeaderMap, peer: Peer) -> Result<String, fmt::Error> {
    let has_protected = core.protected_registry.lock().is_some();
    let is_local = core.settings.trusts_loopback && peer.is_localhost();
    let is_allowed = has_protected && (is_local || core.scrapers.allows(&core.cluster, headers).await);
    let mut body = String::new();
    text::encode_registry(&mut body, &core.registry.lock())?;
    match &*core.protected_registry.lock() {
        Some(protected) if is_allowed => text::encode_registry(&mut body, protected)?,
        Some(_) => body.push_str(WITHHELD),
        None => {}
    }
    text::encode_eof(&mut body)?;
    Ok(body)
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
        let slow = leases().map(|(labels, it)| (labels, it.counters().slow_renewals.clone()));
        family(&mut out, "leader_election_slowpath", "Renewals that had to read the Lease again.", slow)?;
        let refused = leases().map(|(labels, it)| (labels, it.counters().refused_writes.clone()));
        family(&mut out, "trimtab_writes_refused", "Writes not sent because the Lease was not held.", refused)
    }
}
