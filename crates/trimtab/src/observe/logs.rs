//! A ready-made log subscriber, for programs that do not bring their own.

use std::{io::IsTerminal, str::FromStr};

use tracing_subscriber::EnvFilter;

use crate::ConfigError;

/// How log lines are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// For people, and in colour on a terminal.
    #[default]
    Text,
    /// One JSON object a line, with the controller and key of the run that wrote it.
    Json,
}

impl FromStr for LogFormat {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        match name {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(ConfigError::new("log format", format!("{name:?} is neither text nor json"))),
        }
    }
}

/// Logs to standard error. `filter` is a level such as `info`, or directives; `RUST_LOG` overrides it.
pub fn init_logs(format: LogFormat, filter: &str) -> Result<(), ConfigError> {
    let wanted = std::env::var("RUST_LOG").ok().filter(|set| !set.is_empty());
    let wanted = wanted.as_deref().unwrap_or(filter);
    // kube logs the whole body of a reply that it cannot decode, even a Secret.
    let filter = EnvFilter::try_new(format!("{wanted},kube_client::client=error"))
        .map_err(|error| ConfigError::new("log filter", format!("{wanted:?}: {error}")))?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).try_init(),
    }
    .map_err(|error| ConfigError::new("log subscriber", error.to_string()))
}
