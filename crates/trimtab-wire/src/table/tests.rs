//! Holds the table against samples that Go encoded both ways, for every message of every release.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::LazyLock;

use serde_json::Value;

use super::{Message, NEWEST_MINOR, OLDEST_MINOR, TEXT, distance};
use crate::Object;
use crate::format::{Format, Layout};
use crate::header::metadata_number;
use crate::proto::Reader;

/// Stands for the apiVersion and kind, which most messages do not have.
const SUPPLIED: &str = "(supplied)";

struct Sample {
    message: &'static Message,
    minor: u32,
    protobuf: Vec<u8>,
    json: &'static str,
}

impl Sample {
    fn format(&self) -> Format {
        Format { api_version: SUPPLIED.into(), kind: SUPPLIED.into(), layout: Layout::Protobuf(self.message) }
    }
}

fn minors(line: &str) -> impl Iterator<Item = u32> {
    (OLDEST_MINOR..=NEWEST_MINOR).filter(move |minor| distance(line, *minor) == 0)
}

static SAMPLES: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let mut text = String::new();
    let zipped = include_bytes!("../../tests/samples.txt.gz");
    flate2::read::GzDecoder::new(&zipped[..]).read_to_string(&mut text).unwrap();
    let mut samples = Vec::new();
    for line in text.leak().lines() {
        let (name, rest) = line.split_once(' ').unwrap();
        let (hex, rest) = rest.split_once(' ').unwrap();
        let json = rest.rsplit_once(" @").map_or(rest, |(json, _)| json);
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let protobuf: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
        for minor in minors(line) {
            let message = Message::named(name, minor).unwrap_or_else(|| panic!("{name} does not parse"));
            samples.push(Sample { message, minor, protobuf: protobuf.clone(), json });
        }
    }
    samples
});

#[test]
fn the_constants_name_the_tables_releases() {
    assert!(TEXT.contains(&format!("\nreleases {OLDEST_MINOR} {NEWEST_MINOR}\n")));
}

#[test]
fn every_message_reads_as_gos_json() {
    let mut stored = Vec::new();
    for sample in &*SAMPLES {
        let (format, about) = (sample.format(), format!("{} in 1.{}", sample.message.name, sample.minor));
        let object = Object::new(&format, &sample.protobuf);
        object.normalize(true, &mut stored).unwrap_or_else(|error| panic!("{about}: {error}"));
        assert_eq!(stored, sample.protobuf, "{about}");
        let mut ours: Value = object.decode().unwrap_or_else(|error| panic!("{about}: {error}"));
        ours.as_object_mut().unwrap().retain(|_, value| value != SUPPLIED);
        assert_eq!(ours, serde_json::from_str::<Value>(sample.json).unwrap(), "{about}");
    }
}

#[test]
fn every_field_of_every_release_is_in_a_sample() {
    let (mut messages, mut fields) = (BTreeSet::new(), BTreeSet::new());
    for sample in &*SAMPLES {
        messages.insert(sample.message.name);
        let mut reader = Reader(&sample.protobuf);
        while let Some((number, _)) = reader.next().unwrap() {
            fields.insert((sample.message.name, sample.minor, number));
        }
    }
    let mut name = "";
    for line in TEXT.lines() {
        if let Some(next) = line.strip_prefix("message ") {
            name = next;
            assert!(messages.contains(name), "{name} has no sample");
        } else if line.starts_with(' ') {
            let number = line.split_whitespace().next().unwrap().parse().unwrap();
            for minor in minors(line) {
                assert!(fields.contains(&(name, minor, number)), "no sample of 1.{minor} has {name}:{line}");
            }
        }
    }
}

fn paths(prefix: &str, value: &Value, found: &mut Vec<String>) {
    for (key, value) in value.as_object().into_iter().flatten().filter(|(key, _)| !key.contains('.')) {
        found.push(format!("{prefix}{key}"));
        paths(&format!("{prefix}{key}."), value, found);
    }
}

#[test]
fn headers_fields_and_stored_forms_agree_between_the_encodings() {
    let json_format = Format::json(SUPPLIED, SUPPLIED);
    let stored = |format: &Format, object: Object| {
        let mut out = Vec::new();
        object.normalize(false, &mut out).unwrap();
        Object::new(format, &out).decode::<Value>().unwrap()
    };
    let objects = SAMPLES.iter().filter(|sample| metadata_number(sample.message).is_some());
    let mut with_owner = 0;
    for sample in objects.filter(|sample| [OLDEST_MINOR, NEWEST_MINOR].contains(&sample.minor)) {
        let (format, about) = (sample.format(), sample.json);
        let protobuf = Object::new(&format, &sample.protobuf);
        let json = Object::new(&json_format, sample.json.as_bytes());
        assert_eq!(protobuf.header().unwrap(), json.header().unwrap(), "{about}");
        with_owner += usize::from(protobuf.header().unwrap().owner_uid.is_some());
        let mut whole: Value = json.decode().unwrap();
        let mut found = vec!["spec.absent".to_owned()];
        paths("", &whole, &mut found);
        for path in &found {
            assert_eq!(protobuf.field(path).unwrap(), json.field(path).unwrap(), "{path} of {about}");
        }
        whole["metadata"].as_object_mut().unwrap().remove("managedFields");
        assert_eq!(stored(&format, protobuf), whole);
        assert_eq!(stored(&json_format, json), whole);
    }
    assert!(with_owner > 0);
}

#[test]
fn damaged_samples_of_every_message_never_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut stored, mut refused) = (Vec::new(), 0);
    for sample in SAMPLES.iter().filter(|sample| !sample.protobuf.is_empty()) {
        let (format, mut bytes) = (sample.format(), sample.protobuf.clone());
        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(..);
        let object = Object::new(&format, &bytes);
        let decoded = object.decode::<Value>();
        if object.normalize(true, &mut stored).is_err() {
            refused += 1;
        } else if let Err(error) = decoded {
            // The check leaves only these to the reader.
            let text = error.to_string();
            assert!(text.contains("invalid JSON") || text.contains("a time is outside"), "{text}");
        }
    }
    assert!(refused > SAMPLES.len() / 4, "only {refused} were refused");
}
