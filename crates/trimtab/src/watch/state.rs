//! The watch as a pure state machine: how the last request ended goes in, the next request comes out.

use std::{ops::Range, time::Duration};

use tokio::time::Instant;

use crate::{ErrorKind, cache::Command, client::Settings, time, util};

/// A watch that closes sooner than this with no events has failed.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// The backoff resets after this long without a failure.
const BACKOFF_RESET: Duration = Duration::from_mins(2);
/// The timeouts that watches ask for, in seconds, spread so that they do not all reopen together.
const WATCH_SECONDS: Range<u64> = 300..600;
/// The maximum backoff while a resource is not served.
const ABSENT_POLL: Duration = Duration::from_secs(10);
/// How often a list method may fail before a simpler one is used.
const TRIES: u32 = 2;
/// When the server is back, the watches reconnect spread over this time.
const RECOVERY_SPREAD: Duration = Duration::from_millis(750);
/// The count and delay of quick retries after a restart, while the server answers 410 or 429.
const RECOVERY_RETRIES: (u32, Duration) = (4, Duration::from_millis(200));

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// A streaming list, which goes on as a watch for this many seconds.
    Stream {
        seconds: u64,
    },
    List {
        paged: bool,
    },
    /// Learn the server's version, to know when we have caught up and whether its history went back.
    Probe,
    /// Compare the cache with a list of metadata.
    Verify,
    Watch {
        from: String,
        seconds: u64,
    },
}

#[derive(Debug)]
pub(super) enum Outcome {
    /// A list or a probe succeeded, or a verification found the cache current.
    Done,
    /// The watch went idle before it reached the version that a catch-up needs.
    Unproven,
    /// A verification found that the cache lacks a change.
    Behind,
    /// The server came back during the pause before the request.
    Recovered,
    /// The server ended the watch.
    Closed {
        lasted: Duration,
        events: bool,
    },
    /// The watch was idle for so long that it must be reopened.
    Quiet,
    /// The server took a streaming list for a plain watch, and will never mark its end.
    NoEndMarker,
    /// The server's version is older than ours: its storage was restored.
    Rewound,
    Interrupted(Command),
    Failed(Fault),
}

/// A failure, reduced to what decides the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub(super) kind: FaultKind,
    retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FaultKind {
    /// The server cannot go on from our version.
    Expired,
    /// The resource is not served.
    Absent,
    Throttled,
    Refused,
    Disconnected,
    Unreadable,
}

impl From<&ErrorKind> for Fault {
    fn from(error: &ErrorKind) -> Self {
        let kind = match error {
            ErrorKind::Api(status) => match status.code {
                // A resource that can be listed but not watched is polled.
                410 | 405 => FaultKind::Expired,
                504 if is_version_too_large(status) => FaultKind::Expired,
                404 => FaultKind::Absent,
                429 => FaultKind::Throttled,
                _ => FaultKind::Refused,
            },
            ErrorKind::Transport(_) | ErrorKind::Timeout(_) => FaultKind::Disconnected,
            _ => FaultKind::Unreadable,
        };
        Self { kind, retry_after: error.retry_after() }
    }
}

fn is_version_too_large(status: &kube::core::Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "ResourceVersionTooLarge")
        || status.message.contains("Too large resource version")
}

/// Decides which commands interrupt a step. A catch-up waits for a list in progress, which might otherwise never end.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Deferral {
    /// When the step's list is sent, if it makes one.
    list_begins: Option<Instant>,
    deferred: bool,
}

impl Deferral {
    /// Whether `command` interrupts the step. If not, it is deferred.
    pub(super) fn interrupts(&mut self, command: Command, now: Instant) -> bool {
        let waits = command == Command::CatchUp && self.list_begins.is_some_and(|begins| now >= begins);
        self.deferred |= waits;
        !waits
    }

    /// Whether a catch-up is due as soon as the list is published.
    pub(super) fn is_deferred(self) -> bool {
        self.deferred
    }
}

