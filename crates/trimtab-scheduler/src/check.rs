//! The scheduler's part of `trimtab check`: each form of its configuration, with problems on the file's own lines.

mod workloads;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Map, Value, json};
use trimtab_api::hnc;
use trimtab_console::check::{
    Checker, Finding, Manifest, Verdict,
    text::Document,
    yaml::{Content, Entry, Node},
};

use crate::{
    config::{Config, MAPS, Problem},
    facts::{TenantTerms, TermProblem},
};

pub struct QueueChecker;

/// The keys of the ConfigMap, and where they are, in the values of YuniKorn's chart or of ours.
fn chart_values(root: &Node) -> Option<(&'static str, &Node)> {
    let at = |path: &'static str| Some((path, path.split('.').try_fold(root, Node::get)?));
    let is_map = |(_, node): &(_, &Node)| node.is_null() || matches!(node.content, Content::Map(_));
    ["yunikornDefaults", "scheduler.config"].into_iter().filter_map(at).find(is_map)
}

impl Checker for QueueChecker {
    fn recognizes(&self, root: &Node) -> bool {
        let is_ours = |it: &Entry| it.key == "partitions" || it.key.starts_with("queues.yaml");
        root.entries().iter().any(is_ours) || chart_values(root).is_some()
    }

    fn configuration(&self, document: &Document<'_>, root: &Node) -> Option<Vec<Finding>> {
        root.entries().first()?;
        if let Some((path, map)) = chart_values(root) {
            return Some(keys(
                document,
                [map.entries(), &[]],
                Verdict::Valid.on(map.line, format!("{path}, of a chart's values")),
            ));
        }
        if is_bare_keys(root) {
            let valid = Verdict::Valid.on(root.line, format!("keys for the ConfigMap {}", MAPS[1]));
            return Some(keys(document, [root.entries(), &[]], valid));
        }
        let place = |verdict: Verdict, problem: Problem| verdict.on(problem.line, problem.cause);
        let valid = Verdict::Valid.on(root.line, "a queue file");
        Some(report(Config::from_queue_text(document.text), place, valid))
    }

    fn manifest(&self, manifest: &Manifest<'_>) -> Option<Vec<Finding>> {
        let Manifest { document, node, api_version, group, kind, name, .. } = *manifest;
        match (api_version, kind) {
            ("v1", "ConfigMap") => Some(config_map(document, node, name)),
            ("v1", _) if MAPS.contains(&name) => Some(vec![
                Verdict::Mistake.on(node.line, format!("{name} must be of the kind ConfigMap, not {kind:?}")),
            ]),
            (_, "HierarchicalResourceQuota") if group == hnc::names::GROUP => {
                Some(vec![quota_terms(node, &manifest.title)?])
            }
            // Our other kinds have pod templates too, which their own components check.
            _ if manifest.crds.iter().any(|it| it.spec.group == group) => None,
            _ => workloads::check(node, &manifest.title),
        }
    }
}

/// Whether a document is the `data` of a ConfigMap, without the ConfigMap.
pub fn is_bare_keys(root: &Node) -> bool {
    root.get("partitions").is_none() && root.entries().iter().any(|entry| entry.key.contains('.'))
}

fn config_map(document: &Document<'_>, map: &Node, name: &str) -> Vec<Finding> {
    const FIELDS: [&str; 6] = ["apiVersion", "kind", "metadata", "data", "binaryData", "immutable"];
    let sections = ["data", "binaryData"].map(|field| map.get(field).map_or(&[][..], Node::entries));
    let is_read = MAPS.contains(&name);
    if !is_read && !sections.into_iter().flatten().any(|entry| entry.key.starts_with("queues.yaml")) {
        return vec![Verdict::Unchecked.on(map.line, format!("ConfigMap {name} is not the scheduler's"))];
    } else if name.is_empty() {
        return vec![
            Verdict::Mistake.on(map.line, format!("metadata.name is missing; it should be {}", MAPS[1])),
        ];
    }
    for Entry { key, line, value } in map.entries() {
        if !FIELDS.contains(&key.as_str()) {
            return vec![Verdict::Mistake.on(*line, format!("a ConfigMap has no field `{key}`"))];
        } else if FIELDS[3..5].contains(&key.as_str())
            && !value.is_null()
            && !matches!(value.content, Content::Map(_))
        {
            return vec![Verdict::Mistake.on(*line, format!("`{key}` must be a map of keys to text"))];
        }
    }
    let mut findings = keys(document, sections, Verdict::Valid.on(map.line, format!("ConfigMap {name}")));
    if !is_read {
        let cause = format!("the scheduler reads only the ConfigMaps {}, not {name:?}", MAPS.join(" and "));
        findings.insert(0, Verdict::Warning.on(map.line, cause));
    }
    findings
}

