//! Connections to one API server: HTTP/2 with pings, on kube's TLS and authentication.
//!
//! kube's own stack retries every verb for minutes, speaks only HTTP/1.1 and does not detect a dead peer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, TryFutureExt};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::client::{Body, ConfigExt};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use super::{route::Route, waiters::Waiters};
use crate::{ConfigError, util::causes};

/// API servers allow 100 streams per connection, and hyper would queue further requests behind the watches.
const STREAMS_PER_CONNECTION: usize = 80;
/// How far the server may run ahead of one reader. With less, it stalls on a list of large objects. The socket is read a
/// buffer at a time, so most of this waits in the kernel.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
/// The minimum time between credential reloads after a 401, since each may run an exec plug-in.
const RELOAD_INTERVAL: Duration = Duration::from_secs(10);

/// Which connections a request may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Shared,
    /// Lists and watches, whose socket is paced during a list. Kept apart, so that no reply waits for that.
    Watch,
    /// Kept apart, so that no amount of reconciling delays a renewal.
    Lease,
}

/// When to ping a silent connection, and how long to wait for the answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keepalive {
    pub(crate) idle: Duration,
    pub(crate) timeout: Duration,
}

/// One connection, opened on first use and after a failure. Each request in flight holds a reference.
pub(crate) struct Connection {
    service: Service,
    lane: Lane,
    retired: AtomicBool,
}

impl Connection {
    /// Returns when the headers of the reply have come.
    pub(crate) async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        self.service.clone().oneshot(request).await
    }

    /// Stops new requests from using a connection that may be dead. Requests in flight continue.
    pub(crate) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }
}

/// Not a `kube::Client`, which passes each request through a channel and a task of its own.
type Service = BoxCloneSyncService<Request<Body>, Response<Incoming>, BoxError>;
type Dial = Box<dyn Fn(Lane) -> Service + Send + Sync>;

/// All connections made with one set of credentials.
pub(crate) struct Transport {
    pub(crate) config: kube::Config,
    dial: Dial,
    connections: Mutex<Vec<Arc<Connection>>>,
    loaded: Mutex<Instant>,
}

impl Transport {
    /// Reads the credentials, which may run a plug-in, but does not connect.
    pub(crate) fn new(
        mut config: kube::Config,
        keepalive: Keepalive,
        waiters: Waiters,
    ) -> Result<Self, ConfigError> {
        config.default_retry = false;
        let dial = dialer(&config, keepalive, waiters)
            .map_err(|error| ConfigError::new("connection settings", causes(error.as_ref())))?;
        Ok(Self { config, dial, connections: Mutex::default(), loaded: Mutex::new(Instant::now()) })
    }

    /// A connection of this lane with room for another request.
    pub(crate) fn connection(&self, lane: Lane) -> Arc<Connection> {
        let mut connections = self.connections.lock();
        connections.retain(|connection| !connection.retired.load(Ordering::Relaxed));
        let has_room =
            |it: &&Arc<Connection>| it.lane == lane && Arc::strong_count(it) <= STREAMS_PER_CONNECTION;
        if let Some(connection) = connections.iter().find(has_room) {
            return connection.clone();
        }
        let connection =
            Arc::new(Connection { service: (self.dial)(lane), lane, retired: AtomicBool::new(false) });
        connections.push(connection.clone());
        connection
    }

    /// Whether the caller should read the credentials again, now that the server has refused them.
    pub(crate) fn claim_reload(&self) -> bool {
        let mut loaded = self.loaded.lock();
        let due = loaded.elapsed() >= RELOAD_INTERVAL;
        if due {
            *loaded = Instant::now();
        }
        due
    }
}

fn dialer(config: &kube::Config, keepalive: Keepalive, waiters: Waiters) -> Result<Dial, BoxError> {
    crate::tls::provider();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_keepalive(Some(keepalive.idle.max(Duration::from_secs(1))));
    let tls = config.rustls_client_config()?;
    let route = Route::new(config.proxy_url.as_ref(), &tls)?;
    let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose()?;
    let layers = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from);

    Ok(Box::new(move |lane| {
        let (route, tcp, waiters) =
            (route.clone(), tcp.clone(), (lane == Lane::Watch).then(|| waiters.clone()));
        let connector = tower::service_fn(move |server| {
            route.clone().connect(tcp.clone(), server, waiters.clone()).map_ok(TokioIo::new).boxed()
        });
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        if let Some(name) = &server_name {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        let http: legacy::Client<_, Body> = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(keepalive.idle)
            .http2_keep_alive_timeout(keepalive.timeout)
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(CONNECTION_WINDOW)
            .build(https.enable_all_versions().wrap_connector(connector));
        Service::new(layers.service(http))
    }))
}
