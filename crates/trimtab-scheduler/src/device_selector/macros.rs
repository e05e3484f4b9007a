//! Expands the macros beyond CEL's standard ones.
//!
//! The crate has them only for its ANTLR parser, whose time and stack cannot be bounded from outside.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, ListExpr, LiteralValue, MapExpr, operators as op};

/// `@bind(NAME, VALUE, BODY)`, which `rewrite` finishes.
pub const BIND: &str = "@bind";
pub const ACCUMULATOR: &str = "@result";
pub const SORT_BY_KEYS: &str = "@sortByAssociatedKeys";
const MAP_INSERT: &str = "cel.@mapInsert";
const RECEIVER: &str = "@receiver";

pub fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub fn call(function: &str, args: impl Into<Vec<IdedExpr>>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.into(), target: None, args: args.into() }))
}

pub fn variable(name: &str) -> IdedExpr {
    node(Expr::Ident(name.into()))
}

pub fn list(elements: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::List(ListExpr::new(elements)))
}

pub fn int(number: i64) -> IdedExpr {
    node(Expr::Literal(LiteralValue::Int(number.into())))
}

fn bool(value: bool) -> IdedExpr {
    node(Expr::Literal(LiteralValue::Boolean(value.into())))
}

pub fn name(expr: &IdedExpr) -> Option<&str> {
    if let Expr::Ident(name) = &expr.expr { Some(name) } else { None }
}

/// `None` if the call is not a macro.
pub fn expand(target: &IdedExpr, function: &str, args: &[IdedExpr]) -> Option<IdedExpr> {
    let receiver = || variable(RECEIVER);
    let with_receiver = |body| call(BIND, [receiver(), target.clone(), body]);
    let if_present =
        |then, or| with_receiver(call(op::CONDITIONAL, [call("hasValue", [receiver()]), then, or]));
    let value = || call("value", [receiver()]);
    Some(match (function, args) {
        ("bind", [_, _, _]) if name(target) == Some("cel") => call(BIND, args),
        // The crate's versions of these two fail if the fallback does, even when it is not needed.
        ("or", [fallback]) => if_present(receiver(), fallback.clone()),
        ("orValue", [fallback]) => if_present(value(), fallback.clone()),
        ("optMap" | "optFlatMap", [item, body]) => {
            let mapped = call(BIND, [item.clone(), value(), body.clone()]);
            let mapped = if function == "optMap" { call("optional.of", [mapped]) } else { mapped };
            if_present(mapped, call("optional.none", []))
        }
        ("sortBy", [item, key]) => {
            let keys =
                comprehension(receiver(), "transformList", name(item)?, None, std::slice::from_ref(key))?;
            with_receiver(call(SORT_BY_KEYS, [receiver(), keys]))
        }
        (_, [key, item, body @ ..]) => {
            comprehension(target.clone(), function, name(key)?, Some(name(item)?), body)?
        }
        _ => return None,
    })
}

/// These have the shapes in which the crate's evaluator grows a list or map in place.
fn comprehension(
    range: IdedExpr,
    function: &str,
    first: &str,
    second: Option<&str>,
    body: &[IdedExpr],
) -> Option<IdedExpr> {
    let so_far = || variable(ACCUMULATOR);
    let only_if = |filter: &IdedExpr, step| call(op::CONDITIONAL, [filter.clone(), step, so_far()]);
    let unless_false = |test| call(op::NOT_STRICTLY_FALSE, [test]);
    let (mut loop_cond, mut result) = (bool(true), so_far());
    let (accu_init, loop_step) = match (function, body) {
        ("all", [test]) => {
            loop_cond = unless_false(so_far());
            (bool(true), call(op::LOGICAL_AND, [so_far(), test.clone()]))
        }
        ("exists", [test]) => {
            loop_cond = unless_false(call(op::LOGICAL_NOT, [so_far()]));
            (bool(false), call(op::LOGICAL_OR, [so_far(), test.clone()]))
        }
        ("existsOne" | "exists_one", [test]) => {
            result = call(op::EQUALS, [so_far(), int(1)]);
            (int(0), only_if(test, call(op::ADD, [so_far(), int(1)])))
        }
        (_, [item] | [_, item]) => {
            let (item, map) = (item.clone(), node(Expr::Map(MapExpr::default())));
            let (empty, step) = match function {
                "transformList" => (list(Vec::new()), call(op::ADD, [so_far(), list(vec![item])])),
                "transformMap" => (map, call(MAP_INSERT, [so_far(), variable(first), item])),
                "transformMapEntry" => (map, call(MAP_INSERT, [so_far(), item])),
                _ => return None,
            };
            (empty, if let [filter, _] = body { only_if(filter, step) } else { step })
        }
        _ => return None,
    };
    Some(node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: range,
        iter_var: first.into(),
        iter_var2: second.map(Into::into),
        accu_var: ACCUMULATOR.into(),
        accu_init,
        loop_cond,
        loop_step,
        result,
    }))))
}
