//! Small, pure helpers that controllers tend to need.

use std::{
    error::Error,
    io::{self, Read},
    net::IpAddr,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

/// Exponential backoff: `first` after one failure, doubled for each further one, and at most `longest`.
pub fn backoff(first: Duration, failures: u32, longest: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(longest)
}

/// A duration as Go writes it: `30s`, `1h30m`, `12.5s`, `0`. A negative one, or one past Go's 292 years, is none.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // kube also accepts an empty text, repeated signs and a last number without a unit. Go does not.
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if unsigned != "0" && (unsigned.starts_with(['+', '-']) || !unsigned.ends_with(char::is_alphabetic)) {
        return None;
    }
    let duration = Duration::from(unsigned.parse::<kube::core::Duration>().ok()?);
    let fits = i64::try_from(duration.as_nanos()).is_ok();
    (fits && (duration.is_zero() || !text.starts_with('-'))).then_some(duration)
}

/// Up to `most` items with `separator` between them, and how many more there are: `a, b and 3 more`.
pub fn some_of(items: &[impl AsRef<str>], most: usize, separator: &str) -> String {
    let shown = items.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(separator);
    match items.len().saturating_sub(most) {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

/// An error and up to 16 of its sources on one line, without the repeats that wrappers add.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let texts =
        std::iter::successors(error.source(), |&error| error.source()).take(16).map(ToString::to_string);
    texts
        .fold(error.to_string(), |all, text| if all.contains(&text) { all } else { format!("{all}: {text}") })
}

/// The start of `text`, of at most `bytes` and never ending inside a character.
pub fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Removes every field that is null, at any depth.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Moves a Secret's `stringData` into its `data`, as the API server does when it stores one.
pub fn encode_string_data(secret: &mut Value) {
    if let Some(Value::Object(plain)) = secret.get("stringData") {
        let encode = |text: &Value| BASE64_STANDARD.encode(text.as_str().unwrap_or_default());
        let data: Value = plain.iter().map(|(name, text)| (name.clone(), encode(text))).collect();
        json_patch::merge(secret, &json!({ "data": data, "stringData": null }));
    }
}

/// Drops a request's reply, and an error that is `harmless`, such as [`is_not_found`](crate::Error::is_not_found).
pub fn ignore_if<T>(result: crate::Result<T>, harmless: fn(&crate::Error) -> bool) -> crate::Result<()> {
    match result {
        Err(error) if !harmless(&error) => Err(error),
        _ => Ok(()),
    }
}

/// All of `source`, or `None` as soon as that is more than `limit` bytes.
pub fn read_at_most(source: impl Read, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    source.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= limit).then_some(bytes))
}

/// Whether the host of a URL is this machine, which kubectl never reaches through `HTTPS_PROXY`.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        let millis = |text| parse_duration(text).map(|it| it.as_millis());
        let good = ["0", "-0s", "+5s", "1h30m", "12.5s", ".5m", "1.s", "1500µs", "2562047h"];
        assert_eq!(
            good.map(millis),
            [0, 0, 5000, 5_400_000, 12_500, 30_000, 1000, 1, 9_223_369_200_000].map(Some)
        );
        let malformed =
            ["", "+", "--0s", "1s0", "1e3s", "infs", "5", "s", ".s", "1.2.3s", "1d", "1 s", "1s5"];
        let out_of_range = ["-1s", "2562048h", "99999999999999999999h"];
        for bad in malformed.into_iter().chain(out_of_range) {
            assert_eq!(millis(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_source_may_fill_its_limit_and_an_endless_one_is_refused() {
        assert_eq!(read_at_most(&b"abc"[..], 3).unwrap().unwrap(), b"abc");
        assert_eq!(read_at_most(io::repeat(0), 3).unwrap(), None);
    }

    #[test]
    fn text_is_cut_between_characters() {
        assert_eq!([0, 2, 3, 9].map(|bytes| cut("aé", bytes)), ["", "a", "aé", "aé"]);
    }

    #[test]
    fn a_long_list_is_cut_and_the_rest_counted() {
        assert_eq!([2, 3].map(|most| some_of(&["a", "b", "c"], most, ", ")), ["a, b and 1 more", "a, b, c"]);
    }

    proptest! {
        #[test]
        fn a_duration_is_the_sum_of_its_parts(
            parts in prop::collection::vec(r"([0-9]{1,21}|[0-9]{0,21}\.[0-9]{0,21})([nuµm]?s|m|h)", 1..4),
        ) {
            let sum = parts.iter().map(|it| parse_duration(it)).sum::<Option<Duration>>();
            prop_assert_eq!(parse_duration(&parts.concat()), sum.filter(|it| i64::try_from(it.as_nanos()).is_ok()));
        }
    }
}
