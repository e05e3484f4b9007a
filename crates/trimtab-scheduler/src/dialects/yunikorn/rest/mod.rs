//! The core's state in the shapes of YuniKorn's REST interface. This file has the routes; nothing here changes it.

mod apps;
mod config;
mod events;
mod figures;
mod nodes;
mod page;
mod queues;

use std::{
    collections::BTreeMap,
    ops::{Bound, Deref},
};

use serde_json::{Value, json};

use self::{
    apps::Selection,
    page::{Page, lean},
    queues::Holder,
};
pub use self::{
    config::config_json,
    events::Follower,
    figures::{Figures, Kind},
    page::Answer,
};
use super::placeholders::Gangs;
use crate::{
    amounts::{Amount, Amounts, Bounds, Resource, saturate},
    config::NodeOrder,
    facts::Text,
    model::{
        history::{Finished, Sample},
        ids::{QueueId, ROOT},
        queues::App,
        state::State,
    },
    time::Time,
};

const PARTITION: &str = "default";

/// An answer other than 200.
#[derive(Debug, PartialEq, Eq)]
pub struct HttpError(pub u16, pub String);

impl HttpError {
    fn missing(kind: &str, name: &str) -> Self {
        Self(404, format!("{kind} not found: {name:?}"))
    }
}

/// The parameters after a path's `?`.
#[derive(Default)]
pub struct Parameters(pub BTreeMap<String, String>);

impl Parameters {
    fn given(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|it| !it.is_empty())
    }

    pub fn number(&self, name: &str) -> Result<Option<usize>, HttpError> {
        let refusal = |text| HttpError(400, format!("{name} must be a whole number, not {text:?}"));
        self.given(name).map(|text| text.parse().map_err(|_| refusal(text))).transpose()
    }
}

/// The first page of the answer to a path, and the rest of it.
pub fn answer(core: &Core, path: &[&str], parameters: &Parameters) -> Result<(Vec<u8>, Answer), HttpError> {
    View::of(core).answer(path, parameters)
}

pub fn figures(core: &Core) -> Figures {
    View::of(core).figures()
}

type Core = crate::model::Core<Gangs>;

/// The core, to read.
struct View<'c> {
    state: &'c State,
    gangs: &'c Gangs,
}

impl Deref for View<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.state
    }
}

impl<'c> View<'c> {
    fn of(core: &'c Core) -> Self {
        Self { state: core.state(), gangs: core.dialect() }
    }

    fn answer(&self, path: &[&str], parameters: &Parameters) -> Result<(Vec<u8>, Answer), HttpError> {
        let mut page = Page::default();
        match path {
            ["ws", "v1", "clusters"] => page.value(self.show_clusters()),
            ["ws", "v1", "partitions"] => page.value(self.show_partitions()),
            ["ws", "v1", "partition", PARTITION, rest @ ..] => {
                self.view_partition(rest, parameters, &mut page)?;
            }
            ["ws", "v1", "partition", other, ..] => return Err(HttpError::missing("Partition", other)),
            ["ws", "v1", "events", "batch"] => self.write_events(parameters, &mut page)?,
            ["ws", "v1", "history", "apps"] => write_history(&mut page, applications_in),
            ["ws", "v1", "history", "containers"] => write_history(&mut page, containers_in),
            ["ws", "v1", "scheduler", "node-utilizations"] => page.value(self.show_utilizations()),
            ["api", "diagnostic", "opportunistic", "cpus"] => nodes::write_windows(&mut page),
            ["debug", "fullstatedump"] | ["ws", "v1", "fullstatedump"] => self.write_dump(&mut page),
            _ => return Err(HttpError::missing("Route", &path.join("/"))),
        }
        let mut answer = Answer::default();
        Ok((answer.fill(self, page), answer))
    }

    fn view_partition(
        &self,
        path: &[&str],
        parameters: &Parameters,
        page: &mut Page,
    ) -> Result<(), HttpError> {
        let in_queue = |name: &str| self.queue_named(name).map(|id| Some(self.queues.all[id].path.clone()));
        let mut active =
            |queue| Selection::new(queue, parameters).map(|it| page.array(|page| it.write(page)));
        let is = |state: &str, word: &str| state.eq_ignore_ascii_case(word);
        match path {
            ["applications", state] if is(state, "active") => active(None)?,
            ["queue", queue, "applications"] => active(in_queue(queue)?)?,
            ["queue", queue, "applications", state] if is(state, "active") => active(in_queue(queue)?)?,
            ["applications", state] => write_records(state, None, page)?,
            ["queue", queue, "applications", state] => write_records(state, Some(Text::from(*queue)), page)?,
            ["application", id] => match self.app_named(id, None, parameters) {
                Err(HttpError(404, _)) => page.value(self.show_record(id, parameters)?),
                found => self.write_app(found?, page),
            },
            ["queue", queue, "application", id] => {
                self.write_app(self.app_named(id, Some(self.queue_named(queue)?), parameters)?, page);
            }
            ["placementrules"] => page.value(self.show_rules()),
            ["queues"] => self.write_queue(ROOT, true, page),
            ["queue", name] => {
                self.write_queue(self.queue_named(name)?, parameters.0.contains_key("subtree"), page);
            }
            ["nodes"] => nodes::write_all(page),
            ["node", name] => {
                let node = self.cluster.by_name.get(*name).and_then(|id| self.show_node(*id));
                page.value(node.ok_or_else(|| HttpError::missing("Node", name))?);
            }
            ["usage", "users"] => Holder::User.write_all(page),
            ["usage", "groups"] => Holder::Group.write_all(page),
            ["usage", "user", name] => page.value(Holder::User.show(self, name)?),
            ["usage", "group", name] => page.value(Holder::Group.show(self, name)?),
            _ => return Err(HttpError::missing("Route", &path.join("/"))),
        }
        Ok(())
    }

