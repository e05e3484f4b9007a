//! Topology spread constraints with `DoNotSchedule`.

use super::{Constraint, Scope, Subject, Target};
use crate::facts::Text;

#[derive(Clone, Default)]
pub struct Spread;

/// Each has the topology key.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Misfit {
    #[error("failing its topology spread by {0}")]
    Skewed(Text),
    #[error("without the label {0}")]
    Unlabelled(Text),
}

impl Constraint for Spread {
    const SCOPE: Scope = Scope::Neighbors;
    type Prepared<'a> = ();
    type Misfit = Misfit;

    fn check(&self, pod: &Subject<'_>, (): &(), node: &Target<'_>) -> Result<(), Misfit> {
        for (&term, spread) in pod.class.spread.iter().zip(&pod.demands.spread) {
            let key = || pod.cluster.topology_key(term).clone();
            let domain = pod.domain(term, node.facts).ok_or_else(|| Misfit::Unlabelled(key()))?;
            let (breadth, fewest) = pod.cluster.breadth_and_fewest(term);
            let fewest = if breadth < spread.min_domains as usize { 0 } else { fewest };
            if i64::from(domain.pods - fewest) + i64::from(spread.counts_itself) > spread.max_skew.into() {
                return Err(Misfit::Skewed(key()));
            }
        }
        Ok(())
    }
}
