//! From kubectl's connection flags and a kubeconfig to a cluster that is known to answer.

use std::{env, mem, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use itertools::Itertools;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Config,
    config::{
        self, AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError, NamedAuthInfo, NamedCluster,
        NamedContext,
    },
};
use trimtab::{Cluster, ClusterBuilder, util::causes};
use trimtab_console::reader::Reader;

/// How long the first request may take, unless `--request-timeout` says otherwise.
const FIRST_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The runtime takes no longer timeout.
const MAX_TIMEOUT: Duration = Duration::from_hours(24);
const NO_KUBECONFIG: &str =
    "pass --kubeconfig FILE, set KUBECONFIG, or start a local cluster with `trimtab up`";

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, env = "TRIMTAB_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, env = "TRIMTAB_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, env = "TRIMTAB_CLUSTER", value_name = "NAME", hide_short_help = true)]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, env = "TRIMTAB_USER", value_name = "NAME", hide_short_help = true)]
    user: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, env = "TRIMTAB_SERVER", value_name = "URL", hide_short_help = true)]
    server: Option<String>,
    /// A bearer token to present instead of the kubeconfig's credentials
    #[arg(long, global = true, env = "TRIMTAB_TOKEN", hide_env_values = true, hide_short_help = true)]
    token: Option<String>,
    /// Act as this user
    #[arg(long = "as", global = true, env = "TRIMTAB_AS", value_name = "USER")]
    as_user: Option<String>,
    /// Act as a member of this group; repeatable
    #[arg(long, global = true, env = "TRIMTAB_AS_GROUP", value_name = "GROUP", hide_short_help = true)]
    as_group: Vec<String>,
    /// Act with this uid
    #[arg(long, global = true, env = "TRIMTAB_AS_UID", value_name = "UID", hide_short_help = true)]
    as_uid: Option<String>,
    /// The certificates to trust
    #[arg(long, global = true, env = "TRIMTAB_CERTIFICATE_AUTHORITY", hide_short_help = true)]
    #[arg(value_name = "FILE")]
    certificate_authority: Option<String>,
    /// The client certificate to present
    #[arg(long, global = true, env = "TRIMTAB_CLIENT_CERTIFICATE", hide_short_help = true)]
    #[arg(value_name = "FILE")]
    client_certificate: Option<String>,
    /// That certificate's key
    #[arg(long, global = true, env = "TRIMTAB_CLIENT_KEY", value_name = "FILE", hide_short_help = true)]
    client_key: Option<String>,
    /// Trust any server certificate
    #[arg(long, global = true, env = "TRIMTAB_INSECURE_SKIP_TLS_VERIFY", hide_short_help = true)]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// The name that the server's certificate must have
    #[arg(long, global = true, env = "TRIMTAB_TLS_SERVER_NAME", value_name = "NAME", hide_short_help = true)]
    tls_server_name: Option<String>,
    /// How long one request may take, such as 5s or 2m; 0 for a day [default: 30s]
    #[arg(long, global = true, env = "TRIMTAB_REQUEST_TIMEOUT", value_name = "TIME", hide_short_help = true)]
    #[arg(value_parser = timeout)]
    request_timeout: Option<Duration>,
    // Scripts written for kubectl may pass these two. We cache nothing and ask for no compression.
    #[arg(long = "cache-dir", global = true, hide = true)]
    _cache_dir: Option<PathBuf>,
    #[arg(long = "disable-compression", global = true, hide = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    _disable_compression: Option<bool>,
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let limit = text.parse().map(Duration::from_secs).or_else(|_| crate::flags::duration(text))?;
    Ok(if limit.is_zero() { MAX_TIMEOUT } else { limit.min(MAX_TIMEOUT) })
}

/// The field manager must not depend on the name of the binary.
pub fn cluster_builder(config: Config) -> ClusterBuilder {
    Cluster::builder(config).field_manager("trimtab")
}

impl Connection {
    /// Connects, and makes sure that the server serves each of `needed`: a component's name and CRDs.
    pub async fn open(
        &self,
        needed: &[(&str, Vec<CustomResourceDefinition>)],
        tune: impl FnOnce(ClusterBuilder) -> ClusterBuilder,
    ) -> Result<Cluster> {
        let config = self.config().await?;
        let server = address_of(&config);
        let cluster = self.build(config, tune)?;
        if needed.is_empty() {
            self.served(&cluster, &server, "authorization.k8s.io/v1").await?;
        }
        for (component, crds) in needed {
            let mut asked = (String::new(), Vec::new());
            for spec in crds.iter().map(|crd| &crd.spec) {
                let version = format!("{}/{}", spec.group, spec.versions.first().map_or("", |it| &it.name));
                if version != asked.0 {
                    asked = (version.clone(), self.served(&cluster, &server, &version).await?);
                }
                if !asked.1.contains(&spec.names.plural) {
                    bail!(
                        "the CRD {}.{} is not installed on {server}; run `trimtab install --components {component}`",
                        spec.names.plural,
                        spec.group
                    );
                }
            }
        }
        Ok(cluster)
    }

