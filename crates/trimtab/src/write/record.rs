//! The annotation that marks a child: who applied it, for which owner, and a digest of the intent.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const ANNOTATION: &str = "trimtab.dev/applied";
/// Marks the children of release 0.1.0, and says nothing of who applied them.
const SHAPE_ANNOTATION: &str = "trimtab.dev/applied-shape";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// As `KIND/NAME`, or `KIND/NAMESPACE/NAME` if the child can have no owner reference. A restore or an orphaning
    /// deletion keeps this, but not the owner reference.
    pub(crate) owner: String,
    pub(crate) manager: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) set: String,
    pub(crate) digest: String,
    /// Its step in an operator's plan, from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) step: Option<u32>,
}

/// What an object's annotations say of it.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Child(Record),
    /// A child of release 0.1.0.
    Anonymous,
    None,
}

impl Mark {
    pub(super) fn of(metadata: &Value) -> Self {
        let annotations = &metadata["annotations"];
        match annotations[ANNOTATION].as_str().and_then(|text| serde_json::from_str(text).ok()) {
            Some(record) => Self::Child(record),
            None if annotations[SHAPE_ANNOTATION].is_string() => Self::Anonymous,
            None => Self::None,
        }
    }

    /// The field managers under which the child was applied.
    pub(super) fn managers<'a>(&'a self, metadata: &'a Value, owner_uid: &str) -> Vec<&'a str> {
        match self {
            Self::Child(record) => vec![&record.manager],
            Self::None => Vec::new(),
            Self::Anonymous => {
                let reference = format!(r#"k:{{"uid":"{owner_uid}"}}"#);
                let entries = metadata["managedFields"].as_array().into_iter().flatten();
                entries
                    .filter(|entry| entry["operation"] == "Apply")
                    .filter(|entry| {
                        entry["fieldsV1"]["f:metadata"]["f:ownerReferences"][&reference].is_object()
                    })
                    .filter_map(|entry| entry["manager"].as_str())
                    // A user who applies an edited copy of the child comes to share all of its fields.
                    .filter(|manager| *manager != "kubectl")
                    .collect()
            }
        }
    }
}

/// A digest of `intent`. Of a Secret's data it covers only the keys, since annotations are shown where data is not.
/// It is stored, so it must never change for a given intent.
pub(super) fn digest(intent: &mut Value, is_secret: bool) -> String {
    intent.sort_all_objects();
    if !is_secret {
        return short_hash(intent.to_string().as_bytes());
    }
    let mut shown = intent.clone();
    for value in
        shown.get_mut("data").and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut())
    {
        *value = Value::Null;
    }
    short_hash(shown.to_string().as_bytes())
}

/// The first 16 hexadecimal digits of a SHA-256.
pub(crate) fn short_hash(bytes: &[u8]) -> String {
    format!("{:02x}", ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().take(8).format(""))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stored_digest_is_fixed_and_tells_nothing_of_a_secrets_data() {
        let of = |data: Value, is_secret| digest(&mut json!({"list": [1], "data": data}), is_secret);
        assert_eq!(of(json!({"a": "1"}), false), "51cecacdda14b170");
        assert_ne!(of(json!({"a": "1"}), false), of(json!({"a": "2"}), false));
        assert_eq!(of(json!({"a": "1"}), true), of(json!({"a": "2"}), true));
        assert_ne!(of(json!({"a": "1"}), true), of(json!({"a": "1", "b": "2"}), true));
    }

    #[test]
    fn stored_marks_are_read() {
        let text = r#"{"owner":"Website/shop","manager":"websites","set":"tls","digest":"0123456789abcdef"}"#;
        let Mark::Child(record) = Mark::of(&json!({"annotations": {"trimtab.dev/applied": text}})) else {
            panic!("it is not read");
        };
        assert_eq!(serde_json::to_string(&record).unwrap(), text);
        let shape = json!({"annotations": {"trimtab.dev/applied-shape": "d0b0108bc86f8339"}});
        assert_eq!([Mark::of(&shape), Mark::of(&json!({}))], [Mark::Anonymous, Mark::None]);
    }
}
