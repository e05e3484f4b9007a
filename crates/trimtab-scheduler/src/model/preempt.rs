//! Preemption: towards a queue's guarantee, for a pod that is pinned to its node, and down to a lowered maximum.
//!
//! It settles, because each eviction brings one queue nearer its guarantee and takes no other below its own.

use std::{cmp::Reverse, collections::BTreeSet};

use trimtab::Key;

use super::{
    Core, Deed, Notice, PodId, Timer,
    cluster::NodeId,
    decide::Ask,
    pods::{Fate, Member, Stage},
    queues::{Origin, Queue, QueueId},
};
use crate::{
    amounts::{Amount, Amounts, Resource},
    config::PreemptionPolicy,
    facts::{BudgetFacts, Text},
    time::Time,
};

/// The search settles for the best of this many nodes that can be cleared within every disruption budget.
const ENOUGH: usize = 16;

/// How a pod is spared: the greatest goes last.
type Standing = (bool, bool, i32, Reverse<Time>, Reverse<Key>);

/// What clearing a node costs: broken budgets, the most spared victim's standing but for its age, and their number.
type Cost = (usize, Option<(bool, bool, i32)>, usize);

/// A leaf whose pods may be taken.
struct Donor {
    leaf: QueueId,
    /// The queues from it up to, but without, the nearest that it shares with the preemptor.
    side: Vec<QueueId>,
    /// The preemptor's priority as seen from that shared queue.
    priority: i64,
    /// Whether the preemptor's guarantee gives it a claim here. If not, it is pinned to its node.
    has_claim: bool,
}

impl Core {
    /// Clears a node for the pod, if it may and that is enough. Returns whether it did.
    pub(super) fn attempt_preemption(&mut self, ask: Ask) -> bool {
        if !self.config.partition.preemption || !self.cluster.demands(ask.class).may_preempt {
            return false;
        }
        let is_guaranteed =
            self.queues.path(self.queues.apps[ask.app].queue).any(|it| !it.1.terms.guaranteed.0.is_empty());
        if !is_guaranteed && !self.cluster.footprint_of(ask.class).fixed {
            return false;
        }
        let due = ask.since + self.queues.queue_of(ask.app).policy.preemption_delay;
        if self.now < due {
            self.set_far_timer(due, Timer::Group(ask.group));
            return false;
        }
        if std::mem::replace(&mut self.waiting.groups[ask.group].has_tried_preempting, true) {
            return false;
        }
        let Some((node, leavers)) = self.node_to_clear(ask) else { return false };
        self.waiting.groups[ask.group].has_tried_preempting = false;
        let (key, path) = (self.pods[ask.pod].key.clone(), &self.queues.queue_of(ask.app).path);
        // Whoever reads this may not be allowed to see the other tenant's pods, so it names none.
        let message = Text::from(format!("preempted for a pod of queue {path}"));
        for leaver in &leavers {
            self.evict(*leaver, &message);
        }
        if leavers.is_empty() {
            self.place(ask.pod, ask.class, node, None);
        } else {
            self.place_after(ask.pod, ask.class, node, leavers);
            self.notices.push(Notice::Waiting(key));
        }
        true
    }

    fn evict(&mut self, id: PodId, message: &Text) {
        if self.is_leaving(id) {
            return;
        }
        // The budget's own status follows only after the deletion.
        for key in self.budgets_of(id).map(|it| it.0.clone()).collect::<Vec<_>>() {
            self.budgets
                .entry(key)
                .and_modify(|it| it.disruptions_allowed = it.disruptions_allowed.saturating_sub(1));
        }
        self.set_fate(id, Fate::Doomed);
        self.act(self.pods[id].reference(), Deed::Evict { message: message.clone() });
    }

