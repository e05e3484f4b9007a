//! Which application a pod belongs to, and on whose behalf.

use serde::Deserialize;
use trimtab::util::cut;
use trimtab_api::pod::{application, requested_queue};

use super::{GangStage, GangText, Labels, Lifetime, Membership, Meta, PodView, Role, Text, non_empty};
use crate::{
    config::Identity,
    limits::{IDENTITY_BYTES, IDENTITY_GROUPS, SizeLimit},
    names,
    time::Time,
    wait_reason,
};

/// The longest application id, in bytes. That of an `Application` resource, `NAMESPACE-NAME`, has at most 317.
const MAX_ID: usize = 320;

#[derive(Clone, Debug)]
pub struct Submission {
    pub application: Option<Text>,
    pub queue: Option<Text>,
    user_info: Option<Text>,
    pub created: Time,
    pub priority: i32,
    pub priority_class: Option<Text>,
    /// Whether it asks to be preempted last, if it says.
    pub spared: Option<bool>,
    /// Whether its controller recreates failed pods without limit. A Job does not: it counts failures.
    pub is_replaced: bool,
    pub role: Role,
    pub gang: Option<GangText>,
    /// How far the gang that it leads had come.
    pub gang_stage: Option<GangStage>,
    pub membership: Option<Box<Membership>>,
    pub lifetime: Lifetime,
    pub marks: BindMarks,
    /// Whether some leader has given it a wait reason.
    pub has_waited: bool,
}

/// What a binding records in the pod's annotations, so that a later leader knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BindMarks {
    /// How many members its gang started with, if it was bound as one of those.
    pub gang_size: u32,
    /// Whether it took reserved room, because it was to end in time.
    pub is_backfill: bool,
}

impl BindMarks {
    fn read(annotations: &Labels) -> Self {
        Self {
            gang_size: annotations.given(names::GANG_SIZE).and_then(|it| it.parse().ok()).unwrap_or(0),
            is_backfill: annotations.given(names::BACKFILL) == Some("true"),
        }
    }

    pub fn annotations(self) -> impl Iterator<Item = (&'static str, String)> {
        let size = (self.gang_size > 0).then(|| (names::GANG_SIZE, self.gang_size.to_string()));
        size.into_iter().chain(self.is_backfill.then(|| (names::BACKFILL, "true".into())))
    }
}

impl Submission {
    pub fn read(pod: &PodView) -> Self {
        let Meta { labels, annotations, .. } = &pod.metadata;
        let (label, annotation) = (|key: &str| labels.get(key), |key: &str| annotations.get(key));
        Self {
            application: application(label, annotation).cloned(),
            queue: requested_queue(label, annotation).cloned(),
            user_info: annotations.get(names::USER_INFO).cloned(),
            created: pod.metadata.creation_timestamp,
            priority: pod.spec.priority,
            priority_class: non_empty(pod.spec.priority_class_name.clone()),
            spared: asks_to_be_spared(annotations),
            is_replaced: pod.metadata.controller().is_some_and(|it| &*it.kind != "Job"),
            role: Role::read(annotations),
            gang: GangText::read(annotations),
            gang_stage: GangStage::recorded(&pod.status),
            membership: Membership::read(pod),
            lifetime: Lifetime::read(pod),
            marks: BindMarks::read(annotations),
            has_waited: pod.status.condition(wait_reason::CONDITION).is_some(),
        }
    }

    /// Whether it has an application id of its own, and not one that the webhook made up.
    pub fn names_application(&self, namespace: &str) -> bool {
        let is_generated =
            |id: &str| [false, true].iter().any(|it| id == names::generated_app_id(namespace, *it));
        self.application.as_deref().is_some_and(|id| !is_generated(id))
    }

    /// `unique` is whether a pod that names no application is one of its own.
    pub fn application(&self, namespace: &str, uid: &str, unique: bool) -> Text {
        let id =
            self.application.clone().unwrap_or_else(|| names::generated_app_id(namespace, unique).into());
        let id: Text = match id.strip_suffix(names::UNIQUE_ENDING) {
            Some(stem) => format!("{stem}-{uid}").into(),
            None => id,
        };
        if id.len() <= MAX_ID {
            return id;
        }
        // Placeholders carry the result as their id, so it must come through here unchanged.
        let hash = names::short_hash(&id);
        format!("{}-{hash}", cut(&id, MAX_ID - 1 - hash.len())).into()
    }

    /// Groups beyond the limit are ignored. Only a bound pod can have that many.
    pub fn identity(&self) -> Identity {
        let given = self.user_info.as_deref().and_then(UserInfo::read);
        let UserInfo { user, groups } =
            given.unwrap_or_else(|| UserInfo { user: "nobody".into(), groups: None });
        let mut groups = groups.filter(|it| !it.is_empty()).unwrap_or_else(|| vec![user.clone()]);
        groups.truncate(IDENTITY_GROUPS.most);
        Identity { user, groups }
    }
}

/// The annotation that says whose a pod is.
#[derive(Deserialize)]
pub struct UserInfo {
    user: String,
    groups: Option<Vec<String>>,
}

impl UserInfo {
    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str::<Self>(text).ok().filter(|it| !it.user.is_empty())
    }
}

pub(super) fn check_identity(text: &str) -> Result<(), SizeLimit> {
    IDENTITY_BYTES.check(text.len())?;
    // A text has more bytes than groups, so the usual one need not be parsed.
    if IDENTITY_GROUPS.allows(text.len()) {
        return Ok(());
    }
    IDENTITY_GROUPS.check(UserInfo::read(text).and_then(|it| it.groups).map_or(0, |it| it.len()))
}

pub(super) fn asks_to_be_spared(annotations: &Labels) -> Option<bool> {
    let allowed: bool = annotations.given(names::ALLOW_PREEMPTION)?.to_ascii_lowercase().parse().ok()?;
    Some(!allowed)
}
