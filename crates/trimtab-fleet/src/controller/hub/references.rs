//! Keeps a registration while installations refer to it, and a deployment while registrations do.

use std::sync::Arc;

use trimtab::{
    Action, Component, Context, Controller, Index, Informer, Key, Kind, predicate::generation_changed,
};

use super::{BACKOFF, Fleet, registration_of};
use crate::{
    Error,
    api::{
        ControllerRegistration,
        names::{DEPLOYMENT_FINALIZER, REGISTRATION_FINALIZER},
    },
};

pub(super) fn add(component: &Component, fleet: &Arc<Fleet>) -> Result<(), Error> {
    let registrations =
        guard("fleet-registrations", &fleet.registrations, REGISTRATION_FINALIZER, &fleet.by_registration);
    component.add(
        registrations.watches(fleet.installations.changes().filter(generation_changed), registration_of),
    )?;

    let named = |it: ControllerRegistration| {
        it.spec.deployment.into_iter().flat_map(|it| it.deployment_refs).map(|it| it.name)
    };
    let deployments = guard(
        "fleet-deployments",
        &fleet.deployments,
        DEPLOYMENT_FINALIZER,
        &fleet.registrations.index(named),
    );
    component.add(deployments.watches(&fleet.registrations, move |registration| {
        registration.decode().into_iter().flat_map(named).map(|name| Key::cluster_scoped(&name))
    }))?;
    Ok(())
}

/// A controller that has `finalizer` on each object for as long as `referrers` has anything under its name.
fn guard<K: Kind, R: 'static>(
    name: &str,
    objects: &Informer<K>,
    finalizer: &'static str,
    referrers: &Index<R>,
) -> Controller {
    let (changes, objects, referrers) = (objects.changes(), objects.clone(), referrers.clone());
    let controller = Controller::from_fn(name, move |key: Key, context: Context| {
        let (objects, referrers) = (objects.clone(), referrers.clone());
        async move {
            let Some(object) = objects.cached(&key).await? else { return Ok(Action::Done) };
            let is_held = object.metadata()?.finalizers.iter().flatten().any(|held| held == finalizer);
            if referrers.get(key.name()).await?.is_empty() {
                context.write::<K>().remove_finalizer(&object, finalizer).await?;
            } else if !is_held && !object.is_deleting() {
                context.write::<K>().add_finalizer(&object, finalizer).await?;
            }
            Ok(Action::Done)
        }
    });
    controller.reconciles(changes).backoff(BACKOFF.0, BACKOFF.1)
}
