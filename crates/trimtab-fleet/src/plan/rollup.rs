//! From the conditions of a Seed's installations to its one `ExtensionsReady`.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::{Condition, ControllerInstallation, Fault, Status, names::EXTENSIONS_READY};

/// `errors` are those of the Seed's status. `remarks` are added to the message, and change nothing else.
pub(crate) fn extensions_ready(
    installations: &[ControllerInstallation],
    errors: &BTreeMap<String, String>,
    remarks: &[String],
) -> Condition {
    let faults = installations.iter().filter_map(|it| Some((it, it.fault()?)));
    let faults = faults.min_set_by_key(|(_, (fault, _))| *fault);
    let worst = faults.first().map(|(_, (fault, _))| *fault);
    let (reason, lead) = match worst {
        None => ("AllExtensionsReady", "Every extension is ready"),
        Some(Fault::Invalid) => ("NotAllExtensionsValid", "Not valid: "),
        Some(Fault::NotInstalled) => ("NotAllExtensionsInstalled", "Not installed: "),
        Some(Fault::Unhealthy) => ("NotAllExtensionsHealthy", "Not healthy: "),
        Some(Fault::Progressing) => ("SomeExtensionsProgressing", "Still rolling out: "),
    };
    let offenders = faults.into_iter().map(|(it, (_, why))| {
        let why = errors.get(&it.spec.registration_ref.name).map_or(why, String::as_str);
        format!("{} ({why:.120})", it.name_any())
    });
    let sentences = [&[format!("{lead}{}", super::listed(offenders.sorted().as_slice()))], remarks].concat();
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
