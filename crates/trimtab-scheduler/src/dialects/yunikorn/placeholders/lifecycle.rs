//! What a gang's phase calls for: creating placeholders, deleting them, or recording its stage.

use std::collections::BTreeSet;

use trimtab::Key;

use super::{Gang, Phase, Placeholders, in_memory, pod};
use crate::{
    action::{Action, GangWrite, Placeholder, Write},
    amounts::Amounts,
    facts::{GangStage, OnLoss},
    model::{
        Change, Eviction, EvictionCause, GangId, Plan, PodId, State, commit::commit, gangs::SETTLE,
        queues::AppState,
    },
    work::{self, Meter},
};

/// The most placeholders of one gang that are being created at once. Others' writes wait behind no more than these, and
/// an admission webhook that refuses them is asked for no more.
const MAX_CREATING: usize = 128;

impl Placeholders {
    pub fn advance(&mut self, state: &mut State, id: GangId) {
        if let Some(gang) = self.all.get_mut(&id) {
            return gang.advance(state);
        }
        let pods =
            state.gangs[id].pods.iter().take(if state.gangs[id].is_dissolved { usize::MAX } else { 0 });
        let strays = pods.filter(|it| state.pods[**it].is_hold());
        let evictions =
            strays.map(|&pod| Eviction { pod, cause: EvictionCause::Unneeded(Change::Released) }).collect();
        commit(state, Plan { evictions, ..Plan::default() });
    }
}

impl Gang {
    fn advance(&mut self, state: &mut State) {
        let is_gone = |it: &PodId| state.is_leaving(*it);
        for pod in self.spares().inspect(|_| work::spend(4)).filter(is_gone).collect::<Vec<_>>() {
            self.forget(pod, &state.pods[pod]);
        }
        let has_members = state.gangs[self.id].all.present() > self.spares().count();
        let is_overdue = self.times_out().is_some_and(|at| at <= state.now);
        match self.phase {
            Phase::Forming if has_members && is_overdue && !state.gangs[self.id].is_whole() => {
                (self.phase, self.leader) = (Phase::TimingOut, None);
                self.elect(state, Some(GangStage::TimedOut));
            }
            Phase::TimingOut if has_members => drop(self.elect(state, Some(GangStage::TimedOut))),
            Phase::Forming if has_members => self.form(state),
            Phase::Running if has_members && !is_overdue => self.run(state),
            phase => {
                let is_failing = state
                    .queues
                    .apps
                    .get(state.gangs[self.id].app)
                    .is_some_and(|it| it.state() == AppState::Failing);
                // If the members have just left, the placeholders have not timed out.
                let ending = if has_members || is_failing { Change::TimedOut } else { Change::Released };
                self.delete(state, self.spares().collect(), ending);
                // If its pods are replaced before it has formed, it starts again.
                self.phase = if has_members || phase == Phase::Over { Phase::Over } else { Phase::Forming };
                (self.deadline, self.refusal_deadline) = (None, None);
            }
        }
        if self.phase != Phase::Forming {
            self.creating.clear();
            state.gangs[self.id].is_regrouping = false;
        }
        state.gangs[self.id].is_dissolved = self.phase == Phase::Over;
        self.set_timer(state, self.times_out().filter(|at| *at > state.now));
    }

    /// Each deletion has the gang looked at again, so those that this step has no time for follow in later ones.
    fn delete(&mut self, state: &mut State, placeholders: Vec<PodId>, ending: Change) {
        let meter = Meter::start();
        for pod in placeholders.into_iter().take_while(|_| !meter.is_exhausted()) {
            let evictions = vec![self.release(state, pod, ending)];
            commit(state, Plan { evictions, ..Plan::default() });
        }
    }

    /// The gang's leader. A new one is asked to record `recorded`.
    fn elect(&mut self, state: &mut State, recorded: Option<GangStage>) -> Option<PodId> {
        if self.leader.is_none() {
            let (gang, first) =
                (&state.gangs[self.id], &state.queues.apps[state.gangs[self.id].app].first_pod);
            let seniority = |id: &PodId| {
                let pod = &state.pods[*id];
                (pod.uid != *first, pod.member.as_ref().map(|it| it.created), &pod.key)
            };
            let members =
                gang.pods.iter().copied().filter(|it| !state.pods[*it].is_hold() && !state.is_leaving(*it));
            let leader = *self.leader.insert(members.min_by_key(seniority)?);
            if let Some(recorded) = recorded {
                state.outbox.send(state.pods[leader].reference(), Write::Gang(GangWrite::Record(recorded)));
            }
        }
        self.leader
    }

    /// How many of a task group's members do not exist.
    pub(super) fn absent(&self, state: &State, group: usize) -> usize {
        let group = &self.spec.groups[group];
        let spare = self.spare.get(&group.name).map_or(0, BTreeSet::len);
        (group.min_member as usize + spare).saturating_sub(state.gangs[self.id].census(&group.name).present())
    }

