//! Which gang a pod is in, from the pod and the objects that it names.

use trimtab::{Key, util::cut};

use super::Dialects;
use crate::{
    facts::{DeclaredBy, GangSource, Membership, Role, Submission, Text},
    model::{Finisher, Joining, Reading, State},
    names,
    wait_reason::WaitReason,
};

/// The id of the application of a gang whose pods name none. It is the same in every run.
fn application_of(gang: &str) -> Text {
    let mut parts = gang.split('/');
    let kind = parts.next().and_then(|it| it.split('.').next()).unwrap_or_default();
    let (name, rest) = (parts.next().unwrap_or_default(), parts.next());
    let suffix = rest.filter(|it| *it != "0").map(|_| format!("-{}", names::short_hash(gang)));
    format!("{kind}-{}{}", cut(name, 200), suffix.unwrap_or_default()).into()
}

/// The application whose task groups the pod is in. Without an id, that is the pods of one controller if there is one
/// task group, and else the pods with the same task groups.
fn task_application(namespace: &str, submission: &Submission, membership: &Membership) -> Option<Text> {
    if submission.names_application(namespace) {
        return submission.application.clone();
    }
    let groups = &submission.gang.as_ref()?.groups;
    let controller = membership.controller.as_ref().filter(|_| groups.matches("\"minMember\"").count() == 1);
    Some(format!("gang-{}", names::short_hash(controller.map_or(groups, |(_, uid)| uid))).into())
}

fn task_gang(application: &str) -> Text {
    format!("application/{application}").into()
}

pub(super) fn finisher(namespace: &Text, submission: &Submission) -> Option<Finisher> {
    let membership = submission.membership.as_ref()?;
    let gangs = match &membership.declared_by {
        // A Job's own status says how many pods it still needs.
        DeclaredBy::Nothing | DeclaredBy::Object(GangSource::Job, _) => return None,
        DeclaredBy::TaskGroups => vec![task_gang(&task_application(namespace, submission, membership)?)],
        DeclaredBy::Object(GangSource::JobSet, _) => vec![membership.gang.clone(), membership.later_gang()],
        DeclaredBy::Object(..) | DeclaredBy::Count(_) => vec![membership.gang.clone()],
    };
    let gangs = gangs.into_iter().map(|it| (namespace.clone(), it)).collect();
    Some(Finisher {
        gangs,
        controller: membership.controller.clone().map(|(_, uid)| uid),
        created: submission.created,
    })
}

impl Membership {
    /// The gang of a role that starts after the others.
    fn later_gang(&self) -> Text {
        format!("{}/{}", self.gang, self.role).into()
    }

    fn joining(&self, gang: Text) -> Reading {
        let Self { role, controller, topology, .. } = self;
        Reading::Member(Joining {
            gang,
            role: role.clone(),
            controller: controller.clone(),
            topology: topology.clone(),
        })
    }
}

impl Dialects {
    pub(super) fn gang_of(&self, state: &State, namespace: &Text, submission: &mut Submission) -> Reading {
        let is_placeholder = submission.role.only_holds_room();
        if !state.config.settings.gangs && !is_placeholder {
            return Reading::Alone(None);
        }
        let declared =
            submission.application.as_ref().filter(|_| !state.declarations.is_empty()).and_then(|id| {
                let is_open = state.queues.open_apps.contains_key(&(namespace.clone(), id.clone()));
                state.declarations.task_groups(namespace, id, is_open)
            });
        if declared.is_some() || is_placeholder {
            submission.gang = declared.cloned().or(submission.gang.take());
            let membership = submission.membership.get_or_insert_default();
            if membership.declared_by != DeclaredBy::TaskGroups {
                (membership.declared_by, membership.gang, membership.role) =
                    (DeclaredBy::TaskGroups, Text::default(), Text::default());
            }
        }
        let Some(membership) = submission.membership.take() else { return Reading::Alone(None) };
        let reading = match (&membership.unsupported, &membership.declared_by) {
            (Some(cause), _) => Reading::Waits(WaitReason::GangUnsupported { cause: cause.clone() }),
            (_, DeclaredBy::Nothing) => Reading::Alone(Some(
                "it asks for a gang or a topology, but it is in no pod group and has no Job, JobSet, LeaderWorkerSet, \
                 RayCluster or SparkApplication to tell the gang's size; it is scheduled by itself"
                    .into(),
            )),
            (_, DeclaredBy::TaskGroups) => self.by_task_groups(state, namespace, submission, &membership),
            (_, DeclaredBy::Count(_)) => membership.joining(membership.gang.clone()),
            (_, DeclaredBy::Object(source, name)) => self.by_object(state, *source, Key::new(namespace, name), submission, &membership),
        };
        if let Reading::Member(Joining { gang, .. }) = &reading
            && !submission.names_application(namespace)
        {
            submission.application =
                Some(gang.strip_prefix("application/").map_or_else(|| application_of(gang), Text::from));
        }
        submission.membership = Some(membership);
        reading
    }

