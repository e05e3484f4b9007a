//! The scheduler's core. Objects, outcomes and the time go in, and writes come out. It does no I/O.
//!
//! ```text
//! watch ─▶ input ─▶ state ─▶ schedule ─▶ plan ─▶ commit ─▶ binding ─▶ writes ─▶ outcomes
//!                     ▲          │         │
//!                     └── wake ◀─┘         └─ tries moves in a Txn, against the constraints
//! ```
//!
//! Each layer uses only those before it: [`cluster`] and [`queues`]; [`constraints`]; [`state`]; [`plan`]; [`commit`];
//! [`schedule`]. How users declare a gang is left to a [`Dialect`].

/// Defines `sizes()`, which the tests read to find leaks: the length of each table, and after a `;` the sizes of each part.
macro_rules! sizes {
    ($type:ty: $($($table:ident).+),* $(; $($($part:ident).+),*)?) => {
        #[cfg(test)]
        impl $type {
            pub fn sizes(&self) -> Vec<(&'static str, usize)> {
                let tables = [$((stringify!($type: $($table).+), self.$($table).+.len())),*];
                [&tables[..], $($(&self.$($part).+.sizes()[..]),*)?].concat()
            }
        }
    };
}

mod admission;
mod binding;
mod claims;
pub mod cluster;
pub mod commit;
mod constraints;
mod counts;
mod dialect;
pub mod gangs;
pub mod history;
mod ids;
mod input;
mod intake;
mod interner;
mod outcomes;
mod outlook;
pub mod plan;
pub mod queues;
mod resize;
pub mod schedule;
mod state;
pub mod trial;
pub mod wake;

use std::{collections::BTreeSet, sync::Arc};

use trimtab::Key;

pub use self::{
    claims::DeviceInput,
    constraints::{Reservation, StorageInput},
    dialect::{Arrival, Dialect, Joining, Reading},
    history::Change,
    ids::{AppId, BucketId, ClassId, GangId, Id, NodeId, PodId, QueueId, ROOT},
    input::Input,
    plan::{Assignment, Eviction, EvictionCause, Plan, Start, group::Group, place::Obstacle},
    state::{
        AppStatus, Blocked, Candidate, Departure, Excluded, Exclusion, Finisher, GangKey, Placement, Pod,
        Progress, Seat, Stage, State, Timer, Txn, Waiter,
    },
};
use self::{history::History, queues::PastUse};
use crate::{
    action::{Action, Notice, Outcome},
    config::Config,
    facts::{PodFacts, Resize},
    time::Time,
    wait_reason::QueueLimit,
    work::Meter,
};

/// All that the shell can do with the core. It may read the state, and changes it only through these methods.
#[derive(Clone)]
pub struct Core<D> {
    state: State,
    dialect: D,
}

