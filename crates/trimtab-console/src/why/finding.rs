//! What blocks an object: the findings that components report, and the Events that add to them. No I/O.

use std::fmt;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{api::core::v1::Event, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Serialize;
use trimtab_api::{exceeded::Exceeded, limit::Limit};

use super::Waiting;

const MAX_HOLDS: usize = 8;
/// In characters.
const MAX_MESSAGE: usize = 1000;
/// A replica set that is refused tries again within 1,000 s, so an older refusal has been given up or overcome.
const REFUSAL_LIFE: SignedDuration = SignedDuration::from_mins(20);

/// The explanation of one object.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// The object's state, whether or not it is blocked.
    pub state: String,
    /// The deepest cause first.
    pub holds: Vec<Hold>,
}

/// One thing that blocks an object.
#[must_use]
#[derive(Debug, Default, Serialize)]
pub struct Hold {
    /// As kubectl names it.
    pub object: String,
    /// What is the matter with it: the rest of a sentence that starts with the object.
    pub what: String,
    /// In the cluster's own words.
    pub message: Option<String>,
    pub since: Option<Timestamp>,
    /// How many more objects are held in the same way.
    pub alike: usize,
    pub limits: Vec<Limit>,
    pub remedy: Option<String>,
    /// For a pod to which our scheduler has given a reason.
    pub waiting: Option<Waiting>,
    /// Whose Events may tell more.
    #[serde(skip)]
    pub uid: Option<String>,
}

/// An Event.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Warning {
    pub object: String,
    pub reason: String,
    pub message: String,
    pub last_seen: Option<Timestamp>,
    /// Those of a quota that the message names.
    #[serde(skip)]
    pub limits: Vec<Limit>,
}

fn bounded(message: &str) -> String {
    format!("{:.MAX_MESSAGE$}", message.trim())
}

impl Finding {
    /// Holds that say the same become one, and those that name a limit come first.
    pub fn new(state: impl Into<String>, found: impl IntoIterator<Item = Hold>) -> Self {
        let mut holds = Vec::<Hold>::new();
        for hold in found.into_iter().sorted_by_key(|hold| hold.limits.is_empty()) {
            let says_the_same = |it: &&mut Hold| {
                it.what == hold.what
                    && it.limits == hold.limits
                    && (it.message == hold.message || !it.limits.is_empty())
            };
            if let Some(same) = holds.iter_mut().find(says_the_same) {
                same.alike += usize::from(same.object != hold.object);
            } else if holds.len() < MAX_HOLDS {
                holds.push(hold);
            }
        }
        Self { state: state.into(), holds }
    }

    /// Whether a hold already tells what `message` does.
    pub fn quotes(&self, message: &str) -> bool {
        let message = &*Exceeded::split(message).0;
        let repeats = |quoted: &str| quoted.contains(message) || message.contains(quoted);
        self.holds
            .iter()
            .any(|hold| hold.what.ends_with(message) || hold.message.as_deref().is_some_and(repeats))
    }
}

impl fmt::Display for Hold {
    /// The sentence, and the summary of its first limit.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.object, self.what)?;
        self.limits.first().map_or(Ok(()), |limit| write!(f, ": {}", limit.summary("it")))
    }
}

impl Hold {
    pub fn new(object: impl Into<String>, what: impl Into<String>) -> Self {
        Self { object: object.into(), what: what.into(), ..Self::default() }
    }

    pub fn on(kind: &str, metadata: &ObjectMeta, what: impl Into<String>) -> Self {
        let object = format!("{kind}/{}", metadata.name.as_deref().unwrap_or_default());
        Self { uid: metadata.uid.clone(), ..Self::new(object, what) }
    }

    /// The hold on an object that is being deleted, if it is.
    pub fn of_deletion(kind: &str, metadata: &ObjectMeta) -> Option<Self> {
        metadata.deletion_timestamp.as_ref()?;
        let hold = Self::on(kind, metadata, "is being deleted");
        Some(match metadata.finalizers.as_deref() {
            None | Some([]) => hold,
            Some(finalizers) => {
                hold.quoting(&format!("it stays until these finalizers go: {}", finalizers.join(", ")))
            }
        })
    }

    /// The hold that a `FailedCreate` Event tells of.
    pub fn of_refusal(refusal: &Warning) -> Self {
        Self::new(&refusal.object, "cannot create its pods").quoting(&refusal.message)
    }

    /// Adds the message, and the limits of any quota that it names.
    pub fn quoting(self, message: &str) -> Self {
        let (text, limits) = Exceeded::split(message);
        Self { limits, message: Some(bounded(&text)).filter(|it| !it.is_empty()), ..self }
    }

    pub fn since(self, since: Option<Timestamp>) -> Self {
        Self { since, ..self }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

impl Warning {
    /// Whether it is new enough to be a controller's latest attempt.
    pub fn is_recent(&self, now: Timestamp) -> bool {
        self.last_seen.is_some_and(|seen| now.duration_since(seen) < REFUSAL_LIFE)
    }

    /// Takes the fields that are shown, with their lengths bounded.
    pub fn of(event: &Event) -> Self {
        let text = |text: &Option<String>| bounded(text.as_deref().unwrap_or_default());
        let times = [
            event.series.as_ref().and_then(|it| Some(it.last_observed_time.as_ref()?.0)),
            event.last_timestamp.as_ref().map(|it| it.0),
            event.event_time.as_ref().map(|it| it.0),
        ];
        let (message, limits) = Exceeded::split(event.message.as_deref().unwrap_or_default());
        let about = &event.involved_object;
        Self {
            object: format!("{}/{}", text(&about.kind).to_lowercase(), text(&about.name)),
            reason: text(&event.reason),
            message: bounded(&message),
            limits,
            last_seen: times.into_iter().flatten().max(),
        }
    }
}

pub fn created(metadata: &ObjectMeta) -> Option<Timestamp> {
    metadata.creation_timestamp.as_ref().map(|it| it.0)
}

/// `REASON: MESSAGE`, or whichever of them there is.
pub fn reasoned(reason: Option<&str>, message: Option<&str>) -> String {
    [reason, message].into_iter().flatten().filter(|it| !it.is_empty()).join(": ")
}
