//! The object to explain, and the names that kubectl takes for its kind.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use derive_more::Display;
use itertools::Itertools;
use kube::core::{ApiResource, GroupVersionKind};
use trimtab::{Cluster, Key, ResourceType, names::is_dns_subdomain};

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
    pub fn is_called(self, word: &str) -> bool {
        is_called(&self.resource(), &[self.short_name], word)
    }
}

impl From<Kind> for ResourceType {
    fn from(kind: Kind) -> Self {
        kind.resource()
    }
}

fn is_called(resource: &ResourceType, other_names: &[impl AsRef<str>], word: &str) -> bool {
    let (ApiResource { kind, plural, group, version, .. }, word) = (resource.api(), word.to_lowercase());
    let (name, rest) = word.split_once('.').unwrap_or((&word, ""));
    (kind.eq_ignore_ascii_case(name) || plural == name || other_names.iter().any(|it| it.as_ref() == name))
        && ["", group, &format!("{version}.{group}")].contains(&rest)
}

/// Reads `KIND/NAME`, or `KIND NAME`.
pub fn parse<'a>(first: &'a str, second: Option<&'a str>) -> Result<(&'a str, &'a str)> {
    let (word, name) = second
        .map(|name| (first, name))
        .or_else(|| first.split_once('/'))
        .filter(|(word, _)| !word.is_empty())
        .with_context(|| format!("{first:?} names no object; write KIND/NAME, such as pod/web-1"))?;
    ensure!(is_dns_subdomain(name), "{name:?} cannot be the name of a {word}");
    Ok((word, name))
}

#[derive(Clone)]
pub struct Target {
    pub resource: ResourceType,
    pub key: Key,
}

impl Target {
    /// The namespace is ignored if the resource has none.
    pub fn new(resource: impl Into<ResourceType>, namespace: &str, name: &str) -> Self {
        let resource = resource.into();
        Self { key: Key::new(if resource.is_namespaced() { namespace } else { "" }, name), resource }
    }

    /// Finds the resource that `word` names among those that the server serves, as kubectl does.
    pub async fn discover(cluster: &Cluster, word: &str, namespace: &str, name: &str) -> Result<Self> {
        let all = cluster.discover_all().await?.into_iter().filter(|(it, names)| is_called(it, names, word));
        let found = all.map(|(it, _)| it).unique_by(ToString::to_string).collect_vec();
        match &found[..] {
            [] => bail!("this cluster has no kind {word:?}; `kubectl api-resources` lists them"),
            [only] => Ok(Self::new(only.clone(), namespace, name)),
            several => bail!("{word:?} names several kinds; write one of {}", several.iter().join(", ")),
        }
    }

    pub fn kind(&self) -> &str {
        &self.resource.api().kind
    }

    /// As kubectl takes it.
    pub fn short(&self) -> String {
        format!("{}/{}", self.kind().to_lowercase(), self.key.name())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())?;
        self.key.namespace().map_or(Ok(()), |namespace| write!(f, " in {namespace}"))
    }
}
