//! A proxy in front of a real API server that breaks things on request, and records what went by.
//!
//! ```text
//! client ── listener (freeze, cut, refuse) ── exchange (log, rules, write stop) ── server
//!                                   └── body (events, edits, cuts) ──┘
//! ```

mod body;
mod chaos;
mod error_reply;
mod exchange;
mod fault;
mod listener;
mod request;
mod state;

use std::sync::Arc;

use kube::{Client, Config};
use tokio::time::Instant;

pub use self::{
    chaos::Chaos,
    error_reply::ErrorReply,
    fault::{After, Fault, Rule},
    request::{Match, Request, Verb},
};
use self::{
    exchange::Upstream,
    fault::Flow,
    listener::Port,
    state::{Shared, Valve, WriteStop, turn},
};
use crate::{Error, error::must, kubeconfig, pki::Authority};

/// A loopback proxy that injects faults between a client and a real API server.
///
/// It speaks TLS with HTTP/2 and HTTP/1.1, runs on the tokio runtime that started it, and stops when dropped.
/// It never compresses, and carries no upgraded connections (`exec`, `port-forward`).
///
/// ```no_run
/// use trimtab_testkit::{ControlPlane, ErrorReply, Fault, FaultProxy, Match, Verb};
///
/// # async fn test() -> Result<(), trimtab_testkit::Error> {
/// let proxy = FaultProxy::start(ControlPlane::shared().await.config()).await?;
/// let pod_watches = Match::verb(Verb::Watch).resource("pods");
/// proxy.inject(&pod_watches, Fault::status(ErrorReply::new(429).retry_after(1)).times(2));
/// // Run the code under test with `proxy.config()`, then:
/// proxy.watches(&pod_watches).expire();
/// # Ok(()) }
/// ```
pub struct FaultProxy {
    config: Config,
    port: Arc<Port>,
    shared: Arc<Shared>,
}

impl FaultProxy {
    /// Starts a proxy to the server of `upstream`.
    #[expect(clippy::unused_async, reason = "being async ensures that there is a runtime")]
    pub async fn start(upstream: Config) -> Result<Self, Error> {
        let authority = Authority::load(&Authority::generate()?)?;
        let port = Arc::new(Port::new().map_err(Error::io("listen on", "127.0.0.1"))?);
        let shared = Arc::new(Shared::new(Upstream::new(&upstream)?));

        let mut config = kubeconfig::loopback(port.address.port(), &authority);
        config.default_namespace = upstream.default_namespace;
        config.headers = upstream.headers;
        config.auth_info = upstream.auth_info;
        // TLS ends here, so the client shows a certificate of ours to be given the use of the real one.
        let auth = &mut config.auth_info;
        auth.client_key = None;
        if auth.client_certificate.take().is_some() || auth.client_certificate_data.is_some() {
            config = kubeconfig::with_identity(config, &authority.client("client", &[])?);
        }
        shared.spawn(listener::accept_forever(port.clone(), listener::tls(&authority)?, shared.clone()));
        Ok(Self { config, port, shared })
    }

    /// A configuration that reaches the server through the proxy, as the same user, without retries.
    /// If you give it a token, the server sees that token alone.
    pub fn config(&self) -> Config {
        self.config.clone()
    }

    /// A new client for [`config`](Self::config).
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn client(&self) -> Client {
        must(Client::try_from(self.config()))
    }

    /// Applies `fault` to `requests` from now on. Rules apply in the order that they were added.
    pub fn inject(&self, requests: &Match, fault: Fault) -> Rule {
        let rule = Rule::new(requests.clone(), fault);
        self.shared.faults.lock().rules.push(rule.clone());
        rule
    }

    /// The watches among `requests` that are open now.
    pub fn watches(&self, requests: &Match) -> Watches {
        Watches(self.shared.watches(requests))
    }

    /// Blackholes the open connections, pings included, with no FIN or RST. New connections work.
    pub fn freeze_connections(&self) {
        self.shared.set_connections(Flow::Frozen);
    }

    /// Freezes the open connections, and new ones before their TLS handshake.
    pub fn freeze_network(&self) {
        self.shared.faults.lock().new_connections = Flow::Frozen;
        self.freeze_connections();
    }

    /// Closes the connections that are open now.
    pub fn cut_connections(&self) {
        self.shared.set_connections(Flow::Cut);
    }

