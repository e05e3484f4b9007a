//! Reads the pods of an object, and the refusals to create them. Only the object's namespace is read.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use serde::Deserialize;
use serde_json::Value;
use trimtab::{Health, Key, ResourceType};

use super::{
    Hold, Target, Warning, created,
    members::{Members, lacks_pods},
    pod,
    tree::PARALLEL,
};
use crate::reader::{Query, Reader};

/// The most controllers that are read to find whose pods are whose, and the most between a pod and the object.
const MAX_OWNERS: usize = 64;
const MAX_LEVELS: usize = 4;

/// What was found below an object.
#[derive(Default)]
pub struct Below {
    /// Refusals first, and then the pods that wait, oldest first.
    pub holds: Vec<Hold>,
    /// How many pods it has that have not ended.
    pub live_pods: usize,
}

/// An object in the same namespace, as an owner reference or an Event names it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    api_version: String,
    kind: String,
    name: String,
    uid: String,
}

/// Its controller, or else its first owner.
fn owner_of(object: &Value) -> Option<Reference> {
    let all = object["metadata"]["ownerReferences"].as_array()?;
    Reference::deserialize(all.iter().find(|it| it["controller"] == true).or(all.first())?).ok()
}

/// The objects that were read, by uid.
struct Owners(HashMap<String, Value>);

impl Owners {
    /// Reads these objects and their owners, but nothing above `top`.
    async fn read(reader: &Reader, namespace: &str, top: &Value, mut next: BTreeSet<Reference>) -> Self {
        let mut found: HashMap<_, _> = uid(top).map(|it| (it.to_owned(), top.clone())).into_iter().collect();
        let (mut served, mut left) = (Vec::new(), MAX_OWNERS);
        for _ in 0..MAX_LEVELS {
            next.retain(|it| !found.contains_key(&it.uid) && trimtab::names::is_dns_subdomain(&it.name));
            if next.len() > left {
                reader.note_unread(
                    &format!("owners of pods in {namespace}"),
                    &format!("there are more than {MAX_OWNERS}"),
                );
            }
            if next.is_empty() || left == 0 {
                break;
            } else if served.is_empty() {
                let note = |error: &trimtab::Error| {
                    reader.note_unread("the kinds of pods' owners", &error.to_string());
                };
                served = reader.cluster().discover_all().await.inspect_err(note).unwrap_or_default();
            }
            let get = async |it: &Reference| {
                let is_its = |of: &&ResourceType| {
                    of.is_namespaced() && of.api().api_version == it.api_version && of.api().kind == it.kind
                };
                let resource = served.iter().map(|(resource, _)| resource).find(is_its)?;
                let object: Value = reader.get_as(resource, &Key::new(namespace, &it.name)).await.found()?;
                (uid(&object) == Some(&it.uid)).then(|| (it.uid.clone(), object))
            };
            let read: Vec<_> =
                stream::iter(next.iter().take(left)).map(get).buffered(PARALLEL).collect().await;
            left -= read.len();
            next = read.iter().flatten().filter_map(|(_, object)| owner_of(object)).collect();
            found.extend(read.into_iter().flatten());
        }
        Self(found)
    }

    /// Whether the object is `top`, or below it.
    fn descends(&self, object: Option<Reference>, top: &Value) -> bool {
        let chain = std::iter::successors(object, |it| owner_of(self.0.get(&it.uid)?));
        chain.take(MAX_LEVELS + 1).any(|it| Some(&*it.uid) == uid(top))
    }
}

fn uid(object: &Value) -> Option<&str> {
    object["metadata"]["uid"].as_str()
}

/// The newest recent refusal of each object that could not create a pod.
async fn refusals(reader: &Reader, namespace: &str, only: Option<&str>) -> Vec<(Reference, Warning)> {
    let fields = only.map(|uid| format!(",involvedObject.uid={uid}")).unwrap_or_default();
    let events =
        reader.list::<Event>(Query::within(namespace).fields(&format!("reason=FailedCreate{fields}"))).await;
    let about = |it: &Event| {
        Some((Reference::deserialize(serde_json::json!(it.involved_object)).ok()?, Warning::of(it)))
    };
    let recent = events.iter().filter_map(about).filter(|(_, it)| it.is_recent(Timestamp::now()));
    recent.sorted_by_key(|(_, it)| it.last_seen).rev().unique_by(|(it, _)| it.uid.clone()).collect()
}

/// `has_failed` tells whether the object has, since only then are its failed pods a cause.
pub async fn below(reader: &Reader, target: &Target, object: &Value, has_failed: bool) -> Below {
    let Some(namespace) = target.key.namespace() else { return Below::default() };
    let (members, is_built_in) = (Members::of(target, object), Health::has_rule(&target.resource));
    // The pods that wait are read apart, so that no number of running ones can push them off the page.
    let list = async |fields: &str| {
        let query = Query::within(namespace).fields(fields);
        let query = if let Members::Selected(labels) = &members { query.labels(labels) } else { query };
        reader
            .page_as::<Value>(&ResourceType::of::<Pod>(), query)
            .await
            .map(|it| it.items)
            .unwrap_or_default()
    };
    let ended = if has_failed { "" } else { ",status.phase!=Failed" };
    let (unbound, bound) =
        (format!("spec.nodeName={ended}"), format!("spec.nodeName!=,status.phase!=Succeeded{ended}"));
    let refused = async {
        // A Deployment or a ReplicaSet has the refusal in a condition.
        if is_built_in && (target.kind() == "ReplicaSet" || !lacks_pods(target.kind(), object)) {
            return Vec::new();
        }
        refusals(reader, namespace, uid(object).filter(|_| is_built_in)).await
    };
    let (mut pods, bound, mut refused) = tokio::join!(list(&unbound), list(&bound), refused);
    pods.extend(bound);
    if let Members::Naming(is_member) = members {
        pods.retain(|it| is_member(it, target.key.name()));
    }

    let (is_owned, controllers) = (matches!(members, Members::Owned), pods.iter().filter_map(owner_of));
    let controllers: BTreeSet<_> = controllers.collect();
    let wanted = refused.iter().map(|(it, _)| it).chain(controllers.iter().filter(|_| is_owned));
    let owners = Owners::read(reader, namespace, object, wanted.cloned().collect()).await;
    pods.retain(|it| !is_owned || owners.descends(owner_of(it), object));
    refused.retain(|(it, _)| {
        let is_related = owners.descends(Some(it.clone()), object) || (!is_owned && controllers.contains(it));
        is_related && owners.0.get(&it.uid).is_some_and(|workload| lacks_pods(&it.kind, workload))
    });

    let pods = pods.iter().filter_map(|it| Pod::deserialize(it).ok());
    let is_bound = |pod: &Pod| pod.spec.as_ref().is_some_and(|it| it.node_name.is_some());
    let order = |it: &Pod| (it.metadata.deletion_timestamp.is_some(), is_bound(it), created(&it.metadata));
    let pods = pods.sorted_by_key(order).collect_vec();
    let refused =
        refused.into_iter().map(|(_, it)| Hold { limits: it.limits.clone(), ..Hold::of_refusal(&it) });
    Below {
        holds: refused.chain(pods.iter().filter_map(pod::hold)).collect(),
        live_pods: pods.iter().filter(|it| pod::phase(it) != "Failed").count(),
    }
}
