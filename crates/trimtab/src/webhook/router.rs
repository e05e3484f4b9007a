//! Serving a review: the certificate for its host, the check of its caller, the handler for its path, and its metrics.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::{HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use kube::core::Status;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Metric,
};
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{
    authenticator::Authenticator,
    keeper::Identity,
    review::{self, Answer, Handler},
    tokens::WebhookPath,
};
use crate::{
    Manager,
    client::latency_histogram,
    observe::Labels,
    server::{self, Peer, Reply},
};

/// The largest review that is read. A conversion holds a whole page of a list.
const MAX_REVIEW: usize = 64 << 20;
/// The longest that an API server waits for a webhook.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Identities(pub(super) Vec<Arc<Identity>>);

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        // A client that dials an address sends no name.
        let named = self.0.iter().find(|identity| Some(&*identity.host) == hello.server_name());
        named.or(self.0.first())?.pair.read().clone()
    }
}

pub(super) struct Metrics {
    seconds: Family<Labels, Histogram, fn() -> Histogram>,
    requests: Family<Labels, Counter>,
    in_flight: Family<Labels, Gauge>,
    panics: Counter,
    pub(super) reads: Reads,
}

/// Counts the reads of certificates.
#[derive(Clone)]
pub(super) struct Reads {
    all: Counter,
    failed: Counter,
}

impl Reads {
    pub(super) fn count<T, E>(&self, read: &Result<T, E>) {
        self.all.inc();
        self.failed.inc_by(read.is_err().into());
    }
}

impl Metrics {
    pub(super) fn register(manager: &Manager) -> Self {
        fn add<M: Metric + Clone + Default>(manager: &Manager, name: &str, help: &str) -> M {
            let metric = M::default();
            manager.register_metric(name, help, metric.clone());
            metric
        }

        let seconds: Family<_, _, fn() -> Histogram> = Family::new_with_constructor(latency_histogram);
        let name = "controller_runtime_webhook_latency_seconds";
        manager.register_metric(name, "Length of reviews", seconds.clone());
        Self {
            seconds,
            requests: add(manager, "controller_runtime_webhook_requests", "Reviews by status"),
            in_flight: add(manager, "controller_runtime_webhook_requests_in_flight", "Reviews under way"),
            panics: add(manager, "controller_runtime_webhook_panics", "Handlers that panicked"),
            reads: Reads {
                all: add(manager, "certwatcher_read_certificate", "Certificate reads"),
                failed: add(manager, "certwatcher_read_certificate_errors", "Failed reads"),
            },
        }
    }
}

/// Counts a review as in flight until it is dropped, which a client that hangs up does early.
struct InFlight(Gauge);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Exposes a token if it is dropped before the review has been answered.
struct Unanswered<'a>(Option<(&'a Authenticator, &'a WebhookPath)>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some((authenticator, path)) = self.0 {
            authenticator.expose(path);
        }
    }
}

/// How a caller proves that it is the API server.
pub(super) enum Proof {
    /// By the token in the path, and by its address.
    Token(Arc<Authenticator>),
    /// By a token that is never quoted, which also vouches for its address.
    Twin(Arc<Authenticator>),
    ClientCertificate,
    /// A conversion only rewrites what its caller sends, and API servers present no certificate for one.
    None,
}

pub(super) struct Route {
    pub(super) handler: Handler,
    pub(super) proof: Proof,
}

pub(super) struct Router {
    pub(super) routes: HashMap<String, Route>,
    pub(super) metrics: Metrics,
    pub(super) trusts_loopback: bool,
}

impl Router {
    pub(super) async fn answer(self: Arc<Self>, request: http::Request<Incoming>, peer: Peer) -> Reply {
        let path = WebhookPath::parse(request.uri().path());
        let Some(route) = self.routes.get(&path.route) else {
            return server::text(StatusCode::NOT_FOUND, "there is no such webhook\n");
        };
        let (began, mut labels) = (Instant::now(), vec![("webhook", path.route.clone())]);
        let in_flight = InFlight(self.metrics.in_flight.get_or_create_owned(&labels));
        in_flight.0.inc();
        let reply = timeout(REVIEW_TIMEOUT, self.admit(route, &path, peer, request.into_body())).await;
        let reply =
            reply.unwrap_or_else(|_| server::text(StatusCode::GATEWAY_TIMEOUT, "the review took too long\n"));
        self.metrics.seconds.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
        labels.push(("code", reply.status().as_str().to_owned()));
        self.metrics.requests.get_or_create(&labels).inc();
        reply
    }

    async fn admit(&self, route: &Route, path: &WebhookPath, peer: Peer, body: Incoming) -> Reply {
        let caller = (!(self.trusts_loopback && peer.is_localhost())).then_some(peer.address);
        let mut unanswered = match &route.proof {
            Proof::Token(authenticator) if authenticator.admits(path, caller).await => {
                Unanswered(Some((authenticator, path)))
            }
            Proof::Twin(authenticator) if authenticator.admits(path, caller).await => {
                authenticator.learn(peer.address);
                Unanswered(None)
            }
            Proof::ClientCertificate if peer.has_certificate => Unanswered(None),
            Proof::None => Unanswered(None),
            _ => return server::text(StatusCode::FORBIDDEN, "only the API server may call this webhook\n"),
        };
        let reply = match (&route.proof, caller) {
            (Proof::Token(authenticator), Some(address)) if !authenticator.recognizes(address).await => {
                self.ask_to_retry(body).await
            }
            _ => self.review(&route.handler, body).await,
        };
        unanswered.0.take_if(|_| reply.status().is_success());
        reply
    }

    /// Refuses as an overloaded API server does, so that clients try again. The twins are registered by then.
    async fn ask_to_retry(&self, body: Incoming) -> Reply {
        let message = "the webhook has not yet verified the address of this API server; try again shortly";
        let mut status = Status::failure(message, "TooManyRequests").with_code(429);
        status.details = serde_json::from_value(json!({ "retryAfterSeconds": 1 })).ok();
        let mut reply = self.review(&review::answering(Err(status.into())), body).await;
        // Behind a tunnel with several agents, the next connection may come from an address that is known.
        reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        reply
    }

    async fn review(&self, handler: &Handler, body: Incoming) -> Reply {
        let Ok(body) = Limited::new(body, MAX_REVIEW).collect().await else {
            return server::text(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the review is cut off or larger than 64 MiB\n",
            );
        };
        let answer = handler.answer(body.to_bytes()).await;
        self.metrics.panics.inc_by(answer.as_ref().is_some_and(|it| it.panicked).into());
        reply(answer)
    }
}

pub(super) fn reply(answer: Option<Answer>) -> Reply {
    match answer {
        Some(answer) => server::reply(StatusCode::OK, "application/json", answer.review.to_string()),
        None => server::text(StatusCode::BAD_REQUEST, "the body is not a review\n"),
    }
}
