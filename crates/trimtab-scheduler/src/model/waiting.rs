//! Waiting pods, in groups that are tried and set aside as one, and what wakes them again.
//!
//! A group is the pods of one application and one class. One that cannot be placed leaves the order, and is listed
//! with whatever holds it: a queue, or its class. So a pod that fits nowhere costs nothing until that changes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::HashMap;
use slab::Slab;
use trimtab::Key;

use super::{
    Core, GroupId, Notice, PodId, Reason, Timer,
    cluster::{Changes, ClassId, Cluster, NodeId, Probe, TermId},
    pods::Stage,
    queues::{AppId, Charge, ROOT, Turn},
};
use crate::{
    facts::{Demands, Footprint},
    time::Time,
    work,
};

/// While the cluster changes, every waiting group is looked at afresh this often: its message, its reservation
/// and whether it can preempt.
const REVIEW: Duration = Duration::from_secs(5);
/// A review looks at every node for each class, so the more there are, the longer the pause. This is what one
/// such look adds to it, which keeps reviews to about a hundredth of the time.
const PAUSE_PER_LOOK: Duration = Duration::from_micros(5);
const LONGEST_REVIEW: Duration = Duration::from_mins(1);
/// A message whose numbers change is rewritten at most once in this time for each waiting pod.
const PAUSE_PER_MESSAGE: Duration = Duration::from_millis(20);
/// With more changed nodes than this, a search is quicker than trying each.
const FEW_NODES: usize = 16;

#[derive(Default)]
pub(super) struct Waiting {
    pub groups: Slab<Group>,
    ids: HashMap<(AppId, ClassId, Option<Time>), GroupId>,
    pub classes: BTreeMap<ClassId, ClassWait>,
    /// The classes that fit no node.
    pub stuck: BTreeSet<ClassId>,
    by_term: BTreeSet<(TermId, ClassId)>,
    /// Groups that any change for the better may help: borrowers, and gangs that have not started.
    pub eager: BTreeSet<GroupId>,
    pub reservations: usize,
    review_is_set: bool,
}

pub(super) struct Group {
    pub app: AppId,
    pub class: ClassId,
    /// After a failed write: until when its pods rest, and why.
    pub pause: Option<(Time, Reason)>,
    pub pods: BTreeMap<(Time, Key), PodId>,
    /// Its place in its application, unless it is set aside.
    turn: Option<Turn>,
    pub reason: Option<Reason>,
    /// When the reason was last changed, and whether a review has come since.
    told: (Time, bool),
    pub has_tried_preempting: bool,
}

#[derive(Default)]
pub(super) struct ClassWait {
    groups: usize,
    /// Its groups that only lack a node.
    pub parked: BTreeSet<GroupId>,
    pub reason: Option<Reason>,
    pub reserved: Option<NodeId>,
    pub has_tried_reserving: bool,
}

impl Group {
    pub fn is_listed(&self) -> bool {
        self.turn.is_some()
    }

    pub fn head(&self) -> Option<PodId> {
        self.pods.values().next().copied()
    }
}

impl Waiting {
    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 6] {
        [
            ("waiting groups", self.groups.len()),
            ("group ids", self.ids.len()),
            ("waiting classes", self.classes.len()),
            ("stuck classes", self.stuck.len()),
            ("classes by term", self.by_term.len()),
            ("reservations", self.reservations),
        ]
    }

    pub fn demands_are(&self, group: GroupId, demands: &Demands, cluster: &Cluster) -> bool {
        let class = cluster.demands(self.groups[group].class);
        // A pod that was refused a loan waits without its right to one.
        class == demands
            || (class.borrowing.is_none() && *class == Demands { borrowing: None, ..demands.clone() })
    }
}

impl Core {
    /// Makes a pod that is away wait, as one of `class`.
    pub(super) fn enqueue(&mut self, id: PodId, class: ClassId) {
        let pod = &self.pods[id];
        let Some(member) = &pod.member else { return };
        let (app, place) = (member.app, (member.created, pod.key.clone()));
        let setback = self.underway.setback(&pod.reference());
        let pause = setback.filter(|it| it.until > self.now).map(|it| (it.until, it.reason.clone()));
        let class = if setback.is_some_and(|it| it.no_loan) {
            self.cluster
                .acquire_class(pod.shape, Demands { borrowing: None, ..self.cluster.demands(class).clone() })
        } else {
            self.cluster.retain_class(class)
        };
        let Waiting { groups, ids, classes, .. } = &mut self.waiting;
        let group = *ids.entry((app, class, pause.as_ref().map(|it| it.0))).or_insert_with(|| {
            classes.entry(class).or_default().groups += 1;
            let (pods, told) = (BTreeMap::new(), (self.now, false));
            groups.insert(Group {
                app,
                class,
                pause,
                pods,
                turn: None,
                reason: None,
                told,
                has_tried_preempting: false,
            })
        });
        let is_ready = groups[group].pods.is_empty() || groups[group].turn.is_some();
        groups[group].pods.insert(place.clone(), id);
        self.pods[id].stage = Stage::Waiting(group);
        self.charge_pending(app, class, true);
        if is_ready {
            self.list(group);
        } else {
            self.notices.push(Notice::Waiting(place.1));
        }
    }

