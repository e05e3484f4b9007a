//! A request in Kubernetes's terms, and how to pick requests out.

use std::{collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Method, request::Parts};
use tokio::time::Instant;

/// How much of a request's body the log keeps.
const LOGGED_BODY_BYTES: usize = 16 << 10;

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// Reads one object, or a path that is no resource, such as discovery.
    Get,
    /// Reads a collection.
    List,
    /// Follows a collection, streaming lists included.
    Watch,
    /// `POST`.
    Create,
    /// `PUT`.
    Update,
    /// `PATCH`, server-side apply included.
    Patch,
    /// Deletes one object or a collection.
    Delete,
}

/// A request as the client sent it. A part that its path does not have is empty.
///
/// It prints as one line, without its headers and body.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// What it does.
    pub verb: Verb,
    /// The path, without the query.
    pub path: String,
    /// The API group; empty for the core group.
    pub group: String,
    /// The plural, such as `pods`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The namespace that the resource is in.
    pub namespace: String,
    /// The object's name. A create has it in the body only.
    pub name: String,
    /// The decoded query.
    pub query: BTreeMap<String, String>,
    /// The headers.
    pub headers: HeaderMap,
    /// The first 16 KiB of the body.
    pub body: Bytes,
    /// The TCP connection that carried it, counted from 0.
    pub connection: u64,
    /// HTTP/1.1 or HTTP/2.
    pub version: http::Version,
    /// When the proxy received it.
    pub time: Instant,
    /// The status from the server or from a fault, once there is one, even if the client never got it.
    pub status: Option<u16>,
    /// The faults applied to it, by the names of their constructors.
    pub faults: Vec<&'static str>,
}

impl Request {
    pub(super) fn new(parts: &Parts, body: &[u8], connection: u64) -> Self {
        let query = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let query: BTreeMap<_, _> = query.into_owned().collect();
        let segments: Vec<_> = parts.uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
        let (group, rest) = match segments.as_slice() {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => ("", [].as_slice()),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, inner, ..] if !matches!(*inner, "status" | "finalize") => {
                (*namespace, &rest[2..])
            }
            _ => ("", rest),
        };
        let part = |at: usize| rest.get(at).copied().unwrap_or_default().to_owned();
        let verb = match parts.method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if rest.len() != 1 => Verb::Get,
            _ if query.get("watch").is_some_and(|on| !matches!(on.as_str(), "0" | "false")) => Verb::Watch,
            _ => Verb::List,
        };
        Self {
            verb,
            path: parts.uri.path().into(),
            group: group.into(),
            resource: part(0),
            name: part(1),
            subresource: part(2),
            namespace: namespace.into(),
            query,
            headers: parts.headers.clone(),
            body: Bytes::copy_from_slice(&body[..body.len().min(LOGGED_BODY_BYTES)]),
            connection,
            version: parts.version,
            time: Instant::now(),
            status: None,
            faults: Vec::new(),
        }
    }

    /// A query parameter.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// A header, such as `accept`, `authorization` or `user-agent`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether it asks to change stored state. Dry runs and access or identity reviews do not.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch)
            && !self.query.contains_key("dryRun")
            && !matches!(self.group.as_str(), "authentication.k8s.io" | "authorization.k8s.io")
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.verb, self.path)?;
        for (at, (name, value)) in self.query.iter().enumerate() {
            write!(f, "{}{name}={value}", if at == 0 { '?' } else { '&' })?;
        }
        if let Some(status) = self.status {
            write!(f, " -> {status}")?;
        }
        self.faults.iter().try_for_each(|fault| write!(f, " [{fault}]"))
    }
}

type Condition = Arc<dyn Fn(&Request) -> bool + Send + Sync>;

/// A set of requests. Each method narrows it.
#[derive(Clone)]
#[must_use]
pub struct Match(Vec<Condition>);

impl Match {
    /// Every request.
    pub fn any() -> Self {
        Self(Vec::new())
    }

    /// Requests with this verb.
    pub fn verb(verb: Verb) -> Self {
        Self::any().when(move |request| request.verb == verb)
    }

    /// Requests for which [`Request::is_write`] holds.
    pub fn writes() -> Self {
        Self::any().when(Request::is_write)
    }

    /// Only for this plural, with or without a subresource.
    pub fn resource(self, plural: &str) -> Self {
        self.equal(|request| &request.resource, plural)
    }

    /// Not for this plural, such as `leases`.
    pub fn except(self, plural: &str) -> Self {
        let plural = plural.to_owned();
        self.when(move |request| request.resource != plural)
    }

    /// Only for this subresource; `""` is the object itself.
    pub fn subresource(self, subresource: &str) -> Self {
        self.equal(|request| &request.subresource, subresource)
    }

    /// Only with this namespace in the path.
    pub fn namespace(self, namespace: &str) -> Self {
        self.equal(|request| &request.namespace, namespace)
    }

    /// Only with this name in the path.
    pub fn name(self, name: &str) -> Self {
        self.equal(|request| &request.name, name)
    }

    /// Only with this query parameter, whatever its value.
    pub fn param(self, name: &str) -> Self {
        let name = name.to_owned();
        self.when(move |request| request.query.contains_key(&name))
    }

    /// Only where `condition` holds.
    pub fn when(mut self, condition: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.0.push(Arc::new(condition));
        self
    }

    fn equal(self, part: fn(&Request) -> &String, wanted: &str) -> Self {
        let wanted = wanted.to_owned();
        self.when(move |request| *part(request) == wanted)
    }

    pub(super) fn covers(&self, request: &Request) -> bool {
        self.0.iter().all(|condition| condition(request))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_as_the_api_server_reads_them() {
        for (method, uri, expected) in [
            ("GET", "/version", "Get|||||false"),
            ("GET", "/apis/apps/v1", "Get|||||false"),
            ("GET", "/api/v1/pods?watch=false", "List||pods|||false"),
            ("GET", "/api/v1/namespaces?watch=1", "Watch||namespaces|||false"),
            ("GET", "/api/v1/namespaces/a", "Get||namespaces|a||false"),
            ("PUT", "/api/v1/namespaces/a/finalize", "Update||namespaces|a|finalize|true"),
            ("PATCH", "/apis/apps/v1/namespaces/a/deployments/b/scale", "Patch|a|deployments|b|scale|true"),
            ("DELETE", "/api/v1/namespaces/a/pods?dryRun=All", "Delete|a|pods|||false"),
            ("POST", "/apis/authentication.k8s.io/v1/tokenreviews", "Create||tokenreviews|||false"),
        ] {
            let (parts, ()) = http::Request::builder().method(method).uri(uri).body(()).unwrap().into_parts();
            let request = Request::new(&parts, b"", 0);
            let Request { verb, namespace, resource, name, subresource, .. } = &request;
            assert_eq!(
                format!("{verb:?}|{namespace}|{resource}|{name}|{subresource}|{}", request.is_write()),
                expected
            );
        }
    }
}
