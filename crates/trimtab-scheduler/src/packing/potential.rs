//! What it costs, in GPUs, to place a pod on a node: the worth it takes from the pods still to come.

#![expect(clippy::cast_precision_loss, clippy::cast_possible_truncation, reason = "costs are estimates")]

use std::array;

use super::mix::Mix;
use super::nodes::State;
use super::{MAX_GPUS, Shape, WHOLE, remainders};
use crate::work;

/// The cost of a stranded GPU. Below 1, because pods that need less CPU or memory may still use it.
const STRANDED: f32 = 0.5;
/// The cost of breaking up a node that multi-GPU pods could use, if they were all the demand. It
/// trades nodes kept free against GPUs stranded on the others.
const MULTI_GPU: f32 = 0.2;
/// A slight preference for fuller nodes and GPUs, so that the emptier ones can drain.
const BEST_FIT: f32 = 0.05;
/// How far a refit moves the worth of remainders. Dual prices jump between equally good solutions, and an
/// average of those is steadier.
const SMOOTHING: f32 = 0.3;
/// The pods that stand for the mix when stranded GPUs are estimated, each for about 3% of the demand.
const SAMPLES: usize = 32;

pub struct Placement {
    pub cost: f32,
    /// The free thousandths of the GPUs to take.
    pub level: u16,
}

#[derive(Clone)]
pub struct Potential {
    /// The worth of a GPU, by its free thousandths.
    worths: Vec<f32>,
    /// The cost of taking whole GPUs from a node, by how many it has.
    breakups: [f32; MAX_GPUS + 1],
    /// The GPUs that each sample pod uses for a unit of CPU, and for a unit of memory.
    per_cpu: [f32; SAMPLES],
    per_memory: [f32; SAMPLES],
}

impl Default for Potential {
    fn default() -> Self {
        Self {
            worths: (0..=WHOLE).map(fraction).collect(),
            breakups: [0.0; _],
            per_cpu: [1.0; _],
            per_memory: [1.0; _],
        }
    }
}

impl Potential {
    pub fn refit(&mut self, mix: &Mix) {
        for (worth, target) in self.worths.iter_mut().zip(remainders::worths(mix).unwrap_or_default()) {
            *worth += SMOOTHING * (target as f32 - *worth);
        }
        let mut demands: Vec<_> = mix.demands().collect();
        work::spend(50 + 8 * demands.len());

        // A node is worth more to a multi-GPU pod the closer it is to having room for it.
        self.breakups = array::from_fn(|whole| {
            let multi_gpu = demands.iter().filter(|(shape, _)| shape.gpus > 1);
            let worth = multi_gpu.map(|(shape, part)| part * (whole as f32 / shape.demand()).min(1.0));
            MULTI_GPU * worth.sum::<f32>()
        });

        // The samples are evenly spaced quantiles of the demand, by CPU for each GPU.
        let worths = &self.worths;
        let per = |shape: Shape, amount: i64| {
            // A fraction also uses up the remainder beside it, as far as that is worthless.
            let used = shape.demand().max(1.0 - worths[usize::from(WHOLE - shape.share)]);
            used / amount.max(1) as f32
        };
        demands.sort_by(|&(a, _), &(b, _)| per(a, a.cpu).total_cmp(&per(b, b.cpu)));
        let (mut sample, mut covered) = (0, 0.0);
        for (shape, part) in demands {
            covered += part * SAMPLES as f32;
            while sample < SAMPLES && sample as f32 + 0.5 <= covered {
                self.per_cpu[sample] = per(shape, shape.cpu);
                self.per_memory[sample] = per(shape, shape.memory);
                sample += 1;
            }
        }
    }

    /// The cheapest placement of a normalized shape on a node, if it fits.
    pub fn cheapest(&self, state: &State, shape: Shape) -> Option<Placement> {
        work::spend(1 + state.gpus.len() / 16);
        let whole = state.gpus.partition_point(|&free| free == WHOLE);
        if shape.cpu > state.cpu || shape.memory > state.memory || usize::from(shape.gpus) > whole.max(1) {
            return None;
        }
        let worth: f32 = state.gpus.iter().map(|&free| self.worth(free)).sum();
        let before = self.stranded(worth, state.cpu, state.memory);
        let cost_of = |taken: f32| {
            let after = self.stranded(worth - taken, state.cpu - shape.cpu, state.memory - shape.memory);
            taken + STRANDED * (after - before)
        };
        if shape.gpus == 0 {
            return Some(Placement { cost: cost_of(0.0), level: 0 });
        }
        let levels = state.gpus.chunk_by(PartialEq::eq).map(|equal| equal[0]);
        let placements = levels.take_while(|&level| level >= shape.share).map(|level| {
            let taken = f32::from(shape.gpus) * (self.worth(level) - self.worth(level - shape.share));
            let mut cost = cost_of(taken) + BEST_FIT * fraction(level);
            if level == WHOLE {
                cost += self.breakups[whole] + BEST_FIT * whole as f32 / state.gpus.len() as f32;
            }
            Placement { cost, level }
        });
        placements.min_by(|a, b| a.cost.total_cmp(&b.cost))
    }

    fn worth(&self, free: u16) -> f32 {
        self.worths[usize::from(free)]
    }

    /// The GPUs left when copies of a sample pod have used up the CPU or memory, averaged over the samples.
    fn stranded(&self, gpus: f32, cpu: i64, memory: i64) -> f32 {
        work::spend(1);
        let left: [f32; SAMPLES] = array::from_fn(|sample| {
            let used = (cpu as f32 * self.per_cpu[sample]).min(memory as f32 * self.per_memory[sample]);
            (gpus - used).max(0.0)
        });
        left.iter().sum::<f32>() / SAMPLES as f32
    }
}

fn fraction(thousandths: u16) -> f32 {
    f32::from(thousandths) / f32::from(WHOLE)
}
