//! Placing a gang's pods: the placeholders together, and each member in place of one.
//!
//! A gang takes room piece by piece only while no other holds part of its own. Else it takes all that it lacks, or
//! nothing. A failed write or a restart can leave several with a part each; then none of them grows, so the room
//! that the last was given stays there for it, and they never each hold what the other needs.

use std::collections::{BTreeMap, BTreeSet};

use super::Phase;
use crate::{
    amounts::{Amount, Amounts},
    facts::{Role, Text},
    model::{
        Core, Notice, PodId, Reason,
        cluster::{ClassId, Cluster, NodeId, Resident},
        decide::Ask,
        pods::Stage,
        preempt::staying,
        queues::{AppId, Queue},
    },
    refusal::Refusal,
    work::Meter,
};

/// A member looks at the nodes of this many placeholders before it looks elsewhere.
const SWAP_TRIES: usize = 256;

/// Where a gang's placeholders would go, for as many as one step has time to try.
#[derive(Default)]
struct Trial {
    plan: Vec<(Resident, ClassId, NodeId)>,
    /// How many of those that were tried fit no node.
    misfits: usize,
}

impl Trial {
    fn run(cluster: &mut Cluster, placeholders: Vec<(Resident, ClassId)>) -> Self {
        let (mut trial, meter, mut failed) = (Self::default(), Meter::start(), BTreeSet::new());
        for (resident, class) in placeholders.into_iter().take_while(|_| !meter.is_exhausted()) {
            let search = || cluster.probe(class).ok()?.best();
            if let Some(node) = (!failed.contains(&class)).then(search).flatten() {
                cluster.occupy(node, resident);
                trial.plan.push((resident, class, node));
                // Its presence may be what another's affinity or spread lacked.
                failed.clear();
            } else {
                failed.insert(class);
                trial.misfits += 1;
            }
        }
        for (resident, _, node) in trial.plan.iter().rev() {
            cluster.vacate(*node, *resident);
        }
        trial
    }
}

impl Core {
    /// Deals with a pod as its gang requires. Returns false if it is to be scheduled as any other.
    pub(in crate::model) fn attempt_in_gang(&mut self, ask: Ask) -> bool {
        let Some(gang) = self.queues.apps[ask.app].gang.as_deref() else { return false };
        let role = self.pods[ask.pod].member.as_ref().map_or(Role::Alone, |it| it.role.clone());
        match (gang.phase, role) {
            (Phase::Forming, Role::Placeholder(_)) if gang.deadline.is_some() && !self.has_rival(ask.app) => {
                return false;
            }
            (Phase::Forming, Role::Placeholder(_)) => self.start(ask),
            (_, Role::Placeholder(_)) => {
                self.park(ask.group, |_| Reason::held("its gang no longer needs it"));
            }
            (Phase::Forming | Phase::Recording(_), _) => {
                let cause = gang.obstacle.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
                self.park(ask.group, |_| {
                    Reason::held(format!("it waits for the placeholders of its gang{cause}"))
                });
            }
            (Phase::Running, Role::Member(group)) => return self.take_over(ask, &group),
            (Phase::Running | Phase::Over, _) => return false,
        }
        true
    }

    /// Whether another gang holds part of its room.
    pub(super) fn has_rival(&self, app: AppId) -> bool {
        self.gathering.iter().any(|other| *other != app)
    }

    /// Places together the placeholders that have no node yet, or sets them aside.
    fn start(&mut self, ask: Ask) {
        let slots = self.queues.apps[ask.app].gang.iter().flat_map(|gang| gang.slots.keys());
        let Some(present) = slots.map(|key| self.filling(ask.app, key)).collect::<Option<Vec<_>>>() else {
            // They are told nothing, since this passes in a moment.
            return self.unlist(ask.group);
        };
        let waiting = |id: PodId| match self.pods[id].stage {
            Stage::Waiting(group) => Some((id, self.waiting.groups[group].class)),
            _ => None,
        };
        let all: Vec<_> = present.into_iter().filter_map(waiting).collect();
        let (mut total, mut counts) = (Amounts::default(), BTreeMap::<_, (PodId, Amount)>::new());
        for (pod, class) in &all {
            counts.entry(*class).or_insert((*pod, 0)).1 += 1;
        }
        for (pod, count) in counts.values() {
            self.footprint(*pod)
                .request
                .iter()
                .for_each(|(resource, each)| total.add(resource, each * count));
        }
        let Err(reason) = self.place_together(ask, &all, &total) else { return self.tend(ask.app) };
        let covers = |queue: &Queue| {
            total.iter().all(|(it, more)| {
                queue.terms.guaranteed.get(it).is_none_or(|due| staying(queue, it) + more <= due)
            })
        };
        let is_due = self.queues.path(self.queues.apps[ask.app].queue).all(|it| covers(it.1));
        // The same trial would fail for its other task groups, so they are set aside with this one.
        let is_next = |it: &Ask| {
            let group = &self.waiting.groups[it.group];
            it.group != ask.group && group.is_listed() && group.pause.is_none()
        };
        let others: Vec<_> = counts.values().filter_map(|(pod, _)| self.ask(*pod)).filter(is_next).collect();
        let meter = Meter::start();
        for ask in [ask].into_iter().chain(others).take_while(|_| !meter.is_exhausted()) {
            if is_due && self.gathering.is_empty() && self.attempt_preemption(ask) {
                return self.tend(ask.app);
            }
            // Room kept for a gang that may not take it would be kept from the rival that must finish first.
            self.unreserve(ask.class);
            self.waiting.eager.insert(ask.group);
            self.park(ask.group, |core| reason.clone().unwrap_or_else(|| core.explain(ask.class)));
            self.pass_on_to_gang(ask);
        }
    }

