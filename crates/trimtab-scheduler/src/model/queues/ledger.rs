//! What bound pods have requested over time, by day or month in UTC and by namespace, queue and user.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use trimtab::util::cut;

use super::{past_use::whole_units, shift};
use crate::{
    amounts::{Amounts, Resource},
    config::ANYONE,
    facts::Text,
    time::Time,
};

/// Rows over all periods. With names of the usual length, these fit in a ConfigMap.
pub const MAX_ROWS: usize = 30_000;
/// CPU and extended resources in one row.
const MAX_RESOURCES: usize = 16;
/// The name of a service account has at most 339 bytes.
const MAX_NAME: usize = 512;
const DAY: i64 = 86_400_000;

/// Seconds of each resource, by its name in Kubernetes. CPU is in whole CPUs.
type Seconds = BTreeMap<Text, f64>;

/// It is stored, so keep its form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// When counting began, in milliseconds since the epoch.
    pub since: Option<i64>,
    /// Shared, so that a copy of the ledger is cheap.
    pub days: BTreeMap<Date, Arc<Period>>,
    /// By their first days. No day of such a month is in `days`.
    pub months: BTreeMap<Date, Arc<Period>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(LedgerAccount, Seconds)>", into = "Vec<(LedgerAccount, Seconds)>")]
pub struct Period(pub BTreeMap<LedgerAccount, Seconds>);

/// A name is `*` where accounts have been merged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LedgerAccount {
    pub namespace: Text,
    pub queue: Text,
    pub user: Text,
}

/// What one application's bound pods request, and their use that the ledger lacks.
#[derive(Clone, Default)]
pub struct BoundUse {
    requested: Amounts,
    until: Time,
    /// Amounts times milliseconds, by days since the epoch.
    unbooked: Vec<(i64, Amounts)>,
}

fn date(time: Time) -> Option<Date> {
    Some(TimeZone::UTC.to_datetime(Timestamp::from_millisecond(time.0).ok()?).date())
}

impl BoundUse {
    pub fn shift(&mut self, request: &Amounts, up: bool, now: Time) {
        self.accrue(now);
        shift(&mut self.requested, request, up);
    }

    pub fn accrue(&mut self, now: Time) {
        let (requested, since) =
            (std::mem::take(&mut self.requested), std::mem::replace(&mut self.until, now));
        self.add(&requested, since, now);
        self.requested = requested;
    }

    /// Counts a request that was held from one time to another.
    pub fn add(&mut self, request: &Amounts, from: Time, Time(to): Time) {
        // What is older would expire at once.
        let mut from = from.0.max(to.saturating_sub(31 * DAY * (i64::from(Ledger::MONTHS_KEPT) + 1)));
        while request.pods > 0 && from < to {
            let day = from.div_euclid(DAY);
            let end = (day + 1).saturating_mul(DAY).min(to);
            let at = self.unbooked.binary_search_by_key(&day, |it| it.0).unwrap_or_else(|at| {
                self.unbooked.reserve_exact(1);
                self.unbooked.insert(at, (day, Amounts::default()));
                at
            });
            self.unbooked[at].1.add_times(request, (end - from).into());
            from = end;
        }
    }

    pub(super) fn take(&mut self) -> impl Iterator<Item = (Date, Amounts)> + use<> {
        let days = std::mem::take(&mut self.unbooked).into_iter();
        days.filter_map(|(day, used)| Some((date(Time(day.saturating_mul(DAY)))?, used)))
    }
}

impl LedgerAccount {
    pub fn new(namespace: &str, queue: &str, user: &str) -> Self {
        let [namespace, queue, user] = [namespace, queue, user].map(|it| cut(it, MAX_NAME).into());
        Self { namespace, queue, user }
    }
}

impl From<Vec<(LedgerAccount, Seconds)>> for Period {
    fn from(rows: Vec<(LedgerAccount, Seconds)>) -> Self {
        Self(rows.into_iter().collect())
    }
}

impl From<Period> for Vec<(LedgerAccount, Seconds)> {
    fn from(period: Period) -> Self {
        period.0.into_iter().collect()
    }
}

impl Period {
    fn add_all(&mut self, other: Arc<Self>) {
        for (account, used) in Arc::unwrap_or_clone(other).0 {
            self.add(account, used);
        }
    }

