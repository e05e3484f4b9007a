//! One reader's access to a cache: whether a read is allowed, how long it waits, and its errors.

use std::{pin::pin, sync::Arc, time::Duration};

use itertools::Itertools;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cache, Command, ManagedFields, Pretend,
    health::{Health, is_throttled},
    shared::State,
    store::Store,
};
use crate::{Error, ErrorKind, InformerStatus, Key, ResourceType, Result, time};

/// One reader's options on a shared cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ReadOptions {
    pub(crate) optional: bool,
    pub(crate) managed_fields: ManagedFields,
}

impl ReadOptions {
    fn are_met_by(self, health: &Health) -> bool {
        (health.listed && health.managed_fields >= self.managed_fields) || (health.absent && self.optional)
    }
}

/// Whether a cache is safe to reconcile from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    Waiting,
    OutOfScope,
}

#[derive(Clone, Copy, derive_more::Display)]
pub(crate) enum Span<'a> {
    Key(&'a Key),
    #[display("in namespace {_0}")]
    Namespace(&'a str),
    #[display("")]
    All,
}

pub(crate) struct Running {
    pub(crate) cache: Arc<Cache>,
    pub(crate) task: AbortOnDropHandle<()>,
}

/// An informer without its type. It keeps the cache running.
#[derive(Clone)]
pub(crate) struct Handle {
    running: Arc<Running>,
    options: ReadOptions,
}

impl Handle {
    pub(crate) fn new(running: Arc<Running>, options: ReadOptions) -> Self {
        Self { running, options }
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.running.cache
    }

    /// A handle whose reads wait until the cache keeps `managedFields`, which it does from now on.
    pub(crate) fn keeping_managed_fields(&self) -> Self {
        let managed_fields = self.options.managed_fields.max(ManagedFields::Hidden);
        self.cache().keep_managed_fields(managed_fields);
        Self { running: self.running.clone(), options: ReadOptions { managed_fields, ..self.options } }
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.running, &other.running)
    }

    /// The keys of whatever is cached, synced or not.
    pub(crate) fn keys(&self) -> Vec<Key> {
        self.cache().state.read().store.entries(None).map(|entry| entry.key.clone()).collect()
    }

    /// Why `span` cannot be read, if it cannot.
    fn read_error(&self, state: &State, span: Span<'_>) -> Option<ErrorKind> {
        if state.stopped {
            return Some(ErrorKind::Stopped);
        }
        let Some(parts) = state.parts.as_ref().filter(|_| state.pretend != Some(Pretend::Unsynced)) else {
            return Some(ErrorKind::NotSynced(self.cache().scope.error()));
        };
        let unmet = |health: &&Health| !self.options.are_met_by(health);
        let covering = match span {
            Span::Key(key) => state.covering(key.namespace()),
            Span::Namespace(namespace) => state.covering(Some(namespace)),
            Span::All => {
                let worst = parts.values().filter(unmet).max_by_key(|health| health.error.is_some());
                return worst.map(|health| ErrorKind::NotSynced(health.error.clone()));
            }
        };
        match covering {
            Some(health) => unmet(&health).then(|| ErrorKind::NotSynced(health.error.clone())),
            None => Some(ErrorKind::OutOfScope),
        }
    }

    fn error_in(&self, verb: &str, span: Span<'_>, kind: ErrorKind) -> Error {
        Error::new(self.cache().api.describe(verb, &self.cache().query.resource, span), kind)
    }

    /// Reads what the cache shows now.
    pub(crate) fn peek<R>(&self, span: Span<'_>, read: impl FnOnce(&Store) -> R) -> Result<R> {
        let state = self.cache().state.read();
        match self.read_error(&state, span) {
            None => Ok(read(&state.store)),
            Some(kind) => Err(self.error_in("read", span, kind)),
        }
    }

    /// Reads once `span` is synced and shows our earlier writes.
    pub(crate) async fn read<R>(&self, span: Span<'_>, read: impl Fn(&Store) -> R) -> Result<R> {
        let limit = self.cache().api.settings().read_wait;
        let mut asked = None;
        let attempt = |state: &State| {
            if let Some(kind) = self.read_error(state, span) {
                return Err(kind);
            }
            let behind = !state.barriers.is_empty() && {
                let asked = *asked.get_or_insert_with(Instant::now);
                match span {
                    Span::Key(key) => state.barriers.holds_key(key, asked),
                    Span::Namespace(namespace) => state.barriers.holds_namespace(Some(namespace), asked),
                    Span::All => state.barriers.holds_namespace(None, asked),
                }
            };
            if behind { Err(ErrorKind::Behind(limit)) } else { Ok(read(&state.store)) }
        };
        // A watch that is failing will not sync within the wait, so its error is given at once.
        let is_transient =
            |kind: &ErrorKind| matches!(kind, ErrorKind::Behind(_) | ErrorKind::NotSynced(None));
        self.retry(limit, attempt, is_transient).await.map_err(|kind| self.error_in("read", span, kind))
    }

    /// This version of an object with all its fields. If it is our own write, waits up to `limit` for it.
    pub(crate) async fn whole(
        &self,
        resource: &ResourceType,
        key: &Key,
        version: &str,
        limit: Duration,
    ) -> Option<serde_json::Value> {
        let (query, asked) = (&self.cache().query, Instant::now());
        if query.resource != *resource || query.metadata_only {
            return None;
        }
        let attempt =
            |state: &State| match state.store.get(key).filter(|slot| slot.entry.version() == version) {
                None if state.barriers.holds_key(key, asked) => Err(ErrorKind::Behind(limit)),
                found => Ok(found.map(|slot| slot.entry.clone())),
            };
        self.retry(limit, attempt, |_| true).await.ok()??.to_value()
    }

    /// Waits for the first list of every namespace, through errors unless `stop_on_error`.
    pub(crate) async fn wait_synced(&self, limit: Duration, stop_on_error: bool) -> Result<()> {
        let attempt = |state: &State| self.read_error(state, Span::All).map_or(Ok(()), Err);
        let is_fatal = |error: &Error| stop_on_error && !is_throttled(error);
        let is_transient = |kind: &ErrorKind| matches!(kind, ErrorKind::NotSynced(error) if !error.as_ref().is_some_and(is_fatal));
        self.retry(limit, attempt, is_transient).await.map_err(|kind| self.error_in("sync", Span::All, kind))
    }

    pub(crate) async fn catch_up(&self, limit: Duration) -> Result<()> {
        let since = Some(Instant::now());
        self.cache().command(Command::CatchUp);
        let attempt = |state: &State| match self.read_error(state, Span::All) {
            Some(kind) => Err(kind),
            None if state.parts.iter().flatten().all(|(_, health)| health.confirmed_at >= since) => Ok(()),
            None => Err(ErrorKind::Timeout(limit)),
        };
        let is_transient = |kind: &ErrorKind| !matches!(kind, ErrorKind::Stopped);
        self.retry(limit, attempt, is_transient)
            .await
            .map_err(|kind| self.error_in("catch up with", Span::All, kind))
    }

    /// Retries after each change, until `attempt` succeeds, fails permanently or times out.
    async fn retry<R>(
        &self,
        limit: Duration,
        mut attempt: impl FnMut(&State) -> Result<R, ErrorKind>,
        is_transient: impl Fn(&ErrorKind) -> bool,
    ) -> Result<R, ErrorKind> {
        let cache = self.cache();
        let (mut deadline, mut waiter) = (None, None);
        loop {
            // Created before the attempt, so that no wake-up is lost.
            let changed = pin!(cache.changed.notified());
            let result = attempt(&cache.state.read());
            let now = match result {
                Err(ref kind) if is_transient(kind) => Instant::now(),
                done => return done,
            };
            let deadline = *deadline.get_or_insert_with(|| time::after(now, limit));
            if now >= deadline {
                return result;
            }
            if matches!(result, Err(ErrorKind::Behind(_))) {
                waiter.get_or_insert_with(|| cache.api.waiters().join());
            }
            // A labelled scope's errors are in another cache, which does not wake us.
            let _ = timeout_at(deadline.min(now + Duration::from_secs(1)), changed).await;
        }
    }

    /// Whether `namespace`, or else the whole scope, is synced, fresh and caught up as of `since`.
    pub(crate) fn readiness(
        &self,
        namespace: Option<&str>,
        since: Option<Instant>,
        now: Instant,
    ) -> Readiness {
        let state = self.cache().state.read();
        let Some(parts) = state.parts.as_ref().filter(|_| !state.stopped && state.pretend.is_none()) else {
            return Readiness::Waiting;
        };
        let stale_after = self.cache().api.settings().stale_after;
        let is_ready = |health: &Health| {
            self.options.are_met_by(health)
                && health.current_at.is_some_and(|time| now.saturating_duration_since(time) <= stale_after)
                && health.confirmed_at >= since
        };
        let ready = match (state.covering(namespace), namespace) {
            (Some(health), _) => is_ready(health),
            (None, Some(_)) => return Readiness::OutOfScope,
            (None, None) => parts.values().all(is_ready),
        };
        drop(state);
        if ready {
            return Readiness::Ready;
        }
        // A cache can join a controller, with its cluster, after the term began.
        if self.cache().last_catch_up() < since {
            self.cache().command(Command::CatchUp);
        }
        Readiness::Waiting
    }

    /// The resourceVersion of the namespace that is furthest behind.
    pub(crate) fn progress(&self) -> Option<u128> {
        self.cache().state.read().parts.as_ref()?.values().map(|health| health.progress).min()?
    }

    pub(super) fn error(&self) -> Option<Error> {
        self.cache().error(&self.cache().state.read())
    }
}

