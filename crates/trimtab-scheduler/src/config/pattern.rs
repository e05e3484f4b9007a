//! A regular expression over names, which takes little memory until it meets a name that is not ASCII.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

/// The most regular expressions under one key of a ConfigMap, the queue file included. Each is slow to compile.
pub(super) const MAX_PATTERNS: usize = 256;
const MAX_LENGTH: usize = 4096;
/// The most memory for the automaton of one pattern.
const MAX_BYTES: usize = 256 << 10;

/// It may match any part of a name.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: Box<str>,
    /// With ASCII classes, which agree with Unicode's on a name that is ASCII. Unicode's `\w` is a thousand times
    /// larger. `None` if the pattern itself needs Unicode.
    ascii: OnceLock<Option<Regex>>,
    unicode: OnceLock<Option<Regex>>,
}

fn compile(text: &str, is_unicode: bool) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).unicode(is_unicode).size_limit(MAX_BYTES).build()
}

impl Pattern {
    /// The error is a cause, without a place.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("a regular expression may have at most {MAX_LENGTH} bytes"));
        }
        compile(text, true).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().next_back().unwrap_or_default().trim_start_matches("error: ");
            format!("{text:?} is not a usable regular expression: {cause}")
        })?;
        Ok(Self { text: text.into(), ascii: OnceLock::new(), unicode: OnceLock::new() })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_match(&self, name: &str) -> bool {
        let ascii = || self.ascii.get_or_init(|| compile(&self.text, false).ok()).as_ref();
        let unicode = || self.unicode.get_or_init(|| compile(&self.text, true).ok()).as_ref();
        let regex = (name.is_ascii() && self.text.is_ascii()).then(ascii).flatten().or_else(unicode);
        regex.is_some_and(|it| it.is_match(name.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_matches_as_a_unicode_pattern_and_compiles_that_only_for_need() {
        for text in [r"^\w{2,5}$", r"(?i)^J.ZEF\b", r"^\pL+$", "^[^a-c]{5}$", "ó", r"\d"] {
            let (pattern, whole) = (Pattern::parse(text).unwrap(), regex::Regex::new(text).unwrap());
            for name in ["jozef", "sue-2", "", "józef", "٣"] {
                assert_eq!(pattern.is_match(name), whole.is_match(name), "{text} on {name}");
            }
        }
        let pattern = Pattern::parse(r"^\w{2,5}$").unwrap();
        assert!(pattern.is_match("sue") && pattern.unicode.get().is_none());
    }
}
