//! The HTTP server behind the probes, the webhooks and the console: accepting, limits and a graceful end.

use std::{
    convert::Infallible,
    error::Error,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, TryFutureExt};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Either, Full};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulConnection,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::ConfigError;

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 1024;
/// How long a peer may take over its TLS handshake, or before it has sent a request's headers.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server keeps idle connections for 90 s, and does not repeat a review on one that we close first.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// How long requests under way may take once the server is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub(crate) type Reply = Response<Full<Bytes>>;

/// The other end of a connection.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) address: IpAddr,
    /// Whether it has presented a client certificate, which the handshake then has verified.
    #[cfg_attr(not(feature = "webhooks"), expect(dead_code, reason = "only webhooks are served over TLS"))]
    pub(crate) has_certificate: bool,
}

impl Peer {
    fn at(address: SocketAddr) -> Self {
        Self { address: address.ip().to_canonical(), has_certificate: false }
    }

    /// The rest of 127.0.0.0/8 does not count, since a service mesh's sidecar forwards remote requests from there.
    pub(crate) fn is_localhost(self) -> bool {
        self.address == Ipv4Addr::LOCALHOST || self.address == Ipv6Addr::LOCALHOST
    }
}

pub(crate) fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    reply
}

pub(crate) fn text(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    reply(status, "text/plain; charset=utf-8", body)
}

/// Binds at once, so that a port in use is an error of the settings, and port 0 has a value.
pub(crate) fn bind(
    setting: &'static str,
    address: SocketAddr,
) -> Result<(TcpListener, SocketAddr), ConfigError> {
    let failed = |error| ConfigError::new(setting, format!("cannot listen on {address}: {error}"));
    HttpServer::bind(address).map(|server| (server.listener, server.address)).map_err(failed)
}

/// A plain HTTP/1 server for routes of your own, such as a status page.
///
/// It holds at most 64 connections, each for one request whose head is at most 64 KiB. It closes a connection that
/// takes 10 s to be answered or, if the body is streamed, to accept the next frame.
#[derive(Debug)]
pub struct HttpServer {
    listener: TcpListener,
    address: SocketAddr,
}

impl HttpServer {
    const MAX_CONNECTIONS: usize = 64;
    /// It also bounds how much of a response is buffered for a slow reader.
    const MAX_BUFFER: usize = 64 << 10;
    const STALL_TIMEOUT: Duration = Duration::from_secs(10);

    /// Opens the port. Call it within a Tokio runtime.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener: TcpListener::from_std(listener)? })
    }

    /// The bound address, which tells the port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves requests until the future is dropped, which closes every connection.
    pub async fn serve<H, F, B>(self, handle: H)
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Result<Response<B>, Infallible>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let mut server = http1::Builder::new();
        server.keep_alive(false).max_buf_size(Self::MAX_BUFFER);
        accept(self.listener, Self::MAX_CONNECTIONS, &CancellationToken::new(), |stream, _| {
            let (handle, progress) = (handle.clone(), Arc::new(Notify::new()));
            let progressed = progress.clone();
            let service = service_fn(move |request| {
                let progress = progress.clone();
                let report = move |frame| {
                    progress.notify_one();
                    frame
                };
                // Mapping a body would hide its length, and one whose length is known is a single frame.
                let observe = |body: B| match body.size_hint().exact() {
                    Some(_) => Either::Left(body),
                    None => Either::Right(body.map_frame(report)),
                };
                handle(request).map_ok(|response| response.map(observe))
            });
            let connection = server.serve_connection(TokioIo::new(stream), service);
            async move {
                let stalled =
                    async { while timeout(Self::STALL_TIMEOUT, progressed.notified()).await.is_ok() {} };
                tokio::select! {
                    _ = connection => {}
                    () = stalled => {}
                }
            }
        })
        .await;
    }
}

/// Answers plain HTTP/1 requests with `handle` until `stop`.
///
/// It is apart from `serve_tls`, so that a program without webhooks holds no TLS or HTTP/2 server.
pub(crate) async fn serve<H, F>(listener: TcpListener, stop: CancellationToken, handle: H)
where
    H: Fn(Request<Incoming>, Peer) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    accept(listener, MAX_CONNECTIONS, &stop, |stream, peer| {
        let (service, first_request) = service(handle.clone(), Peer::at(peer));
        run_connection(server.serve_connection(TokioIo::new(stream), service), first_request, stop.clone())
    })
    .await;
}

/// Answers HTTP/1 and HTTP/2 requests over TLS with `handle` until `stop`.
#[cfg(feature = "webhooks")]
pub(crate) async fn serve_tls<H, F>(
    listener: TcpListener,
    tls: tokio_rustls::TlsAcceptor,
    stop: CancellationToken,
    handle: H,
) where
    H: Fn(Request<Incoming>, Peer) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    let mut server = hyper_util::server::conn::auto::Builder::new(hyper_util::rt::TokioExecutor::new());
    server.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    server.http2().timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(30));
    accept(listener, MAX_CONNECTIONS, &stop, |stream, peer| {
        let (server, handshake, stop) = (server.clone(), tls.accept(stream), stop.clone());
        let handle = handle.clone();
        async move {
            let stream = match timeout(HANDSHAKE_TIMEOUT, handshake).await {
                Ok(Ok(stream)) => stream,
                Ok(Err(error)) => return tracing::debug!(%peer, %error, "a TLS handshake failed"),
                Err(_) => return tracing::debug!(%peer, "a TLS handshake timed out"),
            };
            let has_certificate = stream.get_ref().1.peer_certificates().is_some();
            let (service, first_request) = service(handle, Peer { has_certificate, ..Peer::at(peer) });
            run_connection(server.serve_connection(TokioIo::new(stream), service), first_request, stop).await;
        }
    })
    .await;
}

/// Runs a task for each connection until `stop`, and then gives them a little time to end.
async fn accept<T>(
    listener: TcpListener,
    limit: usize,
    stop: &CancellationToken,
    task: impl Fn(TcpStream, SocketAddr) -> T,
) where
    T: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if connections.len() < limit => accepted,
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most often there are no file descriptors left, and trying again at once would spin.
                tracing::warn!(%error, "a connection could not be accepted");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        connections.spawn(task(stream, peer));
    }
    drop(listener);
    let _ = timeout(STOP_GRACE, async { while connections.join_next().await.is_some() {} }).await;
}

/// `handle` for one connection, and a token that its first request cancels.
fn service<H, F>(
    handle: H,
    peer: Peer,
) -> (impl Service<Request<Incoming>, Response = Reply, Error = Infallible, Future: Send>, CancellationToken)
where
    H: Fn(Request<Incoming>, Peer) -> F,
    F: Future<Output = Reply> + Send,
{
    let first_request = CancellationToken::new();
    let arrived = first_request.clone();
    let service = service_fn(move |request| {
        arrived.cancel();
        handle(request, peer).map(Ok)
    });
    (service, first_request)
}

/// Runs a connection until it ends, its first request is overdue, or it has shut down gracefully after `stop`.
async fn run_connection(
    connection: impl GracefulConnection,
    first_request: CancellationToken,
    stop: CancellationToken,
) {
    let mut connection = pin!(connection);
    let stopped = tokio::select! {
        _ = &mut connection => false,
        Err(_) = timeout(HANDSHAKE_TIMEOUT, first_request.cancelled()) => false,
        () = stop.cancelled() => true,
    };
    if stopped {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
