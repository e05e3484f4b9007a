//! The parallelism that one vertex should have.

use jiff::Timestamp;

use super::{
    Vertex,
    rates::{Rates, TRUE_RATE},
    seconds,
    state::{Advice, Scaling},
};
use crate::config::{
    Conf, options,
    values::{AdjustMode, Alignment, whole},
};

/// What holds for every vertex of a job.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub conf: &'a Conf,
    pub now: Timestamp,
    /// Whether a source has more backlog than the threshold.
    pub is_behind: bool,
    /// The seconds that a scaling is expected to take.
    pub restart: f64,
}

impl Situation<'_> {
    /// The records a second that are needed to work off this many in time.
    pub fn catch_up_rate(&self, records: f64) -> f64 {
        let time = self.conf.get(options::CATCH_UP).as_secs_f64();
        if time > 0.0 { records / time } else { 0.0 }
    }

    fn capacity(&self, rates: &Rates, utilization: f64, restart: f64) -> f64 {
        rates.demand / utilization + self.catch_up_rate(rates.lag + rates.demand * restart)
    }

    /// The true rates below which a vertex is scaled up, and above which it is scaled down.
    pub fn bounds(&self, rates: &Rates) -> [f64; 2] {
        let conf = self.conf;
        let (target, boundary) =
            (conf.get(options::TARGET_UTILIZATION), conf.get(options::UTILIZATION_BOUNDARY));
        let low = conf.get(options::MIN_UTILIZATION).unwrap_or(target - boundary).max(f64::MIN_POSITIVE);
        // While it works off a backlog, a vertex is meant to be fully busy.
        let high = if self.is_behind {
            1.0
        } else {
            conf.get(options::MAX_UTILIZATION).unwrap_or(target + boundary).min(1.0)
        };
        [self.capacity(rates, high, 0.0), self.capacity(rates, low, self.restart)]
    }

    /// The parallelism that would put a vertex at its target, and whether it is outside its bounds now.
    pub fn advise(&self, vertex: &Vertex, rates: &Rates, history: &[&Scaling]) -> Advice {
        let conf = self.conf;
        let wanted = self.capacity(rates, conf.get(options::TARGET_UTILIZATION), self.restart);
        let factor = match wanted / rates.true_rate / scalability(conf, history).unwrap_or(1.0) {
            // A busy vertex that processes nothing is stuck, so its rates cannot predict the effect of scaling.
            factor if !factor.is_finite() => 1.0,
            factor => factor
                .min(1.0 + conf.get(options::SCALE_UP_FACTOR))
                .max(1.0 - conf.get(options::SCALE_DOWN_FACTOR)),
        };
        let most = conf
            .get(options::MAX_PARALLELISM)
            .min(vertex.max_parallelism)
            .min(vertex.shares.unwrap_or(u32::MAX))
            .max(1);
        // Without the margin, rounding errors would turn an exact fit into one task more.
        let exact =
            u32::try_from(whole((f64::from(vertex.parallelism) * factor - 1e-9).ceil())).unwrap_or(u32::MAX);
        let bounded = exact.max(conf.get(options::MIN_PARALLELISM)).clamp(1, most);
        let aligned = vertex.shares.map_or(bounded, |shares| align(alignment(conf), bounded, shares, most));
        let parallelism = match bounded.cmp(&vertex.parallelism) {
            std::cmp::Ordering::Greater => aligned,
            std::cmp::Ordering::Less if !self.is_behind => aligned.min(vertex.parallelism),
            _ => vertex.parallelism,
        };
        let [least, most] = self.bounds(rates);
        let is_outside = rates.true_rate < least || rates.true_rate > most;
        Advice { trigger_time: seconds(self.now), parallelism, outside_utilization_bound: is_outside }
    }
}

/// The share of a linear gain that past scalings have achieved, by least squares. `history` is oldest first.
pub fn scalability(conf: &Conf, history: &[&Scaling]) -> Option<f64> {
    (conf.get(options::SCALABILITY) && history.len() >= conf.get(options::SCALABILITY_COUNT) as usize)
        .then_some(())?;
    let point = |it: &&Scaling| Some((f64::from(it.current_parallelism), it.average(TRUE_RATE)?));
    let points: Vec<_> = history.iter().rev().map(point).collect::<Option<_>>()?;
    let baseline = points.iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(tasks, rate)| rate / tasks)?;
    let achieved: f64 = points.iter().map(|(tasks, rate)| tasks * rate).sum();
    let linear: f64 = points.iter().map(|(tasks, _)| tasks * tasks * baseline).sum();
    let share = Some(achieved / linear).filter(|it| it.is_finite())?;
    Some((share.max(conf.get(options::SCALABILITY_MIN)).clamp(0.01, 1.0) * 100.0 - 1e-9).ceil() / 100.0)
}

pub fn alignment(conf: &Conf) -> Alignment {
    let adjusted = conf.get(options::ADJUST_MODE).map(|mode| match mode {
        AdjustMode::Even => Alignment::Even,
        AdjustMode::Maximize => Alignment::Balanced,
    });
    conf.get(options::ALIGNMENT).or(adjusted).unwrap_or_default()
}

/// The lowest parallelism from `wanted` that spreads the key groups or partitions without overloading a task.
pub fn align(mode: Alignment, wanted: u32, shares: u32, most: u32) -> u32 {
    let fits = |tasks: &u32| match mode {
        Alignment::Off => true,
        Alignment::Even => shares.is_multiple_of(*tasks),
        Alignment::Balanced => shares.div_ceil(*tasks) <= shares / wanted,
    };
    (wanted..=most).find(fits).unwrap_or(wanted)
}
