//! Which extension of a member waits for which.

use std::collections::BTreeSet;

use super::is_deleting;
use crate::api::ControllerInstallation;

fn name(installation: &ControllerInstallation) -> &str {
    &installation.spec.registration_ref.name
}

/// Whether `from` depends on the registration `to`, directly or through others.
fn reaches(from: &ControllerInstallation, to: &str, all: &[ControllerInstallation]) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
    while let Some(installation) = next.pop() {
        for needed in installation.spec.depends_on.iter().filter(|it| seen.insert(&it.name)) {
            next.extend(all.iter().filter(|it| name(it) == needed.name));
        }
    }
    seen.iter().any(|it| *it == to)
}

/// How many of `all` depend on `own`, directly or through others.
pub(super) fn dependents(own: &ControllerInstallation, all: &[ControllerInstallation]) -> usize {
    all.iter().filter(|it| reaches(it, name(own), all)).count()
}

/// Why `own` cannot be installed or upgraded yet, given all the installations of its member.
pub(crate) fn before_install(own: &ControllerInstallation, all: &[ControllerInstallation]) -> Option<String> {
    if reaches(own, name(own), all) {
        return Some(format!("dependsOn has a cycle through {}. Remove one of its entries.", name(own)));
    }
    own.spec.depends_on.iter().find_map(|needed| {
        let obstacle = match all.iter().find(|it| name(it) == needed.name && !is_deleting(*it)) {
            None => "is not placed on this member",
            Some(found) if found.is_ready() => return None,
            Some(_) => "is not ready",
        };
        Some(format!("Waiting for {}, which {obstacle}.", needed.name))
    })
}

/// An extension that is also being removed, and may need `own` for that, as an object with a finalizer needs its operator.
pub(crate) fn before_uninstall<'a>(
    own: &ControllerInstallation,
    all: &'a [ControllerInstallation],
) -> Option<&'a str> {
    let mut leaving = all.iter().filter(|it| is_deleting(*it));
    leaving.find(|it| reaches(it, name(own), all) && !reaches(own, name(it), all)).map(name)
}
