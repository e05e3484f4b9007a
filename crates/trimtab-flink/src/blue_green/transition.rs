//! A transition from the old FlinkDeployment to a new one.
//!
//! Two jobs that process the records after one savepoint write their output twice. So a stateful job's new spec is first
//! tried as a *standby*, whose TaskManagers are placed but never start, while the old job runs on.
//!
//! | The old one | The new one | Next |
//! |---|---|---|
//! | runs | absent | take a savepoint, and create a standby from it |
//! | runs | a standby | wait until it has come up, and note that in `deploymentReadyTimestamp` |
//! | runs, and that time is set | a standby, or absent | delete the standby, and then stop the old job with a savepoint |
//! | is handing over | absent | create the new one from that savepoint |
//! | is handing over | starts | once it has run, delete the old one |
//! | runs | starts | the same, after the deletion delay: a stateless job, or overlap, or the Java operator's transition |
//! | absent | starts | a first deployment, or a change in place |
//!
//! To give up, it only makes the old color active again. That state deletes the new one, and then resumes the old.

use std::time::Duration;

use super::{Command, Incoming, Next, Planner, child, conf_of};
use crate::{
    api::{Color, JobState, Lifecycle, Note, Problem, Reason, Stage, Workload, is_redeploy, iso_time},
    config::{
        options::{self, SAVEPOINT_DIR},
        settings::SHORTEST_INTERVAL,
        values::millis,
    },
    rest::{Operation, Request},
};

/// How often a savepoint or a standby is asked about. Neither shows its progress in a FlinkDeployment.
const POLL: Duration = Duration::from_secs(2);