    /// Builds a cluster with these settings, and sends no request.
    pub fn build(
        &self,
        config: Config,
        tune: impl FnOnce(ClusterBuilder) -> ClusterBuilder,
    ) -> Result<Cluster> {
        let builder = self
            .request_timeout
            .into_iter()
            .fold(tune(cluster_builder(config)), ClusterBuilder::request_timeout);
        builder.build().map_err(|error| anyhow!("{error}; check the kubeconfig's credentials"))
    }

    /// Whether the pod's service account is used, because there is no kubeconfig and no `--server`.
    pub fn is_in_cluster(&self) -> Result<bool> {
        Ok(self.files()?.is_empty() && self.server.is_none())
    }

    /// Connects for a read-only command.
    pub async fn open_reader(&self) -> Result<Reader> {
        let cluster = self.open(&[], |cluster| cluster).await?;
        Ok(Reader::new(cluster, self.request_timeout.unwrap_or(DEFAULT_TIMEOUT)))
    }

    /// The plurals of an API version. It is asked for once, so that a dead server is reported at once.
    async fn served(&self, cluster: &Cluster, server: &str, api_version: &str) -> Result<Vec<String>> {
        let (client, limit) = (cluster.client(), self.request_timeout.unwrap_or(FIRST_TIMEOUT));
        let cause = match tokio::time::timeout(limit, client.list_api_group_resources(api_version)).await {
            Ok(Ok(list)) => return Ok(list.resources.into_iter().map(|resource| resource.name).collect()),
            Ok(Err(kube::Error::Api(status))) => match status.code {
                404 => return Ok(Vec::new()),
                401 => bail!("{server} refused the credentials; log in again, or pass another --kubeconfig"),
                403 => {
                    bail!("{server} denied access: {}; check the kubeconfig's user, and --as", status.message)
                }
                code => format!("it answered {code}, {:.200}", status.message),
            },
            Ok(Err(error)) => anyhow!(error).root_cause().to_string(),
            Err(_) => format!("no answer within {limit:?}"),
        };
        let remedy =
            if cause.contains("certificate") { "check the kubeconfig's certificates" } else { "start it" };
        bail!(
            "cannot reach the API server at {server}: {cause}; {remedy}, or pass another --kubeconfig or --context"
        )
    }

    async fn config(&self) -> Result<Config> {
        if self.is_in_cluster()? {
            let mut config =
                Config::incluster().map_err(|_| anyhow!("no kubeconfig was found; {NO_KUBECONFIG}"))?;
            self.override_user(&mut config.auth_info);
            return Ok(config);
        }
        let (files, mut all) = (self.files()?, Kubeconfig::default());
        for file in &files {
            let merged = Kubeconfig::read_from(file).and_then(|next| all.merge(next));
            all = merged.map_err(|error| unreadable(file, &error))?;
        }
        let names = files.iter().map(|file| file.display()).join(", ");
        self.resolve(&all).await.with_context(|| format!("cannot use the kubeconfig {names}"))
    }

