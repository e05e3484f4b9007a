//! What is wrong with a configuration, and where.

use std::fmt;

use itertools::Itertools;
use serde_saphyr::Spanned;
use trimtab_console::text::{clean, truncated};

/// A cause quotes the user's text, of which this many characters are enough.
const MAX_CAUSE: usize = 600;

/// A mistake in a configuration, or a warning about one. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Problem {
    /// The ConfigMap's name, if it came from one.
    pub map: Option<&'static str>,
    pub key: Option<String>,
    /// The line of the queue file, from 1.
    pub line: Option<usize>,
    pub cause: String,
    /// Whether it is a mistake that is refused in a new file, but only warned of in one that is stored already.
    /// Release 0.1.0 accepted these, and an upgrade must not stop a scheduler that has one.
    pub is_tolerated: bool,
}

impl Problem {
    pub(super) fn new(cause: impl fmt::Display) -> Self {
        let cause = truncated(&clean(&cause.to_string()), MAX_CAUSE);
        Self { map: None, key: None, line: None, cause, is_tolerated: false }
    }

    pub(super) fn tolerated(self) -> Self {
        Self { is_tolerated: true, ..self }
    }

    pub(super) fn on_line(line: u64, cause: impl fmt::Display) -> Self {
        Self { line: usize::try_from(line).ok().filter(|line| *line > 0), ..Self::new(cause) }
    }

    /// A value that came through an alias is reported at the alias, since the anchor's own use may be fine.
    pub(super) fn at<T>(value: &Spanned<T>, cause: impl fmt::Display) -> Self {
        Self::on_line(value.referenced.line(), cause)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = [
            self.map.map(|map| format!("ConfigMap {map}")),
            self.key.as_ref().map(|key| format!("key {}", key.escape_debug())),
            self.line.map(|line| format!("line {line}")),
        ];
        match place.into_iter().flatten().join(", ").as_str() {
            "" => f.write_str(&self.cause),
            place => write!(f, "{place}: {}", self.cause),
        }
    }
}