    pub(super) fn dequeue(&mut self, id: PodId, group: GroupId) {
        let pod = &self.pods[id];
        let created = pod.member.as_ref().map(|it| it.created).unwrap_or_default();
        let entry = &mut self.waiting.groups[group];
        let (app, class) = (entry.app, entry.class);
        entry.pods.remove(&(created, pod.key.clone()));
        if entry.pods.is_empty() {
            self.disband(group);
        } else if entry.turn.is_some() {
            self.list(group);
        }
        self.charge_pending(app, class, false);
        self.cluster.release_class(class);
    }

    fn charge_pending(&mut self, app: AppId, class: ClassId, up: bool) {
        let charge = Charge::Pending(self.cluster.demands(class).priority);
        self.queues.charge(app, charge, &self.cluster.footprint_of(class).request, up);
    }

    fn disband(&mut self, id: GroupId) {
        self.unlist(id);
        let Group { app, class, pause, .. } = self.waiting.groups.remove(id);
        self.waiting.ids.remove(&(app, class, pause.map(|it| it.0)));
        let wait = self.waiting.classes.entry(class).or_default();
        wait.parked.remove(&id);
        wait.groups -= 1;
        if wait.groups == 0 {
            self.unreserve(class);
            self.unstick(class);
            self.waiting.classes.remove(&class);
        }
    }

    /// Puts a group in the order, under its first pod.
    fn list(&mut self, id: GroupId) {
        self.unlist(id);
        let group = &mut self.waiting.groups[id];
        let Some((created, key)) = group.pods.keys().next().cloned() else { return };
        let turn = (Reverse(self.cluster.demands(group.class).priority), created, key);
        group.turn = Some(turn.clone());
        self.queues.offer(group.app, turn, id);
    }

    pub(super) fn unlist(&mut self, id: GroupId) {
        let group = &mut self.waiting.groups[id];
        if let Some(turn) = group.turn.take() {
            self.queues.withdraw(group.app, &turn);
        }
    }

    /// Takes a group out of the order. The caller lists it with whatever will wake it.
    pub(super) fn park(&mut self, id: GroupId, reason: impl FnOnce(&mut Self) -> Reason) {
        self.unlist(id);
        let group = &self.waiting.groups[id];
        // Between reviews a group keeps its reason, or it would flicker with every pod that comes and goes.
        if group.reason.is_some() && !group.told.1 {
            return;
        }
        let (reason, waiting) = (reason(self), self.queues.all[ROOT].pending.pods);
        let pause = PAUSE_PER_MESSAGE.saturating_mul(waiting.try_into().unwrap_or(u32::MAX));
        let group = &mut self.waiting.groups[id];
        let due = group.told.0 + pause;
        match &group.reason {
            Some(old) if *old == reason => group.told.1 = false,
            Some(old) if old.lacks_nodes == reason.lacks_nodes && self.now < due => {
                self.set_timer(due, Timer::Group(id));
            }
            _ => {
                (group.reason, group.told) = (Some(reason), (self.now, false));
                self.notices.extend(group.pods.keys().map(|it| Notice::Waiting(it.1.clone())));
            }
        }
    }

    /// Lists hold the ids of groups that have gone or moved on, and waking one for nothing does no harm.
    pub(super) fn wake(&mut self, id: GroupId) {
        if self.waiting.groups.get(id).is_some_and(|group| group.turn.is_none()) {
            self.list(id);
        }
    }

    fn wake_all(&mut self, groups: BTreeSet<GroupId>) {
        for group in groups {
            self.wake(group);
        }
    }

    pub(super) fn wake_eager(&mut self) {
        let groups = std::mem::take(&mut self.waiting.eager);
        self.wake_all(groups);
    }

