//! `trimtab check`: tells what each document of a file is, has it checked, and reports on the file's own lines.

mod fleet;
mod flink;
#[cfg(test)]
mod fuzz;
mod queues;
mod schema;
mod text;
mod yaml;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use trimtab_flink::check::Checker;
use trimtab_scheduler::api::{Application, OpportunisticResource};
use trimtab_scheduler::check::MAPS;

use self::{text::Document, yaml::Node};
use crate::{components::Component, problem::Verbatim, terminal};

#[derive(Args)]
pub struct Check {
    /// Queue files, the scheduler's ConfigMaps, the fleet's configurations, or manifests of our kinds; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    flink: crate::flink::Folders,
}

/// What documents are checked against.
struct Rules {
    crds: Vec<CustomResourceDefinition>,
    flink: Checker,
    /// The Flink clusters of the file at hand, by name.
    clusters: BTreeMap<String, Vec<serde_json::Value>>,
}

impl Rules {
    fn new(flink: Checker) -> Self {
        let crds = Component::ALL
            .into_iter()
            .flat_map(Component::crds)
            .chain([Application::crd(), OpportunisticResource::crd()])
            .collect();
        Self { crds, flink, clusters: BTreeMap::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Valid,
    Unchecked,
    Warning,
    Mistake,
}

struct Finding {
    verdict: Verdict,
    /// Within the document, from 1.
    line: Option<usize>,
    text: String,
}

impl Verdict {
    fn on(self, line: impl Into<Option<usize>>, text: impl Into<String>) -> Finding {
        Finding { verdict: self, line: line.into(), text: text.into() }
    }
}

/// The text of a file that a user wrote, in whichever encoding; `-` is standard input.
pub fn read(path: &Path) -> Result<String> {
    text::read(path).map_err(|mistake| anyhow!("{}: {}", path.display(), mistake.text))
}

/// As [`read`], for a file of one YAML document. What is wrong with its YAML is told as `check` tells it.
pub fn read_yaml(path: &Path) -> Result<String> {
    let text = read(path)?;
    if let Err(Finding { line, text: cause, .. }) = yaml::Reader::default().parse(&text) {
        bail!("{}: {}{cause}", path.display(), line.map_or(String::new(), |it| format!("line {it}: ")));
    }
    Ok(text)
}

impl Check {
    pub async fn execute(self) -> Result<()> {
        let mut rules = Rules::new(Checker::with_folders(&self.flink.all()).await?);
        for key in rules.flink.unhonoured() {
            terminal::note(&format!("warning: {key} has no effect in the Flink operator's configuration"));
        }
        let mut verdicts = Vec::new();
        for path in &self.files {
            let findings =
                text::read(path).map_or_else(|mistake| vec![mistake], |text| file(&text, &mut rules));
            for Finding { verdict, line, text } in findings {
                let place =
                    format!("{}{}", path.display(), line.map_or(String::new(), |it| format!(":{it}")));
                // A reader that has gone must not turn a later mistake into a success.
                match verdict {
                    Verdict::Valid => drop(terminal::print([format!("{place}: ok: {text}")])),
                    Verdict::Unchecked => drop(terminal::print([format!("{place}: not checked: {text}")])),
                    Verdict::Warning => terminal::note(&format!("{place}: warning: {text}")),
                    Verdict::Mistake => terminal::note(&format!("{place}: error: {text}")),
                }
                verdicts.push(verdict);
            }
        }
        if verdicts.contains(&Verdict::Mistake) {
            bail!(Verbatim(String::new()));
        } else if !verdicts.contains(&Verdict::Valid) {
            bail!(
                "nothing was checked: there is no queue file, ConfigMap of the scheduler or manifest of our kinds"
            );
        }
        Ok(())
    }
}

fn file(text: &str, rules: &mut Rules) -> Vec<Finding> {
    let mut all = Vec::new();
    let reader = yaml::Reader::default();
    let documents = text::documents(text).into_iter().take_while(|_| !reader.is_spent());
    let parsed: Vec<_> = documents.map(|it| (reader.parse(it.text), it)).collect();
    rules.clusters = flink::clusters(parsed.iter().filter_map(|(root, _)| root.as_ref().ok()?.as_ref()));
    for (root, document) in parsed {
        let findings = match root {
            Ok(Some(root)) => sort(&document, &root, rules),
            Ok(None) => Vec::new(),
            Err(mistake) => vec![mistake],
        };
        all.extend(
            findings
                .into_iter()
                .map(|it| Finding { line: it.line.map(|line| line + document.lines_before), ..it }),
        );
    }
    if all.is_empty() {
        all.push(Verdict::Unchecked.on(None, "it is empty"));
    }
    all
}

fn sort(document: &Document<'_>, root: &Node, rules: &Rules) -> Vec<Finding> {
    if root.get("kind").is_some() || root.get("apiVersion").is_some() {
        object(document, root, rules)
    } else if root.entries().is_empty() {
        vec![
            Verdict::Mistake
                .on(root.line, "this is neither a queue file, which has `partitions:`, nor a manifest"),
        ]
    } else if root.get("partitions").is_none() && root.entries().iter().any(|entry| entry.key.contains('.')) {
        queues::fragment(document, root)
    } else {
        queues::bare(document, root)
    }
}

fn object(document: &Document<'_>, node: &Node, rules: &Rules) -> Vec<Finding> {
    let (Some(version), Some(kind)) = (node.text_of("apiVersion"), node.text_of("kind")) else {
        return vec![Verdict::Mistake.on(node.line, "a manifest needs an apiVersion and a kind")];
    };
    let crds = &rules.crds;
    let name = node.get("metadata").and_then(|it| it.text_of("name")).unwrap_or_default();
    let title = format!("{kind} {name}").trim_end().to_owned();
    let group = version.split('/').next().unwrap_or_default();
    if let (true, Some(items)) = (kind.ends_with("List"), node.get("items")) {
        items.items().iter().flat_map(|item| object(document, item, rules)).collect()
    } else if let Some(findings) = fleet::check(document, node, &rules.crds) {
        findings
    } else if (version, kind) == ("v1", "ConfigMap") {
        queues::config_map(document, node, name)
    } else if version == "v1" && MAPS.contains(&name) {
        vec![Verdict::Mistake.on(node.line, format!("{name} must be of the kind ConfigMap, not {kind:?}"))]
    } else if let Some(crd) = crds.iter().find(|it| it.spec.group == group && it.spec.names.kind == kind) {
        let findings = schema::check(node, &title, crd);
        if group == flink::GROUP && findings.iter().all(|it| it.verdict == Verdict::Valid) {
            return flink::check(&rules.flink, node, &title, &rules.clusters);
        }
        queues::quota_terms(node, &title)
            .filter(|_| kind == "HierarchicalResourceQuota")
            .map_or(findings, |it| vec![it])
    } else if crds.iter().any(|it| it.spec.group == group) {
        vec![Verdict::Mistake.on(node.line, format!("{group} has no kind {kind}"))]
    } else if let Some(crd) = crds.iter().find(|it| it.spec.names.kind == kind) {
        vec![
            Verdict::Unchecked
                .on(node.line, format!("{title} is of {version}; ours is of {}", crd.spec.group)),
        ]
    } else {
        vec![Verdict::Unchecked.on(node.line, format!("{title} is not of our kinds"))]
    }
}
