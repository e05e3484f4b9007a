//! Removing credentials from text that others will read. Flink's exceptions can quote anything.

use std::{cmp::Reverse, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::{Conf, values::Parse};
use crate::api::{Spec, Strings};

/// Parts of the names of keys, arguments and variables that hold credentials.
const MARKS: [&str; 11] =
    ["password", "passwd", "secret", "token", "credential", "jaas", "auth", "header", "-key", ".key", "_key"];
/// A shorter value is a flag or a number, and would blank out ordinary words.
const SHORTEST: usize = 6;

/// Matches credentials that are not in the spec, such as a Secret's, by their context.
#[expect(clippy::unwrap_used, reason = "the pattern is fixed, and tested")]
static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
    let name = "passw(?:or)?d|pwd|secret|token|credentials?|authorization|(?:api|access|account|private|secret)[-_.]?key|sig(?:nature)?";
    let value = r#""[^"]*"?|'[^']*'?|(?i-u:bearer +|basic +)?[^ \t\n;&]+"#;
    let pattern =
        format!(r#"(?i-u:(?<label>(?:{name})["']? *[=:] *))(?:{value})|(?<user>://[^ /:@]*:)[^ ]*(?<at>@)"#);
    Regex::new(&pattern).unwrap()
});

fn is_marked(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    MARKS.iter().any(|mark| name.contains(mark))
}

/// `message` without the credentials of these specs and their configurations, or any that it labels as such.
pub fn redact<'a>(message: &str, sources: impl IntoIterator<Item = (&'a Spec, &'a Conf)>) -> String {
    let mut known = Vec::new();
    for (spec, conf) in sources {
        for (key, value) in conf.iter().filter(|(key, _)| is_marked(key)) {
            known.push(value.to_owned());
            known.extend(
                Strings::parse(value).into_iter().flatten().filter(|_| key.contains("header")).map(|it| it.1),
            );
        }
        let args = spec.of_job(|job| job.args.as_deref()).unwrap_or_default();
        for (at, arg) in args.iter().enumerate() {
            let next = || Some((arg.as_str(), args.get(at + 1)?.as_str())).filter(|_| arg.starts_with('-'));
            known.extend(
                arg.split_once('=').or_else(next).filter(|(name, _)| is_marked(name)).map(|it| it.1.into()),
            );
        }
        let roles = [&spec.job_manager, &spec.task_manager].into_iter().flatten().map(|it| &it.pod_template);
        known.extend(roles.chain([&spec.pod_template]).flat_map(variables).map(String::from));
    }
    known.retain(|it| it.len() >= SHORTEST);
    known.sort_by_key(|it| Reverse(it.len()));
    let message = known.iter().fold(message.to_owned(), |message, value| message.replace(value, "…"));
    LABELLED.replace_all(&message, "${label}${user}…${at}").into_owned()
}

/// The values of a pod's environment variables that are named like credentials.
fn variables(pod: &Value) -> impl Iterator<Item = &str> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    items(&pod["spec"]["containers"])
        .flat_map(|container| items(&container["env"]))
        .filter(|variable| variable["name"].as_str().is_some_and(is_marked))
        .filter_map(|variable| variable["value"].as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_message_loses_known_and_labelled_credentials_and_nothing_else() {
        let conf = Conf::flatten(&json!({
            "s3.secret-key": "hunter22", "ssl.Password": "hunter22-long", "state.dir": "s3://bucket",
            "x.token.enabled": true, "http.header": "x-a:of-a-header",
        }));
        let variable = json!({"name": "DB_PASSWORD", "value": "of-a-variable"});
        let spec = serde_json::from_value(json!({
            "job": {"args": ["--topic", "orders-1", "--db.password", "of-an-arg", "--token=of-another"]},
            "taskManager": {"podTemplate": {"spec": {"containers": [{"env": [variable]}]}}},
        }))
        .unwrap();
        let cases = [
            ("true: hunter22-long and hunter22 at s3://bucket", "true: … and … at s3://bucket"),
            ("orders-1 of-an-arg of-another of-a-variable of-a-header", "orders-1 … … … …"),
            (
                "jdbc:x://db:5432/a?user=me&Password=é,1&ssl=true",
                "jdbc:x://db:5432/a?user=me&Password=…&ssl=true",
            ),
            ("amqp://me:p/a@ss@host/a failed", "amqp://me:…@host/a failed"),
            (r#"required username="me" password="a b";"#, r#"required username="me" password=…;"#),
            (
                r#"{"apiKey": "k", "a": 1} Authorization: Bearer t0"#,
                r#"{"apiKey": …, "a": 1} Authorization: …"#,
            ),
            (
                r#"InvalidTokenException: secret "tls" not found"#,
                r#"InvalidTokenException: secret "tls" not found"#,
            ),
        ];
        for (message, expected) in cases {
            assert_eq!(redact(message, [(&spec, &conf)]), expected);
        }
    }
}
