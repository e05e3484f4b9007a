//! Writes the chart's roles and CRDs from what `trimtab install --dry-run` prints.
//!
//! Each component is printed plainly, and then once with each flag. An object or a rule that a flag adds, or takes away,
//! goes under the condition that stands for that flag. The tests of the chart check flags in combination.

use std::{env, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::command::{make_folder, output, remove_folder, write};

/// A flag of `install`, and the value that stands for it.
struct Choice {
    flag: &'static str,
    /// The action that opens a block for what the flag adds.
    adds: &'static str,
    /// The same for what it takes away.
    removes: String,
}

fn choices(component: &str) -> Vec<Choice> {
    let choice = |flag, adds: &'static str| {
        let value = adds.rsplit(' ').next().unwrap_or_default();
        Choice { flag, adds, removes: format!("if not {value}") }
    };
    match component {
        "tenancy" => vec![
            choice("--tenants-edit-quotas", "if $.Values.tenancy.tenantsEditQuotas"),
            // The value's default is the flag's, `*.*`, so that an empty list can mean what it says.
            Choice {
                flag: "--propagate-only=some-resource.some-group",
                adds: "range $.Values.tenancy.propagateOnly",
                removes: NEVER.into(),
            },
        ],
        "scheduler" => vec![
            choice("--application-crd", "if $.Values.scheduler.applicationCrd"),
            choice("--publish-idle-cpus", "if $.Values.scheduler.publishIdleCpus"),
            choice("--scheduler-config-namespace=some-namespace", "with $.Values.scheduler.configNamespace"),
        ],
        "flink" => vec![choice("--flink-namespaces=some-namespace", "range $.Values.flink.namespaces")],
        _ => Vec::new(),
    }
}

const NEVER: &str = "if false";

