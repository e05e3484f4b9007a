//! What an author's function says: the children that an owner should have, step by step. No I/O.

use std::cell::Cell;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use ring::{
    digest::{SHA256, digest},
    rand::{SecureRandom, SystemRandom},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use trimtab_wire::Object;

use super::{LABEL, observed::Family};
use crate::{
    Cached, Failure, Health, Key, Kind, Pending, ResourceType, util,
    write::{
        check_fresh,
        owner::{Owner, set_entry, set_metadata},
        record::{Record, short_hash},
    },
};

/// The most children of one owner.
const MAX_CHILDREN: usize = 10_000;

type Read<'a> = dyn Fn(&ResourceType, &Key) -> Result<Option<Cached<()>>, Failure> + 'a;
type IsReady = Box<dyn Fn(Object<'_>) -> Result<bool, trimtab_wire::Error> + Send + Sync>;

pub(super) struct Context<'a> {
    pub(super) owner: &'a Owner,
    pub(super) children: &'a Family,
    pub(super) read: &'a Read<'a>,
    pub(super) operator: &'a str,
    /// The field manager.
    pub(super) manager: &'a str,
    pub(super) is_random: bool,
}

/// The children that one owner should have. Name them all on every call: one that is left out is deleted.
///
/// A plan that fails writes no child. One that ends with [`Pending`] applies what it has named, and deletes nothing.
pub struct Plan<'a> {
    context: &'a Context<'a>,
    pub(super) wanted: Vec<Wanted>,
    pub(super) status: Map<String, Value>,
    pub(super) problem: Option<String>,
    pub(super) has_read_children: Cell<bool>,
    step: u32,
    random: Random,
}

/// A child in a plan.
pub(super) struct Wanted {
    pub(super) step: u32,
    pub(super) digest: String,
    pub(super) is_ready: Option<IsReady>,
    pub(super) resource: ResourceType,
    pub(super) key: Key,
    pub(super) intent: Value,
    pub(super) mode: Mode,
    /// Whether it is from [`Plan::add_witness`], and not from the author.
    pub(super) is_witness: bool,
}

impl Wanted {
    /// Why the child is not ready, if it is not. `stored` must be of this intent.
    pub(super) fn obstacle(&self, stored: Object<'_>) -> Result<Option<Pending>, trimtab_wire::Error> {
        let pending = |state: &str| Pending::on(&self.resource, &self.key, state);
        Ok(match &self.is_ready {
            Some(is_ready) => (!is_ready(stored)?).then(|| pending("is not ready")),
            None => Health::of_stored(&self.resource, stored)?.obstacle().map(pending),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Apply,
    Replace,
    Create,
    /// It is created once and exists, so its intent has only our marks.
    Keep,
}

/// The options of a child that has just been named.
pub struct Child<'a, K> {
    wanted: Option<&'a mut Wanted>,
    kind: std::marker::PhantomData<K>,
}

/// Where an object is: a name in the owner's namespace, or a [`Key`] for any other.
pub trait Name {
    /// `home` is the owner's namespace, and is empty if that or the kind has none.
    fn key(&self, home: &str) -> Key;
}

impl Name for str {
    fn key(&self, home: &str) -> Key {
        Key::new(home, self)
    }
}

impl Name for String {
    fn key(&self, home: &str) -> Key {
        Key::new(home, self)
    }
}

impl Name for Key {
    fn key(&self, _: &str) -> Key {
        self.clone()
    }
}

/// The random values of a child that is [created once](Plan::create_once).
pub struct Random {
    /// `None` for the system's generator.
    counter: Option<u64>,
    has_failed: bool,
}

impl Random {
    /// 32 bytes from the system's secure generator.
    pub fn bytes(&mut self) -> [u8; 32] {
        let mut bytes = [0; 32];
        match &mut self.counter {
            None => self.has_failed |= SystemRandom::new().fill(&mut bytes).is_err(),
            Some(counter) => {
                *counter += 1;
                bytes.copy_from_slice(digest(&SHA256, &counter.to_be_bytes()).as_ref());
            }
        }
        bytes
    }

    /// 32 letters and digits, which need no quoting in a URL, a shell or SQL.
    pub fn password(&mut self) -> String {
        let mut text = String::new();
        while text.len() < 32 {
            text.extend(
                BASE64_STANDARD.encode(&self.bytes()[..30]).chars().filter(char::is_ascii_alphanumeric),
            );
        }
        text.truncate(32);
        text
    }
}

impl<'a> Plan<'a> {
    pub(super) fn new(context: &'a Context<'a>) -> Self {
        let random = Random { counter: (!context.is_random).then_some(0), has_failed: false };
        Self {
            context,
            wanted: Vec::new(),
            status: Map::new(),
            problem: None,
            has_read_children: Cell::new(false),
            step: 0,
            random,
        }
    }

    /// Keeps a child as `object` says, by server-side apply. `object` is a `K`, or JSON of the same shape, and needs
    /// no name. The child is repaired if somebody changes a field that `object` has.
    pub fn apply<K: Kind>(&mut self, name: &(impl Name + ?Sized), object: impl Serialize) -> Child<'_, K> {
        let key = self.key::<K>(name);
        self.add(key, serde_json::to_value(object), Mode::Apply)
    }

    /// Creates a child from what `make` gives, if it does not exist. It is never changed after that.
    pub fn create_once<K: Kind, T: Serialize>(
        &mut self,
        name: &(impl Name + ?Sized),
        make: impl FnOnce(&mut Random) -> T,
    ) -> Child<'_, K> {
        let key = self.key::<K>(name);
        if self.context.children.get(&ResourceType::of::<K>(), &key).is_some() {
            return self.add(key, Ok(json!({})), Mode::Keep);
        }
        let object = serde_json::to_value(make(&mut self.random));
        self.add(key, object, Mode::Create)
    }

