//! The Flink operator's flags.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use trimtab_flink::Flink;

/// The CRD without which the operator keeps snapshots in its jobs' statuses.
pub const OPTIONAL_KIND: &str = "FlinkStateSnapshot";

#[derive(Args)]
#[command(next_help_heading = "Flink")]
pub struct Folders {
    /// The folder of the operator's config.yaml or flink-conf.yaml [default: `$FLINK_CONF_DIR`, or none]
    #[arg(long, env = "TRIMTAB_FLINK_CONF_DIR", value_name = "DIR")]
    flink_conf_dir: Option<PathBuf>,
    /// The folder of a second such file, whose keys win [default: `$CONF_OVERRIDE_DIR`, or none]
    #[arg(long, env = "TRIMTAB_FLINK_CONF_OVERRIDE_DIR", value_name = "DIR")]
    flink_conf_override_dir: Option<PathBuf>,
}

impl Folders {
    pub fn all(&self) -> Vec<PathBuf> {
        let given =
            [(&self.flink_conf_dir, "FLINK_CONF_DIR"), (&self.flink_conf_override_dir, "CONF_OVERRIDE_DIR")];
        let inherited = |variable| std::env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
        given
            .into_iter()
            .filter_map(|(flag, variable)| flag.clone().or_else(|| inherited(variable)))
            .collect()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Flink")]
#[group(id = "flink")]
pub struct Options {
    #[command(flatten)]
    folders: Folders,
    /// Reach JobManagers through this HTTP proxy, when we run outside the cluster
    #[arg(long, env = "TRIMTAB_FLINK_REST_PROXY", value_name = "URL", hide_env_values = true)]
    pub flink_rest_proxy: Option<String>,
    /// Have our scheduler place each Flink cluster as a gang, in its namespace's queue
    #[arg(long, env = "TRIMTAB_FLINK_GANGS")]
    flink_gangs: bool,
    /// Refuse a bad spec when it is applied; without this, only its status tells
    #[arg(long, env = "TRIMTAB_FLINK_WEBHOOKS", default_value = "true", action = clap::ArgAction::Set)]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub flink_webhooks: bool,
}

impl Options {
    pub async fn open(&self) -> Result<Flink> {
        let flink = self.flink_rest_proxy.iter().fold(Flink::new(), Flink::rest_proxy);
        Ok(flink.gangs(self.flink_gangs).webhooks(self.flink_webhooks).folders(&self.folders.all()).await?)
    }
}
