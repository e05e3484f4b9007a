//! The HTTP interface: which requests go to the core's views, and those that are answered here.

pub(crate) mod metrics;
mod reply;
mod reports;
mod why;

use std::{fmt, io, sync::Arc};

use axum::{
    BoxError, Router,
    body::{Body, Bytes},
    extract::{Path, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::{
    sync::{Mutex, Semaphore},
    time::Instant,
};
use tower::ServiceExt;
use trimtab::Manager;

use self::metrics::Metrics;
pub use self::reports::Trials;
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
const AUDIT_REUSE_FACTOR: u32 = 20;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The scheduler's routes, in the shapes of YuniKorn's. It is cheap to clone.
///
/// It listens nowhere and checks nobody's identity: the server that calls it decides who may ask.
#[derive(Clone, derive_more::Debug)]
#[debug("HttpApi")]
pub struct HttpApi {
    handle: CoreHandle,
    router: Router,
}

type Api = State<Arc<Shared>>;
type Reply = Result<Response, HttpError>;

struct Shared {
    handle: CoreHandle,
    metrics: Metrics,
    faults: Option<Faults>,
    trials: Trials,
    validations: Arc<Semaphore>,
    feeds: Arc<Semaphore>,
    /// The last audit, and when it expires.
    audit: Mutex<Option<(Instant, Result<(), String>)>>,
}

impl HttpApi {
    pub(crate) fn new(manager: &Manager, handle: CoreHandle, faults: Option<Faults>, trials: Trials) -> Self {
        let metrics = Metrics::new(&handle);
        manager.register_collector(metrics.totals());
        manager.register_protected_collector(metrics.by_queue());
        manager.spawn("scheduler-metrics", metrics.clone().run());
        let [validations, feeds] = [MAX_VALIDATIONS, MAX_FEEDS].map(|it| Arc::new(Semaphore::new(it)));
        let shared = Shared {
            handle: handle.clone(),
            metrics,
            faults,
            trials,
            validations,
            feeds,
            audit: Mutex::default(),
        };
        Self { handle, router: router().with_state(Arc::new(shared)) }
    }

    /// Answers one request. A long body is made as it is read, and one that is only waiting for events gives an
    /// empty frame several times a second, so a server can close any connection that has long taken no frame.
    pub async fn answer<B>(&self, request: Request<B>) -> Response
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let mut request = request.map(Body::new);
        // The caller's router leaves its own path parameters there.
        request.extensions_mut().clear();
        self.router.clone().oneshot(request).await.into_response()
    }

    /// Takes rows from the scheduler, which decides nothing while `read` runs. The error says in plain words why
    /// this replica cannot answer: it is a standby, or starting, or too busy.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(Board<'_>) -> T + Send + 'static,
    ) -> io::Result<T> {
        self.handle.ask(|core| read(Board::of(core))).await.map_err(io::Error::other)
    }
}

fn router() -> Router<Arc<Shared>> {
    Router::new()
        .route("/ws/v1/validate-conf", post(validate))
        .route("/ws/v1/config", get(config))
        .route(
            "/ws/v1/metrics",
            get(async |api: Api| Reply::Ok(reply::with_type(OPEN_METRICS, api.metrics.text().await?))),
        )
        .route("/ws/v1/scheduler/healthcheck", get(health))
        .route("/ws/v1/events/stream", get(feed))
        .route(
            "/api/diagnostic/fit/actions",
            get(async |api: Api| Reply::Ok(reply::json(&json!(faults(&api)?.list())))).post(add_fault),
        )
        .route("/api/diagnostic/fit/actions/{id}", delete(remove_fault))
        .merge(reports::router())
        .merge(why::routes())
        .route("/{*path}", get(view))
        .method_not_allowed_fallback(async || HttpError(405, "this route does not take that method".into()))
}

async fn view(api: Api, uri: Uri) -> Reply {
    let channel = api.handle.channel()?;
    let asked = channel.ask(move |core| {
        let segments = uri.path().trim_matches('/').split('/');
        let path: Vec<_> = segments.map(|it| percent_decode_str(it).decode_utf8_lossy()).collect();
        let mut answer =
            rest::answer(core, &path.iter().map(|it| &**it).collect::<Vec<_>>(), &parameters(&uri))?;
        Ok::<_, HttpError>((answer.read_page(core), answer))
    });
    let (is_whole, answer) = asked.await??;
    Ok(if is_whole { reply::whole(answer) } else { reply::paged(channel, answer) })
}

