//! The PodGroups of Kubernetes, scheduler-plugins, Volcano and KAI, and the Topology objects of Kueue and KAI.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use crate::{
    amounts::{Amounts, Resource},
    facts::{GangObject, GangTerms, Meta, Object, Text, TopologyRequest, Unread},
    limits::{GANG_GROUPS, POD_RESOURCES, TOPOLOGY_LEVELS},
};

/// A count as these kinds give it. One below zero is zero.
pub(super) fn count(given: i64) -> usize {
    given.try_into().unwrap_or(0)
}

pub(super) fn object(metadata: &Meta, mut terms: GangTerms) -> GangObject {
    let too_large =
        GANG_GROUPS.check(terms.roles.len()).and(POD_RESOURCES.check(terms.min_resources.count())).err();
    if too_large.is_some() {
        terms = GangTerms::default();
    }
    terms.topology =
        terms.topology.or_else(|| TopologyRequest::of_workload(&metadata.annotations).map(Arc::new));
    let unsupported = too_large.map(|limit| format!("it has {limit}").into());
    GangObject { uid: metadata.uid.clone(), terms: terms.into(), unsupported, ..GangObject::default() }
}

fn refuse(object: GangObject, cause: Option<&str>) -> GangObject {
    GangObject { unsupported: cause.map(Text::from).or(object.unsupported), ..object }
}

