//! Each pod's passage through the books: how it enters them, changes in them and leaves them.

use trimtab::Key;

use super::{
    Core, GroupId, Notice, PodId, PodRef,
    binding::Placement,
    cluster::{NodeId, Resident, ShapeId},
    queues::{AppId, Charge},
};
use crate::{
    facts::{Footprint, PodFacts, Role, Standing, Submission, Text},
    time::Time,
    work,
};

pub(super) struct Pod {
    pub key: Key,
    pub uid: Text,
    pub shape: ShapeId,
    pub stage: Stage,
    /// `None` for another scheduler's pod.
    pub member: Option<Member>,
}

pub(super) enum Stage {
    /// In no account: between two stages, or an unbound placeholder that is being deleted.
    Away,
    Waiting(GroupId),
    /// It counts on its node and in its queue as if it were bound.
    Placed(Box<Placement>),
    Bound(NodeId),
}

pub(super) struct Member {
    pub app: AppId,
    pub created: Time,
    /// Since when it has waited.
    pub since: Time,
    pub priority: i32,
    pub priority_class: Option<Text>,
    pub spared: Option<bool>,
    pub role: Role,
    pub fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Stays,
    /// We have asked for its deletion.
    Doomed,
    /// It was waited for in vain, and is not counted on to leave again.
    Lingers,
}

impl Pod {
    pub fn reference(&self) -> PodRef {
        PodRef { key: self.key.clone(), uid: self.uid.clone() }
    }

    pub fn node(&self) -> Option<NodeId> {
        match &self.stage {
            Stage::Placed(placement) => Some(placement.node),
            Stage::Bound(node) => Some(*node),
            Stage::Away | Stage::Waiting(_) => None,
        }
    }

    pub fn is_placeholder(&self) -> bool {
        self.member.as_ref().is_some_and(|it| it.role.is_placeholder())
    }

    pub fn is_leaving(&self, footprint: &Footprint) -> bool {
        match self.member.as_ref().map_or(Fate::Stays, |it| it.fate) {
            Fate::Stays => footprint.terminating,
            Fate::Doomed => true,
            Fate::Lingers => false,
        }
    }
}

impl Core {
    pub(super) fn find_pod(&self, key: &Key) -> Option<PodId> {
        self.directory.find(key, &self.pods)
    }

    pub(super) fn pod_id(&self, pod: &PodRef) -> Option<PodId> {
        self.find_pod(&pod.key).filter(|id| self.pods[*id].uid == pod.uid)
    }

    pub(super) fn footprint(&self, id: PodId) -> &Footprint {
        self.cluster.footprint(self.pods[id].shape)
    }

    pub(super) fn is_leaving(&self, id: PodId) -> bool {
        self.pods[id].is_leaving(self.footprint(id))
    }

    pub(super) fn resident(&self, id: PodId) -> Resident {
        Resident { pod: id, shape: self.pods[id].shape }
    }

    /// Takes in a pod as the watch shows it.
    pub(super) fn observe_pod(&mut self, key: Key, facts: Option<Box<PodFacts>>) {
        self.cluster.end_nomination(&key);
        let Some(mut facts) = facts else { return self.set_pod(&key, None) };
        if matches!(facts.standing, Standing::Bound { .. } | Standing::Nominated { .. }) {
            self.cut_to_limits(&mut facts);
        }
        self.resizes.apply_to(&mut facts);
        if let Standing::Nominated { node, priority } = facts.standing {
            self.set_pod(&key, None);
            self.cluster.nominate(key, node, priority, facts.footprint);
        } else {
            self.set_pod(&key, Some(facts));
        }
    }

