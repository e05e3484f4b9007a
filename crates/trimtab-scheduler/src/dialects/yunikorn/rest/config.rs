//! The configuration in force. YuniKorn's JSON has its Go field names, and every quantity as a string.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{PARTITION, lean, node_order};
use crate::{
    amounts::Bounds,
    config::{Acl, Config, Filter, Limit, Names, QueueConfig, Rule, Source, Terms},
    facts::Text,
};

pub fn config_json(Config { partition, .. }: &Config) -> Value {
    let weights: BTreeMap<_, _> = partition.weights.iter().map(|it| (it.0.configured_name(), it.1)).collect();
    json!({ "Partitions": [{
        "Name": PARTITION,
        "Queues": [queue(&partition.root)],
        "PlacementRules": partition.rules.iter().map(rule).collect::<Value>(),
        "Preemption": { "Enabled": partition.preemption, "QuotaPreemptionEnabled": partition.quota_preemption },
        "NodeSortPolicy": { "Type": node_order(partition.node_order), "ResourceWeights": weights },
    }] })
}

fn queue(it: &QueueConfig) -> Value {
    let template = |terms: &Terms| {
        lean(
            json!({ "MaxApplications": terms.max_applications, "Properties": terms.properties.written, "Resources": resources(terms) }),
        )
    };
    lean(json!({
        "Name": it.name,
        "Parent": it.is_parent,
        "Resources": resources(&it.terms),
        "MaxApplications": it.terms.max_applications,
        "Properties": it.terms.properties.written,
        "SubmitACL": acl(&it.submit_acl),
        "AdminACL": acl(&it.admin_acl),
        "ChildTemplate": it.template.as_ref().map(template),
        "Limits": it.limits.iter().map(limit).collect::<Value>(),
        "Queues": it.children.iter().map(queue).collect::<Value>(),
    }))
}

fn resources(terms: &Terms) -> Value {
    lean(json!({ "Guaranteed": quantities(&terms.guaranteed), "Max": quantities(&terms.max) }))
}

fn quantities(bounds: &Bounds) -> Value {
    bounds.iter().map(|(resource, amount)| (resource.configured_name(), resource.show(amount))).collect()
}

fn acl(it: &Acl) -> String {
    if it.everyone {
        "*".into()
    } else {
        format!("{} {}", it.users.join(","), it.groups.join(",")).trim_end().into()
    }
}

fn limit(it: &Limit) -> Value {
    lean(
        json!({ "Users": it.users, "Groups": it.groups, "MaxResources": quantities(&it.max), "MaxApplications": it.max_applications }),
    )
}

fn name_and_value(source: &Source) -> (&'static str, &str) {
    match source {
        Source::Provided => ("provided", ""),
        Source::User => ("user", ""),
        Source::Fixed(value) => ("fixed", value),
        Source::Tag(value) => ("tag", value),
    }
}

/// `None` for a filter that lets everyone through.
fn filter_type(filter: &Filter) -> Option<&'static str> {
    let is_empty = matches!(filter, Filter { deny: false, users: Names::None, groups: Names::None });
    (!is_empty).then_some(if filter.deny { "deny" } else { "allow" })
}

fn list_and_pattern(names: &Names) -> (&[Text], Option<&str>) {
    match names {
        Names::None => (&[], None),
        Names::Listed(names) => (names, None),
        Names::Matching(pattern) => (&[], Some(pattern.as_str())),
    }
}

fn rule(it: &Rule) -> Value {
    let (name, value) = name_and_value(&it.source);
    let [users, groups] = [&it.filter.users, &it.filter.groups].map(|names| {
        let (list, pattern) = list_and_pattern(names);
        list.iter().map(|it| &**it).chain(pattern).collect::<Value>()
    });
    lean(json!({
        "Name": name,
        "Value": value,
        "Create": it.create,
        "Filter": filter_type(&it.filter).map(|kind| lean(json!({ "Type": kind, "Users": users, "Groups": groups }))),
        "Parent": it.parent.as_deref().map(rule),
    }))
}

/// A rule as the route of placement rules gives it.
pub(super) fn rule_in_force(it: &Rule) -> Value {
    let (name, value) = name_and_value(&it.source);
    let mut parameters = json!({ "create": it.create.to_string() });
    match it.source {
        Source::Tag(_) => parameters["tagName"] = value.into(),
        Source::Fixed(_) => {
            parameters["queue"] = value.into();
            parameters["qualified"] = value.starts_with("root.").to_string().into();
        }
        Source::Provided | Source::User => {}
    }
    let [users, groups] = [&it.filter.users, &it.filter.groups].map(list_and_pattern);
    let filter = filter_type(&it.filter).map(|kind| {
        lean(json!({ "type": kind, "userList": users.0, "userExp": users.1, "groupList": groups.0, "groupExp": groups.1 }))
    });
    let parent = it.parent.as_deref().map(rule_in_force);
    lean(json!({ "name": name, "parameters": parameters, "filter": filter, "parentRule": parent }))
}
