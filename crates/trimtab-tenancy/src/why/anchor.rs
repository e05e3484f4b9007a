//! What keeps an anchor's subnamespace from being ready, or from going.

use itertools::Itertools;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use trimtab_console::{
    reader::Seen,
    why::{Finding, Hold, created, reasoned},
};

use crate::api::{
    AnchorState, HierarchyConfiguration, SubnamespaceAnchor,
    names::{annotation, reason},
};

const KIND: &str = "subnamespaceanchor";

pub fn is_ready(anchor: &SubnamespaceAnchor) -> bool {
    anchor.status.state == Some(AnchorState::Ok) && anchor.metadata.deletion_timestamp.is_none()
}

pub fn explain(
    anchor: &SubnamespaceAnchor,
    child: &Seen<Namespace>,
    parent: Option<&HierarchyConfiguration>,
) -> Finding {
    if is_ready(anchor) {
        return Finding::new(format!("Ok: the subnamespace {} is ready", anchor.name_any()), []);
    }
    let own = Hold::of_deletion(KIND, &anchor.metadata).unwrap_or_else(|| unready(anchor, child));
    // A namespace of somebody else's is none of this anchor's business.
    let leaving = match child {
        Seen::Found(namespace) if anchor.status.state != Some(AnchorState::Conflict) => leaving(namespace),
        _ => None,
    };
    let troubles = parent.into_iter().flat_map(|it| &it.status.conditions).map(|it| {
        let parent = format!("namespace/{}", anchor.namespace().unwrap_or_default());
        Hold::new(parent, format!("has the condition {}", it.type_))
            .quoting(&reasoned(Some(&it.reason), Some(&it.message)))
            .since(Some(it.last_transition_time.0))
    });
    let state = anchor.status.state.map_or("no status".into(), |it| it.to_string());
    Finding::new(state, leaving.into_iter().chain([own]).chain(troubles))
}

fn leaving(namespace: &Namespace) -> Option<Hold> {
    let since = namespace.metadata.deletion_timestamp.as_ref()?.0;
    let conditions = namespace.status.iter().flat_map(|it| &it.conditions).flatten();
    let left = conditions.filter(|it| it.status == "True").filter_map(|it| it.message.as_deref()).join("; ");
    let hold = Hold::new(format!("namespace/{}", namespace.name_any()), "is still being emptied");
    Some(hold.quoting(&left).since(Some(since)))
}

fn unready(anchor: &SubnamespaceAnchor, child: &Seen<Namespace>) -> Hold {
    let hold = |what: &str| Hold::on(KIND, &anchor.metadata, what).since(created(&anchor.metadata));
    let name = anchor.name_any();
    let told = |what: &str| hold(what).quoting(&anchor.status.message);
    match anchor.status.reason.as_str() {
        "" => {}
        reason::CREATION_REFUSED => {
            return told("cannot have its namespace, since the API server refuses to create it")
                .remedy("change the anchor, or what refuses the namespace; the creation is retried");
        }
        reason::SETUP_REFUSED => {
            return told("is not ready, since the API server refuses something that its namespace inherits")
                .remedy("change that object, or what refuses it; the write is retried");
        }
        other => return told(&format!("has no namespace ({other})")),
    }
    match (anchor.status.state, child) {
        (None, _) => hold("has not been seen by tenancy")
            .remedy("if this lasts, check that tenancy runs: `trimtab status`"),
        (Some(AnchorState::Forbidden), _) => {
            hold("cannot have a namespace, since tenancy does not manage that name or its parent")
                .remedy("delete the anchor, and choose another name or parent")
        }
        (Some(AnchorState::Conflict), _) => {
            let whose = match child {
                Seen::Found(namespace) => match namespace.annotations().get(annotation::SUBNAMESPACE_OF) {
                    Some(other) => format!("a subnamespace of {other}"),
                    None => "an ordinary namespace".into(),
                },
                _ => "another namespace".into(),
            };
            hold(&format!("cannot have its namespace, since the name {name} is taken by {whose}"))
                .remedy("delete the anchor, which leaves that namespace alone, and choose another name")
        }
        (_, Seen::Absent) => hold("waits for its namespace to be created")
            .remedy("if this lasts, check that tenancy runs: `trimtab status`"),
        (_, Seen::Found(_)) => hold("waits for the labels and objects that its namespace inherits")
            .remedy(format!("if this lasts, `kubectl hns describe {name}` shows the copies that fail")),
        (_, Seen::Unknown) => hold("waits for its namespace to be created and to get what it inherits")
            .remedy("if this lasts, ask an administrator to check that tenancy runs"),
    }
}
