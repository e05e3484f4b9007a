//! The scheduler's configuration: from its two ConfigMaps to checked values.
//!
//! `maps` merges the keys, `settings` reads the plain ones, and the queue file goes from text (`written`)
//! through `partition`, `tree`, `limits` and `rules` to the types of `queues`.

mod limits;
mod maps;
mod names;
mod partition;
mod pattern;
mod problem;
mod queues;
mod reach;
mod rules;
mod settings;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod tolerated_tests;
mod tree;
mod values;
mod written;

use std::collections::HashSet;

use k8s_openapi::api::core::v1::ConfigMap;

use self::maps::Keys;
pub use self::{problem::Problem, queues::*, settings::*};

/// The names of the ConfigMaps. Where both have a key, the second wins.
pub const MAPS: [&str; 2] = ["yunikorn-defaults", "yunikorn-configs"];

/// What [`Partition::default`] would be written as.
const DEFAULT_QUEUE_TEXT: &str = "\
partitions:
- name: default
  placementrules:
  - {name: tag, value: namespace, create: true}
  queues:
  - {name: root, submitacl: \"*\"}
";

/// All that the ConfigMaps say, checked. The default is what holds without them.
#[derive(Clone, Debug)]
pub struct Config {
    pub settings: Settings,
    pub admission: AdmissionSettings,
    pub partition: Partition,
    /// What was accepted but is probably not what its author meant.
    pub warnings: Vec<Problem>,
    /// The queue file in force.
    pub queue_text: String,
    /// The keys that were read, as one map without metadata. Read alone, it gives this configuration again.
    pub source: ConfigMap,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            admission: AdmissionSettings::default(),
            partition: Partition::default(),
            warnings: Vec::new(),
            queue_text: DEFAULT_QUEUE_TEXT.into(),
            source: ConfigMap::default(),
        }
    }
}

impl Config {
    pub fn from_maps(defaults: Option<&ConfigMap>, configs: Option<&ConfigMap>) -> Result<Self, Problem> {
        let maps = [defaults, configs];
        let mut keys = Keys::merge(maps)?;
        let (settings, admission) = (Settings::read(&mut keys)?, AdmissionSettings::read(&mut keys)?);
        let group = keys.read("service.policyGroup", |text| Ok(text.to_owned()))?;
        let queue_key = format!("{}.yaml", group.as_deref().unwrap_or("queues"));
        let mut config = Self::default();
        if let Some(entry) = keys.take(&queue_key) {
            config = Self::from_queue_text(&entry.text).map_err(|it| entry.locate(it))?;
            config.warnings = config.warnings.into_iter().map(|it| entry.locate(it)).collect();
        }
        let source = keys.taken(maps);
        config.warnings.extend(keys.warnings(&queue_key));
        Ok(Self { settings, admission, source, ..config })
    }

    /// The mistakes that a running scheduler only warns of.
    pub fn tolerated(&self) -> impl Iterator<Item = &Problem> {
        self.warnings.iter().filter(|it| it.is_tolerated)
    }

    /// Those of them that the `stored` configuration lacks. One that is there already must not block other edits.
    pub fn added_mistakes(&self, stored: Option<&Self>) -> impl Iterator<Item = &Problem> {
        let known: HashSet<_> = stored.into_iter().flat_map(Self::tolerated).map(|it| &it.cause).collect();
        self.tolerated().filter(move |it| !known.contains(&it.cause))
    }

    /// A queue file alone, with every other key at its default.
    pub fn from_queue_text(text: &str) -> Result<Self, Problem> {
        let Some(file) = written::parse(text)? else { return Ok(Self::default()) };
        let mut warnings = Vec::new();
        let partition = partition::check(file, &mut warnings)?;
        warnings.sort_by_key(|warning| warning.line);
        warnings.dedup();
        Ok(Self { partition, warnings, queue_text: text.into(), ..Self::default() })
    }
}
