//! Checks Flink's manifests by the operator's own rules.

use std::collections::BTreeMap;

use serde_json::Value;
use trimtab_console::check::{self, Finding, Manifest, Verdict, yaml::Node};

use crate::{
    api::{GROUP, Kind},
    check::{Checker, FieldError},
};

pub struct ManifestChecker {
    pub rules: Checker,
    /// The deployments of the current file, by name.
    pub clusters: BTreeMap<String, Vec<Value>>,
}

impl check::Checker for ManifestChecker {
    fn warnings(&self) -> Vec<String> {
        let warning = |key| format!("{key} has no effect in the Flink operator's configuration");
        self.rules.unsupported_keys().into_iter().map(warning).collect()
    }

    fn begin_file(&mut self, roots: &[&Node]) {
        self.clusters.clear();
        let objects =
            roots.iter().flat_map(|&it| it.get("items").map_or(std::slice::from_ref(it), Node::items));
        for cluster in
            objects.filter(|it| it.text_of("kind") == Some(Kind::Deployment.name())).map(Node::to_json)
        {
            let name = cluster["metadata"]["name"].as_str().unwrap_or_default();
            self.clusters.entry(name.into()).or_default().push(cluster);
        }
    }

    fn manifest(&self, manifest: &Manifest<'_>) -> Option<Vec<Finding>> {
        let fits =
            manifest.group == GROUP && manifest.check_schema()?.iter().all(|it| it.verdict == Verdict::Valid);
        fits.then(|| self.findings(manifest.node, &manifest.title))
    }
}

impl ManifestChecker {
    /// `object` must fit its schema.
    fn findings(&self, object: &Node, title: &str) -> Vec<Finding> {
        let mut manifest = object.to_json();
        if manifest["metadata"]["name"].is_null() {
            // The API server adds five characters to a `generateName`.
            manifest["metadata"]["name"] =
                format!("{}xxxxx", manifest["metadata"]["generateName"].as_str().unwrap_or_default()).into();
        }
        let clusters = manifest["spec"]["deploymentName"].as_str().and_then(|name| self.clusters.get(name));
        let finding = |verdict: Verdict, it: &FieldError| {
            verdict.on(line_of(object, &it.field), format!("{title}: {it}"))
        };
        match self.rules.check(&manifest, clusters.map_or(&[], Vec::as_slice)) {
            Err(invalid) => vec![finding(Verdict::Mistake, &invalid)],
            Ok(warnings) => {
                let warnings = warnings.iter().map(|it| finding(Verdict::Warning, it));
                warnings.chain([Verdict::Valid.on(object.line, title)]).collect()
            }
        }
    }
}

/// The line of the field, or of the nearest one around it. Keys may hold dots themselves.
fn line_of(node: &Node, field: &str) -> usize {
    let within = node.entries().iter().filter_map(|entry| {
        let rest =
            field.strip_prefix(&entry.key).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))?;
        Some((entry, rest.trim_start_matches('.')))
    });
    within.min_by_key(|(_, rest)| rest.len()).map_or(node.line, |(entry, rest)| {
        if rest.is_empty() { entry.line } else { line_of(&entry.value, rest) }
    })
}
