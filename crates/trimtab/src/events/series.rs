//! Which Events to write and when, as pure code: repeats merge into a series, and each object is rate-limited.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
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
pub(super) const MAX_REASON: usize = 128;
/// How many series, and how many objects' token buckets, are kept. Past that, the older half is evicted.
const MAX_REMEMBERED: usize = 4096;
/// New Events for one object.
const RATE_LIMIT: Rate = Rate { burst: 25, interval: Duration::from_mins(5) };
/// The initial and maximum delay between the writes of a series.
const BACKOFF: (Duration, Duration) = (Duration::from_secs(2), Duration::from_mins(5));
/// A series that has been idle this long is over, and its next repeat is a new Event.
const IDLE: Duration = Duration::from_mins(30);
/// The same for an Event that has not been repeated. Most never are, such as the one for each pod that is scheduled.
const IDLE_IF_SINGLE: Duration = Duration::from_mins(6);
/// How often finished series are removed.
const SWEEP: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct InvolvedObject {
    cluster: String,
    api_version: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
}

/// What makes two Events the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct EventKey {
    object: InvolvedObject,
    warning: bool,
    source: String,
    action: Option<Arc<str>>,
    reason: String,
    note: String,
}

impl EventKey {
    pub(super) fn new(
        cluster: &str,
        subject: &ObjectReference,
        warning: bool,
        (source, action): (&str, Option<Arc<str>>),
        reason: &str,
        note: &str,
    ) -> Self {
        let cut = |text, bytes| util::cut(text, bytes).to_owned();
        let ObjectReference { api_version, kind, namespace, name, uid, .. } = subject.clone();
        let object = InvolvedObject { cluster: cluster.to_owned(), api_version, kind, namespace, name, uid };
        Self {
            object,
            warning,
            source: source.to_owned(),
            action,
            reason: cut(reason, MAX_REASON),
            note: cut(note, MAX_NOTE),
        }
    }
}

struct Record<W> {
    writer: W,
    /// Makes the Event's name unique.
    serial: i128,
    first: Timestamp,
    last: Timestamp,
    last_seen: Instant,
    count: i32,
    writes: u32,
    /// Whether there is something to write, which happens no sooner than `next_write`.
    dirty: bool,
    next_write: Instant,
}

impl<W> Record<W> {
    fn is_over(&self, now: Instant) -> bool {
        now - self.last_seen >= if self.count == 1 && !self.dirty { IDLE_IF_SINGLE } else { IDLE }
    }
}

pub(super) struct Due<W> {
    pub(super) key: EventKey,
    pub(super) writer: W,
    pub(super) event: Event,
    /// Whether it may have been written before.
    pub(super) exists: bool,
}

pub(super) struct Series<W> {
    records: HashMap<EventKey, Record<W>>,
    /// When each object's token bucket is full again.
    buckets: HashMap<InvolvedObject, Instant>,
    /// The dirty records, by when each may be written and its serial.
    unwritten: BTreeMap<(Instant, i128), EventKey>,
    swept: Option<Instant>,
    last_serial: i128,
    /// Counts the rate-limited Events, and the series that are evicted before they are written.
    dropped: Counter,
}

impl<W: Clone> Series<W> {
    pub(super) fn new(dropped: Counter) -> Self {
        Self {
            records: HashMap::new(),
            buckets: HashMap::new(),
            unwritten: BTreeMap::new(),
            swept: None,
            last_serial: 0,
            dropped,
        }
    }

    /// Records one occurrence. Returns false if the rate limit drops it.
    pub(super) fn record(&mut self, key: EventKey, writer: W, now: Instant, clock: Timestamp) -> bool {
        if let Some(record) = self.records.get_mut(&key).filter(|record| !record.is_over(now)) {
            (record.last, record.last_seen, record.count) = (clock, now, record.count.saturating_add(1));
            self.mark_dirty(&key);
            return true;
        }
        if let Some(median) = median_if_full(&self.buckets, |full_at| *full_at) {
            self.buckets.retain(|_, full_at| *full_at > median);
        }
        let full_at = self.buckets.entry(key.object.clone()).or_insert(now);
        if RATE_LIMIT.next(*full_at, now) > now {
            self.dropped.inc();
            return false;
        }
        *full_at = RATE_LIMIT.take(*full_at, now);
        if let Some(median) = median_if_full(&self.records, |record| record.last_seen) {
            self.forget(|record| record.last_seen <= median);
        }
        self.last_serial = clock.as_nanosecond().max(self.last_serial + 1);
        let serial = self.last_serial;
        let record = Record {
            writer,
            serial,
            first: clock,
            last: clock,
            last_seen: now,
            count: 1,
            writes: 0,
            dirty: true,
            next_write: now,
        };
        self.unwritten.insert((now, serial), key.clone());
        self.records.insert(key, record);
        true
    }