impl Cache {
    fn error(&self, state: &State) -> Option<Error> {
        state
            .parts
            .iter()
            .flatten()
            .find_map(|(_, health)| health.error.clone())
            .or_else(|| self.scope.error())
    }

    pub(crate) fn status(&self) -> InformerStatus {
        let state = self.state.read();
        let parts = || state.parts.iter().flatten();
        let stale_after = self.api.settings().stale_after;
        let synced = state.parts.is_some()
            && state.pretend != Some(Pretend::Unsynced)
            && parts().all(|(_, health)| health.listed || health.absent);
        let oldest = parts().filter_map(|(_, health)| health.current_at).min();
        let mut age = oldest.map_or(Duration::ZERO, |time| time.elapsed());
        if state.pretend == Some(Pretend::Stale) {
            age += stale_after + Duration::from_secs(1);
        }
        let undecodable = state.store.entries(None).filter(|entry| entry.is_undecodable());
        let selection = [
            ("namespaces", parts().filter_map(|(part, _)| part.namespace()).join(",")),
            ("labels", self.query.labels.to_string()),
            ("fields", self.query.fields.to_string()),
            ("only", if self.query.metadata_only { "metadata".to_owned() } else { String::new() }),
        ];
        let selection = selection.iter().filter(|(_, text)| !text.is_empty());
        InformerStatus {
            cluster: self.api.name().to_owned(),
            resource: self.query.resource.clone(),
            selection: selection.map(|(name, text)| format!("{name} {text}")).join("; "),
            objects: state.store.len(),
            synced,
            absent: parts().any(|(_, health)| health.absent),
            age: synced.then_some(age),
            stale: synced && age > stale_after,
            error: self.error(&state),
            relists: state.relists,
            undecodable: undecodable.map(|entry| entry.key.clone()).sorted().collect(),
        }
    }
}
