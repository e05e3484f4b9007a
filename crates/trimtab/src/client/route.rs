//! The way to the API server, below its TLS: straight there, or through a kubeconfig's `proxy-url`.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::connect::{
        Connected, Connection, HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::{BoxError, ServiceExt};

use super::{socket::Socket, waiters::Waiters};

/// Every route gives this one type, so that a program holds one copy of the HTTP stack above it.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[derive(Clone)]
pub(super) enum Route {
    Direct,
    /// By `CONNECT`. A proxy that has TLS of its own is trusted as the server is.
    Http(Uri, Box<ClientConfig>),
    Socks(Uri),
}

impl Route {
    pub(super) fn new(proxy: Option<&Uri>, tls: &ClientConfig) -> Result<Self, BoxError> {
        let Some(proxy) = proxy else { return Ok(Self::Direct) };
        match proxy.scheme_str() {
            Some("http" | "https") => Ok(Self::Http(proxy.clone(), Box::new(tls.clone()))),
            Some("socks5" | "socks5h") => Ok(Self::Socks(proxy.clone())),
            _ => Err("a proxy's URL must start with http://, https:// or socks5://".into()),
        }
    }

    pub(super) async fn connect(
        self,
        tcp: HttpConnector,
        server: Uri,
        waiters: Option<Waiters>,
    ) -> Result<Box<dyn Stream>, BoxError> {
        let tcp =
            tcp.map_response(move |stream| TokioIo::new(Socket::new(stream.into_inner(), waiters.clone())));
        Ok(match self {
            Self::Direct => Box::new(tcp.oneshot(server).await?.into_inner()),
            Self::Http(proxy, tls) => {
                let https = HttpsConnectorBuilder::new().with_tls_config(*tls).https_or_http().enable_http1();
                let mut tunnel = Tunnel::new(proxy.clone(), https.wrap_connector(tcp));
                if let Some((user, password)) = credentials(&proxy) {
                    let basic = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
                    tunnel = tunnel.with_auth(HeaderValue::try_from(basic)?);
                }
                Box::new(TokioIo::new(tunnel.oneshot(server).await?))
            }
            Self::Socks(proxy) => {
                let mut socks = SocksV5::new(proxy.clone(), tcp);
                if let Some((user, password)) = credentials(&proxy) {
                    socks = socks.with_auth(user, password);
                }
                Box::new(socks.oneshot(server).await?.into_inner())
            }
        })
    }
}

fn credentials(proxy: &Uri) -> Option<(String, String)> {
    let (both, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = both.split_once(':').unwrap_or((both, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    fn route(proxy: &str) -> Result<Route, BoxError> {
        let tls = ClientConfig::builder_with_provider(crate::tls::provider());
        let tls = tls.with_safe_default_protocol_versions()?;
        let tls = tls.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
        Route::new(Some(&proxy.parse()?), &tls)
    }

    /// Connects through a proxy that hears and answers as in `script`, and then echoes a byte.
    async fn converse(start_of_url: &str, script: &[(&[u8], &[u8])]) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let route = route(&format!("{start_of_url}{}", listener.local_addr().unwrap())).unwrap();
        let proxy = async {
            let (mut client, _) = listener.accept().await.unwrap();
            for (expected, answer) in script.iter().chain([&(&b"!"[..], &b"!"[..])]) {
                let mut heard = vec![0; expected.len()];
                client.read_exact(&mut heard).await.unwrap();
                assert!(heard.eq_ignore_ascii_case(expected), "{}", heard.escape_ascii());
                client.write_all(answer).await.unwrap();
            }
        };
        let client = async {
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            let server = Uri::from_static("https://127.0.0.1:1");
            let mut stream = route.connect(tcp, server, None).await.unwrap();
            stream.write_u8(b'!').await.unwrap();
            assert_eq!(stream.read_u8().await.unwrap(), b'!');
        };
        tokio::join!(proxy, client);
    }

    #[tokio::test]
    async fn an_http_proxy_is_asked_for_a_tunnel_with_the_credentials_of_its_url() {
        let request = format!(
            "CONNECT 127.0.0.1:1 HTTP/1.1\r\nHost: 127.0.0.1:1\r\nProxy-Authorization: Basic {}\r\n\r\n",
            STANDARD.encode("me:p@ss")
        );
        converse("http://me:p%40ss@", &[(request.as_bytes(), b"HTTP/1.1 200 OK\r\n\r\n")]).await;
    }

    #[tokio::test]
    async fn a_socks_proxy_is_asked_for_the_server() {
        let connect: (&[u8], &[u8]) = (&[5, 1, 0, 1, 127, 0, 0, 1, 0, 1], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
        converse("socks5://", &[(&[5, 1, 0], &[5, 0]), connect]).await;
    }

    #[test]
    fn another_sort_of_proxy_is_refused_without_quoting_its_password() {
        let error = route("ftp://me:secret@127.0.0.1").err().unwrap();
        assert!(!error.to_string().contains("secret"));
    }
}
