//! Finds where JSON values start and end, without parsing them or recursing.
//!
//! Only quotes and brackets are followed; `serde_json` judges the rest when a value is decoded. So
//! one object that is too deep to decode cannot spoil the list that it came in.

use std::borrow::Cow;
use std::ops::Range;

use crate::error::{Error, without_content};

pub(crate) fn malformed() -> Error {
    Error::new("the JSON is cut off or corrupt")
}

/// The start of an object of this type, up to the end of its second member.
pub(crate) fn opening(api_version: &str, kind: &str) -> String {
    let quoted = serde_json::Value::from;
    format!(r#"{{"apiVersion":{},"kind":{}"#, quoted(api_version), quoted(kind))
}

/// Looks for the end of one value, and can go on when more of it has arrived.
#[derive(Debug, Default)]
pub(crate) struct Scanner {
    position: usize,
    depth: usize,
    in_string: bool,
}

impl Scanner {
    /// The length of the value that `bytes` starts with, or `None` if it does not end there. After
    /// `None`, the next call must have the same bytes and more.
    pub(crate) fn value_length(&mut self, bytes: &[u8]) -> Option<usize> {
        if !matches!(bytes.first()?, b'{' | b'[' | b'"') {
            let ends = |byte: &u8| matches!(byte, b',' | b'}' | b']') || byte.is_ascii_whitespace();
            let start = std::mem::take(&mut self.position);
            let length = bytes.get(start..)?.iter().position(ends).map(|length| start + length);
            self.position = if length.is_some() { 0 } else { bytes.len() };
            return length;
        }
        let Self { mut position, mut depth, mut in_string } = std::mem::take(self);
        while let Some(byte) = bytes.get(position) {
            if !in_string {
                position += 1;
                match byte {
                    b'"' => in_string = true,
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' if depth == 1 => return Some(position),
                    b'}' | b']' => depth -= 1,
                    _ => {}
                }
            }
            while in_string && position < bytes.len() {
                position += plain_run(&bytes[position..]);
                match bytes.get(position) {
                    Some(b'"') if depth == 0 => return Some(position + 1),
                    Some(b'"') => (position, in_string) = (position + 1, false),
                    Some(_) => position += 2,
                    None => {}
                }
            }
        }
        *self = Self { position, depth, in_string };
        None
    }
}

/// How many bytes come before the first quote or backslash.
#[inline]
fn plain_run(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Most strings end within a few words, sooner than `memchr` gets going.
    let (words, _) = bytes.as_chunks::<8>();
    let words = &words[..words.len().min(4)];
    for (index, word) in words.iter().enumerate() {
        // The lowest set bit of this is in the first byte that equals `byte`.
        let marks = |byte: u8| {
            let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences & (ONES << 7)
        };
        let found = marks(b'"') | marks(b'\\');
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    let skipped = words.len() * 8;
    memchr::memchr2(b'"', b'\\', &bytes[skipped..]).map_or(bytes.len(), |length| skipped + length)
}

pub(crate) struct Member<'a> {
    pub key: Cow<'a, str>,
    pub value: &'a [u8],
    /// From the key's opening quote to the value's end.
    pub whole: &'a [u8],
}

/// The unread members of an object.
pub(crate) struct Members<'a> {
    rest: &'a [u8],
    separator: u8,
}

impl<'a> Members<'a> {
    pub(crate) fn new(object: &'a [u8]) -> Self {
        Self { rest: object, separator: b'{' }
    }

    pub(crate) fn next(&mut self) -> Result<Option<Member<'a>>, Error> {
        let rest = self.rest.trim_ascii();
        let start = match (self.separator, rest) {
            (b',', b"}") => return Ok(None),
            (b'{', [b'{', end @ ..]) if end.trim_ascii_start() == b"}" => return Ok(None),
            _ => rest.strip_prefix(&[self.separator]).ok_or_else(malformed)?.trim_ascii_start(),
        };
        let (key, rest) = split_value(start)?;
        let rest = rest.trim_ascii_start().strip_prefix(b":").ok_or_else(malformed)?;
        let (value, rest) = split_value(rest.trim_ascii_start())?;
        (self.rest, self.separator) = (rest, b',');
        Ok(Some(Member { key: string(key)?, value, whole: &start[..start.len() - rest.len()] }))
    }

    /// The value of the next member with this key.
    pub(crate) fn find(&mut self, key: &str) -> Result<Option<&'a [u8]>, Error> {
        while let Some(member) = self.next()? {
            if member.key == key {
                return Ok(Some(member.value));
            }
        }
        Ok(None)
    }
}

