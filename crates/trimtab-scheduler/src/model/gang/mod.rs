//! Gangs: placeholders take the room for all members first, and each member then takes over from one.
//! This is the gang's life; [`placing`] finds its pods their nodes.

mod placing;
mod unwritten;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use trimtab::Key;

pub(super) use self::unwritten::is_unwritten;
use super::{
    Core, Deed, Placeholder, PodId, Timer,
    decide::Ask,
    pods::{Fate, Stage},
    queues::{AppId, AppState},
};
use crate::{
    amounts::Amounts,
    config::ApplicationOrder,
    facts::{GangSpec, GangStage, Role, Standing, Text},
    refusal::{Cause, Refusal, Shortage},
    time::Time,
    work::{self, Meter},
};

/// The most members of the forming gangs of one namespace under a hierarchical quota. No quota counts their
/// placeholders, and each takes about 450 bytes here.
const MAX_UNWRITTEN: usize = 20_000;
/// The most placeholders of one gang that are being made at once. Others' writes wait behind no more than these, and
/// a quota that refuses them is asked for no more.
const MAX_COMING: usize = 128;
/// What one look at a gang's slot costs.
const SLOT: usize = 10;

pub struct Gang {
    pub spec: Arc<GangSpec>,
    pub phase: Phase,
    /// The pod that owns the placeholders and carries the record.
    leader: Option<PodId>,
    /// Each placeholder's key, with its task group and whether we are making it. Empty once the gang has formed.
    slots: BTreeMap<Key, (usize, bool)>,
    /// The placeholders of each task group that no member has taken.
    pub spare: BTreeMap<Text, BTreeSet<PodId>>,
    /// Set when the first placeholder is placed.
    deadline: Option<Time>,
    /// Set when a placeholder is refused, until they all exist. Unlike `deadline`, it does not mean that the gang has started.
    gives_up: Option<Time>,
    /// The time of its one timer.
    alarm: Option<Time>,
    /// What holds up the placeholders.
    obstacle: Option<Text>,
}

impl Gang {
    fn times_out(&self) -> Option<Time> {
        self.deadline.or(self.gives_up)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Forming,
    /// No placeholder goes before this is written.
    Recording(GangStage),
    Running,
    /// Its pods are scheduled one by one.
    Over,
}

impl Core {
    fn gang(&mut self, app: AppId) -> Option<&mut Gang> {
        self.queues.apps[app].gang.as_deref_mut()
    }

    fn gang_led_by(&self, pod: PodId) -> Option<(AppId, &Gang)> {
        let app = self.pods[pod].member.as_ref()?.app;
        Some((app, self.queues.apps[app].gang.as_deref().filter(|it| it.leader == Some(pod))?))
    }

