//! Checks the fleet's two configuration files and a rollout's strategy, and points an old `ControllerDeployment` to its converter.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use trimtab_console::check::{Checker, Finding, Manifest, Verdict, schema, yaml::Node};

use crate::{
    api::{Strategy, rules::Rules},
    config::{AgentConfig, HubConfig, Mistake},
};

pub struct FleetChecker;

impl Checker for FleetChecker {
    fn manifest(&self, manifest: &Manifest<'_>) -> Option<Vec<Finding>> {
        let Manifest { document, node, api_version, kind, crds, .. } = *manifest;
        let mistake =
            |Mistake { line, cause, .. }| vec![Verdict::Mistake.on(line.unwrap_or(node.line), cause)];
        let valid = |note: &str| {
            vec![Verdict::Valid.on(node.line, format!("{kind}{note}; unused sections are not checked"))]
        };
        Some(match kind {
            AgentConfig::KIND => match (seed_spec(node, crds), AgentConfig::parse(document.text)) {
                (mistakes, _) if !mistakes.is_empty() => mistakes,
                (_, Ok(config)) => valid(
                    &config
                        .seed_name()
                        .map_or(", which takes its Seed from joining".into(), |it| format!(" of {it}")),
                ),
                (_, Err(found)) => mistake(found),
            },
            HubConfig::KIND => HubConfig::parse(document.text).map_or_else(mistake, |_| valid("")),
            "ControllerDeployment" if api_version == "core.gardener.cloud/v1beta1" => {
                vec![Verdict::Mistake.on(
                    node.line,
                    "only v1 of ControllerDeployment is served; `trimtab fleet import` converts it",
                )]
            }
            "ControllerRegistration" => {
                let rollout = node.get("spec")?.get("deployment")?.get("rollout")?;
                let strategy: Strategy = serde_json::from_value(rollout.to_json()).ok()?;
                let cause = Rules::of(&strategy).err()?;
                vec![Verdict::Mistake.on(rollout.line, cause)]
            }
            _ => return None,
        })
    }
}

fn seed_spec(config: &Node, crds: &[CustomResourceDefinition]) -> Vec<Finding> {
    let seed =
        crds.iter().find(|crd| crd.spec.names.kind == "Seed").and_then(|crd| crd.spec.versions.first());
    let wanted =
        seed.and_then(|it| it.schema.as_ref()?.open_api_v3_schema.as_ref()?.properties.as_ref()?.get("spec"));
    let mut mistakes = Vec::new();
    if let Some((spec, wanted)) = config.get("seedConfig").and_then(|seed| seed.get("spec")).zip(wanted) {
        schema::walk(spec, wanted, "seedConfig.spec", &mut mistakes);
    }
    mistakes.into_iter().map(|(line, cause)| Verdict::Mistake.on(line, cause)).collect()
}
