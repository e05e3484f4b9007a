//! Waiting on a condition with a deadline, and reporting a skipped test.

use std::{fmt::Display, io::Write, time::Duration};

use tokio::time::{sleep, timeout};

use crate::error::must;

/// One try at a condition: an `Option`, a `Result` whose error says why not yet, or a `bool`.
pub trait Attempt {
    /// What a successful try yields.
    type Value;

    /// The value, or the reason that there is none yet.
    fn into_result(self) -> Result<Self::Value, String>;
}

impl<T> Attempt for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "the check gave None".into())
    }
}

impl<T, E: Display> Attempt for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:#}"))
    }
}

impl Attempt for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "the check gave false".into())
    }
}

/// Repeats `check` until it succeeds, and returns its value.
///
/// # Panics
/// After 60 s, naming `what` and the last reason.
pub async fn eventually<A: Attempt, F: Future<Output = A>>(what: &str, check: impl FnMut() -> F) -> A::Value {
    eventually_within(Duration::from_mins(1), what, check).await
}

/// [`eventually`] with a deadline of your own. A check that hangs is held to the deadline too.
///
/// # Panics
/// After `limit`, naming `what` and the last reason.
pub async fn eventually_within<A: Attempt, F: Future<Output = A>>(
    limit: Duration,
    what: &str,
    check: impl FnMut() -> F,
) -> A::Value {
    let outcome = poll(limit, check).await;
    must(outcome.map_err(|last| format!("waited {limit:?} for {what}; last reason: {last}")))
}

/// Repeats `check` until it succeeds, or gives the last reason once `limit` has passed.
pub(crate) async fn poll<A: Attempt, F: Future<Output = A>>(
    limit: Duration,
    mut check: impl FnMut() -> F,
) -> Result<A::Value, String> {
    let mut last = String::from("the check never returned");
    let tries = async {
        let mut pause = Duration::from_millis(5);
        loop {
            match check().await.into_result() {
                Ok(value) => return value,
                Err(reason) => last = reason,
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    };
    timeout(limit, tries).await.map_err(|_| last)
}

/// Says that the calling test is skipped because `part` is missing. The test should then return.
///
/// The line goes straight to standard error, past the test harness's capture.
///
/// # Panics
/// If the variable `CI` is set and not empty: there, every test must run.
#[track_caller]
pub fn missing_part(part: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(std::env::var_os("CI").is_none_or(|ci| ci.is_empty()), "{test} needs {part}, and CI is set");
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs {part}");
}
