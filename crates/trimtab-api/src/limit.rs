//! A limit of a queue or a quota that blocks something.
#![expect(missing_docs, reason = "the names say enough")]

use std::collections::BTreeMap;

use derive_more::Display;
use k8s_openapi::{api::core::v1::ResourceQuota, apimachinery::pkg::api::resource};
use kube::ResourceExt;
use serde::Serialize;
use trimtab::Quantity;

use crate::{
    hnc::{HierarchicalResourceQuota, names::label},
    usage::{APPLICATIONS, NamespaceUsage},
    wait_reason::{LimitCause, QueueLimit},
};

/// What declares a limit.
#[derive(Clone, Debug, Display, PartialEq, Serialize)]
#[serde(tag = "kind")]
pub enum Owner {
    /// `account` is the user or group whose limit within the queue it is.
    #[display("{}queue {queue}", account.as_ref().map_or(String::new(), |it| format!("{it} in ")))]
    Queue { queue: String, account: Option<String> },
    #[display("hrq/{name} in {namespace}")]
    HierarchicalResourceQuota { namespace: String, name: String },
    /// In the namespace of whatever it holds.
    #[display("quota/{name}")]
    ResourceQuota { name: String },
}

/// The limit on one resource.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    #[serde(flatten)]
    pub owner: Owner,
    pub resource: String,
    pub maximum: Quantity,
    /// How much more was asked for, if anything was.
    pub needed: Option<Quantity>,
    /// Whether that is the sum over a gang.
    pub for_gang: bool,
    /// Absent if some of it is hidden from the caller.
    pub used: Option<Quantity>,
    pub declared: Option<String>,
    /// Those that the caller may see, largest first.
    pub users: Vec<NamespaceUsage>,
}

impl Limit {
    /// A limit whose usage is not known.
    pub fn new(owner: Owner, resource: &str, maximum: Quantity) -> Self {
        let (resource, users) = (resource.into(), Vec::new());
        Self { owner, resource, maximum, needed: None, for_gang: false, used: None, declared: None, users }
    }

    /// The limit that the scheduler reports. `None` if an amount is no quantity.
    pub fn of_queue(limit: &QueueLimit) -> Option<Self> {
        let account = limit.account.as_ref().map(ToString::to_string);
        let owner = Owner::Queue { queue: limit.queue.to_string(), account };
        let found = match &limit.cause {
            LimitCause::Applications(most) => {
                Self::new(owner, APPLICATIONS, i64::try_from(*most).ok()?.into())
            }
            LimitCause::NoRoom(it) | LimitCause::TooLarge(it) | LimitCause::GangRejected(it) => Self {
                needed: it.needed.parse().ok(),
                ..Self::new(owner, &it.resource, it.maximum.parse().ok()?)
            },
        };
        Some(Self { for_gang: limit.for_gang, ..found })
    }

    /// Whether all of it is in use. A limit of zero that nothing uses is a ban, and does not count.
    pub fn is_full(&self) -> bool {
        self.used.is_some_and(|used| used >= self.maximum && !used.is_zero())
    }

    /// Whether the request alone is above the maximum.
    pub fn can_never_fit(&self) -> bool {
        self.needed.is_some_and(|needed| needed > self.maximum)
    }

    /// Whether what was refused would be taken now.
    pub fn has_room(&self) -> bool {
        self.needed.zip(self.used).is_some_and(|(needed, used)| used + needed <= self.maximum)
    }

    /// The cause, in one clause about `who`.
    pub fn summary(&self, who: &str) -> String {
        let Self { owner, maximum, .. } = self;
        let who = if self.for_gang { "its gang" } else { who };
        let Some(needed) = self.needed else { return format!("{owner} is full, with {}", self.fullness()) };
        let room = match self.used {
            _ if self.can_never_fit() => format!("which is above the maximum of {maximum} of {owner}"),
            _ if self.has_room() => format!("which {owner} had no room for, and has now"),
            Some(used) => format!("and {owner} has {used} of its maximum of {maximum} in use"),
            None => format!("and {owner} has no room within its maximum of {maximum}"),
        };
        format!("{who} needs {}, {room}", self.amount(needed))
    }

    /// Such as `4 of 4 pods in use`.
    pub fn fullness(&self) -> String {
        format!("{} of {} in use", self.used.unwrap_or(self.maximum), self.amount(self.maximum))
    }

