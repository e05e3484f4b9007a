//! Runs a copy of the core ahead of time, in a cluster where every write succeeds at once and nothing else happens.

use std::{collections::BTreeMap, time::Duration};

use trimtab::Key;

use super::{Core, DeviceInput, Dialect, Input, PodId, Stage, Timer, queues::Submitter};
use crate::{
    action::{Action, GangWrite, Outcome, Write},
    facts::{PodClaim, Text},
    time::Time,
};

/// After the longest delay of a preemption, this leaves time for what follows from it.
const MARGIN: Duration = Duration::from_mins(1);
const MAX_HORIZON: Duration = Duration::from_hours(24);
/// A step of the clock is at least this, and a 64th of the time so far, which bounds the number of steps.
const MIN_STEP: Duration = Duration::from_millis(100);

/// How the scheduler ended a pod.
#[derive(Clone, Debug)]
pub enum Ending {
    Preempted(Option<Text>),
    Failed(Text),
}

pub type Endings = BTreeMap<Key, Ending>;

impl<D: Dialect> Core<D> {
    /// How far ahead a trial must run for every preemption to have come due.
    pub fn horizon(&self) -> Duration {
        let trims = self.state.config.partition.quota_preemption;
        let delays = self.state.queues.all.values().map(|it| {
            it.policy.preemption_delay.max(if trims {
                it.policy.quota_preemption_delay
            } else {
                Duration::ZERO
            })
        });
        delays.max().unwrap_or_default().saturating_add(MARGIN).min(MAX_HORIZON)
    }

    /// Only for a copy: it takes its own writes for done. `None` once `is_cancelled`.
    pub fn run_ahead(&mut self, horizon: Duration, is_cancelled: &dyn Fn() -> bool) -> Option<Endings> {
        self.state.is_trial = true;
        let (start, mut endings) = (self.state.now, Endings::new());
        let leaving = self.state.pods.iter().filter(|(id, _)| self.state.is_leaving(*id));
        let leaving = leaving.filter(|(_, pod)| pod.member.as_ref().is_none_or(|it| !it.is_in_memory));
        for key in leaving.map(|(_, pod)| pod.key.clone()).collect::<Vec<_>>() {
            self.delete_pod(&key);
        }
        loop {
            let mut is_busy = true;
            while is_busy {
                if is_cancelled() {
                    return None;
                }
                is_busy = self.decide(1024);
                self.take_notices();
                while let Some(action) = self.take_action() {
                    self.assume_done(action, &mut endings);
                    is_busy = true;
                }
            }
            let (now, end) = (self.state.now, start + horizon);
            let Some(due) = self.next_deadline().filter(|at| *at <= end && now < end) else {
                return Some(endings);
            };
            self.skip_to(due.max(now + MIN_STEP.max(now.since(start) / 64)).min(end));
        }
    }

    /// The queue that a new application would get, or why it would be rejected. Only for a copy: it may add the queue.
    pub fn queue_for(&mut self, submitter: &Submitter) -> Result<Text, String> {
        let queues = &mut self.state.queues;
        queues.place(submitter).map(|id| queues.all[id].path.clone())
    }

    /// No watch confirms a write here, so the timers that would give up on one are dropped.
    fn skip_to(&mut self, time: Time) {
        let due = self.state.timers.iter().take_while(|(at, _)| *at <= time);
        let on_writes =
            due.filter(|(_, it)| matches!(it, Timer::Placement(_) | Timer::Claim(_) | Timer::Retry));
        for (at, timer) in on_writes.cloned().collect::<Vec<_>>() {
            self.state.timers.cancel(at, timer);
        }
        self.advance(time);
    }

    fn assume_done(&mut self, action: Action, endings: &mut Endings) {
        let key = action.pod.key.clone();
        let ending = match &action.write {
            Write::Gang(GangWrite::CreatePlaceholder(_)) => {
                return self.state.outbox.in_memory.push_back(action);
            }
            Write::Bind { .. } => {
                let id = self.state.pods.find(&key);
                self.done(action, &Outcome::Done);
                // A placement with volumes or devices stays one, since that is what holds them.
                let is_plain = |id: &PodId| matches!(&self.state.pods[*id].stage, Stage::Placed(it) if it.steps.is_empty());
                if let Some(id) = id.filter(is_plain) {
                    self.state.confirm_binding(id);
                }
                return;
            }
            Write::Preempt { message } => Ending::Preempted(Some(message.clone())),
            Write::Delete => Ending::Preempted(None),
            Write::Fail { message, .. } => Ending::Failed(message.clone()),
            _ => return self.done(action, &Outcome::Done),
        };
        self.delete_pod(&key);
        endings.insert(key, ending);
    }

    /// Also frees the devices that no other pod uses, as the controller manager would.
    fn delete_pod(&mut self, key: &Key) {
        let claims = self.state.pods.find(key).map(|id| self.state.pods[id].claims.clone());
        self.apply(key.clone(), Input::Pod(None));
        for claim in claims.into_iter().flatten() {
            let key = match claim {
                PodClaim::Listed(_, claim) => claim.key,
                PodClaim::Extended(key, _) => key,
                PodClaim::Unmade(_) => continue,
            };
            let is_running = |id: &PodId| self.state.pods[*id].is_committed();
            let unused =
                self.state.constraints.devices.claims.get(&key).filter(|it| !it.users.iter().any(is_running));
            if let Some(mut facts) = unused.and_then(|it| it.facts.clone()).filter(|it| it.is_protected) {
                facts.allocation = None;
                std::mem::take(&mut facts.reserved_for);
                self.apply(key, Input::Device(DeviceInput::Claim(Some(facts)).into()));
            }
        }
    }
}