    /// Fails with the reason, or with none if no placeholder fits any node.
    fn place_together(
        &mut self,
        ask: Ask,
        all: &[(PodId, ClassId)],
        total: &Amounts,
    ) -> Result<(), Option<Reason>> {
        if let Err(exceeded) = self.queues.check(ask.app, total) {
            let refusal = Refusal { is_of_gang: true, ..self.queues.describe(&exceeded, total) };
            return Err(Some(Reason::held(refusal.to_string())));
        }
        if let Some((it, needed)) = total.iter().find(|(it, more)| *more > self.cluster.free.get(it)) {
            let message = format!(
                "the gang needs {} {} in all, which the nodes do not have free",
                it.show(needed),
                it.name()
            );
            return Err(Some(Reason::no_node(message)));
        }
        let residents: Vec<_> = all.iter().map(|(pod, class)| (self.resident(*pod), *class)).collect();
        let Trial { plan, misfits } = self.cluster.rehearse(|cluster| Trial::run(cluster, residents));
        if plan.is_empty() {
            return Err(None);
        }
        // One that holds a part already may go on, or two large gangs would each wait for the other after a restart.
        let may_go_on = misfits == 0 && self.gathering.contains(&ask.app);
        if plan.len() < all.len() && !self.gathering.is_empty() && !may_go_on {
            return Err(Some(if misfits > 0 {
                Reason::no_node("the gang does not fit whole, and another is already gathering")
            } else {
                Reason::held(
                    "the gang is too large to be placed in one step, and another is already gathering",
                )
            }));
        }
        for (resident, class, node) in plan {
            self.place(resident.pod, class, node, None);
        }
        Ok(())
    }

    /// Gives a member the room of a placeholder. Returns false if there is none for it.
    fn take_over(&mut self, ask: Ask, group: &Text) -> bool {
        let spare = self.queues.apps[ask.app].gang.iter().filter_map(|gang| gang.spare.get(group)).flatten();
        let on_node =
            |id: &PodId| if let Stage::Bound(node) = self.pods[*id].stage { Some((*id, node)) } else { None };
        let spare: Vec<_> =
            spare.filter(|it| !self.is_leaving(**it)).filter_map(on_node).take(SWAP_TRIES).collect();
        let Some(&(first, _)) = spare.first() else { return false };
        let (request, room) = (&self.footprint(ask.pod).request, &self.footprint(first).request);
        if request.iter().any(|(resource, amount)| amount > room.get(resource)) {
            let note = format!(
                "it asks for {request}, and its placeholder for {room}, so it is scheduled by itself"
            );
            let oversized = self.waiting.groups[ask.group].pods.values().copied();
            let is_new = |id: &PodId| self.pods[*id].member.as_ref().is_some_and(|it| it.role != Role::Alone);
            for (pod, (placeholder, _)) in oversized.filter(is_new).zip(spare).collect::<Vec<_>>() {
                self.retire(placeholder);
                self.pods[pod].member.iter_mut().for_each(|member| member.role = Role::Alone);
                self.notices.push(Notice::Warning {
                    pod: self.pods[pod].reference(),
                    reason: "PlaceholderTooSmall",
                    note: note.clone(),
                });
            }
            return false;
        }
        let mut without = |(placeholder, node): (PodId, NodeId), elsewhere: bool| {
            let resident = self.resident(placeholder);
            self.cluster.rehearse(|cluster| {
                cluster.vacate(node, resident);
                let probe = cluster.probe(ask.class).ok();
                let found = probe.and_then(|it| {
                    if elsewhere { it.best() } else { it.check_all_but_room(node).ok().map(|()| node) }
                });
                cluster.occupy(node, resident);
                found.map(|node| (placeholder, node))
            })
        };
        if let Some((placeholder, node)) =
            spare.iter().find_map(|it| without(*it, false)).or_else(|| without(spare[0], true))
        {
            self.note_replacement(placeholder);
            self.retire(placeholder);
            self.place_after(ask.pod, ask.class, node, vec![placeholder]);
        } else {
            self.waiting.eager.insert(ask.group);
            self.park(ask.group, |core| core.explain(ask.class));
        }
        true
    }
}
