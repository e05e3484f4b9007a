//! Which Events to write and when, as pure code: repeats merge into a series, and floods are cut.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSeries, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
};
use kube::core::ObjectMeta;
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use crate::{names::is_dns_subdomain, time::Rate, util};

const MAX_NOTE: usize = 1024;
const MAX_REASON: usize = 128;
/// How many series, and how many objects' allowances, are remembered. The idlest half then goes.
const MAX_REMEMBERED: usize = 4096;
/// New Events for one object.
const FLOOD: Rate = Rate { burst: 25, interval: Duration::from_mins(5) };
/// The pause after a series' first write, and the longest that doubling makes it.
const PAUSE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_mins(5));
/// A series that has been idle this long is over, and its next repeat is a new Event.
const IDLE: Duration = Duration::from_mins(30);
/// The same for an Event that has not been repeated. Most never are, such as the one for each pod that is scheduled.
const IDLE_IF_SINGLE: Duration = Duration::from_mins(6);
/// How often series that are over are looked for.
const SWEEP: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct About {
    cluster: String,
    api_version: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
}

/// What makes two Events the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Notice {
    about: About,
    warning: bool,
    source: String,
    reason: String,
    note: String,
}

impl Notice {
    pub(super) fn new(
        cluster: &str,
        subject: &ObjectReference,
        warning: bool,
        source: &str,
        reason: &str,
        note: &str,
    ) -> Self {
        let cut = |text, bytes| util::cut(text, bytes).to_owned();
        let ObjectReference { api_version, kind, namespace, name, uid, .. } = subject.clone();
        let about = About { cluster: cluster.to_owned(), api_version, kind, namespace, name, uid };
        Self {
            about,
            warning,
            source: source.to_owned(),
            reason: cut(reason, MAX_REASON),
            note: cut(note, MAX_NOTE),
        }
    }
}

struct Record<W> {
    via: W,
    /// Makes the Event's name unique.
    serial: i128,
    first: Timestamp,
    last: Timestamp,
    heard: Instant,
    count: i32,
    writes: u32,
    /// Whether there is something to write, which happens no sooner than `rested`.
    dirty: bool,
    rested: Instant,
}

impl<W> Record<W> {
    fn is_over(&self, now: Instant) -> bool {
        now - self.heard >= if self.count == 1 && !self.dirty { IDLE_IF_SINGLE } else { IDLE }
    }
}

pub(super) struct Due<W> {
    pub(super) notice: Notice,
    pub(super) via: W,
    pub(super) event: Event,
    /// Whether it may have been written before.
    pub(super) exists: bool,
}

pub(super) struct Series<W> {
    records: HashMap<Notice, Record<W>>,
    /// When each object's token bucket is full again.
    allowances: HashMap<About, Instant>,
    /// The dirty records, by when each may be written and its serial.
    unwritten: BTreeMap<(Instant, i128), Notice>,
    swept: Option<Instant>,
    last_serial: i128,
    /// Counts what is cut from a flood, and each series that is forgotten with something unwritten.
    dropped: Counter,
}

impl<W: Clone> Series<W> {
    pub(super) fn new(dropped: Counter) -> Self {
        Self {
            records: HashMap::new(),
            allowances: HashMap::new(),
            unwritten: BTreeMap::new(),
            swept: None,
            last_serial: 0,
            dropped,
        }
    }

    /// Records one occurrence. Returns false if the rate limit drops it.
    pub(super) fn record(&mut self, notice: Notice, via: W, now: Instant, clock: Timestamp) -> bool {
        if let Some(record) = self.records.get_mut(&notice).filter(|record| !record.is_over(now)) {
            (record.last, record.heard, record.count) = (clock, now, record.count.saturating_add(1));
            self.mark(&notice);
            return true;
        }
        if let Some(median) = median_if_full(&self.allowances, |whole| *whole) {
            self.allowances.retain(|_, whole| *whole > median);
        }
        let whole = self.allowances.entry(notice.about.clone()).or_insert(now);
        if FLOOD.next(*whole, now) > now {
            self.dropped.inc();
            return false;
        }
        *whole = FLOOD.take(*whole, now);
        if let Some(median) = median_if_full(&self.records, |record| record.heard) {
            self.forget(|record| record.heard <= median);
        }
        self.last_serial = clock.as_nanosecond().max(self.last_serial + 1);
        let serial = self.last_serial;
        let record = Record {
            via,
            serial,
            first: clock,
            last: clock,
            heard: now,
            count: 1,
            writes: 0,
            dirty: true,
            rested: now,
        };
        self.unwritten.insert((now, serial), notice.clone());
        self.records.insert(notice, record);
        true
    }

    pub(super) fn mark(&mut self, notice: &Notice) {
        if let Some(record) = self.records.get_mut(notice).filter(|record| !record.dirty) {
            record.dirty = true;
            self.unwritten.insert((record.rested, record.serial), notice.clone());
        }
    }

    /// Makes all that is unwritten due now.
    pub(super) fn hurry(&mut self, now: Instant) {
        self.records.values_mut().for_each(|record| record.rested = now);
        let unwritten = std::mem::take(&mut self.unwritten).into_iter();
        self.unwritten = unwritten.map(|((_, serial), notice)| ((now, serial), notice)).collect();
    }

