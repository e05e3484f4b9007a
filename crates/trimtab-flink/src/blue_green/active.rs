//! Outside a transition: the first deployment, and what a change of the template calls for.

use super::{Command, Next, Planner, child, conf_of};
use crate::{
    api::{Color, Desired, JobState, Note, Problem, Reason, STARTED, Spec, Stage, Workload, is_redeploy},
    config::options::{CHECKPOINT_DIR, SAVEPOINT_DIR},
    diff::{self, Change},
};

impl Planner<'_> {
    pub(super) fn initialize(&mut self) -> Next {
        // Only a resource that has lost its status finds a standby here.
        let is_spare = |it: &Workload| it.is_deleting() || it.spec.is_standby();
        let spare = Color::BOTH.into_iter().find(|color| self.child(*color).is_some_and(is_spare));
        if let Some(next) = spare.and_then(|color| self.remove(color)) {
            return next;
        }
        let (color, child) = match Color::BOTH.map(|color| self.child(color)) {
            [None, None] => return self.deploy_first(),
            [Some(child), None] => (Color::Blue, child),
            [None, Some(child)] => (Color::Green, child),
            [Some(_), Some(_)] => {
                let [blue, green] = Color::BOTH.map(|color| self.name(color));
                let why = format!(
                    "both {blue} and {green} exist, and no status says which is active; delete the one with the older state"
                );
                return self.hold(&Problem::new(Reason::RestoreFailed, why));
            }
        };
        if child.is_running() {
            self.enter(Stage::Active(color), JobState::Running);
            Next::Again
        } else if self.is_changed() {
            self.change_in_place(color, child)
        } else if child.spec.is_suspended() {
            self.stay_failed();
            self.idle()
        } else {
            let spec = child.spec.with(Desired::Suspended, child.spec.upgrade_mode());
            self.act(Command::Update(color, child.with_spec(spec).into()))
        }
    }

    fn deploy_first(&mut self) -> Next {
        if self.target.is_suspended() {
            (self.status.job_status.state, self.status.error) = (Some(JobState::Suspended), None);
            self.status.last_reconciled_spec = None;
            self.idle()
        } else if self.is_stateful() && self.object.is_marked_started() {
            let why = format!(
                "the job has been started before, but no status says where its state is; \
                set initialSavepointPath to its newest snapshot, and then remove the annotation {STARTED}"
            );
            self.hold(&Problem::new(Reason::RestoreFailed, why))
        } else if self.is_changed() {
            self.deploy(Color::Blue)
        } else {
            self.stay_failed();
            self.idle()
        }
    }

    /// Starts the target from its own `initialSavepointPath`, with nothing to take over from.
    fn deploy(&mut self, color: Color) -> Next {
        self.begin(Stage::TransitioningTo(color));
        self.notes.push(Note::normal(Reason::Transition, format!("{} is created", self.name(color))));
        let child = child::new(self.object, color, &self.target, self.target.initial_path());
        self.act(Command::Create(color, child.into()))
    }

    /// Keeps the error of a spec that was given up, or says so again if another error has replaced it since.
    fn stay_failed(&mut self) {
        if !self.has_given_up() {
            let why = "this spec has been given up; change it, or its restartNonce, to try again";
            self.fail(&Problem::new(Reason::TransitionAborted, why));
        }
    }

    pub(super) fn active(&mut self, color: Color) -> Next {
        let Some(child) = self.kept(color) else { return self.replace_missing(color) };
        self.serving = Some(color);
        let is_changed = self.is_changed();
        // One that was given up and can process nothing stays until its name is needed, so that its log can be read.
        let is_inert = |it: &Workload| it.is_abandoned() || it.spec.is_standby() && it.has_failed();
        let may_stay = self.child(color.other()).is_some_and(is_inert);
        if (!may_stay || is_changed || child.is_handing_over())
            && let Some(next) = self.remove(color.other())
        {
            return next;
        }
        if is_changed {
            return self.change(color, child);
        }
        if child.is_handing_over() {
            return self.act(Command::Update(color, child.handing_over(false).into()));
        }
        // Without an error, a difference is the work of a mutating webhook.
        if self.status.has_error() && self.restarts(color, child) {
            self.stay_failed();
        } else {
            let state =
                if child.is_at_rest() { Some(JobState::Suspended) } else { child.status.job_status.state };
            self.status.job_status.state = state.or(Some(JobState::Reconciling));
            self.status.error = child.status.error.clone().filter(|it| !it.is_empty());
        }
        self.idle()
    }

    /// The active FlinkDeployment has been deleted, and its state with it.
    fn replace_missing(&mut self, color: Color) -> Next {
        if let Some(other) = self.kept(color.other()).filter(|it| !it.is_abandoned()) {
            if other.spec.is_standby() {
                return self.act(Command::Delete(color.other()));
            }
            self.enter(Stage::Active(color.other()), JobState::Reconciling);
            return Next::Again;
        }
        if let Some(next) = self.remove(color) {
            return next;
        }
        if !self.is_stateful() || self.recorded.as_ref().is_some_and(|it| is_redeploy(it, &self.target)) {
            return self.deploy(color);
        }
        self.record();
        let why = format!(
            "the FlinkDeployment {} has been deleted; a manual restore is needed: \
            set initialSavepointPath and a new savepointRedeployNonce",
            self.name(color)
        );
        self.hold(&Problem::new(Reason::RestoreFailed, why))
    }

    /// The target as the spec of an existing FlinkDeployment. A savepoint that a transition gave it stays.
    fn spec_for(&self, color: Color, child: &Workload) -> Spec {
        let had_users_path =
            self.recorded.as_ref().is_some_and(|it| it.initial_path() == child.spec.initial_path());
        let takes_users_path =
            had_users_path || child.spec.initial_path().is_none() || is_redeploy(&child.spec, &self.target);
        let path = if takes_users_path { self.target.initial_path() } else { child.spec.initial_path() };
        child::new(self.object, color, &self.target, path).spec
    }

    /// Whether the target would restart or rescale this FlinkDeployment's job.
    fn restarts(&self, color: Color, child: &Workload) -> bool {
        diff::between(&child.spec, &self.spec_for(color, child)).change > Change::Quiet
    }

    /// A job that does not run has nothing to keep running, so its own FlinkDeployment upgrades it.
    fn change(&mut self, color: Color, child: &Workload) -> Next {
        let old = conf_of(self.object, self.settings, color, &child.spec);
        let can_hand_over =
            !self.is_stateful() || [CHECKPOINT_DIR, SAVEPOINT_DIR].iter().all(|it| old.text(it).is_some());
        if !(self.restarts(color, child) && child.is_running() && can_hand_over) || self.target.is_suspended()
        {
            return self.change_in_place(color, child);
        }
        self.begin(if self.takes_state_of(child) {
            Stage::Savepointing(color)
        } else {
            Stage::TransitioningTo(color.other())
        });
        let (old, new) = (self.name(color), self.name(color.other()));
        self.notes
            .push(Note::normal(Reason::Transition, format!("the transition from {old} to {new} begins")));
        Next::Again
    }

    pub(super) fn change_in_place(&mut self, color: Color, child: &Workload) -> Next {
        let changed = child.with_spec(self.spec_for(color, child));
        self.begin(Stage::TransitioningTo(color));
        self.notes.push(Note::normal(Reason::SpecChanged, format!("{} is given the new spec", child.name())));
        self.act(Command::Update(color, changed.into()))
    }
}
