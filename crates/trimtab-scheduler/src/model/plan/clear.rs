//! Clearing nodes for a group in a trial: which victims on a node, which nodes in a domain, and which domain.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap, VecDeque},
};

use super::{
    Assignment, Candidate, Mark, NodeId, PodId, Right, State, Txn,
    topology::Set,
    victims::{self, Importance, Victims},
};
use crate::{
    amounts::Amounts,
    work::{self, Meter},
};

/// The search settles for the best of this many nodes, or domains, that can be cleared within every disruption budget.
const ENOUGH: usize = 16;

/// What clearing costs. The fields are in order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    broken_budgets: usize,
    most_important: Option<Importance>,
    victims: usize,
}

pub struct Clearing<'a> {
    pub victims: &'a Victims,
    pub right: Right,
    pub meter: Meter,
}

/// The nodes of a domain, by what it costs to clear each for one more pod.
struct Offers {
    untried: VecDeque<NodeId>,
    priced: BinaryHeap<Reverse<(Cost, usize, NodeId)>>,
    /// How many have been priced, and how many of those that are left break no budget.
    count: usize,
    harmless: usize,
}

/// Goes back to the mark, and tells what the evictions since then would have cost.
fn undo(txn: &mut Txn<'_>, mark: Mark) -> Cost {
    let evicted = txn.evicted_since(mark).to_vec();
    txn.roll_back_to(mark);
    Cost {
        broken_budgets: victims::broken_budgets(txn, txn.evicted(), &evicted),
        most_important: evicted.iter().filter_map(|it| victims::importance(txn, *it)).max(),
        victims: evicted.iter().filter(|it| !txn.is_leaving(**it)).count(),
    }
}

/// The nodes that pods are leaving anyway, perhaps for this very group before a restart.
fn being_cleared(state: &State) -> BTreeSet<NodeId> {
    let apps = state.queues.apps.values().take(if state.queues.all[super::ROOT].leaving.pods > 0 {
        usize::MAX
    } else {
        0
    });
    let pods = apps.filter(|app| app.leaving.pods > 0).flat_map(|app| &app.pods);
    pods.filter(|it| state.is_leaving(**it)).filter_map(|it| state.pods[*it].node()).collect()
}

