//! Small HTTP servers on loopback.

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, task::AbortOnDropHandle};

pub(crate) fn reply(code: u16, body: impl Into<Bytes>) -> Response<Bytes> {
    Response::builder()
        .status(code)
        .header("content-type", "application/json; charset=UTF-8")
        .body(body.into())
        .unwrap()
}

/// It stops when dropped.
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// Answers each whole request with `handle`.
    pub async fn start<F>(handle: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Bytes>> + Send + 'static,
    {
        Self::start_with(None, handle).await
    }

    async fn start_with<F>(
        tls: Option<TlsAcceptor>,
        handle: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response<Bytes>> + Send + 'static,
    {
        let (listener, handle) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(handle));
        let address = listener.local_addr().unwrap();
        let service = service_fn(move |request: Request<Incoming>| {
            let handle = handle.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map(http_body_util::Collected::to_bytes).unwrap_or_default();
                // A client that dies does not take its request back.
                let answer = tokio::spawn(handle(Request::from_parts(head, body))).await;
                Ok::<_, Infallible>(
                    answer.unwrap_or_else(|error| reply(500, error.to_string())).map(Full::new),
                )
            }
        });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let (tls, service) = (tls.clone(), service.clone());
                connections.spawn(async move {
                    stream.set_nodelay(true).ok()?;
                    let stream = match tls {
                        Some(tls) => Either::Left(tls.accept(stream).await.ok()?),
                        None => Either::Right(stream),
                    };
                    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
                });
            }
        });
        Self { address, _task: AbortOnDropHandle::new(task) }
    }

    /// Its address as a URL of plain HTTP.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

type Asked = (String, Option<String>);

/// An HTTPS server with one jar, at `/job.jar`. It answers `/to?URL` with a redirect, and `/loop` with one to itself.
pub struct Files {
    /// The port, on `127.0.0.1` and so `localhost`.
    pub port: u16,
    /// The certificate to trust.
    pub certificate: PathBuf,
    /// The host and path of each request, with its `x-token` header.
    pub requests: Arc<Mutex<Vec<Asked>>>,
    _held: (Server, tempfile::TempDir),
}

impl Files {
    /// Starts it.
    pub async fn start(jar: impl Into<Bytes>) -> Self {
        let issued = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()]).unwrap();
        let (folder, jar, requests) =
            (tempfile::tempdir().unwrap(), jar.into(), Arc::<Mutex<Vec<_>>>::default());
        let certificate = folder.path().join("ca.pem");
        std::fs::write(&certificate, issued.cert.pem()).unwrap();
        let key = PrivateKeyDer::try_from(issued.signing_key.serialize_der()).unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::CryptoProvider::get_default().unwrap().clone(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key);
        let log = requests.clone();
        let handle = move |request: Request<Bytes>| {
            let header = |name: &str| request.headers().get(name).map(|it| it.to_str().unwrap().to_owned());
            let host = header("host").unwrap();
            log.lock().push((
                format!("{}{}", host.split(':').next().unwrap(), request.uri().path()),
                header("x-token"),
            ));
            let redirect =
                |to: &str| Response::builder().status(302).header("location", to).body(Bytes::new()).unwrap();
            std::future::ready(match request.uri().path() {
                "/job.jar" => reply(200, jar.clone()),
                "/to" => redirect(request.uri().query().unwrap()),
                "/loop" => redirect("/loop"),
                _ => reply(404, ""),
            })
        };
        let server = Server::start_with(Some(Arc::new(tls.unwrap()).into()), handle).await;
        Self { port: server.address.port(), certificate, requests, _held: (server, folder) }
    }
}