    /// Begins the next step. Its children are written only while all those before are ready, and are deleted before them.
    ///
    /// A workload is ready by its [`Health`](crate::Health), and any other child once it is written.
    pub fn then(&mut self) {
        self.step += u32::from(self.wanted.last().is_some_and(|it| it.step == self.step));
    }

    /// One of the owner's children as it is stored, if it exists.
    pub fn child<K: Kind>(&self, name: &(impl Name + ?Sized)) -> Result<Option<K>, Failure> {
        self.has_read_children.set(true);
        let member = self.context.children.get(&ResourceType::of::<K>(), &self.key::<K>(name));
        Ok(member.map(|it| it.object.view().decode()).transpose()?)
    }

    /// An object of a kind that the operator [references](crate::Operator::references), if it exists. The owner runs again
    /// when it changes, appears or goes.
    pub fn optional_reference<K: Kind>(&self, name: &(impl Name + ?Sized)) -> Result<Option<K>, Failure> {
        let found = (self.context.read)(&ResourceType::of::<K>(), &self.key::<K>(name))?;
        Ok(found.map(|it| it.view().decode()).transpose()?)
    }

    /// The same for an object that must exist. Until it does, this is [`Pending`].
    pub fn reference<K: Kind>(&self, name: &(impl Name + ?Sized)) -> Result<K, Failure> {
        Ok(self.required::<K>(name)?.view().decode()?)
    }

