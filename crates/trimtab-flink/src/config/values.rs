//! The types of Flink's configuration values. An error never repeats the value, which may be a credential.

use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

use super::text;
use crate::api::Strings;

/// Longer times are cut to this, so that no sum of times overflows.
const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);

pub trait Parse: Sized {
    fn parse(text: &str) -> Result<Self, String>;
}

impl<T: Parse> Parse for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() { Ok(None) } else { T::parse(text).map(Some) }
    }
}

impl Parse for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Parse for bool {
    fn parse(text: &str) -> Result<Self, String> {
        text.to_ascii_lowercase().parse().map_err(|_| "must be true or false".into())
    }
}

impl Parse for i32 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "must be a whole number".into())
    }
}

impl Parse for u32 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "must be a whole number, and not negative".into())
    }
}

impl Parse for u16 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "must be a port number".into())
    }
}

impl Parse for f64 {
    fn parse(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
        number.ok_or_else(|| "must be a number, and not negative".into())
    }
}

fn number_and_unit(text: &str) -> Option<(u64, String)> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

/// A negative time, by which some keys are switched off, is zero.
impl Parse for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        let plain = || {
            let (number, unit) = number_and_unit(text.trim_start_matches('-'))?;
            let nanos: u64 = match unit.as_str() {
                "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => 1,
                "µs" | "micro" | "micros" | "microsecond" | "microseconds" => 1_000,
                "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => 1_000_000,
                "s" | "sec" | "secs" | "second" | "seconds" => 1_000_000_000,
                "m" | "min" | "minute" | "minutes" => 60_000_000_000,
                "h" | "hour" | "hours" => 3_600_000_000_000,
                "d" | "day" | "days" => 86_400_000_000_000,
                _ => return None,
            };
            Some(if text.starts_with('-') {
                Self::ZERO
            } else {
                Self::from_nanos(number.saturating_mul(nanos))
            })
        };
        let iso = || {
            Self::try_from(text.starts_with('P').then(|| text.parse::<jiff::SignedDuration>().ok())??).ok()
        };
        plain()
            .or_else(iso)
            .map(|it| it.min(LONGEST))
            .ok_or_else(|| "must be a time such as 30 s or 5 min".into())
    }
}

/// A size as Flink writes it, where `2048m` is 2 GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl Parse for Bytes {
    fn parse(text: &str) -> Result<Self, String> {
        let size = number_and_unit(text).and_then(|(number, unit)| {
            let shift = match unit.as_str() {
                "" | "b" | "bytes" => 0,
                "k" | "kb" | "kibibytes" => 10,
                "m" | "mb" | "mebibytes" => 20,
                "g" | "gb" | "gibibytes" => 30,
                "t" | "tb" | "tebibytes" => 40,
                _ => return None,
            };
            number.checked_mul(1 << shift).filter(|bytes| *bytes < 1 << 53)
        });
        size.map(Self).ok_or_else(|| "must be a size such as 2048m".into())
    }
}

impl Bytes {
    /// A size in a resource's field: Flink's notation first, and then Kubernetes'.
    pub fn of_field(text: &str) -> Option<Self> {
        let quantity = || Self::parse(&text.parse::<trimtab::Quantity>().ok()?.units().to_string()).ok();
        Self::parse(text.trim()).ok().or_else(quantity)
    }

    #[expect(clippy::cast_precision_loss, reason = "sizes are below 2^53")]
    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    pub fn times(self, factor: f64) -> Self {
        Self(whole(self.as_f64() * factor))
    }
}

/// The whole part of a number, saturating, and zero for what is negative or not a number.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub fn whole(number: f64) -> u64 {
    number as u64
}

pub fn millis(time: Duration) -> i64 {
    i64::try_from(time.min(LONGEST).as_millis()).unwrap_or_default()
}

