//! Controllers: sources put keys in a queue, and a reconciler is run for each.
//!
//! This file is the reconciler and the builder. [`dispatch`] runs what they describe.

mod changes;
mod dispatch;
mod gate;
mod objects;
pub mod predicate;
pub(crate) mod ready;
mod source;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};

use self::gate::{Feed, Gate};
pub use self::{
    changes::{Changes, ObjectKey},
    objects::{Cleanup, ObjectReconciler},
    source::Source,
};

use crate::{
    Cached, ConfigError, Context, Failure, Informer, Key, Queue, QueueKey, queue::Policy, time::Rate,
};

/// Reconciles one key. The key's object may not exist.
pub trait Reconciler<K = Key>: Send + Sync + 'static {
    /// Runs once for any number of changes, and never twice at the same time for one key.
    /// It is cancelled, at any `await`, when it times out or the Lease is lost.
    fn reconcile(&self, key: K, context: &Context) -> impl Future<Output = Result<Action, Failure>> + Send;
}

/// The result of a successful reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Nothing, until something changes.
    Done,
    /// Another run after this delay, of at most a year, or sooner if something changes.
    RequeueAfter(Duration),
}

type Reconcile<K> = Arc<dyn Fn(K, Context) -> BoxFuture<'static, Result<Action, Failure>> + Send + Sync>;

/// A reconciler, what wakes it, and how it is run. It starts when it is added to a
/// [`Manager`](crate::Manager) or a [`Component`](crate::Component).
///
/// No key runs until the informers named here are synced, nor while one that covers it is stale.
#[must_use]
pub struct Controller<K = Key> {
    name: Arc<str>,
    reconcile: Reconcile<K>,
    queue: Queue<K>,
    sources: Vec<Source<K>>,
    /// Shared with the sources of `owns`, which may be declared first.
    primary: Arc<OnceLock<Feed>>,
    secondary: Vec<Feed>,
    /// The keys of a resync.
    all_keys: Box<dyn Fn() -> Vec<K> + Send + Sync>,
    needs_primary: bool,
    problem: Option<&'static str>,
    policy: Policy,
    workers: usize,
    timeout: Duration,
    resync: Duration,
    drain: bool,
}

impl<K: QueueKey> Controller<K> {
    /// A controller that gives keys to `reconciler`. The name labels its logs and metrics.
    pub fn new(name: &str, reconciler: impl Reconciler<K>) -> Self {
        let reconciler = Arc::new(reconciler);
        Self::from_fn(name, move |key, context| {
            let reconciler = reconciler.clone();
            async move { reconciler.reconcile(key, &context).await }
        })
    }

    /// A controller that gives keys to a closure.
    pub fn from_fn<F>(name: &str, reconcile: impl Fn(K, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action, Failure>> + Send + 'static,
    {
        Self {
            name: name.into(),
            reconcile: Arc::new(move |key, context| reconcile(key, context).boxed()),
            queue: Queue::new(),
            sources: Vec::new(),
            primary: Arc::default(),
            secondary: Vec::new(),
            all_keys: Box::new(Vec::new),
            needs_primary: false,
            problem: None,
            policy: Policy::default(),
            workers: 4,
            timeout: Duration::from_mins(5),
            resync: Duration::from_hours(10),
            drain: false,
        }
    }

    /// Queues the keys that `map` gives for each changed object. An update maps both the old and the
    /// new version, so whatever the object used to refer to is run too.
    pub fn watches<T: 'static, O, I>(
        mut self,
        changes: impl Into<Changes<T, O>>,
        map: impl Fn(&Cached<T>) -> I + Send + Sync + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = K>,
    {
        let changes = changes.into();
        self.secondary.push(changes.feed.clone());
        self.source(changes.into_source(false, move |object, keys| keys.extend(map(object))))
    }

    /// Names an informer that the reconciler reads but is not woken by, so that it waits for it too.
    pub fn reads<T>(mut self, informer: &Informer<T>) -> Self {
        self.secondary.push(Feed::One(informer.view()));
        self
    }

    /// Queues keys that come from outside Kubernetes.
    pub fn source(mut self, source: Source<K>) -> Self {
        self.sources.push(source);
        self
    }

    /// A handle on its queue.
    pub fn queue(&self) -> Queue<K> {
        self.queue.clone()
    }

    /// Uses a queue that was made ahead. No other running controller may use it.
    pub fn with_queue(mut self, queue: &Queue<K>) -> Self {
        self.queue = queue.clone();
        self
    }

    /// How many keys run at once. Default: 4. More hide the server's latency, and load it more.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// Cancels a run after this long, as a failure. Default: 5 minutes. A run that blocks its thread
    /// cannot be cancelled; at twice this time it fails the liveness probe.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The initial and maximum backoff of a failed key. Default: 5 ms and 1000 s. A change by another client retries
    /// the key at once; the failed reconcile's own writes do not.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.policy.backoff = (first, longest);
        self
    }

    /// Stops retrying a key after this many failures in a row, until its next event. Default: never.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.policy.max_attempts = attempts;
        self
    }

