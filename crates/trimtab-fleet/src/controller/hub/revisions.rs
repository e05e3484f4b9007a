//! Stores each revision of a deployment in `garden`, so that members can stay on one, or return to it, after an edit.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::ControllerRevision,
        core::v1::{ConfigMap, Secret},
    },
};
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::json;
use trimtab::{Cached, Cluster, Failure, Informer, Key, Kind, Writer};

use crate::{
    api::{
        ControllerDeployment, ControllerRegistration, SourceKind,
        names::{self, EXTENSION, GARDEN, ROLE},
    },
    plan::{
        packed, references,
        revision::{self, Digested, Revision},
    },
};

/// The most that a Secret holds.
const MAX_PACKED: usize = 1 << 20;

/// A revision's Secret, unpacked once for all members.
pub(super) struct Stored(pub(super) Revision);

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let content = Secret::deserialize(deserializer)?.data.and_then(|mut it| it.remove(revision::KEY));
        packed::unpack(&content.unwrap_or_default().0).map(Self).map_err(serde::de::Error::custom)
    }
}

pub(super) struct Revisions {
    pub(super) secrets: Informer<Secret>,
    pub(super) charts: Informer<ControllerRevision>,
    /// What values may refer to.
    pub(super) source_secrets: Informer<Secret>,
    pub(super) source_maps: Informer<ConfigMap>,
}

impl Revisions {
    pub(super) fn watch(cluster: &Cluster) -> trimtab::Result<Self> {
        fn in_garden<K: Kind>(cluster: &Cluster, labels: &str) -> trimtab::Selection<K> {
            cluster.select::<K>().namespace(GARDEN).labels(labels)
        }
        let role = format!("{ROLE}={}", references::ROLE);
        Ok(Self {
            secrets: in_garden(cluster, EXTENSION).informer()?,
            charts: in_garden(cluster, EXTENSION).metadata_only().informer()?,
            source_secrets: in_garden(cluster, &role).informer()?,
            source_maps: in_garden(cluster, &role).informer()?,
        })
    }

    pub(super) async fn get(
        &self,
        registration: &str,
        revision: &str,
    ) -> trimtab::Result<Option<Arc<Stored>>> {
        let key = Key::new(GARDEN, &names::revision(registration, revision));
        self.secrets.view::<Stored>().cached(&key).await?.map(|it| it.shared()).transpose()
    }

    fn source(&self, kind: SourceKind, name: &str, key: &str) -> Option<Vec<u8>> {
        let object = Key::new(GARDEN, name);
        Some(match kind {
            SourceKind::Secret => {
                self.source_secrets.peek(&object).ok()??.shared().ok()?.data.as_ref()?.get(key)?.0.clone()
            }
            SourceKind::ConfigMap => {
                self.source_maps.peek(&object).ok()??.shared().ok()?.data.as_ref()?.get(key)?.clone().into()
            }
        })
    }

    /// Stores the deployment's present revision, if it is new. Returns its name and content, or why it is invalid.
    pub(super) async fn record(
        &self,
        writer: &Writer,
        owner: &ControllerRegistration,
        deployment: &Cached<ControllerDeployment>,
    ) -> Result<Result<(String, Revision), String>, Failure> {
        let digested = deployment.view::<Digested>().shared().map_err(|error| error.to_string());
        let revision = match digested
            .and_then(|it| Revision::of(&it, &|kind, name, key| self.source(kind, name, key)))
        {
            Ok(revision) => revision,
            Err(mistake) => return Ok(Err(mistake)),
        };
        let name = revision.name(&owner.uid().unwrap_or_default());
        let key = Key::new(GARDEN, &names::revision(&owner.name_any(), &name));
        let metadata = json!({
            "name": key.name(), "namespace": GARDEN, "labels": { EXTENSION: owner.name_any() },
            "ownerReferences": [owner.owner_ref(&())],
        });
        if revision.source.chart_hash.is_some() && self.charts.cached(&key).await?.is_none() {
            let chart = deployment.decode()?.helm.and_then(|it| it.raw_chart);
            let object = json!({ "metadata": metadata, "revision": 1, "data": { "rawChart": chart } });
            writer.of::<ControllerRevision>().view::<IgnoredAny>().create(&object).await?;
        }
        if self.secrets.cached(&key).await?.is_none() {
            let content = packed::pack(&revision)?;
            if content.len() > MAX_PACKED {
                return Ok(Err("its values and overrides are larger than 1 MiB when compressed".into()));
            }
            let object = json!({ "metadata": metadata, "immutable": true, "data": { revision::KEY: ByteString(content) } });
            writer.of::<Secret>().view::<IgnoredAny>().create(&object).await?;
        }
        Ok(Ok((name, revision)))
    }

    pub(super) async fn keep_only(
        &self,
        writer: &Writer,
        registration: &str,
        kept: &BTreeSet<&str>,
    ) -> trimtab::Result<()> {
        let kept: BTreeSet<_> = kept.iter().map(|it| names::revision(registration, it)).collect();
        let is_surplus = |it: &&Cached<()>| {
            it.label(EXTENSION).as_deref() == Some(registration) && !kept.contains(it.key().name())
        };
        for secret in self.secrets.view().list().await?.iter().filter(is_surplus) {
            writer.of::<Secret>().delete(secret).await?;
        }
        for chart in self.charts.view().list().await?.iter().filter(is_surplus) {
            writer.of::<ControllerRevision>().delete(chart).await?;
        }
        Ok(())
    }
}
