//! Serde over the tree. It behaves exactly as `serde_json` does, so a type cannot tell the encodings apart.

use std::borrow::Cow;

use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

use crate::Error;
use crate::tree::{Entries, Items, Node, Value};

/// The name by which `serde_json`'s `RawValue` asks for JSON text.
const RAW_VALUE: &str = "$serde_json::private::RawValue";

/// A struct with more fields than this wants most of a message, and is better at matching names.
const VIEW_FIELDS: usize = 8;

type JsonDeserializer<'a> = serde_json::Deserializer<serde_json::de::SliceRead<'a>>;

fn from_json<'a, T>(
    document: &'a [u8],
    read: impl FnOnce(&mut JsonDeserializer<'a>) -> serde_json::Result<T>,
) -> Result<T, Error> {
    let mut json = serde_json::Deserializer::from_slice(document);
    let value = read(&mut json).and_then(|value| json.end().map(|()| value));
    value.map_err(|error| Error::from_json(&error, document))
}

#[cold]
fn mismatch(value: &Value<'_>, expected: &dyn de::Expected) -> Error {
    let found = match value {
        Value::Null => Unexpected::Unit,
        Value::Bool(_) => Unexpected::Other("boolean"),
        Value::Int(_) => Unexpected::Other("integer"),
        Value::Text(_) => Unexpected::Other("string"),
        Value::Array(_) => Unexpected::Seq,
        Value::Object(_) | Value::Json(_) => Unexpected::Map,
    };
    Error::invalid_type(found, expected)
}

fn visit_int<'a, V: Visitor<'a>>(value: i64, visitor: V) -> Result<V::Value, Error> {
    match u64::try_from(value) {
        Ok(value) => visitor.visit_u64(value),
        Err(_) => visitor.visit_i64(value),
    }
}

fn visit_text<'a, V: Visitor<'a>>(text: Cow<'a, str>, visitor: V) -> Result<V::Value, Error> {
    match text {
        Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
        Cow::Owned(text) => visitor.visit_string(text),
    }
}

fn visit_bytes<'a, V: Visitor<'a>>(text: Cow<'a, str>, visitor: V) -> Result<V::Value, Error> {
    match text {
        Cow::Borrowed(text) => visitor.visit_borrowed_bytes(text.as_bytes()),
        Cow::Owned(text) => visitor.visit_bytes(text.as_bytes()),
    }
}

fn visit_array<'a, V: Visitor<'a>>(mut items: Items<'a>, visitor: V) -> Result<V::Value, Error> {
    let value = visitor.visit_seq(&mut items)?;
    if items.next()?.is_some() { Err(left_over()) } else { Ok(value) }
}

fn left_over() -> Error {
    Error::new("there are more items than the reader's type takes")
}

/// Writes `deserialize_*` methods from the values that each accepts.
macro_rules! accept {
    ($visitor:ident; $($($method:ident)+ => $arms:tt)*) => { $($(accept!(@one $visitor $method $arms);)+)* };
    (@one $visitor:ident $method:ident { $($value:pat => $visit:expr),+ }) => {
        fn $method<V: Visitor<'a>>(self, $visitor: V) -> Result<V::Value, Error> {
            match self.open()? {
                $($value => $visit,)+
                Value::Json(document) => from_json(document, |json| json.$method($visitor)),
                other => Err(mismatch(&other, &$visitor)),
            }
        }
    };
}

