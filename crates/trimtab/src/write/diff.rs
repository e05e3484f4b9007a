//! Comparing JSON documents: what changed, and whether a stored object already is what we want.

use std::cmp::Reverse;

use serde_json::{Map, Value};

/// The merge patch that turns `before` into `after`, or `None` if they mean the same.
pub(super) fn merge_patch(before: &Value, after: &Value) -> Option<Value> {
    let (Value::Object(before), Value::Object(after)) = (before, after) else {
        return (before != after).then(|| after.clone());
    };
    let removed = before.iter().filter(|(name, old)| !old.is_null() && !after.contains_key(*name));
    let changed = after.iter().filter_map(|(name, new)| {
        Some((name.clone(), merge_patch(before.get(name).unwrap_or(&Value::Null), new)?))
    });
    let patch: Map<_, _> = removed.map(|(name, _)| (name.clone(), Value::Null)).chain(changed).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

/// Makes in `whole` the change from `before` to `after`, two copies of it in a type that may lack fields.
pub(crate) fn three_way(whole: &Value, before: &Value, after: &Value) -> Value {
    match (whole, before, after) {
        _ if before == after => whole.clone(),
        (Value::Object(whole), Value::Object(before), Value::Object(after)) => {
            let mut merged = whole.clone();
            merged.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
            for (name, new) in after.iter().filter(|(name, new)| before.get(*name) != Some(new)) {
                let (stored, old) =
                    (whole.get(name).unwrap_or(&Value::Null), before.get(name).unwrap_or(&Value::Null));
                merged.insert(name.clone(), three_way(stored, old, new));
            }
            merged.into()
        }
        (Value::Array(whole), Value::Array(before), Value::Array(after)) if whole.len() == before.len() => {
            let item = |(new, same): (&Value, Option<usize>)| {
                same.map_or_else(|| new.clone(), |same| three_way(&whole[same], &before[same], new))
            };
            after.iter().zip(origins(before, after)).map(item).collect()
        }
        _ => after.clone(),
    }
}

/// The field that tells a list's item from the others.
fn identifying(item: &Value) -> Option<&'static str> {
    ["name", "type", "key"].into_iter().find(|field| item[*field].is_string())
}

/// For each item of `after`, the position in `before` of the one that it came from. None is given twice.
///
/// An item is the same one if it is equal, else has the same name, else changed where it stands.
fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let in_place = |old: usize, new: usize| old == new && before.len() == after.len();
    let stays = |position: usize| before.len() == after.len() && before[position] == after[position];
    let mut found: Vec<_> = (0..after.len()).map(|new| stays(new).then_some(new)).collect();
    let mut free: Vec<_> = (0..before.len()).filter(|&old| !stays(old)).collect();
    for (item, origin) in after.iter().zip(&mut found).filter(|(_, origin)| origin.is_none()) {
        *origin = free.iter().position(|&old| before[old] == *item).map(|slot| free.remove(slot));
    }
    // Names can repeat, as in a container's mounts, so a pair must be the best match for both.
    let likeness = |old: usize, new: usize| {
        let (was, item) = (&before[old], &after[new]);
        let related = identifying(item).map_or(in_place(old, new), |id| was[id] == item[id]);
        let fields = item.as_object().into_iter().flatten();
        related.then(|| {
            (fields.filter(|(name, field)| was[name.as_str()] == **field).count(), in_place(old, new))
        })
    };
    let changed: Vec<_> = (0..after.len()).filter(|&new| found[new].is_none()).collect();
    for (turn, &new) in changed.iter().enumerate() {
        let scores =
            free.iter().enumerate().filter_map(|(slot, &old)| Some((likeness(old, new)?, Reverse(slot))));
        if let Some((score, Reverse(slot))) = scores.max()
            && changed[turn + 1..].iter().all(|&rival| likeness(free[slot], rival) <= Some(score))
        {
            found[new] = Some(free.remove(slot));
        }
    }
    found
}

/// Whether a merge patch holds a list of objects, which replaces the stored one with all that is in it.
pub(super) fn replaces_records(patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.values().any(replaces_records),
        Value::Array(items) => items.iter().any(Value::is_object),
        _ => false,
    }
}

/// What `stored` holds at the places that `intent` sets. It equals `intent` if nothing has drifted,
/// whatever defaults the server added. Extra items of a list are kept, since they may be drift.
pub(super) fn project(stored: &Value, intent: &Value) -> Value {
    match (stored, intent) {
        (_, Value::Object(wanted)) if stored.is_object() || stored.is_null() => {
            wanted.iter().map(|(name, wanted)| (name.clone(), project(&stored[name], wanted))).collect()
        }
        (Value::Array(stored), Value::Array(wanted)) => {
            let item = |(position, item)| {
                wanted.get(position).map_or_else(|| Value::clone(item), |wanted| project(item, wanted))
            };
            stored.iter().enumerate().map(item).collect()
        }
        // The server omits what is empty.
        (Value::Null, Value::Array(wanted)) if wanted.is_empty() => intent.clone(),
        _ => stored.clone(),
    }
}