/// Splits at `separator`, except within quotes. A doubled quote within quotes stands for itself.
fn split(text: &str, separator: char) -> Result<Vec<String>, String> {
    let (mut items, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let mut item = String::new();
        if matches!(first, '\'' | '"') {
            while let Some(inner) = rest.strip_prefix(first) {
                let (part, after) = inner.split_once(first).ok_or("has a quote that is not closed")?;
                item.extend(part.chars().chain(after.starts_with(first).then_some(first)));
                rest = after;
            }
            rest = rest.trim_start();
            rest = rest
                .strip_prefix(separator)
                .or(rest.is_empty().then_some(""))
                .ok_or("has text after a quote")?;
        } else {
            let (part, after) = rest.split_once(separator).unwrap_or((rest, ""));
            (item, rest) = (part.trim().into(), after);
        }
        items.push(item);
        rest = rest.trim_start();
    }
    Ok(items)
}

/// A list or map in YAML's flow style, which Flink 2 accepts. Items may nest, so alias expansion is limited.
fn collection(text: &str) -> Option<Value> {
    text.starts_with(['[', '{']).then(|| super::file::yaml_within(text, 2 * text.len()).ok())?
}

impl Parse for Vec<String> {
    fn parse(list: &str) -> Result<Self, String> {
        match collection(list) {
            Some(Value::Array(items)) => Ok(items.iter().map(text).collect()),
            _ => split(list, ';'),
        }
    }
}

impl Parse for Strings {
    fn parse(map: &str) -> Result<Self, String> {
        if let Some(Value::Object(fields)) = collection(map) {
            return Ok(fields.iter().map(|(key, value)| (key.clone(), text(value))).collect());
        }
        let entry = |entry: &String| match split(entry, ':')?.as_slice() {
            [key] if entry.ends_with(':') => Ok((key.clone(), String::new())),
            [key, value] => Ok((key.clone(), value.clone())),
            _ => Err("must be pairs such as a:1,b:2, with quotes around a value that has a colon".to_owned()),
        };
        split(map, ',')?.iter().filter(|it| !it.is_empty()).map(entry).collect()
    }
}

impl Parse for Vec<Strings> {
    fn parse(text: &str) -> Result<Self, String> {
        Vec::<String>::parse(text)?.iter().map(|map| Strings::parse(map)).collect()
    }
}

/// A list as Flink 1 reads it. Every item is quoted, so that none is trimmed or split.
pub fn join(items: &[String]) -> String {
    items.iter().map(|item| format!("'{}'", item.replace('\'', "''"))).join(";")
}

/// A map whose keys and values need no quotes.
pub fn pairs<K: std::fmt::Display, V: std::fmt::Display>(map: impl IntoIterator<Item = (K, V)>) -> String {
    map.into_iter().map(|(key, value)| format!("{key}:{value}")).join(",")
}

/// Declares a value that is one of some words, in any case. The first is the default.
macro_rules! choice {
    ($name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name { #[default] $first, $($variant),* }

        impl $name {
            pub fn word(self) -> &'static str {
                match self { Self::$first => $first_word, $(Self::$variant => $word),* }
            }
        }

        impl Parse for $name {
            fn parse(text: &str) -> Result<Self, String> {
                let all = [Self::$first, $(Self::$variant),*];
                let found = all.into_iter().find(|it| it.word().eq_ignore_ascii_case(text));
                found.ok_or_else(|| format!("must be one of {}", all.map(Self::word).join(", ")))
            }
        }
    };
}

choice!(SavepointFormat { Canonical = "CANONICAL", Native = "NATIVE" });
choice!(CheckpointType { Full = "FULL", Incremental = "INCREMENTAL" });
choice!(Propagation { Foreground = "Foreground", Background = "Background" });
choice!(ServiceType { ClusterIp = "ClusterIP", Headless = "Headless_ClusterIP", NodePort = "NodePort", LoadBalancer = "LoadBalancer" });
choice!(Aggregator { Max = "MAX", Min = "MIN", Average = "AVG" });
choice!(AdjustMode { Even = "EVENLY_SPREAD", Maximize = "MAXIMIZE_UTILISATION" });
choice!(Alignment { Balanced = "BALANCED", Even = "EVENLY_SPREAD", Off = "OFF" });
