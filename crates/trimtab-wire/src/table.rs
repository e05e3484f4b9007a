//! The schema table: what JSON makes of each protobuf field.
//!
//! `table.txt` stays text in the binary. A message is parsed when a reader first meets it, and then
//! kept for good, so a process pays only for the kinds that it reads.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::Error;

/// The newest Kubernetes 1.x that the schema table covers. Ask a newer server for JSON.
pub const NEWEST_MINOR: u32 = 37;
pub(crate) const OLDEST_MINOR: u32 = 33;

static TEXT: &str = include_str!("table.txt");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arity {
    /// One, which Go sends even if it is zero.
    One,
    /// A Go pointer.
    Optional,
    List,
    Map,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Bool,
    Int32,
    Int64,
    String,
    Bytes,
    Message,
    // The rest are messages on the wire, and something simpler in JSON.
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    Strings,
    Json,
}

impl Type {
    pub(crate) fn is_varint(self) -> bool {
        matches!(self, Self::Bool | Self::Int32 | Self::Int64)
    }
}

pub(crate) struct Field {
    /// The name in JSON.
    pub name: &'static str,
    pub number: u32,
    /// This field's place in a set of its message's fields.
    pub bit: u64,
    pub arity: Arity,
    pub ty: Type,
    /// JSON leaves the field out if it is zero or empty on the wire.
    pub omit_if_zero: bool,
    /// JSON shows this message's fields as its parent's.
    pub inline: bool,
    /// The apiVersion and kind that JSON adds to this field's values.
    pub typed: Option<(&'static str, &'static str)>,
    pub type_name: &'static str,
    minor: u32,
    message: OnceLock<Option<&'static Message>>,
}

/// The one field of a [`Type::Strings`] message.
pub(crate) static STRINGS_ITEMS: Field = Field {
    name: "items",
    number: 1,
    bit: 1,
    arity: Arity::List,
    ty: Type::String,
    omit_if_zero: false,
    inline: false,
    typed: None,
    type_name: "string",
    minor: NEWEST_MINOR,
    message: OnceLock::new(),
};

impl Field {
    /// The message that a field of [`Type::Message`] holds.
    #[inline]
    pub(crate) fn message(&self) -> Result<&'static Message, Error> {
        let message = self.message.get_or_init(|| Message::named(self.type_name, self.minor));
        message.ok_or_else(|| Error::unknown_field(self.number))
    }

    pub(crate) fn repeats(&self) -> bool {
        matches!(self.arity, Arity::List | Arity::Map)
    }

    /// Also tells whether JSON shows null when the field is not on the wire.
    fn parse(line: &'static str, minor: u32, bit: u64) -> Option<(Self, bool)> {
        let mut words = line.split_ascii_whitespace();
        let (number, name, full_type) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
        let (arity, type_name) = [("*", Arity::Optional), ("[]", Arity::List), ("{}", Arity::Map)]
            .into_iter()
            .find_map(|(prefix, arity)| Some((arity, full_type.strip_prefix(prefix)?)))
            .unwrap_or((Arity::One, full_type));
        let ty = match type_name {
            "bool" => Type::Bool,
            "int32" => Type::Int32,
            "int64" => Type::Int64,
            "string" => Type::String,
            "bytes" => Type::Bytes,
            "time" => Type::Time,
            "microtime" => Type::MicroTime,
            "quantity" => Type::Quantity,
            "intorstring" => Type::IntOrString,
            "strings" => Type::Strings,
            "json" => Type::Json,
            _ => Type::Message,
        };
        let has = |flag| words.clone().any(|word| word == flag);
        let (omitempty, omitzero, inline) = (has("omitempty"), has("omitzero"), has("inline"));
        // To Go's `omitempty`, a struct is never empty.
        let can_be_empty = ty.is_varint() || matches!(ty, Type::String | Type::Bytes | Type::Strings);
        let omit_if_zero = arity == Arity::One && (omitzero || omitempty && can_be_empty);
        let can_be_nil = arity != Arity::One || ty == Type::Bytes;
        let null_if_absent = can_be_nil && !(omitempty || omitzero || inline) && distance(line, minor) == 0;
        let typed = words.find_map(|word| word.strip_prefix("typed=")?.split_once(','));
        let message = OnceLock::new();
        let field =
            Self { name, number, bit, arity, ty, omit_if_zero, inline, typed, type_name, minor, message };
        Some((field, null_if_absent))
    }
}

