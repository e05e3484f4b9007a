//! The room that a node keeps for a pod that has waited long.

use super::{Constraint, Scope, Subject, Target};

#[derive(Default)]
pub struct Reservations;

impl Constraint for Reservations {
    const SCOPE: Scope = Scope::Room;
    type Prepared<'a> = ();
    type Misfit = &'static str;

    fn check(&self, pod: &Subject<'_>, (): &(), node: &Target<'_>) -> Result<(), &'static str> {
        let other = node.node.reservation.filter(|other| *other != pod.id && pod.heeds_reservations);
        if let Some(other) = other
            && pod.cluster.demands(other).priority >= pod.demands.priority
            && pod.shortage(node, &[node.used, &pod.cluster.footprint_of(other).request]).is_some()
        {
            return Err("reserved for a pod that has waited longer");
        }
        Ok(())
    }
}
