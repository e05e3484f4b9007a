//! Disks that a pod names without a claim, and that two pods on one node cannot share.

use super::{Constraint, Scope, Subject, Target};

#[derive(Clone, Default)]
pub struct Disks;

impl Constraint for Disks {
    const SCOPE: Scope = Scope::Neighbors;
    type Prepared<'a> = ();
    type Misfit = &'static str;

    fn check(&self, pod: &Subject<'_>, (): &(), node: &Target<'_>) -> Result<(), &'static str> {
        let mut disks = pod.footprint.disks.iter();
        let is_taken = disks.any(|disk| pod.neighbors(node).any(|it| disk.conflicts_with(&it.disks)));
        if is_taken { Err("with its disk mounted by another pod") } else { Ok(()) }
    }
}
