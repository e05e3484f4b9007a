//! Keeping room on one node for a class of pod that has waited, so that smaller pods cannot starve it.

use super::{ClassId, NodeId, Plan, State};
use crate::amounts::Amounts;

/// `None` if the class keeps the reservation that it has.
pub fn plan(state: &State, class: ClassId) -> Option<Plan> {
    let (nodes, request) = (&state.cluster.nodes, &state.cluster.footprint_of(class).request);
    let (held, filter) = (state.backlog.classes.get(&class)?.reserved, state.filter(class).ok());
    if held.zip(filter.as_ref()).is_some_and(|(node, filter)| filter.could_fit(node)) {
        return None;
    }
    let shortfall = |id: &NodeId| {
        let node = &nodes[*id];
        let has = |resource| node.facts.as_ref().map_or(0, |it| it.allocatable.get(resource));
        let lacking: Amounts =
            request.iter().map(|(it, more)| (it.clone(), node.used.get(it) + more - has(it))).collect();
        (lacking.dominant_share(|resource| Some(request.get(resource)).filter(|it| *it > 0)), &node.name)
    };
    // The other half of the nodes always follows the order of the queues.
    let may_reserve = state.backlog.reservations - usize::from(held.is_some()) < nodes.len().div_ceil(2);
    let node = filter.filter(|_| may_reserve).and_then(|filter| {
        let is_available = |id: &NodeId| nodes[*id].reservation.is_none() && filter.could_fit(*id);
        filter.selected().filter(is_available).min_by_key(shortfall)
    });
    Some(Plan { reservation: Some((class, node)), ..Plan::default() })
}
