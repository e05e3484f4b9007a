//! The rules for sources and copies.

use kube::api::{DynamicObject, ResourceExt};
use trimtab::util::some_of;

use super::{Write, is_replaceable};
use crate::admission::refusal::{Refusal, Subject};
use crate::api::names::is_ours;
use crate::api::names::label::{APP_MANAGED_BY, INHERITED_FROM};
use crate::model::objects::{GroupResource, Object, Objects, Place, Watch};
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
            check_annotations(
                write.before().map_or(&Pairs::new(), ResourceExt::annotations),
                new.annotations(),
            )?;
            let Some(objects) = objects else { return Ok(()) };
            if write.before().is_none() {
                check_not_shadowed(forest, objects, namespace, subject)?;
            }
            let source = facts(new);
            check_replaces_nothing(forest, objects, namespace, &source, subject)?;
            // Without the objects below, only a write that sends the source nowhere new is known to be safe.
            if !objects.is_current()
                && write.before().is_none_or(|old| facts(old).role != source.role)
                && has_destination(forest, objects, namespace, &source)
            {
                return Err(Refusal::unavailable(format_args!(
                    "the {resource} below namespace {namespace:?} are not known, and this may overwrite one"
                )));
            }
            Ok(())
        }
    }
}

/// Whether the write is put off only for want of a list that is under way.
pub(crate) fn awaits_first_list(
    model: &Model,
    resource: &GroupResource,
    namespace: &str,
    write: &Write<DynamicObject>,
) -> bool {
    model.resources.get(resource).is_some_and(|objects| objects.watch == Watch::Loading)
        && judge(model, resource, namespace, write).is_err_and(|it| it.0.code == 503)
}

/// Compares the keys that are ours to set, which a digest leaves out.
fn has_same_marks(old: &DynamicObject, new: &DynamicObject) -> bool {
    fn ours(pairs: &Pairs) -> impl Iterator<Item = (&String, &String)> {
        pairs.iter().filter(|(key, _)| is_ours(key))
    }
    old.labels().get(APP_MANAGED_BY) == new.labels().get(APP_MANAGED_BY)
        && ours(old.labels()).eq(ours(new.labels()))
        && ours(old.annotations()).eq(ours(new.annotations()))
}

fn has_destination(forest: &Forest, objects: &Objects, namespace: &str, source: &Object) -> bool {
    let mut below = forest.subtree(namespace).into_iter().skip(1);
    below.any(|node| Place::new(forest, &node.name).is_chosen_by(source, objects.mode))
}

fn check_annotations(old: &Pairs, new: &Pairs) -> Result<(), Refusal> {
    let is_reserved =
        |key: &&String| key.split_once('/').is_some_and(|(prefix, _)| prefix.ends_with(".hnc.x-k8s.io"));
    if let Some(key) = new.keys().filter(is_reserved).find(|key| !ANNOTATIONS.contains(&key.as_str())) {
        return Err(Refusal::bad_request(format_args!(
            "annotation {key} is not one of {}",
            ANNOTATIONS.join(", ")
        )));
    }
    let mut changed = ANNOTATIONS.into_iter().filter(|&key| old.get(key) != new.get(key)).peekable();
    if changed.peek().is_none() {
        return Ok(());
    }
    for key in changed {
        if let Some(Selector::Malformed(why)) = new.get(key).map(|text| Selector::parse(key, text)) {
            return Err(Refusal::bad_request(why));
        }
    }
    let present: Vec<_> =
        ANNOTATIONS.into_iter().filter(|&key| new.get(key).is_some_and(|text| !text.is_empty())).collect();
    if present.len() > 1 {
        return Err(Refusal::bad_request(format_args!(
            "an object has at most one selector, and this has {}",
            present.join(", ")
        )));
    }
    Ok(())
}

/// A copy that is on its way would replace the new object. One that has arrived makes the API server refuse.
fn check_not_shadowed(
    forest: &Forest,
    objects: &Objects,
    namespace: &str,
    subject: Subject,
) -> Result<(), Refusal> {
    match objects.winner(objects.mode, &Place::new(forest, namespace), subject.1) {
        Some((from, _)) if objects.get(namespace, subject.1).is_none() => Err(subject
            .conflict(format_args!("the object of this name in namespace {from:?} would overwrite it"))),
        _ => Ok(()),
    }
}

