//! Reading a request's body, and the forms of a reply: whole, page by page, or a live feed.

use std::{
    io::{self, BufWriter, Write},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use crate::{
    controller::handle::{CoreChannel, Unanswered},
    dialects::yunikorn::rest::{Answer, Follower, HttpError},
};

pub const JSON: &str = "application/json; charset=UTF-8";
/// How often a feed that has caught up looks for more.
const FEED_PAUSE: Duration = Duration::from_millis(200);

impl From<Unanswered> for HttpError {
    fn from(cause: Unanswered) -> Self {
        Self(503, cause.to_string())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.0).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), json(&error(&self)))
            .into_response()
    }
}

pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, HttpError> {
    match Limited::new(body, limit).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(HttpError(413, format!("the body may have at most {limit} bytes")))
        }
        Err(error) => Err(HttpError(400, format!("the body cannot be read: {error}"))),
    }
}

pub fn with_type(content_type: &'static str, body: impl Into<Body>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, body.into()).into_response()
}

pub fn json(value: &Value) -> Response {
    with_type(JSON, format!("{value}\n"))
}

fn error(HttpError(code, message): &HttpError) -> Value {
    json!({ "status_code": code, "message": message, "description": message })
}

pub fn whole(answer: Answer) -> Response {
    let mut text = Vec::new();
    match answer.write(&mut text, |_| None) {
        Ok(()) => with_type(JSON, text),
        Err(error) => HttpError(500, error.to_string()).into_response(),
    }
}

/// What the thread that serializes a long answer asks of the response's body.
enum Step {
    Send(Bytes),
    ReadPage(Answer, oneshot::Sender<Answer>),
}

struct Output<'a>(&'a mpsc::Sender<Step>);

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Step::Send(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The next page is read only when the client has taken the last. If the term ends, the body ends in an error.
pub fn paged(channel: CoreChannel, answer: Answer) -> Response {
    let (sender, steps) = mpsc::channel(1);
    // serde cannot pause, so it gets a thread. That ends at its next step once the body is dropped.
    tokio::task::spawn_blocking(move || {
        answer.write(BufWriter::with_capacity(64 << 10, Output(&sender)), |list| {
            let (reply, page) = oneshot::channel();
            sender.blocking_send(Step::ReadPage(list, reply)).ok()?;
            page.blocking_recv().ok()
        })
    });
    let frames = stream::try_unfold((channel, steps), async |(channel, mut steps)| {
        let bytes = match steps.recv().await {
            None => return Ok::<_, Unanswered>(None),
            Some(Step::Send(bytes)) => bytes,
            Some(Step::ReadPage(mut list, reply)) => {
                let (_, list) = channel.ask(|core| (list.read_page(core), list)).await?;
                let _ = reply.send(list);
                Bytes::new()
            }
        };
        Ok(Some((bytes, (channel, steps))))
    });
    with_type(JSON, Body::from_stream(frames))
}

/// It gives an empty frame while nothing happens, and an error object as its last line.
pub fn feed(
    channel: CoreChannel,
    first: String,
    follower: Follower,
    permit: OwnedSemaphorePermit,
) -> Response {
    let lines = stream::unfold(Some((channel, follower, permit)), |state| async move {
        let (channel, mut follower, permit) = state?;
        let refusal = match channel.ask(move |core| (follower.lines(core), follower)).await {
            Ok((Some(lines), follower)) => {
                if lines.is_empty() {
                    tokio::time::sleep(FEED_PAUSE).await;
                }
                return Some((lines, Some((channel, follower, permit))));
            }
            Ok((None, _)) => HttpError(410, "this reader fell behind by more events than are kept".into()),
            Err(cause) => cause.into(),
        };
        Some((format!("{}\n", error(&refusal)), None))
    });
    with_type(JSON, Body::from_stream(stream::iter([first]).chain(lines).map(io::Result::Ok)))
}
