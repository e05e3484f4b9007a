//! The HTTP client of one API server: connections, credentials, retries and request metrics.

mod metrics;
mod recovery;
pub(crate) mod request;
mod route;
mod settings;
mod socket;
mod transport;
mod version;
mod waiters;

use std::{
    collections::HashSet,
    fmt,
    sync::{Arc, atomic::AtomicU32},
};

use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use self::{
    metrics::ClientMetrics,
    recovery::Recovery,
    transport::{Lane, Transport},
    waiters::Waiters,
};
pub(crate) use self::{
    metrics::{MethodMetrics, latency_histogram},
    settings::Settings,
    transport::Keepalive,
};
use crate::{ConfigError, ResourceType};

/// How many distinct warnings are deduplicated before the set is cleared.
const MAX_WARNINGS: usize = 256;

/// Clones share connections.
#[derive(Clone)]
pub(crate) struct ApiClient(Arc<Inner>);

struct Inner {
    settings: Settings,
    user_agent: http::HeaderValue,
    runtime: tokio::runtime::Handle,
    transport: RwLock<Arc<Transport>>,
    waiters: Waiters,
    recovery: Recovery,
    /// The server's minor version, or `u32::MAX` if it is unknown.
    minor: AtomicU32,
    minor_asked: tokio::sync::Mutex<Option<Instant>>,
    warnings: Mutex<HashSet<http::HeaderValue>>,
    metrics: ClientMetrics,
}

impl ApiClient {
    pub(crate) fn new(config: kube::Config, settings: Settings) -> Result<Self, ConfigError> {
        settings::check(&settings)?;
        let runtime = tokio::runtime::Handle::try_current().map_err(|_| {
            ConfigError::new("async runtime", "a cluster must be built inside a tokio runtime")
        })?;
        let user_agent = format!("{} trimtab/{}", settings.field_manager, env!("CARGO_PKG_VERSION"));
        let waiters = Waiters::default();
        Ok(Self(Arc::new(Inner {
            user_agent: user_agent
                .parse()
                .map_err(|_| ConfigError::new("field manager", "it is not a valid HTTP header value"))?,
            runtime,
            transport: RwLock::new(Arc::new(Transport::new(config, settings.keepalive, waiters.clone())?)),
            waiters,
            recovery: Recovery::new(),
            minor: u32::MAX.into(),
            minor_asked: tokio::sync::Mutex::default(),
            warnings: Mutex::default(),
            metrics: ClientMetrics::default(),
            settings,
        })))
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.settings.name
    }

    pub(crate) fn config(&self) -> kube::Config {
        self.transport().config.clone()
    }

    pub(crate) fn kube_client(&self) -> kube::Client {
        let api = self.clone();
        let service = tower::service_fn(move |request| {
            let connection = api.transport().connection(Lane::Shared);
            async move { connection.send(request).await }
        });
        let _entered = self.0.runtime.enter();
        kube::Client::new(service, &self.transport().config.default_namespace)
    }

    /// Returns whether the server's address changed.
    pub(crate) fn reconfigure(&self, config: kube::Config) -> Result<bool, ConfigError> {
        let moved = config.cluster_url != self.transport().config.cluster_url;
        let _entered = self.0.runtime.enter();
        let transport = Arc::new(Transport::new(config, self.0.settings.keepalive, self.0.waiters.clone())?);
        *self.0.transport.write() = transport;
        Ok(moved)
    }

    /// The operation, as an error names it.
    pub(crate) fn describe(&self, verb: &str, resource: &ResourceType, what: impl fmt::Display) -> String {
        let what = what.to_string();
        let space = if what.is_empty() { "" } else { " " };
        format!("{verb} {resource}{space}{what} in cluster {}", self.name())
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn waiters(&self) -> &Waiters {
        &self.0.waiters
    }

    pub(crate) fn metrics(&self) -> &ClientMetrics {
        &self.0.metrics
    }

    pub(crate) fn runtime(&self) -> &tokio::runtime::Handle {
        &self.0.runtime
    }

    pub(crate) fn host(&self) -> String {
        let transport = self.transport();
        transport.config.cluster_url.authority().map(ToString::to_string).unwrap_or_default()
    }

    fn transport(&self) -> Arc<Transport> {
        self.0.transport.read().clone()
    }

    /// Reads client certificates and plug-ins again. kube itself follows token files and CA bundles.
    fn reload_credentials(&self) {
        let old = self.transport();
        if !old.claim_reload() {
            return;
        }
        let (inner, keepalive) = (Arc::downgrade(&self.0), self.0.settings.keepalive);
        let waiters = self.0.waiters.clone();
        self.0.runtime.spawn_blocking(move || {
            match (Transport::new(old.config.clone(), keepalive, waiters), inner.upgrade()) {
                (Ok(new), Some(inner)) => {
                    let mut current = inner.transport.write();
                    if Arc::ptr_eq(&current, &old) {
                        *current = Arc::new(new);
                    }
                }
                (Err(error), _) => tracing::warn!(%error, "the credentials could not be read again"),
                (_, None) => {}
            }
        });
    }

    fn log_warnings(&self, headers: &http::HeaderMap) {
        for warning in headers.get_all(http::header::WARNING) {
            let mut seen = self.0.warnings.lock();
            if seen.len() >= MAX_WARNINGS {
                seen.clear();
            }
            if seen.insert(warning.clone()) {
                let text = String::from_utf8_lossy(warning.as_bytes());
                tracing::warn!(
                    cluster = self.name(),
                    "the server warns: {}",
                    text.trim_start_matches("299 - ")
                );
            }
        }
    }
}
