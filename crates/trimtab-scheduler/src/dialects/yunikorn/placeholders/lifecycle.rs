//! What a gang's phase calls for: creating placeholders, recording the next stage, or deleting them.

use super::{Gang, Gangs, Phase};
use crate::{
    action::{Action, GangWrite, Placeholder, Write},
    facts::GangStage,
    model::{AppId, Change, Eviction, EvictionCause, Plan, PodId, State, commit::commit, queues::AppState},
    work::Meter,
};

/// The most placeholders of one gang that are being created at once. Others' writes wait behind no more than these, and
/// a quota that refuses them is asked for no more.
const MAX_CREATING: usize = 128;

impl Gangs {
    /// Whether another gang holds part of its own room and waits for the rest.
    pub(super) fn has_rival(&self, app: AppId) -> bool {
        self.gathering.iter().any(|other| *other != app)
    }

    pub(super) fn advance(&mut self, state: &mut State, app: AppId) {
        let (has_members, has_rival) = (state.queues.apps[app].has_workload(), self.has_rival(app));
        let Some(gang) = self.all.get_mut(&app) else { return delete_placeholders(state, app, None) };
        let (is_overdue, mut lacks_room) = (gang.times_out().is_some_and(|at| at <= state.now), false);
        match gang.phase {
            Phase::Forming if has_members => lacks_room = gang.form(state, is_overdue, has_rival),
            Phase::Recording(recorded) if has_members => drop(gang.elect(state, Some(recorded))),
            Phase::Running if has_members && !is_overdue => {}
            phase => {
                delete_placeholders(state, app, Some(gang));
                // If its pods are replaced before it has formed, it starts again.
                gang.phase = if phase == Phase::Forming { phase } else { Phase::Over };
                (gang.deadline, gang.refusal_deadline) = (None, None);
                if phase == Phase::Running {
                    gang.wake_members(state);
                }
            }
        }
        gang.set_timer(state, gang.times_out().filter(|at| *at > state.now));
        if lacks_room {
            self.gathering.insert(app);
        } else if self.gathering.remove(&app) {
            state.backlog.wake_eager(&mut state.queues);
        }
    }
}

/// Each deletion has the application looked at again, so those that this step has no time for follow in later ones.
fn delete_placeholders(state: &mut State, id: AppId, mut gang: Option<&mut Gang>) {
    let (app, meter) = (&state.queues.apps[id], Meter::start());
    // If the members have just left, the placeholders have not timed out.
    let has_timed_out = app.has_workload() || app.state() == AppState::Failing;
    let ending = if has_timed_out { Change::TimedOut } else { Change::Released };
    let pods = app.pods.iter().take(if app.holds > 0 { usize::MAX } else { 0 });
    let placeholders: Vec<_> = pods.copied().filter(|it| state.pods[*it].is_hold()).collect();
    for pod in placeholders.into_iter().take_while(|_| !meter.is_exhausted()) {
        let stray = Eviction { pod, cause: EvictionCause::Unneeded(Change::Released) };
        let eviction = gang.as_mut().map_or(stray, |gang| gang.release(state, pod, ending));
        commit(state, Plan { evictions: vec![eviction], ..Plan::default() });
    }
}

impl Gang {
    /// The gang's leader. A new one is asked to record `recorded`.
    fn elect(&mut self, state: &mut State, recorded: Option<GangStage>) -> Option<PodId> {
        if self.leader.is_none() {
            let app = &state.queues.apps[self.app];
            let seniority = |id: &PodId| {
                let pod = &state.pods[*id];
                (pod.uid != app.first_pod, pod.member.as_ref().map(|it| it.created), &pod.key)
            };
            let leader =
                app.pods.iter().copied().filter(|it| !state.pods[*it].is_hold()).min_by_key(seniority)?;
            self.leader = Some(leader);
            if let Some(recorded) = recorded {
                state.outbox.send(state.pods[leader].reference(), Write::Gang(GangWrite::Record(recorded)));
            }
        }
        self.leader
    }

    /// Returns whether some placeholders have room and others have none.
    fn form(&mut self, state: &mut State, is_overdue: bool, has_rival: bool) -> bool {
        let Some(leader) = self.elect(state, None) else { return false };
        let (mut bound, mut placed, mut present, mut missing) = (0, 0, 0, Vec::new());
        let room = MAX_CREATING.saturating_sub(self.slots.values().filter(|it| it.is_being_created).count());
        for (key, slot) in &self.slots {
            if let Some(pod) = self.placeholder_in(state, key).map(|pod| &state.pods[pod]) {
                present += 1;
                placed += usize::from(pod.node().is_some());
                bound += usize::from(pod.is_bound());
            } else if !is_overdue && !slot.is_being_created && missing.len() < room {
                missing.push(key.clone());
            }
        }
        for key in missing {
            self.create(state, leader, key);
        }
        if placed > 0 {
            self.deadline.get_or_insert(state.now + self.spec.timeout);
        }
        let wanted = self.slots.len();
        if present == wanted {
            self.refusal_deadline = None;
        }
        let recorded = if bound == wanted {
            Some(GangStage::Gathered)
        } else {
            is_overdue.then_some(GangStage::TimedOut)
        };
        if let Some(recorded) = recorded {
            self.phase = Phase::Recording(recorded);
            state.outbox.send(state.pods[leader].reference(), Write::Gang(GangWrite::Record(recorded)));
        }
        let is_stray = |it: &PodId| !self.slots.contains_key(&state.pods[*it].key);
        let strays: Vec<_> = self.spare.values().flatten().copied().filter(is_stray).collect();
        let evictions = strays.into_iter().map(|pod| self.release(state, pod, Change::Released)).collect();
        commit(state, Plan { evictions, ..Plan::default() });
        if present == wanted && (self.deadline.is_none() || placed < wanted && has_rival) {
            state.backlog.wake(state.buckets_of(self.app), &mut state.queues);
        }
        recorded.is_none() && placed > 0 && placed < wanted
    }

    fn create(&mut self, state: &mut State, leader: PodId, key: trimtab::Key) {
        let Some(slot) = self.slots.get_mut(&key) else { return };
        slot.is_being_created = true;
        let application = state.queues.apps[self.app].id.clone();
        let placeholder = Placeholder { key, application, gang: self.spec.clone(), group: slot.group };
        let write = Write::Gang(GangWrite::CreatePlaceholder(Box::new(placeholder)));
        let actions = if self.is_in_memory { &mut state.outbox.in_memory } else { &mut state.outbox.actions };
        actions.push_back(Action { pod: state.pods[leader].reference(), write, attempts: 0 });
    }
}
