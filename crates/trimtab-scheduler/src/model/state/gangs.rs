//! The gangs, and a running count of where the members of each stand.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use derive_more::{Deref, Index, IndexMut};
use foldhash::HashMap;
use trimtab::Key;

use super::{
    AppId, Blocked, BucketId, Counts, Departure, GangId, NodeId, PodId, Progress, Stage, State, Table,
};
use crate::{
    amounts::Amounts,
    facts::{GangTerms, OnLoss, Text, TopologyRequest},
    time::Time,
    wait_reason::WaitReason,
    work,
};

/// A gang's namespace and name.
pub type GangKey = (Text, Text);

/// A pod that was created at most this long before a gang's oldest member is of the same run.
const SAME_RUN: std::time::Duration = std::time::Duration::from_mins(1);

/// A pod's place in a gang.
#[derive(Clone)]
pub struct Seat {
    pub gang: GangId,
    pub role: Text,
    pub topology: Option<Arc<TopologyRequest>>,
    /// As its gang's counts have it.
    pub(super) standing: Standing,
}

impl Seat {
    pub fn new(gang: GangId, role: Text, topology: Option<Arc<TopologyRequest>>) -> Self {
        Self { gang, role, topology, standing: Standing::Uncounted }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Uncounted,
    Waiting(BucketId),
    /// It has a node, and is bound only together with the others that were placed with it.
    Joint,
    Underway,
    /// Its binding was refused, and it keeps its room.
    Refused,
    Bound,
    Leaving,
}

/// How many members stand where.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Census {
    pub waiting: usize,
    /// Those that have a node and are staying. `bound` and `refused` are among them.
    pub placed: usize,
    pub bound: usize,
    pub refused: usize,
    pub leaving: usize,
}

impl Census {
    fn count(&mut self, standing: Standing, is_added: bool) {
        let Self { waiting, placed, bound, refused, leaving } = self;
        let counts = match standing {
            Standing::Uncounted => [None, None],
            Standing::Waiting(_) => [Some(waiting), None],
            Standing::Joint | Standing::Underway => [Some(placed), None],
            Standing::Refused => [Some(placed), Some(refused)],
            Standing::Bound => [Some(placed), Some(bound)],
            Standing::Leaving => [Some(leaving), None],
        };
        counts.into_iter().flatten().for_each(|it| *it = if is_added { *it + 1 } else { *it - 1 });
    }

    pub fn present(self) -> usize {
        self.waiting + self.placed
    }
}

#[derive(Clone, Default)]
pub struct Gang {
    pub key: GangKey,
    pub app: AppId,
    pub terms: Arc<GangTerms>,
    pub pods: BTreeSet<PodId>,
    pub all: Census,
    roles: BTreeMap<Text, Census>,
    /// The buckets of its waiting members.
    pub buckets: Counts<BucketId>,
    /// The uid of each of its members' controllers, by name.
    pub controllers: BTreeMap<Text, Text>,
    /// When its oldest member was created, and when we saw its newest.
    pub created: Time,
    pub last_arrival: Time,

    /// How many members were bound when it started. It is zero for a gang that we did not start as one, and once a
    /// member has succeeded. Only a loss that takes the gang below this breaks it: a minimum that grows does not.
    pub started_with: usize,
    /// Whether its pods are scheduled and evicted one by one.
    pub is_dissolved: bool,
    /// Whether what it lacks of its minimum must be placed together, although it has started.
    pub is_regrouping: bool,
    /// The members that were placed together and whose bindings are not sent, and how many those were.
    pub joint: BTreeSet<PodId>,
    pub joint_size: usize,
    /// Since when it has been short of members.
    pub short_since: Option<Time>,
    /// The room that lost members had.
    pub vacancies: Vec<(NodeId, Amounts)>,
    /// What kept it from starting when it was last tried.
    pub blocked: Option<Blocked>,
    /// Why its members wait while it is incomplete, if its dialect knows better.
    pub obstacle: Option<Arc<WaitReason>>,
}