    fn queue_named(&self, name: &str) -> Result<QueueId, HttpError> {
        self.queues.find(&name.to_lowercase()).ok_or_else(|| HttpError::missing("Queue", name))
    }

    fn show_clusters(&self) -> Value {
        json!([{
            "startTime": nanos(self.history.started),
            "rmBuildInformation": [{ "rmId": self.config.settings.cluster_id, "buildVersion": env!("CARGO_PKG_VERSION") }],
            "partition": PARTITION,
            "clusterName": "kubernetes",
        }])
    }

    fn show_partitions(&self) -> Value {
        let (partition, records) = (&self.config.partition, &self.history);
        let (capacity, used) = (&self.cluster.capacity, &self.queues.all[ROOT].usage.used);
        let finished = records.ended.iter().chain(records.rejected.iter()).map(Finished::state);
        let mut counts = BTreeMap::new();
        for state in self.queues.apps.values().map(App::state).chain(finished) {
            *counts.entry(state.name()).or_insert(0_u64) += 1;
        }
        counts.insert("total", counts.values().sum());
        let weights: BTreeMap<_, _> =
            partition.weights.iter().map(|it| (it.0.configured_name(), it.1)).collect();
        json!([{
            "clusterId": self.config.settings.cluster_id,
            "name": PARTITION,
            "state": "Active",
            "lastStateTransitionTime": nanos(records.started),
            "capacity": lean(json!({
                "capacity": amounts(capacity),
                "usedCapacity": amounts(used),
                "utilization": percentages(used, capacity.iter()),
            })),
            "nodeSortingPolicy": { "type": node_order(partition.node_order), "resourceWeights": weights },
            "preemptionEnabled": partition.preemption,
            "quotaPreemptionEnabled": partition.quota_preemption,
            "totalNodes": self.cluster.nodes.iter().filter(|it| it.1.facts.is_some()).count(),
            "applications": counts,
            "totalContainers": saturate(used.pods),
        }])
    }

    fn show_rules(&self) -> Value {
        self.config.partition.rules.iter().map(config::rule_in_force).collect()
    }

    fn write_dump(&self, page: &mut Page) {
        page.open(json!({
            "timestamp": nanos(self.now),
            "partitions": self.show_partitions(),
            "clusterInfo": self.show_clusters(),
            "config": config_json(&self.config),
            "placementRules": [{ "partition": PARTITION, "rules": self.show_rules() }],
        }));
        page.field("queues").array(|page| self.write_queue(ROOT, true, page));
        page.field("applications").array(|page| {
            Selection::default().write(page);
            apps::write_ended(None, page);
            apps::write_rejected(None, page);
        });
        page.field("nodes").array(|page| {
            page.open(json!({ "partitionName": PARTITION }));
            nodes::write_all(page.field("nodesInfo"));
            page.close();
        });
        write_history(page.field("appHistory"), applications_in);
        write_history(page.field("containerHistory"), containers_in);
        page.close();
    }
}

fn write_records(state: &str, queue: Option<Text>, page: &mut Page) -> Result<(), HttpError> {
    match state.to_ascii_lowercase().as_str() {
        "completed" => page.array(|page| apps::write_ended(queue, page)),
        "rejected" => page.array(|page| apps::write_rejected(queue, page)),
        _ => return Err(HttpError(400, "the state must be active, rejected or completed".into())),
    }
    Ok(())
}

fn write_history(page: &mut Page, show: fn(&Sample) -> Value) {
    page.list(0, move |core, number: usize, page| {
        let number = number.max(core.history.samples.numbers().start);
        page.value(show(core.history.samples.get(number)?));
        Some(number + 1)
    });
}

fn applications_in(sample: &Sample) -> Value {
    json!({ "timestamp": nanos(sample.at), "totalApplications": sample.applications.to_string() })
}

fn containers_in(sample: &Sample) -> Value {
    json!({ "timestamp": nanos(sample.at), "totalContainers": sample.pods.to_string() })
}

/// The first entry after the name that a cursor holds.
fn after<'m, T>(map: &'m BTreeMap<Text, T>, cursor: Option<&str>) -> Option<(&'m Text, &'m T)> {
    map.range::<str, _>((cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).next()
}

fn node_order(order: NodeOrder) -> &'static str {
    if order == NodeOrder::Fair { "fair" } else { "binpacking" }
}

fn nanos(time: Time) -> i64 {
    time.0.saturating_mul(1_000_000)
}

fn listed<'r>(all: impl Iterator<Item = (&'r Resource, Amount)>) -> Value {
    all.map(|(resource, amount)| (resource.configured_name(), saturate(amount))).collect()
}

fn amounts(amounts: &Amounts) -> Value {
    listed(amounts.iter())
}

fn bounds(bounds: &Bounds) -> Value {
    listed(bounds.iter())
}

fn percent(used: Amount, of: Amount) -> Amount {
    if of == 0 { Amount::from(used > 0) * 100 } else { used * 100 / of }
}

fn percentages<'r>(used: &Amounts, of: impl Iterator<Item = (&'r Resource, Amount)>) -> Value {
    listed(of.map(|(resource, all)| (resource, percent(used.get(resource), all))))
}
