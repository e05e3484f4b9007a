//! Each queue's CPU, memory and GPUs over the last hour, kept as the moments at which they changed. No I/O.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde::Serialize;

use crate::board::{QueueRow, Resources};

pub const PERIOD: Duration = Duration::from_secs(10);
/// These three are in milliseconds. After a longer gap between samples, the history begins again.
const SPAN: i64 = 60 * 60_000;
const LONGEST_GAP: i64 = 60_000;
const SHORTENING: i64 = 60_000;
/// Of all queues together, which is under 2 MiB. Beyond it the span is shortened, down to one point for each queue.
const MAX_POINTS: usize = 20_000;

/// One resource of one queue. A chart needs no more digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
struct Levels {
    used: f32,
    pending: f32,
    guaranteed: Option<f32>,
    max: Option<f32>,
}

/// It holds until the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Point {
    at: i64,
    cpu: Levels,
    memory: Levels,
    gpus: Levels,
}

/// A queue that was idle throughout has no series, and costs nothing.
#[derive(Default)]
pub struct History {
    series: HashMap<Arc<str>, VecDeque<Point>>,
    since: i64,
    sampled: Option<i64>,
}

impl Point {
    /// `gpus` are the resources that count GPUs. They are added up, and have a maximum only if each has one.
    pub fn new(at: i64, queue: &QueueRow, gpus: &[String]) -> Self {
        let levels = |names: &[&str]| {
            #[expect(clippy::cast_precision_loss, reason = "it is for a chart")]
            let of = |resources: &Resources| {
                names.iter().filter_map(|it| resources.get(it)).map(|it| it as f32).reduce(|a, b| a + b)
            };
            Levels {
                used: of(&queue.used).unwrap_or_default(),
                pending: of(&queue.pending).unwrap_or_default(),
                guaranteed: of(&queue.guaranteed),
                max: of(&queue.max).filter(|_| names.iter().all(|it| queue.max.get(it).is_some())),
            }
        };
        let gpus: Vec<_> = gpus.iter().map(String::as_str).collect();
        Self { at, cpu: levels(&["cpu"]), memory: levels(&["memory"]), gpus: levels(&gpus) }
    }

    /// The same bounds, and no use.
    fn idle(self) -> Self {
        let idle = |levels| Levels { used: 0.0, pending: 0.0, ..levels };
        Self { cpu: idle(self.cpu), memory: idle(self.memory), gpus: idle(self.gpus), ..self }
    }

    fn at(self, at: i64) -> Self {
        Self { at, ..self }
    }
}

impl History {
    /// Takes a sample of every queue that there is at `now`.
    pub fn record(&mut self, now: i64, queues: impl Iterator<Item = (Arc<str>, Point)>) {
        if !self.reaches(now) {
            *self = Self { since: now, ..Self::default() };
        }
        let mut before = std::mem::take(&mut self.series);
        for (path, point) in queues {
            let mut points = match before.remove(&path) {
                Some(points) => points,
                None if point == point.idle() => continue,
                None => self.sampled.map(|_| point.idle().at(self.since)).into_iter().collect(),
            };
            if points.back().is_none_or(|last| last.at(now) != point) {
                points.push_back(point);
            }
            self.series.insert(path, points);
        }
        // A queue can go with its last application, and come back with the next.
        for (path, mut points) in before {
            points.extend(points.back().filter(|it| **it != it.idle()).map(|it| it.idle().at(now)));
            self.series.insert(path, points);
        }
        self.sampled = Some(now);
        self.forget_before(now - SPAN);
        while self.since < now && self.series.values().map(VecDeque::len).sum::<usize>() > MAX_POINTS {
            self.forget_before(now.min(self.since + SHORTENING));
        }
    }

    /// Whether the samples lead up to `now`. They do not on a new leader, or after the clock was set.
    fn reaches(&self, now: i64) -> bool {
        self.sampled.is_some_and(|last| (0..=LONGEST_GAP).contains(&(now - last)))
    }

    fn forget_before(&mut self, time: i64) {
        self.since = self.since.max(time);
        self.series.retain(|_, points| {
            while points.get(1).is_some_and(|next| next.at <= self.since) {
                points.pop_front();
            }
            if points.capacity() > 2 * points.len() {
                points.shrink_to_fit();
            }
            points.iter().any(|it| *it != it.idle())
        });
    }

    /// A queue's points, oldest first, up to the one that it has now.
    pub fn of(&self, path: &str, now: Point) -> Vec<Point> {
        let past = match self.series.get(path) {
            _ if !self.reaches(now.at) => Vec::new(),
            Some(points) => points.iter().map(|it| it.at(it.at.max(self.since))).collect(),
            None => vec![now.idle().at(self.since)],
        };
        past.into_iter().chain([now]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: i64 = 10_000;

    fn point(step: i64, used: i16) -> Point {
        Point { at: step * STEP, cpu: Levels { used: used.into(), ..Levels::default() }, ..Point::default() }
    }

    fn record(history: &mut History, step: i64, used: i16, queues: usize) {
        history.record(step * STEP, (0..queues).map(|it| (it.to_string().into(), point(step, used))));
    }

    #[test]
    fn only_changes_are_kept_and_only_for_an_hour() {
        let mut history = History::default();
        for (step, used) in (0..).zip([0, 0, 5, 5, 5, 0]) {
            record(&mut history, step, used, 1);
        }
        assert_eq!(history.of("0", point(6, 1)), [point(0, 0), point(2, 5), point(5, 0), point(6, 1)]);
        (6..=363).for_each(|step| record(&mut history, step, 0, 1));
        assert_eq!(history.of("0", point(363, 0)), [point(3, 5), point(5, 0), point(363, 0)]);
        (364..=365).for_each(|step| record(&mut history, step, 0, 1));
        assert!(history.series.is_empty());
    }

    #[test]
    fn a_queue_that_comes_back_was_idle_meanwhile() {
        let mut history = History::default();
        for (step, queues) in (1..).zip([1, 0, 0, 1]) {
            record(&mut history, step, 5, queues);
        }
        assert_eq!(history.of("0", point(5, 5)), [point(1, 5), point(2, 0), point(4, 5), point(5, 5)]);
    }

    #[test]
    fn many_busy_queues_shorten_the_span() {
        let mut history = History::default();
        (1..60).for_each(|step| record(&mut history, step.into(), step, 1000));
        let points = history.of("7", point(60, 60));
        assert!((14..=21).contains(&points.len()), "{points:?}");
        assert!(
            points.iter().rev().copied().eq((0..=60).rev().map(|it| point(it.into(), it)).take(points.len()))
        );
    }

    #[test]
    fn a_gap_is_not_drawn_as_if_nothing_had_changed() {
        let mut history = History::default();
        record(&mut history, 1, 5, 1);
        assert_eq!(history.of("0", point(9, 2)), [point(9, 2)]);
        record(&mut history, 10, 3, 1);
        assert_eq!(history.of("0", point(11, 3)), [point(10, 3), point(11, 3)]);
    }
}