/// The members that must be placed together.
pub struct Need {
    pub total: usize,
    pub roles: Vec<(Text, usize)>,
}

impl Gang {
    pub fn census(&self, role: &str) -> Census {
        self.roles.get(role).copied().unwrap_or_default()
    }

    fn floor(&self) -> usize {
        if self.is_dissolved { 0 } else { self.started_with.min(self.terms.min) }
    }

    /// Whether it has started, and has fewer members by this count than it must keep.
    pub fn is_short_by(&self, count: impl Fn(Census) -> usize) -> bool {
        let lacks_role = || self.terms.roles.iter().any(|(role, min)| count(self.census(role)) < *min);
        let (has_started, floor) = (self.all.placed > 0, self.floor());
        has_started && floor > 0 && (count(self.all) < floor || (floor == self.terms.min && lacks_role()))
    }

    /// Whether it holds room and lacks members, so that it is served before anybody else.
    pub fn is_mending(&self) -> bool {
        (self.is_regrouping && self.all.placed > 0) || self.is_short_by(|it| it.placed)
    }

    /// Whether the eviction of one member may take the others with it.
    pub fn goes_whole(&self) -> bool {
        !self.is_dissolved && self.terms.on_loss != OnLoss::Tolerate && self.terms.min > 1
    }

    /// Whether it keeps its minimum without one more member in this role.
    pub fn can_spare(&self, role: &str) -> bool {
        !self.terms.is_indivisible
            && self.all.placed > self.terms.min
            && self.terms.roles.get(role).is_none_or(|min| self.census(role).placed > *min)
    }

    /// Whether it has its minimum, in all and in each role.
    pub fn is_whole(&self) -> bool {
        self.all.placed >= self.terms.min
            && self.terms.roles.iter().all(|(role, min)| self.census(role).placed >= *min)
    }

    pub(super) fn count(&mut self, role: &Text, standing: Standing, is_added: bool) {
        self.all.count(standing, is_added);
        let census = self.roles.entry(role.clone()).or_default();
        census.count(standing, is_added);
        if *census == Census::default() {
            self.roles.remove(role);
        }
    }
}

/// A member that has succeeded, and whose pod still exists.
#[derive(Clone, Debug)]
pub struct Finisher {
    /// The gangs that it may have been in.
    pub gangs: Vec<GangKey>,
    pub controller: Option<Text>,
    pub created: Time,
}

#[derive(Clone, Default, Deref, Index, IndexMut)]
pub struct Gangs {
    #[deref]
    #[index]
    #[index_mut]
    all: Table<GangId, Gang>,
    /// Those that take new members.
    open: HashMap<GangKey, GangId>,
    /// Those whose members have changed since they were last looked at.
    pub changed: BTreeSet<GangId>,
    pub mending: BTreeSet<GangId>,
    /// Those that lack only nodes, with what they request in all.
    pub lacking_nodes: BTreeMap<GangId, Amounts>,
    finishers: HashMap<Key, Finisher>,
    finishers_by_gang: HashMap<GangKey, BTreeSet<Key>>,
}

sizes!(Gangs: all, open, changed, mending, lacking_nodes, finishers, finishers_by_gang);

impl Gangs {
    /// The gang that a pod with this controller joins. A controller that was deleted and made again starts a new one.
    pub fn find(&self, key: &GangKey, controller: Option<&(Text, Text)>) -> Option<GangId> {
        let is_same_run = |id: &GangId| {
            controller
                .is_none_or(|(name, uid)| self.all[*id].controllers.get(name).is_none_or(|it| it == uid))
        };
        self.open.get(key).copied().filter(is_same_run)
    }

    pub fn open(&mut self, key: GangKey, app: AppId, created: Time) -> GangId {
        let id = self.all.insert(Gang { key: key.clone(), app, created, ..Gang::default() });
        self.open.insert(key, id);
        id
    }