/// `minResources` may also hold the names of a ResourceQuota, which count nothing on a node.
fn on_nodes(mut amounts: Amounts) -> Amounts {
    let is_of_quota =
        |it: &Resource| ["requests.", "limits.", "count/"].iter().any(|prefix| it.name().starts_with(prefix));
    amounts.retain_others(|it| !is_of_quota(it));
    amounts
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Native {
    scheduling_policy: Policy,
    scheduling_constraints: Constraints,
    disruption_mode: Option<DisruptionMode>,
    parent_composite_pod_group_name: Text,
    resource_claims: Vec<Unread>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    gang: MinCount,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MinCount {
    min_count: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Constraints {
    topology: Vec<TopologyKey>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopologyKey {
    key: Text,
}

/// A word in `v1alpha2`, and later an object with one field.
#[derive(Deserialize)]
#[serde(untagged)]
enum DisruptionMode {
    Word(String),
    Field { all: Option<Unread> },
}

pub fn native(Object { metadata, spec, .. }: Object<Native>) -> GangObject {
    let keys = &spec.scheduling_constraints.topology;
    let terms = GangTerms {
        topology: TopologyRequest::new(keys.first().map(|it| &*it.key), None, None).map(Arc::new),
        is_indivisible: spec.disruption_mode.is_some_and(|mode| match mode {
            DisruptionMode::Word(word) => word == "PodGroup",
            DisruptionMode::Field { all } => all.is_some(),
        }),
        ..GangTerms::of_size(count(spec.scheduling_policy.gang.min_count).max(1))
    };
    let causes = [
        (keys.len() > 1, "it has more than one topology constraint"),
        (!spec.parent_composite_pod_group_name.is_empty(), "it is part of a CompositePodGroup"),
        (!spec.resource_claims.is_empty(), "it has resource claims of its own"),
    ];
    refuse(object(&metadata, terms), causes.into_iter().find(|(applies, _)| *applies).map(|(_, cause)| cause))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Coscheduling {
    min_member: i64,
    min_resources: Amounts,
}

pub fn coscheduling(Object { metadata, spec, .. }: Object<Coscheduling>) -> GangObject {
    let min = count(spec.min_member).max(1);
    object(&metadata, GangTerms { min_resources: on_nodes(spec.min_resources), ..GangTerms::of_size(min) })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volcano {
    min_member: i64,
    min_task_member: BTreeMap<Text, i64>,
    min_resources: Amounts,
    queue: Text,
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Vec<SubGroupPolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NetworkTopology {
    mode: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubGroupPolicy {
    sub_group_size: Option<i64>,
    min_sub_groups: i64,
    network_topology: Option<NetworkTopology>,
}

pub fn volcano(Object { metadata, spec, .. }: Object<Volcano>) -> GangObject {
    let mut terms =
        GangTerms::of_roles(spec.min_task_member.into_iter().map(|(task, min)| (task, count(min))));
    // As in Volcano, the tasks' minimums hold only if the group's is no less than their sum.
    if terms.min > count(spec.min_member) {
        terms.roles.clear();
    }
    let of_policy =
        |it: &SubGroupPolicy| count(it.min_sub_groups).saturating_mul(it.sub_group_size.map_or(1, count));
    let in_subgroups = spec.sub_group_policy.iter().map(of_policy).fold(0, usize::saturating_add);
    (terms.min, terms.min_resources) =
        (count(spec.min_member).max(in_subgroups).max(1), on_nodes(spec.min_resources));
    let all = spec.sub_group_policy.iter().flat_map(|it| &it.network_topology).chain(&spec.network_topology);
    let (soft, hard): (Vec<_>, Vec<_>) = all.partition(|it| &*it.mode == "soft");
    let remedy = "networkTopology needs HyperNodes, which are not read; name a node label in the annotation \
                  kai.scheduler/topology-required-placement or topology-preferred-placement instead";
    GangObject {
        queue: Some(spec.queue).filter(|it| !it.is_empty()),
        unfollowed: (!soft.is_empty()).then(|| remedy.into()),
        ..refuse(object(&metadata, terms), (!hard.is_empty()).then_some(remedy))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kai {
    min_member: i64,
    min_sub_group: Option<i64>,
    sub_groups: Vec<SubGroup>,
    queue: Text,
    topology_constraint: KaiTopology,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "they are KAI's")]
struct SubGroup {
    name: Text,
    parent: Option<Text>,
    min_member: i64,
    min_sub_group: Option<i64>,
    topology_constraint: KaiTopology,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KaiTopology {
    required_topology_level: Text,
    preferred_topology_level: Text,
    #[serde(rename = "topology")]
    object: Text,
}

pub fn kai(Object { metadata, spec, .. }: Object<Kai>) -> GangObject {
    let (groups, asked) =
        (&spec.sub_groups[..spec.sub_groups.len().min(GANG_GROUPS.most + 1)], &spec.topology_constraint);
    let children = |parent: Option<&Text>| groups.iter().filter(|it| it.parent.as_ref() == parent).count();
    let leaves = groups.iter().filter(|it| children(Some(&it.name)) == 0);
    let mut terms = GangTerms::of_roles(leaves.map(|it| (it.name.clone(), count(it.min_member))));
    terms.min = terms.min.max(count(spec.min_member)).max(1);
    let [required, preferred, levels] =
        [&asked.required_topology_level, &asked.preferred_topology_level, &asked.object]
            .map(|it| Some(&**it));
    terms.topology = TopologyRequest::new(required, preferred, levels).map(Arc::new);
    let takes_some = |min: Option<i64>, of| min.is_some_and(|it| count(it) < children(of));
    let causes = [
        (!GANG_GROUPS.allows(groups.len()), "it has too many subGroups"),
        (
            takes_some(spec.min_sub_group, None)
                || groups.iter().any(|it| takes_some(it.min_sub_group, Some(&it.name))),
            "its minSubGroup asks for only some of its subGroups",
        ),
        (
            groups.iter().any(|it| !it.topology_constraint.required_topology_level.is_empty()),
            "one of its subGroups requires a topology of its own",
        ),
    ];
    let prefers = groups.iter().any(|it| !it.topology_constraint.preferred_topology_level.is_empty());
    GangObject {
        queue: Some(spec.queue).filter(|it| !it.is_empty()),
        unfollowed: prefers.then(|| "the topologies that its subGroups prefer are not followed".into()),
        ..refuse(
            object(&metadata, terms),
            causes.into_iter().find(|(applies, _)| *applies).map(|(_, cause)| cause),
        )
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Topology {
    levels: Vec<Level>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Level {
    node_label: Text,
}

pub fn levels(topology: Object<Topology>) -> Vec<Text> {
    topology.spec.levels.into_iter().take(TOPOLOGY_LEVELS.most).map(|it| it.node_label).collect()
}
