//! What the free part of a GPU is worth, by the linear program for bin packing (Gilmore and Gomory).
//!
//! The program covers the mix's fractions with the fewest GPUs. Its dual prices each size in GPUs, and a
//! remainder is worth the highest-priced set of fractions that fits in it. A size that only fills gaps which
//! are plentiful anyway has the price 0, and so have those gaps.

use std::collections::BTreeMap;

use super::WHOLE;
use super::mix::Mix;
use crate::work;

/// Sizes are rounded up to the first of these steps that leaves at most `MAX_SIZES`. The last always does.
const STEPS: [u16; 3] = [1, 10, 25];
const MAX_SIZES: usize = 40;
/// Bounds a refit to a few milliseconds. Prices that are not yet optimal still serve.
const MAX_PIVOTS: usize = 128;
const TOLERANCE: f64 = 1e-6;
const CAPACITY: usize = WHOLE as usize;

/// One packing pattern of the simplex method's basis.
struct Row {
    /// The number of GPUs packed by this pattern.
    gpus: f64,
    /// Its row of the inverse of the basis.
    inverse: Vec<f64>,
}

/// The worth in GPUs of each remainder from 0 to `WHOLE`, or `None` if the mix has no fractions.
pub fn worths(mix: &Mix) -> Option<Vec<f64>> {
    let demand = STEPS.iter().map(|&step| histogram(mix, step)).find(|sizes| sizes.len() <= MAX_SIZES)?;
    if demand.is_empty() {
        return None;
    }
    let sizes: Vec<_> = demand.keys().map(|&size| usize::from(size)).collect();
    // The first basis gives each size GPUs of its own.
    let rows = demand.iter().map(|(&size, &pods)| {
        let copies = f64::from(WHOLE / size);
        let inverse = demand.keys().map(|&other| f64::from(other == size) / copies).collect();
        Row { gpus: pods / copies, inverse }
    });
    let mut basis: Vec<_> = rows.collect();
    let mut worths = Vec::new();
    for _ in 0..MAX_PIVOTS {
        work::spend(sizes.len() * CAPACITY / 20);
        let prices: Vec<f64> =
            (0..sizes.len()).map(|i| basis.iter().map(|row| row.inverse[i]).sum()).collect();
        let pattern;
        (worths, pattern) = knapsack(&sizes, &prices);
        if worths[CAPACITY] <= 1.0 + TOLERANCE || pivot(&mut basis, &pattern).is_none() {
            break;
        }
    }
    let whole = worths[CAPACITY].max(1.0);
    Some(worths.iter().map(|worth| worth / whole).collect())
}

fn histogram(mix: &Mix, step: u16) -> BTreeMap<u16, f64> {
    let mut pods = BTreeMap::new();
    for (shape, weight) in mix.iter().filter(|(shape, _)| shape.share < WHOLE) {
        work::spend(1);
        *pods.entry(shape.share.next_multiple_of(step)).or_default() += f64::from(weight);
    }
    pods
}

/// The greatest total price that fits in each remainder, and the pattern that reaches it in a whole GPU:
/// a count of each size.
fn knapsack(sizes: &[usize], prices: &[f64]) -> (Vec<f64>, Vec<f64>) {
    let mut best = vec![0.0; CAPACITY + 1];
    let mut last = vec![None; CAPACITY + 1];
    for (index, (&size, &price)) in sizes.iter().zip(prices).enumerate() {
        if price <= best[size] {
            continue;
        }
        for free in size..=CAPACITY {
            if best[free - size] + price > best[free] {
                best[free] = best[free - size] + price;
                last[free] = Some(index);
            }
        }
    }
    let (mut pattern, mut free) = (vec![0.0; sizes.len()], CAPACITY);
    while let Some(index) = last[free] {
        pattern[index] += 1.0;
        free -= sizes[index];
    }
    (best, pattern)
}

/// Brings a pattern into the basis, in place of the first that it drives to zero.
fn pivot(basis: &mut Vec<Row>, pattern: &[f64]) -> Option<()> {
    let rate = |row: &Row| pattern.iter().zip(&row.inverse).map(|(count, x)| count * x).sum::<f64>();
    let shrinking = basis.iter().enumerate().filter(|(_, row)| rate(row) > TOLERANCE);
    let (leaving, _) =
        shrinking.min_by(|(_, a), (_, b)| (a.gpus / rate(a)).total_cmp(&(b.gpus / rate(b))))?;
    let old = basis.swap_remove(leaving);
    let scale = rate(&old);
    let new = Row { gpus: old.gpus / scale, inverse: old.inverse.iter().map(|x| x / scale).collect() };
    for row in basis.iter_mut() {
        let factor = rate(row);
        row.gpus -= factor * new.gpus;
        for (x, y) in row.inverse.iter_mut().zip(&new.inverse) {
            *x -= factor * y;
        }
    }
    basis.push(new);
    Some(())
}
