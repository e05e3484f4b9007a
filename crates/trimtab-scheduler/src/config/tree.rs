//! Checks the tree of queues: each queue's own terms, and those between a queue and its ancestors.

use std::{collections::BTreeSet, sync::Arc};

use itertools::Itertools;
use serde_saphyr::Spanned;

use super::{
    Acl, ApplicationOrder, MAX_DEPTH, PreemptionPolicy, Problem, Properties, QueueConfig, Terms,
    is_queue_name,
    limits::{self, Allowances},
    values,
    written::{self, Pairs, Text},
};
use crate::amounts::{Amount, Bounds, Resource};

const MAX_QUEUES: usize = 20_000;
/// The most resources in one map of quantities, and along one path of maximums.
const MAX_RESOURCES: usize = crate::limits::RESOURCES.most;

/// The constraints that a queue's ancestors put on it.
#[derive(Clone, Copy)]
struct Ancestors<'a> {
    /// The parent's.
    path: &'a str,
    depth: usize,
    /// For each resource, the nearest on the path.
    max: &'a Bounds,
    max_applications: Option<u64>,
    allowances: Option<&'a Allowances<'a>>,
}

struct Walk<'a> {
    queues: usize,
    partition_limits: &'a [Spanned<written::Limit>],
    warnings: &'a mut Vec<Problem>,
}

/// The root, which is added if the file has none.
pub(super) fn check(
    at: &Spanned<written::Partition>,
    warnings: &mut Vec<Problem>,
) -> Result<QueueConfig, Problem> {
    let mut walk = Walk { queues: 0, partition_limits: &at.value.limits, warnings };
    let top =
        Ancestors { path: "", depth: 0, max: &Bounds::default(), max_applications: None, allowances: None };
    let is_root =
        |queue: &written::Queue| queue.name.as_ref().is_some_and(|it| it.value.eq_ignore_ascii_case("root"));
    let (root, _) = match at.value.queues.as_deref() {
        None => return Err(Problem::at(at, "the partition has no queues; it needs at least `root`")),
        Some([root]) if is_root(&root.value) => walk.queue("root", root, &root.value.queues, top)?,
        Some(queues) => {
            if let Some(root) = queues.iter().find(|it| is_root(&it.value)) {
                let cause = "`root` has siblings, so it becomes root.root; check their indentation";
                walk.warnings.push(Problem::at(root, cause));
            }
            let root = Spanned::new(written::Queue::default(), at.referenced, at.defined);
            walk.queue("root", &root, queues, top)?
        }
    };
    Ok(root)
}

