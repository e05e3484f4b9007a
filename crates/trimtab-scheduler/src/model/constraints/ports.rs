//! Host ports.

use super::{Constraint, Scope, Subject, Target};

#[derive(Clone, Default)]
pub struct Ports;

impl Constraint for Ports {
    const SCOPE: Scope = Scope::Neighbors;
    type Prepared<'a> = ();
    type Misfit = &'static str;

    fn check(&self, pod: &Subject<'_>, (): &(), node: &Target<'_>) -> Result<(), &'static str> {
        let ports = &pod.footprint.ports;
        let is_taken = !ports.is_empty() && pod.neighbors(node).any(|it| it.ports.clash_with(ports));
        if is_taken { Err("with its host port taken") } else { Ok(()) }
    }
}