/// One message, as one release has it.
pub(crate) struct Message {
    pub name: &'static str,
    pub fields: Box<[Field]>,
    /// The fields that JSON shows as null when they are not on the wire.
    pub null_if_absent: u64,
    /// The numbers below 64 of the fields that hold one string, as a set.
    pub single_texts: u64,
    /// The same for one integer or boolean.
    pub single_varints: u64,
    /// Indexes into `fields`, by field number.
    slots: Box<[u8]>,
}

impl Message {
    #[inline]
    pub(crate) fn field(&self, number: u32) -> Option<&Field> {
        self.fields.get(usize::from(*self.slots.get(number as usize)?))
    }

    pub(crate) fn of_kind(api_version: &str, kind: &str, minor: u32) -> Option<&'static Self> {
        let rest = after(&format!("\nkind {api_version} {kind} "))?;
        Self::named(rest.split_ascii_whitespace().next()?, minor)
    }

    pub(crate) fn named(name: &'static str, minor: u32) -> Option<&'static Self> {
        static PARSED: Mutex<BTreeMap<(u32, &str), &Message>> = Mutex::new(BTreeMap::new());
        let mut parsed = PARSED.lock();
        if let Some(message) = parsed.get(&(minor, name)) {
            return Some(message);
        }
        let message = Box::leak(Box::new(Self::parse(name, minor)?));
        parsed.insert((minor, name), message);
        Some(message)
    }

    fn parse(name: &'static str, minor: u32) -> Option<Self> {
        let number = |line: &'static str| line.split_ascii_whitespace().next();
        let body = after(&format!("\nmessage {name}\n"))?;
        let lines: Vec<_> = body.lines().take_while(|line| line.starts_with(' ')).collect();
        let (mut fields, mut slots, mut null_if_absent) = (Vec::with_capacity(lines.len()), Vec::new(), 0);
        // A field that changed has a line for each form. One that this release lacks is kept too, in
        // its nearest form: the server may have been upgraded since we asked for its version.
        for (index, forms) in (0u8..).zip(lines.chunk_by(|a, b| number(a) == number(b))) {
            let line = forms.iter().min_by_key(|line| distance(line, minor))?;
            let (field, null) = Field::parse(line, minor, 1u64.checked_shl(index.into())?)?;
            null_if_absent |= if null { field.bit } else { 0 };
            slots.resize(slots.len().max(field.number as usize + 1), u8::MAX);
            slots[field.number as usize] = index;
            fields.push(field);
        }
        let singles = |is_wanted: fn(Type) -> bool| {
            let wanted = fields.iter().filter(|field| !field.repeats() && is_wanted(field.ty));
            wanted.fold(0, |set, field| set | 1u64.checked_shl(field.number).unwrap_or(0))
        };
        let single_texts = singles(|ty| matches!(ty, Type::String | Type::Bytes));
        let single_varints = singles(Type::is_varint);
        Some(Self {
            name,
            fields: fields.into(),
            null_if_absent,
            single_texts,
            single_varints,
            slots: slots.into(),
        })
    }
}

fn after(needle: &str) -> Option<&'static str> {
    TEXT.get(memchr::memmem::find(TEXT.as_bytes(), needle.as_bytes())? + needle.len()..)
}

/// How many releases lie between `minor` and the nearest one in which a line holds.
fn distance(line: &str, minor: u32) -> u32 {
    let Some((_, minors)) = line.rsplit_once(" @") else { return 0 };
    let minors = minors.split(',').filter_map(|other| other.parse().ok());
    minors.map(|other| minor.abs_diff(other)).min().unwrap_or(0)
}
