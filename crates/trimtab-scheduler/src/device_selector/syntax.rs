//! Parses an expression, once it is known to be short and shallow enough for the parser's recursion.

use cel::IdedExpr;
use cel::parser::PrattParser;

use super::SelectorError;
use crate::work;

/// The API server's limit.
const MAX_BYTES: usize = 10 << 10;
/// In operators and brackets. The parser limits only brackets, but recurses along `a + b + …` and `a.f().g()…` too.
const MAX_HEIGHT: usize = 96;
const MAX_BRACKETS: u16 = 24;
const COST_PER_BYTE: usize = 10;

pub fn too_deep() -> SelectorError {
    SelectorError::new("the expression is nested too deeply")
}

pub fn parse(source: &str) -> Result<IdedExpr, SelectorError> {
    if source.len() > MAX_BYTES {
        return Err(SelectorError::new(format!("the expression is longer than {MAX_BYTES} bytes")));
    }
    let height = height(source.as_bytes()).ok_or_else(too_deep)?;
    // The parser copies a call's operands at each level.
    work::spend(source.len() * (COST_PER_BYTE + height));
    // It must stop at the first error, past which `height` may have read the text differently.
    let parser = PrattParser::new()
        .error_recovery_limit(0)
        .enable_optional_syntax(true)
        .enable_ident_escape_syntax(true);
    parser.max_recursion_depth(MAX_BRACKETS).parse(source).map_err(|failure| {
        match failure.errors.iter().find(|error| error.pos.0 > 0) {
            Some(error) => {
                let (message, (line, column)) = (error.msg.trim_start_matches("Syntax error: "), error.pos);
                SelectorError::new(format!("syntax error at {line}:{column}: {message}"))
            }
            None => too_deep(),
        }
    })
}

/// The text within one pair of brackets.
#[derive(Default)]
struct Group {
    /// Operators since the last `,`, `&&` or `||`, whose operands the parser keeps side by side or balances.
    chain: usize,
    longest_chain: usize,
    /// Conditionals nest across `&&` and `||`.
    conditionals: usize,
    tallest_child: usize,
}

impl Group {
    fn height(&self) -> usize {
        self.conditionals + self.longest_chain + self.tallest_child
    }
}

/// A bound on the height of the tree, or `None` if it exceeds the limit.
fn height(source: &[u8]) -> Option<usize> {
    let (mut outer, mut group) = (Vec::<Group>::new(), Group::default());
    let (mut at, mut tallest) = (0, 0);
    while let Some(&byte) = source.get(at) {
        let (before, rest) = source.split_at(at);
        at += 1;
        match byte {
            b'"' | b'\'' => at += string_length(before, rest) - 1,
            b'`' => at += rest[1..].iter().take_while(|&&b| b != b'`').count() + 1,
            b'/' if rest.starts_with(b"//") => at += rest.iter().take_while(|&&b| b != b'\n').count() - 1,
            b',' | b'&' | b'|' => group.chain = 0,
            b'?' if !matches!(before.last(), Some(b'.' | b'[')) => group.conditionals += 1,
            b'(' | b'[' | b'{' => {
                group.chain += 1;
                group.longest_chain = group.longest_chain.max(group.chain);
                outer.push(std::mem::take(&mut group));
            }
            b')' | b']' | b'}' => {
                let child = std::mem::replace(&mut group, outer.pop().unwrap_or_default());
                group.tallest_child = group.tallest_child.max(child.height());
            }
            b'+' | b'-' | b'*' | b'/' | b'%' | b'<' | b'>' | b'=' | b'.' => group.chain += 1,
            b'i' if rest.starts_with(b"in") && !rest.get(2).is_some_and(u8::is_ascii_alphanumeric) => {
                group.chain += 1;
            }
            _ => continue,
        }
        group.longest_chain = group.longest_chain.max(group.chain);
        let above: usize = outer.iter().map(|group| group.conditionals + group.chain).sum();
        tallest = tallest.max(above + group.height());
        if tallest > MAX_HEIGHT {
            return None;
        }
    }
    Some(tallest)
}

/// The length of the literal that `rest` starts with, quotes included.
fn string_length(before: &[u8], rest: &[u8]) -> usize {
    let is_raw = matches!(before, [.., b'r' | b'R'] | [.., b'r' | b'R', b'b' | b'B']);
    let quote = &rest[..if rest.starts_with(&[rest[0]; 3]) { 3 } else { 1 }];
    let mut at = quote.len();
    while at < rest.len() && !rest[at..].starts_with(quote) {
        at += if rest[at] == b'\\' && !is_raw { 2 } else { 1 };
    }
    at + quote.len()
}
