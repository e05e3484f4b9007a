//! Whether the devices that a pod was given are ready for its claims to be written, and then for its binding.

use std::time::Duration;

use trimtab::Key;

use super::Devices;
use crate::{
    action::PreBindStep,
    facts::{Grant, Text},
    time::Time,
    wait_reason::Failure,
};

/// How long after its allocation a device's binding conditions must be true. It is kube-scheduler's default.
const BINDING: Duration = Duration::from_mins(10);

impl Devices {
    /// Whether no other claim has the devices that these steps allocate. It fails if one can no longer be had at all.
    pub fn are_vacant(&self, steps: &[PreBindStep]) -> Result<bool, Failure> {
        let allocations = steps.iter().filter_map(|it| it.claim()?.allocation.as_ref());
        allocations.flat_map(|it| it.occupied()).try_fold(true, |are_vacant, grant| {
            let device =
                self.inventory.find(grant).filter(|it| it.is_listed && !it.is_barred_for(&grant.tolerations));
            Ok(are_vacant && !self.inventory.is_overdrawn(device.ok_or(Failure::NodeChanged)?))
        })
    }

    /// The first claim of these written steps whose binding conditions are not all true, and until when they may take.
    pub fn unready(&self, steps: &[PreBindStep], now: Time) -> Result<Option<(Key, Time)>, Failure> {
        let mut first = None;
        for step in steps.iter().filter_map(PreBindStep::claim) {
            let (name, claim) = (Text::from(step.claim.name()), self.claims.get(&step.claim));
            let allocation = claim.and_then(|it| it.stored()).or(step.allocation.as_ref());
            let allocation = allocation.ok_or_else(|| Failure::ClaimLost { claim: name.clone() })?;
            let is_true = |grant: &Grant, condition: &str| {
                claim.and_then(|it| it.facts.as_ref()).is_some_and(|it| it.reports(grant, condition))
            };
            for grant in &allocation.devices.results {
                if let Some(condition) = grant.binding_failure_conditions.iter().find(|it| is_true(grant, it))
                {
                    return Err(Failure::DeviceFailed { claim: name, condition: condition.clone() });
                } else if !grant.binding_conditions.iter().all(|it| is_true(grant, it)) {
                    let until = allocation.timestamp.map_or(now, Time::from) + BINDING;
                    first.get_or_insert((step.claim.clone(), until));
                }
            }
        }
        Ok(first)
    }
}