/// `sections` are the `data` and the `binaryData`.
fn keys(document: &Document<'_>, sections: [&[Entry]; 2], valid: Finding) -> Vec<Finding> {
    let entries = || sections.into_iter().flatten();
    if let Some(entry) = entries().find(|entry| entry.value.text().is_none() && !entry.value.is_null()) {
        let remedy = match entry.value.content {
            Content::Scalar(_) => "put it in quotes",
            _ => "write | after the colon",
        };
        return vec![
            Verdict::Mistake.on(entry.line, format!("the value of {} must be text; {remedy}", entry.key)),
        ];
    }
    let texts = |section: &[Entry]| -> Map<String, Value> {
        section.iter().map(|it| (it.key.clone(), it.value.text().unwrap_or_default().into())).collect()
    };
    let mut binary = texts(sections[1]);
    // Base64 is often wrapped, and the API server does not mind.
    binary.values_mut().for_each(|it| *it = it.as_str().unwrap_or_default().replace('\n', "").into());
    let map = json!({ "data": texts(sections[0]), "binaryData": binary });
    let map = match serde_json::from_value::<ConfigMap>(map) {
        Ok(map) => map,
        Err(error) => {
            let line = sections[1].first().map(|entry| entry.line);
            return vec![Verdict::Mistake.on(line, format!("binaryData must be base64: {error}"))];
        }
    };
    let lines: Vec<_> = document.text.lines().collect();
    let by_key: std::collections::HashMap<_, _> =
        entries().map(|it| (&it.key, (it, block_start(&lines, it)))).collect();
    let place =
        |verdict: Verdict, Problem { key, line, cause, .. }| match (key.and_then(|it| by_key.get(&it)), line)
        {
            (Some((_, Some(start))), Some(line)) => verdict.on(start + line, cause),
            (Some((entry, None)), Some(line)) => {
                verdict.on(entry.line, format!("line {line} of {}: {cause}", entry.key))
            }
            (Some((entry, _)), None) => verdict.on(entry.line, format!("{}: {cause}", entry.key)),
            (None, _) => verdict.on(None, cause),
        };
    report(Config::from_maps(None, Some(&map)), place, valid)
}

/// How many lines come before a value's text, if that is in the file line for line. A quoted one is not.
fn block_start(lines: &[&str], entry: &Entry) -> Option<usize> {
    let text = entry.value.text().filter(|text| text.contains('\n'))?;
    let is_at = |start: &usize| {
        let mut rest = lines.iter().skip(*start);
        text.lines().all(|line| rest.next().is_some_and(|written| written.trim() == line.trim()))
    };
    [entry.line, entry.line + 1].into_iter().find(is_at)
}

fn report(
    outcome: Result<Config, Problem>,
    place: impl Fn(Verdict, Problem) -> Finding,
    valid: Finding,
) -> Vec<Finding> {
    match outcome {
        Ok(Config { warnings, .. }) => {
            let valid = warnings.iter().all(|it| !it.is_tolerated).then_some(valid);
            let verdict = |it: &Problem| if it.is_tolerated { Verdict::Mistake } else { Verdict::Warning };
            warnings.into_iter().map(|it| place(verdict(&it), it)).chain(valid).collect()
        }
        Err(mistake) => vec![place(Verdict::Mistake, mistake)],
    }
}

/// The first mistake in the annotations by which a quota gives its queue's terms.
fn quota_terms(quota: &Node, title: &str) -> Option<Finding> {
    let annotations = quota.get("metadata")?.get("annotations")?;
    let pairs = annotations.entries().iter().filter_map(|it| Some((it.key.as_str(), it.value.text()?)));
    let problem = TenantTerms::annotated(pairs).problem?;
    let is_it = |it: &&Entry| matches!(&problem, TermProblem::Annotation { key, .. } if *key == it.key);
    let line = annotations.entries().iter().find(is_it).map(|it| it.line);
    Some(Verdict::Mistake.on(line, format!("{title}: {problem}")))
}
