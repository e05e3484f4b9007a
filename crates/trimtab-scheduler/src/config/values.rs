//! The small languages of single values. An error is a cause, without a place.

use std::time::Duration;

use trimtab::util::parse_duration;

use super::Acl;
use crate::amounts::{Amount, Resource};

pub(super) fn positive_duration(text: &str) -> Result<Duration, String> {
    parse_duration(text)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| format!("{text:?} is not a positive duration, such as 30s or 1h30m"))
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub(super) fn quantity(resource: &Resource, text: &str) -> Result<Amount, String> {
    let text = text.trim();
    let (digits, suffix) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let whole = resource.unit();
    let power = |base: Amount, suffixes: [&str; 6]| {
        (1..).zip(suffixes).find(|it| it.1 == suffix.trim_start()).map(|it| base.pow(it.0) * whole)
    };
    let unit = match suffix.trim_start() {
        _ if digits.is_empty() => None,
        "" => Some(whole),
        "m" if *resource == Resource::Cpu => Some(1),
        "m" => return Err(format!("{text:?} has the suffix m, which only vcore takes")),
        _ => power(1000, ["k", "M", "G", "T", "P", "E"])
            .or_else(|| power(1024, ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])),
    };
    let example = if *resource == Resource::Cpu { "2 or 1500m" } else { "8, 500M or 1536Mi" };
    let unit = unit
        .ok_or_else(|| format!("{text:?} is not a whole number with an optional unit, such as {example}"))?;
    let amount = digits.parse::<Amount>().ok().and_then(|number| number.checked_mul(unit));
    let most = Amount::from(i64::MAX) * if resource.is_extended() { whole } else { 1 };
    amount.filter(|it| *it <= most).ok_or_else(|| format!("{text:?} is more than 2^63-1"))
}

pub(super) fn acl(text: &str) -> Result<Acl, String> {
    if text.trim() == "*" {
        return Ok(Acl { everyone: true, ..Acl::default() });
    }
    let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
    if groups.contains(' ') {
        return Err(format!(
            "{text:?} has several spaces; write users, one space, then groups: \"sue,bob dev\""
        ));
    }
    let names = |list: &str| list.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
    Ok(Acl { everyone: users == "*" || groups == "*", users: names(users), groups: names(groups) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn vcore_is_in_cores_and_all_else_in_units() {
        let read = |name, text| quantity(&Resource::configured(name), text).unwrap();
        assert_eq!([read("vcore", "2"), read("vcore", "500m"), read("vcore", "1k")], [2000, 500, 1_000_000]);
        assert_eq!(
            [read("memory", "10Gi"), read("memory", "5 M"), read("pods", "0")],
            [10 << 30, 5_000_000, 0]
        );
        assert_eq!(read("memory", "9223372036854775807"), i64::MAX.into());
    }

    proptest! {
        #[test]
        fn a_quantity_means_what_it_does_in_kubernetes(text in r"[-.é]?[0-9]{0,40} ?([mkMGTPE]|[KMGTPE]i|e3)?") {
            for resource in [Resource::Cpu, Resource::Memory] {
                if let Ok(amount) = quantity(&resource, &text) {
                    prop_assert_eq!(amount, resource.amount_of(text.replace(' ', "").parse()?));
                }
            }
        }
    }
}
