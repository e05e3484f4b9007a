//! Flink's two configuration files: reading the operator's, and writing a cluster's.

use std::{collections::BTreeMap, fmt::Write as _};

use itertools::Itertools;
use serde_json::Value;
use trimtab::yaml::{Reader, Scalars};

use super::{Conf, MAX_FILE_KEYS, values::join};
use crate::api::Version;

/// Not YAML: one `key: value` on each line. Flink 1 prefers it, and Flink 2 does not read it.
pub const LINES: &str = "flink-conf.yaml";
pub const YAML: &str = "config.yaml";
/// The most text that the operator's file may stand for, with its aliases expanded.
const MAX_EXPANDED_BYTES: usize = 4 << 20;
const NO_BREAK_SPACE: char = '\u{a0}';

/// The error tells the line and not the text there, which may be a credential.
pub fn yaml(text: &str) -> Result<Value, String> {
    yaml_within(text, MAX_EXPANDED_BYTES.max(2 * text.len()))
}

/// As [`yaml`], if its keys and values come to at most `bytes` once aliases are expanded.
pub fn yaml_within(text: &str, bytes: usize) -> Result<Value, String> {
    // The Java operator's chart appends to its defaults, so keys repeat.
    let reader = Reader::new().scalars(Scalars::Strict).last_key_wins().max_text_bytes(bytes);
    reader.one(text).map_err(|error| {
        let Some(line) = error.line else {
            return "it is not one YAML document".to_owned();
        };
        // A tab is sometimes blamed on the line before it.
        let mut near = (1..).zip(text.lines()).filter(|(number, _)| (line..=line + 1).contains(number));
        match near.find(|(_, text)| text.trim_start_matches(' ').starts_with('\t')) {
            Some((line, _)) => format!("line {line} is indented with a tab; use spaces"),
            None => format!("line {line} is not valid YAML, or is nested or expanded too far"),
        }
    })
}

pub fn read(name: &str, text: &str) -> Result<Conf, String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Text from a web page has these. They cannot be seen, and YAML would take them for part of a key or value.
    let is_pasted = |line: &str| {
        let entry = line.split('#').next().and_then(|it| it.split_once(':'));
        entry.is_some_and(|(key, value)| key.contains(NO_BREAK_SPACE) || value.starts_with(NO_BREAK_SPACE))
    };
    if let Some(index) = text.lines().position(is_pasted) {
        return Err(format!("line {} has a no-break space; use a plain one", index + 1));
    }
    let conf = if name == YAML { read_yaml(&text) } else { read_lines(&text) }?;
    conf.excess(MAX_FILE_KEYS).map_or(Ok(conf), |cause| Err(format!("it {cause}")))
}

fn read_yaml(text: &str) -> Result<Conf, String> {
    match yaml(text)? {
        root @ (Value::Object(_) | Value::Null) => Ok(Conf::flatten(&root)),
        _ => Err("it must be a map of keys and values".to_owned()),
    }
}

fn read_lines(text: &str) -> Result<Conf, String> {
    let mut entries = Vec::new();
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
    let mut lines = lines.enumerate().filter(|(_, line)| !matches!(line.trim(), "" | "---")).peekable();
    while let Some((index, line)) = lines.next() {
        let (content, opens_a_map) =
            (line.trim(), lines.peek().is_some_and(|(_, next)| next.starts_with([' ', '\t'])));
        match content.split_once(": ").or_else(|| content.split_once(":\t")) {
            Some((key, value)) => entries.push((key.trim().to_owned(), value.trim().to_owned())),
            // Flink skips a key without a value.
            None if content.ends_with(':') && !opens_a_map => {}
            None => {
                let remedy = format!("this file has no nesting, unlike {YAML}");
                return Err(format!("line {} is not `key: value`; {remedy}", index + 1));
            }
        }
    }
    Ok(entries.into_iter().collect())
}

/// Why Flink 1 would not read this text back from its file, if it would not.
pub fn lost_in_lines(text: &str) -> Option<&'static str> {
    let reasons = [
        (text.contains('#'), "has a #, which Flink 1 takes for a comment"),
        (text.contains(['\n', '\r']), "has a line break, which Flink 1 cannot read"),
        (text.contains(|c: char| c.is_control() && c != '\t'), "has a control character"),
    ];
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

/// The name and text of a cluster's file. `lists` are the values that we know to be lists.
pub fn write(version: Version, conf: &Conf, lists: &BTreeMap<&str, Vec<String>>) -> (&'static str, String) {
    let (is_yaml, mut text) = (version >= Version(2, 0), String::new());
    let scalar = |value: &str| if is_yaml { quoted(value) } else { value.trim_end().to_owned() };
    let list = |items: &[String]| {
        if is_yaml { format!("[{}]", items.iter().map(|it| quoted(it)).join(", ")) } else { join(items) }
    };
    let scalars =
        conf.iter().filter(|(key, _)| !lists.contains_key(key)).map(|(key, value)| (key, scalar(value)));
    for (key, value) in scalars.chain(lists.iter().map(|(key, items)| (*key, list(items)))) {
        // Flink's shell scripts look for bare keys.
        let is_plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"$._-".contains(&byte));
        if !value.is_empty() {
            let key = if is_plain && key.contains('.') { key.to_owned() } else { scalar(key) };
            let _ = writeln!(text, "{key}: {value}");
        }
    }
    (if is_yaml { YAML } else { LINES }, text)
}

/// A YAML string in ASCII alone, so that the JVM's character set does not matter.
fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            ' '..='~' => write!(quoted, "{c}"),
            '\0'..='\u{ffff}' => write!(quoted, "\\u{:04x}", u32::from(c)),
            _ => write!(quoted, "\\U{:08x}", u32::from(c)),
        };
    }
    quoted + "\""
}
