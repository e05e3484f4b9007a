//! A quick proof that an object has not drifted, which builds nothing: no other manager has a field in it, and it holds
//! every wanted value. Where that fails, [`drift`](super::drift) decides.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize,
    de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use trimtab_wire::Object;

use crate::cache::MetadataView;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Managers<'a> {
    #[serde(borrow)]
    managed_fields: Vec<Entry<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry<'a> {
    #[serde(borrow)]
    manager: Cow<'a, str>,
    #[serde(borrow)]
    operation: Cow<'a, str>,
    #[serde(borrow)]
    subresource: Cow<'a, str>,
}

/// Whoever adds or changes a field becomes a manager. Removing or reordering leaves no such trace, but shows in the values.
pub(super) fn is_untouched(stored: Object<'_>, intent: &Value, us: &str) -> bool {
    let Ok(MetadataView::<Managers<'_>> { metadata }) = stored.decode() else { return false };
    let mut managers = metadata.managed_fields.iter().filter(|it| it.subresource.is_empty());
    managers.next().is_some_and(|it| it.manager == us && it.operation == "Apply")
        && managers.next().is_none()
        && stored.decode_with(Holds(intent)).is_ok()
}

/// Reads a value, and fails unless it has all of the wanted one. Its objects may have more fields.
struct Holds<'a>(&'a Value);

fn require<E: de::Error>(holds: bool) -> Result<(), E> {
    if holds { Ok(()) } else { Err(E::custom("")) }
}

impl<'de> DeserializeSeed<'de> for Holds<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, stored: D) -> Result<(), D::Error> {
        stored.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Holds<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the wanted value")
    }

    fn visit_bool<E: de::Error>(self, stored: bool) -> Result<(), E> {
        require(*self.0 == stored)
    }

    fn visit_i64<E: de::Error>(self, stored: i64) -> Result<(), E> {
        require(*self.0 == stored)
    }

    fn visit_u64<E: de::Error>(self, stored: u64) -> Result<(), E> {
        require(*self.0 == stored)
    }

    fn visit_f64<E: de::Error>(self, stored: f64) -> Result<(), E> {
        require(*self.0 == stored)
    }

    fn visit_str<E: de::Error>(self, stored: &str) -> Result<(), E> {
        require(self.0 == stored)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut stored: A) -> Result<(), A::Error> {
        let Value::Array(wanted) = self.0 else { return require(false) };
        for item in wanted {
            require::<A::Error>(stored.next_element_seed(Holds(item))?.is_some())?;
        }
        require(stored.next_element::<IgnoredAny>()?.is_none())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut stored: A) -> Result<(), A::Error> {
        let Value::Object(wanted) = self.0 else { return require(false) };
        let mut found = 0;
        while let Some(Name(name)) = stored.next_key()? {
            if let Some(value) = wanted.get(&*name) {
                stored.next_value_seed(Holds(value))?;
                found += 1;
            } else {
                stored.next_value::<IgnoredAny>()?;
            }
        }
        require(found == wanted.len())
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::client::request::ANY_JSON;

    #[test]
    fn defaults_and_status_are_allowed_and_any_other_change_is_left_to_the_full_check() {
        let wanted = json!({"spec": {"ports": [{"port": 1}, {"port": 2}], "open": false, "empty": {}}});
        let ours = json!({"manager": "us", "operation": "Apply"});
        let holds = |change: Value| {
            let mut stored = wanted.clone();
            json_patch::merge(&mut stored, &json!({"metadata": {"managedFields": [ours]}}));
            json_patch::merge(&mut stored, &change);
            is_untouched(Object::new(&ANY_JSON, stored.to_string().as_bytes()), &wanted, "us")
        };
        let beside = |other: Value| json!({"metadata": {"managedFields": [ours, other]}});
        assert!(holds(json!({"spec": {"ports": [{"port": 1, "protocol": "TCP"}, {"port": 2}], "more": 1}})));
        assert!(holds(beside(json!({"manager": "kubelet", "operation": "Update", "subresource": "status"}))));
        for change in [
            beside(json!({"manager": "us", "operation": "Update"})),
            json!({"metadata": {"managedFields": null}}),
            json!({"spec": {"ports": [{"port": 2}, {"port": 1}]}}),
            json!({"spec": {"ports": [{"port": 1}]}}),
            json!({"spec": {"ports": [{"port": 1}, {"port": 2}, {"port": 3}]}}),
            json!({"spec": {"open": null}}),
            json!({"spec": {"open": "false"}}),
            json!({"spec": {"empty": null}}),
        ] {
            assert!(!holds(change.clone()), "{change}");
        }
    }
}
