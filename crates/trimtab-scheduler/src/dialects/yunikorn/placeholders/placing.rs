//! Placing a gang's pods: the placeholders as one group, and each member in place of one.
//!
//! A gang takes room piece by piece only while no other holds part of its own. Otherwise it takes all that it lacks, or
//! nothing. A failed write or a restart can leave several with a part each. Then none of them grows, so the room that
//! the last was given stays there for it, and no two hold what the other needs.

use std::collections::BTreeMap;

use super::{Gang, Gangs, Phase};
use crate::{
    facts::{Role, Text},
    model::{
        Assignment, Candidate, Change, Dialect, Group, NodeId, Obstacle, Placed, Plan, PodId, Stage, Start,
        State, Txn,
        commit::commit,
        plan::place,
        schedule::{park_behind, try_preempting},
        wake::park,
    },
    wait_reason::WaitReason,
    work::Meter,
};

/// A member tries the nodes of this many placeholders before it looks elsewhere.
const SWAP_TRIES: usize = 256;

impl Gangs {
    /// Returns false if the pod is to be scheduled as any other.
    pub(super) fn place(&mut self, state: &mut State, pod: Candidate) -> bool {
        let Some(gang) = self.all.get_mut(&pod.app) else { return false };
        let has_started = gang.deadline.is_some();
        match (gang.phase, state.pods[pod.pod].member.as_ref().map_or(Role::Alone, |it| it.role.clone())) {
            (Phase::Forming, Role::Placeholder(_)) => {
                if has_started && !self.has_rival(pod.app) {
                    return false;
                }
                self.place_placeholders(state, pod);
            }
            (_, Role::Placeholder(_)) => park(state, pod.bucket, |_| WaitReason::PlaceholderUnneeded),
            (Phase::Forming | Phase::Recording(_), _) => {
                park(state, pod.bucket, |_| WaitReason::Placeholders { cause: gang.obstacle.clone() });
            }
            (Phase::Running, Role::Member(group)) => return gang.replace_placeholder(state, pod, &group),
            (Phase::Running | Phase::Over, _) => return false,
        }
        true
    }

    /// Places together the placeholders that have no node yet, or parks them.
    fn place_placeholders(&mut self, state: &mut State, pod: Candidate) {
        let filled = |gang: &Gang| {
            gang.slots.keys().map(|key| gang.placeholder_in(state, key)).collect::<Option<Vec<_>>>()
        };
        let Some(present) = self.get(pod.app).and_then(filled) else {
            // They get no reason, since the rest will exist in a moment.
            return state.backlog.withdraw(pod.bucket, &mut state.queues);
        };
        let waiting: Vec<_> = present.into_iter().filter_map(|id| state.candidate(id)).collect();
        let group = Group { app: pod.app, pods: &waiting, is_gang: true };
        let obstacle = match place::plan(Txn::new(state), group).and_then(|placed| self.accept(group, placed))
        {
            Ok(plan) => {
                commit(state, plan);
                return self.advance(state, pod.app);
            }
            Err(obstacle) => obstacle,
        };
        let may_preempt = self.gathering.is_empty() && is_within_guarantees(state, group);
        // The same plan would fail for its other task groups, so they are parked with this one.
        let by_class: BTreeMap<_, _> = waiting.iter().rev().map(|it| (it.class, *it)).collect();
        let is_next = |it: &Candidate| {
            let bucket = &state.backlog[it.bucket];
            it.bucket != pod.bucket && !bucket.is_parked() && bucket.backoff.is_none()
        };
        let (others, meter) = (by_class.into_values().filter(is_next).collect::<Vec<_>>(), Meter::start());
        for pod in [pod].into_iter().chain(others).take_while(|_| !meter.is_exhausted()) {
            if may_preempt && try_preempting(state, pod) {
                return self.advance(state, pod.app);
            }
            // Room reserved for a gang that may not take it would be kept from the rival that must finish first.
            state.backlog.reserve(pod.class, None, &mut state.cluster);
            state.backlog.eager.insert(pod.bucket);
            park_behind(state, pod, &obstacle);
            self.note_parked(state, pod);
        }
    }

