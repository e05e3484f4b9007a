//! Writes protobuf and its framing by hand, and one pod in both encodings.

use serde_json::{Value, json};
use trimtab_wire::{Encoding, Format};

pub const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::Protobuf];

pub fn varint(mut value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    while value >= 0x80 {
        out.push(value.to_le_bytes()[0] | 0x80);
        value >>= 7;
    }
    out.push(value.to_le_bytes()[0]);
    out
}

pub fn int(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value.cast_unsigned())].concat()
}

pub fn text(number: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    let value = value.as_ref();
    [&varint(number << 3 | 2), &varint(value.len() as u64), value].concat()
}

pub fn message(number: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    text(number, fields.concat())
}

pub fn entry(number: u64, key: &str, value: &str) -> Vec<u8> {
    message(number, &[text(1, key), text(2, value)])
}

pub fn envelope(kind: &str, bare: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), entry(1, "v1", kind), text(2, bare), text(3, ""), text(4, "")].concat()
}

/// A list at version 7, with the continue token "next".
pub fn list(encoding: Encoding, items: &[Vec<u8>]) -> Vec<u8> {
    if encoding == Encoding::Json {
        let start = br#"{"kind":"PodList","metadata":{"resourceVersion":"7","continue":"next"},"items":["#;
        return [&start[..], &items.join(&b','), b"]}"].concat();
    }
    let mut list = message(1, &[text(2, "7"), text(3, "next")]);
    list.extend(items.iter().flat_map(|item| text(2, item)));
    envelope("PodList", &list)
}

pub fn event(encoding: Encoding, kind: &str, object: &[u8]) -> Vec<u8> {
    if encoding == Encoding::Json {
        return [format!(r#"{{"type":"{kind}","object":"#).as_bytes(), object, b"}\n"].concat();
    }
    let frame = [text(1, kind), message(2, &[text(1, envelope("Pod", object))])].concat();
    [&u32::try_from(frame.len()).unwrap().to_be_bytes()[..], &frame].concat()
}

pub fn format(encoding: Encoding, kind: &str) -> Format {
    if encoding == Encoding::Json { Format::json("v1", kind) } else { Format::protobuf("v1", kind).unwrap() }
}

/// The pod as a list's item has it, with no apiVersion or kind.
pub fn pod_json() -> Value {
    json!({
        "metadata": {
            "name": "web-1", "namespace": "shop", "uid": "u-1", "resourceVersion": "42", "generation": 3,
            "deletionTimestamp": "2023-11-14T22:13:20Z",
            "labels": {"app.example/tier": "front", "empty": ""},
            "annotations": {"80": "{\"a\":[\"\\"},
            "ownerReferences": [{"uid": "first"}, {"uid": "boss", "controller": true}],
            "managedFields": [{"manager": "kubelet", "fieldsV1": {"f:status": {}}}],
        },
        "spec": {
            "volumes": [{"name": "scratch", "emptyDir": {}}],
            "containers": [{"name": "app", "args": ["a", "b"]}, {"name": "proxy"}],
            "restartPolicy": "Always", "terminationGracePeriodSeconds": 0, "nodeName": "n1",
            "hostNetwork": true, "priority": -5,
        },
        "status": {"phase": "Running"},
    })
}

pub fn pod(encoding: Encoding) -> Vec<u8> {
    if encoding == Encoding::Json {
        return pod_json().to_string().into_bytes();
    }
    let metadata = [
        text(1, "web-1"),
        text(2, ""),
        text(3, "shop"),
        text(5, "u-1"),
        text(6, "42"),
        int(7, 3),
        text(8, ""),
        message(9, &[int(1, 1_700_000_000), int(2, 0)]),
        entry(11, "app.example/tier", "front"),
        entry(11, "empty", ""),
        entry(12, "80", "{\"a\":[\"\\"),
        message(13, &[text(4, "first")]),
        message(13, &[text(4, "boss"), int(6, 1)]),
        message(17, &[text(1, "kubelet"), message(7, &[text(1, r#"{"f:status":{}}"#)])]),
    ];
    let spec = [
        message(1, &[text(1, "scratch"), message(2, &[text(2, "")])]),
        message(2, &[text(1, "app"), text(4, "a"), text(4, "b")]),
        message(2, &[text(1, "proxy")]),
        text(3, "Always"),
        int(4, 0),
        text(10, "n1"),
        int(11, 1),
        int(12, 0),
        int(25, -5),
    ];
    [message(1, &metadata), message(2, &spec), message(3, &[text(1, "Running")])].concat()
}
