//! Telling the API server's requests from others', by the [`Tokens`] and [`Callers`] of one stored configuration.

use std::{net::IpAddr, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{
    callers::Callers,
    tokens::{Tokens, Verdict, WebhookPath},
};
use crate::Selection;

/// Anybody can cause a read, so they are at least this far apart.
const READ_INTERVAL: Duration = Duration::from_millis(250);
/// How long a review from an unknown address waits for its twin, which may have gone to another replica.
const TWIN_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Authenticator {
    pub(super) tokens: Mutex<Tokens>,
    pub(super) callers: watch::Sender<Callers>,
    /// Changes when the configuration is to be written: for a token, an address or the twins.
    pub(super) changes: watch::Sender<()>,
    configuration: Selection<Value>,
    /// Held during a read, which all the requests that wait for it then share.
    reads: tokio::sync::Mutex<Reads>,
}

/// When reads began.
#[derive(Default)]
struct Reads {
    last: Option<Instant>,
    last_finished: Option<Instant>,
}

impl Authenticator {
    pub(super) fn new(configuration: Selection<Value>, callers: Callers) -> Self {
        Self {
            tokens: Mutex::default(),
            callers: watch::Sender::new(callers),
            changes: watch::Sender::default(),
            configuration,
            reads: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn set_stored(&self, configuration: Option<&Value>) {
        let (configuration, now) = (configuration.unwrap_or(&Value::Null), Instant::now());
        self.tokens.lock().set_stored(configuration, now);
        self.callers.send_modify(|callers| callers.set_stored(configuration, now));
    }

    /// Whether the path is one that the API server has been given. `caller` is `None` for a trusted address.
    pub(super) async fn admits(&self, path: &WebhookPath, caller: Option<IpAddr>) -> bool {
        let judge = || self.tokens.lock().judge(path, caller, Instant::now());
        let mut verdict = judge();
        if verdict == Verdict::Unknown {
            // The API server may learn of another replica's write sooner than our watch does.
            self.read().await;
            verdict = judge();
        }
        if verdict == Verdict::AdmitAndRotate {
            self.changes.send_replace(());
        }
        verdict != Verdict::Unknown
    }

    /// Records the address from which a twin was called.
    pub(super) fn learn(&self, address: IpAddr) {
        if self.callers.send_if_modified(|callers| callers.learn(address)) {
            self.changes.send_replace(());
        }
    }

    /// Whether an API server has called from this address. If none has, the twins are registered to find out.
    pub(super) async fn recognizes(&self, address: IpAddr) -> bool {
        if self.callers.borrow().knows(address) {
            return true;
        }
        let mut callers = self.callers.subscribe();
        if timeout(TWIN_WAIT, callers.wait_for(|it| it.knows(address))).await.is_ok() {
            return true;
        }
        // Our watch may be behind another replica's write.
        self.read().await;
        if self.callers.borrow().knows(address) {
            return true;
        }
        if self.callers.send_if_modified(|callers| callers.request_check(Instant::now())) {
            tracing::info!(%address, "checking whether a new caller of the webhooks is an API server");
            self.changes.send_replace(());
        }
        false
    }

    /// The API server has given up on a call, and so has quoted this path to a user.
    pub(super) fn expose(&self, path: &WebhookPath) {
        if self.tokens.lock().expose(path) {
            self.changes.send_replace(());
        }
    }

    /// Returns once a read that began after this call has ended.
    async fn read(&self) {
        let asked = Instant::now();
        let mut reads = self.reads.lock().await;
        if reads.last_finished.is_some_and(|began| began > asked) {
            return;
        }
        sleep_until(reads.last.map_or(asked, |began| began + READ_INTERVAL)).await;
        reads.last = Some(Instant::now());
        match self.configuration.list().await.and_then(|listing| listing.decode()) {
            Ok(found) => self.set_stored(found.first()),
            Err(error) => tracing::debug!(%error, "cannot read the webhook configuration"),
        }
        reads.last_finished = reads.last;
    }
}
