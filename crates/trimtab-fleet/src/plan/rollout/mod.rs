//! Which members get a revision next. All that it knows is in the registration's status and the installations, so a
//! hub that restarts decides as the last one would have.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;

use crate::api::rules::{Rules, WaveRules};
use crate::api::{
    Assignment, ControllerInstallation, FailedMember, FailureReason, Phase, RolloutStatus, Status, Strategy,
    WaveStatus,
    names::{HEALTHY, INSTALLATION_FAILED, INSTALLED, PROGRESSING, VALID},
};

const MAX_FAILED_LISTED: usize = 20;

/// What an agent has reported about the revision that it was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Report {
    NotReady,
    /// With a mark that changes at each lapse.
    Ready(String),
    Failed(FailureReason),
}

impl Report {
    pub(crate) fn of(installation: &ControllerInstallation) -> Self {
        let status = installation.status.as_ref().filter(|it| it.observed_revision.is_some());
        let Some(status) = status.filter(|it| it.observed_revision.as_deref() == installation.revision())
        else {
            return Self::NotReady;
        };
        let conditions = &status.conditions;
        if conditions.status(VALID) == Some(Status::False) {
            Self::Failed(FailureReason::NotValid)
        } else if conditions.get(INSTALLED).is_some_and(|it| it.reason == INSTALLATION_FAILED) {
            Self::Failed(FailureReason::NotInstalled)
        } else if installation.is_ready() {
            let times =
                [HEALTHY, PROGRESSING].map(|it| conditions.get(it).map(|it| &it.last_transition_time));
            Self::Ready(super::hash(json!(times)))
        } else {
            Self::NotReady
        }
    }
}

pub(crate) struct Member<'a> {
    pub(crate) name: &'a str,
    pub(crate) labels: &'a BTreeMap<String, String>,
    pub(crate) is_reachable: bool,
    pub(crate) assignment: Option<Assignment>,
    pub(crate) report: Report,
    /// Whether release 0.1.0, which had no revisions, installed the deployment as it is now.
    pub(crate) has_latest_unrecorded: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    /// Skipped by name, or unreachable: it is not updated, and the rollout does not wait for it.
    Skipped,
    Changing,
    Done,
    Failed(FailureReason),
}

impl Member<'_> {
    fn runs(&self, revision: &str) -> bool {
        self.assignment.as_ref().is_some_and(|it| it.revision == revision)
    }

    fn assign(&mut self, revision: &str, now: Timestamp) {
        if !self.runs(revision) {
            let at = MicroTime(now);
            self.assignment =
                Some(Assignment { revision: revision.into(), at, healthy_since: None, healthy_mark: None });
            self.report = Report::NotReady;
        }
    }

    /// Records when the member became healthy. Returns the stage, and the time until it changes without an event.
    fn judge(&mut self, target: &str, rules: &Rules, wave: &WaveRules, now: Timestamp) -> (Stage, Duration) {
        let left = |span: Duration, since: &MicroTime| {
            span.saturating_sub(now.duration_since(since.0).try_into().unwrap_or_default())
        };
        let changing_for = |left: Duration, then| match left {
            Duration::ZERO => (then, Duration::MAX),
            left => (Stage::Changing, left),
        };
        let Some(assignment) = self.assignment.as_mut().filter(|it| it.revision == target) else {
            return (if self.is_reachable { Stage::Waiting } else { Stage::Skipped }, Duration::MAX);
        };
        let reason = match &self.report {
            // The new revision may be what disconnected the member.
            _ if !self.is_reachable => FailureReason::Lost,
            Report::Failed(reason) => *reason,
            Report::NotReady if assignment.healthy_since.is_some() => FailureReason::TurnedUnhealthy,
            Report::NotReady => {
                let late = Stage::Failed(FailureReason::DeadlineExceeded);
                return changing_for(left(rules.progress_deadline, &assignment.at), late);
            }
            Report::Ready(mark) => {
                if assignment.healthy_mark.replace(mark.clone()).as_ref() != Some(mark) {
                    assignment.healthy_since = None;
                }
                let since = assignment.healthy_since.get_or_insert(MicroTime(now));
                return changing_for(left(wave.min_healthy_time, since), Stage::Done);
            }
        };
        assignment.healthy_mark = None;
        (Stage::Failed(reason), Duration::MAX)
    }
}

