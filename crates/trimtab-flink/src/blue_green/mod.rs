//! The next step for a FlinkBlueGreenDeployment, as a pure function of it and its two FlinkDeployments.
//!
//! The controller executes a plan's command, then saves its status, and plans again. A crash between the two is safe,
//! since the FlinkDeployments themselves show how far a transition has come: see [`transition`].

mod active;
mod child;
#[cfg(test)]
mod tests;
mod transition;

use std::time::Duration;

use crate::{
    api::{
        BlueGreen, BlueGreenStatus, COLOR, Color, JobState, Note, Problem, Reason, Spec, Stage, Workload,
        iso_time, json_name,
    },
    config::{
        Conf,
        effective::Effective,
        options,
        settings::{SHORTEST_INTERVAL, Settings},
        values::millis,
    },
    diff,
    rest::{Operation, Request},
    validate::{self, FieldError},
};

#[derive(Clone, Default)]
pub struct Observed {
    /// In milliseconds since the epoch.
    pub now: i64,
    /// The source of new ids.
    pub random: u128,
    /// The FlinkDeployments with the names of the two colors.
    pub children: [Option<Workload>; 2],
    /// What became of the request in the status, if Flink could be asked.
    pub savepoint: Option<Operation>,
    /// What Flink says of the incoming job, which its FlinkDeployment may not show yet.
    pub incoming: Incoming,
    /// Why the incoming cluster's pods do not run, as they tell it.
    pub obstacle: Option<String>,
    /// Why the last command failed. It is not repeated in this reconcile.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Incoming {
    #[default]
    Unknown,
    /// Its job has been submitted, and waits only for TaskManagers that are held back.
    StandingBy,
    Running,
    /// It has completed a checkpoint, so it may have committed output.
    HasCheckpointed,
}

#[derive(Debug)]
pub struct Plan {
    pub next: Next,
    pub status: BlueGreenStatus,
    /// Where the Ingress is to lead, before the command is executed. `None` leaves it as it is.
    pub serving: Option<Color>,
    /// Events to record once the status is saved.
    pub notes: Vec<Note>,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Act(Command),
    Again,
    Wait(Duration),
}

#[derive(Debug, PartialEq)]
pub enum Command {
    Create(Color, Box<Workload>),
    /// Replace its spec and metadata.
    Update(Color, Box<Workload>),
    Delete(Color),
    Request(Color, Request),
}

struct Planner<'a> {
    object: &'a BlueGreen,
    settings: &'a Settings,
    seen: &'a Observed,
    /// The user's template, or the recorded one while the user's is invalid or must wait.
    target: Spec,
    recorded: Option<Spec>,
    /// The target's configuration, with the resource's own laid over it.
    conf: Effective,
    status: BlueGreenStatus,
    serving: Option<Color>,
    notes: Vec<Note>,
}

/// The configuration of a FlinkDeployment of this color and spec.
fn conf_of(object: &BlueGreen, settings: &Settings, color: Color, spec: &Spec) -> Effective {
    Effective::of_cluster(settings, object.namespace(), &color.child_of(object.name()), spec)
}

pub fn validate(object: &BlueGreen, settings: &Settings) -> Result<(), FieldError> {
    let template = &object.spec.template.spec;
    let child = Workload { spec: template.clone(), ..child::new(object, Color::Green, template, None) };
    validate::blue_green(object, &child, &conf_of(object, settings, Color::Green, template))
}

pub fn plan(object: &BlueGreen, settings: &Settings, seen: &Observed) -> Plan {
    let (recorded, invalid) = (object.status.recorded(), validate(object, settings).err());
    let target =
        recorded.clone().filter(|_| invalid.is_some()).unwrap_or_else(|| object.spec.template.spec.clone());
    let mut conf = conf_of(object, settings, Color::Green, &target);
    let own = object.spec.configuration.iter().flatten().filter(|(key, _)| options::is_blue_green_key(key));
    conf.conf.overlay(&own.collect::<Conf>());
    let (status, stage) = (object.status.clone(), object.status.stage());
    let mut planner =
        Planner { object, settings, seen, target, recorded, conf, status, serving: None, notes: Vec::new() };
    planner.status.blue_green_state = Some(stage);
    let invalid = invalid.map(|it| Problem::new(Reason::ValidationError, it.to_string()));
    let next = match (&invalid, stage.incoming()) {
        (Some(problem), _) if planner.recorded.is_none() => planner.hold(problem),
        (_, incoming) => planner.claim_children().unwrap_or_else(|| match (stage, incoming) {
            (_, Some(color)) => planner.transition(color),
            (Stage::Initializing, _) => planner.initialize(),
            _ => planner.active(stage.color()),
        }),
    };
    let Planner { mut status, serving, mut notes, conf, .. } = planner;
    status.error = invalid.map(|it| it.to_json(&conf)).or(status.error);
    if let Some(error) = status.error.as_ref().filter(|it| object.status.error.as_ref() != Some(it)) {
        let (reason, message) = Problem::parse(error);
        notes.push(Note::warning(reason.unwrap_or(Reason::Error), message));
    }
    Plan { next, status, serving, notes }
}