    fn forget(&mut self, is_done: impl Fn(&Record<W>) -> bool) {
        for (_, record) in self.records.extract_if(|_, record| is_done(record)).filter(|it| it.1.dirty) {
            self.unwritten.remove(&(record.rested, record.serial));
            self.dropped.inc();
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.unwritten.first_key_value().map(|((at, _), _)| *at)
    }

    pub(super) fn take_due(&mut self, now: Instant) -> Vec<Due<W>> {
        if self.swept.is_none_or(|swept| now - swept >= SWEEP) {
            self.swept = Some(now);
            self.forget(|record| record.is_over(now));
            self.allowances.retain(|_, whole| *whole > now);
            self.records.shrink_to(2 * self.records.len());
            self.allowances.shrink_to(2 * self.allowances.len());
        }
        let mut due = Vec::new();
        while let Some(entry) = self.unwritten.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, serial), notice) = entry.remove_entry();
            // A series that was over has been replaced by a new one.
            let Some(record) = self.records.get_mut(&notice).filter(|record| record.serial == serial) else {
                continue;
            };
            record.dirty = false;
            record.writes = record.writes.saturating_add(1);
            record.rested = now + util::backoff(PAUSE.0, record.writes, PAUSE.1);
            let (event, exists) = (event(&notice, record), record.writes > 1);
            due.push(Due { notice, via: record.via.clone(), event, exists });
        }
        due
    }
}

fn median_if_full<K, V>(map: &HashMap<K, V>, time: impl Fn(&V) -> Instant) -> Option<Instant> {
    (map.len() >= MAX_REMEMBERED).then(|| {
        let mut times: Vec<_> = map.values().map(time).collect();
        *times.select_nth_unstable(MAX_REMEMBERED / 2).1
    })
}

fn event<W>(notice: &Notice, record: &Record<W>) -> Event {
    let About { api_version, kind, namespace, name, uid, .. } = notice.about.clone();
    // An object's name, such as a role's, need not be fit for an Event's.
    let stem = name.as_deref().filter(|name| name.len() <= 230 && is_dns_subdomain(name)).unwrap_or("event");
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{stem}.{:x}", record.serial)),
            namespace: Some(namespace.clone().unwrap_or_else(|| "default".to_owned())),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version,
            kind,
            namespace,
            name,
            uid,
            ..ObjectReference::default()
        },
        type_: Some(if notice.warning { "Warning" } else { "Normal" }.to_owned()),
        reason: Some(notice.reason.clone()),
        message: Some(notice.note.clone()),
        source: Some(EventSource { component: Some(notice.source.clone()), host: None }),
        reporting_component: Some(notice.source.clone()),
        first_timestamp: Some(Time(record.first)),
        last_timestamp: Some(Time(record.last)),
        count: Some(record.count),
        series: (record.count > 1).then_some(EventSeries {
            count: Some(record.count),
            last_observed_time: Some(MicroTime(record.last)),
        }),
        ..Event::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notice(object: &str, note: &str) -> Notice {
        let subject = ObjectReference { name: Some(object.to_owned()), ..ObjectReference::default() };
        Notice::new("local", &subject, true, "test", "Failed", note)
    }

    #[test]
    fn a_thousand_repeats_are_one_object_and_a_handful_of_writes() {
        let (start, mut series, mut written) = (Instant::now(), Series::new(Counter::default()), Vec::new());
        for tenth in 0..1000 {
            let now = start + Duration::from_millis(100) * tenth;
            series.record(notice("a", "same"), (), now, Timestamp::now());
            written.extend(series.take_due(now));
        }
        written.extend(series.take_due(series.next_due().unwrap()));
        let counts: Vec<_> = written.iter().map(|due| due.event.count.unwrap()).collect();
        assert_eq!(counts, [1, 21, 61, 141, 301, 621, 1000]);
        assert!(written.iter().all(|due| due.event.metadata == written[0].event.metadata));
    }

    #[test]
    fn one_object_gets_a_burst_of_25_and_then_one_in_five_minutes() {
        let (start, mut series) = (Instant::now(), Series::new(Counter::default()));
        let mut accepted = |object: &str, minute: u64| {
            let now = start + Duration::from_mins(minute);
            (0..40)
                .filter(|n| {
                    series.record(notice(object, &format!("{minute} {n}")), (), now, Timestamp::now())
                })
                .count()
        };
        assert_eq!([accepted("a", 0), accepted("a", 4), accepted("b", 4), accepted("a", 5)], [25, 0, 25, 1]);
    }

    #[test]
    fn what_happened_once_is_forgotten_sooner_than_what_repeats() {
        let (start, mut series) = (Instant::now(), Series::new(Counter::default()));
        for object in ["once", "twice", "twice"] {
            series.record(notice(object, ""), (), start, Timestamp::now());
        }
        let held = [Duration::ZERO, IDLE_IF_SINGLE, IDLE].map(|later| {
            series.take_due(start + later);
            (series.records.len(), series.allowances.len())
        });
        assert_eq!(held, [(2, 2), (1, 0), (0, 0)]);
    }

    #[test]
    fn memory_is_bounded_however_many_objects_have_events() {
        let (start, mut series) = (Instant::now(), Series::new(Counter::default()));
        for n in 0..10_000 {
            series.record(notice(&n.to_string(), ""), (), start + Duration::from_millis(n), Timestamp::now());
        }
        assert!(series.records.len() <= MAX_REMEMBERED && series.allowances.len() <= MAX_REMEMBERED);
        assert_eq!(series.dropped.get() + series.records.len() as u64, 10_000);
    }
}
