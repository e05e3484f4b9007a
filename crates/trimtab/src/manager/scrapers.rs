//! Whether a scraper's bearer token may `get` `/metrics`, as the API server judges it.

use std::{collections::HashMap, time::Duration};

use http::{HeaderMap, header};
use k8s_openapi::api::authentication::v1::TokenReview;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use crate::{Cluster, Result};

/// How long a revoked token goes on working.
const ALLOWED_FOR: Duration = Duration::from_mins(1);
/// How long a new permission may take to work.
const DENIED_FOR: Duration = Duration::from_secs(5);
/// When the cache is full, denials make room first.
const MAX_CACHED: usize = 256;
/// Unauthenticated requests can trigger reviews, so their concurrency is limited.
const MAX_REVIEWS: usize = 2;
/// Below Prometheus' 10 s, so that the other series still arrive while the API server is down.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);

struct Decision {
    is_allowed: bool,
    expires: Instant,
}

pub(super) struct Scrapers {
    /// By the token's hash.
    decisions: Mutex<HashMap<Vec<u8>, Decision>>,
    reviews: Semaphore,
}

impl Scrapers {
    pub(super) fn new() -> Self {
        Self { decisions: Mutex::default(), reviews: Semaphore::new(MAX_REVIEWS) }
    }

    pub(super) async fn allows(&self, cluster: &Cluster, headers: &HeaderMap) -> bool {
        let credentials = headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        let Some((_, token)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return false;
        };
        let hash = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        if let Some(decision) = self.decisions.lock().get(&hash).filter(|it| Instant::now() < it.expires) {
            return decision.is_allowed;
        }
        let reviewed = timeout(REVIEW_TIMEOUT, async {
            let _permit = self.reviews.acquire().await;
            review(cluster, token).await
        });
        let is_allowed = match reviewed.await {
            Ok(Ok(is_allowed)) => is_allowed,
            Ok(Err(error)) => {
                tracing::warn!(%error, "cannot check a scraper's token");
                false
            }
            Err(_) => return false,
        };
        let (mut decisions, now) = (self.decisions.lock(), Instant::now());
        if decisions.len() >= MAX_CACHED {
            decisions.retain(|_, it| it.is_allowed && now < it.expires);
        }
        if decisions.len() < MAX_CACHED {
            let expires = now + if is_allowed { ALLOWED_FOR } else { DENIED_FOR };
            decisions.insert(hash, Decision { is_allowed, expires });
        }
        is_allowed
    }
}

async fn review(cluster: &Cluster, token: &str) -> Result<bool> {
    let (writer, request) =
        (cluster.writer_without_lease(), json!({"metadata": {}, "spec": {"token": token}}));
    let status = writer.of::<TokenReview>().create(&request).await?.status.unwrap_or_default();
    let Some(user) = status.user.filter(|_| status.authenticated == Some(true)) else { return Ok(false) };
    cluster.review_access(&user, "nonResourceAttributes", json!({"verb": "get", "path": "/metrics"})).await
}
