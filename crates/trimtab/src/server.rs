//! The HTTP server behind the probes and the webhooks: accepting, limits and a graceful end.

use std::{convert::Infallible, net::SocketAddr, pin::pin, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::ConfigError;

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 1024;
/// How long a peer may take over its TLS handshake, or before it has sent a request's headers.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long requests under way may take once the server is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub(crate) type Reply = Response<Full<Bytes>>;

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
    let bound = std::net::TcpListener::bind(address).and_then(|listener| {
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        Ok((TcpListener::from_std(listener)?, address))
    });
    bound.map_err(|error| ConfigError::new(setting, format!("cannot listen on {address}: {error}")))
}

/// Answers requests with `handle` until `stop`.
pub(crate) async fn serve<H, F>(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    stop: CancellationToken,
    handle: H,
) where
    H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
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
        let (tls, stop, handle) = (tls.clone(), stop.clone(), handle.clone());
        connections.spawn(async move {
            let Some(tls) = tls else { return converse(stream, stop, handle).await };
            match timeout(GREETING_TIMEOUT, tls.accept(stream)).await {
                Ok(Ok(stream)) => converse(stream, stop, handle).await,
                Ok(Err(error)) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
                Err(_) => tracing::debug!(%peer, "a TLS handshake timed out"),
            }
        });
    }
    drop(listener);
    let _ = timeout(STOP_GRACE, async { while connections.join_next().await.is_some() {} }).await;
}

async fn converse<H, F>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    stop: CancellationToken,
    handle: H,
) where
    H: Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    let spoke = CancellationToken::new();
    let service = hyper::service::service_fn({
        let spoke = spoke.clone();
        move |request| {
            spoke.cancel();
            let reply = handle(request);
            async move { Ok::<_, Infallible>(reply.await) }
        }
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    // The API server keeps idle connections for 90 s, and does not repeat a review on one that we close first.
    server.http1().timer(TokioTimer::new()).header_read_timeout(Duration::from_mins(2));
    server.http2().timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(30));
    let mut connection = pin!(server.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => {}
        Err(_) = timeout(GREETING_TIMEOUT, spoke.cancelled()) => {}
        () = stop.cancelled() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
