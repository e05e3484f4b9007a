use std::collections::BTreeSet;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn state(seed: u64) -> WatchState {
    WatchState::new(Settings::default(), seed)
}

fn listed(seed: u64) -> WatchState {
    let mut state = state(seed);
    state.reached("7");
    state
}

fn failed(kind: FaultKind) -> Outcome {
    Outcome::Failed(Fault { kind, retry_after: None })
}

/// Ends the next step so, and returns the pause.
fn end(state: &mut WatchState, outcome: &Outcome, now: Instant) -> Duration {
    let step = state.step();
    state.ended(&step, outcome, Deferral::default(), now)
}

fn timeout(state: &mut WatchState) -> u64 {
    match state.step() {
        Step::Watch { from, seconds } if from == "7" => seconds,
        other => panic!("{other:?}"),
    }
}

#[test]
fn watches_that_start_together_ask_for_different_timeouts() {
    let timeouts: BTreeSet<_> = (0..100).map(|seed| timeout(&mut listed(seed))).collect();
    assert!(timeouts.len() > 50 && timeouts.iter().all(|seconds| (300..600).contains(seconds)));
}

#[test]
fn a_watch_that_closes_at_once_with_no_events_backs_off() {
    let pause = |lasted, events| end(&mut listed(1), &Outcome::Closed { lasted, events }, Instant::now());
    assert!(pause(SECOND / 2, false) >= SECOND * 6 / 10);
    assert_eq!([pause(SECOND / 2, true), pause(SECOND, false)], [Duration::ZERO; 2]);
}

#[test]
fn the_pause_doubles_from_800_ms_to_30_s_with_jitter_and_resets_after_two_calm_minutes() {
    let (mut state, mut now) = (state(1), Instant::now());
    let mut pauses = BTreeSet::new();
    for millis in [800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000, 30_000] {
        let (pause, full) =
            (end(&mut state, &failed(FaultKind::Disconnected), now), Duration::from_millis(millis));
        assert!(pause <= full && pause >= full * 3 / 4 && pauses.insert(pause), "{pause:?} for {full:?}");
        now += pause;
    }
    assert!(
        end(&mut state, &failed(FaultKind::Disconnected), now + BACKOFF_RESET) <= Duration::from_millis(800)
    );
}

#[test]
fn a_quiet_watch_is_left_to_time_out_within_30_s_until_it_has_events_again() {
    let (mut state, now) = (listed(1), Instant::now());
    end(&mut state, &Outcome::Quiet, now);
    end(&mut state, &Outcome::Closed { lasted: SECOND * 25, events: false }, now);
    assert!((20..=30).contains(&timeout(&mut state)));
    end(&mut state, &Outcome::Closed { lasted: SECOND * 25, events: true }, now);
    assert!(timeout(&mut state) >= 300);
}

#[test]
fn a_broken_connection_or_a_refusal_is_followed_by_a_probe_and_then_the_same_watch() {
    for fault in [FaultKind::Disconnected, FaultKind::Refused] {
        let (mut state, now) = (listed(1), Instant::now());
        end(&mut state, &failed(fault), now);
        assert_eq!(state.step(), Step::Probe);
        end(&mut state, &Outcome::Done, now);
        assert!(timeout(&mut state) >= 300);
    }
}

#[test]
fn a_resource_that_is_not_served_is_looked_for_slowly() {
    let (mut state, now) = (listed(1), Instant::now());
    let pauses: Vec<_> = (0..10).map(|_| end(&mut state, &failed(FaultKind::Absent), now)).collect();
    assert_eq!((pauses[9], state.version()), (ABSENT_POLL, None));
}

#[test]
fn a_list_with_no_version_is_never_resumed_from() {
    for outcome in [
        Outcome::Quiet,
        failed(FaultKind::Disconnected),
        Outcome::Closed { lasted: SECOND / 2, events: false },
        Outcome::Interrupted(Command::CatchUp),
    ] {
        let mut state = state(1);
        state.reached("");
        state.reached("9");
        end(&mut state, &outcome, Instant::now());
        assert!(matches!(state.step(), Step::Stream { .. }), "{outcome:?}");
    }
}

