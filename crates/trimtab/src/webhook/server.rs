//! The webhook server: its settings, and its wiring into a manager.

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

use super::{
    Admission, Webhook,
    certificate::Issuer,
    keeper::{Identity, Keeper, Supply, Target},
    mounted::{self, Bundle},
    registration::{self, Endpoint},
    router::{Identities, Metrics, Router},
};
use crate::{ConfigError, Key, Manager, server};

/// Where and how a manager serves webhooks.
///
/// By default the API server reaches each component through port 443 of a Service that has the
/// component's name, and the replicas share a self-issued certificate in the Secret `COMPONENT-webhook`.
/// Components behind one host name share the first one's certificate.
#[derive(Clone, Debug)]
#[must_use]
pub struct WebhookServer {
    address: SocketAddr,
    url: Option<String>,
    service: Option<String>,
    mounted: Option<PathBuf>,
    lifetime: Duration,
}

impl WebhookServer {
    /// Listens here. Port 9443 is usual.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, url: None, service: None, mounted: None, lifetime: Duration::from_hours(365 * 24) }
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
}

/// A webhook server whose port is open.
pub(crate) struct Server {
    settings: WebhookServer,
    url: Option<Endpoint>,
    listener: TcpListener,
    mounted_bundle: watch::Sender<Bundle>,
}

impl Server {
    pub(crate) fn bind(mut settings: WebhookServer) -> Result<Self, ConfigError> {
        let (listener, address) = server::bind("webhook address", settings.address)?;
        settings.address = address;
        let url = settings.url.as_deref().map(|url| parse_url(url, address.port())).transpose()?;
        Ok(Self { settings, url, listener, mounted_bundle: watch::Sender::default() })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.settings.address
    }

    /// Adds the keepers to `manager`, and returns the task that serves.
    pub(crate) fn start(
        self,
        manager: &Manager,
        admissions: Vec<(String, Admission)>,
        stop: CancellationToken,
    ) -> Result<impl Future<Output = ()> + Send + use<>, ConfigError> {
        let invalid = |error: crate::Error| ConfigError::new("webhooks", error.to_string());
        let (metrics, mut routes, mut keepers) =
            (Metrics::register(manager), HashMap::new(), Vec::<Keeper>::new());
        for (component, admission) in admissions {
            let endpoint = self.url.clone().unwrap_or_else(|| Endpoint::Service {
                namespace: manager.namespace().to_owned(),
                name: self.settings.service.clone().unwrap_or_else(|| component.clone()),
            });
            admission.webhooks.iter().try_for_each(Webhook::check)?;
            let targets = Target::all(manager.cluster(), &component, &admission).map_err(invalid)?;
            match keepers.iter_mut().find(|keeper| keeper.endpoint == endpoint) {
                Some(keeper) => keeper.targets.extend(targets),
                None => keepers.push(Keeper {
                    identity: Arc::new(Identity { host: endpoint.host(), ..Identity::default() }),
                    supply: self.supply(manager, &component, &endpoint).map_err(invalid)?,
                    endpoint,
                    targets,
                    reads: metrics.reads.clone(),
                }),
            }
            let webhooks = admission
                .webhooks
                .into_iter()
                .map(|webhook| (webhook.spec.path(&component), webhook.handler));
            let conversions = admission.conversions.into_iter();
            let conversions = conversions.map(|(resource, handler)| {
                (registration::path(&component, "convert", resource.name()), handler)
            });
            for (path, handler) in webhooks.chain(conversions) {
                if routes.insert(path.clone(), handler).is_some() {
                    return Err(ConfigError::new("webhooks", format!("two are named alike, at {path}")));
                }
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
                Some(it) => Err(format!("those of {} are not registered yet", it.host)),
                None => Ok(()),
            }
        });
        let mut tls = rustls::ServerConfig::builder_with_provider(crate::tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| ConfigError::new("webhooks", error.to_string()))?
            .with_no_client_auth()
            .with_cert_resolver(identities);
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let handlers = Arc::new(Router { routes, metrics });
        Ok(server::serve_tls(self.listener, Arc::new(tls).into(), stop, move |request| {
            handlers.clone().answer(request)
        }))
    }

    fn supply(&self, manager: &Manager, component: &str, endpoint: &Endpoint) -> crate::Result<Supply> {
        if self.settings.mounted.is_some() {
            return Ok(Supply::Mounted(self.mounted_bundle.subscribe()));
        }
        let key = Key::new(manager.namespace(), &format!("{component}-webhook"));
        let secrets = manager
            .cluster()
            .select::<Secret>()
            .namespace(manager.namespace())
            .field("metadata.name", key.name());
        let issuer = Issuer { host: endpoint.host(), lifetime: self.settings.lifetime };
        Ok(Supply::Issued { issuer, secrets: secrets.informer()?, key })
    }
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
