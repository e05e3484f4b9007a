//! The object to explain, and the names that kubectl takes for its kind.

use std::fmt;

use anyhow::{Context, Result, ensure};
use derive_more::Display;
use itertools::Itertools;
use kube::core::{ApiResource, GroupVersionKind};
use trimtab::{Key, ResourceType, names::is_dns_subdomain};

/// A kind that a component can explain. Its plural must be its name and `s`.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
#[display("{}", name.to_lowercase())]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
    pub short_name: &'static str,
    pub namespaced: bool,
}

impl Kind {
    /// The kind of a Rust type.
    pub const fn of<K: k8s_openapi::Resource>(short_name: &'static str) -> Self {
        Self { group: K::GROUP, version: K::VERSION, name: K::KIND, short_name, namespaced: true }
    }

    pub fn resource(self) -> ResourceType {
        let kind = GroupVersionKind::gvk(self.group, self.version, self.name);
        ResourceType::new(ApiResource::from_gvk_with_plural(&kind, &format!("{self}s")), self.namespaced)
    }

    /// Whether it goes by this name, which may end in its group, or its version and group.
    fn is_called(self, word: &str) -> bool {
        let (resource, (name, rest)) = (self.resource(), word.split_once('.').unwrap_or((word, "")));
        let ApiResource { plural, group, version, .. } = resource.api();
        [&self.to_string(), plural, self.short_name].contains(&name)
            && ["", group, &format!("{version}.{group}")].contains(&rest)
    }
}

/// Reads `KIND/NAME`, or `KIND NAME`.
pub fn parse<'a>(kinds: &[Kind], first: &'a str, second: Option<&'a str>) -> Result<(Kind, &'a str)> {
    let (word, name) = second
        .map(|name| (first, name))
        .or_else(|| first.split_once('/'))
        .with_context(|| format!("{first:?} names no object; write KIND/NAME, such as pod/web-1"))?;
    let kind =
        kinds.iter().copied().find(|kind| kind.is_called(&word.to_lowercase())).with_context(|| {
            let known = kinds.iter().map(|it| if it.name == "Pod" { "pod" } else { it.short_name });
            let known = known.sorted_by_key(|name| *name != "pod").join(", ");
            format!("cannot explain the kind {word:?}; `why` knows {known}")
        })?;
    ensure!(is_dns_subdomain(name), "{name:?} cannot be the name of a {kind}");
    Ok((kind, name))
}

#[derive(Clone)]
pub struct Target {
    pub kind: Kind,
    pub key: Key,
}

impl Target {
    /// The namespace is ignored if the kind has none.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, key: Key::new(if kind.namespaced { namespace } else { "" }, name) }
    }

    /// As kubectl takes it.
    pub fn short(&self) -> String {
        format!("{}/{}", self.kind, self.key.name())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())?;
        self.key.namespace().map_or(Ok(()), |namespace| write!(f, " in {namespace}"))
    }
}
