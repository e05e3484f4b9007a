//! JSON that is written a page at a time, so that the core goes on deciding between the pages of a long answer.

use serde_json::Value;

use super::{Core, View};

/// A page ends after the item that takes it past either of these.
const PAGE_BYTES: usize = 64 << 10;
const PAGE_EFFORT: usize = 1024;
/// Looking at this many things without writing them counts as one item.
const LOOKS_PER_ITEM: usize = 32;

type Part = Box<dyn FnOnce(&View<'_>, &mut Page) + Send>;

/// What is left to write of one answer.
#[derive(Default)]
pub struct Answer {
    /// The last is next.
    parts: Vec<Part>,
    needs_comma: bool,
}

/// Its methods add to the answer in the order of their calls: at once, or else after a list that came before.
#[derive(Default)]
pub(super) struct Page {
    bytes: Vec<u8>,
    needs_comma: bool,
    later: Vec<Part>,
    effort: usize,
}

impl Answer {
    /// The next page. It may be empty though more follows.
    pub fn page(&mut self, core: &Core) -> Vec<u8> {
        self.fill(&View::of(core), Page { needs_comma: self.needs_comma, ..Page::default() })
    }

    pub(super) fn fill(&mut self, core: &View<'_>, mut page: Page) -> Vec<u8> {
        loop {
            self.parts.extend(page.later.drain(..).rev());
            let has_room = page.bytes.len() < PAGE_BYTES && page.effort < PAGE_EFFORT;
            let Some(part) = self.parts.pop_if(|_| has_room) else { break };
            page.effort += 1;
            part(core, &mut page);
        }
        self.needs_comma = page.needs_comma;
        page.bytes.extend(self.is_whole().then_some(b'\n'));
        page.bytes
    }

    pub fn is_whole(&self) -> bool {
        self.parts.is_empty()
    }
}

impl Page {
    pub fn text(&mut self, text: String) {
        if !self.later.is_empty() {
            return self.later.push(Box::new(|_, page| page.text(text)));
        }
        if self.needs_comma && !text.starts_with([']', '}']) {
            self.bytes.push(b',');
        }
        self.needs_comma = !text.ends_with(['[', '{', ':']);
        self.bytes.extend(text.into_bytes());
    }

    pub fn value(&mut self, value: Value) {
        self.text(lean(value).to_string());
    }

    /// Begins an object with these fields. More may follow, until [`close`](Self::close).
    pub fn open(&mut self, fields: Value) {
        let mut text = lean(fields).to_string();
        text.pop();
        self.text(text);
    }

    /// Names the value that comes next.
    pub fn field(&mut self, name: &'static str) -> &mut Self {
        self.text(format!("\"{name}\":"));
        self
    }

    pub fn close(&mut self) {
        self.text("}".into());
    }

    pub fn array(&mut self, items: impl FnOnce(&mut Self)) {
        self.text("[".into());
        items(self);
        self.text("]".into());
    }

    /// Has `step` write what is at a cursor and give the next one, until it gives none. The core may change
    /// between steps, so a cursor must hold nothing that could then be wrong.
    pub fn each<C, F>(&mut self, cursor: C, step: F)
    where
        C: Send + 'static,
        F: Fn(&View<'_>, C, &mut Self) -> Option<C> + Send + 'static,
    {
        self.later.push(Box::new(move |core, page| {
            if let Some(next) = step(core, cursor, page) {
                page.each(next, step);
            }
        }));
    }

    /// An array of what [`each`](Self::each) writes.
    pub fn list<C, F>(&mut self, cursor: C, step: F)
    where
        C: Send + 'static,
        F: Fn(&View<'_>, C, &mut Self) -> Option<C> + Send + 'static,
    {
        self.array(|page| page.each(cursor, step));
    }

    pub fn looked_at(&mut self, things: usize) {
        self.effort += things / LOOKS_PER_ITEM;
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
