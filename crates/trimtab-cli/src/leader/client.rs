//! Reading JSON from a leader's console: through the API server for a pod, and directly on this machine.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use http::{Request, StatusCode, Uri, header, uri::Authority};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Api, Client, Config};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use trimtab::util::causes;
use trimtab_console::{location::Location, why::ConsoleClient};

use super::Leader;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 16 << 20;
/// Where the chart keeps the console's password, in the pods' namespace.
const PASSWORD_SECRET: &str = "trimtab-console";

#[derive(Debug, thiserror::Error)]
#[error("the console needs its password; pass --console-password-file")]
struct PasswordNeeded;

/// The error object of the scheduler's routes.
#[derive(Debug, serde::Deserialize, thiserror::Error)]
#[error("it answered {status_code}: {message:.1000}")]
pub(super) struct Refusal {
    pub status_code: u16,
    pub message: String,
}

#[derive(Args)]
pub struct ConsoleFlags {
    /// Ask the console at this address, such as `http://10.0.0.5:9080`, instead of finding the leader's
    #[arg(long, env = "TRIMTAB_CONSOLE", value_name = "URL", value_parser = authority)]
    console: Option<Authority>,
    /// The file with the console's password, if it has one [default for a pod: the Secret trimtab-console]
    #[arg(long, env = "TRIMTAB_CONSOLE_PASSWORD_FILE", value_name = "FILE")]
    console_password_file: Option<PathBuf>,
}

fn authority(url: &str) -> Result<Authority, &'static str> {
    let is_plain = |url: &Uri| url.scheme_str() == Some("http") && url.path() == "/" && url.query().is_none();
    let authority = url.parse().ok().filter(is_plain).and_then(|url: Uri| url.into_parts().authority);
    authority.filter(|it| !it.as_str().contains('@')).ok_or("write it as http://HOST:PORT")
}

/// A client of one console. Each request has a connection of its own.
pub struct LeaderClient {
    route: Route,
    password_file: Option<PathBuf>,
}

enum Route {
    Direct(Authority),
    Forwarded { client: Client, namespace: String, name: String, port: u16 },
}

impl ConsoleFlags {
    /// The console that `--console` names.
    pub fn given(&self) -> Option<LeaderClient> {
        Some(self.client(Route::Direct(self.console.clone()?)))
    }

    fn client(&self, route: Route) -> LeaderClient {
        LeaderClient { route, password_file: self.console_password_file.clone() }
    }

    /// A Lease that looks expired is still followed, since this machine's clock may be wrong.
    pub fn client_for(&self, leader: &Leader, config: Config) -> Result<LeaderClient> {
        let at = leader.at.as_ref().context("its Lease names no console")?;
        let Some(namespace) = &at.pod_namespace else {
            let is_local = config.cluster_url.host().is_some_and(trimtab::util::is_loopback);
            let address = on_this_machine(at).filter(|_| is_local);
            let address = address.context("it runs outside the cluster; pass --console URL")?;
            return Ok(self.client(Route::Direct(address.to_string().parse()?)));
        };
        // The runtime's connections speak HTTP/2, which cannot be upgraded to a WebSocket.
        let client = Client::try_from(config)?;
        let (namespace, name, port) = (namespace.clone(), at.host.clone(), at.console.port());
        Ok(self.client(Route::Forwarded { client, namespace, name, port }))
    }
}

/// Whoever can write a Lease must not be able to point us at another machine.
fn on_this_machine(at: &Location) -> Option<SocketAddr> {
    let ip: IpAddr = match at.console.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        other => other,
    };
    ip.is_loopback().then(|| (ip, at.console.port()).into())
}

#[async_trait(?Send)]
impl ConsoleClient for LeaderClient {
    async fn fetch(&self, path: &str) -> Result<Vec<u8>> {
        self.send(Call { path, json: None }).await
    }
}

/// A GET, or with a body a POST.
#[derive(Clone, Copy)]
struct Call<'a> {
    path: &'a str,
    json: Option<&'a str>,
}

impl LeaderClient {
    /// The body of a successful POST.
    pub async fn post(&self, path: &str, json: &str) -> Result<Vec<u8>> {
        self.send(Call { path, json: Some(json) }).await
    }

    async fn send(&self, call: Call<'_>) -> Result<Vec<u8>> {
        let fetch = async {
            match self.route.fetch(call, None).await {
                Err(error) if error.is::<PasswordNeeded>() => {
                    self.route.fetch(call, Some(&self.password().await?)).await
                }
                fetched => fetched,
            }
        };
        tokio::time::timeout(TIMEOUT, fetch).await.map_err(|_| anyhow!("no answer within {TIMEOUT:?}"))?
    }