    fn by_task_groups(
        &self,
        state: &State,
        namespace: &Text,
        submission: &Submission,
        membership: &Membership,
    ) -> Reading {
        let named = Some(membership.gang.clone()).filter(|it| !it.is_empty());
        let gang =
            named.or_else(|| task_application(namespace, submission, membership).map(|it| task_gang(&it)));
        let gang = gang.or_else(|| self.placeholders.nameless_with(state, namespace, &membership.role));
        let is_open = |gang: &Text| state.gangs.find(&(namespace.clone(), gang.clone()), None).is_some();
        match gang {
            // A placeholder joins one even so, where it is deleted.
            _ if submission.role.only_holds_room() => {
                membership.joining(gang.unwrap_or_else(|| task_gang("gang")))
            }
            Some(gang) if submission.gang.is_some() => membership.joining(gang),
            // It cannot start a gang of its own, whatever its controller.
            Some(gang) if is_open(&gang) => {
                Membership { controller: None, ..membership.clone() }.joining(gang)
            }
            _ => Reading::Alone(None),
        }
    }

    fn by_object(
        &self,
        state: &State,
        source: GangSource,
        key: Key,
        submission: &mut Submission,
        membership: &Membership,
    ) -> Reading {
        let namespace = state.policies.namespaces.get(key.namespace().unwrap_or_default());
        let is_controller = |(name, _): &&(Text, Text)| {
            **name == *key.name() && matches!(source, GangSource::Job | GangSource::RayCluster)
        };
        let uid = membership.controller.as_ref().filter(is_controller).map(|(_, uid)| uid);
        let name = format!("{source}/{}", key.name());
        let object = self.objects.get(&(source, key)).filter(|it| uid.is_none_or(|uid| *uid == it.uid));
        let Some(object) = object else {
            return match membership.wants_gang {
                _ if source.is_pod_group() => {
                    Reading::Waits(WaitReason::GangNotFound { object: name.into() })
                }
                Some(false) => Reading::Alone(None),
                _ => Reading::OwnerUnseen,
            };
        };
        let wants_gang = object.wants_gang.or(membership.wants_gang).or(namespace.map(|it| it.wants_gangs));
        let roles_topology = membership.topology.as_ref().and_then(|it| it.required.as_ref());
        let is_nested = object
            .terms
            .topology
            .as_ref()
            .is_some_and(|it| roles_topology.is_some_and(|role| it.required.as_ref() != Some(role)));
        let nested = || {
            is_nested
                .then(|| "a topology is required of the whole gang, and another of this pod's role".into())
        };
        if !source.is_pod_group() && wants_gang != Some(true) {
            return Reading::Alone(None);
        } else if let Some(cause) = object.unsupported.clone().or_else(nested) {
            return Reading::Waits(WaitReason::GangUnsupported { cause: format!("{name}: {cause}").into() });
        }
        submission.queue = submission.queue.take().or_else(|| object.queue.clone());
        if let Some(groups) = &object.task_groups {
            (submission.gang, submission.role) =
                (Some(groups.clone()), Role::Member(membership.role.clone()));
        }
        let is_later = object.later_roles.contains_key(&membership.role);
        membership.joining(if is_later { membership.later_gang() } else { membership.gang.clone() })
    }
}
