//! Node selectors, node affinity, cordons and taints.

use super::{Constraint, Scope, Subject, Target};
use crate::{facts::Text, limits::SizeLimit};

#[derive(Clone, Default)]
pub struct NodeSelection;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Misfit {
    #[error("with {0}")]
    TooLarge(SizeLimit),
    #[error("outside its node selector or affinity")]
    NotSelected,
    #[error("cordoned")]
    Cordoned,
    #[error("with the untolerated taint {0}")]
    Tainted(Text),
}

impl Constraint for NodeSelection {
    const SCOPE: Scope = Scope::Node;
    type Prepared<'a> = ();
    type Misfit = Misfit;

    fn check(&self, pod: &Subject<'_>, (): &(), target: &Target<'_>) -> Result<(), Misfit> {
        let (Target { id, node, facts, .. }, reach) = (target, &pod.demands.reach);
        // The pool has the nodes that pass, so the rest of this only finds the cause.
        if pod.cluster.pool(pod.class).contains(*id) {
            Ok(())
        } else if let Some(limit) = facts.oversized {
            Err(Misfit::TooLarge(limit))
        } else if !reach.selects(&node.name, facts) {
            Err(Misfit::NotSelected)
        } else if reach.is_cordoned_off(facts) {
            Err(Misfit::Cordoned)
        } else {
            reach.barring_taint(facts).map_or(Ok(()), |taint| Err(Misfit::Tainted(taint.key.clone())))
        }
    }
}
