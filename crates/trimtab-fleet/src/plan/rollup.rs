//! From the conditions of a Seed's installations to its one `ExtensionsReady`.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::{
    Condition, ControllerInstallation, Status,
    names::{EXTENSIONS_READY, HEALTHY, INSTALLED, PROGRESSING, VALID},
};

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    Invalid,
    NotInstalled,
    Unhealthy,
    Progressing,
}

pub(crate) fn fault_of(installation: &ControllerInstallation) -> Option<(Fault, &str)> {
    let Some(conditions) = installation.status.as_ref().map(|it| &it.conditions).filter(|it| !it.is_empty())
    else {
        return Some((Fault::NotInstalled, "its agent has not reported on it"));
    };
    let observed = installation.status.as_ref().and_then(|it| it.observed_revision.as_deref());
    if observed.is_some() && observed != installation.revision() {
        return Some((Fault::Progressing, "its agent has not reported on the new revision"));
    }
    let unless =
        |type_, good, fault| Some((fault, &*conditions.get(type_).filter(|it| it.status != good)?.message));
    let is_incomplete =
        [VALID, INSTALLED, HEALTHY, PROGRESSING].iter().any(|type_| conditions.get(type_).is_none());
    unless(VALID, Status::True, Fault::Invalid)
        .or_else(|| unless(INSTALLED, Status::True, Fault::NotInstalled))
        .or_else(|| unless(HEALTHY, Status::True, Fault::Unhealthy))
        .or(is_incomplete.then_some((Fault::Unhealthy, "some of its conditions are missing")))
        .or_else(|| unless(PROGRESSING, Status::False, Fault::Progressing))
}

/// `errors` are those of the Seed's status. `remarks` are added to the message, and change nothing else.
pub(crate) fn extensions_ready(
    installations: &[ControllerInstallation],
    errors: &BTreeMap<String, String>,
    remarks: &[String],
) -> Condition {
    let faults = installations.iter().filter_map(|it| {
        let (fault, why) = fault_of(it)?;
        Some((it.name_any(), (fault, errors.get(&it.spec.registration_ref.name).map_or(why, String::as_str))))
    });
    let faults: Vec<_> = faults.collect();
    let worst = faults.iter().map(|(_, (fault, _))| *fault).min();
    let (reason, lead) = match worst {
        None => ("AllExtensionsReady", "Every extension is ready"),
        Some(Fault::Invalid) => ("NotAllExtensionsValid", "Not valid: "),
        Some(Fault::NotInstalled) => ("NotAllExtensionsInstalled", "Not installed: "),
        Some(Fault::Unhealthy) => ("NotAllExtensionsHealthy", "Not healthy: "),
        Some(Fault::Progressing) => ("SomeExtensionsProgressing", "Still rolling out: "),
    };
    let offenders = faults.iter().filter(|(_, (fault, _))| Some(*fault) == worst);
    let mut offenders: Vec<_> = offenders.map(|(name, (_, why))| format!("{name} ({why:.120})")).collect();
    offenders.sort();
    let sentences = [&[format!("{lead}{}", super::listed(&offenders))], remarks].concat();
    Condition::new(EXTENSIONS_READY, worst.is_none(), reason, sentences.join(". ") + ".")
}

/// Holds a fall from `True` at `Progressing` for `threshold`. Also returns how long that still lasts.
pub(crate) fn softened(
    mut new: Condition,
    old: Option<&Condition>,
    threshold: Option<Duration>,
    now: Timestamp,
) -> (Condition, Option<Duration>) {
    let spent = match old.map(|old| (old.status, &old.last_transition_time)) {
        Some((Status::True, _)) => Some(Duration::ZERO),
        Some((Status::Progressing, Some(since))) => {
            Some(now.duration_since(since.0).try_into().unwrap_or_default())
        }
        _ => None,
    };
    let left = threshold.zip(spent).map(|(threshold, spent)| threshold.saturating_sub(spent));
    let left = left.filter(|left| new.status == Status::False && !left.is_zero());
    if left.is_some() {
        new.status = Status::Progressing;
    }
    (new, left)
}
