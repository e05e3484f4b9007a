//! Which quotas are full, and how quotas, namespaces and queues belong together.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
use kube::ResourceExt;
use trimtab::{Quantity, names::is_dns_label};
use trimtab_tenancy::api::{
    HierarchicalResourceQuota,
    names::{self, label},
};

use super::{Finding, Hold, Warning};
use crate::why::{
    limit::{Limit, Owner},
    usage::{Figures, figure},
};

pub const QUEUE_FILE: &str = "the scheduler's queue file (ConfigMap yunikorn-configs)";
const QUEUE_MAX: &str = "trimtab.dev/queue-max";
/// A replica set that is refused tries again within 1,000 s, so an older refusal has been given up or overcome.
const REFUSAL_LIFE: SignedDuration = SignedDuration::from_mins(20);

/// What there is to know besides the quota itself.
#[derive(Default)]
pub struct Surroundings {
    /// The hierarchical quotas that bind the namespace, as far as they could be read.
    pub over: Vec<HierarchicalResourceQuota>,
    pub some_are_closed: bool,
    /// The namespace's Events about objects that could not be created.
    pub refusals: Vec<Warning>,
    pub now: Timestamp,
}

/// A quota of either kind.
pub(super) struct Gauge {
    object: String,
    uid: Option<String>,
    owner: Owner,
    hard: Figures,
    used: Figures,
}

impl Gauge {
    pub(super) fn plain(quota: &ResourceQuota) -> Self {
        Self {
            object: format!("resourcequota/{}", quota.name_any()),
            uid: quota.uid(),
            owner: Owner::ResourceQuota { name: quota.name_any() },
            hard: quota.spec.clone().and_then(|it| it.hard).unwrap_or_default(),
            used: quota.status.clone().and_then(|it| it.used).unwrap_or_default(),
        }
    }

    pub(super) fn hierarchical(quota: &HierarchicalResourceQuota) -> Self {
        let (namespace, name) = (quota.namespace().unwrap_or_default(), quota.name_any());
        Self {
            object: format!("hierarchicalresourcequota/{name}"),
            uid: quota.uid(),
            owner: Owner::HierarchicalResourceQuota { namespace, name },
            hard: quota.spec.hard.clone(),
            used: quota.status.used.clone(),
        }
    }

    fn limits(&self) -> impl Iterator<Item = Limit> {
        self.hard.iter().filter_map(|(resource, hard)| {
            let limit = Limit::new(self.owner.clone(), resource, hard.try_into().ok()?);
            Some(Limit { used: figure(Some(&self.used), resource), ..limit })
        })
    }

    /// A limit of zero that nothing uses is a ban, and no news.
    pub(super) fn full(&self) -> impl Iterator<Item = Limit> {
        self.limits().filter(|it| it.used.is_some_and(|used| used >= it.maximum && !used.is_zero()))
    }

    fn hold(&self, what: &str, limits: Vec<Limit>) -> Hold {
        Hold { uid: self.uid.clone(), limits, ..Hold::new(&self.object, what) }
    }

    /// A limit from a refusal as it stands now, if it is this quota's.
    fn revisit(&self, old: &Limit) -> Option<Limit> {
        let now = self.limits().find(|it| it.resource == old.resource)?;
        // Kubernetes refuses in the name of the copy when one namespace alone passes the limit.
        let is_by_copy = now.maximum == old.maximum
            && matches!(&old.owner, Owner::ResourceQuota { name } if name == names::RESOURCE_QUOTA)
            && matches!(self.owner, Owner::HierarchicalResourceQuota { .. });
        (old.owner == self.owner || is_by_copy).then_some(Limit { needed: old.needed, ..now })
    }

