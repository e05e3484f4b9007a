//! A pod's moves from one [`Stage`] to another. Each updates every table that counts the pod.

use super::{Departure, Member, Placement, Pod, Progress, Stage, State};
use crate::{
    facts::{BindState, Demands, Footprint, PodFacts, Submission},
    model::{
        cluster::Resident,
        constraints::Reserved,
        history::{Change, PodJournal},
        ids::{AppId, BucketId, ClassId, NodeId, PodId, ShapeId},
        queues::Charge,
    },
    time::Time,
    work,
};

impl State {
    /// Adds a pod that is bound, or that has an application.
    pub fn insert(&mut self, facts: PodFacts, app: Option<AppId>) -> PodId {
        let PodFacts { key, uid, footprint, bind_state, submission, .. } = facts;
        work::spend(work::POD);
        // A pod that was promised room before we started has done its waiting.
        let is_nominated = matches!(bind_state, BindState::Unbound { nominated: true, .. });
        let since = if is_nominated { Time::LONG_AGO } else { self.now };
        self.backlog.promised.extend(app.filter(|_| is_nominated));
        let member = app.zip(submission).map(|(app, submission)| {
            let Submission { created, priority, priority_class, spared, role, .. } = submission;
            let (is_in_memory, departure, ending) = (false, Departure::None, Change::Released);
            Member {
                app,
                created,
                since,
                priority,
                priority_class,
                spared,
                role,
                is_in_memory,
                departure,
                ending,
            }
        });
        let shape = self.cluster.acquire_shape(footprint);
        let id = self.pods.insert(Pod { key, uid, shape, stage: Stage::Detached, member });
        if let Some(app) = app.map(|app| &mut self.queues.apps[app]) {
            app.pods.insert(id);
            app.holds += usize::from(self.pods[id].is_hold());
        }
        match (self.journal(id), &bind_state) {
            (Some(mut journal), BindState::Bound { node, since }) => journal.allocated(node.clone(), *since),
            (Some(mut journal), _) => journal.add(Change::Requested),
            (None, _) => {}
        }
        self.attach(id, bind_state);
        id
    }

    pub fn remove(&mut self, id: PodId) -> Pod {
        if let Some(ending) = self.pods[id].member.as_ref().map(|it| it.ending)
            && let Some(mut journal) = self.journal(id)
            && !journal.released(ending)
        {
            journal.add(Change::RequestCancelled);
        }
        self.detach(id);
        let pod = self.pods.remove(id);
        self.cluster.release_shape(pod.shape);
        while let Some(waiter) = self.bindings.pop_waiter(id) {
            if let Some(Placement { progress: Progress::Clearing { leavers, .. }, .. }) =
                self.pods.placement(waiter)
            {
                leavers.retain(|it| *it != id);
                self.bindings.cleared.extend(leavers.is_empty().then_some(waiter));
            }
        }
        if let Some(app) = pod.app() {
            self.queues.apps[app].pods.remove(&id);
            self.queues.apps[app].holds -= usize::from(pod.is_hold());
            self.refresh_app(app);
        }
        pod
    }

    /// Counts a pod anew, as it now is.
    pub fn reattach(&mut self, id: PodId, footprint: Footprint, bind_state: BindState) {
        self.detach(id);
        let shape = self.cluster.acquire_shape(footprint);
        self.replace_shape(id, shape);
        self.attach(id, bind_state);
    }

    /// Changes the footprint of a pod that keeps its node.
    pub fn resize(&mut self, id: PodId, footprint: Footprint) {
        self.count(id, false);
        let shape = self.cluster.acquire_shape(footprint);
        self.replace_shape(id, shape);
        self.count(id, true);
    }

    /// Gives a waiting pod a node. `lowered` is its footprint under a loan.
    pub fn assign(&mut self, id: PodId, placement: Placement, lowered: Option<Footprint>) {
        self.cluster.retain_class(placement.class);
        self.detach(id);
        self.backlog.reserve(placement.class, None, &mut self.cluster);
        if let Some(footprint) = lowered {
            let shape = self.cluster.acquire_shape(footprint);
            self.replace_shape(id, shape);
        }
        self.pods[id].stage = Stage::Placed(Box::new(placement));
        self.count(id, true);
        self.note_stage(id);
    }

