//! Joining: the hub's administrator issues an invitation for one name, and the member's stores it for the agent.

use std::{collections::BTreeMap, time::Duration};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{Cluster, Key};

use crate::{
    Error,
    api::names::{self, CONFIG_KEY, CONFIG_MAP, GARDEN, INVITED, KUBECONFIG_KEY},
    config::{self, AgentConfig},
    controller::{ensure_namespace, request_token},
    kubeconfig::{Credentials, pem_bundle},
};

/// Begins every invitation, and changes with its format.
const PREFIX: &str = "trimtab1.";

/// The API server issues no token of a service account for less.
const SHORTEST_TOKEN: Duration = Duration::from_mins(10);

/// Describes an [`Invitation`].
#[must_use]
pub struct Invite {
    /// Without its token.
    invitation: Invitation,
    lifetime: Duration,
    service_account: bool,
    labels: bool,
}

impl Invite {
    /// For the member `name`, to the hub that `hub` reaches. None of its credentials are passed on.
    pub fn new(name: &str, hub: &kube::Config) -> Self {
        let invitation = Invitation {
            name: name.into(),
            server: hub.cluster_url.to_string().trim_end_matches('/').into(),
            server_name: hub.tls_server_name.clone(),
            authorities: pem_bundle(hub.root_cert.as_deref().unwrap_or_default()),
            token: String::new(),
        };
        Self { invitation, lifetime: Duration::from_hours(24), service_account: false, labels: true }
    }

    /// The hub's URL as the member sees it. Default: ours.
    pub fn server(mut self, url: &str) -> Self {
        url.clone_into(&mut self.invitation.server);
        self
    }

    /// How long it can be used. Default: a day. Until then, whoever holds it can become that member.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    /// Makes a service account the member's identity, for a hub without bootstrap tokens or a signer of client
    /// certificates. Default: no. Such an invitation lasts at least ten minutes, and using it does not end it.
    pub fn service_account(mut self, instead: bool) -> Self {
        self.service_account = instead;
        self
    }

    /// Whether its holder may set the Seed's labels, and so choose which extensions and values it gets, while the
    /// invitation lasts. Default: yes. If not, label the Seed on the hub.
    pub fn allow_labels(mut self, allowed: bool) -> Self {
        self.labels = allowed;
        self
    }

    /// Stores the token, or the service account, on the hub.
    pub async fn issue(self, hub: &Cluster) -> Result<Invitation, Error> {
        let Self { invitation: Invitation { name, server, .. }, lifetime, .. } = &self;
        names::check_seed_name(name)?;
        if !server.parse().is_ok_and(|url: http::Uri| url.scheme_str() == Some("https")) {
            return Err(format!("the hub's address {server:?} is not an https URL").into());
        }
        if self.service_account && *lifetime < SHORTEST_TOKEN {
            return Err(String::from("an invitation with a service account must last at least 10m").into());
        }
        let end = Timestamp::now().checked_add(*lifetime).map_err(|error| error.to_string())?;
        let end = format!("{end:.0}");
        let no_labels = (!self.labels).then_some("true");
        let (writer, mut labels) = (hub.writer_without_lease(), json!({ names::MEMBER: name }));
        json_patch::merge(&mut labels, &json!({ names::NO_LABELS: no_labels }));
        let token = if self.service_account {
            let metadata = json!({
                "name": name, "namespace": names::LEASE_NAMESPACE, "labels": labels,
                "annotations": { names::EXPIRES: end },
            });
            let account = writer.of::<ServiceAccount>().apply(&json!({ "metadata": metadata })).await?;
            request_token(&writer, &Key::of(&account), lifetime.as_secs()).await?
        } else {
            let (id, secret) = (random_word(6)?, random_word(16)?);
            let token = json!({
                "metadata": { "name": names::token_secret(&id).name(), "namespace": names::TOKEN_NAMESPACE, "labels": labels },
                "type": "bootstrap.kubernetes.io/token",
                "stringData": {
                    "token-id": id,
                    "token-secret": secret,
                    "expiration": end,
                    "usage-bootstrap-authentication": "true",
                    "auth-extra-groups": format!("{INVITED},{INVITED}:{name}"),
                },
            });
            writer.of::<Secret>().create(&token).await?;
            format!("{id}.{secret}")
        };
        Ok(Invitation { token, ..self.invitation })
    }
}

