//! The keys of the two ConfigMaps, merged. Each is taken once, and what is left over causes a warning.

use std::collections::BTreeMap;

use flate2::read::MultiGzDecoder;
use k8s_openapi::api::core::v1::ConfigMap;

use super::{MAPS, Problem, written::MAX_FILE_BYTES};

/// Keys that we know and do not act on, by their start, with the reason.
const IGNORED: [(&str, &str); 11] = [
    ("service.schedulingInterval", "scheduling reacts to events"),
    ("service.dispatchTimeout", "there is no dispatcher"),
    ("service.eventChannelCapacity", "there is no dispatcher"),
    ("service.operatorPlugins", "applications come from pods alone"),
    ("service.nodeInstanceTypeNodeLabelKey", "usage is not reported by instance type"),
    ("admissionController.webHook.", "the webhooks are served as --webhook-address says"),
    ("admissionController.filtering.defaultQueue", "use a last placement rule of the kind fixed"),
    ("log.", "logging is set with --log-level"),
    ("event.", "events go to the API server"),
    ("health.", "health is checked when it is asked for"),
    ("rest.", "diagnostics are served as --console-address says"),
];

pub(super) struct Entry {
    map: &'static str,
    /// As it was written, so with its `.gz`.
    key: String,
    pub text: String,
}

impl Entry {
    pub fn locate(&self, problem: Problem) -> Problem {
        Problem { map: Some(self.map), key: Some(self.key.clone()), ..problem }
    }
}

#[derive(Default)]
pub(super) struct Keys {
    entries: BTreeMap<String, Entry>,
    unread: Vec<Problem>,
    /// The map and the key, as written, of each entry that was taken.
    taken: Vec<(&'static str, String)>,
}

impl Keys {
    pub fn merge(maps: [Option<&ConfigMap>; 2]) -> Result<Self, Problem> {
        let mut keys = Self::default();
        for (name, map) in MAPS.into_iter().zip(maps) {
            let Some(map) = map else { continue };
            for (key, text) in map.data.iter().flatten() {
                keys.entries.insert(key.clone(), Entry { map: name, key: key.clone(), text: text.clone() });
            }
            let mut room = MAX_FILE_BYTES;
            for (key, bytes) in map.binary_data.iter().flatten() {
                let mut entry = Entry { map: name, key: key.clone(), text: String::new() };
                let Some(stem) = key.strip_suffix(".gz") else {
                    let cause = "it is not read: a key of binaryData must end in .gz";
                    keys.unread.push(entry.locate(Problem::new(cause)));
                    continue;
                };
                entry.text = gunzip(&bytes.0, room).map_err(|cause| entry.locate(Problem::new(cause)))?;
                room -= entry.text.len();
                keys.entries.insert(stem.into(), entry);
            }
        }
        Ok(keys)
    }

    pub fn take(&mut self, key: &str) -> Option<Entry> {
        self.entries.remove(key).inspect(|it| self.taken.push((it.map, it.key.clone())))
    }

    /// The keys that were taken, as they are written in the maps that were merged.
    pub fn taken(&self, maps: [Option<&ConfigMap>; 2]) -> ConfigMap {
        let mut source = ConfigMap::default();
        for (name, key) in &self.taken {
            let Some(map) = maps[usize::from(*name == MAPS[1])] else { continue };
            if let Some(text) = map.data.as_ref().and_then(|it| it.get(key)) {
                source.data.get_or_insert_default().insert(key.clone(), text.clone());
            } else if let Some(bytes) = map.binary_data.as_ref().and_then(|it| it.get(key)) {
                source.binary_data.get_or_insert_default().insert(key.clone(), bytes.clone());
            }
        }
        source
    }

    /// The value of a key, unless it is absent or blank.
    pub fn read<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        self.read_even_blank(key, |text| (!text.is_empty()).then(|| parse(text)).transpose())
            .map(Option::flatten)
    }

    /// Replaces a default with the value of a key, unless that is absent or blank.
    pub fn set<T>(
        &mut self,
        key: &str,
        to: &mut T,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<(), Problem> {
        self.read(key, parse)?.into_iter().for_each(|value| *to = value);
        Ok(())
    }

    pub fn read_even_blank<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        let read = |entry: Entry| parse(entry.text.trim()).map_err(|cause| entry.locate(Problem::new(cause)));
        self.take(key).map(read).transpose()
    }

    /// One for each key that nobody took.
    pub fn warnings(self, queue_key: &str) -> impl Iterator<Item = Problem> {
        let warn = move |(key, entry): (String, Entry)| {
            let cause = match IGNORED.iter().find(|(start, _)| key.starts_with(start)) {
                Some((_, reason)) => format!("it has no effect: {reason}"),
                None if matches!(key.rsplit('.').next(), Some("yaml" | "yml")) => {
                    format!("it is not read: the queues are under {queue_key}")
                }
                None => "it is not a known key, and has no effect".into(),
            };
            entry.locate(Problem::new(cause))
        };
        self.entries.into_iter().map(warn).chain(self.unread)
    }
}

fn gunzip(bytes: &[u8], room: usize) -> Result<String, String> {
    let unpacked = trimtab::util::read_at_most(MultiGzDecoder::new(bytes), room)
        .map_err(|error| format!("it cannot be gunzipped: {error}"))?
        .ok_or_else(|| format!("the ConfigMap gunzips to more than {} MiB", MAX_FILE_BYTES >> 20))?;
    String::from_utf8(unpacked).map_err(|_| "what it gunzips to is not UTF-8 text".into())
}
