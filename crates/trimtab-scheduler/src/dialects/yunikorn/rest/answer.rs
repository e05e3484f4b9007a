//! Answers whose lists are read from the core a page at a time, so that it goes on deciding during a long one.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io,
};

use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeMap, SerializeSeq},
};
use serde_json::{Value, value::RawValue};

use super::{Core, View};

/// A page ends after the item that takes its cost past this. An item costs at least 64 and its bytes.
const PAGE_COST: usize = 64 << 10;
const ITEM_COST: usize = 64;

/// Adds a list's next item, if there is one to show, or gives `None` at the end. The core may change between calls, so
/// its cursor must hold nothing that could then be wrong.
pub(super) type Source = Box<dyn FnMut(&View<'_>, &mut Vec<Answer>) -> Option<()> + Send>;

/// JSON, of which some may be unread.
#[derive(Default)]
pub struct Answer(Shape);

#[derive(Default)]
enum Shape {
    #[default]
    Null,
    Whole(Box<RawValue>),
    /// Plain fields, and then those that hold lists.
    Object(Value, Vec<(&'static str, Answer)>),
    Array(Vec<Answer>, VecDeque<Source>),
}

impl From<Value> for Answer {
    fn from(value: Value) -> Self {
        Self(serde_json::value::to_raw_value(&lean(value)).map_or(Shape::Null, Shape::Whole))
    }
}

impl Answer {
    pub(super) fn object(plain: Value, lists: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        Self(Shape::Object(lean(plain), lists.into_iter().collect()))
    }

    pub(super) fn list(source: impl FnMut(&View<'_>, &mut Vec<Self>) -> Option<()> + Send + 'static) -> Self {
        Self::chain([Box::new(source) as Source])
    }

    pub(super) fn chain(sources: impl Into<VecDeque<Source>>) -> Self {
        Self(Shape::Array(Vec::new(), sources.into()))
    }

    pub(super) fn in_array(self) -> Self {
        Self(Shape::Array(vec![self], VecDeque::new()))
    }

    /// Reads one more page. Returns whether nothing is left to read.
    pub fn read_page(&mut self, core: &Core) -> bool {
        self.read(&View::of(core))
    }

    fn read(&mut self, core: &View<'_>) -> bool {
        match &mut self.0 {
            Shape::Null => true,
            Shape::Whole(text) => {
                core.spend(text.get().len());
                true
            }
            Shape::Object(_, lists) => lists.iter_mut().all(|(_, list)| list.read(core)),
            Shape::Array(items, sources) => {
                let mut read = 0;
                while items[read..].iter_mut().all(|it| it.read(core)) {
                    let Some(source) = sources.front_mut() else { return true };
                    if core.spend(ITEM_COST) > PAGE_COST {
                        break;
                    }
                    read = items.len();
                    if source(core, items).is_none() {
                        sources.pop_front();
                    }
                }
                false
            }
        }
    }

    /// Writes it all. When a list runs out, `read_page` gets it, and must have the core read its next page.
    pub fn write(
        self,
        mut out: impl io::Write,
        read_page: impl FnMut(Self) -> Option<Self>,
    ) -> io::Result<()> {
        serde_json::to_writer(&mut out, &Writing(Cell::new(self), &RefCell::new(read_page)))?;
        out.write_all(b"\n")?;
        out.flush()
    }
}

struct Writing<'a, F>(Cell<Answer>, &'a RefCell<F>);

impl<F: FnMut(Answer) -> Option<Answer>> Serialize for Writing<'_, F> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let inner = |it| Writing(Cell::new(it), self.1);
        match self.0.take().0 {
            Shape::Null => out.serialize_unit(),
            Shape::Whole(text) => text.serialize(out),
            Shape::Object(plain, lists) => {
                let mut map = out.serialize_map(None)?;
                plain
                    .as_object()
                    .into_iter()
                    .flatten()
                    .try_for_each(|(key, it)| map.serialize_entry(key, it))?;
                lists.into_iter().try_for_each(|(key, it)| map.serialize_entry(key, &inner(it)))?;
                map.end()
            }
            mut page @ Shape::Array(..) => {
                let mut array = out.serialize_seq(None)?;
                while let Shape::Array(items, sources) = page {
                    items.into_iter().try_for_each(|it| array.serialize_element(&inner(it)))?;
                    if sources.is_empty() {
                        break;
                    }
                    let next = self.1.borrow_mut()(Answer::chain(sources));
                    page = next.ok_or_else(|| S::Error::custom("the scheduler has stopped"))?.0;
                }
                array.end()
            }
        }
    }
}

/// An object without its empty fields, which YuniKorn leaves out too.
pub fn lean(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, field| match field {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            Value::Bool(_) | Value::Number(_) => true,
        });
    }
    value
}
