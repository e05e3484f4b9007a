//! Applies a pod's watch events to the state.

use trimtab::Key;

use super::{Dialect, PodId, Stage, State, admission, constraints::Nominee};
use crate::{
    action::PodRef,
    amounts::Amounts,
    facts::{BindState, Demands, PodFacts, Submission},
};

/// A pod of ours has succeeded. If it was in a gang, the others may end in their own time too.
pub fn observe_success(state: &mut State, dialect: &mut impl Dialect, key: &Key, submission: &Submission) {
    let gang = state.pods.find(key).and_then(|it| state.seat(it)).map(|it| it.gang);
    let finisher = dialect.finisher(key, submission);
    observe(state, dialect, key.clone(), None);
    if let Some(gang) = gang.filter(|_| finisher.is_some()) {
        state.gangs[gang].started_with = 0;
    }
    state.gangs.set_finisher(key, finisher);
}

/// `None` is a pod that is gone, or that no longer matters.
pub fn observe(state: &mut State, dialect: &mut impl Dialect, key: Key, facts: Option<Box<PodFacts>>) {
    state.gangs.set_finisher(&key, None);
    state.gated.remove(&key);
    if let Some((node, nominee)) = state.constraints.nominations.pods.remove(&key) {
        state.cluster.release_shape(nominee.shape);
        state.cluster.changes.nodes.extend(state.cluster.by_name.get(&node));
    }
    let Some(mut facts) = facts else { return set_pod(state, dialect, &key, None) };
    if matches!(facts.bind_state, BindState::Bound { .. } | BindState::Nominated { .. }) {
        cut_to_limits(state, &mut facts);
    }
    state.resizes.apply_to(&mut facts);
    if let BindState::Nominated { node, priority } = facts.bind_state {
        set_pod(state, dialect, &key, None);
        let shape = state.cluster.acquire_shape(facts.footprint);
        state.constraints.nominations.pods.insert(key, node, Nominee { priority, shape });
    } else {
        set_pod(state, dialect, &key, Some(facts));
    }
}

fn cut_to_limits(state: &mut State, facts: &mut PodFacts) {
    let passed = facts
        .footprint
        .cut_to_limits(|it| state.cluster.capacity.get(it) > 0, |it| state.constraints.volumes.has_claim(it));
    if let Some(limit) = passed.filter(|_| state.pods.find(&facts.key).is_none()) {
        let note = format!("it has {limit}, so not all of them count when other pods are placed");
        state.outbox.warn(PodRef::of(facts), "TooLarge", note);
    }
}

pub fn set_pod(state: &mut State, dialect: &mut impl Dialect, key: &Key, mut facts: Option<Box<PodFacts>>) {
    if let Some(facts) = &mut facts {
        dialect.complete(facts);
    }
    if facts.as_ref().is_none_or(|it| matches!(it.bind_state, BindState::Bound { .. })) {
        state.bindings.forget_failures(key);
    }
    let known = state.pods.find(key);
    let facts = match (known, facts) {
        (Some(id), Some(facts)) if state.pods[id].uid == facts.uid => match update(state, id, facts) {
            None => return,
            unschedulable => unschedulable,
        },
        (_, facts) => facts,
    };
    if let Some(id) = known {
        dialect.note_removed(id, &state.remove(id));
    }
    let before = state.excluded.remove(key);
    if let Some(facts) = facts {
        admission::admit(state, dialect, facts, before.as_ref());
    }
}

/// Gives the facts back if the pod must leave its application.
fn update(state: &mut State, id: PodId, mut facts: Box<PodFacts>) -> Option<Box<PodFacts>> {
    keep_claimed(state, id, &mut facts);
    let (pod, cluster) = (&mut state.pods[id], &state.cluster);
    if let (Some(member), Some(submission)) = (&mut pod.member, &facts.submission) {
        (member.spared, member.lifetime) = (submission.spared, submission.lifetime);
    }
    let is_same = **cluster.footprint(pod.shape) == facts.footprint;
    match (&mut pod.stage, &facts.bind_state) {
        (Stage::Bound(node), BindState::Bound { node: name, .. })
            if is_same && cluster.nodes[*node].name == *name => {}
        (Stage::Placed(it), BindState::Bound { node, .. })
            if is_same && cluster.nodes[it.node].name == *node =>
        {
            state.confirm_binding(id);
        }
        // The binding may be stored at any moment, so the room stays held whatever else has changed.
        (Stage::Placed(it), BindState::Unbound { .. } | BindState::Lowered | BindState::Oversized(_))
            if it.is_sent() =>
        {
            it.newer = Some(facts);
        }
        (Stage::Placed(it), BindState::Unbound { demands, .. })
            if is_same && *cluster.demands(it.class) == **demands => {}
        (Stage::Waiting(bucket), BindState::Unbound { demands, .. })
            if is_same && are_alike(cluster.demands(state.backlog[*bucket].class), demands) => {}
        (Stage::Detached, BindState::Unbound { .. }) => {}
        (_, BindState::Lowered | BindState::Oversized(_)) => {
            facts.footprint.set_claimed(Amounts::default());
            return Some(facts);
        }
        _ => state.reattach(id, facts.footprint, facts.bind_state),
    }
    None
}

/// Gives the facts what the core has added for the pod's claims. If those have changed, that is computed again later.
fn keep_claimed(state: &mut State, id: PodId, facts: &mut PodFacts) {
    state.set_claims(id, facts.claims.clone());
    facts.footprint.set_claimed(state.footprint(id).claimed.clone());
    let class = match &state.pods[id].stage {
        Stage::Waiting(bucket) => state.backlog[*bucket].class,
        Stage::Placed(placement) => placement.class,
        Stage::Detached | Stage::Bound(_) => return,
    };
    if let BindState::Unbound { demands, .. } = &mut facts.bind_state {
        demands.devices.clone_from(&state.cluster.demands(class).devices);
    }
}

/// A pod that was refused a loan waits without its right to one.
fn are_alike(waiting: &Demands, seen: &Demands) -> bool {
    waiting == seen
        || (waiting.borrowing.is_none() && *waiting == Demands { borrowing: None, ..seen.clone() })
}

/// Tries again, oldest first, the pods that have no queue, in one namespace or in all.
pub fn readmit(state: &mut State, dialect: &mut impl Dialect, namespace: Option<&str>) {
    let following =
        namespace.map_or_else(|| state.excluded.range(..), |it| state.excluded.range(Key::new(it, "")..));
    let chosen = following.take_while(|(key, _)| namespace.is_none() || key.namespace() == namespace);
    let mut pods: Vec<_> = chosen
        .filter_map(|(key, it)| Some((it.cause.retried()?.submission.as_ref()?.created, key.clone())))
        .collect();
    pods.sort();
    for (_, key) in pods {
        readmit_one(state, dialect, &key);
    }
}

pub fn readmit_one(state: &mut State, dialect: &mut impl Dialect, key: &Key) {
    if let Some(facts) = state.excluded.get(key).and_then(|it| it.cause.retried()) {
        set_pod(state, dialect, key, Some(Box::new(facts.clone())));
    }
}
