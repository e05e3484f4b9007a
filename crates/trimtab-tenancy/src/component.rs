//! The component's options, and its wiring into a manager.

use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use trimtab::{ConfigError, Manager, ResourceType};

use crate::api::names::{self, annotation, label};
use crate::api::{HierarchicalResourceQuota, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor};
use crate::model::Settings;
use crate::reservations::Reservations;
use crate::world::World;
use crate::{admission, controller, takeover};
use trimtab::names::{is_dns_label, is_label_key, is_label_value};

/// The most memory that one compiled pattern may take.
const MAX_PATTERN_BYTES: usize = 1 << 20;
const ALWAYS_EXCLUDED: [&str; 4] = ["kube-system", "kube-public", "kube-node-lease", "hnc-system"];
const NEVER_PROPAGATED: &str = "cattle.io/creator=norman";

/// Why the component cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option has a value that cannot work.
    #[error("invalid --{flag} {value:?}: {problem}")]
    Option {
        /// The option, as the command line names it.
        flag: &'static str,
        /// What it was given.
        value: String,
        /// What is wrong with that.
        problem: String,
    },
    /// The cluster lacks this CRD.
    #[error("the CRD {0} is not installed; run `trimtab install --components tenancy` first")]
    NotInstalled(String),
    /// The manager does not accept the component.
    #[error(transparent)]
    Manager(#[from] ConfigError),
    /// A request to the cluster failed.
    #[error(transparent)]
    Cluster(#[from] trimtab::Error),
}

/// The tenancy component. Every replica must be given the same options, which are also its flags.
// Patterns are never split at commas, which they may contain.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Tenancy", about = None, long_about = None)]
#[group(skip)]
#[must_use]
pub struct Tenancy {
    /// Leave this namespace unmanaged, besides ours and the system's; repeatable
    #[arg(long, env = "TRIMTAB_EXCLUDED_NAMESPACE", value_delimiter = ',', value_name = "NAME")]
    excluded_namespace: Vec<String>,
    /// Manage only the namespaces whose whole name matches
    #[arg(long, env = "TRIMTAB_INCLUDED_NAMESPACE_REGEX", value_name = "REGEX")]
    included_namespace_regex: Option<String>,
    /// Hand down the namespace labels whose whole key matches; repeatable
    #[arg(long, env = "TRIMTAB_MANAGED_NAMESPACE_LABEL", value_name = "REGEX")]
    managed_namespace_label: Vec<String>,
    /// Hand down the namespace annotations whose whole key matches; repeatable
    #[arg(long, env = "TRIMTAB_MANAGED_NAMESPACE_ANNOTATION", value_name = "REGEX")]
    managed_namespace_annotation: Vec<String>,
    /// Leave this label off copies; repeatable
    #[arg(long, env = "TRIMTAB_UNPROPAGATED_LABEL", value_delimiter = ',', value_name = "KEY")]
    unpropagated_label: Vec<String>,
    /// Leave this annotation off copies; repeatable
    #[arg(long, env = "TRIMTAB_UNPROPAGATED_ANNOTATION", value_delimiter = ',', value_name = "KEY")]
    unpropagated_annotation: Vec<String>,
    /// Never copy objects with this label; repeatable
    #[arg(long, env = "TRIMTAB_NOPROPAGATION_LABEL", value_delimiter = ',', value_name = "KEY=VALUE")]
    nopropagation_label: Vec<String>,
    /// Enforce hierarchical quotas
    #[arg(long, env = "TRIMTAB_ENABLE_HRQ", default_value = "true", action = clap::ArgAction::Set)]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub(crate) enable_hrq: bool,
    /// While no replica answers, let usage rise past hierarchical quotas instead of refusing it
    #[arg(long, env = "TRIMTAB_HRQ_FAIL_OPEN")]
    hrq_fail_open: bool,
}

impl Default for Tenancy {
    fn default() -> Self {
        Self {
            excluded_namespace: Vec::new(),
            included_namespace_regex: None,
            managed_namespace_label: Vec::new(),
            managed_namespace_annotation: Vec::new(),
            unpropagated_label: Vec::new(),
            unpropagated_annotation: Vec::new(),
            nopropagation_label: Vec::new(),
            enable_hrq: true,
            hrq_fail_open: false,
        }
    }
}

impl Tenancy {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves one more namespace unmanaged. The manager's own, `kube-system`, `kube-public`,
    /// `kube-node-lease` and `hnc-system` always are.
    pub fn excluded_namespace(mut self, name: impl Into<String>) -> Self {
        self.excluded_namespace.push(name.into());
        self
    }

    /// Manages only namespaces whose whole name matches. Default: all. It must be valid RE2, for the API server.
    pub fn included_namespace_regex(mut self, pattern: impl Into<String>) -> Self {
        self.included_namespace_regex = Some(pattern.into());
        self
    }

    /// Propagates the namespace labels whose whole key matches. Default: none. Such a label is removed from any
    /// namespace that neither declares nor inherits it.
    pub fn managed_namespace_label(mut self, pattern: impl Into<String>) -> Self {
        self.managed_namespace_label.push(pattern.into());
        self
    }

    /// The same for annotations.
    pub fn managed_namespace_annotation(mut self, pattern: impl Into<String>) -> Self {
        self.managed_namespace_annotation.push(pattern.into());
        self
    }

    /// Leaves the label with this key off copies, and lets others set it on them. Default: none.
    pub fn unpropagated_label(mut self, key: impl Into<String>) -> Self {
        self.unpropagated_label.push(key.into());
        self
    }

    /// The same for an annotation.
    pub fn unpropagated_annotation(mut self, key: impl Into<String>) -> Self {
        self.unpropagated_annotation.push(key.into());
        self
    }

    /// Never copies objects with this `key=value` label. Rancher's `cattle.io/creator=norman` always counts.
    pub fn nopropagation_label(mut self, pair: impl Into<String>) -> Self {
        self.nopropagation_label.push(pair.into());
        self
    }

    /// Whether hierarchical quotas are enforced. Default: yes. Disabling them keeps their ResourceQuotas.
    pub fn quotas(mut self, enforce: bool) -> Self {
        self.enable_hrq = enforce;
        self
    }

    /// Whether usage may rise while no replica answers. Default: no. If it may, each namespace is then bound
    /// only by its own ResourceQuota, so a subtree can pass its limit.
    pub fn fail_open(mut self, open: bool) -> Self {
        self.hrq_fail_open = open;
        self
    }

    /// Checks the options without touching a cluster.
    pub fn check(&self) -> Result<(), Error> {
        self.settings().map(drop)
    }

    /// Adds the component `tenancy` to a manager that has a webhook server and is not running yet.
    ///
    /// Requests from the user that the manager runs as skip the checks, so give it an account of its own.
    pub async fn add_to(self, manager: &Manager) -> Result<(), Error> {
        self.start(manager).await.map(drop)
    }

    pub(crate) async fn start(self, manager: &Manager) -> Result<Arc<World>, Error> {
        let (cluster, namespace) = (manager.cluster(), manager.namespace());
        let settings = Arc::new(self.excluded_namespace(namespace).settings()?);
        for resource in [
            ResourceType::of::<HierarchyConfiguration>(),
            ResourceType::of::<SubnamespaceAnchor>(),
            ResourceType::of::<HncConfiguration>(),
            ResourceType::of::<HierarchicalResourceQuota>(),
        ] {
            if cluster.definition_of(&resource).await?.is_none() {
                return Err(Error::NotInstalled(resource.to_string()));
            }
        }
        let identity = cluster.username().await?;
        tracing::info!(user = identity, "requests by this user skip tenancy's checks");
        takeover::clear_webhooks(cluster, namespace, settings.quotas).await?;

        let component = manager.component(trimtab_api::TENANCY)?;
        let world = Arc::new(World::new(cluster, settings)?);
        let reservations = Reservations::add_to(manager, &world)?;
        admission::add(manager, &component, &world, &reservations, &identity)?;
        controller::add(manager, &component, &world, &reservations)?;
        crate::metrics::add(manager, &world, component.leadership());
        component.spawn("takeover", takeover::remove_api_service);
        let (watched, namespace) = (world.clone(), namespace.to_owned());
        component.spawn("quota-takeover", move |context| {
            takeover::replace_quota_webhooks(context, watched.clone(), namespace.clone())
        });
        let checked = world.clone();
        manager.readiness_check("tenancy", move || {
            checked.loaded.get().ok_or("still loading")?;
            checked.counting.get().ok_or("usage under hierarchical quotas is not counted yet")?;
            Ok(())
        });
        let running = world.clone();
        manager.spawn("tenancy-model", async move {
            running.run().await;
            Ok(())
        });
        Ok(world)
    }

    fn settings(&self) -> Result<Settings, Error> {
        let each = |flag, values: &[String], is_valid: fn(&str) -> bool, problem: &str| {
            let check = |value: &String| {
                is_valid(value).then(|| value.clone()).ok_or_else(|| invalid(flag, value, problem))
            };
            values.iter().map(check).collect::<Result<_, _>>()
        };
        let key_patterns = |flag, patterns: &[String]| {
            patterns.iter().map(|it| key_pattern(flag, it)).collect::<Result<_, _>>()
        };
        let pair = |text: &String| match text.split_once('=') {
            Some((key, value)) if is_label_key(key) && is_label_value(value) => {
                Ok((key.into(), value.into()))
            }
            _ => Err(invalid("nopropagation-label", text, "write a label as key=value")),
        };
        let keys = |flag, values: &[String]| each(flag, values, is_label_key, "it is not a qualified name");
        let excluded = [&ALWAYS_EXCLUDED.map(String::from), &self.excluded_namespace[..]].concat();
        let included = self.included_namespace_regex.as_deref();
        let never_propagated = [&[NEVER_PROPAGATED.to_owned()], &self.nopropagation_label[..]].concat();
        Ok(Settings {
            excluded: each(
                "excluded-namespace",
                &excluded,
                is_dns_label,
                "it is not a valid namespace name",
            )?,
            included: included.map(|it| whole("included-namespace-regex", it)).transpose()?,
            managed_labels: key_patterns("managed-namespace-label", &self.managed_namespace_label)?,
            managed_annotations: key_patterns(
                "managed-namespace-annotation",
                &self.managed_namespace_annotation,
            )?,
            unpropagated_labels: keys("unpropagated-label", &self.unpropagated_label)?,
            unpropagated_annotations: keys("unpropagated-annotation", &self.unpropagated_annotation)?,
            no_propagation_labels: never_propagated.iter().map(pair).collect::<Result<_, _>>()?,
            quotas: self.enable_hrq,
            fail_open: self.hrq_fail_open,
            ..Settings::default()
        })
    }
}

fn invalid(flag: &'static str, value: &str, problem: &str) -> Error {
    Error::Option { flag, value: value.into(), problem: problem.into() }
}

fn whole(flag: &'static str, pattern: &str) -> Result<Regex, Error> {
    let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build();
    // Alone first, so that a stray parenthesis cannot pair with ours.
    compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$"))).map_err(|error| {
        let text = error.to_string();
        invalid(flag, pattern, text.lines().next_back().unwrap_or_default().trim_start_matches("error: "))
    })
}

