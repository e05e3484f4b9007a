//! Logging what a process is waiting for, when it is slow to become ready or to do its first job.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Core;
use crate::{lease::WaitReason, time, util};

/// How many times the waits are polled within the delay before a report.
const POLLS: u32 = 6;
/// The time between two reports of one wait doubles up to this.
const MAX_INTERVAL: Duration = Duration::from_hours(1);

/// The guard of [`Component::waiting_for`](crate::Component::waiting_for). The wait ends when it is dropped.
#[derive(Debug)]
#[must_use = "the wait ends when this is dropped"]
pub struct Waiting(Arc<Declared>);

#[derive(Debug)]
pub(super) struct Declared {
    component: String,
    cause: Mutex<String>,
}

impl Waiting {
    pub(super) fn begin(core: &Core, component: &str, what: &str) -> Self {
        let waiting = Self(Arc::new(Declared { component: component.to_owned(), cause: Mutex::default() }));
        waiting.set(what);
        let mut all = core.waits.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&waiting.0));
        waiting
    }

    /// Says what it is waiting for now. The time still counts from the first step.
    pub fn set(&self, what: &str) {
        *self.0.cause.lock() = format!("waiting for {what}");
    }
}

type Waits = BTreeMap<String, String>;

impl Core {
    fn waits(&self) -> Waits {
        let mut causes = BTreeMap::<String, Vec<String>>::new();
        let mut add =
            |subject: String, cause: &str| causes.entry(subject).or_default().push(cause.to_owned());
        let has_started = self.started.is_cancelled();
        let readiness = if has_started {
            self.readiness.failures()
        } else {
            vec!["the program has not run the manager yet".to_owned()]
        };
        for failure in &readiness {
            add("readiness".to_owned(), failure);
        }
        for cache in self.diagnostics.clusters().iter().flat_map(|cluster| cluster.informers().all()) {
            // Most informers of a resource that is not served are optional, and then hold up nothing.
            if let Some(cause) = cache.wait_reason(!self.is_synced()) {
                add(format!("informer {} in cluster {}", cache.query.resource, cache.api.name()), &cause);
            }
        }
        for (component, leadership) in self.leaderships.lock().iter().filter(|_| has_started) {
            match leadership.wait_reason() {
                // The elector has logged the holder, and a standby may wait for ever.
                None | Some(WaitReason::Held) => {}
                Some(WaitReason::NoResponse) => {
                    add(format!("lease of {component}"), "no request has succeeded yet");
                }
                Some(WaitReason::Failed(error)) => add(format!("lease of {component}"), &error.to_string()),
            }
        }
        for controller in self.diagnostics.controllers().iter().filter(|it| it.runs == it.failures) {
            if controller.running > 0 && controller.runs == 0 {
                add(format!("controller {}", controller.name), "its first run has not ended");
            } else if controller.runs > 0 {
                add(format!("controller {}", controller.name), "every run so far has failed");
            }
        }
        let declared: Vec<_> = self.waits.lock().iter().filter_map(Weak::upgrade).collect();
        for wait in declared {
            add(format!("component {}", wait.component), &wait.cause.lock());
        }
        causes.into_iter().map(|(subject, all)| (subject, all.join("; "))).collect()
    }
}

struct Schedule {
    delay: Duration,
    subjects: HashMap<String, Reports>,
}

struct Reports {
    began: Instant,
    due: Instant,
    count: u32,
}

impl Schedule {
    /// The waits to report now, each with how long it has lasted.
    fn due(&mut self, waits: Waits, now: Instant) -> Vec<(String, String, Duration)> {
        self.subjects.retain(|subject, _| waits.contains_key(subject));
        let mut due = Vec::new();
        for (subject, cause) in waits {
            let first = Reports { began: now, due: time::after(now, self.delay), count: 0 };
            let reports = self.subjects.entry(subject.clone()).or_insert(first);
            if reports.due <= now {
                reports.count += 1;
                reports.due = now + util::backoff(self.delay, reports.count, MAX_INTERVAL);
                due.push((subject, cause, now - reports.began));
            }
        }
        due
    }
}

/// Reports the waits for as long as there is a manager.
pub(super) async fn report(core: Weak<Core>, delay: Duration) {
    let (mut schedule, mut now) = (Schedule { delay, subjects: HashMap::new() }, Instant::now());
    let period = (delay / POLLS).max(Duration::from_millis(1));
    while let Some(waits) = core.upgrade().map(|core| core.waits()) {
        for (subject, cause, lasted) in schedule.due(waits, now) {
            tracing::warn!(subject, cause, seconds = lasted.as_secs(), "still waiting");
        }
        tokio::time::sleep_until(time::after(now, period)).await;
        now = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_reported_after_30_s_and_ever_less_often_and_a_new_one_starts_again() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut schedule = Schedule { delay: 30 * second, subjects: HashMap::new() };
        let reported = (0..400).filter(|&seconds| {
            let waits = (seconds != 300).then(|| ("subject".to_owned(), format!("step {seconds}")));
            !schedule.due(waits.into_iter().collect(), start + seconds * second).is_empty()
        });
        assert_eq!(reported.collect::<Vec<_>>(), [30, 60, 120, 240, 331, 361]);
    }
}