impl<'a> Planner<'a> {
    fn child(&self, color: Color) -> Option<&'a Workload> {
        self.seen.children[color as usize].as_ref()
    }

    /// That FlinkDeployment, unless it is being deleted.
    fn kept(&self, color: Color) -> Option<&'a Workload> {
        self.child(color).filter(|it| !it.is_deleting())
    }

    fn name(&self, color: Color) -> String {
        color.child_of(self.object.name())
    }

    /// Nothing is done while a FlinkDeployment of either name is not ours. One from a backup has no owner.
    fn claim_children(&mut self) -> Option<Next> {
        let owner = self.object.as_owner();
        let owners = |it: &Workload| it.metadata.owner_references.clone().unwrap_or_default();
        let is_foreign = |it: &&Workload| owners(it).iter().all(|it| it.uid != owner.uid);
        let (color, child) =
            Color::BOTH.into_iter().find_map(|it| Some((it, self.child(it).filter(is_foreign)?)))?;
        if child.is_deleting() {
            return Some(self.wait());
        }
        if !owners(child).is_empty() || child.label(COLOR) != Some(&json_name(color)) {
            let why =
                format!("the FlinkDeployment {} exists, and does not belong to this resource", child.name());
            return Some(self.hold(&Problem::new(Reason::Error, why)));
        }
        let mut adopted = child.clone();
        adopted.metadata.owner_references = Some(vec![owner]);
        Some(self.act(Command::Update(color, adopted.into())))
    }

    fn is_changed(&self) -> bool {
        self.recorded.as_ref().is_none_or(|it| !diff::is_same(it, &self.target))
    }

    fn record(&mut self) {
        if self.is_changed() {
            self.status.last_reconciled_spec = Some(self.object.to_record());
            self.status.last_reconciled_timestamp = iso_time(self.seen.now);
        }
    }

    fn is_stateful(&self) -> bool {
        self.conf.keeps_state(&self.target)
    }

    fn restart_grace_period(&mut self) {
        self.status.abort_timestamp = iso_time(self.seen.now + millis(self.conf.get(options::ABORT_GRACE)));
    }

    /// Begins to act on the target.
    fn begin(&mut self, stage: Stage) {
        self.record();
        self.enter(stage, JobState::Reconciling);
        self.restart_grace_period();
    }

    fn enter(&mut self, stage: Stage, job: JobState) {
        let status = &mut self.status;
        (status.blue_green_state, status.job_status.state, status.error) = (Some(stage), Some(job), None);
        (status.abort_timestamp, status.deployment_ready_timestamp) = (iso_time(0), iso_time(0));
        status.savepoint_trigger_id = None;
    }

    /// After a failed command, it undoes this step's changes to the status, and waits.
    fn act(&mut self, command: Command) -> Next {
        let Some(failure) = &self.seen.failure else { return Next::Act(command) };
        let status = &self.object.status;
        self.status = BlueGreenStatus { blue_green_state: Some(status.stage()), ..status.clone() };
        self.notes.clear();
        if !self.has_given_up() {
            self.status.error = Some(Problem::new(Reason::Error, failure).to_json(&self.conf));
        }
        self.wait()
    }

    /// Whether the stored error is about a transition that was given up. The Java operator's has no reason.
    fn has_given_up(&self) -> bool {
        let error = self.object.status.error.as_deref().filter(|it| !it.is_empty());
        error.is_some_and(|it| matches!(Problem::parse(it).0, None | Some(Reason::TransitionAborted)))
    }

    /// The next step in deleting a FlinkDeployment, or `None` once it is gone.
    fn remove(&mut self, color: Color) -> Option<Next> {
        Some(if self.child(color)?.is_deleting() { self.wait() } else { self.act(Command::Delete(color)) })
    }

    fn wait(&self) -> Next {
        Next::Wait(self.conf.get(options::TRANSITION_INTERVAL).max(SHORTEST_INTERVAL))
    }

    fn idle(&self) -> Next {
        Next::Wait(self.conf.get(options::RECONCILE_INTERVAL).max(SHORTEST_INTERVAL))
    }

    fn fail(&mut self, problem: &Problem) {
        (self.status.job_status.state, self.status.error) =
            (Some(JobState::Failing), Some(problem.to_json(&self.conf)));
    }

    fn hold(&mut self, problem: &Problem) -> Next {
        self.fail(problem);
        self.idle()
    }
}
