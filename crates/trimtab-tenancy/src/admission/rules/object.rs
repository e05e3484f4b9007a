//! The rules for sources and copies.

use kube::api::{DynamicObject, ResourceExt};
use trimtab::util::some_of;

use super::Write;
use crate::admission::refusal::{Refusal, Subject};
use crate::api::names::is_ours;
use crate::api::names::label::{APP_MANAGED_BY, INHERITED_FROM};
use crate::model::objects::{GroupResource, Object, Objects, Place};
use crate::model::selector::{ANNOTATIONS, Selector};
use crate::model::{Forest, Model, Node, Pairs};

pub(crate) fn judge(
    model: &Model,
    resource: &GroupResource,
    namespace: &str,
    write: &Write<DynamicObject>,
) -> Result<(), Refusal> {
    let forest = &model.forest;
    let objects = model.resources.get(resource);
    // The webhook's rules follow the configuration a moment behind.
    if objects.is_some_and(|objects| !objects.mode.copies()) || !forest.settings.manages(namespace) {
        return Ok(());
    }
    let (shown, name) = (resource.to_string(), write.latest().name_any());
    let subject = Subject(&shown, &name);
    let [before, after] = [write.before(), write.after()].map(|object| object?.labels().get(INHERITED_FROM));
    let facts = |object| Object::of(&forest.settings, resource, object);

    match (write, before) {
        (Write::Delete(_), Some(from)) if !forest.get(namespace).is_some_and(Node::is_terminating) => {
            Err(subject.forbidden(format_args!("it is a copy: delete its source in namespace {from:?}")))
        }
        (Write::Delete(_), _) => Ok(()),
        (Write::Create(new), _) if after.is_some() => {
            let place = Place::new(forest, namespace);
            let source = objects.and_then(|objects| objects.winner(objects.mode, &place, &name));
            let our_keys = new.labels().keys().chain(new.annotations().keys()).filter(|key| is_ours(key));
            let is_faithful = source.is_some_and(|(from, source)| {
                after.is_some_and(|it| **it == **from) && source.digest == facts(new).digest
            });
            if is_faithful && our_keys.count() == 1 {
                Ok(())
            } else if objects.is_some_and(|objects| objects.get(namespace, &name).is_some()) {
                Err(Refusal::already_exists(resource, &name))
            } else {
                Err(subject.forbidden(format_args!(
                    "the label {INHERITED_FROM} marks copies, and this is not a copy of an inherited object"
                )))
            }
        }
        _ if before != after => Err(subject.forbidden(format_args!(
            "the label {INHERITED_FROM} marks copies, and cannot be set or changed"
        ))),
        (Write::Update { old, new }, Some(from)) => {
            if facts(old).digest == facts(new).digest && has_same_marks(old, new) {
                return Ok(());
            }
            Err(subject.forbidden(format_args!("it is a copy: change its source in namespace {from:?}")))
        }
        (Write::Create(new) | Write::Update { new, .. }, _) => {
            check_annotations(write.before().map(ResourceExt::annotations), new.annotations())?;
            let Some(objects) = objects else { return Ok(()) };
            if write.before().is_none() {
                check_not_shadowed(forest, objects, namespace, subject)?;
            }
            let old = write.before().map(facts);
            check_reaches_no_source(forest, objects, namespace, old.as_ref(), &facts(new), subject)
        }
    }
}

pub(crate) fn creates_copy(write: &Write<DynamicObject>) -> bool {
    matches!(write, Write::Create(new) if new.labels().contains_key(INHERITED_FROM))
}

/// Compares the keys that we manage, which the digest omits.
fn has_same_marks(old: &DynamicObject, new: &DynamicObject) -> bool {
    fn ours(pairs: &Pairs) -> impl Iterator<Item = (&String, &String)> {
        pairs.iter().filter(|(key, _)| is_ours(key))
    }
    old.labels().get(APP_MANAGED_BY) == new.labels().get(APP_MANAGED_BY)
        && ours(old.labels()).eq(ours(new.labels()))
        && ours(old.annotations()).eq(ours(new.annotations()))
}

