//! What keeps an extension's latest change from reaching all its members.

use kube::ResourceExt;
use trimtab_console::why::{Finding, Hold, created};

use crate::api::{ControllerRegistration, Phase};

pub fn explain(registration: &ControllerRegistration) -> Finding {
    const KIND: &str = "controllerregistration";
    let (name, hold) = (registration.name_any(), |what| Hold::on(KIND, &registration.metadata, what));
    let deletion = Hold::of_deletion(KIND, &registration.metadata);
    if registration.spec.deployment.is_none() {
        return Finding::new("the hub does not deploy it", deletion);
    }
    let Some(status) = &registration.status else {
        let unseen = hold("has not been processed by fleet-hub").since(created(&registration.metadata));
        return Finding::new("no rollout", [unseen].into_iter().chain(deletion));
    };
    let own = match status.phase {
        Phase::Complete => None,
        Phase::Halted => Some(hold("has a halted rollout").remedy(format!(
            "mend the chart or the member, or run `trimtab fleet rollout rollback {name}`, or `resume {name} --skip MEMBER`"
        ))),
        Phase::Paused => Some(hold("has a paused rollout").remedy(format!("run `trimtab fleet rollout resume {name}`"))),
        Phase::Invalid => Some(hold("cannot be rolled out")),
        _ => Some(hold("is still rolling out")),
    };
    let failed = status.failed.iter().map(|it| {
        Hold::new(format!("seed/{}", it.member), it.reason.to_string())
            .remedy(format!("run `trimtab why seed/{}` for the cause", it.member))
    });
    let back = if status.is_rolled_back() { ", rolled back" } else { "" };
    let state = format!("{} of {} members updated{back}", status.updated, status.members);
    Finding::new(state, own.map(|it| it.quoting(&status.message)).into_iter().chain(failed).chain(deletion))
}