    /// Refuses a plan for part of a gang while another gang is gathering.
    fn accept(&self, group: Group<'_>, Placed { plan, misfits }: Placed) -> Result<Plan, Obstacle> {
        // One that holds a part already may go on, or two large gangs would each wait for the other after a restart.
        let may_go_on = misfits == 0 && self.gathering.contains(&group.app);
        if plan.assignments.len() == group.pods.len() || self.gathering.is_empty() || may_go_on {
            return Ok(plan);
        }
        Err(Obstacle::Other(if misfits > 0 { WaitReason::GangDoesNotFit } else { WaitReason::GangTooLarge }))
    }
}

/// Whether the whole group stays within every guarantee on its queue's path.
fn is_within_guarantees(state: &State, group: Group<'_>) -> bool {
    let total = group.request(state);
    state.queues.path(state.queues.apps[group.app].queue).all(|(_, queue)| {
        total.iter().all(|(it, more)| {
            queue.terms.guaranteed.get(it).is_none_or(|due| queue.staying(it) + more <= due)
        })
    })
}

impl Gang {
    /// Gives a member the room of a placeholder. Returns false if there is none for it.
    fn replace_placeholder(&mut self, state: &mut State, pod: Candidate, group: &Text) -> bool {
        let bound = |id: &PodId| {
            if let Stage::Bound(node) = state.pods[*id].stage { Some((*id, node)) } else { None }
        };
        let spare = self.spare.get(group).into_iter().flatten().filter(|it| !state.is_leaving(**it));
        let spare: Vec<_> = spare.filter_map(bound).take(SWAP_TRIES).collect();
        let Some(&(first, _)) = spare.first() else { return false };
        let (request, room) = (&state.footprint(pod.pod).request, &state.footprint(first).request);
        if request.iter().any(|(resource, amount)| amount > room.get(resource)) {
            let note = format!(
                "it asks for {request}, and its placeholder for {room}, so it is scheduled by itself"
            );
            self.expel(state, pod, &spare, &note);
            return false;
        }
        if let Some((placeholder, node)) = find_swap(Txn::new(state), pod, &spare) {
            let evictions = vec![self.release(state, placeholder, Change::Replaced)];
            let start = Start::After { leavers: vec![placeholder], nominate: false };
            commit(state, Plan { evictions, ..Assignment::new(pod, node, start).into() });
        } else {
            state.backlog.eager.insert(pod.bucket);
            park_behind(state, pod, &Obstacle::Nodes);
        }
        true
    }

    /// Takes the members of the pod's bucket out of the gang, and deletes a placeholder for each.
    fn expel(&mut self, state: &mut State, pod: Candidate, spare: &[(PodId, NodeId)], note: &str) {
        let is_member = |id: &PodId| state.pods[*id].member.as_ref().is_some_and(|it| it.role != Role::Alone);
        let members = state.backlog[pod.bucket].pods.values().copied().filter(is_member);
        for (member, &(placeholder, _)) in members.zip(spare).collect::<Vec<_>>() {
            let evictions = vec![self.release(state, placeholder, Change::Released)];
            commit(state, Plan { evictions, ..Plan::default() });
            state.pods[member].member.iter_mut().for_each(|it| it.role = Role::Alone);
            state.outbox.warn(state.pods[member].reference(), "PlaceholderTooSmall", note.to_owned());
        }
    }
}

/// A placeholder, and the node that the member gets for it: the placeholder's own if possible, or else any.
fn find_swap(mut txn: Txn<'_>, pod: Candidate, spare: &[(PodId, NodeId)]) -> Option<(PodId, NodeId)> {
    let own_node = spare.iter().copied().find(|&(placeholder, node)| {
        txn.evict(placeholder);
        let fits = txn.filter(pod.class).is_ok_and(|filter| filter.fits_apart_from_room(node));
        txn.roll_back();
        fits
    });
    own_node.or_else(|| {
        let &(placeholder, _) = spare.first()?;
        txn.evict(placeholder);
        Some((placeholder, txn.filter(pod.class).ok()?.best()?))
    })
}
