//! A failure `Status`, encoded as the API server encodes it: as a reply or a watch event, in JSON or protobuf.

use bytes::Bytes;
use serde_json::{Value, json};

pub(super) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
pub(super) const JSON: &str = "application/json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Json,
    Protobuf,
}

impl Encoding {
    /// The encoding of a `Content-Type`, or the first choice of an `Accept`.
    pub(super) fn of(header: Option<&str>) -> Self {
        if header.is_some_and(|types| types.starts_with(PROTOBUF)) { Self::Protobuf } else { Self::Json }
    }

    pub(super) fn content_type(self, watch: bool) -> &'static str {
        match (self, watch) {
            (Self::Json, _) => JSON,
            (Self::Protobuf, false) => PROTOBUF,
            (Self::Protobuf, true) => "application/vnd.kubernetes.protobuf;stream=watch",
        }
    }
}

/// A failure `Status`. A bare code converts into one.
#[derive(Clone, Debug)]
#[must_use]
pub struct ErrorReply {
    pub(super) code: u16,
    pub(super) retry_after: Option<u32>,
    reason: String,
    message: String,
    causes: Vec<(String, String)>,
}

impl ErrorReply {
    /// A failure with the reason that the API server usually gives for `code`.
    pub fn new(code: u16) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            409 => "Conflict",
            410 => "Expired",
            422 => "Invalid",
            429 => "TooManyRequests",
            500 => "InternalError",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "",
        };
        let message = "injected by the fault proxy".into();
        Self { code, retry_after: None, reason: reason.into(), message, causes: Vec::new() }
    }

    /// Sets `reason`.
    pub fn reason(mut self, reason: &str) -> Self {
        self.reason = reason.into();
        self
    }

    /// Sets `message`.
    pub fn message(mut self, message: &str) -> Self {
        self.message = message.into();
        self
    }

    /// Adds to `details.causes`.
    pub fn cause(mut self, reason: &str, message: &str) -> Self {
        self.causes.push((reason.into(), message.into()));
        self
    }

    /// Sets `details.retryAfterSeconds` and, on a reply, the `Retry-After` header.
    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.retry_after = Some(seconds);
        self
    }

    pub(super) fn body(&self, encoding: Encoding) -> Bytes {
        match encoding {
            Encoding::Json => format!("{}\n", self.json()).into(),
            Encoding::Protobuf => self.protobuf().into(),
        }
    }

    /// An `ERROR` event, with its framing.
    pub(super) fn event(&self, encoding: Encoding) -> Bytes {
        match encoding {
            Encoding::Json => format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", self.json()).into(),
            Encoding::Protobuf => {
                let event = [field(1, "ERROR"), field(2, field(1, self.protobuf()))].concat();
                let length = u32::try_from(event.len()).unwrap_or(u32::MAX);
                [&length.to_be_bytes(), event.as_slice()].concat().into()
            }
        }
    }

    fn json(&self) -> Value {
        let Self { code, reason, message, .. } = self;
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {},
            "status": "Failure", "message": message, "reason": reason, "code": code,
        });
        if !self.causes.is_empty() {
            let causes =
                self.causes.iter().map(|(reason, message)| json!({"reason": reason, "message": message}));
            status["details"]["causes"] = causes.collect();
        }
        if let Some(seconds) = self.retry_after {
            status["details"]["retryAfterSeconds"] = seconds.into();
        }
        status
    }

    /// Empty strings are written out, as Go writes them.
    fn protobuf(&self) -> Vec<u8> {
        let blank = [field(1, ""), field(2, ""), field(3, "")].concat();
        let mut status =
            [field(1, &blank), field(2, "Failure"), field(3, &self.message), field(4, &self.reason)].concat();
        if self.retry_after.is_some() || !self.causes.is_empty() {
            let mut details = blank;
            for (reason, message) in &self.causes {
                details.extend(field(4, [field(1, reason), field(2, message), field(3, "")].concat()));
            }
            details.extend([number(5, self.retry_after.unwrap_or(0).into()), field(6, "")].concat());
            status.extend(field(5, details));
        }
        status.extend(number(6, self.code.into()));
        let type_meta = [field(1, "v1"), field(2, "Status")].concat();
        [b"k8s\0".to_vec(), field(1, type_meta), field(2, status), field(3, ""), field(4, "")].concat()
    }
}

impl From<u16> for ErrorReply {
    fn from(code: u16) -> Self {
        Self::new(code)
    }
}

fn number(tag: u8, mut value: u64) -> Vec<u8> {
    let mut out = vec![tag << 3];
    while value >= 0x80 {
        out.push(value.to_le_bytes()[0] | 0x80);
        value >>= 7;
    }
    out.push(value.to_le_bytes()[0]);
    out
}

/// A length-delimited field.
fn field(tag: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = number(tag, bytes.as_ref().len() as u64);
    out[0] |= 2;
    out.extend(bytes.as_ref());
    out
}
