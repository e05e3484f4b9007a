//! Downloads a session job's jar to an unlinked temporary file, so that a crash leaves nothing behind.

mod hosts;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use object_store::ObjectStoreExt;
use reqwest::{Body, Certificate, Client, Url, header::LOCATION, redirect::Policy};
use tokio::{
    fs::File,
    io::{AsyncSeekExt, AsyncWriteExt},
};

use self::hosts::HostRule;
use crate::{
    api::Strings,
    config::{effective::Effective, options, settings::Settings},
    rest::describe,
};

const MAX_REDIRECTS: usize = 5;
/// A zip file with no entries, for a job whose class is in the cluster's image.
const EMPTY_JAR: &[u8] = b"PK\x05\x06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

type Chunks = BoxStream<'static, Result<Bytes, String>>;

/// The jar and its length. The rules come from the operator's own configuration, and never from a resource.
pub async fn fetch(uri: Option<&str>, conf: &Effective, settings: &Settings) -> Result<(Body, u64), String> {
    let Some(uri) = uri else { return Ok((EMPTY_JAR.into(), EMPTY_JAR.len() as u64)) };
    let url = check_scheme(uri, settings)?;
    let shown = format!("{}://{}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path());
    let mut headers = conf.get(options::JAR_HEADERS);
    // A resource's own headers go to any host. The operator's are credentials, which its author must not receive.
    let is_named =
        |host: &str| settings.get(options::JAR_ALLOWED_HOSTS).iter().any(|it| it.eq_ignore_ascii_case(host));
    let withholds = !headers.is_empty()
        && headers == settings.defaults(&conf.namespace, conf.version).get(options::JAR_HEADERS)
        && !is_named(host(&url));
    let mut hint = String::new();
    if withholds {
        headers.clear();
        hint = format!("; the operator's headers go only to the hosts of {}", options::JAR_ALLOWED_HOSTS.key);
    }
    let fetched = async {
        let chunks = if matches!(url.scheme(), "http" | "https") {
            download(url, &headers, settings).await.map_err(|cause| cause + &hint)
        } else {
            read_store(&url, settings).await
        };
        spool(chunks?, settings).await
    };
    fetched.await.map_err(|cause| format!("spec.job.jarURI {shown} cannot be fetched: {cause}"))
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

fn check_scheme(uri: &str, settings: &Settings) -> Result<Url, String> {
    let url: Url = uri.parse().map_err(|error| format!("spec.job.jarURI is not a URL: {error}"))?;
    let allowed = settings.get(options::JAR_SCHEMES);
    if allowed.iter().flat_map(|it| it.split(',')).any(|it| it.trim().eq_ignore_ascii_case(url.scheme())) {
        return Ok(url);
    }
    Err(format!(
        "spec.job.jarURI leads to the scheme {}, which {} does not list",
        url.scheme(),
        options::JAR_SCHEMES.key
    ))
}

async fn download(mut url: Url, headers: &Strings, settings: &Settings) -> Result<Chunks, String> {
    let rule = settings
        .get(options::JAR_HOST_RULE)
        .then(|| HostRule(settings.get(options::JAR_ALLOWED_HOSTS).into()));
    let mut builder = Client::builder().redirect(Policy::none());
    if let Some(rule) = &rule {
        // A proxy would choose the address itself.
        builder = builder.no_proxy().dns_resolver(rule.clone());
    }
    if let Some(path) = settings.text(options::JAR_CA_FILE.key) {
        let pem = tokio::fs::read(path).await.map_err(|error| format!("{path}: {error}"))?;
        builder = builder.tls_certs_merge(Certificate::from_pem_bundle(&pem).map_err(describe)?);
    }
    let (client, origin) = (builder.build().map_err(describe)?, url.origin());
    for _ in 0..=MAX_REDIRECTS {
        // No resolver sees a host that is an address already.
        let host = host(&url);
        if let (Some(rule), Ok(address)) = (&rule, host.parse()) {
            rule.check(host, address)?;
        }
        let own_headers = headers.iter().filter(|_| url.origin() == origin);
        let request =
            own_headers.fold(client.get(url.clone()), |request, (name, value)| request.header(name, value));
        let reply = request.send().await.map_err(describe)?;
        match reply.headers().get(LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok()) {
            Some(next) if reply.status().is_redirection() => url = check_scheme(next.as_str(), settings)?,
            _ if reply.status().is_success() => return Ok(reply.bytes_stream().map_err(describe).boxed()),
            _ => return Err(format!("the answer was {}", reply.status())),
        }
    }
    Err(format!("it redirects more than {MAX_REDIRECTS} times"))
}

/// The store's address and credentials are the operator's: the usual variables, and then its own keys.
async fn read_store(url: &Url, settings: &Settings) -> Result<Chunks, String> {
    let is_store_variable = |name: &str| ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|it| name.starts_with(it));
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut options: Vec<_> = variables.filter(|(name, _)| is_store_variable(name)).collect();
    options.extend(
        settings.under(options::JAR_STORE).iter().map(|(key, value)| (key.to_owned(), value.to_owned())),
    );
    let (store, path) = object_store::parse_url_opts(url, options).map_err(|error| error.to_string())?;
    let object = store.get(&path).await.map_err(|error| error.to_string())?;
    Ok(object.into_stream().map_err(|error| error.to_string()).boxed())
}

async fn spool(mut chunks: Chunks, settings: &Settings) -> Result<(Body, u64), String> {
    let folder = settings.text(options::JAR_FOLDER.key).map_or_else(std::env::temp_dir, Into::into);
    let on_disk = |error: std::io::Error| format!("{}: {error}", folder.display());
    let (mut file, mut length) = (File::from_std(tempfile::tempfile_in(&folder).map_err(on_disk)?), 0);
    let limit = settings.get(options::JAR_MAX_SIZE).0;
    while let Some(chunk) = chunks.try_next().await? {
        length += chunk.len() as u64;
        if length > limit {
            return Err(format!("it is larger than the {limit} bytes of {}", options::JAR_MAX_SIZE.key));
        }
        file.write_all(&chunk).await.map_err(on_disk)?;
    }
    file.flush().await.and(file.rewind().await).map_err(on_disk)?;
    Ok((file.into(), length))
}
