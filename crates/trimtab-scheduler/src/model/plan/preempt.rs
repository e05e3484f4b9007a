//! Preempting for a group: nothing is evicted unless all of it then fits, and no victim that could be spared.

use std::collections::{BTreeSet, VecDeque};

pub use super::victims::Grounds;
use super::{
    Assignment, Eviction, EvictionCause, Group, Mark, NodeId, Plan, PodId, QueueId, Right, Start, Txn,
    clear::Clearing,
    place::{self, Obstacle, Search},
    topology,
    victims::{self, Victims},
};
use crate::{
    amounts::{Amount, Amounts, Resource},
    facts::Text,
    work::{self, Meter},
};

/// With more victims than this, the search for those to spare looks only at the nodes that are involved.
const FEW_VICTIMS: usize = 16;

struct Preemption<'a> {
    group: Group<'a>,
    total: Amounts,
    right: Right,
}

pub fn plan(mut txn: Txn<'_>, group: Group<'_>, grounds: Grounds) -> Option<Plan> {
    let (victims, right) = (Victims::of(&txn, group, grounds), grounds.right(&txn, group));
    let mut preemption = Preemption { group, total: group.request(&txn).into_owned(), right };
    victims.could_free(&txn, &preemption.total).then_some(())?;
    // Evictions make room under a queue's maximum, and never under a user's or a group's limit.
    txn.queues.check_with(group.app(), &preemption.total, |_, _| true).ok()?;
    let (clearing, mut assignments) =
        (Clearing { victims: &victims, right, meter: Meter::start() }, Vec::new());
    for set in topology::sets(&txn, group) {
        assignments.extend(clearing.best_domain(&mut txn, &set)?);
    }
    txn.unplace_to(Mark::default());
    if let Some(total) = place::total_with_devices(&txn, group, &assignments) {
        preemption.total = total;
    }
    preemption.clear_queues(&mut txn, &clearing)?;
    preemption.spare(&mut txn, &mut assignments);

    let mut leavers = txn.evicted().to_vec();
    txn.roll_back();
    leavers.sort_by_cached_key(|it| victims::order(&txn, *it));
    // The victims' owners may not be allowed to see this tenant's pods, so the message names none.
    let (what, queue) =
        (if group.pods.len() > 1 { "gang" } else { "pod" }, &txn.queues.queue_of(group.app()).path);
    let usual = Text::from(format!("preempted for a {what} of queue {queue}"));
    let late = Text::from("preempted because it took reserved room, and has run for longer than it stated");
    let evict = |&pod: &PodId| {
        let message = if txn.has_overstayed(pod) { &late } else { &usual };
        Eviction { pod, cause: EvictionCause::Preempted(message.clone()) }
    };
    let evictions = leavers.iter().filter(|it| !txn.is_leaving(**it)).map(evict).collect();
    if let Some((first, others)) = assignments.split_first_mut().filter(|_| !leavers.is_empty()) {
        first.start = Start::After { leavers, nominate: true };
        for it in others {
            it.start = Start::Following;
        }
    }
    Some(Plan { evictions, assignments, jointly: group.whole })
}

impl Preemption<'_> {
    /// Whether the group fits its queues, after the transaction's evictions.
    fn check_queues(&self, txn: &Txn<'_>) -> Result<bool, Obstacle> {
        // Earlier preemptors still count beside their victims. An even swap is safe whichever of them binds first.
        let is_even_swap = |id: QueueId, resource: &Resource| {
            let (queue, asked) = (&txn.queues.all[id], self.total.get(resource));
            let is_within = |pod: PodId| {
                txn.pods[pod].app().is_some_and(|app| txn.queues.is_within(txn.queues.apps[app].queue, id))
            };
            let victims = txn.evicted().iter().filter(|it| !txn.is_leaving(**it) && is_within(**it));
            queue.terms.max.get(resource).is_none_or(|max| queue.staying(resource) + asked <= max)
                && victims.map(|it| txn.footprint(*it).request.get(resource)).sum::<Amount>() >= asked
        };
        place::check_queues(txn, self.group, &self.total, self.right, is_even_swap)
    }

    /// Evicts, on any node, until each queue's maximum has room.
    fn clear_queues(&self, txn: &mut Txn<'_>, clearing: &Clearing<'_>) -> Option<()> {
        let full = |txn: &Txn<'_>| match self.check_queues(txn) {
            Err(Obstacle::Queue(it)) => Some((it.queue, it.busy_resource()?.clone())),
            _ => None,
        };
        while let Some(lack) = full(txn) {
            let apps = txn.queues.apps.values().filter(|it| txn.queues.is_within(it.queue, lack.0));
            let helps = |pod: &PodId| {
                clearing.victims.admit(txn, *pod).is_some() && txn.footprint(*pod).request.get(&lack.1) > 0
            };
            let candidates = apps.flat_map(|it| &it.pods).copied().filter(helps).collect();
            clearing.evict_until(txn, candidates, |txn| full(txn).as_ref() != Some(&lack)).then_some(())?;
        }
        self.check_queues(txn).ok().map(drop)
    }

    /// Puts back every victim without whose room the group still fits somewhere. The most important get the first
    /// chance to stay.
    fn spare(&self, txn: &mut Txn<'_>, assignments: &mut Vec<Assignment>) {
        let nodes =
            |assignments: &[Assignment]| assignments.iter().map(|it| it.node).collect::<BTreeSet<NodeId>>();
        let (mut units, meter) = (VecDeque::from(victims::units(txn, txn.evicted())), Meter::start());
        let mut involved = nodes(assignments);
        involved.extend(txn.evicted().iter().filter_map(|it| txn.pods[*it].node()));
        let within = (units.len() > FEW_VICTIMS).then_some(&involved);
        let try_without = |txn: &mut Txn<'_>, pods: &[PodId], is_valid: &dyn Fn(&Txn<'_>) -> bool| {
            txn.restore_all(pods);
            let may_fit = is_valid(txn) && self.check_queues(txn).is_ok();
            let found =
                may_fit.then(|| Search::new(self.right, within).arrange(txn, self.group).ok()).flatten();
            // Other devices may count for more than the queues were cleared for.
            let is_paid = |it: &Vec<_>| {
                place::total_with_devices(txn, self.group, it).is_none_or(|it| it.is_within(&self.total))
            };
            let found = found.filter(is_paid);
            if found.is_none() {
                txn.evict_all(pods);
            }
            found
        };
        // This one also follows the group's preferences.
        if let Some(found) = try_without(txn, &[], &|_| true) {
            *assignments = found;
        }
        while let Some(unit) = units.pop_front().filter(|_| meter.spent() <= work::TRIAL) {
            if let Some(found) = try_without(txn, &unit, &|_| true) {
                *assignments = found;
            } else if let Some(gang) = txn.seat(unit[0]).map(|it| it.gang).filter(|_| unit.len() > 1) {
                // The gang may be able to spare those of its members that are in the way.
                let used = nodes(assignments);
                let (near, far): (Vec<_>, Vec<_>) = unit
                    .into_iter()
                    .partition(|it| txn.pods[*it].node().is_some_and(|it| used.contains(&it)));
                let stays =
                    |txn: &Txn<'_>| txn.gangs[gang].is_whole() && !txn.gangs[gang].terms.is_indivisible;
                if let Some(found) = try_without(txn, &far, &stays) {
                    *assignments = found;
                    units.extend(near.into_iter().map(|it| vec![it]));
                }
            }
        }
    }
}
