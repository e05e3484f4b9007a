//! Recording Events without ever blocking: a bounded channel, the pure [`series`], and one task that writes.

mod series;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Event, ObjectReference};
use kube::{
    Resource,
    api::{DynamicObject, ObjectMeta, Patch},
};
use prometheus_client::metrics::counter::Counter;
use serde::de::IgnoredAny;
use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use self::series::{EventKey, Series};
use crate::{ErrorKind, Key, Kind, ResourceType, Result, Writer, time};

/// How many Events may wait to be written. Further ones are dropped and counted.
const BUFFER: usize = 1000;
/// How many Events are written concurrently.
const MAX_CONCURRENT: usize = 32;
/// How long a stopping manager goes on writing the Events that wait.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Records Events, which `kubectl describe` shows beside their object. Cheap to clone.
///
/// It never blocks and never fails. A repeated Event becomes one object with a count. Each object may
/// have 25 different Events at once, and then one every 5 minutes.
#[derive(Clone)]
pub struct Recorder {
    sender: mpsc::Sender<(EventKey, Writer)>,
    /// Notified when Events are taken from the channel.
    taken: Arc<Notify>,
    pub(crate) dropped: Counter,
    writer: Writer,
    source: Arc<str>,
    action: Option<Arc<str>>,
}

/// Something that an Event can be about: an object, or a [`Cached`](crate::Cached) version of one.
pub trait Subject {
    /// The reference that the Event holds.
    fn reference(&self) -> ObjectReference;
}

impl<K: Kind> Subject for K {
    fn reference(&self) -> ObjectReference {
        self.object_ref(&())
    }
}

impl<T> Subject for crate::Cached<T> {
    fn reference(&self) -> ObjectReference {
        reference(&self.entry.origin.resource, self.key(), Some(self.uid()))
    }
}

pub(crate) fn reference(resource: &ResourceType, key: &Key, uid: Option<&str>) -> ObjectReference {
    let metadata = ObjectMeta { uid: uid.map(str::to_owned), ..key.to_metadata() };
    DynamicObject { types: None, metadata, data: serde_json::Value::Null }.object_ref(resource.api())
}

impl Recorder {
    /// A recorder, and the task that writes for it and for all made from it.
    pub(crate) fn new(
        writer: Writer,
        source: &str,
        stop: CancellationToken,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (sender, waiting) = mpsc::channel(BUFFER);
        let (taken, dropped) = (Arc::new(Notify::new()), Counter::default());
        let task = write_all(waiting, taken.clone(), dropped.clone(), stop);
        (Self { sender, taken, dropped, writer, source: source.into(), action: None }, task)
    }

    /// A recorder whose Events name another source than the component.
    #[must_use]
    pub fn with_source(&self, source: &str) -> Self {
        Self { source: source.into(), ..self.clone() }
    }

    /// A recorder whose Events say what was done or tried, in one word such as `Binding`. Default: they have no `action`.
    #[must_use]
    pub fn with_action(&self, action: &str) -> Self {
        Self { action: Some(crate::util::cut(action, series::MAX_REASON).into()), ..self.clone() }
    }

    /// A recorder that writes through `writer`, such as one to another cluster.
    #[must_use]
    pub fn with_writer(&self, writer: &Writer) -> Self {
        Self { writer: writer.clone(), ..self.clone() }
    }

    /// Records a `Normal` Event. `reason` is one word in upper camel case; `note` is cut to 1 KiB.
    pub fn normal(&self, subject: &impl Subject, reason: &str, note: &str) {
        self.record(&subject.reference(), false, reason, note);
    }

    /// Records a `Warning` Event.
    pub fn warning(&self, subject: &impl Subject, reason: &str, note: &str) {
        self.record(&subject.reference(), true, reason, note);
    }

