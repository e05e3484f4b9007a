//! Placing a group of pods on the room that is free: all of them, or none.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use trimtab::Key;

pub use super::topology::is_confined;
use super::{
    Assignment, Candidate, Exceeded, Group, NodeId, Plan, QueueId, Right, State, Txn,
    topology::{self, Set},
};
use crate::{
    action::PreBindStep,
    amounts::{Amounts, Resource},
    facts::Text,
    wait_reason::WaitReason,
    work::{self, Meter},
};

/// Why a group is not placed. Unlike its wait reason, it costs nothing to find.
pub enum Obstacle {
    Queue(Exceeded),
    /// What is left of this queue's maximum is reserved.
    Reserved(QueueId),
    /// A lone pod fits no node.
    Nodes,
    /// There is room for only `room` of the `needed` pods that are like this one, or that share its domain.
    Room {
        pod: Candidate,
        needed: usize,
        room: usize,
        level: Option<Text>,
    },
    Other(WaitReason),
}

pub fn plan(txn: Txn<'_>, group: Group<'_>) -> Result<Plan, Obstacle> {
    let is_mending = group.is_mending(&txn);
    plan_as(txn, group, is_mending)
}

/// A group that completes a running gang may take reserved room, and takes as little as it can.
pub fn plan_as(mut txn: Txn<'_>, group: Group<'_>, is_mending: bool) -> Result<Plan, Obstacle> {
    let mut placed = plan_with(&mut txn, group, Right::None);
    for right in [Right::Second, Right::Mending] {
        if placed.is_err() && is_mending {
            placed = plan_with(&mut txn, group, right);
        }
    }
    placed
}

fn plan_with(txn: &mut Txn<'_>, group: Group<'_>, right: Right) -> Result<Plan, Obstacle> {
    let total = group.request(txn);
    let is_backfill = check_queues(txn, group, &total, right, |_, _| false)?;
    if let Some(gang) = group.whole.filter(|it| txn.gangs[*it].all.placed == 0) {
        let mut stated = txn.gangs[gang].terms.min_resources.iter();
        if let Some((resource, needed)) = stated.find(|&(it, needed)| needed > txn.cluster.free.get(it)) {
            let (resource, needed) = (resource.name().into(), resource.show(needed).into());
            return Err(Obstacle::Other(WaitReason::GangExceedsCluster { resource, needed }));
        }
    }
    drop(total);
    // Any other node may have been cleared for somebody else.
    let nominated =
        promised_nodes(txn, group).and_then(|it| Search::new(right, Some(&it)).arrange(txn, group).ok());
    let mut assignments = nominated.map_or_else(|| Search::new(right, None).arrange(txn, group), Ok)?;
    if let Some(total) = total_with_devices(txn, group, &assignments) {
        check_queues(txn, group, &total, right, |_, _| false)?;
    }
    for it in &mut assignments {
        it.is_backfill |= is_backfill;
    }
    Ok(Plan { assignments, jointly: group.whole, ..Plan::default() })
}

/// What the group requests with the devices that it would get, if that is more than its claims were estimated at.
pub fn total_with_devices(state: &State, group: Group<'_>, assignments: &[Assignment]) -> Option<Amounts> {
    let is_unpaid = |key: &Key| state.constraints.devices.claims.get(key).is_none_or(|it| it.payer.is_none());
    let steps = assignments.iter().flat_map(|it| &it.steps).filter_map(PreBindStep::claim);
    let mut more = Amounts::default();
    steps.unique_by(|it| &it.claim).filter(|it| is_unpaid(&it.claim)).for_each(|it| more += &it.charge);
    for it in assignments {
        more -= &state.footprint(it.pod.pod).claimed;
    }
    let mut total = Some(more.beyond(&Amounts::default())).filter(|it| it.count() > 0)?;
    total += &group.request(state);
    Some(total)
}