impl Walk<'_> {
    /// A queue, and its guarantee: its own, or else the sum of its children's.
    fn queue(
        &mut self,
        name: &str,
        at: &Spanned<written::Queue>,
        children: &[Spanned<written::Queue>],
        above: Ancestors<'_>,
    ) -> Result<(QueueConfig, Bounds), Problem> {
        let (written, is_root) = (&at.value, above.depth == 0);
        let path = if is_root { name.to_owned() } else { format!("{}.{name}", above.path) };
        self.queues += 1;
        if self.queues > MAX_QUEUES {
            return Err(Problem::at(at, format!("there are more than {MAX_QUEUES} queues")));
        } else if above.depth >= MAX_DEPTH {
            return Err(Problem::at(at, format!("queue {name} is more than {MAX_DEPTH} levels deep")));
        }
        let resources = written.resources.as_deref();
        let owner = format!("queue {path}");
        let terms = self.terms(&owner, written.maxapplications.as_deref(), resources, &written.properties)?;
        check_against_ancestors(&path, at, &terms, above)?;
        let mut max = above.max.clone();
        max.0.extend(terms.max.0.clone());
        if max.0.len() > MAX_RESOURCES {
            let cause = format!("{owner} has a max for more than {MAX_RESOURCES} resources");
            return Err(Problem::at(at, cause));
        }
        let also = if is_root { self.partition_limits } else { &[] };
        let limits = limits::check(&path, [also, &written.limits], &terms, above.allowances, self.warnings)?;
        let allowances = Allowances::new(&path, &limits, above.allowances);
        let here = Ancestors {
            path: &path,
            depth: above.depth + 1,
            max: &max,
            max_applications: terms.max_applications,
            allowances: Some(&allowances),
        };
        let (children, mut promised) = self.children(children, here)?;
        for (what, bounds) in [("guaranteed", &terms.guaranteed), ("max", &max)] {
            if let Some((resource, sum, bound)) = promised.first_above(bounds) {
                let cause = format!(
                    "the children of {owner} are guaranteed {} in all, more than its {what} of {}",
                    shown(resource, sum),
                    resource.show(bound)
                );
                return Err(Problem::at(at, cause));
            }
        }
        promised.0.extend(terms.guaranteed.0.clone());

        let is_parent = is_root || written.parent == Some(true) || !children.is_empty();
        let template = written.childtemplate.as_deref().map(|it| {
            let owner = format!("the childtemplate of {path}");
            self.terms(&owner, it.maxapplications.as_ref(), it.resources.as_ref(), &it.properties)
        });
        let template = template.transpose()?;
        if template.is_some() && !is_parent {
            let cause = format!("{owner} is a leaf, so its childtemplate has no effect; add `parent: true`");
            self.warnings.push(Problem::at(at, cause));
        }
        let queue = QueueConfig {
            name: name.into(),
            is_parent,
            submit_acl: self.acl(&owner, "submitacl", written.submitacl.as_deref())?,
            admin_acl: self.acl(&owner, "adminacl", written.adminacl.as_deref())?,
            terms,
            limits: Arc::new(limits.into()),
            template,
            children,
        };
        Ok((queue, promised))
    }

    /// The queues, and the sum of their guarantees.
    fn children(
        &mut self,
        children: &[Spanned<written::Queue>],
        above: Ancestors<'_>,
    ) -> Result<(Vec<QueueConfig>, Bounds), Problem> {
        let (mut names, mut checked, mut sum) = (BTreeSet::new(), Vec::new(), Bounds::default());
        for child in children {
            let nameless = || Problem::at(child, format!("a queue below {} has no name", above.path));
            let text = child.value.name.as_deref().ok_or_else(nameless)?;
            let name = text.value.to_ascii_lowercase();
            if !is_queue_name(&name) {
                let cause =
                    format!("the queue name {:?} is not 1 to 64 letters, digits and _:#/@-", text.value);
                return Err(Problem::at(text, cause));
            } else if !names.insert(name.clone()) {
                let cause = format!("{} has two queues named {name}; names ignore case", above.path);
                return Err(Problem::at(text, cause));
            }
            let (queue, guaranteed) = self.queue(&name, child, &child.value.queues, above)?;
            for (resource, amount) in guaranteed.0 {
                *sum.0.entry(resource).or_default() += amount;
            }
            checked.push(queue);
        }
        Ok((checked, sum))
    }

    fn terms(
        &mut self,
        owner: &str,
        max_applications: Option<&Text>,
        resources: Option<&written::Resources>,
        properties: &Pairs,
    ) -> Result<Terms, Problem> {
        let mut terms = Terms { max_applications: count(owner, max_applications)?, ..Terms::default() };
        if let Some(resources) = resources {
            terms.guaranteed = bounds(owner, &resources.guaranteed, self.warnings)?;
            terms.max = bounds(owner, &resources.max, self.warnings)?;
            refuse_above(&resources.guaranteed, &terms.guaranteed, &terms.max, |more, max| {
                format!("{owner} is guaranteed {more}, more than its max of {max}")
            })?;
        }
        for (key, text) in &properties.0 {
            Arc::make_mut(&mut terms.properties.written).insert(key.clone(), text.value.clone());
            if let Err(cause) = set_property(&mut terms.properties, key, &text.value) {
                self.warnings.push(Problem::at(text, format!("{key} of {owner} has no effect: {cause}")));
            }
        }
        Ok(terms)
    }

    fn acl(&mut self, owner: &str, field: &str, text: Option<&Text>) -> Result<Acl, Problem> {
        let Some(text) = text else { return Ok(Acl::default()) };
        let problem = |cause: &str| Problem::at(text, format!("{field} of {owner}: {cause}"));
        let acl = values::acl(&text.value).map_err(|cause| problem(&cause))?;
        if text.value.contains(", ") {
            self.warnings.push(problem("the names after the space are groups, not more users"));
        }
        if !acl.everyone && (acl.users.contains("*") || acl.groups.contains("*")) {
            self.warnings.push(problem("* among other names admits nobody; write it alone"));
        }
        Ok(acl)
    }
}

fn check_against_ancestors(
    path: &str,
    at: &Spanned<written::Queue>,
    terms: &Terms,
    above: Ancestors<'_>,
) -> Result<(), Problem> {
    if let Some(resources) = &at.value.resources {
        if let Some((_, text)) =
            resources.guaranteed.0.iter().chain(&resources.max.0).find(|_| above.depth == 0)
        {
            return Err(Problem::at(text, "root may not have resources: its max is the sum of the nodes"));
        }
        refuse_above(&resources.max, &terms.max, above.max, |more, max| {
            format!("queue {path} has a max of {more}, more than the {max} that {} may use", above.path)
        })?;
    }
    let Some(most) = above.max_applications else { return Ok(()) };
    let cause =
        format!("queue {path} needs a maxapplications of at most {most}, which is that of {}", above.path);
    match (terms.max_applications, &at.value.maxapplications) {
        (Some(own), _) if own <= most => Ok(()),
        (_, Some(text)) => Err(Problem::at(text, cause)),
        (_, None) => Err(Problem::at(at, cause)),
    }
}

