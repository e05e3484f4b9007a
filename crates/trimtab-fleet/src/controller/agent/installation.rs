//! Takes each of the member's installations from its chart to running objects, and reports in its conditions.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab::{
    Action, ClusterKey, Context, Controller, Event, Failure, Informer, Key, Reconciler, Writer,
    predicate::{annotations_changed, generation_changed, labels_changed},
};

use super::{
    HUB, Session, Shared, Watches,
    helm::{self, Access},
    is_refusal, kubernetes_version,
    release::{Catalog, Progress, Release},
};
use crate::{
    api::{
        Condition, ControllerDeployment, ControllerInstallation, ControllerRegistration, OciRepository,
        Reference, Status,
        names::{self, INSTALLATION_FINALIZER, INSTALLED, REQUIRED, VALID},
    },
    controller::{holds, is_deleting, set_on_installation},
    plan::{
        self,
        chart::{self, Rendered},
        rights::{CA_BUNDLE, PULL_SECRET},
        values::{self, Member, Origin},
    },
};

/// How soon to look again at what is being removed, rolled out or waited for.
const POLL: Duration = Duration::from_secs(5);
/// How soon to try again while the hub has yet to grant the rights to a new installation.
const RIGHTS_POLL: Duration = Duration::from_millis(500);

pub(super) fn controller(shared: &Arc<Shared>, watches: &Watches) -> Controller<ClusterKey> {
    let installer =
        Installer { shared: shared.clone(), watches: watches.clone(), renderings: Mutex::default() };
    let changes =
        watches.installations.changes().filter(|event| generation_changed(event) || labels_changed(event));
    // The hub's hash of the Seed may arrive before the Seed itself does.
    let seeds = watches.seeds.changes().filter(|event| {
        matches!(event, Event::Updated { .. })
            && (generation_changed(event) || labels_changed(event) || annotations_changed(event))
    });
    let all = watches.installations.clone();
    let every_installation = move || all.of(HUB).and_then(|it| it.peek_all()).into_iter().flatten();
    Controller::new("fleet-installations", installer)
        .reconciles(changes)
        .watches(seeds, move |_| every_installation().map(|it| ClusterKey::new(HUB, it.key().clone())))
        .workers(5)
        .timeout(Duration::from_mins(5) + 2 * shared.options.helm.limit)
        .backoff(Duration::from_millis(250), Duration::from_secs(30))
}

struct Installer {
    shared: Arc<Shared>,
    watches: Watches,
    /// By installation. A chart is rendered again only when its input changes, so one that makes up a password or
    /// a certificate does not do so on every pass.
    renderings: Mutex<HashMap<Key, Rendering>>,
}

struct Rendering {
    input: String,
    chart: Rendered,
    progress: Progress,
}

/// Why there is nothing to apply, as the condition `Valid`.
fn invalid(reason: &str, cause: impl AsRef<str>) -> Condition {
    Condition::new(VALID, false, reason, cause)
}

fn unread(reason: &str, error: &trimtab::Error) -> Condition {
    Condition::new(VALID, Status::Unknown, reason, error.to_string())
}

struct Pass<'a> {
    session: &'a Session,
    member: &'a Writer,
    hub: Writer,
    installations: Informer<ControllerInstallation>,
    installation: ControllerInstallation,
}

