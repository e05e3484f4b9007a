//! The journal as YuniKorn's event records, in batches or followed live.

use serde_json::{Value, json};

use super::{Answer, Core, HttpError, Parameters, View, lean, nanos};
use crate::model::{
    history::{Change, Event},
    queues::AppState,
};

const MAX_BATCH: usize = 10_000;
/// How many events a follower gets in one turn.
const PAGE: usize = 256;

/// The numbers of the record's type, of the change and of its detail, from YuniKorn's scheduler interface.
fn codes(change: Change) -> (u8, u8, u16) {
    let ([app, node, queue], [set, add, remove]) = ([2, 3, 4], [1, 2, 3]);
    match change {
        Change::AppAdded | Change::AppState(AppState::New) => (app, add, 203),
        Change::AppState(AppState::Rejected) => (app, set, 202),
        Change::AppState(AppState::Accepted) => (app, set, 204),
        Change::AppState(AppState::Running) => (app, set, 206),
        Change::AppState(AppState::Completing) => (app, set, 207),
        Change::AppState(AppState::Completed) => (app, set, 208),
        Change::AppState(AppState::Failing) => (app, set, 209),
        Change::AppState(AppState::Failed) => (app, set, 210),
        Change::AppState(AppState::Resuming) => (app, set, 211),
        Change::AppState(AppState::Expired) => (app, set, 212),
        Change::AppRemoved => (app, remove, 0),
        Change::Requested => (app, add, 201),
        Change::RequestCancelled => (app, remove, 100),
        Change::Allocated => (app, add, 200),
        Change::Released => (app, remove, 500),
        Change::Preempted => (app, remove, 501),
        Change::TimedOut => (app, remove, 502),
        Change::Replaced => (app, remove, 503),
        Change::NodeAdded => (node, add, 0),
        Change::NodeRemoved => (node, remove, 300),
        Change::NodeSchedulable(_) => (node, set, 302),
        Change::NodeAllocated => (node, add, 303),
        Change::NodeReleased => (node, remove, 303),
        Change::NodeCapacity => (node, set, 304),
        Change::QueueAdded { dynamic } => (queue, add, if dynamic { 401 } else { 0 }),
        Change::QueueRemoved { dynamic } => (queue, remove, if dynamic { 401 } else { 0 }),
        Change::QueueJoined => (queue, add, 405),
        Change::QueueLeft => (queue, remove, 405),
    }
}

fn show(event: &Event) -> Value {
    let ((kind, change, detail), text) = (codes(event.change), event.detail.as_deref());
    let (message, reference) = match event.change {
        Change::AppState(_) => (text, None),
        Change::NodeSchedulable(true) => (Some("schedulable: true"), None),
        Change::NodeSchedulable(false) => (Some("schedulable: false"), None),
        _ => (None, text),
    };
    let amounts = event.amounts.iter().flat_map(|it| it.iter());
    let resources: Value =
        amounts.map(|(it, amount)| (it.configured_name(), json!({ "value": it.reported(amount) }))).collect();
    lean(json!({
        "type": kind,
        "objectID": event.object,
        "timestampNano": nanos(event.at),
        "eventChangeType": change,
        "eventChangeDetail": detail,
        "referenceID": reference,
        "message": message,
        "resource": lean(json!({ "resources": resources })),
    }))
}

/// A place in the journal.
#[derive(Clone, Copy)]
pub struct Follower(usize);

impl Follower {
    /// The first line of a stream, and a follower that begins with the `past` latest events.
    pub fn start(core: &Core, past: usize) -> (String, Self) {
        let core = View::of(core);
        let kept = core.history.journal.events.numbers();
        let line = format!("{}\n", json!({ "InstanceUUID": core.instance() }));
        (line, Self(kept.end.saturating_sub(past).max(kept.start)))
    }

    /// The next events, one a line. `None` if it has fallen so far behind that some are lost.
    pub fn lines(&mut self, core: &Core) -> Option<String> {
        let events = &core.state().history.journal.events;
        let numbers = self.0..events.numbers().end.min(self.0 + PAGE);
        self.0 = numbers.end;
        numbers.map(|number| Some(show(events.get(number)?).to_string() + "\n")).collect()
    }
}

impl View<'_> {
    /// Tells one leader's numbering from another's. It is a UUID of version 7 that holds only the start time.
    fn instance(&self) -> String {
        let millis = self.history.started.0;
        format!("{:08x}-{:04x}-7000-8000-000000000000", (millis >> 16) & 0xffff_ffff, millis & 0xffff)
    }

    pub(super) fn show_events(&self, parameters: &Parameters) -> Result<Answer, HttpError> {
        let kept = self.history.journal.events.numbers();
        let start = parameters.number("start")?.unwrap_or(kept.start);
        let count = parameters.number("count")?.unwrap_or(MAX_BATCH).min(MAX_BATCH);
        if count == 0 {
            return Err(HttpError(400, "count must be above 0".into()));
        }
        let plain = json!({ "InstanceUUID": self.instance(), "LowestID": kept.start, "HighestID": kept.end.saturating_sub(1) });
        let mut numbers = start..start.saturating_add(count).min(kept.end);
        let records = Answer::list(move |core, items| {
            items.push(show(core.history.journal.events.get(numbers.next()?)?).into());
            Some(())
        });
        Ok(Answer::object(plain, [("EventRecords", records)]))
    }
}