    /// The leaves that the pod may take from. `None` if it has no claim on any.
    fn donors(&self, Ask { app, class, .. }: Ask) -> Option<Vec<Donor>> {
        let (queues, footprint) = (&self.queues, self.cluster.footprint_of(class));
        let (own_leaf, priority) = (queues.apps[app].queue, i64::from(self.cluster.demands(class).priority));
        let guarantees =
            |queue: &Queue| footprint.request.iter().any(|it| queue.terms.guaranteed.get(it.0).is_some());
        let claimant = queues.path(own_leaf).find(|it| guarantees(it.1)).filter(|(_, queue)| {
            footprint
                .request
                .iter()
                .any(|(it, _)| queue.terms.guaranteed.get(it).is_some_and(|due| staying(queue, it) < due))
        });
        if claimant.is_none() && !footprint.fixed {
            return None;
        }
        let donor = |(leaf, queue): (QueueId, &Queue)| {
            if queue.usage.used.pods == 0 || queue.apps.is_empty() || queue.policy.shielded {
                return None;
            }
            let ours = queues.path(own_leaf).take_while(|it| !queues.is_within(leaf, it.0));
            let is_fenced =
                ours.clone().any(|it| it.1.terms.properties.preemption == PreemptionPolicy::Fence);
            let has_claim = claimant.is_some_and(|(claimant, _)| !queues.is_within(leaf, claimant));
            let side =
                queues.path(leaf).take_while(|it| !queues.is_within(own_leaf, it.0)).map(|it| it.0).collect();
            let priority = ours.fold(priority, |priority, it| it.1.adjust(priority));
            ((footprint.fixed || has_claim) && !is_fenced).then_some(Donor {
                leaf,
                side,
                priority,
                has_claim,
            })
        };
        Some(queues.all.iter().filter_map(donor).collect())
    }

    fn node_to_clear(&mut self, ask: Ask) -> Option<(NodeId, Vec<PodId>)> {
        let donors = self.donors(ask)?;
        let probe = self.cluster.probe(ask.class).ok()?;
        let mut nodes: Vec<_> = probe.reachable().collect();
        // Where pods are leaving anyway, perhaps for this very pod before a restart, nobody may have to be evicted.
        let leaving = self.queues.apps.iter().filter(|it| it.1.leaving.pods > 0).flat_map(|it| &it.1.pods);
        let promising: BTreeSet<_> =
            leaving.filter(|it| self.is_leaving(**it)).filter_map(|it| self.pods[*it].node()).collect();
        nodes.sort_by_key(|node| !promising.contains(node));
        let (mut best, mut harmless) = (None::<(Cost, NodeId, Vec<PodId>)>, 0);
        for node in nodes {
            let Some(leavers) = self.leavers_on(ask, node, &donors) else { continue };
            let cost = self.cost(&leavers);
            harmless += usize::from(cost.0 == 0);
            if best.as_ref().is_none_or(|it| cost < it.0) {
                best = Some((cost, node, leavers));
            }
            if harmless == ENOUGH || cost.2 == 0 {
                break;
            }
        }
        best.map(|it| (it.1, it.2))
    }

    /// The fewest and least spared pods whose going lets the pod onto the node.
    fn leavers_on(&mut self, ask: Ask, node: NodeId, donors: &[Donor]) -> Option<Vec<PodId>> {
        let residents = self.cluster.nodes[node].residents.iter().map(|it| it.pod);
        let mut candidates: Vec<_> =
            residents.filter_map(|pod| Some((pod, self.eligibility(ask, pod, donors)?))).collect();
        if candidates.is_empty() {
            return None;
        }
        candidates.sort_by_cached_key(|(pod, _)| self.standing(*pod).filter(|_| !self.is_leaving(*pod)));
        let (changes, mut chosen, mut fits) = (std::mem::take(&mut self.cluster.changes), Vec::new(), false);
        for may_break_budgets in [false, true] {
            for (pod, guarded) in &candidates {
                let is_allowed = self.is_leaving(*pod)
                    || (self.keeps_guarantees(*pod, guarded, &chosen)
                        && (may_break_budgets || !self.breaks_budget(*pod, &chosen)));
                if !fits && is_allowed && !chosen.contains(pod) {
                    self.cluster.vacate(node, self.resident(*pod));
                    chosen.push(*pod);
                    fits = self.fits_without(ask, node, &chosen);
                }
            }
        }
        for at in (0..chosen.len()).rev().filter(|_| fits) {
            let pod = chosen.remove(at);
            self.cluster.occupy(node, self.resident(pod));
            if !self.fits_without(ask, node, &chosen) {
                self.cluster.vacate(node, self.resident(pod));
                chosen.insert(at, pod);
            }
        }
        for pod in &chosen {
            self.cluster.occupy(node, self.resident(*pod));
        }
        self.cluster.changes = changes;
        fits.then_some(chosen)
    }

