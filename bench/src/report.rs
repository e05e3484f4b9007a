//! Samples in, Markdown out: medians with their range, and ratios to the best peer.

use std::fmt;

/// What a ratio of the peer's figure to ours should be. Less is better for every figure.
#[derive(Clone, Copy)]
pub struct Metric {
    pub name: &'static str,
    pub target: Option<f64>,
}

/// Entrants whose names start so are ours. All others are peers.
const OURS: &str = "Trimtab";

pub struct Table {
    title: String,
    metrics: Vec<Metric>,
    rows: Vec<Row>,
}

struct Row {
    entrant: &'static str,
    /// For each metric, sorted.
    samples: Vec<Vec<f64>>,
}

impl Table {
    pub fn new(title: String) -> Self {
        Self { title, metrics: Vec::new(), rows: Vec::new() }
    }

    pub fn record(&mut self, entrant: &'static str, metric: Metric, value: f64) {
        let column = place(&mut self.metrics, |it| it.name == metric.name, metric);
        let row = place(&mut self.rows, |it| it.entrant == entrant, Row { entrant, samples: Vec::new() });
        for row in &mut self.rows {
            row.samples.resize(self.metrics.len(), Vec::new());
        }
        let samples = &mut self.rows[row].samples[column];
        samples.push(value);
        samples.sort_by(f64::total_cmp);
    }

    /// Our median of a metric, if we ran.
    pub fn ours(&self, metric: Metric) -> Option<f64> {
        self.best(self.metrics.iter().position(|it| it.name == metric.name)?, true)
    }

    /// The lowest median among ours, or among the peers.
    fn best(&self, column: usize, ours: bool) -> Option<f64> {
        let rows = self.rows.iter().filter(|row| row.entrant.starts_with(OURS) == ours);
        rows.filter_map(|row| percentile(&row.samples[column], 50)).min_by(f64::total_cmp)
    }

    fn verdict(&self, column: usize) -> Option<String> {
        let ratio = self.best(column, false)? / self.best(column, true)?;
        if !ratio.is_finite() {
            return None;
        }
        Some(match self.metrics[column].target {
            Some(target) => format!("{ratio:.2} (target {target}: {})", verdict(ratio >= target)),
            None => format!("{ratio:.2}"),
        })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "## {}\n", self.title)?;
        let mut line = |first: &str, cell: &dyn Fn(usize) -> Option<String>| {
            let cells: Vec<_> =
                (0..self.metrics.len()).map(|column| cell(column).unwrap_or_default()).collect();
            writeln!(f, "| {first} | {} |", cells.join(" | "))
        };
        line("", &|column| Some(self.metrics[column].name.into()))?;
        line("---", &|_| Some("---".into()))?;
        for row in &self.rows {
            line(row.entrant, &|column| spread(&row.samples[column]))?;
        }
        line("Best peer ÷ Trimtab", &|column| self.verdict(column))
    }
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// The index of the item that `is_it`, which is `new` if there was none.
fn place<T>(items: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: T) -> usize {
    items.iter().position(is_it).unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    })
}

/// By nearest rank.
pub fn percentile(sorted: &[f64], percent: usize) -> Option<f64> {
    sorted.get((sorted.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}

/// The median and the range.
pub fn spread(sorted: &[f64]) -> Option<String> {
    let median = percentile(sorted, 50)?;
    let digits = [100.0, 10.0].iter().filter(|&&bound| median < bound).count();
    Some(format!("{median:.digits$} ({:.digits$}–{:.digits$})", sorted.first()?, sorted.last()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_metric_is_judged_against_its_own_best_peer() {
        let (cpu, rss) =
            (Metric { name: "CPU", target: Some(4.0) }, Metric { name: "RSS", target: Some(10.0) });
        let mut table = Table::new("Test".into());
        for (entrant, metric, value) in [
            ("Trimtab", cpu, 9.0),
            ("Trimtab", cpu, 1.0),
            ("Trimtab", cpu, 2.0),
            ("a", cpu, 8.0),
            ("b", cpu, 20.0),
            ("Trimtab", rss, 20.0),
            ("a", rss, 400.0),
            ("b", rss, 100.0),
        ] {
            table.record(entrant, metric, value);
        }
        let text = table.to_string();
        assert!(text.contains("| Trimtab | 2.00 (1.00–9.00) |"), "{text}");
        assert!(text.ends_with("| 4.00 (target 4: met) | 5.00 (target 10: MISSED) |\n"), "{text}");
    }
}
