//! Arithmetic on times that cannot overflow, whatever delay a user or a server asks for.

use std::time::Duration;

use tokio::time::Instant;

/// The maximum of any delay.
const LONGEST_DELAY: Duration = Duration::from_hours(365 * 24);

/// `delay` after `now`, and at most a year.
pub(crate) fn after(now: Instant, delay: Duration) -> Instant {
    now + delay.min(LONGEST_DELAY)
}

/// Takes up to a quarter off `delay`, so that clients that failed together do not return together.
pub(crate) fn jittered(delay: Duration, random: &mut fastrand::Rng) -> Duration {
    delay.min(LONGEST_DELAY).mul_f64(1.0 - random.f64() / 4.0)
}

/// Sleeps until `deadline`, or for ever if there is none.
pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub(crate) burst: u32,
    /// The time in which one token comes back.
    pub(crate) interval: Duration,
}

impl Rate {
    /// The earliest time, from `now`, at which a bucket that is full at `full_at` has a token.
    pub(crate) fn next(self, full_at: Instant, now: Instant) -> Instant {
        let spare = self.interval.saturating_mul(self.burst.saturating_sub(1));
        now + full_at.saturating_duration_since(now).saturating_sub(spare)
    }

    /// When the bucket will be full if a token is taken now.
    pub(crate) fn take(self, full_at: Instant, now: Instant) -> Instant {
        after(full_at.max(now), self.interval)
    }
}
