//! Reading a request's body, and the forms of a reply: whole, page by page, or a live feed.

use std::{error::Error, io, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderValue, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody, combinators::UnsyncBoxBody};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    controller::handle::{Line, Unanswered},
    dialects::yunikorn::rest::{Answer, Follower, HttpError},
};

const JSON: &str = "application/json; charset=UTF-8";
/// How often a feed that has caught up looks for more.
const FEED_PAUSE: Duration = Duration::from_millis(200);

pub type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

impl From<Unanswered> for HttpError {
    fn from(cause: Unanswered) -> Self {
        Self(503, cause.to_string())
    }
}

pub async fn read_body<B>(body: B, limit: usize) -> Result<Bytes, HttpError>
where
    B: http_body::Body<Error: Into<Box<dyn Error + Send + Sync>>>,
{
    match Limited::new(body, limit).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(HttpError(413, format!("the body may have at most {limit} bytes")))
        }
        Err(error) => Err(HttpError(400, format!("the body cannot be read: {error}"))),
    }
}

fn reply(content_type: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> Reply {
    let mut reply = Response::new(body);
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}

pub fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    reply(content_type, Full::new(body.into()).map_err(|never| match never {}).boxed_unsync())
}

pub fn json(value: &Value) -> Reply {
    whole(JSON, format!("{value}\n"))
}

pub fn no_content() -> Reply {
    let mut reply = whole(JSON, "");
    *reply.status_mut() = StatusCode::NO_CONTENT;
    reply
}

fn error(HttpError(code, message): &HttpError) -> Value {
    json!({ "status_code": code, "message": message, "description": message })
}

pub fn refusal(refusal: &HttpError) -> Reply {
    let mut reply = json(&error(refusal));
    *reply.status_mut() = StatusCode::from_u16(refusal.0).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    reply
}

fn streamed(first: Bytes, rest: impl Stream<Item = Result<Bytes, Unanswered>> + Send + 'static) -> Reply {
    let frames = stream::iter([Ok(first)]).chain(rest).map_ok(Frame::data).map_err(io::Error::other);
    reply(JSON, StreamBody::new(frames).boxed_unsync())
}

/// The next page is made only when the reader has taken the last. If the term ends, the body ends in an error.
pub fn paged(line: Line, first: Vec<u8>, rest: Answer) -> Reply {
    if rest.is_whole() {
        return whole(JSON, first);
    }
    let pages = stream::try_unfold((line, rest), |(line, mut rest)| async move {
        if rest.is_whole() {
            return Ok(None);
        }
        let (page, rest) = line.ask(move |core| (rest.page(core), rest)).await?;
        Ok(Some((page.into(), (line, rest))))
    });
    streamed(first.into(), pages)
}

/// It gives an empty frame while nothing happens, and an error object as its last line.
pub fn feed(line: Line, first: String, follower: Follower, permit: OwnedSemaphorePermit) -> Reply {
    let lines = stream::unfold(Some((line, follower, permit)), |state| async move {
        let (line, mut follower, permit) = state?;
        let refusal = match line.ask(move |core| (follower.lines(core), follower)).await {
            Ok((Some(lines), follower)) => {
                if lines.is_empty() {
                    tokio::time::sleep(FEED_PAUSE).await;
                }
                return Some((Ok(lines.into()), Some((line, follower, permit))));
            }
            Ok((None, _)) => HttpError(410, "this reader fell behind by more events than are kept".into()),
            Err(cause) => cause.into(),
        };
        Some((Ok(format!("{}\n", error(&refusal)).into()), None))
    });
    streamed(first.into(), lines)
}
