//! Whether a forced server-side apply would change a stored object, judged without asking the server.
//!
//! Values alone cannot tell: an extra key is drift in a selector and none in labels, and only the schema knows which is
//! which. `managedFields` can, because whoever changes a field takes it from its owner. So an object has not drifted
//! while our entry still covers the intent that we last applied, and our list items are in order.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::{Quantity, ResourceType, Writes};

/// The metadata that identifies an object, and that nobody owns.
const UNTRACKED: [&str; 5] = ["name", "namespace", "uid", "resourceVersion", "generation"];

/// How the server normalizes the values of a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Normalization {
    Verbatim,
    /// Without `0`, `false`, `""` and `[]`.
    OmitsEmpty,
    /// Also with quantities in canonical form.
    Canonical,
}

impl Normalization {
    pub(super) fn of(resource: &ResourceType) -> Self {
        match trimtab_wire::Format::protobuf(&resource.api().api_version, &resource.api().kind) {
            None => Self::Verbatim,
            Some(_) if resource.is_secret() => Self::OmitsEmpty,
            Some(_) => Self::Canonical,
        }
    }
}

impl<T> Writes<T> {
    /// What others have changed in `stored` since our field manager applied `intent`, as pairs of the wanted value and
    /// the stored one. It sends nothing, so use it to skip an [`apply`](Self::apply) that would change nothing.
    ///
    /// Read `stored` [with its managed fields](crate::Selection::with_managed_fields). `intent` must have no nulls, and
    /// a Secret must use `data`. A value that admission changes differs even right after an apply.
    /// For objects with an owner, [`Children`](crate::Children) does all of this.
    pub fn drift<'a>(&self, intent: &'a Value, stored: &'a Value) -> Vec<(&'a Value, &'a Value)> {
        differences(intent, stored, self.manager(), Normalization::of(&self.resource))
    }
}

/// A place where the object is not as intended, or no longer ours: the wanted value and the stored one.
pub(super) type Difference<'a> = (&'a Value, &'a Value);

/// The differences between `intent` and `stored`, which must have its `managedFields`.
///
/// A respelled quantity counts as equal, so a changed intent must also differ elsewhere, as by a digest.
pub(super) fn differences<'a>(
    intent: &'a Value,
    stored: &'a Value,
    manager: &str,
    normalization: Normalization,
) -> Vec<Difference<'a>> {
    let entries = stored["metadata"]["managedFields"].as_array().into_iter().flatten();
    let entries: Vec<_> = entries.filter(|entry| entry["subresource"].is_null()).collect();
    let ours = entries.iter().find(|entry| entry["manager"] == manager && entry["operation"] == "Apply");
    let owners = Owners {
        ours: ours.map_or(&Value::Null, |entry| &entry["fieldsV1"]),
        all: entries.iter().map(|entry| &entry["fieldsV1"]).collect(),
    };
    let mut walk = Walk { normalization, found: Vec::new() };
    for (name, wanted) in intent.as_object().into_iter().flatten() {
        let owners = owners.field(name);
        match name.as_str() {
            "apiVersion" | "kind" => {}
            // The status is a subresource, which an apply leaves alone.
            "status" if owners.all.is_empty() => {}
            "metadata" => {
                let fields = wanted.as_object().into_iter().flatten();
                for (field, wanted) in fields.filter(|(field, _)| !UNTRACKED.contains(&field.as_str())) {
                    walk.visit(wanted, &stored[name][field], &owners.field(field));
                }
            }
            _ => walk.visit(wanted, &stored[name], &owners),
        }
    }
    walk.found
}

/// One place in the managers' field sets. An empty node is a value that is owned whole.
struct Owners<'a> {
    /// Null if we own nothing here.
    ours: &'a Value,
    all: Vec<&'a Value>,
}

impl Owners<'_> {
    fn child(&self, element: &str) -> Self {
        Self {
            ours: &self.ours[element],
            all: self.all.iter().filter_map(|node| node.get(element)).collect(),
        }
    }

    fn field(&self, name: &str) -> Self {
        self.child(&format!("f:{name}"))
    }
}

fn is_whole(node: &Value) -> bool {
    node.as_object().is_some_and(Map::is_empty)
}

