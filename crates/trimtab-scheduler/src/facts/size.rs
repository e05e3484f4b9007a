//! Measuring a pod against the size limits, and cutting down one that has a node and so cannot be refused.

use std::iter::Sum;

use serde::Deserialize;
use serde_json::Value;
use trimtab::Key;

use super::{Container, Footprint, GangError, GangText, Labels, PodSpec, Term, request, submission};
use crate::{
    amounts::{Amounts, Resource},
    limits::{POD_CLAIMS, POD_PORTS, POD_REQUIREMENTS, POD_RESOURCES, POD_TERMS, POD_VALUES, SizeLimit},
    names,
};

/// The size of some selectors.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub requirements: usize,
    pub values: usize,
}

impl Size {
    pub fn of_requirements(requirements: usize) -> Self {
        Self { requirements, values: 0 }
    }

    pub fn of_values(values: usize) -> Self {
        Self { requirements: 0, values }
    }

    pub fn times(self, count: usize) -> Self {
        Self {
            requirements: self.requirements.saturating_mul(count),
            values: self.values.saturating_mul(count),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            requirements: self.requirements.saturating_add(other.requirements),
            values: self.values.saturating_add(other.values),
        }
    }

    fn check(self) -> Result<(), SizeLimit> {
        POD_REQUIREMENTS.check(self.requirements).and(POD_VALUES.check(self.values))
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Self::plus)
    }
}

/// The first limit that a pod with this total `request` exceeds.
pub(super) fn check(spec: &PodSpec, request: &Amounts, annotations: &Labels) -> Result<(), SizeLimit> {
    POD_RESOURCES.check(request.count())?;
    POD_TERMS.check(spec.term_count())?;
    spec.selector_size().check()?;
    POD_CLAIMS.check(spec.claim_count())?;
    POD_PORTS.check(spec.host_ports().count())?;
    annotations.get(names::USER_INFO).map_or(Ok(()), |it| submission::check_identity(it))
}

/// The same, for a spec that has no status yet.
pub(super) fn check_spec(spec: &PodSpec, annotations: &Labels) -> Result<(), SizeLimit> {
    check(spec, &request::total(spec, Container::requested), annotations)
}

/// Why the scheduler would refuse a pod with this spec and these annotations, and with `gangs` its gang. What cannot be
/// read is left to the API server's validation.
pub fn check_template(spec: &Value, annotations: &Labels, gangs: bool) -> Result<(), String> {
    if let Ok(spec) = PodSpec::deserialize(spec) {
        check_spec(&spec, annotations).map_err(|limit| format!("the pod has {limit}"))?;
    }
    match GangText::read(annotations).filter(|_| gangs).map(|it| it.parse()) {
        Some(Err(GangError::TooLarge(cause))) => Err(cause),
        _ => Ok(()),
    }
}

impl Footprint {
    /// Drops what exceeds a limit, and returns one such limit. Resources that a node offers and claims that exist
    /// are kept, so the pod cannot hide the room that it takes.
    pub fn cut_to_limits(
        &mut self,
        is_offered: impl Fn(&Resource) -> bool,
        claim_exists: impl Fn(&Key) -> bool,
    ) -> Option<SizeLimit> {
        let resources = POD_RESOURCES.check(self.request.count()).err();
        if resources.is_some() {
            self.request.retain_others(is_offered);
        }
        let claims = POD_CLAIMS.check(self.claims.len() + self.disks.len()).err();
        if claims.is_some() {
            self.claims.retain(|it| claim_exists(&it.key));
            self.disks.truncate(POD_CLAIMS.most);
        }
        let mut total = Size::default();
        let first_past = self.anti_affinity.iter().map(Term::size).enumerate().find_map(|(at, size)| {
            total = total.plus(size);
            POD_TERMS.check(at + 1).and(total.check()).err().map(|limit| (at, limit))
        });
        if let Some((at, _)) = first_past {
            self.anti_affinity.truncate(at);
        }
        resources.or(claims).or(first_past.map(|(_, limit)| limit))
    }
}