    /// Lets the next pod that names this gang start a new one.
    pub fn close_to_newcomers(&mut self, id: GangId) {
        if self.open.get(&self.all[id].key) == Some(&id) {
            self.open.remove(&self.all[id].key);
        }
    }

    pub fn remove(&mut self, id: GangId) {
        self.close_to_newcomers(id);
        self.changed.remove(&id);
        self.mending.remove(&id);
        self.lacking_nodes.remove(&id);
        self.all.remove(id);
    }

    pub fn set_finisher(&mut self, pod: &Key, finisher: Option<Finisher>) {
        // Every pod's event comes here, and an empty table spares it the hash.
        let old = if self.finishers.is_empty() { None } else { self.finishers.remove(pod) };
        for gang in old.into_iter().flat_map(|it| it.gangs) {
            if self.finishers_by_gang.get_mut(&gang).is_some_and(|pods| pods.remove(pod) && pods.is_empty()) {
                self.finishers_by_gang.remove(&gang);
            }
        }
        let Some(finisher) = finisher else { return };
        for gang in &finisher.gangs {
            self.changed.extend(self.open.get(gang));
            self.finishers_by_gang.entry(gang.clone()).or_default().insert(pod.clone());
        }
        self.finishers.insert(pod.clone(), finisher);
    }

    /// How many members of this run of the gang have succeeded, up to its minimum.
    pub fn finished(&self, id: GangId) -> usize {
        let gang = &self.all[id];
        let Some(pods) = self.finishers_by_gang.get(&gang.key) else { return 0 };
        let controllers: BTreeSet<_> = gang.controllers.values().collect();
        let is_of_this_run = |it: &&Finisher| {
            work::spend(2);
            it.controller.as_ref().is_some_and(|uid| controllers.contains(uid))
                || (gang.all.placed > 0 && it.created + SAME_RUN >= gang.created)
        };
        pods.iter()
            .filter_map(|it| self.finishers.get(it))
            .filter(is_of_this_run)
            .take(gang.terms.min)
            .count()
    }

    /// `None` if its waiting members are placed one by one. An error is what it lacks before it can be tried.
    pub fn need(&self, id: GangId) -> Option<Result<Need, WaitReason>> {
        let gang = &self.all[id];
        let is_starting = !gang.is_dissolved && (gang.all.placed == 0 || gang.is_regrouping);
        if !is_starting && !gang.is_mending() {
            return None;
        }
        let finished = if is_starting { self.finished(id) } else { 0 };
        let min = if is_starting { gang.terms.min - finished } else { gang.floor() };
        let (mut total, mut roles) = (min.saturating_sub(gang.all.placed), Vec::new());
        for (role, &min) in gang.terms.roles.iter().filter(|_| min == gang.terms.min) {
            let census = gang.census(role);
            if is_starting && census.present() < min {
                let role = (gang.terms.roles.len() > 1).then(|| role.clone());
                return Some(Err(WaitReason::GangIncomplete { min, role }));
            }
            roles.push((role.clone(), min.saturating_sub(census.placed).min(census.waiting)));
        }
        if is_starting && gang.all.waiting < total {
            return Some(Err(WaitReason::GangIncomplete { min, role: None }));
        }
        // A replacement does not wait for the others, which may be made only once it runs.
        total = total.min(gang.all.waiting).max(roles.iter().map(|(_, count)| count).sum());
        (total > 0).then_some(Ok(Need { total, roles }))
    }
}

impl State {
    pub fn seat(&self, pod: PodId) -> Option<&Seat> {
        self.pods[pod].member.as_ref()?.seat.as_deref()
    }

    /// Whether a member has a node, and is staying.
    pub fn is_seated(&self, pod: PodId) -> bool {
        self.pods[pod].node().is_some() && self.seat(pod).is_some_and(|it| it.standing != Standing::Leaving)
    }

