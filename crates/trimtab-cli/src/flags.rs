//! Flags and value forms that several commands share.

use std::{net::SocketAddr, time::Duration};

use clap::Args;
use trimtab::LogFormat;
pub use trimtab_console::registration::dns_label;

use crate::components::SharedFlags;

#[derive(Args)]
pub struct Home {
    /// The namespace of Trimtab's service account, Leases and certificates
    #[arg(short, long, env = "TRIMTAB_NAMESPACE", default_value = "trimtab-system", value_parser = dns_label)]
    pub namespace: String,
    #[command(flatten)]
    pub shared: SharedFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub struct Logs {
    /// How log lines are written: text or json
    #[arg(long, env = "TRIMTAB_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, env = "TRIMTAB_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    pub log_level: tracing::Level,
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    trimtab::util::parse_duration(text).ok_or("write it as 5s, 2m or 1h")
}

/// `IP:PORT`, `localhost:PORT`, or `:PORT` for every interface.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let numeric = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.into(),
    };
    numeric.parse().map_err(|_| "write it as IP:PORT, such as 127.0.0.1:8081")
}
