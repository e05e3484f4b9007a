//! A proxy before the JobManagers, by which a test can end the operator just as one of its calls has landed.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::server::{Server, reply};

struct Wire {
    calls_left: usize,
    counts_reads: bool,
    tripped: oneshot::Sender<()>,
}

/// It stops when dropped.
pub struct Tripwire {
    server: Server,
    wire: Arc<Mutex<Option<Wire>>>,
}

impl Tripwire {
    /// Passes calls on to `upstream`, a proxy, or else to the hosts that they name.
    pub async fn start(upstream: Option<&str>) -> Self {
        let (client, wire) = (crate::client(upstream), Arc::<Mutex<Option<Wire>>>::default());
        let shared = wire.clone();
        let server = Server::start(move |request: Request<Bytes>| {
            let (client, wire) = (client.clone(), shared.clone());
            async move {
                let is_read = request.method() == Method::GET;
                let Ok(answer) = client.execute(request.try_into().unwrap()).await else {
                    return reply(502, "");
                };
                let (code, body) = (answer.status().as_u16(), answer.bytes().await.unwrap_or_default());
                let tripped = wire.lock().take_if(|wire| {
                    wire.calls_left -= usize::from(wire.counts_reads || !is_read);
                    wire.calls_left == 0
                });
                if tripped.is_some_and(|wire| wire.tripped.send(()).is_ok()) {
                    std::future::pending::<()>().await;
                }
                reply(code, body)
            }
        });
        Self { server: server.await, wire }
    }

    /// The URL to give the operator.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Resolves when this many more calls have landed. The last gets no answer.
    pub fn after(&self, calls: usize, counts_reads: bool) -> oneshot::Receiver<()> {
        let (tripped, told) = oneshot::channel();
        *self.wire.lock() = Some(Wire { calls_left: calls, counts_reads, tripped });
        told
    }
}
