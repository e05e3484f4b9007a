//! The webhook server: its settings, and its wiring into a manager.

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::FutureExt;
use k8s_openapi::api::core::v1::Secret;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::{net::TcpListener, sync::watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    Admission, Webhook,
    certificate::Issuer,
    keeper::{Certificate, Identity, Keeper},
    mounted::{self, Bundle},
    reachability::Check,
    registration::{self, Endpoint},
    review,
    router::{Identities, Metrics, Proof, Route, Router},
    target::Target,
};
use crate::{
    Cluster, ConfigError, Error, ErrorKind, Key, Manager, ManagerBuilder, install::Webhooks,
    manager::StartWebhooks, server,
};

/// Where and how a manager serves webhooks.
///
/// By default the API server reaches each component through port 443 of a Service that has the
/// component's name, and the replicas share a self-issued certificate in the Secret `COMPONENT-webhook`.
/// Components behind one host name share the first one's certificate.
///
/// Only the API server is answered: each admission webhook's registered path begins with a random token, and the
/// caller's address must be one that an API server has called from.
#[derive(Clone, Debug)]
#[must_use]
pub struct WebhookServer {
    address: SocketAddr,
    url: Option<String>,
    service: Option<String>,
    mounted: Option<PathBuf>,
    lifetime: Duration,
    restore_delay: Duration,
    client_ca: Option<PathBuf>,
}

impl WebhookServer {
    /// Listens here. Port 9443 is usual.
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            url: None,
            service: None,
            mounted: None,
            lifetime: Duration::from_hours(365 * 24),
            restore_delay: Duration::from_mins(1),
            client_ca: None,
        }
    }

    /// Has the API server call this `https` URL, for a program outside the cluster.
    /// Port 0 in it stands for the port that is listened on.
    pub fn url(mut self, url: &str) -> Self {
        self.url = Some(url.to_owned());
        self
    }

    /// Has the API server call every component through this Service of the manager's namespace.
    pub fn service(mut self, name: &str) -> Self {
        self.service = Some(name.to_owned());
        self
    }

    /// Serves `tls.crt` and `tls.key` from this folder instead of issuing a certificate, and follows
    /// changes to them within 2 s. Without a `ca.crt` there, something else must set the CA bundles.
    pub fn mounted_certificate(mut self, folder: impl Into<PathBuf>) -> Self {
        self.mounted = Some(folder.into());
        self
    }

    /// How long a self-issued certificate lasts, from 10 s to 10 years. Default: a year. It is replaced
    /// after two thirds of that; if no replica runs in the last third, webhooks fail until one starts.
    pub fn certificate_lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime.clamp(Duration::from_secs(10), Duration::from_hours(3650 * 24));
        self
    }

    /// How long a running replica waits before it restores a deleted webhook, at most a day. Default: a minute.
    /// Meanwhile nothing is checked. Too short, an administrator cannot remove the webhooks while the replicas stop.
    pub fn restore_delay(mut self, delay: Duration) -> Self {
        self.restore_delay = delay.min(Duration::from_hours(24));
        self
    }

    /// Answers admission reviews only for a client whose certificate is signed by a CA in this PEM file, which is read
    /// once. Use a CA that signs nothing else. Default: the token in the path and the caller's address are the proof,
    /// which needs no setting of the API server's.
    pub fn client_ca(mut self, file: impl Into<PathBuf>) -> Self {
        self.client_ca = Some(file.into());
        self
    }

    /// Succeeds once the API server has called a test webhook at this address, and else fails after `timeout` with the
    /// API server's reason. Run it before the manager, whose webhooks would block requests if they could not be reached.
    ///
    /// It creates and deletes the `ValidatingWebhookConfiguration` `name`, and creates a Lease in `namespace` as a dry
    /// run. `name` is also the default Service, which must publish addresses that are not ready.
    pub async fn check_reachable(
        self,
        cluster: &Cluster,
        namespace: &str,
        name: &str,
        timeout: Duration,
    ) -> crate::Result<()> {
        let server = Server::bind(self)
            .map_err(|error| Error::new("serve a test webhook", ErrorKind::Task(error.into())))?;
        let endpoint = server.endpoint(namespace, name);
        Check { cluster, namespace, name, endpoint, timeout }.run(server.listener).await
    }
}

