//! A pod's moves from one [`Stage`] to another. Each updates every table that counts the pod.

use trimtab_api::resources::ResourceList;

use super::{
    Allocation, AppId, BucketId, Candidate, Change, Charge, ClassId, Departure, Holder, Member, NodeId,
    Placement, Pod, PodId, Progress, Reserved, Resident, Seat, Stage, State, Waiter,
};
use crate::{
    action::PreBindStep,
    facts::{BindState, Demands, Footprint, Loan, PodFacts, Text},
    time::Time,
    work,
};

impl State {
    /// Adds a pod that is bound, or that has an application.
    pub fn insert(&mut self, facts: PodFacts, app: Option<AppId>, seat: Option<Seat>) -> PodId {
        let PodFacts { key, uid, footprint, mut bind_state, claims, submission, .. } = facts;
        work::spend(work::POD);
        // A pod that was promised room before we started has done its waiting.
        let nominated = match &bind_state {
            BindState::Unbound { nominated, .. } => nominated.clone(),
            _ => None,
        };
        let is_nominated = nominated.is_some();
        // One that an earlier leader saw may have preempted already, so its wait does not start again.
        let created = submission.as_ref().map(|it| it.created).filter(|it| *it < self.history.started);
        let since = if is_nominated { Time::LONG_AGO } else { created.unwrap_or(self.now) };
        self.backlog.promised.extend(app.filter(|_| is_nominated));
        let (gang, marks) =
            (seat.as_ref().map(|it| it.gang), submission.as_ref().map(|it| it.marks).unwrap_or_default());
        let has_waited = submission.as_ref().is_some_and(|it| it.has_waited);
        let member = app.zip(submission).map(|(app, it)| Member {
            app,
            created: it.created,
            since,
            priority: it.priority,
            priority_class: it.priority_class,
            spared: it.spared,
            role: it.role,
            seat: seat.map(Box::new),
            lifetime: it.lifetime,
            is_in_memory: false,
            departure: Departure::None,
            ending: Change::Released,
        });
        let shape = self.cluster.acquire_shape(footprint);
        let id = self.pods.insert(Pod { key, uid, shape, stage: Stage::Detached, claims, member });
        self.add_claims(id, &mut bind_state);
        self.backlog.nominated.extend(nominated.map(|node| (id, node)));
        if let Some(app) = app.map(|app| &mut self.queues.apps[app]) {
            app.pods.insert(id);
            app.holds += usize::from(self.pods[id].is_hold());
        }
        if let Some(gang) = gang.map(|it| &mut self.gangs[it]) {
            gang.pods.insert(id);
            gang.last_arrival = self.now;
        }
        if let BindState::Bound { node, since } = &bind_state {
            self.record_allocation(id, Some(Allocation { at: *since, node: node.clone() }), Change::Released);
            if let Some(Member { app, lifetime, .. }) = self.pods[id].member {
                self.queues.accrue_since(
                    app,
                    &self.cluster.footprint(self.pods[id].shape).request,
                    *since,
                    self.now,
                );
                self.line.set_promise(id, lifetime.deadline(*since).filter(|_| marks.is_backfill));
            }
        } else {
            self.record(id, Change::Requested, None);
        }
        self.attach(id, bind_state);
        if has_waited {
            self.restore_place(id);
        }
        if let Some(gang) = gang.filter(|_| self.is_seated(id)).map(|it| &mut self.gangs[it]) {
            gang.started_with = gang.started_with.max(marks.gang_size as usize);
        }
        id
    }

