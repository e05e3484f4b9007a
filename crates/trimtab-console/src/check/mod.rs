//! Checks files without a cluster: against the CRDs' schemas, and then by each component's own rules.
#![expect(missing_docs, reason = "the names say enough")]

pub mod schema;
pub mod text;
pub mod yaml;

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use self::{text::Document, yaml::Node};

const UNKNOWN: &str = "this is neither a queue file, which has `partitions:`, nor a manifest";

/// A component's rules. Each method gives `None` for a document that it leaves to others.
pub trait Checker {
    /// Warnings about the checker's own configuration.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether a document that is no manifest is plainly meant for this component, and so is checked when a folder has it.
    fn recognizes(&self, _root: &Node) -> bool {
        false
    }

    /// Checks a document that has neither an `apiVersion` nor a `kind`.
    fn configuration(&self, _document: &Document<'_>, _root: &Node) -> Option<Vec<Finding>> {
        None
    }

    /// Shows the checker all documents of a file, before any of them is checked.
    fn begin_file(&mut self, _roots: &[&Node]) {}

    /// Checks an object. One that no checker takes is checked against its schema alone.
    fn manifest(&self, manifest: &Manifest<'_>) -> Option<Vec<Finding>>;
}

/// One object in a file.
pub struct Manifest<'a> {
    pub document: &'a Document<'a>,
    pub node: &'a Node,
    pub api_version: &'a str,
    pub group: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    /// The kind and name, for messages.
    pub title: String,
    /// Those of all components.
    pub crds: &'a [CustomResourceDefinition],
}

impl Manifest<'_> {
    /// Checks it against its schema, if it is of one of our kinds.
    pub fn check_schema(&self) -> Option<Vec<Finding>> {
        let crd =
            self.crds.iter().find(|it| it.spec.group == self.group && it.spec.names.kind == self.kind)?;
        Some(schema::check(self.node, &self.title, crd))
    }
}

/// The result of checking a document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Valid,
    Unchecked,
    Warning,
    Mistake,
}

/// One line of the report.
pub struct Finding {
    pub verdict: Verdict,
    /// Within the document, from 1.
    pub line: Option<usize>,
    pub text: String,
}

impl Verdict {
    pub fn on(self, line: impl Into<Option<usize>>, text: impl Into<String>) -> Finding {
        Finding { verdict: self, line: line.into(), text: text.into() }
    }
}

/// The text of a file that a user wrote, in whichever encoding; `-` is standard input.
pub fn read(path: &Path) -> Result<String> {
    text::read(path).map_err(|mistake| anyhow!("{}: {}", path.display(), mistake.text))
}

/// As [`read`], for a file of one YAML document. A syntax error has the same message as in `check`.
pub fn read_yaml(path: &Path) -> Result<String> {
    let text = read(path)?;
    if let Err(Finding { line, text: cause, .. }) = yaml::parse(&yaml::reader(), &text) {
        bail!("{}: {}{cause}", path.display(), line.map_or(String::new(), |it| format!("line {it}: ")));
    }
    Ok(text)
}

/// What documents are checked against.
#[derive(Default)]
pub struct Rules {
    pub crds: Vec<CustomResourceDefinition>,
    pub checkers: Vec<Box<dyn Checker>>,
}

/// Checks every document of a file. The findings have the file's line numbers.
pub fn file(text: &str, rules: &mut Rules) -> Vec<Finding> {
    check_documents(text, rules, dispatch)
}

/// As [`file()`], for one that the user did not name. It may well be another program's configuration.
pub fn file_in_folder(text: &str, rules: &mut Rules) -> Vec<Finding> {
    check_documents(text, rules, |document, root, rules| {
        let is_manifest = root.get("kind").is_some()
            || (root.get("apiVersion").is_some() && root.get("metadata").is_some());
        if is_manifest || rules.checkers.iter().any(|it| it.recognizes(root)) {
            dispatch(document, root, rules)
        } else {
            vec![Verdict::Unchecked.on(root.line, UNKNOWN)]
        }
    })
}