/// Five bits a character, all of them within what a bootstrap token allows.
fn random_word(length: usize) -> Result<String, String> {
    let mut bytes = vec![0; length];
    SystemRandom::new().fill(&mut bytes).map_err(|_| "the system gave no random numbers")?;
    Ok(bytes.iter().filter_map(|byte| char::from_digit(u32::from(byte % 32), 32)).collect())
}

/// The hub's address and authority, and a token for one name. It is a secret.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invitation {
    name: String,
    server: String,
    server_name: Option<String>,
    authorities: String,
    token: String,
}

impl Invitation {
    /// The member that it is for.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// One word, to paste or to pipe.
    pub fn encode(&self) -> String {
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(json!(self).to_string()))
    }

    /// Whether `text` is meant as an invitation, and so must not be quoted.
    pub fn is_meant_by(text: &str) -> bool {
        text.trim_start().starts_with(PREFIX)
    }

    /// Reads what [`encode`](Self::encode) wrote, however its line has been broken since.
    pub fn decode(text: &str) -> Result<Self, Error> {
        let word: String = text.split_whitespace().collect();
        let body =
            word.strip_prefix(PREFIX).ok_or_else(|| format!("an invitation starts with {PREFIX:?}"))?;
        let decoded =
            BASE64_URL_SAFE_NO_PAD.decode(body).ok().and_then(|it| serde_json::from_slice(&it).ok());
        decoded.ok_or_else(|| String::from("the invitation is corrupt or truncated").into())
    }

    /// The configuration that an earlier join under this name stored in `member`.
    ///
    /// Joining again should [`configure`](Self::configure) from it. A label that is left out leaves the Seed, and takes
    /// with it the extensions that it drew.
    pub async fn earlier(&self, member: &Cluster) -> Result<Option<String>, Error> {
        let is_ours =
            |text: &String| AgentConfig::parse(text).is_ok_and(|it| it.seed_name() == Some(self.name()));
        Ok(stored_configuration(member).await?.filter(is_ours))
    }

    /// The agent's configuration: `base`, or an empty one, with this name and these facts in its `seedConfig`.
    pub fn configure(
        &self,
        base: Option<&str>,
        (provider, region): (Option<&str>, Option<&str>),
        labels: &BTreeMap<String, String>,
    ) -> Result<String, Error> {
        let mut file = json!({ "apiVersion": AgentConfig::API_VERSION, "kind": AgentConfig::KIND });
        if let Some(text) = base {
            let parsed = AgentConfig::parse_base(text).map_err(|mistake| mistake.to_string())?;
            if let Some(other) = parsed.seed_name().filter(|other| !other.is_empty() && *other != self.name) {
                return Err(format!(
                    "the configuration is for {other}, and the invitation for {}",
                    self.name
                )
                .into());
            }
            file = config::read::<Value>(text).map_err(|mistake| mistake.to_string())?;
        }
        let written = &file["seedConfig"]["spec"]["provider"];
        let [provider, region] = [(provider, "type"), (region, "region")]
            .map(|(given, field)| given.or(written[field].as_str()).unwrap_or("unknown"));
        let seed = json!({
            "metadata": { "name": self.name, "labels": labels },
            "spec": { "provider": { "type": provider, "region": region } },
        });
        json_patch::merge(&mut file, &json!({ "seedConfig": seed }));
        let merged = format!("{file:#}\n");
        // The line number would refer to generated text.
        AgentConfig::parse(&merged).map_err(|mistake| mistake.cause)?;
        Ok(merged)
    }

    /// Stores `configuration` and the token in the member, where its agent looks for them.
    pub async fn accept(&self, member: &Cluster, configuration: &str) -> Result<(), Error> {
        let config = AgentConfig::parse(configuration).map_err(|mistake| mistake.to_string())?;
        let earlier = stored_configuration(member).await?;
        if let Some(earlier) = earlier.and_then(|text| AgentConfig::parse(&text).ok())
            && let Some(other) = earlier.seed_name().filter(|other| *other != self.name)
            && member.select::<Secret>().get(&earlier.stored_secret()).await?.is_some()
        {
            return Err(format!(
                "this cluster is already the member {other}; delete that Seed on its hub first, \
                 or the Secret {} here if that hub is gone",
                earlier.stored_secret()
            )
            .into());
        }
        let (writer, secret) = (member.writer_without_lease(), config.bootstrap_secret());
        for namespace in [GARDEN, secret.namespace().unwrap_or(GARDEN)] {
            ensure_namespace(&writer, namespace).await?;
        }
        let authorities = Some(BASE64_STANDARD.encode(&self.authorities)).filter(|it| !it.is_empty());
        let cluster = json!({ "server": self.server, "tls-server-name": self.server_name, "certificate-authority-data": authorities });
        let kubeconfig = Credentials::new(cluster, json!({ "token": self.token })).text();
        // The name first, or a waiting agent would try the token under the name that it had before.
        let map = json!({ "metadata": { "name": CONFIG_MAP, "namespace": GARDEN }, "data": { CONFIG_KEY: configuration } });
        writer.of::<ConfigMap>().apply(&map).await?;
        let metadata = json!({ "name": secret.name(), "namespace": secret.namespace() });
        let data = json!({ KUBECONFIG_KEY: BASE64_STANDARD.encode(kubeconfig) });
        writer.of::<Secret>().apply(&json!({ "metadata": metadata, "data": data })).await?;
        Ok(())
    }
}

