//! One gang of task groups: its placeholders, its phase, and its timeout.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use trimtab::Key;

use crate::{
    facts::{GangSpec, GangStage, OnLoss, Role, Text, TopologyRequest},
    model::{Arrival, Change, Eviction, EvictionCause, GangId, Pod, PodId, State, Timer, queues::AppState},
    time::Time,
    wait_reason::WaitReason,
};

#[derive(Clone)]
pub struct Gang {
    pub(super) id: GangId,
    /// Each task group is as large as its largest member.
    pub spec: Arc<GangSpec>,
    pub(super) phase: Phase,
    /// The pod that owns the placeholders and carries the record of the gang's stage.
    pub(super) leader: Option<PodId>,
    pub(super) is_in_memory: bool,
    /// Whether it started with placeholders.
    pub(super) has_held_room: bool,
    /// A task group whose members all come by themselves, so that it needs no placeholders.
    pub(super) expected: Option<Text>,
    /// The placeholders that have been asked for and not seen, each with its task group's index.
    pub(super) creating: BTreeMap<Key, usize>,
    /// The placeholders of each task group that no member has replaced.
    pub spare: BTreeMap<Text, BTreeSet<PodId>>,
    /// By task group.
    pub endings: BTreeMap<Text, Endings>,
    /// What the members ask of the topology, by task group, for their placeholders to ask the same.
    topologies: BTreeMap<Text, Arc<TopologyRequest>>,
    /// When it stops waiting for room, or once it has started, when its spare placeholders go.
    pub(super) deadline: Option<Time>,
    /// Set when a placeholder is refused, until they all exist.
    pub(super) refusal_deadline: Option<Time>,
    timer: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Forming,
    /// No pod is failed or released before the timeout is stored.
    TimingOut,
    Running,
    /// Its pods are scheduled one by one.
    Over,
}

/// How many placeholders have ended in each way.
#[derive(Clone, Copy, Default)]
pub struct Endings {
    pub replaced: usize,
    pub timed_out: usize,
}

impl Gang {
    pub(super) fn new(state: &State, id: GangId, spec: GangSpec, expected: Option<Text>) -> Self {
        let namespace = &state.gangs[id].key.0;
        Self {
            id,
            spec: Arc::new(spec),
            phase: Phase::Forming,
            leader: None,
            is_in_memory: state.queues.tenants.is_under_quota(namespace)
                || state.quotas_over(namespace).next().is_some(),
            has_held_room: false,
            expected,
            creating: BTreeMap::new(),
            spare: BTreeMap::new(),
            endings: BTreeMap::new(),
            topologies: BTreeMap::new(),
            deadline: None,
            refusal_deadline: None,
            timer: None,
        }
    }

    /// The index of a task group.
    pub(super) fn group(&self, name: &Text) -> Option<usize> {
        self.spec.groups.iter().position(|it| it.name == *name)
    }

    pub(super) fn spares(&self) -> impl Iterator<Item = PodId> {
        self.spare.values().flatten().copied()
    }

    pub(super) fn times_out(&self) -> Option<Time> {
        self.deadline.into_iter().chain(self.refusal_deadline).min()
    }

    /// Moves or cancels its timer. A tenant chooses the timeout, so a timer that was left to fire could stay for years.
    pub(super) fn set_timer(&mut self, state: &mut State, at: Option<Time>) {
        if let Some(old) = std::mem::replace(&mut self.timer, at) {
            state.timers.cancel(old, Timer::Timeout(self.id));
        }
        if let Some(at) = at {
            state.timers.set(at, Timer::Timeout(self.id));
        }
    }

