//! The API server's audit log of writes: the policy that asks for it, and its entries.

use jiff::Timestamp;
use serde::Deserialize;

pub(super) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
";

/// One write that the API server answered. A part that the request did not have is empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AuditEntry {
    /// The authenticated user.
    pub user: String,
    /// The `User-Agent` header.
    pub user_agent: String,
    /// `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The plural, such as `pods`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The path and query.
    pub uri: String,
    /// The HTTP status of the answer.
    pub code: u16,
    /// When the server received the request.
    pub received: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Line {
    user: User,
    user_agent: String,
    verb: String,
    object_ref: ObjectRef,
    #[serde(rename = "requestURI")]
    request_uri: String,
    response_status: ResponseStatus,
    request_received_timestamp: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}

/// Parses the whole lines of `log`; the server may be in the middle of the last.
pub(super) fn parse(log: &[u8]) -> serde_json::Result<Vec<AuditEntry>> {
    let lines = log.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    lines.map(|line| serde_json::from_slice(line).map(entry)).collect()
}

fn entry(line: Line) -> AuditEntry {
    let ObjectRef { resource, subresource, namespace, name } = line.object_ref;
    AuditEntry {
        user: line.user.username,
        user_agent: line.user_agent,
        verb: line.verb,
        resource,
        subresource,
        namespace,
        name,
        uri: line.request_uri,
        code: line.response_status.code,
        received: line.request_received_timestamp,
    }
}
