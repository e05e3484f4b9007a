//! How full a node is, and how much room it has.

use crate::{
    amounts::{Amount, Amounts, Resource, WHOLE, saturate},
    work,
};

/// What a pod that requests no CPU, or no memory, is scored as. These are kube-scheduler's figures.
const ASSUMED_CPU: Amount = 100;
const ASSUMED_MEMORY: Amount = 200 << 20;

/// How many of a node's pods leave out each request. They take no room, but they are not free of cost either.
#[derive(Clone, Copy, Default)]
pub struct Unstated {
    cpu: i32,
    memory: i32,
}

impl Unstated {
    /// Counts a pod in, or with a `sign` of -1 out.
    pub fn count(&mut self, request: &Amounts, sign: i32) {
        self.cpu += sign * i32::from(request.cpu == 0);
        self.memory += sign * i32::from(request.memory == 0);
    }

    fn assumed(self, resource: &Resource) -> Amount {
        match resource {
            Resource::Cpu => Amount::from(self.cpu) * ASSUMED_CPU,
            Resource::Memory => Amount::from(self.memory) * ASSUMED_MEMORY,
            Resource::Pods | Resource::Other(_) => 0,
        }
    }
}

/// The weighted mean of how full a node is. What is assumed can take it past 1, so that such nodes still differ.
pub fn utilisation(
    allocatable: &Amounts,
    used: &Amounts,
    unstated: Unstated,
    weights: &[(Resource, Amount)],
) -> i64 {
    let (mut sum, mut total): (Amount, Amount) = (0, 0);
    work::spend(weights.len());
    for (resource, weight) in weights.iter().filter(|it| allocatable.get(&it.0) > 0) {
        let has = allocatable.get(resource);
        sum +=
            (used.get(resource).min(has) + unstated.assumed(resource)) * Amount::from(WHOLE) / has * weight;
        total += weight;
    }
    saturate(sum / total.max(1))
}