impl ManagerBuilder {
    /// Serves the components' webhooks from this server. Default: none, and then no component may have webhooks.
    pub fn webhook_server(mut self, server: WebhookServer) -> Self {
        let (port, has_url) = (server.address.port(), server.url.is_some());
        let declared =
            Webhooks { port, has_url, service: server.service.clone(), mounted: server.mounted.clone() };
        self.cluster().declare(|it| it.webhooks = Some(declared));
        self.webhooks = Some(Box::new(move || {
            let server = Server::bind(server)?;
            let address = server.settings.address;
            let start: StartWebhooks = Box::new(move |manager, admissions, stop| {
                Ok(server.start(manager, admissions, stop)?.boxed())
            });
            Ok((address, start))
        }));
        self
    }
}

/// A webhook server whose port is open.
struct Server {
    settings: WebhookServer,
    url: Option<Endpoint>,
    listener: TcpListener,
    mounted_bundle: watch::Sender<Bundle>,
    clients: Option<Arc<dyn ClientCertVerifier>>,
}

impl Server {
    fn bind(mut settings: WebhookServer) -> Result<Self, ConfigError> {
        let (listener, address) = server::bind("webhook address", settings.address)?;
        settings.address = address;
        let url = settings.url.as_deref().map(|url| parse_url(url, address.port())).transpose()?;
        let clients = settings.client_ca.as_deref().map(client_verifier).transpose()?;
        Ok(Self { settings, url, listener, mounted_bundle: watch::Sender::default(), clients })
    }

    fn endpoint(&self, namespace: &str, component: &str) -> Endpoint {
        self.url.clone().unwrap_or_else(|| Endpoint::Service {
            namespace: namespace.to_owned(),
            name: self.settings.service.as_deref().unwrap_or(component).to_owned(),
        })
    }

    /// Adds the keepers to `manager`, and returns the task that serves.
    fn start(
        self,
        manager: &Manager,
        admissions: Vec<(String, Admission)>,
        stop: CancellationToken,
    ) -> Result<impl Future<Output = ()> + Send + use<>, ConfigError> {
        let invalid = |error: crate::Error| ConfigError::new("webhooks", error.to_string());
        let (metrics, mut routes, mut keepers) =
            (Metrics::register(manager), HashMap::new(), Vec::<Keeper>::new());
        for (component, admission) in admissions {
            let endpoint = self.endpoint(manager.namespace(), &component);
            admission.webhooks.iter().try_for_each(Webhook::check)?;
            let is_trusted =
                manager.trusts_loopback() && ["localhost", "127.0.0.1", "::1"].contains(&&*endpoint.host());
            let expects_remote = self.clients.is_none() && !is_trusted;
            let targets =
                Target::all(manager.cluster(), &component, &admission, expects_remote).map_err(invalid)?;
            self.add_routes(&mut routes, &component, admission, &targets)?;
            match keepers.iter_mut().find(|keeper| keeper.endpoint == endpoint) {
                Some(keeper) => keeper.targets.extend(targets),
                None => keepers.push(Keeper {
                    identity: Arc::new(Identity { host: endpoint.host(), ..Identity::default() }),
                    certificate: self.certificate(manager, &component, &endpoint).map_err(invalid)?,
                    endpoint,
                    targets,
                    reads: metrics.reads.clone(),
                    restore_delay: self.settings.restore_delay,
                    stopping: manager.stopping(),
                }),
            }
        }

        let identities = Arc::new(Identities(keepers.iter().map(|keeper| keeper.identity.clone()).collect()));
        let component = manager.component_without_lease("webhooks")?;
        for keeper in keepers {
            component.add(keeper.into_controller())?;
        }
        if let Some(folder) = self.settings.mounted {
            let follow =
                mounted::follow(folder, identities.clone(), metrics.reads.clone(), self.mounted_bundle);
            manager.spawn("mounted certificate", follow);
        }
        let checked = identities.clone();
        manager.readiness_check("webhooks", move || {
            match checked.0.iter().find(|it| !it.registered.load(Ordering::Relaxed)) {
                Some(it) if it.pair.read().is_none() => Err(format!("{} has no certificate yet", it.host)),
                Some(it) => Err(format!("the webhooks of {} are not registered yet", it.host)),
                None => Ok(()),
            }
        });
        let tls = tls_acceptor(identities, self.clients)?;
        let handlers = Arc::new(Router { routes, metrics, trusts_loopback: manager.trusts_loopback() });
        Ok(server::serve_tls(self.listener, tls, stop, move |request, peer| {
            handlers.clone().answer(request, peer)
        }))
    }

