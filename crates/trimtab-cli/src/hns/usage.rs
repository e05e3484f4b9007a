//! Usage down a tree: each namespace's subtree against the limits that bind it, as bars. No I/O.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use itertools::Itertools;
use k8s_openapi::{api::core::v1::ResourceQuota, apimachinery::pkg::api::resource};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};
use trimtab::{Key, Quantity};
use trimtab_api::hnc::HierarchicalResourceQuota;

use super::forest::{Row, branches};
use crate::terminal::text::Columns;

const BAR_CELLS: usize = 20;

type Amounts = BTreeMap<String, Quantity>;

/// Namespaces in drawing order, and the gauges of each.
pub struct Usage {
    rows: Vec<Row>,
    gauges: Vec<Vec<Gauge>>,
}

#[derive(Serialize)]
struct Gauge {
    resource: String,
    used: Quantity,
    hard: Quantity,
    /// The namespace's own quota, or `None` for the strictest limit above it.
    quota: Option<String>,
    scoped: bool,
}

fn amounts(owner: &Key, texts: Option<&BTreeMap<String, resource::Quantity>>) -> Result<Amounts> {
    let parse = |(name, text): (&String, &resource::Quantity)| {
        let amount = text.0.parse().with_context(|| format!("cannot read {name} of the quota {owner}"))?;
        Ok((name.clone(), amount))
    };
    texts.into_iter().flatten().map(parse).collect()
}

/// `counted` are the ResourceQuotas that hold each namespace's own usage and the strictest limits above it.
/// Trees in which nothing is limited are left out.
pub fn measure(
    rows: Vec<Row>,
    quotas: &[HierarchicalResourceQuota],
    counted: &[ResourceQuota],
) -> Result<Usage> {
    let own = quotas.iter().into_group_map_by(|it| it.namespace().unwrap_or_default());
    let counted: HashMap<_, _> = counted.iter().map(|it| (it.namespace().unwrap_or_default(), it)).collect();
    let (mut measured, mut tree) = (Vec::new(), Vec::new());
    // Backwards, children come before their parent. This holds the sums that wait for it, by depth.
    let mut sums: HashMap<usize, Amounts> = HashMap::new();
    for row in rows.into_iter().rev() {
        let (mut used, mut binding) = (sums.remove(&(row.depth + 1)).unwrap_or_default(), Amounts::new());
        if let Some(&counted) = counted.get(&row.name) {
            let key = Key::of(counted);
            add(&mut used, &amounts(&key, counted.status.as_ref().and_then(|it| it.used.as_ref()))?);
            binding = amounts(&key, counted.spec.as_ref().and_then(|it| it.hard.as_ref()))?;
        }
        add(sums.entry(row.depth).or_default(), &used);
        let mut gauges = Vec::new();
        for &quota in own.get(&row.name).into_iter().flatten() {
            let (key, scoped) = (Key::of(quota), quota.spec.scope_selector.is_some());
            let reported = amounts(&key, Some(&quota.status.used))?;
            for (resource, hard) in amounts(&key, Some(&quota.spec.hard))? {
                binding.retain(|name, strictest| scoped || *name != resource || *strictest < hard);
                let used = reported.get(&resource).copied().unwrap_or_default();
                gauges.push(Gauge { resource, used, hard, quota: Some(quota.name_any()), scoped });
            }
        }
        for (resource, hard) in binding {
            let used = used.get(&resource).copied().unwrap_or_default();
            gauges.push(Gauge { resource, used, hard, quota: None, scoped: false });
        }
        gauges.sort_by(|a, b| a.resource.cmp(&b.resource));
        let is_root = row.depth == 0;
        tree.push((row, gauges));
        if is_root && tree.iter().any(|(_, gauges)| !gauges.is_empty()) {
            measured.append(&mut tree);
        } else if is_root {
            tree.clear();
        }
    }
    let (rows, gauges) = measured.into_iter().rev().unzip();
    Ok(Usage { rows, gauges })
}

