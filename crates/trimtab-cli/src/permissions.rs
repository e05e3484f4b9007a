//! Checks, by access reviews, that the user has the permissions that a command needs.

use std::fmt;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::iproduct;
use k8s_openapi::api::{authorization::v1::ResourceAttributes, rbac::v1::PolicyRule};
use trimtab::{Cluster, ResourceType};

/// Reviews in flight.
const PARALLEL: usize = 16;

/// One verb on one resource.
#[derive(Clone)]
pub struct Permission(ResourceAttributes);

impl Permission {
    pub fn to(verb: &str, resource: &ResourceType, namespace: Option<&str>) -> Self {
        Self::new(verb, &resource.api().group, &resource.api().plural, None, namespace)
    }

    pub fn new(verb: &str, group: &str, resource: &str, name: Option<&str>, namespace: Option<&str>) -> Self {
        let (resource, subresource) =
            resource.split_once('/').map_or((resource, None), |(it, sub)| (it, Some(sub)));
        Self(ResourceAttributes {
            subresource: subresource.map(Into::into),
            name: name.map(Into::into),
            namespace: namespace.map(Into::into),
            ..trimtab::rbac::permission(verb, group, resource)
        })
    }

    /// Every permission that `rules` grant, in `namespace` or everywhere.
    pub fn granted_by(rules: &[PolicyRule], namespace: Option<&str>) -> Vec<Self> {
        let mut permissions = Vec::new();
        for rule in rules {
            let names = match &rule.resource_names {
                Some(names) => names.iter().map(|it| Some(it.as_str())).collect(),
                None => vec![None],
            };
            let (groups, resources) = (rule.api_groups.iter().flatten(), rule.resources.iter().flatten());
            for (group, resource, name, verb) in iproduct!(groups, resources, names, &rule.verbs) {
                permissions.push(Self::new(verb, group, resource, name, namespace));
            }
        }
        permissions
    }

    pub async fn is_granted(&self, cluster: &Cluster) -> trimtab::Result<bool> {
        cluster.allows_us(&self.0).await
    }

    pub fn namespace(&self) -> Option<&String> {
        self.0.namespace.as_ref()
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ResourceAttributes { verb, resource, group, subresource, name, namespace, .. } = &self.0;
        let parts = [
            ("", verb),
            (" ", resource),
            (".", group),
            ("/", subresource),
            (" named ", name),
            (" in namespace ", namespace),
        ];
        parts.into_iter().try_for_each(|(lead, part)| match part.as_deref() {
            None | Some("") => Ok(()),
            Some(part) => write!(f, "{lead}{part}"),
        })
    }
}

/// The permissions in `needed` that the user lacks, in order.
pub async fn missing<'a>(cluster: &Cluster, needed: &'a [Permission]) -> Result<Vec<&'a Permission>> {
    let ask = async |it: &'a Permission| anyhow::Ok((!it.is_granted(cluster).await?).then_some(it));
    let answers: Vec<_> = stream::iter(needed).map(ask).buffered(PARALLEL).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

/// Fails unless the user has all of `needed`, naming the user, the first that is missing and `remedy`.
pub async fn require(cluster: &Cluster, needed: &[Permission], remedy: &str) -> Result<()> {
    let missing = missing(cluster, needed).await?;
    let Some((first, rest)) = missing.split_first() else { return Ok(()) };
    let user = cluster.username().await.unwrap_or_default();
    let more = if rest.is_empty() { String::new() } else { format!(", and {} more", rest.len()) };
    bail!("the user {user:?} lacks the permission to {first}{more}; {remedy}")
}
