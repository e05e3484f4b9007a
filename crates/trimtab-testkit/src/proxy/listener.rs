//! The client's side of the proxy: the port, TLS, and a valve on each connection below both.

use std::{
    future::poll_fn,
    io,
    net::{Ipv4Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use futures::{TryStreamExt, task::AtomicWaker};
use http_body_util::StreamBody;
use hyper::{body::Frame, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    io::DuplexStream,
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
};
use tokio_rustls::TlsAcceptor;

use super::{
    exchange::{self, Peer},
    fault::Flow,
    state::Shared,
};
use crate::{Error, pki::Authority};

/// A loopback port that can stop listening and start again.
pub(super) struct Port {
    pub(super) address: SocketAddr,
    /// Bound but never listening: it keeps the port ours while the kernel refuses connections to it.
    _reservation: TcpSocket,
    listener: Mutex<Option<TcpListener>>,
    acceptor: AtomicWaker,
}

impl Port {
    pub(super) fn new() -> io::Result<Self> {
        let reservation = TcpSocket::new_v4()?;
        reservation.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        reservation.set_reuseport(true)?;
        let address = reservation.local_addr()?;
        let port =
            Self { address, _reservation: reservation, listener: None.into(), acceptor: AtomicWaker::new() };
        port.open()?;
        Ok(port)
    }

    pub(super) fn open(&self) -> io::Result<()> {
        let mut listener = self.listener.lock();
        if listener.is_none() {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseport(true)?;
            socket.bind(self.address)?;
            *listener = Some(socket.listen(1024)?);
            self.acceptor.wake();
        }
        Ok(())
    }

    pub(super) fn close(&self) {
        self.listener.lock().take();
    }

    async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        poll_fn(|context| {
            self.acceptor.register(context.waker());
            self.listener.lock().as_ref().map_or(Poll::Pending, |listener| listener.poll_accept(context))
        })
        .await
    }
}

/// Offers HTTP/2 and HTTP/1.1, and accepts a client with no certificate or with one from `authority`.
pub(super) fn tls(authority: &Authority) -> Result<TlsAcceptor, Error> {
    let serving = authority.serving()?;
    let build = || -> Result<_, Box<dyn std::error::Error>> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, which loopback does not need")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(authority.certificate.clone())?;
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let chain = vec![CertificateDer::from_pem_slice(serving.certificate.as_bytes())?];
        Ok(ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.allow_unauthenticated().build()?)
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(serving.key.as_bytes())?)?)
    };
    let mut config = build().map_err(Error::certificate)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

pub(super) async fn accept_forever(port: Arc<Port>, tls: TlsAcceptor, shared: Arc<Shared>) {
    for connection in 0.. {
        let Ok((socket, _)) = port.accept().await else {
            // Out of descriptors, most likely; trying again at once would spin.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let (outer, inner) = tokio::io::duplex(64 << 10);
        shared.spawn(pump(socket, outer, shared.register_connection()));
        shared.spawn(serve(inner, tls.clone(), connection, shared.clone()));
    }
}

/// Moves bytes while the flow is open. While it is frozen the socket is left alone, even if our side closes.
async fn pump(mut socket: TcpStream, mut server: DuplexStream, mut flow: watch::Receiver<Flow>) {
    let mut copy = pin!(tokio::io::copy_bidirectional(&mut socket, &mut server));
    loop {
        let now = *flow.borrow_and_update();
        if !matches!(now, Flow::Open | Flow::Frozen) {
            return;
        }
        tokio::select! {
            biased;
            Ok(()) = flow.changed() => {}
            _ = &mut copy, if now == Flow::Open => return,
            else => return,
        }
    }
}

async fn serve(stream: DuplexStream, tls: TlsAcceptor, connection: u64, shared: Arc<Shared>) {
    let Ok(stream) = tls.accept(stream).await else { return };
    let peer = Peer { connection, has_certificate: stream.get_ref().1.peer_certificates().is_some() };
    let service = service_fn(move |request| {
        let reply = exchange::serve(shared.clone(), peer, request);
        async { io::Result::Ok(reply.await?.map(|chunks| StreamBody::new(chunks.map_ok(Frame::data)))) }
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    // hyper hangs up on a client whose streams it has had to reset too often, and we reset them on purpose.
    server.http2().max_concurrent_streams(1000).max_local_error_reset_streams(None);
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}
