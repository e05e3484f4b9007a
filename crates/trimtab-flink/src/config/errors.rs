//! The JSON of `status.error`, as the `exception.` keys shape it.

use regex::{Regex, RegexBuilder};
use serde_json::{Value, json};

use super::{Conf, options, values::Parse};
use crate::api::{Problem, Strings};

const MAX_PATTERNS: usize = 100;
/// The most memory for one compiled pattern.
const MAX_PATTERN_BYTES: usize = 1 << 20;

/// Patterns, each with the label of the errors that it matches. Errors are rare, so only one is compiled at a time.
#[derive(Default)]
pub struct LabelMapper(Strings);

fn compile(pattern: &str) -> Option<Regex> {
    RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build().ok()
}

impl Parse for LabelMapper {
    fn parse(text: &str) -> Result<Self, String> {
        let pairs = Strings::parse(text)?;
        if pairs.len() > MAX_PATTERNS {
            return Err(format!("must have at most {MAX_PATTERNS} patterns"));
        }
        if pairs.keys().any(|pattern| compile(pattern).is_none()) {
            return Err(
                "must map regular expressions without look-around or back-references to labels".into()
            );
        }
        Ok(Self(pairs))
    }
}

/// The class and message of each exception in a Java stack trace, outermost first.
fn exceptions(trace: &str) -> impl Iterator<Item = (&str, &str)> {
    let causes = trace.lines().skip(1).filter_map(|line| line.strip_prefix("Caused by: "));
    trace.lines().take(1).chain(causes).map(|line| line.split_once(": ").unwrap_or((line, "")))
}

impl Problem {
    /// The value of `status.error`. Credentials must have been removed, since a text that is cut may hide one.
    pub fn to_json(&self, conf: &Conf) -> String {
        let cut = |text: &str, length| text.chars().take(conf.get(length) as usize).collect::<String>();
        let field = |text: &str| cut(text, options::ERROR_LENGTH);
        let trace = self.trace.as_deref().unwrap_or_default();
        let causes = exceptions(trace).take(conf.get(options::ERROR_CAUSES) as usize).map(|(class, message)| {
            json!({"type": field(class), "message": field(message), "additionalMetadata": {}})
        });
        let matches = |pattern: Regex| {
            pattern.is_match(&self.message) || exceptions(trace).any(|it| pattern.is_match(it.1))
        };
        let mapper = conf.get(options::ERROR_LABELS).0;
        let labels: Vec<_> =
            mapper.iter().filter(|it| compile(it.0).is_some_and(matches)).map(|it| it.1).collect();
        let shown = self.trace.as_ref().filter(|_| conf.get(options::ERROR_TRACE));
        let error = json!({
            "type": self.reason,
            "message": field(&self.message),
            "stackTrace": shown.map(|it| cut(it, options::ERROR_TRACE_LENGTH)),
            "additionalMetadata": if labels.is_empty() { json!({}) } else { json!({"labels": labels}) },
            "throwableList": causes.collect::<Value>(),
        });
        error.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Reason;

    fn error(keys: &Value) -> Value {
        let trace =
            "a.Outer: stopped\n\tat a.B.c\nCaused by: a.Middle\nCaused by: a.Inner: disk is full\n\tat a.B.d";
        let problem =
            Problem { trace: Some(trace.into()), ..Problem::new(Reason::JobException, "it failed") };
        let conf = Conf::flatten(&json!({"kubernetes.operator.exception": keys}));
        serde_json::from_str(&problem.to_json(&conf)).unwrap()
    }

    #[test]
    fn by_default_an_error_has_two_causes_and_no_stack_trace() {
        let cause = |class, message| json!({"type": class, "message": message, "additionalMetadata": {}});
        let expected = json!({
            "type": "JobException", "message": "it failed", "stackTrace": null, "additionalMetadata": {},
            "throwableList": [cause("a.Outer", "stopped"), cause("a.Middle", "")],
        });
        assert_eq!(error(&json!({})), expected);
    }

    #[test]
    fn keys_add_a_stack_trace_and_labels_and_drop_the_causes() {
        let error = error(&json!({
            "stacktrace": {"enabled": true, "max.length": 10}, "throwable.list.max.count": 0,
            "label.mapper": "disk.*full:storage,^it fail:job,timeout:slow",
        }));
        assert_eq!(
            json!([error["stackTrace"], error["additionalMetadata"], error["throwableList"]]),
            json!(["a.Outer: s", {"labels": ["job", "storage"]}, []])
        );
        assert!(LabelMapper::parse("(?<=a)b:c").is_err_and(|it| it.contains("look-around")));
    }
}