    /// A recent refusal by this quota or one above, of something that still would not fit.
    fn refused(&self, refusal: &Warning, above: &[Self], around: &Surroundings) -> Option<Hold> {
        refusal.last_seen.filter(|seen| around.now.duration_since(*seen) < REFUSAL_LIFE)?;
        let mut hold = Hold::new(&refusal.object, "cannot create its pods").quoting(&refusal.message);
        let as_now = |old: Limit| {
            // All that a tenant can learn of a quota that is closed to them is in its refusals.
            let is_unseen =
                around.some_are_closed && matches!(old.owner, Owner::HierarchicalResourceQuota { .. });
            above.iter().chain([self]).find_map(|it| it.revisit(&old)).or(is_unseen.then_some(old))
        };
        hold.limits = hold.limits.into_iter().filter_map(as_now).filter(|it| !it.has_room()).collect();
        (!hold.limits.is_empty()).then_some(hold)
    }

    fn explain(&self, around: &Surroundings) -> Finding {
        let above: Vec<_> =
            around.over.iter().map(Self::hierarchical).filter(|it| it.owner != self.owner).collect();
        let mut holds: Vec<_> =
            around.refusals.iter().filter_map(|it| self.refused(it, &above, around)).collect();
        let mut own: Vec<_> = self.full().collect();
        if matches!(self.owner, Owner::ResourceQuota { .. }) {
            // Where the copy of a hierarchical quota is full, so is its source, which is the one to tell of.
            own.retain(|own| !above.iter().flat_map(Self::full).any(|it| it.resource == own.resource));
        }
        let others = above.iter().map(|it| Hold {
            limits: it.full().collect(),
            ..Hold::new(it.owner.to_string(), "also binds this namespace, and is full")
        });
        for mut hold in [self.hold("is full", own)].into_iter().chain(others) {
            let told: Vec<_> = holds.iter().flat_map(|it| &it.limits).collect();
            hold.limits.retain(|new| {
                !told.iter().any(|it| (&it.owner, &it.resource) == (&new.owner, &new.resource))
            });
            holds.extend(Some(hold).filter(|hold| !hold.limits.is_empty()));
        }
        if self.limits().any(|it| it.used.is_none()) {
            let hold = self.hold("has not been counted yet", Vec::new());
            holds.push(hold.remedy("if this lasts, check that its controller runs"));
        }
        let figures = |it: Limit| {
            format!("{} {}/{}", it.resource, it.used.map_or("?".into(), |it| it.to_string()), it.maximum)
        };
        let state = self.limits().map(figures).collect::<Vec<_>>().join(", ");
        Finding::new(if state.is_empty() { "it limits nothing".into() } else { state }, holds)
    }
}

pub fn explain_plain(own: &ResourceQuota, around: &Surroundings) -> Finding {
    Gauge::plain(own).explain(around)
}

pub fn explain_hierarchical(own: &HierarchicalResourceQuota, around: &Surroundings) -> Finding {
    Gauge::hierarchical(own).explain(around)
}

/// Whether tenancy keeps it, to count for the hierarchical quotas above.
pub fn is_derived(quota: &ResourceQuota) -> bool {
    quota.labels().contains_key(label::HRQ)
}

pub fn is_scoped(quota: &ResourceQuota) -> bool {
    quota
        .spec
        .as_ref()
        .is_some_and(|it| it.scope_selector.is_some() || it.scopes.iter().flatten().next().is_some())
}

/// Whether it counts for the scoped hierarchical quota of this namespace and name. The label may be cut short.
fn is_scoped_for(counter: &ResourceQuota, namespace: &str, name: &str) -> bool {
    let label = |key| counter.labels().get(key).map(String::as_str);
    label(label::HRQ_NAMESPACE) == Some(namespace)
        && label(label::HRQ_NAME).is_some_and(|it| it == name || name.len() > 63 && name.starts_with(it))
}

/// The one of a namespace's derived quotas that counts for a hierarchical quota.
pub fn counter_of(namespace: &str, name: &str, derived: Vec<ResourceQuota>) -> Option<ResourceQuota> {
    let (scoped, others): (Vec<_>, Vec<_>) =
        derived.into_iter().partition(|it| is_scoped_for(it, namespace, name));
    scoped.into_iter().chain(others.into_iter().filter(|it| it.name_any() == names::RESOURCE_QUOTA)).next()
}

