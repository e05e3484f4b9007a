//! What other schedulers' users write and read, in terms of the core.
//!
//! [`pod_groups`] and [`workloads`] read the objects that declare gangs, [`reading`] finds a pod's gang, and
//! [`yunikorn`] holds room for the members that are made later.

pub mod pod_groups;
mod reading;
pub mod workloads;
pub mod yunikorn;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use trimtab::Key;

use self::yunikorn::placeholders::Placeholders;
use crate::{
    action::{GangWrite, Outcome, PodRef},
    facts::{BindState, DeclaredBy, GangObject, GangSource, GangTerms, OnLoss, PodFacts, Submission, Text},
    limits::GANG_MEMBERS,
    model::{AppId, Arrival, Candidate, Dialect, Finisher, GangId, Pod, PodId, Reading, State},
    wait_reason::Rejection,
    work::Meter,
};

/// The core, with the dialects in which gangs are declared.
pub type Core = crate::model::Core<Dialects>;

type ObjectKey = (GangSource, Key);

#[derive(Clone, Default)]
pub struct Dialects {
    objects: HashMap<ObjectKey, GangObject>,
    /// The gangs whose terms follow an object, and the same by object.
    followers: HashMap<GangId, Follower>,
    by_object: BTreeMap<ObjectKey, BTreeSet<GangId>>,
    pub placeholders: Placeholders,
    /// The PodGroups whose [progress](Self::progress) has changed, until the shell takes them.
    pub changed_groups: BTreeSet<Key>,
}

#[derive(Clone)]
struct Follower {
    object: ObjectKey,
    /// The one role that the gang is of, if that starts by itself.
    role: Option<Text>,
    has_driver: bool,
    progress: Option<GroupProgress>,
}

/// What a PodGroup's status is to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupProgress {
    Unschedulable,
    Scheduled,
}

impl Follower {
    fn terms(&self, object: &GangObject) -> Arc<GangTerms> {
        let of_role = |role| {
            let min = object.later_roles.get(role).copied().unwrap_or(0);
            GangTerms { topology: object.terms.topology.clone(), ..GangTerms::of_size(min) }
        };
        let mut terms = self.role.as_ref().map_or_else(|| object.terms.clone(), |it| of_role(it).into());
        if self.has_driver {
            Arc::make_mut(&mut terms).on_loss = OnLoss::Tolerate;
        }
        terms
    }
}

impl Dialects {
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
            && self.followers.is_empty()
            && self.by_object.is_empty()
            && self.placeholders.is_empty()
    }

    /// `None` while none of its pods has been tried.
    pub fn progress(&self, source: GangSource, key: &Key) -> Option<GroupProgress> {
        let gangs = self.by_object.get(&(source, key.clone()))?;
        gangs.iter().filter_map(|it| self.followers.get(it)?.progress).max()
    }

    fn report(&mut self, gang: GangId, progress: GroupProgress) {
        let follower = self.followers.get_mut(&gang).filter(|it| it.object.0.is_pod_group());
        if let Some(follower) = follower.filter(|it| it.progress < Some(progress)) {
            follower.progress = Some(progress);
            self.changed_groups.insert(follower.object.1.clone());
        }
    }
}

impl Dialect for Dialects {
    fn declare(
        &mut self,
        state: &mut State,
        source: GangSource,
        key: &Key,
        object: Option<GangObject>,
    ) -> bool {
        let key = (source, key.clone());
        if self.objects.get(&key) == object.as_ref() {
            return false;
        }
        // A gang whose object has gone keeps its terms, since its pods usually follow.
        for id in self.by_object.get(&key).into_iter().flatten() {
            if let Some((object, follower)) = object.as_ref().zip(self.followers.get(id)) {
                state.gangs[*id].terms = follower.terms(object);
                state.gangs.changed.insert(*id);
            }
        }
        self.objects.remove(&key);
        self.objects.extend(object.map(|it| (key, it)));
        true
    }

    fn complete(&self, facts: &mut PodFacts) {
        let Some(submission) = &mut facts.submission else { return };
        let Some(job) = submission.membership.as_ref().and_then(|it| it.job.as_ref()) else { return };
        let job = self.objects.get(&(GangSource::Job, Key::new(&facts.footprint.namespace, job)));
        submission.lifetime.limit(job.and_then(|it| it.runtime));
        if let BindState::Unbound { demands, .. } = &mut facts.bind_state {
            demands.lifetime = submission.lifetime;
        }
    }

    fn read(&self, state: &State, facts: &mut PodFacts) -> Reading {
        let Some(submission) = &mut facts.submission else { return Reading::Alone(None) };
        self.gang_of(state, &facts.footprint.namespace, submission)
    }