    fn standing(&self, id: PodId) -> Standing {
        let pod = &self.pods[id];
        let is_evicted = pod.member.as_ref().is_some_and(|it| it.departure == Departure::Requested);
        match &pod.stage {
            Stage::Detached => Standing::Uncounted,
            Stage::Waiting(bucket) => Standing::Waiting(*bucket),
            _ if is_evicted || self.footprint(id).terminating => Standing::Leaving,
            Stage::Bound(_) => Standing::Bound,
            Stage::Placed(placement) => match placement.progress {
                Progress::Sent(Some(_)) => Standing::Refused,
                Progress::Sent(None) => Standing::Underway,
                _ if placement.is_joint => Standing::Joint,
                _ => Standing::Underway,
            },
        }
    }

    /// Brings a gang's counts in line with one of its members.
    pub fn recount(&mut self, id: PodId) {
        if let Some(gang) = self.seat(id).map(|it| it.gang) {
            self.count_as(id, self.standing(id));
            self.close_if_ending(gang);
        }
    }

    /// A member whose eviction has yet to succeed may stay, so newcomers still join it.
    fn close_if_ending(&mut self, id: GangId) {
        let gang = &self.gangs[id];
        let may_stay = |it: &PodId| self.pods[*it].node().is_some() && !self.footprint(*it).terminating;
        if gang.all.present() == 0
            && self.gangs.open.get(&gang.key) == Some(&id)
            && !gang.pods.iter().rev().any(may_stay)
        {
            self.gangs.close_to_newcomers(id);
        }
    }

    /// Takes a pod out of its gang, while it still has its node.
    pub(super) fn unseat(&mut self, id: PodId) {
        let Some(gang) = self.seat(id).map(|it| it.gang) else { return };
        self.count_as(id, Standing::Uncounted);
        self.gangs[gang].pods.remove(&id);
        self.close_if_ending(gang);
        self.gangs.changed.insert(gang);
    }

    fn count_as(&mut self, id: PodId, new: Standing) {
        let pod = &mut self.pods[id];
        let (node, shape, is_hold) = (pod.node(), pod.shape, pod.is_hold());
        let Some(member) = &mut pod.member else { return };
        let Some(seat) = member.seat.as_mut().filter(|it| it.standing != new) else { return };
        let (gang, old) = (&mut self.gangs[seat.gang], std::mem::replace(&mut seat.standing, new));
        for (standing, is_added) in [(old, false), (new, true)] {
            gang.count(&seat.role, standing, is_added);
            match standing {
                Standing::Waiting(bucket) => gang.buckets.add(bucket, if is_added { 1 } else { -1 }),
                Standing::Joint if is_added => drop(gang.joint.insert(id)),
                Standing::Joint => drop(gang.joint.remove(&id)),
                _ => {}
            }
        }
        match (old, new, node) {
            (Standing::Bound, Standing::Leaving | Standing::Uncounted, Some(node))
                if !is_hold && member.departure == Departure::None =>
            {
                gang.vacancies.push((node, self.cluster.footprint(shape).request.clone()));
            }
            (_, Standing::Joint, Some(node)) if !gang.vacancies.is_empty() => {
                let filled = gang.vacancies.iter().position(|(vacant, _)| *vacant == node);
                gang.vacancies.swap_remove(filled.unwrap_or(0));
            }
            // Many controllers make the replacement only now, so the time for it starts again.
            (Standing::Leaving, ..) => gang.short_since = gang.short_since.map(|_| self.now),
            _ => {}
        }
        if gang.all.placed == 0 {
            (gang.started_with, gang.short_since, gang.is_regrouping) = (0, None, false);
        }
        self.gangs.changed.insert(seat.gang);
    }

    /// Has a gang's waiting members tried again.
    pub fn wake_gang(&mut self, id: GangId) {
        self.gangs.lacking_nodes.remove(&id);
        self.backlog.wake(self.gangs[id].buckets.iter().map(|(bucket, _)| *bucket), &mut self.queues);
    }
}
