//! The Secrets in a member's namespace: its part of each revision that it should run, and copies of the hub's own.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use trimtab::{Children, Failure, Informer, Writer};

use super::{Fleet, members::metadata};
use crate::{
    api::{
        ControllerInstallation, Seed,
        names::{self, EXTENSION},
    },
    plan::{
        is_deleting, packed, permissions,
        revision::{self, Delivery},
    },
};

pub(super) struct Deliveries {
    pub(super) fleet: Arc<Fleet>,
    pub(super) hub_identity: String,
    pub(super) originals: Informer<Secret>,
    pub(super) children: Children<Secret>,
}

impl Deliveries {
    pub(super) async fn keep(
        &self,
        seed: &Seed,
        installations: &[ControllerInstallation],
        writer: &Writer,
    ) -> Result<(), Failure> {
        let (name, mut pulled_with, mut deliveries) = (seed.name_any(), BTreeSet::new(), Vec::new());
        for installation in installations {
            let registration = &installation.spec.registration_ref.name;
            let Some(assigned) = installation.revision() else { continue };
            // Without its revision, as after a restore, what was delivered stays until the rollout brings another.
            let Some(stored) = self.fleet.revisions.get(registration, assigned).await? else { continue };
            pulled_with.extend(stored.0.source.secrets().cloned());
            if is_deleting(installation) {
                continue;
            }
            let delivery = Delivery {
                revision: assigned.into(),
                hub_identity: self.hub_identity.clone(),
                source: stored.0.source.clone(),
                values: stored.0.values_for(&name, seed.labels()),
                deployment_hash: stored.0.deployment_hash.clone(),
            };
            let namespace = names::seed_namespace(&name);
            let mut metadata = metadata(&name, &names::delivery(&installation.name_any()), Some(&namespace));
            metadata.labels.get_or_insert_default().insert(EXTENSION.into(), registration.clone());
            let data = Some([(revision::KEY.into(), ByteString(packed::pack(&delivery)?))].into());
            deliveries.push((installation, Secret { metadata, data, ..Secret::default() }));
        }
        // The copies first, so that a pull finds its credentials. One that fails holds up no other.
        let mut outcome = self.mirror(seed, &pulled_with, writer).await;
        for (owner, delivery) in deliveries {
            outcome = outcome.and(self.children.apply(writer, owner, [delivery]).await);
        }
        Ok(outcome?)
    }

    async fn mirror(
        &self,
        seed: &Seed,
        pulled_with: &BTreeSet<String>,
        writer: &Writer,
    ) -> trimtab::Result<()> {
        let (name, mut wanted) = (seed.name_any(), Vec::new());
        for original in self.originals.list().await?.decode()? {
            let is_named = pulled_with.contains(&original.name_any());
            wanted.extend(permissions::copy_for(&name, original, is_named));
        }
        self.children.apply(writer, seed, wanted).await
    }
}
