//! Sums every account again from the pods alone, to show that the running totals are right.

use std::collections::BTreeMap;

use super::{Stage, State, Usage};
use crate::{amounts::Amounts, facts::Text};

#[derive(Clone, Debug, Default, PartialEq)]
struct Accounts {
    usage: Usage,
    users: BTreeMap<Text, Usage>,
    groups: BTreeMap<Text, Usage>,
    leaving: Amounts,
    pending: Amounts,
}

fn agree<T: PartialEq + std::fmt::Debug>(
    what: impl FnOnce() -> String,
    kept: &T,
    summed: &T,
) -> Result<(), String> {
    if kept == summed {
        Ok(())
    } else {
        Err(format!("{} is {kept:?}, but its pods add up to {summed:?}", what()))
    }
}

impl State {
    /// Names the first account that does not equal the sum of its pods. It visits every pod.
    pub fn audit(&self) -> Result<(), String> {
        self.audit_nodes()?;
        let mut queues = BTreeMap::<_, Accounts>::new();
        for app in self.queues.apps.values() {
            let [mut used, mut leaving, mut pending] = <[Amounts; 3]>::default();
            for id in &app.pods {
                let request = &self.footprint(*id).request;
                match self.pods[*id].stage {
                    Stage::Detached => {}
                    Stage::Waiting(_) => pending += request,
                    Stage::Placed(_) | Stage::Bound(_) => {
                        used += request;
                        if self.is_leaving(*id) {
                            leaving += request;
                        }
                    }
                }
            }
            agree(
                || format!("application {}", app.id),
                &[&app.used, &app.leaving, &app.pending],
                &[&used, &leaving, &pending],
            )?;
            for (id, _) in self.queues.path(app.queue) {
                let Accounts { usage, users, groups, .. } = queues.entry(id).or_default();
                if app.counted || used.pods > 0 {
                    let own = users.entry(app.submitter.identity.user.as_str().into()).or_default();
                    let group = app.group.clone().map(|group| groups.entry(group).or_default());
                    for account in [usage, own].into_iter().chain(group) {
                        account.used += &used;
                        account.apps += 1;
                    }
                }
                queues.entry(id).and_modify(|accounts| {
                    accounts.leaving += &leaving;
                    accounts.pending += &pending;
                });
            }
        }
        self.queues.all.iter().try_for_each(|(id, queue)| {
            let kept = Accounts {
                usage: queue.usage.clone(),
                users: queue.users.clone(),
                groups: queue.groups.clone(),
                leaving: queue.leaving.clone(),
                pending: queue.pending.clone(),
            };
            agree(|| format!("queue {}", queue.path), &kept, &queues.remove(&id).unwrap_or_default())
        })
    }

    fn audit_nodes(&self) -> Result<(), String> {
        let mut nodes = BTreeMap::<_, (Amounts, i64)>::new();
        for (id, node) in self.pods.iter().filter_map(|(id, pod)| Some((id, pod.node()?))) {
            let (sum, footprint) = (nodes.entry(node).or_default(), self.footprint(id));
            sum.0 += &footprint.request;
            sum.1 += footprint.borrowed;
        }
        let [mut capacity, mut free] = <[Amounts; 2]>::default();
        for (id, node) in self.cluster.nodes.iter() {
            let kept = (node.used.clone(), node.borrowed);
            agree(|| format!("node {}", node.name), &kept, &nodes.remove(&id).unwrap_or_default())?;
            if let Some(facts) = &node.facts {
                capacity += &facts.allocatable;
                node.free().for_each(|(resource, amount)| free.add(resource, amount));
            }
        }
        capacity -= &self.cluster.overlap;
        agree(|| "the cluster".into(), &[&self.cluster.capacity, &self.cluster.free], &[&capacity, &free])
    }
}
