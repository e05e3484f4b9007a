//! The outlook of a group that lacks room: as it is stored with its wait reason, and in full for one who asks.

use jiff::Timestamp;
use trimtab_api::outlook::{Lack, Outlook, Preemption};

use super::{
    Candidate, Group, Obstacle, State, Txn,
    constraints::Right,
    plan::{
        group, place,
        preempt::{self, Grounds},
        survey,
    },
    schedule::preemption_due,
};
use crate::{
    amounts::Amounts,
    wait_reason::{LimitCause, WaitReason},
};

/// An outlook as things are now.
pub struct Fresh {
    pub outlook: Outlook,
    /// The member of the group that finds no room.
    pub stuck: Candidate,
    /// That of the whole group.
    pub request: Amounts,
}

/// For a group whose turn has just ended at this obstacle. `None` if room is not what it lacks.
pub fn of(state: &mut State, group: Group<'_>, obstacle: &Obstacle) -> Option<Outlook> {
    // A survey visits every node, and nothing that a trial decides or reports depends on it.
    if state.is_trial {
        return None;
    }
    // Alike pods share one survey between reviews, as they share their reason.
    let (class, is_shared) = (group.first.class, matches!(obstacle, Obstacle::Nodes));
    let known = state.backlog.classes.get(&class).filter(|_| is_shared).and_then(|it| it.lack.clone());
    let outlook =
        with_lack(state, group, obstacle, || known.or_else(|| survey::lack(state, group, obstacle)))?;
    if is_shared {
        state.backlog.class(class).lack.clone_from(&outlook.lack);
    }
    Some(outlook)
}

/// Within the group's preemption delay, this looks for victims on trial. It changes nothing, and costs as much as one
/// turn of the group.
pub fn afresh(state: &mut State, pod: Candidate) -> Option<Fresh> {
    // The devices are not to be searched while their counts are behind.
    let outdated = &state.outdated;
    let is_current = outdated.nodes.is_empty() && outdated.pods.is_empty() && outdated.claims.is_empty();
    state.backlog[pod.bucket].outlook.as_ref().filter(|_| is_current)?;
    let members = match pod.gang.and_then(|id| Some((id, state.gangs.need(id)?))) {
        Some((id, need)) => Some(group::select(state, id, &need.ok()?)?),
        None => None,
    };
    let group = members.as_deref().map_or(Some(Group::lone(&pod)), Group::whole)?;
    let obstacle = place::plan(Txn::new(state), group).err()?;
    let mut outlook = with_lack(state, group, &obstacle, || survey::lack(state, group, &obstacle))?;
    if let Preemption::May { at, ground } = outlook.preemption.clone() {
        let plan = Grounds::of(state, group).and_then(|it| preempt::plan(Txn::new(state), group, it));
        outlook.preemption = match plan {
            Some(plan) => Preemption::Will { at, ground, victims: plan.evictions.len() },
            None => Preemption::NoVictims { ground },
        };
    }
    Some(Fresh {
        outlook,
        stuck: survey::stuck_pod(group, &obstacle),
        request: group.request(state).into_owned(),
    })
}

fn with_lack(
    state: &State,
    group: Group<'_>,
    obstacle: &Obstacle,
    lack: impl FnOnce() -> Option<Lack>,
) -> Option<Outlook> {
    let (lack, is_lasting) = match obstacle {
        Obstacle::Queue(it) => (None, matches!(state.queues.describe(it).cause, LimitCause::TooLarge(_))),
        Obstacle::Reserved(_) => (None, false),
        Obstacle::Nodes | Obstacle::Room { .. } | Obstacle::Other(WaitReason::GangExceedsCluster { .. }) => {
            // A claim may keep the pod off every node, whatever their room.
            state.filter_for(survey::stuck_pod(group, obstacle), Right::None).ok()?;
            let lack = lack();
            let is_lasting = lack.as_ref().is_some_and(Lack::is_lasting);
            (lack, is_lasting)
        }
        Obstacle::Other(_) => return None,
    };
    Some(Outlook {
        lack,
        preemption: if is_lasting { Preemption::Useless } else { preemption(state, group) },
    })
}

fn preemption(state: &State, group: Group<'_>) -> Preemption {
    let leaf = state.queues.apps[group.app()].queue;
    if !state.config.partition.preemption {
        return Preemption::Off;
    } else if !group.may_preempt(state) {
        return Preemption::Never;
    }
    let Some(ground) = Grounds::of(state, group).and_then(|it| it.describe(state)) else {
        let request = group.request(state);
        let mut guarantees = state.queues.path(leaf).map(|(_, queue)| &queue.terms.guaranteed);
        return Preemption::NoGrounds {
            has_guarantee: guarantees.any(|due| request.iter().any(|(it, _)| due.get(it).is_some())),
            by_priority: state.queues.all[leaf].priority_preempts(),
        };
    };
    let class = state.backlog.classes.get(&group.first.class).filter(|_| group.first.gang.is_none());
    let has_failed = class.is_some_and(|it| it.without_victims.contains(&leaf));
    let due = Some(preemption_due(state, group)).filter(|due| *due > state.now && !has_failed);
    match due.and_then(|it| Timestamp::from_millisecond(it.0).ok()) {
        Some(at) => Preemption::May { at, ground },
        None => Preemption::NoVictims { ground },
    }
}