    pub fn remove(&mut self, id: PodId) -> Pod {
        match self.pods[id].member.as_ref().filter(|_| self.history.allocation(id).is_some()) {
            Some(member) => self.record_allocation(id, None, member.ending),
            None => self.record(id, Change::RequestCancelled, None),
        }
        self.unseat(id);
        self.detach(id);
        self.enlist(id, false);
        self.line.set_promise(id, None);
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

    /// Counts a pod again after its spec or its node has changed.
    pub fn reattach(&mut self, id: PodId, footprint: Footprint, bind_state: BindState) {
        self.detach(id);
        self.set_footprint(id, footprint);
        self.attach(id, bind_state);
    }

    /// Changes the footprint of a pod that keeps its node.
    pub fn resize(&mut self, id: PodId, footprint: Footprint) {
        self.count(id, false);
        self.set_footprint(id, footprint);
        self.count(id, true);
    }

    /// Gives a waiting pod a node. A loan comes with the pod's lowered footprint.
    pub fn assign(
        &mut self,
        pod: Candidate,
        node: NodeId,
        progress: Progress,
        loan: Option<Box<(Loan, Footprint)>>,
        is_joint: bool,
    ) {
        let Candidate { pod: id, class, .. } = pod;
        self.cluster.retain_class(class);
        if !is_joint {
            self.leave_line(Waiter::Pods(pod.bucket), Holder::Class(class));
        }
        self.detach(id);
        let (loan, lowered) = loan.map(|it| *it).unzip();
        if let Some(footprint) = lowered {
            self.set_footprint(id, footprint);
        }
        let ticket = self.bindings.begin(id, &progress);
        let placement =
            Placement { node, class, ticket, progress, steps: Vec::new(), loan, is_joint, newer: None };
        self.pods[id].stage = Stage::Placed(Box::new(placement));
        self.count(id, true);
        self.note_stage(id);
    }

    /// Takes a placed pod's node away, and has the pod wait again.
    pub fn unassign(&mut self, id: PodId) {
        let Some(class) = self.pods.placement(id).map(|it| it.class) else { return };
        let demands = Box::new(self.cluster.demands(class).clone());
        // A loan may have lowered its request.
        let footprint = self.cluster.footprint_of(class).with_labels(self.footprint(id).labels.clone());
        self.line.set_promise(id, None);
        self.reattach(id, footprint, BindState::Unbound { demands, nominated: None });
    }

    /// Gives new classes to the waiting pods that have a label which a term has begun to select by.
    pub fn reclassify(&mut self) {
        let keys = self.cluster.take_new_keys();
        if keys.is_empty() {
            return;
        }
        let mut stale = Vec::new();
        for (_, bucket) in self.backlog.buckets() {
            let known = &self.cluster.footprint_of(bucket.class).labels;
            let is_new = |(key, _): (&Text, _)| keys.contains(key) && known.get(key).is_none();
            let pods = bucket.pods.values().filter(|it| self.footprint(**it).labels.iter().any(is_new));
            stale.extend(pods.map(|pod| (*pod, bucket.class)));
            work::spend(4 * bucket.pods.len());
        }
        for (id, class) in stale {
            let demands = Box::new(self.cluster.demands(class).clone());
            self.detach(id);
            self.attach(id, BindState::Unbound { demands, nominated: None });
        }
    }

    /// Records that a placed pod is bound to its node.
    pub fn confirm_binding(&mut self, id: PodId) {
        let Some(node) = self.pods[id].node() else { return };
        if let Stage::Placed(placement) = std::mem::replace(&mut self.pods[id].stage, Stage::Bound(node)) {
            self.end_placement(id, &placement);
            self.count_bound(id, true);
            if let Some(member) = self.pods[id].member.as_ref().filter(|_| !self.pods[id].is_hold()) {
                let queue = &self.queues.queue_of(member.app).path;
                self.history.service.note_bound(queue, self.now.since(member.created));
            }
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
        self.recount(id);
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
    pub(super) fn set_footprint(&mut self, id: PodId, footprint: Footprint) {
        let old = std::mem::replace(&mut self.pods[id].shape, self.cluster.acquire_shape(footprint));
        self.cluster.release_shape(old);
    }

    /// Adds a pod that has a node to that node's and its queue's usage, or with `false` removes it.
    fn count(&mut self, id: PodId, is_arriving: bool) {
        let Some(node) = self.pods[id].node() else { return };
        self.outdate_claims_of(id);
        let member = self.pods[id].member.as_ref().map(|it| (it.app, it.priority));
        member.inspect(|(app, _)| self.queues.apps[*app].accrue(self.now));
        self.count_on_node(id, node, is_arriving);
        self.count_bound(id, is_arriving);
        let Some((app, priority)) = member else { return };
        self.queues.count_running(app, priority, is_arriving);
        let (running, workload) = (&mut self.queues.apps[app].running, usize::from(!self.pods[id].is_hold()));
        if is_arriving {
            *running += workload;
        } else {
            *running -= workload;
            self.backlog.wake_limited(app, &mut self.queues);
        }
    }

    /// Starts or stops charging a pod in the ledger, if it is bound. Room that is only held is not charged.
    fn count_bound(&mut self, id: PodId, is_arriving: bool) {
        let pod = &self.pods[id];
        if let Some(member) = pod.member.as_ref().filter(|it| pod.is_bound() && !it.is_in_memory) {
            let request = &self.cluster.footprint(pod.shape).request;
            self.queues.apps[member.app].bound_use.shift(request, is_arriving, self.now);
        }
    }

    /// The part of [`count`](Self::count) that decides what else fits, and that a transaction can undo.
    pub(super) fn count_on_node(&mut self, id: PodId, node: NodeId, is_arriving: bool) {
        let pod = &self.pods[id];
        self.cluster.count_resident(node, Resident { pod: id, shape: pod.shape }, is_arriving);
        let footprint = self.cluster.footprint(pod.shape);
        if is_arriving {
            self.constraints.reserve(Reserved::Pod(footprint));
        } else {
            self.constraints.release(Reserved::Pod(footprint));
        }
        let Some(app) = pod.app() else { return };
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
        let gang = member.seat.as_ref().map(|it| it.gang);
        let failures = self.bindings.failures(&pod.key, &pod.uid);
        let backoff = failures.map(|it| it.backoff.clone()).filter(|it| it.until > self.now);
        let class = if failures.is_some_and(|it| it.forbids_loan) {
            let demands = Demands { borrowing: None, ..self.cluster.demands(class).clone() };
            self.cluster.acquire_class(pod.shape, demands)
        } else {
            self.cluster.retain_class(class)
        };
        let bucket = self.backlog.bucket_for(
            app,
            class,
            gang,
            self.cluster.demands(class).priority,
            backoff,
            self.now,
        );
        let entry = &mut self.backlog[bucket];
        let stays_parked = entry.is_parked() && !entry.pods.is_empty();
        entry.pods.insert((created, key.clone()), id);
        self.pods[id].stage = Stage::Waiting(bucket);
        self.charge_pending(app, class, true);
        if let Some(filter) = self.cluster.packs_gpus().then(|| self.filter(class).ok()).flatten() {
            filter.note_arrival();
        }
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
            self.leave_line(Waiter::Pods(bucket), Holder::Class(class));
            self.backlog.remove(bucket, &mut self.queues, &self.cluster);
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
        let is_kept = |step: &PreBindStep| step.is_for_devices() && self.pods[id].is_bound();
        self.cluster.changes.claims |= !placement.steps.iter().all(is_kept);
        self.cluster.release_class(placement.class);
    }

    /// Updates the journal and the application of a pod that may have got a node, or lost it.
    fn note_stage(&mut self, id: PodId) {
        let Some(app) = self.pods[id].app() else { return };
        let node = self.pods[id].node().map(|it| &self.cluster.nodes[it].name);
        if node != self.history.allocation(id).map(|it| &it.node) {
            let allocation = node.map(|node| Allocation { at: self.now, node: node.clone() });
            self.record_allocation(id, allocation, Change::Released);
        }
        let entry = &mut self.queues.apps[app];
        entry.peak.raise_to(&entry.used);
        self.recount(id);
        self.refresh_app(app);
    }

    /// Records that one of our pods has a new node, or none. `ending` is how it left the node that it had, if any.
    fn record_allocation(&mut self, id: PodId, new: Option<Allocation>, ending: Change) {
        let Some(leaf) = self.pods[id].app().map(|app| self.queues.apps[app].queue) else { return };
        let old = self.history.allocation_mut(id).take();
        for tally in [&mut self.history.tally, &mut self.queues.all[leaf].tally] {
            tally.released += u64::from(old.is_some());
            tally.allocated += u64::from(new.is_some());
        }
        if let Some(old) = old {
            self.record(id, ending, Some((Change::NodeReleased, &old.node)));
        }
        if let Some(new) = new {
            self.record(id, Change::Allocated, Some((Change::NodeAllocated, &new.node)));
            *self.history.allocation_mut(id) = Some(new);
        }
    }

    /// Adds an event about one of our pods to the journal, after the event of its node if there is one.
    fn record(&mut self, id: PodId, change: Change, on_node: Option<(Change, &Text)>) {
        let (pod, journal) = (&self.pods[id], &mut self.history.journal);
        let Some(app) = pod.app() else { return };
        let amounts = journal.share(&self.cluster.footprint(pod.shape).request);
        if let Some((change, node)) = on_node {
            journal.add(change, node, Some(&pod.uid), Some(amounts.clone()));
        }
        journal.add(change, &self.queues.apps[app].id, Some(&pod.uid), Some(amounts));
    }
}