impl Pass<'_> {
    fn registration(&self) -> &str {
        &self.installation.spec.registration_ref.name
    }

    async fn release(&self) -> Result<Release, crate::Error> {
        Release::open(self.member, &self.installation.name_any(), self.registration()).await
    }

    /// Reads the installation again first, since a pass can be long. Every report has `Required`, as any one may be lost.
    async fn report(&self, conditions: impl IntoIterator<Item = Condition> + Send) -> trimtab::Result<()> {
        if let Some(now) = self.installations.get(&Key::of(&self.installation)).await? {
            let unneeded =
                Condition::new(REQUIRED, false, "NoExtensionObjects", "There are no Shoots to need it.");
            let conditions: Vec<_> = conditions.into_iter().chain([unneeded]).collect();
            set_on_installation(&self.hub, &now, conditions).await?;
        }
        Ok(())
    }

    async fn remove(&self) -> Result<Action, Failure> {
        let gone = |reason, message: &str| [Condition::new(INSTALLED, false, reason, message)];
        match async { self.release().await?.remove().await }.await {
            Ok(lingering) if lingering.is_empty() => {
                self.report(gone("DeletionSuccessful", "Every object is removed.")).await?;
                self.hub
                    .of::<ControllerInstallation>()
                    .remove_finalizer(&self.installation, INSTALLATION_FINALIZER)
                    .await?;
                Ok(Action::Done)
            }
            Ok(lingering) => {
                let waited_for = plan::listed(&lingering.iter().map(ToString::to_string).collect::<Vec<_>>());
                self.report(gone("DeletionPending", &format!("Waiting for these to go: {waited_for}")))
                    .await?;
                Ok(Action::RequeueAfter(POLL.min(self.session.config.care_period())))
            }
            Err(error) => {
                self.report(gone("DeletionFailed", &error.to_string())).await?;
                Err(error.into())
            }
        }
    }

    /// The hub copies each to the Seed's namespace a moment after it makes the installation.
    async fn access(&self, source: &OciRepository) -> Result<Access, String> {
        let namespace = names::seed_namespace(&self.session.name);
        let mut found = [None, None];
        let wanted = [
            (&source.pull_secret_ref, PULL_SECRET, ".dockerconfigjson"),
            (&source.ca_bundle_secret_ref, CA_BUNDLE, "bundle.crt"),
        ];
        for (slot, (reference, role, key)) in found.iter_mut().zip(wanted) {
            let Some(Reference { name }) = reference else { continue };
            let secret = self
                .session
                .hub
                .select::<Secret>()
                .get(&Key::new(&namespace, name))
                .await
                .map_err(|it| it.to_string())?;
            let content = secret
                .filter(|it| it.labels().get(names::ROLE).is_some_and(|it| it == role))
                .and_then(|it| it.data?.remove(key));
            let missing = || {
                format!(
                    "the hub has no Secret garden/{name} with the key {key} and the label {}={role}",
                    names::ROLE
                )
            };
            *slot = Some(content.ok_or_else(missing)?.0);
        }
        let [logins, authorities] = found;
        let logins = logins.map(|file| serde_json::from_slice::<Value>(&file)).transpose();
        let logins =
            logins.map_err(|_| "the pull secret is not JSON")?.and_then(|file| file.get("auths").cloned());
        Ok(Access { logins, authorities })
    }
}

impl Reconciler<ClusterKey> for Installer {
    async fn reconcile(&self, key: ClusterKey, context: &Context) -> Result<Action, Failure> {
        let (key, Some(session)) = (key.key(), self.shared.session()) else { return Ok(Action::Done) };
        let installations = self.watches.installations.of(HUB)?;
        let found = installations.get(key).await?.filter(|it| it.spec.seed_ref.name == session.name);
        let Some(installation) = found else {
            self.renderings.lock().remove(key);
            return Ok(Action::Done);
        };
        let hub = context.writer().on(&session.hub);
        let pass = Pass { session: &session, member: context.writer(), hub, installations, installation };
        match (is_deleting(&pass.installation), holds(&pass.installation, INSTALLATION_FINALIZER)) {
            (true, true) => return pass.remove().await,
            (true, false) => return Ok(Action::Done),
            (false, true) => {}
            (false, false) => {
                let writes = pass.hub.of::<ControllerInstallation>();
                match writes.add_finalizer(&pass.installation, INSTALLATION_FINALIZER).await {
                    Err(error) if is_refusal(&error) => return Ok(Action::RequeueAfter(RIGHTS_POLL)),
                    stored => drop(stored?),
                }
                let pending =
                    Condition::new(INSTALLED, false, "InstallationPending", "The chart is not applied yet.");
                pass.report([pending]).await?;
            }
        }
        let version = kubernetes_version(context.cluster()).await?;
        let mut known = self.renderings.lock().remove(key);
        // Rendering changes nothing, so a stop need not wait for it.
        let rendering = Box::pin(self.render(&pass, version, &mut known));
        let Some(outcome) = session.ended.run_until_cancelled(rendering).await else {
            return Ok(Action::Done);
        };
        let result = match (outcome, &mut known) {
            (Ok(()), Some(rendering)) => install(&pass, rendering).await,
            (outcome, _) => keep_watch(&pass, outcome.err()).await,
        };
        self.renderings.lock().extend(known.map(|rendering| (key.clone(), rendering)));
        result
    }
}

async fn install(
    pass: &Pass<'_>,
    Rendering { chart, progress, .. }: &mut Rendering,
) -> Result<Action, Failure> {
    let valid = Condition::new(VALID, true, "RegistrationValid", "The chart is rendered.");
    match async { pass.release().await?.apply(&chart.objects, progress).await }.await {
        Ok(findings) => {
            let hooks =
                if chart.hooks == 0 { String::new() } else { format!(" Hooks left out: {}.", chart.hooks) };
            let message = format!("Objects applied: {}.{hooks}", chart.objects.len());
            let installed = Condition::new(INSTALLED, true, "InstallationSuccessful", message);
            pass.report([valid, installed].into_iter().chain(findings.conditions())).await?;
            let period = pass.session.config.care_period();
            Ok(Action::RequeueAfter(if findings.is_settled() { period } else { period.min(POLL) }))
        }
        Err(error) => {
            let failed = Condition::new(INSTALLED, false, "InstallationFailed", error.to_string());
            pass.report([valid, failed].into_iter().chain(health(pass).await)).await?;
            Err(error.into())
        }
    }
}

