//! Task groups, and the placeholders that hold room for those of a gang's members that are made later.
//!
//! A placeholder is a member like any other to the core, which places it with the rest. [`lifecycle`] creates and
//! deletes placeholders, and [`swap`] gives the room of one to the member that it stood for.

mod gang;
mod in_memory;
mod lifecycle;
pub mod pod;
mod swap;

use std::sync::Arc;

use foldhash::HashMap;

pub use self::gang::Gang;
use self::gang::Phase;
use crate::{
    action::{GangWrite, Outcome, PodRef},
    amounts::Amounts,
    facts::{
        BindState, GangError, GangSpec, GangStage, GangTerms, GangText, OnLoss, PodFacts, Submission, Text,
        TopologyRequest,
    },
    model::{AppId, Arrival, GangId, Pod, PodId, State},
    wait_reason::{LimitCause, QueueLimit, Rejection},
};

/// The most members of the forming gangs of one namespace under a quota. No quota counts their placeholders, and each
/// takes about 450 bytes here.
const MAX_IN_MEMORY: usize = 20_000;

#[derive(Clone, Default)]
pub struct Placeholders {
    all: HashMap<GangId, Gang>,
    /// The latest gang of each application, which is shown for as long as that lasts.
    latest: HashMap<AppId, Latest>,
}

#[derive(Clone)]
enum Latest {
    Open(GangId),
    Closed(Box<Gang>),
}

fn gang_of(pod: &Pod) -> Option<GangId> {
    Some(pod.member.as_ref()?.seat.as_ref()?.gang)
}

