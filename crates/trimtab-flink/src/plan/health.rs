//! The health check: a job that restarts too often, or completes no checkpoint.

use super::Planner;
use crate::{
    config::{options, values::millis},
    rest::CheckpointPolicy,
};

/// Each count, with the time since which it is measured.
#[derive(Clone, Copy, Debug)]
pub struct Health {
    started: i64,
    restarts: (u64, i64),
    checkpoints: (u64, i64),
}

impl Planner<'_> {
    pub(super) fn check_health(&mut self) -> Option<String> {
        let (conf, now) = (&self.target().conf, self.seen.now);
        let (job, (restarts, checkpoints)) = (self.live_job()?, self.seen.responses.as_ref()?.counts?);
        let fresh =
            Health { started: job.started, restarts: (restarts, now), checkpoints: (checkpoints, now) };
        let mut health = self
            .memory
            .health
            .filter(|it| it.started == job.started && it.restarts.0 <= restarts)
            .unwrap_or(fresh);

        // Restarts that were counted over more than a window are taken as spread evenly.
        let (window, elapsed) = (millis(conf.get(options::RESTARTS_WINDOW)).max(1), now - health.restarts.1);
        let in_window =
            i128::from(restarts - health.restarts.0) * i128::from(window) / i128::from(elapsed.max(window));
        let restarts_often = in_window > conf.get(options::RESTARTS_THRESHOLD).into();
        if elapsed >= window && !restarts_often {
            health.restarts = fresh.restarts;
        }
        if checkpoints != health.checkpoints.0 {
            health.checkpoints = fresh.checkpoints;
        }
        self.memory.health = Some(health);

        let (flink, set) = (&self.deployed().conf, conf.get(options::CHECKPOINT_WINDOW));
        let interval = flink.get(options::CHECKPOINT_INTERVAL);
        // Flink itself gives up after the tolerated failures and one more, so we wait for one more than that.
        let usual = interval
            .max(flink.get(options::CHECKPOINT_TIMEOUT))
            .saturating_mul(flink.get(options::TOLERATED_FAILURES).saturating_add(2));
        let patience = if set.is_zero() { usual } else { set };
        let stalls = conf.get(options::CHECKPOINT_PROGRESS)
            && self.policy().map_or(!interval.is_zero(), CheckpointPolicy::is_periodic)
            && now - health.checkpoints.1 > millis(patience);
        if restarts_often {
            Some(format!("it restarted {in_window} times within {} s", window / 1000))
        } else {
            stalls.then(|| format!("it completed no checkpoint for {} s", patience.as_secs()))
        }
    }
}
