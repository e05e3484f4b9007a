//! One request to the API server: its deadline, the retries that are safe, and its failure as an error.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use http_body_util::BodyExt;
use kube::core::Status;
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use trimtab_wire::{Encoding, Format, Object};

use super::{
    ApiClient,
    transport::{Connection, Lane},
};
use crate::{ErrorKind, Leadership, time, util};

pub(crate) const JSON: &str = "application/json";
/// For a reply that names its own kind.
pub(crate) static ANY_JSON: LazyLock<Format> = LazyLock::new(|| Format::json("", ""));
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// The largest reply that is read whole: ten times what etcd will store.
const MAX_BODY: usize = 16 << 20;
/// How much of an error that is not a Status is quoted, in characters.
const MAX_QUOTED: usize = 200;
pub(crate) const MAX_ATTEMPTS: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(100);

/// A request. It is sent by [`ApiClient::open`] or [`ApiClient::send`].
pub(crate) struct Call<'a> {
    pub(crate) method: Method,
    /// The path and query.
    pub(crate) uri: String,
    pub(crate) accept: &'a str,
    pub(crate) body: Option<(&'static str, Bytes)>,
    lane: Lane,
    /// Overrides the cluster's request timeout.
    pub(crate) timeout: Option<Duration>,
    /// Checked last thing before each attempt.
    pub(crate) lease: Option<&'a Leadership>,
}

impl<'a> Call<'a> {
    pub(crate) fn get(uri: String, accept: &'a str) -> Self {
        Self { method: Method::GET, uri, accept, body: None, lane: Lane::Shared, timeout: None, lease: None }
    }

    /// A list or a watch.
    pub(crate) fn stream(uri: String, accept: &'a str) -> Self {
        Self { lane: Lane::Watch, ..Self::get(uri, accept) }
    }

    /// Given a timeout, moves it to the connection that is kept for Leases.
    pub(crate) fn on_lease_lane(self, timeout: Option<Duration>) -> Self {
        if timeout.is_some() { Self { lane: Lane::Lease, timeout, ..self } } else { self }
    }
}

/// `path` with those parameters that have a value.
pub(crate) fn with_query<'a>(path: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let pairs = query.into_iter().filter(|(_, value)| !value.is_empty());
    let mut uri = String::with_capacity(path.len() + 64);
    uri.extend([path, "?"]);
    let mut uri = form_urlencoded::Serializer::for_suffix(uri, path.len() + 1).extend_pairs(pairs).finish();
    if uri.len() == path.len() + 1 {
        uri.pop();
    }
    uri
}

/// The `Accept` header that asks for `encoding` and allows JSON, as a `kind` of `meta.k8s.io` if given.
pub(crate) fn accept(encoding: Encoding, kind: Option<&str>) -> String {
    let shape = kind.map(|kind| format!(";as={kind};g=meta.k8s.io;v=v1")).unwrap_or_default();
    match encoding {
        Encoding::Protobuf => format!("{PROTOBUF}{shape},{JSON}{shape}"),
        _ => format!("{JSON}{shape}"),
    }
}

pub(crate) struct Reply {
    pub(crate) encoding: Encoding,
    body: hyper::body::Incoming,
    _connection: Arc<Connection>,
}

