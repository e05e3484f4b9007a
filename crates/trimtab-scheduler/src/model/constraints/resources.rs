//! Resource requests, against what a node has free.

use super::{Constraint, Scope, Subject, Target};
use crate::amounts::Resource;

#[derive(Clone, Default)]
pub struct Resources;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("short of {}", .0.name())]
pub struct Short(Resource);

impl Constraint for Resources {
    const SCOPE: Scope = Scope::Room;
    type Prepared<'a> = ();
    type Misfit = Short;

    fn check(&self, pod: &Subject<'_>, (): &(), node: &Target<'_>) -> Result<(), Short> {
        let Some(short) = pod.shortage(node, &[node.used]) else { return Ok(()) };
        // A node without any GPU is reported for that, and not for being busy.
        let mut requested = pod.request.iter().map(|(resource, _)| resource);
        let absent =
            requested.find(|it| matches!(it, Resource::Other(_)) && node.facts.allocatable.get(it) == 0);
        Err(Short(absent.unwrap_or(short).clone()))
    }
}
