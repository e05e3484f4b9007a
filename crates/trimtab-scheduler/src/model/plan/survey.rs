//! What kind of room a group lacks, from one pass over the nodes that one of its pods may run on.

use std::collections::BTreeMap;

use trimtab_api::outlook::Lack;

use super::{Candidate, Group, Holder, NodeId, PodId, Reservation, Right, State, place::Obstacle};
use crate::{
    amounts::{Amount, Amounts, Resource},
    facts::Text,
    wait_reason::WaitReason,
    work,
};

/// How many such pods some nodes hold.
#[derive(Clone, Copy, Default)]
struct Slots {
    if_empty: Amount,
    free: Amount,
    unreserved: Amount,
}

impl Slots {
    fn join(self, other: Self, join: fn(Amount, Amount) -> Amount) -> Self {
        Self {
            if_empty: join(self.if_empty, other.if_empty),
            free: join(self.free, other.free),
            unreserved: join(self.unreserved, other.unreserved),
        }
    }
}

/// One resource of the request, summed over the nodes.
struct Supply<'s> {
    resource: &'s Resource,
    each: Amount,
    free: Amount,
    slots: Slots,
}

struct Survey<'s> {
    supplies: Vec<Supply<'s>>,
    all: Slots,
    /// The most in one domain of the required level.
    best_domain: Slots,
}

/// The pod that found no room.
pub fn stuck_pod(group: Group<'_>, obstacle: &Obstacle) -> Candidate {
    if let Obstacle::Room { pod, .. } = obstacle { *pod } else { group.first }
}

/// The nodes that the pod's selectors and tolerations allow.
pub fn nodes_for(state: &State, pod: Candidate) -> impl Iterator<Item = NodeId> {
    state.cluster.pool(state.cluster.class(pod.class)).nodes()
}

/// What is reserved on a node against the pod, each with a pod that it is for.
pub fn reserved_against(
    state: &State,
    pod: Candidate,
    node: NodeId,
) -> impl Iterator<Item = (Option<PodId>, &Amounts)> {
    let all = state.constraints.reservations.against(state.contender(pod, Right::None), node);
    // The room of a gang's lost members is for no pod yet, so one that is left stands for the gang.
    let member = |kept: &Reservation| {
        state.constraints.reservations.iter().find_map(|(holder, it)| match holder {
            Holder::Vacancies(gang) if std::ptr::eq(it, kept) => state.gangs.get(gang)?.pods.first().copied(),
            _ => None,
        })
    };
    all.map(move |(it, amounts)| (it.pod.or_else(|| member(it)), amounts))
}

/// `None` if the obstacle is not the nodes, or if it lies in how the group's unlike members fit together.
pub fn lack(state: &State, group: Group<'_>, obstacle: &Obstacle) -> Option<Lack> {
    let level = match obstacle {
        Obstacle::Nodes => None,
        Obstacle::Room { level, .. } => level.as_ref(),
        Obstacle::Other(WaitReason::GangExceedsCluster { .. }) => {
            return lack_in_sum(state, &group.request(state));
        }
        Obstacle::Queue(_) | Obstacle::Reserved(_) | Obstacle::Other(_) => return None,
    };
    let pod = stuck_pod(group, obstacle);
    let alike = group.pods.iter().filter(|it| it.class == pod.class).count();
    match Survey::take(state, pod, level).map_or(Some(Lack::NoNode), |it| it.lack(alike, level))? {
        Lack::Constraint if alike < group.pods.len() => lack_in_sum(state, &group.request(state)),
        lack => Some(lack),
    }
}

fn lack_in_sum(state: &State, total: &Amounts) -> Option<Lack> {
    let above = |there: &Amounts| {
        total
            .iter()
            .filter(|(it, needed)| *needed > there.get(it))
            .last()
            .map(|(it, _)| Text::from(it.name()))
    };
    let too_small = above(&state.cluster.capacity).map(|resource| Lack::TooSmall { resource });
    too_small.or_else(|| above(&state.cluster.free).map(|resource| Lack::InUse { resource }))
}

impl<'s> Survey<'s> {
    /// `None` if the pod may run on no node.
    fn take(state: &'s State, pod: Candidate, level: Option<&Text>) -> Option<Self> {
        let request = state.cluster.footprint_of(pod.class).request.iter();
        let supply = |(resource, each)| Supply { resource, each, free: 0, slots: Slots::default() };
        let (mut supplies, who) =
            (request.map(supply).collect::<Vec<_>>(), state.contender(pod, Right::None));
        let (mut all, mut domains) = (None::<Slots>, BTreeMap::<_, Slots>::new());
        let sum = |one: Slots, other| one.join(other, Amount::saturating_add);
        for id in nodes_for(state, pod) {
            let node = &state.cluster.nodes[id];
            let Some(facts) = &node.facts else { continue };
            work::spend(supplies.len());
            let mut reserved = Amounts::default();
            state.constraints.reservations.against(who, id).for_each(|(_, amounts)| reserved += amounts);
            let of_each = supplies.iter_mut().map(|it| {
                let capacity = facts.allocatable.get(it.resource);
                let free = (capacity - node.used.get(it.resource)).max(0);
                let unreserved = (free - reserved.get(it.resource)).max(0);
                let slots = Slots {
                    if_empty: capacity / it.each,
                    free: free / it.each,
                    unreserved: unreserved / it.each,
                };
                (it.free, it.slots) = (it.free + free, sum(it.slots, slots));
                slots
            });
            let slots = of_each.reduce(|one, other| one.join(other, Amount::min)).unwrap_or_default();
            all = Some(sum(all.unwrap_or_default(), slots));
            if let Some(domain) = level.and_then(|it| facts.labels.get(it)) {
                let domain = domains.entry(domain).or_default();
                *domain = sum(*domain, slots);
            }
        }
        let best_domain = domains.into_values().fold(Slots::default(), |best, it| best.join(it, Amount::max));
        Some(Self { supplies, all: all?, best_domain })
    }

    fn lack(&self, pods: usize, level: Option<&Text>) -> Option<Lack> {
        let (needed, all) = (Amount::try_from(pods).ok()?, self.all);
        let domain = if level.is_some() { self.best_domain } else { all };
        // Devices come last in a request, and are what people ask about if several resources are as scarce.
        let scarcest =
            |slots: fn(Slots) -> Amount| self.supplies.iter().rev().min_by_key(|it| slots(it.slots));
        let name = |supply: Option<&Supply<'_>>| supply.map(|it| Text::from(it.resource.name()));
        let used_up = self.supplies.iter().rev().find(|it| it.free < it.each.saturating_mul(needed));
        Some(match level.cloned() {
            _ if all.if_empty < needed => Lack::TooSmall { resource: name(scarcest(|it| it.if_empty))? },
            Some(level) if domain.if_empty < needed => {
                Lack::DomainTooSmall { resource: name(scarcest(|it| it.if_empty))?, level }
            }
            _ if domain.unreserved >= needed => Lack::Constraint,
            _ if domain.free >= needed => Lack::Reserved { resource: name(scarcest(|it| it.unreserved))? },
            _ if used_up.is_some() => Lack::InUse { resource: name(used_up)? },
            Some(level) if all.free >= needed => {
                Lack::AcrossDomains { resource: name(scarcest(|it| it.free))?, level }
            }
            _ => Lack::Scattered { resource: name(scarcest(|it| it.free))? },
        })
    }
}
