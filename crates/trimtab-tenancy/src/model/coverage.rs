//! Which requests the API server sends to the quota webhooks, and how long others' webhooks can hold one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use tokio::time::Instant;

use super::measure::{CLAIMS, DEVICE_CLAIMS, DEVICE_GROUP, PODS, SERVICES};
use crate::api::names::{self, label, webhook};
use crate::model::facts::Meta;
use crate::model::objects::GroupResource;
use crate::model::{Model, Name};

/// For the API servers that we do not ask to notice a label or a rule, and to store a request that has passed its last webhook.
const MARGIN: Duration = Duration::from_secs(2);

/// A `ValidatingWebhookConfiguration`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Configuration {
    pub metadata: Meta,
    pub webhooks: Vec<Webhook>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Webhook {
    pub name: String,
    pub rules: Vec<RuleWithOperations>,
    pub timeout_seconds: u8,
    object_selector: LabelSelector,
}

fn rule(resource: &GroupResource, resources: &[&str], operation: &str) -> RuleWithOperations {
    let list = |words: &[&str]| Some(words.iter().map(|&word| word.to_owned()).collect());
    RuleWithOperations {
        api_groups: list(&[&resource.group]),
        api_versions: list(&["*"]),
        resources: list(resources),
        operations: list(&[operation]),
        scope: Some("Namespaced".into()),
    }
}

pub(crate) fn create_rule(resource: &GroupResource) -> RuleWithOperations {
    rule(resource, &[&resource.resource], "CREATE")
}

/// `None` if no update can raise an object's usage, or hide it.
pub(crate) fn update_rule(resource: &GroupResource) -> Option<RuleWithOperations> {
    match (resource.group.as_str(), resource.resource.as_str()) {
        ("", PODS) => Some(rule(resource, &[PODS, "pods/resize"], "UPDATE")),
        ("", plural @ (CLAIMS | SERVICES)) | (DEVICE_GROUP, plural @ DEVICE_CLAIMS) => {
            Some(rule(resource, &[plural], "UPDATE"))
        }
        _ => None,
    }
}

/// Whether some request matches both `theirs`, which may have wildcards, and `ours`.
pub(crate) fn overlap(theirs: &RuleWithOperations, ours: &RuleWithOperations) -> bool {
    fn words(list: Option<&Vec<String>>) -> impl Iterator<Item = (&str, &str)> {
        list.into_iter().flatten().map(|word| word.split_once('/').unwrap_or((word, "")))
    }
    let fits = |pattern: &str, word: &str| pattern == "*" || pattern == word;
    let fields = [
        (&theirs.api_groups, &ours.api_groups),
        (&theirs.operations, &ours.operations),
        (&theirs.resources, &ours.resources),
    ];
    fields.into_iter().all(|(patterns, wanted)| {
        words(patterns.as_ref())
            .any(|it| words(wanted.as_ref()).any(|word| fits(it.0, word.0) && fits(it.1, word.1)))
    })
}

/// The longest that a write can be under way once its webhooks are chosen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Drain {
    pub create: Duration,
    /// Also an update that raises usage.
    pub any: Duration,
}

#[derive(Default)]
pub(crate) struct Coverage {
    configurations: BTreeMap<Name, Configuration>,
    /// The resources for which all our rules are stored.
    pub registered: BTreeSet<GroupResource>,
    /// That of the ledger, once one has been read.
    pub epoch: Option<String>,
}

impl Coverage {
    fn ours(&self) -> impl Iterator<Item = &Webhook> {
        self.configurations.get(names::VALIDATING_WEBHOOKS).into_iter().flat_map(|it| &it.webhooks)
    }

    fn rules_of(&self, name: &'static str) -> impl Iterator<Item = &RuleWithOperations> {
        self.ours().filter(move |hook| hook.name == name).flat_map(|hook| &hook.rules)
    }

    /// What a probe must carry to show that the API server has the stored rules.
    pub fn rules_version(&self) -> Option<&str> {
        let probe = self.ours().find(|hook| hook.name == webhook::QUOTA_PROBE)?;
        probe.object_selector.match_labels.as_ref()?.get(label::RULES_VERSION).map(String::as_str)
    }

    /// Whether a webhook that judges ResourceQuotas in place of objects is still registered.
    pub fn has_superseded(&self) -> bool {
        self.ours().any(|hook| webhook::SUPERSEDED.contains(&hook.name.as_str()))
    }

    pub fn drain(&self, resource: &GroupResource) -> Drain {
        let create = self.longest_under_way(&create_rule(resource));
        let update = update_rule(resource).map(|rule| self.longest_under_way(&rule));
        Drain { create, any: create.max(update.unwrap_or_default()) }
    }

    fn longest_under_way(&self, write: &RuleWithOperations) -> Duration {
        let all = self.configurations.values().flat_map(|it| &it.webhooks);
        let others = all.filter(|hook| {
            let name = hook.name.as_str();
            ![webhook::QUOTA, webhook::QUOTA_UPDATES].contains(&name) && !webhook::SUPERSEDED.contains(&name)
        });
        let slow = others.filter(|hook| hook.rules.iter().any(|it| overlap(it, write)));
        MARGIN + Duration::from_secs(slow.map(|hook| hook.timeout_seconds).max().unwrap_or(0).into())
    }

    fn find_registered(&self) -> BTreeSet<GroupResource> {
        let named = self.rules_of(webhook::QUOTA).filter_map(|it| {
            Some(GroupResource::new(it.api_groups.as_ref()?.first()?, it.resources.as_ref()?.first()?))
        });
        let has_updates = |resource: &GroupResource| {
            update_rule(resource)
                .is_none_or(|rule| self.rules_of(webhook::QUOTA_UPDATES).any(|it| *it == rule))
        };
        named.filter(has_updates).collect()
    }
}

impl Model {
    pub fn put_configuration(&mut self, name: Name, new: Option<Configuration>, now: Instant) {
        let coverage = &mut self.coverage;
        let uid = |it: Option<&Configuration>| it.map(|it| it.metadata.uid.clone());
        let is_replaced = *name == *names::VALIDATING_WEBHOOKS
            && uid(coverage.configurations.get(&name)) != uid(new.as_ref());
        coverage.configurations.remove(&name);
        coverage.configurations.extend(new.map(|new| (name, new)));
        let registered = coverage.find_registered();
        for (resource, counts) in &mut self.counts {
            if registered.contains(resource) && (is_replaced || !coverage.registered.contains(resource)) {
                counts.gaps.open_everywhere(now);
            }
        }
        coverage.registered = registered;
    }
}
