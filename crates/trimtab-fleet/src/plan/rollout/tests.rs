//! Rollouts over made-up members and a made-up clock.

use std::{collections::BTreeMap, sync::LazyLock};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Member, Report, advance};
use crate::api::{FailureReason, Phase, RolloutStatus, Strategy};

static EARLY: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| [("ring".into(), "early".into())].into());
static LATE: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| [("ring".into(), "late".into())].into());

/// Only what the API server would hold passes from one step to the next, so each step is that of a new hub.
struct Fleet {
    members: Vec<Member<'static>>,
    strategy: Strategy,
    status: RolloutStatus,
    second: i64,
}

impl Fleet {
    /// Every member runs `old`. The first `early` have the label `ring=early`.
    fn new(size: usize, early: usize, strategy: Value) -> Self {
        let member = |number| Member {
            name: format!("m{number:04}").leak(),
            labels: if number < early { &EARLY } else { &LATE },
            is_reachable: true,
            assignment: None,
            report: Report::NotReady,
            has_latest_unrecorded: false,
        };
        let status = RolloutStatus { stable: Some("old".into()), ..RolloutStatus::default() };
        let strategy = serde_json::from_value(strategy).unwrap();
        let mut fleet = Self { members: (0..size).map(member).collect(), strategy, status, second: 0 };
        fleet.run("old", 1, ready);
        fleet
    }

    fn step(&mut self, latest: &str) {
        let now = Timestamp::from_second(self.second).unwrap();
        self.status = advance(&self.strategy, Ok(latest), &self.status, &mut self.members, now).status;
    }

    /// Steps of five seconds, after each of which the agents report. Gives how many were updated, at each change.
    fn run(&mut self, latest: &str, steps: usize, report: impl Fn(&str, &str) -> Report) -> Vec<u32> {
        let mut updated = Vec::new();
        for _ in 0..steps {
            self.step(latest);
            updated.push(self.status.updated);
            self.second += 5;
            for member in &mut self.members {
                let revision = member.assignment.as_ref().map(|it| &it.revision);
                member.report = revision.map_or(Report::NotReady, |it| report(member.name, it));
            }
        }
        updated.dedup();
        updated
    }

    fn on(&self, revision: &str) -> usize {
        self.members.iter().filter(|it| it.runs(revision)).count()
    }
}

fn ready(_: &str, _: &str) -> Report {
    Report::Ready("a".into())
}

fn bad_is(report: Report) -> impl Fn(&str, &str) -> Report {
    move |member, revision| if revision == "bad" { report.clone() } else { ready(member, revision) }
}

fn waves(more: &Value) -> Value {
    let mut strategy = json!({ "waves": [{ "name": "early", "seedSelector": { "matchLabels": { "ring": "early" } }, "maxConcurrent": "100%" }] });
    json_patch::merge(&mut strategy, more);
    strategy
}

#[test]
fn by_default_one_member_goes_first_and_then_a_quarter_at_a_time() {
    let mut fleet = Fleet::new(1000, 0, json!({}));
    assert_eq!(fleet.run("new", 40, ready), [1, 251, 501, 751, 1000]);
    assert_eq!((fleet.status.phase, fleet.status.previous.as_deref()), (Phase::Complete, Some("old")));
}

#[test]
fn a_bad_revision_stays_in_the_first_wave_however_it_fails() {
    for (strategy, reached) in [(json!({}), 1), (waves(&json!({})), 10)] {
        for (report, reason) in [
            (Report::NotReady, FailureReason::DeadlineExceeded),
            (Report::Failed(FailureReason::NotValid), FailureReason::NotValid),
        ] {
            let mut fleet = Fleet::new(1000, 10, strategy.clone());
            assert_eq!(fleet.run("bad", 125, bad_is(report)), [reached]);
            assert_eq!((fleet.status.phase, fleet.status.failed[0].reason), (Phase::Halted, reason));
        }
    }
}

#[test]
fn health_must_last_without_a_lapse_even_one_that_the_hub_did_not_see() {
    let mut fleet = Fleet::new(5, 0, json!({}));
    for spell in 0..10 {
        assert_eq!(fleet.run("bad", 3, bad_is(Report::Ready(spell.to_string()))), [1]);
    }
    fleet.run("bad", 2, bad_is(Report::NotReady));
    assert_eq!(fleet.status.failed[0].reason, FailureReason::TurnedUnhealthy);
    assert_eq!(fleet.run("bad", 30, ready), [1, 3, 5]);
}

#[test]
fn a_member_that_falls_silent_after_the_change_halts_it_and_one_that_was_silent_before_is_passed() {
    let mut fleet = Fleet::new(4, 0, json!({}));
    fleet.members[0].is_reachable = false;
    fleet.step("new");
    fleet.members[1].is_reachable = false;
    assert_eq!(fleet.run("new", 20, ready), [1]);
    assert_eq!(fleet.status.message, "Revision new is halted: m0001 has stopped sending heartbeats.");
    fleet.members[1].is_reachable = true;
    fleet.run("new", 20, ready);
    assert_eq!((fleet.status.phase, fleet.on("new")), (Phase::Complete, 4));
}

