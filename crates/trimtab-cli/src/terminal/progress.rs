//! The steps of a long job, on standard error: a spinner on a terminal, and plain lines elsewhere.

use std::{
    io::{self, IsTerminal, Write},
    sync::Arc,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use trimtab_console::text::clean;

use super::note;

/// Shows one step at a time. Clones show the same one.
#[derive(Clone, Default)]
pub struct Steps(Arc<Mutex<Option<ProgressBar>>>);

impl Steps {
    /// Marks the present step as done, and shows the next.
    pub fn begin(&self, step: &str) {
        self.finish();
        let bar = ProgressBar::new_spinner().with_prefix(clean(step)).with_finish(ProgressFinish::AndClear);
        if bar.is_hidden() {
            note(step);
        } else {
            let template = ProgressStyle::with_template("{spinner:.cyan} {prefix}{msg} {elapsed:.dim}");
            bar.set_style(template.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        *self.0.lock() = Some(bar);
    }

    /// Shows how far the present step has come.
    pub fn count(&self, done: usize, total: usize) {
        match &*self.0.lock() {
            Some(bar) if !bar.is_hidden() => bar.set_message(format!(" ({done}/{total})")),
            Some(_) if done.is_multiple_of(500) => note(&format!("  {done} of {total}")),
            _ => {}
        }
    }

    /// Marks the present step as done.
    pub fn finish(&self) {
        if let Some(bar) = self.abandon().filter(|bar| !bar.is_hidden()) {
            note(&format!("✓ {} ({:.1} s)", bar.prefix(), bar.elapsed().as_secs_f32()));
        }
    }

    /// Takes the present step off the screen, and the `^C` that a terminal has echoed.
    pub fn interrupt(&self) {
        self.abandon();
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }

    /// Takes the present step off the screen.
    pub fn abandon(&self) -> Option<ProgressBar> {
        self.0.lock().take().inspect(ProgressBar::finish_and_clear)
    }
}
