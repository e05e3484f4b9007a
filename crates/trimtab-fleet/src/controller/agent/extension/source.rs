//! Gets a revision's chart: from the hub, a registry or a repository.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Secret};
use kube::ResourceExt;
use serde_json::Value;
use trimtab::Key;

use super::{super::helm::Chart, Pass, failure::InstallFailure};
use crate::{
    api::{
        ChartRepository, OciRepository, Reference,
        names::{self, GARDEN},
    },
    plan::{
        archive,
        permissions::{CA_BUNDLE, PULL_SECRET},
        revision::Delivery,
        values::{self, Inputs, Origin},
    },
};

impl Pass<'_> {
    pub(super) async fn chart(&self, delivery: &Delivery, inputs: &Inputs) -> Result<Chart, InstallFailure> {
        let origin = values::origin(&delivery.source).map_err(|cause| self.invalid_deployment(&cause))?;
        let archive = match origin {
            Origin::Archive => self.stored_chart(&delivery.revision).await?,
            Origin::Registry { url, access } => {
                self.pull_from_registry(&url, access).await.map_err(|cause| {
                    InstallFailure::invalid("OCIChartCannotBePulled", format!("{url}: {cause}"))
                })?
            }
            Origin::Repository(source) => self.pull_from_repository(source).await.map_err(|cause| {
                InstallFailure::invalid("ChartCannotBePulled", format!("{}: {cause}", source.url))
            })?,
        };
        let searched =
            tokio::task::spawn_blocking(move || (archive::takes_gardener(&archive), archive)).await;
        let (takes_facts, archive) = searched.map_err(|error| self.invalid_deployment(&error.to_string()))?;
        let takes_facts = takes_facts || inputs.mention_facts();
        Ok(Chart {
            archive,
            values: inputs.values(takes_facts),
            description: inputs.description(takes_facts),
        })
    }

    async fn pull_from_registry(&self, url: &str, source: &OciRepository) -> Result<Vec<u8>, String> {
        let file = self.secret(source.pull_secret_ref.as_ref(), PULL_SECRET, ".dockerconfigjson").await?;
        let file = file.map(|it| serde_json::from_slice::<Value>(&it)).transpose();
        let file = file.map_err(|_| "the pull secret is not JSON")?.unwrap_or_default();
        let authorities = self.secret(source.ca_bundle_secret_ref.as_ref(), CA_BUNDLE, "bundle.crt").await?;
        // The file's other keys name programs to run.
        self.helm.pull_from_registry(url, &file["auths"], authorities).await
    }

    async fn pull_from_repository(&self, source: &ChartRepository) -> Result<Vec<u8>, String> {
        let line = |it: Vec<u8>| String::from_utf8_lossy(&it).trim_end_matches(['\r', '\n']).to_owned();
        let user = self.secret(source.pull_secret_ref.as_ref(), PULL_SECRET, "username").await?.map(line);
        let password = self.secret(source.pull_secret_ref.as_ref(), PULL_SECRET, "password").await?.map(line);
        let authorities = self.secret(source.ca_bundle_secret_ref.as_ref(), CA_BUNDLE, "bundle.crt").await?;
        self.helm.pull_from_repository(source, user.zip(password), authorities).await
    }

    pub(super) fn invalid_deployment(&self, cause: &str) -> InstallFailure {
        let name = self.installation.spec.deployment_ref.as_ref().map_or("", |it| &it.name);
        InstallFailure::invalid("ChartInformationInvalid", format!("ControllerDeployment {name}: {cause}"))
    }

    async fn stored_chart(&self, revision: &str) -> Result<Vec<u8>, InstallFailure> {
        let key = Key::new(GARDEN, &names::revision(self.registration(), revision));
        let stored = self.session.hub.select::<ControllerRevision>().view::<Value>().get(&key).await;
        let stored = stored
            .map_err(|error| InstallFailure::unread("RegistrationReadError", &error))?
            .unwrap_or_default();
        let chart = stored["data"]["rawChart"].as_str();
        let chart = chart
            .ok_or_else(|| self.invalid_deployment(&format!("the hub has no ControllerRevision {key}")))?;
        BASE64_STANDARD
            .decode(chart.split_whitespace().collect::<String>())
            .map_err(|error| self.invalid_deployment(&format!("helm.rawChart is not base64: {error}")))
    }

    /// A key of a Secret that the hub has copied to the Seed's namespace.
    async fn secret(
        &self,
        reference: Option<&Reference>,
        role: &str,
        key: &str,
    ) -> Result<Option<Vec<u8>>, String> {
        let Some(Reference { name }) = reference else { return Ok(None) };
        let copy = Key::new(&names::seed_namespace(&self.session.name), name);
        let secret =
            self.session.hub.select::<Secret>().get(&copy).await.map_err(|error| error.to_string())?;
        let secret = secret.filter(|it| it.labels().get(names::ROLE).is_some_and(|it| it == role));
        let missing = || {
            format!(
                "the hub has no Secret garden/{name} with the key {key} and the label {}={role}",
                names::ROLE
            )
        };
        Ok(Some(secret.and_then(|it| it.data?.remove(key)).ok_or_else(missing)?.0))
    }
}
