//! Hours of CPUs and devices over a period, summed from the ledger.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};

use crate::{
    config::ANYONE,
    model::queues::{Ledger, LedgerAccount},
    time::Time,
    why::is_within,
};

/// What the rows of a [`UsageReport`] are told apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub enum Grouping {
    /// The pods' namespace
    Team,
    /// The queue that they ran in
    Queue,
    /// Who submitted them
    User,
}

/// Which use to report. Days are those of UTC.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UsageQuery {
    /// The first day. Default: the first of the last day's month.
    pub from: Option<Date>,
    /// The last day. Default: today.
    pub to: Option<Date>,
    /// With none, there is one row.
    pub by: Vec<Grouping>,
    /// Only this queue and those below it.
    pub queue: Option<String>,
    /// Queues further below `root` than this count in their ancestor.
    pub depth: Option<usize>,
}

/// Use over a period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageReport {
    /// The first day of the period.
    pub from: Date,
    /// Its last day.
    pub to: Date,
    /// Nothing is known of the time before this day.
    pub known_since: Date,
    /// How many months before the current one are kept by day, room permitting.
    pub months_kept_by_day: i16,
    /// How many are kept at all.
    pub months_kept: i16,
    /// Sorted by their names.
    pub rows: Vec<UsageRow>,
    /// The sum of the rows.
    pub total: BTreeMap<String, f64>,
}

/// The names that the report is not grouped by are absent. One is `*` where small accounts have been merged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageRow {
    /// The namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// The queue's path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// The user's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Requests times hours, for `cpu` and each extended resource.
    pub hours: BTreeMap<String, f64>,
}

fn hours(seconds: BTreeMap<&str, f64>) -> BTreeMap<String, f64> {
    seconds.into_iter().map(|(name, it)| (name.into(), (it / 3600.0 * 1e6).round() / 1e6)).collect()
}

impl UsageQuery {
    fn names<'a>(&self, account: &'a LedgerAccount) -> [Option<&'a str>; 3] {
        let cut = self.depth.and_then(|depth| account.queue.match_indices('.').nth(depth));
        let queue = cut.map_or(&*account.queue, |(at, _)| &account.queue[..at]);
        [(Grouping::Team, &*account.namespace), (Grouping::Queue, queue), (Grouping::User, &*account.user)]
            .map(|(grouping, name)| self.by.contains(&grouping).then_some(name))
    }

    /// The error says why the ledger cannot give this period exactly.
    pub(crate) fn answer(&self, ledger: &Ledger, now: Time) -> Result<UsageReport, String> {
        let today = TimeZone::UTC.to_datetime(Timestamp::from_millisecond(now.0).unwrap_or_default()).date();
        let to = self.to.unwrap_or(today);
        let (from, known_since) =
            (self.from.unwrap_or(to.first_of_month()), ledger.first_day(now).unwrap_or(today));
        if from > to {
            return Err(format!("the period starts on {from}, which is after its end on {to}"));
        } else if to < known_since {
            return Err(format!("no use is known before {known_since}, and the period ends on {to}"));
        }
        let mut periods: Vec<_> = ledger.days.range(from..=to).map(|it| it.1).collect();
        for (first, month) in ledger.months.range(from.first_of_month()..=to) {
            let last = first.last_of_month();
            if from > known_since.max(*first) || to < last {
                return Err(format!(
                    "the use from {first} to {last} is kept only as one sum; ask for all of that month"
                ));
            }
            periods.push(month);
        }
        let queue = self.queue.as_ref().map(|it| it.to_ascii_lowercase());
        if let Some(queue) = queue.as_ref().filter(|it| !is_within(it, "root")) {
            return Err(format!("{queue:?} is not a queue's full path, which starts with root"));
        }
        let (mut rows, mut total) = (BTreeMap::<_, BTreeMap<&str, f64>>::new(), BTreeMap::new());
        for (account, used) in periods.into_iter().flat_map(|it| &it.0) {
            let path = if &*account.queue == ANYONE { "root" } else { &account.queue };
            if queue.as_ref().is_none_or(|it| is_within(path, it)) {
                let row = rows.entry(self.names(account)).or_default();
                for (resource, seconds) in used {
                    *row.entry(resource).or_default() += seconds;
                    *total.entry(&**resource).or_default() += seconds;
                }
            }
        }
        let row = |(names, seconds): ([Option<&str>; 3], _)| {
            let [team, queue, user] = names.map(|it| it.map(String::from));
            UsageRow { team, queue, user, hours: hours(seconds) }
        };
        Ok(UsageReport {
            from,
            to,
            known_since,
            months_kept_by_day: Ledger::MONTHS_BY_DAY,
            months_kept: Ledger::MONTHS_KEPT,
            rows: rows.into_iter().map(row).collect(),
            total: hours(total),
        })
    }
}
