//! All that a plan can see: the owner's children, and the objects that it references.

use foldhash::HashMap;
use serde_json::json;

use super::{
    Next, Plan,
    marks::{Marks, Tie},
    plan::Context,
};
use crate::{
    Cached, Error, Failure, Key, Kind, ResourceType, Result,
    cache::Entry,
    write::{
        owner::{Owner, set_metadata},
        record::Record,
    },
};

/// The objects that a plan sees in a unit test. There are none at first.
///
/// ```
/// # use k8s_openapi::api::{batch::v1::Job, core::v1::{ConfigMap, Service}};
/// # use serde_json::json;
/// use trimtab::{Failure, Plan, operator::Observed};
///
/// fn plan(_: &ConfigMap, plan: &mut Plan<'_>) -> Result<(), Failure> {
///     plan.apply::<Job>("migrate", json!({}));
///     plan.then();
///     plan.apply::<Service>("web", json!({}));
///     Ok(())
/// }
///
/// # fn main() -> anyhow::Result<()> {
/// let (owner, mut observed) = (ConfigMap::default(), Observed::new());
/// let next = observed.next(&owner, plan)?;
/// assert_eq!(next.applied(), ["Job/migrate"]);
///
/// let mut job: Job = next.child("migrate")?;
/// job.status = serde_json::from_value(json!({ "conditions": [{ "type": "Complete", "status": "True" }] }))?;
/// observed.insert(&job)?;
/// assert_eq!(observed.next(&owner, plan)?.applied(), ["Job/migrate", "Service/web"]);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Observed {
    objects: Vec<Cached<()>>,
}

/// The namespace of an object in a test, unless it has one.
const NAMESPACE: &str = "default";

fn key_of<K: Kind>(object: &K) -> Key {
    let key = Key::of(object);
    let namespace = key.namespace().or(ResourceType::of::<K>().is_namespaced().then_some(NAMESPACE));
    Key::new(namespace.unwrap_or_default(), key.name())
}

impl Observed {
    /// No objects.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an object, in place of any of the same kind and name. It is a child if it comes from [`Next::child`].
    /// Without a namespace it is in `default`, as an owner is.
    pub fn insert<K: Kind>(&mut self, object: &K) -> Result<()> {
        let (resource, key, mut stored) = (ResourceType::of::<K>(), key_of(object), json!(object));
        set_metadata(&mut stored, "namespace", key.namespace().map(Into::into));
        self.objects.retain(|it| *it.key() != key || *it.resource() != resource);
        let entry =
            Entry::of_json(resource, &stored).map_err(|kind| Error::new(format!("observe {key}"), kind))?;
        self.objects.push(Cached::new(entry));
        Ok(())
    }

    /// What an operator would do next for `owner`: follow `plan`, or tear its children down if it is being deleted.
    /// Random values are the same each time.
    pub fn next<K: Kind>(
        &self,
        owner: &K,
        plan: impl FnOnce(&K, &mut Plan<'_>) -> Result<(), Failure>,
    ) -> Result<Next, Failure> {
        let mut reference = owner.controller_owner_ref(&()).unwrap_or_default();
        (reference.kind, reference.controller) = (K::kind(&()).into(), Some(true));
        let identity = Owner::new(reference, key_of(owner), owner.meta().deletion_timestamp.is_some());
        let children = Family::of(&identity, self.objects.iter().cloned())?;
        if identity.is_deleting {
            return Ok(Next::teardown(
                &identity,
                &children,
                owner.meta().finalizers.as_deref().unwrap_or_default(),
            ));
        }
        let read = |resource: &ResourceType, key: &Key| {
            Ok(self.objects.iter().find(|it| it.key() == key && it.resource() == resource).cloned())
        };
        let context = Context {
            owner: &identity,
            children: &children,
            read: &read,
            operator: "test",
            manager: "test",
            is_random: false,
        };
        Next::of(&context, |it| plan(owner, it))
    }
}

/// A child as it is stored.
pub(super) struct Member {
    pub(super) object: Cached<()>,
    pub(super) tie: Tie,
    pub(super) record: Record,
}

/// The stored children of one owner.
pub(super) struct Family(HashMap<Key, Vec<Member>>);

impl Family {
    pub(super) fn of(owner: &Owner, objects: impl IntoIterator<Item = Cached<()>>) -> Result<Self> {
        let mut members = HashMap::<_, Vec<_>>::default();
        for object in objects {
            if let Some((tie, record)) = object.part::<Marks>()?.tie(object.key(), owner) {
                members.entry(object.key().clone()).or_default().push(Member { object, tie, record });
            }
        }
        Ok(Self(members))
    }

    pub(super) fn get(&self, resource: &ResourceType, key: &Key) -> Option<&Member> {
        self.0.get(key)?.iter().find(|it| it.object.resource() == resource)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> + Clone {
        self.0.values().flatten()
    }
}
