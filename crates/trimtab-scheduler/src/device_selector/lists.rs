//! The list functions that Kubernetes has and the crate lacks.

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::types::{CelInt, CelList, CelOptional};
use cel::common::value::{CowVal, Val};

use super::budget;
use super::values::{Outcome, bool, int, integer, items, no_overload};

pub const FUNCTIONS: &str = "isSorted sum min max includes first last unwrapOpt optional.unwrap";

/// `None` if the function is not one of these, or does not take such arguments.
pub fn call<'b, 'v>(function: &str, args: &[CowVal<'b, 'v>]) -> Option<Outcome<'b, 'v>> {
    let (this, rest) = args.split_first()?;
    let Some(list) = items(&**this) else {
        return match (function, rest) {
            // Only the crate can run its version, which is a closure.
            ("lists.range", []) => integer(&**this).map(range),
            ("includes", [item]) => Some(Ok(bool(this == item))),
            _ => None,
        };
    };
    let position = |found: Option<usize>| Ok(found.map_or_else(|| int(-1), int));
    let optional = |item: Option<&Box<dyn Val + 'v>>| Ok(CowVal::owned(CelOptional::from(item.cloned())));
    Some(match (function, rest) {
        ("isSorted", []) => list
            .windows(2)
            .try_fold(true, |sorted, pair| Ok(sorted && compare(&*pair[0], &*pair[1])?.is_le()))
            .map(bool),
        ("sum", []) => sum(list)?,
        ("min", []) => extreme(function, list, Ordering::Less),
        ("max", []) => extreme(function, list, Ordering::Greater),
        ("indexOf", [item]) => position(list.iter().position(|other| other.equals(&**item))),
        ("lastIndexOf", [item]) => position(list.iter().rposition(|other| other.equals(&**item))),
        ("includes", [item]) => Ok(bool(list.iter().any(|other| other.equals(&**item)))),
        ("first", []) => optional(list.first()),
        ("last", []) => optional(list.last()),
        ("unwrapOpt" | "optional.unwrap", []) => {
            let options: Option<Vec<_>> =
                list.iter().map(|item| item.downcast_ref::<CelOptional>()).collect();
            let present = options?.into_iter().filter_map(CelOptional::option).map(Val::clone_as_boxed);
            Ok(CowVal::owned(CelList::from(present.collect::<Vec<_>>())))
        }
        _ => return None,
    })
}

pub fn add<'b, 'v>(left: &(dyn Val + 'v), right: &(dyn Val + 'v)) -> Outcome<'b, 'v> {
    let adder = left.as_adder().ok_or_else(|| no_overload("_+_", &[left.into(), right.into()]))?;
    Ok(adder.add(right)?.into_owned().into())
}

fn range<'b, 'v>(end: i64) -> Outcome<'b, 'v> {
    let count = usize::try_from(end)
        .map_err(|_| ExecutionError::function_error("lists.range", "the size is negative"))?;
    budget::charge(count.saturating_mul(budget::VALUE))?;
    Ok(CowVal::owned(CelList::from((0..end).map(|n| Box::new(CelInt::from(n)) as _).collect::<Vec<_>>())))
}

fn sum<'b, 'v>(list: &[Box<dyn Val + 'v>]) -> Option<Outcome<'b, 'v>> {
    let Some((first, rest)) = list.split_first() else { return Some(Ok(int(0))) };
    // Strings and lists can be added too, in quadratic time.
    let is_number = first.as_sizer().is_none();
    is_number.then(|| rest.iter().try_fold(CowVal::Owned(first.clone()), |sum, item| add(&*sum, &**item)))
}

fn extreme<'b, 'v>(function: &str, list: &[Box<dyn Val + 'v>], wanted: Ordering) -> Outcome<'b, 'v> {
    let mut best =
        list.first().ok_or_else(|| ExecutionError::function_error(function, "the list is empty"))?;
    for item in list {
        if compare(&**item, &**best)? == wanted {
            best = item;
        }
    }
    Ok(CowVal::Owned(best.clone()))
}

fn compare(left: &dyn Val, right: &dyn Val) -> Result<Ordering, ExecutionError> {
    left.as_comparer().ok_or_else(|| no_overload("_<_", &[left.into(), right.into()]))?.compare(right)
}
