//! `hns describe`: one namespace's parent, children, conditions and events.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Event, apimachinery::pkg::apis::meta::v1::Condition};
use kube::ResourceExt;
use serde::Serialize;
use trimtab_api::hnc::{AnchorState, HierarchyConfiguration, SubnamespaceAnchor, names};
use trimtab_console::text::age;

use super::{Session, forest::condition_line, read};
use crate::{
    problem::if_allowed,
    terminal::{self, text::Columns},
};

pub(super) async fn execute(session: &Session, name: &str) -> Result<()> {
    let cluster = &session.cluster;
    let hierarchy = read::hierarchy(cluster, name).await?;
    let anchors = cluster.select::<SubnamespaceAnchor>().namespace(name).list().await?.decode()?;
    let events = if let Some(events) = if_allowed(cluster.select::<Event>().namespace(name).list().await)? {
        events.decode()?
    } else {
        terminal::note("warning: permission denied: you cannot list events, so they are left out");
        Vec::new()
    };
    let description = Description::new(name, hierarchy, &anchors, events);
    session.output.show(&description, || description.lines(Timestamp::now()))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    name: String,
    parent: Option<String>,
    children: Vec<Child>,
    allow_cascading_deletion: bool,
    conditions: Vec<Condition>,
    events: Vec<RecentEvent>,
}

#[derive(Serialize)]
struct Child {
    name: String,
    /// The state of its anchor, if it has one.
    anchor: Option<AnchorState>,
    /// Whether the hierarchy lists it. An anchor's namespace may be missing, or somebody else's.
    attached: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RecentEvent {
    last_seen: Option<Timestamp>,
    reason: String,
    object: String,
    message: String,
}

impl RecentEvent {
    fn of(event: Event) -> Option<Self> {
        let source = event.source.and_then(|source| source.component).or(event.reporting_component);
        let last_in_series = event.series.and_then(|series| series.last_observed_time).map(|time| time.0);
        let about = event.involved_object;
        let [kind, namespace, name] =
            [about.kind, about.namespace, about.name].map(Option::unwrap_or_default);
        (source? == names::GROUP).then(|| Self {
            last_seen: last_in_series
                .or(event.last_timestamp.map(|time| time.0))
                .or(event.event_time.map(|time| time.0)),
            reason: event.reason.unwrap_or_default(),
            object: format!("{kind}:{namespace}/{name}"),
            message: event.message.unwrap_or_default().trim().into(),
        })
    }
}

impl Description {
    fn new(
        name: &str,
        hierarchy: HierarchyConfiguration,
        anchors: &[SubnamespaceAnchor],
        events: Vec<Event>,
    ) -> Self {
        let mut children: BTreeMap<_, _> =
            hierarchy.status.children.into_iter().map(|it| (it, (None, true))).collect();
        for anchor in anchors {
            children.entry(anchor.name_any()).or_default().0 =
                anchor.status.state.or(Some(AnchorState::Missing));
        }
        let events = events.into_iter().filter_map(RecentEvent::of).sorted_by_key(|it| Reverse(it.last_seen));
        Self {
            name: name.into(),
            parent: Some(hierarchy.spec.parent).filter(|parent| !parent.is_empty()),
            children: children
                .into_iter()
                .map(|(name, (anchor, attached))| Child { name, anchor, attached })
                .collect(),
            allow_cascading_deletion: hierarchy.spec.allow_cascading_deletion,
            conditions: hierarchy.status.conditions,
            events: events.unique_by(|it| (it.object.clone(), it.reason.clone())).collect(),
        }
    }

    fn lines(&self, now: Timestamp) -> Vec<String> {
        let child = |Child { name, anchor, attached }: &Child| match (anchor, attached) {
            (None, _) => name.clone(),
            (Some(AnchorState::Ok | AnchorState::Missing), true) => format!("{name} (subnamespace)"),
            (Some(state), _) => format!("{name} ({state} subnamespace)"),
        };
        let mut lines = vec![
            format!("Hierarchy configuration for namespace {}", self.name),
            self.parent.as_ref().map_or("  No parent".into(), |parent| format!("  Parent: {parent}")),
        ];
        lines.extend(section("Children", self.children.iter().map(child)));
        lines.push(format!("  Allows Cascading Deletion: {}", self.allow_cascading_deletion));
        lines.extend(section("Conditions", self.conditions.iter().map(condition_line)));
        lines.push(String::new());
        if self.events.is_empty() {
            lines.push("No recent HNC events for objects in this namespace".into());
            return lines;
        }
        lines.push(format!("Events from the objects in namespace {}", self.name));
        let header = ["Last Seen", "Reason", "Object", "Message"].map(String::from);
        let row = |it: &RecentEvent| {
            [age(it.last_seen, now), it.reason.clone(), it.object.clone(), it.message.clone()]
        };
        lines.extend(Columns::with_gap(1).lines([header].into_iter().chain(self.events.iter().map(row))));
        lines
    }
}

fn section(title: &str, items: impl ExactSizeIterator<Item = String>) -> impl Iterator<Item = String> {
    let head =
        if items.len() == 0 { format!("  No {}", title.to_lowercase()) } else { format!("  {title}:") };
    [head].into_iter().chain(items.map(|item| format!("  - {item}")))
}