fn add(sum: &mut Amounts, more: &Amounts) {
    for (resource, amount) in more {
        *sum.entry(resource.clone()).or_default() += *amount;
    }
}

impl Gauge {
    /// Rounded down, so that 100 means full. Nothing fits under a limit of zero, so that is full too.
    fn percent(&self) -> usize {
        let percent = self.used.nanos().saturating_mul(100).checked_div(self.hard.nanos()).unwrap_or(100);
        usize::try_from(percent.clamp(0, 9999)).unwrap_or_default()
    }

    fn cells(&self) -> [String; 4] {
        let filled = (self.percent() * BAR_CELLS / 100).clamp((!self.used.is_zero()).into(), BAR_CELLS);
        let bar = format!("{}{} {:>3}%", "█".repeat(filled), "░".repeat(BAR_CELLS - filled), self.percent());
        let quota = match &self.quota {
            Some(name) if self.scoped => format!("{name} (scoped)"),
            Some(name) => name.clone(),
            None => "(from above)".into(),
        };
        [self.resource.clone(), bar, format!("{}/{}", self.used, self.hard), quota]
    }
}

impl Usage {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn json(&self) -> Value {
        let namespace = |(row, gauges): (&Row, &Vec<Gauge>)| json!({ "name": row.name, "parent": row.place.parent, "depth": row.depth, "usage": gauges });
        json!({ "namespaces": self.rows.iter().zip(&self.gauges).map(namespace).collect::<Vec<_>>() })
    }

    pub fn draw(&self) -> Vec<String> {
        let mut table =
            vec![["NAMESPACE", "RESOURCE", "SUBTREE USAGE", "USED", "QUOTA"].map(String::from).to_vec()];
        for ((label, trunks), gauges) in branches(&self.rows).into_iter().zip(&self.gauges) {
            if gauges.is_empty() {
                table.push(vec![label.clone()]);
            }
            let margins = [label].into_iter().chain(std::iter::repeat(trunks));
            table.extend(
                margins.zip(gauges).map(|(margin, it)| [margin].into_iter().chain(it.cells()).collect()),
            );
        }
        Columns::new().lines(table)
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::forest::{roots, rows, tests::forest},
        *,
    };

    #[test]
    fn usage_adds_up_the_tree_against_own_and_inherited_limits() {
        let forest =
            forest(&[("a", "", &[]), ("b", "a", &[]), ("c", "b", &[]), ("d", "a", &[]), ("free", "", &[])]);
        let quota = |namespace, hard: &[_], used: Value| {
            let mut quota = HierarchicalResourceQuota::new(namespace, "cap", hard);
            quota.status.used = serde_json::from_value(used).unwrap();
            quota
        };
        let quotas = [
            quota("a", &[("pods", "4")], json!({ "pods": "5" })),
            quota("d", &[("memory", "1Gi"), ("pods", "9")], json!({ "memory": "1Mi", "pods": "2" })),
        ];
        let counted = [("a", "0"), ("b", "1"), ("c", "2"), ("d", "2")].map(|(namespace, used)| {
            let (hard, used) = (json!({ "hard": { "pods": "4" } }), json!({ "used": { "pods": used } }));
            let quota = json!({ "metadata": { "namespace": namespace }, "spec": hard, "status": used });
            serde_json::from_value(quota).unwrap()
        });
        let expected = "\
NAMESPACE   RESOURCE   SUBTREE USAGE               USED      QUOTA
a           pods       ████████████████████ 125%   5/4       cap
├── b       pods       ███████████████░░░░░  75%   3/4       (from above)
│   └── c   pods       ██████████░░░░░░░░░░  50%   2/4       (from above)
└── d       memory     █░░░░░░░░░░░░░░░░░░░   0%   1Mi/1Gi   cap
            pods       ████░░░░░░░░░░░░░░░░  22%   2/9       cap
            pods       ██████████░░░░░░░░░░  50%   2/4       (from above)";
        assert_eq!(
            measure(rows(&forest, &roots(&forest)), &quotas, &counted).unwrap().draw().join("\n"),
            expected
        );
    }
}
