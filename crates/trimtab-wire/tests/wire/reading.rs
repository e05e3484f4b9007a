//! Whatever a reader's type asks of serde, it gets from both encodings what `serde_json` would give it.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use trimtab_wire::{Encoding, Format, Object};

use crate::encode::{ENCODINGS, entry, envelope, format, int, message, pod, pod_json, text, varint};

fn stored(format: &Format, bytes: &[u8], keep_managed_fields: bool) -> Vec<u8> {
    let mut out = b"left over".to_vec();
    Object::new(format, bytes).normalize(keep_managed_fields, &mut out).unwrap();
    out
}

/// Reads the pod in both encodings, raw and stored, and holds each result against `serde_json`'s.
#[track_caller]
fn read<T: DeserializeOwned + PartialEq + Debug>() -> Result<T, String> {
    let mut whole = pod_json();
    (whole["apiVersion"], whole["kind"]) = ("v1".into(), "Pod".into());
    let expected = serde_json::from_str::<T>(&whole.to_string()).ok();
    let mut results = Vec::new();
    for encoding in ENCODINGS {
        let (format, bytes) = (format(encoding, "Pod"), pod(encoding));
        for bytes in [stored(&format, &bytes, true), bytes] {
            let result = Object::new(&format, &bytes).decode::<T>().map_err(|error| error.to_string());
            assert_eq!(result.as_ref().ok(), expected.as_ref(), "{encoding:?}: {result:?}");
            results.push(result);
        }
    }
    assert!(results.iter().all(|result| *result == results[0]), "{results:#?}");
    results.remove(0)
}