#[test]
fn the_defaults_find_a_dead_connection_within_45_s_and_confirm_silence_after_30() {
    let settings = Settings::default();
    assert!(settings.keepalive.idle + settings.keepalive.timeout <= SECOND * 45);
    assert_eq!((settings.confirm_after(), settings.stale_after), (SECOND * 30, SECOND * 90));
}

#[test]
fn only_a_catch_up_waits_and_only_for_a_list_that_is_under_way() {
    let now = Instant::now();
    for (state, begins, command, waits) in [
        (state(1), now, Command::CatchUp, true),
        (state(1), now, Command::Relist, false),
        (state(1), now + SECOND, Command::CatchUp, false),
        (listed(1), now, Command::CatchUp, false),
    ] {
        let mut deferral = state.deferral(begins);
        let interrupts = deferral.interrupts(command, now);
        assert_eq!((interrupts, deferral.is_deferred()), (!waits, waits), "{command:?} in {state:?}");
    }
}

#[test]
fn a_catch_up_that_waited_for_a_list_is_made_once_after_it() {
    let (mut state, now) = (state(1), Instant::now());
    let mut deferral = state.deferral(now);
    deferral.interrupts(Command::CatchUp, now);
    state.reached("7");
    state.ended(&Step::List { paged: true }, &Outcome::Done, deferral, now);
    assert_eq!(state.step(), Step::Probe);
    end(&mut state, &Outcome::Done, now);
    assert!(timeout(&mut state) >= 300);
}

#[test]
fn a_catch_up_that_waited_for_a_list_that_failed_leaves_the_pause_and_needs_no_probe() {
    let (mut state, now) = (state(1), Instant::now());
    let (step, mut deferral) = (state.step(), state.deferral(now));
    deferral.interrupts(Command::CatchUp, now);
    assert!(state.ended(&step, &failed(FaultKind::Disconnected), deferral, now) > Duration::ZERO);
    state.reached("7");
    assert!(timeout(&mut state) >= 300);
}

#[test]
fn when_the_server_is_back_watches_reconnect_spread_out_and_relist_within_two_seconds() {
    let mut delays = BTreeSet::new();
    for seed in 0..100 {
        let (mut state, now) = (listed(seed), Instant::now());
        for _ in 0..10 {
            end(&mut state, &failed(FaultKind::Disconnected), now);
        }
        let delay = end(&mut state, &Outcome::Recovered, now);
        let retries =
            [FaultKind::Expired, FaultKind::Throttled].map(|fault| end(&mut state, &failed(fault), now));
        assert!(delay + retries.iter().sum::<Duration>() < 2 * SECOND);
        delays.insert(delay.as_millis() / 100);
        let later: Vec<_> = (0..10).map(|_| end(&mut state, &failed(FaultKind::Throttled), now)).collect();
        assert!(later[9] > 20 * SECOND, "the backoff returns");
    }
    assert_eq!(delays.len(), 8);
}

#[test]
fn the_return_of_the_server_does_not_cut_a_retry_after_short() {
    let (mut state, now) = (listed(1), Instant::now());
    end(
        &mut state,
        &Outcome::Failed(Fault { kind: FaultKind::Throttled, retry_after: Some(9 * SECOND) }),
        now,
    );
    assert_eq!(end(&mut state, &Outcome::Recovered, now + SECOND), 8 * SECOND);
}

#[test]
fn a_watch_that_is_behind_is_listed_again_only_if_it_brings_nothing() {
    let (mut state, now) = (listed(1), Instant::now());
    for version in ["7", "8"] {
        state.reached(version);
        end(&mut state, &Outcome::Unproven, now);
        assert_eq!(state.step(), Step::Verify);
        end(&mut state, &Outcome::Behind, now);
        assert!(matches!(state.step(), Step::Watch { .. }));
    }
    end(&mut state, &Outcome::Unproven, now);
    assert_eq!(state.version(), None);
}
