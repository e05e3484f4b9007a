//! The keys of the ConfigMaps other than the queue file.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster_id: String,
    pub hot_refresh: bool,
    pub volume_bind_timeout: Duration,
    /// Whether each pod that names no application is one of its own.
    pub unique_app_ids: bool,
    pub gangs: bool,
    pub placeholder: Placeholder,
    /// Writes a second, at least 1.
    pub qps: u32,
    /// Writes at once after a rest, at least 1.
    pub burst: u32,
}

/// How the pods that stand in for a gang's members run.
#[derive(Clone, Debug)]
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
            placeholder: Placeholder {
                image: "registry.k8s.io/pause:3.7".into(),
                run_as_user: None,
                run_as_group: None,
                fs_group: None,
            },
            qps: 1000,
            burst: 1000,
        }
    }
}