macro_rules! types {
    ($($item:item)*) => { $(#[derive(Debug, PartialEq, Deserialize)] #[serde(rename_all = "camelCase")] $item)* };
}

types! {
    struct Meta<T> { metadata: T }
    struct Spec<T> { spec: T }
    struct Status<T> { status: T }
    struct Containers<T> { containers: T }
    struct Name<T> { name: T }
    struct Phase<T> { phase: T }
    struct Priority<T> { priority: T }
}

#[test]
fn a_view_gets_its_fields_in_any_order_with_defaults_and_aliases() {
    types! {
        struct View { kind: String, spec: Fields }
        struct Fields {
            priority: i32,
            #[serde(alias = "nodeName")] node: String,
            termination_grace_period_seconds: Option<u8>,
            #[serde(rename = "hostPID")] host_pid: Option<bool>,
            #[serde(default)] tolerations: Vec<Value>,
        }
    }
    let View { kind, spec } = read().unwrap();
    assert_eq!((&*kind, spec.priority, &*spec.node), ("Pod", -5, "n1"));
    assert_eq!((spec.termination_grace_period_seconds, spec.host_pid), (Some(0), None));
}

#[test]
fn flatten_newtypes_and_value_see_the_whole_object() {
    types! {
        struct Wrapped(Option<Open>);
        struct Open { api_version: String, #[serde(flatten)] rest: BTreeMap<String, Value> }
    }
    assert_eq!(read::<Wrapped>().unwrap().0.unwrap().rest["spec"], pod_json()["spec"]);
    assert_eq!(read::<Value>().unwrap()["metadata"], pod_json()["metadata"]);
}

#[test]
fn enums_are_read_in_every_representation() {
    types! {
        enum Word { #[serde(rename = "Running")] Running }
        enum External { Phase(Word) }
        #[serde(untagged)] enum Untagged { Text(String), Number(i64) }
        #[serde(tag = "kind")] enum Internal { #[serde(rename = "Pod")] Pod { status: External } }
        struct Volumes { volumes: Vec<Volume> }
        struct Volume { name: String, #[serde(flatten)] source: Source }
        enum Source { Secret {}, EmptyDir {} }
        enum First { Containers(Value), Volumes(Value) }
    }
    assert_eq!(read::<Status<External>>().unwrap().status, External::Phase(Word::Running));
    assert_eq!(read::<Spec<Priority<Untagged>>>().unwrap().spec.priority, Untagged::Number(-5));
    assert_eq!(read::<Internal>().unwrap(), Internal::Pod { status: External::Phase(Word::Running) });
    assert_eq!(read::<Spec<Volumes>>().unwrap().spec.volumes[0].source, Source::EmptyDir {});
    let (format, bytes) = (format(Encoding::Protobuf, "Pod"), pod(Encoding::Protobuf));
    assert!(Object::new(&format, &bytes).decode::<Spec<First>>().is_err(), "an enum takes one key");
}

#[test]
fn deny_unknown_fields_sees_what_json_shows_and_nothing_else() {
    types! {
        #[serde(deny_unknown_fields)] struct OnlyPhase { phase: String }
        #[serde(deny_unknown_fields)] struct OnlyName { name: String }
    }
    read::<Status<OnlyPhase>>().unwrap();
    let error = read::<Spec<Containers<Vec<OnlyName>>>>().unwrap_err();
    assert_eq!(error, "spec.containers[0].args: unknown field, expected `name`");
}

#[test]
fn tuples_and_keys_of_other_types_follow_json() {
    types! {
        struct Annotations { annotations: BTreeMap<u16, String> }
    }
    assert!(read::<Meta<Annotations>>().unwrap().metadata.annotations.contains_key(&80));
    assert_eq!(read::<Spec<Containers<(Value, Name<String>)>>>().unwrap().spec.containers.1.name, "proxy");
    let (format, bytes) = (format(Encoding::Protobuf, "Pod"), pod(Encoding::Protobuf));
    assert!(Object::new(&format, &bytes).decode::<Spec<Containers<(Value,)>>>().is_err());
}

#[test]
fn text_is_borrowed_and_raw_values_are_json() {
    for encoding in ENCODINGS {
        let (format, bytes) = (format(encoding, "Pod"), pod(encoding));
        let object = Object::new(&format, &bytes);
        assert_eq!(object.decode::<Meta<Name<&str>>>().unwrap().metadata.name, "web-1");
        let raw = object.decode::<Spec<Box<RawValue>>>().unwrap().spec;
        assert_eq!(serde_json::from_str::<Value>(raw.get()).unwrap(), pod_json()["spec"]);
        assert!(object.decode::<Box<RawValue>>().unwrap().get().contains(r#""kind":"Pod""#));
    }
}

#[test]
fn errors_name_the_path_and_never_the_value() {
    types! {
        enum Word { Other }
        enum Never {}
        #[serde(try_from = "String")] struct Picky;
        struct Labels { labels: BTreeMap<String, bool> }
        struct Missing { absent: u8 }
    }
    impl TryFrom<String> for Picky {
        type Error = String;
        fn try_from(value: String) -> Result<Self, String> {
            Err(format!("cannot use {value}"))
        }
    }
    let errors = [
        read::<Spec<Containers<Vec<Name<u8>>>>>().unwrap_err(),
        read::<Spec<Containers<String>>>().unwrap_err(),
        read::<Spec<Priority<u32>>>().unwrap_err(),
        read::<Status<Phase<Word>>>().unwrap_err(),
        read::<Status<Phase<Never>>>().unwrap_err(),
        read::<Meta<Labels>>().unwrap_err(),
        read::<Status<Missing>>().unwrap_err(),
    ];
    let expected = [
        "spec.containers[0].name: invalid type: string, expected u8",
        "spec.containers: invalid type: sequence, expected a string",
        "spec.priority: invalid value: integer, expected u32",
        "status.phase: unknown variant, expected `other`",
        "status.phase: unknown variant",
        "metadata.labels.*: invalid type: string, expected a boolean",
        "status: missing field `absent`",
    ];
    assert_eq!(errors, expected);
    for encoding in ENCODINGS {
        let (format, bytes) = (format(encoding, "Pod"), pod(encoding));
        let object = Object::new(&format, &bytes);
        let error = object.decode::<Meta<Name<Picky>>>().unwrap_err();
        assert!(error.to_string().ends_with("the reader's type refused the value"), "{error}");
        assert!(!format!("{error:?} {object:?}").contains("web-1"));
    }
}

#[test]
fn the_header_labels_and_fields_are_read_from_the_bytes() {
    for encoding in ENCODINGS {
        let (format, bytes) = (format(encoding, "Pod"), pod(encoding));
        let object = Object::new(&format, &bytes);
        let header = object.header().unwrap();
        assert_eq!(
            [header.name, header.namespace, header.uid, header.resource_version],
            ["web-1", "shop", "u-1", "42"]
        );
        assert_eq!(
            (header.generation, header.deleting, header.owner_uid.as_deref()),
            (3, true, Some("boss"))
        );
        for (key, value) in [("app.example/tier", Some("front")), ("empty", Some("")), ("app", None)] {
            assert_eq!(object.label(key).unwrap().as_deref(), value, "{encoding:?} {key}");
        }
        for (path, value) in [
            ("kind", Some("Pod")),
            ("spec.nodeName", Some("n1")),
            ("spec.hostNetwork", Some("true")),
            ("spec.priority", Some("-5")),
            ("spec.hostPID", None),
            ("spec.containers", None),
            ("spec.containers.name", None),
            ("spec.nodeName.deeper", None),
            ("", None),
        ] {
            assert_eq!(object.field(path).unwrap().as_deref(), value, "{encoding:?} {path}");
        }
    }
}

#[test]
fn stored_json_keeps_its_own_type_and_loses_only_managed_fields() {
    let format = Format::json("v1", "Pod");
    let object =
        br#" { "metadata" : { "managedFields" : [ ] } , "kind" : "Other", "x": {"managedFields": 1} } "#;
    let stored = stored(&format, object, false);
    let expected = json!({"apiVersion": "v1", "kind": "Other", "metadata": {}, "x": {"managedFields": 1}});
    assert_eq!(Object::new(&format, &stored).decode::<Value>().unwrap(), expected);
}

#[test]
fn managed_fields_are_cut_out_wherever_they_stand() {
    for (before, after) in [
        (r#"{"metadata":{"a":1,"managedFields":[{}],"b":2},"c":3}"#, r#"{"metadata":{"a":1,"b":2},"c":3}"#),
        (r#" {"metadata": { "managedFields": [] , "b": 2 } }"#, r#" {"metadata": { "b": 2 } }"#),
        (r#"{"metadata":{"managedFields":null}}"#, r#"{"metadata":{}}"#),
        (r#"{"managedFields":1,"metadata":null}"#, r#"{"managedFields":1,"metadata":null}"#),
        (r#"{"metadata":{"managedFields":["#, r#"{"metadata":{"managedFields":["#),
    ] {
        let mut object = before.as_bytes().to_vec();
        trimtab_wire::drop_managed_fields(&mut object);
        assert_eq!(String::from_utf8(object).unwrap(), after);
    }
}

#[test]
fn repeated_fields_may_be_scattered_or_packed() {
    let groups = [int(4, 1), text(4, [varint(2), varint(300)].concat()), int(2, 9), int(4, 4)];
    let spec = [message(2, &[text(1, "a")]), message(14, &groups), message(2, &[text(1, "b")])];
    let metadata = [entry(11, "a", "1"), text(1, "web"), entry(11, "b", "2")];
    let format = format(Encoding::Protobuf, "Pod");
    let bytes = stored(&format, &[message(2, &spec), message(1, &metadata)].concat(), false);
    let pod: Value = Object::new(&format, &bytes).decode().unwrap();
    assert_eq!(pod["metadata"]["labels"], json!({"a": "1", "b": "2"}));
    let security = json!({"runAsUser": 9, "supplementalGroups": [1, 2, 300, 4]});
    assert_eq!(
        pod["spec"],
        json!({"containers": [{"name": "a"}, {"name": "b"}], "securityContext": security})
    );
}

#[test]
fn empty_fields_show_as_the_servers_release_shows_them() {
    let bytes = message(1, &[text(8, "")]);
    let metadata = |minor| {
        let format = format(Encoding::Protobuf, "Pod").for_minor(minor);
        Object::new(&format, &bytes).decode::<Meta<Value>>().unwrap().metadata
    };
    assert_eq!([metadata(20), metadata(33)], [0, 1].map(|_| json!({"creationTimestamp": null})));
    assert_eq!([metadata(34), metadata(99)], [json!({}), json!({})]);
}

#[test]
fn what_the_table_lacks_asks_for_json_at_any_depth() {
    let format = format(Encoding::Protobuf, "Pod");
    for (bytes, path) in [
        (int(99, 1), ""),
        (message(2, &[message(2, &[text(99, "x")])]), "spec.containers: "),
        (message(2, &[message(1, &[message(2, &[text(99, "x")])])]), "spec.volumes: "),
        (message(1, &[message(11, &[int(99, 1)])]), "metadata.labels: "),
        (message(1, &[message(8, &[int(99, 1)])]), "metadata.creationTimestamp: "),
    ] {
        let error = Object::new(&format, &bytes).normalize(false, &mut Vec::new()).unwrap_err();
        assert!(error.is_unknown_field());
        assert_eq!(error.to_string(), format!("{path}protobuf field 99 does not match the schema table"));
    }
    assert!(Format::protobuf("example.com/v1", "Pod").is_none());
}

#[test]
fn a_body_of_another_kind_is_refused() {
    let format = format(Encoding::Protobuf, "Pod");
    assert_eq!(Object::from_body(&format, &envelope("Pod", b"bare")).unwrap().bytes(), b"bare");
    assert!(Object::from_body(&format, &envelope("Status", b"")).is_err());
    assert!(Object::from_body(&format, b"{}").is_err());
}
