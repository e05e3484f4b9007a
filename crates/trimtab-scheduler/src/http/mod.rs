//! The HTTP interface: which requests go to the core's views, and those that are answered here.

mod metrics;
mod reply;

use std::{error::Error, fmt, io, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header, request::Parts};
use http_body_util::combinators::UnsyncBoxBody;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, Semaphore},
    time::Instant,
};
use trimtab::Manager;

use self::{metrics::Metrics, reply::Reply};
use crate::{
    board::Board,
    config::Config,
    controller::{faults::Faults, handle::CoreHandle},
    dialects::yunikorn::rest::{self, Follower, HttpError, Parameters, config_json},
};

/// As long as a queue file may be.
const MAX_CONFIG_BYTES: usize = 8 << 20;
const MAX_FAULT_BYTES: usize = 4 << 10;
const MAX_VALIDATIONS: usize = 2;
const MAX_FEEDS: usize = 16;
/// The audit cannot be made in pieces. Its result is reused for this many times as long as it took.
const AUDIT_REST: u32 = 20;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The scheduler's routes, in the shapes of YuniKorn's. It is cheap to clone.
///
/// It listens nowhere and checks nobody's identity: the server that calls it decides who may ask.
#[derive(Clone)]
pub struct HttpApi(Arc<Shared>);

struct Shared {
    handle: CoreHandle,
    metrics: Metrics,
    faults: Option<Faults>,
    validations: Arc<Semaphore>,
    feeds: Arc<Semaphore>,
    /// The last audit, and until when it stands.
    audit: Mutex<Option<(Instant, Result<(), String>)>>,
}

impl fmt::Debug for HttpApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HttpApi")
    }
}

impl HttpApi {
    pub(crate) fn new(manager: &Manager, handle: CoreHandle, faults: Option<Faults>) -> Self {
        let metrics = Metrics::new(&handle);
        manager.register_collector(metrics.totals());
        manager.register_protected_collector(metrics.by_queue());
        manager.spawn("scheduler-metrics", metrics.clone().run());
        let [validations, feeds] = [MAX_VALIDATIONS, MAX_FEEDS].map(|it| Arc::new(Semaphore::new(it)));
        Self(Arc::new(Shared { handle, metrics, faults, validations, feeds, audit: Mutex::default() }))
    }

    /// Whether a path is among those that belong to the scheduler.
    pub fn serves(path: &str) -> bool {
        path.starts_with("/ws/v1/") || path.starts_with("/api/diagnostic/") || path == "/debug/fullstatedump"
    }