fn check_annotations(old: Option<&Pairs>, new: &Pairs) -> Result<(), Refusal> {
    let is_reserved =
        |key: &&String| key.split_once('/').is_some_and(|(prefix, _)| prefix.ends_with(".hnc.x-k8s.io"));
    if let Some(key) = new.keys().filter(is_reserved).find(|key| !ANNOTATIONS.contains(&key.as_str())) {
        return Err(Refusal::bad_request(format_args!(
            "annotation {key} is not one of {}",
            ANNOTATIONS.join(", ")
        )));
    }
    let is_changed = |key: &&str| old.and_then(|it| it.get(*key)) != new.get(*key);
    let changed: Vec<_> = ANNOTATIONS.into_iter().filter(is_changed).collect();
    for &key in &changed {
        if let Some(Selector::Malformed(why)) = new.get(key).map(|text| Selector::parse(key, text)) {
            return Err(Refusal::bad_request(why));
        }
    }
    let present: Vec<_> =
        ANNOTATIONS.into_iter().filter(|&key| new.get(key).is_some_and(|text| !text.is_empty())).collect();
    if !changed.is_empty() && present.len() > 1 {
        return Err(Refusal::bad_request(format_args!(
            "an object has at most one selector, and this has {}",
            present.join(", ")
        )));
    }
    Ok(())
}

/// The new object would block a pending copy. If the copy exists, the API server rejects the create itself.
fn check_not_shadowed(
    forest: &Forest,
    objects: &Objects,
    namespace: &str,
    subject: Subject,
) -> Result<(), Refusal> {
    if forest.get(namespace).is_some_and(Node::is_restoring) {
        return Ok(());
    }
    match objects.winner(objects.mode, &Place::new(forest, namespace), subject.1) {
        Some((from, _)) if objects.get(namespace, subject.1).is_none() => {
            Err(subject
                .conflict(format_args!("the object of this name in namespace {from:?} is inherited here")))
        }
        _ => Ok(()),
    }
}

/// Refuses a source that newly reaches a namespace which has its own object of the name.
fn check_reaches_no_source(
    forest: &Forest,
    objects: &Objects,
    namespace: &str,
    old: Option<&Object>,
    source: &Object,
    subject: Subject,
) -> Result<(), Refusal> {
    let below = forest.subtree(namespace).into_iter().skip(1).filter(|node| !node.is_restoring());
    let owners = below.filter(|node| objects.get(&node.name, subject.1).is_some_and(Object::blocks_copy));
    let chosen = owners.filter(|node| {
        let place = Place::new(forest, &node.name);
        place.is_chosen_by(source, objects.mode)
            && !old.is_some_and(|old| place.is_chosen_by(old, objects.mode))
    });
    let mut names: Vec<_> = chosen.map(|node| &node.name).collect();
    if names.is_empty() {
        return Ok(());
    }
    names.sort();
    Err(subject.conflict(format_args!(
        "it would conflict with the objects of the same name in these namespaces below: {}; \
         rename or delete them first",
        some_of(&names, 20, ", ")
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::names::{annotation, label};
    use crate::plan::tests::{Simulation, stored};

    const TREE: &[(&str, &str)] = &[("a", ""), ("b", "a")];

    /// The code with which a write of a Secret is refused.
    fn refusal(simulation: &Simulation, namespace: &str, old: Option<&Value>, new: &Value) -> Option<u16> {
        let secret = |metadata: &Value| stored(namespace, "s", json!({"metadata": metadata}));
        let write = match old {
            Some(old) => Write::Update { old: secret(old), new: secret(new) },
            None => Write::Create(secret(new)),
        };
        judge(&simulation.model, &simulation.secrets, namespace, &write).err().map(|it| it.0.code)
    }

    #[test]
    fn a_source_that_is_already_in_conflict_can_be_edited() {
        let (mut simulation, plain) = (Simulation::new(TREE), json!({}));
        simulation.secret("b", "s", Some(json!({})));
        assert_eq!(refusal(&simulation, "a", None, &plain), Some(409));
        assert_eq!(refusal(&simulation, "a", Some(&plain), &json!({"labels": {"x": "y"}})), None);
    }

    #[test]
    fn an_object_cannot_be_made_where_a_copy_is_on_its_way() {
        let mut simulation = Simulation::new(TREE);
        simulation.secret("a", "s", Some(json!({})));
        assert_eq!(refusal(&simulation, "b", None, &json!({})), Some(409));
        simulation.secret("a", "s", Some(json!({"metadata": {"annotations": {annotation::NONE: "true"}}})));
        assert_eq!(refusal(&simulation, "b", None, &json!({})), None);
    }

    #[test]
    fn our_keys_cannot_be_put_on_a_copy() {
        let (simulation, copy) = (Simulation::new(TREE), json!({"labels": {INHERITED_FROM: "a"}}));
        assert_eq!(refusal(&simulation, "b", Some(&copy), &copy), None);
        for (field, key) in [("labels", label::HRQ), ("annotations", annotation::NONE)] {
            let mut marked = copy.clone();
            marked[field][key] = "true".into();
            assert_eq!(refusal(&simulation, "b", Some(&copy), &marked), Some(403), "{key}");
        }
    }
}