impl<D: Dialect> Core<D> {
    /// Give it namespaces before pods, and pods oldest first, so that each application starts from its first pod.
    pub fn new(config: Arc<Config>, past_use: PastUse, now: Time) -> Self {
        let mut state = State { now, history: History::new(now), ..State::default() };
        state.queues.past_use = past_use;
        state.queues.past_use.ledger.since.get_or_insert(now.0);
        let mut core = Self { state, dialect: D::default() };
        core.configure(config);
        core
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn dialect(&self) -> &D {
        &self.dialect
    }

    pub fn configure(&mut self, config: Arc<Config>) {
        input::configure(&mut self.state, &mut self.dialect, config);
    }

    /// Moves the clock, which never goes back.
    pub fn advance(&mut self, now: Time) {
        let state = &mut self.state;
        state.now = state.now.max(now);
        state.history.advance(state.now, &state.queues.all[ROOT].usage);
    }

    pub fn apply(&mut self, key: Key, input: Input) {
        input::apply(&mut self.state, &mut self.dialect, key, input);
    }

    /// Stops or resumes new loans, which must not be made while the windows may be out of date.
    pub fn pause_lending(&mut self, paused: bool) {
        if std::mem::replace(&mut self.state.constraints.loans.is_paused, paused) && !paused {
            self.state.backlog.wake_eager(&mut self.state.queues);
        }
    }

    /// The error is the limit that the pod would pass.
    pub fn judge_resize(&mut self, resize: Resize) -> Result<(), Box<QueueLimit>> {
        resize::judge(&mut self.state, resize)
    }

    /// Tries up to `limit` pods, or fewer if that is a step's work. Returns whether there may be more to do at once.
    pub fn decide(&mut self, limit: usize) -> bool {
        let meter = Meter::start();
        if !claims::catch_up(&mut self.state, &meter) {
            return true;
        }
        // An application's timer must find its gangs gone with their last pods.
        self.tend_gangs();
        while !meter.is_exhausted()
            && let Some(timer) = self.state.timers.pop_due(self.state.now)
        {
            self.fire(timer);
        }
        self.dialect.act_in_memory(&mut self.state, &meter);
        binding::resume_cleared(&mut self.state);
        self.tend_gangs();
        let Self { state, dialect } = self;
        schedule::promised(state, dialect);
        for _ in 0..limit {
            if !schedule::next(state, dialect) {
                return meter.is_exhausted()
                    || !state.gangs.changed.is_empty()
                    || !state.outbox.in_memory.is_empty();
            }
            // A gang's bindings go out before those of the groups that follow it.
            for gang in state
                .gangs
                .changed
                .iter()
                .copied()
                .filter(|it| state.gangs[*it].joint_size > 0)
                .collect::<Vec<_>>()
            {
                gangs::upkeep::tend(state, dialect, gang);
            }
            // One pod is tried whatever came before, so that a large gang's upkeep starves nobody.
            if meter.is_exhausted() {
                break;
            }
        }
        true
    }

    fn tend_gangs(&mut self) {
        for gang in std::mem::take(&mut self.state.gangs.changed) {
            gangs::upkeep::tend(&mut self.state, &mut self.dialect, gang);
        }
    }

    /// The use of every queue and user up to now.
    pub fn past_use(&mut self) -> &PastUse {
        self.state.queues.settle_use(self.state.now, self.state.config.settings.usage_half_life);
        &self.state.queues.past_use
    }

    /// See [`PastUse::add_restored`].
    pub fn add_restored_use(&mut self, stored: PastUse) -> bool {
        self.past_use();
        self.state.queues.past_use.add_restored(stored, self.state.config.settings.usage_half_life)
    }

    /// For a new leader, once it has all objects and before it asks for [`past_use`](Self::past_use).
    pub fn count_finished(&mut self, pod: &PodFacts, ended: Time) {
        admission::count_finished(&mut self.state, pod, ended);
    }

    /// The outlook of a waiting pod, worked out now. `None` unless it lacks room.
    pub fn outlook(&mut self, pod: Candidate) -> Option<outlook::Fresh> {
        outlook::afresh(&mut self.state, pod)
    }

    /// The quota in which an earlier gang has precedence over this pod, which is about to be created.
    pub fn quota_refusing(&self, mut pod: PodFacts) -> Option<Key> {
        let Reading::Member(joining) = self.dialect.read(&self.state, &mut pod) else { return None };
        let (gang, priority) = ((pod.footprint.namespace, joining.gang), pod.submission?.priority);
        gangs::quotas::refusing(&self.state, &gang, &pod.footprint.request, priority).map(|it| it.key.clone())
    }

    fn fire(&mut self, timer: Timer) {
        let Self { state, dialect } = self;
        match timer {
            Timer::Bucket(bucket) => state.backlog.wake([bucket], &mut state.queues),
            Timer::Placement(pod) => binding::check_overdue(state, pod),
            Timer::Excluded(key) => intake::readmit_one(state, dialect, &key),
            Timer::Resize(key) => resize::expire(state, key),
            Timer::Claim(key) => outcomes::expire_claim(state, key),
            Timer::App(app) if state.close_if_over(app) => dialect.close_application(app),
            Timer::App(_) => {}
            Timer::Gang(gang) | Timer::Timeout(gang) => {
                state.gangs.changed.extend(state.gangs.get(gang).map(|_| gang));
            }
            Timer::Line => schedule::review_line(state),
            Timer::Window(node) => input::choose_window(state, &node),
            Timer::Retry => state.outbox.release_retries(state.now),
            Timer::Review => {
                if state.queues.orders_by_use() {
                    state.queues.settle_use(state.now, state.config.settings.usage_half_life);
                }
                state.backlog.review(false, &mut state.queues);
                state.line.is_stale = true;
            }
            Timer::Quotas => schedule::trim_queues(state),
        }
    }

    /// When [`decide`](Self::decide) next has something to do, if nothing else happens.
    pub fn next_deadline(&self) -> Option<Time> {
        self.state.timers.next_deadline()
    }

    /// The oldest write that is still needed. Report its outcome to [`done`](Self::done).
    pub fn take_action(&mut self) -> Option<Action> {
        loop {
            let action = self.state.outbox.actions.pop_front()?;
            if outcomes::is_pending(&self.state, &self.dialect, &action) {
                outcomes::note_sent(&mut self.state, &action);
                return Some(action);
            }
        }
    }

    /// How many actions have not been taken.
    pub fn backlog(&self) -> usize {
        self.state.outbox.actions.len()
    }

    pub fn done(&mut self, action: Action, outcome: &Outcome) {
        outcomes::done(&mut self.state, &mut self.dialect, action, outcome);
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.state.outbox.notices)
    }

    pub fn dialect_mut(&mut self) -> &mut D {
        &mut self.dialect
    }

    /// The `Application` resources whose [status](State::app_status) may have changed.
    pub fn take_changed_applications(&mut self) -> BTreeSet<Key> {
        std::mem::take(&mut self.state.declarations.changed)
    }

    /// The size of each table, once the classes that are kept on purpose have been released.
    #[cfg(test)]
    pub fn sizes(&mut self) -> Vec<(&'static str, usize)> {
        self.state.cluster.keep_recent_classes(0);
        self.state.sizes()
    }
}
