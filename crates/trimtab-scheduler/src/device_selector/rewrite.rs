//! Rewrites a parsed tree so that its evaluation is paid for, and fits the stack.
//!
//! Only variables, loops and functions can make an evaluation cost more than the size of its tree. Each of them goes
//! through one of the meters in `functions`.

use std::mem::take;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators as op};

use super::budget::BYTES_PER_UNIT;
use super::macros::{self, ACCUMULATOR, BIND, call, int, list, name, node, variable};
use super::pattern::{self, Patterns};
use super::syntax::too_deep;
use super::{Program, SelectorError, device, functions};

/// In a debug build, the evaluator takes tens of KiB of stack for each level.
const MAX_DEPTH: usize = 32;
const MAX_BINDINGS: usize = 12;
const NODE_COST: usize = 8;
const NAMESPACES: [&str; 6] = ["format", "ip", "lists", "optional", "sets", "strings"];
/// These take no longer than it took to build their operands, and return nothing larger.
const UNMETERED: [&str; 19] = [
    op::CONDITIONAL,
    op::LOGICAL_AND,
    op::LOGICAL_OR,
    op::LOGICAL_NOT,
    op::NOT_STRICTLY_FALSE,
    op::NEGATE,
    op::SUBSTRACT,
    op::MULTIPLY,
    op::DIVIDE,
    op::MODULO,
    op::NOT_EQUALS,
    op::LESS,
    op::LESS_EQUALS,
    op::GREATER,
    op::GREATER_EQUALS,
    op::IN,
    op::INDEX,
    op::OPT_INDEX,
    op::OPT_SELECT,
];

pub fn program(mut tree: IdedExpr) -> Result<Program, SelectorError> {
    let mut rewriter = Rewriter::default();
    rewriter.visit(&mut tree, 1)?;
    Ok(Program { tree, patterns: rewriter.patterns, cost: rewriter.cost })
}

#[derive(Default)]
struct Rewriter {
    scope: Vec<Local>,
    patterns: Patterns,
    cost: usize,
    deepest: usize,
}

struct Local {
    name: String,
    /// `None` for a loop's variable.
    slot: Option<Slot>,
}

/// Where a bound value is kept. It is evaluated at its first use, on top of the stack of that use.
#[derive(Clone, Copy)]
struct Slot {
    index: usize,
    height: usize,
}

