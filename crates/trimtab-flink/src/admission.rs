//! The webhooks: the reconciler's validation at admission, and the labels that users select by.

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, core::DynamicObject};
use serde_json::{Value, json};
use trimtab::{
    Component, ConfigError, Context, Failure,
    webhook::{Admission, Allowed, Operation, Refusal, Request, Rules, Webhook},
};

use crate::{
    api::{Kind, Snapshot, Workload},
    check,
    controller::Operator,
    validate,
};

pub const WEBHOOKS: &str = "trimtab-flink";
/// Longer than a replica that still serves the webhooks waits before it restores them.
const RECHECK: Duration = Duration::from_secs(90);

/// For an operator without webhooks: removes those of an earlier run, which would refuse every spec.
pub async fn unregister(context: Context) -> Result<(), Failure> {
    loop {
        match trimtab::webhook::unregister(context.cluster(), context.component().name(), Some(WEBHOOKS))
            .await
        {
            Ok(true) => tokio::time::sleep(RECHECK).await,
            Ok(false) => return Ok(()),
            // Roles that were written for an operator without webhooks could not have registered any.
            Err(error) if error.missing_permission().is_some() => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

pub fn add(component: &Component, operator: &Arc<Operator>, identity: &str) -> Result<(), ConfigError> {
    let (validating, mutating) = (operator.clone(), operator.clone());
    let hooks = [
        Webhook::validating("validate.flink.trimtab.dev", move |request| {
            validate(validating.clone(), request)
        }),
        Webhook::mutating("mutate.flink.trimtab.dev", move |request| mutate(mutating.clone(), request)),
    ];
    let hooks = hooks.map(|hook| {
        let rules =
            Kind::ALL.map(|kind| Rules::rule(&kind.resource(), None, [Operation::Create, Operation::Update]));
        // Finalizers and labels can be changed while we are down.
        let hook = hook.condition("changes-the-spec", "oldObject == null || object.?spec != oldObject.?spec");
        rules
            .into_iter()
            .fold(hook, Webhook::rule)
            .condition("not-ours", &trimtab::webhook::not_sent_by(identity))
    });
    let admission = Admission::new().validating_configuration(WEBHOOKS).mutating_configuration(WEBHOOKS);
    component.serve(hooks.into_iter().fold(admission, Admission::webhook))
}

/// The object of a request, if it is one that this operator manages.
fn ours(operator: &Operator, request: &Request<DynamicObject>) -> Option<(Kind, Value)> {
    let namespace = request.namespace.as_deref().unwrap_or_default();
    let object = request.object.as_ref().filter(|_| operator.scope.contains(namespace))?;
    let kind = Kind::ALL.into_iter().find(|it| it.name() == request.kind.kind)?;
    operator.selector.matches(object.labels()).then(|| (kind, json!(object)))
}

async fn validate(operator: Arc<Operator>, request: Request<DynamicObject>) -> Result<Allowed, Refusal> {
    let Some((kind, object)) = ours(&operator, &request) else { return Ok(().into()) };
    let namespace = request.namespace.as_deref().unwrap_or_default();
    let mut warnings = Vec::new();
    if kind == Kind::Snapshot {
        let snapshot: Snapshot = check::decode(&object).map_err(Refusal::invalid)?;
        let job = snapshot.job_reference().cloned().unwrap_or_default();
        // Live reads, here and below, since a job and its cluster are often applied together.
        let exists = operator.get_live(job.kind, namespace, &job.name).await?.is_some();
        validate::snapshot(&snapshot, (request.operation == Operation::Create).then_some(exists))
            .map_err(Refusal::invalid)?;
    } else if kind == Kind::BlueGreen {
        let checked = check::decode(&object).and_then(|it| check::blue_green(&it, &operator.settings()));
        warnings = checked.map_err(Refusal::invalid)?;
    } else {
        let workload: Workload = check::decode(&object).map_err(Refusal::invalid)?;
        if workload.is_canary() {
            return Ok(().into());
        }
        let cluster = workload.spec.deployment_name.as_deref().unwrap_or_default();
        let cluster = operator.get_live(Kind::Deployment, namespace, cluster).await?;
        warnings =
            check::workload(&workload, &operator.settings(), cluster.as_ref()).map_err(Refusal::invalid)?;
    }
    operator.plugins.validate(&object).await.map_err(Refusal::invalid)?;
    Ok(warnings.into_iter().fold(Allowed::from(()), Allowed::warn))
}

async fn mutate(
    operator: Arc<Operator>,
    request: Request<DynamicObject>,
) -> Result<Option<DynamicObject>, Refusal> {
    let Some((kind, mut object)) = ours(&operator, &request) else { return Ok(None) };
    for mutator in &operator.plugins.mutators {
        object = mutator.mutate(object).await.map_err(Refusal::invalid)?;
    }
    let labels = match kind {
        Kind::Deployment | Kind::BlueGreen => None,
        Kind::SessionJob => {
            let cluster =
                object["spec"]["deploymentName"].as_str().filter(|it| trimtab::names::is_label_value(it));
            cluster.map(|cluster| [("target.session".to_owned(), cluster.to_owned())].into())
        }
        Kind::Snapshot => check::decode::<Snapshot>(&object).ok().map(|it| it.desired_labels()),
    };
    let mut object: DynamicObject = check::decode(&object).map_err(Refusal::invalid)?;
    if let Some(labels) = labels {
        object.metadata.labels.get_or_insert_default().extend(labels);
    }
    Ok(Some(object))
}
