//! How a failure reaches the user: one line with its cause and remedy, and exit code 1.

use std::process::ExitCode;

use trimtab::{MissingPermission, util::causes};
use trimtab_console::text::clean;

use crate::terminal::{self, OutputClosed};

/// The API server's longest errors list every rule of a role, and only their start is useful.
const MAX_LINE: usize = 2000;

/// A message of a fixed form, or of several lines, that is printed with nothing added.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Verbatim(pub String);

pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<OutputClosed>() {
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
    if lacks_permission(error) {
        line.push_str("; ask a cluster administrator for this permission");
    }
    line
}

fn lacks_permission(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => MissingPermission::from_status(status).is_some(),
        _ => cause.is::<MissingPermission>(),
    })
}

/// A read's result, or `None` if the caller lacks the permission.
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
    fn a_missing_permission_gets_the_general_remedy_only_if_it_has_no_other() {
        let permission = MissingPermission {
            verb: "list".into(),
            group: String::new(),
            resource: "pods".into(),
            namespace: None,
        };
        let cause = &*permission.to_string();
        let general = line(&permission.into());
        assert_eq!(general, format!("{cause}; ask a cluster administrator for this permission"));
        assert_eq!(line(&anyhow::anyhow!("{cause}; set a key")), format!("{cause}; set a key"));
    }
}