struct Walk<'a> {
    normalization: Normalization,
    found: Vec<Difference<'a>>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, wanted: &'a Value, stored: &'a Value, owners: &Owners<'_>) {
        let is_taken = owners.ours.is_null() && owners.all.iter().any(|node| is_whole(node));
        let holds = match wanted {
            _ if is_whole(owners.ours) => self.agrees(wanted, stored),
            _ if is_taken => false,
            Value::Object(fields) if !fields.is_empty() => {
                for (name, wanted) in fields {
                    self.visit(wanted, &stored[name], &owners.field(name));
                }
                true
            }
            Value::Object(_) => !owners.ours.is_null(),
            // An empty list of keyed items claims nothing.
            Value::Array(items) if items.is_empty() => {
                stored.is_array() || self.normalization != Normalization::Verbatim
            }
            Value::Array(items) => self.visit_items(items, stored, owners).is_some(),
            _ => false,
        };
        if !holds {
            self.found.push((wanted, stored));
        }
    }

    /// Visits the items of a keyed list or a set. `None` if one is missing, no longer ours, or out of order.
    fn visit_items(&mut self, wanted: &'a [Value], stored: &'a Value, owners: &Owners<'_>) -> Option<()> {
        let mut keys = Keys::of(owners.ours)?;
        let stored = stored.as_array()?;
        let positions: HashMap<_, _> =
            stored.iter().enumerate().map(|(position, item)| (keys.identity(item), position)).collect();
        // An item may leave a key to its default, as a port does its protocol. Those that spell theirs out choose first.
        let exact: Vec<_> = wanted.iter().map(|item| keys.take(&keys.identity(item))).collect();
        let mut previous = None;
        for (item, exact) in wanted.iter().zip(exact) {
            let (identity, element) = exact.or_else(|| keys.take_defaulted(item))?;
            let position = *positions.get(&identity)?;
            if previous.replace(position) >= Some(position) {
                return None;
            }
            self.visit(item, &stored[position], &owners.child(element));
        }
        Some(())
    }

    /// Whether a value that we own whole is stored as intended. What it has besides are the server's defaults.
    fn agrees(&self, wanted: &Value, stored: &Value) -> bool {
        match (wanted, stored) {
            (Value::Object(wanted), Value::Object(_) | Value::Null) => {
                wanted.iter().all(|(name, wanted)| self.agrees(wanted, &stored[name]))
            }
            (Value::Array(wanted), Value::Array(stored)) => {
                wanted.len() == stored.len() && wanted.iter().zip(stored).all(|(a, b)| self.agrees(a, b))
            }
            (_, Value::Null) if self.normalization != Normalization::Verbatim => is_zero(wanted),
            _ if wanted == stored => true,
            // JSON has one sort of number, and the server writes 1.0 as 1.
            (Value::Number(wanted), Value::Number(stored)) => {
                wanted.is_f64() && wanted.as_f64() == stored.as_f64()
            }
            _ => {
                self.normalization == Normalization::Canonical
                    && quantity(wanted).is_some_and(|wanted| Some(wanted) == quantity(stored))
            }
        }
    }
}

fn is_zero(value: &Value) -> bool {
    *value == 0 || *value == false || *value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn quantity(value: &Value) -> Option<Quantity> {
    match value {
        Value::String(text) => text.parse().ok(),
        Value::Number(number) => number.to_string().parse().ok(),
        _ => None,
    }
}

/// The values of an item's key fields, or in a set the item itself.
type Identity = Vec<Value>;

/// The items of one list that we own, and that no wanted item has been matched with yet.
struct Keys<'a> {
    /// Empty for a set.
    fields: Vec<String>,
    /// With each one's name in the field set.
    unmatched: HashMap<Identity, &'a str>,
}

impl<'a> Keys<'a> {
    fn of(node: &'a Value) -> Option<Self> {
        let mut keys = Self { fields: Vec::new(), unmatched: HashMap::new() };
        for element in node.as_object()?.keys().filter(|element| *element != ".") {
            let (prefix, key) = element.split_once(':')?;
            let key: Value = serde_json::from_str(key).ok()?;
            if prefix == "k" && keys.fields.is_empty() {
                keys.fields = key.as_object()?.keys().cloned().collect();
            }
            keys.unmatched.insert(keys.identity(&key), element);
        }
        Some(keys)
    }

    fn identity(&self, item: &Value) -> Identity {
        if self.fields.is_empty() {
            return vec![item.clone()];
        }
        self.fields.iter().map(|field| item[field].clone()).collect()
    }

    fn take(&mut self, identity: &Identity) -> Option<(Identity, &'a str)> {
        self.unmatched.remove_entry(identity)
    }

    fn take_defaulted(&mut self, item: &Value) -> Option<(Identity, &'a str)> {
        let given = self.identity(item);
        let fits =
            |key: &&Identity| given.iter().zip(*key).all(|(given, key)| given.is_null() || given == key);
        let identity = self.unmatched.keys().find(fits)?.clone();
        self.take(&identity)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn drifts(wanted: &Value, stored: &Value, ours: &Value, normalization: Normalization) -> bool {
        let entry = json!({"manager": "us", "operation": "Apply", "fieldsV1": {"f:spec": ours}});
        let stored = json!({"metadata": {"managedFields": [entry]}, "spec": stored});
        !differences(&json!({"spec": wanted}), &stored, "us", normalization).is_empty()
    }

    #[test]
    fn only_built_in_kinds_respell_and_secrets_only_omit() {
        let normalizations = [Normalization::Verbatim, Normalization::OmitsEmpty, Normalization::Canonical];
        for (wanted, stored, drift) in [
            (json!("1000m"), json!("1"), [true, true, false]),
            (json!(false), json!(null), [true, false, false]),
            (json!(1.0), json!(1), [false; 3]),
            (json!(i64::MAX), json!(i64::MAX - 1), [true; 3]),
            (json!("image"), json!("mirror/image"), [true; 3]),
        ] {
            assert_eq!(normalizations.map(|it| drifts(&wanted, &stored, &json!({}), it)), drift, "{wanted}");
        }
    }

    #[test]
    fn the_members_of_a_set_must_be_there_and_in_order() {
        let (wanted, ours) = (json!(["a", "b"]), json!({"v:\"a\"": {}, "v:\"b\"": {}}));
        let stored = [json!(["a", "theirs", "b"]), json!(["b", "a"]), json!(["a"]), json!(7)];
        assert_eq!(
            stored.map(|it| drifts(&wanted, &it, &ours, Normalization::Verbatim)),
            [false, true, true, true]
        );
    }

    #[test]
    fn a_field_set_that_makes_no_sense_is_drift() {
        for ours in [json!(null), json!(1), json!({"k:": {}}), json!({"k:1": {}}), json!({"nonsense": {}})] {
            assert!(
                drifts(&json!([{"name": "a"}]), &json!([{"name": "a"}]), &ours, Normalization::Canonical),
                "{ours}"
            );
        }
    }
}