#[test]
fn a_wave_that_cannot_be_reached_is_waited_for_until_it_is_skipped() {
    let mut fleet = Fleet::new(4, 1, waves(&json!({})));
    fleet.members[0].is_reachable = false;
    assert_eq!(fleet.run("new", 20, ready), [0]);
    fleet.strategy.skip = serde_json::from_value(json!({ "revision": "new", "members": ["m0000"] })).unwrap();
    assert_eq!(fleet.run("new", 20, ready), [1, 2, 3, 4]);
}

#[test]
fn failures_within_the_allowance_hold_nobody_up() {
    let one_fails = |member: &str, _: &str| {
        if member == "m0001" { Report::Failed(FailureReason::NotInstalled) } else { ready("", "") }
    };
    let phases = [json!(0), json!("10%")].map(|most| {
        let mut fleet = Fleet::new(10, 2, waves(&json!({ "maxFailures": most })));
        fleet.run("new", 40, one_fails);
        (fleet.status.phase, fleet.on("new"))
    });
    assert_eq!(phases, [(Phase::Halted, 2), (Phase::Complete, 10)]);
}

#[test]
fn a_rollback_is_at_once_during_a_rollout_and_staged_after_one() {
    let mut fleet = Fleet::new(8, 2, waves(&json!({ "maxConcurrent": 3 })));
    fleet.run("bad", 5, bad_is(Report::NotReady));
    fleet.strategy.roll_back = fleet.status.roll_back().ok();
    assert_eq!(fleet.run("bad", 2, ready), [8]);
    assert_eq!((fleet.on("old"), fleet.status.roll_back()), (8, Err("it is already rolled back")));
    assert_eq!(fleet.run("new", 30, ready), [2, 5, 8]);
    fleet.strategy.roll_back = fleet.status.roll_back().ok();
    assert_eq!((fleet.run("new", 30, ready), fleet.on("old")), (vec![2, 5, 8], 8));
}

#[test]
fn a_new_member_starts_with_the_stable_revision_and_a_fix_goes_first_to_the_broken() {
    let mut fleet = Fleet::new(4, 0, json!({}));
    fleet.members[0].report = Report::NotReady;
    fleet.step("bad");
    fleet.members[3].assignment = None;
    fleet.step("bad");
    assert_eq!([fleet.on("bad"), fleet.on("old")], [1, 3]);
    fleet.step("new");
    assert_eq!([fleet.on("bad"), fleet.on("new")], [0, 1]);
}

#[test]
fn a_mistake_in_the_strategy_moves_nobody() {
    for (strategy, mistake) in [
        (json!({ "maxConcurrent": 0 }), "maxConcurrent must be a number from 1"),
        (json!({ "maxFailures": "120%" }), "maxFailures must be"),
        (waves(&json!({ "minHealthyTime": "5 minutes" })), "minHealthyTime must be a time"),
        (
            json!({ "waves": [{ "name": "a", "seedSelector": { "matchLabels": { "a b": "c" } } }] }),
            "waves[0].seedSelector",
        ),
    ] {
        let mut fleet = Fleet::new(3, 1, strategy);
        assert_eq!((fleet.run("new", 3, ready), fleet.status.phase), (vec![0], Phase::Invalid));
        assert!(fleet.status.message.contains(mistake), "{}", fleet.status.message);
    }
}

#[test]
fn whatever_the_members_do_no_more_change_at_once_than_allowed_and_no_wave_starts_early() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fleet = Fleet::new(12, 4, waves(&json!({ "maxConcurrent": 2, "minHealthyTime": "10s" })));
        let mut healthy_since = [None; 12];
        while fleet.status.stable.as_deref() != Some("new") && fleet.second < 2000 {
            fleet.strategy.paused = Some(random.u8(..5) == 0);
            for (member, since) in fleet.members.iter_mut().zip(&mut healthy_since) {
                let is_new = member.runs("new");
                let is_ready = random.u8(..30) > if since.is_some() { 0 } else { 15 };
                *since = since.or(Some(fleet.second)).filter(|_| is_new && is_ready);
                member.report = if is_ready { Report::Ready(format!("{since:?}")) } else { Report::NotReady };
            }
            let before = fleet.on("new");
            fleet.step("new");
            let done = |range: std::ops::Range<usize>| {
                healthy_since[range].iter().flatten().filter(|it| fleet.second - **it >= 10).count()
            };
            if fleet.on("new") > before.max(4) {
                assert_eq!((done(0..4), fleet.strategy.paused), (4, Some(false)), "seed {seed}");
                assert!(fleet.on("new") - done(0..12) <= 2, "seed {seed}");
            }
            fleet.second += 5;
        }
        assert_eq!(fleet.on("new"), 12, "seed {seed}");
    }
}