    fn cut_to_limits(&mut self, facts: &mut PodFacts) {
        let cluster = &self.cluster;
        let passed = facts
            .footprint
            .cut_to_limits(|it| cluster.capacity.get(it) > 0, |it| cluster.storage.has_claim(it));
        if let Some(limit) = passed.filter(|_| self.find_pod(&facts.key).is_none()) {
            let pod = PodRef { key: facts.key.clone(), uid: facts.uid.clone() };
            let note = format!("it has {limit}, so not all of them count when other pods are placed");
            self.notices.push(Notice::Warning { pod, reason: "TooLarge", note });
        }
    }

    pub(super) fn set_pod(&mut self, key: &Key, facts: Option<Box<PodFacts>>) {
        if facts.as_ref().is_none_or(|it| matches!(it.standing, Standing::Bound { .. })) {
            self.underway.forgive(key);
        }
        match (self.find_pod(key), facts) {
            (Some(id), Some(facts)) if self.pods[id].uid == facts.uid => self.update(id, facts),
            (known, facts) => {
                if let Some(id) = known {
                    self.remove(id);
                }
                let before = self.outsiders.remove(key);
                if let Some(facts) = facts {
                    self.admit(facts, before.as_ref());
                }
            }
        }
    }

    /// Enters a pod that is bound or that has an application.
    pub(super) fn insert(&mut self, facts: PodFacts, app: Option<AppId>) {
        let PodFacts { key, uid, footprint, standing, submission, .. } = facts;
        work::spend(work::POD);
        // A pod that was promised room before we started has done its waiting.
        let is_nominated = matches!(standing, Standing::Unbound { nominated: true, .. });
        let since = if is_nominated { Time::LONG_AGO } else { self.now };
        self.owed.extend(app.filter(|_| is_nominated));
        let gang_stage = submission.as_ref().and_then(|it| it.gang_stage);
        let member = app.zip(submission).map(|(app, submission)| {
            let Submission { created, priority, priority_class, spared, role, .. } = submission;
            Member { app, created, since, priority, priority_class, spared, role, fate: Fate::Stays }
        });
        let shape = self.cluster.acquire_shape(footprint);
        let id = self.pods.insert(Pod { key: key.clone(), uid, shape, stage: Stage::Away, member });
        self.directory.insert(&key, id);
        if let Some(app) = app {
            self.queues.apps[app].pods.insert(id);
            self.queues.apps[app].placeholders += usize::from(self.pods[id].is_placeholder());
            self.join_gang(app, id, &standing, gang_stage);
        }
        self.note_arrival(id, &standing);
        self.stand(id, standing);
    }

    fn stand(&mut self, id: PodId, standing: Standing) {
        match standing {
            Standing::Bound { node, .. } => {
                let node = self.cluster.node_named(&node);
                self.pods[id].stage = Stage::Bound(node);
                self.settle(id, true);
            }
            Standing::Unbound { demands, .. } => {
                let class = self.cluster.acquire_class(self.pods[id].shape, *demands);
                self.enqueue(id, class);
                self.cluster.release_class(class);
            }
            Standing::Lowered | Standing::Oversized(_) | Standing::Nominated { .. } => {}
        }
        self.review_app_of(id);
    }

    fn update(&mut self, id: PodId, facts: Box<PodFacts>) {
        let pod = &mut self.pods[id];
        if let (Some(member), Some(submission)) = (&mut pod.member, &facts.submission) {
            member.spared = submission.spared;
        }
        let is_same = **self.cluster.footprint(pod.shape) == facts.footprint;
        match (&mut pod.stage, &facts.standing) {
            (Stage::Bound(node), Standing::Bound { node: name, .. })
                if is_same && self.cluster.nodes[*node].name == *name => {}
            (Stage::Placed(it), Standing::Bound { node, .. })
                if is_same && self.cluster.nodes[it.node].name == *node =>
            {
                let bound = Stage::Bound(it.node);
                if let Stage::Placed(placement) = std::mem::replace(&mut pod.stage, bound) {
                    self.end_placement(id, *placement);
                }
                self.review_app_of(id);
            }
            // The binding may land at any moment, so the room stays held whatever else has changed.
            (Stage::Placed(it), Standing::Unbound { .. } | Standing::Lowered | Standing::Oversized(_))
                if it.is_sent() =>
            {
                it.newer = Some(facts);
            }
            (Stage::Placed(it), Standing::Unbound { demands, .. })
                if is_same && *self.cluster.demands(it.class) == **demands => {}
            (Stage::Waiting(group), Standing::Unbound { demands, .. })
                if is_same && self.waiting.demands_are(*group, demands, &self.cluster) => {}
            (Stage::Away, Standing::Unbound { .. }) => {}
            (_, Standing::Lowered | Standing::Oversized(_)) => {
                self.remove(id);
                self.admit(facts, None);
            }
            _ => self.reenter(id, facts.footprint, facts.standing),
        }
    }

