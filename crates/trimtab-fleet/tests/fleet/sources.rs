//! Where charts and values come from, and who may read them.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    api::{Api, DEPLOYMENTS, REGISTRATIONS, SECRETS, condition, seed, text, within},
    registry::Registry,
    rig::{Fleet, hello, of_template},
};

#[tokio::test]
async fn a_chart_is_pulled_with_secrets_that_only_its_members_get() {
    let fleet = Fleet::take().await;
    let (hub, member, _hub) = (&fleet.hub, &fleet.members[0], fleet.start_hub(json!({})).await);
    let (_agent, registry) = (fleet.admit(0, "kauri").await, Registry::serve(hello()).await);
    hub.put_secret("authority", "oci-ca-bundle", "bundle.crt", &registry.authority).await;
    hub.put_secret("login", "helm-pull-secret", ".dockerconfigjson", &registry.logins("wrong")).await;
    hub.put_secret("unnamed", "helm-pull-secret", ".dockerconfigjson", "{}").await;
    hub.put_secret("domain", "default-domain", "name", "example.com").await;
    let copies = async |wanted: &[&str]| {
        let names = |list: &Value| {
            list["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| text(&it["metadata"]["name"]))
                .eq(wanted.iter().copied())
        };
        hub.until(&within("seed-kauri", "secrets?labelSelector=gardener.cloud/role"), names).await;
    };
    copies(&["domain"]).await;

    let source = json!({
        "repository": format!("{}/charts/hello", registry.address), "tag": "1.0.0",
        "pullSecretRef": { "name": "login" }, "caBundleSecretRef": { "name": "authority" },
    });
    let helm = json!({ "ociRepository": source, "namespace": "chosen", "releaseName": "named", "values": { "greeting": "from afar" } });
    fleet.register("pulled", "kauri", helm).await;
    let is_refused = |it: &Value| {
        condition(it, "Valid")["reason"] == "OCIChartCannotBePulled"
            && text(&condition(it, "Valid")["message"]).contains("401")
    };
    hub.until(&fleet.installation("kauri", "pulled").await, is_refused).await;
    hub.put_secret("login", "helm-pull-secret", ".dockerconfigjson", &registry.logins(Registry::PASSWORD))
        .await;
    let greets = async |greeting: &str| {
        member.until(&within("chosen", "configmaps/hello"), |it| it["data"]["greeting"] == greeting).await
    };
    greets("from afar").await;

    let change = async |helm: Value| {
        hub.must("PATCH", &format!("{DEPLOYMENTS}/pulled"), json!({ "helm": helm })).await
    };
    change(json!({ "ociRepository": { "digest": registry.digest }, "values": { "greeting": "pinned" } }))
        .await;
    greets("pinned").await;
    hub.delete(&format!("{SECRETS}/domain")).await;
    copies(&["authority", "login"]).await;

    hub.put_secret("basic", "helm-pull-secret", "username", "tester").await;
    hub.must(
        "PATCH",
        &format!("{SECRETS}/basic"),
        json!({ "stringData": { "password": format!("{}\n", Registry::PASSWORD) } }),
    )
    .await;
    let repository = json!({
        "url": format!("https://{}/stable/", registry.address), "chart": "hello", "version": "1.0.0",
        "pullSecretRef": { "name": "basic" }, "caBundleSecretRef": { "name": "authority" },
    });
    change(json!({ "ociRepository": null, "repository": repository, "values": { "greeting": "indexed" } }))
        .await;
    greets("indexed").await;
    copies(&["authority", "basic"]).await;
    assert_eq!(fleet.run_helm(0, "list -n chosen --short").await, "named\n");
}

/// All that an agent can read in its namespace on the hub, unpacked.
async fn delivered(agent: &Api, name: &str) -> String {
    let mut all = String::new();
    for secret in
        agent.list(&within(&format!("seed-{name}"), "secrets?labelSelector=trimtab.dev/extension")).await
    {
        let packed = BASE64_STANDARD.decode(text(&secret["data"]["content.json.gz"])).unwrap();
        flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut all).unwrap();
    }
    all
}

#[tokio::test]
async fn each_member_gets_its_own_values_from_secrets_and_cannot_read_another_s() {
    const TEMPLATE: &str = "{{ if .Values.fail }}{{ fail .Values.password }}{{ end }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: values}, data: {all: {{ toJson .Values | quote }} }}";
    let fleet = Fleet::take().await;
    let (hub, _hub) = (&fleet.hub, fleet.start_hub(json!({})).await);
    let agents = [fleet.admit(0, "linden").await, fleet.admit(1, "laurel").await];
    fleet.label("laurel", json!({ "linden": "yes" })).await;
    let mut helm = of_template(
        TEMPLATE,
        &json!({ "password": "<{{ .resources.common.data.pass.word }}>", "left": "{{ .Release.Name }}" }),
    );
    json_patch::merge(
        &mut helm,
        &json!({
            "resources": [{ "name": "common", "resourceRef": { "apiVersion": "v1", "kind": "Secret", "name": "common" } }],
            "overrides": [
                { "seedSelector": { "matchLabels": { "laurel": "yes" } }, "valuesFrom": [{ "kind": "Secret", "name": "for-laurel" }] },
                { "seeds": ["linden"], "values": { "size": 3 } },
            ],
        }),
    );
    fleet.register("valued", "linden", helm).await;
    let registration = format!("{REGISTRATIONS}/valued");
    let invalid = hub.until(&registration, |it| it["status"]["phase"] == "Invalid").await;
    assert!(
        text(&invalid["status"]["message"]).contains("no Secret garden/common with the key pass.word"),
        "{invalid}"
    );

    hub.put_secret("common", "resource-reference", "pass.word", "for-everybody").await;
    hub.put_secret("for-laurel", "resource-reference", "values.yaml", "\u{feff}password: laurels-own\r\n")
        .await;
    let values = async |member: usize, wanted: Value| {
        let is_wanted =
            |it: &Value| serde_json::from_str::<Value>(text(&it["data"]["all"])).is_ok_and(|it| it == wanted);
        fleet.members[member].until(&within("extension-valued", "configmaps/values"), is_wanted).await;
    };
    values(0, json!({ "password": "<for-everybody>", "left": "{{ .Release.Name }}", "size": 3 })).await;
    values(1, json!({ "password": "laurels-own", "left": "{{ .Release.Name }}" })).await;
    let [linden, laurel] =
        [Api::as_agent_of(&fleet.members[0]).await, Api::as_agent_of(&fleet.members[1]).await];
    let seen = [delivered(&linden, "linden").await, delivered(&laurel, "laurel").await];
    assert_eq!(
        seen.map(|it| ["for-everybody", "laurels-own"].map(|word| it.contains(word))),
        [[true, false], [false, true]]
    );

    // A change of a Secret is a revision, which upgrades only the member that it concerns.
    fleet.installed("laurel", "valued", 1).await;
    hub.put_secret("for-laurel", "resource-reference", "values.yaml", "{password: laurels-next, fail: true}")
        .await;
    let failed = hub.until(&seed("laurel"), |it| it["status"]["extensionErrors"]["valued"].is_string()).await;
    assert!(text(&failed["status"]["extensionErrors"]["valued"]).ends_with("[hidden]"), "{failed}");
    hub.until(&registration, |it| it["status"]["phase"] == "Halted").await;
    fleet.installed("linden", "valued", 1).await;
    assert!(agents.iter().all(|agent| !agent.log().contains("laurels-")));
}
