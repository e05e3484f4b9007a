//! One gang: its placeholders, its phase, and what its members are told.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use trimtab::Key;

use super::{in_memory, pod};
use crate::{
    facts::{GangSpec, GangStage, Role, Text},
    model::{
        AppId, Arrival, BucketId, Candidate, Change, Eviction, EvictionCause, Pod, PodId, State, Timer,
        queues::AppState,
    },
    time::Time,
    wait_reason::WaitReason,
    work,
};

/// The work of looking at one slot.
const SLOT: usize = 10;

pub struct Gang {
    pub(super) app: AppId,
    pub spec: Arc<GangSpec>,
    pub phase: Phase,
    /// The pod that owns the placeholders and carries the record of the gang's stage.
    pub(super) leader: Option<PodId>,
    /// By the placeholder's key. Empty once the gang has formed.
    pub(super) slots: BTreeMap<Key, Slot>,
    pub(super) is_in_memory: bool,
    /// The placeholders of each task group that no member has replaced.
    pub spare: BTreeMap<Text, BTreeSet<PodId>>,
    /// By task group.
    pub endings: BTreeMap<Text, Endings>,
    /// Set when the first placeholder is placed.
    pub(super) deadline: Option<Time>,
    /// Set when a placeholder is refused, until they all exist. Unlike `deadline`, it does not mean that the gang has started.
    pub(super) refusal_deadline: Option<Time>,
    timer: Option<Time>,
    /// Why the placeholders wait.
    pub(super) obstacle: Option<Arc<WaitReason>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Forming,
    /// No placeholder is deleted before this is stored.
    Recording(GangStage),
    Running,
    /// Its pods are scheduled one by one.
    Over,
}

pub(super) struct Slot {
    /// The index of its task group.
    pub group: usize,
    pub is_being_created: bool,
}

/// How many placeholders have ended in each way.
#[derive(Clone, Copy, Default)]
pub struct Endings {
    pub replaced: usize,
    pub timed_out: usize,
}

impl Gang {
    pub(super) fn new(state: &State, id: AppId, spec: GangSpec) -> Self {
        let app = &state.queues.apps[id];
        let is_in_memory = state.queues.tenants.is_under_quota(&app.submitter.namespace);
        let suffix = if is_in_memory { in_memory::SUFFIX } else { "" };
        let mut slots = BTreeMap::new();
        for (index, group) in spec.groups.iter().enumerate() {
            for member in 0..group.min_member {
                work::spend(3 * SLOT);
                let name = pod::name(&app.id, &group.name, member) + suffix;
                let slot = Slot { group: index, is_being_created: false };
                slots.insert(Key::new(&app.submitter.namespace, &name), slot);
            }
        }
        Self {
            app: id,
            spec: Arc::new(spec),
            phase: Phase::Forming,
            leader: None,
            slots,
            is_in_memory,
            spare: BTreeMap::new(),
            endings: BTreeMap::new(),
            deadline: None,
            refusal_deadline: None,
            timer: None,
            obstacle: None,
        }
    }

    pub(super) fn times_out(&self) -> Option<Time> {
        self.deadline.or(self.refusal_deadline)
    }

    /// Moves or cancels its timer. A tenant chooses the timeout, so a timer that was left to fire could stay for years.
    pub(super) fn set_timer(&mut self, state: &mut State, at: Option<Time>) {
        if let Some(old) = std::mem::replace(&mut self.timer, at) {
            state.timers.cancel(old, Timer::Gang(self.app));
        }
        if let Some(at) = at {
            state.timers.set(at, Timer::Gang(self.app));
        }
    }

    /// The placeholder in a slot, if it is this gang's and is staying.
    pub(super) fn placeholder_in(&self, state: &State, slot: &Key) -> Option<PodId> {
        work::spend(SLOT);
        let is_ours = |id: PodId| state.pods[id].app() == Some(self.app) && state.pods[id].is_hold();
        state.pods.find(slot).filter(|&id| is_ours(id) && !state.is_leaving(id))
    }

    pub(super) fn add(&mut self, state: &mut State, id: PodId, Arrival { bound_since, recorded }: Arrival) {
        let pod = &state.pods[id];
        if let Some(Role::Placeholder(group)) = pod.member.as_ref().map(|it| &it.role) {
            self.spare.entry(group.clone()).or_default().insert(id);
            self.slots.entry(pod.key.clone()).and_modify(|slot| slot.is_being_created = false);
            self.deadline =
                self.deadline.into_iter().chain(bound_since.map(|since| since + self.spec.timeout)).min();
        } else if self.phase == Phase::Forming {
            match (recorded, bound_since) {
                (Some(GangStage::TimedOut), None) => {
                    (self.phase, self.leader) = (Phase::Recording(GangStage::TimedOut), None);
                }
                (Some(GangStage::TimedOut), Some(_)) => self.phase = Phase::Over,
                (Some(GangStage::Gathered), _) | (None, Some(_)) => {
                    self.phase = Phase::Running;
                    state.backlog.promised.insert(self.app);
                }
                (None, None) => return,
            }
            self.slots.clear();
        }
    }

