//! The publisher's options.

use std::time::Duration;

/// Beyond this, a prediction of idleness is a guess.
const LONGEST: Duration = Duration::from_hours(24);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// When the CPUs of idle pods are offered, and how many of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Publisher {
    pub(super) idle_percent: u8,
    pub(super) idle_for: Duration,
    pub(super) margin_percent: u8,
    pub(super) window: Duration,
    pub(super) period: Duration,
    pub(super) metrics_age: Duration,
}

impl Default for Publisher {
    fn default() -> Self {
        Self {
            idle_percent: 5,
            idle_for: Duration::from_mins(10),
            margin_percent: 20,
            window: Duration::from_mins(10),
            period: Duration::from_secs(30),
            metrics_age: Duration::from_mins(2),
        }
    }
}

impl Publisher {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// A pod is idle while it uses at most this share of its CPU request. Default: 5. No more than the margin.
    pub fn idle_percent(mut self, percent: u8) -> Self {
        self.idle_percent = percent;
        self
    }

    /// How long a pod must have been seen idle. Default: 10 minutes. A shorter time lends the lulls of busy pods.
    pub fn idle_for(mut self, time: Duration) -> Self {
        self.idle_for = time;
        self
    }

    /// The share of idle pods' requests that is not offered. Default: 20.
    pub fn margin_percent(mut self, percent: u8) -> Self {
        self.margin_percent = percent;
        self
    }

    /// How far ahead a window ends, which is also how long it outlives a publisher that stops. Default:
    /// 10 minutes. It is renewed when half is left, so only pods that need less than half can always borrow.
    pub fn window(mut self, length: Duration) -> Self {
        self.window = length;
        self
    }

    /// How often usage is read, for the whole cluster. Default: 30 s. Less than half of a window.
    pub fn period(mut self, period: Duration) -> Self {
        self.period = period;
        self
    }

    /// Usage that was measured longer ago than this counts as missing. Default: 2 minutes. More than the period.
    pub fn metrics_age(mut self, age: Duration) -> Self {
        self.metrics_age = age;
        self
    }

    /// Why these options cannot work, if they cannot.
    pub(super) fn problem(&self) -> Option<&'static str> {
        let times = [self.idle_for, self.window, self.period, self.metrics_age];
        let problems = [
            (self.margin_percent >= 100, "the margin must be below 100%"),
            (self.idle_percent > self.margin_percent, "the margin must cover the usage that counts as idle"),
            (times.iter().any(|time| *time > LONGEST), "no time may be longer than 24 hours"),
            (self.period < SHORTEST_PERIOD, "the period must be at least 10 ms"),
            (self.period >= self.window / 2, "the period must be less than half of a window"),
            (
                self.period >= self.metrics_age,
                "the period must be less than the age at which metrics are old",
            ),
        ];
        problems.into_iter().find_map(|(found, problem)| found.then_some(problem))
    }
}
