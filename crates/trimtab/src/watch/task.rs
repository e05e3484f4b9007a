//! The shell around the watch's state machine: it makes each request and feeds the cache.

use std::{pin::pin, sync::Arc, time::Duration};

use kube::core::Status;
use serde::Deserialize;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use trimtab_wire::{Encoding, EventKind, Format, Object, WatchDecoder, WatchEvent};

use super::{
    Pages,
    pages::LIST_DEADLINE,
    state::{Fault, FaultKind, Outcome, Step, WatchState},
};
use crate::{
    Error, ErrorKind, Key,
    cache::{
        Cache, Command, Commands, ManagedFields, MetadataView, Origin, Partition, Prepared, Query, Span,
        version_number,
    },
    client::request::{Call, status_format},
    time,
};

/// A new watch gets its backlog or its error at once, so after this much idle time it has neither.
const SETTLE: Duration = Duration::from_millis(500);
/// The silence after which a streaming list's end marker is no longer expected.
const END_MARKER_WAIT: Duration = Duration::from_secs(10);
/// Allows for a quiet watch's own timeout, which should end it before we do.
const CLOSE_MARGIN: Duration = Duration::from_millis(700);

/// Keeps `part` of `cache` current until the future is dropped.
pub(crate) async fn run(cache: Arc<Cache>, part: Partition) {
    let mut commands = cache.commands();
    let mut seen = *commands.borrow_and_update();
    let mut recoveries = cache.api.recoveries();
    let state = WatchState::new(cache.api.settings().clone(), fastrand::u64(..));
    let mut task = Task {
        cache,
        part,
        state,
        origin: None,
        managed_fields: ManagedFields::Dropped,
        catching_up: None,
        published: CancellationToken::new(),
    };
    let mut pause = Duration::ZERO;
    loop {
        let (step, begins) = (task.state.step(), time::after(Instant::now(), pause));
        task.published = CancellationToken::new();
        let (published, mut deferral) = (task.published.clone(), task.state.deferral(begins));
        let asked = async {
            loop {
                tokio::select! {
                    command = next_command(&mut commands, &mut seen) => {
                        if deferral.interrupts(command, Instant::now()) {
                            return command;
                        }
                    }
                    () = published.cancelled(), if deferral.is_deferred() => return Command::CatchUp,
                }
            }
        };
        let attempt = async {
            if !pause.is_zero() && timeout(pause, recoveries.changed()).await.is_ok() {
                return Ok(Outcome::Recovered);
            }
            recoveries.mark_unchanged();
            let ended = task.attempt(&step).await;
            task.verify_not_found(ended).await
        };
        let outcome = tokio::select! {
            ended = attempt => ended.unwrap_or_else(|error| task.report(&step, begins, error)),
            command = asked => Outcome::Interrupted(command),
        };
        if matches!(outcome, Outcome::Rewound | Outcome::Interrupted(Command::Relist)) {
            // An equal version no longer means an equal object.
            task.origin = None;
        }
        pause = task.state.ended(&step, &outcome, deferral, Instant::now());
    }
}

async fn next_command(commands: &mut watch::Receiver<Commands>, seen: &mut Commands) -> Command {
    // The cache holds the sender, and this task holds the cache.
    let _ = commands.changed().await;
    let before = std::mem::replace(seen, *commands.borrow_and_update());
    if seen.relists == before.relists { Command::CatchUp } else { Command::Relist }
}

struct Task {
    cache: Arc<Cache>,
    part: Partition,
    state: WatchState,
    origin: Option<Arc<Origin>>,
    /// Whether the last list, and so the watch that follows it, keeps `managedFields`.
    managed_fields: ManagedFields,
    /// When a probe was sent, and the version that it saw, until the watch has got that far.
    catching_up: Option<(Instant, Option<u128>)>,
    /// Cancelled when the present request has published a list.
    published: CancellationToken,
}

/// What one open watch has seen.
struct Stream {
    sent: Instant,
    encoding: Encoding,
    /// The objects of a streaming list, until its end marker.
    initial: Option<Vec<Prepared>>,
    changes: bool,
}

impl Task {
    async fn attempt(&mut self, step: &Step) -> Result<Outcome, ErrorKind> {
        let cache = self.cache.clone();
        if self.state.version().is_none() {
            self.managed_fields = cache.managed_fields();
            self.catching_up = None;
        }
        let protobuf = self.state.protobuf && cache.query.may_use_protobuf(&cache.api).await?;
        let part = self.part.clone();
        let pages = |paged| Pages { api: &cache.api, query: &cache.query, part: &part, protobuf, paged };
        match step {
            Step::List { paged } => self.list(pages(*paged)).await,
            Step::Probe => self.probe(pages(true)).await,
            Step::Verify => self.verify().await,
            Step::Stream { seconds } => self.watch(None, *seconds, protobuf).await,
            Step::Watch { from, seconds } => self.watch(Some(from), *seconds, protobuf).await,
        }
    }

