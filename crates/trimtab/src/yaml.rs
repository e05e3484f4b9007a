//! Reads YAML that a user wrote, within limits, and tells the line and cause of a mistake.
//!
//! ```
//! use std::collections::BTreeMap;
//! use trimtab::yaml::Reader;
//!
//! let read = |text| Reader::new().max_text_bytes(1 << 20).one::<BTreeMap<String, u32>>(text);
//! assert_eq!(read("workers: 8").unwrap()["workers"], 8);
//! assert_eq!(read("workers: 8\nretries: many").unwrap_err().line, Some(2));
//! ```

use std::{cell::Cell, rc::Rc};

use serde::de::DeserializeOwned;
use serde_saphyr::{
    DuplicateKeyPolicy, MessageFormatter, NonFiniteFloatPolicy, Options, UserMessageFormatter,
};

/// The minimum budget of parser events, which include comments and the ends of lists and maps.
const MIN_EVENTS: usize = 1_000_000;

/// Reads YAML or JSON into any type, with aliases and merge keys resolved.
///
/// The limits count what aliases expand to. All that one reader reads shares its limits on values and text, so make
/// one for each file. A text may also have at most 50,000 anchors, 50,000 aliases and 10,000 merge keys.
#[derive(Debug)]
#[must_use]
pub struct Reader {
    max_depth: usize,
    max_documents: usize,
    max_values: usize,
    max_text_bytes: usize,
    last_key_wins: bool,
    scalars: Scalars,
    /// The values and the bytes of text so far.
    used: Cell<(usize, usize)>,
}

/// How a scalar without quotes is read, unless the type asks for a string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scalars {
    /// `yes`, `no`, `on` and `off` are booleans, and `.inf` and `.nan` are text.
    #[default]
    Lenient,
    /// Only `true` and `false` are booleans, and `.inf` and `.nan` are text.
    Strict,
    /// As kubectl reads them: `yes` is a boolean, `0644` is octal, and `.inf` and `.nan` are mistakes.
    Kubernetes,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            max_depth: 64,
            max_documents: 1024,
            max_values: 250_000,
            max_text_bytes: 64 << 20,
            last_key_wins: false,
            scalars: Scalars::default(),
            used: Cell::default(),
        }
    }
}

impl Reader {
    /// A reader with the default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// The deepest nesting of lists and maps. Default: 64. Reading recurses, and without optimisation twice that
    /// overflows the stack of a usual thread.
    pub fn max_depth(mut self, levels: usize) -> Self {
        self.max_depth = levels;
        self
    }

    /// The most documents in one text. Default: 1,024.
    pub fn max_documents(mut self, documents: usize) -> Self {
        self.max_documents = documents;
        self
    }

    /// The most keys, scalars, lists and maps. Default: 250,000.
    pub fn max_values(mut self, values: usize) -> Self {
        self.max_values = values;
        self
    }

    /// The most text in keys and scalars. Default: 64 MiB.
    pub fn max_text_bytes(mut self, bytes: usize) -> Self {
        self.max_text_bytes = bytes;
        self
    }

    /// Takes the last of two equal keys in a map. By default the second is a mistake.
    pub fn last_key_wins(mut self) -> Self {
        self.last_key_wins = true;
        self
    }

    /// How to read scalars without quotes. Default: [`Scalars::Lenient`].
    pub fn scalars(mut self, scalars: Scalars) -> Self {
        self.scalars = scalars;
        self
    }

    /// Reads a text of one document. An empty text is null.
    pub fn one<T: DeserializeOwned>(&self, text: &str) -> Result<T, Error> {
        self.read(|options| serde_saphyr::from_str_with_options(text, options))
    }

    /// Reads the documents of a text, leaving out those that are empty or null.
    pub fn all<T: DeserializeOwned>(&self, text: &str) -> Result<Vec<T>, Error> {
        self.read(|options| serde_saphyr::from_multiple_with_options(text, options))
    }

    /// Whether a text has been refused for passing the limit on values or on text.
    pub fn is_spent(&self) -> bool {
        let (values, bytes) = self.used.get();
        values > self.max_values || bytes > self.max_text_bytes
    }

    fn read<T>(&self, parse: impl FnOnce(Options) -> Result<T, serde_saphyr::Error>) -> Result<T, Error> {
        let (values, bytes) = self.used.get();
        let used = Rc::new(Cell::new((values, bytes)));
        let reported = Rc::clone(&used);
        let options = self
            .options()
            .with_budget_report(move |it| reported.set((values + it.nodes, bytes + it.total_scalar_bytes)));
        let result = parse(options);
        self.used.set(used.get());
        result.map_err(|error| Error::new(&error))
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        // The lines around a mistake might be a Secret's.
        options.with_snippet = false;
        if self.last_key_wins {
            options.duplicate_keys = DuplicateKeyPolicy::LastWins;
        }
        if self.scalars == Scalars::Kubernetes {
            (options.emit_comments, options.legacy_octal_numbers) = (false, true);
        } else {
            options.strict_booleans = self.scalars == Scalars::Strict;
            options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
        }
        let (values, bytes) = self.used.get();
        let events = self.max_values.saturating_mul(2).max(MIN_EVENTS);
        options.alias_limits.max_total_replayed_events = events;
        let budget = options.budget.get_or_insert_default();
        (budget.max_depth, budget.max_documents) = (self.max_depth, self.max_documents);
        (budget.max_nodes, budget.max_events) = (self.max_values.saturating_sub(values), events);
        budget.max_total_scalar_bytes = self.max_text_bytes.saturating_sub(bytes);
        // One anchor that a thousand values share is just what anchors are for.
        budget.enforce_alias_anchor_ratio = false;
        options
    }
}