    /// The placeholders that stand for no member: of no task group, smaller than a member, or without a node and more
    /// than are absent.
    fn useless(&self, state: &State) -> Vec<PodId> {
        let mut useless = Vec::new();
        for (name, spare) in &self.spare {
            let Some(group) = self.group(name) else {
                useless.extend(spare);
                continue;
            };
            let size: Amounts = self.spec.groups[group].request().collect();
            work::spend(6 * spare.len());
            let (sound, small): (Vec<_>, Vec<_>) =
                spare.iter().partition(|it| size.is_within(&state.footprint(**it).request));
            let surplus = sound.len().saturating_sub(self.absent(state, group));
            useless.extend(
                sound
                    .into_iter()
                    .rev()
                    .filter(|it| state.pods[*it].node().is_none())
                    .take(surplus)
                    .chain(small),
            );
        }
        useless
    }

    fn form(&mut self, state: &mut State) {
        self.delete(state, self.useless(state), Change::Released);
        let (gang, held) =
            (&state.gangs[self.id], self.spares().filter(|it| state.pods[*it].node().is_some()));
        let held: Vec<_> = held.collect();
        if gang.all.placed > 0 && gang.is_whole() {
            return self.start(state);
        }
        // Part of a gang's room is of use only beside members that run.
        state.gangs[self.id].is_regrouping = gang.all.placed > held.len();
        if !state.gangs[self.id].is_regrouping && !held.is_empty() {
            self.delete(state, held, Change::Released);
            self.deadline = None;
        }
        let gang = &state.gangs[self.id];
        let has_settled = gang.terms.on_loss == OnLoss::Tolerate || gang.last_arrival + SETTLE <= state.now;
        if (has_settled || gang.is_regrouping || !self.spare.is_empty()) && state.gangs.finished(self.id) == 0
        {
            self.create_missing(state);
        }
        if self.creating.is_empty() {
            (self.refusal_deadline, state.gangs[self.id].obstacle) = (None, None);
        }
    }

    fn start(&mut self, state: &mut State) {
        (self.phase, self.refusal_deadline) = (Phase::Running, None);
        self.deadline = (!self.spare.is_empty()).then(|| state.now + self.spec.timeout);
        if self.deadline.is_some() {
            self.note_members_come_later(state);
            self.leader = None;
            self.elect(state, Some(GangStage::Gathered));
        }
    }

    fn run(&mut self, state: &mut State) {
        let (useless, gang) = (self.useless(state), &state.gangs[self.id]);
        let is_waiting = |it: PodId| state.pods[it].node().is_none();
        let is_cut_short = self.spares().any(is_waiting)
            || (!self.spare.is_empty() && !gang.is_whole() && gang.all.waiting > 0);
        // Its start came to nothing, a restart cut it short, or a member has turned out larger than its placeholder.
        if gang.all.placed == 0 || is_cut_short || (!useless.is_empty() && gang.all.waiting > 0) {
            self.phase = Phase::Forming;
            self.deadline.take_if(|_| gang.all.placed == 0);
            return self.form(state);
        }
        if self.spare.is_empty() && gang.all.bound == gang.all.placed {
            self.deadline = None;
            if gang.terms.on_loss == OnLoss::Tolerate
                && !gang.is_mending()
                && !state.backlog.promised.contains(&gang.app)
            {
                self.phase = Phase::Over;
            }
        }
    }

    fn create_missing(&mut self, state: &mut State) {
        let gang = &state.gangs[self.id];
        let (namespace, application) = (gang.key.0.clone(), state.queues.apps[gang.app].id.clone());
        let gang_name = Some(gang.key.1.clone()).filter(|it| !it.starts_with("application/"));
        // The gangs that are inferred for one application each have placeholders of their own.
        let stem =
            gang_name.as_ref().map_or_else(|| application.to_string(), |it| format!("{application}/{it}"));
        let suffix = if self.is_in_memory { in_memory::SUFFIX } else { "" };
        let spec = self.spec.clone();
        for (at, group) in spec.groups.iter().enumerate() {
            let spare = self.spare.get(&group.name).map_or(0, BTreeSet::len);
            let coming = self.creating.values().filter(|it| **it == at).count();
            let absent = if self.expected.as_ref() == Some(&group.name) { 0 } else { self.absent(state, at) };
            if spare + coming > absent {
                self.creating.retain(|_, group| *group != at);
                continue;
            }
            let wanted = (absent - spare - coming).min(MAX_CREATING.saturating_sub(self.creating.len()));
            // Names that are in use are mostly the first, and those of placeholders that are leaving come after them.
            let indexes = (u32::try_from(spare + coming).unwrap_or(0)..).inspect(|_| work::spend(30));
            let keys = indexes.map(|it| Key::new(&namespace, &(pod::name(&stem, &group.name, it) + suffix)));
            let keys = keys.filter(|it| state.pods.find(it).is_none() && !self.creating.contains_key(it));
            for key in keys.take(wanted).collect::<Vec<_>>() {
                let Some(leader) = self.elect(state, None) else { return };
                self.creating.insert(key.clone(), at);
                let (application, gang_name) = (application.clone(), gang_name.clone());
                let placeholder = Placeholder { key, application, gang_name, gang: spec.clone(), group: at };
                let write = Write::Gang(GangWrite::CreatePlaceholder(Box::new(placeholder)));
                let actions =
                    if self.is_in_memory { &mut state.outbox.in_memory } else { &mut state.outbox.actions };
                actions.push_back(Action { pod: state.pods[leader].reference(), write, attempts: 0 });
            }
        }
    }
}