fn key_pattern(flag: &'static str, pattern: &str) -> Result<Regex, Error> {
    let compiled = whole(flag, pattern)?;
    let reserved = [names::GROUP, label::INCLUDED, annotation::SUBNAMESPACE_OF];
    match reserved.into_iter().find(|ours| compiled.is_match(ours)) {
        Some(ours) => Err(invalid(flag, pattern, &format!("it matches {ours}, which is reserved"))),
        None => Ok(compiled),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_that_cannot_work_is_named_with_its_cause() {
        let cases = [
            (
                Tenancy::new().managed_namespace_label(".*"),
                r#"--managed-namespace-label ".*": it matches hnc.x-k8s.io,"#,
            ),
            (Tenancy::new().managed_namespace_annotation("hnc.*/.*"), "which is reserved"),
            (
                Tenancy::new().included_namespace_regex("a)|(b"),
                r#"--included-namespace-regex "a)|(b": unopened group"#,
            ),
            (Tenancy::new().excluded_namespace("a,b"), "it is not a valid namespace name"),
            (Tenancy::new().unpropagated_label("a=b"), "not a qualified name"),
            (Tenancy::new().nopropagation_label("key"), "key=value"),
        ];
        for (tenancy, words) in cases {
            let message = tenancy.check().unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }

    #[test]
    fn patterns_match_whole_names() {
        let settings = Tenancy::new().included_namespace_regex("a|kube-.*").settings().unwrap();
        assert_eq!(
            ["a", "ab", "kube-x", "kube-system"].map(|name| settings.manages(name)),
            [true, false, true, false]
        );
    }
}
