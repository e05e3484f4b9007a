//! From the conditions of a Seed's installations to its one `ExtensionsReady`.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::{Condition, ControllerInstallation, Fault, Status, names::EXTENSIONS_READY};

/// `errors` are those of the Seed's status. `remarks` are added to the message, and change nothing else.
pub(crate) fn extensions_ready(
    installations: &[ControllerInstallation],
    errors: &BTreeMap<String, String>,
    remarks: &[String],
) -> Condition {
    let faults = installations.iter().filter_map(|it| {
        let (fault, why) = it.fault()?;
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

/// Reports `Progressing` for `threshold` before a change from `True` to `False`. Also returns the time left.
pub(crate) fn with_threshold(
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
