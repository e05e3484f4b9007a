//! Giving a member the room of a placeholder.

use super::{Gang, Phase, Placeholders};
use crate::{
    model::{
        Assignment, Candidate, Change, Group, NodeId, Obstacle, Plan, PodId, Stage, Start, State, Txn,
        commit::commit,
        plan::place::{is_confined, total_with_devices},
        schedule::explain,
        wake::park,
    },
    wait_reason::WaitReason,
};

/// A member tries the nodes of this many placeholders before it looks elsewhere.
const SWAP_TRIES: usize = 256;

impl Placeholders {
    /// Returns false if the core is to place the pod.
    pub fn attempt(&mut self, state: &mut State, pod: Candidate) -> bool {
        let Some(gang) = pod.gang.and_then(|it| self.all.get_mut(&it)) else { return false };
        match (gang.phase, state.pods[pod.pod].is_hold()) {
            (Phase::TimingOut, _) => state.backlog.withdraw(pod.bucket, &mut state.queues),
            (Phase::Over, true) => park(state, pod.bucket, |_| WaitReason::PlaceholderUnneeded),
            (Phase::Over, false) | (_, true) => return false,
            (Phase::Forming | Phase::Running, false) => return gang.replace_placeholder(state, pod),
        }
        true
    }
}

impl Gang {
    /// Returns false if there is no placeholder for the member.
    fn replace_placeholder(&mut self, state: &mut State, pod: Candidate) -> bool {
        // One that stands for an absent member is not this one's to take.
        let spare =
            state.seat(pod.pod).and_then(|it| Some((self.spare.get(&it.role)?, self.group(&it.role)?)));
        let spare = spare
            .filter(|(spare, group)| spare.len() > self.absent(state, *group))
            .into_iter()
            .flat_map(|(it, _)| it);
        let is_large_enough =
            |it: &&PodId| state.footprint(pod.pod).stated().is_within(&state.footprint(**it).request);
        let mut placed = spare.filter(|it| state.is_seated(**it)).filter(is_large_enough).peekable();
        if placed.peek().is_none() {
            return false;
        }
        let bound = |id: &PodId| {
            if let Stage::Bound(node) = state.pods[*id].stage { Some((*id, node)) } else { None }
        };
        let spare: Vec<_> = placed.filter_map(bound).take(SWAP_TRIES).collect();
        let Some(&(first, _)) = spare.first() else {
            // The binding of a placeholder has the gang's members tried again.
            state.backlog.withdraw(pod.bucket, &mut state.queues);
            return true;
        };
        let found = find_swap(Txn::new(state), pod, &spare);
        if let Some(Err(obstacle)) = &found {
            state.backlog.eager.insert(pod.bucket);
            park(state, pod.bucket, |state| explain(state, Group::lone(&pod), obstacle));
        } else if let Some(Ok((placeholder, assignment))) = found {
            let evictions = vec![self.release(state, placeholder, Change::Replaced)];
            let start = Start::After { leavers: vec![placeholder], nominate: false };
            commit(
                state,
                Plan { evictions, ..Assignment { start, is_backfill: false, ..assignment }.into() },
            );
            let gang = &mut state.gangs[self.id];
            let members = gang
                .all
                .placed
                .saturating_sub(self.spare.values().map(std::collections::BTreeSet::len).sum());
            gang.started_with = gang.started_with.max(members);
        } else if is_confined(state, pod) {
            // Only the core can find another node of its domain.
            let evictions = vec![self.release(state, first, Change::Released)];
            commit(state, Plan { evictions, ..Plan::default() });
        } else {
            state.backlog.eager.insert(pod.bucket);
            park(state, pod.bucket, |state| explain(state, Group::lone(&pod), &Obstacle::Nodes));
        }
        true
    }
}

/// A placeholder, and the node that the member gets for it: the placeholder's own if possible, or else any.
fn find_swap(
    mut txn: Txn<'_>,
    pod: Candidate,
    spare: &[(PodId, NodeId)],
) -> Option<Result<(PodId, Assignment), Obstacle>> {
    let is_confined = is_confined(&txn, pod);
    let mut on = |placeholder, node: Option<NodeId>| {
        txn.roll_back();
        txn.evict(placeholder);
        let filter = txn.filter(pod.class).ok()?;
        let node = node.map_or_else(|| filter.best(), |it| filter.fits_apart_from_room(it).then_some(it))?;
        Some((placeholder, Assignment::now(&txn, &filter, pod, node)?))
    };
    let own_node = spare.iter().find_map(|&(placeholder, node)| on(placeholder, Some(node)));
    let (placeholder, assignment) =
        own_node.or_else(|| on(spare.first().filter(|_| !is_confined)?.0, None))?;
    // A placeholder holds no device of a claim, so the queue may have no room for those.
    let total = total_with_devices(&txn, Group::lone(&pod), std::slice::from_ref(&assignment));
    let claimed =
        total.as_ref().unwrap_or(&txn.footprint(pod.pod).request).beyond(&txn.footprint(placeholder).request);
    Some(txn.queues.check(pod.app, &claimed).map(|()| (placeholder, assignment)).map_err(Obstacle::Queue))
}
