//! Short histories, with times in seconds.

use std::time::Duration;

use super::{
    Verdict::{Full, Over, RacedMove, Within},
    *,
};

struct History {
    books: Books,
    start: Instant,
}

impl History {
    fn new() -> Self {
        Self { books: Books::default(), start: Instant::now() }
    }

    fn at(&self, seconds: u64) -> Instant {
        self.start + Duration::from_secs(seconds)
    }

    fn claim(&self, pod: &str, millis: u64, sent: u64) -> Claim {
        Claim { namespace: pod.split('/').next().unwrap().into(), node: None, millis, sent: self.at(sent) }
    }

    fn verdicts(&mut self) -> Vec<Verdict> {
        self.books.judge().into_iter().map(|(_, verdict)| verdict).collect()
    }

    /// Creates or resizes the pod `NAMESPACE/NAME`. The verdicts are from the top of the tree down.
    fn set(&mut self, pod: &str, millis: u64, [sent, seen]: [u64; 2]) -> Vec<Verdict> {
        self.books.enter(pod.into(), Some(self.claim(pod, millis, sent)), self.at(seen));
        self.verdicts()
    }

    fn moved(&mut self, moves: &[(&'static str, Option<u64>)]) {
        let moves =
            moves.iter().map(|&(parent, answered)| Move { parent, answered: answered.map(|it| self.at(it)) });
        self.books.place("mover", moves.collect());
        assert_eq!(self.verdicts(), [], "a move is no rise");
    }
}

#[test]
fn without_a_move_any_excess_is_a_breach() {
    let mut history = History::new();
    assert_eq!(history.set("blue/a", 4000, [0, 1]), [Within]);
    assert_eq!(history.set("blue-a/b", 1000, [0, 1]), [Full]);
    assert_eq!(history.set("blue-a/b", 1001, [2, 3]), [Over(1)], "a resize is a rise");
    assert_eq!(history.set("blue-a/b", 500, [4, 5]), []);
    history.books.enter("blue/a".into(), None, history.at(6));
    assert_eq!(history.set("blue/c", 4500, [7, 8]), [Full]);
}

#[test]
fn a_quota_that_a_move_took_over_its_limit_may_not_rise() {
    let mut history = History::new();
    history.set("blue/a", 4000, [0, 1]);
    assert_eq!(history.set("mover/b", 3000, [0, 1]), []);
    history.moved(&[("blue", Some(2))]);
    assert_eq!(history.books.quotas_over(), 1);
    assert_eq!(history.set("blue/c", 1, [3, 4]), [Over(2001)]);
    assert_eq!(history.set("mover/d", 1, [5, 6]), [Over(2002)]);
    history.moved(&[("blue", Some(2)), ("", None)]);
    assert_eq!(history.set("blue/e", 999, [7, 8]), [Full], "the room is free once the move is stored");
}

#[test]
fn a_request_sent_before_a_moves_reply_is_judged_without_the_newcomer() {
    let mut history = History::new();
    history.set("blue/a", 4000, [0, 0]);
    history.moved(&[("blue", None)]);
    assert_eq!(history.set("mover/b", 3000, [1, 2]), [RacedMove]);
    history.moved(&[("blue", Some(3))]);
    assert_eq!(history.set("blue/c", 1000, [2, 4]), [RacedMove]);
    assert_eq!(history.set("blue/d", 1, [2, 4]), [Over(3001)], "the others alone are over");
}

#[test]
fn a_late_request_excuses_only_those_that_overlap_it() {
    let mut history = History::new();
    history.set("blue/a", 4000, [0, 0]);
    history.moved(&[("blue", Some(2))]);
    assert_eq!(history.set("mover/b", 1000, [1, 4]), [Full]);
    assert_eq!(history.set("blue/c", 500, [3, 5]), [RacedMove]);
    assert_eq!(history.set("blue/d", 500, [6, 7]), [Over(1000)]);
}

#[test]
fn a_move_within_a_tree_excuses_nothing_at_its_top_unless_it_went_by_way_of_another() {
    let mut history = History::new();
    history.set("red-b/a", 4000, [0, 0]);
    history.moved(&[("red", Some(0)), ("red-a", Some(3))]);
    assert_eq!(history.set("mover/b", 4001, [2, 4]), [Over(1), RacedMove]);
    history.moved(&[("red", Some(0)), ("red-a", Some(3)), ("blue", Some(6)), ("red", Some(7))]);
    assert_eq!(history.set("mover/c", 1, [5, 8]), [RacedMove]);
}

#[test]
fn a_listing_is_judged_for_what_rose_in_the_gap() {
    let mut history = History::new();
    history.set("blue/gone", 1000, [0, 1]);
    history.set("blue/kept", 4000, [0, 1]);
    let listing = [("blue/kept", 4000, 0), ("blue/new", 1500, 2)];
    let listing = listing.map(|(pod, millis, sent)| (pod.into(), history.claim(pod, millis, sent)));
    history.books.reopen(listing.into(), history.at(9));
    assert_eq!(history.verdicts(), [Over(500)]);
}

#[test]
fn a_binding_is_judged_by_its_node_and_its_queues() {
    let mut history = History::new();
    history.set("red-a/a", 3000, [0, 1]);
    let bound = Claim { node: Some(NODES[0].into()), ..history.claim("red-a/a", 3000, 0) };
    history.books.enter("red-a/a".into(), Some(bound), history.at(2));
    assert_eq!(history.verdicts(), [Full, Within, Over(1000)]);
}
