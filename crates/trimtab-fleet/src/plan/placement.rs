//! Which extensions a Seed should have, and the changes that take its installations there.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt};
use trimtab::{Selector, util::cut};

use super::{dependencies, is_deleting};
use crate::api::{ControllerInstallation, ControllerRegistration, Policy, Seed};

const EXTENSION: &str = "Extension";

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Wanted {
    /// The deployment of each registration that should run.
    pub(crate) deployments: BTreeMap<String, String>,
    /// Registrations that cannot be judged, and why. A mistake in one must not uninstall it.
    pub(crate) undecided: BTreeMap<String, String>,
    /// The types that the Seed asks for by name and nobody serves.
    pub(crate) unserved: Vec<String>,
}

pub(crate) fn wanted(seed: &Seed, registrations: &[&ControllerRegistration]) -> Wanted {
    let mut wanted = Wanted::default();
    if is_deleting(seed) {
        return wanted;
    }
    let live: Vec<_> = registrations.iter().copied().filter(|it| !is_deleting(*it)).collect();
    let served = || live.iter().flat_map(|it| &it.spec.resources);
    let named = |disabled| {
        let all = seed.spec.extensions.iter().flatten();
        all.filter(move |it| it.disabled.unwrap_or(false) == disabled).map(|it| it.type_.as_str())
    };
    let automatic =
        served().filter(|it| it.kind == EXTENSION && it.auto_enable.iter().any(|it| it == "seed"));
    let automatic = automatic.map(|it| it.type_.as_str()).filter(|type_| named(true).all(|it| it != *type_));
    let mut needs: BTreeSet<_> = named(false).chain(automatic).map(|type_| (EXTENSION, type_)).collect();
    needs.extend(["ControlPlane", "Infrastructure", "Worker"].map(|kind| (kind, &*seed.spec.provider.type_)));
    needs.extend(seed.spec.dns.iter().filter_map(|dns| Some(("DNSRecord", &*dns.provider.as_ref()?.type_))));

    let mut met = BTreeSet::new();
    for registration in &live {
        let (name, spec) = (registration.name_any(), &registration.spec);
        let selector = spec.deployment.as_ref().and_then(|it| it.seed_selector.clone()).unwrap_or_default();
        match Selector::try_from(selector) {
            Ok(selector) if selector.matches(seed.labels()) => {}
            Ok(_) => continue,
            Err(error) => {
                wanted.undecided.insert(name, error.to_string());
                continue;
            }
        }
        met.extend(
            spec.resources.iter().filter(|it| it.primary && it.kind == EXTENSION).map(|it| &*it.type_),
        );
        let Some(placement) = &spec.deployment else { continue };
        let runs = match placement.policy {
            Policy::Always => true,
            Policy::OnDemand => spec.resources.iter().any(|it| needs.contains(&(&*it.kind, &*it.type_))),
            Policy::AlwaysExceptNoShoots => false,
        };
        if let Some(deployment) = placement.deployment_refs.first().filter(|_| runs) {
            wanted.deployments.insert(name, deployment.name.clone());
        }
    }
    wanted.unserved = named(false).filter(|type_| !met.contains(type_)).map(Into::into).collect();
    wanted
}

#[derive(Debug)]
pub(crate) enum Step<'a> {
    Create {
        registration: &'a str,
        deployment: &'a str,
    },
    /// Brings its spec up to date, which is often no change.
    Keep {
        installation: &'a ControllerInstallation,
        deployment: &'a str,
    },
    Delete(&'a ControllerInstallation),
}

/// Of two installations of one registration on a member, the lesser stays.
fn seniority(installation: &ControllerInstallation) -> (bool, Option<&Time>, Option<&String>) {
    let metadata = installation.meta();
    (metadata.deletion_timestamp.is_some(), metadata.creation_timestamp.as_ref(), metadata.name.as_ref())
}

/// Whether another of the member's installations stands for the same release.
pub(crate) fn is_duplicate(own: &ControllerInstallation, all: &[ControllerInstallation]) -> bool {
    all.iter().any(|it| {
        it.spec.registration_ref.name == own.spec.registration_ref.name && seniority(it) < seniority(own)
    })
}

/// A terminating installation is neither changed nor replaced, so that its removal cannot undo its successor's work.
pub(crate) fn steps<'a>(wanted: &'a Wanted, existing: &'a [ControllerInstallation]) -> Vec<Step<'a>> {
    let (mut steps, mut kept) = (Vec::new(), BTreeSet::new());
    for installation in existing.iter().filter(|it| !is_deleting(*it)).sorted_by_key(|it| seniority(it)) {
        let registration = &installation.spec.registration_ref.name;
        match wanted.deployments.get(registration) {
            Some(deployment) if kept.insert(registration) => {
                steps.push(Step::Keep { installation, deployment });
            }
            None if wanted.undecided.contains_key(registration) => {}
            _ => steps.push(Step::Delete(installation)),
        }
    }
    for (registration, deployment) in &wanted.deployments {
        if existing.iter().all(|it| it.spec.registration_ref.name != *registration) {
            steps.push(Step::Create { registration, deployment });
        }
    }
    // Dependents are deleted first, since the agent waits only for those that it already sees terminating.
    steps.sort_by_cached_key(|step| match step {
        Step::Delete(installation) => dependencies::dependents(installation, existing),
        _ => 0,
    });
    steps
}

/// The start of an installation's name, to which the server adds five characters.
pub(crate) fn name_prefix(registration: &str) -> String {
    format!("{}-", cut(registration, 47))
}
