//! Asking the server up front whether we hold the rights that a job needs.

use std::fmt;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{authorization::v1::ResourceAttributes, rbac::v1::PolicyRule};
use trimtab::{Cluster, ResourceType};

/// Reviews in flight.
const PARALLEL: usize = 16;

/// One verb on one resource.
#[derive(Clone)]
pub struct Right(ResourceAttributes);

impl Right {
    pub fn to(verb: &str, resource: &ResourceType, namespace: Option<&str>) -> Self {
        Self::new(verb, &resource.api().group, &resource.api().plural, None, namespace)
    }

    fn new(verb: &str, group: &str, resource: &str, name: Option<&String>, namespace: Option<&str>) -> Self {
        let (resource, subresource) =
            resource.split_once('/').map_or((resource, None), |(it, sub)| (it, Some(sub)));
        Self(ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: subresource.map(Into::into),
            name: name.cloned(),
            namespace: namespace.map(Into::into),
            ..ResourceAttributes::default()
        })
    }

    /// Every right that `rules` grant, in `namespace` or everywhere.
    pub fn granted_by(rules: &[PolicyRule], namespace: Option<&str>) -> Vec<Self> {
        let mut rights = Vec::new();
        for rule in rules {
            let names: Vec<_> =
                rule.resource_names.as_ref().map_or(vec![None], |all| all.iter().map(Some).collect());
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    for name in &names {
                        rights.extend(
                            rule.verbs.iter().map(|verb| Self::new(verb, group, resource, *name, namespace)),
                        );
                    }
                }
            }
        }
        rights
    }

    pub fn namespace(&self) -> Option<&String> {
        self.0.namespace.as_ref()
    }
}

impl fmt::Display for Right {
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

/// Those of `needed` that we do not hold, in order.
pub async fn missing<'a>(cluster: &Cluster, needed: &'a [Right]) -> Result<Vec<&'a Right>> {
    let ask = async |right: &'a Right| anyhow::Ok((!cluster.allows_us(&right.0).await?).then_some(right));
    let answers: Vec<_> = stream::iter(needed).map(ask).buffered(PARALLEL).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

/// Fails unless we hold all of `needed`, naming the user, the first that is missing and `remedy`.
pub async fn require(cluster: &Cluster, needed: &[Right], remedy: &str) -> Result<()> {
    let missing = missing(cluster, needed).await?;
    let Some((first, rest)) = missing.split_first() else { return Ok(()) };
    let user = cluster.username().await.unwrap_or_default();
    let more = if rest.is_empty() {
        String::new()
    } else {
        format!(", and lacks {} more of the rights needed", rest.len())
    };
    bail!("the user {user:?} may not {first}{more}; {remedy}")
}
