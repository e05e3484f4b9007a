//! Required pod affinity and anti-affinity.

use super::{Constraint, Domain, Scope, Subject, Target, TermId};
use crate::{facts::Text, wait_reason::WaitReason};

#[derive(Clone, Default)]
pub struct Affinity;

/// Each has the topology key.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Misfit {
    #[error("failing its pod affinity by {0}")]
    Affinity(Text),
    #[error("failing its pod anti-affinity by {0}")]
    AntiAffinity(Text),
    #[error("failing another pod's anti-affinity by {0}")]
    Repelled(Text),
    #[error("without the label {0}")]
    Unlabelled(Text),
}

impl Constraint for Affinity {
    const SCOPE: Scope = Scope::Neighbors;
    /// Whether the pod is the first of a set that wants to be together: no pod matches its affinity, but it does itself.
    type Prepared<'a> = bool;
    type Misfit = Misfit;

    fn prepare<'a>(&'a self, pod: &Subject<'a>) -> Result<bool, WaitReason> {
        let is_first =
            |term: &TermId| pod.cluster.tally(*term).total == 0 && pod.shape.matched_by.contains(term);
        Ok(pod.class.affinity.iter().all(is_first))
    }

    fn check(&self, pod: &Subject<'_>, is_first: &bool, node: &Target<'_>) -> Result<(), Misfit> {
        let key = |term: &TermId| pod.cluster.topology_key(*term).clone();
        for term in &pod.class.affinity {
            let domain = pod.domain(*term, node.facts).ok_or_else(|| Misfit::Unlabelled(key(term)))?;
            if domain.pods == 0 && !is_first {
                return Err(Misfit::Affinity(key(term)));
            }
        }
        let find = |terms: &[TermId], has: fn(Domain) -> bool| {
            terms.iter().find(|term| pod.domain(**term, node.facts).is_some_and(has)).map(key)
        };
        let own = find(&pod.shape.repels, |domain| domain.pods > 0).map(Misfit::AntiAffinity);
        let others = || find(&pod.shape.matched_by, |domain| domain.repellers > 0).map(Misfit::Repelled);
        own.or_else(others).map_or(Ok(()), Err)
    }
}