    /// With the resource's name.
    pub fn amount(&self, amount: Quantity) -> String {
        let is_one = amount == 1.into() && ["pods", APPLICATIONS].contains(&self.resource.as_str());
        format!("{amount} {}", if is_one { self.resource.trim_end_matches('s') } else { &self.resource })
    }

    /// What the user can do about it.
    pub fn remedy(&self) -> &'static str {
        if self.can_never_fit() {
            "ask for less, or have the limit raised; it would not fit even if nothing else ran"
        } else if self.has_room() {
            "wait for the next attempt"
        } else {
            "free some of what is in use, or have the limit raised"
        }
    }
}

impl Owner {
    /// The component that knows where the limit is declared and who uses it.
    pub fn component(&self) -> &'static str {
        if matches!(self, Self::Queue { .. }) { crate::SCHEDULER } else { crate::TENANCY }
    }
}

/// The amount of one resource in a quota's `hard` or `used`.
pub fn figure(figures: Option<&Figures>, resource: &str) -> Option<Quantity> {
    figures?.get(resource)?.try_into().ok()
}

type Figures = BTreeMap<String, resource::Quantity>;

/// A `ResourceQuota` or a `HierarchicalResourceQuota`.
pub struct Quota {
    /// As kubectl names it.
    pub object: String,
    pub uid: Option<String>,
    pub owner: Owner,
    pub limits: Vec<Limit>,
}

impl Quota {
    fn new(
        object: String,
        uid: Option<String>,
        owner: Owner,
        hard: Option<&Figures>,
        used: Option<&Figures>,
    ) -> Self {
        let limits = hard.into_iter().flatten().filter_map(|(resource, hard)| {
            Some(Limit {
                used: figure(used, resource),
                ..Limit::new(owner.clone(), resource, hard.try_into().ok()?)
            })
        });
        Self { object, uid, limits: limits.collect(), owner }
    }

    /// The limits that [are full](Limit::is_full).
    pub fn full(&self) -> impl Iterator<Item = Limit> {
        self.limits.iter().filter(|it| it.is_full()).cloned()
    }
}

impl From<&ResourceQuota> for Quota {
    fn from(quota: &ResourceQuota) -> Self {
        let (name, hard) = (quota.name_any(), quota.spec.as_ref().and_then(|it| it.hard.as_ref()));
        let used = quota.status.as_ref().and_then(|it| it.used.as_ref());
        Self::new(format!("resourcequota/{name}"), quota.uid(), Owner::ResourceQuota { name }, hard, used)
    }
}

impl From<&HierarchicalResourceQuota> for Quota {
    fn from(quota: &HierarchicalResourceQuota) -> Self {
        let (namespace, name) = (quota.namespace().unwrap_or_default(), quota.name_any());
        let object = format!("hierarchicalresourcequota/{name}");
        let owner = Owner::HierarchicalResourceQuota { namespace, name };
        Self::new(object, quota.uid(), owner, Some(&quota.spec.hard), Some(&quota.status.used))
    }
}

/// Whether tenancy maintains this quota, to count usage for the hierarchical quotas above its namespace.
pub fn is_derived(quota: &ResourceQuota) -> bool {
    quota.labels().contains_key(label::HRQ)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_refusal_of_a_queue_names_its_limit() {
        let short =
            |resource, needed, maximum| json!({ "resource": resource, "needed": needed, "maximum": maximum });
        let cases = [
            (
                json!({ "queue": "root.a", "forGang": true, "cause": { "noRoom": short("cpu", "1500m", "2") } }),
                "its gang needs 1500m cpu, and queue root.a has no room within its maximum of 2",
            ),
            (
                json!({ "queue": "root.a._self", "forGang": true, "cause": { "gangRejected": short("memory", "6Gi", "4Gi") } }),
                "its gang needs 6Gi memory, which is above the maximum of 4Gi of queue root.a._self",
            ),
            (
                json!({ "queue": "root.b", "account": { "user": "ci" }, "forGang": false, "cause": { "tooLarge": short("example.com/gpu", "2", "1") } }),
                "it needs 2 example.com/gpu, which is above the maximum of 1 of user ci in queue root.b",
            ),
            (
                json!({ "queue": "root.b", "forGang": false, "cause": { "applications": 3 } }),
                "queue root.b is full, with 3 of 3 applications in use",
            ),
        ];
        for (stored, summary) in cases {
            assert_eq!(
                Limit::of_queue(&serde_json::from_value(stored).unwrap()).unwrap().summary("it"),
                summary
            );
        }
    }
}
