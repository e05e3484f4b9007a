//! How a failure reaches the user: one line with its cause and remedy, and exit code 1.

use std::process::ExitCode;

use trimtab_console::text::{causes, clean};

use crate::terminal::{self, ReaderGone};

/// The server's longest refusals list every rule of a role. Their start says enough.
const MAX_LINE: usize = 2000;

/// A message of a fixed form, or of several lines, that is printed with nothing added.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Verbatim(pub String);

/// A failure that brings its own remedy, so that no general one is added.
#[derive(Debug, thiserror::Error)]
#[error("{cause}; {remedy}")]
pub struct Remedied {
    pub cause: String,
    pub remedy: &'static str,
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<ReaderGone>() {
        return ExitCode::SUCCESS;
    }
    match error.downcast_ref() {
        Some(Verbatim(message)) => message.lines().for_each(terminal::note),
        None => terminal::note(&format!("error: {}", line(error))),
    }
    ExitCode::FAILURE
}

fn line(error: &anyhow::Error) -> String {
    let mut line = clean(&causes(error.as_ref()));
    line.truncate(line.floor_char_boundary(MAX_LINE));
    if is_missing_right(&line) && !error.is::<Remedied>() {
        line.push_str("; ask a cluster administrator for this right");
    }
    line
}

/// Whether a refusal is the authorizer's. Admission answers 403 too, and no right would help with that.
pub fn is_missing_right(message: &str) -> bool {
    message.contains("is forbidden: User ")
}

/// A read's result, or `None` if the caller lacks the right to it.
pub fn if_allowed<T>(read: trimtab::Result<T>) -> trimtab::Result<Option<T>> {
    match read {
        Err(error) if error.code() == Some(403) => Ok(None),
        read => read.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_right_gets_the_general_remedy_only_if_it_has_no_other() {
        let cause = r#"pods is forbidden: User "a" cannot list resource "pods""#;
        let general = line(&anyhow::Error::msg(cause));
        assert_eq!(general, format!("{cause}; ask a cluster administrator for this right"));
        let remedied = Remedied { cause: cause.into(), remedy: "set a key" };
        assert_eq!(line(&remedied.into()), format!("{cause}; set a key"));
    }
}