    pub(super) fn add(&mut self, state: &mut State, id: PodId, Arrival { bound_since, recorded }: Arrival) {
        let (is_hold, key) = (state.pods[id].is_hold(), state.pods[id].key.clone());
        let Some(seat) = state.pods[id].member.as_mut().and_then(|it| it.seat.as_mut()) else { return };
        let group = seat.role.clone();
        if is_hold {
            // Before any member of its task group is known, it keeps to the topology of another.
            seat.topology = self.topologies.get(&group).or(self.topologies.values().next()).cloned();
            self.spare.entry(group).or_default().insert(id);
            self.creating.remove(&key);
            self.deadline =
                self.deadline.into_iter().chain(bound_since.map(|it| it + self.spec.timeout)).min();
            return;
        }
        if let Some(at) = self.group(&group) {
            self.topologies.extend(seat.topology.clone().map(|it| (group, it)));
            let request = &state.footprint(id).stated();
            if self.spec.groups[at].is_smaller_than(request) {
                Arc::make_mut(&mut self.spec).groups[at].raise_to(request);
                self.creating.retain(|_, group| *group != at);
            }
        }
        if recorded == Some(GangStage::Gathered) {
            self.note_members_come_later(state);
        }
        self.phase = match (self.phase, recorded, bound_since) {
            (Phase::Forming, Some(GangStage::TimedOut), None) => {
                self.leader = None;
                Phase::TimingOut
            }
            (Phase::Forming, Some(GangStage::TimedOut), Some(_)) => Phase::Over,
            (Phase::Forming, Some(GangStage::Gathered), _) | (Phase::Forming, None, Some(_)) => {
                state.backlog.promised.insert(state.gangs[self.id].app);
                Phase::Running
            }
            (phase, ..) => phase,
        };
    }

    /// Whatever makes a gang's members later may also remove them, which is no loss.
    pub(super) fn note_members_come_later(&mut self, state: &mut State) {
        self.has_held_room = true;
        let terms = &mut state.gangs[self.id].terms;
        if terms.on_loss == OnLoss::Mend {
            Arc::make_mut(terms).on_loss = OnLoss::MendIfReplaced;
        }
    }

    /// Returns the task group, if the pod was a spare placeholder.
    pub(super) fn forget(&mut self, id: PodId, pod: &Pod) -> Option<Text> {
        if self.leader == Some(id) {
            self.leader = None;
            self.creating.clear();
        }
        let member = pod.member.as_ref().filter(|it| matches!(it.role, Role::Placeholder(_)))?;
        let group = &member.seat.as_ref()?.role;
        let spare = self.spare.get_mut(group)?;
        let was_spare = spare.remove(&id);
        if spare.is_empty() {
            self.spare.remove(group);
        }
        was_spare.then(|| group.clone())
    }

    /// Gives up a placeholder. `ending` is for the journal.
    pub(super) fn release(&mut self, state: &State, id: PodId, ending: Change) -> Eviction {
        // Any pod can call itself a placeholder, of any group.
        let group = self.forget(id, &state.pods[id]).filter(|it| self.group(it).is_some());
        if let Some(group) = group.filter(|_| ending != Change::Released) {
            let endings = self.endings.entry(group).or_default();
            *if ending == Change::TimedOut { &mut endings.timed_out } else { &mut endings.replaced } += 1;
        }
        Eviction { pod: id, cause: EvictionCause::Unneeded(ending) }
    }

    /// Fails or releases the members, once the timeout is stored on the leader.
    pub(super) fn time_out(&mut self, state: &mut State) {
        let app = state.gangs[self.id].app;
        state.set_app_state(app, if self.spec.hard { AppState::Failing } else { AppState::Resuming });
        if self.spec.hard {
            let name = &state.queues.apps[app].id;
            let message =
                Text::from(format!("the gang of application {name} did not get all its room in time"));
            // The leader goes last, so that its record outlasts a restart.
            let others = state.gangs[self.id].pods.iter().copied().filter(|it| Some(*it) != self.leader);
            for id in others.chain(self.leader).collect::<Vec<_>>() {
                if !state.pods[id].is_hold() && state.pods[id].node().is_none() {
                    let pod = state.remove(id);
                    self.forget(id, &pod);
                    state.fail(pod.reference(), "ResourceReservationTimeout", message.clone(), None);
                }
            }
            state.queues.close_to_newcomers(app);
            state.gangs.close_to_newcomers(self.id);
        }
        self.phase = Phase::Over;
        state.gangs.changed.insert(self.id);
    }

    pub(super) fn note_refusal(&mut self, state: &mut State, error: &str) {
        state.gangs.changed.insert(self.id);
        self.refusal_deadline.get_or_insert(state.now + self.spec.timeout);
        // One error stands for all, or each placeholder's would replace the last.
        state.gangs[self.id].obstacle.get_or_insert_with(|| {
            let cause = Some(Arc::new(WaitReason::PlaceholderRefused { error: error.into() }));
            Arc::new(WaitReason::Placeholders { cause })
        });
    }
}