impl Clearing<'_> {
    /// Evicts for the set in the domain where that costs least, and places it there.
    pub fn best_domain(&self, txn: &mut Txn<'_>, set: &Set) -> Option<Vec<Assignment>> {
        let promising = being_cleared(txn);
        if self.victims.are_none() && promising.is_empty() && self.right == Right::None {
            return None;
        }
        let mut domains = set.required_domains(txn);
        for nodes in &mut domains {
            nodes.sort_by_key(|it| !promising.contains(it));
        }
        domains.sort_by_key(|nodes| nodes.first().is_none_or(|it| !promising.contains(it)));
        if let [only] = &domains[..] {
            return self.domain(txn, set, only);
        }
        let (mark, mut best, mut harmless) = (txn.mark(), None::<(Cost, &Vec<NodeId>)>, 0);
        for nodes in &domains {
            let is_cleared = self.domain(txn, set, nodes).is_some();
            let cost = undo(txn, mark);
            if is_cleared && best.is_none_or(|(least, _)| cost < least) {
                best = Some((cost, nodes));
            }
            harmless += usize::from(is_cleared && cost.broken_budgets == 0);
            if harmless == ENOUGH
                || best.is_some_and(|(it, _)| it.victims == 0 || self.meter.spent() > work::TRIAL / 2)
            {
                break;
            }
        }
        self.domain(txn, set, best?.1)
    }

    fn domain(&self, txn: &mut Txn<'_>, set: &Set, nodes: &[NodeId]) -> Option<Vec<Assignment>> {
        for run in set.runs() {
            let mut room = 0;
            let mut is_enough = |node: &NodeId| {
                room += self.most_room(txn, run[0], *node);
                room >= run.len()
            };
            nodes.iter().any(&mut is_enough).then_some(())?;
        }
        let mut found = Vec::new();
        for run in set.runs() {
            self.run(txn, run, nodes, &mut found)?;
        }
        Some(found)
    }

    /// How many such pods the node's resources would hold, if every pod left that may be evicted.
    fn most_room(&self, txn: &Txn<'_>, pod: Candidate, id: NodeId) -> usize {
        let (node, request) = (&txn.cluster.nodes[id], &txn.cluster.footprint_of(pod.class).request);
        let mut freed = Amounts::default();
        for resident in &node.residents {
            let may_go = |guarded| victims::keeps_guarantees(txn, resident.pod, guarded);
            if txn.pods[resident.pod].is_hold() || self.victims.admit(txn, resident.pod).is_some_and(may_go) {
                freed += &txn.footprint(resident.pod).request;
            }
        }
        node.room_without(request, &freed)
    }

    /// Places alike pods, each on free room if there is some, and else on the node that costs least to clear.
    fn run(
        &self,
        txn: &mut Txn<'_>,
        run: &[Candidate],
        nodes: &[NodeId],
        found: &mut Vec<Assignment>,
    ) -> Option<()> {
        let domain: BTreeSet<_> =
            nodes.iter().copied().take(if run.len() > 1 { usize::MAX } else { 0 }).collect();
        let mut offers = Offers {
            untried: nodes.iter().copied().collect(),
            priced: BinaryHeap::new(),
            count: 0,
            harmless: 0,
        };
        // Each with whether it has been priced before.
        let mut open: Vec<_> = nodes.iter().rev().map(|it| (*it, false)).collect();
        let mut pods = run;
        while let [pod, rest @ ..] = pods {
            let filter =
                txn.filter_for(*pod, self.right).ok().filter(|_| self.meter.spent() <= work::TRIAL)?;
            while let Some((node, was_priced)) = open.pop_if(|(node, _)| !filter.fits(*node)) {
                if was_priced {
                    offers.untried.push_front(node);
                }
            }
            if let Some(&(node, _)) = open.last() {
                let assignment = Assignment::now(txn, &filter, *pod, node)?;
                assignment.try_in(txn);
                found.push(assignment);
                pods = rest;
                continue;
            }
            let (node, mark) = (self.cheapest(txn, *pod, pods.len(), &mut offers)?, txn.mark());
            if self.node(txn, *pod, node) {
                // A gang that goes whole frees other nodes too.
                let freed = txn.evicted_since(mark).iter().filter_map(|it| txn.pods[*it].node());
                let freed: BTreeSet<_> = freed.filter(|it| *it != node && domain.contains(it)).collect();
                open.extend(freed.into_iter().chain([node]).map(|it| (it, true)));
            }
        }
        Some(())
    }

    fn cheapest(
        &self,
        txn: &mut Txn<'_>,
        pod: Candidate,
        wanted: usize,
        offers: &mut Offers,
    ) -> Option<NodeId> {
        while offers.harmless < wanted + ENOUGH - 1
            && offers.priced.peek().is_none_or(|Reverse((cost, ..))| cost.victims > 0)
            && (offers.priced.is_empty() || self.meter.spent() <= work::TRIAL / 2)
            && let Some(node) = offers.untried.pop_front()
        {
            let mark = txn.mark();
            if self.node(txn, pod, node) {
                let cost = undo(txn, mark);
                offers.count += 1;
                offers.harmless += usize::from(cost.broken_budgets == 0);
                offers.priced.push(Reverse((cost, offers.count, node)));
            }
        }
        let Reverse((cost, _, node)) = offers.priced.pop()?;
        offers.harmless -= usize::from(cost.broken_budgets == 0);
        Some(node)
    }

    /// Evicts the fewest and least important pods that let the pod onto the node, or none if no set does.
    fn node(&self, txn: &mut Txn<'_>, pod: Candidate, node: NodeId) -> bool {
        let fits = |txn: &Txn<'_>| txn.filter_for(pod, self.right).is_ok_and(|filter| filter.fits(node));
        if self.most_room(txn, pod, node) == 0 {
            return false;
        }
        let (mark, residents) = (txn.mark(), txn.cluster.nodes[node].residents.iter().map(|it| it.pod));
        let candidates = residents.filter(|it| self.victims.admit(txn, *it).is_some()).collect();
        if !fits(txn) && !self.evict_until(txn, candidates, fits) {
            txn.roll_back_to(mark);
            return false;
        }
        for unit in victims::units(txn, txn.evicted_since(mark)) {
            txn.restore_all(&unit);
            if !fits(txn) {
                txn.evict_all(&unit);
            }
        }
        true
    }

    /// Evicts candidates, the least important first, until that is enough. Those that take a gang with them come after
    /// their equals, and those that break a budget last.
    pub fn evict_until(
        &self,
        txn: &mut Txn<'_>,
        mut candidates: Vec<PodId>,
        is_enough: impl Fn(&Txn<'_>) -> bool,
    ) -> bool {
        [false, true].into_iter().any(|may_break_budgets| {
            candidates.sort_by_cached_key(|it| victims::order(txn, *it));
            let mut queue: VecDeque<_> =
                candidates.iter().map(|it| (*it, victims::importance(txn, *it))).collect();
            while let Some((id, ranked)) = queue.pop_front() {
                // Its gang may have run out of members to spare since it was ranked.
                let importance = victims::importance(txn, id);
                if importance > ranked {
                    queue.insert(queue.partition_point(|(_, other)| *other <= importance), (id, importance));
                    continue;
                }
                let Some(unit) = self.victims.unit(txn, id) else { continue };
                if may_break_budgets || victims::broken_budgets(txn, txn.evicted(), &unit) == 0 {
                    txn.evict_all(&unit);
                    if is_enough(txn) {
                        return true;
                    }
                }
            }
            false
        })
    }
}
