//! Truncates the strings of a reply, and removes credentials and queries from the URIs in them. No I/O.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::text::{clean, truncated};

const MAX_CHARACTERS: usize = 1000;

/// After the scheme: the user information, the host and path, and the query or fragment.
#[expect(clippy::unwrap_used, reason = "the pattern is fixed, and tested")]
static URI: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://([^ ]*@)?([^ ?#]*)([?#][^ ]*)?").unwrap());

pub fn scrub(value: &mut Value) {
    match value {
        Value::String(text) => *text = scrubbed(text),
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => fields.values_mut().for_each(scrub),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Truncation comes last, since it could separate a password from the `@` that identifies it.
pub fn scrubbed(text: &str) -> String {
    let text = clean(text);
    let text = URI.replace_all(&text, |uri: &Captures| {
        let hidden = |part, mark| uri.get(part).map_or("", |_| mark);
        match uri.get(1) {
            // Either a password holds a `?`, or a query holds an `@`.
            Some(user) if user.as_str().contains(['?', '#']) => "://…".to_owned(),
            _ => format!("://{}{}{}", hidden(1, "…@"), &uri[2], hidden(3, "?…")),
        }
    });
    truncated(&text, MAX_CHARACTERS)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn uris_lose_their_user_and_query_wherever_they_are() {
        let long = format!("{} s3://id:{}@bucket", "é".repeat(990), "k".repeat(50));
        let mut value =
            json!({ "a": ["GET https://me:p/a@ss@host/jar?sig=1&b=2 failed", "x\u{202e}y", long], "b": 1 });
        scrub(&mut value);
        let cut = format!("{} s3://…@bu…", "é".repeat(990));
        assert_eq!(value, json!({ "a": ["GET https://…@host/jar?… failed", "x\\u{202e}y", cut], "b": 1 }));
    }

    #[test]
    fn an_at_sign_in_a_query_does_not_expose_what_follows() {
        assert_eq!(scrubbed("https://host/a?user=me@example.com&token=t0 and"), "https://… and");
    }
}
