//! The permission that an authorizer's 403 names. The API server gives it only as prose, which is parsed here.

use std::fmt;

use kube::core::Status;

/// A permission that the caller lacks. See [`Error::missing_permission`](crate::Error::missing_permission).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct MissingPermission {
    /// Such as `list`.
    pub verb: String,
    /// Empty for the core group.
    pub group: String,
    /// As an RBAC rule names it: `pods`, or `pods/log`.
    pub resource: String,
    /// `None` at the cluster scope.
    pub namespace: Option<String>,
}

impl MissingPermission {
    /// `None` unless `status` is the authorizer's. Admission answers 403 too, and no permission helps with that.
    pub fn from_status(status: &Status) -> Option<Self> {
        let (_, rest) = status.message.split_once("is forbidden: User ").filter(|_| status.code == 403)?;
        let (verb, rest) = rest.split_once("\" cannot ")?.1.split_once(" resource \"")?;
        let (resource, rest) = rest.split_once("\" in API group \"")?;
        let (group, rest) = rest.split_once('"')?;
        let namespace = rest.strip_prefix(" in the namespace \"").and_then(|it| it.split('"').next());
        Some(Self {
            verb: verb.into(),
            group: group.into(),
            resource: resource.into(),
            namespace: namespace.map(Into::into),
        })
    }
}

/// In the API server's words.
impl fmt::Display for MissingPermission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {} resource {:?} in API group {:?} ", self.verb, self.resource, self.group)?;
        match &self.namespace {
            Some(namespace) => write!(f, "in the namespace {namespace:?}"),
            None => f.write_str("at the cluster scope"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, ErrorKind, util::causes};

    fn forbidden(message: &str) -> Error {
        Error::new("list", ErrorKind::Api(Status::failure(message, "Forbidden").with_code(403).boxed()))
    }

    #[test]
    fn the_authorizers_refusal_names_the_permission_through_any_wrapper() {
        for words in [
            r#"cannot get resource "pods/log" in API group "" in the namespace "a""#,
            r#"cannot list resource "jobs" in API group "batch" at the cluster scope"#,
        ] {
            let refused =
                forbidden(&format!(r#"x is forbidden: User "u" {words}: RBAC: role "r" not found"#));
            let unsynced = Error::new("sync", ErrorKind::NotSynced(Some(refused)));
            let error = Error::new("run", ErrorKind::Task(unsynced.into()));
            assert_eq!(error.missing_permission().unwrap().to_string(), words);
            assert_eq!(causes(&error), error.to_string());
        }
        assert_eq!(forbidden(r#"pods "a" is forbidden: exceeded quota"#).missing_permission(), None);
    }
}
