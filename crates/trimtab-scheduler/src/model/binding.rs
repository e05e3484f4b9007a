//! From the choice of a node to the binding: waiting for pods to leave and volumes to bind, and what follows when
//! a write fails. The pod holds its room throughout.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::HashMap;
use trimtab::Key;

use super::{
    Action, Core, Deed, Notice, Outcome, PodId, PodRef, Reason, Step, Timer,
    apps::{Outside, Outsider},
    cluster::{ClassId, NodeId, Readiness, ShapeId},
    pods::{Fate, Stage},
};
use crate::{
    facts::{Loan, PodFacts, Text},
    time::{Time, backoff},
};

/// How long a pod waits for others to leave its node. A longer grace period costs it the node, and no more.
const CLEARING: Duration = Duration::from_mins(10);
/// A pod whose volume takes longer than this says so.
const SLOW_VOLUME: Duration = Duration::from_secs(5);
/// How long after a write that landed we check that it has had its effect.
const AFTERMATH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Underway {
    tickets: u64,
    /// Each pod that is to leave, with those that wait for it.
    awaited: BTreeSet<(PodId, PodId)>,
    /// Those that have nobody left to wait for.
    cleared: BTreeSet<PodId>,
    on_volumes: BTreeSet<PodId>,
    setbacks: HashMap<Key, Setback>,
    retries: BTreeMap<Time, Vec<Action>>,
}

/// What is remembered of a pod's failed placements until it is bound.
pub(super) struct Setback {
    uid: Text,
    failures: u8,
    pub until: Time,
    pub reason: Reason,
    pub no_loan: bool,
}

pub(super) struct Placement {
    pub node: NodeId,
    pub class: ClassId,
    ticket: u64,
    progress: Progress,
    steps: Vec<Step>,
    loan: Option<Loan>,
    /// The pod as last seen, if it changed while its binding was on the way.
    pub newer: Option<Box<PodFacts>>,
}

enum Progress {
    Clearing {
        leavers: Vec<PodId>,
        until: Time,
    },
    Preparing,
    OnVolume {
        claim: Key,
        until: Time,
    },
    /// With why it was last refused, if it keeps its room all the same.
    Sent(Option<Reason>),
}

impl Placement {
    pub fn is_sent(&self) -> bool {
        matches!(self.progress, Progress::Sent(_))
    }

    pub fn is_clearing(&self) -> bool {
        matches!(self.progress, Progress::Clearing { .. })
    }
}

fn trying_again(cause: &str) -> Reason {
    Reason::held(format!("it will be tried again: {cause}"))
}

impl Underway {
    pub fn setback(&self, pod: &PodRef) -> Option<&Setback> {
        self.setbacks.get(&pod.key).filter(|it| it.uid == pod.uid)
    }

    pub fn forgive(&mut self, key: &Key) {
        self.setbacks.remove(key);
    }

    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 3] {
        [("setbacks", self.setbacks.len()), ("awaited", self.awaited.len()), ("retries", self.retries.len())]
    }
}

impl Core {
    fn placement(&mut self, id: PodId) -> Option<&mut Placement> {
        if let Stage::Placed(placement) = &mut self.pods.get_mut(id)?.stage { Some(placement) } else { None }
    }

    /// Gives a waiting pod a node that it fits. A loan comes with the pod's lowered shape.
    pub(super) fn place(&mut self, id: PodId, class: ClassId, node: NodeId, loan: Option<(Loan, ShapeId)>) {
        let steps =
            self.cluster.probe(class).map(|probe| probe.steps(node, &self.pods[id].uid)).unwrap_or_default();
        self.hold(id, class, node, loan, Progress::Preparing);
        self.prepare(id, steps);
    }