fn check_documents(
    text: &str,
    rules: &mut Rules,
    check: fn(&Document<'_>, &Node, &Rules) -> Vec<Finding>,
) -> Vec<Finding> {
    let mut all = Vec::new();
    let (reader, lenient) = (yaml::reader(), yaml::reader().last_key_wins());
    // Once a document has exceeded the file's limits, every later one would too.
    let documents =
        text::documents(text).into_iter().take_while(|_| !reader.is_spent() && !lenient.is_spent());
    let parse = |text| match yaml::parse(&reader, text) {
        // A text that only the lenient reader takes has a repeated key.
        Err(mistake) if !reader.is_spent() => match yaml::parse(&lenient, text) {
            Ok(root) => (Ok(root), mistake.line),
            Err(_) => (Err(mistake), None),
        },
        root => (root, None),
    };
    let parsed: Vec<_> = documents.map(|it| (parse(it.text), it)).collect();
    let roots: Vec<_> = parsed.iter().filter_map(|((root, _), _)| root.as_ref().ok()?.as_ref()).collect();
    for checker in &mut rules.checkers {
        checker.begin_file(&roots);
    }
    for ((root, repeated), document) in parsed {
        let mut findings = match root {
            Ok(Some(root)) => check(&document, &root, rules),
            Ok(None) => Vec::new(),
            Err(mistake) => vec![mistake],
        };
        // What is not read by kubectl, such as a queue file, has refused the key itself.
        if repeated.is_some()
            && !findings.iter().any(|it| it.verdict == Verdict::Mistake && it.line == repeated)
        {
            findings.insert(
                0,
                Verdict::Warning.on(repeated, "this key is repeated; kubectl takes its last value"),
            );
        }
        let in_file = |it: Finding| Finding { line: it.line.map(|line| line + document.lines_before), ..it };
        all.extend(findings.into_iter().map(in_file));
    }
    if all.is_empty() {
        all.push(Verdict::Unchecked.on(None, "it is empty"));
    }
    all
}

fn dispatch(document: &Document<'_>, root: &Node, rules: &Rules) -> Vec<Finding> {
    if root.get("kind").is_some() || root.get("apiVersion").is_some() {
        return object(document, root, rules);
    }
    let findings = rules.checkers.iter().find_map(|it| it.configuration(document, root));
    findings.unwrap_or_else(|| vec![Verdict::Mistake.on(root.line, UNKNOWN)])
}

fn object(document: &Document<'_>, node: &Node, rules: &Rules) -> Vec<Finding> {
    let (Some(api_version), Some(kind)) = (node.text_of("apiVersion"), node.text_of("kind")) else {
        return vec![Verdict::Mistake.on(node.line, "a manifest needs an apiVersion and a kind")];
    };
    if let (true, Some(items)) = (kind.ends_with("List"), node.get("items")) {
        return items.items().iter().flat_map(|item| object(document, item, rules)).collect();
    }
    let name = node.get("metadata").and_then(|it| it.text_of("name")).unwrap_or_default();
    let title = format!("{kind} {name}").trim_end().to_owned();
    let (group, crds) = (api_version.split('/').next().unwrap_or_default(), &rules.crds);
    let manifest = Manifest { document, node, api_version, group, kind, name, title, crds };
    let (title, by_rules) = (&manifest.title, rules.checkers.iter().find_map(|it| it.manifest(&manifest)));
    if let Some(findings) = by_rules.or_else(|| manifest.check_schema()) {
        findings
    } else if crds.iter().any(|it| it.spec.group == group) {
        vec![Verdict::Mistake.on(node.line, format!("{group} has no kind {kind}"))]
    } else if let Some(crd) = crds.iter().find(|it| it.spec.names.kind == kind) {
        let ours = &crd.spec.group;
        let cause = format!("{title} has the apiVersion {api_version}, and Trimtab's {kind} is in {ours}");
        vec![Verdict::Unchecked.on(node.line, cause)]
    } else {
        vec![Verdict::Unchecked.on(node.line, format!("{title} is not one of Trimtab's kinds"))]
    }
}
