//! One request from end to end: logged, planned, sent on or answered, and its reply handed to the relay.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::{HeaderValue, Response, header, request::Parts};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube::{Config, client::ConfigExt, config::AuthInfo};
use tokio_util::sync::CancellationToken;

use super::{
    Request, Verb,
    body::{BUFFER_LIMIT, Chunks, Relay},
    error_reply::{Encoding, JSON, PROTOBUF},
    fault::{Answer, Plan},
    state::Shared,
};
use crate::Error;

type HttpClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// The real server. It is reached over HTTP/1.1, so that a frozen watch holds up no other request.
pub(super) struct Upstream {
    url: String,
    with_certificate: HttpClient,
    without_certificate: HttpClient,
}

impl Upstream {
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        let client = |config: &Config| {
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            tcp.set_nodelay(true);
            let tls =
                config.rustls_https_connector_with_connector(tcp).map_err(Error::api("build a client"))?;
            Ok(Client::builder(TokioExecutor::new()).build(tls))
        };
        let mut anonymous = config.clone();
        anonymous.auth_info = AuthInfo::default();
        Ok(Self {
            url: config.cluster_url.to_string().trim_end_matches('/').into(),
            with_certificate: client(config)?,
            without_certificate: client(&anonymous)?,
        })
    }

    async fn send(&self, outgoing: http::Request<Full<Bytes>>, peer: Peer) -> io::Result<Response<Chunks>> {
        // The server looks at a certificate first, and would never notice a bad token beside it.
        let certified = peer.has_certificate && !outgoing.headers().contains_key(header::AUTHORIZATION);
        let client = if certified { &self.with_certificate } else { &self.without_certificate };
        let reply = client.request(outgoing).await.map_err(io::Error::other)?;
        Ok(reply.map(|body| body.into_data_stream().map_err(io::Error::other).boxed()))
    }

    fn outgoing(
        &self,
        parts: &Parts,
        request: &Request,
        body: Bytes,
        plan: &Plan,
    ) -> io::Result<http::Request<Full<Bytes>>> {
        let mut edited = request.clone();
        for edit in &plan.request_edits {
            edit(&mut edited);
        }
        let query = if edited.query == request.query {
            parts.uri.query().unwrap_or_default().into()
        } else {
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&edited.query).finish()
        };
        if let Some(accept) = edited.header("accept").filter(|_| !plan.json_edits.is_empty()) {
            let accept = HeaderValue::try_from(accept.replace(PROTOBUF, JSON)).map_err(io::Error::other)?;
            edited.headers.insert(header::ACCEPT, accept);
        }
        // Without `Accept-Encoding` the reply is never compressed, so its events can be told apart.
        for name in [header::HOST, header::ACCEPT_ENCODING, header::CONNECTION, header::TRANSFER_ENCODING] {
            edited.headers.remove(name);
        }
        let uri = format!("{}{}{}{query}", self.url, request.path, if query.is_empty() { "" } else { "?" });
        let builder = http::Request::builder().method(&parts.method).uri(uri);
        let mut outgoing = builder.body(Full::new(body)).map_err(io::Error::other)?;
        *outgoing.headers_mut() = edited.headers;
        Ok(outgoing)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Peer {
    pub(super) connection: u64,
    pub(super) has_certificate: bool,
}

/// Serves one request. An error resets the HTTP/2 stream, or closes the HTTP/1.1 connection.
pub(super) async fn serve(
    shared: Arc<Shared>,
    peer: Peer,
    incoming: http::Request<Incoming>,
) -> io::Result<Response<Chunks>> {
    let (parts, body) = incoming.into_parts();
    let body = Limited::new(body, BUFFER_LIMIT).collect().await.map_err(io::Error::other)?.to_bytes();
    let mut request = Request::new(&parts, &body, peer.connection);
    let faults = shared.faults();
    let mut plan = Plan::for_request(&request, &faults.rules);
    request.faults.clone_from(&plan.names);
    let entry = shared.log(request.clone());

    if faults.stop.as_ref().is_some_and(|stop| stop.reached()) {
        return hang(&faults.healed).await;
    }
    let mut reply = if let Some(answer) = plan.answer.take() {
        let reply = answered(answer, &request, &faults.healed).await?;
        entry.lock().status = Some(reply.status().as_u16());
        reply
    } else {
        let outgoing = shared.upstream.outgoing(&parts, &request, body, &plan)?;
        let stop = faults.stop.filter(|stop| request.is_write() && stop.counted.covers(&request));
        let turn = match &stop {
            Some(stop) => {
                Some(faults.healed.run_until_cancelled(stop.turn()).await.flatten().ok_or_else(dropped)?)
            }
            None => None,
        };
        // In a task of its own, so that a write is logged and counted even if its client goes away.
        let sender = shared.clone();
        let sent = shared.spawn(async move {
            let reply = sender.upstream.send(outgoing, peer).await?;
            entry.lock().status = Some(reply.status().as_u16());
            let was_last = turn.is_some_and(|turn| reply.status().is_success() && turn.landed());
            io::Result::Ok((reply, was_last))
        });
        match sent.await?.ok_or_else(dropped)?? {
            (_, true) => return hang(&faults.healed).await,
            (reply, false) => reply,
        }
    };

    if !plan.delay.is_zero() {
        faults.healed.run_until_cancelled(tokio::time::sleep(plan.delay)).await;
    }
    if plan.lose_reply {
        return Err(dropped());
    }
    let headers = reply.headers_mut();
    for name in [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION] {
        headers.remove(name);
    }
    headers.extend(std::mem::take(&mut plan.headers));
    let encoding = Encoding::of(headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()));
    let events = (request.verb == Verb::Watch && reply.status().is_success()).then_some(encoding);
    plan.healed = faults.healed;
    let flow = tokio::sync::watch::Sender::default();
    let reply = reply.map(|source| Relay::new(source, events, plan, flow.clone()).into_chunks());
    shared.register_body(events.map(|_| request), flow);
    Ok(reply)
}

async fn answered(
    answer: Answer,
    request: &Request,
    healed: &CancellationToken,
) -> io::Result<Response<Chunks>> {
    let preferred = Encoding::of(request.header("accept"));
    let mut reply = Response::builder();
    let (code, content_type, body) = match answer {
        Answer::Hang => return hang(healed).await,
        Answer::Drop => return Err(dropped()),
        Answer::Raw(code, content_type, body) => (code, content_type, body),
        Answer::Status(failure) => {
            if let Some(seconds) = failure.retry_after {
                reply = reply.header(header::RETRY_AFTER, seconds);
            }
            (failure.code, HeaderValue::from_static(preferred.content_type(false)), failure.body(preferred))
        }
        Answer::ErrorEvent { failure, always_json } => {
            let encoding = if always_json { Encoding::Json } else { preferred };
            (200, HeaderValue::from_static(encoding.content_type(true)), failure.event(encoding))
        }
    };
    let body = futures::stream::iter([Ok(body)]).boxed();
    reply.status(code).header(header::CONTENT_TYPE, content_type).body(body).map_err(io::Error::other)
}

async fn hang<T>(healed: &CancellationToken) -> io::Result<T> {
    healed.cancelled().await;
    Err(dropped())
}

fn dropped() -> io::Error {
    io::Error::other("dropped by the fault proxy")
}