    /// If the pod may be counted on to go: the queues whose guarantees that must not break.
    fn eligibility<'d>(&self, ask: Ask, id: PodId, donors: &'d [Donor]) -> Option<&'d [QueueId]> {
        let pod = &self.pods[id];
        let member = pod.member.as_ref().filter(|_| matches!(pod.stage, Stage::Bound(_)))?;
        if self.is_leaving(id) {
            return Some(&[]);
        }
        let leaf = self.queues.apps[member.app].queue;
        let donor = &donors[donors.binary_search_by_key(&leaf, |it| it.leaf).ok()?];
        let priority = donor
            .side
            .iter()
            .fold(member.priority.into(), |priority, it| self.queues.all[*it].adjust(priority));
        if !self.may_be_evicted(id, member) || member.app == ask.app {
            None
        } else if self.cluster.footprint_of(ask.class).fixed && priority < donor.priority {
            // Any tenant can make a DaemonSet, so being pinned gives no right against equals.
            Some(&[])
        } else {
            (donor.has_claim && priority <= donor.priority).then_some(&donor.side)
        }
    }

    /// Taking a placeholder would only break its gang, and have it made again.
    fn may_be_evicted(&self, id: PodId, member: &Member) -> bool {
        !self.footprint(id).fixed && !member.role.is_placeholder() && member.fate == Fate::Stays
    }

    fn standing(&self, id: PodId) -> Option<Standing> {
        let pod = &self.pods[id];
        let member = pod.member.as_ref()?;
        let by_class = || Some(self.priority_classes.get(member.priority_class.as_ref()?)?.spared);
        let is_first = self.queues.apps[member.app].first_pod == pod.uid;
        let spared = member.spared.or_else(by_class).unwrap_or(false);
        Some((spared, is_first, member.priority, Reverse(member.created), Reverse(pod.key.clone())))
    }

    fn cost(&self, leavers: &[PodId]) -> Cost {
        let victims: Vec<_> = leavers.iter().copied().filter(|it| !self.is_leaving(*it)).collect();
        let broken =
            (0..victims.len()).filter(|at| self.breaks_budget(victims[*at], &victims[..*at])).count();
        let most_spared =
            victims.iter().filter_map(|it| self.standing(*it)).map(|it| (it.0, it.1, it.2)).max();
        (broken, most_spared, victims.len())
    }

    /// How much of a resource those of `pods` that are within a queue use.
    fn share_of<'p>(
        &self,
        pods: impl Iterator<Item = &'p PodId>,
        queue: QueueId,
        resource: &Resource,
    ) -> Amount {
        let is_within = |id: &&PodId| {
            self.pods[**id]
                .member
                .as_ref()
                .is_some_and(|it| self.queues.is_within(self.queues.apps[it.app].queue, queue))
        };
        pods.filter(is_within).map(|id| self.footprint(*id).request.get(resource)).sum()
    }

    fn keeps_guarantees(&self, id: PodId, guarded: &[QueueId], chosen: &[PodId]) -> bool {
        guarded.iter().all(|at| {
            let queue = &self.queues.all[*at];
            self.footprint(id).request.iter().all(|(resource, amount)| {
                let taken =
                    || self.share_of(chosen.iter().filter(|it| !self.is_leaving(**it)), *at, resource);
                queue
                    .terms
                    .guaranteed
                    .get(resource)
                    .is_none_or(|due| staying(queue, resource) - taken() - amount >= due)
            })
        })
    }

    fn budgets_of(&self, id: PodId) -> impl Iterator<Item = (&Key, &BudgetFacts)> {
        let footprint = self.footprint(id);
        let from = Key::new(&footprint.namespace, "");
        let nearby =
            self.budgets.range(from..).take_while(|it| it.0.namespace() == Some(&footprint.namespace));
        nearby.filter(|it| it.1.selector.as_ref().is_some_and(|it| it.matches(&footprint.labels)))
    }

    fn breaks_budget(&self, id: PodId, chosen: &[PodId]) -> bool {
        self.budgets_of(id).any(|(key, budget)| {
            let others = chosen
                .iter()
                .filter(|it| !self.is_leaving(**it) && self.budgets_of(**it).any(|it| it.0 == key));
            usize::try_from(budget.disruptions_allowed).unwrap_or(0) <= others.count()
        })
    }

    /// Whether the pod fits the node and its queues once `chosen`, who are off the node for now, have gone.
    fn fits_without(&self, Ask { app, class, .. }: Ask, node: NodeId, chosen: &[PodId]) -> bool {
        let request = &self.cluster.footprint_of(class).request;
        let makes_room = |at: QueueId, resource: &Resource| {
            let (queue, asked) = (&self.queues.all[at], request.get(resource));
            let max = queue.terms.max.get(resource).unwrap_or(Amount::MAX);
            let evicted = self.share_of(chosen.iter().filter(|it| !self.is_leaving(**it)), at, resource);
            // Earlier preemptors still count beside their victims. An even swap is safe whichever of them binds first.
            queue.usage.used.get(resource) - self.share_of(chosen.iter(), at, resource) + asked <= max
                || (evicted >= asked && staying(queue, resource) - evicted + asked <= max)
        };
        self.queues.check_with(app, request, makes_room).is_ok()
            && self.cluster.probe(class).is_ok_and(|probe| probe.ignoring_reservations().check(node).is_ok())
    }

    /// Brings each queue that has been above its maximum for its delay down to it.
    pub(super) fn trim_queues(&mut self) {
        // Each look sets a timer for every such queue, so earlier ones would multiply.
        self.timers.retain(|it| it.1 != Timer::Quotas);
        for id in self.queues.all.iter().map(|it| it.0).collect::<Vec<_>>() {
            let queue = &mut self.queues.all[id];
            let delay = queue.policy.quota_preemption_delay;
            let is_trimmed = self.config.partition.quota_preemption
                && (queue.origin == Origin::Configured || queue.tenant.is_some())
                && !delay.is_zero();
            if !is_trimmed || excess(queue) == Amounts::default() {
                queue.over_since = None;
                continue;
            }
            let due = *queue.over_since.get_or_insert(self.now) + delay;
            if due <= self.now {
                self.trim(id);
            }
            // What guarantees protect today may be free to take later.
            self.set_timer(if due <= self.now { self.now + delay } else { due }, Timer::Quotas);
        }
    }

    fn trim(&mut self, id: QueueId) {
        let within = self.queues.apps.iter().filter(|it| self.queues.is_within(it.1.queue, id));
        let apps = within.filter(|it| !self.queues.queue_of(it.0).policy.shielded);
        let mut candidates: Vec<_> =
            apps.flat_map(|(_, app)| app.pods.iter().map(|pod| (*pod, app.queue))).collect();
        candidates.retain(|(id, _)| {
            let pod = &self.pods[*id];
            matches!(pod.stage, Stage::Bound(_))
                && pod.member.as_ref().is_some_and(|it| self.may_be_evicted(*id, it))
        });
        candidates.sort_by_cached_key(|(pod, _)| (self.breaks_budget(*pod, &[]), self.standing(*pod)));
        let message =
            format!("preempted because queue {} is above its maximum", self.queues.all[id].path).into();
        for (pod, leaf) in candidates {
            let helps =
                excess(&self.queues.all[id]).iter().any(|it| self.footprint(pod).request.get(it.0) > 0);
            let path: Vec<_> = self.queues.path(leaf).map(|it| it.0).collect();
            if helps && self.keeps_guarantees(pod, &path, &[]) {
                self.evict(pod, &message);
            }
        }
    }
}

/// What a queue will use once the pods that are leaving have left.
pub(super) fn staying(queue: &Queue, resource: &Resource) -> Amount {
    queue.usage.used.get(resource) - queue.leaving.get(resource)
}

fn excess(queue: &Queue) -> Amounts {
    queue
        .terms
        .max
        .0
        .iter()
        .map(|(resource, max)| (resource.clone(), (staying(queue, resource) - max).max(0)))
        .collect()
}