impl Reply {
    /// The next piece of the body, or `None` at its end. Cancel-safe.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ErrorKind> {
        // A long list is always ready, and must not starve the other tasks of this thread.
        tokio::task::consume_budget().await;
        while let Some(frame) = self.body.frame().await {
            if let Ok(data) = frame.map_err(|error| ErrorKind::Transport(error.into()))?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    async fn whole(mut self) -> Result<Vec<u8>, ErrorKind> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > MAX_BODY {
                return Err(ErrorKind::Invalid(format!("the reply is larger than {} MiB", MAX_BODY >> 20)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

impl ApiClient {
    fn timeout_of(&self, call: &Call<'_>) -> Duration {
        call.timeout.unwrap_or(self.settings().request_timeout)
    }

    /// Makes one attempt, and returns when the headers of a success have come.
    pub(crate) async fn open(&self, call: &Call<'_>) -> Result<Reply, ErrorKind> {
        self.attempt(call, time::after(Instant::now(), self.timeout_of(call))).await
    }

    /// Sends a request and reads its reply, all within one deadline, retrying only what is safe.
    pub(crate) async fn send(&self, call: &Call<'_>) -> Result<(Encoding, Vec<u8>), ErrorKind> {
        let limit = self.timeout_of(call);
        let deadline = time::after(Instant::now(), limit);
        let mut attempts = 0;
        loop {
            attempts += 1;
            let error = match self.attempt(call, deadline).await {
                Ok(reply) => {
                    let encoding = reply.encoding;
                    match timeout_at(deadline, reply.whole()).await.map_err(|_| ErrorKind::Timeout(limit))? {
                        Ok(body) => {
                            self.metrics().count_response(&call.method, body.len());
                            return Ok((encoding, body));
                        }
                        Err(error) => error,
                    }
                }
                Err(error) => error,
            };
            match retry_delay(&call.method, &error, attempts).map(|delay| Instant::now() + delay) {
                Some(next) if next < deadline => tokio::time::sleep_until(next).await,
                _ => return Err(error),
            }
            self.metrics().count_retry(&call.method);
        }
    }

    async fn attempt(&self, call: &Call<'_>, deadline: Instant) -> Result<Reply, ErrorKind> {
        let mut request = http::Request::builder()
            .method(&call.method)
            .uri(&call.uri)
            .header(header::ACCEPT, call.accept)
            // Compression would cost more CPU than the whole cache does.
            .header(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"))
            .header(header::USER_AGENT, &self.0.user_agent);
        if let Some((content_type, _)) = call.body {
            request = request.header(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        }
        let body = call.body.as_ref().map_or_else(Bytes::new, |(_, body)| body.clone());
        let sent = body.len();
        let request = request.body(body.into()).map_err(|error| ErrorKind::Invalid(error.to_string()))?;
        let connection = self.transport().connection(call.lane);
        if call.lease.is_some_and(|lease| !lease.admit_write()) {
            return Err(ErrorKind::NotLeader);
        }

        let started = Instant::now();
        let response = timeout_at(deadline, connection.send(request)).await.map_err(|_| {
            connection.retire();
            ErrorKind::Timeout(self.timeout_of(call))
        });
        let response = response.and_then(|response| response.map_err(ErrorKind::Transport));
        let code = response.as_ref().ok().map(http::Response::status);
        self.metrics().count_request(&call.method, code, started.elapsed(), sent);
        let (head, body) = response?.into_parts();
        self.log_warnings(&head.headers);
        let reply = Reply { encoding: encoding_of(&head.headers), body, _connection: connection };
        if head.status.is_success() {
            return Ok(reply);
        }
        if head.status == http::StatusCode::UNAUTHORIZED {
            self.reload_credentials();
        }
        let encoding = reply.encoding;
        let body = timeout_at(deadline, reply.whole()).await.ok().and_then(Result::ok).unwrap_or_default();
        Err(ErrorKind::Api(Box::new(refusal(head.status, &head.headers, encoding, &body))))
    }
}

/// The backoff before a safe retry. After a timeout or a 5xx a write may be stored, so only a 429 is retried.
fn retry_delay(method: &Method, error: &ErrorKind, attempts: u32) -> Option<Duration> {
    let safe = match error {
        ErrorKind::Api(status) if status.code == 429 => true,
        ErrorKind::Api(status) => {
            method == Method::GET && status.code >= 500 && error.retry_after().is_some()
        }
        ErrorKind::Transport(_) => method == Method::GET && attempts == 1,
        _ => false,
    };
    let backoff = util::backoff(FIRST_RETRY, attempts, Duration::MAX);
    (safe && attempts < MAX_ATTEMPTS).then(|| error.retry_after().unwrap_or(backoff))
}

fn encoding_of(headers: &HeaderMap) -> Encoding {
    let protobuf =
        headers.get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(PROTOBUF.as_bytes()));
    if protobuf { Encoding::Protobuf } else { Encoding::Json }
}

pub(crate) fn status_format(encoding: Encoding) -> Format {
    let protobuf = Format::protobuf("v1", "Status").filter(|_| encoding == Encoding::Protobuf);
    protobuf.unwrap_or_else(|| Format::json("v1", "Status"))
}

/// The Status in an error reply, or one made from whatever a proxy sent instead.
fn refusal(code: http::StatusCode, headers: &HeaderMap, encoding: Encoding, body: &[u8]) -> Status {
    let format = status_format(encoding);
    let sent = Object::from_body(&format, body).and_then(Object::decode::<Status>).ok();
    let mut status = sent.filter(Status::is_failure).unwrap_or_else(|| {
        let text = String::from_utf8_lossy(body.get(..4 * MAX_QUOTED).unwrap_or(body));
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let quoted: String = words.collect::<Vec<_>>().join(" ").chars().take(MAX_QUOTED).collect();
        Status::failure(&quoted, code.canonical_reason().unwrap_or_default())
    });
    status.code = code.as_u16();
    if let Some(seconds) =
        headers.get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.trim().parse().ok())
    {
        match &mut status.details {
            Some(details) => details.retry_after_seconds = details.retry_after_seconds.max(seconds),
            None => status.details = serde_json::from_value(json!({ "retryAfterSeconds": seconds })).ok(),
        }
    }
    status
}