#[derive(Debug)]
enum Position {
    /// A list is needed. Counts the failed attempts of each list method.
    Unlisted {
        broken_streams: u32,
        expired_tokens: u32,
    },
    At {
        version: String,
        next: Next,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    Watch,
    Probe,
    Verify,
}

const UNLISTED: Position = Position::Unlisted { broken_streams: 0, expired_tokens: 0 };

#[derive(Debug)]
pub(super) struct WatchState {
    settings: Settings,
    random: fastrand::Rng,
    position: Position,
    /// Whether the last watch saw no change.
    quiet: bool,
    /// Cleared permanently once the server sends protobuf that the schema table cannot decode.
    pub(super) protobuf: bool,
    failures: u32,
    last_failure: Option<Instant>,
    /// The end of the last `Retry-After`.
    not_before: Option<Instant>,
    quick_retries: u32,
    /// The version at which a verification last found the cache behind.
    behind_at: Option<String>,
}

impl WatchState {
    pub(super) fn new(settings: Settings, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self {
            settings,
            random,
            position: UNLISTED,
            quiet: false,
            protobuf: true,
            failures: 0,
            last_failure: None,
            not_before: None,
            quick_retries: 0,
            behind_at: None,
        }
    }

    pub(super) fn version(&self) -> Option<&str> {
        match &self.position {
            Position::At { version, .. } => Some(version),
            Position::Unlisted { .. } => None,
        }
    }

    /// The cache now shows everything up to `version`.
    pub(super) fn reached(&mut self, reached: &str) {
        match &mut self.position {
            // After a list with no version, the events are made up from the present state, and in no order.
            Position::At { version, .. } if !reached.is_empty() && !version.is_empty() => {
                reached.clone_into(version);
            }
            Position::At { .. } => {}
            Position::Unlisted { .. } => {
                self.position = Position::At { version: reached.to_owned(), next: Next::Watch };
                self.behind_at = None;
            }
        }
    }

    pub(super) fn step(&mut self) -> Step {
        // A bookmark precedes a server-side timeout. An idle watch waits for that, or its version would expire.
        let confirm = self.settings.confirm_after().as_secs().max(1);
        let seconds =
            self.random.u64(if self.quiet { (confirm * 2).div_ceil(3)..confirm + 1 } else { WATCH_SECONDS });
        match self.position {
            Position::Unlisted { broken_streams, .. }
                if self.settings.streaming_lists && broken_streams < TRIES =>
            {
                Step::Stream { seconds: self.random.u64(WATCH_SECONDS) }
            }
            Position::Unlisted { expired_tokens, .. } => Step::List { paged: expired_tokens < TRIES },
            Position::At { next: Next::Probe, .. } => Step::Probe,
            Position::At { next: Next::Verify, .. } => Step::Verify,
            Position::At { ref version, .. } => Step::Watch { from: version.clone(), seconds },
        }
    }

    /// How commands are handled during the next step, whose request is sent at `begins`.
    pub(super) fn deferral(&self, begins: Instant) -> Deferral {
        let lists =
            matches!(self.position, Position::Unlisted { .. } | Position::At { next: Next::Verify, .. });
        Deferral { list_begins: lists.then_some(begins), deferred: false }
    }

    /// Records the outcome of `step` and any deferred command, and returns the backoff before the next step.
    pub(super) fn ended(
        &mut self,
        step: &Step,
        outcome: &Outcome,
        deferral: Deferral,
        now: Instant,
    ) -> Duration {
        let pause = self.follow(step, outcome, now);
        if deferral.deferred {
            self.catch_up();
        }
        pause
    }

    fn catch_up(&mut self) {
        self.forget_empty_version();
        // Without a position, the coming list is a catch-up in itself.
        if let Position::At { next, .. } = &mut self.position {
            *next = Next::Probe;
        }
    }

