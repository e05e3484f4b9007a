//! The rows of the table of watches, and the notes that warn of a standby or a stale cache on every page.

use itertools::Itertools;
use serde::Serialize;
use trimtab::Diagnostics;

use crate::page::{Group, Order, Row};

/// How many resources a note names.
const MAX_NAMED: usize = 3;

/// A component of this process.
#[derive(Serialize)]
pub struct ComponentState {
    pub name: &'static str,
    pub standby: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Watch {
    cluster: String,
    resource: String,
    selection: String,
    objects: usize,
    state: State,
    age_seconds: Option<u64>,
    relists: u64,
    unreadable: usize,
    error: Option<String>,
}

/// The worst comes first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum State {
    Stale,
    Unsynced,
    Failing,
    #[default]
    Current,
    /// The server does not serve the resource.
    Absent,
}

pub fn watches(diagnostics: &Diagnostics) -> Vec<Watch> {
    let watches = diagnostics.informers().into_iter().map(|it| Watch {
        state: match () {
            () if it.stale => State::Stale,
            () if !it.synced => State::Unsynced,
            () if it.absent => State::Absent,
            () if it.error.is_some() => State::Failing,
            () => State::Current,
        },
        cluster: it.cluster,
        resource: it.resource.to_string(),
        selection: it.selection,
        objects: it.objects,
        age_seconds: it.age.map(|age| age.as_secs()),
        relists: it.relists,
        unreadable: it.undecodable.len(),
        error: it.error.filter(|_| !it.absent).map(|error| error.to_string()),
    });
    watches.collect()
}

/// Warnings that the data may be out of date, for a page of the component `shown` or else of all components.
pub fn notes(components: &[ComponentState], shown: Option<&str>, watches: &[Watch]) -> Vec<String> {
    let standby = components.iter().filter(|it| it.standby && shown.is_none_or(|shown| shown == it.name));
    let standby = names(standby.map(|it| it.name), usize::MAX).map(|names| {
        format!("This replica is a standby for {names}: it keeps its caches warm, and does not act until it leads.")
    });
    let in_state = |state| watches.iter().filter(move |it| it.state == state);
    let named = |state| names(in_state(state).map(|it| &*it.resource), MAX_NAMED);
    let oldest = in_state(State::Stale).filter_map(|it| it.age_seconds).max().unwrap_or_default();
    let stale = named(State::Stale).map(|names| {
        format!("The cache of {names} is stale: it was last known to be current {oldest} s ago.")
    });
    let unsynced = named(State::Unsynced).map(|names| format!("The cache of {names} is not synced."));
    let failing = named(State::Failing)
        .map(|names| format!("The watch of {names} is failing, so the latest changes may be missing."));
    [standby, stale, unsynced, failing].into_iter().flatten().collect()
}

/// A list of names, or `None` if there are none. Duplicates must be adjacent.
fn names<'n>(all: impl Iterator<Item = &'n str>, most: usize) -> Option<String> {
    let all = all.dedup().collect_vec();
    (!all.is_empty()).then(|| trimtab::util::some_of(&all, most, ", "))
}

impl Row for Watch {
    const GROUPS: &[Group<Self>] = &[("troubled", |it| it.state < State::Current || it.unreadable > 0)];
    const ORDERS: &[Order<Self>] = &[
        ("state", |a, b| a.state.cmp(&b.state)),
        ("name", |a, b| a.resource.cmp(&b.resource)),
        ("objects", |a, b| b.objects.cmp(&a.objects)),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        [&*self.resource, &self.cluster, &self.selection].into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_told_of_its_own_standby_and_of_any_stale_cache() {
        let components = [
            ComponentState { name: "tenancy", standby: false },
            ComponentState { name: "flink", standby: true },
        ];
        let stale =
            ["nodes", "pods", "pods", "roles", "seeds"].into_iter().zip(91..).map(|(resource, age)| Watch {
                resource: resource.into(),
                state: State::Stale,
                age_seconds: Some(age),
                ..Watch::default()
            });
        let watches: Vec<_> = stale.chain([Watch::default()]).collect();
        assert_eq!(
            notes(&components, Some("tenancy"), &watches),
            [
                "The cache of nodes, pods, roles and 1 more is stale: it was last known to be current 95 s ago."
            ]
        );
        let [standby] = &notes(&components, None, &watches[5..])[..] else { panic!("not one note") };
        assert!(standby.starts_with("This replica is a standby for flink:"), "{standby}");
    }
}