/// Removes `metadata.managedFields` from one object's JSON. Malformed input is left unchanged.
pub fn drop_managed_fields(object: &mut Vec<u8>) {
    if let Ok(Some(span)) = managed_fields_span(object) {
        object.drain(span);
    }
}

/// Where that member is, with one of the commas beside it.
fn managed_fields_span(object: &[u8]) -> Result<Option<Range<usize>>, Error> {
    let Some(metadata) = Members::new(object).find("metadata")? else { return Ok(None) };
    let offset = |part: &[u8]| part.as_ptr().addr() - object.as_ptr().addr();
    let (mut members, mut previous_end) = (Members::new(metadata), None);
    while let Some(member) = members.next()? {
        let (start, end) = (offset(member.whole), offset(member.whole) + member.whole.len());
        if member.key == "managedFields" {
            return Ok(Some(match previous_end {
                Some(previous_end) => previous_end..end,
                None => start..members.next()?.map_or(end, |next| offset(next.whole)),
            }));
        }
        previous_end = Some(end);
    }
    Ok(None)
}

fn split_value(bytes: &[u8]) -> Result<(&[u8], &[u8]), Error> {
    let length = Scanner::default().value_length(bytes).filter(|length| *length > 0);
    length.map(|length| bytes.split_at(length)).ok_or_else(malformed)
}

/// The text of a quoted string, borrowed unless it has escapes.
pub(crate) fn string(quoted: &[u8]) -> Result<Cow<'_, str>, Error> {
    match quoted {
        [b'"', plain @ .., b'"'] if plain.iter().all(|byte| *byte >= b' ' && *byte != b'\\') => {
            str::from_utf8(plain).map(Cow::Borrowed).map_err(|_| malformed())
        }
        _ => parse::<String>(quoted).map(Cow::Owned),
    }
}

pub(crate) fn parse<'a, T: serde::Deserialize<'a>>(document: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(document).map_err(|error| Error::from_json(&error, document))
}

/// The steps from the top of `document` to where a parser that has read `offset` bytes stands.
///
/// A map's keys are content, and JSON does not say what is a map. So `*` stands for any key that
/// does not look like a field name, and for all keys in the maps that every user fills.
fn path_at(document: &[u8], offset: usize) -> Vec<String> {
    const USERS_MAPS: [&str; 5] = ["data", "stringData", "binaryData", "labels", "annotations"];
    enum Step<'a> {
        Key(&'a [u8]),
        Index(usize),
    }
    let mut rest = document.get(..offset).unwrap_or(document);
    // A parser that refuses an object or array has read its opening bracket, or none of it.
    rest = rest.strip_suffix(b"[").unwrap_or(rest);
    let mut steps = Vec::new();
    while let Some(first) = rest.first() {
        let mut length = 1;
        match (first, steps.last_mut()) {
            (b'"', last) => {
                length = Scanner::default().value_length(rest).unwrap_or(rest.len());
                if let Some(Step::Key(key @ [])) = last {
                    *key = &rest[..length];
                }
            }
            (b'{', _) => steps.push(Step::Key(&[])),
            (b'[', _) => steps.push(Step::Index(0)),
            (b'}' | b']', _) => drop(steps.pop()),
            (b',', Some(Step::Key(key))) => *key = &[],
            (b',', Some(Step::Index(index))) => *index += 1,
            _ => {}
        }
        rest = &rest[length..];
    }
    let mut path: Vec<String> = Vec::new();
    for step in steps.iter().take(crate::proto::MAX_DEPTH.into()) {
        let in_users_map = path.last().is_some_and(|parent| USERS_MAPS.contains(&parent.as_str()));
        path.push(match step {
            Step::Index(index) => format!("[{index}]"),
            Step::Key([]) => break,
            Step::Key([b'"', name @ .., b'"'])
                if !in_users_map && name.len() <= 64 && name.iter().all(u8::is_ascii_alphanumeric) =>
            {
                String::from_utf8_lossy(name).into_owned()
            }
            Step::Key(_) => "*".to_owned(),
        });
    }
    path
}

impl Error {
    /// Restates an error that `serde_json` met in `document`.
    #[cold]
    pub(crate) fn from_json(error: &serde_json::Error, document: &[u8]) -> Self {
        let text = error.to_string();
        let message = text.rsplit_once(" at line ").map_or(&*text, |(message, _)| message);
        let cause =
            if error.is_data() { without_content(message) } else { format!("invalid JSON: {message}") };
        let earlier_lines =
            document.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
        let offset = earlier_lines.map(<[u8]>::len).sum::<usize>() + error.column();
        path_at(document, offset).iter().rfold(Self::new(cause), |error, step| error.within(step))
    }
}
