//! Corrupt, oversized and deeply nested bytes give errors, and never a panic.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;
use trimtab_wire::{Encoding, Format, ListDecoder, MAX_OBJECT_BYTES, Object, WatchDecoder};

use crate::encode::{ENCODINGS, event, format, int, list, message, pod, text, varint};
use crate::framing::{read_list, read_watch};

#[derive(Clone, Debug)]
enum Edit {
    Set(Index, u8),
    Insert(Index, Vec<u8>),
    Remove(Index),
    Cut(Index),
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let byte = || prop_oneof![any::<u8>(), prop::sample::select(&b"\"\\{}[],:\0\xff\x80"[..])];
    let edit = prop_oneof![
        4 => (any::<Index>(), byte()).prop_map(|(at, byte)| Edit::Set(at, byte)),
        2 => (any::<Index>(), vec(byte(), 1..12)).prop_map(|(at, bytes)| Edit::Insert(at, bytes)),
        1 => any::<Index>().prop_map(Edit::Remove),
        1 => any::<Index>().prop_map(Edit::Cut),
    ];
    vec(edit, 1..4)
}

fn edited(mut bytes: Vec<u8>, edits: &[Edit]) -> Vec<u8> {
    for edit in edits {
        let length = bytes.len();
        match edit {
            _ if length == 0 => break,
            Edit::Set(at, byte) => bytes[at.index(length)] = *byte,
            Edit::Insert(at, extra) => drop(bytes.splice(at.index(length)..at.index(length), extra.clone())),
            Edit::Remove(at) => drop(bytes.remove(at.index(length))),
            Edit::Cut(at) => bytes.truncate(at.index(length)),
        }
    }
    bytes
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn a_damaged_object_is_an_error_or_reads_the_same_once_stored(edits in edits()) {
        for encoding in ENCODINGS {
            let (format, bytes) = (format(encoding, "Pod"), edited(pod(encoding), &edits));
            let (object, mut stored) = (Object::new(&format, &bytes), Vec::new());
            drop((object.header(), object.label("empty"), object.field("spec.nodeName")));
            drop(Object::from_body(&format, &bytes));
            let decoded = object.decode::<Value>();
            if encoding == Encoding::Json {
                let sound = serde_json::from_slice::<Value>(&bytes).is_ok_and(|value| value.is_object());
                prop_assert_eq!(decoded.is_ok(), sound);
            }
            if let (Ok(()), Ok(decoded)) = (object.normalize(true, &mut stored), decoded) {
                prop_assert_eq!(Object::new(&format, &stored).decode::<Value>()?, decoded);
            }
            drop(object.normalize(false, &mut stored));
        }
    }

    #[test]
    fn a_damaged_stream_ends_the_same_way_in_any_chunks(edits in edits(), size in 1..60usize) {
        for encoding in ENCODINGS {
            let body = edited(list(encoding, &[pod(encoding), Vec::from(*b"{}")]), &edits);
            prop_assert_eq!(read_list(encoding, body.chunks(size)).ok(), read_list(encoding, [&*body]).ok());
            let body = edited(event(encoding, "ADDED", &pod(encoding)).repeat(2), &edits);
            prop_assert_eq!(read_watch(encoding, body.chunks(size)).ok(), read_watch(encoding, [&*body]).ok());
        }
    }

    #[test]
    fn a_stated_length_over_the_limit_is_refused_before_its_bytes(length in MAX_OBJECT_BYTES as u64 + 1.., shift in 0..32u32) {
        let length = (length >> shift).max(MAX_OBJECT_BYTES as u64 + 1);
        let mut watch = WatchDecoder::new(Encoding::Protobuf);
        watch.push(&u32::try_from(length).unwrap_or(u32::MAX).to_be_bytes());
        prop_assert!(watch.next_event().is_err());

        let item = [vec![0x12], varint(length)].concat();
        let mut list = ListDecoder::new(Encoding::Protobuf);
        list.push(&[b"k8s\0\x12", &*varint(u64::MAX), &item].concat());
        prop_assert!(list.next_item().is_err());
        prop_assert!(Object::new(&format(Encoding::Protobuf, "Pod"), &item).decode::<Value>().is_err());
    }
}

#[test]
fn json_that_never_ends_is_refused_at_the_limit_and_for_good() {
    let mut watch = WatchDecoder::new(Encoding::Json);
    watch.push(br#"{"type":""#);
    let chunk = vec![b'a'; MAX_OBJECT_BYTES / 2];
    watch.push(&chunk);
    assert!(watch.next_event().unwrap().is_none());
    watch.push(&chunk);
    assert_eq!(watch.next_event().unwrap_err().to_string(), "an object is over the limit of 32 MiB");
    watch.push(&event(Encoding::Json, "ADDED", b"{}"));
    assert!(watch.next_event().is_err());
}

#[test]
fn deep_json_is_an_error_for_that_object_alone() {
    let deep = ["[".repeat(100_000), "]".repeat(100_000)].concat();
    let item = format!(r#"{{"metadata":{{"name":"deep"}},"spec":{deep}}}"#).into_bytes();
    let (items, _) =
        read_list(Encoding::Json, [&*list(Encoding::Json, &[item, pod(Encoding::Json)])]).unwrap();
    let format = Format::json("v1", "Pod");
    assert_eq!(Object::new(&format, &items[0]).header().unwrap().name, "deep");
    let error = Object::new(&format, &items[0]).decode::<Value>().unwrap_err().to_string();
    assert!(error.contains("recursion limit") && error.len() < 200, "{error}");
    Object::new(&format, &items[1]).decode::<Value>().unwrap();

    let embedded = message(2, &[text(1, deep)]);
    let format = Format::protobuf("apps/v1", "ControllerRevision").unwrap();
    assert!(Object::new(&format, &embedded).decode::<Value>().is_err());
}

#[test]
fn deep_protobuf_is_an_error() {
    // A Workload's composite templates hold more of themselves.
    let format = Format::protobuf("scheduling.k8s.io/v1alpha3", "Workload").unwrap();
    let nested = |depth| message(2, &[text(3, (0..depth).fold(Vec::new(), |inner, _| text(9, inner)))]);
    Object::new(&format, &nested(20)).decode::<Value>().unwrap();
    let bytes = nested(5000);
    let object = Object::new(&format, &bytes);
    for error in
        [object.decode::<Value>().unwrap_err(), object.normalize(false, &mut Vec::new()).unwrap_err()]
    {
        assert!(error.to_string().ends_with("messages nest over 32 deep"), "{error}");
    }
}

#[test]
fn values_that_go_never_sends_are_errors() {
    let format = format(Encoding::Protobuf, "Pod");
    for (metadata, cause) in [
        ([text(1, "a"), text(1, "b")].concat(), "occurs twice"),
        (int(1, 1), "wrong wire type"),
        (message(8, &[int(1, i64::MAX)]), "outside the years"),
        ([&[0x38][..], &[0xff; 11]].concat(), "cut off or corrupt"),
    ] {
        let error = Object::new(&format, &text(1, metadata)).decode::<Value>().unwrap_err().to_string();
        assert!(error.starts_with("metadata") && error.contains(cause), "{error}");
    }
}