/// A mistake in a text, or a limit that it passes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", .line.map(|line| format!("line {line}: ")).unwrap_or_default())]
#[non_exhaustive]
pub struct Error {
    /// From 1, if it is known.
    pub line: Option<usize>,
    /// What is wrong. It may quote a key or a value, but not the lines around it.
    pub cause: String,
}

impl Error {
    /// A mistake that the caller finds in what was read.
    pub fn at(line: Option<usize>, cause: String) -> Self {
        Self { line, cause }
    }

    fn new(error: &serde_saphyr::Error) -> Self {
        let line = error.location().and_then(|location| usize::try_from(location.line()).ok());
        Self { line: line.filter(|line| *line > 0), cause: UserMessageFormatter.format_message(error).into() }
    }

    /// Points at a no-break space or a tab in `text` if that is the likely cause. The parser reports another line.
    #[must_use]
    pub fn blame_whitespace(self, text: &str) -> Self {
        let line = self.line.unwrap_or(0);
        let on = |line: usize, cause: &str| Self { line: Some(line), cause: cause.into() };
        // A no-break space, as in text from a web page, is noticed a line late.
        let is_pasted =
            |text: &str| text.contains(":\u{a0}") || text.trim_start_matches(' ').starts_with('\u{a0}');
        if let Some((line, _)) = (1..=line).zip(text.lines()).find(|(_, text)| is_pasted(text)) {
            return on(line, "there is a no-break space on this line; use a plain one");
        }
        // A tab is blamed on the value before it.
        let is_tabbed = |text: &str| text.trim_start_matches(' ').starts_with('\t');
        match (1..).zip(text.lines()).find(|(number, text)| *number >= line && is_tabbed(text)) {
            Some((line, _)) if self.cause.ends_with(" a tab") => on(line, "indent with spaces, not tabs"),
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_limit_admits_its_number_and_no_more() {
        type Limit = fn(Reader, usize) -> Reader;
        let cases: [(Limit, &str, usize); 4] = [
            (Reader::max_depth, "[[[a]]]", 3),
            (Reader::max_documents, "a\n---\nb\n", 2),
            (Reader::max_values, "[a, b, c]", 4),
            (Reader::max_text_bytes, "[abc, de]", 5),
        ];
        for (limit, text, needed) in cases {
            assert!(limit(Reader::new(), needed).all::<Value>(text).is_ok(), "{text}");
            let error = limit(Reader::new(), needed - 1).all::<Value>(text).unwrap_err();
            assert!(error.cause.contains("too large or too complex"), "{text}: {error}");
        }
    }

    #[test]
    fn aliases_count_as_what_they_stand_for() {
        let text = format!("[&a {}, {}]", "x".repeat(100), "*a,".repeat(200));
        assert_eq!(Reader::new().one::<Vec<String>>(&text).unwrap().len(), 201);
        let error = Reader::new().max_text_bytes(2 * text.len()).one::<Value>(&text).unwrap_err();
        assert_eq!(error.line, Some(1));
    }

    #[test]
    fn the_texts_of_one_reader_share_its_limits() {
        let reader = Reader::new().max_values(6);
        assert!(reader.all::<Value>("[a, b, c]").is_ok() && !reader.is_spent());
        assert!(reader.all::<Value>("[a, b, c]").is_err() && reader.is_spent());
    }

    #[test]
    fn a_repeated_key_is_a_mistake_unless_the_last_wins() {
        assert_eq!(Reader::new().one::<Value>("a: 1\na: 2").unwrap_err().line, Some(2));
        assert_eq!(Reader::new().last_key_wins().one::<Value>("a: 1\na: 2").unwrap(), json!({"a": 2}));
    }

    #[test]
    fn bare_scalars_are_read_as_chosen() {
        let read = |scalars, text| Reader::new().scalars(scalars).one::<Value>(text).ok();
        assert_eq!(read(Scalars::Lenient, "[yes, .inf]"), Some(json!([true, ".inf"])));
        assert_eq!(read(Scalars::Strict, "[yes, .inf]"), Some(json!(["yes", ".inf"])));
        assert_eq!(read(Scalars::Kubernetes, "[yes, 0644]"), Some(json!([true, 0o644])));
        assert_eq!(read(Scalars::Kubernetes, "[.inf]"), None);
    }

    #[test]
    fn whitespace_is_blamed_only_where_it_can_be_the_cause() {
        let blamed = |cause: &str, text| {
            Error { line: Some(2), cause: cause.into() }.blame_whitespace(text).to_string()
        };
        assert!(blamed("odd", "a:\u{a0}b\nc: d").starts_with("line 1: there is a no-break space"));
        assert_eq!(blamed("found a tab", "a:\n  b: c\n\td: e"), "line 3: indent with spaces, not tabs");
        assert_eq!(blamed("odd", "a:\n  b: c\n\td:\u{a0}e"), "line 2: odd");
    }
}