async fn stored_configuration(member: &Cluster) -> trimtab::Result<Option<String>> {
    let map = member.select::<ConfigMap>().get(&Key::new(GARDEN, CONFIG_MAP)).await?;
    Ok(map.and_then(|map| map.data?.remove(CONFIG_KEY)))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use super::*;

    fn word(name: String, token: String) -> String {
        let (server, authorities) = ("https://hub".into(), String::new());
        Invitation { name, server, server_name: None, authorities, token }.encode()
    }

    #[test]
    fn the_name_and_the_flags_complete_a_partial_seed() {
        let invitation = Invitation::decode(&word("north".into(), String::new())).unwrap();
        let configure = |seed: Value| {
            let base = json!({ "apiVersion": AgentConfig::API_VERSION, "kind": AgentConfig::KIND, "seedConfig": seed });
            invitation.configure(Some(&base.to_string()), (Some("aws"), None), &BTreeMap::new())
        };
        let networks = json!({ "pods": "10.0.0.0/16" });
        let merged = configure(json!({ "spec": { "networks": networks } })).unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&merged).unwrap()["seedConfig"],
            json!({
                "metadata": { "name": "north", "labels": {} },
                "spec": { "networks": networks, "provider": { "type": "aws", "region": "unknown" } },
            })
        );
        for (seed, cause) in [
            (json!({ "metadata": { "name": "south" } }), "the configuration is for south"),
            (json!({ "spec": { "networks": 7 } }), "seedConfig.spec: "),
        ] {
            let error = configure(seed).unwrap_err().to_string();
            assert!(error.starts_with(cause), "{error}");
        }
    }

    #[test]
    fn joining_again_changes_only_what_the_flags_name() {
        let invitation = Invitation::decode(&word("north".into(), String::new())).unwrap();
        let label = |key: &str| BTreeMap::from([(key.to_owned(), "yes".to_owned())]);
        let first = invitation.configure(None, (Some("aws"), Some("east")), &label("first")).unwrap();
        let second = invitation.configure(Some(&first), (None, Some("west")), &label("second")).unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&second).unwrap()["seedConfig"],
            json!({
                "metadata": { "name": "north", "labels": { "first": "yes", "second": "yes" } },
                "spec": { "provider": { "type": "aws", "region": "west" } },
            })
        );
    }

    proptest! {
        #[test]
        fn it_reads_back_however_its_line_was_broken(name: String, token: String, at: Index, gap in r"\s{0,3}") {
            let whole = word(name, token);
            let (start, end) = whole.split_at(at.index(whole.len()));
            prop_assert_eq!(Invitation::decode(&format!("{start}{gap}{end}\r\n")).unwrap().encode(), whole);
        }

        #[test]
        fn a_damaged_one_is_never_quoted_and_a_short_one_never_read(at: Index, noise in ".{0,3}") {
            let whole = word("paris".into(), "abcdef.0123456789abcdef".into());
            let (start, end) = whole.split_at(at.index(whole.len()));
            prop_assert!(Invitation::decode(start).is_err());
            if let Err(error) = Invitation::decode(&format!("{start}{noise}{}", &end[1..])) {
                prop_assert!(error.to_string().len() < 50, "{}", error);
            }
        }
    }
}
