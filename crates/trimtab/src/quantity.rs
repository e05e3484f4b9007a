//! Exact arithmetic on Kubernetes quantities, such as `500m`, `1.5Gi` and `12e6`.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Neg, Sub, SubAssign};
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The longest spelling that is read. The greatest value at full precision needs 38 characters.
const MAX_LEN: usize = 128;
const NANOS_PER_UNIT: i128 = 1_000_000_000;
/// 10^27 units: far above any real amount, and low enough that a sum of two cannot overflow.
const MAX_NANOS: i128 = 10_i128.pow(36);
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10^-9 to 10^18, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// An amount of a resource, compared by value and printed in the API server's canonical form.
///
/// As in the API server, anything finer than 10^-9 is rounded away from zero, and a number with a binary
/// suffix is capped at 2^63 - 1. Other numbers, and all arithmetic, saturate at ±10^27.
///
/// ```
/// use trimtab::Quantity;
///
/// let total = "1.5Gi".parse::<Quantity>()? + "512Mi".parse()?;
/// assert_eq!(total.to_string(), "2Gi");
/// assert_eq!("0.25".parse::<Quantity>()?, "250m".parse()?);
/// # Ok::<(), trimtab::QuantityError>(())
/// ```
#[derive_where::derive_where(PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Clone, Copy, Default, derive_more::Debug)]
#[debug("{self}")]
pub struct Quantity {
    nanos: i128,
    #[derive_where(skip)]
    notation: Notation,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// Text that is not a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QuantityError {
    /// It is not a number followed by a known suffix.
    #[error("{0:?} is not a quantity: write a number with an optional suffix, such as 500m, 2Gi or 1e3")]
    Malformed(String),
    /// It has more than 128 bytes.
    #[error("a quantity has at most {MAX_LEN} characters, and this one has {0}")]
    TooLong(usize),
}

impl Quantity {
    /// Nothing. A sum that starts here takes the notation of its first term.
    pub const ZERO: Self = Self { nanos: 0, notation: Notation::Decimal };

    /// That many thousandths, such as millicores.
    pub fn from_millis(millis: i64) -> Self {
        Self { nanos: i128::from(millis) * 1_000_000, notation: Notation::Decimal }
    }

    /// The value in whole units, rounded away from zero and saturating.
    pub fn units(self) -> i64 {
        self.scaled(NANOS_PER_UNIT)
    }

    /// The value in thousandths, rounded away from zero and saturating.
    pub fn millis(self) -> i64 {
        self.scaled(1_000_000)
    }

    /// The exact value in billionths.
    pub fn nanos(self) -> i128 {
        self.nanos
    }

