//! Fills a deployment's values from the Secrets and ConfigMaps that they refer to. No message quotes their content.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::revision::{Values, overlay};
use crate::{
    api::{Opaque, SourceKind, ValuesSource, names},
    config,
};

/// The role of the objects that values may refer to.
pub(crate) const ROLE: &str = "resource-reference";

/// The content of a key of an object with that role, by the object's kind and name.
pub(crate) type Lookup<'a> = dyn Fn(SourceKind, &str, &str) -> Option<Vec<u8>> + Sync + 'a;

#[derive(Deserialize)]
struct ResourceRef {
    kind: SourceKind,
    name: String,
}

pub(super) struct Resolver<'a> {
    pub(super) resources: &'a [Opaque],
    pub(super) lookup: &'a Lookup<'a>,
}

impl Resolver<'_> {
    pub(super) fn values(&self, files: &[ValuesSource], inline: Option<&Opaque>) -> Result<Values, String> {
        let (mut values, mut hidden) = (json!({}), BTreeSet::new());
        for (at, source) in files.iter().enumerate() {
            let mut file = self.file(source).map_err(|cause| format!("valuesFrom[{at}]: {cause}"))?;
            if source.kind == SourceKind::Secret {
                each_text(&mut file, &mut |text| {
                    hidden.insert(text.clone());
                    Ok(())
                })?;
            }
            overlay(&mut values, file);
        }
        let mut inline = json!(inline.cloned().unwrap_or_default());
        each_text(&mut inline, &mut |text| {
            self.fill(text, &mut hidden).map_err(|cause| format!("values: {cause}"))
        })?;
        overlay(&mut values, inline);
        Ok(Values { values, hidden })
    }

    fn text(&self, kind: SourceKind, name: &str, key: &str) -> Result<String, String> {
        let content = (self.lookup)(kind, name, key).ok_or_else(|| {
            format!(
                "there is no {kind:?} garden/{name} with the key {key} and the label {}={ROLE}",
                names::ROLE
            )
        })?;
        String::from_utf8(content)
            .map_err(|_| format!("the key {key} of the {kind:?} garden/{name} is not UTF-8"))
    }

    fn file(&self, ValuesSource { kind, name, key }: &ValuesSource) -> Result<Value, String> {
        let key = key.as_deref().unwrap_or("values.yaml");
        let mistake = |cause: &str| format!("the key {key} of the {kind:?} garden/{name} {cause}");
        let documents = config::documents(&self.text(*kind, name, key)?).map_err(|it| {
            mistake(&it.line.map_or("is not YAML".into(), |line| format!("is not YAML, at line {line}")))
        })?;
        let mut values = json!({});
        for document in documents.into_iter().filter(|it| !it.is_null()) {
            if !document.is_object() {
                return Err(mistake("is not a map of values"));
            }
            overlay(&mut values, document);
        }
        Ok(values)
    }

    /// Replaces each `{{ .resources.NAME.data.KEY }}`. Other braces stay, for the chart's own `tpl`.
    fn fill(&self, text: &mut String, hidden: &mut BTreeSet<String>) -> Result<(), String> {
        let mut filled = String::new();
        let mut rest = text.as_str();
        while let Some((before, after)) = rest.split_once("}}") {
            let found =
                before.rsplit_once("{{").and_then(|(before, inside)| Some((before, reference(inside)?)));
            rest = after;
            let Some((before, (name, key))) = found else {
                filled.extend([before, "}}"]);
                continue;
            };
            let declared = self.resources.iter().find(|it| it.0.get("name").is_some_and(|it| it == name));
            let declared = declared.ok_or_else(|| format!("resources has no entry named {name:?}"))?;
            let target = declared.0.get("resourceRef").and_then(|it| ResourceRef::deserialize(it).ok());
            let target = target
                .ok_or_else(|| format!("the resource {name:?} must refer to a Secret or a ConfigMap"))?;
            let content = self.text(target.kind, &target.name, key)?;
            filled.extend([before, &content]);
            hidden.extend((target.kind == SourceKind::Secret).then_some(content));
        }
        *text = filled + rest;
        Ok(())
    }
}

/// The name and key in `.resources.NAME.data.KEY`.
fn reference(inside: &str) -> Option<(&str, &str)> {
    inside.trim().strip_prefix(".resources.")?.split_once(".data.")
}

fn each_text(
    value: &mut Value,
    visit: &mut impl FnMut(&mut String) -> Result<(), String>,
) -> Result<(), String> {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().try_for_each(|it| each_text(it, visit)),
        Value::Object(fields) => fields.values_mut().try_for_each(|it| each_text(it, visit)),
        _ => Ok(()),
    }
}