    /// A 404 empties the cache, so check that it came from the API server and not from a proxy.
    async fn verify_not_found(&self, ended: Result<Outcome, ErrorKind>) -> Result<Outcome, ErrorKind> {
        match ended {
            Err(error)
                if Fault::from(&error).kind == FaultKind::Absent && !self.cache.is_absent(&self.part) =>
            {
                let is_reached = self.cache.api.is_reached().await;
                Err(if is_reached { error } else { ErrorKind::Transport(Box::new(error)) })
            }
            ended => ended,
        }
    }

    fn report(&self, step: &Step, sent: Instant, error: ErrorKind) -> Outcome {
        let fault = Fault::from(&error);
        // A 429 is not an outage.
        if error.leaves_outcome_unknown() {
            self.cache.api.suspect_outage();
        }
        let listed = self.state.version().is_some();
        let (api, resource) = (&self.cache.api, &self.cache.query.resource);
        let span = self.part.namespace().map_or(Span::All, Span::Namespace);
        let error = Error::new(api.describe(if listed { "watch" } else { "list" }, resource, span), error);
        match fault.kind {
            FaultKind::Absent => self.cache.absent(&self.part, error, sent),
            FaultKind::Expired => tracing::debug!(%error, "listing again"),
            FaultKind::Refused if !listed && matches!(step, Step::Stream { .. }) => {
                tracing::debug!(%error, "falling back to a paged list");
            }
            _ => self.cache.failed(&self.part, error),
        }
        Outcome::Failed(fault)
    }

    fn prepare(&mut self, encoding: Encoding, bytes: &[u8]) -> Result<Prepared, ErrorKind> {
        let Cache { api, query, .. } = &*self.cache;
        let origin = Origin::reuse(&mut self.origin, api, query, encoding, self.managed_fields)?;
        self.cache.prepare(origin, bytes, self.state.version().is_none())
    }

    fn publish(&mut self, objects: Vec<Prepared>, version: &str, sent: Instant) {
        self.cache.replace(&self.part, objects, version, sent, self.managed_fields);
        self.state.reached(version);
        self.published.cancel();
    }

    async fn list(&mut self, pages: Pages<'_>) -> Result<Outcome, ErrorKind> {
        let (sent, mut objects) = (Instant::now(), Vec::new());
        let version = pages
            .read(|encoding, bytes| self.prepare(encoding, bytes).map(|object| objects.push(object)))
            .await?;
        self.publish(objects, &version, sent);
        Ok(Outcome::Done)
    }

    async fn probe(&mut self, pages: Pages<'_>) -> Result<Outcome, ErrorKind> {
        let sent = Instant::now();
        let theirs = version_number(&pages.current_version().await?);
        if theirs
            .zip(self.state.version().and_then(version_number))
            .is_some_and(|(theirs, ours)| theirs < ours)
        {
            tracing::warn!(resource = %self.cache.query.resource, "the server's resourceVersion went backwards; relisting");
            return Ok(Outcome::Rewound);
        }
        self.catching_up = Some((sent, theirs));
        self.check_caught_up();
        Ok(Outcome::Done)
    }

    /// Compares the cache, whose watch is closed, with a list of metadata. A quiet watch and a frozen one look alike:
    /// neither reaches the server's version, which all resources share.
    async fn verify(&mut self) -> Result<Outcome, ErrorKind> {
        let (sent, cache) = (Instant::now(), &self.cache);
        let query = Query { metadata_only: true, ..cache.query.clone() };
        let protobuf = self.state.protobuf && query.may_use_protobuf(&cache.api).await?;
        let pages = Pages { api: &cache.api, query: &query, part: &self.part, protobuf, paged: true };
        let (mut listed, mut held, mut format) = (0, 0, None::<Format>);
        let compare = |encoding, bytes: &[u8]| {
            let format = match &mut format {
                Some(known) if known.encoding() == encoding => known,
                other => other.insert(query.format(encoding)?),
            };
            let header = Object::new(format, bytes).header().map_err(ErrorKind::decode)?;
            let key = Key::new(&header.namespace, &header.name);
            listed += 1;
            held += usize::from(cache.holds(&key, &header.uid, &header.resource_version));
            Ok(())
        };
        pages.read(compare).await?;
        if held != listed || listed != cache.count(&self.part) {
            return Ok(Outcome::Behind);
        }
        self.confirm(sent);
        Ok(Outcome::Done)
    }

    fn check_caught_up(&mut self) {
        if let Some((sent, Some(target))) = self.catching_up
            && self.state.version().and_then(version_number).is_some_and(|ours| ours >= target)
        {
            self.confirm(sent);
        }
    }

    /// The cache shows all that the server had at `time`, and so at any earlier probe.
    fn confirm(&mut self, time: Instant) {
        self.catching_up = None;
        self.cache.confirm(&self.part, time);
    }