/// An error says why the property is left at its default.
fn set_property(properties: &mut Properties, key: &str, text: &str) -> Result<(), String> {
    fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
        let found = choices.iter().find(|it| it.0.eq_ignore_ascii_case(text)).map(|it| it.1);
        found.ok_or_else(|| format!("{text:?} is none of {}", choices.iter().map(|it| it.0).join(", ")))
    }
    use PreemptionPolicy::{Default, Disabled, Fence};
    match key {
        "application.sort.policy" => {
            properties.application_order = Some(one_of(text, &ApplicationOrder::NAMES)?);
        }
        "application.sort.priority" => {
            properties.priority_first = Some(one_of(text, &[("enabled", true), ("disabled", false)])?);
        }
        "priority.policy" => {
            properties.priority_fence = one_of(text, &[("default", false), ("fence", true)])?;
        }
        "priority.offset" => {
            properties.priority_offset =
                text.parse().map_err(|_| format!("{text:?} is not a 32-bit integer"))?;
        }
        "preemption.policy" => {
            properties.preemption =
                one_of(text, &[("default", Default), ("fence", Fence), ("disabled", Disabled)])?;
        }
        "preemption.priority" => {
            properties.priority_preempts = Some(one_of(text, &[("enabled", true), ("disabled", false)])?);
        }
        "preemption.delay" => properties.preemption_delay = Some(values::positive_duration(text)?),
        "quota.preemption.delay" => {
            let delay = trimtab::util::parse_duration(text)
                .ok_or_else(|| format!("{text:?} is not a duration, such as 30s"))?;
            properties.quota_preemption_delay = Some(delay);
        }
        "application.unschedasks.backoff" | "application.unschedasks.backoff.delay" => {
            return Err("a waiting pod is tried again only when something changes".into());
        }
        _ => return Err("it is not a known property".into()),
    }
    Ok(())
}

/// A `maxapplications`. Zero is the same as none.
pub(super) fn count(owner: &str, text: Option<&Text>) -> Result<Option<u64>, Problem> {
    let Some(text) = text else { return Ok(None) };
    let cause = || format!("maxapplications of {owner}: {:?} is not a whole number from 0", text.value);
    Ok(Some(text.value.parse().map_err(|_| Problem::at(text, cause()))?).filter(|count| *count > 0))
}

pub(super) fn resource(name: &str, at: &Text, warnings: &mut Vec<Problem>) -> Resource {
    let meant = match name.to_lowercase().as_str() {
        "cpu" | "cpus" | "vcore" | "vcores" => "vcore",
        "memory" => "memory",
        _ => name,
    };
    if meant != name {
        warnings
            .push(Problem::at(at, format!("{name} has no effect, since no pod asks for it; write {meant}")));
    }
    Resource::configured(name)
}

pub(super) fn check_resource_count(owner: &str, pairs: &Pairs) -> Result<(), Problem> {
    let too_many = |(_, text): &(_, Text)| {
        Problem::at(text, format!("{owner} lists more than {MAX_RESOURCES} resources"))
    };
    pairs.0.get(MAX_RESOURCES).map(too_many).map_or(Ok(()), Err)
}

pub(super) fn bounds(owner: &str, pairs: &Pairs, warnings: &mut Vec<Problem>) -> Result<Bounds, Problem> {
    check_resource_count(owner, pairs)?;
    let read = |(name, text): &(String, Text)| {
        let resource = resource(name, text, warnings);
        let amount = values::quantity(&resource, &text.value);
        Ok((resource, amount.map_err(|cause| Problem::at(text, format!("{name} of {owner}: {cause}")))?))
    };
    pairs.0.iter().map(read).collect::<Result<_, _>>().map(Bounds)
}

/// Refuses, on its line in `pairs`, an amount that is above its ceiling. `cause` is given both as text.
pub(super) fn refuse_above(
    pairs: &Pairs,
    amounts: &Bounds,
    ceiling: &Bounds,
    cause: impl FnOnce(String, String) -> String,
) -> Result<(), Problem> {
    let Some((resource, amount, bound)) = amounts.first_above(ceiling) else { return Ok(()) };
    let written = pairs.0.iter().find(|(name, _)| Resource::configured(name) == *resource);
    let line = written.map_or(0, |(_, text)| text.referenced.line());
    Err(Problem::on_line(line, cause(shown(resource, amount), resource.show(bound))))
}

fn shown(resource: &Resource, amount: Amount) -> String {
    format!("{} {}", resource.configured_name(), resource.show(amount))
}
