//! Telling the API server's requests from others', by the [`Tokens`] of one stored configuration.

use std::{net::IpAddr, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::tokens::{Tokens, Verdict, WebhookPath};
use crate::Selection;

/// Anybody can cause a read, so they are at least this far apart.
const READ_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Authenticator {
    pub(super) tokens: Mutex<Tokens>,
    /// Changes when a token is to be replaced.
    pub(super) exposures: watch::Sender<()>,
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
    pub(super) fn new(configuration: Selection<Value>) -> Self {
        Self {
            tokens: Mutex::default(),
            exposures: watch::Sender::default(),
            configuration,
            reads: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn set_stored(&self, configuration: Option<&Value>) {
        self.tokens.lock().set_stored(configuration.unwrap_or(&Value::Null), Instant::now());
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
            self.exposures.send_replace(());
        }
        verdict != Verdict::Unknown
    }

    /// The API server has given up on a call, and so has quoted this path to a user.
    pub(super) fn expose(&self, path: &WebhookPath) {
        if self.tokens.lock().expose(path) {
            self.exposures.send_replace(());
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