impl Placeholders {
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty() && self.latest.is_empty()
    }

    pub fn of_application(&self, app: AppId) -> Option<&Gang> {
        match self.latest.get(&app)? {
            Latest::Open(id) => self.all.get(id),
            Latest::Closed(gang) => Some(gang),
        }
    }

    /// The name of the namespace's newest gang that has this task group, and whose pods have no application id.
    pub fn nameless_with(&self, state: &State, namespace: &Text, group: &Text) -> Option<Text> {
        let gangs = self.all.values().filter(|it| it.group(group).is_some()).map(|it| &state.gangs[it.id]);
        let nameless = gangs.filter(|it| it.key.0 == *namespace && it.key.1.starts_with("application/gang-"));
        nameless.max_by_key(|it| (it.created, &it.key)).map(|it| it.key.1.clone())
    }

    /// `job_size` is how many pods the first pod's Job runs at once.
    pub fn open(
        &mut self,
        state: &mut State,
        id: GangId,
        first: &PodFacts,
        submission: &Submission,
        topology: Option<Arc<TopologyRequest>>,
        job_size: Option<usize>,
    ) -> Result<(), Rejection> {
        let is_bound = matches!(first.bind_state, BindState::Bound { .. });
        let spec = match submission.gang.as_ref().filter(|_| state.config.settings.gangs).map(GangText::parse)
        {
            Some(Ok(spec)) => spec,
            Some(Err(GangError::TooLarge(cause))) if !is_bound => return Err(Rejection::Gang(cause.into())),
            Some(Err(error)) if !is_bound => {
                state.outbox.warn(PodRef::of(first), "TaskGroupsError", error.to_string());
                None
            }
            _ => None,
        };
        let Some((spec, membership)) = spec.zip(submission.membership.as_ref()) else {
            state.gangs[id].is_dissolved = true;
            return Ok(());
        };
        let terms =
            GangTerms::of_roles(spec.groups.iter().map(|it| (it.name.clone(), it.min_member as usize)));
        let on_loss = match (membership.has_driver, membership.is_scalable) {
            (true, _) => OnLoss::Tolerate,
            (_, true) => OnLoss::MendIfReplaced,
            _ => OnLoss::Mend,
        };
        let expects_members =
            job_size.is_some_and(|size| terms.roles.get(&membership.role).is_some_and(|min| size >= *min));
        state.gangs[id].terms = Arc::new(GangTerms { topology, on_loss, ..terms });
        let gang = Gang::new(state, id, spec, expects_members.then(|| membership.role.clone()));
        if !is_bound {
            check_queues(state, state.gangs[id].app, &gang.spec)?;
            self.check_memory(state, &gang)?;
        }
        self.latest.insert(state.gangs[id].app, Latest::Open(id));
        self.all.insert(id, gang);
        Ok(())
    }

    fn check_memory(&self, state: &State, new: &Gang) -> Result<(), Rejection> {
        let namespace = &state.gangs[new.id].key.0;
        let others = self.all.values().take(if new.is_in_memory { usize::MAX } else { 0 });
        let forming =
            others.filter(|it| it.phase == Phase::Forming).chain([new]).map(|it| &state.gangs[it.id]);
        if forming.filter(|it| it.key.0 == *namespace).map(|it| it.terms.min).sum::<usize>() > MAX_IN_MEMORY {
            let cause = format!(
                "the gangs that wait in namespace {namespace} would have more than {MAX_IN_MEMORY} members"
            );
            return Err(Rejection::Gang(cause.into()));
        }
        Ok(())
    }

    pub fn close(&mut self, state: &mut State, id: GangId) {
        let Some(mut gang) = self.all.remove(&id) else { return };
        gang.set_timer(state, None);
        let latest = self
            .latest
            .get_mut(&state.gangs[id].app)
            .filter(|it| matches!(it, Latest::Open(it) if *it == id));
        if let Some(latest) = latest {
            *latest = Latest::Closed(Box::new(gang));
        }
    }

    pub fn close_application(&mut self, app: AppId) {
        self.latest.remove(&app);
    }

    fn of(&mut self, pod: &Pod) -> Option<&mut Gang> {
        self.all.get_mut(&gang_of(pod)?)
    }

    pub fn note_added(&mut self, state: &mut State, pod: PodId, arrival: Arrival) {
        if let Some(gang) = self.of(&state.pods[pod]) {
            gang.add(state, pod, arrival);
        }
    }

    pub fn note_removed(&mut self, id: PodId, pod: &Pod) {
        if let Some(gang) = self.of(pod) {
            gang.forget(id, pod);
        }
    }

    /// Starts the timeout of a gang that states one.
    pub fn note_lacking_room(&mut self, state: &mut State, id: GangId) {
        if let Some(gang) = self.all.get_mut(&id).filter(|it| it.spec.is_impatient && it.deadline.is_none()) {
            gang.deadline = Some(state.now + gang.spec.timeout);
            gang.set_timer(state, gang.times_out());
        }
    }

    pub fn keeps_room(&self, state: &State, pod: PodId) -> bool {
        let gang = gang_of(&state.pods[pod]).and_then(|it| self.all.get(&it));
        gang.is_some_and(|it| it.phase == Phase::Running && it.has_held_room) && !state.pods[pod].is_hold()
    }

    pub fn is_pending(&self, state: &State, leader: PodId, write: &GangWrite) -> bool {
        let gang = gang_of(&state.pods[leader]).and_then(|it| self.all.get(&it));
        gang.filter(|gang| gang.leader == Some(leader)).is_some_and(|gang| match write {
            GangWrite::CreatePlaceholder(it) => gang.creating.contains_key(&it.key),
            GangWrite::Record(GangStage::Gathered) => gang.phase == Phase::Running,
            GangWrite::Record(GangStage::TimedOut) => gang.phase == Phase::TimingOut,
        })
    }

    pub fn done(&mut self, state: &mut State, leader: PodId, write: &GangWrite, outcome: &Outcome) -> bool {
        let Some(gang) = self.of(&state.pods[leader]) else { return true };
        match (write, outcome) {
            (GangWrite::Record(GangStage::Gathered), Outcome::Done) => {}
            (GangWrite::Record(GangStage::TimedOut), Outcome::Done) => gang.time_out(state),
            (GangWrite::CreatePlaceholder(_), Outcome::Refused(error)) => {
                gang.note_refusal(state, error);
                return false;
            }
            _ => return false,
        }
        true
    }
}

/// Rejects a gang that its queue can never hold. A tenant's waits for a larger maximum instead: failed pods would only
/// be replaced, and fail again.
fn check_queues(state: &State, app: AppId, spec: &GangSpec) -> Result<(), Rejection> {
    let (queues, total, nothing) = (&state.queues, spec.total(), Amounts::default());
    for (_, queue) in queues.path(queues.apps[app].queue).filter(|_| queues.queue_of(app).tenant.is_none()) {
        if let Some((resource, max)) = queue.terms.max.passed_by(&nothing, &total).next() {
            let cause = LimitCause::GangRejected(resource.shortage(total.get(resource), max));
            let limit = QueueLimit { queue: queue.path.clone(), account: None, for_gang: true, cause };
            return Err(Rejection::QueueLimit(limit.into()));
        }
    }
    Ok(())
}