    /// Gives a waiting pod a node that it will fit once `leavers` have gone.
    pub(super) fn place_after(&mut self, id: PodId, class: ClassId, node: NodeId, leavers: Vec<PodId>) {
        let until = self.now + CLEARING;
        self.underway.awaited.extend(leavers.iter().map(|leaver| (*leaver, id)));
        self.set_timer(until, Timer::Placement(id));
        self.hold(id, class, node, None, Progress::Clearing { leavers, until });
    }

    fn hold(
        &mut self,
        id: PodId,
        class: ClassId,
        node: NodeId,
        loan: Option<(Loan, ShapeId)>,
        progress: Progress,
    ) {
        self.cluster.retain_class(class);
        self.leave(id);
        self.unreserve(class);
        let (loan, shape) = loan.unzip();
        if let Some(shape) = shape {
            self.reshape(id, shape);
        }
        self.underway.tickets += 1;
        let placement = Placement {
            node,
            class,
            ticket: self.underway.tickets,
            progress,
            steps: Vec::new(),
            loan,
            newer: None,
        };
        self.pods[id].stage = Stage::Placed(Box::new(placement));
        self.settle(id, true);
        self.review_app_of(id);
        self.plan_review();
    }

    fn prepare(&mut self, id: PodId, steps: Vec<Step>) {
        if steps.is_empty() {
            return self.await_volumes(id);
        }
        self.cluster.storage.promise(&steps);
        let pod = self.pods[id].reference();
        let Some(placement) = self.placement(id) else { return };
        (placement.progress, placement.steps) = (Progress::Preparing, steps.clone());
        let ticket = placement.ticket;
        self.act(pod, Deed::Prepare { ticket, steps });
    }

    fn await_volumes(&mut self, id: PodId) {
        let pod = &mut self.pods[id];
        let reference = pod.reference();
        let Stage::Placed(placement) = &mut pod.stage else { return };
        let node = &self.cluster.nodes[placement.node];
        match self.cluster.storage.readiness(self.cluster.footprint(pod.shape), node) {
            Readiness::Ready => {
                placement.progress = Progress::Sent(None);
                let bind = Deed::Bind {
                    ticket: placement.ticket,
                    node: node.name.clone(),
                    loan: placement.loan.clone(),
                };
                self.underway.on_volumes.remove(&id);
                self.act(reference, bind);
            }
            Readiness::Pending(pending) => {
                if let Progress::OnVolume { claim, .. } = &mut placement.progress {
                    *claim = pending;
                    return;
                }
                let until = self.now + self.config.settings.volume_bind_timeout;
                placement.progress = Progress::OnVolume { claim: pending, until };
                self.underway.on_volumes.insert(id);
                self.set_timer(until, Timer::Placement(id));
                self.set_timer(self.now + SLOW_VOLUME, Timer::Placement(id));
            }
            Readiness::Abandoned(claim) => {
                let cause = format!("its volume claim {} was not bound for node {}", claim.name(), node.name);
                self.set_back(id, &cause, false);
            }
        }
    }

    pub(super) fn check_volumes(&mut self) {
        for id in self.underway.on_volumes.clone() {
            self.await_volumes(id);
        }
    }

    pub(super) fn note_departure(&mut self, gone: PodId) {
        while let Some((_, id)) = self.underway.awaited.range((gone, 0)..=(gone, PodId::MAX)).next().copied()
        {
            self.underway.awaited.remove(&(gone, id));
            if let Some(Placement { progress: Progress::Clearing { leavers, .. }, .. }) = self.placement(id) {
                leavers.retain(|it| *it != gone);
                if leavers.is_empty() {
                    self.underway.cleared.insert(id);
                }
            }
        }
    }