impl Planner<'_> {
    pub(super) fn transition(&mut self, color: Color) -> Next {
        self.status.error = None;
        let old = self.kept(color.other()).filter(|it| !it.is_abandoned());
        let is_handing_over = old.is_some_and(Workload::is_handing_over);
        if let Some(recorded) =
            self.recorded.as_ref().filter(|_| is_handing_over && self.target.is_suspended())
        {
            // A suspension waits until the state is in the new FlinkDeployment.
            self.target = recorded.clone();
        }
        // The Java operator sets no deadline for its savepoint, and may have left a FlinkDeployment of the new color.
        let is_savepointing = matches!(self.status.stage(), Stage::Savepointing(_));
        if is_savepointing && (self.status.deadline().is_none() || self.child(color).is_some()) {
            return self.begin_again(color.other());
        }
        match (self.kept(color).filter(|it| !it.spec.is_standby()), old) {
            (Some(new), _) => self.take_over(color, new, old),
            (None, None) => {
                self.enter(Stage::Active(color), JobState::Reconciling);
                Next::Again
            }
            (None, Some(old)) if is_handing_over => self.hand_over(color, old),
            (None, Some(_)) if self.is_changed() => self.begin_again(color.other()),
            (None, Some(old)) => self.prepare(color, old),
        }
    }

    /// Drops a transition whose old job still runs, so that the present spec is classified anew.
    fn begin_again(&mut self, old: Color) -> Next {
        self.enter(Stage::Active(old), JobState::Reconciling);
        self.status.last_reconciled_spec = None;
        Next::Again
    }

    /// Whether the new job starts from the old one's state, and not from the user's path or none.
    pub(super) fn takes_state_of(&self, old: &Workload) -> bool {
        self.is_stateful() && !is_redeploy(&old.spec, &self.target)
    }

    /// The steps during which the old job runs undisturbed.
    fn prepare(&mut self, color: Color, old: &Workload) -> Next {
        self.serving = Some(color.other());
        if self.status.ready_since().is_some() {
            let stop = Command::Update(color.other(), old.handing_over(true).into());
            return self.remove(color).unwrap_or_else(|| self.act(stop));
        }
        if let Some(standby) = self.kept(color) {
            if self.seen.incoming == Incoming::Unknown {
                return self.give_up_or_poll(color, standby);
            }
            self.status.deployment_ready_timestamp = iso_time(self.seen.now);
            self.restart_grace_period();
            let text = format!("{} has come up as a standby, so {} is stopped", standby.name(), old.name());
            self.notes.push(Note::normal(Reason::Transition, text));
            return Next::Again;
        }
        if let Some(next) = self.remove(color) {
            return next;
        }
        let path = if self.takes_state_of(old) {
            match self.savepoint(color, old) {
                Ok(path) => Some(path),
                Err(next) => return next,
            }
        } else {
            self.target.initial_path().map(String::from)
        };
        if self.status.blue_green_state.replace(Stage::TransitioningTo(color))
            != Some(Stage::TransitioningTo(color))
        {
            self.restart_grace_period();
            return Next::Again;
        }
        let new = child::new(self.object, color, &self.target, path.as_deref());
        let overlaps = !self.is_stateful() || self.conf.get(options::OVERLAP);
        self.create(color, if overlaps { new } else { new.into_standby() })
    }

    /// The path of a savepoint of the old job, or the next step towards one. Its id is saved before it is requested.
    fn savepoint(&mut self, color: Color, old: &Workload) -> Result<String, Next> {
        let Some(id) = self.status.trigger_id().map(String::from) else {
            self.status.savepoint_trigger_id = Some(format!("{:032x}", self.seen.random));
            return Err(Next::Again);
        };
        Err(match &self.seen.savepoint {
            Some(Operation::Done(path)) => return Ok(path.clone()),
            Some(Operation::Failed(cause)) => {
                self.give_up(color, &format!("the savepoint of {} failed: {cause}", old.name()))
            }
            _ if self.is_late(None) => {
                let cause = self.seen.failure.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
                self.give_up(color, &format!("{} completed no savepoint in time{cause}", old.name()))
            }
            Some(Operation::Unknown) if old.is_running() => {
                let conf = conf_of(self.object, self.settings, color.other(), &old.spec);
                let folder = conf.text(SAVEPOINT_DIR).map(String::from);
                let format = Some(self.conf.get(options::SAVEPOINT_FORMAT).word().into());
                self.act(Command::Request(color.other(), Request::Savepoint { id, folder, format }))
            }
            _ => self.poll(),
        })
    }

    fn create(&mut self, color: Color, new: Workload) -> Next {
        match &self.seen.failure {
            Some(failure) if self.is_late(None) => {
                self.give_up(color, &format!("it cannot be created: {failure}"))
            }
            _ => self.act(Command::Create(color, new.into())),
        }
    }

    /// The old job has been told to stop.
    fn hand_over(&mut self, color: Color, old: &Workload) -> Next {
        if self.is_changed() {
            self.record();
            return Next::Again;
        }
        if let Some(next) = self.remove(color) {
            return next;
        }
        match (old.final_snapshot(), old.error()) {
            (Some(last), _) => {
                let path = if self.takes_state_of(old) { Some(last) } else { self.target.initial_path() };
                self.create(color, child::new(self.object, color, &self.target, path))
            }
            _ if old.is_at_rest() => {
                self.give_up(color, &format!("{} stopped without a savepoint", old.name()))
            }
            (_, Some(error)) if self.is_late(None) => {
                self.give_up(color, &format!("{} cannot be stopped: {error}", old.name()))
            }
            _ => self.wait(),
        }
    }

    /// The new FlinkDeployment exists, and may process records.
    fn take_over(&mut self, color: Color, new: &Workload, old: Option<&Workload>) -> Next {
        let is_handing_over = old.is_some_and(Workload::is_handing_over);
        // From then on the newest state is the new job's, whatever becomes of it.
        let has_run = !new.has_never_run() || self.seen.incoming == Incoming::HasCheckpointed;
        let is_old_deleting = self.child(color.other()).is_some_and(Workload::is_deleting);
        match old {
            Some(_) if new.spec.is_suspended() => self.give_up(color, "it has been suspended"),
            Some(_) if is_handing_over && has_run => self.retire(color),
            Some(_) if new.is_ready() => self.retire_after_delay(color),
            Some(_) if self.is_changed() && !is_handing_over => self.begin_again(color.other()),
            None if is_old_deleting => self.retire(color),
            None if new.is_ready() || new.is_at_rest() => self.finish(color, new),
            // It is about to take in the last change. After that, this one may be made by a transition.
            None if new.is(Lifecycle::Stable) && !new.is_current() && !self.is_late(Some(new)) => self.wait(),
            _ if self.is_changed() => self.change_in_place(color, new),
            _ if self.seen.incoming == Incoming::Running => self.wait(),
            Some(_) => self.give_up_or_poll(color, new),
            None if !self.is_late(Some(new)) => self.wait(),
            None if has_run => self.finish(color, new),
            None => {
                self.enter(Stage::Initializing, JobState::Failing);
                let why = format!("{} is suspended, since {}", new.name(), self.not_ready(new));
                self.fail(&Problem::new(Reason::TransitionAborted, why));
                Next::Again
            }
        }
    }

    fn retire_after_delay(&mut self, color: Color) -> Next {
        let Some(since) = self.status.ready_since() else {
            self.status.deployment_ready_timestamp = iso_time(self.seen.now);
            return Next::Again;
        };
        match u64::try_from(since + millis(self.conf.get(options::DELETION_DELAY)) - self.seen.now) {
            Ok(left @ 1..) => Next::Wait(Duration::from_millis(left)),
            _ => self.retire(color),
        }
    }

    /// Deletes the old FlinkDeployment, once the Ingress leads to the new one.
    fn retire(&mut self, color: Color) -> Next {
        self.serving = Some(color);
        self.remove(color.other()).unwrap_or(Next::Again)
    }

    fn finish(&mut self, color: Color, new: &Workload) -> Next {
        let state = if new.is_at_rest() { Some(JobState::Suspended) } else { new.status.job_status.state };
        self.enter(Stage::Active(color), state.unwrap_or(JobState::Reconciling));
        self.serving = Some(color);
        self.notes.push(Note::normal(Reason::Transition, format!("{} is active", new.name())));
        Next::Again
    }

    /// A FlinkDeployment gets the whole grace period, even if the operator was down before it created that.
    fn is_late(&self, new: Option<&Workload>) -> bool {
        let own = new.map(|it| it.created() + millis(self.conf.get(options::ABORT_GRACE)));
        self.status.deadline().max(own).is_none_or(|it| self.seen.now > it)
    }

    fn poll(&self) -> Next {
        Next::Wait(self.conf.get(options::TRANSITION_INTERVAL).clamp(SHORTEST_INTERVAL, POLL))
    }

    fn give_up_or_poll(&mut self, color: Color, new: &Workload) -> Next {
        let has_failed = new.has_failed() && !self.conf.get(options::RESTART_FAILED);
        if has_failed || self.is_late(Some(new)) {
            self.give_up(color, &self.not_ready(new))
        } else {
            self.poll()
        }
    }

    fn give_up(&mut self, color: Color, cause: &str) -> Next {
        self.enter(Stage::Active(color.other()), JobState::Failing);
        let why = format!(
            "{} is given up and {} stays active, since {cause}",
            self.name(color),
            self.name(color.other())
        );
        self.fail(&Problem::new(Reason::TransitionAborted, why));
        Next::Again
    }

    /// It may be about to be deleted, so this is all that its user will learn.
    fn not_ready(&self, new: &Workload) -> String {
        let late = || format!("it did not become ready within {}", options::ABORT_GRACE.key);
        let what = if new.has_failed() { "its job failed".into() } else { late() };
        new.error().or(self.seen.obstacle.clone()).map_or(what.clone(), |cause| format!("{what}: {cause}"))
    }
}