    /// Watches from a version or, without one, streams a list and goes on watching.
    async fn watch(
        &mut self,
        from: Option<&str>,
        seconds: u64,
        protobuf: bool,
    ) -> Result<Outcome, ErrorKind> {
        let seconds = seconds.to_string();
        let mut parameters =
            vec![("watch", "true"), ("allowWatchBookmarks", "true"), ("timeoutSeconds", &seconds)];
        match from {
            Some(version) => parameters.push(("resourceVersion", version)),
            None => {
                parameters.extend([("sendInitialEvents", "true"), ("resourceVersionMatch", "NotOlderThan")]);
            }
        }
        let cache = self.cache.clone();
        let (settings, accept) = (cache.api.settings(), cache.query.accept(protobuf, false));
        let mut call = Call::stream(cache.query.uri(&self.part, &parameters)?, &accept);
        call.timeout = Some(settings.keepalive.timeout.min(settings.request_timeout));
        let sent = Instant::now();
        let mut reply = cache.api.open(&call).await?;

        let mut stream =
            Stream { sent, encoding: reply.encoding, initial: from.is_none().then(Vec::new), changes: false };
        let mut decoder = WatchDecoder::new(reply.encoding);
        let (mut received, mut settled) = (Instant::now(), from.is_none());
        let mut silence = pin!(sleep(Duration::ZERO));
        loop {
            silence.as_mut().reset(match (&stream.initial, settled) {
                (Some(_), _) => {
                    (received + END_MARKER_WAIT.min(settings.request_timeout)).min(sent + LIST_DEADLINE)
                }
                (None, false) => received + SETTLE,
                (None, true) => received + settings.confirm_after() + CLOSE_MARGIN,
            });
            let chunk = tokio::select! {
                biased;
                chunk = reply.chunk() => chunk?,
                () = &mut silence => match (&stream.initial, settled) {
                    (Some(_), _) => return Ok(Outcome::NoEndMarker),
                    (None, true) => return Ok(Outcome::Quiet),
                    (None, false) if cache.needs_proof(&self.part, sent) => return Ok(Outcome::Unproven),
                    (None, false) => {
                        (settled, self.catching_up) = (true, None);
                        cache.assume_current(&self.part, sent);
                        continue;
                    }
                },
            };
            let Some(chunk) = chunk else {
                return Ok(Outcome::Closed { lasted: sent.elapsed(), events: stream.changes });
            };
            decoder.push(&chunk);
            let listed_so_far = stream.initial.as_ref().map(Vec::len);
            while let Some(event) = decoder.next_event().map_err(ErrorKind::decode)? {
                if let Some(outcome) = self.take(&event, &mut stream)? {
                    return Ok(outcome);
                }
            }
            // Bookmarks alone must not keep a streaming list waiting for its end.
            if listed_so_far.is_none() || listed_so_far != stream.initial.as_ref().map(Vec::len) {
                received = Instant::now();
            }
        }
    }

    /// Applies one event. Returns an outcome if the watch cannot go on.
    fn take(&mut self, event: &WatchEvent<'_>, stream: &mut Stream) -> Result<Option<Outcome>, ErrorKind> {
        let is_current = self.catching_up.is_none();
        match (event.kind, &mut stream.initial) {
            (EventKind::Error, _) => {
                let status = Object::new(&status_format(stream.encoding), event.object).decode::<Status>();
                return Err(status.map_or_else(ErrorKind::decode, |status| ErrorKind::Api(Box::new(status))));
            }
            (EventKind::Bookmark, initial) => {
                let format = self.cache.query.format(stream.encoding)?;
                let MetadataView::<BookmarkMetadata> { metadata } =
                    Object::new(&format, event.object).decode().map_err(ErrorKind::decode)?;
                let is_end = metadata.annotations.and_then(|it| it.end).as_deref() == Some("true");
                if let Some(objects) = initial.take_if(|_| is_end) {
                    self.publish(objects, &metadata.resource_version, stream.sent);
                } else if initial.is_none() {
                    self.cache.advance(&self.part, &metadata.resource_version, is_current);
                    self.state.reached(&metadata.resource_version);
                }
            }
            (EventKind::Added, Some(objects)) => objects.push(self.prepare(stream.encoding, event.object)?),
            (_, Some(_)) => return Ok(Some(Outcome::NoEndMarker)),
            (kind, None) => {
                let object = self.prepare(stream.encoding, event.object)?;
                self.state.reached(object.version());
                self.cache.apply(&self.part, object, kind == EventKind::Deleted, is_current);
                stream.changes = true;
            }
        }
        self.check_caught_up();
        Ok(None)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BookmarkMetadata {
    resource_version: String,
    annotations: Option<BookmarkAnnotations>,
}

#[derive(Deserialize)]
struct BookmarkAnnotations {
    #[serde(rename = "k8s.io/initial-events-end")]
    end: Option<String>,
}