async fn feed(api: Api, uri: Uri) -> Reply {
    let (past, channel) = (parameters(&uri).number("count")?.unwrap_or(0), api.handle.channel()?);
    let full = |_| HttpError(503, format!("{MAX_FEEDS} event streams are open already"));
    let permit = api.feeds.clone().try_acquire_owned().map_err(full)?;
    let (first, follower) = channel.ask(move |core| Follower::start(core, past)).await?;
    Ok(reply::feed(channel, first, follower, permit))
}

async fn config(api: Api, headers: HeaderMap) -> Reply {
    let config = api.handle.ask(|core| core.state().config.clone()).await?;
    Ok(if is_json(headers.get(header::ACCEPT)) {
        reply::json(&config_json(&config))
    } else {
        reply::with_type("application/x-yaml; charset=UTF-8", config.queue_text.clone())
    })
}

async fn health(api: Api) -> Reply {
    let (channel, mut last) = (api.handle.channel()?, api.audit.lock().await);
    let audit = match &*last {
        Some((until, audit)) if Instant::now() < *until => audit,
        _ => {
            let timed = channel.ask(|core| {
                let (start, audit) = (Instant::now(), core.state().audit());
                (start + start.elapsed() * AUDIT_REUSE_FACTOR, audit)
            });
            &last.insert(timed.await?).1
        }
    };
    Ok(reply::json(&json!({
        "Healthy": audit.is_ok(),
        "HealthChecks": [{
            "Name": "Consistency of data",
            "Succeeded": audit.is_ok(),
            "Description": "The accounts, worked out again from the pods, equal those that decisions use",
            "DiagnosisMessage": audit.as_ref().err().map_or("They are equal", String::as_str),
        }],
    })))
}

async fn validate(api: Api, body: Body) -> Reply {
    let failed = |error: &dyn fmt::Display| HttpError(500, format!("the file could not be checked: {error}"));
    let permit = api.validations.clone().acquire_owned().await.map_err(|it| failed(&it))?;
    let bytes = reply::read_body(body, MAX_CONFIG_BYTES).await?;
    let checked = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let text = std::str::from_utf8(&bytes).map_err(|_| "it is not UTF-8 text".to_owned())?;
        let config = Config::from_queue_text(text).map_err(|problem| problem.to_string())?;
        config.tolerated().next().map_or(Ok(()), |problem| Err(problem.to_string()))
    });
    Ok(reply::json(&match checked.await.map_err(|it| failed(&it))? {
        Ok(()) => json!({ "allowed": true }),
        Err(reason) => json!({ "allowed": false, "reason": reason }),
    }))
}

fn faults(api: &Shared) -> Result<&Faults, HttpError> {
    let off = || HttpError(404, "fault injection is off; --scheduler-fault-injection turns it on".into());
    api.faults.as_ref().ok_or_else(off)
}

async fn add_fault(api: Api, headers: HeaderMap, body: Body) -> Result<StatusCode, HttpError> {
    let faults = faults(&api)?;
    // A web page of another origin can post a form or plain text, but not this type.
    if !is_json(headers.get(header::CONTENT_TYPE)) {
        return Err(HttpError(415, "send a fault with Content-Type: application/json".into()));
    }
    let read = serde_json::from_slice(&reply::read_body(body, MAX_FAULT_BYTES).await?);
    let added = read.map_err(|error| error.to_string()).and_then(|it| faults.add(it));
    added.map(|()| StatusCode::NO_CONTENT).map_err(|cause| HttpError(400, cause))
}

async fn remove_fault(api: Api, Path(id): Path<String>) -> Result<StatusCode, HttpError> {
    let missing = || HttpError(404, format!("there is no fault {id:?}"));
    faults(&api)?.remove(&id).then_some(StatusCode::NO_CONTENT).ok_or_else(missing)
}

fn parameters(uri: &Uri) -> Parameters {
    Parameters(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
}

/// Whether the first media type in a header is JSON.
fn is_json(header: Option<&HeaderValue>) -> bool {
    let first = header.and_then(|it| it.to_str().ok()?.split([',', ';']).next());
    first.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"))
}
