//! The faults, the rules that hold them, and the plan that the rules make for one request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{ErrorReply, Match, Request, chaos};
use crate::error::must;

/// A point in the body of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum After {
    /// This many bytes, even in the middle of an event.
    Bytes(usize),
    /// This many whole watch events. Only a watch has events.
    Events(usize),
}

/// What becomes of a body or a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Flow {
    #[default]
    Open,
    Frozen,
    Cut,
    Ended,
    Expired,
}

/// What the client gets in place of the server's reply. The server never sees the request.
#[derive(Clone)]
pub(super) enum Answer {
    Status(ErrorReply),
    Raw(u16, HeaderValue, Bytes),
    ErrorEvent { failure: ErrorReply, always_json: bool },
    Hang,
    Drop,
}

pub(super) type Edit<T> = Arc<dyn Fn(&mut T) + Send + Sync>;

/// All that is to be done to one request. Each fault that applies adds its part.
#[derive(Clone, Default)]
pub(super) struct Plan {
    pub(super) names: Vec<&'static str>,
    pub(super) answer: Option<Answer>,
    pub(super) request_edits: Vec<Edit<Request>>,
    pub(super) json_edits: Vec<Edit<Value>>,
    pub(super) headers: HeaderMap,
    pub(super) delay: Duration,
    pub(super) lose_reply: bool,
    pub(super) drop_bookmarks: bool,
    pub(super) chunk: Option<usize>,
    pub(super) stop: Option<(After, Flow)>,
    /// Once this is cancelled, a stop that has not been reached is void.
    pub(super) healed: CancellationToken,
}

impl Plan {
    /// Applies `rules` in order, up to the first that answers in the server's place.
    pub(super) fn for_request(request: &Request, rules: &[Rule]) -> Self {
        let mut plan = Self::default();
        for Rule(rule) in rules {
            if plan.answer.is_some() {
                break;
            }
            if rule.removed.load(SeqCst) || !rule.requests.covers(request) {
                continue;
            }
            let turn = rule.matched.fetch_add(1, SeqCst).checked_sub(rule.fault.skip);
            if let Some(turn) = turn.filter(|&turn| turn < rule.fault.times) {
                (rule.fault.effect)(&mut plan, request, turn);
            }
        }
        plan
    }
}

/// Adds to the plan of a request, given how many requests the fault has applied to before.
type Effect = Arc<dyn Fn(&mut Plan, &Request, usize) + Send + Sync>;

/// Something to do to a request. It applies to every match, unless limited by [`skip`](Self::skip) and
/// [`times`](Self::times).
///
/// A fault that *answers* keeps the request from the server, and from later rules. The others combine.
#[derive(Clone)]
#[must_use]
pub struct Fault {
    effect: Effect,
    skip: usize,
    times: usize,
}

impl Fault {
    /// Answers with a failure `Status`, in the encoding that the client prefers.
    pub fn status(failure: impl Into<ErrorReply>) -> Self {
        Self::answer("status", Answer::Status(failure.into()))
    }

    /// Answers with any body, such as a load balancer's HTML.
    ///
    /// # Panics
    /// If `content_type` cannot be a header.
    pub fn raw(code: u16, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self::answer("raw", Answer::Raw(code, must(content_type.parse()), body.into()))
    }

    /// Answers 200 and one `ERROR` event, in the encoding that the client prefers.
    pub fn error_event(failure: impl Into<ErrorReply>) -> Self {
        Self::answer("error_event", Answer::ErrorEvent { failure: failure.into(), always_json: false })
    }

    /// Answers 200 and one `ERROR` event in JSON, with that content type, whatever the client asked for.
    pub fn json_error_event(failure: impl Into<ErrorReply>) -> Self {
        Self::answer("json_error_event", Answer::ErrorEvent { failure: failure.into(), always_json: true })
    }

    /// Answers with nothing, not even headers. Healing the proxy drops the request.
    pub fn hang() -> Self {
        Self::answer("hang", Answer::Hang)
    }

    /// Answers by resetting the HTTP/2 stream, or closing the HTTP/1.1 connection.
    pub fn drop_request() -> Self {
        Self::answer("drop_request", Answer::Drop)
    }

    /// Lets the server finish the request, then resets or closes in place of the reply.
    pub fn lose_reply() -> Self {
        Self::new("lose_reply", |plan| plan.lose_reply = true)
    }

