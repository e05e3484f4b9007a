//! `trimtab usage`: CPU-hours and GPU-hours over a period, as a table, JSON or CSV.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Args, ValueEnum};
use jiff::civil::Date;
use trimtab_console::text::clean;
use trimtab_scheduler::reports::{Grouping, USAGE_PATH, UsageQuery, UsageReport};

use crate::{
    leader::SchedulerFlags,
    terminal::{self, text::Columns},
};

#[derive(Args)]
pub struct Usage {
    /// What to tell the rows apart by, with commas
    #[arg(long, env = "TRIMTAB_BY", value_enum, value_delimiter = ',', default_value = "team,queue,user")]
    by: Vec<Grouping>,
    /// The first day, in UTC, as YYYY-MM-DD [default: the first of the last day's month]
    #[arg(long, env = "TRIMTAB_FROM", value_name = "DAY", value_parser = day)]
    from: Option<Date>,
    /// The last day, which is included [default: today]
    #[arg(long, env = "TRIMTAB_TO", value_name = "DAY", value_parser = day)]
    to: Option<Date>,
    /// A whole month, as YYYY-MM
    #[arg(long, env = "TRIMTAB_MONTH", value_parser = month, conflicts_with_all = ["from", "to"])]
    month: Option<Date>,
    /// Only this queue and those below it, such as root.acme
    #[arg(long, env = "TRIMTAB_QUEUE", value_name = "PATH")]
    queue: Option<String>,
    /// Count queues that are further below root than this in their ancestor
    #[arg(long, env = "TRIMTAB_DEPTH", value_name = "LEVELS")]
    depth: Option<usize>,
    /// How to print the result
    #[arg(short, long, env = "TRIMTAB_OUTPUT", value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    scheduler: SchedulerFlags,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

/// A time of day is refused, since it would be ignored.
fn day(text: &str) -> Result<Date, &'static str> {
    text.parse().ok().filter(|it: &Date| it.to_string() == text).ok_or("write a day as YYYY-MM-DD")
}

fn month(text: &str) -> Result<Date, &'static str> {
    day(&format!("{text}-01")).map_err(|_| "write a month as YYYY-MM")
}

impl Usage {
    pub async fn execute(self) -> Result<()> {
        let (from, to) = (self.month.or(self.from), self.month.map(Date::last_of_month).or(self.to));
        let query = UsageQuery { from, to, by: self.by, queue: self.queue, depth: self.depth };
        let report: UsageReport = self.scheduler.connect().await?.post(USAGE_PATH, &query).await?;
        match self.output {
            Format::Text => terminal::print(lines(&report, &query.by)),
            Format::Json => terminal::print_json(&report),
            Format::Csv => {
                terminal::note(&coverage(&report));
                terminal::write(&csv(&report, &query.by)?)
            }
        }
    }
}

fn coverage(report: &UsageReport) -> String {
    let UsageReport { from, to, known_since, months_kept_by_day, months_kept, .. } = report;
    format!(
        "From {from} to {to}, in UTC. Use is known since {known_since}, and is kept by day for {months_kept_by_day} past months and by month for {months_kept}."
    )
}

/// The titles, the rows and the total.
fn cells(
    report: &UsageReport,
    by: &[Grouping],
    name: fn(&str) -> String,
    decimals: usize,
) -> Vec<Vec<String>> {
    let resources =
        || ["cpu"].into_iter().chain(report.total.keys().map(String::as_str).filter(|it| *it != "cpu"));
    let names = |all: [Option<&str>; 3]| -> Vec<_> {
        let chosen = Grouping::value_variants().iter().zip(all).filter(|(it, _)| by.contains(it));
        chosen.map(|(_, it)| name(it.unwrap_or_default())).collect()
    };
    let row = |mut cells: Vec<String>, hours: &BTreeMap<String, f64>| {
        cells.extend(resources().map(|it| format!("{:.decimals$}", hours.get(it).unwrap_or(&0.0))));
        cells
    };
    let mut titles = names(["team", "queue", "user"].map(Some));
    titles.extend(resources().map(|it| name(&format!("{it}-hours"))));
    let rows = report
        .rows
        .iter()
        .map(|it| row(names([&it.team, &it.queue, &it.user].map(Option::as_deref)), &it.hours));
    [titles].into_iter().chain(rows).chain([row(names([None; 3]), &report.total)]).collect()
}

