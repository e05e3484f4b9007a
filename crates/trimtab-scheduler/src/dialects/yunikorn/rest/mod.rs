//! The core's state in the shapes of YuniKorn's REST interface. This file has the routes; nothing here changes it.

mod answer;
mod apps;
mod config;
mod events;
mod figures;
mod nodes;
mod queues;

use std::{cell::Cell, collections::BTreeMap, ops::Bound};

use derive_more::Deref;
use itertools::Itertools;
use serde_json::{Value, json};

pub use self::{answer::Answer, config::config_json, events::Follower, figures::Figures};
use self::{
    answer::{Source, lean},
    apps::Selection,
    queues::Holder,
};
use super::placeholders::Placeholders;
use crate::{
    amounts::{Amount, Amounts, Bounds, Resource, saturate},
    config::NodeOrder,
    dialects::Core,
    facts::Text,
    model::{
        QueueId, ROOT, State,
        history::{Finished, Sample},
        queues::{App, AppState},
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
    pub fn given(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|it| !it.is_empty())
    }

    pub fn number(&self, name: &str) -> Result<Option<usize>, HttpError> {
        let refusal = |text| HttpError(400, format!("{name} must be a whole number, not {text:?}"));
        self.given(name).map(|text| text.parse().map_err(|_| refusal(text))).transpose()
    }
}

pub fn answer(core: &Core, path: &[&str], parameters: &Parameters) -> Result<Answer, HttpError> {
    View::of(core).answer(path, parameters)
}

pub fn figures(core: &Core) -> Figures {
    View::of(core).figures()
}

/// Read-only access to the core.
#[derive(Deref)]
struct View<'c> {
    #[deref(forward)]
    state: &'c State,
    gangs: &'c Placeholders,
    /// Of the page so far.
    cost: Cell<usize>,
}

impl<'c> View<'c> {
    fn of(core: &'c Core) -> Self {
        Self { state: core.state(), gangs: &core.dialect().placeholders, cost: Cell::new(0) }
    }

    /// Adds to the page's cost, and returns the sum.
    fn spend(&self, cost: usize) -> usize {
        self.cost.update(|it| it + cost);
        self.cost.get()
    }

    fn answer(&self, path: &[&str], parameters: &Parameters) -> Result<Answer, HttpError> {
        Ok(match path {
            ["ws", "v1", "clusters"] => self.show_clusters().into(),
            ["ws", "v1", "partitions"] => self.show_partitions().into(),
            ["ws", "v1", "partition", PARTITION, rest @ ..] => self.in_partition(rest, parameters)?,
            ["ws", "v1", "partition", other, ..] => return Err(HttpError::missing("Partition", other)),
            ["ws", "v1", "events", "batch"] => self.show_events(parameters)?,
            ["ws", "v1", "history", "apps"] => history(applications_in),
            ["ws", "v1", "history", "containers"] => history(containers_in),
            ["ws", "v1", "scheduler", "node-utilizations"] => self.show_utilizations().into(),
            ["api", "diagnostic", "opportunistic", "cpus"] => nodes::windows(),
            ["debug", "fullstatedump"] | ["ws", "v1", "fullstatedump"] => self.show_dump(),
            _ => return Err(HttpError::missing("Route", &path.join("/"))),
        })
    }

