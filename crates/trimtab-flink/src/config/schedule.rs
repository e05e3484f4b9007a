//! Schedules of periodic snapshots, and the autoscaler's excluded periods. All in UTC.

use std::time::Duration;

use jiff::civil::Time;

use super::{
    quartz::{Cron, utc},
    values::{Parse, millis},
};

/// The most ranges and expressions in one list of spans. Each takes far more memory than its text.
const MAX_TERMS: usize = 100;

pub enum Period {
    /// Zero is never.
    Every(Duration),
    Cron(Cron),
}

impl Parse for Period {
    fn parse(text: &str) -> Result<Self, String> {
        let period =
            Duration::parse(text).ok().map(Self::Every).or_else(|| Cron::parse(text).map(Self::Cron));
        period.ok_or_else(|| "must be a time such as 6 h, or a Quartz expression such as 0 0 3 * * ?".into())
    }
}

impl Period {
    /// When it is next due after `last`.
    pub fn next(&self, last: i64) -> Option<i64> {
        match self {
            Self::Every(period) => (!period.is_zero()).then(|| last.saturating_add(millis(*period))),
            Self::Cron(schedule) => schedule.after(utc(last)).map(|it| it.timestamp().as_millisecond()),
        }
    }
}

/// Spans of time, each a daily range, a Quartz expression, or both joined by `&&`.
#[derive(Default)]
pub struct Spans(Vec<Vec<Term>>);

enum Term {
    Daily(Time, Time),
    Cron(Cron),
}

impl Parse for Spans {
    fn parse(text: &str) -> Result<Self, String> {
        let time = |text: &str| Time::strptime("%H:%M:%S", text.trim()).ok();
        let term = |text: &str| {
            let daily = text.split_once('-').and_then(|(from, to)| Some(Term::Daily(time(from)?, time(to)?)));
            let term = daily.or_else(|| Cron::parse(text.trim()).map(Term::Cron));
            term.ok_or_else(|| "must list Quartz expressions, or ranges such as 9:30:00-11:00:00".to_owned())
        };
        let spans = Vec::<String>::parse(text)?;
        if spans.iter().flat_map(|span| span.split("&&")).count() > MAX_TERMS {
            return Err(format!("must list at most {MAX_TERMS} ranges and Quartz expressions"));
        }
        spans.iter().map(|span| span.split("&&").map(term).collect()).collect::<Result<_, _>>().map(Self)
    }
}

impl Spans {
    pub fn contain(&self, now: i64) -> bool {
        let now = utc(now);
        let holds = |term: &Term| match term {
            Term::Daily(from, to) if from <= to => (*from..=*to).contains(&now.time()),
            Term::Daily(from, to) => now.time() >= *from || now.time() <= *to,
            Term::Cron(schedule) => schedule.includes(&now),
        };
        self.0.iter().any(|span| span.iter().all(holds))
    }
}
