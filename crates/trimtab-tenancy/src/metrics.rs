//! Tenancy's metrics: the hierarchical quotas and the halted namespaces, read from the model at each scrape.

use std::{fmt, sync::Arc};

use trimtab::{
    Leadership, Manager, Quantity,
    prometheus_client::{
        collector::Collector,
        encoding::{DescriptorEncoder, EncodeMetric},
        metrics::{MetricType, gauge::ConstGauge},
    },
};

use crate::{
    model::{Forest, Halt, Name, facts::Limit},
    world::World,
};

/// The most series under one name. The totals also count what is left out.
const MAX_SERIES: usize = 20_000;

pub(crate) fn add(manager: &Manager, world: &Arc<World>, leadership: &Leadership) {
    let part =
        |names_tenants| Metrics { world: world.clone(), leadership: leadership.clone(), names_tenants };
    manager.register_collector(part(false));
    manager.register_protected_collector(part(true));
}

struct Metrics {
    world: Arc<World>,
    leadership: Leadership,
    names_tenants: bool,
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}

/// Copied from the model, so that admission does not wait while a scrape is encoded.
#[derive(Default)]
struct Snapshot {
    namespaces: usize,
    limits: Vec<Arc<Limit>>,
    halted: Vec<Halted>,
}

struct Halted {
    namespace: Name,
    /// Itself, or the ancestor whose parent is wrong.
    origin: Name,
    reason: Halt,
}

impl Snapshot {
    fn of(forest: &Forest) -> Self {
        let mut all = Self::default();
        for node in forest.nodes().filter(|it| it.is_member()) {
            all.namespaces += 1;
            all.limits.extend(node.limits.values().cloned());
            if let Some((top, reason)) = forest.halt(&forest.ancestry(&node.name)) {
                all.halted.push(Halted { namespace: node.name.clone(), origin: top.name.clone(), reason });
            }
        }
        all
    }

    fn encode_totals(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let limits = self.limits.iter().map(|it| it.spec.hard.len()).sum();
        for (name, help, count) in [
            ("trimtab_tenancy_namespaces", "Managed namespaces.", self.namespaces),
            (
                "trimtab_tenancy_halted_namespaces",
                "Namespaces whose activities are halted.",
                self.halted.len(),
            ),
            ("trimtab_tenancy_quota_limits", "Resources limited, over all hierarchical quotas.", limits),
        ] {
            let gauge = ConstGauge::new(i64::try_from(count).unwrap_or(i64::MAX));
            gauge.encode(out.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        Ok(())
    }

    fn encode_by_tenant(mut self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        // So that each scrape leaves out the same series, if it must leave out any.
        self.limits.sort_by_cached_key(|it| (it.metadata.namespace.clone(), it.metadata.name.clone()));
        self.halted.sort_by(|a, b| a.namespace.cmp(&b.namespace));
        let rows = self.limits.iter().flat_map(|limit| {
            limit.spec.hard.iter().map(move |(resource, hard)| {
                let (namespace, quota) = (&*limit.metadata.namespace, &*limit.metadata.name);
                let labels = [("namespace", namespace), ("quota", quota), ("resource", resource.as_str())];
                (labels, *hard, limit.status.used.get(resource))
            })
        });
        let rows = rows.take(MAX_SERIES);
        let hard = rows.clone().map(|(labels, hard, _)| (labels, in_units(hard)));
        family(out, "trimtab_quota_hard", "The limit of a hierarchical quota.", hard)?;
        let used = rows.filter_map(|(labels, _, used)| Some((labels, in_units(*used?))));
        family(out, "trimtab_quota_used", "What the subtree of a hierarchical quota uses.", used)?;
        let halted = self.halted.iter().take(MAX_SERIES).map(|it| {
            let reason = match it.reason {
                Halt::ParentMissing => "ParentMissing",
                Halt::IllegalParent => "IllegalParent",
                Halt::InCycle => "InCycle",
            };
            ([("namespace", &*it.namespace), ("origin", &*it.origin), ("reason", reason)], 1.0)
        });
        family(out, "trimtab_tenancy_namespace_halted", "1 for each halted namespace.", halted)
    }
}

/// Cores, bytes or objects.
#[expect(clippy::cast_precision_loss, reason = "a sample is a float")]
fn in_units(quantity: Quantity) -> f64 {
    const BILLION: i128 = 1_000_000_000;
    (quantity.nanos() / BILLION) as f64 + (quantity.nanos() % BILLION) as f64 / 1e9
}

fn family<'a>(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    series: impl Iterator<Item = ([(&'a str, &'a str); 3], f64)>,
) -> fmt::Result {
    let mut encoder = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    for (labels, value) in series {
        ConstGauge::new(value).encode(encoder.encode_family(&labels)?)?;
    }
    Ok(())
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        // A standby reports nothing, so that sums over replicas are right. In a model that is still loading, any parent
        // may seem to be missing.
        if self.leadership.term().is_none() || self.world.loaded.get().is_none() {
            return Ok(());
        }
        let snapshot = self.world.read(|model| Snapshot::of(&model.forest));
        if self.names_tenants {
            snapshot.encode_by_tenant(&mut out)
        } else {
            snapshot.encode_totals(&mut out)
        }
    }
}
