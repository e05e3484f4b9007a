//! Joining, rotation, and what a member may not do.

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};
use trimtab_testkit::{eventually, write_kubeconfig};

use crate::{
    api::{
        Api, DEPLOYMENTS, INSTALLATIONS, LEASES, REGISTRATIONS, SECRETS, SEEDS, STORED, condition, decoded,
        object, seed, text,
    },
    process::Options,
    rig::{Fleet, cluster, config, of_template},
};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const EXPIRY: &str = "clientCertificateExpirationTimestamp";

fn plain() -> Value {
    of_template("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", &json!({}))
}

fn subject(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "gardener.cloud:system:seeds");
    params.distinguished_name.push(DnType::CommonName, format!("gardener.cloud:system:seed:{name}"));
    params
}

#[tokio::test]
async fn a_member_joins_rotates_its_certificate_and_is_kept_to_its_own_objects() {
    let fleet = Fleet::take().await;
    let (hub, hub_process) = (&fleet.hub, fleet.start_hub(json!({})).await);
    // The signer dates a certificate five minutes back, so 34% of ten and five minutes is six seconds from its issue.
    let validity = json!({ "validity": "10m", "autoRotationJitterPercentageMin": 34, "autoRotationJitterPercentageMax": 34 });
    let resources = json!({ "capacity": { "shoots": 200 }, "reserved": { "shoots": 20 } });
    let config =
        json!({ "gardenClientConnection": { "kubeconfigValidity": validity }, "resources": resources });
    fleet.join(0, fleet.invite("alder"), &[], config).await.unwrap();
    let agent = fleet.agent_with(0, Options { leader_elect: true, ..fleet.options() });
    let ready = fleet.until_ready("alder").await;
    let other_agent = fleet.admit(1, "birch").await;

    let (member, status) = (&fleet.members[0], hub.get(&seed("alder")).await["status"].take());
    assert_eq!(
        status["clusterIdentity"],
        member.get("/api/v1/namespaces/kube-system").await["metadata"]["uid"]
    );
    assert_eq!(status["kubernetesVersion"], member.get("/version").await["gitVersion"]);
    assert_eq!([&status["capacity"]["shoots"], &status["allocatable"]["shoots"]], ["200", "180"]);
    assert_eq!(
        [&status["lastOperation"]["state"], &status["lastOperation"]["progress"]],
        [&json!("Succeeded"), &json!(100)]
    );
    assert!(
        member
            .get("/apis/coordination.k8s.io/v1/namespaces/garden/leases/gardenlet-leader-election")
            .await
            .is_object()
    );
    member.until_gone(&format!("{STORED}-bootstrap")).await;
    let tokens = "/api/v1/namespaces/kube-system/secrets?labelSelector=trimtab.dev/seed%20in%20(alder,birch)";
    hub.until(tokens, |list| list["items"] == json!([])).await;

    fleet.register("birch-only", "birch", plain()).await;
    fleet.register("for-alder", "alder", plain()).await;
    hub.must("PATCH", &seed("alder"), json!({ "metadata": { "labels": { "alder": "yes" } } })).await;
    let own = fleet.installation("alder", "for-alder").await;
    hub.condition(&own, "Installed", "True/InstallationSuccessful").await;
    is_confined(&fleet, &own).await;

    hub.until(&seed("alder"), |it| it["status"][EXPIRY] != status[EXPIRY]).await;
    fleet.heartbeats("alder", 2).await;
    let user = "gardener.cloud:system:seed:alder";
    let renewal = hub
        .list(REQUESTS)
        .await
        .into_iter()
        .find(|it| it["spec"]["username"] == user && it["status"]["certificate"].is_string());
    assert_eq!(condition(&renewal.unwrap(), "Approved")["reason"], "AutoApproved");
    let beats = fleet.planes[0]
        .audit()
        .into_iter()
        .filter(|it| it.resource == "leases" && it.user_agent.starts_with("trimtab-fleet-agent"));
    let codes: Vec<_> = beats.filter(|it| it.user == user).map(|it| it.code).collect();
    assert!(codes.len() > 2 && codes.iter().all(|code| *code < 300), "{codes:?}");
    assert_eq!(*condition(&hub.get(&seed("alder")).await, "GardenletReady"), ready);
    assert_eq!(agent.log().matches("this cluster is a member").count(), 1, "{}", agent.log());

    let before = fleet.members[1].get(STORED).await;
    let renew = json!({ "metadata": { "annotations": { "gardener.cloud/operation": "renew" } } });
    // The first attempt is refused, and the retry is not.
    let refusal = refuse_requests_of_birch(&fleet).await;
    fleet.members[1].must("PATCH", STORED, renew).await;
    assert!(hub.event("birch", "GardenletCertificateRotationFailed").await.contains("not today"));
    hub.delete(&refusal).await;
    let is_renewed = |it: &Value| {
        it["data"] != before["data"] && it["metadata"]["annotations"]["gardener.cloud/operation"].is_null()
    };
    fleet.members[1].until(STORED, is_renewed).await;

    let twice = fleet.join(0, fleet.invite("cedar"), &[], json!({})).await.unwrap_err().to_string();
    assert!(twice.contains("already the member alder"), "{twice}");

    let key: Value = serde_json::from_str(&decoded(&before["data"]["kubeconfig"])).unwrap();
    for process in [agent, other_agent, hub_process] {
        assert!(!process.stop().await.contains(text(&key["users"][0]["user"]["client-key-data"])));
    }
}

