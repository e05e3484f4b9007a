//! A quota's refusal of a request, as tenancy writes it and as `why` finds it in Events and conditions.

use std::{collections::BTreeMap, fmt};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab::{Quantity, names};

use crate::limit::{Limit, Owner};

/// Precedes the JSON of an [`Exceeded`] in a message.
const MARKER: &str = " trimtab.dev/exceeded=";
/// Of the resources in one refusal, this many are followed.
const MAX_RESOURCES: usize = 4;

/// A request that does not fit a quota. It displays in the words of Kubernetes or HNC, which scripts match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exceeded {
    /// The namespace of a hierarchical quota, or `None` for a `ResourceQuota`.
    pub namespace: Option<String>,
    /// The quota's name.
    pub quota: String,
    /// What it has too little of.
    pub resources: BTreeMap<String, Shortfall>,
}

/// The figures of one resource.
#[expect(missing_docs, reason = "the names say enough")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shortfall {
    pub requested: Quantity,
    pub used: Quantity,
    pub limited: Quantity,
}

impl Exceeded {
    /// The message for `user`. A controller passes on only the text of an error, so there the JSON of a hierarchical
    /// quota's refusal follows the sentence.
    pub fn message_for(&self, user: &str) -> String {
        if self.namespace.is_some() && user.starts_with("system:") {
            format!("{self}{MARKER}{}", json!(self))
        } else {
            self.to_string()
        }
    }

    /// A message without that JSON, and the limits that it or Kubernetes' own "exceeded quota" error names.
    pub fn split(message: &str) -> (String, Vec<Limit>) {
        let (before, after) = message.split_once(MARKER).unwrap_or((message, ""));
        let mut values = serde_json::Deserializer::from_str(after).into_iter::<Self>();
        let (text, found) = match values.next() {
            Some(Ok(found)) => (format!("{before}{}", &after[values.byte_offset()..]), Some(found)),
            _ => (before.into(), Self::of_kubernetes(before)),
        };
        (text, found.and_then(Self::limits).unwrap_or_default())
    }

    fn of_kubernetes(message: &str) -> Option<Self> {
        let (quota, rest) = message.split_once("exceeded quota: ")?.1.split_once(", requested: ")?;
        let (requested, rest) = rest.split_once(", used: ")?;
        let (used, rest) = rest.split_once(", limited: ")?;
        let [requested, used, limited] = [requested, used, rest.split(' ').next()?]
            .map(|list| list.split(',').filter_map(|it| it.split_once('=')).collect::<BTreeMap<_, _>>());
        let resources = limited.keys().filter_map(|name| {
            let [requested, used, limited] =
                [&requested, &used, &limited].map(|it| it.get(name)?.parse().ok());
            Some(((*name).into(), Shortfall { requested: requested?, used: used?, limited: limited? }))
        });
        Some(Self { namespace: None, quota: quota.into(), resources: resources.collect() })
    }

    /// `None` if a name is invalid: anybody can write an Event, and the names go into request paths.
    fn limits(self) -> Option<Vec<Limit>> {
        let name = Some(self.quota).filter(|it| names::is_dns_subdomain(it))?;
        let owner = match self.namespace {
            None => Owner::ResourceQuota { name },
            Some(namespace) if names::is_dns_label(&namespace) => {
                Owner::HierarchicalResourceQuota { namespace, name }
            }
            Some(_) => return None,
        };
        let limits = self.resources.into_iter().take(MAX_RESOURCES).map(|(resource, it)| Limit {
            needed: Some(it.requested),
            used: Some(it.used),
            ..Limit::new(owner.clone(), &resource, it.limited)
        });
        Some(limits.collect())
    }
}

impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { namespace, quota, resources } = self;
        let Some(namespace) = namespace else {
            let column = |figure: fn(&Shortfall) -> Quantity| {
                resources.iter().map(|(name, it)| format!("{name}={}", figure(it))).join(",")
            };
            let (requested, used, limited) =
                (column(|it| it.requested), column(|it| it.used), column(|it| it.limited));
            return write!(
                f,
                "exceeded quota: {quota}, requested: {requested}, used: {used}, limited: {limited}"
            );
        };
        write!(f, "exceeded hierarchical quota in namespace {namespace:?}: {quota:?}")?;
        resources.iter().try_for_each(|(name, Shortfall { requested, used, limited })| {
            write!(f, ", requested: {name}={requested}, used: {name}={used}, limited: {name}={limited}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(message: &str) -> Vec<String> {
        Exceeded::split(message).1.iter().map(|it| it.summary("it")).collect()
    }

    #[test]
    fn both_sorts_of_quota_name_every_resource_that_is_short() {
        let sentence = r#"exceeded hierarchical quota in namespace "acme": "cap", requested: cpu=2, used: cpu=3, limited: cpu=4, requested: pods=1, used: pods=4, limited: pods=4"#;
        let data = r#"{"namespace":"acme","quota":"cap","resources":{"cpu":{"requested":"2","used":"3","limited":"4"},"pods":{"requested":"1","used":"4","limited":"4"}}}"#;
        let ours = format!("denied the request: {sentence} trimtab.dev/exceeded={data} (403 Forbidden)");
        let plain = "exceeded quota: cap, requested: cpu=2,pods=1, used: cpu=3,pods=4, limited: cpu=4,pods=4";
        for (message, owner) in [(&*ours, "hrq/cap in acme"), (plain, "quota/cap")] {
            let expected = [
                format!("it needs 2 cpu, and {owner} has 3 of its maximum of 4 in use"),
                format!("it needs 1 pod, and {owner} has 4 of its maximum of 4 in use"),
            ];
            assert_eq!(told(message), expected);
        }
        assert_eq!(Exceeded::split(&ours).0, format!("denied the request: {sentence} (403 Forbidden)"));

        let exceeded: Exceeded = serde_json::from_str(data).unwrap();
        assert_eq!(exceeded.message_for("ann"), sentence);
        assert_eq!(told(&exceeded.message_for("system:serviceaccount:a:b")), told(&ours));
        assert_eq!(Exceeded { namespace: None, ..exceeded }.message_for("system:serviceaccount:a:b"), plain);
    }

    #[test]
    fn other_messages_name_none() {
        let others = [
            "0/4 nodes are available: 3 short of cpu",
            "exceeded quota: a, requested: =, used: pods=1, limited: pods=many",
            r#"no trimtab.dev/exceeded={"namespace":"../a","quota":"b","resources":{"pods":{"requested":"1","used":"1","limited":"1"}}}"#,
            r#"cut trimtab.dev/exceeded={"namespace":"a","quo"#,
        ];
        for message in others {
            assert_eq!(told(message), [""; 0]);
        }
    }
}
