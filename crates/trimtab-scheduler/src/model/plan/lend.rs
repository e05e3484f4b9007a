//! Placing a short pod on idle CPUs that a node lends.

use super::{
    Assignment, Candidate, Group, Plan, Right, Start, State,
    place::{check_queues, total_with_devices},
};
use crate::facts::Footprint;

/// Borrows as many CPUs as any node can lend.
pub fn plan(state: &State, pod: Candidate) -> Option<Plan> {
    let borrowing = state.cluster.demands(pod.class).borrowing.as_ref();
    let borrowing = borrowing.filter(|_| state.constraints.loans.are_offered() && pod.gang.is_none())?;
    let footprint = state.footprint(pod.pod);
    borrowing.steps(footprint.request.cpu).find_map(|(cpus, cut)| {
        let mut request = footprint.request.clone();
        request.cpu -= cut;
        check_queues(state, Group::lone(&pod), &request, Right::None, |_, _| false).ok()?;
        let filter =
            state.filter_for(pod, Right::None).ok()?.borrowing(&request, cpus, state.now + borrowing.runtime);
        let node = filter.best()?;
        let loan = borrowing.loan(cpus, cut, state.cluster.nodes[node].window.as_ref()?);
        let lowered = Footprint { request: request.clone(), borrowed: cpus, ..Footprint::clone(footprint) };
        let start = Start::Now { loan: Some(Box::new((loan, lowered))) };
        let plan = Plan::from(Assignment { start, ..Assignment::now(state, &filter, pod, node)? });
        if let Some(mut total) = total_with_devices(state, Group::lone(&pod), &plan.assignments) {
            total.cpu -= cut;
            check_queues(state, Group::lone(&pod), &total, Right::None, |_, _| false).ok()?;
        }
        Some(plan)
    })
}