fn lines(report: &UsageReport, by: &[Grouping]) -> Vec<String> {
    let mut cells = cells(report, by, str::to_owned, 2);
    for title in cells.iter_mut().take(1).flatten() {
        title.make_ascii_uppercase();
    }
    if let Some(label) = cells.last_mut().and_then(|it| it.first_mut()) {
        *label = "TOTAL".into();
    }
    [Columns::new().lines(cells), vec![String::new(), coverage(report)]].concat()
}

/// A spreadsheet evaluates a cell that starts like a formula, even in quotes, and shows one after an apostrophe as
/// text. Where the list separator is a semicolon, a cell also starts after each of those.
fn as_text(name: &str) -> String {
    let is_formula = |it: &str| {
        it.trim_start_matches(|it: char| it.is_whitespace() || it == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let guard = |part: &str| if is_formula(part) { format!("'{part}") } else { part.into() };
    clean(name).split_inclusive(';').map(guard).collect()
}

/// It has no row of totals, which a sum over a column would count again.
fn csv(report: &UsageReport, by: &[Grouping]) -> Result<String> {
    let (mut writer, mut rows) = (csv::Writer::from_writer(Vec::new()), cells(report, by, as_text, 6));
    rows.pop();
    rows.iter().try_for_each(|row| writer.write_record(row))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn report(users: &[&str]) -> UsageReport {
        let row = |user| json!({ "team": "lab", "user": user, "hours": { "cpu": 1.5, "amd.com/gpu": 0.25 } });
        serde_json::from_value(json!({
            "from": "2026-03-01", "to": "2026-03-31", "knownSince": "2026-01-05", "monthsKeptByDay": 2, "monthsKept": 24,
            "rows": users.iter().map(row).collect::<Vec<_>>(), "total": { "cpu": 3.0, "amd.com/gpu": 0.5 },
        }))
        .unwrap()
    }

    #[test]
    fn the_table_has_a_total_and_says_how_long_use_is_kept() {
        let expected = "\
TEAM    USER   CPU-HOURS   AMD.COM/GPU-HOURS
lab     bob    1.50        0.25
lab     sue    1.50        0.25
TOTAL          3.00        0.50

From 2026-03-01 to 2026-03-31, in UTC. Use is known since 2026-01-05, and is kept by day for 2 past months and by month for 24.";
        assert_eq!(lines(&report(&["bob", "sue"]), &[Grouping::User, Grouping::Team]).join("\n"), expected);
    }

    #[test]
    fn a_name_that_looks_like_a_formula_stays_text() {
        let users = ["=1+1", " +1", "-2", "@SUM(A1,A2)", "a;=1", "sue@example.com", "o\"brien"];
        let expected = r#"user,cpu-hours,amd.com/gpu-hours
'=1+1,1.500000,0.250000
' +1,1.500000,0.250000
'-2,1.500000,0.250000
"'@SUM(A1,A2)",1.500000,0.250000
a;'=1,1.500000,0.250000
sue@example.com,1.500000,0.250000
"o""brien",1.500000,0.250000
"#;
        assert_eq!(csv(&report(&users), &[Grouping::User]).unwrap(), expected);
        assert!(!as_text("\t=1\r\n=2").contains(['\t', '\r', '\n']));
    }

    #[test]
    fn a_period_is_whole_days_in_one_spelling() {
        assert_eq!(month("2026-02").unwrap().last_of_month(), day("2026-02-28").unwrap());
        for bad in ["01/02/2026", "2026-02-30", "2026-02-01T12:00", "2026-02", ""] {
            assert!(day(bad).is_err(), "{bad}");
        }
    }
}
