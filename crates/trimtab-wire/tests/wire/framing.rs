//! Lists and watches give the same objects however they are chunked, and say when they are cut off.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;
use trimtab_wire::{Encoding, Error, EventKind, ListDecoder, ListMeta, WatchDecoder};

use crate::encode::{ENCODINGS, envelope, event, list, pod, text};

pub fn read_list<'a>(
    encoding: Encoding,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<(Vec<Vec<u8>>, ListMeta), Error> {
    let (mut decoder, mut items) = (ListDecoder::new(encoding), Vec::new());
    for chunk in chunks {
        decoder.push(chunk);
        while let Some(item) = decoder.next_item()? {
            items.push(item.to_vec());
        }
    }
    Ok((items, decoder.finish()?))
}

pub fn read_watch<'a>(
    encoding: Encoding,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<(EventKind, Vec<u8>)>, Error> {
    let (mut decoder, mut events) = (WatchDecoder::new(encoding), Vec::new());
    for chunk in chunks {
        decoder.push(chunk);
        while let Some(event) = decoder.next_event()? {
            events.push((event.kind, event.object.to_vec()));
        }
    }
    decoder.finish().map(|()| events)
}

fn chunked<'a>(mut bytes: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    sizes.iter().cycle().map_while(move |size| {
        let size = bytes.len().min(*size);
        bytes.split_off(..size).filter(|chunk| !chunk.is_empty())
    })
}

const KINDS: [(&str, EventKind); 5] = [
    ("ADDED", EventKind::Added),
    ("MODIFIED", EventKind::Modified),
    ("DELETED", EventKind::Deleted),
    ("BOOKMARK", EventKind::Bookmark),
    ("ERROR", EventKind::Error),
];

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn any_chunking_gives_the_same_objects(
        texts in vec(vec(prop::sample::select(&['"', '\\', '{', '}', '[', ']', ',', '\n', 'a', 'é'][..]), 0..200), 0..6),
        sizes in vec(prop_oneof![1..4usize, 1..500usize], 1..8),
    ) {
        for encoding in ENCODINGS {
            let object = |content: String| match encoding {
                Encoding::Protobuf => text(1, content),
                _ => json!({"items": [{&content: content}], "n": 1}).to_string().into_bytes(),
            };
            let objects: Vec<_> = texts.iter().map(String::from_iter).map(object).collect();

            let (items, meta) = read_list(encoding, chunked(&list(encoding, &objects), &sizes))?;
            prop_assert_eq!(&items, &objects);
            prop_assert_eq!((&*meta.resource_version, meta.continue_token.as_deref()), ("7", Some("next")));

            let events = || KINDS.iter().zip(&objects);
            let body: Vec<_> = events().flat_map(|((name, _), object)| event(encoding, name, object)).collect();
            let expected: Vec<_> = events().map(|((_, kind), object)| (*kind, object.clone())).collect();
            prop_assert_eq!(read_watch(encoding, chunked(&body, &sizes))?, expected);
        }
    }
}

#[test]
fn an_item_is_given_before_the_list_has_ended() {
    for encoding in ENCODINGS {
        let body = list(encoding, &[pod(encoding), pod(encoding)]);
        let mut decoder = ListDecoder::new(encoding);
        decoder.push(&body[..body.len() - 20]);
        assert_eq!(decoder.next_item().unwrap(), Some(&*pod(encoding)));
        assert_eq!(decoder.next_item().unwrap(), None);
    }
}

#[test]
fn json_lists_may_have_any_order_spacing_or_null_items() {
    for (body, items) in [
        (r#"{"items":null,"metadata":{"continue":"","resourceVersion":"9"}}"#, 0),
        ("{ \"n\" : 12 ,\r\n \"items\" : [ ] , \"metadata\" : {\"resourceVersion\":\"9\"} }\n", 0),
        (
            r#"{"apiVersion":"a/v1","items":[ {} , {} ],"kind":"L","metadata":{"resourceVersion":"9"},"z":true}"#,
            2,
        ),
    ] {
        for size in [1, body.len()] {
            let (found, meta) = read_list(Encoding::Json, body.as_bytes().chunks(size)).unwrap();
            assert_eq!(found, vec![b"{}"; items]);
            assert_eq!((&*meta.resource_version, meta.continue_token), ("9", None));
        }
    }
}

#[test]
fn a_reply_that_is_no_list_does_not_pass_for_an_empty_one() {
    for body in
        [r#"{"kind":"Status","metadata":{}}"#, r#"{"items":3}"#, r#"{"items":[]}x"#, "{}", "<html>", ""]
    {
        assert!(read_list(Encoding::Json, [body.as_bytes()]).is_err(), "{body}");
    }
    for body in [envelope("Status", &text(2, "Failure")), b"{\"items\":[]}".to_vec()] {
        assert!(read_list(Encoding::Protobuf, [&*body]).is_err());
    }
}

#[test]
fn a_cut_anywhere_is_an_error() {
    for encoding in ENCODINGS {
        let body = list(encoding, &[pod(encoding), pod(encoding)]);
        // A protobuf envelope ends in two empty fields, and a JSON event in a newline.
        let (list_padding, event_padding) = if encoding == Encoding::Json { (0, 1) } else { (4, 0) };
        for cut in 0..body.len() - list_padding {
            assert!(read_list(encoding, [&body[..cut]]).is_err(), "{encoding:?} list at {cut}");
        }
        let body = event(encoding, "ADDED", &pod(encoding));
        for cut in 1..body.len() - event_padding {
            assert!(read_watch(encoding, [&body[..cut]]).is_err(), "{encoding:?} event at {cut}");
        }
    }
}
