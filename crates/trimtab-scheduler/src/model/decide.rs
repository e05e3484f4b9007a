//! The scheduling loop: take the pod whose turn it is, and place it or set its group aside.

use std::time::Duration;

use super::{
    Core, GroupId, PodId, Reason, Timer,
    cluster::{ClassId, NodeId},
    pods::Stage,
    queues::{AppId, Exceeded, Origin},
};
use crate::{time::Time, work::Meter};

/// How long a pod waits before room is kept for it.
const RESERVE_AFTER: Duration = Duration::from_secs(2);

/// A waiting pod that is being tried.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub group: GroupId,
    pub pod: PodId,
    pub app: AppId,
    pub class: ClassId,
    pub since: Time,
}

impl Core {
    /// Tries up to `limit` pods, or fewer if that is a step's work. Returns whether there may be more to do at once.
    pub fn decide(&mut self, limit: usize) -> bool {
        let meter = Meter::start();
        self.fire_timers(&meter);
        self.enact_unwritten(&meter);
        self.proceed_cleared();
        self.tend_gangs();
        self.pay_debts();
        for _ in 0..limit {
            self.rouse();
            match self.queues.next().and_then(|group| self.ask(self.waiting.groups[group].head()?)) {
                Some(ask) => self.attempt(ask),
                None => {
                    return meter.is_exhausted() || !self.untended.is_empty() || !self.unwritten.is_empty();
                }
            }
            // One pod is tried whatever came before, so that a large gang's upkeep starves nobody.
            if meter.is_exhausted() {
                break;
            }
        }
        true
    }

    /// After a restart, the room that was freed for a preemptor or a gang's member looks free to anybody.
    fn pay_debts(&mut self) {
        for app in std::mem::take(&mut self.owed) {
            for pod in self.queues.apps.get(app).map(|it| it.pods.clone()).unwrap_or_default() {
                if let Some(ask) =
                    self.ask(pod).filter(|it| it.since == Time::LONG_AGO || self.is_in_running_gang(pod))
                {
                    self.rouse();
                    self.attempt(ask);
                }
            }
        }
    }

    pub(super) fn ask(&self, pod: PodId) -> Option<Ask> {
        let Stage::Waiting(id) = self.pods[pod].stage else { return None };
        let group = &self.waiting.groups[id];
        let since = self.pods[pod].member.as_ref()?.since;
        Some(Ask { group: id, pod, app: group.app, class: group.class, since })
    }

    fn attempt(&mut self, ask: Ask) {
        let Ask { group, app, class, .. } = ask;
        if let Some((until, reason)) = self.waiting.groups[group].pause.clone().filter(|it| it.0 > self.now) {
            self.set_timer(until, Timer::Group(group));
            return self.park(group, |_| reason);
        }
        if self.queues.queue_of(app).origin == Origin::Recovery {
            let message =
                "no placement rule takes its application, whose running pods are in root.@recovery@";
            return self.park(group, |_| Reason::held(message));
        }
        if self.attempt_in_gang(ask) || self.attempt_loan(ask) {
            return;
        }
        let exceeded = self.queues.check(app, &self.cluster.footprint_of(class).request).err();
        if exceeded.is_none()
            && let Some(node) = self.find_node(class)
        {
            return self.place(ask.pod, class, node, None);
        }
        if self.attempt_preemption(ask) {
            return;
        }
        if self.cluster.demands(class).borrowing.is_some() {
            self.waiting.eager.insert(group);
        }
        match exceeded {
            Some(exceeded) => self.park_for_quota(ask, &exceeded),
            None => self.park_for_nodes(ask),
        }
        self.pass_on_to_gang(ask);
    }

    pub(super) fn find_node(&mut self, class: ClassId) -> Option<NodeId> {
        if self.waiting.stuck.contains(&class) {
            return None;
        }
        let node = self.cluster.probe(class).ok().and_then(|probe| probe.best());
        if node.is_none() {
            self.stick(class);
        }
        node
    }

    fn park_for_quota(&mut self, Ask { group, class, .. }: Ask, exceeded: &Exceeded) {
        self.queues.all[exceeded.queue].held.insert(group);
        let wait = self.waiting.classes.entry(class).or_default();
        wait.parked.remove(&group);
        if wait.parked.is_empty() {
            self.unreserve(class);
        }
        self.park(group, |core| {
            Reason::held(
                core.queues.describe(exceeded, &core.cluster.footprint_of(class).request).to_string(),
            )
        });
    }

    pub(super) fn park_for_nodes(&mut self, ask: Ask) {
        self.waiting.classes.entry(ask.class).or_default().parked.insert(ask.group);
        self.reserve(ask);
        self.park(ask.group, |core| core.explain(ask.class));
    }

    /// Why a class fits no node. It is worked out once between reviews.
    pub(super) fn explain(&mut self, class: ClassId) -> Reason {
        let work_out = || {
            self.cluster.probe(class).map_or_else(Reason::no_node, |probe| Reason::no_node(probe.explain()))
        };
        self.waiting.classes.entry(class).or_default().reason.get_or_insert_with(work_out).clone()
    }

    /// Keeps room on one node for a class whose pod has waited, so that smaller pods cannot starve it.
    fn reserve(&mut self, Ask { group, class, since, .. }: Ask) {
        if self.now < since + RESERVE_AFTER {
            return self.set_timer(since + RESERVE_AFTER, Timer::Group(group));
        }
        let wait = self.waiting.classes.entry(class).or_default();
        if std::mem::replace(&mut wait.has_tried_reserving, true) {
            return;
        }
        let (held, probe) = (wait.reserved, self.cluster.probe(class).ok());
        if held.zip(probe.as_ref()).is_some_and(|(node, probe)| probe.could_fit(node)) {
            return;
        }
        // The other half of the nodes always follows the order of the queues.
        let may_reserve =
            self.waiting.reservations - usize::from(held.is_some()) < self.cluster.nodes.len().div_ceil(2);
        let node = probe.filter(|_| may_reserve).and_then(|probe| probe.node_to_reserve());
        self.unreserve(class);
        if let Some(node) = node {
            self.cluster.reserve(node, Some(class));
            self.waiting.classes.entry(class).or_default().reserved = Some(node);
            self.waiting.reservations += 1;
        }
    }
}