/// The stand-ins that the flags are given, as JSON, and what the template has in their place.
const STAND_INS: [(&str, &str); 5] = [
    (r#""our-namespace""#, "{{ quote $.Release.Namespace }}"),
    (r#""our-account""#, "{{ $account }}"),
    (r#""some-namespace""#, "{{ quote . }}"),
    (r#""some-resource""#, r#"{{ (splitn "." 2 .)._0 | quote }}"#),
    (r#""some-group""#, r#"{{ (splitn "." 2 .)._1 | default "" | quote }}"#),
];

/// These stay when the release goes: the first two hold users' data, and the policy confines the members of a fleet,
/// whose roles stay too.
const KEPT: [&str; 4] = [
    "CustomResourceDefinition",
    "Namespace",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
];

pub fn generate(trimtab: Option<&Path>) -> Result<()> {
    let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("../charts/trimtab");
    let components = [
        ("tenancy", "tenancy"),
        ("scheduler", "scheduler"),
        ("flink", "flink"),
        ("fleet-hub", "fleetHub"),
        ("fleet-agent", "fleetAgent"),
    ];
    let mut files = Vec::new();
    for (component, key) in components {
        let (plain, choices) = (installation(trimtab, component, None)?, choices(component));
        let mut variants = Vec::new();
        for choice in &choices {
            variants.push((choice, installation(trimtab, component, Some(choice.flag))?));
        }
        let mut text = format!(
            "{{{{- /* Written by `cargo xtask chart`. Change the component's Rust code, and not this file. */}}}}\n\
             {{{{- if .Values.{key}.enabled }}}}\n\
             {{{{- $account := include \"trimtab.process\" (list $ \"{component}\") }}}}\n"
        );
        let is_same = |a: &Value, b: &Value| a["kind"] == b["kind"] && a["metadata"] == b["metadata"];
        for (action, object) in merge(&plain, &variants, is_same)? {
            let rules = |object: &Value| object["rules"].as_array().cloned().unwrap_or_default();
            let twins = variants.iter().filter(|_| action.is_none()).filter_map(|(choice, objects)| {
                Some((*choice, rules(objects.iter().find(|it| is_same(it, &object))?)))
            });
            let rules = merge(&rules(&object), &twins.collect::<Vec<_>>(), Value::eq)?;
            text += &within(action, &document(&object, &rules, &mut files)?);
        }
        let text = STAND_INS.iter().fold(text, |text, (stand_in, action)| text.replace(stand_in, action));
        files.push((format!("templates/generated/{component}.yaml"), text + "{{- end }}\n"));
    }
    for folder in ["templates/generated", "definitions"] {
        remove_folder(&chart.join(folder))?;
        make_folder(chart.join(folder))?;
    }
    files.into_iter().try_for_each(|(path, text)| write(chart.join(path), text))
}

/// A component's objects, without our namespace and service account, which the chart makes in its own way.
fn installation(trimtab: Option<&Path>, component: &str, flag: Option<&str>) -> Result<Vec<Value>> {
    let mut command = trimtab.map_or_else(cargo_run, Command::new);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("TRIMTAB_")) {
        command.env_remove(name);
    }
    command.args([
        "install",
        "--dry-run",
        "--output=json",
        "--namespace=our-namespace",
        "--components",
        component,
    ]);
    let mut list: Value = serde_json::from_str(&output(command.args(flag))?)?;
    let mut objects: Vec<Value> = serde_json::from_value(list["items"].take())?;
    objects.retain(|it| it["kind"] != "ServiceAccount" && it["metadata"]["name"] != "our-namespace");
    for object in &mut objects {
        let subjects = object.get_mut("subjects").and_then(Value::as_array_mut).into_iter().flatten();
        subjects
            .filter(|it| it["namespace"] == "our-namespace")
            .for_each(|it| it["name"] = json!("our-account"));
        if KEPT.iter().any(|kind| object["kind"] == *kind) {
            object["metadata"]["annotations"]["helm.sh/resource-policy"] = json!("keep");
        }
    }
    Ok(objects)
}

fn cargo_run() -> Command {
    let mut cargo = crate::command::cargo();
    cargo.args(["run", "--quiet", "--locked", "--package", "trimtab-cli", "--bin", "trimtab", "--"]);
    cargo
}

/// An item, and the action that it is under, if any.
type Guarded<'a> = (Option<&'a str>, Value);

/// The items of `plain`, and then those that each choice adds.
fn merge<'a>(
    plain: &[Value],
    variants: &[(&'a Choice, Vec<Value>)],
    is_same: impl Fn(&Value, &Value) -> bool,
) -> Result<Vec<Guarded<'a>>> {
    let lacks = |items: &[Value], item: &Value| !items.iter().any(|it| is_same(it, item));
    let mut merged = Vec::new();
    for item in plain {
        let mut removers = variants.iter().filter(|(_, items)| lacks(items, item));
        merged.push((removers.next().map(|(choice, _)| choice.removes.as_str()), item.clone()));
        ensure!(removers.next().is_none(), "two flags take away {item}, which the chart cannot say");
    }
    for (choice, items) in variants {
        merged.extend(items.iter().filter(|it| lacks(plain, it)).map(|it| (Some(choice.adds), it.clone())));
    }
    merged.retain(|(action, _)| *action != Some(NEVER));
    Ok(merged)
}

fn within(action: Option<&str>, text: &str) -> String {
    action.map_or_else(|| text.into(), |action| format!("{{{{- {action} }}}}\n{text}{{{{- end }}}}\n"))
}

/// An object's part of the template. A CRD goes to a file of its own, and not to Helm's `crds`, which it never upgrades.
fn document(object: &Value, rules: &[Guarded], files: &mut Vec<(String, String)>) -> Result<String> {
    let name = &object["metadata"]["name"];
    if object["kind"] == "CustomResourceDefinition" {
        let path = format!("definitions/{}.json", name.as_str().context("a CRD has no name")?);
        let text = format!("---\n{{{{ $.Files.Get \"{path}\" }}}}\n");
        files.push((path, format!("{object:#}\n")));
        return Ok(within(Some("if $.Values.crds.install"), &text));
    }
    let mut lines = vec!["---\n".to_owned()];
    let fields = object.as_object().into_iter().flatten().filter(|(field, _)| *field != "rules");
    lines.extend(fields.map(|(field, value)| format!("{field}: {value}\n")));
    lines.extend(object.get("rules").map(|_| "rules:\n".into()));
    for run in rules.chunk_by(|a, b| a.0 == b.0) {
        let rules: Vec<_> = run.iter().map(|(_, rule)| format!("  - {rule}\n")).collect();
        lines.push(within(run[0].0, &rules.concat()));
    }
    let name = if name == "some-namespace" { ".".into() } else { name.to_string() };
    let is_ours = format!("if include \"trimtab.makesNamespace\" (list $ {name})");
    Ok(within((object["kind"] == "Namespace").then_some(&is_ours), &lines.concat()))
}
