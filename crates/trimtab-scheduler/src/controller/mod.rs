//! The scheduling loop: it feeds the core from the watches, and performs the core's writes.

pub mod applications;
mod claims;
pub mod configuration;
pub mod faults;
mod feeds;
pub mod handle;
pub mod kinds;
pub mod named_map;
mod outbox;
pub mod pod_groups;
pub mod resizes;
pub mod usage;
pub mod watchdog;
mod writes;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::time::Instant;
use trimtab::{Context, Failure};

pub use self::feeds::{Feeds, hierarchical_quotas};
use self::{
    configuration::Configs, faults::Faults, handle::CoreHandle, named_map::NamedMap, outbox::Outbox,
    watchdog::Watchdog, writes::Executor,
};
use crate::{dialects::Core, time::Time};

/// How many events, or decisions, are dealt with before the rest get a turn.
const BATCH: usize = 256;
/// No more is decided while this many writes wait, so that a decision is made on what is known shortly before its write.
const MAX_BACKLOG: usize = 512;
/// How often a paused scheduler looks whether its watches have recovered.
const RECOVERY_POLL: Duration = Duration::from_millis(250);

/// The wall clock, in which windows are stated, except that it keeps running when that is set back.
struct Clock(Instant, Time);

impl Clock {
    fn now(&mut self) -> Time {
        self.follow(Timestamp::now().into())
    }

    /// Catches up with a wall clock that was stepped forward, or that ran on while the machine slept.
    fn follow(&mut self, wall: Time) -> Time {
        let steady = self.1 + self.0.elapsed();
        if wall > steady {
            *self = Self(Instant::now(), wall);
        }
        steady.max(wall)
    }

    fn instant(&self, time: Time) -> Instant {
        self.0 + time.since(self.1).min(self.0.elapsed() + Duration::from_hours(1))
    }
}

/// Schedules for one term as leader. All that it knows is rebuilt from the watches.
pub async fn lead(
    feeds: Arc<Feeds>,
    mut configs: Configs,
    handle: CoreHandle,
    usage: NamedMap,
    faults: Option<Faults>,
    watchdog: Watchdog,
    context: Context,
) -> Result<(), Failure> {
    let waiting = context.component().waiting_for("its informers to catch up, before it places pods");
    feeds.catch_up().await?;
    usage.informer.catch_up(feeds::CATCH_UP_TIMEOUT).await?;
    let past_use = usage::load(&usage).await?;
    waiting.set("a valid configuration, before it places pods");
    let config = configs.wait_for(Option::is_some).await?.clone().unwrap_or_default();
    drop(waiting);
    // Before the core takes in the pods, so that none counts both as running and as finished.
    let finished = usage::finished_since(&feeds, Time(past_use.until)).await?;
    let mut clock = Clock(Instant::now(), Timestamp::now().into());
    let mut core = Core::new(config, past_use, clock.now());
    let load = |key, input| {
        watchdog.next_step();
        core.apply(key, input);
    };
    let mut inputs = feeds.subscribe(load).ready_chunks(BATCH);
    for (pod, ended) in finished {
        watchdog.next_step();
        core.count_finished(&pod, ended);
    }
    let mut outbox = Outbox::new(Executor {
        context,
        pods: feeds.pods.clone(),
        schedulers: feeds.schedulers.clone(),
        faults,
    });
    let mut questions = handle.open();
    let mut was_fresh = true;
    tracing::info!("scheduling");
    loop {
        watchdog.next_step();
        let (is_fresh, may_lend) = (feeds.are_fresh(), feeds.windows_are_fresh());
        if std::mem::replace(&mut was_fresh, is_fresh) != is_fresh {
            tracing::warn!(
                paused = !is_fresh,
                "placement follows the state of the pod, node and resource claim watches"
            );
        }
        core.pause_lending(!may_lend);
        let may_decide = is_fresh && core.backlog() < MAX_BACKLOG;
        let has_more = may_decide && handle.decide(&mut core, BATCH);
        for key in core.take_changed_applications() {
            handle.changed_applications.add(key);
        }
        for key in std::mem::take(&mut core.dialect_mut().changed_groups) {
            handle.changed_groups.add(key);
        }
        handle.is_quota_contended.store(!core.state().quotas.precedence.is_empty(), Ordering::Relaxed);
        let deadlines = [
            is_fresh.then(|| outbox.send(&mut core)).flatten(),
            core.next_deadline().filter(|_| may_decide).map(|at| clock.instant(at)),
            (!is_fresh || !may_lend).then(|| Instant::now() + RECOVERY_POLL),
        ];
        let deadline = deadlines.into_iter().flatten().min();
        let has_more = has_more || (is_fresh && !may_decide && core.backlog() < MAX_BACKLOG);
        tokio::select! {
            biased;
            Ok(()) = configs.changed() => {
                core.advance(clock.now());
                if let Some(config) = configs.borrow_and_update().clone() { core.configure(config); }
            }
            batch = inputs.next() => {
                core.advance(clock.now());
                for (key, input) in batch.ok_or("the watches have stopped")? {
                    core.apply(key, input);
                }
            }
            Some(report) = outbox.next() => {
                core.advance(clock.now());
                outbox.handle_report(report, &mut core);
            }
            Some(question) = questions.recv() => {
                core.advance(clock.now());
                question(&mut core);
                continue;
            }
            () = tokio::task::yield_now(), if has_more => core.advance(clock.now()),
            () = tokio::time::sleep_until(deadline.unwrap_or(clock.0)), if deadline.is_some() => core.advance(clock.now()),
        }
        // However busy the watches are, the writes move on, and so do the questions.
        while let Some(Some(report)) = outbox.next().now_or_never() {
            outbox.handle_report(report, &mut core);
        }
        if let Ok(question) = questions.try_recv() {
            question(&mut core);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_follows_a_step_forward_and_not_one_back() {
        let (mut clock, later) = (Clock(Instant::now(), Time(0)), Time(0) + Duration::from_hours(24));
        assert_eq!(clock.follow(later), later);
        assert!(clock.instant(later) <= Instant::now());
        assert!(clock.follow(Time(0)) >= later);
    }
}
