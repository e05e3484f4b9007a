//! A webhook's selectors and match conditions, which we share with others, as pure code.
//!
//! Platforms and administrators add entries to exempt their own objects. The API server treats a selector as one
//! field with one owner, so an annotation records which entries are ours.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::admissionregistration::v1::MatchCondition,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use serde::{Deserialize, Serialize};

/// The annotation's value: what we last wrote, by the webhook's name.
pub(crate) type Record = BTreeMap<String, Written>;

pub(crate) fn annotation(component: &str) -> String {
    format!("webhooks.trimtab.dev/{component}")
}

/// The fields of a webhook that narrow its rules.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Filters {
    pub(crate) namespace_selector: LabelSelector,
    pub(crate) object_selector: LabelSelector,
    pub(crate) match_conditions: Vec<MatchCondition>,
}

/// Our entries in one webhook.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Written {
    namespace_selector: LabelSelector,
    object_selector: LabelSelector,
    /// Their names.
    match_conditions: Vec<String>,
}

impl Filters {
    pub(crate) fn written(&self) -> Written {
        let empty = LabelSelector::default();
        Written {
            namespace_selector: merge(&empty, &empty, &self.namespace_selector),
            object_selector: merge(&empty, &empty, &self.object_selector),
            match_conditions: self.match_conditions.iter().map(|it| it.name.clone()).collect(),
        }
    }

    /// `stored` with these entries in place of those that we wrote `before`. Its order is kept.
    pub(crate) fn merged_into(&self, stored: Self, before: &Written) -> Self {
        let mut conditions = stored.match_conditions;
        let is_wanted = |name: &String| self.match_conditions.iter().any(|it| it.name == *name);
        conditions.retain(|it| is_wanted(&it.name) || !before.match_conditions.contains(&it.name));
        for ours in &self.match_conditions {
            match conditions.iter_mut().find(|it| it.name == ours.name) {
                Some(condition) => condition.clone_from(ours),
                None => conditions.push(ours.clone()),
            }
        }
        Self {
            namespace_selector: merge(
                &stored.namespace_selector,
                &before.namespace_selector,
                &self.namespace_selector,
            ),
            object_selector: merge(&stored.object_selector, &before.object_selector, &self.object_selector),
            match_conditions: conditions,
        }
    }
}

/// The result has none of the empty parts that the server leaves out, so comparing finds no false change.
fn merge(stored: &LabelSelector, before: &LabelSelector, wanted: &LabelSelector) -> LabelSelector {
    let mut labels = stored.match_labels.clone().unwrap_or_default();
    labels.retain(|key, _| !before.match_labels.as_ref().is_some_and(|ours| ours.contains_key(key)));
    labels.extend(wanted.match_labels.clone().unwrap_or_default());

    let [mut all, before, wanted] = [stored, before, wanted].map(expressions);
    all.retain(|it| wanted.contains(it) || !before.contains(it));
    for expression in wanted {
        if !all.contains(&expression) {
            all.push(expression);
        }
    }
    LabelSelector {
        match_labels: Some(labels).filter(|it| !it.is_empty()),
        match_expressions: Some(all).filter(|it| !it.is_empty()),
    }
}

fn expressions(selector: &LabelSelector) -> Vec<LabelSelectorRequirement> {
    let mut all = selector.match_expressions.clone().unwrap_or_default();
    for expression in &mut all {
        expression.values.take_if(|values| values.is_empty());
    }
    all
}