    fn add(&mut self, account: LedgerAccount, more: impl IntoIterator<Item = (Text, f64)>) {
        let row = self.0.entry(account).or_default();
        for (resource, seconds) in more {
            if row.len() < MAX_RESOURCES || row.contains_key(&resource) {
                let sum = row.entry(resource).or_default();
                // A thousandth of a CPU for a millisecond is the least use. More digits would only take room.
                *sum = ((*sum + seconds) * 1e6).round() / 1e6;
            }
        }
    }
}

impl Ledger {
    /// How many months before the current one are kept by day, and at all.
    pub const MONTHS_BY_DAY: i16 = 2;
    pub const MONTHS_KEPT: i16 = 24;

    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    fn periods(&mut self) -> impl Iterator<Item = &mut Arc<Period>> {
        self.months.values_mut().chain(self.days.values_mut())
    }

    pub fn len(&self) -> usize {
        self.months.values().chain(self.days.values()).map(|it| it.0.len()).sum()
    }

    /// The first day for which use is known.
    pub fn first_day(&self, now: Time) -> Option<Date> {
        let kept = date(now)?.first_of_month().saturating_sub(Self::MONTHS_KEPT.months());
        Some(date(Time(self.since?))?.max(kept))
    }

    fn period_of(&mut self, day: Date) -> &mut Period {
        Arc::make_mut(match self.months.get_mut(&day.first_of_month()) {
            Some(month) => month,
            None => self.days.entry(day).or_default(),
        })
    }

    /// Adds the use of a ledger that began before this one.
    pub(super) fn add_earlier(&mut self, earlier: Self) {
        self.since = earlier.since;
        for (month, period) in earlier.months {
            Arc::make_mut(self.months.entry(month).or_default()).add_all(period);
        }
        for (day, period) in std::mem::take(&mut self.days).into_iter().chain(earlier.days) {
            self.period_of(day).add_all(period);
        }
    }

    /// `used` is amounts times milliseconds.
    pub(super) fn add(&mut self, day: Date, account: LedgerAccount, used: &Amounts) {
        let counted = used.iter().filter(|(it, _)| **it == Resource::Cpu || it.is_extended());
        let seconds = counted.map(|(it, amount)| (it.name().into(), whole_units(it, amount) / 1000.0));
        self.period_of(day).add(account, seconds);
    }

    /// Applies the retention. Above `max_rows` it gives up detail and no use: first the days of past months, then the
    /// users of the smallest rows, and last their namespaces and queues.
    pub fn compact(&mut self, now: Time, max_rows: usize) {
        let Some(this_month) = date(now).map(Date::first_of_month) else { return };
        let by_day = this_month.saturating_sub(Self::MONTHS_BY_DAY.months());
        while let Some(month) = self.days.keys().next().map(|it| it.first_of_month())
            && (month < by_day || (month < this_month && self.len() > max_rows))
        {
            let sum = Arc::make_mut(self.months.entry(month).or_default());
            while let Some(day) = self.days.first_entry().filter(|it| it.key().first_of_month() == month) {
                sum.add_all(day.remove());
            }
        }
        self.months = self.months.split_off(&this_month.saturating_sub(Self::MONTHS_KEPT.months()));
        self.merge_smallest(max_rows, |it| LedgerAccount { user: ANYONE.into(), ..it.clone() });
        self.merge_smallest(max_rows, |_| LedgerAccount::new(ANYONE, ANYONE, ANYONE));
    }

    /// It leaves a tenth of `max_rows` free, so that it is not needed again at once.
    fn merge_smallest(&mut self, max_rows: usize, into: fn(&LedgerAccount) -> LedgerAccount) {
        let mut rows = self.len();
        if rows <= max_rows {
            return;
        }
        let mut periods: Vec<_> = self.periods().map(Arc::make_mut).collect();
        let mut by_size = Vec::with_capacity(rows);
        for (at, period) in periods.iter().enumerate() {
            for (account, used) in &period.0 {
                let devices: f64 = used.iter().filter(|it| &**it.0 != "cpu").map(|it| it.1).sum();
                by_size.push((devices, used.get("cpu").copied().unwrap_or(0.0), at, account.clone()));
            }
        }
        by_size.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        for (_, _, at, account) in by_size {
            if rows <= max_rows - max_rows / 10 {
                break;
            }
            let (period, merged) = (&mut *periods[at], into(&account));
            let Some(used) = period.0.remove(&account) else { continue };
            rows -= usize::from(period.0.contains_key(&merged));
            period.add(merged, used);
        }
    }
}