/// A digest of which fields `intent` sets, but not of their values, which may be secret.
/// It is stored in an annotation, so it must never change for a given intent.
pub(super) fn shape(intent: &Value) -> String {
    fn walk(value: &Value, digest: &mut ring::digest::Context) {
        match value {
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                fields.sort_by_key(|(name, _)| *name);
                digest.update(b"{");
                for (name, field) in fields {
                    digest.update(format!("{}:{name}", name.len()).as_bytes());
                    walk(field, digest);
                }
                digest.update(b"}");
            }
            Value::Array(items) => {
                digest.update(b"[");
                for item in items {
                    walk(item, digest);
                }
                digest.update(b"]");
            }
            _ => digest.update(b"."),
        }
    }

    let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
    walk(intent, &mut digest);
    let first =
        digest.finish().as_ref().iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte));
    format!("{first:016x}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_merge_patch_holds_only_the_difference() {
        let before = json!({"same": 1, "gone": 2, "unset": null, "deep": {"a": 1, "b": [1]}});
        let after = json!({"same": 1, "new": null, "deep": {"a": 1, "b": [1, 2]}});
        assert_eq!(merge_patch(&before, &after), Some(json!({"gone": null, "deep": {"b": [1, 2]}})));
        assert_eq!(merge_patch(&json!({"a": null}), &json!({})), None);
    }

    #[test]
    fn unknown_fields_follow_their_item_when_a_list_shifts() {
        let whole = json!({"extra": 1, "items": [{"name": "a", "x": 1}, {"name": "b", "v": 1, "x": 2}]});
        let before = json!({"defaulted": {}, "items": [{"name": "a"}, {"name": "b", "v": 1}]});
        let after = json!({"defaulted": {"k": 1}, "items": [{"name": "new"}, {"name": "b", "v": 2}]});
        let merged = json!({"extra": 1, "defaulted": {"k": 1}, "items": [{"name": "new"}, {"name": "b", "v": 2, "x": 2}]});
        assert_eq!(three_way(&whole, &before, &after), merged);
    }

    #[test]
    fn items_of_one_name_keep_their_own_unknown_fields() {
        let whole = json!([{"name": "v", "path": "/a", "sub": "a"}, {"name": "v", "path": "/b", "sub": "b"}]);
        let before = json!([{"name": "v", "path": "/a"}, {"name": "v", "path": "/b"}]);
        let after = json!([before[0], {"name": "v", "path": "/b", "readOnly": true}]);
        let merged = json!([whole[0], {"name": "v", "path": "/b", "sub": "b", "readOnly": true}]);
        assert_eq!(three_way(&whole, &before, &after), merged);
        let added = json!({"name": "v", "path": "/c"});
        let after = json!([before[0], before[1], added]);
        assert_eq!(three_way(&whole, &before, &after), json!([whole[0], whole[1], added]));
    }

    #[test]
    fn items_that_look_alike_keep_their_own_unknown_fields() {
        let whole = json!([{"name": "v", "path": "/a"}, {"name": "v", "path": "/b"}]);
        let before = json!([{"name": "v"}, {"name": "v"}]);
        let after = json!([{"name": "v"}, {"name": "v", "readOnly": true}]);
        let merged = json!([whole[0], {"name": "v", "path": "/b", "readOnly": true}]);
        assert_eq!(three_way(&whole, &before, &after), merged);
        let after = json!([{"name": "new"}, {"name": "v"}, {"name": "v"}]);
        assert_eq!(three_way(&whole, &before, &after), json!([{"name": "new"}, whole[0], whole[1]]));
    }

    #[test]
    fn a_new_item_gets_no_unknown_fields_of_another() {
        let whole = json!([{"port": 1, "x": 1}, {"port": 2, "x": 2}]);
        let (before, after) = (json!([{"port": 1}, {"port": 2}]), json!([{"port": 2}, {"port": 3}]));
        assert_eq!(three_way(&whole, &before, &after), json!([whole[1], {"port": 3}]));

        let whole = json!([{"type": "a", "path": "/a", "x": 1}]);
        let before = json!([{"type": "a", "path": "/a"}]);
        let after = json!([{"type": "a", "path": "/b"}, {"type": "a", "path": "/a", "on": true}]);
        let merged = json!([after[0], {"type": "a", "path": "/a", "on": true, "x": 1}]);
        assert_eq!(three_way(&whole, &before, &after), merged);
    }

    #[test]
    fn only_a_list_of_objects_can_hide_unknown_fields() {
        let patches = [json!({"a": {"b": [{}]}}), json!({"a": {"b": ["c"]}, "d": null})];
        assert_eq!(patches.each_ref().map(replaces_records), [true, false]);
    }

    #[test]
    fn defaults_are_not_drift_but_changes_and_extra_items_are() {
        let intent = json!({"a": 1, "none": [], "empty": {}, "list": [{"b": 2}]});
        assert_eq!(project(&json!({"a": 1, "z": 0, "list": [{"b": 2, "z": 0}]}), &intent), intent);
        for drifted in [json!({"list": [{"b": 2}]}), json!({"a": 1, "list": [{"b": 2}, {"b": 3}]})] {
            assert_ne!(project(&drifted, &intent), intent);
        }
    }

    #[test]
    fn the_stored_shape_is_fixed_and_ignores_values() {
        assert_eq!(shape(&json!({"data": {"a": "1"}, "list": [1]})), "d0b0108bc86f8339");
        assert_eq!(shape(&json!({"data": {"a": "1"}})), shape(&json!({"data": {"a": "2"}})));
        assert_ne!(shape(&json!({"data": {"a": "1"}})), shape(&json!({"data": {"a": "1", "b": "2"}})));
    }
}