    /// Carries on with the pods whose nodes are now clear, if those still take them.
    pub(super) fn proceed_cleared(&mut self) {
        while let Some(id) = self.underway.cleared.pop_first() {
            let Some(&mut Placement { node, class, .. }) = self.placement(id) else { continue };
            // Those that still wait are counted beside the pods that they will replace.
            let mut used = self.cluster.nodes[node].used.clone();
            for other in &self.cluster.nodes[node].residents {
                if matches!(&self.pods[other.pod].stage, Stage::Placed(it) if it.is_clearing()) {
                    used -= &self.footprint(other.pod).request;
                }
            }
            let (resident, uid) = (self.resident(id), &self.pods[id].uid);
            let steps = self.cluster.rehearse(|cluster| {
                cluster.vacate(node, resident);
                let steps = cluster
                    .probe(class)
                    .ok()
                    .filter(|it| it.still_fits(node, &used))
                    .map(|it| it.steps(node, uid));
                cluster.occupy(node, resident);
                steps
            });
            match steps {
                Some(steps) => self.prepare(id, steps),
                None => self.set_back(id, "the node that was cleared for it has changed", false),
            }
        }
    }

    pub(super) fn check_overdue(&mut self, id: PodId) {
        let now = self.now;
        match self.placement(id).map(|it| &it.progress) {
            Some(Progress::Clearing { leavers, until }) if *until <= now => {
                leavers.clone().into_iter().for_each(|leaver| self.set_fate(leaver, Fate::Lingers));
                self.set_back(id, "the pods that were to make room for it have not gone", false);
            }
            Some(Progress::OnVolume { claim, until }) if *until <= now => {
                let cause = format!("its volume claim {} was not bound in time", claim.name());
                self.set_back(id, &cause, false);
            }
            Some(Progress::OnVolume { .. }) => self.notices.push(Notice::Waiting(self.pods[id].key.clone())),
            _ => {}
        }
    }

    /// Lets go of all that a placement held, but for the room itself.
    pub(super) fn end_placement(&mut self, id: PodId, placement: Placement) {
        if let Progress::Clearing { leavers, .. } = placement.progress {
            for leaver in leavers {
                self.underway.awaited.remove(&(leaver, id));
            }
        }
        self.underway.cleared.remove(&id);
        self.underway.on_volumes.remove(&id);
        self.cluster.storage.retract(&placement.steps);
        self.cluster.changes.storage |= !placement.steps.is_empty();
        self.cluster.release_class(placement.class);
    }

    /// Frees a placed pod's room, and has it wait again after a pause.
    fn set_back(&mut self, id: PodId, cause: &str, no_loan: bool) {
        let Some(placement) = self.placement(id) else { return };
        let (class, newer, pod) = (placement.class, placement.newer.take(), self.pods[id].reference());
        let before = self.underway.setback(&pod);
        let failures = before.map_or(1, |it| it.failures.saturating_add(1));
        let setback = Setback {
            uid: pod.uid,
            failures,
            until: self.now + backoff(failures),
            reason: trying_again(cause),
            no_loan: no_loan || before.is_some_and(|it| it.no_loan),
        };
        self.underway.setbacks.insert(pod.key.clone(), setback);
        self.cluster.retain_class(class);
        self.leave(id);
        let shape = self.cluster.retain_shape(self.cluster.shape_of(class));
        self.reshape(id, shape);
        self.enqueue(id, class);
        self.cluster.release_class(class);
        self.review_app_of(id);
        if newer.is_some() {
            self.set_pod(&pod.key, newer);
        }
    }

    /// Whether an action has yet to have its effect.
    pub(super) fn wants(&self, Action { pod, deed, .. }: &Action) -> bool {
        let (id, outside) = (self.pod_id(pod), self.outsiders.get(&pod.key).filter(|it| it.uid == pod.uid));
        match deed {
            Deed::Prepare { ticket, .. } | Deed::Bind { ticket, .. } => {
                id.is_some_and(|id| matches!(&self.pods[id].stage, Stage::Placed(it) if it.ticket == *ticket))
            }
            Deed::Restore => matches!(outside, Some(Outsider { state: Outside::Restoring(_), .. })),
            Deed::Fail { .. } => matches!(outside, Some(Outsider { state: Outside::Failing, .. })),
            Deed::Evict { .. } | Deed::Retire => {
                id.is_some_and(|id| self.is_leaving(id) && !self.footprint(id).terminating)
            }
            Deed::Make(placeholder) => id.is_some_and(|id| self.lacks(id, placeholder)),
            Deed::Record(stage) => id.is_some_and(|id| self.is_recording(id, *stage)),
        }
    }