/// The nodes that an earlier leader cleared for the group.
fn promised_nodes(state: &State, group: Group<'_>) -> Option<BTreeSet<NodeId>> {
    let node = |it: &Candidate| state.cluster.by_name.get(state.backlog.nominated.get(&it.pod)?).copied();
    group.pods.iter().map(node).collect()
}

/// Whether the group's queues take `total` more, where `waives` can excuse a queue's own maximum of a resource.
/// Returns whether that is so only because the group ends before reserved room is needed.
pub fn check_queues(
    state: &State,
    group: Group<'_>,
    total: &Amounts,
    right: Right,
    waives: impl Fn(QueueId, &Resource) -> bool,
) -> Result<bool, Obstacle> {
    let queues = &state.queues;
    queues.check_with(group.app(), total, waives).map_err(Obstacle::Queue)?;
    let reserved = |is_timeless: bool| {
        let mut bounded =
            queues.path(queues.apps[group.app()].queue).filter(|(_, it)| !it.terms.max.0.is_empty());
        bounded.find(|(id, queue)| {
            let (mut who, mut taken) = (group.contender(state, right), Amounts::default());
            who.end.take_if(|_| is_timeless);
            let all = state.constraints.reservations.in_queues_against(who);
            let within =
                all.filter(|it| queues.all.get(it.queue).is_some() && queues.is_within(it.queue, *id));
            within.for_each(|it| taken += &it.in_queues);
            let is_any = taken.pods > 0;
            taken += &queue.usage.used;
            is_any && queue.terms.max.passed_by(&taken, total).next().is_some()
        })
    };
    match reserved(true).map(|_| reserved(false)) {
        Some(Some((queue, _))) => Err(Obstacle::Reserved(queue)),
        is_reserved => Ok(is_reserved.is_some()),
    }
}

/// The search for a group's nodes.
pub(super) struct Search<'a> {
    right: Right,
    /// The only nodes that can have room, if the caller knows.
    within: Option<&'a BTreeSet<NodeId>>,
    meter: Meter,
    found: Vec<Assignment>,
}

impl<'a> Search<'a> {
    pub fn new(right: Right, within: Option<&'a BTreeSet<NodeId>>) -> Self {
        Self { right, within, meter: Meter::start(), found: Vec::new() }
    }

    /// A node for each pod. The transaction is left as it was.
    pub fn arrange(mut self, txn: &mut Txn<'_>, group: Group<'_>) -> Result<Vec<Assignment>, Obstacle> {
        if let (None, &[pod]) = (group.whole, group.pods)
            && self.within.is_none()
            && !is_confined(txn, pod)
        {
            // What fits no node as things are may fit in a trial.
            let is_hopeless = self.right == Right::None
                && txn.evicted().is_empty()
                && txn.backlog.unschedulable.contains(&pod.class);
            let filter = (!is_hopeless).then(|| txn.filter_for(pod, self.right).ok()).flatten();
            let assignment = filter.and_then(|it| Assignment::now(txn, &it, pod, it.best()?));
            return assignment.map(|it| vec![it]).ok_or(Obstacle::Nodes);
        }
        let (start, mut sets) = (txn.mark(), topology::sets(txn, group));
        // A set may fit only beside another, as workers with an affinity to their launcher do.
        let mut result = sets.iter().try_for_each(|set| self.place_set(txn, set));
        if result.is_err() && sets.len() > 1 {
            txn.unplace_to(start);
            self.found.clear();
            sets.reverse();
            result = sets.iter().try_for_each(|set| self.place_set(txn, set)).or(result);
        }
        txn.unplace_to(start);
        match result {
            Err(_) if self.meter.spent() > work::TRIAL => Err(Obstacle::Other(WaitReason::GangTooLarge)),
            result => result.map(|()| self.found),
        }
    }