impl Rewriter {
    fn reach(&mut self, depth: usize) -> Result<(), SelectorError> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
    }

    fn visit(&mut self, tree: &mut IdedExpr, depth: usize) -> Result<(), SelectorError> {
        self.reach(depth)?;
        self.cost += NODE_COST;
        match &mut tree.expr {
            Expr::Literal(literal) => self.cost += super::budget::weight(&*literal.to_val()),
            Expr::Ident(name) => *tree = self.read(name, depth)?,
            Expr::Select(select) => {
                self.cost += select.field.len() / BYTES_PER_UNIT;
                self.visit(&mut select.operand, depth + 1)?;
            }
            Expr::List(list) => {
                // The evaluator searches these indices for each element.
                self.cost += list.elements.len() * list.optional_indices.len() / 64;
                list.elements.iter_mut().try_for_each(|element| self.visit(element, depth + 1))?;
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.visit(&mut entry.key, depth + 1)?;
                        self.visit(&mut entry.value, depth + 1)?;
                    }
                }
            }
            Expr::Call(call) => *tree = self.call(take(call), depth)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension, depth)?,
            Expr::Struct(_) | Expr::Unspecified => {
                return Err(SelectorError::new("messages are not supported"));
            }
        }
        Ok(())
    }

    fn read(&mut self, name: &str, depth: usize) -> Result<IdedExpr, SelectorError> {
        self.cost += name.len() / BYTES_PER_UNIT;
        let in_loop = self.scope.iter().any(|local| local.slot.is_none());
        let (value, height) = match self.scope.iter().rfind(|local| local.name == name) {
            Some(Local { slot: Some(slot), .. }) => (variable(&format!("@index{}", slot.index)), slot.height),
            Some(_) => (variable(name), 0),
            // Elsewhere the length of the text bounds the copies, and weighing would double a plain selector's time.
            None if in_loop && name.trim_start_matches('.') == device::VARIABLE => (variable(name), 0),
            None => return Ok(variable(name)),
        };
        self.reach(depth + 1 + height)?;
        self.cost += NODE_COST;
        Ok(call(functions::READ, [value]))
    }

    fn comprehension(&mut self, fold: &mut ComprehensionExpr, depth: usize) -> Result<(), SelectorError> {
        self.visit(&mut fold.iter_range, depth + 2)?;
        let (outer, cost_before) = (self.scope.len(), self.cost);
        for name in std::iter::once(&fold.iter_var).chain(&fold.iter_var2) {
            self.cost += NODE_COST + name.len() / BYTES_PER_UNIT;
            self.scope.push(Local { name: name.clone(), slot: None });
        }
        self.visit(&mut fold.loop_cond, depth + 1)?;
        self.visit(&mut fold.loop_step, depth + 1)?;
        self.scope.truncate(outer);
        let step_cost = i64::try_from(self.cost - cost_before).unwrap_or(i64::MAX);
        fold.iter_range = call(functions::LOOP, [take(&mut fold.iter_range), int(step_cost)]);
        Ok(())
    }

    fn call(&mut self, parsed: CallExpr, depth: usize) -> Result<IdedExpr, SelectorError> {
        let CallExpr { func_name: mut function, target, mut args } = parsed;
        if let Some(target) = target {
            if let Some(mut expansion) = macros::expand(&target, &function, &args) {
                return self.visit(&mut expansion, depth).map(|()| expansion);
            }
            let is_local = |name: &str| self.scope.iter().any(|local| local.name == name);
            match name(&target).filter(|name| NAMESPACES.contains(name) && !is_local(name)) {
                Some(namespace) => function = format!("{namespace}.{function}"),
                None => args.insert(0, *target),
            }
        }
        if function == BIND {
            return self.bind(args, depth);
        }
        // The steps of comprehensions must keep their shape, or the evaluator copies the accumulator for each item.
        let is_unmetered =
            UNMETERED.contains(&&*function) || args.first().and_then(name) == Some(ACCUMULATOR);
        if !is_unmetered && !functions::exists(&function) {
            return Err(SelectorError::new(format!("the function {function} is not supported")));
        }
        if pattern::FUNCTIONS.split(' ').any(|name| name == function)
            && let Some(pattern) = args.get_mut(1)
            && let Expr::Literal(LiteralValue::String(source)) = &pattern.expr
        {
            *pattern = variable(&self.patterns.add(source)?);
        }
        args.iter_mut().try_for_each(|arg| self.visit(arg, depth + 1))?;
        if is_unmetered {
            return Ok(call(&function, args));
        }
        self.cost += NODE_COST;
        args.push(node(Expr::Literal(LiteralValue::String(function.into()))));
        Ok(call(functions::CALL, args))
    }

    /// Makes a `cel.@block`, because it is lazy as Kubernetes' `cel.bind` is: an error that is never read does no harm.
    fn bind(&mut self, args: Vec<IdedExpr>, depth: usize) -> Result<IdedExpr, SelectorError> {
        let Ok([IdedExpr { expr: Expr::Ident(name), .. }, mut value, mut body]) = <[_; 3]>::try_from(args)
        else {
            return Err(SelectorError::new("a variable's name must be an identifier"));
        };
        // A block hides all lower indices of the blocks around it, so inner ones count down.
        let outer = self.scope.iter().filter(|local| local.slot.is_some()).count();
        let index = MAX_BINDINGS.checked_sub(outer + 1).ok_or_else(too_deep)?;
        let deepest = std::mem::replace(&mut self.deepest, depth);
        self.visit(&mut value, depth + 1)?;
        let height = std::mem::replace(&mut self.deepest, deepest) - depth;
        self.scope.push(Local { name, slot: Some(Slot { index, height }) });
        self.visit(&mut body, depth + 1)?;
        self.scope.pop();
        let mut slots = vec![int(0); index];
        slots.push(value);
        Ok(call("cel.@block", [list(slots), body]))
    }
}