    /// Closes the open connections and refuses new ones, like a server that is down.
    pub fn refuse_connections(&self) {
        self.port.close();
        self.cut_connections();
    }

    /// Injects random faults until healed.
    pub fn chaos(&self, chaos: Chaos) {
        self.inject(&chaos.requests, Fault::random(chaos.seed, chaos.rate));
        let (shared, healed) = (self.shared.clone(), self.shared.faults().healed);
        self.shared.spawn(healed.clone().run_until_cancelled_owned(async move {
            for fault in chaos.watch_faults() {
                tokio::time::sleep(fault.after).await;
                let watches = shared.watches(&chaos.requests);
                // Under the lock that healing takes, so that nothing is frozen after it.
                let faults = shared.faults.lock();
                if !watches.is_empty() && faults.healed == healed {
                    turn(&watches[fault.index % watches.len()], fault.flow);
                }
            }
        }));
    }

    /// Makes it as if the client died just as its Nth write among `counted` landed, counting from now.
    ///
    /// Only writes that the server accepts count. The last one gets no reply, and no later request of any
    /// kind reaches the server, until healed. The future resolves when that write has landed, and never if it
    /// does not; the stop is in force whether or not it is polled.
    pub fn stop_after_writes(&self, writes: usize, counted: &Match) -> impl Future<Output = ()> + use<> {
        let stop = Arc::new(WriteStop::new(writes, counted.clone()));
        self.shared.faults.lock().stop = Some(stop.clone());
        async move { _ = stop.remaining.subscribe().wait_for(|&remaining| remaining == 0).await }
    }

    /// Ends every fault: removes the rules, the chaos and the write stop, thaws what is frozen, drops the
    /// requests that hang, and accepts connections. An open watch keeps its edits until it ends.
    ///
    /// # Panics
    /// If the port cannot be opened again.
    pub fn heal(&self) {
        self.shared.heal();
        must(self.port.open().map_err(Error::io("listen on", self.port.address.to_string())));
    }

    /// The logged requests among `requests`, oldest first. The log holds the last 100,000.
    pub fn requests(&self, requests: &Match) -> Vec<Request> {
        let mut logged: Vec<_> = self.shared.log.lock().iter().map(|entry| entry.lock().clone()).collect();
        logged.retain(|request| requests.covers(request));
        logged
    }

    /// How many [`requests`](Self::requests) there are.
    pub fn count(&self, requests: &Match) -> usize {
        self.requests(requests).len()
    }

    /// Empties the log.
    pub fn clear_log(&self) {
        self.shared.log.lock().clear();
    }

    /// Awaits `pass`, and asserts that no write among `requests` was attempted meanwhile.
    /// `Match::any().except("leases")` allows for leader election.
    ///
    /// # Panics
    /// If there was one, listing them all.
    pub async fn assert_no_writes<T>(&self, requests: &Match, pass: impl Future<Output = T>) -> T {
        let start = Instant::now();
        let outcome = pass.await;
        let writes = self.requests(&requests.clone().when(move |it| it.is_write() && it.time >= start));
        assert!(writes.is_empty(), "one more pass should write nothing, but sent {writes:#?}");
        outcome
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.port.close();
        self.shared.dropped.cancel();
    }
}

/// Some watches that were open when [`FaultProxy::watches`] was called.
///
/// Each method but `count` panics if there are none, since a test would then pass without having met its fault.
pub struct Watches(Vec<Valve>);

impl Watches {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Breaks them off, so that the client sees an error.
    pub fn cut(&self) {
        self.set(Flow::Cut);
    }

    /// Ends them cleanly, as the server does at its timeout.
    pub fn end(&self) {
        self.set(Flow::Ended);
    }

    /// Sends an `ERROR` event with the code 410, and ends them.
    pub fn expire(&self) {
        self.set(Flow::Expired);
    }

    /// Holds their events back. The connection stays alive, and answers pings.
    pub fn freeze(&self) {
        self.set(Flow::Frozen);
    }

    /// Delivers what was held back, and carries on.
    pub fn thaw(&self) {
        self.set(Flow::Open);
    }

    fn set(&self, flow: Flow) {
        assert!(!self.0.is_empty(), "no such watch is open through the proxy: wait until count() is above 0");
        for valve in &self.0 {
            turn(valve, flow);
        }
    }
}
