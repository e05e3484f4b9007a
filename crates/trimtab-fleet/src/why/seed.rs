//! What keeps a member of the fleet from being ready.

use jiff::Timestamp;
use kube::ResourceExt;
use trimtab_console::{
    text::age,
    why::{Finding, Hold, created, reasoned},
};

use crate::api::{
    Condition, ControllerInstallation, Fault, OperationState, Seed, Status,
    names::{AGENT_READY, BOOTSTRAPPED, EXTENSIONS_READY, INSTALLATION_PENDING, INSTALLED},
};

pub fn explain(
    seed: &Seed,
    installations: &[ControllerInstallation],
    last_heartbeat: Option<Timestamp>,
    now: Timestamp,
) -> Finding {
    let hold = |what: &str| Hold::on("seed", &seed.metadata, what);
    let failing = |type_| seed.condition(type_).filter(|it| it.status != Status::True);
    let mut holds = Vec::new();
    let agent = match seed.condition(AGENT_READY) {
        None => Some(hold("has never heard from its agent").since(created(&seed.metadata))),
        Some(it) if it.status == Status::True => None,
        Some(it) if it.status == Status::Unknown => {
            Some(with_condition(hold("has lost its agent's heartbeat"), it))
        }
        Some(it) => Some(with_condition(hold("has an agent that is not ready"), it)),
    };
    holds.extend(
        agent.map(|it| it.remedy("check that fleet-agent runs in the member and can reach this hub")),
    );
    holds.extend(failing(BOOTSTRAPPED).map(|it| with_condition(hold("is not bootstrapped"), it)));
    let operation = seed.status.as_ref().and_then(|it| it.last_operation.as_ref());
    let failed = operation.filter(|it| it.state == OperationState::Error);
    holds.extend(failed.map(|it| hold("had an error in its agent's last pass").quoting(&it.description)));
    let extensions: Vec<_> = installations.iter().filter_map(|it| extension(it, seed)).collect();
    let summed_up = failing(EXTENSIONS_READY).filter(|_| extensions.is_empty());
    holds.extend(summed_up.map(|it| with_condition(hold("has extensions that are not ready"), it)));
    holds.extend(extensions.into_iter().chain(Hold::of_deletion("seed", &seed.metadata)));

    let heartbeat = last_heartbeat
        .map_or("no heartbeat seen".into(), |_| format!("last heartbeat {} ago", age(last_heartbeat, now)));
    let ready = installations.iter().filter(|it| it.is_ready()).count();
    Finding::new(format!("{heartbeat}; {ready} of {} extensions ready", installations.len()), holds)
}

fn with_condition(hold: Hold, condition: &Condition) -> Hold {
    let since = condition.last_transition_time.as_ref().map(|it| it.0);
    hold.quoting(&reasoned(Some(&condition.reason), Some(&condition.message))).since(since)
}

fn extension(installation: &ControllerInstallation, seed: &Seed) -> Option<Hold> {
    let hold = |what| Hold::new(format!("controllerinstallation/{}", installation.name_any()), what);
    let registration = &installation.spec.registration_ref.name;
    let error = seed.status.as_ref().and_then(|it| it.extension_errors.get(registration));
    let with_error = |hold: Hold| error.into_iter().fold(hold, |hold, error| hold.quoting(error));
    let installed = installation.status.as_ref().and_then(|it| it.conditions.get(INSTALLED));
    if installation.metadata.deletion_timestamp.is_some() {
        let progress = installed.filter(|it| it.status != Status::True);
        return Some(with_error(
            progress.into_iter().fold(hold("waits for the agent to remove it"), with_condition),
        ));
    }
    if installation.revision().is_none() && installed.is_none_or(|it| it.reason == INSTALLATION_PENDING) {
        let remedy = format!("run `trimtab why ctrlreg/{registration}` to see where that stands");
        return Some(hold("waits for its turn in the rollout").remedy(remedy));
    }
    let fault = installation.failed_condition().map(|(fault, condition)| {
        let what = match fault {
            Fault::Invalid => "is not valid",
            Fault::NotInstalled => "is not installed",
            Fault::Unhealthy => "is not healthy",
            Fault::Progressing => "is still rolling out",
        };
        with_error(with_condition(hold(what), condition))
    });
    fault.or_else(|| (!installation.is_ready()).then(|| hold("has no full report from the agent")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::tests::{installation, seed};

    #[test]
    fn a_seed_is_held_by_its_agent_first_and_then_by_each_extension() {
        const NOW: Timestamp = Timestamp::constant(10_000, 0);
        let condition =
            |type_: &str, status: &str| json!({ "type": type_, "status": status, "message": "because" });
        let seed = |agent| seed(json!({ "status": { "conditions": [condition("GardenletReady", agent)] } }));
        let status = json!({ "conditions": [condition("Valid", "True"), condition("Installed", "False")] });
        let broken = [installation("dns-a", "dns", json!({ "status": status }))];
        let finding = explain(&seed("Unknown"), &broken, Timestamp::from_second(9_900).ok(), NOW);
        assert_eq!(
            finding.holds.iter().map(ToString::to_string).collect::<Vec<_>>(),
            ["seed/a has lost its agent's heartbeat", "controllerinstallation/dns-a is not installed"]
        );
        assert_eq!(finding.state, "last heartbeat 100s ago; 0 of 1 extensions ready");
        assert!(explain(&seed("True"), &[], Some(NOW), NOW).holds.is_empty());
    }
}