/// Returns the path to delete to end that.
async fn refuse_requests_of_birch(fleet: &Fleet) -> String {
    const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
    let rule = json!({ "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["certificatesigningrequests"] });
    let check =
        json!({ "expression": "!request.userInfo.username.endsWith(':birch')", "message": "not today" });
    for (plural, spec) in [
        (
            "validatingadmissionpolicies",
            json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [check] }),
        ),
        (
            "validatingadmissionpolicybindings",
            json!({ "policyName": "not-today", "validationActions": ["Deny"] }),
        ),
    ] {
        fleet
            .hub
            .must(
                "POST",
                &format!("{ADMISSION}/{plural}"),
                json!({ "metadata": { "name": "not-today" }, "spec": spec }),
            )
            .await;
    }
    let (birch, rehearsal) = (Api::as_agent_of(&fleet.members[1]).await, format!("{REQUESTS}?dryRun=All"));
    eventually("the policy", || async {
        birch.send("POST", &rehearsal, request_for_birch("rehearsal")).await.0 == 422
    })
    .await;
    format!("{ADMISSION}/validatingadmissionpolicybindings/not-today")
}

fn request_for_birch(name: &str) -> Value {
    let request = subject("birch").serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let spec = json!({
        "request": BASE64_STANDARD.encode(request),
        "signerName": "kubernetes.io/kube-apiserver-client",
        "usages": ["digital signature", "key encipherment", "client auth"],
    });
    json!({ "metadata": { "name": name }, "spec": spec })
}