fn check_replaces_nothing(
    forest: &Forest,
    objects: &Objects,
    namespace: &str,
    source: &Object,
    subject: Subject,
) -> Result<(), Refusal> {
    let below = forest.subtree(namespace).into_iter().skip(1);
    let owners = below.filter(|node| objects.get(&node.name, subject.1).is_some_and(is_replaceable));
    let chosen = owners.filter(|node| Place::new(forest, &node.name).is_chosen_by(source, objects.mode));
    let mut names: Vec<_> = chosen.map(|node| &node.name).collect();
    if names.is_empty() {
        return Ok(());
    }
    names.sort();
    Err(subject.conflict(format_args!(
        "this would overwrite the objects of the same name in these namespaces below: {}; \
         rename or delete them first",
        some_of(&names, 20, ", ")
    )))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::api::names::{annotation, label};
    use crate::plan::tests::{Simulation, stored};

    /// The code with which a write of a Secret is refused.
    fn refusal(simulation: &Simulation, namespace: &str, old: Option<&Value>, new: &Value) -> Option<u16> {
        let secret = |metadata: &Value| -> DynamicObject {
            Arc::unwrap_or_clone(stored(namespace, "s", json!({"metadata": metadata})))
        };
        let write = match old {
            Some(old) => Write::Update { old: secret(old), new: secret(new) },
            None => Write::Create(secret(new)),
        };
        judge(&simulation.model, &simulation.secrets, namespace, &write).err().map(|it| it.0.code)
    }

    fn tree() -> Simulation {
        let mut simulation = Simulation::new();
        simulation.add("a", "");
        simulation.add("b", "a");
        simulation
    }

    #[test]
    fn while_a_resource_is_not_known_only_a_write_that_could_overwrite_is_put_off() {
        let (plain, kept) = (json!({}), json!({"annotations": {annotation::NONE: "true"}}));
        let states = [
            (Watch::Loaded, None, None),
            (Watch::Loading, None, Some(503)),
            (Watch::Failing("busy".into()), None, Some(503)),
            (Watch::Loaded, Some("forbidden".to_owned()), Some(503)),
        ];
        for (watch, outage, expected) in states {
            let mut simulation = tree();
            let objects = simulation.model.resources.get_mut(&simulation.secrets).unwrap();
            (objects.watch, objects.outage) = (watch, outage);
            assert_eq!(refusal(&simulation, "a", None, &plain), expected);
            assert_eq!(refusal(&simulation, "a", Some(&kept), &plain), expected);
            assert_eq!(refusal(&simulation, "a", Some(&plain), &json!({"labels": {"x": "y"}})), None);
            assert_eq!(refusal(&simulation, "a", None, &kept), None);
            assert_eq!(refusal(&simulation, "b", None, &plain), None);
        }
    }

    #[test]
    fn a_write_waits_only_for_a_list_that_is_under_way_and_that_it_needs() {
        let (plain, forged) = (json!({}), json!({"labels": {INHERITED_FROM: "x"}}));
        let cases = [
            (Watch::Loading, "a", &plain, true),
            (Watch::Loading, "b", &plain, false),
            (Watch::Loading, "a", &forged, false),
            (Watch::Failing("forbidden".into()), "a", &plain, false),
            (Watch::Loaded, "a", &plain, false),
        ];
        for (case, (watch, namespace, metadata, expected)) in cases.into_iter().enumerate() {
            let mut simulation = tree();
            simulation.model.resources.get_mut(&simulation.secrets).unwrap().watch = watch;
            let secret: Arc<DynamicObject> = stored(namespace, "s", json!({"metadata": metadata}));
            let write = Write::Create(Arc::unwrap_or_clone(secret));
            let waits = awaits_first_list(&simulation.model, &simulation.secrets, namespace, &write);
            assert_eq!(waits, expected, "case {case}");
        }
    }

    #[test]
    fn an_object_cannot_be_made_where_a_copy_is_on_its_way() {
        let mut simulation = tree();
        simulation.secret("a", "s", Some(json!({})));
        assert_eq!(refusal(&simulation, "b", None, &json!({})), Some(409));
        simulation.secret("a", "s", Some(json!({"metadata": {"annotations": {annotation::NONE: "true"}}})));
        assert_eq!(refusal(&simulation, "b", None, &json!({})), None);
    }

    #[test]
    fn our_keys_cannot_be_put_on_a_copy() {
        let (simulation, copy) = (tree(), json!({"labels": {INHERITED_FROM: "a"}}));
        assert_eq!(refusal(&simulation, "b", Some(&copy), &copy), None);
        for (field, key) in [("labels", label::HRQ), ("annotations", annotation::NONE)] {
            let mut marked = copy.clone();
            marked[field][key] = "true".into();
            assert_eq!(refusal(&simulation, "b", Some(&copy), &marked), Some(403), "{key}");
        }
    }
}
