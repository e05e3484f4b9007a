//! Keeps a registration while installations refer to it, and a deployment while registrations do.

use trimtab::{Action, Context, Controller, Index, Informer, Key, Kind, predicate::generation_changed};

use super::{Fleet, registration_of};
use crate::api::{
    ControllerRegistration,
    names::{DEPLOYMENT_FINALIZER, REGISTRATION_FINALIZER},
};

pub(super) fn registrations(fleet: &Fleet) -> Controller {
    guard("fleet-registrations", &fleet.registrations, REGISTRATION_FINALIZER, &fleet.by_registration)
        .watches(fleet.installations.changes().filter(generation_changed), registration_of)
}

pub(super) fn deployments(fleet: &Fleet) -> Controller {
    let named = |it: ControllerRegistration| {
        it.spec.deployment.into_iter().flat_map(|it| it.deployment_refs).map(|it| it.name)
    };
    guard("fleet-deployments", &fleet.deployments, DEPLOYMENT_FINALIZER, &fleet.registrations.index(named))
        .watches(&fleet.registrations, move |registration| {
            registration.decode().into_iter().flat_map(named).map(|name| Key::cluster_scoped(&name))
        })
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
    controller.reconciles(changes)
}
