//! Comparing JSON documents: what changed, and making that change in a copy that has more fields.

use std::cmp::Reverse;

use itertools::Itertools;
use serde_json::{Map, Value};

/// The merge patch that turns `before` into `after`, or `None` if they mean the same.
pub(crate) fn merge_patch(before: &Value, after: &Value) -> Option<Value> {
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
        (Value::Array(whole), Value::Array(before), Value::Array(after)) if whole.iter().any(has_objects) => {
            let places = places(whole, before);
            let item =
                |(new, same): (&Value, Option<usize>)| match same.and_then(|it| Some((it, places[it]?))) {
                    Some((same, place)) => three_way(&whole[place], &before[same], new),
                    None => new.clone(),
                };
            // The change cannot have removed an item that the type left out.
            let is_unseen = |place: &usize| whole.len() > before.len() && !places.contains(&Some(*place));
            let unseen = (0..whole.len()).filter(is_unseen).map(|place| whole[place].clone());
            after.iter().zip(origins(before, after)).map(item).chain(unseen).collect()
        }
        _ => after.clone(),
    }
}

/// For each item of `before`, its position in `whole`. They differ if the type sorts or filters the list.
fn places(whole: &[Value], before: &[Value]) -> Vec<Option<usize>> {
    let is_in_place =
        |place: usize| whole.get(place).is_some_and(|stored| is_view_of(&before[place], stored));
    let mut found: Vec<_> = (0..before.len()).map(|place| is_in_place(place).then_some(place)).collect();
    let mut free: Vec<_> =
        (0..whole.len()).filter(|&place| found.get(place).is_none_or(Option::is_none)).collect();
    for (item, place) in before.iter().zip(&mut found).filter(|(_, place)| place.is_none()) {
        *place =
            free.iter().position(|&stored| is_view_of(item, &whole[stored])).map(|slot| free.remove(slot));
    }
    // The type respells some value of the rest, which are then taken in order.
    let mut free = free.into_iter();
    found.into_iter().map(|place| place.or_else(|| free.next())).collect()
}

/// Whether the two agree on every field that both have.
fn is_view_of(view: &Value, stored: &Value) -> bool {
    match (view, stored) {
        (Value::Object(view), Value::Object(stored)) => {
            view.iter().all(|(name, field)| stored.get(name).is_none_or(|stored| is_view_of(field, stored)))
        }
        (Value::Array(view), Value::Array(stored)) => {
            view.len() == stored.len()
                && view.iter().zip(stored).all(|(view, stored)| is_view_of(view, stored))
        }
        _ => view == stored,
    }
}

/// The field that tells a list's item from the others.
fn identifying(item: &Value) -> Option<&'static str> {
    ["name", "type", "key"].into_iter().find(|field| item[*field].is_string())
}

/// For each item of `after`, the position in `before` of the one that it came from. None is given twice.
///
/// An item is the same one if it is equal, else has the same name. One without a name is the same if it keeps a value
/// that no other item had, or else if it changed where it stands.
fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let stays = |position: usize| before.len() == after.len() && before[position] == after[position];
    let mut found: Vec<_> = (0..after.len()).map(|new| stays(new).then_some(new)).collect();
    let mut free: Vec<_> = (0..before.len()).filter(|&old| !stays(old)).collect();
    for (item, origin) in after.iter().zip(&mut found).filter(|(_, origin)| origin.is_none()) {
        *origin = free.iter().position(|&old| before[old] == *item).map(|slot| free.remove(slot));
    }
    let holders = before.iter().filter_map(Value::as_object).flatten().counts();
    // Names can repeat, as in a container's mounts, so a pair must be the best match for both.
    let likeness = |old: usize, new: usize| {
        let (was, item) = (&before[old], &after[new]);
        let fields = item.as_object().into_iter().flatten();
        let mut kept = fields.filter(|(name, field)| !field.is_null() && was[name.as_str()] == **field);
        let score = (kept.clone().count(), old == new);
        let related = match identifying(item) {
            Some(id) => was[id] == item[id],
            None => old == new || kept.any(|field| holders.get(&field) == Some(&1)),
        };
        related.then_some(score)
    };
    let changed: Vec<_> = (0..after.len()).filter(|&new| found[new].is_none()).collect();
    for (turn, &new) in changed.iter().enumerate() {
        let scores =
            free.iter().enumerate().filter_map(|(slot, &old)| Some((likeness(old, new)?, Reverse(slot))));
        if let Some((score, Reverse(slot))) = scores.max()
            && changed[turn + 1..].iter().all(|&other| likeness(free[slot], other) <= Some(score))
        {
            found[new] = Some(free.remove(slot));
        }
    }
    found
}

fn has_objects(value: &Value) -> bool {
    value.is_object() || value.as_array().is_some_and(|items| items.iter().any(has_objects))
}

/// Whether a merge patch replaces a list of objects in `before`, and so all that the stored items hold.
pub(super) fn replaces_objects(before: &Value, patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().any(|(name, patch)| replaces_objects(&before[name], patch)),
        Value::Array(_) => has_objects(patch) && has_objects(before),
        _ => false,
    }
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
    fn an_item_without_a_name_keeps_its_unknown_fields_while_the_list_grows_or_shifts() {
        let whole = json!([{"port": 1, "to": 1, "x": 1}, {"port": 2, "to": 2, "x": 2}]);
        let before = json!([{"port": 1, "to": 1}, {"port": 2, "to": 2}]);
        assert_eq!(
            three_way(&whole, &before, &json!([{"port": 2, "to": 9}])),
            json!([{"port": 2, "to": 9, "x": 2}])
        );
        let after = json!([{"port": 8, "to": 8}, before[1], {"port": 3}]);
        assert_eq!(
            three_way(&whole, &before, &after),
            json!([{"port": 8, "to": 8, "x": 1}, whole[1], after[2]])
        );
    }

    #[test]
    fn a_type_that_sorts_or_filters_a_list_mixes_up_and_loses_nothing() {
        let whole = json!([{"name": "b", "x": 2}, {"name": "unreadable"}, {"name": "a", "x": 1}]);
        let (before, after) =
            (json!([{"name": "a"}, {"name": "b"}]), json!([{"name": "a", "on": true}, {"name": "b"}]));
        let merged = json!([{"name": "a", "on": true, "x": 1}, whole[0], whole[1]]);
        assert_eq!(three_way(&whole, &before, &after), merged);
    }

    #[test]
    fn only_a_list_that_had_objects_can_hide_unknown_fields() {
        let before = json!({"a": {"records": [{}], "nested": [[{}]], "empty": [], "words": ["b"]}});
        let patches = [
            json!({"records": [{}]}),
            json!({"nested": [[{}]]}),
            json!({"empty": [{}]}),
            json!({"words": ["c"]}),
        ];
        assert_eq!(
            patches.map(|it| replaces_objects(&before, &json!({"a": it}))),
            [true, true, false, false]
        );
    }
}