impl<'a> Deserializer<'a> for Node<'a> {
    type Error = Error;

    accept! { visitor;
        deserialize_unit => { Value::Null => visitor.visit_unit() }
        deserialize_bool => { Value::Bool(value) => visitor.visit_bool(value) }
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_f32 deserialize_f64 => { Value::Int(value) => visit_int(value, visitor) }
        deserialize_char deserialize_str deserialize_string deserialize_identifier => {
            Value::Text(text) => visit_text(text, visitor)
        }
        deserialize_bytes deserialize_byte_buf => {
            Value::Text(text) => visit_bytes(text, visitor),
            Value::Array(items) => visit_array(items, visitor)
        }
        deserialize_seq => { Value::Array(items) => visit_array(items, visitor) }
        deserialize_map => { Value::Object(entries) => Access::new(entries, None).run(|map| visitor.visit_map(map)) }
    }

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.open()? {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(value),
            Value::Int(value) => visit_int(value, visitor),
            Value::Text(text) => visit_text(text, visitor),
            Value::Array(items) => visit_array(items, visitor),
            Value::Object(entries) => Access::new(entries, None).run(|map| visitor.visit_map(map)),
            Value::Json(document) => from_json(document, |json| json.deserialize_any(visitor)),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.open()? {
            Value::Object(entries) => {
                let view = (fields.len() <= VIEW_FIELDS).then_some(fields);
                Access::new(entries, view).run(|map| visitor.visit_map(map))
            }
            Value::Array(items) => visit_array(items, visitor),
            Value::Json(document) => {
                from_json(document, |json| json.deserialize_struct(name, fields, visitor))
            }
            other => Err(mismatch(&other, &visitor)),
        }
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.open()? {
            Value::Text(text) => Key(text).deserialize_enum(name, variants, visitor),
            Value::Object(entries) => {
                Access::new(entries, None).run(|map| visitor.visit_enum(MapAccessDeserializer::new(map)))
            }
            Value::Json(document) => {
                from_json(document, |json| json.deserialize_enum(name, variants, visitor))
            }
            other => Err(mismatch(&other, &visitor)),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name != RAW_VALUE {
            return visitor.visit_newtype_struct(self);
        }
        match self.open()? {
            Value::Json(document) => {
                from_json(document, |json| json.deserialize_newtype_struct(name, visitor))
            }
            _ => visitor.visit_map(MapDeserializer::new(std::iter::once((RAW_VALUE, json_text(self)?)))),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'a>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }
}

fn json_text(node: Node<'_>) -> Result<String, Error> {
    serde_json::Value::deserialize(node).map(|value| value.to_string())
}

impl<'a> de::SeqAccess<'a> for Items<'a> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some(node) = self.next()? else { return Ok(None) };
        seed.deserialize(node).map(Some).map_err(|error| within_item(error, self.read - 1))
    }
}

#[cold]
fn within_item(error: Error, index: usize) -> Error {
    error.within(&format!("[{index}]"))
}

/// Hands an object's entries to a visitor.
///
/// A view is shown the first field that it did not name, so that `deny_unknown_fields` fails as it
/// does on JSON. If it ignores that one, the others are passed over without it.
struct Access<'a> {
    entries: Entries<'a>,
    /// The fields that a view named, until it has been shown another.
    view: Option<&'static [&'static str]>,
    named_left: usize,
    /// The entry whose key was read last: its name for errors, its value, and whether the view named it.
    step: &'a str,
    value: Node<'a>,
    unnamed: bool,
    done: bool,
}

impl<'a> Access<'a> {
    #[inline]
    fn new(entries: Entries<'a>, view: Option<&'static [&'static str]>) -> Self {
        let named_left = view.map_or(0, <[_]>::len);
        Self { entries, view, named_left, step: "", value: Node::Null, unnamed: false, done: false }
    }

    #[inline]
    fn run<T>(mut self, visit: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let value = visit(&mut self)?;
        if self.done || self.advance()?.is_none() { Ok(value) } else { Err(left_over()) }
    }

    fn advance(&mut self) -> Result<Option<Key<'a>>, Error> {
        let Some((key, value)) = self.entries.next()? else {
            self.done = true;
            return Ok(None);
        };
        self.value = value;
        self.step = match key {
            Cow::Borrowed(name) if !self.entries.is_map() => name,
            _ => "*",
        };
        if let Some(names) = self.view {
            self.unnamed = !names.contains(&&*key);
            self.named_left = self.named_left.saturating_sub(usize::from(!self.unnamed));
        }
        Ok(Some(Key(key)))
    }
}

impl<'a> de::MapAccess<'a> for Access<'a> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let Some(key) = self.advance()? else { return Ok(None) };
        seed.deserialize(key).map(Some).map_err(|error| error.within(self.step))
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Error> {
        // Only a value without size, such as `IgnoredAny`, is sure to hold nothing of the field.
        if self.unnamed
            && let Some(names) = self.view.take()
            && size_of::<V::Value>() == 0
        {
            self.entries.keep_only(names, self.named_left);
        }
        seed.deserialize(self.value).map_err(|error| error.within(self.step))
    }
}

/// An object's key. As in `serde_json`, it may spell a number or a boolean.
struct Key<'a>(Cow<'a, str>);

macro_rules! spelled {
    ($($method:ident)+) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
            if self.0.trim_ascii().len() < self.0.len() {
                return Err(mismatch(&Value::Text(self.0), &visitor));
            }
            let mut json = serde_json::Deserializer::from_reader(self.0.as_bytes());
            let value = json.$method(visitor).and_then(|value| json.end().map(|()| value));
            value.map_err(|_| Error::new("the key does not spell what the reader's type takes"))
        }
    )+};
}

impl<'a> Deserializer<'a> for Key<'a> {
    type Error = Error;

    spelled! {
        deserialize_bool deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>> char str string unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visit_text(self.0, visitor)
    }

    fn deserialize_bytes<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visit_bytes(self.0, visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visit_bytes(self.0, visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.0.into_deserializer())
    }
}