    fn finisher(&self, pod: &Key, submission: &Submission) -> Option<Finisher> {
        reading::finisher(&pod.namespace()?.into(), submission)
    }

    fn open(&mut self, state: &mut State, id: GangId, first: &PodFacts) -> Result<(), Rejection> {
        let Some((submission, membership)) =
            first.submission.as_ref().and_then(|it| Some((it, it.membership.as_ref()?)))
        else {
            return Ok(());
        };
        let namespace = &first.footprint.namespace;
        let object = |source, name: &str| self.objects.get(&(source, Key::new(namespace, name)));
        match &membership.declared_by {
            DeclaredBy::Count(count) => state.gangs[id].terms = GangTerms::of_size(*count).into(),
            DeclaredBy::Object(source, name)
                if object(*source, name).is_none_or(|it| it.task_groups.is_none()) =>
            {
                let object = object(*source, name);
                let role = object
                    .filter(|it| it.later_roles.contains_key(&membership.role))
                    .map(|_| membership.role.clone());
                let follower = Follower {
                    object: (*source, Key::new(namespace, name)),
                    role,
                    has_driver: membership.has_driver,
                    progress: None,
                };
                state.gangs[id].terms = object.map(|it| follower.terms(it)).unwrap_or_default();
                if let Some(note) = object.and_then(|it| it.unfollowed.as_ref()) {
                    state.outbox.warn(
                        PodRef::of(first),
                        "PreferenceIgnored",
                        format!("{source}/{name}: {note}"),
                    );
                }
                self.by_object.entry(follower.object.clone()).or_default().insert(id);
                self.followers.insert(id, follower);
            }
            declared_by => {
                let of_object = if let DeclaredBy::Object(source, name) = declared_by {
                    object(*source, name)
                } else {
                    None
                };
                let topology = of_object.and_then(|it| it.terms.topology.clone());
                // A Job that can make a whole task group will, whether any of its pods runs or not.
                let job =
                    membership.job.as_ref().and_then(|it| object(GangSource::Job, it)).map(|it| it.terms.min);
                return self.placeholders.open(state, id, first, submission, topology, job);
            }
        }
        let gang = &state.gangs[id];
        if !GANG_MEMBERS.allows(gang.terms.min) && !matches!(first.bind_state, BindState::Bound { .. }) {
            self.close(state, id);
            return Err(Rejection::Gang(format!("the gang has {GANG_MEMBERS}").into()));
        }
        Ok(())
    }

    fn close(&mut self, state: &mut State, gang: GangId) {
        self.placeholders.close(state, gang);
        let Some(Follower { object, .. }) = self.followers.remove(&gang) else { return };
        if self.by_object.get_mut(&object).is_some_and(|it| it.remove(&gang) && it.is_empty()) {
            self.by_object.remove(&object);
        }
    }

    fn close_application(&mut self, app: AppId) {
        self.placeholders.close_application(app);
    }

    fn note_added(&mut self, state: &mut State, pod: PodId, arrival: Arrival) {
        self.placeholders.note_added(state, pod, arrival);
    }

    fn note_removed(&mut self, id: PodId, pod: &Pod) {
        self.placeholders.note_removed(id, pod);
    }

    fn act_in_memory(&mut self, state: &mut State, meter: &Meter) {
        while !meter.is_exhausted()
            && let Some(action) = state.outbox.in_memory.pop_front()
        {
            self.placeholders.carry_out(state, &action);
        }
    }

    fn advance(&mut self, state: &mut State, id: GangId) {
        self.placeholders.advance(state, id);
        if state.gangs[id].all.bound >= state.gangs[id].terms.min.max(1) {
            self.report(id, GroupProgress::Scheduled);
        }
    }

    fn attempt(&mut self, state: &mut State, pod: Candidate) -> bool {
        self.placeholders.attempt(state, pod)
    }

    fn note_lacking_room(&mut self, state: &mut State, gang: GangId) {
        self.placeholders.note_lacking_room(state, gang);
        self.report(gang, GroupProgress::Unschedulable);
    }

    fn keeps_room(&self, state: &State, pod: PodId) -> bool {
        self.placeholders.keeps_room(state, pod)
    }

    fn is_pending(&self, state: &State, leader: PodId, write: &GangWrite) -> bool {
        self.placeholders.is_pending(state, leader, write)
    }

    fn done(&mut self, state: &mut State, leader: PodId, write: &GangWrite, outcome: &Outcome) -> bool {
        self.placeholders.done(state, leader, write, outcome)
    }
}
