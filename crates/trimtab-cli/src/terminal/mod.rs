//! The only writes to standard output and standard error. None panics on a closed pipe.

pub mod progress;
pub mod text;

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;
use trimtab_console::text::{clean, clean_json};

/// The reader closed the pipe, as `head` does. That is not a failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct OutputClosed;

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Json,
}

impl Output {
    /// Prints a result in the chosen form.
    pub fn show(self, json: &impl Serialize, text: impl FnOnce() -> Vec<String>) -> Result<()> {
        match self {
            Self::Text => print(text()),
            Self::Json => print_json(json),
        }
    }
}

/// Prints lines of results. Control characters, which may come from a cluster, are escaped.
pub fn print(lines: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
    write(&lines.into_iter().map(|line| clean(line.as_ref()) + "\n").collect::<String>())
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    write(&(clean_json(&serde_json::to_string_pretty(value)?) + "\n"))
}

/// Prints a line for a person, on standard error.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", clean(line));
}

/// Prints text that is all our own, as it is.
pub fn write(text: &str) -> Result<()> {
    let mut output = io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        written => written.context("cannot write to standard output"),
    }
}
