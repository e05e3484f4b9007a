//! The keys of the ConfigMaps other than the queue file.

use std::time::Duration;

use super::{
    Problem,
    maps::Keys,
    pattern::{MAX_PATTERNS, Pattern},
    values::{boolean, positive_duration},
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster_id: String,
    pub hot_refresh: bool,
    pub volume_bind_timeout: Duration,
    /// Whether each pod that names no application is one of its own.
    pub unique_app_ids: bool,
    pub gangs: bool,
    pub placeholder: Placeholder,
    /// The time after which past use counts half.
    pub usage_half_life: Duration,
    /// Writes a second, at least 1.
    pub qps: u32,
    /// The most writes at once after an idle period, at least 1.
    pub burst: u32,
}

/// How the pods that stand in for a gang's members run.
#[derive(Clone, Debug, Default)]
pub struct Placeholder {
    pub image: String,
    pub run_as_user: Option<i64>,
    pub run_as_group: Option<i64>,
    pub fs_group: Option<i64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_id: "mycluster".into(),
            hot_refresh: true,
            volume_bind_timeout: Duration::from_mins(10),
            unique_app_ids: false,
            gangs: true,
            placeholder: Placeholder { image: "registry.k8s.io/pause:3.7".into(), ..Placeholder::default() },
            usage_half_life: Duration::from_hours(24),
            qps: 1000,
            burst: 1000,
        }
    }
}

impl Settings {
    pub(super) fn read(keys: &mut Keys) -> Result<Self, Problem> {
        let mut settings = Self::default();
        let text = |text: &str| Ok(text.to_owned());
        let id = |text: &str| {
            let id = text.parse::<i32>().ok().filter(|id| *id >= 0);
            id.map(i64::from).ok_or_else(|| format!("{text:?} is not a numeric id"))
        };
        let rate = |text: &str| {
            let rate = text.parse::<u32>().ok().filter(|rate| *rate > 0);
            rate.ok_or_else(|| format!("{text:?} is not a whole number of at least 1"))
        };
        keys.set("service.clusterId", &mut settings.cluster_id, text)?;
        keys.set("service.enableConfigHotRefresh", &mut settings.hot_refresh, boolean)?;
        keys.set("service.volumeBindTimeout", &mut settings.volume_bind_timeout, positive_duration)?;
        keys.set("admissionController.filtering.generateUniqueAppId", &mut settings.unique_app_ids, boolean)?;
        keys.set("service.disableGangScheduling", &mut settings.gangs, |text| Ok(!boolean(text)?))?;
        keys.set("service.placeholderImage", &mut settings.placeholder.image, text)?;
        settings.placeholder.run_as_user = keys.read("service.placeholderRunAsUser", id)?;
        settings.placeholder.run_as_group = keys.read("service.placeholderRunAsGroup", id)?;
        settings.placeholder.fs_group = keys.read("service.placeholderFsGroup", id)?;
        keys.set("service.usageHalfLife", &mut settings.usage_half_life, positive_duration)?;
        keys.set("kubernetes.qps", &mut settings.qps, rate)?;
        keys.set("kubernetes.burst", &mut settings.burst, rate)?;
        Ok(settings)
    }
}

/// What the identity webhook acts on, and whom it trusts.
#[derive(Clone, Debug)]
pub struct AdmissionSettings {
    /// Where pods are changed at all.
    pub processed: NamespaceFilter,
    /// Where they are given an application id.
    pub labelled: NamespaceFilter,
    pub bypass_auth: bool,
    pub trust_controllers: bool,
    pub system_users: Patterns,
    pub external_users: Patterns,
    pub external_groups: Patterns,
}

#[derive(Clone, Debug, Default)]
pub struct NamespaceFilter {
    /// None means all.
    only: Patterns,
    except: Patterns,
}

impl NamespaceFilter {
    pub fn includes(&self, namespace: &str) -> bool {
        (self.only.0.is_empty() || self.only.match_any(namespace)) && !self.except.match_any(namespace)
    }
}

/// Regular expressions, each of which may match any part of a name.
#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<Pattern>);

impl Patterns {
    fn parse(list: &str) -> Result<Self, String> {
        let listed = list.split(',').map(str::trim).filter(|it| !it.is_empty());
        if listed.clone().count() > MAX_PATTERNS {
            return Err(format!("it lists more than {MAX_PATTERNS} regular expressions"));
        }
        listed.map(Pattern::parse).collect::<Result<_, _>>().map(Self)
    }

    pub fn match_any(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.is_match(name))
    }
}

impl Default for AdmissionSettings {
    fn default() -> Self {
        let ours = |list| Patterns::parse(list).unwrap_or_default();
        Self {
            processed: NamespaceFilter { only: Patterns::default(), except: ours("^kube-system$") },
            labelled: NamespaceFilter::default(),
            bypass_auth: false,
            trust_controllers: true,
            // The second is who the controllers are without --use-service-account-credentials.
            system_users: ours("^system:serviceaccount:kube-system:,^system:kube-controller-manager$"),
            external_users: Patterns::default(),
            external_groups: Patterns::default(),
        }
    }
}

impl AdmissionSettings {
    pub(super) fn read(keys: &mut Keys) -> Result<Self, Problem> {
        let mut settings = Self::default();
        let lists = [
            ("filtering.processNamespaces", &mut settings.processed.only),
            ("filtering.bypassNamespaces", &mut settings.processed.except),
            ("filtering.labelNamespaces", &mut settings.labelled.only),
            ("filtering.noLabelNamespaces", &mut settings.labelled.except),
            ("accessControl.systemUsers", &mut settings.system_users),
            ("accessControl.externalUsers", &mut settings.external_users),
            ("accessControl.externalGroups", &mut settings.external_groups),
        ];
        for (key, list) in lists {
            let key = format!("admissionController.{key}");
            if let Some(read) = keys.read_even_blank(&key, Patterns::parse)? {
                *list = read;
            }
        }
        keys.set("admissionController.accessControl.bypassAuth", &mut settings.bypass_auth, boolean)?;
        keys.set(
            "admissionController.accessControl.trustControllers",
            &mut settings.trust_controllers,
            boolean,
        )?;
        Ok(settings)
    }
}