/// With the credentials of `alder`, beside `birch`.
async fn is_confined(fleet: &Fleet, own: &str) {
    let (alder, theirs) =
        (Api::as_agent_of(&fleet.members[0]).await, fleet.installation("birch", "birch-only").await);
    let mark = || json!({ "metadata": { "annotations": { "a": "b" } } });
    let spec = json!({ "provider": { "type": "a", "region": "b" } });
    let event =
        json!({ "metadata": { "generateName": "a" }, "involvedObject": { "kind": "Seed", "name": "birch" } });
    let lease =
        json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": "alder" } });
    for (verb, path, body) in [
        ("PATCH", seed("birch"), mark()),
        ("PATCH", seed("birch") + "/status", mark()),
        ("GET", seed("birch"), Value::Null),
        ("DELETE", seed("alder"), Value::Null),
        ("POST", SEEDS.into(), object("Seed", "another", &spec)),
        ("APPLY", seed("another"), object("Seed", "another", &spec)),
        ("PATCH", format!("{LEASES}/birch"), mark()),
        ("APPLY", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/alder".into(), lease),
        ("PATCH", theirs.clone(), mark()),
        ("PATCH", theirs + "/status", mark()),
        ("PATCH", own.into(), json!({ "spec": { "deploymentRef": { "name": "birch-only" } } })),
        ("PATCH", own.into(), json!({ "spec": { "assignment": { "revision": "other" } } })),
        ("PATCH", seed("alder"), json!({ "metadata": { "labels": { "birch": "yes" } } })),
        ("PATCH", seed("alder"), json!({ "metadata": { "labels": null } })),
        ("GET", format!("{DEPLOYMENTS}/for-alder"), Value::Null),
        ("GET", format!("{REGISTRATIONS}/for-alder"), Value::Null),
        ("GET", "/apis/apps/v1/namespaces/garden/controllerrevisions".into(), Value::Null),
        ("GET", "/api/v1/namespaces/seed-birch/secrets".into(), Value::Null),
        ("GET", SECRETS.into(), Value::Null),
        ("POST", "/api/v1/namespaces/default/events".into(), event),
    ] {
        let (code, reply) = alder.send(verb, &path, body).await;
        assert_eq!(code, 403, "{verb} {path}: {reply}");
    }
    for path in [&seed("alder"), &format!("{LEASES}/alder"), own] {
        alder.must("PATCH", path, mark()).await;
    }

    alder.must("POST", REQUESTS, request_for_birch("as-birch")).await;
    let denial = fleet.hub.condition(&format!("{REQUESTS}/as-birch"), "Denied", "True/AutoDenied").await;
    assert!(text(&denial["message"]).contains("neither the member birch nor invited"), "{denial}");

    fleet
        .hub
        .must("PATCH", &seed("birch"), json!({ "spec": { "networks": { "pods": "10.0.0.0/16" } } }))
        .await;
    for (path, change) in [
        ("", json!({ "spec": { "networks": null } })),
        ("/status", json!({ "status": { "clusterIdentity": "x" } })),
    ] {
        let (code, reply) = fleet.hub.send("PATCH", &(seed("birch") + path), change).await;
        assert!(code == 422 && text(&reply["message"]).contains("cannot change once it is set"), "{reply}");
    }
}

#[tokio::test]
async fn an_expired_member_joins_again_and_another_cluster_cannot_take_its_seed() {
    let fleet = Fleet::take().await;
    let (member, _hub) = (&fleet.members[0], fleet.start_hub(json!({})).await);
    let agent = fleet.admit(0, "elm").await;

    // The real signer gives ten minutes at least, so this stands in for a certificate that has run out.
    let (mut params, key) = (subject("elm"), KeyPair::generate().unwrap());
    params.not_after = rcgen::date_time_ymd(2020, 2, 3);
    let [certificate, key] =
        [params.self_signed(&key).unwrap().pem(), key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
    let mut file: Value =
        serde_json::from_str(&decoded(&member.get(STORED).await["data"]["kubeconfig"])).unwrap();
    file["users"][0]["user"] = json!({ "client-certificate-data": certificate, "client-key-data": key });
    member
        .must("PATCH", STORED, json!({ "data": { "kubeconfig": BASE64_STANDARD.encode(file.to_string()) } }))
        .await;
    agent.printed("the credentials expired at 2020-02-03T00:00:00Z; invite this member again").await;
    let (hub, own) = (cluster(&fleet.planes[0]), cluster(&fleet.planes[1]));
    let invitation = fleet.invite("elm").service_account(true).issue(&hub).await.unwrap();
    let (earlier, labels) =
        (invitation.earlier(&own).await.unwrap(), [("again".into(), "yes".into())].into());
    invitation
        .accept(&own, &invitation.configure(earlier.as_deref(), (None, None), &labels).unwrap())
        .await
        .unwrap();
    let rejoined = fleet.hub.until(&seed("elm"), |it| it["metadata"]["labels"]["again"] == "yes").await;
    assert_eq!(rejoined["metadata"]["labels"]["elm"], "yes", "the first join's label must stay");
    fleet.heartbeats("elm", 1).await;
    let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview" });
    let elm = Api::as_agent_of(member).await;
    let identity = elm.must("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review).await;
    assert_eq!(
        identity["status"]["userInfo"]["username"],
        "system:serviceaccount:gardener-system-seed-lease:elm"
    );
    assert_eq!(elm.send("GET", SEEDS, Value::Null).await.0, 403);

    // An account that is never used lapses with its rights, and a member's does not.
    let accounts = "/api/v1/namespaces/gardener-system-seed-lease/serviceaccounts";
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gardener.cloud:system:seed:unused";
    fleet.invite("unused").service_account(true).issue(&hub).await.unwrap();
    fleet.hub.until(role, Value::is_object).await;
    for name in ["elm", "unused"] {
        let path = format!("{accounts}/{name}");
        assert!(fleet.hub.get(&path).await["metadata"]["annotations"]["trimtab.dev/expires"].is_string());
        let past =
            json!({ "metadata": { "annotations": { "trimtab.dev/expires": "2020-01-01T00:00:00Z" } } });
        fleet.hub.must("PATCH", &path, past).await;
    }
    fleet.hub.until_gone(role).await;
    fleet.hub.until_gone(&format!("{accounts}/unused")).await;
    assert!(fleet.hub.get(&format!("{accounts}/elm")).await.is_object());

    let before = fleet.hub.get(&seed("elm")).await;
    let elsewhere = json!({ "seedConfig": { "spec": { "provider": { "region": "elsewhere" } } } });
    fleet.join(1, fleet.invite("elm"), &[], elsewhere).await.unwrap();
    fleet.agent(1).failed(&["the Seed elm is the cluster", text(&before["status"]["clusterIdentity"])]).await;
    assert_eq!(fleet.hub.get(&seed("elm")).await["spec"], before["spec"]);
}

#[tokio::test]
async fn a_plain_kubeconfig_works_also_on_a_hub_that_cannot_select_by_seed() {
    let fleet = Fleet::take().await;
    let (hub, _hub) = (&fleet.hub, fleet.start_hub(json!({})).await);
    let crd =
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/controllerinstallations.core.gardener.cloud";
    let versions = hub.get(crd).await["spec"]["versions"].take();
    let selects = async |versions: &Value, code: u16| {
        hub.must("PATCH", crd, json!({ "spec": { "versions": versions } })).await;
        let selection = format!("{INSTALLATIONS}?fieldSelector=spec.seedRef.name=a");
        eventually("the CRD to change", || async {
            hub.send("GET", &selection, Value::Null).await.0 == code
        })
        .await;
    };
    let mut older = versions.clone();
    older[0]["selectableFields"].take();
    selects(&older, 400).await;

    // The Seeds are made by hand, which is what gives this user its rights.
    let spec =
        json!({ "provider": { "type": "metal", "region": "south" }, "extensions": [{ "type": "nonesuch" }] });
    for name in ["fir", "gum"] {
        hub.must("APPLY", &seed(name), object("Seed", name, &spec)).await;
        hub.must("PATCH", &seed(name), json!({ "metadata": { "labels": { "plain": "yes" } } })).await;
    }
    fleet.register("plain", "plain", plain()).await;
    // Until the hub has placed it, a Seed has no extension that could be unready.
    for name in ["fir", "gum"] {
        hub.condition(&seed(name), "ExtensionsReady", "False/NotAllExtensionsInstalled").await;
    }
    let file = fleet.dir.path().join("kubeconfig");
    write_kubeconfig(&fleet.planes[0].config_for("gardener.cloud:system:seed:fir", &[]), &file).unwrap();
    let template = json!({ "metadata": { "name": "fir" }, "spec": spec });
    let config =
        Some(config(&json!({ "gardenClientConnection": { "kubeconfig": file }, "seedConfig": template })));
    let _agent = fleet.agent_with(0, Options { config, ..fleet.options() });
    fleet.until_ready("fir").await;
    let ready = hub.condition(&seed("fir"), "ExtensionsReady", "True/AllExtensionsReady").await;
    selects(&versions, 200).await;

    assert!(
        text(&ready["message"]).contains(r#"No registration serves the extension "nonesuch""#),
        "{ready}"
    );
    assert_eq!(*condition(&fleet.installations("fir").await[0], "Installed").get("status").unwrap(), "True");
    assert_eq!(fleet.installations("gum").await[0]["status"], Value::Null);
    assert_eq!(fleet.members[0].get(STORED).await, Value::Null);

    // As if the first report had been lost.
    let own = fleet.installation("fir", "plain").await;
    hub.must("PATCH", &format!("{own}/status"), json!({ "status": { "conditions": [] } })).await;
    hub.condition(&own, "Required", "False/NoExtensionObjects").await;
}

#[tokio::test]
async fn a_member_sets_its_labels_only_with_an_invitation_that_allows_it() {
    let fleet = Fleet::take().await;
    let (hub, _hub) = (&fleet.hub, fleet.start_hub(json!({})).await);
    fleet.join(0, fleet.invite("holly").allow_labels(false), &["secret"], json!({})).await.unwrap();
    let agent = fleet.agent(0);
    fleet.until_ready("holly").await;
    assert_eq!(hub.get(&seed("holly")).await["metadata"]["labels"], json!({ "gardener.cloud/role": "seed" }));
    agent.printed("the hub keeps the Seed's labels").await;

    // A label that the hub's administrator has removed does not come back when the agent restarts.
    let mut agent = fleet.admit(1, "hornbeam").await;
    let (own, relabel) = (Api::as_agent_of(&fleet.members[1]).await, seed("hornbeam") + "?dryRun=All");
    let more = json!({ "metadata": { "labels": { "more": "yes" } } });
    eventually("the invitation to end", || async {
        own.send("PATCH", &relabel, more.clone()).await.0 == 403
    })
    .await;
    agent.kill().await;
    fleet.label("hornbeam", json!({ "hornbeam": null, "given": "yes" })).await;
    fleet.agent(1).printed("this cluster is a member").await;
    assert_eq!(
        hub.get(&seed("hornbeam")).await["metadata"]["labels"],
        json!({ "gardener.cloud/role": "seed", "given": "yes" })
    );
}