    /// Wakes those that a limit of the application's queue, or of one above, holds.
    pub(super) fn wake_held(&mut self, app: AppId) {
        let mut next = Some(self.queues.apps[app].queue);
        while let Some(queue) = next.map(|id| &mut self.queues.all[id]) {
            next = queue.parent;
            let groups = std::mem::take(&mut queue.held);
            self.wake_all(groups);
        }
        self.wake_eager();
    }

    pub(super) fn groups_of(&self, app: AppId) -> BTreeSet<GroupId> {
        let group =
            |pod: &PodId| if let Stage::Waiting(group) = self.pods[*pod].stage { Some(group) } else { None };
        work::spend(self.queues.apps[app].pods.len());
        self.queues.apps[app].pods.iter().filter_map(group).collect()
    }

    pub(super) fn wake_app(&mut self, app: AppId) {
        self.wake_all(self.groups_of(app));
    }

    pub(super) fn stick(&mut self, class: ClassId) {
        self.waiting.stuck.insert(class);
        self.waiting.by_term.extend(self.cluster.required_terms(class).map(|term| (term, class)));
    }

    fn unstick(&mut self, class: ClassId) {
        if !self.waiting.stuck.remove(&class) {
            return;
        }
        for term in self.cluster.required_terms(class) {
            self.waiting.by_term.remove(&(term, class));
        }
        let groups = self.waiting.classes.get_mut(&class).map(|it| std::mem::take(&mut it.parked));
        self.wake_all(groups.unwrap_or_default());
    }

    pub(super) fn unreserve(&mut self, class: ClassId) {
        if let Some(node) = self.waiting.classes.get_mut(&class).and_then(|it| it.reserved.take()) {
            self.waiting.reservations -= 1;
            self.cluster.reserve(node, None);
        }
    }

    /// Wakes the classes that the latest changes to the cluster may have helped.
    pub(super) fn rouse(&mut self) {
        if self.cluster.changes == Changes::default() {
            return;
        }
        let Changes { nodes, terms, storage, everything } = std::mem::take(&mut self.cluster.changes);
        let (cluster, waiting) = (&self.cluster, &self.waiting);
        let may_fit = |class: &ClassId| {
            let has_claims = || {
                let Footprint { claims, disks, .. } = &**cluster.footprint_of(*class);
                !claims.is_empty() || !disks.is_empty() || !cluster.demands(*class).devices.is_empty()
            };
            let fits_one = |probe: Probe<'_>| {
                nodes.iter().any(|it| cluster.nodes.contains(*it) && probe.check(*it).is_ok())
            };
            everything
                || nodes.len() > FEW_NODES
                || (storage && has_claims())
                || cluster.probe(*class).is_ok_and(fits_one)
        };
        let by_term = terms.iter().flat_map(|term| waiting.by_term.range((*term, 0)..=(*term, ClassId::MAX)));
        let mut helped: Vec<_> = by_term.map(|it| it.1).collect();
        if everything || storage || !nodes.is_empty() {
            helped.extend(waiting.stuck.iter().copied().filter(may_fit));
        }
        for class in helped {
            self.unstick(class);
        }
        self.wake_eager();
        self.queues.set_capacity(&self.cluster.capacity);
        if storage || everything {
            self.check_volumes();
        }
        self.plan_review();
    }

    pub(super) fn plan_review(&mut self) {
        if !self.waiting.groups.is_empty() && !std::mem::replace(&mut self.waiting.review_is_set, true) {
            let looks = self.waiting.classes.len().saturating_mul(self.cluster.nodes.len());
            let pause = PAUSE_PER_LOOK.saturating_mul(looks.try_into().unwrap_or(u32::MAX));
            self.set_timer(self.now + pause.clamp(REVIEW, LONGEST_REVIEW), Timer::Review);
        }
    }

    /// Has every waiting group looked at afresh. With `at_once`, its message is rewritten without a pause.
    pub(super) fn review_waiting(&mut self, at_once: bool) {
        // A review out of turn leaves the timer set. A second one would renew itself for as long as the cluster changes.
        self.waiting.review_is_set &= at_once;
        for wait in self.waiting.classes.values_mut() {
            (wait.reason, wait.has_tried_reserving) = (None, false);
        }
        for (_, group) in &mut self.waiting.groups {
            group.told = (if at_once { Time::LONG_AGO } else { group.told.0 }, true);
            group.has_tried_preempting = false;
        }
        self.wake_all(self.waiting.groups.iter().map(|it| it.0).collect());
    }
}
