//! Quantities and semantic versions, with their functions.

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::types::{CelBool, CelDouble};
use cel::common::value::{CowVal, Val};
use trimtab::Quantity;

use super::values::{Outcome, bool, int, integer, opaque, text};

pub const FUNCTIONS: &str = "quantity isQuantity sign add sub isInteger asInteger asApproximateFloat \
                             semver isSemver major minor patch compareTo isLessThan isGreaterThan";
const NANOS: i128 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Amount(pub Quantity);
opaque!(Amount, "kubernetes.Quantity");

/// Has no build metadata, which takes no part in comparisons.
#[derive(Clone, Debug, PartialEq)]
pub struct Version(semver::Version);
opaque!(Version, "kubernetes.Semver");

impl Version {
    pub fn parse(text: &str) -> Result<Self, ExecutionError> {
        match semver::Version::parse(text) {
            Ok(version) => Ok(Self(semver::Version { build: semver::BuildMetadata::EMPTY, ..version })),
            Err(_) => Err(ExecutionError::function_error("semver", format!("{text:?} is not a version"))),
        }
    }

    /// Also accepts a leading `v`, leading zeros, and a missing minor or patch number.
    fn parse_loosely(text: &str) -> Result<Self, ExecutionError> {
        let mut parts = text.strip_prefix('v').unwrap_or(text).splitn(3, '.');
        let [major, minor, patch] = [(); 3].map(|()| match parts.next().unwrap_or("0") {
            short if short.len() < 2 => short.to_owned(),
            long => match long.trim_start_matches('0') {
                rest if rest.starts_with(|c: char| c.is_ascii_digit()) => rest.to_owned(),
                rest => format!("0{rest}"),
            },
        });
        Self::parse(&format!("{major}.{minor}.{patch}"))
    }
}

pub fn heap_bytes(value: &dyn Val) -> usize {
    value.downcast_ref::<Version>().map_or(0, |version| version.0.pre.len())
}

pub fn is_scalar(value: &dyn Val) -> bool {
    value.downcast_ref::<Amount>().is_some() || value.downcast_ref::<Version>().is_some()
}

/// `None` if the function is not one of these, or does not take such arguments.
pub fn call<'b, 'v>(function: &str, args: &[CowVal<'b, 'v>]) -> Option<Outcome<'b, 'v>> {
    let amount = |value: &CowVal<'_, '_>| value.downcast_ref::<Amount>().map(|amount| amount.0);
    let term = |value: &CowVal<'_, '_>| amount(value).or_else(|| integer(&**value).map(Quantity::from));
    let failed = |message: String| Some(Err(ExecutionError::function_error(function, message)));
    Some(Ok(match (function, args) {
        ("quantity", [source]) => match text(&**source)?.parse() {
            Ok(quantity) => CowVal::owned(Amount(quantity)),
            Err(error) => return failed(error.to_string()),
        },
        ("isQuantity", [source]) => bool(text(&**source)?.parse::<Quantity>().is_ok()),
        ("sign", [this]) => int(amount(this)?.nanos().signum()),
        ("add", [this, other]) => CowVal::owned(Amount(amount(this)? + term(other)?)),
        ("sub", [this, other]) => CowVal::owned(Amount(amount(this)? - term(other)?)),
        ("isInteger", [this]) => bool(whole(amount(this)?).is_some()),
        ("asInteger", [this]) => match whole(amount(this)?) {
            Some(number) => int(number),
            None => return failed(format!("{} is not a 64-bit integer", amount(this)?)),
        },
        ("asApproximateFloat", [this]) => CowVal::owned(CelDouble::from(approximate(amount(this)?))),
        ("semver", _) => return Some(version(args)?.map(CowVal::owned)),
        ("isSemver", _) => bool(version(args)?.is_ok()),
        ("major", [this]) => int(this.downcast_ref::<Version>()?.0.major),
        ("minor", [this]) => int(this.downcast_ref::<Version>()?.0.minor),
        ("patch", [this]) => int(this.downcast_ref::<Version>()?.0.patch),
        ("compareTo", [this, other]) => int(compare(&**this, &**other)? as i8),
        ("isLessThan", [this, other]) => bool(compare(&**this, &**other)?.is_lt()),
        ("isGreaterThan", [this, other]) => bool(compare(&**this, &**other)?.is_gt()),
        _ => return None,
    }))
}

fn whole(quantity: Quantity) -> Option<i64> {
    i64::try_from(quantity.nanos() / NANOS).ok().filter(|_| quantity.nanos() % NANOS == 0)
}

#[expect(clippy::cast_precision_loss, reason = "the result is approximate")]
fn approximate(quantity: Quantity) -> f64 {
    (quantity.nanos() / NANOS) as f64 + (quantity.nanos() % NANOS) as f64 / 1e9
}

fn version(args: &[CowVal<'_, '_>]) -> Option<Result<Version, ExecutionError>> {
    let (source, normalize) = match args {
        [source] => (source, false),
        [source, normalize] => (source, *normalize.downcast_ref::<CelBool>()?.inner()),
        _ => return None,
    };
    text(&**source).map(if normalize { Version::parse_loosely } else { Version::parse })
}

fn compare(left: &dyn Val, right: &dyn Val) -> Option<Ordering> {
    match left.downcast_ref::<Amount>() {
        Some(left) => Some(left.0.cmp(&right.downcast_ref::<Amount>()?.0)),
        None => Some(left.downcast_ref::<Version>()?.0.cmp(&right.downcast_ref::<Version>()?.0)),
    }
}