    /// The files to merge. As with kubectl, those in `KUBECONFIG` need not all exist.
    fn files(&self) -> Result<Vec<PathBuf>> {
        if let Some(file) = &self.kubeconfig {
            return Ok(vec![file.clone()]);
        }
        let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
            let usual = env::home_dir().map(|home| home.join(".kube/config"));
            return Ok(usual.into_iter().filter(|file| file.exists()).collect());
        };
        let found: Vec<_> = env::split_paths(&list).filter(|file| file.exists()).collect();
        if found.is_empty() && self.server.is_none() {
            bail!("KUBECONFIG names {}, which does not exist; {NO_KUBECONFIG}", list.display());
        }
        Ok(found)
    }

    /// The chosen context of `all`, overridden by the flags.
    async fn resolve(&self, all: &Kubeconfig) -> Result<Config> {
        let contexts = || all.contexts.iter().map(|it| (&it.name, &it.context));
        let context = match self.context.as_ref().or(all.current_context.as_ref()).filter(|it| !it.is_empty())
        {
            Some(name) => named("context", name, contexts())?,
            None if self.server.is_some() || self.cluster.is_some() => config::Context::default(),
            None => bail!("it has no current context; pass --context NAME{}", choices(contexts())),
        };
        let clusters = all.clusters.iter().map(|it| (&it.name, &it.cluster));
        let mut cluster = match self.cluster.as_ref().unwrap_or(&context.cluster).as_str() {
            "" => config::Cluster::default(),
            name => named("cluster", name, clusters)?,
        };
        let users = all.auth_infos.iter().map(|it| (&it.name, &it.auth_info));
        let mut user = match self.user.as_deref().or(context.user.as_deref()).unwrap_or_default() {
            "" => AuthInfo::default(),
            name => named("user", name, users)?,
        };
        self.override_cluster(&mut cluster);
        self.override_user(&mut user);

        let own_proxy = cluster.proxy_url.is_some();
        let name = || String::from("chosen");
        let namespace = context.namespace.filter(|namespace| !namespace.is_empty());
        let context = Some(config::Context { cluster: name(), user: Some(name()), namespace, ..context });
        let chosen = Kubeconfig {
            clusters: vec![NamedCluster { name: name(), cluster: Some(cluster), ..Default::default() }],
            auth_infos: vec![NamedAuthInfo { name: name(), auth_info: Some(user), ..Default::default() }],
            contexts: vec![NamedContext { name: name(), context, ..Default::default() }],
            current_context: Some(name()),
            ..Kubeconfig::default()
        };
        let mut config = Config::from_custom_kubeconfig(chosen, &KubeConfigOptions::default()).await?;
        // kubectl never sends loopback through `HTTPS_PROXY`.
        if !own_proxy && config.cluster_url.host().is_some_and(trimtab::util::is_loopback) {
            config.proxy_url = None;
        }
        Ok(config)
    }

    fn override_cluster(&self, cluster: &mut config::Cluster) {
        let server = self.server.clone().or(cluster.server.take());
        cluster.server = server.map(|url| if url.contains("://") { url } else { format!("https://{url}") });
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name.take());
        cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify.or(cluster.insecure_skip_tls_verify);
        if let Some(file) = &self.certificate_authority {
            (cluster.certificate_authority, cluster.certificate_authority_data) = (Some(file.clone()), None);
        }
    }

    fn override_user(&self, user: &mut AuthInfo) {
        if let Some(token) = &self.token {
            // The token replaces all other credentials. Impersonation stays.
            let old = mem::take(user);
            user.token = Some(token.as_str().into());
            user.impersonate = old.impersonate;
            user.impersonate_uid = old.impersonate_uid;
            user.impersonate_groups = old.impersonate_groups;
            user.impersonate_user_extra = old.impersonate_user_extra;
        }
        if let Some(file) = &self.client_certificate {
            (user.client_certificate, user.client_certificate_data) = (Some(file.clone()), None);
        }
        if let Some(file) = &self.client_key {
            (user.client_key, user.client_key_data) = (Some(file.clone()), None);
        }
        user.impersonate = self.as_user.clone().or(user.impersonate.take());
        user.impersonate_uid = self.as_uid.clone().or(user.impersonate_uid.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
    }
}

fn named<'a, T: Clone + Default + 'a>(
    sort: &str,
    name: &str,
    entries: impl Iterator<Item = (&'a String, &'a Option<T>)> + Clone,
) -> Result<T> {
    match entries.clone().find(|(other, _)| *other == name) {
        Some((_, entry)) => Ok(entry.clone().unwrap_or_default()),
        None => bail!("it has no {sort} {name:?}; pass --{sort} NAME{}", choices(entries)),
    }
}

fn choices<'a, T>(entries: impl Iterator<Item = (&'a String, T)>) -> String {
    let names: Vec<_> = entries.map(|(name, _)| name.as_str()).collect();
    if names.is_empty() { String::new() } else { format!(", one of: {}", names.join(", ")) }
}

fn unreadable(file: &std::path::Path, error: &KubeconfigError) -> anyhow::Error {
    let cause = match error {
        KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
        // The lines after the first quote the file, credentials included.
        KubeconfigError::Parse(cause) => {
            cause.to_string().lines().next().unwrap_or_default().replace("error: ", "")
        }
        other => causes(other),
    };
    anyhow!("cannot read the kubeconfig {}: {cause}; {NO_KUBECONFIG}", file.display())
}

/// The server's scheme, host and port, without any password in its URL.
fn address_of(config: &Config) -> String {
    let url = &config.cluster_url;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}", url.scheme_str().unwrap_or("https"), url.host().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_at_most_what_the_runtime_takes() {
        assert_eq!(["0", "48h", "5s"].map(|it| timeout(it).unwrap().as_secs()), [86_400, 86_400, 5]);
    }
}