    fn in_partition(&self, path: &[&str], parameters: &Parameters) -> Result<Answer, HttpError> {
        let applications = |queue: Option<&str>, state: &str| {
            let source = match &*state.to_ascii_lowercase() {
                "active" => {
                    let id = queue.map(|it| self.queue_named(it)).transpose()?;
                    Selection::new(id.map(|it| self.queues.all[it].path.clone()), parameters)?.source()
                }
                "completed" => apps::finished(|it| &it.ended, queue.map(Text::from)),
                "rejected" => apps::finished(|it| &it.rejected, queue.map(Text::from)),
                _ => return Err(HttpError(400, "the state must be active, rejected or completed".into())),
            };
            Ok(Answer::chain([source]))
        };
        Ok(match path {
            ["applications", state] => applications(None, state)?,
            ["queue", queue, "applications"] => applications(Some(queue), "active")?,
            ["queue", queue, "applications", state] => applications(Some(queue), state)?,
            ["application", id] => match self.app_named(id, None, parameters) {
                Err(HttpError(404, _)) => self.show_record(id, parameters)?.into(),
                found => self.show_app(found?),
            },
            ["queue", queue, "application", id] => {
                self.show_app(self.app_named(id, Some(self.queue_named(queue)?), parameters)?)
            }
            ["placementrules"] => self.show_rules().into(),
            ["queues"] => self.show_queue(ROOT, true),
            ["queue", name] => self.show_queue(self.queue_named(name)?, parameters.0.contains_key("subtree")),
            ["nodes"] => nodes::all(),
            ["node", name] => {
                let node = self.cluster.by_name.get(*name).and_then(|id| self.show_node(*id));
                node.ok_or_else(|| HttpError::missing("Node", name))?.into()
            }
            ["usage", "history"] => {
                json!({ "until": self.queues.past_use.until, "accounts": self.queues.past_use.accounts })
                    .into()
            }
            ["usage", "users"] => Holder::User.all(),
            ["usage", "groups"] => Holder::Group.all(),
            ["usage", "user", name] => Holder::User.show(self, name)?.into(),
            ["usage", "group", name] => Holder::Group.show(self, name)?.into(),
            _ => return Err(HttpError::missing("Route", &path.join("/"))),
        })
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
        let mut counts = self.queues.apps.values().map(App::state).chain(finished).counts_by(AppState::name);
        counts.insert("total", counts.values().sum());
        let weights: Value = partition.weights.iter().map(|it| (it.0.configured_name(), it.1)).collect();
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

    fn show_dump(&self) -> Answer {
        let plain = json!({
            "timestamp": nanos(self.now),
            "partitions": self.show_partitions(),
            "clusterInfo": self.show_clusters(),
            "config": config_json(&self.config),
            "placementRules": [{ "partition": PARTITION, "rules": self.show_rules() }],
        });
        let (ended, rejected) =
            (apps::finished(|it| &it.ended, None), apps::finished(|it| &it.rejected, None));
        let nodes = Answer::object(json!({ "partitionName": PARTITION }), [("nodesInfo", nodes::all())]);
        let lists = [
            ("queues", self.show_queue(ROOT, true).in_array()),
            ("applications", Answer::chain([Selection::default().source(), ended, rejected])),
            ("nodes", nodes.in_array()),
            ("appHistory", history(applications_in)),
            ("containerHistory", history(containers_in)),
        ];
        Answer::object(plain, lists)
    }
}

fn history(show: fn(&Sample) -> Value) -> Answer {
    let mut next = 0;
    Answer::list(move |core, items| {
        items.push(show(core.history.samples.advance(&mut next)?).into());
        Some(())
    })
}

fn applications_in(sample: &Sample) -> Value {
    json!({ "timestamp": nanos(sample.at), "totalApplications": sample.applications.to_string() })
}

fn containers_in(sample: &Sample) -> Value {
    json!({ "timestamp": nanos(sample.at), "totalContainers": sample.pods.to_string() })
}

/// The first entry after the name that the cursor holds. The cursor moves to it.
fn advance<'m, T>(map: &'m BTreeMap<Text, T>, cursor: &mut Option<Text>) -> Option<(&'m Text, &'m T)> {
    let start = cursor.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
    map.range::<str, _>((start, Bound::Unbounded)).next().inspect(|it| *cursor = Some(it.0.clone()))
}

fn node_order(order: NodeOrder) -> &'static str {
    if order == NodeOrder::BinPacking { "binpacking" } else { "fair" }
}

fn nanos(time: Time) -> i64 {
    time.0.saturating_mul(1_000_000)
}

fn listed<'r>(all: impl Iterator<Item = (&'r Resource, Amount)>) -> Value {
    all.map(|(resource, amount)| (resource.configured_name(), resource.reported(amount))).collect()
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
    of.map(|(it, all)| (it.configured_name(), saturate(percent(used.get(it), all)))).collect()
}
