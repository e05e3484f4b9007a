//! Real charts through the real helm: their whole life, and those that go wrong.

use std::fs;

use serde_json::{Value, json};
use trimtab_testkit::Nodes;

use super::{
    registry::Registry,
    rig::{DEPLOYMENTS, Fleet, REGISTRATIONS, SECRETS, chart, condition, hello, raw, seed, text},
};
use crate::rig::Process;

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: gadgets, kind: Gadget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";
const OBJECTS: &str = r#"
{apiVersion: example.com/v1, kind: Gadget, metadata: {name: first}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-install}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: facts}
data:
  values: {{ toJson .Values | quote }}
  random: {{ randAlpha 12 | quote }}
  release: {{ .Release.Name }} {{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }}
{{- if .Values.role }}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: gadgets, namespace: ignored}}
{{- end }}
"#;
const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gadgets";

#[tokio::test]
async fn a_chart_is_installed_where_it_matches_upgraded_repaired_pruned_and_removed() {
    let Some(fleet) = Fleet::take().await else { return };
    let (hub, [member, other], _hub) = (&fleet.hub, &fleet.members, fleet.start_hub(json!({})).await);
    fleet.try_join(0, "hazel", "--label hazel=yes --region north", json!({})).await.ok();
    let mirror = fleet.file("images.yaml", "images: [{name: hello, repository: mirror.example/hello}]");
    let own =
        fleet.file("components.yaml", "components: [{name: gadgets, imageVectorOverwrite: as written}]");
    let mut agent = fleet.agent(0, "");
    let _agent = Process::start(
        agent.env("IMAGEVECTOR_OVERWRITE", mirror).env("IMAGEVECTOR_OVERWRITE_COMPONENTS", own),
    );
    let _other_agent = fleet.admit(1, "ivy").await;

    let vector = json!({ "images": [{ "name": "hello", "repository": "origin.example/hello", "tag": "7" }] });
    fleet.register("hello", "hazel", raw(&hello(), &json!({ "imageVector": vector }))).await;
    let (greeter, greeter_home) = fleet.installation("hazel", "hello").await;
    // There is no node yet.
    hub.condition(&greeter, "Healthy", "False/ControllerNotHealthy").await;
    hub.condition(&greeter, "Progressing", "True/ControllerNotRolledOut").await;
    hub.condition(&seed("hazel"), "ExtensionsReady", "False/NotAllExtensionsHealthy").await;
    let _nodes = Nodes::builder(1).place_pods(true).start(fleet.planes[1].config()).await.unwrap();
    hub.condition(&seed("hazel"), "ExtensionsReady", "True/AllExtensionsReady").await;
    let workload = member.get(&format!("/apis/apps/v1/namespaces/{greeter_home}/deployments/hello")).await;
    let container = &workload["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["image"], "mirror.example/hello:7");
    assert_eq!(container["env"], json!([{ "name": "SEED_NAME", "value": "hazel" }]));

    let witness = fleet.dir.path().join("witness");
    let words = format!("'\"; touch {0} $(touch {0}) `touch {0}` --set=a=b", witness.display());
    let gadgets = chart(&[("crds/gadgets.yaml", CRD), ("templates/all.yaml", OBJECTS)], &[]);
    fleet.register("gadgets", "hazel", raw(&gadgets, &json!({ "role": true, "words": words }))).await;
    let (installation, home) = fleet.installation("hazel", "gadgets").await;
    let installed = hub.condition(&installation, "Installed", "True/InstallationSuccessful").await;
    assert_eq!(installed["message"], "Objects applied: 4. Hooks left out: 1.");
    let [facts, hook] = ["facts", "hook"].map(|name| format!("/api/v1/namespaces/{home}/configmaps/{name}"));
    let data = member.get(&facts).await["data"].take();
    let values: Value = serde_json::from_str(text(&data["values"])).unwrap();
    assert_eq!((text(&values["words"]), witness.exists()), (&*words, false));
    assert_eq!(values["imageVectorOverwrite"], "as written");
    assert_eq!(values["gardener"]["seed"]["region"], "north");
    assert_eq!(
        values["gardener"]["garden"]["clusterIdentity"],
        hub.get("/api/v1/namespaces/kube-system").await["metadata"]["uid"]
    );
    assert_eq!(
        data["release"],
        format!("gadgets {} true", text(&member.get("/version").await["gitVersion"]))
    );
    assert_eq!(member.get(&hook).await, Value::Null);
    assert_eq!((fleet.installations("ivy").await, other.get(ROLE).await), (vec![], Value::Null));

    // The repair restores even what the chart made up.
    let gadget = format!("/apis/example.com/v1/namespaces/{home}/gadgets/first");
    member
        .must(
            "PATCH",
            &facts,
            json!({ "data": { "random": "changed" }, "metadata": { "annotations": null } }),
        )
        .await;
    member.must("DELETE", &gadget, Value::Null).await;
    member.until(&facts, |it| it["data"] == data).await;
    member.until(&gadget, Value::is_object).await;

    assert!(member.get(ROLE).await.is_object());
    fleet.deploy("gadgets", raw(&gadgets, &json!({ "words": "second" }))).await;
    member.until(&facts, |it| text(&it["data"]["values"]).contains("second")).await;
    member.until_gone(ROLE).await;

    // A label brings it to the other member, and its removal takes it from this one.
    hub.must("PATCH", &seed("ivy"), json!({ "metadata": { "labels": { "hazel": "yes" } } })).await;
    let (second, second_home) = fleet.installation("ivy", "gadgets").await;
    hub.condition(&second, "Installed", "True/InstallationSuccessful").await;
    hub.must("PATCH", &seed("hazel"), json!({ "metadata": { "labels": { "hazel": null } } })).await;
    for name in ["hello", "gadgets"] {
        hub.delete(&format!("{DEPLOYMENTS}/{name}")).await;
        assert!(hub.get(&format!("{DEPLOYMENTS}/{name}")).await.is_object(), "a registration still names it");
        hub.delete(&format!("{REGISTRATIONS}/{name}")).await;
    }
    hub.until_gone(&format!("{DEPLOYMENTS}/gadgets")).await;
    for (cluster, home) in [(member, &home), (other, &second_home)] {
        for path in [
            format!("/api/v1/namespaces/{home}"),
            format!("/api/v1/namespaces/garden/configmaps/{home}"),
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.example.com".into(),
        ] {
            assert_eq!(cluster.get(&path).await, Value::Null);
        }
    }
}

#[tokio::test]
async fn a_chart_that_goes_wrong_is_a_condition_and_holds_up_nothing_else() {
    let Some(fleet) = Fleet::take().await else { return };
    let (hub, _hub) = (&fleet.hub, fleet.start_hub(json!({})).await);
    fleet.try_join(0, "juniper", "--label juniper=yes", json!({})).await.ok();
    let _agent = Process::start(&mut fleet.agent(0, "--chart-timeout 20s"));
    let ready = fleet.until_ready("juniper").await;
    let of = |template: &str| raw(&chart(&[("templates/a.yaml", template)], &[]), &json!({}));

    fleet
        .register(
            "hangs",
            "juniper",
            of("{{ $n := until 9999 }}{{ range $n }}{{ range $n }}{{ range $n }}{{ end }}{{ end }}{{ end }}"),
        )
        .await;
    let (hanging, _) = fleet.installation("juniper", "hangs").await;
    hub.condition(&hanging, "Installed", "False/InstallationPending").await;
    fleet.heartbeats("juniper", 2).await;
    assert_eq!(*condition(&hub.get(&hanging).await, "Valid"), Value::Null, "helm should still be running");

    // The agent's folders for helm are in this test's, so two levels up from a chart is still within it.
    let climbs = chart(
        &[("outside", "text")],
        &["--absolute-names", "--transform=s,test/outside,test/../../outside,"],
    );
    let taken = "{apiVersion: v1, kind: Namespace, metadata: {name: default}}";
    let unrendered = "Valid False/ChartCannotBeRendered";
    let cases = [
        ("fails", of(r#"{{ fail "no good" }}"#), unrendered, "no good"),
        ("huge", of(r#"# {{ repeat 17000000 "a" }}"#), unrendered, "larger than 16 MiB"),
        ("greedy", of("{{ len (until 900000000) }}"), unrendered, "out of memory"),
        ("climbs", raw(&climbs, &json!({})), unrendered, "helm failed"),
        (
            "garbled",
            json!({ "rawChart": "not base64!" }),
            "Valid False/ChartInformationInvalid",
            "not base64",
        ),
        ("takes", of(taken), "Installed False/InstallationFailed", "namespaces default: it exists already"),
    ];
    let expect = async |name: &str, wanted: &str, cause: &str| {
        let ((installation, _), (type_, wanted)) =
            (fleet.installation("juniper", name).await, wanted.split_once(' ').unwrap());
        let found = hub.condition(&installation, type_, wanted).await;
        assert!(text(&found["message"]).contains(cause), "{found}");
        hub.condition(
            &seed("juniper"),
            "ExtensionsReady",
            if type_ == "Valid" { "False/NotAllExtensionsValid" } else { "False/NotAllExtensionsInstalled" },
        )
        .await;
        hub.delete(&format!("{REGISTRATIONS}/{name}")).await;
    };
    expect("hangs", unrendered, "did not finish within 20s").await;
    for (name, helm, wanted, cause) in cases {
        fleet.register(name, "juniper", helm).await;
        expect(name, wanted, cause).await;
    }
    hub.until_gone(&format!("{REGISTRATIONS}/takes")).await;
    assert_eq!(fleet.members[0].get("/api/v1/namespaces/default").await["status"]["phase"], "Active");
    assert!(fs::read_dir(&fleet.dir).unwrap().all(|entry| entry.unwrap().file_name() != "outside"));
    assert_eq!(*condition(&hub.get(&seed("juniper")).await, "GardenletReady"), ready);
}

#[tokio::test]
async fn a_chart_is_pulled_with_secrets_that_only_its_members_get() {
    let Some(fleet) = Fleet::take().await else { return };
    let (hub, _hub) = (&fleet.hub, fleet.start_hub(json!({})).await);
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
        hub.until("/api/v1/namespaces/seed-kauri/secrets", names).await;
    };
    copies(&["domain"]).await;

    let source = json!({
        "repository": format!("{}/charts/hello", registry.address), "tag": "1.0.0",
        "pullSecretRef": { "name": "login" }, "caBundleSecretRef": { "name": "authority" },
    });
    fleet
        .register(
            "pulled",
            "kauri",
            json!({ "ociRepository": source, "values": { "greeting": "from afar" } }),
        )
        .await;
    let (installation, home) = fleet.installation("kauri", "pulled").await;
    hub.until(&installation, |it| {
        condition(it, "Valid")["reason"] == "OCIChartCannotBePulled"
            && text(&condition(it, "Valid")["message"]).contains("401")
    })
    .await;
    hub.put_secret("login", "helm-pull-secret", ".dockerconfigjson", &registry.logins(Registry::PASSWORD))
        .await;
    let greeting = format!("/api/v1/namespaces/{home}/configmaps/hello");
    fleet.members[0].until(&greeting, |it| it["data"]["greeting"] == "from afar").await;

    let pinned =
        json!({ "ociRepository": { "digest": registry.digest }, "values": { "greeting": "pinned" } });
    hub.must("PATCH", &format!("{DEPLOYMENTS}/pulled"), json!({ "helm": pinned })).await;
    fleet.members[0].until(&greeting, |it| it["data"]["greeting"] == "pinned").await;
    hub.delete(&format!("{SECRETS}/domain")).await;
    copies(&["authority", "login"]).await;
}
