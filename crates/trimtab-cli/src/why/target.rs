//! The kinds that `why` knows, by the names that kubectl takes for them.

use std::fmt;

use anyhow::{Context, Result, ensure};
use kube::core::{ApiResource, GroupVersionKind};
use trimtab::{Key, ResourceType, names::is_dns_subdomain};

use crate::components::Component;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pod,
    ResourceQuota,
    HierarchicalResourceQuota,
    SubnamespaceAnchor,
    FlinkDeployment,
    FlinkSessionJob,
    FlinkStateSnapshot,
    Seed,
    ControllerRegistration,
}

impl Kind {
    const ALL: [Self; 9] = [
        Self::Pod,
        Self::ResourceQuota,
        Self::HierarchicalResourceQuota,
        Self::SubnamespaceAnchor,
        Self::FlinkDeployment,
        Self::FlinkSessionJob,
        Self::FlinkStateSnapshot,
        Self::Seed,
        Self::ControllerRegistration,
    ];

    fn short_name(self) -> &'static str {
        match self {
            Self::Pod => "po",
            Self::ResourceQuota => "quota",
            Self::HierarchicalResourceQuota => "hrq",
            Self::SubnamespaceAnchor => "subns",
            Self::FlinkDeployment => "flinkdep",
            Self::FlinkSessionJob => "sessionjob",
            Self::FlinkStateSnapshot => "flinksnp",
            Self::Seed => "seed",
            Self::ControllerRegistration => "ctrlreg",
        }
    }

    /// The component that installs it.
    pub fn component(self) -> Option<Component> {
        match self {
            Self::Pod | Self::ResourceQuota => None,
            Self::HierarchicalResourceQuota | Self::SubnamespaceAnchor => Some(Component::Tenancy),
            Self::FlinkDeployment | Self::FlinkSessionJob | Self::FlinkStateSnapshot => {
                Some(Component::Flink)
            }
            Self::Seed | Self::ControllerRegistration => Some(Component::FleetHub),
        }
    }

    pub fn resource(self) -> ResourceType {
        let (group, version) = match self.component() {
            Some(Component::Tenancy) => {
                (trimtab_tenancy::api::names::GROUP, trimtab_tenancy::api::names::VERSION)
            }
            Some(Component::Flink) => ("flink.apache.org", "v1beta1"),
            Some(Component::FleetHub) => (trimtab_fleet::api::names::GROUP, "v1beta1"),
            _ => ("", "v1"),
        };
        let kind = GroupVersionKind::gvk(group, version, &format!("{self:?}"));
        ResourceType::new(ApiResource::from_gvk_with_plural(&kind, &format!("{self}s")), self.is_namespaced())
    }

    fn is_namespaced(self) -> bool {
        self.component() != Some(Component::FleetHub)
    }

    /// Whether it goes by this name, which may end in its group, or its version and group.
    fn is_called(self, word: &str) -> bool {
        let (resource, (name, rest)) = (self.resource(), word.split_once('.').unwrap_or((word, "")));
        let ApiResource { plural, group, version, .. } = resource.api();
        [&self.to_string(), plural, self.short_name()].contains(&name)
            && ["", group, &format!("{version}.{group}")].contains(&rest)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Reads `KIND/NAME`, or `KIND NAME`.
pub fn parse<'a>(first: &'a str, second: Option<&'a str>) -> Result<(Kind, &'a str)> {
    let (word, name) = second
        .map(|name| (first, name))
        .or_else(|| first.split_once('/'))
        .with_context(|| format!("{first:?} names no object; write KIND/NAME, such as pod/web-1"))?;
    let kind =
        Kind::ALL.into_iter().find(|kind| kind.is_called(&word.to_lowercase())).with_context(|| {
            let known = Kind::ALL.map(|kind| if kind == Kind::Pod { "pod" } else { kind.short_name() });
            format!("cannot explain the kind {word:?}; `why` knows {}", known.join(", "))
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
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, key: Key::new(if kind.is_namespaced() { namespace } else { "" }, name) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_in_the_installed_definitions_is_taken() {
        for kind in Kind::ALL {
            let Some(component) = kind.component() else { continue };
            let crds = component.crds();
            let spec = crds.into_iter().find(|it| it.spec.names.kind == format!("{kind:?}")).unwrap().spec;
            let full = format!("{}.{}.{}", spec.names.plural, spec.versions[0].name, spec.group);
            let short = spec.names.short_names.unwrap_or_default();
            for name in [spec.names.kind, spec.names.plural, full].into_iter().chain(short) {
                assert_eq!(parse(&format!("{name}/a"), None).unwrap(), (kind, "a"));
            }
        }
        assert_eq!(parse("po", Some("a.b")).unwrap(), (Kind::Pod, "a.b"));
    }

    #[test]
    fn what_names_no_object_is_refused() {
        for bad in ["pod", "pod/", "/a", "pod/a/b", "pod/..", "seed.other.example/a", "deploy/a"] {
            assert!(parse(bad, None).is_err(), "{bad}");
        }
    }
}
