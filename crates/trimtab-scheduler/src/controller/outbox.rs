//! The writes in flight, and which goes next: what the core decided, then why pods wait, then Events.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use foldhash::HashSet;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;
use trimtab::Key;

use super::writes::Executor;
use crate::{
    action::{Action, Notice, Outcome, PodRef, Write},
    dialects::Core,
    facts::Text,
};

/// Enough to keep an API server busy across its round trips to etcd.
const MAX_WRITES: usize = 64;
const MAX_EXPLANATIONS: usize = 8;
/// Events that wait behind bindings. Beyond this the oldest is dropped, with a line in the log.
const MAX_EVENTS: usize = 50_000;
/// The pause before a pod's condition is written again, after a write that failed.
const EXPLAIN_AGAIN: Duration = Duration::from_secs(1);

pub enum Report {
    Acted(Box<Action>, Outcome),
    /// With the pod, if it is to be looked at again.
    Explained(Option<Key>),
    RecorderHasRoom,
}

enum Event {
    Scheduled(Text),
    Warning(&'static str, Text),
}

pub struct Outbox {
    executor: Executor,
    in_flight: FuturesUnordered<BoxFuture<'static, Report>>,
    writes: usize,
    explanations: usize,
    awaits_recorder: bool,
    unexplained: VecDeque<Key>,
    is_unexplained: HashSet<Key>,
    events: VecDeque<(PodRef, Event)>,
    /// When the allowance of `kubernetes.burst` writes is full again.
    burst_refilled: Instant,
}

impl Outbox {
    pub fn new(executor: Executor) -> Self {
        Self {
            executor,
            in_flight: FuturesUnordered::new(),
            writes: 0,
            explanations: 0,
            awaits_recorder: false,
            unexplained: VecDeque::new(),
            is_unexplained: HashSet::default(),
            events: VecDeque::new(),
            burst_refilled: Instant::now(),
        }
    }

    /// Starts all that it may. If the rate limit holds something back, it returns until when.
    pub fn send(&mut self, core: &mut Core) -> Option<Instant> {
        for notice in core.take_notices() {
            match notice {
                Notice::Waiting(key) => self.explain_later(key),
                Notice::Warning { pod, reason, note } => {
                    self.record_later(pod, Event::Warning(reason, note.into()));
                }
            }
        }
        let (now, settings) = (Instant::now(), &core.state().config.settings);
        let interval = Duration::from_secs(1) / settings.qps.max(1);
        let burst = interval.saturating_mul(settings.burst.saturating_sub(1));
        loop {
            let wait = self.burst_refilled.saturating_duration_since(now).saturating_sub(burst);
            if !wait.is_zero() {
                return Some(now + wait);
            }
            if !self.send_one(core) {
                return None;
            }
            self.burst_refilled = self.burst_refilled.max(now) + interval;
        }
    }

    fn send_one(&mut self, core: &mut Core) -> bool {
        if self.writes == MAX_WRITES {
            return false;
        }
        if let Some(action) = core.take_action() {
            let (executor, config) = (self.executor.clone(), core.state().config.clone());
            self.writes += 1;
            self.in_flight.push(Box::pin(async move {
                let outcome = executor.perform(&action, &config).await;
                Report::Acted(Box::new(action), outcome)
            }));
            return true;
        }
        while self.explanations < MAX_EXPLANATIONS
            && let Some(key) = self.unexplained.pop_front()
        {
            self.is_unexplained.remove(&key);
            let state = core.state();
            let explain =
                |it: Arc<_>| self.executor.explain(&key, &it, state.shown_place(&key), state.outlook(&key));
            let Some(write) = state.wait_reason(&key).and_then(explain) else {
                continue;
            };
            self.explanations += 1;
            self.in_flight.push(Box::pin(async move {
                let again = write.await.inspect_err(
                    |error| tracing::debug!(%error, "cannot update a pod's condition; retrying"),
                );
                if again.is_err() {
                    tokio::time::sleep(EXPLAIN_AGAIN).await;
                }
                Report::Explained(again.unwrap_or(true).then_some(key))
            }));
            return true;
        }
        self.record_one()
    }

    fn record_one(&mut self) -> bool {
        if self.events.is_empty() || self.awaits_recorder {
            return false;
        }
        let recorder = self.executor.context.recorder().clone();
        if recorder.room().now_or_never().is_none() {
            self.awaits_recorder = true;
            self.in_flight
                .push(Box::pin(async move { recorder.room().map(|()| Report::RecorderHasRoom).await }));
            return false;
        }
        match self.events.pop_front() {
            Some((pod, Event::Scheduled(node))) => {
                let message = format!("Successfully assigned {} to node {node}", pod.key);
                recorder.normal(&pod, "Scheduled", &message);
            }
            Some((pod, Event::Warning(reason, note))) => recorder.warning(&pod, reason, &note),
            None => {}
        }
        true
    }

    fn explain_later(&mut self, key: Key) {
        if self.is_unexplained.insert(key.clone()) {
            self.unexplained.push_back(key);
        }
    }

    fn record_later(&mut self, pod: PodRef, event: Event) {
        if self.events.len() == MAX_EVENTS
            && let Some((pod, _)) = self.events.pop_front()
        {
            tracing::debug!(pod = %pod.key, "an Event is dropped, since too many wait");
        }
        self.events.push_back((pod, event));
    }

    /// The next write to end, or `None` if none is under way. Cancel-safe.
    pub async fn next(&mut self) -> Option<Report> {
        self.in_flight.next().await
    }

    pub fn handle_report(&mut self, report: Report, core: &mut Core) {
        match report {
            Report::Acted(action, outcome) => {
                self.writes -= 1;
                let event = match (&action.write, &outcome) {
                    (Write::Bind { node, .. }, Outcome::Done) => Some(Event::Scheduled(node.clone())),
                    (Write::Preempt { message }, Outcome::Done) => {
                        Some(Event::Warning("Preempted", message.clone()))
                    }
                    (Write::Fail { reason, message, .. }, Outcome::Done) => {
                        Some(Event::Warning(reason, message.clone()))
                    }
                    (_, Outcome::Done) => None,
                    (
                        _,
                        Outcome::Refused(cause)
                        | Outcome::StepRefused(_, cause)
                        | Outcome::NoLoan(cause)
                        | Outcome::Unclear(cause),
                    ) => {
                        tracing::warn!(pod = %action.pod.key, cause, "a write failed");
                        None
                    }
                };
                if let Some(event) = event {
                    self.record_later(action.pod.clone(), event);
                }
                core.done(*action, &outcome);
            }
            Report::Explained(again) => {
                self.explanations -= 1;
                if let Some(key) = again {
                    self.explain_later(key);
                }
            }
            Report::RecorderHasRoom => self.awaits_recorder = false,
        }
    }
}
