//! The operator's own configuration, and the defaults that it gives each cluster.

use std::time::Duration;

use derive_more::Deref;
use itertools::Itertools;

use super::{
    Conf,
    options::{self, DEFAULTS, PLUGINS},
};
use crate::api::Version;

/// The JDK packages that Flink needs opened on Java 17. Our config file shadows the image's, which lists them.
const EXPORTED: &str = "java.base/sun.net.util java.rmi/sun.rmi.registry jdk.compiler/com.sun.tools.javac.api \
    jdk.compiler/com.sun.tools.javac.file jdk.compiler/com.sun.tools.javac.parser jdk.compiler/com.sun.tools.javac.tree \
    jdk.compiler/com.sun.tools.javac.util java.security.jgss/sun.security.krb5";
const OPENED: &str = "java.lang java.net java.io java.nio sun.nio.ch java.lang.reflect java.text java.time java.util \
    java.util.concurrent java.util.concurrent.atomic java.util.concurrent.locks";
/// The least of any interval, so that no setting makes a busy loop.
pub const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Default, Deref)]
pub struct Settings(Conf);

impl Settings {
    /// Fails with the first key that cannot work.
    pub fn new(file: &Conf) -> Result<Self, String> {
        let settings = Self(file.normalized());
        if let Some((key, _)) =
            settings.under(PLUGINS).iter().find(|(key, _)| key.rsplit('.').next() == Some("class"))
        {
            return Err(format!(
                "{PLUGINS}{key}: a Java class cannot be loaded; serve it over HTTP and set its .url"
            ));
        }
        let mut layers = vec![(String::new(), settings.0.clone())];
        layers.extend(settings.scoped()?);
        for (prefix, layer) in layers {
            if let Some((key, cause)) = options::first_malformed(&layer) {
                // Only one of the two files is YAML.
                let is_quoted = layer.text(key).is_some_and(|it| it.starts_with(['"', '\'']));
                let remedy = if is_quoted { "; its quotes are read as part of it" } else { "" };
                return Err(format!("{prefix}{key} {cause}{remedy}"));
            }
        }
        if let Some(name) =
            settings.namespaces().iter().flatten().find(|it| !trimtab::names::is_dns_label(it))
        {
            return Err(format!("{}: {name:?} is not a namespace's name", options::WATCHED_NAMESPACES.key));
        }
        let selector = settings.get(options::LABEL_SELECTOR).parse::<trimtab::Selector>();
        selector.map_err(|error| format!("{}: {error}", options::LABEL_SELECTOR.key))?;
        Ok(settings)
    }

    /// The defaults for one namespace or version, each with its prefix.
    fn scoped(&self) -> Result<Vec<(String, Conf)>, String> {
        let mut prefixes = std::collections::BTreeSet::new();
        for (key, _) in self.under(DEFAULTS).iter() {
            let is_version = |text: &str| Version::try_from(text.trim_end_matches('+').to_owned()).is_ok();
            match key.splitn(3, '.').collect::<Vec<_>>()[..] {
                [by, name, _] if by == "namespace" || by == "flink-version" && is_version(name) => {
                    prefixes.insert(format!("{DEFAULTS}{by}.{name}."));
                }
                _ => {
                    return Err(format!(
                        "{DEFAULTS}{key} must continue with namespace.NAME.KEY or flink-version.v1_20.KEY"
                    ));
                }
            }
        }
        Ok(prefixes.into_iter().map(|prefix| (prefix.clone(), self.under(&prefix))).collect())
    }

    pub fn unsupported_keys(&self) -> Vec<String> {
        let scoped = self.scoped().unwrap_or_default().into_iter().flat_map(|(prefix, layer)| {
            options::unsupported_keys(&layer, false).into_iter().map(move |key| format!("{prefix}{key}"))
        });
        options::unsupported_keys(self, true).into_iter().chain(scoped).collect()
    }

    /// The watched namespaces, or `None` for all.
    pub fn namespaces(&self) -> Option<Vec<String>> {
        let list = self.get(options::WATCHED_NAMESPACES);
        let names = list.split([',', ';']).map(str::trim).filter(|name| !name.is_empty());
        (list != options::WATCHED_NAMESPACES.default).then(|| names.map(String::from).collect())
    }

    /// What a resource's own configuration is laid over.
    pub fn defaults(&self, namespace: &str, version: Version) -> Conf {
        let mut conf: Conf =
            [(options::SLOTS.key, "1"), (options::DEFAULT_PARALLELISM.key, "1")].into_iter().collect();
        if version >= Version(1, 18) {
            let exports = EXPORTED.split_whitespace().map(|it| format!("--add-exports={it}=ALL-UNNAMED"));
            let opens = OPENED.split_whitespace().map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED"));
            let key =
                if version == Version(1, 18) { "env.java.opts.all" } else { "env.java.default-opts.all" };
            conf.set(key, exports.chain(opens).join(" "));
        }
        conf.overlay(self);
        let scoped = self.under(DEFAULTS);
        let ranges = Version::all().filter(|it| *it <= version).map(|it| format!("flink-version.{it}+."));
        let prefixes = [format!("namespace.{namespace}.")].into_iter().chain(ranges);
        for prefix in prefixes.chain([format!("flink-version.{version}.")]) {
            conf.overlay(&scoped.under(&prefix));
        }
        conf
    }

    /// How long to wait after this many earlier failures in a row. Exhausted retries fall back to the usual interval.
    pub fn retry_delay(&self, failures: u32) -> Duration {
        let (failures, attempts) =
            (i32::try_from(failures).unwrap_or(i32::MAX), self.get(options::RETRY_ATTEMPTS));
        if (0..=failures).contains(&attempts) {
            return self.get(options::RECONCILE_INTERVAL);
        }
        let seconds =
            self.get(options::RETRY_FIRST).as_secs_f64() * self.get(options::RETRY_FACTOR).powi(failures);
        let longest = self.get(options::RETRY_LONGEST).unwrap_or(Duration::from_hours(24));
        Duration::try_from_secs_f64(seconds).unwrap_or(longest).min(longest)
    }
}