    pub(super) fn check_gang(&self, app: AppId, spec: &GangSpec) -> Result<(), String> {
        let (leaf, total, nothing) = (self.queues.queue_of(app), spec.total(), Amounts::default());
        if leaf.policy.order != ApplicationOrder::Fifo {
            return Err(format!(
                "a gang needs a queue whose application.sort.policy is fifo, unlike {}",
                leaf.path
            ));
        }
        // A tenant's gang waits for a larger maximum. Failed pods would only be replaced, and fail again.
        for (_, queue) in self.queues.path(self.queues.apps[app].queue).filter(|_| leaf.tenant.is_none()) {
            if let Some((resource, max)) = queue.terms.max.passed_by(&nothing, &total).next() {
                let cause = Cause::GangRejected(Shortage::new(resource, total.get(resource), max));
                let refusal =
                    Refusal { queue: queue.path.to_string(), account: None, is_of_gang: true, cause };
                return Err(refusal.to_string());
            }
        }
        let namespace = &self.queues.apps[app].submitter.namespace;
        if self.queues.tenants.is_under_quota(namespace) {
            let gangs =
                self.queues.apps.iter().filter_map(|(_, it)| Some((it.gang.as_deref()?, &it.submitter)));
            let forming: usize =
                gangs.filter(|it| it.1.namespace == *namespace).map(|it| it.0.slots.len()).sum();
            if forming.saturating_add(usize::try_from(total.pods).unwrap_or(usize::MAX)) > MAX_UNWRITTEN {
                return Err(format!(
                    "the gangs that wait in namespace {namespace} would have more than {MAX_UNWRITTEN} members"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn open_gang(&mut self, id: AppId, spec: GangSpec) {
        let app = &mut self.queues.apps[id];
        let ending =
            if self.queues.tenants.is_under_quota(&app.submitter.namespace) { unwritten::ENDING } else { "" };
        let members = spec
            .groups
            .iter()
            .enumerate()
            .flat_map(|(at, group)| (0..group.min_member).map(move |it| (at, group, it)));
        let slots = members.map(|(at, group, index)| {
            work::spend(3 * SLOT);
            let name = crate::placeholder::name(&app.id, &group.name, index) + ending;
            (Key::new(&app.submitter.namespace, &name), (at, false))
        });
        app.gang = Some(Box::new(Gang {
            slots: slots.collect(),
            spec: Arc::new(spec),
            phase: Phase::Forming,
            leader: None,
            spare: BTreeMap::new(),
            deadline: None,
            gives_up: None,
            alarm: None,
            obstacle: None,
        }));
    }

    /// Takes in a pod that is new to us. After a restart, these tell how far the gang had come.
    pub(super) fn join_gang(
        &mut self,
        app: AppId,
        id: PodId,
        standing: &Standing,
        recorded: Option<GangStage>,
    ) {
        let (pod, Some(gang)) = (&self.pods[id], self.queues.apps[app].gang.as_deref_mut()) else { return };
        let bound_since = if let Standing::Bound { since, .. } = standing { Some(*since) } else { None };
        if let Some(Role::Placeholder(group)) = pod.member.as_ref().map(|it| &it.role) {
            gang.spare.entry(group.clone()).or_default().insert(id);
            gang.slots.entry(pod.key.clone()).and_modify(|slot| slot.1 = false);
            gang.deadline =
                gang.deadline.into_iter().chain(bound_since.map(|since| since + gang.spec.timeout)).min();
        } else if gang.phase == Phase::Forming {
            match (recorded, bound_since) {
                (Some(GangStage::TimedOut), None) => {
                    (gang.phase, gang.leader) = (Phase::Recording(GangStage::TimedOut), None);
                }
                (Some(GangStage::TimedOut), Some(_)) => gang.phase = Phase::Over,
                (Some(GangStage::Gathered), _) | (None, Some(_)) => {
                    gang.phase = Phase::Running;
                    self.owed.insert(app);
                }
                (None, None) => return,
            }
            gang.slots.clear();
        }
    }

    pub(super) fn leave_gang(&mut self, app: AppId, id: PodId, role: &Role) {
        let Some(gang) = self.gang(app) else { return };
        if let Role::Placeholder(group) = role {
            if gang.spare.get_mut(group).is_some_and(|spare| spare.remove(&id) && spare.is_empty()) {
                gang.spare.remove(group);
            }
        } else if gang.leader == Some(id) {
            gang.leader = None;
            gang.slots.values_mut().for_each(|slot| slot.1 = false);
        }
    }

    pub(super) fn tend_gangs(&mut self) {
        for app in std::mem::take(&mut self.untended) {
            self.tend(app);
        }
    }

    /// Does what the gang's phase calls for: makes placeholders, moves on, or removes them.
    fn tend(&mut self, id: AppId) {
        let app = &self.queues.apps[id];
        let (has_members, phase) =
            (app.pods.len() > app.placeholders, app.gang.as_ref().map_or(Phase::Over, |it| it.phase));
        let is_overdue = app.gang.as_deref().and_then(Gang::times_out).is_some_and(|at| at <= self.now);
        let mut lacks_room = false;
        match phase {
            Phase::Forming if has_members => lacks_room = self.form(id, is_overdue),
            Phase::Recording(stage) if has_members => drop(self.lead(id, Some(stage))),
            Phase::Running if has_members && !is_overdue => {}
            _ => {
                self.retire_all(id);
                if let Some(gang) = self.gang(id) {
                    // If its pods are replaced before it has formed, it starts again.
                    gang.phase = if phase == Phase::Forming { phase } else { Phase::Over };
                    (gang.deadline, gang.gives_up) = (None, None);
                }
                if phase == Phase::Running {
                    self.retell_members(id);
                }
            }
        }
        let times_out = self.queues.apps[id].gang.as_deref().and_then(Gang::times_out);
        self.set_alarm(id, times_out.filter(|at| *at > self.now));
        if lacks_room {
            self.gathering.insert(id);
        } else if self.gathering.remove(&id) {
            self.wake_eager();
        }
    }

    /// Moves or removes the gang's timer. A tenant chooses the timeout, so one left to run out could stay for years.
    pub(super) fn set_alarm(&mut self, app: AppId, at: Option<Time>) {
        if let Some(old) = self.gang(app).and_then(|gang| std::mem::replace(&mut gang.alarm, at)) {
            self.timers.remove(&(old, Timer::Gang(app)));
        }
        if let Some(at) = at {
            self.set_timer(at, Timer::Gang(app));
        }
    }

    /// The gang's leader. A new one is asked to record `stage`.
    fn lead(&mut self, id: AppId, stage: Option<GangStage>) -> Option<PodId> {
        let app = &self.queues.apps[id];
        if let Some(leader) = app.gang.as_ref()?.leader {
            return Some(leader);
        }
        let seniority = |pod: &PodId| {
            let pod = &self.pods[*pod];
            (pod.uid != app.first_pod, pod.member.as_ref().map(|it| it.created), &pod.key)
        };
        let leader =
            app.pods.iter().copied().filter(|it| !self.pods[*it].is_placeholder()).min_by_key(seniority)?;
        self.gang(id)?.leader = Some(leader);
        if let Some(stage) = stage {
            self.act(self.pods[leader].reference(), Deed::Record(stage));
        }
        Some(leader)
    }

    /// The pod that fills a slot, if it is this application's and is staying.
    fn filling(&self, app: AppId, slot: &Key) -> Option<PodId> {
        let is_ours = |id: &PodId| {
            self.pods[*id].member.as_ref().is_some_and(|it| it.app == app && it.role.is_placeholder())
        };
        work::spend(SLOT);
        self.find_pod(slot).filter(|id| is_ours(id) && !self.is_leaving(*id))
    }

    /// Returns whether some placeholder has no room yet.
    fn form(&mut self, id: AppId, is_overdue: bool) -> bool {
        let (Some(leader), Some(mut gang)) = (self.lead(id, None), self.queues.apps[id].gang.take()) else {
            return false;
        };
        let (owner, mut bound, mut placed, mut present) = (self.pods[leader].reference(), 0, 0, 0);
        let mut coming = gang.slots.values().filter(|(_, is_coming)| *is_coming).count();
        for (key, (group, is_coming)) in &mut gang.slots {
            if let Some(pod) = self.filling(id, key).map(|pod| &self.pods[pod]) {
                present += 1;
                placed += usize::from(pod.node().is_some());
                bound += usize::from(matches!(pod.stage, Stage::Bound(_)));
            } else if !is_overdue && coming < MAX_COMING && !std::mem::replace(is_coming, true) {
                coming += 1;
                let (application, gang) = (self.queues.apps[id].id.clone(), gang.spec.clone());
                self.act(
                    owner.clone(),
                    Deed::Make(Box::new(Placeholder { key: key.clone(), application, gang, group: *group })),
                );
            }
        }
        if placed > 0 {
            gang.deadline.get_or_insert(self.now + gang.spec.timeout);
        }
        let wanted = gang.slots.len();
        if present == wanted {
            gang.gives_up = None;
        }
        let stage = if bound == wanted {
            Some(GangStage::Gathered)
        } else {
            is_overdue.then_some(GangStage::TimedOut)
        };
        if let Some(stage) = stage {
            gang.phase = Phase::Recording(stage);
            self.act(owner, Deed::Record(stage));
        }
        let strays: Vec<_> = gang
            .spare
            .values()
            .flatten()
            .copied()
            .filter(|it| !gang.slots.contains_key(&self.pods[*it].key))
            .collect();
        let deadline = gang.deadline;
        self.queues.apps[id].gang = Some(gang);
        for pod in strays {
            self.retire(pod);
        }
        if present == wanted && (deadline.is_none() || placed < wanted && self.has_rival(id)) {
            self.wake_app(id);
        }
        stage.is_none() && placed > 0 && placed < wanted
    }

    /// Whether the pod is a member whose gang has gathered and has not timed out.
    pub(super) fn is_in_running_gang(&self, pod: PodId) -> bool {
        let member = self.pods[pod].member.as_ref().filter(|it| matches!(it.role, Role::Member(_)));
        member
            .and_then(|it| self.queues.apps[it.app].gang.as_ref())
            .is_some_and(|it| it.phase == Phase::Running)
    }

    pub(super) fn lacks(&self, leader: PodId, placeholder: &Placeholder) -> bool {
        self.gang_led_by(leader).is_some_and(|(app, gang)| {
            gang.phase == Phase::Forming && self.filling(app, &placeholder.key).is_none()
        })
    }

    pub(super) fn is_recording(&self, leader: PodId, stage: GangStage) -> bool {
        self.gang_led_by(leader).is_some_and(|it| it.1.phase == Phase::Recording(stage))
    }

    pub(super) fn recorded(&mut self, leader: PodId, stage: GangStage) {
        let Some((id, hard)) = self.gang_led_by(leader).map(|(app, gang)| (app, gang.spec.hard)) else {
            return;
        };
        let app = &mut self.queues.apps[id];
        if let Some(gang) = &mut app.gang {
            gang.phase = if stage == GangStage::Gathered { Phase::Running } else { Phase::Over };
            gang.slots.clear();
        }
        if stage == GangStage::TimedOut {
            app.enter(if hard { AppState::Failing } else { AppState::Resuming }, self.now);
        }
        if stage == GangStage::TimedOut && hard {
            let message =
                Text::from(format!("the gang of application {} did not get all its room in time", app.id));
            for pod in app.pods.clone() {
                if !self.pods[pod].is_placeholder() && self.pods[pod].node().is_none() {
                    let reference = self.pods[pod].reference();
                    self.remove(pod);
                    self.fail(reference, "ResourceReservationTimeout", message.clone());
                }
            }
            self.close_to_newcomers(id);
        }
        self.note_state(id);
        self.untended.insert(id);
        self.retell_members(id);
    }

    fn retire_all(&mut self, app: AppId) {
        if self.queues.apps[app].placeholders > 0 {
            self.note_timeouts(app);
            let pods =
                self.queues.apps[app].pods.iter().copied().filter(|it| self.pods[*it].is_placeholder());
            // Each one that is retired has the gang looked at again, so the rest follow in later steps.
            let meter = Meter::start();
            pods.collect::<Vec<_>>()
                .into_iter()
                .take_while(|_| !meter.is_exhausted())
                .for_each(|pod| self.retire(pod));
        }
    }

    fn retire(&mut self, id: PodId) {
        let Some(member) = self.pods[id].member.as_ref().filter(|it| it.fate != Fate::Doomed) else { return };
        let (app, role) = (member.app, member.role.clone());
        work::spend(work::POD);
        self.leave_gang(app, id, &role);
        if !matches!(&self.pods[id].stage, Stage::Bound(_))
            && !matches!(&self.pods[id].stage, Stage::Placed(it) if it.is_sent())
        {
            self.leave(id);
        }
        self.set_fate(id, Fate::Doomed);
        self.act(self.pods[id].reference(), Deed::Retire);
        self.review_app(app);
    }

    pub(super) fn note_refused_placeholder(&mut self, leader: PodId, cause: &str) {
        let (Some((app, _)), now) = (self.gang_led_by(leader), self.now) else { return };
        self.untended.insert(app);
        let Some(gang) = self.gang(app) else { return };
        gang.gives_up.get_or_insert(now + gang.spec.timeout);
        // One cause stands for all, or each placeholder's would replace the last.
        if gang.obstacle.is_none() {
            self.set_obstacle(app, format!("one cannot be made: {cause}").into());
        }
    }

    /// Tells the members why a placeholder was just set aside.
    pub(super) fn pass_on_to_gang(&mut self, ask: Ask) {
        let reason =
            self.waiting.groups[ask.group].reason.as_ref().filter(|_| self.pods[ask.pod].is_placeholder());
        // One task group speaks for all.
        let speaker = || {
            self.groups_of(ask.app)
                .into_iter()
                .rfind(|it| self.cluster.demands(self.waiting.groups[*it].class).role.is_placeholder())
        };
        if let Some(reason) = reason.filter(|_| speaker() == Some(ask.group)) {
            self.set_obstacle(ask.app, reason.message.clone());
        }
    }

    fn set_obstacle(&mut self, app: AppId, obstacle: Text) {
        if self.gang(app).is_some_and(|gang| gang.obstacle.replace(obstacle.clone()) != Some(obstacle)) {
            self.retell_members(app);
        }
    }

    fn retell_members(&mut self, app: AppId) {
        for id in self.groups_of(app) {
            let group = &mut self.waiting.groups[id];
            if !self.cluster.demands(group.class).role.is_placeholder() {
                group.reason = None;
                self.wake(id);
            }
        }
    }
}