    /// Holds the reply back for `delay`, or until healed. The server gets the request at once.
    pub fn delay(delay: Duration) -> Self {
        Self::new("delay", move |plan| plan.delay = plan.delay.saturating_add(delay))
    }

    /// Goes silent at a point of the body, until thawed or healed.
    pub fn hang_after(point: After) -> Self {
        Self::new("hang_after", move |plan| plan.stop = Some((point, Flow::Frozen)))
    }

    /// Breaks off at a point of the body, so that the client sees an error.
    pub fn cut_after(point: After) -> Self {
        Self::new("cut_after", move |plan| plan.stop = Some((point, Flow::Cut)))
    }

    /// Ends the body at a point, as if it were complete.
    pub fn end_after(point: After) -> Self {
        Self::new("end_after", move |plan| plan.stop = Some((point, Flow::Ended)))
    }

    /// Leaves out every `BOOKMARK` event, including the one that ends a streaming list.
    pub fn drop_bookmarks() -> Self {
        Self::new("drop_bookmarks", |plan| plan.drop_bookmarks = true)
    }

    /// Sends the body in pieces of at most `bytes`.
    pub fn rechunk(bytes: usize) -> Self {
        Self::new("rechunk", move |plan| plan.chunk = Some(bytes.max(1)))
    }

    /// Adds a header to the reply.
    ///
    /// # Panics
    /// If `name` or `value` cannot be part of a header.
    pub fn header(name: &str, value: &str) -> Self {
        let (name, value): (HeaderName, HeaderValue) = (must(name.parse()), must(value.parse()));
        Self::new("header", move |plan| _ = plan.headers.append(name.clone(), value.clone()))
    }

    /// Sends the server the `query` and `headers` that `edit` leaves. The log keeps the client's.
    pub fn rewrite_request(edit: impl Fn(&mut Request) + Send + Sync + 'static) -> Self {
        let edit: Edit<Request> = Arc::new(edit);
        Self::new("rewrite_request", move |plan| plan.request_edits.push(edit.clone()))
    }

    /// Gets the reply as JSON, whatever the client asked for, and passes it through `edit`: the whole of it,
    /// or for a watch each event. An event that `edit` sets to null is left out.
    pub fn rewrite_json(edit: impl Fn(&mut Value) + Send + Sync + 'static) -> Self {
        let edit: Edit<Value> = Arc::new(edit);
        Self::new("rewrite_json", move |plan| plan.json_edits.push(edit.clone()))
    }

    /// Lets the first `requests` that match go by.
    pub fn skip(mut self, requests: usize) -> Self {
        self.skip = requests;
        self
    }

    /// Applies to no more than `requests`.
    pub fn times(mut self, requests: usize) -> Self {
        self.times = requests;
        self
    }

    pub(super) fn random(seed: u64, rate: f64) -> Self {
        let effect = move |plan: &mut Plan, request: &Request, turn| {
            if let Some(fault) = chaos::fault(seed, rate, turn, request.verb) {
                (fault.effect)(plan, request, turn);
            }
        };
        Self { effect: Arc::new(effect), skip: 0, times: usize::MAX }
    }

    fn new(name: &'static str, add: impl Fn(&mut Plan) + Send + Sync + 'static) -> Self {
        let effect = move |plan: &mut Plan, _: &Request, _| {
            plan.names.push(name);
            add(plan);
        };
        Self { effect: Arc::new(effect), skip: 0, times: usize::MAX }
    }

    fn answer(name: &'static str, answer: Answer) -> Self {
        Self::new(name, move |plan| plan.answer = Some(answer.clone()))
    }
}

/// A fault in force. Dropping this handle leaves it in force.
#[derive(Clone)]
pub struct Rule(Arc<RuleState>);

struct RuleState {
    requests: Match,
    fault: Fault,
    matched: AtomicUsize,
    removed: AtomicBool,
}

impl Rule {
    pub(super) fn new(requests: Match, fault: Fault) -> Self {
        Self(Arc::new(RuleState { requests, fault, matched: 0.into(), removed: false.into() }))
    }

    /// How many requests it has been applied to.
    pub fn hits(&self) -> usize {
        self.0.matched.load(SeqCst).saturating_sub(self.0.fault.skip).min(self.0.fault.times)
    }

    /// Spares later requests. Those that it already applies to are not released.
    pub fn remove(&self) {
        self.0.removed.store(true, SeqCst);
    }
}