    fn follow(&mut self, step: &Step, outcome: &Outcome, now: Instant) -> Duration {
        match (outcome, &mut self.position) {
            (Outcome::Failed(fault), _) => return self.failed(step, *fault, now),
            (Outcome::Closed { .. }, Position::Unlisted { broken_streams, .. }) => {
                *broken_streams += 1;
                return self.backoff(now);
            }
            (Outcome::Closed { lasted, events: false }, _) if *lasted < SHORTEST_WATCH => {
                self.forget_empty_version();
                return self.backoff(now);
            }
            (Outcome::Closed { .. } | Outcome::Quiet, Position::At { version, .. }) if version.is_empty() => {
                self.forget_empty_version();
            }
            (Outcome::Closed { events, .. }, _) => self.quiet &= !events,
            (Outcome::Quiet, _) => self.quiet = true,
            (Outcome::NoEndMarker, Position::Unlisted { broken_streams, .. }) => *broken_streams = TRIES,
            (Outcome::Rewound | Outcome::Interrupted(Command::Relist), _) => self.position = UNLISTED,
            (Outcome::Interrupted(Command::CatchUp), _) => self.catch_up(),
            (Outcome::Recovered, _) => {
                (self.failures, self.quick_retries) = (0, RECOVERY_RETRIES.0);
                let asked = self.not_before.map(|time| time.saturating_duration_since(now));
                return RECOVERY_SPREAD.mul_f64(self.random.f64()).max(asked.unwrap_or_default());
            }
            // The reopened watch did not deliver the missing change, so it is stuck.
            (Outcome::Unproven, Position::At { version, .. })
                if version.is_empty() || self.behind_at.as_ref() == Some(version) =>
            {
                self.position = UNLISTED;
            }
            (Outcome::Unproven, Position::At { next, .. }) => *next = Next::Verify,
            (Outcome::Behind, Position::At { version, next }) => {
                (self.behind_at, *next) = (Some(version.clone()), Next::Watch);
            }
            (Outcome::Done, Position::At { next, .. }) => *next = Next::Watch,
            (Outcome::Done | Outcome::NoEndMarker | Outcome::Unproven | Outcome::Behind, _) => {}
        }
        Duration::ZERO
    }

    fn failed(&mut self, step: &Step, fault: Fault, now: Instant) -> Duration {
        let streaming = matches!(step, Step::Stream { .. });
        self.not_before = fault.retry_after.map(|delay| now + delay);
        self.forget_empty_version();
        match (fault.kind, &mut self.position) {
            (FaultKind::Absent, _) => {
                self.position = UNLISTED;
                return self.backoff(now).min(ABSENT_POLL);
            }
            (FaultKind::Unreadable, _) => {
                self.position = UNLISTED;
                if std::mem::take(&mut self.protobuf) {
                    return Duration::ZERO;
                }
            }
            (FaultKind::Refused | FaultKind::Expired, Position::Unlisted { broken_streams, .. })
                if streaming =>
            {
                *broken_streams = TRIES;
                return fault.retry_after.unwrap_or_default();
            }
            (FaultKind::Expired, Position::Unlisted { expired_tokens, .. }) => *expired_tokens += 1,
            (FaultKind::Expired, Position::At { .. }) => self.position = UNLISTED,
            // Not every aggregated API can list metadata alone.
            (FaultKind::Refused, _) if *step == Step::Verify => self.position = UNLISTED,
            // Behind a proxy, a server that is being restored shows as a 502 or 503.
            (FaultKind::Disconnected | FaultKind::Refused, Position::At { next, .. }) => *next = Next::Probe,
            (FaultKind::Throttled | FaultKind::Refused | FaultKind::Disconnected, _) => {}
        }
        self.backoff(now).max(fault.retry_after.unwrap_or_default())
    }

    /// Without a version there is nothing to resume from, and a plain watch would miss deletions.
    fn forget_empty_version(&mut self) {
        if self.version() == Some("") {
            self.position = UNLISTED;
        }
    }

    fn backoff(&mut self, now: Instant) -> Duration {
        let is_reset = self.last_failure.is_none_or(|last| now.duration_since(last) >= BACKOFF_RESET);
        self.last_failure = Some(now);
        let (first, longest) = self.settings.watch_backoff;
        if self.quick_retries > 0 && !is_reset {
            self.quick_retries -= 1;
            return time::jittered(first.min(RECOVERY_RETRIES.1), &mut self.random);
        }
        (self.failures, self.quick_retries) = (if is_reset { 1 } else { self.failures.saturating_add(1) }, 0);
        time::jittered(util::backoff(first, self.failures, longest), &mut self.random)
    }
}

#[cfg(test)]
#[path = "state_tests.rs"]
mod tests;
