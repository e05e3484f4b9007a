//! The shapes of recent GPU pods, weighted by frequency with exponential decay.

use std::collections::BTreeMap;

use super::Shape;
use crate::work;

/// Pods between refits, which spreads a refit's cost. The first periods are shorter, to learn quickly.
const PERIOD: u64 = 128;
/// The weight that remains after a period: a half-life of about 1,000 pods, enough to measure a shape that
/// is 1% of them.
const DECAY: f32 = 0.92;
/// A shape is forgotten below this weight, which a single pod reaches after about three half-lives.
const MIN_WEIGHT: f32 = 0.1;
/// Each period ends by dropping the lightest shapes beyond this many. If every pod differs, the mix is
/// therefore a window of the latest pods.
const MAX_SHAPES: usize = 512;

#[derive(Clone, Default)]
pub struct Mix {
    weights: BTreeMap<Shape, f32>,
    pods: u64,
}

impl Mix {
    pub fn add(&mut self, shape: Shape) {
        work::search(self.weights.len());
        *self.weights.entry(shape).or_default() += 1.0;
        self.pods = self.pods.wrapping_add(1);
    }

    /// If the last pod completed a period, ages the weights and returns true.
    pub fn end_period(&mut self) -> bool {
        if !self.pods.is_multiple_of(PERIOD) {
            return self.pods < PERIOD && self.pods.is_power_of_two();
        }
        work::spend(4 * self.weights.len());
        let mut aged: Vec<_> = self.iter().map(|(shape, weight)| (shape, weight * DECAY)).collect();
        aged.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        self.weights =
            aged.into_iter().take(MAX_SHAPES).filter(|&(_, weight)| weight >= MIN_WEIGHT).collect();
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = (Shape, f32)> {
        self.weights.iter().map(|(&shape, &weight)| (shape, weight))
    }

    /// Each shape with its part of the demand for GPUs. The parts add up to 1.
    pub fn demands(&self) -> impl Iterator<Item = (Shape, f32)> {
        let total: f32 = self.iter().map(|(shape, weight)| weight * shape.demand()).sum();
        self.iter().map(move |(shape, weight)| (shape, weight * shape.demand() / total))
    }
}
