//! A changed queue file or quota: from a user's file to what is sent to the leader, and from there to the core's input.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::Key;
use trimtab_api::hnc;
use trimtab_console::check::{self, Checker, Finding, Manifest, Rules, text::Document, yaml::Node};

use crate::{
    config::{Config, MAPS},
    dialects::Core,
    facts::TenantTerms,
    model::Input,
};

/// What is to be tried.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Proposal {
    /// Queue files, of which there may be one. It replaces the one in force, and the other settings stay.
    pub queue_files: Vec<String>,
    /// Each replaces the scheduler's ConfigMap of its name.
    pub config_maps: Vec<Value>,
    /// Each replaces the hierarchical quota of its name, or is added.
    pub quotas: Vec<Value>,
}

/// A user's file, as read.
#[derive(Default)]
pub struct ProposalFile {
    /// Meaningless if a finding is a mistake.
    pub proposal: Proposal,
    /// Those of `trimtab check`.
    pub findings: Vec<Finding>,
    /// The kinds and names of the objects that are no part of the proposal.
    pub ignored: Vec<String>,
}

/// Takes note of each document, and leaves the checking to the other checkers.
struct Collector(Rc<RefCell<ProposalFile>>);

impl Checker for Collector {
    fn configuration(&self, document: &Document<'_>, root: &Node) -> Option<Vec<Finding>> {
        let proposal = &mut self.0.borrow_mut().proposal;
        if crate::check::is_bare_keys(root) {
            proposal.config_maps.push(json!({ "metadata": { "name": MAPS[1] }, "data": root.to_json() }));
        } else {
            proposal.queue_files.push(document.text.into());
        }
        None
    }

    fn manifest(&self, manifest: &Manifest<'_>) -> Option<Vec<Finding>> {
        let ProposalFile { proposal, ignored, .. } = &mut *self.0.borrow_mut();
        match (manifest.group, manifest.kind) {
            ("v1", "ConfigMap") if MAPS.contains(&manifest.name) => {
                proposal.config_maps.push(manifest.node.to_json());
            }
            (hnc::names::GROUP, "HierarchicalResourceQuota") => proposal.quotas.push(manifest.node.to_json()),
            _ => ignored.push(manifest.title.clone()),
        }
        None
    }
}

impl ProposalFile {
    /// Reads any form that `trimtab check` does. A quota that names no namespace is in `namespace`.
    pub fn read(text: &str, mut rules: Rules, namespace: &str) -> Self {
        let collected = Rc::<RefCell<Self>>::default();
        rules.checkers.insert(0, Box::new(Collector(collected.clone())));
        let findings = check::file(text, &mut rules);
        let mut file = Self { findings, ..collected.take() };
        for metadata in
            file.proposal.quotas.iter_mut().filter_map(|it| it.get_mut("metadata")?.as_object_mut())
        {
            metadata.entry("namespace").or_insert_with(|| namespace.into());
        }
        file
    }
}

/// What a proposal is laid over.
pub(crate) struct Setting {
    /// As they are stored, in the order of [`MAPS`].
    pub maps: [Option<ConfigMap>; 2],
    pub config_namespace: String,
    pub follows_tenants: bool,
}

/// A proposal, checked.
#[derive(Default)]
pub(crate) struct Change {
    pub config: Option<Arc<Config>>,
    pub quotas: Vec<(Key, TenantTerms)>,
    pub warnings: Vec<String>,
}

fn config_map(object: &Value) -> Result<ConfigMap, String> {
    let mut object =
        json!({ "metadata": object["metadata"], "data": object["data"], "binaryData": object["binaryData"] });
    // Base64 is often wrapped, and the API server does not mind.
    for value in object["binaryData"].as_object_mut().into_iter().flat_map(|it| it.values_mut()) {
        *value = value.as_str().unwrap_or_default().replace('\n', "").into();
    }
    serde_json::from_value(object).map_err(|error| format!("a ConfigMap cannot be read: {error}"))
}

impl Proposal {
    /// Whether there is nothing to try.
    pub fn is_empty(&self) -> bool {
        self.queue_files.is_empty() && self.config_maps.is_empty() && self.quotas.is_empty()
    }

    fn config(&self, mut setting: Setting, current: &Config) -> Result<Option<Config>, String> {
        // The webhook would refuse these.
        let admitted = |config: Config| {
            let added = config.added_mistakes(Some(current)).next().map(ToString::to_string);
            added.map_or(Ok(Some(config)), Err)
        };
        match (&self.queue_files[..], self.config_maps.is_empty()) {
            ([], true) => return Ok(None),
            ([text], true) => {
                let Config { partition, warnings, queue_text, .. } =
                    Config::from_queue_text(text).map_err(|it| it.to_string())?;
                return admitted(Config { partition, warnings, queue_text, ..current.clone() });
            }
            ([], false) => {}
            _ => {
                return Err(
                    "there is more than one queue file or ConfigMap to replace the queues with".into()
                );
            }
        }
        for object in &self.config_maps {
            let map = config_map(object)?;
            let (name, ours) = (map.metadata.name.clone().unwrap_or_default(), &setting.config_namespace);
            if let Some(other) = map.metadata.namespace.as_ref().filter(|it| *it != ours) {
                return Err(format!(
                    "ConfigMap {name} is in namespace {other}, and the scheduler reads that of {ours}"
                ));
            }
            let at = MAPS.iter().position(|it| *it == name);
            setting.maps[at.ok_or_else(|| format!("the scheduler does not read ConfigMap {name}"))?] =
                Some(map);
        }
        let [defaults, configs] = &setting.maps;
        admitted(Config::from_maps(defaults.as_ref(), configs.as_ref()).map_err(|it| it.to_string())?)
    }

    /// The error says why applying it would be refused, or would not reach the scheduler.
    pub(crate) fn check(&self, setting: Setting, core: &Core) -> Result<Change, String> {
        let (state, mut change) = (core.state(), Change::default());
        if !self.quotas.is_empty() && !setting.follows_tenants {
            return Err("a quota changes no queue, since the scheduler runs without --tenant-queues".into());
        }
        for quota in &self.quotas {
            let [namespace, name] =
                ["namespace", "name"].map(|it| quota["metadata"][it].as_str().unwrap_or_default());
            let mistake = |cause: &dyn std::fmt::Display| format!("quota {namespace}/{name}: {cause}");
            let terms = TenantTerms::deserialize(quota).map_err(|it| mistake(&it))?;
            if let Some(problem) = &terms.problem {
                return Err(mistake(problem));
            } else if !trimtab::names::is_dns_subdomain(name) {
                return Err(mistake(&"its name must be lower-case letters, digits, - and ."));
            } else if !state.policies.namespaces.contains_key(namespace) {
                return Err(mistake(&"its namespace does not exist"));
            }
            change.quotas.push((Key::new(namespace, name), terms));
        }
        if let Some(config) = self.config(setting, &state.config)? {
            change.warnings.extend(config.warnings.iter().map(ToString::to_string));
            if !state.config.settings.hot_refresh {
                change
                    .warnings
                    .push("service.enableConfigHotRefresh is false, so an edit waits for a restart".into());
            }
            change.config = Some(Arc::new(config));
        }
        Ok(change)
    }
}

impl Change {
    pub fn apply_to(&self, core: &mut Core) {
        if let Some(config) = &self.config {
            core.configure(config.clone());
        }
        for (key, terms) in &self.quotas {
            core.apply(key.clone(), Input::Quota(Some(Box::new(terms.clone()))));
        }
    }
}