    /// Lets each key run `runs` times in a burst, and `runs` times in each `period` after that.
    /// Default: no limit. Runs over the limit are delayed, never dropped.
    pub fn rate_limit(mut self, runs: u32, period: Duration) -> Self {
        self.policy.rate = Some(Rate { burst: runs, interval: period / runs.max(1) });
        self
    }

    /// Waits until a key's events have paused for `quiet`, but no longer than `longest`. Default: no
    /// wait. It saves runs for a key that many objects wake, and delays each by `quiet`.
    /// [`Queue::add_after`] does not wait.
    pub fn debounce(mut self, quiet: Duration, longest: Duration) -> Self {
        self.policy.debounce = (quiet, longest);
        self
    }

    /// Runs every reconciled object about this often, at low priority. Default: 10 hours.
    /// It reads only the cache, and catches drift in what no watch covers.
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync = period;
        self
    }

    /// On a graceful stop, runs the keys that are due as well as finishing those that have started.
    /// Default: no, since the next leader runs every key anyway.
    pub fn drain_on_stop(mut self) -> Self {
        self.drain = true;
        self
    }

    fn check(&self) -> Result<(), ConfigError> {
        let Policy { backoff, debounce, rate, max_attempts } = self.policy;
        let problems = [
            (
                self.needs_primary && self.primary.get().is_none(),
                "`owns` needs `reconciles`, to know the owner's kind",
            ),
            (self.workers == 0, "workers must be at least 1"),
            (
                max_attempts == 0 || rate.is_some_and(|rate| rate.burst == 0),
                "max_attempts and rate_limit must be at least 1",
            ),
            (
                self.timeout.is_zero() || self.resync.is_zero(),
                "its timeout and resync period must be above zero",
            ),
            (
                backoff.0.is_zero() || backoff.0 > backoff.1,
                "the initial backoff must be above zero and at most the maximum",
            ),
            (debounce.0 > debounce.1, "the debounce's quiet time must not exceed its maximum"),
        ];
        match self.problem.or(problems.into_iter().find_map(|(found, problem)| found.then_some(problem))) {
            Some(problem) => Err(ConfigError::new("controller", format!("{}: {problem}", self.name))),
            None => Ok(()),
        }
    }
}

impl<K: ObjectKey> Controller<K> {
    /// Queues the key of each changed object. This is controller-runtime's `For`: a controller has one.
    pub fn reconciles<T: 'static>(mut self, changes: impl Into<Changes<T, K>>) -> Self {
        let changes = changes.into();
        if self.primary.set(changes.feed.clone()).is_err() {
            self.problem = Some("`reconciles` is given twice; use `watches` for the second");
        }
        let feed = changes.feed.clone();
        self.all_keys = Box::new(move || feed.keys());
        self.source(
            changes
                .into_source(true, |object, keys| keys.push(K::at(object.cluster(), object.key().clone()))),
        )
    }

    /// Queues the controlling owner of each changed object, if that is of the reconciled kind.
    pub fn owns<T: 'static>(mut self, changes: impl Into<Changes<T, K>>) -> Self {
        let primary = self.primary.clone();
        self.needs_primary = true;
        self.watches(changes, move |child| {
            let owner = changes::controller_of(child, &primary.get()?.resource(child.cluster())?)?;
            Some(K::at(child.cluster(), owner))
        })
    }
}

impl Controller<Key> {
    /// A controller that gives whole objects to `reconciler`, and looks after its finalizer.
    pub fn for_objects<R>(name: &str, objects: impl Into<Changes<R::Object>>, reconciler: R) -> Self
    where
        R: ObjectReconciler,
    {
        let objects = objects.into();
        if let Feed::One(informer) = &objects.feed {
            informer.declare_writes(R::FINALIZER.is_some(), R::REPORTS_READY);
        }
        let mut controller = Self::new(name, objects::ByKey { objects: objects.feed.clone(), reconciler });
        if R::FINALIZER.is_none() && objects::defines_cleanup::<R>() {
            controller.problem = Some("`cleanup` never runs without a `FINALIZER`");
        }
        controller.reconciles(objects)
    }
}
