//! The core's numbers at one moment, under the names of YuniKorn's metrics.

use std::collections::BTreeMap;

use trimtab::prometheus_client::metrics::MetricType::{self, Counter, Gauge, Unknown};

use super::{View, nodes::tenth};
use crate::{
    amounts::{Amount, saturate},
    board::Census,
    facts::Text,
    model::{AppId, QueueId, queues::AppState},
};

/// Each queue has some twenty series, so only this many get any.
const MAX_QUEUES: usize = 2000;
const RESOURCES_HELP: &str = "Resources of each queue.";

type Labels = Vec<(&'static str, Text)>;

pub struct Family {
    /// A `Counter`'s samples end in `_total`. A counter whose name cannot be declared so is `Unknown`.
    pub kind: MetricType,
    pub help: &'static str,
    pub series: BTreeMap<Labels, i64>,
}

/// By name.
#[derive(Default)]
pub struct Figures(pub BTreeMap<String, Family>);

impl Figures {
    fn family(&mut self, name: &str, kind: MetricType, help: &'static str) -> &mut Family {
        let name = name.replace(|it: char| !it.is_ascii_alphanumeric() && it != ':', "_");
        self.0.entry(name).or_insert_with(|| Family { kind, help, series: BTreeMap::new() })
    }
}

impl Family {
    /// Two queues or resources whose names differ only in punctuation share a metric's name, and add up.
    fn add(&mut self, labels: &[(&'static str, &str)], value: impl TryInto<Amount>) -> &mut Self {
        let labels = labels.iter().map(|(key, text)| (*key, Text::from(*text))).collect();
        let sum = self.series.entry(labels).or_default();
        *sum = sum.saturating_add(saturate(value.try_into().unwrap_or(Amount::MAX)));
        self
    }
}

impl View<'_> {
    pub(super) fn figures(&self) -> Figures {
        let (mut all, records) = (Figures::default(), &self.history);
        let rejected = records.rejected.numbers().end;
        all.family(
            "yunikorn_scheduler_container_allocation_attempt",
            Counter,
            "Pods, by what became of them.",
        )
        .add(&[("state", "allocated")], records.tally.allocated)
        .add(&[("state", "released")], records.tally.released)
        .add(&[("state", "rejected")], records.rejected_pods);
        all.family("yunikorn_scheduler_application_submission", Counter, "Applications that arrived.")
            .add(&[("result", "new")], records.opened)
            .add(&[("result", "new")], rejected)
            .add(&[("result", "accepted")], records.opened)
            .add(&[("result", "rejected")], rejected);
        let apps = all.family("yunikorn_scheduler_application_total", Gauge, "Applications, by state.");
        for (state, count) in self.count_states(self.queues.apps.iter().map(|it| it.0)) {
            apps.add(&[("state", state.as_str())], count);
        }
        apps.add(&[("state", "completed")], records.tally.completed)
            .add(&[("state", "failed")], records.tally.failed)
            .add(&[("state", "rejected")], rejected);
        all.family("yunikorn_event_total_created", Gauge, "Events put in the journal.")
            .add(&[], records.journal.events.numbers().end);
        all.family("trimtab_scheduler_queues", Gauge, "Queues, also those that have no series.")
            .add(&[], self.queues.all.len());
        self.add_nodes(&mut all);
        let census = Census::of(self);
        for (id, _) in self.queues.all.iter().take(MAX_QUEUES) {
            self.add_queue(id, &census, &mut all);
        }
        self.add_idle_tenants(&mut all);
        all
    }

    fn count_states(&self, apps: impl Iterator<Item = AppId>) -> impl Iterator<Item = (String, usize)> {
        let states: Vec<_> = apps.map(|it| self.queues.apps[it].state()).collect();
        let count = move |state| states.iter().filter(|it| **it == state).count();
        AppState::ACTIVE.into_iter().map(move |state| (state.name().to_lowercase(), count(state)))
    }

    fn add_nodes(&self, all: &mut Figures) {
        let (mut tenths, mut nodes) = (BTreeMap::<_, [usize; 10]>::new(), [0_usize; 2]);
        let (mut lendable, mut borrowed): (Amount, Amount) = (0, 0);
        for node in self.cluster.nodes.values() {
            borrowed += Amount::from(node.borrowed);
            let Some(facts) = &node.facts else { continue };
            lendable += node.window.as_ref().map_or(0, |it| Amount::from(it.cpus));
            nodes[usize::from(facts.cordoned)] += 1;
            for (resource, has) in facts.allocatable.iter() {
                tenths.entry(resource).or_default()[tenth(node.used.get(resource), has)] += 1;
            }
        }
        all.family("yunikorn_scheduler_node", Gauge, "Nodes. A cordoned one is draining.")
            .add(&[("state", "active")], nodes[0])
            .add(&[("state", "draining")], nodes[1]);
        all.family("trimtab_scheduler_lendable_cpus", Gauge, "CPUs in open windows, lent or not.")
            .add(&[], lendable);
        all.family("trimtab_scheduler_borrowed_cpus", Gauge, "CPUs that pods have borrowed.")
            .add(&[], borrowed);
        for (resource, counts) in tenths {
            let name = format!("yunikorn_scheduler_{}_node_usage_total", resource.configured_name());
            let family = all.family(&name, Gauge, "Nodes, by how much of the resource is requested.");
            for (at, count) in counts.into_iter().enumerate() {
                let range = if at == 0 { "[0,10%]".to_owned() } else { format!("({at}0%,{}0%]", at + 1) };
                family.add(&[("range", range.as_str())], count);
            }
        }
    }

    /// A tenant's queue exists only while it has applications, but its guarantee holds without them.
    fn add_idle_tenants(&self, all: &mut Figures) {
        let resources = all.family("yunikorn_queue_resource", Gauge, RESOURCES_HELP);
        let tree = self.queues.tree_with_idle_tenants();
        let is_idle = |id| self.queues.all.get(id).is_none_or(|it| it.tenant.is_none());
        let mut idle: Vec<_> =
            tree.iter().filter(|(id, it)| it.tenant.is_some() && is_idle(*id)).map(|(_, it)| it).collect();
        idle.sort_by_key(|it| &it.path);
        for queue in idle.into_iter().take(MAX_QUEUES) {
            for (state, bounds) in [("max", &queue.terms.max), ("guaranteed", &queue.terms.guaranteed)] {
                for (resource, amount) in bounds.iter() {
                    let labels = |state| {
                        [("queue", &*queue.path), ("resource", resource.configured_name()), ("state", state)]
                    };
                    // It replaces what the queue file gives a queue of the same path.
                    let owned = labels(state).map(|(key, text)| (key, Text::from(text)));
                    resources.series.insert(owned.into(), resource.reported(amount));
                    resources.add(&labels("allocated"), 0).add(&labels("pending"), 0);
                }
            }
        }
    }

    fn add_queue(&self, id: QueueId, census: &Census, all: &mut Figures) {
        let (queue, max) = (&self.queues.all[id], census.max_of(self, id));
        let name = ("queue", &*queue.path);
        let resources = all.family("yunikorn_queue_resource", Gauge, RESOURCES_HELP);
        for (state, bounds) in [("max", &max), ("guaranteed", &queue.terms.guaranteed)] {
            for (resource, amount) in bounds.iter() {
                let labels = [name, ("resource", resource.configured_name()), ("state", state)];
                resources.add(&labels, resource.reported(amount));
            }
        }
        for (state, amounts) in [
            ("allocated", &queue.usage.used),
            ("pending", &census.in_queue(id).waiting),
            ("preempting", &queue.leaving),
        ] {
            // The usual three stay at zero when there is none, so that a chart has no gap.
            let usual = ["vcore", "memory", "pods"].map(|it| (it, 0));
            for (resource, amount) in
                amounts.iter().map(|(it, amount)| (it.configured_name(), it.reported(amount))).chain(usual)
            {
                resources.add(&[name, ("resource", resource), ("state", state)], amount);
            }
        }
        if let Some(most) = queue.terms.max_applications {
            resources.add(&[name, ("resource", "apps"), ("state", "maxRunningApps")], most);
        }
        if queue.is_parent {
            return;
        }
        let apps = all.family("yunikorn_queue_app", Gauge, "Active applications of each leaf queue.");
        for (state, count) in self.count_states(queue.apps.iter().copied()) {
            apps.add(&[name, ("state", state.as_str())], count);
        }
        all.family("yunikorn_queue_app_total", Unknown, "Applications that ended in each leaf queue.")
            .add(&[name, ("state", "completed")], queue.tally.completed)
            .add(&[name, ("state", "failed")], queue.tally.failed);
        let containers = format!("yunikorn_{}_queue_container", queue.path);
        all.family(&containers, Unknown, "Pods of one leaf queue.")
            .add(&[("state", "allocated")], queue.tally.allocated)
            .add(&[("state", "released")], queue.tally.released);
    }
}