    /// Takes a pod out of every account, and enters it again as it now is.
    pub(super) fn reenter(&mut self, id: PodId, footprint: Footprint, standing: Standing) {
        self.leave(id);
        let shape = self.cluster.acquire_shape(footprint);
        self.reshape(id, shape);
        self.stand(id, standing);
    }

    /// Gives a pod that is away another shape, whose use it takes over.
    pub(super) fn reshape(&mut self, id: PodId, shape: ShapeId) {
        let old = std::mem::replace(&mut self.pods[id].shape, shape);
        self.cluster.release_shape(old);
    }

    pub(super) fn remove(&mut self, id: PodId) {
        self.note_removal(id);
        self.leave(id);
        let pod = self.pods.remove(id);
        self.directory.remove(&pod.key, id);
        self.cluster.release_shape(pod.shape);
        self.note_departure(id);
        if let Some(Member { app, role, .. }) = pod.member {
            self.queues.apps[app].pods.remove(&id);
            self.queues.apps[app].placeholders -= usize::from(role.is_placeholder());
            self.leave_gang(app, id, &role);
            self.review_app(app);
        }
    }

    /// Takes a pod out of every account.
    pub(super) fn leave(&mut self, id: PodId) {
        work::spend(work::POD);
        let node = self.pods[id].node();
        self.settle(id, false);
        match std::mem::replace(&mut self.pods[id].stage, Stage::Away) {
            Stage::Waiting(group) => self.dequeue(id, group),
            Stage::Placed(placement) => self.end_placement(id, *placement),
            Stage::Away | Stage::Bound(_) => {}
        }
        if let Some(node) = node {
            self.cluster.tidy(node);
        }
    }

    /// Counts a pod on its node and in its queue, or with `false` no longer.
    pub(super) fn settle(&mut self, id: PodId, arriving: bool) {
        let (pod, resident) = (&self.pods[id], self.resident(id));
        let Some(node) = pod.node() else { return };
        if arriving {
            self.cluster.occupy(node, resident);
        } else {
            self.cluster.vacate(node, resident);
        }
        let Some(app) = pod.member.as_ref().map(|it| it.app) else { return };
        let footprint = self.cluster.footprint(pod.shape);
        self.queues.charge(app, Charge::Used, &footprint.request, arriving);
        if pod.is_leaving(footprint) {
            self.queues.charge(app, Charge::Leaving, &footprint.request, arriving);
        }
        let (running, real) = (&mut self.queues.apps[app].running, usize::from(!pod.is_placeholder()));
        *running = if arriving { *running + real } else { *running - real };
        if !arriving {
            self.wake_held(app);
        }
    }

    pub(super) fn set_fate(&mut self, id: PodId, fate: Fate) {
        let was_leaving = self.is_leaving(id);
        let Some(member) = &mut self.pods[id].member else { return };
        member.fate = fate;
        let (app, pod) = (member.app, &self.pods[id]);
        let footprint = self.cluster.footprint(pod.shape);
        if pod.node().is_some() && pod.is_leaving(footprint) != was_leaving {
            self.queues.charge(app, Charge::Leaving, &footprint.request, !was_leaving);
        }
    }
}
