//! Placing a short pod on idle CPUs that a node lends.

use super::{Assignment, Candidate, Plan, Start, State};
use crate::facts::Footprint;

/// Borrows as many CPUs as any node can lend.
pub fn plan(state: &State, pod: Candidate) -> Option<Plan> {
    let borrowing = state.cluster.demands(pod.class).borrowing.as_ref();
    let borrowing = borrowing.filter(|_| state.constraints.loans.are_offered())?;
    let footprint = state.cluster.footprint_of(pod.class);
    borrowing.steps(footprint.request.cpu).find_map(|(cpus, cut)| {
        let mut request = footprint.request.clone();
        request.cpu -= cut;
        state.queues.check(pod.app, &request).ok()?;
        let filter = state.filter(pod.class).ok()?.borrowing(&request, cpus, state.now + borrowing.runtime);
        let node = filter.best()?;
        let steps = filter.pre_bind(node, &state.pods[pod.pod].uid);
        let loan = borrowing.loan(cpus, cut, state.cluster.nodes[node].window.as_ref()?);
        let lowered = Footprint { request: request.clone(), borrowed: cpus, ..Footprint::clone(footprint) };
        Some(Assignment::new(pod, node, Start::Now { steps, loan: Some(Box::new((loan, lowered))) }).into())
    })
}