    /// Answers one request. A long body is made as it is read, and one that is only waiting for events gives an
    /// empty frame several times a second, so a server can close any connection that has long taken no frame.
    pub async fn answer<B>(&self, request: Request<B>) -> Response<UnsyncBoxBody<Bytes, io::Error>>
    where
        B: http_body::Body<Error: Into<Box<dyn Error + Send + Sync>>>,
    {
        let (head, body) = request.into_parts();
        let segments = head.uri.path().trim_matches('/').split('/');
        let owned: Vec<_> =
            segments.map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned()).collect();
        let path: Vec<_> = owned.iter().map(String::as_str).collect();
        let allowed = match path[..] {
            ["ws", "v1", "validate-conf"] => "POST",
            ["api", "diagnostic", "fit", "actions"] => "GET, HEAD, POST",
            ["api", "diagnostic", "fit", "actions", _] => "DELETE",
            _ => "GET, HEAD",
        };
        let result = match path[..] {
            _ if !allowed.split(", ").any(|it| head.method == it) => {
                Err(HttpError(405, format!("this route takes {allowed}")))
            }
            ["ws", "v1", "validate-conf"] => self.validate(body).await,
            ["api", "diagnostic", "fit", "actions"] => self.faults(&head, None, body).await,
            ["api", "diagnostic", "fit", "actions", id] => self.faults(&head, Some(id), body).await,
            ["ws", "v1", "config"] => self.config(&head).await,
            ["ws", "v1", "metrics"] => {
                self.0.metrics.text().await.map(|it| reply::whole(OPEN_METRICS, it)).map_err(HttpError::from)
            }
            ["ws", "v1", "scheduler", "healthcheck"] => self.health().await,
            ["ws", "v1", "events", "stream"] => self.feed(parameters(&head)).await,
            _ => self.view(owned.clone(), parameters(&head)).await,
        };
        let mut reply = result.unwrap_or_else(|refusal| reply::refusal(&refusal));
        reply.headers_mut().insert(header::ALLOW, HeaderValue::from_static(allowed));
        reply
    }

    /// Takes rows from the scheduler, which decides nothing while `read` runs. The error says in plain words why
    /// this replica cannot answer: it is a standby, or starting, or too busy.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(Board<'_>) -> T + Send + 'static,
    ) -> io::Result<T> {
        self.0.handle.ask(|core| read(Board(core))).await.map_err(io::Error::other)
    }

    async fn view(&self, path: Vec<String>, parameters: Parameters) -> Result<Reply, HttpError> {
        let line = self.0.handle.line()?;
        let asked = line.ask(move |core| {
            rest::answer(core, &path.iter().map(String::as_str).collect::<Vec<_>>(), &parameters)
        });
        let (first, rest) = asked.await??;
        Ok(reply::paged(line, first, rest))
    }

    async fn feed(&self, parameters: Parameters) -> Result<Reply, HttpError> {
        let (past, line) = (parameters.number("count")?.unwrap_or(0), self.0.handle.line()?);
        let full = |_| HttpError(503, format!("{MAX_FEEDS} event streams are open already"));
        let permit = self.0.feeds.clone().try_acquire_owned().map_err(full)?;
        let (first, follower) = line.ask(move |core| Follower::start(core, past)).await?;
        Ok(reply::feed(line, first, follower, permit))
    }

    async fn config(&self, head: &Parts) -> Result<Reply, HttpError> {
        let config = self.0.handle.ask(|core| core.state().config.clone()).await?;
        Ok(if is_json(head.headers.get(header::ACCEPT)) {
            reply::json(&config_json(&config))
        } else {
            reply::whole("application/x-yaml; charset=UTF-8", config.queue_text.clone())
        })
    }

    async fn health(&self) -> Result<Reply, HttpError> {
        let (line, mut last) = (self.0.handle.line()?, self.0.audit.lock().await);
        let audit = match &*last {
            Some((until, audit)) if Instant::now() < *until => audit.clone(),
            _ => {
                let timed = line.ask(|core| {
                    let (start, audit) = (Instant::now(), core.state().audit());
                    (start + start.elapsed() * AUDIT_REST, audit)
                });
                last.insert(timed.await?).1.clone()
            }
        };
        Ok(reply::json(&health_json(&audit)))
    }

    async fn validate<B>(&self, body: B) -> Result<Reply, HttpError>
    where
        B: http_body::Body<Error: Into<Box<dyn Error + Send + Sync>>>,
    {
        let failed = |error: &dyn Error| HttpError(500, format!("the file could not be checked: {error}"));
        let permit = self.0.validations.clone().acquire_owned().await.map_err(|it| failed(&it))?;
        let bytes = reply::read_body(body, MAX_CONFIG_BYTES).await?;
        let checked = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let text = std::str::from_utf8(&bytes).map_err(|_| "it is not UTF-8 text".to_owned())?;
            Config::from_queue_text(text).map(drop).map_err(|problem| problem.to_string())
        });
        Ok(reply::json(&match checked.await.map_err(|it| failed(&it))? {
            Ok(()) => json!({ "allowed": true }),
            Err(reason) => json!({ "allowed": false, "reason": reason }),
        }))
    }

    async fn faults<B>(&self, head: &Parts, id: Option<&str>, body: B) -> Result<Reply, HttpError>
    where
        B: http_body::Body<Error: Into<Box<dyn Error + Send + Sync>>>,
    {
        let off = || HttpError(404, "fault injection is off; --scheduler-fault-injection turns it on".into());
        let faults = self.0.faults.as_ref().ok_or_else(off)?;
        match id {
            Some(id) if faults.remove(id) => {}
            Some(id) => return Err(HttpError(404, format!("there is no fault {id:?}"))),
            None if head.method != Method::POST => return Ok(reply::json(&json!(faults.list()))),
            // A web page of another origin can post a form or plain text, but not this type.
            None if !is_json(head.headers.get(header::CONTENT_TYPE)) => {
                return Err(HttpError(415, "send a fault with Content-Type: application/json".into()));
            }
            None => {
                let read = serde_json::from_slice(&reply::read_body(body, MAX_FAULT_BYTES).await?);
                let added = read.map_err(|error| error.to_string()).and_then(|it| faults.add(it));
                added.map_err(|cause| HttpError(400, cause))?;
            }
        }
        Ok(reply::no_content())
    }
}

fn parameters(head: &Parts) -> Parameters {
    Parameters(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
}

/// Whether the first media type in a header is JSON.
fn is_json(header: Option<&HeaderValue>) -> bool {
    let first = header.and_then(|it| it.to_str().ok()?.split([',', ';']).next());
    first.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"))
}

fn health_json(audit: &Result<(), String>) -> Value {
    json!({
        "Healthy": audit.is_ok(),
        "HealthChecks": [{
            "Name": "Consistency of data",
            "Succeeded": audit.is_ok(),
            "Description": "The accounts, worked out again from the pods, equal those that decisions use",
            "DiagnosisMessage": audit.as_ref().err().map_or("They are equal", String::as_str),
        }],
    })
}