    /// Whether the value is zero.
    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    fn scaled(self, nanos_per_step: i128) -> i64 {
        let steps = (self.nanos.abs() + nanos_per_step - 1) / nanos_per_step;
        i64::try_from(steps).unwrap_or(i64::MAX) * if self.nanos < 0 { -1 } else { 1 }
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        if text.len() > MAX_LEN {
            return Err(QuantityError::TooLong(text.len()));
        }
        parse(text).ok_or_else(|| QuantityError::Malformed(text.into()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let (notation, exponent, binary_steps) = parse_suffix(suffix)?;

    // Decimal digits, least significant first, so that no precision is lost before the one rounding.
    let mut buffer = [0_u8; MAX_LEN + 20];
    let digits = &mut buffer[..whole.len() + fraction.len() + 20];
    for (slot, digit) in digits.iter_mut().zip(whole.bytes().chain(fraction.bytes()).rev()) {
        *slot = digit - b'0';
    }
    for _ in 0..binary_steps {
        let mut carry = 0_u32;
        for digit in &mut *digits {
            carry += u32::from(*digit) * 1024;
            *digit = (carry % 10) as u8;
            carry /= 10;
        }
    }

    let lowest_power = 9 + exponent - i64::try_from(fraction.len()).ok()?;
    let (mut nanos, mut inexact) = (0_i128, false);
    for (power, &digit) in (lowest_power..).zip(&*digits).filter(|&(_, &digit)| digit != 0) {
        match u32::try_from(power.min(37)) {
            Ok(power) => nanos = MAX_NANOS.min(nanos + i128::from(digit) * 10_i128.pow(power)),
            Err(_) => inexact = true,
        }
    }
    let cap = if notation == Notation::Binary { i128::from(i64::MAX) * NANOS_PER_UNIT } else { MAX_NANOS };
    let nanos = cap.min(nanos + i128::from(inexact));
    Some(Quantity { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
}

/// The notation, the power of ten and the power of 1024 that a suffix stands for.
fn parse_suffix(suffix: &str) -> Option<(Notation, i64, usize)> {
    if let Some((exponent, _)) = (-9..).step_by(3).zip(DECIMAL_SUFFIXES).find(|&(_, known)| known == suffix) {
        return Some((Notation::Decimal, exponent, 0));
    }
    if let Some(steps) = BINARY_SUFFIXES.iter().position(|&known| known == suffix) {
        return Some((Notation::Binary, 0, steps));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Notation::Exponent, exponent.into(), 0))
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.pad("0");
        }
        let whole = self.nanos % NANOS_PER_UNIT == 0 && self.nanos.abs() >= 1024 * NANOS_PER_UNIT;
        if self.notation == Notation::Binary && whole {
            let (number, steps) = factor(self.nanos / NANOS_PER_UNIT, 1024, BINARY_SUFFIXES.len() - 1);
            return f.pad(&format!("{number}{}", BINARY_SUFFIXES[steps]));
        }
        let (number, steps) = factor(self.nanos, 1000, usize::MAX);
        f.pad(&match DECIMAL_SUFFIXES.get(steps) {
            Some(suffix) if self.notation != Notation::Exponent || suffix.is_empty() => {
                format!("{number}{suffix}")
            }
            _ => format!("{number}e{}", steps.cast_signed() * 3 - 9),
        })
    }
}

/// Divides a number that is not zero by `base` while it goes evenly, at most `limit` times.
fn factor(mut number: i128, base: i128, limit: usize) -> (i128, usize) {
    let mut steps = 0;
    while steps < limit && number % base == 0 {
        number /= base;
        steps += 1;
    }
    (number, steps)
}

impl From<i64> for Quantity {
    fn from(units: i64) -> Self {
        Self { nanos: i128::from(units) * NANOS_PER_UNIT, notation: Notation::Decimal }
    }
}

impl TryFrom<&Text> for Quantity {
    type Error = QuantityError;

    fn try_from(text: &Text) -> Result<Self, QuantityError> {
        text.0.parse()
    }
}

impl From<Quantity> for Text {
    fn from(quantity: Quantity) -> Self {
        Self(quantity.to_string())
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Reads a string or a number.
impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer)?.0.trim().parse().map_err(serde::de::Error::custom)
    }
}

/// The sum keeps the notation of the left side, unless that is zero.
impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let notation = if self.is_zero() { other.notation } else { self.notation };
        Self { nanos: (self.nanos + other.nanos).clamp(-MAX_NANOS, MAX_NANOS), notation }
    }
}

impl Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self { nanos: -self.nanos, ..self }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Quantity {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn q(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_prints_in_canonical_form() {
        let cases = "0=0 -0=0 0Gi=0 +1=1 1.=1 .5=500m 1.5=1500m 1000=1k 1000m=1 0.1m=100u 1e3=1e3 1E3=1e3 \
                     1e4=10e3 15e-1=1500e-3 1e0=1 1E=1E 1000E=1e21 1.5Gi=1536Mi 1024Mi=1Gi \
                     0.5Ki=512 1.1Ki=1126400m \
                     -2048Ki=-2Mi 0.1n=1n -0.1n=-1n 1e-400=1e-9 1e400=1e27 8Ei=9223372036854775807 007=7";
        for (text, canonical) in cases.split_whitespace().filter_map(|case| case.split_once('=')) {
            assert_eq!(q(text).to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in
            ["", ".", "-", "Gi", "1.2.3", "1K", "1gi", "1 Gi", "1e", "1e1.5", "--1", "1e99999999999", "١"]
        {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Malformed(text.into())));
        }
        assert_eq!("9".repeat(129).parse::<Quantity>(), Err(QuantityError::TooLong(129)));
        assert_eq!(q(&format!("{}Ei", "9".repeat(126))).units(), i64::MAX);
    }

    #[test]
    fn arithmetic_is_exact_and_saturates() {
        assert_eq!(std::iter::repeat_n(q("0.1"), 10).sum::<Quantity>(), q("1"));
        assert_eq!((q("1Gi") - q("1G")).to_string(), "73741824");
        assert_eq!(q("1e27") + q("1e27"), q("1e27"));
        assert_eq!((q("1001u").millis(), q("-1001m").units(), q("1e27").units()), (2, -2, i64::MAX));
    }

    #[test]
    fn printing_and_reading_back_keeps_the_value() {
        let mut rng = fastrand::Rng::with_seed(1);
        let suffixes = [&DECIMAL_SUFFIXES[..], &BINARY_SUFFIXES[..5], &["e-7", "E+4"]].concat();
        for _ in 0..5000 {
            let suffix = suffixes[rng.usize(..suffixes.len())];
            let value = q(&format!("{}.{}{suffix}", rng.i32(-5000..5000), rng.u16(..)));
            assert_eq!(q(&value.to_string()), value);
        }
    }

    #[test]
    fn json_numbers_and_strings_are_read() {
        let read: Vec<Quantity> = serde_json::from_str(r#"[2, 0.5, "1Ki"]"#).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), r#"["2","500m","1Ki"]"#);
    }
}