    /// Takes a placed pod's node away, and has the pod wait again.
    pub fn unassign(&mut self, id: PodId) {
        let Some(class) = self.pods.placement(id).map(|it| it.class) else { return };
        self.cluster.retain_class(class);
        self.detach(id);
        let shape = self.cluster.retain_shape(self.cluster.shape_of(class));
        self.replace_shape(id, shape);
        self.enqueue(id, class);
        self.cluster.release_class(class);
        self.note_stage(id);
    }

    /// Records that a placed pod is bound to its node.
    pub fn confirm_binding(&mut self, id: PodId) {
        let Some(node) = self.pods[id].node() else { return };
        if let Stage::Placed(placement) = std::mem::replace(&mut self.pods[id].stage, Stage::Bound(node)) {
            self.end_placement(id, &placement);
        }
        self.note_stage(id);
    }

    /// Stops counting a pod anywhere.
    pub fn detach(&mut self, id: PodId) {
        work::spend(work::POD);
        let node = self.pods[id].node();
        self.count(id, false);
        match std::mem::replace(&mut self.pods[id].stage, Stage::Detached) {
            Stage::Waiting(bucket) => self.dequeue(id, bucket),
            Stage::Placed(placement) => self.end_placement(id, &placement),
            Stage::Detached | Stage::Bound(_) => {}
        }
        if let Some(node) = node {
            self.cluster.prune(node);
        }
    }

    pub fn set_departure(&mut self, id: PodId, departure: Departure) {
        let was_leaving = self.is_leaving(id);
        let Some(member) = &mut self.pods[id].member else { return };
        member.departure = departure;
        let (app, pod) = (member.app, &self.pods[id]);
        let footprint = self.cluster.footprint(pod.shape);
        if pod.node().is_some() && pod.is_leaving(footprint) != was_leaving {
            self.queues.charge(app, Charge::Leaving, &footprint.request, !was_leaving);
        }
    }

    fn attach(&mut self, id: PodId, bind_state: BindState) {
        match bind_state {
            BindState::Bound { node, .. } => {
                self.pods[id].stage = Stage::Bound(self.cluster.node_named(&node));
                self.count(id, true);
            }
            BindState::Unbound { demands, .. } => {
                let class = self.cluster.acquire_class(self.pods[id].shape, *demands);
                self.enqueue(id, class);
                self.cluster.release_class(class);
            }
            BindState::Lowered | BindState::Oversized(_) | BindState::Nominated { .. } => {}
        }
        self.note_stage(id);
    }

    /// Replaces the shape of a pod that is counted nowhere, and releases the old one.
    fn replace_shape(&mut self, id: PodId, shape: ShapeId) {
        let old = std::mem::replace(&mut self.pods[id].shape, shape);
        self.cluster.release_shape(old);
    }

    /// Counts a pod that has a node there and in its queue, or with `false` no longer.
    fn count(&mut self, id: PodId, is_arriving: bool) {
        let Some(node) = self.pods[id].node() else { return };
        self.count_on_node(id, node, is_arriving);
        let Some(app) = self.pods[id].app() else { return };
        self.queues.reorder(app);
        let (running, workload) = (&mut self.queues.apps[app].running, usize::from(!self.pods[id].is_hold()));
        if is_arriving {
            *running += workload;
        } else {
            *running -= workload;
            self.backlog.wake_limited(app, &mut self.queues);
        }
    }

    /// The part of [`count`](Self::count) that decides what else fits, and that a transaction can undo.
    pub(super) fn count_on_node(&mut self, id: PodId, node: NodeId, is_arriving: bool) {
        let pod = &self.pods[id];
        let resident = Resident { pod: id, shape: pod.shape };
        if is_arriving {
            self.cluster.occupy(node, resident);
            self.constraints.reserve(Reserved::Pod(self.cluster.footprint(pod.shape)));
        } else {
            self.cluster.vacate(node, resident);
            self.constraints.release(Reserved::Pod(self.cluster.footprint(pod.shape)));
        }
        let (Some(app), footprint) = (pod.app(), self.cluster.footprint(pod.shape)) else { return };
        self.queues.charge_tentatively(app, Charge::Used, &footprint.request, is_arriving);
        if pod.is_leaving(footprint) {
            self.queues.charge_tentatively(app, Charge::Leaving, &footprint.request, is_arriving);
        }
    }

