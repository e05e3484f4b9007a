//! Quartz expressions. The parser that we use lacks `L`, `W` and `#`, so those filter the days that it yields.

use jiff::{
    Timestamp, Zoned,
    civil::{Date, Time, Weekday},
    tz::TimeZone,
};

/// The parser's time and memory grow with its input.
const MAX_LENGTH: usize = 256;
/// The calendar repeats after 28 years, so a day that is not among this many never comes.
const MAX_DAYS: usize = 28 * 366;
const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

pub struct Cron {
    schedule: Box<jiff_cron::Schedule>,
    day: Option<Day>,
}

#[derive(Clone, Copy)]
enum Day {
    /// `L` or `L-3`.
    BeforeLast(i8),
    /// `15W`.
    WorkdayNear(i8),
    /// `LW` or `L-3W`.
    WorkdayBeforeLast(i8),
    /// `FRI#3`, or with -1, `FRIL`.
    Nth(i8, Weekday),
}

impl Day {
    fn of_month(field: &str) -> Option<Self> {
        let (day, is_workday) = field.strip_suffix('W').map_or((field, false), |it| (it, true));
        let number = |text: &str, least| text.parse().ok().filter(|it| (least..=least + 30).contains(it));
        let offset = match day.strip_prefix('L') {
            None => return number(day, 1).filter(|_| is_workday).map(Self::WorkdayNear),
            Some("") => 0,
            Some(rest) => number(rest.strip_prefix('-')?, 0)?,
        };
        Some(if is_workday { Self::WorkdayBeforeLast(offset) } else { Self::BeforeLast(offset) })
    }

    fn of_week(field: &str) -> Option<Self> {
        let (day, nth) = match field.split_once('#') {
            Some((day, nth)) => (day, nth.parse().ok().filter(|it| (1..=5).contains(it))?),
            None => (field.strip_suffix('L')?, -1),
        };
        let named = || (1..).zip(WEEKDAYS).find(|it| it.1 == day).map(|it| it.0);
        Some(Self::Nth(nth, Weekday::from_sunday_one_offset(day.parse().ok().or_else(named)?).ok()?))
    }

    /// The one day that it names in the month of `date`.
    fn within(self, date: Date) -> Option<Date> {
        let last = date.days_in_month();
        let numbered = |day: i8| date.with().day(day).build().ok();
        // The nearest day from Monday to Friday in the same month.
        let workday = |day: i8| {
            numbered(match numbered(day)?.weekday() {
                Weekday::Saturday if day == 1 => 3,
                Weekday::Saturday => day - 1,
                Weekday::Sunday if day == last => day - 2,
                Weekday::Sunday => day + 1,
                _ => day,
            })
        };
        match self {
            Self::BeforeLast(offset) => numbered(last - offset),
            Self::WorkdayNear(day) => workday(day),
            Self::WorkdayBeforeLast(offset) => workday(last - offset),
            Self::Nth(nth, weekday) => date.nth_weekday_of_month(nth, weekday).ok(),
        }
    }
}

pub fn utc(millis: i64) -> Zoned {
    Timestamp::from_second(millis.div_euclid(1000)).unwrap_or_default().to_zoned(TimeZone::UTC)
}

impl Cron {
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() <= MAX_LENGTH).then_some(())?;
        let upper = text.to_ascii_uppercase();
        let (mut fields, mut day) = (upper.split_whitespace().collect::<Vec<_>>(), None);
        if let [_, _, _, of_month, _, of_week, ..] = &mut fields[..] {
            if let Some(found) = Day::of_month(of_month) {
                (day, *of_month) = (Some(found), "*");
            } else if let Some(found) = Day::of_week(of_week) {
                (day, *of_week) = (Some(found), "*");
            } else if *of_week == "L" {
                *of_week = "SAT";
            }
        }
        let plain = if fields.len() > 1 { fields.join(" ") } else { text.into() };
        Some(Self { schedule: Box::new(plain.parse().ok()?), day })
    }

    fn is_on(&self, date: Date) -> bool {
        self.day.is_none_or(|day| day.within(date) == Some(date))
    }

    pub fn includes(&self, time: &Zoned) -> bool {
        self.is_on(time.date()) && self.schedule.includes(time.clone())
    }

    /// The first time that it names after `time`.
    pub fn after(&self, mut time: Zoned) -> Option<Zoned> {
        for _ in 0..MAX_DAYS {
            let next = self.schedule.after(time).next()?;
            if self.is_on(next.date()) {
                return Some(next);
            }
            time = next.with().time(Time::constant(23, 59, 59, 0)).build().ok()?;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn last_days_workdays_and_numbered_weekdays_are_found() {
        // 1 May 2027 is a Saturday, and 31 October a Sunday.
        let cases = [
            ("0 30 3 L * ?", Some("2027-04-30")),
            ("0 30 3 L 2 ?", Some("2028-02-29")),
            ("0 30 3 l-3 * ?", Some("2027-04-27")),
            ("0 30 3 1W * ?", Some("2027-05-03")),
            ("0 30 3 15W 5 ?", Some("2027-05-14")),
            ("0 30 3 16W 5 ?", Some("2027-05-17")),
            ("0 30 3 LW OCT ?", Some("2027-10-29")),
            ("0 30 3 ? * 6L", Some("2027-04-30")),
            ("0 30 3 ? * MON#5", Some("2027-05-31")),
            ("0 30 3 ? * L", Some("2027-04-24")),
            ("0 30 3 ? JUL WED", Some("2027-07-07")),
            ("0 30 3 31W 2 ?", None),
        ];
        let from: Zoned = "2027-04-20T12:00[UTC]".parse().unwrap();
        for (text, expected) in cases {
            let cron = Cron::parse(text).unwrap();
            let next = cron.after(from.clone());
            let shown = next.as_ref().map(|it| it.datetime().to_string());
            assert_eq!(shown, expected.map(|it| format!("{it}T03:30:00")), "{text}");
            assert!(next.is_none_or(|it| cron.includes(&it) && !cron.includes(&it.yesterday().unwrap())));
        }
        for text in ["0 0 0 32W * ?", "0 0 0 L-31 * ?", "0 0 0 ? * 8L", "0 0 0 ? * 2#6", "0 0 0 L * 2#1"] {
            assert!(Cron::parse(text).is_none(), "{text}");
        }
    }
}