    /// Waits until few Events are waiting to be written. A program that has more to record at once than the 1,000
    /// that can wait calls this before each, and loses none.
    pub async fn room(&self) {
        if self.sender.capacity() >= BUFFER - 2 * MAX_CONCURRENT {
            return;
        }
        // Reserving the room would hold all that is free meanwhile, and so drop everybody else's Events.
        loop {
            // Created before the check, so that no wake-up is lost.
            let taken = self.taken.notified();
            if self.sender.capacity() >= BUFFER - MAX_CONCURRENT {
                return;
            }
            tokio::select! {
                () = taken => {}
                () = self.sender.closed() => return,
            }
        }
    }

    pub(crate) fn record(&self, subject: &ObjectReference, warning: bool, reason: &str, note: &str) {
        let key = EventKey::new(
            self.writer.cluster().name(),
            subject,
            warning,
            (&self.source, self.action.clone()),
            reason,
            note,
        );
        if self.sender.try_send((key, self.writer.clone())).is_err() {
            self.dropped.inc();
        }
    }
}

async fn write_all(
    mut waiting: mpsc::Receiver<(EventKey, Writer)>,
    taken: Arc<Notify>,
    dropped: Counter,
    stop: CancellationToken,
) {
    let mut series = Series::new(dropped.clone());
    let work = async {
        let mut stopping = false;
        while !stopping {
            tokio::select! {
                biased;
                () = time::sleep_until(series.next_due()) => {}
                Some((key, writer)) = waiting.recv() => {
                    let more = std::iter::from_fn(|| waiting.try_recv().ok());
                    for (key, writer) in [(key, writer)].into_iter().chain(more).take(MAX_CONCURRENT) {
                        series.record(key, writer, Instant::now(), jiff::Timestamp::now());
                    }
                    taken.notify_waiters();
                }
                () = stop.cancelled() => {
                    stopping = true;
                    series.flush(Instant::now());
                }
            }
            let writes = stream::iter(series.take_due(Instant::now()))
                .map(|due| async move { (write(&due.writer, &due.event, due.exists).await, due.key) });
            let mut writes = writes.buffer_unordered(MAX_CONCURRENT);
            while let Some((result, key)) = writes.next().await {
                match result {
                    Ok(()) => {}
                    Err(error)
                        if error.code().is_some_and(|code| code < 429)
                            || matches!(error.kind(), ErrorKind::NotLeader) =>
                    {
                        tracing::debug!(%error, "an Event was refused");
                        dropped.inc();
                    }
                    Err(error) => {
                        tracing::debug!(%error, "an Event will be written later");
                        series.mark_dirty(&key);
                    }
                }
            }
        }
    };
    let flushed = async {
        stop.cancelled().await;
        tokio::time::sleep(FLUSH_TIMEOUT).await;
    };
    tokio::select! {
        () = work => {}
        () = flushed => {}
    }
}

async fn write(writer: &Writer, event: &Event, exists: bool) -> Result<()> {
    let events = writer.of::<Event>().view::<IgnoredAny>();
    if exists {
        let count = serde_json::json!({ "count": event.count, "lastTimestamp": event.last_timestamp, "series": event.series });
        match events.patch(&Key::of(event), &Patch::Merge(count)).await {
            Err(error) if error.is_not_found() => {}
            done => return done.map(drop),
        }
    }
    events.create(event).await.map(drop)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;
    use crate::Cluster;

    #[tokio::test]
    async fn a_wait_for_room_drops_no_other_event_and_ends_with_the_writing_task() {
        let mut config = kube::Config::new("https://cluster.invalid".parse().unwrap());
        config.root_cert = Some(Vec::new());
        let writer = Cluster::builder(config).build().unwrap().writer_without_lease();
        // The task is never polled, so nothing connects.
        let (recorder, task) = Recorder::new(writer, "test", CancellationToken::new());
        let subject = ConfigMap::default();
        (0..100).for_each(|_| recorder.normal(&subject, "Burst", ""));
        let mut room = Box::pin(recorder.room());
        assert!(room.as_mut().now_or_never().is_none());
        recorder.warning(&subject, "Other", "");
        assert_eq!(recorder.dropped.get(), 0);
        drop(task);
        assert!(room.now_or_never().is_some());
    }
}