    /// Makes a detached pod wait, as one of `class`.
    fn enqueue(&mut self, id: PodId, class: ClassId) {
        let pod = &self.pods[id];
        let Some(member) = &pod.member else { return };
        let (app, created, key) = (member.app, member.created, pod.key.clone());
        let failures = self.bindings.failures(&pod.key, &pod.uid);
        let backoff = failures.map(|it| it.backoff.clone()).filter(|it| it.until > self.now);
        let class = if failures.is_some_and(|it| it.forbids_loan) {
            let demands = Demands { borrowing: None, ..self.cluster.demands(class).clone() };
            self.cluster.acquire_class(pod.shape, demands)
        } else {
            self.cluster.retain_class(class)
        };
        let bucket =
            self.backlog.bucket_for(app, class, self.cluster.demands(class).priority, backoff, self.now);
        let entry = &mut self.backlog[bucket];
        let stays_parked = entry.is_parked() && !entry.pods.is_empty();
        entry.pods.insert((created, key.clone()), id);
        self.pods[id].stage = Stage::Waiting(bucket);
        self.charge_pending(app, class, true);
        if stays_parked {
            self.outbox.note_waiting(key);
        } else {
            self.backlog.offer(bucket, &mut self.queues);
        }
    }

    fn dequeue(&mut self, id: PodId, bucket: BucketId) {
        let (pod, entry) = (&self.pods[id], &mut self.backlog[bucket]);
        let (app, class) = (entry.app, entry.class);
        entry.pods.remove(&(pod.member.as_ref().map(|it| it.created).unwrap_or_default(), pod.key.clone()));
        if entry.pods.is_empty() {
            self.backlog.remove(bucket, &mut self.queues, &mut self.cluster);
        } else if !entry.is_parked() {
            self.backlog.offer(bucket, &mut self.queues);
        }
        self.charge_pending(app, class, false);
        self.cluster.release_class(class);
    }

    fn charge_pending(&mut self, app: AppId, class: ClassId, up: bool) {
        let charge = Charge::Pending(self.cluster.demands(class).priority);
        self.queues.charge(app, charge, &self.cluster.footprint_of(class).request, up);
    }

    /// Releases all that a placement held, apart from the room itself.
    fn end_placement(&mut self, id: PodId, placement: &Placement) {
        self.bindings.end(id, placement);
        self.constraints.release(Reserved::Steps(&placement.steps));
        self.cluster.changes.claims |= !placement.steps.is_empty();
        self.cluster.release_class(placement.class);
    }

    /// Updates the journal and the application of a pod that may have got a node, or lost it.
    fn note_stage(&mut self, id: PodId) {
        let Some(app) = self.pods[id].app() else { return };
        let node = self.pods[id].node().map(|it| &self.cluster.nodes[it].name);
        if node != self.history.allocation(id).map(|it| &it.node) {
            let (node, now) = (node.cloned(), self.now);
            if let Some(mut journal) = self.journal(id) {
                journal.released(Change::Released);
                if let Some(node) = node {
                    journal.allocated(node, now);
                }
            }
        }
        let entry = &mut self.queues.apps[app];
        entry.peak.raise_to(&entry.used);
        self.refresh_app(app);
    }

    /// `None` for another scheduler's pod.
    fn journal(&mut self, id: PodId) -> Option<PodJournal<'_>> {
        let pod = &self.pods[id];
        let app = &self.queues.apps[pod.app()?];
        Some(PodJournal {
            history: &mut self.history,
            leaf: &mut self.queues.all[app.queue].tally,
            id,
            uid: &pod.uid,
            app: &app.id,
            request: &self.cluster.footprint(pod.shape).request,
        })
    }
}