    async fn password(&self) -> Result<Vec<u8>> {
        match (&self.password_file, &self.route) {
            (Some(file), _) => std::fs::read(file).with_context(|| format!("cannot read {}", file.display())),
            (None, Route::Direct(_)) => Err(PasswordNeeded.into()),
            (None, Route::Forwarded { client, namespace, .. }) => {
                let what = format!("the console's password in the Secret {namespace}/{PASSWORD_SECRET}");
                let secret = Api::<Secret>::namespaced(client.clone(), namespace).get(PASSWORD_SECRET).await;
                let mut data =
                    secret.with_context(|| format!("cannot read {what}"))?.data.unwrap_or_default();
                Ok(data.remove("password").with_context(|| format!("{what} is missing"))?.0)
            }
        }
    }
}

impl Route {
    async fn fetch(&self, call: Call<'_>, password: Option<&[u8]>) -> Result<Vec<u8>> {
        match self {
            Self::Direct(authority) => {
                let address = (authority.host().trim_matches(['[', ']']), authority.port_u16().unwrap_or(80));
                let stream = TcpStream::connect(address).await;
                let stream = stream.with_context(|| format!("nothing answers at {authority}"))?;
                exchange(stream, authority.as_str(), call, password).await
            }
            Self::Forwarded { client, namespace, name, port } => {
                let pods = Api::<Pod>::namespaced(client.clone(), namespace);
                let mut forward = match pods.portforward(name, &[*port]).await {
                    Ok(forward) => forward,
                    Err(kube::Error::Api(status)) if status.code == 403 => {
                        bail!("permission denied: you cannot use pods/portforward on {name}")
                    }
                    Err(kube::Error::Api(status)) => bail!("cannot forward a port: {}", status.message),
                    Err(error) => bail!("cannot forward a port: {}", causes(&error)),
                };
                let stream = forward.take_stream(*port).context("the port was not forwarded")?;
                let body = exchange(stream, "localhost", call, password).await;
                forward.abort();
                body.with_context(|| format!("port {port} of {name}"))
            }
        }
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    host: &str,
    Call { path, json }: Call<'_>,
    password: Option<&[u8]>,
) -> Result<Vec<u8>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let mut request = match json {
        Some(_) => Request::post(path).header(header::CONTENT_TYPE, "application/json"),
        None => Request::get(path),
    }
    .header(header::HOST, host);
    if let Some(password) = password {
        let credentials = BASE64_STANDARD.encode([b"trimtab:", password.trim_ascii()].concat());
        request = request.header(header::AUTHORIZATION, format!("Basic {credentials}"));
    }
    let request = request.body(json.unwrap_or_default().to_owned())?;
    // The connection ends once the sender has gone.
    let read = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        ensure!(head.status != StatusCode::UNAUTHORIZED, PasswordNeeded);
        let body = Limited::new(body, MAX_REPLY).collect().await;
        let body =
            body.map_err(|error| anyhow!("cannot read an answer of up to {} MiB: {error}", MAX_REPLY >> 20))?;
        let body = Vec::from(body.to_bytes());
        if !head.status.is_success()
            && let Ok(refusal) = serde_json::from_slice::<Refusal>(&body)
        {
            bail!(refusal);
        }
        let text = || String::from_utf8_lossy(&body).split_whitespace().take(30).join(" ");
        ensure!(head.status.is_success(), "it answered {}: {:.200}", head.status, text());
        Ok(body)
    };
    let mut read = std::pin::pin!(read);
    tokio::select! {
        body = &mut read => body,
        _ = connection => read.await,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::LeaseState, *};

    /// Where a command would connect, given its API server and the address in a Lease.
    fn dialed(server: &str, console: &str) -> Option<String> {
        let at = Some(Location { host: "a".into(), console: console.parse().unwrap(), pod_namespace: None });
        let leader = Leader {
            component: "flink".into(),
            state: LeaseState::Unelected,
            holder: None,
            at,
            renewed: None,
        };
        let flags = ConsoleFlags { console: None, console_password_file: None };
        match flags.client_for(&leader, Config::new(server.parse().unwrap())) {
            Ok(LeaderClient { route: Route::Direct(authority), .. }) => Some(authority.to_string()),
            _ => None,
        }
    }

    #[test]
    fn a_lease_leads_only_to_loopback_and_only_beside_a_local_server() {
        assert_eq!(dialed("https://127.0.0.1:1", "127.0.0.1:9").unwrap(), "127.0.0.1:9");
        assert_eq!(dialed("https://localhost:1", "0.0.0.0:9").unwrap(), "127.0.0.1:9");
        assert_eq!(dialed("https://127.0.0.1:1", "192.0.2.1:9"), None);
        assert_eq!(dialed("https://cluster.example", "127.0.0.1:9"), None);
    }

    #[test]
    fn a_console_is_a_plain_http_address() {
        assert_eq!(authority("http://[::1]:9080/").unwrap(), "[::1]:9080");
        for bad in ["127.0.0.1:9080", "https://a", "http://a/b", "http://user:password@a", ""] {
            assert!(authority(bad).is_err(), "{bad}");
        }
    }
}
