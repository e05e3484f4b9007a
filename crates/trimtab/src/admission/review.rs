//! From the bytes of a review, through a handler, to the bytes of its answer.

use std::{fmt::Display, panic::AssertUnwindSafe, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use kube::core::Status;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use trimtab_wire::{Format, Object};

use super::Request;
use crate::{Error, ErrorKind, Failure, write::three_way};

/// A request is let through, perhaps with warnings for its sender. `()` converts to one with none.
#[derive(Clone, Debug, Default)]
pub struct Allowed {
    warnings: Vec<String>,
}

impl Allowed {
    /// Adds a warning, which `kubectl` prints.
    #[must_use]
    pub fn warn(mut self, warning: impl Display) -> Self {
        self.warnings.push(warning.to_string());
        self
    }
}

impl From<()> for Allowed {
    fn from((): ()) -> Self {
        Self::default()
    }
}

/// A request is refused, with the code and message that its sender gets.
/// The runtime's errors convert to it with `?`.
#[derive(Clone, Debug, derive_more::From)]
#[from(Status)]
pub struct Refusal(Box<Status>);

impl Refusal {
    /// A refusal with any code, and a reason such as `Conflict`.
    pub fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Status::failure(&message.to_string(), reason).with_code(code).into()
    }

    /// 403: the request is not allowed.
    pub fn forbidden(message: impl Display) -> Self {
        Self::new(403, "Forbidden", message)
    }

    /// 422: the object is not valid.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(422, "Invalid", message)
    }

    /// What the sender gets.
    pub fn status(&self) -> &Status {
        &self.0
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NotSynced(_) | ErrorKind::Behind(_) | ErrorKind::Stopped => {
                Self::new(503, "ServiceUnavailable", error)
            }
            _ => Self::new(500, "InternalError", error),
        }
    }
}

/// Takes a whole review, and gives its response's fields but for the uid.
type Respond = dyn Fn(Bytes) -> BoxFuture<'static, Result<Value, Refusal>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Handler {
    respond: Arc<Respond>,
    /// The response's fields for a refusal, which differ between admission and conversion.
    refuse: fn(&Status) -> Value,
}

pub(crate) struct Answer {
    pub(crate) review: Value,
    pub(crate) panicked: bool,
}

#[derive(Deserialize)]
struct Review<R> {
    request: R,
}

/// Decodes through the wire crate, whose errors never quote what may be a Secret.
fn request<R: DeserializeOwned>(body: &[u8]) -> Result<R, Refusal> {
    let review = Object::new(&Format::json("", ""), body).decode::<Review<R>>();
    review
        .map(|it| it.request)
        .map_err(|error| Refusal::new(400, "BadRequest", format!("the object cannot be read: {error}")))
}

impl Handler {
    /// The answer to a review, or `None` if `body` is not one.
    pub(crate) async fn answer(&self, body: Bytes) -> Option<Answer> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope {
            api_version: String,
            kind: String,
            request: Identity,
        }
        #[derive(Deserialize)]
        struct Identity {
            uid: String,
        }

        let Envelope { api_version, kind, request } = serde_json::from_slice(&body).ok()?;
        let responded = AssertUnwindSafe(async { (self.respond)(body).await }).catch_unwind().await;
        let panicked = responded.is_err();
        let responded =
            responded.unwrap_or_else(|_| Err(Refusal::new(500, "InternalError", "the webhook panicked")));
        let mut response = responded.unwrap_or_else(|refusal| (self.refuse)(refusal.status()));
        response["uid"] = request.uid.into();
        Some(Answer {
            review: json!({ "apiVersion": api_version, "kind": kind, "response": response }),
            panicked,
        })
    }

    fn admitting<F>(respond: impl Fn(Bytes) -> Result<F, Refusal> + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value, Refusal>> + Send + 'static,
    {
        let respond = Arc::new(move |body| match respond(body) {
            Ok(response) => response.boxed(),
            Err(refusal) => std::future::ready(Err(refusal)).boxed(),
        });
        Self { respond, refuse: |status| json!({ "allowed": false, "status": status }) }
    }
}

/// Gives every request the same verdict, without reading it.
pub(crate) fn answering(verdict: Result<(), Refusal>) -> Handler {
    Handler::admitting(move |_| verdict.clone().map(|()| async { Ok(json!({ "allowed": true })) }))
}

pub(crate) fn validating<T, F, A>(validate: impl Fn(Request<T>) -> F + Send + Sync + 'static) -> Handler
where
    T: kube::Resource + DeserializeOwned + Send + 'static,
    F: Future<Output = Result<A, Refusal>> + Send + 'static,
    A: Into<Allowed>,
{
    Handler::admitting(move |body| {
        let verdict = validate(request(&body)?);
        Ok(async move { Ok(json!({ "allowed": true, "warnings": verdict.await?.into().warnings })) })
    })
}

pub(crate) fn mutating<T, F>(mutate: impl Fn(Request<T>) -> F + Send + Sync + 'static) -> Handler
where
    T: kube::Resource + Serialize + DeserializeOwned + Send + 'static,
    F: Future<Output = Result<Option<T>, Refusal>> + Send + 'static,
{
    #[derive(Deserialize)]
    struct Untyped {
        #[serde(default)]
        object: Value,
    }
    fn encode(value: &impl Serialize) -> Result<Value, Refusal> {
        serde_json::to_value(value).map_err(|error| Refusal::new(500, "InternalError", error))
    }

    Handler::admitting(move |body| {
        let typed: Request<T> = request(&body)?;
        let before = encode(&typed.object)?;
        let mutated = mutate(typed);
        Ok(async move {
            let Some(after) = mutated.await? else { return Ok(json!({ "allowed": true })) };
            let Untyped { object: whole } = request(&body)?;
            let patch = json_patch::diff(&whole, &three_way(&whole, &before, &encode(&after)?));
            let patch = BASE64_STANDARD.encode(encode(&patch)?.to_string());
            Ok(json!({ "allowed": true, "patchType": "JSONPatch", "patch": patch }))
        })
    })
}

pub(crate) fn converting(
    convert: impl Fn(Value, &str) -> Result<Value, Failure> + Send + Sync + 'static,
) -> Handler {
    #[derive(Deserialize)]
    struct Conversion {
        #[serde(rename = "desiredAPIVersion")]
        wanted: String,
        objects: Vec<Value>,
    }

    let convert_all = move |body: &[u8]| {
        let Conversion { wanted, objects } = request(body)?;
        let convert_one = |object: Value| {
            let mut object = if object["apiVersion"] == *wanted { object } else { convert(object, &wanted)? };
            json_patch::merge(&mut object, &json!({ "apiVersion": wanted }));
            Ok(object)
        };
        let converted: Result<Vec<_>, Failure> = objects.into_iter().map(convert_one).collect();
        let converted = converted.map_err(Refusal::invalid)?;
        Ok(json!({ "result": { "status": "Success" }, "convertedObjects": converted }))
    };
    Handler {
        respond: Arc::new(move |body| std::future::ready(convert_all(&body)).boxed()),
        refuse: |status| json!({ "result": status }),
    }
}