    /// A digest of the data of a ConfigMap or Secret, which is [referenced](Self::reference). Put it in an annotation of a pod
    /// template, and the pods are replaced when the data changes.
    ///
    /// That of a Secret also covers its uid, so whoever cannot read the Secret cannot test guesses of its data.
    pub fn digest<K: Kind>(&self, name: &(impl Name + ?Sized)) -> Result<String, Failure> {
        #[derive(Deserialize, Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Content {
            data: Option<Value>,
            binary_data: Option<Value>,
            spec: Option<Value>,
        }
        let object = self.required::<K>(name)?;
        let mut content =
            json!([object.part::<Content>()?, object.resource().is_secret().then(|| object.uid())]);
        content.sort_all_objects();
        Ok(short_hash(content.to_string().as_bytes()))
    }

    /// Sets a field of the owner's status, if the operator [reports `Ready`](crate::Operator::reports_ready). `None` removes it.
    pub fn status(&mut self, field: &str, value: impl Serialize) {
        match serde_json::to_value(value) {
            Ok(_) if ["conditions", "observedGeneration", "waitingFor"].contains(&field) => {
                self.problem.get_or_insert_with(|| format!("status.{field} is not the plan's to set"));
            }
            Ok(mut value) => {
                util::drop_nulls(&mut value);
                self.status.insert(field.into(), value);
            }
            Err(error) => drop(self.problem.get_or_insert_with(|| format!("status.{field}: {error}"))),
        }
    }

    /// Only a child with an owner reference shows afterwards that a deletion was to orphan the children. So if the plan
    /// has none as early as its first child without one, it begins with an empty ConfigMap.
    pub(super) fn add_witness(&mut self) {
        let Context { owner, operator, .. } = *self.context;
        let first_step =
            |is_owned| self.wanted.iter().find(|it| owner.can_own(&it.key) == is_owned).map(|it| it.step);
        if first_step(false).is_some_and(|step| first_step(true).is_none_or(|owned| owned > step)) {
            let hash = short_hash(format!("{}/{}", owner.reference.kind, owner.key.name()).as_bytes());
            self.step = 0;
            if let Some(witness) = self.apply::<ConfigMap>(&format!("{operator}-{hash}"), json!({})).wanted {
                witness.is_witness = true;
                self.wanted.rotate_right(1);
            }
        }
    }

    fn key<K: Kind>(&self, name: &(impl Name + ?Sized)) -> Key {
        let home = self.context.owner.key.namespace().filter(|_| ResourceType::of::<K>().is_namespaced());
        name.key(home.unwrap_or_default())
    }

    fn required<K: Kind>(&self, name: &(impl Name + ?Sized)) -> Result<Cached<()>, Failure> {
        let (resource, key) = (ResourceType::of::<K>(), self.key::<K>(name));
        (self.context.read)(&resource, &key)?
            .ok_or_else(|| Pending::on(&resource, &key, "does not exist").into())
    }

    fn add<K: Kind>(&mut self, key: Key, object: serde_json::Result<Value>, mode: Mode) -> Child<'_, K> {
        let resource = ResourceType::of::<K>();
        let intent =
            object.map_err(|error| error.to_string()).and_then(|it| self.intent(&resource, &key, it, mode));
        let wanted = match intent {
            Ok((intent, digest)) => {
                self.wanted.push(Wanted {
                    step: self.step,
                    digest,
                    is_ready: None,
                    resource,
                    key,
                    intent,
                    mode,
                    is_witness: false,
                });
                self.wanted.last_mut()
            }
            Err(problem) => {
                self.problem.get_or_insert_with(|| format!("{} {key}: {problem}", resource.api().kind));
                None
            }
        };
        Child { wanted, kind: std::marker::PhantomData }
    }

    /// The child as it is sent, and its digest.
    fn intent(
        &self,
        resource: &ResourceType,
        key: &Key,
        mut object: Value,
        mode: Mode,
    ) -> Result<(Value, String), String> {
        let Context { owner, operator, manager, .. } = *self.context;
        let differs =
            |field: &str, wanted| object["metadata"][field].as_str().is_some_and(|it| Some(it) != wanted);
        let problems = [
            (self.random.has_failed, "the system gives no random numbers"),
            (!object.is_object(), "it is not an object"),
            (key.name().is_empty(), "it has no name"),
            (
                resource.is_namespaced() && key.namespace().is_none(),
                "it needs a namespace; name it with a `Key`",
            ),
            (!resource.is_namespaced() && key.namespace().is_some(), "its kind has no namespace"),
            (differs("name", Some(key.name())), "its metadata has another name"),
            (
                differs("namespace", key.namespace()),
                "its metadata has another namespace; name it with a `Key`",
            ),
            (
                object["kind"].as_str().is_some_and(|it| it != resource.api().kind),
                "the object is of another kind",
            ),
        ];
        if let Some((_, problem)) = problems.into_iter().find(|(is_found, _)| *is_found) {
            return Err(problem.into());
        } else if self.wanted.len() == MAX_CHILDREN {
            return Err(format!("the plan has more than {MAX_CHILDREN} children"));
        }
        util::drop_nulls(&mut object);
        check_fresh(&object)?;
        object["apiVersion"] = resource.api().api_version.clone().into();
        object["kind"] = resource.api().kind.clone().into();
        set_metadata(&mut object, "name", Some(key.name().into()));
        set_entry(&mut object, "labels", LABEL, operator.into());
        let record = Record {
            manager: manager.into(),
            set: operator.into(),
            step: Some(self.step),
            ..Record::default()
        };
        let digest = owner.mark(key, &mut object, resource.is_secret(), record, mode == Mode::Apply);
        Ok((object, digest))
    }
}

impl<K: Kind> Child<'_, K> {
    /// Deletes the child and makes it again, if the server refuses a change that it would accept in a new object, as
    /// it does for a Job's template. Default: that is an error, and the child stays as it is.
    #[expect(clippy::return_self_not_must_use, reason = "the child is in the plan already")]
    pub fn replace_when_immutable(mut self) -> Self {
        if let Some(wanted) = self.wanted.as_mut().filter(|it| it.mode == Mode::Apply) {
            wanted.mode = Mode::Replace;
        }
        self
    }

    /// Decides when the child is ready, in place of the rule for its kind. It sees the child only as last applied.
    #[expect(clippy::return_self_not_must_use, reason = "the child is in the plan already")]
    pub fn ready_when(mut self, is_ready: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        if let Some(wanted) = &mut self.wanted {
            wanted.is_ready = Some(Box::new(move |child| Ok(is_ready(&child.decode()?))));
        }
        self
    }
}
