//! Pod templates: merging them, and editing the result whatever a user wrote in it.

use serde_json::{Value, json};
use trimtab::util::drop_nulls;

use crate::{
    api::Spec,
    config::{Conf, effective::amount, memory::Process, options},
};

pub const MAIN_CONTAINER: &str = "flink-main-container";

/// A process's template laid over the common one, with the resources that Flink's keys cannot express. Without
/// either, it is `fallback`.
pub fn of(spec: &Spec, process: Process, conf: &Conf, fallback: &Value) -> Value {
    let (mut pod, role) = (spec.pod_template.clone(), process.role(spec));
    if let Some(role) = role {
        merge(&mut pod, &role.pod_template, conf.get(options::MERGE_BY_NAME));
    }
    if pod.is_null() {
        pod = fallback.clone();
    }
    let mut extra = json!({});
    if let Some(disk) = role.and_then(|it| it.resource.as_ref()?.ephemeral_storage.as_ref()) {
        extra = json!({"requests": {"ephemeral-storage": disk}, "limits": {"ephemeral-storage": disk}});
    }
    if let Some(resources) = role.and_then(|it| it.resources.as_ref()) {
        for (side, amounts) in [("requests", &resources.requests), ("limits", &resources.limits)] {
            for name in
                amounts.iter().flat_map(|it| it.keys()).filter(|it| !matches!(it.as_str(), "cpu" | "memory"))
            {
                *at(&mut extra, &[side, name]) = json!(amount(amounts.as_ref(), name));
            }
        }
        merge(&mut extra, &json!({"claims": resources.claims}), false);
    }
    drop_nulls(&mut extra);
    if extra != json!({}) {
        merge(at(main_container(&mut pod), &["resources"]), &extra, false);
    }
    drop_nulls(&mut pod);
    pod
}

/// Lays `upper` over `base`. Lists merge by position, or by the names of their items if all have one.
pub fn merge(base: &mut Value, upper: &Value, by_name: bool) {
    match (base, upper) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(upper)) => {
            for (name, field) in upper {
                merge(base.entry(name).or_insert(Value::Null), field, by_name);
            }
        }
        (Value::Array(base), Value::Array(upper)) => {
            let named = by_name && base.iter().chain(upper).all(|item| item["name"].is_string());
            for (position, item) in upper.iter().enumerate() {
                let place = if named {
                    base.iter().position(|it| it["name"] == item["name"])
                } else {
                    Some(position)
                };
                match place.and_then(|place| base.get_mut(place)) {
                    Some(existing) => merge(existing, item, by_name),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, upper) => *base = upper.clone(),
    }
}

/// The field at `path`, which is made if need be. Unlike indexing, it cannot panic.
pub fn at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, name| {
        if !value.is_object() {
            *value = json!({});
        }
        &mut value[*name]
    })
}

/// The item of `list` whose field `key` is that of `wanted`, which is appended if there is none.
fn item<'a>(list: &'a mut Value, key: &str, wanted: &Value) -> &'a mut Value {
    let mut items = if let Value::Array(items) = list.take() { items } else { Vec::new() };
    let place = items.iter().position(|it| it[key] == wanted[key]).unwrap_or_else(|| {
        items.push(wanted.clone());
        items.len() - 1
    });
    *list = items.into();
    &mut list[place]
}

/// Puts `new` in the list, in place of any item with the same `key`.
pub fn put(list: &mut Value, key: &str, new: &Value) {
    item(list, key, new).clone_from(new);
}

pub fn main_container(pod: &mut Value) -> &mut Value {
    item(at(pod, &["spec", "containers"]), "name", &json!({"name": MAIN_CONTAINER}))
}
