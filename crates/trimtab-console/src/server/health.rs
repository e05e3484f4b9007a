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

/// How far the caches, and so the pages, can be trusted.
#[derive(Debug, PartialEq, Serialize)]
pub enum Liveness {
    Live,
    /// Some watch is not current.
    Stale,
    /// No watch of some cluster is.
    Disconnected,
}

pub fn liveness(watches: &[WatchRow]) -> Liveness {
    if !silent_clusters(watches).is_empty() {
        Liveness::Disconnected
    } else if watches.iter().any(|it| it.state < State::Current) {
        Liveness::Stale
    } else {
        Liveness::Live
    }
}

/// The clusters none of whose watches is current, unless they are only making their first lists.
fn silent_clusters(watches: &[WatchRow]) -> Vec<&str> {
    let is_silent = |cluster: &&str| {
        let own = || watches.iter().filter(|it| it.watch.cluster == *cluster);
        own().all(|it| it.state != State::Current)
            && own().any(|it| it.state == State::Stale || it.watch.error.is_some())
    };
    watches.iter().map(|it| &*it.watch.cluster).unique().filter(is_silent).collect()
}

/// Warnings that the data may be out of date, for a page of the component `shown` or else of all components.
pub fn notes(components: &[ComponentState], shown: Option<&str>, watches: &[WatchRow]) -> Vec<String> {
    let standby = components.iter().filter(|it| it.standby && shown.is_none_or(|shown| shown == it.name));
    let standby = names(standby.map(|it| it.name), usize::MAX).map(|names| {
        format!("This replica is a standby for {names}: it keeps its caches warm, and does not act until it leads.")
    });
    let silent = silent_clusters(watches);
    let outages = silent.iter().map(|cluster| {
        let ages = watches.iter().filter(|it| it.watch.cluster == *cluster).filter_map(|it| it.watch.age_seconds);
        let since = ages.reduce(f64::min).map(|age| format!(" What is shown was last known to be current {age:.0} s ago."));
        format!(
            "The API server of the cluster {cluster:?} does not answer, or refuses every watch.{} The page Health has the errors.",
            since.unwrap_or_default()
        )
    });
    let answered = || watches.iter().filter(|it| !silent.contains(&&*it.watch.cluster));
    let in_state = |state| answered().filter(move |it| it.state == state).map(|it| &it.watch);
    let named = |state| names(in_state(state).map(|it| &*it.resource), MAX_NAMED);
    let oldest = in_state(State::Stale).filter_map(|it| it.age_seconds).fold(0.0, f64::max);
    let stale = named(State::Stale).map(|names| {
        format!("The cache of {names} is stale: it was last known to be current {oldest:.0} s ago.")
    });
    let unsynced = named(State::Unsynced).map(|names| format!("The cache of {names} is not synced."));
    let failing = named(State::Failing)
        .map(|names| format!("The watch of {names} is failing, so the latest changes may be missing."));
    outages.chain([standby, stale, unsynced, failing].into_iter().flatten()).collect()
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
        let state = match self.state {
            State::Stale => "stale",
            State::Unsynced => "unsynced",
            State::Failing => "failing",
            State::Current => "current",
            State::Absent => "not served",
        };
        let unreadable = (self.unreadable > 0).then_some("unreadable");
        [&*self.watch.resource, &self.watch.cluster, &self.watch.selection, state]
            .into_iter()
            .chain(unreadable)
    }

    fn messages(&self) -> impl Iterator<Item = String> {
        self.watch.error.iter().cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_server_is_named_once_no_watch_of_its_cluster_is_current() {
        let watch = |cluster: &str, stale| {
            WatchRow::from(Watch {
                cluster: cluster.into(),
                synced: true,
                stale,
                age_seconds: Some(95.0),
                ..Watch::default()
            })
        };
        let starting = WatchRow::from(Watch::default());
        assert_eq!(liveness(&[watch("hub", false)]), Liveness::Live);
        assert_eq!(liveness(&[starting]), Liveness::Stale);
        assert_eq!(liveness(&[watch("hub", true), watch("hub", false)]), Liveness::Stale);
        let watches = [watch("hub", true), watch("hub", true), watch("local", false)];
        assert_eq!(liveness(&watches), Liveness::Disconnected);
        let [note] = &notes(&[], None, &watches)[..] else { panic!("not one note") };
        assert!(
            note.starts_with(r#"The API server of the cluster "hub" does not answer"#)
                && note.contains("95 s ago"),
            "{note}"
        );
    }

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