pub(crate) struct Outcome {
    pub(crate) status: RolloutStatus,
    /// When time alone may change the outcome.
    pub(crate) requeue_after: Option<Duration>,
}

/// Updates the assignments of `members`, sorted by name. `latest` is the deployment's revision, or its error.
pub(crate) fn advance(
    strategy: &Strategy,
    latest: Result<&str, String>,
    old: &RolloutStatus,
    members: &mut [Member<'_>],
    now: Timestamp,
) -> Outcome {
    let mut status = RolloutStatus {
        latest: latest.as_deref().ok().or(old.latest.as_deref()).map(String::from),
        stable: old.stable.clone(),
        previous: old.previous.clone(),
        ..RolloutStatus::default()
    };
    let roll_back = strategy.roll_back.as_ref().filter(|it| Some(&it.from) == status.latest.as_ref());
    status.target = roll_back.map(|it| it.to.clone()).or_else(|| status.latest.clone());
    if let Ok(latest) = latest {
        for member in members.iter_mut().filter(|it| it.has_latest_unrecorded && it.assignment.is_none()) {
            member.assign(latest, now);
            status.stable.get_or_insert_with(|| latest.into());
        }
    }
    let (target, mut requeue_after) = (status.target.clone().unwrap_or_default(), None);
    let rules = latest.and_then(|_| Rules::of(strategy));
    if let Some(rules) = rules.as_ref().ok().filter(|_| status.stable != status.target) {
        requeue_after = spread(&target, rules, &mut status, members, now);
    }
    // The stable revision has proved itself, so a return to it is not staged.
    let is_complete = status.stable.is_some() && status.stable == status.target;
    if let Some(stable) = &status.stable {
        let due = members.iter_mut().filter(|it| is_complete || it.assignment.is_none());
        due.for_each(|member| member.assign(stable, now));
    }
    status.members = count(members.iter());
    status.updated = count(members.iter().filter(|it| it.runs(&target)));
    if let Err(mistake) = rules {
        (status.phase, status.message) = (Phase::Invalid, crate::api::bounded(&mistake).into());
    } else if is_complete {
        let back = if status.is_rolled_back() { "rolled back to" } else { "given" };
        (status.phase, status.waves, status.failed) = (Phase::Complete, Vec::new(), Vec::new());
        status.message = format!("Every member has been {back} revision {target}.");
    }
    Outcome { status, requeue_after }
}

fn count(items: impl Iterator) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}

/// One wave's members, by their places among all.
struct WaveMembers<'a> {
    rules: &'a WaveRules,
    stages: Vec<(usize, Stage)>,
}

impl WaveMembers<'_> {
    fn at(&self, stage: Stage) -> impl Iterator<Item = usize> {
        self.stages.iter().filter(move |(_, it)| *it == stage).map(|(member, _)| *member)
    }

    /// A wave of which no member can be reached has proved nothing.
    fn is_over(&self, is_last: bool, is_skipped: impl Fn(usize) -> bool) -> bool {
        let is_unreachable =
            self.stages.iter().all(|&(it, stage)| stage == Stage::Skipped && !is_skipped(it));
        self.stages.iter().all(|(_, stage)| !matches!(stage, Stage::Waiting | Stage::Changing))
            && (is_last || !is_unreachable || self.stages.is_empty())
    }
}

