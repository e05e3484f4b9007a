//! Which resources `config` puts in force, and its status.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use jiff::Timestamp;
use kube::api::ApiResource;
use trimtab::util::some_of;

use super::{Problem, conditions, hierarchy};
use crate::api::names::condition::{BAD_CONFIGURATION, NAMESPACE_CONDITION, OUT_OF_SYNC};
use crate::api::{HncConfigurationStatus, Mode, ResourceSpec, ResourceStatus};
use crate::model::Model;
use crate::model::objects::{GroupResource, Objects, Watch};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Found {
    Namespaced(ApiResource),
    ClusterScoped,
    Nothing,
    /// Discovery failed, for this reason.
    Unknown(String),
}

impl Found {
    /// The resource, or else a condition's reason and the words that follow the resource's name.
    pub fn usable(self) -> Result<ApiResource, (&'static str, String)> {
        match self {
            Self::Namespaced(kind) => Ok(kind),
            Self::ClusterScoped => Err(("ResourceNotNamespaced", "is not namespaced".into())),
            Self::Nothing => Err(("ResourceNotFound", "is not served by this cluster".into())),
            Self::Unknown(cause) => Err(("Unknown", format!("cannot be looked up: {cause}"))),
        }
    }
}

/// The mode of each resource, and the positions of the entries that repeat one.
pub(crate) fn modes(entries: &[ResourceSpec]) -> (BTreeMap<GroupResource, Mode>, Vec<usize>) {
    let mut modes: BTreeMap<_, _> = GroupResource::always_propagated().map(|it| (it, Mode::Propagate)).into();
    let mut repeated = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        match modes.entry(GroupResource::new(&entry.group, &entry.resource)) {
            Entry::Vacant(first) => _ = first.insert(entry.mode.unwrap_or_default()),
            Entry::Occupied(_) => repeated.push(position),
        }
    }
    (modes, repeated)
}

/// The status as it should be, if that differs from what is stored.
pub(crate) fn status(model: &Model, now: Timestamp) -> Option<HncConfigurationStatus> {
    if model.resources.values().any(|objects| objects.watch == Watch::Loading) {
        return None;
    }
    let mut problems: Vec<_> =
        model.rejected.iter().map(|(reason, why)| (BAD_CONFIGURATION, *reason, why.clone())).collect();
    for (resource, objects) in &model.resources {
        if let Some(cause) = objects.failure() {
            problems.push((OUT_OF_SYNC, "Unknown", format!("{resource} cannot be watched: {cause}")));
        }
    }
    problems.extend(of_namespaces(model));
    let stored = model.config.as_ref().map(|config| &config.status);
    let wanted = HncConfigurationStatus {
        resources: model.resources.values().map(|objects| count(model, objects)).collect(),
        conditions: conditions(stored.map_or(&[], |status| &status.conditions), problems, now),
    };
    (stored != Some(&wanted)).then_some(wanted)
}

fn count(model: &Model, objects: &Objects) -> ResourceStatus {
    let (mut sources, mut copies) = (0, 0);
    for node in model.forest.nodes().filter(|node| node.is_member()) {
        for (_, object) in objects.within(&node.name) {
            *if object.is_source() { &mut sources } else { &mut copies } += 1;
        }
    }
    ResourceStatus {
        group: objects.kind.group.clone(),
        version: objects.kind.version.clone(),
        resource: objects.kind.plural.clone(),
        mode: Some(objects.mode),
        num_source_objects: objects.mode.copies().then_some(sources),
        num_propagated_objects: (objects.mode != Mode::Ignore).then_some(copies),
    }
}

fn of_namespaces(model: &Model) -> impl Iterator<Item = Problem> {
    let mut troubled = BTreeMap::<_, BTreeSet<_>>::new();
    for node in model.forest.nodes().filter(|node| node.is_member() && !node.is_terminating()) {
        for (type_, ..) in hierarchy::problems(model, node) {
            troubled.entry(type_).or_default().insert(&node.name);
        }
    }
    troubled.into_iter().map(|(type_, names)| {
        let names = Vec::from_iter(names);
        let noun = if names.len() == 1 { "namespace has" } else { "namespaces have" };
        (NAMESPACE_CONDITION, type_, format!("{} {noun} {type_}: {}", names.len(), some_of(&names, 3, ", ")))
    })
}
