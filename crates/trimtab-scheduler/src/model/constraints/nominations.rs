//! The pods for which another scheduler has chosen a node, and usually has preempted, but which it has not yet bound.

use super::{ByNode, Constraint, Scope, Shape, ShapeId, Subject, Target};
use crate::{amounts::Amounts, work};

#[derive(Clone)]
pub struct Nominee {
    pub priority: i32,
    pub shape: ShapeId,
}

#[derive(Clone, Default)]
pub struct Nominations {
    pub pods: ByNode<Nominee>,
}

sizes!(ByNode<Nominee>: objects, nodes);

impl Constraint for Nominations {
    const SCOPE: Scope = Scope::Room;
    type Prepared<'a> = ();
    type Misfit = &'static str;

    /// As in kube-scheduler, a pod must leave the node fit for the nominees whose priority is not below its own.
    fn check(&self, pod: &Subject<'_>, (): &(), node: &Target<'_>) -> Result<(), &'static str> {
        let Some(nominees) = self.pods.on(&node.node.name) else { return Ok(()) };
        let repels = |one: &Shape, other: &Shape| {
            work::spend(one.repels.len() * other.matched_by.len());
            let has_domain = |term| pod.domain(term, node.facts).is_some();
            one.repels.iter().any(|term| other.matched_by.contains(term) && has_domain(*term))
        };
        let mut held = Amounts::default();
        for nominee in nominees.filter(|it| it.priority >= pod.demands.priority) {
            let (footprint, shape) = (pod.cluster.footprint(nominee.shape), pod.cluster.shape(nominee.shape));
            held += &footprint.request;
            if pod.shortage(node, &[node.used, &held]).is_some()
                || footprint.ports.clash_with(&pod.footprint.ports)
                || repels(shape, pod.shape)
                || repels(pod.shape, shape)
            {
                return Err("nominated for another scheduler's pod");
            }
        }
        Ok(())
    }
}
