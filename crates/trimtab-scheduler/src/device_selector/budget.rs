//! The limit on one compilation or evaluation, in units of `work`. Memory is bounded too, since each value is paid for.

use std::cell::Cell;

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelMap, CelOptional};
use cel::common::value::Val;

use super::values::{items, text};
use crate::work;

/// About 10 ms.
pub const LIMIT: usize = 500_000;
pub const BYTES_PER_UNIT: usize = 8;
/// What it costs to allocate and free one value.
pub const VALUE: usize = 3;
/// Values are copied, compared and dropped by recursion.
const MAX_VALUE_DEPTH: usize = 16;

thread_local! {
    // The crate gives functions no way to reach the state of an evaluation.
    static LEFT: Cell<usize> = const { Cell::new(0) };
}

pub fn refill() {
    LEFT.set(LIMIT);
}

/// Fails with one of the two errors that `||`, `&&` and comprehensions cannot absorb.
pub fn charge(units: usize) -> Result<(), ExecutionError> {
    LEFT.set(LEFT.get().checked_sub(units).ok_or(ExecutionError::Interrupted)?);
    work::spend(units);
    Ok(())
}

/// What it costs to copy or compare a value.
pub fn weight(value: &dyn Val) -> usize {
    weight_within(value, MAX_VALUE_DEPTH)
}

fn weight_within(value: &dyn Val, depth: usize) -> usize {
    let Some(depth) = depth.checked_sub(1) else { return LIMIT };
    let weigh = |part: &dyn Val| weight_within(part, depth);
    let contents = if let Some(text) = text(value) {
        text.len() / BYTES_PER_UNIT
    } else if let Some(items) = items(value) {
        items.iter().map(|item| weigh(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.iter().map(|(key, value)| weigh(key.inner()) + weigh(value.as_ref())).sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, weigh)
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len() / BYTES_PER_UNIT
    } else if let (Some(keys), Some(map)) = (value.as_iterable(), value.as_indexer()) {
        let mut keys = keys.iter();
        std::iter::from_fn(|| keys.next())
            .map(|key| weigh(key) + map.get(key).map_or(0, |value| weigh(value.as_ref())))
            .sum()
    } else {
        super::scalars::heap_bytes(value) / BYTES_PER_UNIT
    };
    VALUE + contents
}