/// Gives `target` to the members whose turn has come, and makes it the stable revision once all are done.
fn spread(
    target: &str,
    rules: &Rules,
    status: &mut RolloutStatus,
    members: &mut [Member<'_>],
    now: Timestamp,
) -> Option<Duration> {
    let skipped: Vec<_> = members.iter().map(|it| rules.skips(target, it.name)).collect();
    let mut waves: Vec<_> =
        rules.waves.iter().map(|rules| WaveMembers { rules, stages: Vec::new() }).collect();
    let (mut soonest, mut failed) = (Duration::MAX, Vec::new());
    for (index, member) in members.iter_mut().enumerate() {
        let Some(wave) = waves.iter_mut().find(|it| it.rules.selector.matches(member.labels)) else {
            continue;
        };
        let (stage, left) = member.judge(target, rules, wave.rules, now);
        let stage = if skipped[index] && stage != Stage::Done { Stage::Skipped } else { stage };
        if let Stage::Failed(reason) = stage {
            failed.push(FailedMember { member: member.name.into(), reason });
        }
        soonest = soonest.min(left);
        wave.stages.push((index, stage));
    }
    let is_proved = waves.iter().any(|wave| wave.at(Stage::Done).next().is_some());
    let last = waves.len() - 1;
    let current = waves.iter().enumerate().find(|(at, it)| !it.is_over(*at == last, |it| skipped[it]));
    (status.phase, status.message) = match (current, failed.first()) {
        (_, Some(first)) if failed.len() > rules.max_failures.floor(members.len()) => {
            let others = if failed.len() > 1 {
                format!(" {} members have failed.", failed.len())
            } else {
                String::new()
            };
            (
                Phase::Halted,
                format!("Revision {target} is halted: {} {}.{others}", first.member, first.reason),
            )
        }
        (None, _) if is_proved => {
            status.previous = status.stable.replace(target.into());
            return None;
        }
        _ if rules.is_paused => (Phase::Paused, format!("Revision {target} is paused.")),
        (None, _) => (Phase::Progressing, format!("Revision {target} waits for a member that can take it.")),
        (Some((_, wave)), _) => {
            let most = if is_proved || !rules.has_canary {
                wave.rules.max_concurrent.ceil(wave.stages.len())
            } else {
                1
            };
            let room = most.saturating_sub(wave.at(Stage::Changing).count());
            let mut waiting: Vec<_> = wave.at(Stage::Waiting).collect();
            // First the members on an abandoned revision, then the healthy ones, where a failure would be informative.
            waiting.sort_by_key(|&it| {
                let Member { assignment, report, .. } = &members[it];
                let is_stranded =
                    assignment.as_ref().is_some_and(|it| Some(&it.revision) != status.stable.as_ref());
                (!is_stranded, !matches!(report, Report::Ready(_)))
            });
            for &index in waiting.iter().take(room) {
                members[index].assign(target, now);
                soonest = soonest.min(rules.progress_deadline);
            }
            let is_unreachable = wave.at(Stage::Skipped).count() == wave.stages.len();
            let obstacle = if is_unreachable { ", of which no member can be reached" } else { "" };
            (Phase::Progressing, format!("Revision {target} is in the wave {:?}{obstacle}.", wave.rules.name))
        }
    };
    status.waves =
        waves.iter().filter(|it| !it.stages.is_empty()).map(|it| summary(it, members, target)).collect();
    failed.truncate(MAX_FAILED_LISTED);
    status.failed = failed;
    Some(soonest).filter(|it| *it != Duration::MAX)
}

fn summary(wave: &WaveMembers<'_>, members: &[Member<'_>], target: &str) -> WaveStatus {
    WaveStatus {
        name: wave.rules.name.clone(),
        members: count(wave.stages.iter()),
        updated: count(wave.stages.iter().filter(|(it, _)| members[*it].runs(target))),
        done: count(wave.at(Stage::Done)),
        failed: count(wave.stages.iter().filter(|(_, it)| matches!(it, Stage::Failed(_)))),
    }
}
