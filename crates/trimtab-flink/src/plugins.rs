//! Hooks for a platform's own rules and records: Rust traits, and HTTP endpoints that implement them.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use trimtab::prometheus_client::metrics::counter::Counter;

use crate::{
    config::{options::PLUGINS, settings::Settings},
    rest::{describe, read_body},
};

/// Two of them fit into the 10 s for which the API server waits for a webhook.
const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_REPLY: usize = 2 << 20;
/// The length of each listener's queue. Further notifications are dropped and counted.
const BACKLOG: usize = 1024;

/// Validates the operator's kinds after the built-in rules: at admission, and each new generation of a deployment or job.
pub trait Validator: Send + Sync + 'static {
    /// Refuses `object` with a message for its user, or lets it pass.
    fn validate<'a>(&'a self, object: &'a Value) -> BoxFuture<'a, Result<(), String>>;
}

/// An edit of the operator's kinds, made at admission.
pub trait Mutator: Send + Sync + 'static {
    /// Returns `object` as it should be stored, or refuses it.
    fn mutate(&self, object: Value) -> BoxFuture<'_, Result<Value, String>>;
}

/// Receives Events and status changes in order. It cannot block the operator.
pub trait Listener: Send + Sync + 'static {
    /// Handles one notification.
    fn notify<'a>(&'a self, news: &'a News) -> BoxFuture<'a, ()>;
}

/// What a [`Listener`] is told. An endpoint gets it as JSON, with the variant's name in `type`.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type")]
#[non_exhaustive]
pub enum News {
    /// An Event was recorded.
    #[non_exhaustive]
    Event {
        /// What it is about.
        object: k8s_openapi::api::core::v1::ObjectReference,
        /// Whether it is a warning.
        warning: bool,
        /// Its reason, such as `Submit`.
        reason: String,
        /// Its text.
        message: String,
    },
    /// A status was written.
    #[non_exhaustive]
    Status {
        /// Whose it is.
        object: k8s_openapi::api::core::v1::ObjectReference,
        /// What it was.
        old: Value,
        /// What it is.
        new: Value,
    },
}

#[derive(Clone, Default)]
pub struct Plugins {
    pub validators: Vec<Arc<dyn Validator>>,
    pub mutators: Vec<Arc<dyn Mutator>>,
    pub listeners: Vec<Arc<dyn Listener>>,
}

impl Plugins {
    /// Adds the endpoints of the configuration, in the order of their names.
    pub fn add_endpoints(&mut self, settings: &Settings) -> Result<(), String> {
        for (key, url) in settings.under(PLUGINS).iter() {
            let endpoint = || {
                let url = url.parse().map_err(|error| format!("{PLUGINS}{key} is not a URL: {error}"))?;
                let client =
                    reqwest::Client::builder().timeout(TIMEOUT).no_proxy().build().map_err(describe)?;
                Ok::<_, String>(Arc::new(Endpoint { key: format!("{PLUGINS}{key}"), url, client }))
            };
            match key.strip_suffix(".url").and_then(|it| it.split('.').next()) {
                Some("validators") => self.validators.push(endpoint()?),
                Some("mutators") => self.mutators.push(endpoint()?),
                Some("listeners") => self.listeners.push(endpoint()?),
                Some(other) => {
                    return Err(format!(
                        "{PLUGINS}{key}: there are validators, mutators and listeners, but no {other}"
                    ));
                }
                None => {}
            }
        }
        Ok(())
    }

    /// The first refusal wins.
    pub async fn validate(&self, object: &Value) -> Result<(), String> {
        for validator in &self.validators {
            validator.validate(object).await?;
        }
        Ok(())
    }
}

pub struct Listeners {
    queues: Vec<mpsc::Sender<Arc<News>>>,
    pub dropped: Counter,
}

impl Listeners {
    pub fn start(manager: &trimtab::Manager, listeners: &[Arc<dyn Listener>]) -> Self {
        let start = |listener: &Arc<dyn Listener>| {
            let (listener, (queue, mut news)) = (listener.clone(), mpsc::channel::<Arc<News>>(BACKLOG));
            manager.spawn("flink-listener", async move {
                while let Some(news) = news.recv().await {
                    listener.notify(&news).await;
                }
                Ok(())
            });
            queue
        };
        Self { queues: listeners.iter().map(start).collect(), dropped: Counter::default() }
    }

    pub fn emit(&self, news: impl FnOnce() -> News) {
        if !self.queues.is_empty() {
            let news = Arc::new(news());
            self.dropped.inc_by(
                self.queues.iter().filter(|queue| queue.try_send(news.clone()).is_err()).count() as u64,
            );
        }
    }
}

struct Endpoint {
    key: String,
    url: reqwest::Url,
    client: reqwest::Client,
}

impl Endpoint {
    /// The body of a reply with a 2xx code. That of a 4xx is the refusal.
    async fn post(&self, body: &Value) -> Result<Vec<u8>, String> {
        let failed = |error| format!("{}: the request failed: {}", self.key, describe(error));
        let mut reply = self.client.post(self.url.clone()).json(body).send().await.map_err(failed)?;
        let body = read_body(&mut reply, MAX_REPLY).await.map_err(failed)?;
        let body =
            body.ok_or_else(|| format!("{}: the reply is larger than {} MiB", self.key, MAX_REPLY >> 20))?;
        match reply.status() {
            code if code.is_success() => Ok(body),
            code if code.is_client_error() && !body.is_empty() => {
                Err(String::from_utf8_lossy(&body).chars().take(1000).collect())
            }
            code => Err(format!("{} returned HTTP {code}", self.key)),
        }
    }
}

impl Validator for Endpoint {
    fn validate<'a>(&'a self, object: &'a Value) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async { self.post(object).await.map(drop) })
    }
}

impl Mutator for Endpoint {
    fn mutate(&self, object: Value) -> BoxFuture<'_, Result<Value, String>> {
        Box::pin(async move {
            let body = self.post(&object).await?;
            if body.is_empty() {
                Ok(object)
            } else {
                serde_json::from_slice(&body).map_err(|_| format!("{} returned invalid JSON", self.key))
            }
        })
    }
}

impl Listener for Endpoint {
    fn notify<'a>(&'a self, news: &'a News) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if let Err(error) = self.post(&json!(news)).await {
                tracing::warn!(error, "a notification to a listener was dropped");
            }
        })
    }
}
