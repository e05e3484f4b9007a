//! The rows of the table of watches, and the notes that warn of a standby or a stale cache on every page.

use itertools::Itertools;
use serde::Serialize;

use crate::{
    diagnostics::{State, Watch},
    page::{Group, Order, Row},
};

/// How many resources a note names.
const MAX_NAMED: usize = 3;

/// A component of this process.
#[derive(Serialize)]
pub struct ComponentState {
    pub name: &'static str,
    pub standby: bool,
}

#[derive(Serialize)]
pub struct WatchRow {
    #[serde(flatten)]
    watch: Watch,
    state: State,
    /// In place of the keys, of which there may be thousands.
    unreadable: usize,
}

impl From<Watch> for WatchRow {
    fn from(mut watch: Watch) -> Self {
        watch.error.take_if(|_| watch.absent);
        Self { state: watch.state(), unreadable: std::mem::take(&mut watch.undecodable).len(), watch }
    }
}

/// Warnings that the data may be out of date, for a page of the component `shown` or else of all components.
pub fn notes(components: &[ComponentState], shown: Option<&str>, watches: &[WatchRow]) -> Vec<String> {
    let standby = components.iter().filter(|it| it.standby && shown.is_none_or(|shown| shown == it.name));
    let standby = names(standby.map(|it| it.name), usize::MAX).map(|names| {
        format!("This replica is a standby for {names}: it keeps its caches warm, and does not act until it leads.")
    });
    let in_state = |state| watches.iter().filter(move |it| it.state == state).map(|it| &it.watch);
    let named = |state| names(in_state(state).map(|it| &*it.resource), MAX_NAMED);
    let oldest = in_state(State::Stale).filter_map(|it| it.age_seconds).fold(0.0, f64::max);
    let stale = named(State::Stale).map(|names| {
        format!("The cache of {names} is stale: it was last known to be current {oldest:.0} s ago.")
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

impl Row for WatchRow {
    const GROUPS: &[Group<Self>] = &[("troubled", |it| it.state < State::Current || it.unreadable > 0)];
    const ORDERS: &[Order<Self>] = &[
        ("state", |a, b| a.state.cmp(&b.state)),
        ("name", |a, b| a.watch.resource.cmp(&b.watch.resource)),
        ("objects", |a, b| b.watch.objects.cmp(&a.watch.objects)),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        [&*self.watch.resource, &self.watch.cluster, &self.watch.selection].into_iter()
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
        let current = || Watch { synced: true, ..Watch::default() };
        let stale =
            ["nodes", "pods", "pods", "roles", "seeds"].into_iter().zip(91..).map(|(resource, age)| Watch {
                resource: resource.into(),
                stale: true,
                age_seconds: Some(age.into()),
                ..current()
            });
        let watches: Vec<_> = stale.chain([current()]).map(WatchRow::from).collect();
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