/// With no chart to apply, what was installed before stays, and its health is still reported.
async fn keep_watch(pass: &Pass<'_>, fault: Option<Condition>) -> Result<Action, Failure> {
    let cause = fault.as_ref().map(|it| it.message.clone()).unwrap_or_default();
    pass.report(fault.into_iter().chain(health(pass).await)).await?;
    Err(cause.into())
}

/// The health of whatever is recorded.
async fn health(pass: &Pass<'_>) -> Vec<Condition> {
    let unknown =
        |cause: String| vec![Condition::new(names::HEALTHY, Status::Unknown, "StatusUnknown", cause)];
    match pass.release().await {
        Ok(release) if release.is_empty() => Vec::new(),
        Ok(release) => {
            release.judge().await.map_or_else(|error| unknown(error.to_string()), |it| it.conditions().into())
        }
        Err(error) => unknown(error.to_string()),
    }
}

impl Installer {
    /// Brings `known` up to date with the chart, its values and the Seed.
    async fn render(
        &self,
        pass: &Pass<'_>,
        (version_text, version): (String, semver::Version),
        known: &mut Option<Rendering>,
    ) -> Result<(), Condition> {
        let (Session { hub, name: seed, identity, .. }, registration) = (pass.session, pass.registration());
        let seed_key = pass.session.key();
        let stored_seed = async { self.watches.seeds.of(HUB)?.view::<Value>().get(&seed_key).await };
        let stored_seed = stored_seed.await.map_err(|error| unread("SeedReadError", &error))?;
        let stored_seed =
            stored_seed.ok_or_else(|| invalid("SeedNotFound", format!("There is no Seed {seed}.")))?;
        // The labels hold the hub's hashes of the registration and the deployment, so neither need be read to know.
        let spec = &pass.installation.spec;
        let input = plan::hash(json!([
            pass.installation.uid(),
            pass.installation.labels(),
            spec,
            values::seen_by_charts(&stored_seed),
            version_text,
        ]));
        if known.as_ref().is_some_and(|it| it.input == input) {
            return Ok(());
        }

        let unreadable = |error| unread("RegistrationReadError", &error);
        let found = hub
            .select::<ControllerRegistration>()
            .get(&Key::cluster_scoped(registration))
            .await
            .map_err(unreadable)?;
        found.ok_or_else(|| {
            invalid("RegistrationNotFound", format!("There is no ControllerRegistration {registration}."))
        })?;
        let name = spec.deployment_ref.as_ref().map_or("", |it| &it.name);
        let misinformed = |cause: String| {
            invalid("ChartInformationInvalid", format!("ControllerDeployment {name}: {cause}"))
        };
        let deployment =
            hub.select::<ControllerDeployment>().get(&Key::cluster_scoped(name)).await.map_err(unreadable)?;
        let source =
            deployment.ok_or_else(|| misinformed("it does not exist".into()))?.helm.unwrap_or_default();
        let home = hub.select::<Namespace>().get(&Key::cluster_scoped(&names::seed_namespace(seed))).await;
        let hub_identity = home.map_err(|error| unread("SeedReadError", &error))?;
        let hub_identity = hub_identity.and_then(|it| it.metadata.annotations?.remove(names::HUB_IDENTITY));
        let hub_identity = hub_identity
            .ok_or_else(|| invalid("SeedNotFound", "The hub has not made the Seed's namespace."))?;

        let options = &self.shared.options;
        let member = Member {
            seed: &stored_seed,
            identity,
            hub_identity: &hub_identity,
            version: &version,
            images: &options.images,
        };
        let values = values::values(&source, registration, &member).map_err(misinformed)?;
        let archive = match values::origin(&source).map_err(misinformed)? {
            Origin::Archive(archive) => archive,
            Origin::Registry { url, access } => {
                async { options.helm.pull(&url, pass.access(access).await?).await }
                    .await
                    .map_err(|cause| invalid("OCIChartCannotBePulled", format!("{url}: {cause}")))?
            }
        };
        let rendering = async {
            let catalog = Catalog::fetch(pass.member.cluster()).await?;
            let release = helm::Release {
                name: registration,
                namespace: &names::extension_namespace(&pass.installation.name_any()),
                kubernetes: &version_text,
                api_versions: catalog.api_versions(),
                values: &values,
            };
            let output = options.helm.template(&archive, &release).await?;
            let (registration, seed) = (registration.to_owned(), seed.clone());
            // Megabytes of YAML would hold up whatever shares this thread, such as the heartbeat.
            let parsed =
                tokio::task::spawn_blocking(move || chart::parse(&output, &registration, &seed)).await;
            Ok::<_, String>(Rendering {
                input,
                chart: parsed.map_err(|error| error.to_string())??,
                progress: Progress::new(catalog),
            })
        };
        *known = Some(rendering.await.map_err(|cause| invalid("ChartCannotBeRendered", cause))?);
        Ok(())
    }
}
