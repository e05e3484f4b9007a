//! Features of the kubelet that a pod uses, which a node must declare.

use super::{Constraint, Scope, Subject, Target};

#[derive(Clone, Default)]
pub struct Features;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("that do not declare the feature {0}")]
pub struct Undeclared(&'static str);

impl Constraint for Features {
    const SCOPE: Scope = Scope::Node;
    type Prepared<'a> = ();
    type Misfit = Undeclared;

    fn check(&self, pod: &Subject<'_>, (): &(), node: &Target<'_>) -> Result<(), Undeclared> {
        pod.demands.features.first_beyond(node.facts.features).map_or(Ok(()), |name| Err(Undeclared(name)))
    }
}