    fn add_routes(
        &self,
        routes: &mut HashMap<String, Route>,
        component: &str,
        admission: Admission,
        targets: &[Target],
    ) -> Result<(), ConfigError> {
        let webhooks = admission.webhooks.into_iter().map(|Webhook { handler, spec }| {
            let has_it =
                |target: &&Target| target.registration.specs().iter().any(|it| it.mutating == spec.mutating);
            let proof = match targets.iter().find(has_it).filter(|_| self.clients.is_none()) {
                Some(target) => Proof::Token(target.authenticator.clone()),
                None => Proof::ClientCertificate,
            };
            (spec.path(component), Route { handler, proof })
        });
        let conversions = admission.conversions.into_iter().map(|(resource, handler)| {
            (registration::path(component, "convert", resource.name()), Route { handler, proof: Proof::None })
        });
        let twins = targets.iter().filter(|it| !it.registration.specs().is_empty()).map(|target| {
            let route = Route {
                handler: review::answering(Ok(())),
                proof: Proof::Twin(target.authenticator.clone()),
            };
            (target.registration.twin_route(component), route)
        });
        for (path, route) in webhooks.chain(conversions) {
            if routes.insert(path.clone(), route).is_some() {
                return Err(ConfigError::new("webhooks", format!("two webhooks have the same path, {path}")));
            }
        }
        routes.extend(twins);
        Ok(())
    }

    fn certificate(
        &self,
        manager: &Manager,
        component: &str,
        endpoint: &Endpoint,
    ) -> crate::Result<Certificate> {
        if self.settings.mounted.is_some() {
            return Ok(Certificate::Mounted(self.mounted_bundle.subscribe()));
        }
        let key = Key::new(manager.namespace(), &format!("{component}-webhook"));
        let secrets = manager
            .cluster()
            .select::<Secret>()
            .namespace(manager.namespace())
            .field("metadata.name", key.name());
        let issuer = Issuer { host: endpoint.host(), lifetime: self.settings.lifetime };
        Ok(Certificate::Issued { issuer, secrets: secrets.informer()?, key })
    }
}

pub(super) fn tls_acceptor(
    identities: Arc<Identities>,
    clients: Option<Arc<dyn ClientCertVerifier>>,
) -> Result<TlsAcceptor, ConfigError> {
    let mut tls = rustls::ServerConfig::builder_with_provider(crate::tls::provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| ConfigError::new("webhooks", error.to_string()))?
        .with_client_cert_verifier(clients.unwrap_or_else(WebPkiClientVerifier::no_client_auth))
        .with_cert_resolver(identities);
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(tls).into())
}

/// A client without a certificate may still connect, for conversions.
fn client_verifier(file: &Path) -> Result<Arc<dyn ClientCertVerifier>, ConfigError> {
    let invalid =
        |cause: String| ConfigError::new("webhook client CA", format!("{}: {cause}", file.display()));
    let certificates = CertificateDer::pem_file_iter(file).map_err(|error| invalid(error.to_string()))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.map_while(Result::ok));
    WebPkiClientVerifier::builder_with_provider(roots.into(), crate::tls::provider())
        .allow_unauthenticated()
        .build()
        .map_err(|_| invalid("it holds no certificate in PEM".to_owned()))
}

fn parse_url(url: &str, listening: u16) -> Result<Endpoint, ConfigError> {
    let invalid =
        || ConfigError::new("webhook URL", format!("{url:?} is not of the form https://HOST[:PORT][/PATH]"));
    let uri: http::Uri = url.parse().map_err(|_| invalid())?;
    // A port that is no number, or too large, reads as none.
    let bad_port = uri.port().is_none() && uri.authority().map(http::uri::Authority::as_str) != uri.host();
    let plain = uri.scheme_str() == Some("https") && !url.contains(['?', '#', '@']) && !bad_port;
    let host = uri.host().filter(|host| plain && !host.is_empty()).ok_or_else(invalid)?;
    let port = uri
        .port_u16()
        .map(|port| format!(":{}", if port == 0 { listening } else { port }))
        .unwrap_or_default();
    let base = format!("https://{host}{port}{}", uri.path().trim_end_matches('/'));
    Ok(Endpoint::Url { base, host: host.trim_matches(['[', ']']).to_owned() })
}