    /// Takes in how an action went.
    pub fn done(&mut self, mut action: Action, outcome: &Outcome) {
        if !self.wants(&action) {
            return;
        }
        let id = self.pod_id(&action.pod);
        match (&action.deed, id, outcome) {
            (Deed::Prepare { .. }, Some(id), Outcome::Done) => return self.await_volumes(id),
            (Deed::Bind { .. }, _, Outcome::Done) => return,
            // The rest of its gang is bound, so it cannot give its room to another.
            (Deed::Bind { .. }, Some(id), Outcome::Refused(cause)) if self.is_in_running_gang(id) => {
                if let Some(placement) = self.placement(id) {
                    placement.progress = Progress::Sent(Some(trying_again(cause)));
                }
                self.notices.push(Notice::Waiting(action.pod.key.clone()));
            }
            // These writes hold only at the versions that we saw, so one that lands late takes nothing from another.
            (Deed::Prepare { .. }, Some(id), Outcome::Refused(cause) | Outcome::Unclear(cause))
            | (Deed::Bind { .. }, Some(id), Outcome::Refused(cause)) => {
                return self.set_back(id, cause, false);
            }
            (Deed::Bind { .. }, Some(id), Outcome::NoLoan(cause)) => return self.set_back(id, cause, true),
            (Deed::Record(stage), Some(id), Outcome::Done) => return self.recorded(id, *stage),
            (Deed::Make(_), Some(id), Outcome::Refused(cause)) => self.note_refused_placeholder(id, cause),
            (Deed::Restore, _, Outcome::Refused(cause)) => {
                let reason = Reason::held(format!(
                    "its CPU requests were lowered for a loan, and cannot be put back: {cause}"
                ));
                let state = Outside::Restoring(Some(reason));
                self.outsiders
                    .insert(action.pod.key.clone(), Outsider { uid: action.pod.uid.clone(), state });
                self.notices.push(Notice::Waiting(action.pod.key.clone()));
            }
            _ => {}
        }
        action.attempts = action.attempts.saturating_add(1);
        let pause = backoff(action.attempts);
        let at = self.now + if matches!(outcome, Outcome::Done) { pause.max(AFTERMATH) } else { pause };
        self.underway.retries.entry(at).or_default().push(action);
        self.set_timer(at, Timer::Retry);
    }

    pub(super) fn release_retries(&mut self) {
        while let Some(due) = self.underway.retries.first_entry().filter(|it| *it.key() <= self.now) {
            self.actions.extend(due.remove());
        }
    }

    /// Why a pod waits, and the node that is being cleared for it. `None` if there is nothing to say.
    pub fn why(&self, key: &Key) -> Option<(Reason, Option<Text>)> {
        if let Some(outsider) = self.outsiders.get(key) {
            return Some((outsider.state.reason()?, None));
        }
        match &self.pods[self.find_pod(key)?].stage {
            Stage::Waiting(group) => Some((self.waiting.groups[*group].reason.clone()?, None)),
            Stage::Placed(placement) => {
                let node = &self.cluster.nodes[placement.node].name;
                let waits_for = |what: &str| Reason::held(format!("it waits for {what} node {node}"));
                match &placement.progress {
                    Progress::Clearing { .. } => Some((waits_for("other pods to leave"), Some(node.clone()))),
                    Progress::OnVolume { claim, .. } => {
                        Some((waits_for(&format!("its volume claim {} to be bound for", claim.name())), None))
                    }
                    Progress::Sent(refusal) => Some((refusal.clone()?, None)),
                    Progress::Preparing => None,
                }
            }
            Stage::Away | Stage::Bound(_) => None,
        }
    }
}
