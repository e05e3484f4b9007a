//! What the proxy's handle and its tasks share: the faults in force, what is open, and the log.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use super::{Match, Request, Rule, exchange::Upstream, fault::Flow};

/// The log keeps the newest requests, up to this many.
const LOG_LIMIT: usize = 100_000;

pub(super) type Valve = watch::Sender<Flow>;

/// The faults in force since the last `heal`.
#[derive(Clone, Default)]
pub(super) struct ActiveFaults {
    pub(super) rules: Vec<Rule>,
    pub(super) stop: Option<Arc<WriteStop>>,
    pub(super) new_connections: Flow,
    pub(super) healed: CancellationToken,
}

pub(super) struct Shared {
    pub(super) upstream: Upstream,
    pub(super) faults: Mutex<ActiveFaults>,
    pub(super) dropped: CancellationToken,
    runtime: Handle,
    connections: Mutex<Vec<Valve>>,
    /// Bodies under way; those of watches with their request.
    bodies: Mutex<Vec<(Option<Arc<Request>>, Valve)>>,
    pub(super) log: Mutex<VecDeque<Arc<Mutex<Request>>>>,
}

impl Shared {
    pub(super) fn new(upstream: Upstream) -> Self {
        Self {
            upstream,
            faults: Mutex::default(),
            dropped: CancellationToken::new(),
            runtime: Handle::current(),
            connections: Mutex::default(),
            bodies: Mutex::default(),
            log: Mutex::default(),
        }
    }

    /// Runs `task` until the proxy is dropped.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        self.runtime.spawn(self.dropped.clone().run_until_cancelled_owned(task))
    }

    /// A copy, so that no lock is held while a test's closures run.
    pub(super) fn faults(&self) -> ActiveFaults {
        self.faults.lock().clone()
    }

    pub(super) fn heal(&self) {
        std::mem::take(&mut *self.faults.lock()).healed.cancel();
        self.set_connections(Flow::Open);
        for (_, valve) in &*self.bodies.lock() {
            turn(valve, Flow::Open);
        }
    }

    pub(super) fn log(&self, request: Request) -> Arc<Mutex<Request>> {
        let entry = Arc::new(Mutex::new(request));
        let mut log = self.log.lock();
        if log.len() == LOG_LIMIT {
            log.pop_front();
        }
        log.push_back(entry.clone());
        entry
    }

    pub(super) fn register_connection(&self) -> watch::Receiver<Flow> {
        // Held throughout, so that a freeze or a healing sees either the connection or none of it.
        let faults = self.faults.lock();
        let (valve, flow) = watch::channel(faults.new_connections);
        let mut connections = self.connections.lock();
        connections.retain(|valve| !valve.is_closed());
        connections.push(valve);
        flow
    }

    pub(super) fn set_connections(&self, flow: Flow) {
        for valve in &*self.connections.lock() {
            turn(valve, flow);
        }
    }

    pub(super) fn register_body(&self, watch: Option<Request>, valve: Valve) {
        let mut bodies = self.bodies.lock();
        bodies.retain(|(_, valve)| !valve.is_closed());
        bodies.push((watch.map(Arc::new), valve));
    }

    /// The open watches that `requests` covers, oldest first.
    pub(super) fn watches(&self, requests: &Match) -> Vec<Valve> {
        let bodies = self.bodies.lock().clone();
        let covered =
            bodies.into_iter().filter(|(watch, _)| watch.as_ref().is_some_and(|it| requests.covers(it)));
        let valves = covered.map(|(_, valve)| valve);
        valves.filter(|valve| !valve.is_closed() && is_live(*valve.borrow())).collect()
    }
}

fn is_live(flow: Flow) -> bool {
    matches!(flow, Flow::Open | Flow::Frozen)
}

/// Changes a flow, unless it is already ending.
pub(super) fn turn(valve: &Valve, to: Flow) {
    valve.send_if_modified(|flow| is_live(*flow) && std::mem::replace(flow, to) != to);
}

/// Allows a number of writes. Each takes a permit and returns it on failure, so concurrent ones cannot overshoot.
pub(super) struct WriteStop {
    pub(super) counted: Match,
    pub(super) remaining: watch::Sender<usize>,
    permits: Arc<Semaphore>,
}

impl WriteStop {
    pub(super) fn new(writes: usize, counted: Match) -> Self {
        let permits = Arc::new(Semaphore::new(writes.min(Semaphore::MAX_PERMITS)));
        Self { counted, remaining: watch::Sender::new(writes), permits }
    }

    pub(super) fn reached(&self) -> bool {
        *self.remaining.borrow() == 0
    }

    pub(super) async fn turn(&self) -> Option<WriteTurn> {
        let permit = self.permits.clone().acquire_owned().await.ok()?;
        Some(WriteTurn { permit, remaining: self.remaining.clone() })
    }
}

pub(super) struct WriteTurn {
    permit: OwnedSemaphorePermit,
    remaining: watch::Sender<usize>,
}

impl WriteTurn {
    /// Counts the write, and tells whether it was the last.
    pub(super) fn landed(self) -> bool {
        self.permit.forget();
        let mut was_last = false;
        self.remaining.send_modify(|remaining| {
            *remaining -= 1;
            was_last = *remaining == 0;
        });
        was_last
    }
}