    fn place_set(&mut self, txn: &mut Txn<'_>, set: &Set) -> Result<(), Obstacle> {
        let level = set.required_level();
        let lacks = |pod, needed, room| Obstacle::Room { pod, needed, room, level: level.cloned() };
        for run in set.runs() {
            let room = self.room_for(txn, run);
            if room < run.len() && (room == 0 || level.is_none()) {
                return Err(lacks(run[0], run.len(), room));
            }
        }
        let Some(largest) = set.runs().next() else { return Ok(()) };
        let mut most = 0;
        if set.is_free() && self.within.is_none() {
            let Err(placed) = self.fill(txn, set, None) else { return Ok(()) };
            most = placed;
        }
        // Unlike pods that each took their best node may have left gaps, which filling node by node does not.
        let spots = set.spots(txn, self.rooms(txn, set, largest[0]).into_iter());
        for (domain, depth) in set.choices(&spots) {
            let room = topology::room(domain);
            if room < largest.len() {
                most = most.max(room);
                continue;
            }
            let mut order = Vec::new();
            set.fill_order(domain, depth, largest.len(), &mut order);
            let Err(placed) = self.fill(txn, set, Some(&order)) else { return Ok(()) };
            most = most.max(placed);
        }
        Err(lacks(largest[0], set.pods.len(), most))
    }

    /// At most how many of these alike pods fit, up to their number.
    fn room_for(&self, state: &State, run: &[Candidate]) -> usize {
        let Ok(filter) = state.filter_for(run[0], self.right) else { return 0 };
        let mut room = 0;
        let is_enough = |node| {
            room += filter.room_on(node);
            room >= run.len()
        };
        match self.within {
            Some(nodes) => nodes.iter().copied().any(is_enough),
            None => filter.with_room().any(is_enough),
        };
        room
    }

    /// Each node that takes some pod of the set, with how many it takes that are like `largest`.
    fn rooms(&self, state: &State, set: &Set, largest: Candidate) -> BTreeMap<NodeId, usize> {
        let mut rooms = BTreeMap::new();
        for run in set.runs() {
            let Ok(filter) = state.filter_for(run[0], self.right) else { continue };
            let nodes: Vec<_> =
                self.within.map_or_else(|| filter.with_room().collect(), |it| it.iter().copied().collect());
            for (node, room) in
                nodes.into_iter().map(|it| (it, filter.room_on(it))).filter(|(_, room)| *room > 0)
            {
                rooms.entry(node).or_insert(if run[0].class == largest.class { room } else { 0 });
            }
        }
        rooms
    }

    /// Places each pod on the first of `order` that it fits, or else on its best node. If one is left over, it undoes
    /// that and returns how many it had placed.
    fn fill(&mut self, txn: &mut Txn<'_>, set: &Set, order: Option<&[NodeId]>) -> Result<(), usize> {
        let (mark, before) = (txn.mark(), self.found.len());
        let mut runs: Vec<_> = set.runs().collect();
        // A pod that was placed may be what another's affinity or spread lacked.
        loop {
            let placed = self.found.len();
            for run in &mut runs {
                let mut nodes = order;
                while let [pod, rest @ ..] = run
                    && self.meter.spent() <= work::TRIAL
                    && let Some(assignment) = self.next_node(txn, *pod, &mut nodes)
                {
                    assignment.try_in(txn);
                    self.found.push(assignment);
                    *run = rest;
                }
            }
            runs.retain(|it| !it.is_empty());
            if runs.is_empty() {
                return Ok(());
            } else if self.found.len() == placed {
                txn.unplace_to(mark);
                self.found.truncate(before);
                return Err(placed - before);
            }
        }
    }

    /// Drops from `order` the nodes that the pod does not fit.
    fn next_node(&self, state: &State, pod: Candidate, order: &mut Option<&[NodeId]>) -> Option<Assignment> {
        let filter = state.filter_for(pod, self.right).ok()?;
        let node = match order {
            Some(nodes) => {
                *nodes = &nodes[nodes.iter().position(|it| filter.fits(*it))?..];
                nodes[0]
            }
            // Weighing the pods around each node costs too much to do for every member of a large gang.
            None if self.meter.is_exhausted() => filter.first()?,
            None => filter.best()?,
        };
        Assignment::now(state, &filter, pod, node)
    }
}
