//! Placing a group of pods on the room that is free. A lone pod is a group of one.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use super::{AppId, Assignment, Candidate, Exceeded, Plan, Start, State, Txn};
use crate::{
    amounts::{Amount, Amounts},
    wait_reason::WaitReason,
    work::Meter,
};

/// Waiting pods of one application that are placed together.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub app: AppId,
    pub pods: &'a [Candidate],
    pub is_gang: bool,
}

/// A plan for as many of a group's pods as fit, and as one step has time to try.
pub struct Placed {
    pub plan: Plan,
    /// How many of the pods that were tried fit no node.
    pub misfits: usize,
}

/// Why no pod of a group is placed. Unlike its wait reason, it costs nothing to find.
pub enum Obstacle {
    Queue { exceeded: Exceeded, for_gang: bool },
    Nodes,
    Other(WaitReason),
}

impl Group<'_> {
    /// What its pods request in all.
    pub fn request(self, state: &State) -> Cow<'_, Amounts> {
        let request = |class| &state.cluster.footprint_of(class).request;
        if let [only] = self.pods {
            return Cow::Borrowed(request(only.class));
        }
        let (mut total, mut counts) = (Amounts::default(), BTreeMap::<_, Amount>::new());
        self.pods.iter().for_each(|pod| *counts.entry(pod.class).or_default() += 1);
        for (class, count) in counts {
            request(class).iter().for_each(|(resource, each)| total.add(resource, each * count));
        }
        Cow::Owned(total)
    }
}

pub fn plan(mut txn: Txn<'_>, group: Group<'_>) -> Result<Placed, Obstacle> {
    check_totals(&txn, group)?;
    let (mut placed, meter, mut failed) =
        (Placed { plan: Plan::default(), misfits: 0 }, Meter::start(), BTreeSet::new());
    for (index, &pod) in group.pods.iter().enumerate().take_while(|_| !meter.is_exhausted()) {
        let is_hopeless = failed.contains(&pod.class)
            || (placed.plan.assignments.is_empty() && txn.backlog.unschedulable.contains(&pod.class));
        let search = || {
            let filter = txn.filter(pod.class).ok()?;
            filter.best().map(|node| (node, filter.pre_bind(node, &txn.pods[pod.pod].uid)))
        };
        let is_last = index + 1 == group.pods.len();
        let Some((node, steps)) = (!is_hopeless).then(search).flatten() else {
            failed.extend((!is_last).then_some(pod.class));
            placed.misfits += 1;
            continue;
        };
        // Nothing depends on the last pod, so a group of one changes nothing.
        if !is_last {
            txn.place(pod.pod, node, steps.clone());
            // This pod may be what another's affinity or spread lacked.
            failed.clear();
        }
        placed.plan.assignments.push(Assignment::new(pod, node, Start::Now { steps, loan: None }));
    }
    if placed.plan.assignments.is_empty() { Err(Obstacle::Nodes) } else { Ok(placed) }
}

fn check_totals(state: &State, group: Group<'_>) -> Result<(), Obstacle> {
    let (total, for_gang) = (group.request(state), group.is_gang);
    state.queues.check(group.app, &total).map_err(|exceeded| Obstacle::Queue { exceeded, for_gang })?;
    let lacking = total.iter().find(|&(it, needed)| for_gang && needed > state.cluster.free.get(it));
    let Some((resource, needed)) = lacking else { return Ok(()) };
    let (resource, needed) = (resource.name().into(), resource.show(needed).into());
    Err(Obstacle::Other(WaitReason::GangExceedsCluster { resource, needed }))
}