/// The hierarchical quota from which a derived one has its limit on `resource`.
pub fn source_of<'a>(
    derived: &ResourceQuota,
    above: &'a [HierarchicalResourceQuota],
    resource: &str,
) -> Option<&'a HierarchicalResourceQuota> {
    let hard = figure(derived.spec.as_ref()?.hard.as_ref(), resource)?;
    above.iter().filter(|it| figure(Some(&it.spec.hard), resource) == Some(hard)).find(|it| {
        if is_scoped(derived) {
            is_scoped_for(derived, &it.namespace().unwrap_or_default(), &it.name_any())
        } else {
            it.spec.scope_selector.is_none()
        }
    })
}

/// A namespace and its ancestors, nearest first, as its labels tell.
pub fn lineage(name: &str, namespace: Option<&Namespace>) -> Vec<String> {
    let ancestor = |(key, depth): (&String, &String)| {
        let name = key.strip_suffix(label::TREE_DEPTH_SUFFIX).filter(|it| is_dns_label(it))?;
        Some((depth.parse::<u32>().ok().filter(|it| *it > 0)?, name.to_owned()))
    };
    let mut ancestors: Vec<_> =
        namespace.into_iter().flat_map(ResourceExt::labels).filter_map(ancestor).collect();
    ancestors.sort();
    [name.to_owned()].into_iter().chain(ancestors.into_iter().map(|it| it.1)).collect()
}

/// The member of a lineage whose queue has this path, if queues follow the tree.
pub fn tenant_of(queue: &str, lineage: &[String]) -> Option<String> {
    let mut path = String::from("root");
    let is_it = |namespace: &&String| {
        path = format!("{path}.{namespace}");
        path == queue
    };
    lineage.iter().rev().find(is_it).cloned()
}

/// Where the maximum of a namespace's queue is declared, given its quotas, or `None` if those are closed.
/// The least of their annotations and unscoped limits holds.
pub fn declaration(
    namespace: &str,
    quotas: Option<&[HierarchicalResourceQuota]>,
    resource: &str,
) -> Option<String> {
    let Some(quotas) = quotas else {
        return Some(format!("an hrq in {namespace}, by its annotation {QUEUE_MAX} or its spec.hard"));
    };
    let mut places = Vec::new();
    for quota in quotas {
        let mut consider = |name: &str, amount: &str, place: String| {
            if name.trim().trim_start_matches("requests.") == resource {
                let place = format!("{place} of hrq/{} in {namespace}", quota.name_any());
                places.extend(amount.trim().parse::<Quantity>().map(|amount| (amount, place)));
            }
        };
        for (name, amount) in quota.spec.hard.iter().filter(|_| quota.spec.scope_selector.is_none()) {
            consider(name, &amount.0, "spec.hard".into());
        }
        let text = quota.annotations().get(QUEUE_MAX).map_or("", String::as_str);
        for (name, amount) in text.split([',', '\n']).filter_map(|it| it.split_once('=')) {
            consider(name, amount, format!("the annotation {QUEUE_MAX}: \"{text:.200}\""));
        }
    }
    places.into_iter().min().map(|(_, place)| place)
}

/// Where the maximum of any other queue is declared. One that is made for a namespace may have it from there.
pub fn outside_the_tree(queue: &str, namespace: Option<&Namespace>) -> String {
    let is_limit = |key: &&String| {
        key.strip_prefix("yunikorn.apache.org/namespace.")
            .is_some_and(|it| it == "quota" || it.starts_with("max"))
    };
    match namespace.and_then(|it| Some((it.name_any(), it.annotations().keys().find(is_limit)?))) {
        Some((name, key)) if queue.ends_with(&format!(".{name}")) => {
            format!("the annotation {key} of namespace {name}, or else {QUEUE_FILE}")
        }
        _ => QUEUE_FILE.into(),
    }
}
