//! Device selectors: the CEL expressions of device classes and claims, with Kubernetes' functions.
//!
//! Tenants write these expressions, and the `cel` crate limits neither memory nor stack. So `syntax` bounds the text
//! before it is parsed, and `rewrite` makes the tree charge `budget` for all that it builds.

mod budget;
mod device;
mod functions;
mod lists;
mod macros;
mod pattern;
mod rewrite;
mod scalars;
mod syntax;
#[cfg(test)]
mod tests;
mod values;

use std::fmt::Display;
use std::sync::Arc;

use cel::{Context, ExecutionError, IdedExpr, Value};
use serde::Deserialize;
use serde::de::IgnoredAny;
use trimtab::Quantity;

use self::pattern::Patterns;
pub use crate::text_set::Text;

const MAX_ERROR_BYTES: usize = 300;

/// The value of a device's attribute.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "ApiAttribute")]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(Text),
    Version(Text),
    /// A type that selectors cannot see, such as a list.
    Other,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ApiAttribute {
    String { string: Text },
    Int { int: i64 },
    Version { version: Text },
    Bool { bool: bool },
    Other(IgnoredAny),
}

impl From<ApiAttribute> for Attribute {
    fn from(attribute: ApiAttribute) -> Self {
        match attribute {
            ApiAttribute::String { string } => Self::String(string),
            ApiAttribute::Int { int } => Self::Int(int),
            ApiAttribute::Version { version } => Self::Version(version),
            ApiAttribute::Bool { bool } => Self::Bool(bool),
            ApiAttribute::Other(IgnoredAny) => Self::Other,
        }
    }
}

/// A device as a selector sees it. A name without `domain/` is in the driver's domain.
pub struct Subject<'a> {
    pub driver: &'a str,
    pub attributes: &'a [(Text, Attribute)],
    pub capacity: Vec<(&'a str, Quantity)>,
    pub allows_multiple: bool,
}

/// A compiled selector.
#[derive(Debug)]
pub struct Program {
    tree: IdedExpr,
    patterns: Patterns,
    /// The work of visiting each node once.
    cost: usize,
}

impl Program {
    /// Does not check types: the API server has done so before it stored the expression.
    pub fn compile(expression: &str) -> Result<Self, SelectorError> {
        budget::refill();
        rewrite::program(syntax::parse(expression)?)
    }

    pub fn matches(&self, device: &Subject<'_>) -> Result<bool, SelectorError> {
        let env = functions::ENV.as_ref().map_err(SelectorError::new)?;
        budget::refill();
        budget::charge(self.cost)?;
        let mut context = Context::with_env(Arc::clone(env));
        context.add_variable_as_val(device::VARIABLE, device::value(device)?);
        context.set_variable_resolver(&self.patterns);
        match Value::resolve(&self.tree, &context)? {
            Value::Bool(verdict) => Ok(verdict),
            _ => Err(SelectorError::new("the result is not a bool")),
        }
    }
}

/// Why a selector does not compile, or fails on a device. It is one short line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectorError(Text);

impl SelectorError {
    fn new(message: impl Display) -> Self {
        let line = message.to_string().replace(char::is_control, " ");
        Self(line[..line.floor_char_boundary(MAX_ERROR_BYTES)].into())
    }
}

/// Most of the crate's messages print values in Rust's debug format, and maps in a random order.
impl From<ExecutionError> for SelectorError {
    fn from(error: ExecutionError) -> Self {
        use ExecutionError as E;
        Self::new(match error {
            E::NoSuchKey(key) => format!("no such key: {key}"),
            E::UndeclaredReference(name) => format!("undeclared reference: {name}"),
            E::FunctionError { function, message } => format!("{function}: {message}"),
            E::NoSuchOverload(overload) => overload.to_string(),
            E::UnexpectedType { got, want } => format!("expected {want}, found {got}"),
            E::UnsupportedBinaryOperator(operator, ..) => format!("no such overload: {operator}"),
            E::Interrupted | E::IterationBudgetExceeded { .. } => "the expression costs too much".into(),
            E::DivisionByZero(_) | E::RemainderByZero(_) => "division by zero".into(),
            E::Overflow(..) => "integer overflow".into(),
            E::IndexOutOfBounds(_) => "index out of bounds".into(),
            E::DuplicateKey(_) => "a map has the same key twice".into(),
            _ => "a value has the wrong type".into(),
        })
    }
}
