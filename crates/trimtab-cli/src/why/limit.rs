//! A limit that holds something up: recognised in a refusal or a condition, and put in words. No I/O.

use std::{collections::BTreeMap, fmt};

use regex::Regex;
use serde::Serialize;
use trimtab::Quantity;
use trimtab_scheduler::refusal::{Cause, Refusal};

use super::usage::User;

/// What a queue's limit on running applications is a limit of.
pub const APPLICATIONS: &str = "applications";
/// Of the resources in one refusal, this many are followed.
const MAX_RESOURCES: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind")]
pub enum Owner {
    /// `account` is the user or group whose limit within the queue it is.
    Queue {
        queue: String,
        account: Option<String>,
    },
    HierarchicalResourceQuota {
        namespace: String,
        name: String,
    },
    /// In the namespace of whatever it holds.
    ResourceQuota {
        name: String,
    },
}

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
    /// Absent if some of it is out of the caller's sight.
    pub used: Option<Quantity>,
    pub declared: Option<String>,
    /// Those that the caller may see, largest first.
    pub users: Vec<User>,
}

impl Limit {
    pub fn new(owner: Owner, resource: &str, maximum: Quantity) -> Self {
        let (resource, users) = (resource.into(), Vec::new());
        Self { owner, resource, maximum, needed: None, for_gang: false, used: None, declared: None, users }
    }

    /// The limits that a message of the scheduler, of tenancy or of the API server names.
    pub fn named_in(message: &str) -> Vec<Self> {
        of_queue(message).map(|it| vec![it]).or_else(|| of_quota(message)).unwrap_or_default()
    }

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

    pub fn fullness(&self) -> String {
        format!("{} of {} in use", self.used.unwrap_or(self.maximum), self.amount(self.maximum))
    }

    /// With the resource's name.
    pub fn amount(&self, amount: Quantity) -> String {
        let is_one = amount == 1.into() && ["pods", APPLICATIONS].contains(&self.resource.as_str());
        format!("{amount} {}", if is_one { self.resource.trim_end_matches('s') } else { &self.resource })
    }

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

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue { queue, account: None } => write!(f, "queue {queue}"),
            Self::Queue { queue, account: Some(account) } => write!(f, "{account} in queue {queue}"),
            Self::HierarchicalResourceQuota { namespace, name } => write!(f, "hrq/{name} in {namespace}"),
            Self::ResourceQuota { name } => write!(f, "quota/{name}"),
        }
    }
}

fn of_queue(message: &str) -> Option<Limit> {
    let Refusal { queue, account, is_of_gang, cause } = Refusal::find_in(message)?;
    let owner = Owner::Queue { queue, account };
    let limit = match cause {
        Cause::Applications(most) => Limit::new(owner, APPLICATIONS, i64::try_from(most).ok()?.into()),
        Cause::NoRoom(it) | Cause::TooLarge(it) | Cause::GangRejected(it) => {
            Limit { needed: it.needed(), ..Limit::new(owner, it.resource(), it.maximum()?) }
        }
    };
    Some(Limit { for_gang: is_of_gang, ..limit })
}

/// Tenancy repeats `requested: …, used: …, limited: …` for each resource, and Kubernetes lists them in each part.
fn of_quota(message: &str) -> Option<Vec<Limit>> {
    const REFUSAL: &str = concat!(
        r#"exceeded (?:hierarchical quota in namespace "(?<namespace>[a-z0-9-]+)": "(?<hrq>[a-z0-9.-]+)""#,
        "|quota: (?<quota>[a-z0-9.-]+))(?<figures>, requested: .*)"
    );
    let found = Regex::new(REFUSAL).ok()?.captures(message)?;
    let part = |name| found.name(name).map(|it| it.as_str().to_owned());
    let owner = match part("quota") {
        Some(name) => Owner::ResourceQuota { name },
        None => Owner::HierarchicalResourceQuota { namespace: part("namespace")?, name: part("hrq")? },
    };
    let (figures, mut amounts) = (part("figures")?, BTreeMap::new());
    for (column, list) in figures.split(", ").filter_map(|it| it.split_once(": ")) {
        let list = list.split(' ').next().unwrap_or_default();
        for (resource, amount) in list.split(',').filter_map(|it| it.split_once('=')) {
            amounts.extend(amount.parse::<Quantity>().map(|amount| ((column, resource), amount)));
        }
    }
    let limits = amounts.iter().filter(|it| it.0.0 == "limited").map(|(&(_, resource), &maximum)| Limit {
        needed: amounts.get(&("requested", resource)).copied(),
        used: amounts.get(&("used", resource)).copied(),
        ..Limit::new(owner.clone(), resource, maximum)
    });
    Some(limits.take(MAX_RESOURCES).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(message: &str) -> Vec<String> {
        Limit::named_in(message).iter().map(|it| it.summary("it")).collect()
    }

    #[test]
    fn each_sentence_of_the_scheduler_names_its_limit() {
        let cases = [
            (
                "it waits for the placeholders of its gang: for the whole gang, queue root.a has no room for 1500m more \
                 vcore within its maximum of 2",
                "its gang needs 1500m cpu, and queue root.a has no room within its maximum of 2",
            ),
            (
                "the gang needs 6Gi memory, and queue root.a._self has a maximum of 4Gi",
                "its gang needs 6Gi memory, which is above the maximum of 4Gi of queue root.a._self",
            ),
            (
                "user ci in queue root.b has a maximum of 1 example.com/gpu, which is less than the 2 requested",
                "it needs 2 example.com/gpu, which is above the maximum of 1 of user ci in queue root.b",
            ),
            (
                "queue root.b is at its limit of 3 running applications",
                "queue root.b is full, with 3 of 3 applications in use",
            ),
        ];
        for (message, summary) in cases {
            assert_eq!(told(message), [summary]);
        }
    }

    #[test]
    fn both_sorts_of_quota_name_every_resource_that_is_short() {
        let ours = r#"denied the request: exceeded hierarchical quota in namespace "acme": "cap", requested: cpu=2, used: cpu=3, limited: cpu=4, requested: pods=1, used: pods=4, limited: pods=4 (403 Forbidden)"#;
        let plain = "exceeded quota: cap, requested: cpu=2,pods=1, used: cpu=3,pods=4, limited: cpu=4,pods=4";
        for (message, owner) in [(ours, "hrq/cap in acme"), (plain, "quota/cap")] {
            let expected = [
                format!("it needs 2 cpu, and {owner} has 3 of its maximum of 4 in use"),
                format!("it needs 1 pod, and {owner} has 4 of its maximum of 4 in use"),
            ];
            assert_eq!(told(message), expected);
        }
    }

    #[test]
    fn other_messages_name_none() {
        let others = [
            "0/4 nodes are available: 3 short of cpu",
            "exceeded quota: a, requested: =, limited: pods=many",
            r#"exceeded hierarchical quota in namespace "../a": "b", requested: pods=1, limited: pods=1"#,
        ];
        for message in others {
            assert_eq!(Limit::named_in(message), []);
        }
    }
}
