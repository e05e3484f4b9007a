//! The unit of scheduling: the waiting pods that are placed together. A lone pod is a group of one.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{AppId, Candidate, Contender, GangId, Need, Right, State};
use crate::{
    amounts::Amounts,
    facts::{DeviceNeed, DeviceRequests},
    work,
};

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub first: Candidate,
    /// With `first`. They are of one application.
    pub pods: &'a [Candidate],
    /// The gang, if these are what it needs to start or to be mended.
    pub whole: Option<GangId>,
}

impl<'a> Group<'a> {
    pub fn lone(pod: &'a Candidate) -> Self {
        Self { first: *pod, pods: std::slice::from_ref(pod), whole: None }
    }

    pub fn whole(pods: &'a [Candidate]) -> Option<Self> {
        pods.first().map(|first| Self { first: *first, pods, whole: first.gang })
    }

    pub fn app(self) -> AppId {
        self.first.app
    }

    /// What its pods request in all, or what its gang says that it needs to start, if that is more.
    pub fn request(self, state: &State) -> Cow<'_, Amounts> {
        let request = |class| &state.cluster.footprint_of(class).request;
        let Some(gang) = self.whole.map(|it| &state.gangs[it]) else {
            return Cow::Borrowed(request(self.first.class));
        };
        let mut total = Amounts::default();
        for run in self.pods.chunk_by(|a, b| a.class == b.class) {
            total.add_times(request(run[0].class), run.len().try_into().unwrap_or(0));
        }
        if gang.all.placed == 0 {
            trimtab_api::resources::ResourceList::raise_to(&mut total, &gang.terms.min_resources);
        }
        Cow::Owned(total)
    }

    fn classes(self) -> impl Iterator<Item = Candidate> + 'a {
        self.pods.iter().copied().dedup_by(|a, b| a.class == b.class)
    }

    /// What its pods' claims ask for. `None` if a pod gets devices in another way.
    pub fn claims(self, state: &State) -> Option<Vec<Arc<DeviceRequests>>> {
        let asks_plainly = |it: Candidate| {
            state.cluster.footprint_of(it.class).stated().iter().any(|(resource, _)| resource.is_extended())
        };
        let needs = self.classes().flat_map(|it| &state.cluster.demands(it.class).devices).unique();
        let claims = needs.map(|it| if let DeviceNeed::Own(spec) = it { Some(spec.clone()) } else { None });
        if self.classes().any(asks_plainly) { None } else { claims.collect() }
    }

    /// The lowest among its pods.
    pub fn priority(self, state: &State) -> i32 {
        self.classes().map(|it| state.cluster.demands(it.class).priority).min().unwrap_or(0)
    }

    pub fn is_mending(self, state: &State) -> bool {
        self.whole.is_some_and(|it| state.gangs.mending.contains(&it))
    }

    pub fn may_preempt(self, state: &State) -> bool {
        self.classes().all(|it| state.cluster.demands(it.class).may_preempt)
    }

    /// The group as one pod, which ends when its last member does.
    pub fn contender(self, state: &State, right: Right) -> Contender {
        let ends = self.classes().map(|it| state.cluster.demands(it.class).lifetime.end(state.now));
        let end = ends.reduce(|one, other| Some(one?.max(other?))).flatten();
        Contender { end, priority: self.priority(state), ..state.contender(self.first, right) }
    }
}

/// The members that meet a gang's need, in the order of their turns, without those in backoff. `None` if there are too few.
pub fn select(state: &State, gang: GangId, Need { total, roles }: &Need) -> Option<Vec<Candidate>> {
    let buckets = state.gangs[gang].buckets.iter().map(|(id, _)| &state.backlog[*id]);
    let buckets = buckets.filter(|it| it.backoff.as_ref().is_none_or(|it| it.until <= state.now));
    let buckets = buckets.sorted_by_key(|it| (std::cmp::Reverse(it.priority), it.pods.keys().next()));
    let mut lacking: BTreeMap<_, _> = roles.iter().map(|(role, count)| (role, *count)).collect();
    let (mut chosen, mut any) = (Vec::with_capacity(*total), total - lacking.values().sum::<usize>());
    for &pod in buckets.flat_map(|it| it.pods.values()) {
        work::spend(4);
        let of_role = state.seat(pod).and_then(|it| lacking.get_mut(&it.role)).filter(|count| **count > 0);
        if let Some(count) = of_role.or(Some(&mut any)).filter(|count| **count > 0) {
            *count -= 1;
            chosen.extend(state.candidate(pod));
        }
        if chosen.len() == *total {
            return Some(chosen);
        }
    }
    None
}
