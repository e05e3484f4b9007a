//! The environment, and the three functions through which a rewritten tree pays for what it does.
//!
//! Their names start with `@`, which no expression can spell.

use std::sync::{Arc, LazyLock};

use cel::common::ast::operators;
use cel::common::functions::Function;
use cel::common::types::{CelMap, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, RuntimeOptions, extensions};

use super::budget::{self, BYTES_PER_UNIT, charge, weight};
use super::device::SortedMap;
use super::values::{Outcome, bool, int, integer, items, no_overload, text};
use super::{lists, pattern, scalars};

/// `@call(ARGUMENTS…, NAME)` calls a function. A receiver is the first argument.
pub const CALL: &str = "@call";
/// `@read(VALUE)` pays for one copy of a variable's value.
pub const READ: &str = "@read";
/// `@loop(RANGE, COST)` pays the cost for each item of a comprehension's range.
pub const LOOP: &str = "@loop";
/// A receiver and three arguments, as in `replace`.
const MAX_ARGUMENTS: usize = 4;

pub static ENV: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(extensions::bindings)?;
    env.add_extension(extensions::lists)?;
    env.add_extension(extensions::network)?;
    env.add_extension(extensions::sets)?;
    env.add_extension(extensions::strings)?;
    env.set_options(RuntimeOptions::default().with_max_iterations(budget::LIMIT as u64));
    env.set_error_on_duplicate_map_keys(false);
    let calls = (1..=MAX_ARGUMENTS + 1).map(|count| (CALL, count, call as Function));
    for (name, count, function) in calls.chain([(READ, 1, read as Function), (LOOP, 2, enter_loop)]) {
        let types = std::iter::repeat_with(|| DYN_TYPE).take(count).collect::<Vec<_>>();
        env.add_overload(name, &format!("{name}{count}"), types, function)?;
    }
    Ok(Arc::new(env))
});

pub fn exists(function: &str) -> bool {
    let ours = [operators::ADD, operators::EQUALS, scalars::FUNCTIONS, lists::FUNCTIONS, pattern::FUNCTIONS];
    ours.iter().flat_map(|names| names.split(' ')).any(|name| name == function)
        || ENV.as_ref().is_ok_and(|env| env.function(function).is_some())
}

fn read<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let value = args.pop().ok_or_else(|| no_overload(READ, &[]))?;
    charge(weight(&*value))?;
    Ok(value)
}

fn enter_loop<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [range, cost] = <[_; 2]>::try_from(args).map_err(|args| no_overload(LOOP, &args))?;
    let count = range.as_sizer().map_or(0, |range| *range.size().inner());
    let steps = count.saturating_mul(integer(&*cost).unwrap_or(0));
    charge(usize::try_from(steps).unwrap_or(usize::MAX).saturating_add(2 * weight(&*range)))?;
    let sorted = range.downcast_ref::<CelMap>().map(|map| SortedMap::from(map.clone()));
    Ok(sorted.map_or(range, CowVal::owned))
}

fn call<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let name = args.pop();
    let function = name.as_deref().and_then(text).unwrap_or_default();
    charge(cost(function, &args))?;
    match (function, &args[..]) {
        (operators::ADD, [left, right]) => return lists::add(&**left, &**right),
        // In Kubernetes, `version == "1.0.0"` is an error, though `"1.0.0" == version` is false.
        (operators::EQUALS, [left, right]) => {
            let mixed = scalars::is_scalar(&**left) && left.get_type() != right.get_type();
            return if mixed { Err(no_overload(function, &args)) } else { Ok(bool(left == right)) };
        }
        ("indexOf" | "lastIndexOf", [this, part, start])
            if starts_past_end(&**this, &**part, &**start) == Some(true) =>
        {
            return Ok(int(-1));
        }
        _ => {}
    }
    let ours = [scalars::call, lists::call, pattern::call];
    if let Some(outcome) = ours.iter().find_map(|call| call(function, &args)) {
        return outcome;
    }
    let declared = ENV.as_ref().ok().and_then(|env| env.function(function));
    match declared.and_then(|f| f.find_overload(true, &args).or_else(|| f.find_overload(false, &args))) {
        Some(overload) => overload(args),
        None => Err(no_overload(function, &args)),
    }
}

/// Such a search finds nothing in Kubernetes, and is an error in the crate.
fn starts_past_end(this: &dyn Val, part: &dyn Val, start: &dyn Val) -> Option<bool> {
    Some(!text(part)?.is_empty() && usize::try_from(integer(start)?).ok()? >= text(this)?.chars().count())
}

/// An upper bound, paid before the call, so that no result is built that the budget cannot afford.
fn cost(function: &str, args: &[CowVal<'_, '_>]) -> usize {
    let weight_of = |index: usize| args.get(index).map_or(0, |arg| weight(&**arg));
    let bytes = |index: usize| args.get(index).and_then(|arg| text(&**arg)).map_or(0, str::len);
    let count = args.first().and_then(|arg| items(&**arg)).map_or(0, <[_]>::len);
    let linear: usize = (0..args.len()).map(weight_of).sum();
    linear.saturating_add(match function {
        "replace" => (bytes(0) / bytes(1).max(1) + 1).saturating_mul(1 + bytes(2) / BYTES_PER_UNIT),
        "join" => count.saturating_mul(bytes(1)) / BYTES_PER_UNIT,
        "split" => bytes(0) * budget::VALUE,
        // A double can take 400 digits.
        "format" => linear.saturating_mul(50),
        "indexOf" | "lastIndexOf" => bytes(0).saturating_mul(bytes(1)) / 64,
        "distinct" => count.saturating_mul(linear) / 8,
        "sets.contains" | "sets.equivalent" | "sets.intersects" => {
            weight_of(0).saturating_mul(weight_of(1)) / 8
        }
        "sort" | super::macros::SORT_BY_KEYS => linear.saturating_mul((count | 1).ilog2() as usize) / 2,
        _ => 0,
    })
}
