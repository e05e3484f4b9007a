//! The routes of `trimtab queues` and `trimtab usage`.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    http::{HeaderMap, header},
    routing::{get, post},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};
use trimtab::Cluster;

use super::{Api, HttpError, Reply, Shared, is_json, reply};
use crate::{
    config::MAPS,
    controller::named_map::NamedMap,
    dialects::Core,
    reports::{Proposal, QUEUES_PATH, QueuesReport, Setting, USAGE_PATH, UsageQuery, WHAT_IF_PATH, try_out},
};

/// As long as a file that `trimtab check` reads.
const MAX_PROPOSAL_BYTES: usize = 16 << 20;
const MAX_QUERY_BYTES: usize = 4 << 10;
/// The console closes a connection that has made no progress for 10 s.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(8);

/// What a what-if needs besides the core.
pub struct Trials {
    maps: [NamedMap; 2],
    config_namespace: String,
    follows_tenants: bool,
    /// One runs at a time, since it holds two copies of the core.
    turn: Arc<Semaphore>,
}

impl Trials {
    pub fn new(cluster: &Cluster, config_namespace: &str, follows_tenants: bool) -> trimtab::Result<Self> {
        let [defaults, configs] = MAPS.map(|name| NamedMap::watch(cluster, config_namespace, name));
        let (config_namespace, turn) = (config_namespace.into(), Arc::new(Semaphore::new(1)));
        Ok(Self { maps: [defaults?, configs?], config_namespace, follows_tenants, turn })
    }

    fn setting(&self) -> trimtab::Result<Setting> {
        Ok(Setting {
            maps: [self.maps[0].peek()?, self.maps[1].peek()?],
            config_namespace: self.config_namespace.clone(),
            follows_tenants: self.follows_tenants,
        })
    }
}

pub(super) fn router() -> Router<Arc<Shared>> {
    Router::new()
        .route(QUEUES_PATH, get(queues))
        .route(USAGE_PATH, post(usage))
        .route(WHAT_IF_PATH, post(what_if))
}

async fn read<T: DeserializeOwned>(headers: &HeaderMap, body: Body, limit: usize) -> Result<T, HttpError> {
    // A web page of another origin can post a form or plain text, but not this type.
    if !is_json(headers.get(header::CONTENT_TYPE)) {
        return Err(HttpError(415, "send it with Content-Type: application/json".into()));
    }
    serde_json::from_slice(&reply::read_body(body, limit).await?).map_err(|it| HttpError(400, it.to_string()))
}

/// Computes and encodes a report away from the thread that schedules.
async fn respond<T: Serialize>(make: impl FnOnce() -> Result<T, HttpError> + Send + 'static) -> Reply {
    let failed =
        |error: &dyn std::fmt::Display| HttpError(500, format!("the report could not be made: {error}"));
    let encoded = tokio::task::spawn_blocking(move || serde_json::to_vec(&make()?).map_err(|it| failed(&it)));
    Ok(reply::with_type(reply::JSON, encoded.await.map_err(|it| failed(&it))??))
}

async fn queues(api: Api) -> Reply {
    let report = api.handle.ask(|core| QueuesReport::of(core.state())).await?;
    respond(|| Ok(report)).await
}

async fn usage(api: Api, headers: HeaderMap, body: Body) -> Reply {
    let query: UsageQuery = read(&headers, body, MAX_QUERY_BYTES).await?;
    let channel = api.handle.channel()?;
    let (ledger, now) = channel.change(|core| (core.past_use().ledger.clone(), core.state().now)).await?;
    respond(move || query.answer(&ledger, now).map_err(|cause| HttpError(400, cause))).await
}

async fn what_if(api: Api, headers: HeaderMap, body: Body) -> Reply {
    let deadline = Instant::now() + TRIAL_TIMEOUT;
    let late = || HttpError(503, format!("the what-if did not finish within {TRIAL_TIMEOUT:?}"));
    let turn = timeout_at(deadline, api.trials.turn.clone().acquire_owned()).await;
    let turn = turn.ok().and_then(Result::ok).ok_or_else(late)?;
    let proposal: Proposal =
        timeout_at(deadline, read(&headers, body, MAX_PROPOSAL_BYTES)).await.map_err(|_| late())??;
    let setting = api.trials.setting().map_err(|error| HttpError(503, error.to_string()))?;
    let core = api.handle.ask(Core::clone).await?;
    respond(move || {
        let _turn = turn;
        let change = proposal.check(setting, &core).map_err(|cause| HttpError(400, cause))?;
        try_out(core, change, &|| Instant::now() > deadline).ok_or_else(late)
    })
    .await
}