    /// Returns whether the pod was a spare placeholder.
    pub(super) fn forget(&mut self, id: PodId, pod: &Pod) -> bool {
        if let Some(Role::Placeholder(group)) = pod.member.as_ref().map(|it| &it.role) {
            let was_spare = self.spare.get_mut(group).is_some_and(|spare| spare.remove(&id));
            if self.spare.get(group).is_some_and(BTreeSet::is_empty) {
                self.spare.remove(group);
            }
            return was_spare;
        }
        if self.leader == Some(id) {
            self.leader = None;
            self.slots.values_mut().for_each(|slot| slot.is_being_created = false);
        }
        false
    }

    /// Gives up a placeholder. `ending` is for the journal.
    pub(super) fn release(&mut self, state: &State, id: PodId, ending: Change) -> Eviction {
        let pod = &state.pods[id];
        if self.forget(id, pod)
            && ending != Change::Released
            && let Some(Role::Placeholder(group)) = pod.member.as_ref().map(|it| &it.role)
            // Any pod can call itself a placeholder, of any group.
            && self.spec.groups.iter().any(|it| it.name == *group)
        {
            let endings = self.endings.entry(group.clone()).or_default();
            *if ending == Change::TimedOut { &mut endings.timed_out } else { &mut endings.replaced } += 1;
        }
        Eviction { pod: id, cause: EvictionCause::Unneeded(ending) }
    }

    /// Fails or releases the members, once the timeout is stored on the leader.
    pub(super) fn time_out(&mut self, state: &mut State) {
        state.set_app_state(self.app, if self.spec.hard { AppState::Failing } else { AppState::Resuming });
        if self.spec.hard {
            let app = &state.queues.apps[self.app];
            let message =
                Text::from(format!("the gang of application {} did not get all its room in time", app.id));
            for id in app.pods.clone() {
                if !state.pods[id].is_hold() && state.pods[id].node().is_none() {
                    let pod = state.remove(id);
                    self.forget(id, &pod);
                    state.fail(pod.reference(), "ResourceReservationTimeout", message.clone(), None);
                }
            }
            state.queues.close_to_newcomers(self.app);
        }
        self.enter(state, Phase::Over);
    }

    pub(super) fn enter(&mut self, state: &mut State, phase: Phase) {
        self.phase = phase;
        self.slots.clear();
        state.changed_gangs.insert(self.app);
        self.wake_members(state);
    }

    pub(super) fn note_refusal(&mut self, state: &mut State, error: &str) {
        state.changed_gangs.insert(self.app);
        self.refusal_deadline.get_or_insert(state.now + self.spec.timeout);
        // One error stands for all, or each placeholder's would replace the last.
        if self.obstacle.is_none() {
            self.set_obstacle(state, Arc::new(WaitReason::PlaceholderRefused { error: error.into() }));
        }
    }

    /// Tells the members why a placeholder was just parked. Only one task group's reason is shown.
    pub(super) fn pass_on_reason(&mut self, state: &mut State, pod: Candidate) {
        let shown = || state.buckets_of(self.app).into_iter().rfind(|it| has_placeholders(state, *it));
        let reason = state.backlog[pod.bucket].reason.as_ref().filter(|_| state.pods[pod.pod].is_hold());
        if let Some(reason) = reason.filter(|_| shown() == Some(pod.bucket)).cloned() {
            self.set_obstacle(state, reason);
        }
    }

    fn set_obstacle(&mut self, state: &mut State, obstacle: Arc<WaitReason>) {
        if self.obstacle.replace(obstacle.clone()) != Some(obstacle) {
            self.wake_members(state);
        }
    }

    /// Has the members tried again, and given a new reason at once if they must still wait.
    pub(super) fn wake_members(&self, state: &mut State) {
        for id in state.buckets_of(self.app) {
            if !has_placeholders(state, id) {
                state.backlog[id].reason = None;
                state.backlog.wake([id], &mut state.queues);
            }
        }
    }
}

fn has_placeholders(state: &State, bucket: BucketId) -> bool {
    state.cluster.demands(state.backlog[bucket].class).role.only_holds_room()
}
