//! Which quotas are full, and which derived quota counts for which hierarchical one.

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ResourceQuota, ScopeSelector};
use kube::ResourceExt;
use trimtab_api::limit::{Limit, Owner, Quota, figure};
use trimtab_console::why::{Finding, Hold, Warning};

use crate::api::{
    HierarchicalResourceQuota,
    names::{self, label},
};

/// What there is to know besides the quota itself.
#[derive(Default)]
pub struct Surroundings {
    /// The hierarchical quotas that bind the namespace, as far as they could be read.
    pub over: Vec<HierarchicalResourceQuota>,
    pub some_are_forbidden: bool,
    /// The namespace's Events about objects that could not be created.
    pub refusals: Vec<Warning>,
    pub now: Timestamp,
}

/// A limit from a refusal as it stands now, if it is this quota's.
fn revisit(quota: &Quota, old: &Limit) -> Option<Limit> {
    let now = quota.limits.iter().find(|it| it.resource == old.resource)?;
    // Kubernetes refuses in the name of the copy when one namespace alone passes the limit.
    let is_by_copy = now.maximum == old.maximum
        && matches!(&old.owner, Owner::ResourceQuota { name } if name == names::RESOURCE_QUOTA)
        && matches!(quota.owner, Owner::HierarchicalResourceQuota { .. });
    (old.owner == quota.owner || is_by_copy).then_some(Limit { needed: old.needed, ..now.clone() })
}

/// A recent refusal by this quota or one above, of something that still would not fit.
fn refused(quota: &Quota, refusal: &Warning, above: &[Quota], around: &Surroundings) -> Option<Hold> {
    let mut hold = refusal.is_recent(around.now).then(|| Hold::of_refusal(refusal))?;
    let as_now = |old: Limit| {
        // All that a tenant can learn of a quota that they cannot read is in its refusals.
        let is_unseen =
            around.some_are_forbidden && matches!(old.owner, Owner::HierarchicalResourceQuota { .. });
        above.iter().chain([quota]).find_map(|it| revisit(it, &old)).or(is_unseen.then_some(old))
    };
    hold.limits = refusal.limits.iter().cloned().filter_map(as_now).filter(|it| !it.has_room()).collect();
    (!hold.limits.is_empty()).then_some(hold)
}

/// A quota admits nothing of a resource whose usage it does not know.
fn uncounted(quota: &Quota, object: &str) -> Option<Hold> {
    let names = quota.limits.iter().filter(|it| it.used.is_none()).map(|it| &it.resource).join(", ");
    let hold =
        Hold::new(object, format!("has not counted {names} yet, and admits no more of that until it has"));
    let remedy = "if this lasts, see the quota's Events, and check that its controller runs";
    (!names.is_empty()).then(|| Hold { uid: quota.uid.clone(), ..hold.remedy(remedy) })
}

pub fn explain(quota: &Quota, around: &Surroundings) -> Finding {
    let above: Vec<_> = around.over.iter().map(Quota::from).filter(|it| it.owner != quota.owner).collect();
    let mut holds: Vec<_> =
        around.refusals.iter().filter_map(|it| refused(quota, it, &above, around)).collect();
    let own_hold =
        |what: &str, limits| Hold { uid: quota.uid.clone(), limits, ..Hold::new(&quota.object, what) };
    let mut own: Vec<_> = quota.full().collect();
    if matches!(quota.owner, Owner::ResourceQuota { .. }) {
        // Where the copy of a hierarchical quota is full, so is its source, which is the one to tell of.
        own.retain(|own| !above.iter().flat_map(Quota::full).any(|it| it.resource == own.resource));
    }
    let others = above.iter().map(|it| Hold {
        limits: it.full().collect(),
        ..Hold::new(it.owner.to_string(), "also binds this namespace, and is full")
    });
    for mut hold in [own_hold("is full", own)].into_iter().chain(others) {
        let told: Vec<_> = holds.iter().flat_map(|it| &it.limits).collect();
        hold.limits
            .retain(|new| !told.iter().any(|it| (&it.owner, &it.resource) == (&new.owner, &new.resource)));
        holds.extend(Some(hold).filter(|hold| !hold.limits.is_empty()));
    }
    holds.extend(uncounted(quota, &quota.object));
    holds.extend(above.iter().filter_map(|it| uncounted(it, &it.owner.to_string())));
    let figures = |it: &Limit| {
        format!("{} {}/{}", it.resource, it.used.map_or("?".into(), |it| it.to_string()), it.maximum)
    };
    let state = quota.limits.iter().map(figures).collect::<Vec<_>>().join(", ");
    Finding::new(if state.is_empty() { "it limits nothing".into() } else { state }, holds)
}

/// An empty selector selects everything.
fn narrows(selector: Option<&ScopeSelector>) -> bool {
    selector.and_then(|it| it.match_expressions.as_ref()).is_some_and(|it| !it.is_empty())
}

pub fn is_scoped(quota: &ResourceQuota) -> bool {
    let Some(spec) = &quota.spec else { return false };
    narrows(spec.scope_selector.as_ref()) || spec.scopes.iter().flatten().next().is_some()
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
            !narrows(it.spec.scope_selector.as_ref())
        }
    })
}