    pub(super) fn mark_dirty(&mut self, key: &EventKey) {
        if let Some(record) = self.records.get_mut(key).filter(|record| !record.dirty) {
            record.dirty = true;
            self.unwritten.insert((record.next_write, record.serial), key.clone());
        }
    }

    /// Makes every unwritten record due now.
    pub(super) fn flush(&mut self, now: Instant) {
        self.records.values_mut().for_each(|record| record.next_write = now);
        let unwritten = std::mem::take(&mut self.unwritten).into_iter();
        self.unwritten = unwritten.map(|((_, serial), key)| ((now, serial), key)).collect();
    }

    fn forget(&mut self, is_done: impl Fn(&Record<W>) -> bool) {
        for (_, record) in self.records.extract_if(|_, record| is_done(record)).filter(|it| it.1.dirty) {
            self.unwritten.remove(&(record.next_write, record.serial));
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
            self.buckets.retain(|_, full_at| *full_at > now);
            self.records.shrink_to(2 * self.records.len());
            self.buckets.shrink_to(2 * self.buckets.len());
        }
        let mut due = Vec::new();
        while let Some(entry) = self.unwritten.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, serial), key) = entry.remove_entry();
            // A series that was over has been replaced by a new one.
            let Some(record) = self.records.get_mut(&key).filter(|record| record.serial == serial) else {
                continue;
            };
            record.dirty = false;
            record.writes = record.writes.saturating_add(1);
            record.next_write = now + util::backoff(BACKOFF.0, record.writes, BACKOFF.1);
            let (event, exists) = (event(&key, record), record.writes > 1);
            due.push(Due { key, writer: record.writer.clone(), event, exists });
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

fn event<W>(key: &EventKey, record: &Record<W>) -> Event {
    let InvolvedObject { api_version, kind, namespace, name, uid, .. } = key.object.clone();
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
        type_: Some(if key.warning { "Warning" } else { "Normal" }.to_owned()),
        action: key.action.as_deref().map(Into::into),
        reason: Some(key.reason.clone()),
        message: Some(key.note.clone()),
        source: Some(EventSource { component: Some(key.source.clone()), host: None }),
        reporting_component: Some(key.source.clone()),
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

    fn key(object: &str, note: &str) -> EventKey {
        let subject = ObjectReference { name: Some(object.to_owned()), ..ObjectReference::default() };
        EventKey::new("local", &subject, true, ("test", None), "Failed", note)
    }

    #[test]
    fn a_thousand_repeats_are_one_object_and_a_handful_of_writes() {
        let (start, mut series, mut written) = (Instant::now(), Series::new(Counter::default()), Vec::new());
        for tenth in 0..1000 {
            let now = start + Duration::from_millis(100) * tenth;
            series.record(key("a", "same"), (), now, Timestamp::now());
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
                .filter(|n| series.record(key(object, &format!("{minute} {n}")), (), now, Timestamp::now()))
                .count()
        };
        assert_eq!([accepted("a", 0), accepted("a", 4), accepted("b", 4), accepted("a", 5)], [25, 0, 25, 1]);
    }

    #[test]
    fn what_happened_once_is_forgotten_sooner_than_what_repeats() {
        let (start, mut series) = (Instant::now(), Series::new(Counter::default()));
        for object in ["once", "twice", "twice"] {
            series.record(key(object, ""), (), start, Timestamp::now());
        }
        let held = [Duration::ZERO, IDLE_IF_SINGLE, IDLE].map(|later| {
            series.take_due(start + later);
            (series.records.len(), series.buckets.len())
        });
        assert_eq!(held, [(2, 2), (1, 0), (0, 0)]);
    }

    #[test]
    fn memory_is_bounded_however_many_objects_have_events() {
        let (start, mut series) = (Instant::now(), Series::new(Counter::default()));
        for n in 0..10_000 {
            series.record(key(&n.to_string(), ""), (), start + Duration::from_millis(n), Timestamp::now());
        }
        assert!(series.records.len() <= MAX_REMEMBERED && series.buckets.len() <= MAX_REMEMBERED);
        assert_eq!(series.dropped.get() + series.records.len() as u64, 10_000);
    }
}
