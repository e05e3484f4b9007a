//! Regular expressions, charged by the size of their automata.
//!
//! They match bytes and have only ASCII classes. So `\d`, `\w` and `\b` mean what they do in Go, and no short pattern
//! can take milliseconds to compile, as Unicode classes do.

use std::sync::Arc;

use cel::ExecutionError;
use cel::common::types::{CelList, CelString};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use regex::bytes::{Regex, RegexBuilder};

use super::budget::{self, charge};
use super::values::{Outcome, bool, integer, opaque, text};

pub const FUNCTIONS: &str = "matches find findAll";
const VARIABLE_PREFIX: &str = "@pattern";
/// `regex` does not tell an automaton's size, so these limits are tried in turn.
const SIZES: [usize; 3] = [4 << 10, 32 << 10, 256 << 10];
const MAX_NESTING: u32 = 16;
const COST_PER_SOURCE_BYTE: usize = 20;

#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Arc<Regex>,
    cost_per_byte: usize,
}
opaque!(Pattern, "string");

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.regex.as_str() == other.regex.as_str()
    }
}

impl Pattern {
    fn compile(source: &str) -> Result<Self, ExecutionError> {
        let invalid = |reason: &str| ExecutionError::function_error("regular expression", reason);
        // Go has neither flag. One would turn Unicode on, and the other could hide that from this check.
        let flags = source.split("(?").skip(1).filter(|group| !group.starts_with(['P', '<']));
        if flags.filter_map(|group| group.split([':', ')']).next()).any(|flags| flags.contains(['u', 'x'])) {
            return Err(invalid("unrecognized flag"));
        }
        let mut builder = RegexBuilder::new(source);
        builder.unicode(false).nest_limit(MAX_NESTING);
        for size in SIZES {
            charge(size / 2 + source.len() * COST_PER_SOURCE_BYTE)?;
            match builder.size_limit(size).dfa_size_limit(size * 4).build() {
                Ok(regex) => return Ok(Self { regex: Arc::new(regex), cost_per_byte: size >> 10 }),
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => {
                    return Err(invalid(error.to_string().rsplit("error: ").next().unwrap_or_default()));
                }
            }
        }
        Err(invalid("too large"))
    }

    fn call<'b, 'v>(&self, function: &str, text: &str, limit: usize) -> Outcome<'b, 'v> {
        let string = |bytes: &[u8]| CelString::from(String::from_utf8_lossy(bytes).into_owned());
        let search = |from: usize| charge((text.len() - from + 1) * self.cost_per_byte);
        search(0)?;
        // A dot or a negated class would match a part of a character.
        if !text.is_ascii() && regex::escape(self.regex.as_str()) != self.regex.as_str() {
            return Err(ExecutionError::function_error(
                function,
                "text that is not ASCII takes only a literal pattern",
            ));
        }
        let bytes = text.as_bytes();
        Ok(match function {
            "matches" => bool(self.regex.is_match(bytes)),
            "find" => CowVal::owned(string(self.regex.find(bytes).map_or(&[], |found| found.as_bytes()))),
            _ => {
                let mut all: Vec<Box<dyn Val>> = Vec::new();
                for found in self.regex.find_iter(bytes).take(limit) {
                    // Each search may read to the end of the text.
                    search(found.end())?;
                    charge(budget::VALUE)?;
                    all.push(Box::new(string(found.as_bytes())));
                }
                CowVal::owned(CelList::from(all))
            }
        })
    }
}

/// `None` if the function is not one of these, or does not take such arguments.
pub fn call<'b, 'v>(function: &str, args: &[CowVal<'b, 'v>]) -> Option<Outcome<'b, 'v>> {
    let (this, pattern, limit) = match (function, args) {
        ("matches" | "find" | "findAll", [this, pattern]) => (this, pattern, -1),
        ("findAll", [this, pattern, limit]) => (this, pattern, integer(&**limit)?),
        _ => return None,
    };
    let this = text(&**this)?;
    let pattern = match pattern.downcast_ref::<Pattern>() {
        Some(compiled) => Ok(compiled.clone()),
        None => Pattern::compile(text(&**pattern)?),
    };
    Some(pattern.and_then(|pattern| pattern.call(function, this, limit.try_into().unwrap_or(usize::MAX))))
}

/// A program's literal patterns, which are compiled once and read as variables.
#[derive(Debug, Default)]
pub struct Patterns(Vec<Pattern>);

impl Patterns {
    /// Returns the variable's name.
    pub fn add(&mut self, source: &str) -> Result<String, ExecutionError> {
        self.0.push(Pattern::compile(source)?);
        Ok(format!("{VARIABLE_PREFIX}{}", self.0.len() - 1))
    }
}

impl VariableResolver for Patterns {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let index: usize = variable.strip_prefix(VARIABLE_PREFIX)?.parse().ok()?;
        Some(CowVal::Borrowed(self.0.get(index)?))
    }
}
